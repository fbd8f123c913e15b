"""Finding keys in a sorted list, by a binary search in each lane; finding what is not zero; and taking rows."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from remx.backends.cpu.kernels.sparse.launch import launch, task_count
from remx.backends.cpu.language import (
    Bytes,
    Int,
    Ints,
    Pointer,
    Value,
    Variable,
    boolean,
    constant,
    first_lanes,
    int64,
    intrinsic,
    loop,
    maximum,
    minimum,
    reduce_lanes,
    select,
    target,
    type_of,
    vector_loop,
    while_loop,
)
from remx.backends.cpu.pool import pool
from remx.backends.cpu.steps import Kernel
from remx.core import Buffer

_LANES = 32
"""Several registers' worth, so that the loads of one search overlap those of others."""
_KEYS_PER_TASK = 1 << 11
_ELEMENTS_PER_TASK = 1 << 15
_AHEAD = 4


@dataclass(frozen=True)
class Search(Kernel):
    """Writes the place of each key among the listed ones, or -1."""

    def body(
        self, task: Int, scratch: Bytes, listed: Ints, length: Int, keys: Ints, count: Int, tasks: Int, places: Ints
    ) -> None:
        stop = count * (task + 1) // tasks
        for index in loop(count * task // tasks, stop, _LANES):
            mask = first_lanes(stop - index, _LANES)
            (places + index).store(_places(listed, length, (keys + index).load(_LANES, mask)), mask)


def _places(listed: Pointer, length: Value, keys: Value) -> Value:
    low, span = Variable(0, keys.type), Variable(length)
    with while_loop(lambda: span.value > 1):
        middle = low.value + (span.value >> 1)
        low.value = select(listed.gather(middle) <= keys, middle, low.value)
        span.value -= span.value >> 1
    return select(listed.gather(low.value) == keys, low.value, -1)


def search(listed: Buffer, keys: Buffer, threads: int) -> Buffer:
    """Return the place of each of the row-major `keys` in a rising list that is not empty, or -1."""
    places, tasks = pool.empty(keys.shape, keys.dtype), task_count(keys.size, _KEYS_PER_TASK, threads)
    launch(Search(), tasks, threads, listed, len(listed), keys, keys.size, tasks, places)
    return places


@dataclass(frozen=True)
class Filled(Kernel):
    """Marks the rows that are not zero throughout. Each is read only as far as it takes to tell."""

    dtype: str

    def body(self, task: Int, scratch: Bytes, table: Bytes, rows: Int, width: Int, tasks: Int, marks: Bytes) -> None:
        table, lanes = table.cast(type_of(self.dtype)), target().lanes
        for row in loop(rows * task // tasks, rows * (task + 1) // tasks):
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
class TakeRows(Kernel):
    dtype: str
    wide: bool
    add: bool

    def body(
        self,
        task: Int,
        scratch: Bytes,
        table: Bytes,
        last: Int,
        width: Int,
        rows: Ints,
        count: Int,
        tasks: Int,
        result: Bytes,
    ) -> None:
        type_ = type_of(self.dtype)
        table, result, lanes = table.cast(type_), result.cast(type_), target().vector_bytes // type_.size
        for i in loop(count * task // tasks, count * (task + 1) // tasks):
            row, later = (
                table + minimum(maximum(rows[i], 0), last) * width,
                table + rows[minimum(i + 4 * _AHEAD, count - 1)] * width,
            )
            later.prefetch()
            for column, mask in vector_loop(0, width, lanes) if self.wide else [(0, None)]:
                values = (row + column).load(lanes if self.wide else 1, mask)
                place, values = result + i * width + column, select(rows[i] < 0, 0, values)
                place.store(place.load(values.type.lanes, mask) + values if self.add else values, mask)


def take_rows(table: Buffer, rows: Buffer, result: Buffer, threads: int, add: bool = False) -> None:
    """Put or add into `result` rows of `table`, and zeros for the row -1. All are row-major."""
    width = table.size // len(table)
    tasks = task_count(rows.size * (width + 8), _ELEMENTS_PER_TASK, threads)
    launch(
        TakeRows(table.dtype.char if add else f"u{table.itemsize}", width > 1, add),
        tasks,
        threads,
        table,
        len(table) - 1,
        width,
        rows,
        rows.size,
        tasks,
        result,
    )


@dataclass(frozen=True)
class Marked(Kernel):
    """A task takes some lines, and lists their marks from its place among `starts` on."""

    rank: int

    def body(
        self, task: Int, scratch: Bytes, marks: Bytes, shape: Ints, lines: Ints, starts: Ints, found: Ints, total: Int
    ) -> None:
        count, width = Variable(starts[task]), shape[self.rank - 1]
        for line in loop(lines[task], lines[task + 1]):
            outer, rest = list[Value](), line
            for axis in reversed(range(1, self.rank - 1)):
                outer.insert(0, rest % shape[axis])
                rest = rest // shape[axis]
            for start, mask in vector_loop(0, width, int64.bits):
                bits = Variable(((marks + line * width + start).load(int64.bits, mask) != 0).bitcast(int64))
                with while_loop(lambda: bits.value != 0):  # noqa: B023
                    column = start + intrinsic("llvm.cttz.i64", int64, bits.value, constant(True, boolean))
                    for axis, coordinate in enumerate([rest, *outer, column][-self.rank :]):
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
