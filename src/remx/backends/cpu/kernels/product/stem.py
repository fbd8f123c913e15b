"""Convolution of images that have few channels, whose patches would cost as much to copy as to multiply.

Whole lines of the image are copied instead, padded and with their channels last, so that a tile finds each line of a
window as one run. Minimal filtering down the columns is then a sum of whole lines, which costs next to nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from remx import core
from remx.backends.cpu.kernels.expression import Epilogue
from remx.backends.cpu.kernels.product.arithmetic import ceil_div, round_up, share, unravel
from remx.backends.cpu.kernels.product.costs import StemPlan
from remx.backends.cpu.kernels.product.geometry import Geometry, Sweep, clear, geometry_words
from remx.backends.cpu.kernels.product.output import Output, RowWriter, column_vectors
from remx.backends.cpu.kernels.product.packing import pack
from remx.backends.cpu.kernels.product.panels import PanelFormat, Panels
from remx.backends.cpu.kernels.product.plainly import Plainly, Probe, plain_words
from remx.backends.cpu.kernels.product.tile import Tile
from remx.backends.cpu.kernels.product.transforms import Transform
from remx.backends.cpu.language import (
    Arguments,
    Floats,
    Int,
    Pointer,
    Value,
    float32,
    local_array,
    loop,
    minimum,
    otherwise,
    shuffle,
    vector_loop,
    when,
)
from remx.backends.cpu.native import Layout, View
from remx.backends.cpu.steps import Kernel, Step
from remx.core import Shape, Tensor


def convolve_stem(x: Tensor, filters: Tensor, sweep: Sweep, shape: Shape, plan: StemPlan) -> Tensor:
    """Convolve with ``(1, columns, channels, *taps)``."""
    by_line = core.reshape(core.move_axis(filters, 4, 2), (1, shape[-1], -1, sweep[0].size, 1))
    packed = pack(by_line, PanelFormat.whole(plan.tile.width), (plan.transform, Transform(1, 1)))
    return Stem(shape, plan, sweep)(x, packed, filters)


@dataclass(frozen=True)
class Stem(RowWriter):
    """Takes images with their channels first or last, the packed filters, and the filters."""

    plan: StemPlan
    sweep: Sweep

    def input_layout(self, position: int) -> Layout:
        return Layout.DENSE if position == 1 else Layout.ANY

    def misfits(self, inputs: Sequence[View]) -> list[int]:
        x = inputs[0]
        return [0] * (x.strides[2] != 1 and x.strides[2:] != (x.shape[3], 1)) + super().misfits(inputs)

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        (x, packed, filters), (_, tile, transform, tasks), across = inputs[:3], self.plan, self.sweep[1]
        channels, columns = x.shape[3], self.shape[3]
        reach = round_up(self.shape[2], tile.rows) * across.stride + across.size
        pitch = round_up(max(reach, across.before + x.shape[2] + tile.lanes) * channels, 16) | 16
        arguments = (
            packed.address,
            *PanelFormat.whole(tile.width).layout(channels * across.size, columns),
            *(x.shape[0], pitch, tasks),
            *geometry_words(self.sweep, x, self.shape[1:-1]),
            *self.output_words(inputs, outputs[0]),
            *plain_words(x, filters),
        )
        planes = channels if x.strides[2] == 1 else 1
        kernel = _Stem(tile, transform, channels, planes, self.epilogue, columns % tile.width != 0)
        return [Step(kernel, arguments, tasks, 4 * pitch * (transform.pixels + transform.points))]


@dataclass(frozen=True)
class _Stem(Kernel):
    tile: Tile
    """Its pitch is the distance from one window to the next."""
    transform: Transform
    channels: int
    planes: int
    """As many as the channels if each lies by itself, or else 1."""
    epilogue: Epilogue | None
    ragged: bool

    def body(
        self,
        task: Int,
        lines: Floats,
        packed: Floats,
        layout: Panels[Int],
        images: Int,
        pitch: Int,
        tasks: Int,
        rest: Arguments,
    ) -> None:
        tile, transform, geometry, output = self.tile, self.transform, Geometry(2, rest), Output(self.epilogue, rest)
        (down, across), plainly = geometry.axes, Plainly(geometry, output, rest)
        points, bands = lines + pitch * transform.pixels, ceil_div(down.positions, transform.outputs)
        clear(lines, pitch * transform.pixels)
        for number in loop(*share(images * bands, task, tasks)):
            image, band = unravel(number, [bands])
            top = band * transform.outputs
            self._copy_lines(geometry, plainly.channel_pitch, image, top, lines, pitch)
            for k in loop(0, pitch, tile.lanes):
                pixels = [(lines + k + pitch * i).load(tile.lanes) for i in range(transform.pixels)]
                for i, vector in enumerate(transform.from_pixels(pixels)):
                    (points + k + pitch * i).store(vector)
            height = minimum(down.positions - top, transform.outputs)
            for left in loop(0, across.positions, tile.rows):
                breadth, first_row = (
                    minimum(across.positions - left, tile.rows),
                    geometry.output_row(image, [top, left]),
                )
                offsets = [minimum(height - 1, y) * down.output_pitch for y in range(transform.outputs)]
                for index in loop(layout.across):
                    sums, probe = self._multiply(points + left * tile.pitch, pitch, packed, layout, index), Probe()
                    start, end = index * tile.width, minimum((index + 1) * tile.width, layout.columns)
                    for x in loop(breadth):
                        rows = [first_row + x + offset for offset in offsets]
                        for column, mask in column_vectors(start, end, self.ragged):
                            for row in rows:
                                output.prefetch(row + tile.rows, column, tile.lanes)
                            own = sums + (x * tile.width + column - start)
                            cells = [own + i * tile.rows * tile.width for i in range(transform.points)]
                            results = transform.to_outputs([cell.load(tile.lanes) for cell in cells])
                            probe.add(results)
                            output.store_rows([[vector] for vector in results], rows, column, [mask])
                    if transform.outputs > 1:
                        with when(probe.tripped):
                            plainly.convolve(image, [top, left], [height, breadth], start, end)

    def _copy_lines(
        self, geometry: Geometry, plane_pitch: Value, image: Value, top: Value, lines: Pointer, pitch: Value
    ) -> None:
        (down, across), lanes = geometry.axes, self.tile.lanes
        for i in loop(self.transform.pixels):
            line, y = lines + i * pitch, top * down.stride - down.before + i
            with when((y < 0) | (y >= down.extent)):
                clear(line, pitch)
            with otherwise():
                source = geometry.images + (image * geometry.image_pitch + y * down.pitch)
                for k, mask in vector_loop(0, across.extent * (self.channels // self.planes), lanes):
                    starts = [source + (k + plane_pitch * plane) for plane in range(self.planes)]
                    for start in starts:
                        (start + down.pitch * self.transform.step).prefetch(2)
                    for j, vector in enumerate(_interleaved([start.load(lanes, mask) for start in starts])):
                        (line + (across.before * self.channels + k * self.planes) + j * lanes).store(vector)

    def _multiply(self, points: Pointer, pitch: Value, packed: Pointer, layout: Panels[Value], index: Value) -> Pointer:
        """The sums of a tile: by point, then by row."""
        tile = self.tile
        sums = local_array(float32, self.transform.points * tile.rows * tile.width)
        for point in loop(self.transform.points):
            matrix = packed + minimum(point, self.transform.filter_points - 1) * layout.size
            panel = PanelFormat.whole(tile.width).panel(matrix, layout, index)
            line = points + point * pitch
            for i, row in enumerate(tile.multiply(line, line, panel, layout.depth, None)):
                for j, vector in enumerate(row):
                    (sums + point * (tile.rows * tile.width) + (i * tile.width + j * tile.lanes)).store(vector)
        return sums


def _interleaved(planes: Sequence[Value]) -> list[Value]:
    """The first lane of each vector, then the second of each, and so on."""
    lanes, results = planes[0].type.lanes, []
    for start in range(0, lanes * len(planes), lanes):
        sources = [divmod(start + lane, len(planes)) for lane in range(lanes)]
        vector = shuffle(planes[0], [lane for lane, _ in sources])
        for number, plane in enumerate(planes[1:], 1):
            vector = shuffle(vector, [lanes + lane if n == number else i for i, (lane, n) in enumerate(sources)], plane)
        results.append(vector)
    return results
