"""Where a product's sums go: through its epilogue, into the rows of its result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from remx.backends.cpu.isa import CACHE_LINE
from remx.backends.cpu.kernels.expression import Epilogue
from remx.backends.cpu.kernels.product.tile import Sums
from remx.backends.cpu.language import (
    Arguments,
    Index,
    Pointer,
    Value,
    first_lanes,
    loop,
    otherwise,
    target,
    type_of,
    when,
)
from remx.backends.cpu.native import Layout, Producer, View
from remx.backends.cpu.steps import Argument
from remx.core import Shape, Spec, Tensor, float32

Masks: TypeAlias = Sequence[Value | None]


@dataclass(frozen=True)
class RowWriter(Producer):
    """A native primitive whose kernels write through an `Output`."""

    shape: Shape

    def infer(self, *inputs: Tensor) -> Spec:
        return Spec(self.shape, float32)

    def output_layout(self, position: int) -> Layout:
        return Layout.ROWS

    def output_words(self, inputs: Sequence[View], result: View) -> tuple[Argument, ...]:
        """The words that `Output` reads."""
        if self.epilogue is None:
            return result.address, result.row_stride
        operands = inputs[len(inputs) - len(self.epilogue.extents) :]
        streamed = [word for i, _ in _streamed(self.epilogue) for word in (operands[i].address, operands[i].row_stride)]
        return result.address, result.row_stride, *streamed, *self.epilogue.arguments(operands)


def _streamed(epilogue: Epilogue) -> list[tuple[int, str]]:
    """The position and the type of the operands that are as large as the result."""
    types = {each.arguments[0] - 1: each.dtype for each in epilogue.instructions if each.name == "operand"}
    return [(i, types[i]) for i, extent in enumerate(epilogue.extents) if extent == "full"]


class Output:
    """The result, as a matrix of (all other axes, last axis), inside a kernel."""

    def __init__(self, epilogue: Epilogue | None, arguments: Arguments) -> None:
        self._start = arguments.pointer(type_of(epilogue.dtype if epilogue else float32))
        self._stride = arguments.integer()
        streamed = _streamed(epilogue) if epilogue else []
        self._streamed = [(arguments.pointer(type_of(dtype)), arguments.integer()) for _, dtype in streamed]
        self._finish = epilogue.bind(arguments) if epilogue else None

    def at(self, row: Index, column: Index) -> Pointer:
        """The address of an element."""
        return self._start + column + self._stride * row

    def finish(self, sums: Value, row: Index, column: Index, mask: Value | None) -> Value:
        """Apply the epilogue to a vector."""
        return self._finish(sums, row, column, mask) if self._finish else sums

    def store(self, sums: Value, row: Index, column: Index, mask: Value | None) -> None:
        """Apply the epilogue to a vector and write it."""
        self.at(row, column).store(self.finish(sums, row, column, mask), mask)

    def finish_rows(self, sums: Sums, rows: Sequence[Value], column: Value, masks: Masks) -> Sums:
        """Apply the epilogue to the adjacent vectors of some rows."""
        return [
            [self.finish(vector, row, column + j * vector.type.lanes, masks[j]) for j, vector in enumerate(vectors)]
            for row, vectors in zip(rows, sums, strict=True)
        ]

    def write_rows(self, values: Sums, rows: Sequence[Value], column: Value, masks: Masks) -> None:
        """Write them as they are. Of rows with one number, the first counts."""
        for row, vectors in zip(rows[::-1], values[::-1], strict=True):
            start = self.at(row, column)
            for j, vector in enumerate(vectors):
                (start + j * vector.type.lanes).store(vector, masks[j])

    def store_rows(self, sums: Sums, rows: Sequence[Value], column: Value, masks: Masks) -> None:
        """Apply the epilogue to them and write them."""
        self.write_rows(self.finish_rows(sums, rows, column, masks), rows, column, masks)

    def prefetch(self, row: Index, column: Value, count: int, level: Literal[1, 2] = 1) -> None:
        """Ask for the memory that storing `count` elements will touch."""
        for start, stride in (self._start, self._stride), *self._streamed:
            first = start + column + stride * row
            for offset in range(0, count, CACHE_LINE // start.element.size):
                (first + offset).prefetch(level, write=start is self._start)


def column_vectors(start: Value, end: Value, ragged: bool) -> Iterator[tuple[Value, Value | None]]:
    """Loop over a range of columns, with the mask of each vector. Unless `ragged`, all are whole."""
    for column in loop(start, end, target().lanes):
        for (mask,) in column_masks(end - column, 1, ragged):
            yield column, mask


def column_masks(remaining: Value, vectors: int, ragged: bool) -> Iterator[Masks]:
    """``for masks in column_masks(...)`` gives the masks of a few vectors, of which `remaining` lanes exist.

    Unless `ragged`, all do. Where masks are dear, the body is written twice, and runs once.
    """
    lanes = target().lanes
    if not ragged:
        yield [None] * vectors
    elif target().has("avx512f"):
        yield [first_lanes(remaining - j * lanes, lanes) for j in range(vectors)]
    else:
        with when(remaining >= vectors * lanes):
            yield [None] * vectors
        with otherwise():
            yield [first_lanes(remaining - j * lanes, lanes) for j in range(vectors)]
