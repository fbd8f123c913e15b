"""From a graph of operators to one of primitives, for given shapes and types."""

from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import cast

from remx import core
from remx.compiler import Options, Precision
from remx.core import Graph, Spec, Tensor
from remx.core.collector import collector_paused
from remx.errors import MXNetError
from remx.symbol.calls import Call, OperatorCall
from remx.symbol.graph import Entry, Node, OperatorGraph, PartialShape, blaming
from remx.symbol.inference import infer


def marked_options(graph: OperatorGraph) -> Options | None:
    """Return the options of a graph that `amp.convert_symbol` has marked with a precision."""
    precision = graph.heads[0].node.attrs.get("__precision__")
    return Options(cast(Precision, precision)) if precision else None


def close_calls(graph: OperatorGraph, specs: Iterable[Spec]) -> dict[Node, Call]:
    """Return a call for each of the graph's open nodes, with the shape and type that its readers need."""
    if not graph.open_nodes:
        return {}
    given = dict(zip(map(Entry, graph.variables), specs, strict=True))
    shapes, dtypes = infer(graph, {e: spec.shape for e, spec in given.items()}, {e: s.dtype for e, s in given.items()})
    return {
        node: node.call.closed(shapes.get(Entry(node)), dtypes[Entry(node)])
        for node in graph.open_nodes
        if isinstance(node.call, OperatorCall)
    }


@collector_paused()
def build(
    calls: Iterable[tuple[Node, Call]],
    values: MutableMapping[Entry, Tensor],
    is_train: bool,
    closed: Mapping[Node, Call],
) -> None:
    """Add the outputs of `calls` to `values`. Where a call changes a variable, later ones see the new value."""
    for node, call in calls:
        inputs = [values[entry] for entry in node.inputs]
        try:
            with core.labelled(node.name):
                outputs, updates = closed.get(node, call).build(inputs, is_train)
        except MXNetError:
            with blaming(node.name):
                raise
        for index, output in enumerate(outputs):
            values[Entry(node, index)] = output
        if updates:
            for entry, tensor in zip(node.inputs, inputs, strict=True):
                if tensor in updates and entry.node.call is None:
                    values[entry] = updates[tensor]


def lower_part(
    calls: Iterable[tuple[Node, Call]],
    inputs: Sequence[Entry],
    outputs: Sequence[Entry],
    specs: Iterable[Spec],
    is_train: bool,
    closed: Mapping[Node, Call],
) -> Graph:
    """Return the graph of the `calls` that lead from `inputs` to `outputs`."""
    tensors = [core.placeholder(*spec) for spec in specs]
    values = dict(zip(inputs, tensors, strict=True))
    build(calls, values, is_train, closed)
    updates = {i: values[entry] for i, entry in enumerate(inputs) if values[entry] is not tensors[i]}
    return Graph(tensors, [values[entry] for entry in outputs], updates)


def lower_graph(graph: OperatorGraph, specs: Sequence[Spec], is_train: bool = False) -> Graph:
    """Return the whole graph as a function of its variables."""
    inputs = [Entry(node) for node in graph.variables]
    return lower_part(graph.calls, inputs, graph.heads, specs, is_train, close_calls(graph, specs))


class Subgraph(OperatorGraph):
    """A graph inside a node."""

    def build(self, inputs: Sequence[Tensor], is_train: bool = False) -> tuple[list[Tensor], dict[Tensor, Tensor]]:
        """Build it on a tensor for each variable. Return the outputs, and the new values of the inputs that change."""
        given = dict(zip(map(Entry, self.variables), inputs, strict=True))
        values = dict(given)
        build(self.calls, values, is_train, close_calls(self, [tensor.spec for tensor in inputs]))
        updates = {tensor: values[entry] for entry, tensor in given.items() if values[entry] is not tensor}
        return [values[head] for head in self.heads], updates

    def complete_shapes(self, shapes: Sequence[PartialShape]) -> list[PartialShape]:
        """Return the shapes of all variables, given those of the first few."""
        inputs = [Entry(node) for node in self.variables]
        inferred = infer(self, {e: shape for e, shape in zip(inputs, shapes, strict=False) if shape is not None}, {})
        return [inferred.shapes.get(entry) for entry in inputs]
