"""Spare convolutions the work on pixels that are then dropped or merged."""

from dataclasses import replace
from math import prod

from remx import core
from remx.core import Convolution, Graph, NormalizeBy, Pool, Shape, Tensor
from remx.core.composites.convolution import ConvolutionTranspose
from remx.core.elementwise import Cast, Elementwise
from remx.core.graph import rebuild
from remx.core.tensor import Node

_MOST_WASTE = 32
"""How many taps a kernel may visit for each useful one, before a product and a fold on NumPy are faster."""


def spare_pixels(graph: Graph) -> Graph:
    """Return `graph` with strides and sums of windows moved ahead of pointwise work."""
    if any(isinstance(node.primitive, ConvolutionTranspose) for node in graph.nodes):
        graph = graph.rewritten(_spare_padding)
    if not any(_pointwise_stride(node) for node in graph.nodes):
        return graph
    consumers, mapping = graph.consumers(), dict[Tensor, Tensor]()
    sampled = _find_sampled(graph, consumers)
    for node in graph.nodes:
        if node in sampled or any(x.node in sampled for x in node.inputs):
            with core.labelled(node.label):
                mapping[node.outputs[0]] = _on_samples(node, mapping, sampled)
        else:
            is_sole_reader = bool(node.inputs) and len(consumers[node.inputs[0]]) == 1
            rebuild([node], mapping, _pool_first if is_sole_reader else None)
    return graph.replaced(mapping) if mapping else graph


def _spare_padding(node: Node) -> Tensor | None:
    """A transposed convolution visits every tap for every result, though with few windows most taps meet nothing."""
    if not isinstance(primitive := node.primitive, ConvolutionTranspose):
        return None
    (y, weight), window = node.inputs, primitive.window
    axes = zip(primitive.spatial, window.size, window.dilation, window.padding, strict=True)
    spanned = [axis for axis, (n, *rest) in enumerate(axes) if n > 1 and rest == [n, 1, (0, 0)]]
    if spanned and primitive.groups == 1:  # along these axes the taps are the results, so they count as channels
        size, spatial = (
            tuple(1 if axis in spanned else n for axis, n in enumerate(extents))
            for extents in (window.size, primitive.spatial)
        )
        others = [axis for axis in range(len(size)) if axis not in spanned]
        filters = core.transpose(weight, (0, *(2 + axis for axis in spanned), 1, *(2 + axis for axis in others)))
        narrow = replace(primitive, window=replace(window, size=size), spatial=spatial)
        x = narrow(y, core.reshape(filters, (weight.shape[0], -1, *size)))
        order = [0, *(1 + axis for axis in (*others, *spanned)), x.ndim - 1]
        x = core.reshape(x, tuple(node.outputs[0].shape[axis] for axis in order))
        return core.transpose(x, tuple(map(order.index, range(x.ndim))))
    wasteful = prod(primitive.spatial) > _MOST_WASTE * prod(y.shape[1:-1]) * prod(window.stride)
    return primitive.decompose(y, weight) if wasteful else None


def _pointwise_stride(node: Node) -> Shape | None:
    """The stride of a convolution in which each result reads one pixel."""
    if not isinstance(node.primitive, Convolution):
        return None
    window = node.primitive.window
    return window.stride if max(window.size) == 1 and not any(map(any, window.padding)) else None


def _pool_first(node: Node) -> Tensor | None:
    """Summing windows commutes with a pointwise convolution, which then has fewer pixels to do."""
    pool, y = node.primitive, node.inputs[0]
    if not isinstance(pool, Pool) or pool.kind != "sum" or y.dtype.itemsize < 4 or 2 * node.outputs[0].size > y.size:
        return None
    if max(_pointwise_stride(y.node) or (0,)) != 1:
        return None
    x, weight = y.node.inputs
    return y.node.primitive(pool(x), weight)


def _find_sampled(graph: Graph, consumers: dict[Tensor, list[Node | None]]) -> dict[Node, Shape]:
    """Return the nodes of whose images only every few pixels are read, each with that stride."""
    sampled: dict[Node, Shape] = {}

    def stride_of(reader: Node | None, x: Tensor) -> Shape | None:
        if reader is None:
            return None
        if isinstance(reader.primitive, Elementwise | Cast | NormalizeBy):
            return sampled.get(reader) if reader.outputs[0].shape == x.shape else None
        own = _pointwise_stride(reader)
        return _times(own, sampled.get(reader)) if own and x is not reader.inputs[1] else None

    for node in reversed(graph.nodes):
        if (
            isinstance(node.primitive, Elementwise | Cast | NormalizeBy | Convolution)
            and (y := node.outputs[0]).ndim > 2
        ):
            stride, *others = {stride_of(reader, y) for reader in consumers[y]}
            if stride and not others and max(stride) > 1:
                sampled[node] = stride
    return sampled


def _on_samples(node: Node, mapping: dict[Tensor, Tensor], sampled: dict[Node, Shape]) -> Tensor:
    """Redo a node that gives, or is given, only the pixels that matter."""
    primitive, inputs = node.primitive, [mapping.get(x, x) for x in node.inputs]
    if isinstance(primitive, Convolution):
        stride = _times(primitive.window.stride, sampled.get(node))
        stride = (1,) * len(stride) if node.inputs[0].node in sampled else stride
        return replace(primitive, window=replace(primitive.window, stride=stride))(*inputs)
    steps = (1, *sampled[node], 1)
    for position, x in enumerate(inputs):
        if node.inputs[position].node not in sampled:
            own = zip(x.shape, steps[len(steps) - x.ndim :], strict=True)
            inputs[position] = core.slice_region(x, tuple(range(0, extent, step) for extent, step in own))
    return primitive(*inputs)


def _times(stride: Shape, other: Shape | None) -> Shape:
    return tuple(a * b for a, b in zip(stride, other, strict=True)) if other else stride
