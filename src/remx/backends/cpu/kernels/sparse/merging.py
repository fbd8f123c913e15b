"""The sum of two CSR matrices: each pair of rows is merged, with no branch that depends on the columns."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from remx.backends.cpu.kernels.sparse.launch import launch, task_count
from remx.backends.cpu.language import Bytes, Int, Ints, Variable, int64, loop, minimum, select, type_of, while_loop
from remx.backends.cpu.pool import pool
from remx.backends.cpu.steps import Kernel
from remx.core import Buffer
from remx.core.sparse_format import CsrParts

_TASK_VALUES = 1 << 13


class _Matrix(NamedTuple):
    data: Bytes
    indices: Ints
    indptr: Ints


@dataclass(frozen=True)
class MergeRows(Kernel):
    dtype: str

    def body(self, task: Int, scratch: Bytes, a: _Matrix, b: _Matrix, total: _Matrix, rows: Ints, ends: Ints) -> None:
        """A task takes some `rows`, and starts where they would if the operands had no column in common."""
        left, right, sums = (matrix.data.cast(type_of(self.dtype)) for matrix in (a, b, total))
        i, j = Variable(a.indptr[rows[task]]), Variable(b.indptr[rows[task]])
        count = Variable(i.value + j.value)
        for row in loop(rows[task], rows[task + 1]):
            total.indptr[row], left_end, right_end = count.value, a.indptr[row + 1], b.indptr[row + 1]
            with while_loop(lambda: (i.value < left_end) & (j.value < right_end)):  # noqa: B023
                first, second, x, y = a.indices[i.value], b.indices[j.value], left[i.value], right[j.value]
                total.indices[count.value] = minimum(first, second)
                sums[count.value] = select(first <= second, x, 0) + select(second <= first, y, 0)
                i.value += (first <= second).cast(int64)
                j.value += (second <= first).cast(int64)
                count.value += 1
            for matrix, values, place, end in ((a, left, i, left_end), (b, right, j, right_end)):
                for k in loop(place.value, end):
                    total.indices[count.value], sums[count.value] = matrix.indices[k], values[k]
                    count.value += 1
                place.value = end
        ends[task] = count.value


def merge_rows(a: CsrParts, b: CsrParts, threads: int) -> tuple[Buffer, Buffer, Buffer]:
    """Return the data, indices and indptr of the sum of valid matrices. It stores whatever either does."""
    room = (len(a.data) + len(b.data),)
    data, indices, indptr = pool.empty(room, a.data.dtype), pool.empty(room, a.indices.dtype), np.empty_like(a.indptr)
    given = [np.ascontiguousarray(part) for x in (a, b) for part in (x.data, x.indices, x.indptr)]
    tasks, most = min(task_count(*room, _TASK_VALUES, threads), threads), a.indptr + b.indptr
    rows, ends = (
        np.append(most.searchsorted(np.arange(tasks) * room[0] // tasks), a.shape[0]),
        np.empty(tasks, np.int64),
    )
    launch(MergeRows(data.dtype.char), tasks, threads, *given, data, indices, indptr, rows, ends)
    count, *later = ends.tolist()
    for (first, last), end in zip(pairwise(rows[1:].tolist()), later, strict=True):  # close the gaps
        start = int(most[first])
        for part in (data, indices):
            part[count : count + end - start] = part[start:end]
        indptr[first:last] -= start - count
        count += end - start
    indptr[-1] = count
    return data[:count], indices[:count], indptr
