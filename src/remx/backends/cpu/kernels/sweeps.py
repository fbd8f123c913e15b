"""The time loop of a recurrent layer, forwards and backwards.

In each *round*, a task applies the cell's equations to its own rows and units. Forwards, it first multiplies the whole
of the last output by the weight's columns for those units. Backwards, it afterwards multiplies the gradients that it
has just made by the weight's rows for them, and the next round adds up the tasks' products. Either way a task keeps one
part of the weight in its core's cache, and only one value for each unit passes between cores.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import gcd
from typing import Generic, NamedTuple

from remx.backends.cpu import vector_math
from remx.backends.cpu.isa import CACHE_LINE
from remx.backends.cpu.kernels.product.arithmetic import Word, carve, ceil_div, round_up, share, unravel
from remx.backends.cpu.kernels.product.geometry import clear
from remx.backends.cpu.kernels.product.panels import PanelFormat, Panels
from remx.backends.cpu.kernels.product.tile import Lookahead, Tile
from remx.backends.cpu.language import (
    Arguments,
    Cursor,
    Floats,
    Index,
    Int,
    Pointer,
    Value,
    Variable,
    as_value,
    constant,
    int64,
    loop,
    maximum,
    minimum,
    otherwise,
    select,
    target,
    vector_loop,
    when,
)
from remx.backends.cpu.steps import Kernel
from remx.core import GATE_COUNTS, Cell, Clip
from remx.core.composites.recurrence import RECORD_COUNTS, Functions, advance, retreat, where_running

_ON_VECTORS = Functions(vector_math.quick_sigmoid, vector_math.quick_tanh, lambda x: maximum(x, 0), select)
_LINE = CACHE_LINE // 4
_RUN = 64
"""Units. Memory is slow to give or take fewer adjacent lines, and the records want twice as many."""
_TERMS_PER_WISH = 5
"""The steps of the depth that a product takes to prefetch one line, at most."""
_ADDRESSES = 8
"""How many are put on a list at once."""


class Series(NamedTuple):
    """A tensor of (time, batch, features) in the order of the rounds. A state is one whose rounds all coincide."""

    start: Floats
    round_stride: Int
    row_stride: Int

    def at(self, round_: Index, row: Value) -> Pointer:
        """Where a row starts."""
        return self.start + (round_ * self.round_stride + row * self.row_stride)

    def where(self, condition: Value, other: "Series") -> "Series":
        """This series if `condition` holds, and the other if not."""
        strides = (select(condition, a, b) for a, b in zip(self[1:], other[1:], strict=True))
        return Series(self.start.where(condition, other.start), *strides)


class Division(NamedTuple, Generic[Word]):
    """There is a task for each part of the rows and each part of the units."""

    batch: Word
    width: Word
    row_parts: Word
    part_units: Word


class _Units(NamedTuple):
    """One vector of units, in one row of the batch and one round."""

    round: Value
    row: Value
    first: Value
    width: Value
    mask: Value | None

    def read(self, series: Series, count: int = 1) -> list[Value]:
        start = series.at(self.round, self.row) + self.first
        return [(start + part * self.width).load(target().lanes, self.mask) for part in range(count)]

    def write(self, series: Series, parts: Sequence[Value]) -> None:
        start = series.at(self.round, self.row) + self.first
        for part, vector in enumerate(parts):
            (start + part * self.width).store(vector, self.mask)

    def flag(self, running: Series | None) -> Value | None:
        return None if running is None else running.at(self.round, self.row).load()


class _Wishes(Lookahead):
    """A list of scattered lines, of which a product prefetches one at each step. Asked for at once, they stall it."""

    def __init__(self, room: Pointer) -> None:
        self._room = room.cast(int64)
        self._next, self._last = Cursor(self._room), Cursor(self._room)
        self.weights: Lookahead | None = None
        self.begin()

    def begin(self) -> None:
        self._next.pointer = self._last.pointer = self._room
        self._room.store(self._room.address)

    def add(self, start: Pointer, lines: Value) -> None:
        offsets = constant(range(_ADDRESSES), int64) * CACHE_LINE
        for line in loop(0, lines, _ADDRESSES):
            (self._last.pointer + (line + 1)).store(offsets + (start + line * _LINE).address)
        self._last.pointer += lines

    def advance(self, steps: int) -> None:
        here = self._next.pointer
        self._next.pointer = here + (here.address < self._last.pointer.address).cast(int64)
        Pointer.at(self._next.pointer.load()).prefetch(2)
        if self.weights:
            self.weights.advance(steps)


@dataclass(frozen=True)
class Rounds(Kernel):
    """What the two directions share."""

    tile: Tile
    cell: Cell
    clip: Clip | None
    ragged: bool
    distant: bool
    """Whether the weight is too large for the shared cache. Prefetching a nearer one only gets in the way."""

    @property
    def gates(self) -> int:
        """How many sums a unit has."""
        return GATE_COUNTS[self.cell]

    @property
    def states(self) -> int:
        """How many states a unit has."""
        return 1 + (self.cell == "lstm")

    def areas(self, tiles: Word, units: Word) -> list[Word]:
        """The floats of scratch memory for the notes, the prepared rows, the cell's side of the product and a list."""
        raise NotImplementedError

    def _areas(self, tiles: Word, cells: Word | int, units: Word | int) -> list[Word]:
        tile, streams = self.tile, 2 * self.gates + RECORD_COUNTS[self.cell] + 1
        addresses = tiles * tile.rows * streams * ((units + _LINE - 1) // _LINE) + 1 + _ADDRESSES
        return [tiles * round_up(tile.notes, 16), tiles * (tile.rows * tile.pitch), 0 * tiles + cells, 2 * addresses]


class _Task:
    """Writes the work on one task's rows and units."""

    def __init__(self, kernel: Rounds, task: Value, scratch: Pointer, division: Division[Value]) -> None:
        self._kernel, self._tile, self._width = kernel, kernel.tile, division.width
        self.part, row_part = unravel(task, [division.row_parts])
        first_tile, end_tile = share(ceil_div(division.batch, self._tile.rows), row_part, division.row_parts)
        self.tiles, self.first_row = end_tile - first_tile, first_tile * self._tile.rows
        self.end_row = minimum(end_tile * self._tile.rows, division.batch)
        self.first_unit = self.part * division.part_units
        self.end_unit = minimum(self.first_unit + division.part_units, division.width)
        self._notes, self._left, self.cells, wishes = carve(scratch, kernel.areas(self.tiles, division.part_units))
        self._wishes = _Wishes(wishes)

    def _prepared(self, t: Value) -> tuple[Pointer, Pointer]:
        return self._left + t * (self._tile.rows * self._tile.pitch), self._notes + t * round_up(self._tile.notes, 16)

    def prepare(self, t: Value, first: Pointer, row_stride: Index, depth: Value, packed: Pointer) -> None:
        """Make a tile of the rows from `first` on. The last row of the batch is repeated to fill it."""
        last = self.end_row - 1 - self.first_row - t * self._tile.rows
        rows = [first + minimum(last, i) * row_stride for i in range(self._tile.rows)]
        self._tile.prepare(
            lambda i, k, mask: (rows[i] + k).load(target().lanes, mask), depth, *self._prepared(t), packed
        )

    def wish(self, streams: Sequence[tuple[Series, int]], round_: Value, start: Value, end: Value) -> None:
        """Have the next products prefetch a range of units, in the given number of parts of each series."""
        self._wishes.begin()
        for series, parts in streams:
            for part in loop(parts):
                for row in loop(self.first_row, self.end_row):
                    self._wishes.add(
                        series.at(round_, row) + (part * self._width + start), ceil_div(end - start, _LINE)
                    )

    def multiply(
        self, packed: Pointer, layout: Panels[Value], index: Value, following: Value, sums: Pointer, pitch: Index
    ) -> None:
        """Store the product of all tiles and one panel, in rows that lie `pitch` apart."""
        tile, format_ = self._tile, PanelFormat.of(self._tile)
        panel = format_.panel(packed, layout, index)
        if self._kernel.distant:
            bytes_per_step = tile.bytes_ahead(self.tiles)
            self._wishes.weights = Lookahead(format_.panel(packed, layout, following).header, bytes_per_step)
        for t in loop(self.tiles):
            for i, vectors in enumerate(tile.multiply(*self._prepared(t), panel, layout.depth, self._wishes)):
                for j, vector in enumerate(vectors):
                    (sums + ((t * tile.rows + i) * pitch + j * tile.lanes)).store(vector)

    def vectors(self, round_: Value, rows: tuple[Value, Value], start: Value, end: Value) -> Iterator[_Units]:
        """Loop over a range of units in a range of rows."""
        for row in loop(*rows):
            for unit, mask in vector_loop(start, end, self._tile.lanes):
                yield _Units(round_, row, unit, self._width, mask)


def _to_and_fro(round_: Value, count: Value) -> Iterator[tuple[Value, Value, Value]]:
    """Loop over a range, with the index that comes next, and how many are left with this one.

    A weight too large for the cache is read in turns from either end, so a round starts with what the last one left.
    """
    onward = round_ & 1 == 0
    for visit in loop(count):
        index, left = select(onward, visit, count - 1 - visit), count - visit
        yield index, select(left == 1, index, select(onward, index + 1, index - 1)), left


def block_units(tile: Tile, gates: int) -> int:
    """The fewest vectors' worth of units whose gates fill whole panels. Forwards, a weight is packed in such blocks."""
    return tile.width // gcd(tile.vectors, gates)


@dataclass(frozen=True)
class SweepKernel(Rounds):
    """Applies the equations to a run of units at a time, while their sums are in a near cache."""

    records: bool

    @property
    def _run(self) -> int:
        return round_up(_RUN * (1 + self.records), block_units(self.tile, self.gates))

    def areas(self, tiles: Word, units: Word) -> list[Word]:
        return self._areas(tiles, tiles * (self.tile.rows * (self.gates * self._run + _LINE)), self._run)

    def body(
        self,
        task: Int,
        scratch: Floats,
        first_round: Int,
        end_round: Int,
        packed: Floats,
        layout: Panels[Int],
        division: Division[Int],
        words: Arguments,
    ) -> None:
        tile, gates, own = self.tile, self.gates, _Task(self, task, scratch, division)
        bias, from_inputs = Series(words.pointer(), as_value(0), as_value(0)), words.take(Series)
        first, running = [words.take(Series) for _ in range(self.states)], words.take(Series) if self.ragged else None
        sequence, *memory, records = (words.take(Series) for _ in range(self.states + 2))
        streams = [(from_inputs, gates), (sequence, 1), (records, RECORD_COUNTS[self.cell] * self.records)]
        block, run = block_units(tile, gates), self._run
        panels, pitch = gates * block // tile.width, gates * run + _LINE

        def span(index: Value) -> tuple[Value, Value]:
            start = own.first_unit + index * run
            return start, minimum(start + run, own.end_unit)

        def finish(units: _Units, sums: Pointer) -> None:
            by_state = [(sums + i * block).load(tile.lanes) + b for i, b in enumerate(units.read(bias, gates))]
            states = [units.read(a.where(units.round == 0, b))[0] for a, b in zip(first, memory, strict=True)]
            new, record = advance(self.cell, _ON_VECTORS, units.read(from_inputs, gates), by_state, states, self.clip)
            states = where_running(_ON_VECTORS, units.flag(running), new, states)
            for series, state in zip([sequence, *memory], [states[0], *states], strict=True):
                units.write(series, [state])
            if self.records:
                units.write(records, record)

        for round_ in loop(first_round, end_round):
            previous = first[0].where(round_ == 0, sequence._replace(start=sequence.start - sequence.round_stride))
            for t in loop(own.tiles):
                rows = previous.at(round_, own.first_row + t * tile.rows)
                own.prepare(t, rows, previous.row_stride, layout.depth, packed)
            for index, following, left in _to_and_fro(round_, ceil_div(own.end_unit - own.first_unit, run)):
                (start, end), coming = span(index), span(following)
                own.wish(streams, select(left > 1, round_, round_ + 1), *coming)
                first_panel, end_panel = start // block * panels, ceil_div(end, block) * panels
                for panel in loop(first_panel, end_panel):
                    next_panel = select(panel + 1 < end_panel, panel + 1, coming[0] // block * panels)
                    own.multiply(
                        packed, layout, panel, next_panel, own.cells + (panel - first_panel) * tile.width, pitch
                    )
                for units in own.vectors(round_, (own.first_row, own.end_row), start, end):
                    whole, rest = unravel(units.first - start, [as_value(block)])
                    finish(units, own.cells + ((units.row - own.first_row) * pitch + whole * (gates * block) + rest))


@dataclass(frozen=True)
class SweepGradientKernel(Rounds):
    """There is one more round than times, which only adds up. Each part of the units has a packed matrix of its own."""

    halves: int

    def areas(self, tiles: Word, units: Word) -> list[Word]:
        return self._areas(tiles, self.tile.rows * self.tile.pitch, units)

    def body(
        self,
        task: Int,
        scratch: Floats,
        first_round: Int,
        end_round: Int,
        matrices: Floats,
        layout: Panels[Int],
        division: Division[Int],
        times: Int,
        products: Series,
        words: Arguments,
    ) -> None:
        """`products` has a matrix for each part in odd rounds, and one in even rounds, in place of times."""
        tile, own = self.tile, _Task(self, task, scratch, division)
        dsequence, records = words.take(Series), words.take(Series)
        dlast, running = [words.take(Series) for _ in range(self.states)], words.take(Series) if self.ragged else None
        dfirst, dsums = ([words.take(Series) for _ in range(count)] for count in (self.states, self.halves))
        streams = [(dsequence, 1), (records, RECORD_COUNTS[self.cell]), *((series, self.gates) for series in dsums)]
        packed, parts = matrices + own.part * layout.size, ceil_div(division.width, division.part_units)
        # Lines that came sooner than they must would be pushed out again by the weight.
        wishing = ceil_div(_TERMS_PER_WISH * tile.rows * sum(count for _, count in streams), self.gates * _LINE)

        def dstates_of(units: _Units) -> list[Value]:
            starting = units.round == 0
            carried, *others = (units.read(a.where(starting, b))[0] for a, b in zip(dlast, dfirst, strict=True))
            total = Variable(carried)
            for part in loop(select(starting, 0, parts)):
                total.value += units._replace(round=2 * part + (~units.round & 1)).read(products)[0]
            return [total.value, *others]

        def finish(units: _Units, left: Pointer) -> None:
            dstates, flag = dstates_of(units), units.flag(running)
            dstates[0] += units.read(dsequence)[0]
            record = units.read(records, RECORD_COUNTS[self.cell])
            *halves, carried = retreat(self.cell, _ON_VECTORS, record, dstates, self.clip)
            halves = [where_running(_ON_VECTORS, flag, gates) for gates in halves[: self.halves]]
            for series, gates in zip(dsums, halves, strict=True):
                units.write(series, gates)
            for i, gate in enumerate(halves[-1]):
                (left + i * division.part_units).store(gate, units.mask)
            for series, part in zip(dfirst, where_running(_ON_VECTORS, flag, carried, dstates), strict=True):
                units.write(series, [constant(0, record[0].type) if part is None else part])

        with when(own.end_unit - own.first_unit < division.part_units):
            clear(own.cells, as_value(tile.rows * tile.pitch))
        for round_ in loop(first_round, end_round):
            with when(round_ == times):
                for units in own.vectors(round_, (own.first_row, own.end_row), own.first_unit, own.end_unit):
                    units.write(dfirst[0], dstates_of(units)[:1])
            with otherwise():
                for t in loop(own.tiles):
                    top = own.first_row + t * tile.rows
                    rows = top, minimum(top + tile.rows, own.end_row)
                    for units in own.vectors(round_, rows, own.first_unit, own.end_unit):
                        finish(units, own.cells + ((units.row - top) * tile.pitch + (units.first - own.first_unit)))
                    own.prepare(t, own.cells, tile.pitch, layout.depth, packed)
                sums = products.at(2 * own.part + (round_ & 1), own.first_row)
                for index, following, left in _to_and_fro(round_, layout.across):
                    with when(left == minimum(wishing, layout.across)):
                        own.wish(streams, round_ + 1, own.first_unit, own.end_unit)
                    own.multiply(packed, layout, index, following, sums + index * tile.width, products.row_stride)
