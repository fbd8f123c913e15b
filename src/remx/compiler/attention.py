"""Give attention, before it is differentiated, a gradient that is one node and reads neither scores nor weights."""

from collections.abc import Sequence
from functools import partial

from remx import core
from remx.backends.cpu.isa import host
from remx.backends.cpu.kernels.attention.backward import AttentionGradient, gradient_of
from remx.backends.cpu.kernels.attention.pattern import find_attention
from remx.backends.cpu.native import Target
from remx.compiler.options import Options
from remx.core import Graph, Tensor
from remx.core.graph import rebuild
from remx.core.products import MatMul


def join_attention_gradients(graph: Graph, wanted: Sequence[Tensor], options: Options) -> Graph:
    """Attention whose masks or biases may depend on the `wanted` inputs is left as it is."""
    target = Target(host(), options.precision, options.team_size, set(), graph.consumers(), lambda x: x)
    active, mapping = set(wanted), dict[Tensor, Tensor]()
    for node in graph.nodes:
        rebuild([node], mapping)
        if active.isdisjoint(node.inputs):
            continue
        active.update(y for y in node.outputs if y.dtype != core.bool_)
        found = find_attention(node, target) if isinstance(node.primitive, MatMul) else None
        if found and (joined := gradient_of(found, target)) and active.isdisjoint(joined[1][3:]):
            result, *inputs = (mapping.get(x, x) for x in (node.outputs[0], *joined[1]))
            with core.labelled(node.label):
                mapping[node.outputs[0]] = core.with_gradient(result, inputs, partial(_gradients, joined[0]))
    return graph.replaced(mapping) if mapping else graph


def _gradients(gradient: AttentionGradient, dy: Tensor, y: Tensor, *inputs: Tensor) -> Sequence[Tensor]:
    return gradient.apply(dy, *inputs)
