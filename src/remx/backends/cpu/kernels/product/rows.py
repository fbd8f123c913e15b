"""The left operands of products. Each kind fills a block of scratch memory with some of its rows.

Copying costs little beside the product, and buys one tile for all: a convolution's patches never exist as a whole, a
transposed operand needs no kernel of its own, and elementwise work on the way in is free.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import mul
from typing import NamedTuple, Protocol

from remx.backends.cpu.kernels.expression import Epilogue
from remx.backends.cpu.kernels.loops.kernel import pick
from remx.backends.cpu.kernels.product.arithmetic import Odometer, ceil_div, dot, power_of_two, unravel
from remx.backends.cpu.kernels.product.geometry import Geometry, Pixels, clear
from remx.backends.cpu.kernels.product.tile import MAX_DEPTH, RowReader, Tile
from remx.backends.cpu.language import (
    Arguments,
    Pointer,
    Value,
    Variable,
    constant,
    first_lanes,
    float32,
    int64,
    local_array,
    loop,
    maximum,
    minimum,
    select,
    target,
    transpose_lanes,
    uint32,
    uint64,
    vector_loop,
    when,
)

SPARE_ROWS = 16
"""How far past a block's last row a source may write."""


class Block(NamedTuple):
    """`tiles` tiles of rows from `first` on, over `depth` steps from `start` on. Rows after `last` repeat it."""

    tile: Tile
    first: Value
    tiles: Value
    last: Value
    start: Value
    depth: Value
    left: Pointer
    notes: Pointer
    factors: Pointer
    output_rows: Pointer
    """Receives the row of the output that each row's sums go to."""

    def rows_of(self, t: Value) -> Pointer:
        """Where the rows of a tile lie."""
        return self.left + t * (self.tile.rows * self.tile.pitch)

    def notes_of(self, t: Value) -> Pointer:
        """Where the notes of a tile lie."""
        return self.notes + t * self.tile.notes

    def prepare(self, t: Value, read: RowReader | None = None) -> None:
        """See `Tile.prepare`."""
        self.tile.prepare(read, self.depth, self.rows_of(t), self.notes_of(t), self.factors)

    def keep_order(self, t: Value) -> None:
        """Send each row of a tile to the output's row of the same number."""
        numbers = constant(range(power_of_two(self.tile.rows)), int64) + (self.first + t * self.tile.rows)
        (self.output_rows + t * self.tile.rows).store(minimum(numbers, self.last))


class Bound(NamedTuple):
    """A source inside a kernel."""

    fill: Callable[[Block], None]
    prefetch: Callable[[Block, Value, Value, Value], None] = lambda block, t, start, end: None
    """Asks for what one tile of a block will read, over a range of its depth."""


class Source(Protocol):
    """A kind of left operand. It is a field of a kernel, and so a frozen dataclass."""

    def bind(self, arguments: Arguments, group: Value) -> Bound:
        """Read the words."""


@dataclass(frozen=True)
class Rows:
    """A matrix whose rows are contiguous. Its words: the distance between groups, its address, its row stride."""

    prologue: Epilogue | None = None
    """Elementwise work on the matrix, whose words follow."""

    def bind(self, arguments: Arguments, group: Value) -> Bound:
        """Read the words."""
        offset = group * arguments.integer()
        matrix, stride = arguments.pointer() + offset, arguments.integer()
        prologue = self.prologue.bind(arguments) if self.prologue else None

        def fill_tile(block: Block, t: Value) -> None:
            rows = [minimum(block.first + t * block.tile.rows + i, block.last) for i in range(block.tile.rows)]
            starts = [matrix + (row * stride + block.start) for row in rows]

            def read(i: int, k: Value, mask: Value | None) -> Value:
                values = (starts[i] + k).load(block.tile.lanes, mask)
                if prologue is None:
                    return values
                values = prologue(values, rows[i], block.start + k, mask)
                return values if mask is None else select(mask, values, 0)

            block.prepare(t, read)
            block.keep_order(t)

        def fill(block: Block) -> None:
            for t in loop(block.tiles):
                fill_tile(block, t)

        def prefetch(block: Block, t: Value, start: Value, end: Value) -> None:
            first = matrix + ((block.first + t * block.tile.rows) * stride + block.start)
            for k in loop(start, end, 16):
                for i in range(block.tile.rows):
                    (first + k + stride * i).prefetch(2)

        return Bound(fill, prefetch)


