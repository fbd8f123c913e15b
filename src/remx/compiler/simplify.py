"""Rewrites that make a graph cheaper and change none of its values or gradients.

Transpositions sink towards the outputs until they cancel. That is all there is to choosing layouts: operators wrap
channels-last composites in transpositions, and so a whole network comes to run channels-last.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from remx import core
from remx.backends.cpu.native import Native
from remx.compiler.rewriting import rewrite_fully, widening_of
from remx.core import Convolution, Graph, Primitive, Shape, Tensor
from remx.core.composites.normalization import Normalize, NormalizeBy, Softmax
from remx.core.composites.recurrence import Recurrence
from remx.core.differentiation import WithGradient
from remx.core.elementwise import Cast, Elementwise
from remx.core.movement import Broadcast, Concat, Overlay, Reshape, Slice, Transpose, slice_region
from remx.core.products import MatMul
from remx.core.reductions import ArgReduce, Reduce
from remx.core.shapes import inverse_permutation, with_rank
from remx.core.sources import Constant, Iota
from remx.core.tensor import Node

Replacement = Tensor | Sequence[Tensor] | None
_Rule = Callable[[Node], Replacement]
_RULES: dict[type, list[_Rule]] = {}
_REPEATABLE = (Elementwise, Cast, Reduce, Reshape, Transpose, Broadcast, Slice, Concat, MatMul, Iota)


def _rewrites(*primitives: type[Primitive]) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        for primitive in primitives:
            _RULES.setdefault(primitive, []).append(rule)
        return rule

    return register


def simplify(graph: Graph, differentiable: bool = False) -> Graph:
    """Return the simplified graph. Unless it must stay `differentiable`, it loses what only gradients need."""
    return rewrite_fully(graph, Simplifier(differentiable))


class Simplifier:
    """All the rules as one rewrite, which also computes equal nodes once."""

    def __init__(self, differentiable: bool = False) -> None:
        self._differentiable = differentiable
        self._seen: dict[Hashable, Node] = {}

    def __call__(self, node: Node) -> Replacement:
        primitive = node.primitive
        if not self._differentiable and type(primitive) is not Constant:
            if type(primitive) is WithGradient:
                return node.inputs[0]
            if not any(output.size for output in node.outputs):
                return [core.constant(np.empty(*output.spec)) for output in node.outputs]
        if self._differentiable and isinstance(primitive, Recurrence):  # so that the forward pass saves the records
            return primitive.decompose(*node.inputs)
        for rule in _RULES.get(type(primitive), ()):
            if (result := rule(node)) is not None:
                return result
        repeatable = primitive.repeatable if isinstance(primitive, Native) else type(primitive) in _REPEATABLE
        if repeatable or (type(primitive) is Constant and not node.outputs[0].shape):
            if (first := self._seen.setdefault((primitive, node.inputs), node)) is not node:
                return first.outputs
        return None


def _keeps_order(x: Tensor, axes: Sequence[int]) -> bool:
    moved = [axis for axis in axes if x.shape[axis] != 1]
    return moved == sorted(moved)


@_rewrites(Reshape)
def merge_reshapes(node: Node) -> Replacement:
    """A reshape absorbs another, a transposition that moves no element, and the broadcast of a number."""
    (x,), shape = node.inputs, node.outputs[0].shape
    match x.node:
        case Node(Reshape(), [inner]):
            return core.reshape(inner, shape)
        case Node(Transpose(axes), [inner]) if _keeps_order(inner, axes):
            return core.reshape(inner, shape)
        case Node(Broadcast(), [inner]) if not inner.shape:
            return core.broadcast_to(inner, shape)
    return x if x.shape == shape else None


@_rewrites(Transpose)
def merge_transposes(node: Node) -> Replacement:
    """Two permutations in a row are one permutation."""
    match node:
        case Node(Transpose(axes), [x]) if isinstance(x.node.primitive, Transpose):
            return core.transpose(x, axes)
    return None


@_rewrites(Transpose, Slice, Broadcast)
def move_a_number(node: Node) -> Replacement:
    """However one moves a number that is everywhere, it is everywhere."""
    match node.inputs[0].node:
        case Node(Broadcast(), [number]) if not number.shape:
            return core.broadcast_to(number, node.outputs[0].shape)
    return None


@_rewrites(Elementwise, Cast)
def sink_broadcasts(node: Node) -> Replacement:
    """Compute first and repeat afterwards, if anything is left to repeat."""
    if not any(type(x.node.primitive) is Broadcast for x in node.inputs):
        return None
    narrow = [x.node.inputs[0] if type(x.node.primitive) is Broadcast else x for x in node.inputs]
    return core.broadcast_to(node.primitive.apply(*narrow)[0], node.outputs[0].shape)


@_rewrites(Elementwise)
def spare_arithmetic(node: Node) -> Replacement:
    """Drop a factor or a divisor of one, and turn the common powers into cheaper functions."""
    primitive, x, last = node.primitive, node.inputs[0], node.inputs[-1]
    if last.shape or (number := core.known_value(last)) is None:
        return None
    if number == 1 and primitive in (core.multiply, core.divide, core.power):
        return x
    if primitive == core.power and core.is_float(x.dtype):
        if number in (2, 3):
            return x * x if number == 2 else x * x * x
        if number == -1:
            return 1 / x
        if number == 0.5:
            return core.sqrt(x)
        if number == -0.75:
            return 1 / ((root := core.sqrt(x)) * core.sqrt(root))
    return None


@_rewrites(Concat)
def drop_empty_parts(node: Node) -> Replacement:
    """What has no elements adds none."""
    parts = [part for part in node.inputs if part.size]
    return node.primitive(*parts) if 0 < len(parts) < len(node.inputs) else None


@_rewrites(Slice)
def slice_one_part(node: Node) -> Replacement:
    """A slice that stays within one part of a concatenation is a slice of that part."""
    match node:
        case Node(Slice(region), [Tensor(Node(Concat(axis), parts))]) if taken := region[axis]:
            start = 0
            for part in parts:
                own = range(taken.start - start, taken.stop - start, taken.step)
                if all(0 <= end < part.shape[axis] for end in (own[0], own[-1])):
                    return slice_region(part, (*region[:axis], own, *region[axis + 1 :]))
                start += part.shape[axis]
    return None


@_rewrites(Slice)
def slice_before_widening(node: Node) -> Replacement:
    """Pick bytes first, so that only those that are wanted become floats."""
    if not (nodes := widening_of(node.inputs[0])):
        return None
    x = node.primitive(nodes[0].inputs[0])
    for each in nodes:
        x = each.primitive(x, *each.inputs[1:])
    return x


@_rewrites(Convolution)
def absorb_padding(node: Node) -> Replacement:
    """Zeros around an image are padding of the window, which costs no copy."""
    match node:
        case Node(Convolution(window, groups), [Tensor(Node(Overlay(region), [base, x])), weight]):
            if not isinstance(base.node.primitive, Broadcast) or not _is_zero(base.node.inputs[0]) or not x.size:
                return None
            if any(part.step != 1 for part in region) or (x.shape[0], x.shape[-1]) != (base.shape[0], base.shape[-1]):
                return None
            axes = zip(window.padding, region[1:-1], base.shape[1:-1], strict=True)
            padding = tuple((low + part.start, high + extent - part.stop) for (low, high), part, extent in axes)
            return Convolution(replace(window, padding=padding), groups)(x, weight)
    return None


def _is_zero(x: Tensor) -> bool:
    return not x.shape and (number := core.known_value(x)) is not None and not number


def _common_order(node: Node) -> tuple[int, ...] | None:
    """Return the permutation that made most of the largest inputs, if one did."""
    ndim, largest = node.outputs[0].ndim, max([x.size for x in node.inputs])
    large = [x for x in node.inputs if x.size == largest or isinstance(node.primitive, Concat | Overlay)]
    makers = [x.node.primitive for x in large if type(x.node.primitive) is not Broadcast]
    orders = [maker.axes if isinstance(maker, Transpose) else None for maker in makers]
    axes = next((order for order in orders if order is not None and len(order) == ndim), None)
    return axes if axes is not None and 2 * orders.count(axes) > len(orders) else None


def _untransposed(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Return the tensor whose transposition by `axes` broadcasts as `x` does."""
    if not x.shape:
        return x
    x, inverse = core.reshape(x, with_rank(x.shape, len(axes))), inverse_permutation(axes)
    if _keeps_order(x, inverse) and type(x.node.primitive) is not Transpose:
        return core.reshape(x, [x.shape[axis] for axis in inverse])
    return core.transpose(x, inverse)


