"""The nests for copies that reorder their elements."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from remx.backends.cpu.isa import AHEAD, CACHE_LINE
from remx.backends.cpu.kernels.loops.kernel import Access, LoopKernel, Slot, pick
from remx.backends.cpu.language import (
    Pointer,
    Value,
    first_lanes,
    loop,
    minimum,
    target,
    transpose_lanes,
    vector_loop,
    when,
)


@dataclass(frozen=True)
class TransposeKernel(LoopKernel):
    """A copy whose source is contiguous from row to row, done in square tiles through the registers."""

    def _rows(self, slots: Sequence[Slot], count: Value, first: Value, last: Value, scratch: Pointer) -> None:
        (source, result), lanes = slots, min(target().lanes, 8)
        line_length = CACHE_LINE // source.pointer.element.size
        for row in loop(0, count, lanes):
            rows = first_lanes(count - row, lanes)
            for column in loop(first, last, lanes):
                starts = [
                    source.pointer + row + minimum(column + i, last - 1) * source.column_stride for i in range(lanes)
                ]
                with when(row % line_length == 0):
                    for start in starts:
                        (start + line_length).prefetch(2)
                with when(column % line_length == 0):
                    for i in range(lanes, 2 * lanes):
                        (result.pointer + (row + i) * result.row_stride + column).prefetch(2)
                with when(row == 0):
                    for start in starts:
                        (start + 4 * lanes * source.column_stride).prefetch(2)
                lines, columns = [start.load(lanes, rows) for start in starts], first_lanes(last - column, lanes)
                for i, line in enumerate(transpose_lanes(lines)):
                    with when(row + i < count):
                        (result.pointer + (row + i) * result.row_stride + column).store(line, columns)


@dataclass(frozen=True)
class ZipKernel(LoopKernel):
    """A copy that interleaves a few rows, or takes them apart. The access of the interleaved side is their number."""

    def _rows(self, slots: Sequence[Slot], count: Value, first: Value, last: Value, scratch: Pointer) -> None:
        lanes, rows = target().lanes, next(access for access in self.accesses if isinstance(access, int))
        zipped = [row * lanes + lane for lane in range(lanes) for row in range(rows)]
        order = zipped if self.accesses[1] == rows else np.argsort(zipped).tolist()

        def vectors(slot: Slot, access: Access) -> Iterator[tuple[Pointer, Value | None]]:
            for i in range(rows):
                if access == "dense":
                    yield slot.pointer + (column + i * slot.row_stride), mask
                else:
                    start = column * rows + i * lanes
                    yield slot.pointer + start, None if mask is None else first_lanes(last * rows - start, lanes)

        for column, mask in vector_loop(first, last, lanes):  # noqa: B007
            for slot, access in zip(slots, self.accesses, strict=True):
                for start, _ in vectors(slot, access):
                    (start + AHEAD).prefetch()
            loaded = [start.load(lanes, own) for start, own in vectors(slots[0], self.accesses[0])]
            for i, (start, own) in enumerate(vectors(slots[1], self.accesses[1])):
                start.store(pick(loaded, order[i * lanes : (i + 1) * lanes]), own)
