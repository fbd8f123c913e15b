"""Pooling of channels-first images where they lie, with vectors along their rows.

Making them channels-last and back would move several times as much memory as the pooling itself.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from math import inf, prod
from typing import Literal

from remx import core
from remx.backends.cpu.isa import AHEAD
from remx.backends.cpu.kernels.loops.kernel import pick
from remx.backends.cpu.kernels.pooling import Axis, axis_words, clear, is_planar
from remx.backends.cpu.language import (
    Arguments,
    Bytes,
    Int,
    Pointer,
    Value,
    Variable,
    as_value,
    constant,
    int32,
    loop,
    maximum,
    minimum,
    select,
    shuffle,
    target,
    type_of,
    vector_loop,
)
from remx.backends.cpu.native import Native, Target, View, selects
from remx.backends.cpu.steps import Kernel, Step
from remx.core import Spec, Tensor
from remx.core.composites.pooling import Pool, PoolGradient
from remx.core.tensor import Node

_TASK_ELEMENTS = 1 << 14
_NOWHERE = (1 << 31) - 1


def _within(start: Value, lanes: int, extent: Value) -> Value:
    places = start.cast(int32) + constant(range(lanes), int32)
    return (places >= 0) & (places < extent.cast(int32))


def _beats(a: Value, b: Value) -> Value:
    """NaN beats any number."""
    return ~(a <= b) & (b == b)


def _first_largest(a: tuple[Value, Value], b: tuple[Value, Value]) -> tuple[Value, Value]:
    """Choose between two values, each with its place."""
    second = _beats(b[0], a[0]) | (~_beats(a[0], b[0]) & (b[1] < a[1]))
    return select(second, b[0], a[0]), select(second, b[1], a[1])


def _lines(
    axes: Sequence[Axis], line: Value | int = 0, spans: Sequence[tuple[Value, Value]] = ()
) -> Iterator[tuple[Value | int, Sequence[tuple[Value, Value]]]]:
    """Loop over the rows of a pooled plane: the number of each, and what it covers of every axis but the last."""
    if len(spans) == len(axes) - 1:
        yield line, spans
        return
    axis = axes[len(spans)]
    for position in loop(axis.positions):
        yield from _lines(axes, axis.positions * line + position, [*spans, axis.span(position)])


def _rows(axes: Sequence[Axis], spans: Sequence[tuple[Value, Value]], outer: Value | int = 0) -> Iterator[Value]:
    """Loop over where in the plane each of the covered rows starts."""
    if not spans:
        yield axes[-1].extent * outer
        return
    for position in loop(*spans[0]):
        yield from _rows(axes[1:], spans[1:], axes[0].extent * outer + position)


@dataclass(frozen=True)
class _PlaneKernel(Kernel):
    kind: Literal["max", "sum"]
    dtype: str
    rank: int
    size: int
    stride: int
    """Both along the rows."""

    def body(
        self, task: Int, scratch: Bytes, x: Bytes, y: Bytes, dx: Bytes, planes: Int, each: Int, words: Arguments
    ) -> None:
        axes = [words.take(Axis) for _ in range(self.rank)]
        area, pooled = (prod(sizes, start=as_value(1)) for sizes in zip(*[axis[:2] for axis in axes], strict=True))
        x, y, dx = (pointer.cast(type_of(self.dtype)) for pointer in (x, y, dx))
        for plane in loop(task * each, minimum((task + 1) * each, planes)):
            self._plane(x + plane * area, y + plane * pooled, dx + plane * area, area, axes)

    def _plane(self, x: Pointer, y: Pointer, dx: Pointer, area: Value, axes: Sequence[Axis]) -> None:
        raise NotImplementedError

    @property
    def _lanes(self) -> int:
        return target().vector_bytes // type_of(self.dtype).size

    def _strip(self, across: Axis, first: Value) -> list[tuple[Value, Value]]:
        """The first column and the mask of each vector of a row that the windows from `first` on cover."""
        start, lanes = first * self.stride - across.padding, self._lanes
        columns = [start + i for i in range(0, self.stride * (lanes - 1) + self.size, lanes)]
        return [(column, _within(column, lanes, across.extent)) for column in columns]

    def _load(self, start: Pointer, mask: Value) -> Value:
        (start + AHEAD).prefetch()
        return start.load(self._lanes, mask, -inf if self.kind == "max" else 0)

    def _taps(self, strip: Sequence[Variable]) -> list[Value]:
        """For each column of a window, what a strip holds there for every window."""
        vectors, span = [each.value for each in strip], self.stride * self._lanes
        return [pick(vectors, range(tap, tap + span, self.stride)) for tap in range(self.size)]


@dataclass(frozen=True)
class PlanePoolKernel(_PlaneKernel):
    """The rows are combined first, as whole vectors, so that only their result is shuffled."""

    def _plane(self, x: Pointer, y: Pointer, dx: Pointer, area: Value, axes: Sequence[Axis]) -> None:
        combine, start = (maximum, -inf) if self.kind == "max" else (Value.__add__, 0)
        for line, spans in _lines(axes):
            for first, mask in vector_loop(0, axes[-1].positions, self._lanes):
                strip = self._strip(axes[-1], first)
                totals = [Variable(start, x.element.vector(self._lanes)) for _ in strip]
                for row in _rows(axes, spans):
                    for (column, own), total in zip(strip, totals, strict=True):
                        total.value = combine(total.value, self._load(x + row + column, own))
                (y + axes[-1].positions * line + first).store(reduce(combine, self._taps(totals)), mask)


@dataclass(frozen=True)
class PlanePoolGradientKernel(_PlaneKernel):
    def _plane(self, x: Pointer, y: Pointer, dx: Pointer, area: Value, axes: Sequence[Axis]) -> None:
        clear(dx, area)
        for line, spans in _lines(axes):
            dy = y + axes[-1].positions * line
            if self.kind == "max":
                self._to_winners(x, dy, dx, axes, spans)
            else:
                self._to_all(dy, dx, axes, spans)

    def _to_winners(
        self, x: Pointer, dy: Pointer, dx: Pointer, axes: Sequence[Axis], spans: Sequence[tuple[Value, Value]]
    ) -> None:
        across, lanes = axes[-1], self._lanes
        for first, mask in vector_loop(0, across.positions, lanes):
            strip = self._strip(across, first)
            tops = [Variable(-inf, x.element.vector(lanes)) for _ in strip]
            places = [Variable(_NOWHERE, int32.vector(lanes)) for _ in strip]
            for row in _rows(axes, spans):
                for (column, own), top, place in zip(strip, tops, places, strict=True):
                    values = self._load(x + row + column, own)
                    beats = own & (_beats(values, top.value) | (place.value == _NOWHERE))
                    here = (row + column).cast(int32) + constant(range(lanes), int32)
                    top.value, place.value = select(beats, values, top.value), select(beats, here, place.value)
            winners = reduce(_first_largest, zip(self._taps(tops), self._taps(places), strict=True))[1]
            shares = (dy + first).load(lanes, mask)
            for piece, (column, own) in enumerate(strip):
                claims = [*self._claims(piece, winners, shares)]
                for row in _rows(axes, spans):
                    here = (row + column).cast(int32) + constant(range(lanes), int32)
                    gains = [select(place == here, share, 0) for place, share in claims]
                    (dx + row + column).store(reduce(Value.__add__, gains, (dx + row + column).load(lanes, own)), own)

    def _claims(self, piece: int, winners: Value, shares: Value) -> Iterator[tuple[Value, Value]]:
        """For the columns in one vector of a strip, the winner and the gradient of each window that may cover them."""
        lanes = self._lanes
        for back in range(-(-self.size // self.stride)):
            windows = [(piece * lanes + lane) // self.stride - back for lane in range(lanes)]
            picks = [window if 0 <= window < lanes else lanes for window in windows]
            yield shuffle(winners, picks, constant(_NOWHERE, winners.type)), shuffle(shares, picks)

    def _to_all(self, dy: Pointer, dx: Pointer, axes: Sequence[Axis], spans: Sequence[tuple[Value, Value]]) -> None:
        """Each pixel of a row gains from the window that last began at or before it, and from a few earlier ones."""
        across, lanes, stride = axes[-1], self._lanes, self.stride
        for first in loop(0, (across.extent + across.padding + stride - 1) // stride, lanes):
            pieces = [range(piece * lanes, (piece + 1) * lanes) for piece in range(stride)]
            totals = [Variable(0, dy.element.vector(lanes)) for _ in pieces]
            for back in loop((across.size + stride - 1) // stride):
                shares = (dy + first - back).load(lanes, _within(first - back, lanes, across.positions))
                for piece, total in zip(pieces, totals, strict=True):
                    covers = constant([i % stride for i in piece], int32) < (across.size - back * stride).cast(int32)
                    total.value += select(covers, shuffle(shares, [i // stride for i in piece]), 0)
            for row in _rows(axes, spans):
                for piece, total in zip(pieces, totals, strict=True):
                    column = first * stride - across.padding + piece.start
                    place, mask = dx + row + column, _within(column, lanes, across.extent)
                    place.store(place.load(lanes, mask) + total.value, mask)


@dataclass(frozen=True)
class NativePlanes(Native):
    """Pools ``(batch, channels, *spatial)``. Given the gradient of the result too, it gives that of the images."""

    pool: Pool

    def infer(self, x: Tensor, *dy: Tensor) -> Spec:
        return x.spec if dy else Spec((*x.shape[:2], *self.pool.window.positions(x.shape[2:])), x.dtype)

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        (x, *dy), (result,), window = inputs, outputs, self.pool.window
        planes, each = prod(x.shape[:2]), max(_TASK_ELEMENTS // prod(x.shape[2:]), 1)
        words = x.address, (*dy, result)[0].address, result.address, planes, each, *axis_words(window, x.shape[2:])
        kind = PlanePoolGradientKernel if dy else PlanePoolKernel
        kernel = kind(self.pool.kind, x.dtype.char, len(window.size), window.size[-1], window.stride[-1])
        return [Step(kernel, words, -(-planes // each))]


@selects(Pool)
@selects(PoolGradient)
def select_planes(node: Node, target: Target) -> Tensor | None:
    """The transpositions that this adds cancel with those of the operator."""
    pool = node.primitive.pool if isinstance(node.primitive, PoolGradient) else node.primitive
    assert isinstance(pool, Pool)
    if not is_planar(pool, node.inputs[-1]):
        return None
    return core.move_axis(NativePlanes(pool)(*[core.move_axis(x, -1, 1) for x in reversed(node.inputs)]), 1, -1)
