"""The graph behind a symbol: named nodes, each a variable or a call of an operator. No walk over it recurses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from remx.core import DType
from remx.core.dtypes import from_code
from remx.errors import GraphError, prefixed
from remx.formats.symbol_json import VARIABLE
from remx.lazy import cached_property
from remx.ops.parameters import parser_for

if TYPE_CHECKING:
    from remx.symbol.calls import Call

PartialShape: TypeAlias = tuple[int | None, ...] | None
"""None stands for an unknown extent, or for a shape of which not even the rank is known."""


def partial_shape(shape: Iterable[int | None] | None, np_shape: bool) -> PartialShape:
    """Read a shape in which -1 is unknown; outside NumPy's conventions, so are 0 and the empty shape."""
    if shape is None:
        return None
    least = 0 if np_shape else 1
    extents = tuple([None if extent is None or extent < least else int(extent) for extent in shape])
    return extents if extents or np_shape else None


def public_shape(shape: PartialShape, np_shape: bool) -> tuple[int, ...] | None:
    """The inverse of `partial_shape`."""
    if shape is None:
        return None if np_shape else ()
    return tuple([(-1 if np_shape else 0) if extent is None else extent for extent in shape])


def is_complete(shape: PartialShape) -> bool:
    """Say whether every extent is known."""
    return shape is not None and None not in shape


def is_weight_name(name: str) -> bool:
    """Say whether a variable is named as MXNet names what is learnt, and not as it names data."""
    return name.endswith(("weight", "bias", "gamma", "beta", "parameters", "_mean", "_var"))


class Entry(NamedTuple):
    """One output of a node."""

    node: Node
    output: int = 0

    @property
    def name(self) -> str:
        if self.node.call is None:
            return self.node.name
        return "_".join(filter(None, (self.node.name, self.node.call.output_names[self.output])))


class Node:
    """A variable if `call` is None. `np_shape` says under which convention its attributes spell shapes."""

    __slots__ = ("attrs", "call", "inputs", "name", "np_shape")

    def __init__(
        self,
        name: str,
        attrs: dict[str, str],
        call: Call | None = None,
        inputs: Sequence[Entry] = (),
        np_shape: bool = False,
    ) -> None:
        self.name, self.attrs, self.call, self.inputs, self.np_shape = name, attrs, call, tuple(inputs), np_shape

    @property
    def op(self) -> str:
        return self.call.op if self.call else VARIABLE

    @property
    def parameters(self) -> Any:
        return self.call.parameters if self.call else None

    @property
    def outputs(self) -> list[Entry]:
        return [Entry(self, index) for index in range(len(self.call.output_names) if self.call else 1)]

    @property
    def declared_shape(self) -> PartialShape:
        """The shape that a variable was made with."""
        return partial_shape(self._annotation("__shape__", tuple[int, ...] | None), self.np_shape)

    @property
    def declared_dtype(self) -> DType | None:
        """The type that a variable was made with."""
        code = self._annotation("__dtype__", int | None)
        return None if code is None or code < 0 else from_code(code)

    def _annotation(self, key: str, kind: Any) -> Any:
        try:
            return parser_for(kind)(self.attrs[key]) if key in self.attrs else None
        except (ValueError, TypeError, OverflowError):
            raise GraphError(f"the variable {self.name!r} has the unreadable {key} {self.attrs[key]!r:.60}") from None

    def with_inputs(self, inputs: Sequence[Entry]) -> Node:
        """Return a copy of the node that reads other entries."""
        return Node(self.name, dict(self.attrs), self.call, inputs, self.np_shape)


def blaming(name: str) -> AbstractContextManager[None]:
    """Put the name of a node before the message of an error raised in the block."""
    return prefixed(f"in {name!r}")


def topological_order(heads: Iterable[Entry], enter: Callable[[Node], bool] | None = None) -> list[Node]:
    """Return the nodes behind `heads` in depth-first post-order, looking only at those for which `enter` holds."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[tuple[Node | None, Iterator[Entry]]] = [(None, iter(heads))]
    while stack:
        consumer, entries = stack[-1]
        for node, _ in entries:
            if node not in seen and (enter is None or enter(node)):
                seen.add(node)
                stack.append((node, iter(node.inputs)))
                break
        else:
            stack.pop()
            if consumer is not None:
                order.append(consumer)
    return order


def rebuilt(
    nodes: Iterable[Node],
    heads: Iterable[Entry],
    mapping: Mapping[Entry, Entry],
    rewrite: Callable[[Node], Sequence[Entry] | None] | None = None,
) -> list[Entry]:
    """Copy the operators among `nodes`, which are in order, so that they read what `mapping` gives. Return the heads.

    `rewrite` sees each copy and may return what replaces its outputs.
    """
    mapping = dict(mapping)
    for node in nodes:
        if node.call is not None:
            copy = node.with_inputs([mapping.get(entry, entry) for entry in node.inputs])
            mapping.update(zip(node.outputs, (rewrite and rewrite(copy)) or copy.outputs, strict=True))
    return [mapping.get(head, head) for head in heads]


class OperatorGraph:
    """Everything behind some entries. The order of `variables` is the order of a symbol's inputs."""

    def __init__(self, heads: Iterable[Entry]) -> None:
        self.heads = tuple(heads)
        self.nodes = topological_order(self.heads)
        self.variables = [node for node in self.nodes if node.call is None]
        self.calls: list[tuple[Node, Call]] = [(node, node.call) for node in self.nodes if node.call is not None]

    @cached_property
    def state(self) -> set[Node]:
        """The variables that are auxiliary states."""
        written = (node.inputs[position].node for node, call in self.calls for position in call.state)
        return {node for node in written if node.call is None}

    @cached_property
    def arguments(self) -> list[Node]:
        return [node for node in self.variables if node not in self.state]

    @cached_property
    def auxiliary(self) -> list[Node]:
        return [node for node in self.variables if node in self.state]

    @property
    def input_names(self) -> list[str]:
        return [node.name for node in self.variables]

    @property
    def output_names(self) -> list[str]:
        return [head.name for head in self.heads]

    @cached_property
    def likely_weights(self) -> set[str]:
        """The names of states, variables named like weights, and those that a layer reads as its weights."""
        found = {node.name for node in self.variables if is_weight_name(node.name) or node in self.state}
        for node, call in self.calls:
            roles = zip(call.input_names, node.inputs, strict=False)
            found.update(entry.name for role, entry in roles if is_weight_name(role) and entry.node.call is None)
        return found

    @cached_property
    def touching(self) -> dict[Entry, list[Node]]:
        """For each output of each node, the operator that makes it and those that read it."""
        nodes = {entry: [node] if node.call else [] for node in self.nodes for entry in node.outputs}
        for node in self.nodes:
            for entry in node.inputs:
                nodes[entry].append(node)
        return nodes

    @cached_property
    def open_nodes(self) -> list[Node]:
        """The operators without inputs that leave some of their shape or type to those who read them."""
        return [node for node, call in self.calls if not node.inputs and call.is_open(node.np_shape)]
