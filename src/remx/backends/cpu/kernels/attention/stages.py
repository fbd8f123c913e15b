"""What the two kernels of attention share: their arguments, and the stages that a tile of queries goes through."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import inf
from typing import Generic, NamedTuple

from remx.backends.cpu.isa import CACHE_LINE
from remx.backends.cpu.kernels.expression import BoundEpilogue, Epilogue
from remx.backends.cpu.kernels.product.arithmetic import Word, ceil_div, power_of_two, round_up
from remx.backends.cpu.kernels.product.costs import tasks_for, tiles_for
from remx.backends.cpu.kernels.product.methods import machine_for
from remx.backends.cpu.kernels.product.output import column_masks
from remx.backends.cpu.kernels.product.tile import MAX_DEPTH, Panel, Tile
from remx.backends.cpu.language import (
    Arguments,
    Bytes,
    Int,
    Pointer,
    Value,
    Variable,
    first_lanes,
    float32,
    fold_each,
    int64,
    local_array,
    loop,
    minimum,
    select,
    shuffle,
    transpose_lanes,
)
from remx.backends.cpu.native import Layout, Native, Target, View
from remx.backends.cpu.steps import Argument
from remx.backends.cpu.vector_math import exp_of_negative

_FEWEST_TASK_QUERIES = 64
_PACKING = 16
"""Each task packs all the keys and values, which takes as long as this many queries."""
_ROWS_AHEAD = 16

Rows = Callable[[Value], Pointer]
"""Gives the start of a row of one matrix."""


class Stack(NamedTuple):
    """Matrices along two axes, such as the batch and the heads. Strides are in bytes."""

    start: Bytes
    inner: Int
    outer_stride: Int
    inner_stride: Int
    row_stride: Int
    """In elements."""

    def matrix(self, group: Value) -> Pointer:
        """Where one starts."""
        return self.start + (group // self.inner * self.outer_stride + group % self.inner * self.inner_stride)

    def rows(self, group: Value) -> Rows:
        """Those of one matrix of floats."""
        start = self.matrix(group).cast(float32)
        return lambda row: start + row * self.row_stride


def stack_words(views: Sequence[View]) -> Iterator[Argument]:
    """The arguments that make a `Stack` of each view."""
    for view in views:
        yield view.address
        yield from (view.shape[1], *(stride * view.dtype.itemsize for stride in view.strides[:2]))
        yield view.strides[2] * (view.shape[2] > 1)


class Sizes(NamedTuple, Generic[Word]):
    """Those of one head."""

    queries: Word
    keys: Word
    depth: Word
    width: Word
    """Of a value."""


def sizes_of(queries: Sequence[int], values: Sequence[int]) -> Sizes[int]:
    """The sizes, from the shapes of two stacks."""
    return Sizes(queries[2], values[2], queries[3], values[3])


def tile_for(target: Target, width: int) -> Tile:
    """The tile for values of this width."""
    return next(tiles_for(machine_for(target, layer=False, raw=True), max(32, power_of_two(width))))[0]


def parts_for(sizes: Sizes[int], groups: int, tile: Tile, threads: int) -> int:
    """Into how many tasks to cut the queries of each head."""
    cycles = groups * sizes.queries * sizes.keys * (sizes.depth + sizes.width + 16) / (2 * tile.lanes)
    most = ceil_div(tasks_for(cycles, threads, groups * ceil_div(sizes.queries, _FEWEST_TASK_QUERIES)), groups)
    return min(range(1, most + 1), key=lambda n: ceil_div(groups * n, threads) * (sizes.queries / n + _PACKING))


@dataclass(frozen=True)
class AttentionNative(Native):
    """Takes some factors, and then the operands of the elementwise `works`, each with four axes."""

    tile: Tile
    works: tuple[Epilogue | None, ...]
    parts: int

    def misfits(self, inputs: Sequence[View]) -> list[int]:
        extents = [extent for work in self.works if work for extent in work.extents]
        rows = [position for position, extent in enumerate(extents, len(inputs) - len(extents)) if extent == "row"]
        return [
            i for i, view in enumerate(inputs) if not view.has(Layout.LINES) or (i in rows and view.strides[2] != 1)
        ]

    def output_layout(self, position: int) -> Layout:
        return Layout.LINES


def bind_work(work: Epilogue | None, words: Arguments, group: Value) -> BoundEpilogue:
    """Bind elementwise work to the operands' matrices of one group."""
    if work is None:
        return lambda vector, *_: vector
    own: list[Value] = []
    for extent in work.extents:
        stack = words.take(Stack)
        own += [stack.matrix(group).address, stack.row_stride][: 1 + (extent == "full")]
    table = local_array(int64, len(own))
    for position, word in enumerate(own):
        table[position] = word
    return work.bind(Arguments(table))


