"""Running totals, and the positions of extremes."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from remx import core
from remx.backends.cpu.language import Bytes, Int, Variable, loop, minimum, target, type_of, vector_loop
from remx.backends.cpu.native import Native, Target, View, selects
from remx.backends.cpu.steps import Kernel, Step
from remx.core import Spec, Tensor
from remx.core.reductions import ArgReduce, CumulativeSum
from remx.core.tensor import Node

_TASK_ELEMENTS = 1 << 14
_CHAINS = 3
"""Lines that are added up side by side, since each addition waits for the one before."""


@dataclass(frozen=True)
class RunningTotalKernel(Kernel):
    """Along the middle of (outer, length, width). If `wide`, with vectors along the last axis."""

    dtype: str
    wide: bool

    def body(
        self, task: Int, scratch: Bytes, x: Bytes, y: Bytes, outer: Int, each: Int, length: Int, width: Int
    ) -> None:
        type_ = type_of(self.dtype)
        x, y, lanes = x.cast(type_), y.cast(type_), target().vector_bytes // type_.size
        last = minimum((task + 1) * each, outer)
        for line in loop(task * each, last, 1 if self.wide else _CHAINS):
            start, end = line * length * width, (line + 1) * length * width
            if self.wide:
                for i, mask in vector_loop(start, start + width, lanes):
                    (y + i).store((x + i).load(lanes, mask), mask)
                for row in loop(start + width, end, width):
                    for i, mask in vector_loop(row, row + width, lanes):
                        (y + i).store((y + i - width).load(lanes, mask) + (x + i).load(lanes, mask), mask)
                continue
            starts = [minimum(line + chain, last - 1) * length for chain in range(_CHAINS)]
            totals = [Variable(x[start]) for start in starts]
            for start, total in zip(starts, totals, strict=True):
                y[start] = total.value
            for i in loop(1, length):
                for start, total in zip(starts, totals, strict=True):
                    total.value += x[start + i]
                    y[start + i] = total.value


@dataclass(frozen=True)
class RunningTotal(Native):
    axis: int

    def infer(self, x: Tensor) -> Spec:
        return x.spec

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        (x,), (y,) = inputs, outputs
        outer, length, width = prod(x.shape[: self.axis]), x.shape[self.axis], prod(x.shape[self.axis + 1 :])
        each = max(_TASK_ELEMENTS // (length * width), 1)
        words = x.address, y.address, outer, each, length, width
        return [Step(RunningTotalKernel(x.dtype.char, width > 1), words, -(-outer // each))]


@selects(CumulativeSum)
def select_running_total(node: Node, target: Target) -> Tensor | None:
    """The terms are added in the same order as on NumPy."""
    assert isinstance(node.primitive, CumulativeSum)
    (x,) = node.inputs
    return RunningTotal(node.primitive.axis)(x) if x.dtype.kind in "iu" or x.dtype.char in "fd" else None


@selects(ArgReduce)
def select_position(node: Node, target: Target) -> Tensor | None:
    """The least position that holds the extreme, or a NaN: two reductions, which fuse."""
    primitive, (x,) = node.primitive, node.inputs
    assert isinstance(primitive, ArgReduce)
    if x.dtype != core.float32 or (extent := x.shape[primitive.axis]) >= 1 << 31:
        return None
    found = core.equal(x, core.reduce(primitive.kind, x, primitive.axis, True)) | core.isnan(x)
    positions = core.select(found, core.along(core.iota(extent, core.int32), primitive.axis, x.ndim), extent)
    return core.cast(core.reduce("min", positions, primitive.axis, True), core.int64)
