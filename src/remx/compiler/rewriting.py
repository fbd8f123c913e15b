"""What the passes share: rewriting to a fixed point, and knowing which tensors never change."""

from collections.abc import Iterable, Sequence
from functools import partial

from remx import core
from remx.core import Graph, HostCall, Tensor
from remx.core.composite import rewrite_region
from remx.core.elementwise import Cast, Elementwise
from remx.core.graph import Rewrite, topological_order
from remx.core.sources import Constant, Input
from remx.core.tensor import Node

_LARGEST_FOLDED = 1 << 16
"""Elements. A larger tensor that depends on constants alone is cheaper to compute again than to keep."""
_LONGEST_WIDENING = 3


def settle(rule: Rewrite, settled: set[Tensor]) -> Rewrite:
    """Extend `rule` to the nodes that it makes itself. `settled` collects the tensors that it has left alone."""
    return partial(_settle, rule, settled)


def _settle(rule: Rewrite, settled: set[Tensor], node: Node) -> Tensor | Sequence[Tensor] | None:
    result = rule(node)
    if result is None:
        settled.update(node.outputs)
        return None
    return rewrite_region(result, settled, settle(rule, settled))


def rewrite_fully(graph: Graph, rule: Rewrite) -> Graph:
    """Return `graph` once `rule` applies to none of its nodes."""
    return graph.rewritten(settle(rule, set(graph.inputs)))


def widening_of(x: Tensor) -> list[Node]:
    """Return the few nodes, in order, that make `x` from bytes and numbers, as a dequantisation does; or none."""
    nodes: list[Node] = []
    while not core.is_byte(x.dtype):
        if len(nodes) == _LONGEST_WIDENING or not isinstance(x.node.primitive, Elementwise | Cast):
            return []
        nodes.insert(0, x.node)
        x, *numbers = x.node.inputs
        if any(number.shape for number in numbers):
            return []
    return nodes


class Fixed:
    """The tensors that keep their values from call to call, also among those that passes have yet to make."""

    def __init__(self, inputs: Iterable[Tensor], changing: Iterable[Tensor] = ()) -> None:
        self._kinds = dict.fromkeys(inputs, "weight") | dict.fromkeys(changing, "changing")

    def __contains__(self, tensor: object) -> bool:
        assert isinstance(tensor, Tensor)
        if tensor not in self._kinds:
            for node in topological_order([tensor], self._kinds):
                self._kinds.update(dict.fromkeys(node.outputs, self._kind_of(node)))
        return self._kinds[tensor] != "changing"

    def _kind_of(self, node: Node) -> str:
        kinds = {self._kinds[tensor] for tensor in node.inputs}
        if "changing" in kinds or isinstance(node.primitive, Input | HostCall):  # a host call may have a state
            return "changing"
        if "weight" in kinds:
            return "weight"
        free = node.primitive.aliases or isinstance(node.primitive, Constant)
        return "constant" if free or all(output.size <= _LARGEST_FOLDED for output in node.outputs) else "changing"
