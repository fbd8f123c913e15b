"""Gather and scatter. The kernels trust their indices: each is either proved to be in range, or checked beforehand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product, starmap
from math import inf, prod
from operator import add, mul, sub
from typing import Literal

from remx import core
from remx.backends.cpu.kernels.expression import has_type
from remx.backends.cpu.kernels.loops.primitive import copy_steps
from remx.backends.cpu.language import (
    Bytes,
    Int,
    Ints,
    Pointer,
    Variable,
    int64,
    loop,
    minimum,
    target,
    type_of,
    vector_loop,
)
from remx.backends.cpu.native import Layout, Native, Target, View, selects
from remx.backends.cpu.steps import Kernel, Step
from remx.core import Buffer, Spec, Tensor
from remx.core.indexing import Gather, Scatter
from remx.core.movement import Broadcast, Reshape, Slice, Transpose
from remx.core.sources import Iota
from remx.core.tensor import Node
from remx.errors import BoundsError

_TASK_ELEMENTS = 1 << 14
_MOST_SCANS = 8
"""Every task of a scatter reads all the indices, to find those in its share of the result."""
_SCAN_LENGTH = 1024
_AHEAD = 4
_ARITHMETIC: dict[object, Callable[[float, float], float]] = {core.add: add, core.subtract: sub, core.multiply: mul}


def _move(
    source: Pointer, result: Pointer, width: Int, wide: bool, later: Sequence[Pointer], add: bool = False
) -> None:
    lanes = target().vector_bytes // source.element.size if wide else 1
    for column, mask in vector_loop(0, width, lanes) if wide else [(0, None)]:
        for row in later if wide else ():
            (row + column).prefetch()
        value = (source + column).load(lanes, mask)
        (result + column).store(value + (result + column).load(lanes, mask) if add else value, mask)


@dataclass(frozen=True)
class GatherKernel(Kernel):
    """``y[outer, i, :] = x[outer, index[i], :]``."""

    dtype: str
    wide: bool

    def body(
        self,
        task: Int,
        scratch: Bytes,
        x: Bytes,
        index: Ints,
        y: Bytes,
        extent: Int,
        count: Int,
        width: Int,
        task_count: Int,
    ) -> None:
        blocks = (count + task_count - 1) // task_count
        outer, first = task // blocks, task % blocks * task_count
        x, y = x.cast(type_of(self.dtype)) + outer * extent * width, y.cast(type_of(self.dtype)) + outer * count * width
        for i in loop(first, minimum(first + task_count, count)):
            later = x + index[minimum(i + _AHEAD, count - 1)] * width
            _move(x + index[i] * width, y + i * width, width, self.wide, [later])


@dataclass(frozen=True)
class ScatterKernel(Kernel):
    """``y[outer, index[i], :]`` takes or gains ``values[outer, i, :]``, in the order of ``i``."""

    dtype: str
    wide: bool
    add: bool

    def body(
        self,
        task: Int,
        scratch: Bytes,
        values: Bytes,
        index: Ints,
        y: Bytes,
        extent: Int,
        count: Int,
        width: Int,
        scans: Int,
    ) -> None:
        outer, scan, type_ = task // scans, task % scans, type_of(self.dtype)
        values, y = values.cast(type_) + outer * count * width, y.cast(type_) + outer * extent * width
        own, found = scratch.cast(int64), Variable(0)
        for first in loop(0, count, _SCAN_LENGTH):
            found.value = 0
            for i in loop(first, minimum(first + _SCAN_LENGTH, count)):
                own[found.value] = i
                found.value += (index[i] & (scans - 1) == scan).cast(int64)
            for position in loop(found.value):
                i, later = own[position], own[minimum(position + _AHEAD, found.value - 1)]
                rows = values + later * width, y + index[later] * width
                _move(values + i * width, y + index[i] * width, width, self.wide, rows, self.add)


@dataclass(frozen=True)
class NativeGather(Native):
    def infer(self, x: Tensor, index: Tensor) -> Spec:
        return Spec((x.shape[0], index.size, x.shape[2]), x.dtype)

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        (x, index), (y,) = inputs, outputs
        (outer, count, width), task_count = y.shape, max(_TASK_ELEMENTS // y.shape[2], 1)
        words = x.address, index.address, y.address, x.shape[1], count, width, task_count
        return [Step(GatherKernel(f"u{x.dtype.itemsize}", width > 1), words, outer * -(-count // task_count))]


@dataclass(frozen=True)
class NativeScatter(Native):
    mode: Literal["set", "add"]

    def infer(self, base: Tensor, values: Tensor, index: Tensor) -> Spec:
        return base.spec

    def input_layout(self, position: int) -> Layout:
        return Layout.DENSE if position else Layout.ANY

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        (base, values, index), (y,) = inputs, outputs
        outer, count, width = values.shape
        scans = _MOST_SCANS if outer < _MOST_SCANS and width >= 16 and count * width > 2 * _TASK_ELEMENTS else 1
        words = values.address, index.address, y.address, y.shape[1], count, width, scans
        kernel = ScatterKernel(y.dtype.char, width > 1, self.mode == "add")
        return [*copy_steps(base, y), Step(kernel, words, outer * scans, 8 * _SCAN_LENGTH)]


def _bounds(index: Tensor, depth: int = 10) -> tuple[float, float]:
    """Return limits that the elements of an integer tensor keep, whatever the inputs."""
    primitive, inputs = index.node.primitive, index.node.inputs
    if (value := core.known_value(index)) is not None:
        return int(value.min()), int(value.max())
    if isinstance(primitive, Iota):
        return 0, primitive.length - 1
    if depth and isinstance(primitive, Reshape | Transpose | Broadcast | Slice):
        return _bounds(inputs[0], depth - 1)
    if depth and primitive in (core.maximum, core.minimum):
        lows, highs = zip(*[_bounds(x, depth - 1) for x in inputs], strict=True)
        return (max(lows), max(highs)) if primitive == core.maximum else (min(lows), min(highs))
    if depth and primitive == core.select:
        lows, highs = zip(*[_bounds(x, depth - 1) for x in inputs[1:]], strict=True)
        return min(lows), max(highs)
    if depth and primitive in _ARITHMETIC and index.dtype == core.int64:
        ends = [*starmap(_ARITHMETIC[primitive], product(*[_bounds(x, depth - 1) for x in inputs]))]
        if all(abs(end) < 1 << 62 for end in ends):  # so nothing is unknown, and nothing wraps
            return min(ends), max(ends)
    return -inf, inf


def _check(extremes: Buffer, axis: int, extent: int) -> int:
    for limit in (extremes.min(), extremes.max()):
        if not -extent <= limit < extent:
            raise BoundsError(f"index {limit} is out of bounds for axis {axis} with size {extent}")
    return 0


def in_range(index: Tensor, axis: int, extent: int) -> Tensor:
    """Return `index` counted from the start. The zero that a check gives is added, so that the check comes first."""
    low, high = _bounds(index)
    if low >= 0 and high < extent:
        return index
    extremes = index if index.size <= _TASK_ELEMENTS else core.stack([core.reduce(k, index) for k in ("min", "max")])
    zero = core.host_call("check_indices", partial(_check, axis=axis, extent=extent), [extremes], Spec((), index.dtype))
    return core.select(index < 0, index + extent, index) + zero


def _flatten(x: Tensor, indices: Sequence[Tensor], axis: int) -> tuple[Tensor, Tensor]:
    """Return `x` with the indexed axes as the second of three, and safe positions along that one."""
    flat = None
    for position, index in enumerate(indices, axis):
        index = in_range(index, position, x.shape[position])
        flat = index if flat is None else flat * x.shape[position] + index
    assert flat is not None
    shape = prod(x.shape[:axis]), -1, prod(x.shape[axis + len(indices) :])
    return core.reshape(x, shape), core.reshape(flat, (flat.size,))


def _has_kernel(x: Tensor, indices: Sequence[Tensor], axis: int) -> bool:
    """A task takes one entry of the axes before the indexed ones, which should be worth a call."""
    count = prod(core.broadcast_shapes(*[index.shape for index in indices]))
    return axis == 0 or count * prod(x.shape[axis + len(indices) :]) >= 64


@selects(Gather)
def select_gather(node: Node, target: Target) -> Tensor | None:
    """Every gather is one along the middle of three axes."""
    primitive, (x, *indices) = node.primitive, node.inputs
    assert isinstance(primitive, Gather)
    if not indices or not _has_kernel(x, indices, primitive.axis):
        return None
    return core.reshape(NativeGather()(*_flatten(x, indices, primitive.axis)), node.outputs[0].shape)


@selects(Scatter)
def select_scatter(node: Node, target: Target) -> Tensor | None:
    """And so is every scatter."""
    primitive, (base, values, *indices) = node.primitive, node.inputs
    assert isinstance(primitive, Scatter)
    if not has_type(base.dtype, target.isa) or base.dtype.char in "?e":
        return None
    if not indices or not _has_kernel(base, indices, primitive.axis):
        return None
    flat, index = _flatten(base, indices, primitive.axis)
    values = core.reshape(values, (flat.shape[0], index.size, flat.shape[2]))
    return core.reshape(NativeScatter(primitive.mode)(flat, values, index), base.shape)