def prefetch_rows(rows: Sequence[Pointer], length: Value, write: bool = False) -> None:
    """Ask for every line of some rows."""
    for offset in loop(0, length, CACHE_LINE // 4):
        for row in rows:
            (row + offset).prefetch(write=write)


class Turned(NamedTuple):
    """A matrix with a row for each key, packed so that the keys are the columns of a product."""

    start: Pointer
    depth: Value

    @staticmethod
    def floats(tile: Tile, keys: Word, depth: Word) -> Word:
        """Its room in scratch memory."""
        return round_up(keys, tile.width) * round_up(depth, tile.lanes)

    def fill(self, tile: Tile, key: Rows, keys: Value) -> "Turned":
        """Past the last key, a panel repeats it."""
        lanes, width = tile.lanes, tile.width
        for first in loop(0, round_up(keys, width), lanes):
            strip = self.panel(tile, first // width * width).rows + first % width
            for k in loop(0, self.depth, lanes):
                mask = first_lanes(self.depth - k, lanes)
                block = [(key(minimum(first + i, keys - 1)) + k).load(lanes, mask) for i in range(lanes)]
                for i in range(lanes):
                    (key(first + (_ROWS_AHEAD + i)) + k).prefetch()
                for i, line in enumerate(transpose_lanes(block)):
                    (strip + (k + i) * width).store(line)
        return self

    def panel(self, tile: Tile, first_key: Value) -> Panel:
        """The panel that starts at a key."""
        return Panel(*[self.start + first_key * round_up(self.depth, tile.lanes)] * 2)


class Straight(NamedTuple):
    """A matrix packed so that its rows are the terms of a product."""

    start: Pointer
    rows: Value
    width: Value

    @staticmethod
    def floats(tile: Tile, rows: Word | int, width: Word) -> Word:
        """Its room in scratch memory."""
        return round_up(width, tile.width) * rows

    def fill(self, tile: Tile, source: Rows) -> "Straight":
        """Past the last column, a panel holds zeros."""
        for row in loop(self.rows):
            for first in loop(0, self.width, tile.width):
                for j in range(0, tile.width, tile.lanes):
                    vector = (source(row) + first + j).load(tile.lanes, first_lanes(self.width - first - j, tile.lanes))
                    (source(row + _ROWS_AHEAD) + first + j).prefetch()
                    (self.panel(tile, first, row).rows + j).store(vector)
        return self

    def panel(self, tile: Tile, first_column: Value, first_row: Value | int = 0) -> Panel:
        """The panel that starts at a column, from a row on."""
        return Panel(*[self.start + (first_column * self.rows + first_row * tile.width)] * 2)


class Scores(NamedTuple):
    """A number for each key and each of some queries. The keys come in chunks, which a tile can take as its rows."""

    tile: Tile
    start: Pointer
    keys: Value
    height: int
    """The rows from one chunk to the next."""

    @staticmethod
    def floats(tile: Tile, keys: Word, height: int) -> Word:
        """Their room in scratch memory."""
        return ceil_div(keys, MAX_DEPTH) * (height * tile.pitch)

    def below(self, rows: Value) -> "Scores":
        """Those of the queries so many rows further on."""
        return self._replace(start=self.start + rows * self.tile.pitch)

    def chunks(self) -> Iterator[tuple[Value, Value, Pointer]]:
        """Loop over the first key of each chunk, its length, and its scores."""
        for chunk in loop(ceil_div(self.keys, MAX_DEPTH)):
            first = chunk * MAX_DEPTH
            yield first, minimum(self.keys - first, MAX_DEPTH), self.start + chunk * (self.height * self.tile.pitch)

    def vectors(self) -> Iterator[tuple[int, Value, Value, Pointer]]:
        """Loop over the row of each vector of one tile, its first key, its mask and its place."""
        for start, count, scores in self.chunks():
            for k in loop(0, count, self.tile.lanes):
                for i in range(self.tile.rows):
                    yield i, start + k, first_lanes(count - k, self.tile.lanes), scores + k + i * self.tile.pitch

    def dots(
        self, rows: Sequence[Pointer], right: Turned, left: Pointer
    ) -> Iterator[tuple[int, Value, Value | None, Pointer, Value]]:
        """Loop as `vectors` does, with the products of `rows` and the keys. `left` is room for one tile."""
        tile, lanes = self.tile, self.tile.lanes
        tile.prepare(lambda i, k, mask: (rows[i] + k).load(lanes, mask), right.depth, left, left, left)
        for start, count, scores in self.chunks():
            for first in loop(0, count, tile.width):
                sums = tile.multiply(left, left, right.panel(tile, start + first), right.depth, None)
                for masks in column_masks(count - first, tile.vectors, True):
                    for i in range(tile.rows):
                        for j, (vector, mask) in enumerate(zip(sums[i], masks, strict=True)):
                            key, place = start + first + j * lanes, scores + first + (i * tile.pitch + j * lanes)
                            yield i, key, mask, place, vector

    def per_row(self, initial: float) -> list[Variable]:
        """A vector for each row of a tile."""
        return [Variable(initial, float32.vector(self.tile.lanes)) for _ in range(self.tile.rows)]

    def across_rows(self, combine: Callable[[Value, Value], Value], vectors: Sequence[Variable]) -> list[Value]:
        """Fold each row's vector, and repeat the result in all lanes."""
        lanes = self.tile.lanes
        folded = [
            fold_each(combine, [each.value for each in vectors[i : i + lanes]]) for i in range(0, len(vectors), lanes)
        ]
        return [shuffle(folded[i // lanes], [i % lanes] * lanes) for i in range(len(vectors))]

    def exponentiate(
        self, query: Rows, rows: Sequence[Value], keys: Turned, before: BoundEpilogue, left: Pointer
    ) -> list[Value]:
        """Store the weights of a tile, with zeros past the last key, and return what makes each row sum to 1."""
        maxima = self.per_row(-inf)
        for i, key, mask, place, dot in self.dots([query(row) for row in rows], keys, left):
            score = before(dot, rows[i], key, mask)
            place.store(score := score if mask is None else select(mask, score, -inf))
            maxima[i].value = _larger(maxima[i].value, score)
        largest, totals = self.across_rows(_larger, maxima), self.per_row(0)
        for i, _, _, place in self.vectors():
            place.store(weight := exp_of_negative(place.load(self.tile.lanes) - largest[i]))
            totals[i].value += weight
        return [1 / total for total in self.across_rows(Value.__add__, totals)]

    def mix(self, right: Straight, results: Sequence[Pointer], scales: Sequence[Value] | None = None) -> None:
        """Store the product of a tile and `right`."""
        tile = self.tile
        for first in loop(0, right.width, tile.width):
            totals = [[Variable(0, float32.vector(tile.lanes)) for _ in range(tile.vectors)] for _ in results]
            for start, count, scores in self.chunks():
                products = tile.multiply(scores, scores, right.panel(tile, first, start), count, None)
                for own, sums in zip(totals, products, strict=True):
                    for total, vector in zip(own, sums, strict=True):
                        total.value += vector
            for masks in column_masks(right.width - first, tile.vectors, True):
                for i, result in enumerate(results):
                    for j, (total, mask) in enumerate(zip(totals[i], masks, strict=True)):
                        vector = total.value * scales[i] if scales else total.value
                        (result + first + j * tile.lanes).store(vector, mask)


def _larger(a: Value, b: Value) -> Value:
    """One instruction, which may drop a NaN. That reaches the sum of the weights anyway."""
    return select(b > a, b, a)
