"""Compute once what depends on fixed inputs alone, such as packed weights, and share it among plans."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from remx.backends.cpu.native import Native
from remx.backends.cpu.slab import SMALLEST_SLAB, Reserve, Slab
from remx.compiler.immediate import aligned_empty, run_native_into
from remx.compiler.placement import VIEWS
from remx.compiler.program import Memo
from remx.compiler.rewriting import Fixed
from remx.core import Buffer, Graph, Tensor
from remx.core.evaluation import function_of, quiet
from remx.core.graph import topological_order
from remx.core.sources import Constant
from remx.core.tensor import Node
from remx.system import CACHE_LINE


class Derived:
    """Stands for one way to compute tensors from the fixed inputs. It lasts while some plan uses it."""

    __slots__ = ("__weakref__", "buffers")

    def __init__(self) -> None:
        self.buffers: dict[int, Buffer] = {}


def fold(
    graph: Graph, fixed: Fixed, given: Mapping[int, Buffer], memo: Memo, threads: int
) -> tuple[dict[Tensor, Buffer], list[Derived]]:
    """Return the fixed tensors that the rest of `graph` reads, and what a plan must hold for others to find them."""
    wanted = set(_read_by_the_rest(graph, fixed))
    values = {graph.inputs[position]: buffer for position, buffer in given.items()}
    table: WeakValueDictionary[Hashable, Derived] = memo.setdefault(Derived, WeakValueDictionary())
    names: dict[Tensor, Any] = {graph.inputs[position]: position for position in given}
    for node in graph.nodes:
        if node.outputs[0] in fixed:
            derived = table.setdefault(_key(node, [names[x] for x in node.inputs]), Derived())
            for index, output in enumerate(node.outputs):
                names[output] = derived, index
                if index in derived.buffers:
                    values[output] = derived.buffers[index]

    nodes = topological_order([tensor for tensor in names if tensor in wanted], values)
    uses = Counter([x for node in nodes for x in node.inputs])
    lasting = [x for node in nodes if isinstance(node.primitive, Native) for x in node.outputs if x in wanted]
    places = _places(lasting, memo.pop(Reserve, None))
    for node in nodes:
        results = quiet.copy().run(_compute, node, [values[x] for x in node.inputs], places, threads)
        for output, buffer in zip(node.outputs, results, strict=True):
            if output in wanted:
                derived, index = names[output]
                buffer = derived.buffers.setdefault(index, buffer)
            if output in wanted or uses[output]:
                values[output] = buffer
        for x in node.inputs:
            uses[x] -= 1
            if not uses[x] and x not in wanted:
                del values[x]
    return {x: values[x] for x in wanted}, [names[x][0] for x in wanted if isinstance(names[x], tuple)]


def derived_inputs(graph: Graph, fixed: Fixed, positions: Collection[int]) -> list[Tensor]:
    """Return what the rest of `graph` reads of the inputs at `positions`: the owners of the memory, and not views."""
    dependent = {graph.inputs[position] for position in positions}
    for node in graph.nodes:
        if not dependent.isdisjoint(node.inputs):
            dependent.update(node.outputs)
    owners: dict[Tensor, None] = {}
    for tensor in filter(dependent.__contains__, _read_by_the_rest(graph, fixed)):
        while isinstance(tensor.node.primitive, VIEWS):
            tensor = tensor.node.inputs[0]
        owners[tensor] = None
    return list(owners)


def _read_by_the_rest(graph: Graph, fixed: Fixed) -> list[Tensor]:
    changing = [node for node in graph.nodes if node.outputs[0] not in fixed]
    return [x for x in (*(x for node in changing for x in node.inputs), *graph.results) if x in fixed]


def _key(node: Node, inputs: Sequence[Hashable]) -> Hashable:
    if isinstance(node.primitive, Constant) and node.outputs[0].size > 1024:
        return node  # not worth comparing
    return node.primitive, *inputs


def _places(lasting: Sequence[Tensor], reserve: Reserve | None) -> dict[Tensor, Buffer]:
    """Return memory for the tensors that a plan keeps: in the `reserve` while they fit, and then in one more slab."""
    places, sizes = {}, {x: x.size * x.dtype.itemsize + CACHE_LINE for x in lasting}
    if reserve:
        slab = reserve.slab()
        places = {x: slab.take(*x.spec) for x in lasting if sizes[x] <= slab.room}
        slab.skip_to(len(slab.memory))
    rest = [x for x in lasting if x not in places]
    if (size := sum(sizes[x] for x in rest)) >= SMALLEST_SLAB:
        slab = Slab(size)
        places |= {x: slab.take(*x.spec) for x in rest}
    return places


def _compute(node: Node, buffers: Sequence[Buffer], places: Mapping[Tensor, Buffer], threads: int) -> Sequence[Buffer]:
    if isinstance(node.primitive, Native):
        outputs = [places[x] if x in places else aligned_empty(x.spec) for x in node.outputs]
        return run_native_into(node.primitive, buffers, outputs, threads)
    results = function_of(node)(*buffers)
    return [np.asarray(result) for result in (results if node.several else [results])]
