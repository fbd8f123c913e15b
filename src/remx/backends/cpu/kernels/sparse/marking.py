"""Finding what is not zero: the rows of a table, and the places among bools."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from remx.backends.cpu.kernels.product.arithmetic import share, unravel
from remx.backends.cpu.kernels.sparse.launch import launch, task_count
from remx.backends.cpu.language import (
    Bytes,
    Int,
    Ints,
    Variable,
    boolean,
    constant,
    first_lanes,
    int64,
    intrinsic,
    loop,
    reduce_lanes,
    target,
    type_of,
    vector_loop,
    while_loop,
)
from remx.backends.cpu.pool import pool
from remx.backends.cpu.steps import Kernel
from remx.core import Buffer

_ELEMENTS_PER_TASK = 1 << 15
_AHEAD = 4


@dataclass(frozen=True)
class Filled(Kernel):
    """Marks the rows that are not zero throughout. Each is read only as far as it takes to tell."""

    dtype: str

    def body(self, task: Int, scratch: Bytes, table: Bytes, rows: Int, width: Int, tasks: Int, marks: Bytes) -> None:
        table, lanes = table.cast(type_of(self.dtype)), target().lanes
        for row in loop(*share(rows, task, tasks)):
            column, found = Variable(0), Variable(False)
            with while_loop(lambda: (column.value < width) & ~found.value):  # noqa: B023
                (table + (row + _AHEAD) * width + column.value).prefetch()
                values = (table + row * width + column.value).load(lanes, first_lanes(width - column.value, lanes))
                found.value = reduce_lanes("any", values != 0)
                column.value += lanes
            marks.cast(boolean)[row] = found.value


def filled(table: Buffer, threads: int) -> Buffer:
    """Say of each row of a row-major table whether it is not zero throughout."""
    marks, tasks = np.empty(len(table), bool), task_count(table.size, _ELEMENTS_PER_TASK, threads)
    launch(Filled(table.dtype.char), tasks, threads, table, len(table), table.size // len(table), tasks, marks)
    return marks


@dataclass(frozen=True)
class Marked(Kernel):
    """A task takes some lines, and lists their marks from its place among `starts` on."""

    rank: int

    def body(
        self, task: Int, scratch: Bytes, marks: Bytes, shape: Ints, lines: Ints, starts: Ints, found: Ints, total: Int
    ) -> None:
        count, width = Variable(starts[task]), shape[self.rank - 1]
        for line in loop(lines[task], lines[task + 1]):
            outer = unravel(line, [shape[axis] for axis in range(1, self.rank - 1)])
            for start, mask in vector_loop(0, width, int64.bits):
                bits = Variable(((marks + line * width + start).load(int64.bits, mask) != 0).bitcast(int64))
                with while_loop(lambda: bits.value != 0):  # noqa: B023
                    column = start + intrinsic("llvm.cttz.i64", int64, bits.value, constant(True, boolean))
                    for axis, coordinate in enumerate([*outer, column][-self.rank :]):
                        found[axis * total + count.value] = coordinate
                    count.value += 1
                    bits.value &= bits.value - 1


def marked(marks: Buffer, threads: int) -> Buffer:
    """Do as `numpy.nonzero` does for row-major bools, but without a wrongly guessed branch for each gap."""
    table, tasks = marks.reshape(-1, marks.shape[-1]), task_count(marks.size, 4 * _ELEMENTS_PER_TASK, threads)
    lines = np.arange(tasks + 1) * len(table) // tasks
    starts = np.cumsum([0, *(np.count_nonzero(table[first:last]) for first, last in pairwise(lines.tolist()))])
    found = pool.empty((marks.ndim, int(starts[-1])), np.dtype(np.int64))
    launch(Marked(marks.ndim), tasks, threads, marks, np.array(marks.shape), lines, starts, found, found.shape[1])
    return found
