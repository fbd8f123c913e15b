"""Convolution by minimal filtering: transform patches of the image, multiply point by point, transform back.

A task takes a block of patches through all three stages, so that nothing but the weights leaves its core's cache.
Each point meets a group of panels at a time. The sums of the last group replace the point before, which is spent and
still near.

For a paired tile, all the points of a patch share one scale, and all points one factor for each channel, so that both
are applied in the course of the transform.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import nan, prod
from operator import add
from typing import Generic, NamedTuple

from remx.backends.cpu.kernels.expression import Epilogue
from remx.backends.cpu.kernels.product.arithmetic import Odometer, Word, ceil_div, round_up, share, unravel
from remx.backends.cpu.kernels.product.blocked import Division
from remx.backends.cpu.kernels.product.costs import Filtering
from remx.backends.cpu.kernels.product.geometry import Geometry, Sweep, geometry_words
from remx.backends.cpu.kernels.product.output import Output, column_vectors
from remx.backends.cpu.kernels.product.panels import PanelFormat, Panels
from remx.backends.cpu.kernels.product.patch_grid import PatchGrid, grid_scratch, patches_in
from remx.backends.cpu.kernels.product.plainly import Plainly, Probe, plain_words
from remx.backends.cpu.kernels.product.tile import Corrections, Lookahead, Tile, paired_depth
from remx.backends.cpu.kernels.product.transforms import Transform
from remx.backends.cpu.language import (
    Arguments,
    Floats,
    Int,
    Pointer,
    Value,
    Variable,
    as_value,
    first_lanes,
    float32,
    fma,
    fold_each,
    local_array,
    loop,
    minimum,
    otherwise,
    reduce_lanes,
    select,
    shuffle,
    sqrt,
    when,
)
from remx.backends.cpu.native import View
from remx.backends.cpu.steps import Argument, Kernel, Step
from remx.core import Shape


def winograd_step(
    filtering: Filtering,
    sweep: Sweep,
    inputs: Sequence[View],
    shape: Shape,
    epilogue: Epilogue | None,
    output: Sequence[Argument],
) -> Step:
    """The `inputs` are images, the packed transform of the filters, and ``(1, columns, channels, *taps)`` of those."""
    (x, packed, filters), ((_, tile, row_parts, column_parts, block_tiles), transforms) = inputs, filtering
    panels = ceil_div(shape[-1], tile.width * column_parts)
    scratch = _scratch(tile, transforms, x.shape[-1], panels, block_tiles)
    arguments = (
        packed.address,
        *PanelFormat.of(tile).layout(x.shape[-1], shape[-1]),
        *Division(shape[0] * patches_in(sweep, transforms), row_parts, column_parts, block_tiles),
        *scratch,
        *geometry_words(sweep, x, shape[1:-1]),
        *output,
        *plain_words(x, filters),
    )
    kernel = _Winograd(tile, transforms, epilogue, shape[-1] % tile.width != 0)
    return Step(kernel, arguments, row_parts * column_parts, 4 * scratch.size)


class _Scratch(NamedTuple, Generic[Word]):
    """Offsets in floats. First comes what the grid needs."""

    probes: Word
    """For each tile: NaN if one of its patches could not be scaled."""
    notes: Word
    """For each patch: its length, then the correction of each point."""
    left: Word
    """The transformed patches: by patch, then by point. Before each patch there is room for one more point."""
    sums: Word
    """Those of every group of panels but the last, laid out alike."""
    size: Word


def _notes_pitch(points: int) -> int:
    return round_up(points + 17, 16)


def _patch_pitch(tile: Tile, points: int) -> int:
    return (points + 1) * tile.pitch | 16  # an odd number of cache lines


def _scratch(tile: Tile, transforms: Sequence[Transform], channels: int, panels: int, tiles: int) -> _Scratch[int]:
    points, patches = prod(each.points for each in transforms), tiles * tile.rows
    probes = grid_scratch(transforms, channels)
    notes = probes + round_up(tiles, 16)
    start, block = notes + patches * _notes_pitch(points), patches * _patch_pitch(tile, points)
    end = start + block * (1 + (panels > tile.pitch // tile.width))
    return _Scratch(probes, notes, start + tile.pitch, start + block, end)


@dataclass(frozen=True)
class _Winograd(Kernel):
    tile: Tile
    transforms: tuple[Transform, ...]
    epilogue: Epilogue | None
    ragged: bool

    def body(
        self,
        task: Int,
        scratch: Floats,
        packed: Floats,
        layout: Panels[Int],
        division: Division[Int],
        parts: _Scratch[Int],
        rest: Arguments,
    ) -> None:
        tile, grid = self.tile, PatchGrid(Geometry(2, rest), self.transforms, scratch, layout.depth)
        output = Output(self.epilogue, rest)
        stages = _Stages(self, grid, output, scratch, parts, packed, layout, Plainly(grid.geometry, output, rest))
        column_part, row_part = unravel(task, [division.row_parts])
        first_tile, end_tile = share(ceil_div(division.rows, tile.rows), row_part, division.row_parts)
        first_panel, end_panel = share(layout.across, column_part, division.column_parts)
        for block_start in loop(first_tile, end_tile, division.block_tiles):
            tiles, first = minimum(end_tile - block_start, division.block_tiles), block_start * tile.rows
            count = minimum(tiles * tile.rows, division.rows - first)
            stages.transform(first, count, tiles)
            for start in loop(first_panel, end_panel, tile.pitch // tile.width):
                end = minimum(start + tile.pitch // tile.width, end_panel)
                sums = scratch + select(end < end_panel, parts.sums, parts.left - tile.pitch)
                stages.multiply(tiles, start, end, select(end < end_panel, end, first_panel), sums)
                stages.finish(first, count, start, end, sums)


class _Stages:
    """Writes what is done to one block of patches."""

    def __init__(
        self,
        kernel: _Winograd,
        grid: PatchGrid,
        output: Output,
        scratch: Pointer,
        parts: _Scratch[Value],
        packed: Pointer,
        layout: Panels[Value],
        plainly: Plainly,
    ) -> None:
        self._tile, (self._down, self._across), self._ragged = kernel.tile, kernel.transforms, kernel.ragged
        self._grid, self._output, self._packed, self._layout, self._plainly = grid, output, packed, layout, plainly
        self._scratch, self._parts, self._probes = scratch, parts, scratch + parts.probes
        self._points, self._paired = self._down.points * self._across.points, kernel.tile.method == "paired"
        self._pitch = _patch_pitch(kernel.tile, self._points)

    def _left(self, patch: Value, point: Value) -> Pointer:
        return self._scratch + self._parts.left + patch * self._pitch + point * self._tile.pitch

    def _notes(self, patch: Value) -> Pointer:
        return self._scratch + self._parts.notes + patch * _notes_pitch(self._points)

    def _matrix(self, point: Value) -> Pointer:
        down, across = self._down, self._across
        row, column = unravel(point, [as_value(across.points)])
        number = minimum(row, down.filter_points - 1) * across.filter_points + minimum(column, across.filter_points - 1)
        return self._packed + number * self._layout.size

    def transform(self, first: Value, count: Value, tiles: Value) -> None:
        """Take patches to points. Rows after the first `count` repeat the last patch."""
        grid, rows = self._grid, tiles * self._tile.rows
        for t in loop(tiles):
            self._probes[t] = 0
        own = grid.walk(first)
        least = self._least_square() if self._paired else None
        for number in loop(rows):
            if least is not None:
                self._transform_scaled(own, number, least)
            else:
                grid.transform_columns(own)
                for row in grid.rows():
                    for k in loop(0, self._layout.depth, self._tile.lanes):
                        self._store_points(number, row, k, grid.transform_row(row, k))
            with when(number + 1 < count):
                own.advance()

    def _least_square(self) -> Value:
        """Under this squared length, a patch may owe much of it to pixels whose squares underflow."""
        total = Variable(1, float32.vector(self._tile.lanes))
        for k in loop(0, self._layout.depth, self._tile.lanes):
            factor = (self._packed + k).load(self._tile.lanes)
            total.value = fma(factor, factor, total.value)
        return reduce_lanes("sum", total.value) * 1e-32

    def _transform_scaled(self, patches: Odometer, number: Value, least: Value) -> None:
        lanes, depth, factors = self._tile.lanes, self._layout.depth, self._packed
        squares = Variable(0, float32.vector(lanes))

        def measure(pixels: list[Value], k: Value) -> None:
            total, factor = pixels[0] * pixels[0], (factors + k).load(lanes)
            for pixel in pixels[1:]:
                total = fma(pixel, pixel, total)
            squares.value = fma(total * factor, factor, squares.value)

        self._grid.transform_columns(patches, measure)
        spread = (self._down.gain * self._across.gain) ** 2 / (self._down.pixels * self._across.pixels)
        square = reduce_lanes("sum", squares.value) * spread
        scalable = (square > least) & (square < 1e30)
        length, notes = select(scalable, sqrt(square), 1), self._notes(number)
        notes[0], scale = length, 1 / length
        with when(~scalable):
            self._probes[number // self._tile.rows] = nan
        neighbours = [lane ^ 1 for lane in range(lanes)]
        for row in self._grid.rows():
            products = [Variable(0, squares.type) for _ in range(self._across.points)]
            for k in loop(0, depth, lanes):
                factor, in_pair = (factors + k).load(lanes) * scale, first_lanes(paired_depth(depth) - k, lanes)
                points = [point * factor for point in self._grid.transform_row(row, k)]
                self._store_points(number, row, k, points)
                for point, total in zip(points, products, strict=True):
                    total.value = select(in_pair, fma(point, shuffle(point, neighbours), total.value), total.value)
            for j in range(0, len(products), lanes):
                totals = fold_each(add, [total.value for total in products[j : j + lanes]])
                (notes + row * len(products) + (1 + j)).store(totals * -0.5)

    def _store_points(self, number: Value, row: Value, channel: Value, points: Sequence[Value]) -> None:
        for j, point in enumerate(points):
            (self._left(number, row * len(points)) + channel + j * self._tile.pitch).store(point)

    def multiply(self, tiles: Value, start: Value, end: Value, next_start: Value, sums: Pointer) -> None:
        """Multiply every point by its panels from `start` to `end`."""
        tile, format_, layout = self._tile, PanelFormat.of(self._tile), self._layout
        restart, strided = format_.panel(self._packed, layout, next_start).header, replace(tile, pitch=self._pitch)
        bytes_per_step = tile.bytes_ahead(tiles)
        for point in loop(self._points):
            matrix = self._matrix(point)
            later = format_.panel(self._matrix(point + 1), layout, start).header.where(
                point + 1 < self._points, restart
            )
            for index in loop(start, end):
                panel = format_.panel(matrix, layout, index)
                following = (panel.header + layout.panel_size).where(index + 1 < end, later)
                ahead = Lookahead(following, bytes_per_step, ceil_div(tile.width, 16))
                for t in loop(tiles):
                    first = t * tile.rows
                    corrections = Corrections(
                        self._notes(first) + (point + 1), _notes_pitch(self._points), self._probes + t
                    )
                    totals = strided.multiply_scaled(self._left(first, point), corrections, panel, layout.depth, ahead)
                    own = sums + (first * self._pitch + point * tile.pitch + (index - start) * tile.width)
                    for i, row in enumerate(totals):
                        for j, vector in enumerate(row):
                            (own + (i * self._pitch + j * tile.lanes)).store(vector)

    def finish(self, first: Value, count: Value, start: Value, end: Value, sums: Pointer) -> None:
        """Take the sums of some panels back to results."""
        tile, patches = self._tile, self._grid.walk(first)
        halfway = local_array(float32, self._down.outputs * self._across.points * tile.width)
        for number in loop(count):
            patch = patches.coordinates
            for index in loop(start, end):
                probe = self._finish_columns(sums + (number * self._pitch + (index - start) * tile.width), halfway)
                columns = index * tile.width, minimum((index + 1) * tile.width, self._layout.columns)
                with when(probe.tripped):
                    self._plainly.convolve(patch[0], self._grid.corner(patch), self._grid.extents(patch), *columns)
                with otherwise():
                    self._finish_rows(patches, number, halfway, *columns)
            patches.advance()

    def _finish_columns(self, sums: Pointer, halfway: Pointer) -> Probe:
        tile, down, across, probe = self._tile, self._down, self._across, Probe()
        for column in loop(across.points):
            for j in range(0, tile.width, tile.lanes):
                cells = [sums + column * tile.pitch + (i * across.points * tile.pitch + j) for i in range(down.points)]
                results = down.to_outputs([cell.load(tile.lanes) for cell in cells])
                for i, vector in enumerate(results):
                    (halfway + column * tile.width + (i * across.points * tile.width + j)).store(vector)
                probe.add(results)
        return probe

    def _finish_rows(self, patches: Odometer, number: Value, halfway: Pointer, start: Value, end: Value) -> None:
        tile, across, geometry = self._tile, self._across, self._grid.geometry
        (height, breadth), first_row = (
            self._grid.extents(patches.coordinates),
            self._grid.first_row(patches.coordinates),
        )
        ahead = self._grid.first_row(patches.following) - first_row
        offsets = [minimum(breadth - 1, x) * geometry.axes[1].output_pitch for x in range(across.outputs)]
        length = self._notes(number)[0] if self._paired else 1
        for y in loop(height):
            rows = [first_row + y * geometry.axes[0].output_pitch + offset for offset in offsets]
            for column, mask in column_vectors(start, end, self._ragged):
                for row in rows:
                    self._output.prefetch(row + ahead, column, tile.lanes)
                own = halfway + (y * (across.points * tile.width) + column - start)
                results = across.to_outputs([(own + i * tile.width).load(tile.lanes) for i in range(across.points)])
                self._output.store_rows([[vector * length] for vector in results], rows, column, [mask])