class _Windows:
    """The words of a source that sweeps an image: the distance between groups, their channels, and the geometry."""

    def __init__(self, rank: int, arguments: Arguments, group: Value) -> None:
        self._group_offset = group * arguments.integer()
        self.channels, self.geometry = arguments.integer(), Geometry(rank, arguments)
        self._sizes = [maximum(axis.size, 1) for axis in self.geometry.axes[1:]]
        self._zeros = clear(local_array(float32, MAX_DEPTH), minimum(self.channels, MAX_DEPTH))

    def runs(self, start: Value, count: Value) -> Callable[[Pixels], Iterator[tuple[Value, Value, list[Pointer]]]]:
        """What loops over the taps within `count` elements of a patch, from `start` on.

        It gives how far along those elements a tap's channels begin, how many they are, and each pixel's address.
        """
        first_tap, end_tap = start // self.channels, ceil_div(start + count, self.channels)
        coordinates = unravel(first_tap, self._sizes)

        def each_run(pixels: Pixels) -> Iterator[tuple[Value, Value, list[Pointer]]]:
            odometer = Odometer(coordinates, self._sizes)
            for tap in loop(first_tap, end_tap):
                begin = tap * self.channels - start
                at, end = maximum(begin, 0), minimum(begin + self.channels, count)
                addresses = pixels.addresses(odometer.coordinates, at - begin + self._group_offset, self._zeros)
                yield at, end - at, [Pointer.at(addresses.lane(i), float32) for i in range(addresses.type.lanes)]
                odometer.advance()

        return each_run


@dataclass(frozen=True)
class Patches:
    """A row for each position of a window, holding the channels of one tap after another."""

    rank: int

    def bind(self, arguments: Arguments, group: Value) -> Bound:
        """Read the words."""
        windows = _Windows(self.rank, arguments, group)

        def fill(block: Block) -> None:
            tile, runs = block.tile, windows.runs(block.start, block.depth)
            for t in loop(block.tiles):
                pixels = Pixels(windows.geometry, block.first + t * tile.rows, block.last, power_of_two(tile.rows))
                (block.output_rows + t * tile.rows).store(pixels.output_rows)
                for at, count, starts in runs(pixels):
                    for k, mask in vector_loop(0, count, tile.lanes):
                        for i in range(tile.rows):
                            row = block.rows_of(t) + at + k + i * tile.pitch
                            row.store((starts[i] + k).load(tile.lanes, mask))
                block.prepare(t)

        return Bound(fill)


@dataclass(frozen=True)
class TransposedPatches:
    """The transpose of `Patches`, whose depth runs over the positions. With one tap, it is any transposed matrix.

    The rows of the output run over the taps of one channel after another, as a weight does.
    """

    rank: int

    def bind(self, arguments: Arguments, group: Value) -> Bound:
        """Read the words. A block has at most `MAX_DEPTH` rows."""
        windows = _Windows(self.rank, arguments, group)
        taps = reduce(mul, [axis.size for axis in windows.geometry.axes])

        def fill(block: Block) -> None:
            lanes, pitch, rows = block.tile.lanes, block.tile.pitch, block.tiles * block.tile.rows
            present = minimum(rows, block.last + 1 - block.first)
            runs, last_axis = windows.runs(block.first, present), windows.geometry.axes[-1]
            ahead = last_axis.pitch * last_axis.stride * lanes
            for k in loop(0, block.depth, lanes):
                pixels = Pixels(windows.geometry, block.start + k, block.start + block.depth - 1, lanes)
                for at, count, starts in runs(pixels):
                    for c in loop(0, count, lanes):
                        mask = first_lanes(count - c, lanes)
                        for start in starts:
                            (start + (c + ahead)).prefetch()
                        for i, row in enumerate(transpose_lanes([(start + c).load(lanes, mask) for start in starts])):
                            (block.left + ((at + c) * pitch + k) + i * pitch).store(row)
                for spare in loop(present, rows):
                    (block.left + spare * pitch + k).store((block.left + (present - 1) * pitch + k).load(lanes))
            for t in loop(block.tiles):
                block.prepare(t)
                block.keep_order(t)
                with when(taps > 1):
                    for number in loop(t * block.tile.rows, (t + 1) * block.tile.rows):
                        tap, channel = unravel(block.output_rows[number], [windows.channels])
                        block.output_rows[number] = channel * taps + tap

        return Bound(fill)