def _before_transposing(primitive: Any, axes: tuple[int, ...]) -> Primitive | None:
    """Return the primitive that does to untransposed inputs what `primitive` does to them after `axes`."""
    if isinstance(primitive, Reduce | Normalize):
        return replace(primitive, axes=tuple(sorted(axes[axis] for axis in primitive.axes)))
    if isinstance(primitive, Concat | Softmax | ArgReduce):
        return replace(primitive, axis=axes[primitive.axis])
    if isinstance(primitive, Slice | Overlay):
        return replace(primitive, region=tuple(primitive.region[axis] for axis in inverse_permutation(axes)))
    same: Primitive = primitive
    return None if isinstance(primitive, WithGradient) and primitive.rule else same


@_rewrites(Elementwise, Cast, Reduce, ArgReduce, Concat, Slice, Overlay, Softmax, Normalize, NormalizeBy, WithGradient)
def sink_transposes(node: Node) -> Replacement:
    """``f(transpose(x)) == transpose(g(x))``, where ``g`` is ``f`` with its axes renamed."""
    if not any(type(x.node.primitive) is Transpose for x in node.inputs) or (axes := _common_order(node)) is None:
        return None
    if (primitive := _before_transposing(node.primitive, axes)) is None:
        return None
    return [core.transpose(y, axes) for y in primitive.apply(*[_untransposed(x, axes) for x in node.inputs])]


