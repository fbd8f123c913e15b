"""Symbol JSON of every MXNet version, to and from a flat list of nodes with string attributes.

Upgrades that need to know an operator's inputs are left to the symbol layer, which finds the version in the record.
"""

import heapq
import itertools
import json
import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from remx.errors import FormatError
from remx.formats.files import Source, name_of, read_unzipped

VARIABLE = "null"
VERSION = 10901
MAX_UNZIPPED_BYTES = 256 << 20
MAX_NESTING = 32
_NO_CHARACTER = re.compile(r"[\x00\ud800-\udfff]")

# Old files spell these without the underscores that set annotations apart from an operator's parameters.
ANNOTATIONS = ("ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage", "profiler_scope")

_RENAMED = {key: f"__{key}__" for key in ANNOTATIONS}
_EDGE_TYPES = [int] * 3, [int] * 2
_UNSTATED_VERSION = 800
_ATTRIBUTE_KEYS = ("param", "attr", "attrs")
_NODE_KEYS = {"op", "name", "inputs", "control_deps", "subgraphs", "backward_source_id", *_ATTRIBUTE_KEYS}
_JSON_NAMES = {dict: "an object", list: "a list", str: "a string", int: "an integer"}

_Value = TypeVar("_Value")


class Entry(NamedTuple):
    """One output of the node at a position in the list. `version` counts the writes to a variable before this use."""

    node: int
    output: int = 0
    version: int = 0


@dataclass
class NodeRecord:
    """An operator, or a variable if `op` is `VARIABLE`. `output_count` includes hidden outputs, and is only written."""

    op: str
    name: str
    attrs: dict[str, str] = field(default_factory=dict)
    inputs: list[Entry] = field(default_factory=list)
    control_deps: list[int] = field(default_factory=list)
    subgraphs: list["GraphRecord"] = field(default_factory=list)
    output_count: int = field(default=1, compare=False)


@dataclass
class GraphRecord:
    """Nodes, each after all that it uses, and the entries that are the graph's outputs."""

    nodes: list[NodeRecord]
    heads: list[Entry]
    version: int = VERSION
    np_shape: bool = False


def read_graph(source: Source) -> GraphRecord:
    """The graph in a symbol file, which may be gzip'ed."""
    return parse_graph(read_unzipped(source, MAX_UNZIPPED_BYTES), name_of(source))


def parse_graph(text: str | bytes, name: str = "the symbol JSON") -> GraphRecord:
    """The graph that JSON text describes. Errors call the text `name`."""
    try:
        document = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text, strict=False)
    except RecursionError as error:
        raise FormatError(f"{name}: not a symbol file: its JSON is nested too deeply") from error
    except ValueError as error:
        raise FormatError(f"{name}: not a symbol file, as it is not valid JSON: {error}") from error
    return _graph(document, name, _UNSTATED_VERSION, depth=0)


def _expect(value: object, kind: type[_Value], where: str, what: str) -> _Value:
    if type(value) is not kind:
        found = "missing" if value is None else f"{value!r:.60}"
        raise FormatError(f"{where}: {what} must be {_JSON_NAMES[kind]}, but is {found}")
    return value


def _graph(value: object, where: str, outer_version: int, depth: int) -> GraphRecord:
    if depth > MAX_NESTING:
        raise FormatError(f"{where}: subgraphs are nested more than {MAX_NESTING} deep")
    document = _expect(value, dict, where, "a symbol")
    attrs = _expect(document.get("attrs", {}), dict, where, '"attrs"')
    version = _typed_integer(attrs, "mxnet_version", outer_version, where)
    items = _expect(document.get("nodes"), list, where, '"nodes"')
    nodes = [_node(item, f"{where}, node {index}", len(items), version, depth) for index, item in enumerate(items)]
    heads = [_entry(head, where, len(nodes)) for head in _expect(document.get("heads"), list, where, '"heads"')]
    graph = GraphRecord(nodes, heads, version, bool(_typed_integer(attrs, "is_np_shape", 0, where)))
    in_order = all(
        source < i for i, node in enumerate(nodes) if node.inputs or node.control_deps for source in _sources(node)
    )
    return graph if in_order else _sorted(graph, where)


def _typed_integer(attrs: dict[str, Any], key: str, default: int, where: str) -> int:
    match attrs.get(key, ["int", default]):
        case [str(), int(number)]:
            return number
        case other:
            raise FormatError(f'{where}: "{key}" must be ["int", NUMBER], but is {other!r:.60}')


