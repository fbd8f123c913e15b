"""Triangular solves. Columns of the right-hand side are independent, so a task takes a panel of them."""

from dataclasses import dataclass
from math import prod

import numpy as np

from remx.backends.cpu.isa import host
from remx.backends.cpu.kernels.sparse.launch import launch
from remx.backends.cpu.language import (
    Bytes,
    Int,
    Value,
    Variable,
    first_lanes,
    fma,
    loop,
    minimum,
    type_of,
    when,
)
from remx.backends.cpu.steps import Kernel
from remx.core import Buffer

_ROWS = 6


@dataclass(frozen=True)
class Substitute(Kernel):
    """Overwrites `x`. A tile of rows stays in registers while all the rows before it are taken off."""

    dtype: str
    lanes: int
    vectors: int
    lower: bool
    transposed: bool
    unit: bool
    """Whether the diagonal counts as ones."""

    def body(self, task: Int, scratch: Bytes, a: Bytes, x: Bytes, side: Int, width: Int, panels: Int) -> None:
        type_ = type_of(self.dtype)
        lanes, matrix = self.lanes, task // panels
        left = task % panels * self.vectors * lanes
        a, x = a.cast(type_) + matrix * side * side, x.cast(type_) + matrix * side * width + left
        (down, across), pitch = (1, side) if self.transposed else (side, 1), width
        if not self.lower:  # backwards, an upper triangle is a lower one
            a, x, down, across, pitch = a + side * side - 1, x + (side - 1) * width, -down, -across, -width
        parts = [(start, first_lanes(width - left - start, lanes)) for start in range(0, self.vectors * lanes, lanes)]
        for top in loop(0, side, _ROWS):
            rows = [minimum(top + i, side - 1) for i in range(_ROWS)]
            tile = [[Variable((x + row * pitch + start).load(lanes, mask)) for start, mask in parts] for row in rows]

            def take_off(column: Value, solved: list[Value], first: int) -> None:
                for row, line in zip(rows[first:], tile[first:], strict=True):  # noqa: B023
                    factor = -a[row * down + column * across]
                    for rest, value in zip(line, solved, strict=True):
                        rest.value = fma(factor, value, rest.value)

            for k in loop(top):
                take_off(k, [(x + k * pitch + start).load(lanes, mask) for start, mask in parts], 0)
            for i, row in enumerate(rows):
                with when(top + i < side):
                    solved = [rest.value if self.unit else rest.value / a[row * (down + across)] for rest in tile[i]]
                    for (start, mask), value in zip(parts, solved, strict=True):
                        (x + row * pitch + start).store(value, mask)
                    take_off(row, solved, i + 1)


def substitute(a: Buffer, x: Buffer, lower: bool, unit: bool, threads: int) -> None:
    """Turn row-major right-hand sides into the solutions, for one triangle of each matrix of `a`."""
    transposed, vectors = a.mT.flags.c_contiguous, 4 if host().registers >= 32 else 2
    lanes = host().vector_bytes // x.itemsize
    panels = -(-x.shape[-1] // (vectors * lanes))
    kernel, stored = Substitute(a.dtype.char, lanes, vectors, lower, transposed, unit), a.mT if transposed else a
    launch(kernel, prod(a.shape[:-2]) * panels, threads, np.ascontiguousarray(stored), x, *x.shape[-2:], panels)