def _axis_groups(before: Shape, after: Shape) -> list[tuple[list[int], list[int]]]:
    """Pair the axes that a reshape takes with those that it makes of them. A new axis of extent 1 joins its left."""
    groups: list[tuple[list[int], list[int]]] = [([], [])]
    unused, taken, made = (axis for axis, extent in enumerate(before) if extent > 1), 1, 1
    for axis, extent in enumerate(after):
        if extent > 1 and taken == made:
            groups.append(([], []))
        groups[-1][1].append(axis)
        made *= extent
        while taken < made:
            groups[-1][0].append(source := next(unused))
            taken *= before[source]
    return groups


@_rewrites(Reshape)
def sink_past_reshapes(node: Node) -> Replacement:
    """Split and join the axes of an image where they lie, so that shuffling or repeating it keeps it channels-last."""
    (moved,), shape = node.inputs, node.outputs[0].shape
    source = moved.node.inputs[0] if type(moved.node.primitive) is Broadcast else moved
    if (
        not isinstance(source.node.primitive, Transpose)
        or source.ndim != moved.ndim
        or len(shape) < 4
        or not moved.size
    ):
        return None
    axes, groups = source.node.primitive.axes, _axis_groups(moved.shape, shape)
    groups.sort(key=lambda group: min([axes[axis] for axis in group[0]], default=-1))
    taken, made = [axes[axis] for group in groups for axis in group[0]], [axis for group in groups for axis in group[1]]
    # Joining axes that do not lie together takes a copy, which another order than channels-last would soon repeat.
    if made == sorted(made) or (taken != sorted(taken) and made != [0, *range(2, len(shape)), 1]):
        return None
    x = core.broadcast_to(source.node.inputs[0], [moved.shape[axis] for axis in inverse_permutation(axes)])
    x = core.transpose(x, [*(axis for axis in range(x.ndim) if axis not in taken), *taken])
    return core.transpose(core.reshape(x, [shape[axis] for axis in made]), inverse_permutation(tuple(made)))
