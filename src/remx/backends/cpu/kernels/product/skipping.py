"""One rectified row times a fixed weight. Reading the weight sets the pace, so what meets a zero is not read."""

from collections.abc import Sequence
from dataclasses import dataclass

from remx import core
from remx.backends.cpu.isa import CACHE_LINE, caches
from remx.backends.cpu.kernels.expression import Epilogue
from remx.backends.cpu.kernels.pooling import NativePool
from remx.backends.cpu.kernels.product.arithmetic import ceil_div, share
from remx.backends.cpu.kernels.product.costs import tasks_for
from remx.backends.cpu.kernels.product.output import Output, RowWriter, column_masks
from remx.backends.cpu.kernels.product.packing import pack
from remx.backends.cpu.kernels.product.panels import PanelFormat
from remx.backends.cpu.language import (
    Arguments,
    Floats,
    Int,
    Variable,
    as_value,
    float32,
    fma,
    int64,
    loop,
    splat,
    target,
)
from remx.backends.cpu.native import Target, View
from remx.backends.cpu.steps import Kernel, Step
from remx.core import Shape, Tensor

_VECTORS = 8
_TERMS_AHEAD = 16


def can_skip(row: Tensor, weight: Tensor, target: Target) -> bool:
    """Whether `row` times the `weight`, of ``(1, columns, depth)``, is a case for `multiply_skipping`."""
    is_wide = weight.shape[1] >= _VECTORS * target.isa.lanes and 4 * weight.size > caches().level1
    return row.size == weight.shape[2] and is_wide and weight in target.fixed and _is_rectified(row)


def _is_rectified(x: Tensor) -> bool:
    while (primitive := x.node.primitive).aliases or (
        isinstance(primitive, NativePool) and primitive.pool.kind == "max"
    ):
        x = x.node.inputs[0]
    return primitive == core.relu


def multiply_skipping(row: Tensor, weight: Tensor, shape: Shape, target: Target) -> Tensor:
    """The product, in the given `shape`."""
    # Zero times infinity is NaN, so a term whose weights are not all finite is marked, and never skipped.
    marks = core.reduce_sum(weight, 1) * 0
    width = _VECTORS * target.isa.lanes
    return SkippingProduct(shape, width, target.threads)(row, marks, pack(weight, PanelFormat.whole(width)))


@dataclass(frozen=True)
class SkippingProduct(RowWriter):
    """Takes the row, the marks and the packed weight."""

    width: int
    threads: int

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        (row, marks, packed), depth, columns = inputs[:3], inputs[1].shape[-1], self.shape[-1]
        tasks = tasks_for(depth * columns / 16, self.threads, ceil_div(columns, self.width))
        words = row.address, marks.address, packed.address, depth, columns, tasks
        kernel = _Skipping(self.epilogue, columns % self.width != 0)
        return [Step(kernel, (*words, *self.output_words(inputs, outputs[0])), tasks, 8 * (depth + _TERMS_AHEAD))]


@dataclass(frozen=True)
class _Skipping(Kernel):
    epilogue: Epilogue | None
    ragged: bool

    def body(
        self,
        task: Int,
        scratch: Floats,
        row: Floats,
        marks: Floats,
        packed: Floats,
        depth: Int,
        columns: Int,
        tasks: Int,
        rest: Arguments,
    ) -> None:
        lanes, output, terms, count = target().lanes, Output(self.epilogue, rest), scratch.cast(int64), Variable(0)
        width = _VECTORS * lanes
        for k in loop(depth):
            terms[count.value] = k
            count.value += (row[k] + marks[k] != 0).cast(int64)
        for i in loop(_TERMS_AHEAD):  # prefetching runs on into the next panel
            terms[count.value + i] = terms[i] + depth
        for index in loop(*share(ceil_div(columns, width), task, tasks)):
            panel = packed + index * depth * width
            sums = [Variable(0, float32.vector(lanes)) for _ in range(_VECTORS)]
            for i in loop(count.value):
                for offset in range(0, width, CACHE_LINE // 4):
                    (panel + terms[i + _TERMS_AHEAD] * width + offset).prefetch()
                a, line = splat(row[terms[i]], lanes), panel + terms[i] * width
                for j, total in enumerate(sums):
                    total.value = fma(a, (line + j * lanes).load(lanes), total.value)
            for masks in column_masks(columns - index * width, _VECTORS, self.ragged):
                output.store_rows([[total.value for total in sums]], [as_value(0)], index * width, masks)
