"""Convolutions whose groups are narrower than a vector, such as depthwise ones. Lanes run over the channels.

A few neighbouring results are computed together, so that each pixel is loaded once for all the taps of a line. Pixels
are found through a small table of addresses, in which padding is the address of some zeros: edges need no code.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from remx import core
from remx.backends.cpu.isa import caches
from remx.backends.cpu.kernels.expression import Epilogue
from remx.backends.cpu.kernels.product.arithmetic import Odometer, ceil_div, round_up, share, unravel
from remx.backends.cpu.kernels.product.costs import Machine, tasks_for
from remx.backends.cpu.kernels.product.geometry import Geometry, Sweep, clear, geometry_words, positions_in, taps_in
from remx.backends.cpu.kernels.product.output import Output, RowWriter, column_masks, column_vectors
from remx.backends.cpu.kernels.product.packing import pack
from remx.backends.cpu.kernels.product.panels import PanelFormat
from remx.backends.cpu.language import (
    Arguments,
    Floats,
    Index,
    Int,
    Pointer,
    Value,
    Variable,
    as_value,
    constant,
    float32,
    fma,
    int64,
    loop,
    maximum,
    minimum,
    select,
    shuffle,
    target,
    type_of,
    when,
)
from remx.backends.cpu.native import Layout, Native, View
from remx.backends.cpu.steps import Argument, Kernel, Step
from remx.core import Shape, Tensor
from remx.core.tensor import Spec

_MOST_UNROLLED = 32
_PRODUCTS_PER_PART = 1 << 16


def is_narrow(groups: int, channels: int, columns: int, lanes: int) -> bool:
    """Whether groups of so many inputs and outputs can lie side by side in a vector."""
    return groups > 1 and (channels == 1 or channels == columns) and columns < lanes and lanes % columns == 0


def widen(x: Tensor, groups: int, columns: int) -> Tensor:
    """Give a group that has one input and several outputs a copy of the input for each."""
    if x.shape[-1] == groups * columns:
        return x
    return core.reshape(core.broadcast_to(x[..., None], (*x.shape, columns)), (*x.shape[:-1], groups * columns))


def convolve_narrow(
    x: Tensor, phases: Sequence[tuple[Sweep, Tensor]], shape: Shape, machine: Machine, fill: int = 0
) -> Tensor:
    """Convolve with each sweep's filters, ``(groups, columns, channels, *taps)``. Bytes are padded with `fill`."""
    groups, columns, channels = phases[0][1].shape[:3]
    format_ = PanelFormat.whole(machine.isa.lanes)
    flat = [core.reshape(filters, (1, shape[-1], *filters.shape[2:])) for _, filters in phases if filters.size]
    node = Depthwise(shape, tuple(sweep for sweep, _ in phases), channels, machine, fill)
    return node(widen(x, groups, columns), *(pack(filters, format_) for filters in flat))


