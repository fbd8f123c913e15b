"""Convolutions of bytes, summed exactly in int32 by the VNNI instruction, which takes four products in each lane.

Four channels of a pixel make a *word*, as large as a float, so the geometry of floats serves unchanged. Nothing is
copied: a tile finds its pixels through a table of addresses, in which padding is the address of some zero points.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Annotated, Generic, NamedTuple

from remx import core
from remx.backends.cpu.isa import InstructionSet
from remx.backends.cpu.kernels.expression import Epilogue
from remx.backends.cpu.kernels.product.arithmetic import Odometer, Word, ceil_div, round_up, share, unravel
from remx.backends.cpu.kernels.product.costs import tasks_for
from remx.backends.cpu.kernels.product.geometry import (
    Geometry,
    Pixels,
    Sweep,
    clear,
    geometry_words,
    sweep_of,
    taps_in,
)
from remx.backends.cpu.kernels.product.output import Output, RowWriter, column_masks
from remx.backends.cpu.kernels.product.tile import Lookahead, Sums, Tile
from remx.backends.cpu.language import (
    Arguments,
    Cursor,
    Int,
    Ints,
    Pointer,
    Value,
    Variable,
    constant,
    float32,
    int32,
    intrinsic,
    loop,
    splat,
    target,
)
from remx.backends.cpu.native import Target, View
from remx.backends.cpu.steps import Kernel, Step
from remx.core import Tensor, Window

MOST_DEPTH = 2**31 // 255**2
"""The longest sum that cannot overflow."""

_BLOCK_ROWS = range(48, 192)
"""How many rows a task should have: enough to hide the fetching of the weight, and few enough to stay in the cache."""
_TABLE_LANES = 8
_ONES = 0x01010101
_Words = Annotated[Pointer, int32]


class Quantized(NamedTuple):
    """Bytes, each of which stands for its distance from `zero`."""

    data: Tensor
    zero: int

    def as_type(self, name: str) -> "Quantized":
        """The same distances, in "int8" or in "uint8"."""
        if self.data.dtype == name:
            return self
        flipped = core.bitwise_xor(core.cast(self.data, core.uint8), 128)
        return Quantized(core.cast(flipped, core.as_dtype(name)), self.zero + (128 if name == "uint8" else -128))

    def padded(self, widths: Sequence[tuple[int, int]]) -> "Quantized":
        """With zeros around the last few axes."""
        widths = [*[(0, 0)] * (self.data.ndim - len(widths)), *widths]
        return self._replace(data=core.pad(self.data, widths, self.zero)) if any(map(any, widths)) else self

    def reshaped(self, *shape: int) -> "Quantized":
        """In another shape."""
        return self._replace(data=core.reshape(self.data, shape))


def has_integer_products(isa: InstructionSet) -> bool:
    """Whether the instruction exists for whole registers."""
    return isa.has("avx512vnni" if isa.lanes == 16 else "avxvnni")


def convolve_bytes(x: Quantized, weight: Quantized, window: Window, groups: int, target: Target) -> Tensor:
    """The float32 result of a `Convolution`."""
    (outputs, channels), spatial = weight.data.shape[:2], x.data.shape[1:-1]
    shape, sweep = (x.data.shape[0], *window.positions(spatial), outputs), sweep_of(window, spatial)
    x, weight, spare = x.as_type("uint8"), weight.as_type("int8"), (0, -channels % 4)
    if groups == 1 and channels <= 4 and window.dilation[-1] == 1:  # too short a loop, so take a line as one tap
        x, run = x.padded([window.padding[-1], spare]), window.size[-1]
        sweep = (*sweep[:-1], sweep[-1]._replace(size=1, before=0))
    else:
        pixels, run = x.data.shape[:-1], ceil_div(channels, 4)
        x = x.reshaped(*pixels, groups, channels).padded([spare]).reshaped(*pixels, -1)
    columns = outputs // groups
    tile = _best_tile(target.isa, prod(shape[:-1]), columns)
    weight = weight._replace(data=core.move_axis(weight.data, 1, -1)).padded([spare]).reshaped(groups, columns, -1)
    filters = weight.padded([(0, -columns % tile.width), (0, 0)]).data
    packed = core.swap_axes(core.reshape(filters, (-1, tile.width, filters.shape[-1] // 4, 4)), 1, 2)
    starts = core.full(filters.shape[:2], 0, core.int32)
    if x.zero:
        starts = core.reduce_sum(core.cast(filters, core.int32) - weight.zero, -1) * -x.zero
    product = IntegerConvolve(shape, tile, sweep, groups, run, (x.zero, weight.zero), target.threads)
    return product(x.data, packed, starts)


def _best_tile(isa: InstructionSet, rows: int, columns: int) -> Tile:
    def cycles(tile: Tile) -> float:
        loads = tile.rows + tile.vectors
        step = max(tile.rows * tile.vectors, loads) + loads / 4
        return ceil_div(rows, tile.rows) * ceil_div(columns, tile.width) * step

    shapes = [(6, 4), (5, 4), (8, 3), (8, 2), (8, 1)] if isa.registers == 32 else [(6, 2), (5, 2), (8, 1)]
    return min((Tile(*shape, isa.lanes) for shape in shapes), key=cycles)


class _Sizes(NamedTuple, Generic[Word]):
    rows: Word
    columns: Word
    taps: Word
    run: Word
    """The words that a tap reads."""
    row_parts: Word
    column_parts: Word
    pitch: Word
    """Of the tables, which have an entry for each row of a task."""
    zero: Word
    weight_zero: Word


@dataclass(frozen=True)
class IntegerConvolve(RowWriter):
    """Takes uint8 images, int8 panels of ``(depth / 4, width, 4)``, and the int32 that each column's sums start at."""

    narrows = True

    tile: Tile
    sweep: Sweep
    groups: int
    run: int
    zeros: tuple[int, int]
    """Of the images and of the weight."""
    threads: int

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        (x, packed, starts, *_), tile, taps = inputs, self.tile, taps_in(self.sweep)
        rows, columns = prod(self.shape[:-1]), self.shape[-1] // self.groups
        row_parts, column_parts = self._parts(rows, ceil_div(columns, tile.width), taps * self.run)
        pitch = round_up(ceil_div(ceil_div(rows, tile.rows), row_parts) * tile.rows, _TABLE_LANES)
        sizes = _Sizes(rows, columns, taps, self.run, row_parts, column_parts, pitch, *self.zeros)
        words = x._replace(strides=tuple(stride // 4 for stride in x.strides))
        geometry = geometry_words(self.sweep, words, self.shape[1:-1])
        kernel = _Integer(tile, len(self.sweep), self.zeros[1] != 0, self.epilogue, columns % tile.width != 0)
        arguments = packed.address, starts.address, *sizes, *geometry, *self.output_words(inputs, outputs[0])
        scratch = 8 * pitch * (taps + 2) + 4 * round_up(self.run, 16)
        return [Step(kernel, arguments, self.groups * row_parts * column_parts, scratch)]

    def _parts(self, rows: int, panels: int, depth: int) -> tuple[int, int]:
        """Divide by rows, which keeps pixels on their core, unless they are so few that the weight matters more."""
        tiles = ceil_div(rows, self.tile.rows)
        cycles = self.groups * tiles * panels * self.tile.rows * self.tile.vectors * (depth / 2 + 4)
        tasks = ceil_div(tasks_for(cycles, self.threads, self.groups * tiles * panels), self.groups)
        row_parts = max(min(tasks, rows // _BLOCK_ROWS.start), ceil_div(rows, _BLOCK_ROWS.stop))
        if row_parts > self.threads:
            row_parts = min(round_up(row_parts, self.threads), tiles)
        column_parts = min(panels, ceil_div(tasks, row_parts) if row_parts % self.threads else 1)
        return max(row_parts, min(tasks // column_parts, tiles)), column_parts


def _add_products(total: Value, unsigned: Value, signed: Value) -> Value:
    return intrinsic(f"llvm.x86.avx512.vpdpbusd.{8 * target().vector_bytes}", total.type, total, unsigned, signed)


@dataclass(frozen=True)
class _Integer(Kernel):
    """``sum((x - a) * (w - b))`` is ``sum(x * w) - b * sum(x) - a * sum(w - b)``; `starts` holds the last term."""

    tile: Tile
    rank: int
    uncentred: bool
    """Whether the weight has a zero point."""
    epilogue: Epilogue | None
    ragged: bool

    def body(
        self, task: Int, scratch: Ints, packed: _Words, starts: _Words, sizes: _Sizes[Int], rest: Arguments
    ) -> None:
        tile, lanes = self.tile, self.tile.lanes
        geometry, output = Geometry(self.rank, rest), Output(self.epilogue, rest)
        group, column_part, row_part = unravel(task, (sizes.column_parts, sizes.row_parts))
        first_tile, end_tile = share(ceil_div(sizes.rows, tile.rows), row_part, sizes.row_parts)
        tiles, across = end_tile - first_tile, ceil_div(sizes.columns, tile.width)
        output_rows, row_terms, table = scratch, (scratch + sizes.pitch).cast(int32), scratch + 2 * sizes.pitch
        zeros = clear((table + sizes.taps * sizes.pitch).cast(int32), sizes.run, sizes.zero.cast(int32) * _ONES)

        for row in loop(0, tiles * tile.rows, _TABLE_LANES):
            pixels = Pixels(geometry, first_tile * tile.rows + row, sizes.rows - 1, _TABLE_LANES)
            (output_rows + row).store(pixels.output_rows)
            odometer = Odometer([0] * self.rank, [axis.size for axis in geometry.axes[1:]])
            for tap in loop(sizes.taps):
                (table + tap * sizes.pitch + row).store(
                    pixels.addresses(odometer.coordinates, group * sizes.run, zeros)
                )
                odometer.advance()

        if self.uncentred:
            nothing, ones = (constant(number, int32.vector(lanes)) for number in (0, _ONES))
            for row in loop(0, tiles * tile.rows, tile.rows):
                for i, (total,) in enumerate(self._sums(table + row, sizes, [[nothing]] * tile.rows, lambda: [ones])):
                    row_terms[row + i] = total.lane(0) * sizes.weight_zero.cast(int32)

        panel_size = sizes.taps * sizes.run * tile.width
        for index in loop(*share(across, column_part, sizes.column_parts)):
            panel, column = group * across + index, group * sizes.columns + index * tile.width
            following = packed + (group * across + (index + 1) % across) * panel_size
            ahead = Lookahead(following, tile.bytes_ahead(tiles))
            for row in loop(0, tiles * tile.rows, tile.rows):
                cursor = Cursor(packed + panel * panel_size)

                def weights(cursor: Cursor = cursor, ahead: Lookahead = ahead) -> list[Value]:
                    here = cursor.pointer
                    cursor.pointer += tile.width
                    ahead.advance(1)
                    return [(here + j * lanes).load(lanes) for j in range(tile.vectors)]

                own = [(starts + panel * tile.width + j * lanes).load(lanes) for j in range(tile.vectors)]
                initial = [[x - row_terms[row + i] if self.uncentred else x for x in own] for i in range(tile.rows)]
                sums = [[x.cast(float32) for x in each] for each in self._sums(table + row, sizes, initial, weights)]
                rows = [output_rows[row + i] for i in range(tile.rows)]
                for masks in column_masks(sizes.columns - index * tile.width, tile.vectors, self.ragged):
                    output.store_rows(sums, rows, column, masks)

    def _sums(self, table: Pointer, sizes: _Sizes[Value], initial: Sums, weights: Callable[[], list[Value]]) -> Sums:
        """Add the products of a tile's rows and the vectors that `weights` gives, one word of the depth at a time."""
        sums = [[Variable(vector) for vector in row] for row in initial]
        for tap in loop(sizes.taps):
            pixels = [Pointer.at((table + tap * sizes.pitch)[i], int32) for i in range(self.tile.rows)]
            for k in loop(sizes.run):
                vectors = weights()
                for pixel, totals in zip(pixels, sums, strict=True):
                    word = splat(pixel[k], self.tile.lanes)
                    for total, vector in zip(totals, vectors, strict=True):
                        total.value = _add_products(total.value, word, vector)
        return [[total.value for total in row] for row in sums]
