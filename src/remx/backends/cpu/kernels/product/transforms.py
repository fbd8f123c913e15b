"""Winograd's minimal filtering: the three linear maps that turn a short correlation into pointwise products.

``outputs = output @ ((filter @ taps) * (input @ pixels))``. The matrices come from evaluating polynomials at infinity,
at pairs of opposite points, which share most of their arithmetic, and at zero if a point is left over.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, product
from math import hypot, isclose, prod, sqrt
from typing import NamedTuple, TypeAlias

from remx.backends.cpu.kernels.product.arithmetic import ceil_div
from remx.backends.cpu.kernels.product.geometry import Slide
from remx.backends.cpu.language import Value, fma
from remx.lazy import cached_property

Matrix: TypeAlias = list[list[float]]
LinearMap: TypeAlias = Callable[[Sequence[Value]], list[Value]]

_PAIRS = {
    3: (1.0,),
    4: (1.0,),
    5: (0.375, 1.25),
    6: (0.625, 1.5),
    7: (0.25, 0.75, 1.75),
    8: (0.5, 1.0, 2.0),
    9: (0.25, 0.625, 1.25, 2.0),
}
"""By the number of points, those that lose the fewest digits among those whose powers are exact in binary."""

_OUTPUTS = {2: (4, 2), 3: (4, 2, 5, 6, 7), 4: (4, 3), 5: (3, 2, 4), 6: (3,), 7: (2, 3)}
"""The outputs worth trying for so many taps, the usual number first."""

MOST_TAPS = 11

_MOST_GROWTH = 17
"""A model's error is about proportional to this. Among trained ones, the most sensitive found then has 3e-5."""


class _Matrices(NamedTuple):
    input: Matrix
    filter: Matrix
    output: Matrix


@cache
def _matrices(outputs: int, taps: int) -> _Matrices:
    """Those of a correlation with stride 1."""
    count = outputs + taps - 1
    if outputs == 1:
        return _Matrices(_identity(taps), _identity(taps), [[1.0] * taps])
    if taps == 1:
        return _Matrices(_identity(outputs), [[1.0]] * outputs, _identity(outputs))
    finite = [0.0] * (1 - count % 2) + [sign * point for point in _PAIRS[count] for sign in (1, -1)]

    def powers(length: int) -> Matrix:
        return [*([point**power for power in range(length)] for point in finite), _identity(length)[-1]]

    rows, divisors = [], []
    for point in finite:
        others = [other for other in finite if other != point]
        sign = -1 if point < 0 and count % 2 else 1  # so that the rows of opposite points mirror each other
        rows.append([*(sign * each for each in _polynomial(others)), 0.0])
        divisors.append(sign * prod(point - other for other in others))
    filter_ = [[power / divisor for power in row] for row, divisor in zip(powers(taps), (*divisors, 1), strict=True)]
    return _Matrices([*rows, _polynomial(finite)], filter_, _transposed(powers(outputs)))


def _polynomial(roots: Sequence[float]) -> list[float]:
    terms = [1.0]
    for root in roots:
        terms = [lower - root * same for lower, same in zip([0.0, *terms], [*terms, 0.0], strict=True)]
    return terms


