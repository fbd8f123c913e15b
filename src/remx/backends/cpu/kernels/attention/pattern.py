"""Finding attention in a graph, and giving its parts the form that the kernels take."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from remx import core
from remx.backends.cpu.kernels.expression import Epilogue, ExpressionBuilder, Extent, is_expressible
from remx.backends.cpu.kernels.product.tile import MAX_DEPTH
from remx.backends.cpu.native import Target
from remx.core import Tensor
from remx.core.composites.normalization import Softmax
from remx.core.movement import Reshape
from remx.core.products import MatMul
from remx.core.tensor import Node

_LONGEST_CHAIN = 8
_FEWEST_QUERIES = 6
"""Fewer would not repay packing the keys and values."""

Chain = Sequence[Tensor]
"""A stack of matrices, and then each tensor that is made from it, element by element."""


class Found(NamedTuple):
    """The parts of one attention. The keys are transposed, as the first product takes them."""

    queries: Tensor
    keys: Tensor
    values: Tensor
    before: Chain
    after: Chain


def find_attention(node: Node, target: Target) -> Found | None:
    """The root is the product with the values."""
    (weights, values), (result,) = node.inputs, node.outputs
    if weights.shape[:-1] != result.shape[:-1] or not (after := _chain(weights, Softmax, target)):
        return None
    softmax = after[0].node
    if softmax.primitive != Softmax(after[0].ndim - 1) or not (before := _chain(softmax.inputs[0], MatMul, target)):
        return None
    queries, keys = before[0].node.inputs
    if queries.shape[-2] < _FEWEST_QUERIES or not 0 < queries.shape[-1] <= MAX_DEPTH:
        return None
    if keys in target.fixed or values in target.fixed:  # a dense layer, whose weight is packed once and for all
        return None
    return Found(queries, keys, values, before, after)


def is_link(node: Node, target: Target) -> bool:
    """Whether a node can be part of a chain."""
    return _keeps_matrices(node) or is_expressible(node, target.isa)


def _keeps_matrices(node: Node) -> bool:
    return isinstance(node.primitive, Reshape) and node.inputs[0].shape[-2:] == node.outputs[0].shape[-2:]


def _chain(x: Tensor, source: type, target: Target, length: int = _LONGEST_CHAIN) -> list[Tensor] | None:
    """The tensors from a result of `source` to `x`, if each is read only to make the next."""
    if target.use_count(x) != 1 or x.dtype != core.float32 or x in target.fixed:
        return None
    if isinstance(x.node.primitive, source):
        return [x]
    if length and is_link(x.node, target):
        for inner in x.node.inputs:
            if inner.size == x.size and (chain := _chain(inner, source, target, length - 1)):
                return [*chain, x]
    return None


def stacked(x: Tensor, batch: Sequence[int]) -> Tensor:
    """The matrices of `x` over two axes: those that it had before a reshape joined them, which might cost a copy."""
    x = core.broadcast_to(x, (*batch, *(1, 1, *x.shape)[-2:]))
    x = x.node.inputs[0] if _keeps_matrices(x.node) else x
    return core.reshape(x, (prod(x.shape[:-3]), *(1, *x.shape)[-3:]))


def factors_of(found: Found) -> list[Tensor]:
    """The queries, the keys and the values, stacked, with a row for each."""
    batch, later = found.before[0].shape[:-2], found.after[-1].shape[:-2]
    return [stacked(found.queries, batch), stacked(core.swap_axes(found.keys), batch), stacked(found.values, later)]


def works_of(chains: Sequence[Chain]) -> tuple[tuple[Epilogue | None, ...], list[Tensor]]:
    """The elementwise work along each chain, and the operands of them all, stacked."""
    operands: list[Tensor] = []
    return tuple(_work(chain, operands) for chain in chains), operands


def _work(chain: Chain, operands: list[Tensor]) -> Epilogue | None:
    builder, extents = ExpressionBuilder(), list[Extent]()
    positions = {chain[0]: builder.add("operand", core.float32, 0)}

    def position_of(x: Tensor) -> int:
        if x in positions:
            return positions[x]
        operands.append(operand := stacked(x, link.shape[:-2]))
        extents.append("full" if operand.shape[3] > 1 else "row" if operand.shape[2] > 1 else "scalar")
        return builder.add("operand", x.dtype, len(extents))

    for link in chain[1:]:
        node = link.node
        positions[link] = positions[node.inputs[0]] if _keeps_matrices(node) else builder.add_node(node, position_of)
    return Epilogue(builder.instructions, tuple(extents)) if positions[chain[-1]] else None
