"""Graphs to and from the plain records of symbol files."""

from collections.abc import Sequence

from remx.errors import FormatError, MXNetError, UnsupportedError
from remx.formats import symbol_json
from remx.formats.symbol_json import ANNOTATIONS, VARIABLE, GraphRecord, NodeRecord
from remx.ops.parameters import to_text
from remx.symbol.calls import Call, is_annotation, is_known, make_call
from remx.symbol.graph import Entry, Node, OperatorGraph, blaming, public_shape
from remx.symbol.lowering import Subgraph

_FIRST_WITH_STATES_AS_INPUTS = 900
_FIRST_WITH_INITIALIZERS = 904
_INPUT_ANNOTATIONS = tuple(f"_{key}" for key in ANNOTATIONS)


def implied_variable(name: str, attrs: dict[str, str], role: str, np_shape: bool) -> Entry:
    """Return the variable for an input that the node `name` was not given. It inherits the node's annotations."""
    inherited = {key: value for key, value in attrs.items() if is_annotation(key)}
    return Entry(Node(f"{name}_{role}" if name else role, inherited, np_shape=np_shape))


def suggest_initializers(call: Call, inputs: Sequence[Entry]) -> None:
    """Note the operator's own choice of initializer on those of its variables that have none."""
    for role, (node, _) in zip(call.input_names, inputs, strict=True):
        if role in call.initial and node.call is None:
            initializer = call.initial[role]
            node.attrs.setdefault("__init__", initializer if initializer[0] == "[" else f'["{initializer}", {{}}]')


def unknown_operators(record: GraphRecord) -> list[str]:
    """Return the operators of a graph and of those nested in it that remx does not have."""
    graphs, unknown = [record], set[str]()
    for graph in graphs:
        unknown.update(op for op in {node.op for node in graph.nodes} if op != VARIABLE and not is_known(op))
        graphs += [subgraph for node in graph.nodes for subgraph in node.subgraphs]
    return sorted(unknown)


def from_record(record: GraphRecord, where: str) -> list[Entry]:
    """Return the heads of the graph in a record. Errors call it `where`."""
    if unknown := unknown_operators(record):
        raise UnsupportedError(f"{where}: remx does not have these operators: {', '.join(unknown)}")
    if not record.heads:
        raise FormatError(f"{where}: the graph has no outputs")
    with blaming(where):
        return heads_of(record, record.np_shape)


def heads_of(record: GraphRecord, np_shape: bool) -> list[Entry]:
    """Return the heads of the graph in a record whose operators are all known."""
    nodes: list[Node] = []

    def entries(edges: Sequence[symbol_json.Entry]) -> list[Entry]:
        found = [Entry(nodes[edge.node], edge.output) for edge in edges]
        for node, output in found:
            if output and output >= len(node.outputs):
                raise FormatError(f"an edge reads output {output} of {node.name!r}, which has {len(node.outputs)}")
        return found

    for item in record.nodes:
        if item.op == VARIABLE:
            nodes.append(Node(item.name, item.attrs, np_shape=np_shape))
        else:
            try:
                nodes.append(_operator_node(item, entries(item.inputs), record.version, np_shape))
            except MXNetError:
                with blaming(item.name):
                    raise
    return entries(record.heads)


def _operator_node(item: NodeRecord, inputs: list[Entry], version: int, np_shape: bool) -> Node:
    attrs = item.attrs
    for_inputs = {key: attrs.pop(key) for key in list(attrs) if key.endswith(_INPUT_ANNOTATIONS)}
    call = make_call(item.op, attrs, len(inputs), [Subgraph(heads_of(inner, np_shape)) for inner in item.subgraphs])
    if version < _FIRST_WITH_STATES_AS_INPUTS:
        inputs += [implied_variable(item.name, attrs, role, np_shape) for role in call.input_names[len(inputs) :]]
    if len(inputs) != len(call.input_names):
        raise FormatError(f"{item.op} takes the inputs {list(call.input_names)}, but is given {len(inputs)}")
    if version < _FIRST_WITH_INITIALIZERS:
        suggest_initializers(call, inputs)
    if for_inputs:
        for role, (node, _) in zip(call.input_names, inputs, strict=True):
            node.attrs |= {f"__{key}__": for_inputs[k] for key in ANNOTATIONS if (k := f"{role}_{key}") in for_inputs}
    return Node(item.name, attrs, call, inputs, np_shape)


def to_record(graph: OperatorGraph, np_shape: bool) -> GraphRecord:
    """Return the record of a graph. It follows NumPy's conventions for shapes if asked to, or if any node does."""
    np_shape = np_shape or any(node.np_shape for node in graph.nodes)
    positions = {node: position for position, node in enumerate(graph.nodes)}
    writes = dict.fromkeys(graph.state, 0)
    records = []
    for node in graph.nodes:
        record = NodeRecord(node.op, node.name, dict(node.attrs), output_count=len(node.outputs))
        if np_shape and not node.np_shape and "__shape__" in node.attrs:
            record.attrs["__shape__"] = to_text(public_shape(node.declared_shape, np_shape))
        if node.call is not None:
            record.subgraphs = [to_record(subgraph, np_shape) for subgraph in node.call.subgraphs]
            for position, (source, output) in enumerate(node.inputs):
                if source in writes and position in node.call.state:
                    writes[source] += 1
                record.inputs.append(symbol_json.Entry(positions[source], output, writes.get(source, 0)))
        records.append(record)
    heads = [symbol_json.Entry(positions[node], output) for node, output in graph.heads]
    return GraphRecord(records, heads, np_shape=np_shape)
