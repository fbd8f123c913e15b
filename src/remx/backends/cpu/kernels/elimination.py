"""Factorizations of many small matrices, one in each lane, in float64. A call of LAPACK for each costs far more."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from remx.backends.cpu.kernels.sparse.launch import launch
from remx.backends.cpu.language import (
    Bytes,
    Index,
    Int,
    Pointer,
    Value,
    Variable,
    constant,
    first_lanes,
    float64,
    int64,
    local_array,
    loop,
    minimum,
    select,
    sqrt,
    target,
    type_of,
)
from remx.backends.cpu.steps import Kernel
from remx.core import Buffer

_TASK_MATRICES = 256


class _Lanes(NamedTuple):
    """A matrix of vectors, which holds the matrices of a stack from `first` on."""

    memory: Pointer
    width: Index
    first: Value
    total: Value

    def __call__(self, row: Index, column: Index) -> Value:
        return (self.memory + (row * self.width + column) * _lanes()).load(_lanes())

    def put(self, row: Index, column: Index, value: Value) -> None:
        (self.memory + (row * self.width + column) * _lanes()).store(value)

    def _starts(self, size: Index) -> Value:
        return minimum(self.first + constant(range(_lanes()), int64), self.total - 1) * size

    def read(self, stack: Pointer, rows: Index, columns: Index, left: Index = 0) -> None:
        for i in loop(rows):
            for j in loop(columns):
                self.put(i, left + j, (stack + i * columns + j).gather(self._starts(rows * columns)).cast(float64))

    def write(self, stack: Pointer, rows: Index, columns: Index, left: Index = 0) -> None:
        for i in loop(rows):
            for j in loop(columns):
                (stack + i * columns + j).scatter(self._starts(rows * columns), self(i, left + j).cast(stack.element))


def _lanes() -> int:
    return target().vector_bytes // float64.size


def _groups(task: Value, count: Value, most: int, width: Value) -> Iterator[_Lanes]:
    memory = local_array(float64, 2 * most * most * _lanes())
    for first in loop(task * _TASK_MATRICES, minimum((task + 1) * _TASK_MATRICES, count), _lanes()):
        yield _Lanes(memory, width, first, count)


@dataclass(frozen=True)
class Eliminate(Kernel):
    """Gaussian elimination with partial pivoting. Each exchange negates a row, which keeps the determinant."""

    dtype: str
    most: int
    """Rows, or right-hand sides."""

    def body(
        self, task: Int, scratch: Bytes, a: Bytes, b: Bytes, x: Bytes, pivots: Bytes, count: Int, side: Int, sides: Int
    ) -> None:
        (a, b, x), width = (stack.cast(type_of(self.dtype)) for stack in (a, b, x)), side + sides
        for m in _groups(task, count, self.most, width):
            m.read(a, side, side)
            m.read(b, side, sides, side)
            for k in loop(side):
                for i in loop(k + 1, side):
                    larger = abs(m(i, k)) > abs(m(k, k))
                    for j in loop(k, width):
                        upper, lower = m(k, j), m(i, j)
                        m.put(k, j, select(larger, lower, upper))
                        m.put(i, j, select(larger, 0 - upper, lower))
                (pivots.cast(float64) + k * count + m.first).store(m(k, k), first_lanes(count - m.first, _lanes()))
                for i in loop(k + 1, side):
                    factor = m(i, k) / select(m(k, k) == 0, 1, m(k, k))
                    for j in loop(k + 1, width):
                        m.put(i, j, m(i, j) - factor * m(k, j))
            for i in loop(side - 1, -1, -1):
                for j in loop(side, width):
                    rest = Variable(m(i, j))
                    for k in loop(i + 1, side):
                        rest.value -= m(i, k) * m(k, j)
                    m.put(i, j, rest.value / m(i, i))
            m.write(x, side, sides, side)


@dataclass(frozen=True)
class Cholesky(Kernel):
    dtype: str
    most: int

    def body(self, task: Int, scratch: Bytes, a: Bytes, factors: Bytes, count: Int, side: Int) -> None:
        for m in _groups(task, count, self.most, side):
            m.read(a.cast(type_of(self.dtype)), side, side)
            for j in loop(side):
                for i in loop(j, side):
                    rest = Variable(m(i, j))
                    for k in loop(j):
                        rest.value -= m(i, k) * m(j, k)
                    diagonal = m(j, j)
                    m.put(j, i, constant(0, rest.type))
                    m.put(i, j, select(i == j, sqrt(rest.value), rest.value / diagonal))
            m.write(factors.cast(type_of(self.dtype)), side, side)


def eliminate(a: Buffer, b: Buffer, most: int, threads: int) -> tuple[Buffer, Buffer]:
    """Return the solutions of ``a @ x = b``, and along a first axis the factors of the determinants."""
    count, side, a, b = prod(a.shape[:-2]), a.shape[-1], np.ascontiguousarray(a), np.ascontiguousarray(b)
    x, pivots = np.empty_like(b), np.empty((side, *a.shape[:-2]))
    launch(
        Eliminate(a.dtype.char, most), -(-count // _TASK_MATRICES), threads, a, b, x, pivots, count, side, b.shape[-1]
    )
    return x, pivots


def cholesky(a: Buffer, most: int, threads: int) -> Buffer:
    """Return the lower factors. That of a matrix that is not positive definite has a diagonal that is not positive."""
    count, a = prod(a.shape[:-2]), np.ascontiguousarray(a)
    launch(
        Cholesky(a.dtype.char, most),
        -(-count // _TASK_MATRICES),
        threads,
        a,
        factors := np.empty_like(a),
        count,
        a.shape[-1],
    )
    return factors