@dataclass(frozen=True)
class Transform:
    """F(`outputs`, `taps`) along one axis. With one output, it is the plain sum over the taps.

    The taps that lie a `stride` apart form a correlation of stride 1, which gets points of its own. So does each run
    of a few of them, if there are more than `longest`.
    """

    outputs: int
    taps: int
    stride: int = 1
    longest: int = 7
    adjoint: bool = False
    """Whether the input is the gradient of the outputs, which goes back to the points."""

    @property
    def points(self) -> int:
        """How many products it takes."""
        return self.taps + (self.outputs - 1) * len(self._runs)

    @property
    def filter_points(self) -> int:
        """How many points the filter has. If the last run is a single tap, that serves all the points left."""
        return self.points - (self.outputs - 1) * (len(self._runs[-1]) == 1)

    @property
    def pixels(self) -> int:
        """How many pixels it reads."""
        return self.outputs if self.adjoint else (self.outputs - 1) * self.stride + self.taps

    @property
    def step(self) -> int:
        """The pixels from one patch to the next."""
        return self.outputs * (1 if self.adjoint else self.stride)

    @property
    def gain(self) -> float:
        """How much larger a typical point is than a pixel."""
        return hypot(*(x for phase in self._phases for row in phase.input for x in row)) / sqrt(self.points)

    @cached_property
    def growth(self) -> float:
        """How many times the rounding error of a plain sum an output typically has."""
        terms = (
            hypot(*to_point) * hypot(*from_taps) * hypot(*to_outputs)
            for phase in self._phases
            for to_point, from_taps, to_outputs in zip(*phase[:2], _transposed(phase.output), strict=True)
        )
        return hypot(*terms) / sqrt(self.taps * self.outputs)

    def from_pixels(self, pixels: Sequence[Value]) -> list[Value]:
        """The points of the input."""
        points = []
        for run, phase in zip(self._runs, self._phases, strict=True):
            own = pixels[run.start :: self.stride][: len(phase.input)]
            points += _apply(_transposed(phase.output), pixels) if self.adjoint else _apply(phase.input, own)
        return points

    def from_taps(self, taps: Sequence[Value]) -> list[Value]:
        """The points of the filter."""
        pairs = zip(self._runs, self._phases, strict=True)
        points = [point for run, phase in pairs for point in _apply(phase.filter, [taps[tap] for tap in run])]
        return points[: self.filter_points]

    def to_outputs(self, points: Sequence[Value]) -> list[Value]:
        """The outputs, from the products of points."""
        parts = [_apply(phase.output, own) for phase, own in self._by_phase(points)]
        return [sum(others, first) for first, *others in zip(*parts, strict=True)]

    def to_taps(self, points: Sequence[Value]) -> list[Value]:
        """The gradient of the taps, from that of the filter's points."""
        values = (value for phase, own in self._by_phase(points) for value in _apply(_transposed(phase.filter), own))
        by_tap = dict(zip(chain(*self._runs), values, strict=True))
        return [by_tap[tap] for tap in range(self.taps)]

    @cached_property
    def _runs(self) -> list[range]:
        """The taps of each correlation."""
        runs = []
        for first in range(min(self.stride, self.taps)):
            taps = range(first, self.taps, self.stride)
            count = ceil_div(len(taps), self.longest)
            runs += [taps[len(taps) * i // count : len(taps) * (i + 1) // count] for i in range(count)]
        return runs

    @property
    def _phases(self) -> list[_Matrices]:
        return [_matrices(self.outputs, len(run)) for run in self._runs]

    def _by_phase(self, points: Sequence[Value]) -> Iterator[tuple[_Matrices, Sequence[Value]]]:
        for phase in self._phases:
            yield phase, points[: len(phase.input)]
            points = points[len(phase.input) :]


def in_short_runs(slide: Slide) -> Transform:
    """Four outputs, from runs so short that the error hardly grows."""
    return Transform(4, slide.size, slide.stride, 4)


def transforms_for(sweep: Sequence[Slide]) -> list[tuple[Transform, ...]]:
    """The transforms that fit the window of a two-dimensional sweep and are accurate enough, the usual one first."""
    if len(sweep) != 2 or any(
        slide.dilation > 1 or slide.stride > 2 or not 0 < slide.size <= MOST_TAPS for slide in sweep
    ):
        return []
    fitting = []
    for slide in sweep:
        taps = ceil_div(slide.size, slide.stride)
        whole = [Transform(outputs, slide.size, slide.stride) for outputs in _OUTPUTS.get(taps, ())]
        fitting.append([*whole, *[in_short_runs(slide)] * (taps > 5), Transform(1, slide.size, slide.stride)])
    return [
        pair
        for pair in product(*fitting)
        if any(each.outputs > 1 for each in pair)
        and prod(each.growth for each in pair) <= _MOST_GROWTH
        and (fitting[0] != fitting[1] or pair[0].outputs <= pair[1].outputs)  # a mirror image would be one more kernel
    ]


def nested(down: LinearMap, across: LinearMap, rows: Sequence[Sequence[Value]]) -> Iterator[tuple[int, Value]]:
    """Apply a map along each axis of a square of values. Gives each result with its row-major position."""
    columns = [down(column) for column in zip(*rows, strict=True)]
    return enumerate(value for row in zip(*columns, strict=True) for value in across(row))


def _identity(size: int) -> Matrix:
    return [[float(i == j) for j in range(size)] for i in range(size)]


def _transposed(matrix: Matrix) -> Matrix:
    return [list(column) for column in zip(*matrix, strict=True)]


def _apply(matrix: Matrix, vector: Sequence[Value]) -> list[Value]:
    columns, values = _transposed(matrix), list(vector)
    for j in range(len(columns) - 1):
        if _mirrored(columns[j], columns[j + 1]):
            values[j : j + 2] = values[j] + values[j + 1], values[j] - values[j + 1]
            columns[j : j + 2] = _even_and_odd(columns[j])
    rows = _transposed(columns)
    results: list[Value] = []
    while (i := len(results)) < len(rows):
        if i + 1 < len(rows) and _mirrored(rows[i], rows[i + 1]):
            even, odd = _even_and_odd(rows[i])
            factor = next(weight for weight in odd if weight)
            common, opposite = _combine(even, values), _combine([weight / factor for weight in odd], values)
            results += _add(factor, opposite, common), _add(-factor, opposite, common)
        else:
            results.append(_combine(rows[i], values))
    return results


def _mirrored(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether they agree at even positions and are opposite at odd ones, as for two opposite points."""
    pairs = enumerate(zip(first, second, strict=True))
    return any(first[::2]) and any(first[1::2]) and all(isclose(b, a * (-1) ** i) for i, (a, b) in pairs)


def _even_and_odd(weights: Sequence[float]) -> Matrix:
    return [[weight * (i % 2 == parity) for i, weight in enumerate(weights)] for parity in (0, 1)]


def _combine(weights: Sequence[float], values: Sequence[Value]) -> Value:
    terms = sorted((term for term in zip(weights, values, strict=True) if term[0]), key=lambda term: term[0] != 1)
    (weight, total), *others = terms
    total = total if weight == 1 else total * weight
    for weight, value in others:
        total = _add(weight, value, total)
    return total


def _add(weight: float, value: Value, total: Value) -> Value:
    return total + value if weight == 1 else total - value if weight == -1 else fma(value, weight, total)
