"""Kernels that read the left operand where it lies, for products too small or too thin to repay copying it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from operator import add
from typing import Generic, NamedTuple

from remx.backends.cpu.kernels.expression import Epilogue
from remx.backends.cpu.kernels.product.arithmetic import Odometer, Word, ceil_div, share, unravel
from remx.backends.cpu.kernels.product.costs import Cells
from remx.backends.cpu.kernels.product.output import Output, column_masks
from remx.backends.cpu.language import (
    Arguments,
    Floats,
    Int,
    Pointer,
    Value,
    Variable,
    first_lanes,
    float32,
    fma,
    fold_each,
    loop,
    minimum,
    select,
    shuffle,
    splat,
    target,
    vector_loop,
)
from remx.backends.cpu.steps import Address, Argument, Kernel, Step

_FLOATS_AHEAD, _STEPS_AHEAD = 512, 32
"""How far ahead the right operand is prefetched. The processor alone would get a third less from memory."""


class Strided(NamedTuple, Generic[Word]):
    """An axis: its extent, and its strides in the two operands."""

    extent: Word
    left: Word
    right: Word


class Operands(NamedTuple):
    """A product, axis by axis."""

    left: Address
    right: Address
    groups: Strided[int]
    rows: Strided[int]
    depth: Strided[int]
    columns: Strided[int]
    """The right stride is that from one cell to the next."""


def unpacked_step(cells: Cells, operands: Operands, epilogue: Epilogue | None, output: Sequence[Argument]) -> Step:
    """The step of a product. `output` are the words of the result."""
    left, right, groups, rows, depth, columns = operands
    shape = cells.rows, cells.width, cells.by_rows, cells.streams, epilogue
    kernel = Dots(*shape) if cells.dots else Strips(*shape, columns.extent % cells.width != 0)
    words = [word for axis in (rows, columns, groups, depth) for word in axis]
    return Step(kernel, (left, right, cells.tasks, *words, *output), cells.tasks)


class _Cell(NamedTuple):
    left: list[Pointer]
    next_left: Pointer
    """Where the rows of the cell below start."""
    right: Pointer
    depth: Strided[Value]
    rows: list[Value]
    column: Value
    columns: Strided[Value]
    output: Output


@dataclass(frozen=True)
class _Unpacked(Kernel):
    """Cuts the result into cells of `rows` by `width`, and gives each task a run of them."""

    rows: int
    width: int
    by_rows: bool
    streams: bool
    epilogue: Epilogue | None

    def body(
        self,
        task: Int,
        scratch: Floats,
        a: Floats,
        b: Floats,
        tasks: Int,
        rows: Strided[Int],
        columns: Strided[Int],
        groups: Strided[Int],
        depth: Strided[Int],
        rest: Arguments,
    ) -> None:
        output, order = Output(self.epilogue, rest), 1 if self.by_rows else -1
        extents = [ceil_div(rows.extent, self.rows), ceil_div(columns.extent, self.width)][::order]
        first, end = share(prod(extents, start=groups.extent), task, tasks)
        odometer = Odometer(unravel(first, extents), extents)
        for _ in loop(first, end):
            group, *cell = odometer.coordinates
            down, across = cell[::order]
            own = [minimum(down * self.rows + i, rows.extent - 1) for i in range(self.rows)]
            left = [a + (group * groups.left + row * rows.left) for row in own]
            right, results = (
                b + (group * groups.right + across * columns.right),
                [group * rows.extent + row for row in own],
            )
            next_left = left[0] + self.rows * rows.left
            self._compute(_Cell(left, next_left, right, depth, results, across * self.width, columns, output))
            odometer.advance()

    def _compute(self, cell: _Cell) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Dots(_Unpacked):
    """For operands that are both contiguous along the depth, such as one row and a dense layer's weight."""

    def _compute(self, cell: _Cell) -> None:
        lanes, remaining, stride = target().lanes, cell.columns.extent - cell.column, cell.columns.right // self.width
        lines = [cell.right + minimum(remaining - 1, j) * stride for j in range(self.width)]
        sums = [[Variable(0, float32.vector(lanes)) for _ in lines] for _ in cell.left]
        depth, distance = cell.depth.extent, minimum(cell.depth.extent, _FLOATS_AHEAD)
        for k, mask in vector_loop(0, depth, lanes):
            a = [(start + k).load(lanes, mask) for start in cell.left]
            ahead = k + distance + select(k + distance < depth, 0, cell.columns.right - depth)  # in the next cell
            for j, line in enumerate(lines):
                b = (line + k).load(lanes, mask)
                if self.streams:
                    (line + ahead).prefetch()
                for i, totals in enumerate(sums):
                    totals[j].value = fma(a[i], b, totals[j].value)
        mask, together = first_lanes(remaining, self.width), lanes // self.width
        for i in range(0, self.rows, together):
            folded = fold_each(add, [total.value for totals in sums[i : i + together] for total in totals])
            for j, row in enumerate(cell.rows[i : i + together]):
                cell.output.store(shuffle(folded, range(j * self.width, (j + 1) * self.width)), row, cell.column, mask)


@dataclass(frozen=True)
class Strips(_Unpacked):
    """For a right operand whose rows are contiguous, or that is packed."""

    ragged: bool

    def _compute(self, cell: _Cell) -> None:
        lanes, output = target().lanes, cell.output
        offsets = range(0, self.width, lanes)
        if self.by_rows:
            for row in cell.rows:
                output.prefetch(row, cell.column, self.width)
        for masks in column_masks(cell.columns.extent - cell.column, len(offsets), self.ragged):
            sums = [[Variable(0, float32.vector(lanes)) for _ in offsets] for _ in cell.left]
            for k in loop(cell.depth.extent):
                line, at = cell.right + k * cell.depth.right, k * cell.depth.left
                for offset in range(0, self.width, 16) if self.streams else ():
                    (line + offset + _STEPS_AHEAD * cell.depth.right).prefetch()
                if self.by_rows and self.rows > 1:  # as a rule the next rows are adjacent, and so one run
                    (cell.next_left + k * self.rows).prefetch(2)
                b = [(line + offset).load(lanes, mask) for offset, mask in zip(offsets, masks, strict=True)]
                for start, totals in zip(cell.left, sums, strict=True):
                    a = splat(start[at], lanes)
                    for vector, total in zip(b, totals, strict=True):
                        total.value = fma(a, vector, total.value)
            output.store_rows([[total.value for total in totals] for totals in sums], cell.rows, cell.column, masks)
