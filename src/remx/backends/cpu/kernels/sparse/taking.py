"""Taking rows of a table, however many there are."""

from dataclasses import dataclass

from remx.backends.cpu.kernels.product.arithmetic import share
from remx.backends.cpu.kernels.sparse.launch import launch, task_count
from remx.backends.cpu.language import (
    Bytes,
    Int,
    Ints,
    loop,
    maximum,
    minimum,
    select,
    target,
    type_of,
    vector_loop,
)
from remx.backends.cpu.steps import Kernel
from remx.core import Buffer

_ELEMENTS_PER_TASK = 1 << 15
_AHEAD = 16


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
        for i in loop(*share(count, task, tasks)):
            row, later = (
                table + minimum(maximum(rows[i], 0), last) * width,
                table + rows[minimum(i + _AHEAD, count - 1)] * width,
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
