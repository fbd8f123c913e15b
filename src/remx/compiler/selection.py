"""Offer the nodes of a graph to the backend's rules, and decompose the composites that no rule takes."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from math import prod
from pkgutil import walk_packages

from remx import core
from remx.backends.cpu import kernels
from remx.backends.cpu.isa import host
from remx.backends.cpu.native import RULES, Native, Stage, Target
from remx.compiler.options import Options
from remx.compiler.rewriting import Fixed, settle
from remx.compiler.simplify import Replacement, Simplifier
from remx.core import Composite, Graph, Tensor
from remx.core.graph import rebuild
from remx.core.products import MatMul
from remx.core.reductions import Reduce
from remx.core.tensor import Node

_SHORT_REDUCTION = 4
_PAIRWISE = {"sum": core.add, "prod": core.multiply, "max": core.maximum, "min": core.minimum}


@cache
def import_rules() -> None:
    """Import the kernels, which register their rules."""
    for module in walk_packages(kernels.__path__, f"{kernels.__name__}."):
        import_module(module.name)


def select(graph: Graph, stage: Stage, fixed: Fixed, options: Options) -> Graph:
    """Return `graph` after the rules of one stage."""
    import_rules()
    if stage != "select" and not any((stage, type(node.primitive)) in RULES for node in graph.nodes):
        return graph
    mapping: dict[Tensor, Tensor] = {}
    originals: dict[Tensor, Tensor] = {}
    consumers = graph.consumers()
    target = Target(host(), options.precision, options.team_size, fixed, consumers, lambda x: originals.get(x, x))
    fallbacks: list[Callable[[Node], Replacement]] = [_decompose, _unroll, Simplifier()] if stage == "select" else []

    def offer(node: Node) -> Replacement:
        if (rules := RULES.get((stage, type(node.primitive)))) and all(x.size for x in (*node.inputs, *node.outputs)):
            for rule in rules:
                if (result := rule(node, target)) is not None:
                    return result
            if stage == "select" and (result := _widen(node)) is not None:
                return result
        for fallback in fallbacks:
            if (result := fallback(node)) is not None:
                return result
        return None

    visit = settle(offer, set(graph.inputs))
    for node in graph.nodes:
        rebuild([node], mapping, visit)
        originals.update({mapping[output]: output for output in node.outputs if output in mapping})
    return graph.replaced(mapping)


def _widen(node: Node) -> Replacement:
    """Half-width floats take the float32 kernels."""
    if isinstance(node.primitive, Native) or not isinstance(node.primitive, Composite | MatMul):
        return None
    if all(core.widened(x.dtype) == x.dtype for x in node.inputs):
        return None
    outputs = node.primitive.apply(*[core.cast(x, core.widened(x.dtype)) for x in node.inputs])
    return [core.cast(wide, narrow.dtype) for wide, narrow in zip(outputs, node.outputs, strict=True)]


def _decompose(node: Node) -> Replacement:
    return node.primitive.decompose(*node.inputs) if isinstance(node.primitive, Composite) else None


def _unroll(node: Node) -> Replacement:
    """Reduce a few elements pairwise, which vectorises across the other axes; and half-width floats in float32."""
    if not isinstance(primitive := node.primitive, Reduce) or not (x := node.inputs[0]).size:
        return None
    if core.widened(x.dtype) != x.dtype:
        return core.cast(primitive(core.cast(x, core.float32)), x.dtype)
    if prod(x.shape[axis] for axis in primitive.axes) > _SHORT_REDUCTION or x.dtype == core.bool_:
        return None
    for axis in primitive.axes:
        x, *others = core.split(x, [1] * x.shape[axis], axis)
        for other in others:
            x = _PAIRWISE[primitive.kind](x, other)
    return x
