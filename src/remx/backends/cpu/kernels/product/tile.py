"""The innermost loop of every product: a few rows times one packed panel, summed in registers.

A *paired* tile uses Winograd's identity of 1968,

    a1*b1 + a2*b2 = (a1 + b2)*(a2 + b1) - a1*a2 - b1*b2,

whose last two terms belong to a row or to a column alone and so cost next to nothing. It trades a multiplication for
two additions, which some processors do in pipes that a plain product leaves idle. Pairing two terms of every three
fills all the pipes, for up to 1.5 times the speed.

Adding `a` to `b` is accurate only if they are of like size. So each step of the depth has a factor that levels the
panels' rows, and is applied in reverse to the left operand; then rows and columns are scaled to unit length. The error
is about twice that of a plain sum. The factors' signs alternate, so that the two corrections stay small even when all
the data is positive. A row of zeros, or of tiny or huge numbers, is measured again in float64. A tile that meets a row
or a column which still cannot be scaled is summed plainly, so infinities and NaNs come out as they would anyway.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import nan
from operator import add
from typing import Literal, NamedTuple

from remx.backends.cpu.isa import CACHE_LINE
from remx.backends.cpu.kernels.product.halves import split, to_bfloat16
from remx.backends.cpu.language import (
    Cursor,
    Index,
    Pointer,
    Value,
    Variable,
    accumulate,
    bfloat16,
    constant,
    first_lanes,
    float32,
    float64,
    fma,
    fold_each,
    int32,
    intrinsic,
    loop,
    reduce_lanes,
    select,
    shuffle,
    splat,
    sqrt,
    target,
    uint8,
    vector_loop,
    when,
)

MAX_DEPTH = 768
"""The longest sum that a tile takes at once, unless it is given another pitch."""

PITCH = MAX_DEPTH + 16
"""Floats from one row of the left operand to the next: an odd number of cache lines, so that rows share no sets."""

Method = Literal["plain", "paired", "bfloat16", "amx_bfloat16", "amx_split"]

AMX_HALVES: dict[Method, int] = {"amx_bfloat16": 1, "amx_split": 2}
"""The methods that `amx` multiplies, and how many bfloat16 stand for a float in each."""

AMX_SIDE = 32
"""The rows of their tiles, the columns, and the terms in one step."""

ROUNDED: tuple[Method, ...] = "bfloat16", "amx_bfloat16"
"""The methods whose operands take half the room of floats."""

Sums = list[list[Value]]
"""For each row of a tile, its vectors."""

RowReader = Callable[[int, Value, Value | None], Value]
"""Gives the vector of a row that starts at some depth, with zeros where the mask is false."""


class Panel(NamedTuple):
    """The columns that a tile multiplies by: `width` floats for each step of the depth."""

    rows: Pointer
    header: Pointer
    """For a paired tile, the columns' lengths and then their corrections."""


class Corrections(NamedTuple):
    """Those of a paired tile's rows, which lie `pitch` apart. They are of no use if the float at `probe` is NaN."""

    first: Pointer
    pitch: int
    probe: Pointer


class Lookahead:
    """Prefetches memory that is needed later, a little at each step of the depth."""

    def __init__(self, start: Pointer, bytes_per_step: Index, lines_per_step: int = 1) -> None:
        self._cursor, self._step, self._lines_per_step = Cursor(start.cast(uint8)), bytes_per_step, lines_per_step

    def advance(self, steps: int) -> None:
        """Ask for the share of `steps` steps. Asking for a line more than once helps, as requests get dropped."""
        here = self._cursor.pointer
        for line in range(steps * self._lines_per_step):
            (here + CACHE_LINE * line).prefetch()
        self._cursor.pointer = here + steps * self._step


