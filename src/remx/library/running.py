"""Run a pass or partitioner on a copy of a symbol, and check what it leaves."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from remx.context import Context, current_context
from remx.core import as_dtype
from remx.core.collector import collector_paused
from remx.errors import GraphError, MXNetError, prefixed
from remx.library import records
from remx.library.graph import Graph, Options
from remx.library.registry import Pass, stages_of
from remx.library.tensors import Arrays, Tensors
from remx.ndarray.gradients import Modes
from remx.symbol import Symbol
from remx.symbol.graph import Entry, OperatorGraph
from remx.symbol.inference import Inferred, infer
from remx.symbol.queries import by_entry, read_shape
from remx.symbol.records import to_record


@dataclass
class Knowledge:
    """What the caller knows of the variables, apart from their arrays."""

    shapes: Mapping[str, Any] = field(default_factory=dict)
    dtypes: Mapping[str, Any] = field(default_factory=dict)
    weights: Collection[str] | None = None
    """The variables that belong to the model. With None, their names and their readers tell."""
    infers: bool = True


def optimize(
    symbol: Symbol,
    backend: str,
    args: Arrays | None,
    aux: Arrays | None,
    ctx: Context | None,
    known: Knowledge,
    options: Mapping[str, Any],
) -> Symbol:
    """Return the symbol after `backend`, and update `args` and `aux` to fit it. A failure changes nothing."""
    stages, graph = stages_of(backend), symbol._graph
    weights = graph.likely_weights - known.shapes.keys() if known.weights is None else known.weights
    tensors = Tensors(args, aux, weights, ctx or current_context())
    if not stages:
        return symbol()
    texts = {key: str(value) for key, value in options.items()}
    with collector_paused(), Modes(False, None), tensors.transaction():
        inferred = _inferred(graph, tensors, known)
        with _naming(backend):
            for stage in stages:
                graph = _run(stage, graph, inferred, tensors, texts)
                inferred = inferred and _inferred(graph, tensors, known)
            tensors.commit(symbol._graph, graph)
    return type(symbol)(graph.heads)


@contextmanager
def _naming(backend: str) -> Iterator[None]:
    try:
        with prefixed(f"the pass {backend!r} failed"):
            yield
    except MXNetError:
        raise
    except Exception as error:
        raise MXNetError(f"the pass {backend!r} raised {type(error).__name__}: {error}") from error


def _inferred(graph: OperatorGraph, tensors: Tensors, known: Knowledge) -> Inferred | None:
    if not known.infers or not (tensors.values or known.shapes or known.dtypes):
        return None
    specs = by_entry(graph, tensors.values, lambda value: value._spec)
    shapes = by_entry(graph, known.shapes, read_shape) | {entry: spec.shape for entry, spec in specs.items()}
    dtypes = by_entry(graph, known.dtypes, as_dtype) | {entry: spec.dtype for entry, spec in specs.items()}
    return infer(graph, shapes, dtypes)


def _run(
    stage: Pass, before: OperatorGraph, inferred: Inferred | None, tensors: Tensors, options: Options
) -> OperatorGraph:
    record = to_record(before, False)
    graph = records.fill(Graph(tensors, record.np_shape), record)
    for node, original in zip(graph.nodes, before.nodes, strict=True):
        entries = original.outputs
        node.output_names = [entry.name for entry in entries]
        if inferred:
            node.shapes, node.dtypes = list(map(inferred.shapes.get, entries)), [inferred.dtypes[e] for e in entries]
            records.annotate(node)
    if (status := stage(graph, dict(options))) is False or (type(status) is int and status == 0):
        raise GraphError(f"it returned {status}")
    if not graph.outputs:
        raise GraphError("it left the graph without outputs")
    after = graph.to_symbol()._graph
    old = set(before.input_names)
    for entry in map(Entry, after.variables if tensors.given else ()):
        if entry.name not in old and entry.name not in tensors and "__shape__" not in entry.node.attrs:
            raise GraphError(
                f"the new variable {entry.name!r} has no tensor; call alloc_arg or alloc_aux on it or, if it is an"
                " input for the caller to supply, give it the attribute __shape__"
            )
    return after
