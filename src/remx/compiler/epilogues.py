"""Move elementwise work into the kernel that produces its input, so that a bias or an activation costs no pass."""

from dataclasses import replace
from heapq import heappop, heappush
from typing import Any

from remx import core
from remx.backends.cpu.isa import host
from remx.backends.cpu.kernels.expression import Epilogue, ExpressionBuilder, cost_of, extent_of, is_expressible
from remx.backends.cpu.native import Producer
from remx.compiler.rewriting import Fixed, widening_of
from remx.core import Graph, Tensor
from remx.core.graph import rebuild
from remx.core.movement import Reshape
from remx.core.tensor import Node

_MOST_COST = 48
"""An epilogue is written out for every register of a tile, so a longer one would bloat the code."""


def fuse_epilogues(graph: Graph, fixed: Fixed) -> Graph:
    """Give each producer the longest run of elementwise nodes from which only the last value escapes."""
    finder = _Finder(graph, fixed)
    regions = {region[-1]: (node, region) for node in graph.nodes if (region := finder.claim(node))}
    mapping: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        if node in regions:
            mapping[node.outputs[0]] = _fused(*regions[node], mapping)
        elif node not in finder.claimed:
            rebuild([node], mapping)
    return graph.replaced(mapping) if mapping else graph


class _Finder:
    def __init__(self, graph: Graph, fixed: Fixed) -> None:
        self.claimed: set[Node] = set()
        self._repeated: set[Node] = set()
        self._nodes, self._fixed, self._isa = graph.nodes, fixed, host()
        self._consumers = graph.consumers()
        self._positions = {node: position for position, node in enumerate(graph.nodes)}

    def claim(self, producer: Node) -> list[Node]:
        """Return the nodes, in order, that become the epilogue of `producer`."""
        value, *others = producer.outputs
        if not isinstance(producer.primitive, Producer) or producer.primitive.epilogue or value in self._fixed:
            return []
        if value.dtype != core.float32 or any(other in self._consumers for other in others):
            return []
        region: list[Node] = []
        unread: dict[Tensor, int] = {}
        waiting: list[int] = []
        best, cost, narrows, narrowed = 0, 0, producer.primitive.narrows, False
        while cost <= _MOST_COST:
            readers = self._consumers[value]
            unread[value] = len(readers)
            if len(unread) == 1 and narrows and core.is_byte(value.dtype):
                best, narrowed = len(region), True
            elif len(unread) == 1 and value.dtype == core.float32 and cost and not narrowed:
                best = len(region)
            for reader in set(readers):
                if reader is not None and self._positions[reader] not in waiting:
                    heappush(waiting, self._positions[reader])
            if not waiting or not self._fits(node := self._nodes[heappop(waiting)], producer.outputs[0], unread):
                break
            if narrowed and any(x.size == value.size and x not in unread for x in node.inputs):
                break  # the maker of the other operand had better read these bytes than write floats
            for tensor in node.inputs:
                if tensor in unread:
                    unread[tensor] -= 1
                elif self._is_private_test(tensor, producer.outputs[0]):
                    region.append(tensor.node)
                elif narrows:
                    region += self._widening(tensor, node.outputs[0])
            region.append(node)
            unread, value = {tensor: count for tensor, count in unread.items() if count}, node.outputs[0]
            cost += 0 if isinstance(node.primitive, Reshape) else cost_of(getattr(node.primitive, "name", "cast"))
        if best:
            self.claimed.update({producer, *region[:best]} - self._repeated)
        return region[:best]

    def _fits(self, node: Node, first: Tensor, inside: dict[Tensor, int]) -> bool:
        shape = node.outputs[0].shape
        if node in self.claimed or node in self._repeated:
            return False
        if shape[-1:] != first.shape[-1:] or node.outputs[0].size != first.size:
            return False
        if isinstance(node.primitive, Reshape):
            return True
        return is_expressible(node, self._isa) and all(x in inside or extent_of(x.shape, shape) for x in node.inputs)

    def _widening(self, tensor: Tensor, result: Tensor) -> list[Node]:
        """The nodes that make `tensor` from bytes, such as a quantised residual. Others may need them too."""
        nodes = widening_of(tensor) if tensor.shape == result.shape else []
        if not all(is_expressible(node, self._isa) and node not in self.claimed for node in nodes):
            return []
        self._repeated.update(nodes)
        return nodes

    def _is_private_test(self, tensor: Tensor, first: Tensor) -> bool:
        """Such as the mask of a ReLU's gradient, which is not worth a kernel of its own."""
        if tensor.dtype != core.bool_ or len(self._consumers[tensor]) > 1 or tensor in self._fixed:
            return False
        return (
            tensor.node in self._positions
            and is_expressible(tensor.node, self._isa)
            and self._fits(tensor.node, first, {})
        )


def _fused(producer: Node, region: list[Node], mapping: dict[Tensor, Tensor]) -> Tensor:
    builder, operands, extents = ExpressionBuilder(), list[Tensor](), list[Any]()
    positions = {producer.outputs[0]: builder.add("operand", core.float32, 0)}

    def position_of(tensor: Tensor) -> int:
        if tensor not in positions:
            extent = extent_of(tensor.shape, node.outputs[0].shape)
            assert extent is not None
            operands.append(tensor)
            extents.append(extent)
            positions[tensor] = builder.add("operand", tensor.dtype, len(operands))
        return positions[tensor]

    for node in region:
        is_reshape = isinstance(node.primitive, Reshape)
        positions[node.outputs[0]] = positions[node.inputs[0]] if is_reshape else builder.add_node(node, position_of)
    assert isinstance(producer.primitive, Producer)
    instructions = builder.instructions[: positions[region[-1].outputs[0]] + 1]
    primitive = replace(producer.primitive, epilogue=Epilogue(instructions, tuple(extents)))
    inputs = tuple([mapping.get(tensor, tensor) for tensor in (*producer.inputs, *operands)])
    with core.labelled(producer.label):
        like = core.cast(producer.outputs[0], region[-1].outputs[0].dtype).node
    return core.reshape(Node(primitive, inputs, like=like).outputs[0], region[-1].outputs[0].shape)
