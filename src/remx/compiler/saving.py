"""Rewrites before differentiation, which leave the forward pass less to save for the backward one."""

from collections.abc import Sequence
from functools import partial

from remx import core
from remx.backends.cpu.isa import host
from remx.backends.cpu.kernels.attention.backward import AttentionGradient, gradient_of
from remx.backends.cpu.kernels.attention.pattern import find_attention
from remx.backends.cpu.native import Target
from remx.compiler.options import Options
from remx.core import Graph, Tensor
from remx.core.elementwise import Elementwise
from remx.core.graph import rebuild, topological_order
from remx.core.products import MatMul


def save_less(graph: Graph, wanted: Sequence[Tensor], options: Options) -> Graph:
    """Return a graph with the same results, and the same gradients for the `wanted` inputs."""
    return _keep_slopes(_join_attention(graph, wanted, options))


def _join_attention(graph: Graph, wanted: Sequence[Tensor], options: Options) -> Graph:
    """The gradient of attention is one node that reads neither scores nor weights, unless a bias needs one too."""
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
                mapping[node.outputs[0]] = core.with_gradient(result, inputs, partial(_of_attention, joined[0]))
    return graph.replaced(mapping) if mapping else graph


def _of_attention(gradient: AttentionGradient, dy: Tensor, y: Tensor, *inputs: Tensor) -> Sequence[Tensor]:
    return gradient.apply(dy, *inputs)


def _keep_slopes(graph: Graph) -> Graph:
    """An activation of several steps, such as GELU, saves its slope in place of their values."""
    sources, mapping = _activations(graph), dict[Tensor, Tensor]()
    for node in graph.nodes:
        rebuild([node], mapping)
        if (result := node.outputs[0]) in sources:
            x, y = (mapping.get(each, each) for each in (sources[result], result))
            with core.labelled(node.label):
                if (slope := _slope(x, y)) is not None:
                    mapping[result] = core.with_gradient(y, [x, slope], lambda dy, y, x, slope: dy * slope)
    return graph.replaced(mapping) if mapping else graph


def _activations(graph: Graph) -> dict[Tensor, Tensor]:
    """The only value that escapes from several elementwise steps on one tensor and on constants, and that tensor."""
    sources: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        if isinstance(node.primitive, Elementwise):
            found = {sources.get(x, x) for x in node.inputs if x.shape or core.known_value(x) is None}
            if len(found) == 1:
                sources[node.outputs[0]] = found.pop()
    consumers, escaping = graph.consumers(), dict[Tensor, list[Tensor]]()
    for y, x in sources.items():
        if any(reader is None or reader.outputs[0] not in sources for reader in consumers[y]):
            escaping.setdefault(x, []).append(y)
    return {
        y: x
        for x, (y, *others) in escaping.items()
        if not others and y.dtype == core.float32 and not sources.keys().isdisjoint(y.node.inputs)
    }


def _slope(x: Tensor, y: Tensor) -> Tensor | None:
    """The derivative, if that spares a tensor. A product would let NaN through a gradient that selects."""
    (slope,) = core.gradients([y], [core.full(y.shape, 1, y.dtype)], [x])
    if slope is None:
        return None
    known = {x, *(node.outputs[0] for node in topological_order([y], {x}))}
    steps = topological_order([slope], known)
    read = {each for node in steps for each in node.inputs if each in known and each.shape and each is not y}
    return slope if len(read) > 1 and all(node.primitive != core.select for node in steps) else None
