"""Weighted sums of a few takes, as in bilinear interpolation, and their two gradients."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Literal, NamedTuple

from remx import core
from remx.backends.cpu.kernels.indexing import in_range
from remx.backends.cpu.kernels.pooling import clear
from remx.backends.cpu.language import (
    Bytes,
    Floats,
    Index,
    Int,
    Ints,
    Value,
    Variable,
    float32,
    fma,
    loop,
    minimum,
    reduce_lanes,
    target,
    vector_loop,
)
from remx.backends.cpu.native import Native, Target, View, selects
from remx.backends.cpu.steps import Argument, Kernel, Step
from remx.core import Spec, Tensor
from remx.core.composite import Backward
from remx.core.composites.sampling import Blend
from remx.core.movement import Transpose
from remx.core.tensor import Node

_TASK_ELEMENTS = 1 << 13
_OPERANDS = ("x", "weights", "y")


class _Operands(NamedTuple):
    """``y[line, i, :]`` sums ``weights[term, i] * x[line, index[term, i], :]``. Any of those may be a gradient."""

    x: Floats
    weights: Floats
    y: Floats
    table: Ints
    lines: Int
    task_lines: Int
    positions: Int
    task_positions: Int
    extent: Int
    width: Int

    def share(self, task: Value) -> tuple[Iterator[Value], Value, Value]:
        """The loop over a task's lines, and the range of its `i`."""
        blocks = (self.positions + self.task_positions - 1) // self.task_positions
        start, first = task // blocks * self.task_lines, task % blocks * self.task_positions
        lines = loop(start, minimum(start + self.task_lines, self.lines))
        return lines, first, minimum(first + self.task_positions, self.positions)

    def source(self, line: Value, term: Index, i: Value) -> Floats:
        return self.x + (line * self.extent + self.table[term * self.positions + i]) * self.width

    def result(self, line: Value, i: Value) -> Floats:
        return self.y + (line * self.positions + i) * self.width


@dataclass(frozen=True)
class BlendKernel(Kernel):
    terms: int
    wide: bool
    """Whether vectors lie along the last axis, and not along `i`."""

    def body(self, task: Int, scratch: Bytes, of: _Operands) -> None:
        lanes, (lines, first, last) = target().lanes, of.share(task)
        for line in lines:
            if self.wide:
                for i in loop(first, last):
                    terms = [(of.source(line, k, i), of.weights[k * of.positions + i]) for k in range(self.terms)]
                    for column, mask in vector_loop(0, of.width, lanes):
                        parts = [(row + column).load(lanes, mask) * weight for row, weight in terms]
                        (of.result(line, i) + column).store(reduce(Value.__add__, parts), mask)
                continue
            for i, mask in vector_loop(first, last, lanes):
                parts = [
                    (of.x + line * of.extent).gather((of.table + at).load(lanes, mask))
                    * (of.weights + at).load(lanes, mask)
                    for at in [k * of.positions + i for k in range(self.terms)]
                ]
                of.result(line, i).store(reduce(Value.__add__, parts), mask)


@dataclass(frozen=True)
class BlendSourceGradientKernel(Kernel):
    """Indices repeat, so a task takes whole lines."""

    terms: int

    def body(self, task: Int, scratch: Bytes, of: _Operands) -> None:
        lanes = target().lanes
        for line in of.share(task)[0]:
            clear(of.x + line * of.extent * of.width, of.extent * of.width)
            for i in loop(of.positions):
                terms = [(of.source(line, k, i), of.weights[k * of.positions + i]) for k in range(self.terms)]
                for column, mask in vector_loop(0, of.width, lanes):
                    dy = (of.result(line, i) + column).load(lanes, mask)
                    for row, weight in terms:
                        (row + column).store(fma(dy, weight, (row + column).load(lanes, mask)), mask)


@dataclass(frozen=True)
class BlendWeightGradientKernel(Kernel):
    """All lines add to a weight's gradient, so a task takes them all."""

    terms: int

    def body(self, task: Int, scratch: Bytes, of: _Operands) -> None:
        lanes = target().lanes
        for i in loop(*of.share(task)[1:]):
            totals = [Variable(0, float32.vector(lanes)) for _ in range(self.terms)]
            for line in loop(of.lines):
                rows = [of.source(line, k, i) for k in range(self.terms)]
                for column, mask in vector_loop(0, of.width, lanes):
                    dy = (of.result(line, i) + column).load(lanes, mask)
                    for row, total in zip(rows, totals, strict=True):
                        total.value = fma(dy, (row + column).load(lanes, mask), total.value)
            for k, total in enumerate(totals):
                of.weights[k * of.positions + i] = reduce_lanes("sum", total.value)


@dataclass(frozen=True)
class NativeBlend(Native):
    """Gives one of the three operands, or its gradient, from the index and the other two."""

    axis: int
    gives: Literal["x", "weights", "y"]
    result: Spec

    def infer(self, *inputs: Tensor) -> Spec:
        return self.result

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        index, *views = inputs
        views.insert(_OPERANDS.index(self.gives), outputs[0])
        shape, terms, positions = views[0].shape, index.shape[0], prod(index.shape[1:])
        lines, extent, width = prod(shape[: self.axis]), shape[self.axis], prod(shape[self.axis + 1 :])
        task_lines = lines if self.gives == "weights" else max(_TASK_ELEMENTS // (positions * width), 1)
        task_positions = positions if self.gives == "x" else max(_TASK_ELEMENTS // width, 1)
        kernels = BlendSourceGradientKernel(terms), BlendWeightGradientKernel(terms), BlendKernel(terms, width > 1)
        words: list[Argument] = [view.address for view in (*views, index)]
        words += lines, task_lines, positions, task_positions, extent, width
        tasks = -(-lines // task_lines) * -(-positions // task_positions)
        return [Step(kernels[_OPERANDS.index(self.gives)], tuple(words), tasks)]


@selects(Blend)
def select_blend(node: Node, target: Target) -> Tensor | None:
    """Blend float32, in whatever order its axes lie."""
    assert isinstance(node.primitive, Blend)
    axis, (x, index, weights) = node.primitive.axis, node.inputs
    if isinstance(order := x.node.primitive, Transpose) and index.ndim == 2:
        return order(Blend(order.axes[axis])(x.node.inputs[0], index, weights))
    if x.dtype != core.float32:
        return None
    return NativeBlend(axis, "y", node.outputs[0].spec)(in_range(index, axis, x.shape[axis]), x, weights)


@selects(Backward)
def select_blend_gradients(node: Node, target: Target) -> list[Tensor] | None:
    """Neither gradient needs the terms laid out in memory."""
    assert isinstance(node.primitive, Backward)
    if not isinstance(blend := node.primitive.forward, Blend) or node.inputs[0].dtype != core.float32:
        return None
    x, index, weights, dy = node.inputs
    safe = in_range(index, blend.axis, x.shape[blend.axis])
    dx = NativeBlend(blend.axis, "x", x.spec)(safe, weights, dy)
    return [dx, core.zeros_like(index), NativeBlend(blend.axis, "weights", weights.spec)(safe, x, dy)]