@dataclass(frozen=True)
class Tile:
    """`rows` by `vectors` registers of sums, of `lanes` floats each."""

    rows: int
    vectors: int
    lanes: int
    method: Method = "plain"
    pitch: int = PITCH
    stride: int = 1
    """Floats from one term of a row to the next. Only a plain tile that is given its rows as they lie has another."""

    @property
    def width(self) -> int:
        """The columns of a panel."""
        return self.vectors * self.lanes

    @property
    def notes(self) -> int:
        """The floats that `prepare` records about the rows of one tile: their lengths, then their corrections."""
        return 2 * self.lanes if self.method == "paired" else 0

    def bytes_ahead(self, tiles: Value) -> Value:
        """What each of so many tiles must prefetch at every step of the depth, for them to cover the next panel."""
        return (tiles + (4 * self.width - 1)) // tiles

    def prepare(self, read: RowReader | None, depth: Value, left: Pointer, notes: Pointer, factors: Pointer) -> None:
        """Store rows at `left` in the form that `multiply` takes. Without `read`, they lie there already as floats."""

        def in_place(i: int, k: Value, mask: Value | None) -> Value:
            return (left + k + i * self.pitch).load(self.lanes, mask)

        if self.method == "paired":
            self._scale_rows(read or in_place, depth, left, notes, factors)
        elif self.method != "plain":
            for k in loop(0, depth, 2 * self.lanes):
                spans = [(k + offset, first_lanes(depth - k - offset, self.lanes)) for offset in (0, self.lanes)]
                for i in range(self.rows):
                    floats = [(read or in_place)(i, *span) for span in spans]
                    if self.method in ROUNDED:
                        (left + (k >> 1) + i * self.pitch).store(to_bfloat16(*floats).bitcast(float32))
                    else:
                        for j, half in enumerate(split(*floats)):
                            (left + k + (i * self.pitch + j * self.lanes)).store(half.bitcast(float32))
        elif read:
            for k, mask in vector_loop(0, depth, self.lanes):
                for i in range(self.rows):
                    (left + k + i * self.pitch).store(read(i, k, mask))

    def _scale_rows(self, read: RowReader, depth: Value, left: Pointer, notes: Pointer, factors: Pointer) -> None:
        rows, lanes = range(self.rows), self.lanes
        squares, products = ([Variable(0, float32.vector(lanes)) for _ in rows] for _ in range(2))
        paired = paired_depth(depth)
        for k, mask in vector_loop(0, depth, lanes):
            factor, in_pair = (factors + k).load(lanes, mask), first_lanes(paired - k, lanes)
            for i, square, product in zip(rows, squares, products, strict=True):
                a = read(i, k, mask) * factor
                (left + k + i * self.pitch).store(a)
                _measure(a, in_pair, square, product)
        totals = [fold_each(add, [each.value for each in sums]) for sums in (squares, products)]
        square, pair_sum, unit = (Variable(each) for each in (*totals, constant(1, totals[0].type)))
        present = first_lanes(self.rows, lanes)
        with when(reduce_lanes("any", present & ~_is_scalable(square.value))):
            for number in loop(self.rows):
                own = constant(range(lanes), int32) == number.cast(int32)
                measures = _measure_widely(left + number * self.pitch, depth)
                for total, found in zip((unit, square, pair_sum), measures, strict=True):
                    total.value = select(own, found, total.value)
        length, correction = unit_scaling(square.value, pair_sum.value * 0.5, present)
        length *= unit.value
        notes.store(length)
        (notes + lanes).store(correction)
        inverse = select(length == 0, 0, 1 / length)
        scales = [shuffle(inverse, [i] * lanes) for i in rows]
        for k in loop(0, depth, lanes):
            for i in rows:
                row = left + k + i * self.pitch
                row.store(row.load(lanes) * scales[i])

    def multiply(self, left: Pointer, notes: Pointer, panel: Panel, depth: Value, ahead: Lookahead | None) -> Sums:
        """The product of prepared rows and a packed panel."""
        sums = self.multiply_scaled(left, Corrections(notes + self.lanes, 1, notes + self.lanes), panel, depth, ahead)
        if self.method != "paired":
            return sums
        return [[vector * notes[i] for vector in row] for i, row in enumerate(sums)]

    def multiply_scaled(
        self, left: Pointer, corrections: Corrections, panel: Panel, depth: Value, ahead: Lookahead | None
    ) -> Sums:
        """The product of the rows as they lie, which a paired tile has yet to multiply by their lengths."""
        assert self.method not in AMX_HALVES
        lanes, rows, vectors = self.lanes, range(self.rows), range(self.vectors)
        sums = [[Variable(0, float32.vector(lanes)) for _ in vectors] for _ in rows]
        add_product = _add_bfloat16_pairs if self.method == "bfloat16" else fma

        def across(k: Value) -> list[Value]:
            return [(panel.rows + k * self.width + j * lanes).load(lanes) for j in vectors]

        def down(i: int, k: Value) -> Value:
            return splat((left + k * self.stride)[i * self.pitch], lanes)

        def add_term(i: int, k: Value, b: list[Value]) -> None:
            a = down(i, k)
            for j in vectors:
                sums[i][j].value = add_product(a, b[j], sums[i][j].value)

        def add_pair(i: int, k: Value, b1: list[Value], b2: list[Value]) -> None:
            a1, a2 = down(i, k), down(i, k + 1)
            for j in vectors:
                sums[i][j].value = accumulate(a1 + b2[j], a2 + b1[j], sums[i][j].value)

        done = Variable(0)
        if self.method == "paired":
            of_columns = panel.header + self.width
            probe = sum((of_columns[j * lanes] for j in vectors), corrections.probe.load())
            with when(probe == probe):
                for j in vectors:
                    correction = (of_columns + j * lanes).load(lanes)
                    for i in rows:
                        sums[i][j].value = correction + corrections.first[i * corrections.pitch]
                pairs = _pairs_per_term()
                rounds = depth // (2 * pairs + 1)
                for t in loop(rounds):
                    if ahead:
                        ahead.advance(2 * pairs + 1)
                    single, all_fit = 2 * pairs * rounds + t, (self.rows + 3) * self.vectors + 4 <= target().registers
                    for pair in range(pairs):
                        k = 2 * (pairs * t + pair)
                        b1, b2, b3 = across(k), across(k + 1), across(single) if all_fit else []
                        for i in rows:
                            if all_fit:
                                add_term(i, single, b3)
                            add_pair(i, k, b1, b2)
                    if not all_fit:
                        b3 = across(single)
                        for i in rows:
                            add_term(i, single, b3)
                done.value = (2 * pairs + 1) * rounds
        for k in loop(done.value, (depth + 1) >> 1 if self.method == "bfloat16" else depth):
            if ahead:
                ahead.advance(1)
            b = across(k)
            for i in rows:
                add_term(i, k, b)
        if self.method != "paired":
            return [[each.value for each in row] for row in sums]
        lengths = [(panel.header + j * lanes).load(lanes) for j in vectors]
        return [[sums[i][j].value * lengths[j] for j in vectors] for i in rows]