@dataclass(frozen=True)
class PlanePatches:
    """As `TransposedPatches`, from images that lie channels-first, where a row is copied line by line.

    Its words: the distances between groups and between channels, and the geometry.
    """

    rank: int
    stride: int
    """That of the window along a line."""

    def bind(self, arguments: Arguments, group: Value) -> Bound:
        """Read the words."""
        offset, plane, geometry = group * arguments.integer(), arguments.integer(), Geometry(self.rank, arguments)
        axes, lanes = geometry.axes, target().lanes
        # A piece is at most a vector of a line: its place in a row, its window's offset, and that window's corner.
        places, offsets, *corners = (local_array(int64, MAX_DEPTH) for _ in range(2 + self.rank))

        def list_pieces(block: Block) -> Value:
            count, done = Variable(0), Variable(0)
            line, skipped = unravel(block.start, [axes[-1].positions])
            last_line = (block.start + block.depth - 1) // axes[-1].positions
            for number in loop(line, last_line + 1):
                image, *outer = unravel(number, [axis.positions for axis in axes[:-1]])
                first = select(number == line, skipped, 0)
                length = minimum(axes[-1].positions - first, block.depth - done.value)
                for k in loop(0, length, lanes):
                    corner = [at * a.stride - a.before for at, a in zip([*outer, first + k], axes, strict=True)]
                    places[count.value] = done.value + k
                    offsets[count.value] = image * geometry.image_pitch + dot(corner, [axis.pitch for axis in axes])
                    for table, at in zip(corners, corner, strict=True):
                        table[count.value] = at
                    count.value += 1
                done.value += length
            return count.value

        def fill_row(row: Pointer, channel: Value, tap: list[Value], pieces: Value) -> None:
            shifts = [at * axis.dilation for at, axis in zip(tap, axes, strict=True)]
            start = geometry.images + (offset + channel * plane + dot(shifts, [axis.pitch for axis in axes]))
            for piece in loop(pieces):
                *outer, column = (table[piece] + shift for table, shift in zip(corners, shifts, strict=True))
                width, vectors = axes[-1].extent, []
                for at, axis in zip(outer, axes, strict=False):
                    width = select(at.cast(uint64) < axis.extent.cast(uint64), width, 0)
                for k in range(0, self.stride * lanes, lanes):
                    columns = constant(range(k, k + lanes), uint32) + column.cast(uint32)
                    vectors.append((start + offsets[piece] + k).load(lanes, columns < width.cast(uint32)))
                    (start + plane + offsets[piece] + k).prefetch()
                (row + places[piece]).store(pick(vectors, range(0, self.stride * lanes, self.stride)))

        def fill(block: Block) -> None:
            pieces, sizes = list_pieces(block), [axis.size for axis in axes]
            odometer = Odometer(unravel(block.first, sizes), sizes)
            for t in loop(block.tiles):
                for i in loop(block.tile.rows):
                    channel, *tap = odometer.coordinates
                    fill_row(block.rows_of(t) + i * block.tile.pitch, channel, tap, pieces)
                    with when(block.first + t * block.tile.rows + i < block.last):
                        odometer.advance()
                block.prepare(t)
                block.keep_order(t)

        return Bound(fill)