def _node(value: object, where: str, count: int, version: int, depth: int) -> NodeRecord:
    item = _expect(value, dict, where, "a node")
    if not _NODE_KEYS.issuperset(item):
        raise FormatError(f"{where}: a node has no key {min(item.keys() - _NODE_KEYS)!r:.60}")
    op, name = _expect(item.get("op"), str, where, '"op"'), _expect(item.get("name"), str, where, '"name"')
    if _NO_CHARACTER.search(name):
        raise FormatError(f"{where}: the name {name!r:.60} holds a null or half a character")
    node = NodeRecord(op, name, {}, [], [], [])
    for group in _ATTRIBUTE_KEYS:
        if group in item:
            for key, text in _expect(item[group], dict, where, f'"{group}"').items():
                node.attrs[_RENAMED.get(key) or key] = text if type(text) is str else _expect(text, str, where, key)
    if version < 905 and op in ("argmin", "argmax") and node.attrs.get("axis") == "-1":
        del node.attrs["axis"]  # It then meant all axes.
    for entry in _expect(item.get("inputs"), list, where, '"inputs"'):
        node.inputs.append(_entry(entry, where, count))
    if op == VARIABLE and node.inputs:
        raise FormatError(f"{where}: the variable {name!r} cannot have inputs")
    if "control_deps" in item:
        for source in _expect(item["control_deps"], list, where, '"control_deps"'):
            node.control_deps.append(_entry([source, 0], where, count).node)
    if "subgraphs" in item:
        for index, subgraph in enumerate(_expect(item["subgraphs"], list, where, '"subgraphs"')):
            node.subgraphs.append(_graph(subgraph, f"{where}, subgraph {index}", version, depth + 1))
    return node


def _entry(value: object, where: str, count: int) -> Entry:
    if not (type(value) is list and list(map(type, value)) in _EDGE_TYPES and min(value) >= 0):
        raise FormatError(f"{where}: an edge must be [node, output] or [node, output, version], not {value!r:.60}")
    if value[0] >= count:
        raise FormatError(f"{where}: an edge names node {value[0]}, but there are only {count} nodes")
    return Entry(*value)


def _sources(node: NodeRecord) -> list[int]:
    return [entry.node for entry in node.inputs] + node.control_deps


def _sorted(graph: GraphRecord, where: str) -> GraphRecord:
    """The same graph with producers before consumers, for files that editors and extension libraries have reordered."""
    waiting = [len(_sources(node)) for node in graph.nodes]
    consumers: list[list[int]] = [[] for _ in graph.nodes]
    for index, node in enumerate(graph.nodes):
        for source in _sources(node):
            consumers[source].append(index)
    ready = [index for index, count in enumerate(waiting) if count == 0]
    moved: dict[int, int] = {}
    while ready:
        index = heapq.heappop(ready)
        moved[index] = len(moved)
        for consumer in consumers[index]:
            waiting[consumer] -= 1
            if waiting[consumer] == 0:
                heapq.heappush(ready, consumer)
    if len(moved) < len(graph.nodes):
        stuck = next(index for index, count in enumerate(waiting) if count)
        raise FormatError(f"{where}, node {stuck}: {graph.nodes[stuck].name!r} depends on a cycle of nodes")

    def renumber(entries: list[Entry]) -> list[Entry]:
        return [entry._replace(node=moved[entry.node]) for entry in entries]

    nodes = [
        replace(node, inputs=renumber(node.inputs), control_deps=[moved[source] for source in node.control_deps])
        for node in (graph.nodes[index] for index in moved)
    ]
    return replace(graph, nodes=nodes, heads=renumber(graph.heads))


def format_graph(graph: GraphRecord) -> str:
    """JSON text that MXNet loads, with one node on each line."""
    # MXNet's parser knows no \u escapes.
    encode = json.JSONEncoder(ensure_ascii=False).encode
    document = _document(graph)
    nodes = ",\n".join(f"    {encode(node)}" for node in document.pop("nodes"))
    rest = ",\n".join(f'  "{key}": {encode(value)}' for key, value in document.items())
    return f'{{\n  "nodes": [\n{nodes}\n  ],\n{rest}\n}}'


def _document(graph: GraphRecord) -> dict[str, Any]:
    return {
        "nodes": [_node_document(node) for node in graph.nodes],
        "arg_nodes": [index for index, node in enumerate(graph.nodes) if node.op == VARIABLE],
        "node_row_ptr": list(itertools.accumulate((node.output_count for node in graph.nodes), initial=0)),
        "heads": graph.heads,
        "attrs": {"mxnet_version": ["int", graph.version]} | ({"is_np_shape": ["int", 1]} if graph.np_shape else {}),
    }


def _node_document(node: NodeRecord) -> dict[str, Any]:
    document = {
        "op": node.op,
        "name": node.name,
        "attrs": dict(sorted(node.attrs.items())),
        "inputs": node.inputs,
        "control_deps": node.control_deps,
        "subgraphs": [_document(subgraph) for subgraph in node.subgraphs],
    }
    return {key: value for key, value in document.items() if value or key in ("op", "name", "inputs")}