def _add_bfloat16_pairs(a: Value, b: Value, total: Value) -> Value:
    return intrinsic("llvm.x86.avx512bf16.dpbf16ps.512", total.type, total, b.bitcast(bfloat16), a.bitcast(bfloat16))


def paired_depth(depth: Value) -> Value:
    """How many leading terms of a sum are taken in pairs."""
    return depth // (2 * _pairs_per_term() + 1) * (2 * _pairs_per_term())


def _pairs_per_term() -> int:
    """Few registers hold too few sums to cover the latency of multiplying, so there the adders get more to do."""
    return 1 if target().registers == 32 else 2


def _is_scalable(square: Value) -> Value:
    return (square > 1e-30) & (square < 1e30)


def _measure_widely(row: Pointer, depth: Value) -> tuple[Value, Value, Value]:
    """The length of a row whose squares underflow or overflow a float, and the two sums of `_measure` in that unit."""
    lanes, paired = target().lanes // 2, paired_depth(depth)
    squares, products = (Variable(0, float64.vector(lanes)) for _ in range(2))
    for k in loop(0, depth, lanes):
        _measure((row + k).load(lanes).cast(float64), first_lanes(paired - k, lanes), squares, products)
    square, product = (reduce_lanes("sum", each.value) for each in (squares, products))
    is_zero, length = square == 0, sqrt(square).cast(float32)
    fits = is_zero | ((length > 1e-36) & (length < 1e36))
    return select(fits, length, 1), fits.cast(float32), select(is_zero, 0, product / square).cast(float32)


def _measure(a: Value, in_pair: Value, square: Variable, product: Variable) -> None:
    square.value = fma(a, a, square.value)
    neighbours = shuffle(a, [lane ^ 1 for lane in range(a.type.lanes)])
    product.value = select(in_pair, fma(a, neighbours, product.value), product.value)


def unit_scaling(square: Value, pair_sum: Value, present: Value) -> tuple[Value, Value]:
    """The length of each lane's vector, and its correction once scaled to unit length.

    If a `present` one is zero, tiny, huge or not finite, every length is 1 and every correction NaN.
    """
    scalable = _is_scalable(square)
    all_scalable = reduce_lanes("all", scalable | ~present)
    square = select(scalable, square, 1)
    return select(all_scalable, sqrt(square), 1), select(all_scalable, -pair_sum / square, nan)