def narrow_weight_gradient(x: Tensor, dy: Tensor, sweep: Sweep, groups: int) -> Tensor:
    """The gradient of the weight, as ``(*taps, channels per group, outputs)``."""
    channels, lines = x.shape[-1] // groups, prod(dy.shape[:-2])
    parts = min(lines, 64, ceil_div(dy.size * taps_in(sweep) * channels, 16 * _PRODUCTS_PER_PART))
    shape = parts, *(slide.size for slide in sweep), channels, dy.shape[-1]
    return core.reduce_sum(DepthwiseGradient(shape, sweep)(widen(x, groups, dy.shape[-1] // groups), dy), 0)


class Line(NamedTuple):
    """What is unrolled along the last axis: `results` neighbours, for `taps` taps, in groups of `group` channels."""

    rank: int
    results: int
    taps: int
    stride: int
    dilation: int
    group: int

    @staticmethod
    def of(sweep: Sweep, group: int) -> "Line":
        """The best for a sweep."""
        last = sweep[-1]
        results = min((8, 7), key=lambda count: round_up(len(last.results), count) * (1 + 0.05 * (8 - count)))
        taps = last.size if 0 < last.size * group <= _MOST_UNROLLED else 1
        return Line(len(sweep), results, taps, last.stride, last.dilation if taps > 1 else 1, group)

    def uses(self) -> dict[int, list[tuple[int, int]]]:
        """For each pixel, by its distance from the first, the results and the taps that read it."""
        uses: dict[int, list[tuple[int, int]]] = {}
        for result in range(self.results):
            for tap in range(self.taps):
                uses.setdefault(result * self.stride + tap * self.dilation, []).append((result, tap))
        return dict(sorted(uses.items()))

    def unrolled_lines(self, sweep: Sweep) -> int:
        """How many lines a window has, if it is small enough to unroll them too, or else 0."""
        return taps_in(sweep) // self.taps * (taps_in(sweep) * self.group <= _MOST_UNROLLED)

    @property
    def table_pitch(self) -> int:
        """The words for the addresses of one line."""
        return round_up(len(self.uses()), 8)

    def words(self, sweep: Sweep, x: View, output: Shape, tasks: int) -> tuple[Argument, ...]:
        """The words that `_Walk` reads."""
        lines = x.shape[0] * positions_in(sweep[:-1])
        return x.shape[-1], lines, tasks, taps_in(sweep) // self.taps, *geometry_words(sweep, x, output)

    def scratch(self, sweep: Sweep, channels: int) -> int:
        """The bytes that `_Walk` needs."""
        return 4 * round_up(channels, 16) + 8 * self.table_pitch * taps_in(sweep)


class Windows:
    """The windows of a few neighbouring results, inside a kernel."""

    def __init__(self, line: Line, tap_lines: Index, geometry: Geometry, zeros: Pointer, table: Pointer) -> None:
        """If `tap_lines` is a Python number, the lines of a window are unrolled too: each load has a steady stride."""
        self._line, self.tap_lines, self._geometry, self._zeros, self._table = line, tap_lines, geometry, zeros, table

    def locate(self, image: Value, position: list[Value], channel: Index = 0) -> None:
        """Turn to the results from `position` on. Channels are then counted from `channel`."""
        line, axes, distances = self._line, self._geometry.axes, list(self._line.uses())
        sizes = [*(axis.size for axis in axes[:-1]), axes[-1].size // line.taps]
        odometer = Odometer([0] * line.rank, [maximum(size, 1) for size in sizes[1:]])
        for number in loop(self.tap_lines):
            inside, start = as_value(True), self._geometry.images + (image * self._geometry.image_pitch + channel)
            for axis, at, tap in zip(axes, position, odometer.coordinates, strict=True):
                coordinate = at * axis.stride + tap * axis.dilation - axis.before
                start += coordinate * axis.pitch
                if axis is not axes[-1]:
                    inside &= (coordinate >= 0) & (coordinate < axis.extent)
            for i in range(0, len(distances), 8):
                steps = constant((distances[i:] + [0] * 8)[:8], int64)
                present = inside & (steps + coordinate >= 0) & (steps + coordinate < axes[-1].extent)
                offsets = steps * (start.element.size * axes[-1].pitch)
                addresses = select(present, offsets + start.address, self._zeros.address)
                (self._table + number * line.table_pitch + i).store(addresses)
            odometer.advance()

    def prefetch(self, channel: Value) -> None:
        """Ask for the pixels that the next few results will be the first to read."""
        line, last = self._line, self._table + (self.tap_lines - 1) * self._line.table_pitch
        start = Pointer.at(last[len(line.uses()) - 1], self._zeros.element) + channel
        pitch = self._geometry.axes[-1].pitch
        for i in range(line.results * line.stride):
            (start + pitch * (i + 1)).prefetch()

    def terms(self, number: Index, channel: Value, mask: Value | None) -> Iterator[tuple[Value, int, int]]:
        """For one line of taps: each vector of input, the result that it goes to, and the row of its weights."""
        line, lanes = self._line, target().lanes
        for i, uses in enumerate(line.uses().values()):
            pixel = Pointer.at((self._table + number * line.table_pitch)[i], self._zeros.element)
            vector = (pixel + channel).load(lanes, mask).cast(float32)
            for member in range(line.group):
                spread = shuffle(vector, [lane - lane % line.group + member for lane in range(lanes)])
                for result, tap in uses:
                    yield spread, result, tap * line.group + member

    def convolve(self, packed: Pointer, channel: Value, mask: Value | None) -> list[Value]:
        """A vector of each result."""
        lanes, per_line, count = target().lanes, self._line.taps * self._line.group, self.tap_lines
        sums = [Variable(0, float32.vector(lanes)) for _ in range(self._line.results)]
        for number in range(count) if isinstance(count, int) else loop(count):
            start = packed + (channel * count + number * lanes) * per_line
            weights = [(start + i * lanes).load(lanes) for i in range(per_line)]
            for vector, result, i in self.terms(number, channel, mask):
                sums[result].value = fma(vector, weights[i], sums[result].value)
        return [total.value for total in sums]


class _Walk(Windows):
    """Takes a task through its lines of results, a few results at a time."""

    def __init__(self, line: Line, scratch: Pointer, arguments: Arguments, fill: Index = 0, unrolled: int = 0) -> None:
        """The images have the type of `scratch`."""
        self.channels, self._lines, self._tasks, tap_lines = (arguments.integer() for _ in range(4))
        geometry, zeros = Geometry(line.rank, arguments, scratch.element), clear(scratch, self.channels, fill)
        table = (scratch.cast(float32) + round_up(self.channels, 16)).cast(int64)
        super().__init__(line, unrolled or tap_lines, geometry, zeros, table)

    def pieces(self, task: Value) -> Iterator[tuple[list[Value], Value]]:
        """Loop over the output rows of each few results, and how many of them exist. The last is repeated."""
        *outer, last = self._geometry.axes
        first, end = share(self._lines, task, self._tasks)
        extents = [axis.positions for axis in outer]
        odometer = Odometer(unravel(first, extents), extents)
        for _ in loop(first, end):
            image, *position = odometer.coordinates
            for x in loop(0, last.positions, self._line.results):
                self.locate(image, [*position, x])
                row, count = self._geometry.output_row(image, [*position, x]), last.positions - x
                yield [row + minimum(count - 1, i) * last.output_pitch for i in range(self._line.results)], count
            odometer.advance()


@dataclass(frozen=True)
class Depthwise(RowWriter):
    """Takes images, and packed filters for each sweep that has taps."""

    narrows = True

    sweeps: tuple[Sweep, ...]
    group: int
    machine: Machine
    fill: int

    def input_layout(self, position: int) -> Layout:
        return Layout.DENSE if position else Layout.LINES

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        x, packed, steps, lanes = inputs[0], iter(inputs[1:]), [], self.machine.isa.lanes
        for sweep in self.sweeps:
            line, filters = Line.of(sweep, self.group), next(packed) if taps_in(sweep) else x
            vectors = x.shape[0] * positions_in(sweep) * ceil_div(x.shape[-1], lanes)
            lines = x.shape[0] * positions_in(sweep[:-1])
            tasks = tasks_for(vectors * (taps_in(sweep) * self.group * 0.7 + 3), self.machine.threads, lines)
            words = *line.words(sweep, x, self.shape[1:-1], tasks), *self.output_words(inputs, outputs[0])
            kernel = _Depthwise(line, line.unrolled_lines(sweep), self.epilogue, x.shape[-1] % lanes != 0, x.dtype.char)
            streaming = int(x.dtype.itemsize * prod(x.shape) > caches().level2 * self.machine.threads)
            arguments = filters.address, streaming, self.fill, *words
            steps.append(Step(kernel, arguments, tasks, line.scratch(sweep, x.shape[-1])))
        return steps


@dataclass(frozen=True)
class _Depthwise(Kernel):
    line: Line
    tap_lines: int
    """As `Line.unrolled_lines` gives them."""
    epilogue: Epilogue | None
    ragged: bool
    dtype: str
    """Of the images."""

    def body(self, task: Int, scratch: Floats, packed: Floats, streaming: Int, fill: Int, rest: Arguments) -> None:
        element = type_of(self.dtype)
        walk = _Walk(self.line, scratch.cast(element), rest, fill.cast(element), self.tap_lines)
        output, lanes = Output(self.epilogue, rest), target().lanes
        for rows, _ in walk.pieces(task):
            for channel, mask in column_vectors(as_value(0), walk.channels, self.ragged):
                with when(streaming != 0):
                    walk.prefetch(channel)
                    for row in rows:
                        output.prefetch(row + len(rows), channel, lanes)
                output.store_rows([[total] for total in walk.convolve(packed, channel, mask)], rows, channel, [mask])


@dataclass(frozen=True)
class DepthwiseGradient(Native):
    """From images and the gradient of the results, partial sums: ``(parts, *taps, channels per group, outputs)``."""

    shape: Shape
    sweep: Sweep

    def infer(self, *inputs: Tensor) -> Spec:
        return Spec(self.shape, core.float32)

    def input_layout(self, position: int) -> Layout:
        return Layout.ROWS if position else Layout.LINES

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        (x, dy), line, parts = inputs, Line.of(self.sweep, self.shape[-2]), self.shape[0]
        words = outputs[0].address, dy.address, dy.row_stride, *line.words(self.sweep, x, dy.shape[1:-1], parts)
        return [
            Step(_DepthwiseGradient(line, x.shape[-1] % 16 != 0), words, parts, line.scratch(self.sweep, x.shape[-1]))
        ]


@dataclass(frozen=True)
class _DepthwiseGradient(Kernel):
    line: Line
    ragged: bool

    def body(self, task: Int, scratch: Floats, parts: Floats, dy: Floats, dy_stride: Int, rest: Arguments) -> None:
        walk, lanes = _Walk(self.line, scratch, rest), target().lanes
        per_line = self.line.taps * self.line.group
        size = walk.tap_lines * per_line * walk.channels
        for k in loop(0, size, lanes):
            for (mask,) in column_masks(size - k, 1, self.ragged):
                (parts + task * size + k).store(constant(0, float32.vector(lanes)), mask)
        for rows, count in walk.pieces(task):
            for channel in loop(0, walk.channels, lanes):
                for (mask,) in column_masks(walk.channels - channel, 1, self.ragged):
                    gradients = [(dy + row * dy_stride + channel).load(lanes, mask) for row in rows]
                    walk.prefetch(channel)
                    for row in rows:
                        (dy + (row + len(rows)) * dy_stride + channel).prefetch()
                    for number in loop(walk.tap_lines):
                        start = parts + (task * size + number * per_line * walk.channels + channel)
                        sums = [constant(0, float32.vector(lanes))] * per_line
                        for vector, result, i in walk.terms(number, channel, mask):
                            sums[i] = select(count > result, fma(vector, gradients[result], sums[i]), sums[i])
                        for i, total in enumerate(sums):
                            cell = start + walk.channels * i
                            cell.store(cell.load(lanes, mask) + total, mask)
