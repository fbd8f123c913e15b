"""A closed graph of primitives, and the walks over it. None of them recurses: real graphs are thousands deep."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence

from remx.core.sources import Constant, Input, Seed, placeholder
from remx.core.tensor import Node, Spec, Tensor, labelled
from remx.errors import GraphError
from remx.lazy import cached_property

Rewrite = Callable[[Node], Tensor | Sequence[Tensor] | None]
"""Maps a node to what should replace its outputs, or to None where it does not apply."""


def topological_order(outputs: Iterable[Tensor], boundary: Container[Tensor] = ()) -> list[Node]:
    """Return the nodes behind `outputs`, each after its producers, without looking behind `boundary`."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(None, iter(outputs))]
    while stack:
        node, inputs = stack[-1]
        for tensor in inputs:
            if tensor.node not in seen and tensor not in boundary:
                seen.add(tensor.node)
                stack.append((tensor.node, iter(tensor.node.inputs)))  # type: ignore[arg-type]
                break
        else:
            stack.pop()
            if node is not None:
                order.append(node)
    return order


def rebuild(nodes: Iterable[Node], mapping: dict[Tensor, Tensor], rewrite: Rewrite | None = None) -> None:
    """Remake `nodes`, which are in order, on the tensors that `mapping` gives for their inputs, and extend `mapping`.

    `rewrite` sees each node with its inputs already replaced. A node that nothing changes is shared, not copied.
    """
    for old in nodes:
        inputs = tuple([mapping.get(tensor, tensor) for tensor in old.inputs])
        node = old if inputs == old.inputs else Node(old.primitive, inputs, like=old)
        outputs: Tensor | Sequence[Tensor] | None = None
        if rewrite:
            with labelled(old.label):
                outputs = rewrite(node)
        if outputs is not None or node is not old:
            outputs = node.outputs if outputs is None else [outputs] if isinstance(outputs, Tensor) else outputs
            for before, after in zip(old.outputs, outputs, strict=True):
                mapping.setdefault(before, after)


class Graph:
    """A pure function from `inputs` to `outputs`, which may also give new values to some of its inputs.

    The seeds that it needs become further inputs, after those given.
    """

    def __init__(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], updates: Mapping[int, Tensor] | None = None
    ) -> None:
        self.outputs = tuple(outputs)
        self.updates = dict(updates or {})
        """For the position of an input, the value to store in it once all results are computed."""
        order = topological_order(self.results, set(inputs))
        self.nodes = [node for node in order if not isinstance(node.primitive, Input)]
        """The nodes that compute, in order."""
        free = [node.outputs[0] for node in order if isinstance(node.primitive, Input)]
        if unbound := [tensor for tensor in free if not isinstance(tensor.node.primitive, Seed)]:
            raise GraphError(f"the graph uses values that are not among its inputs: {unbound}")
        self.inputs = (*inputs, *free)

    @property
    def results(self) -> tuple[Tensor, ...]:
        """The outputs, then the updates."""
        return (*self.outputs, *self.updates.values())

    @cached_property
    def seed_count(self) -> int:
        """How many of the inputs, the last ones, are seeds."""
        return sum(isinstance(tensor.node.primitive, Seed) for tensor in self.inputs)

    @cached_property
    def constant_bytes(self) -> int:
        """How much memory its constants take."""
        return sum(node.primitive.value.nbytes for node in self.nodes if isinstance(node.primitive, Constant))

    def consumers(self) -> dict[Tensor, list[Node | None]]:
        """For each tensor in use, the nodes that read it, once per use. None stands for being a result."""
        readers: dict[Tensor, list[Node | None]] = {}
        for node in self.nodes:
            for tensor in node.inputs:
                readers.setdefault(tensor, []).append(node)
        for tensor in self.results:
            readers.setdefault(tensor, []).append(None)
        return readers

    def replaced(self, mapping: Mapping[Tensor, Tensor]) -> Graph:
        """Return the graph with the same inputs whose results are those that `mapping` gives for these."""
        outputs = [mapping.get(tensor, tensor) for tensor in self.outputs]
        return Graph(self.inputs, outputs, {index: mapping.get(new, new) for index, new in self.updates.items()})

    def rewritten(self, rewrite: Rewrite) -> Graph:
        """Return the graph after offering each node, in order, to `rewrite`."""
        mapping: dict[Tensor, Tensor] = {}
        rebuild(self.nodes, mapping, rewrite)
        return self.replaced(mapping) if mapping else self

    def inline(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Repeat this graph's nodes on `arguments` and return its `results`. Seeds left out are drawn afresh."""
        seeds = [Seed(tensor.spec)() for tensor in self.inputs[len(arguments) :]]
        mapping = dict(zip(self.inputs, (*arguments, *seeds), strict=True))
        rebuild(self.nodes, mapping)
        return [mapping.get(tensor, tensor) for tensor in self.results]


def trace(function: Callable[..., Tensor | Sequence[Tensor]], specs: Iterable[Spec]) -> Graph:
    """Return the graph that `function` builds on arguments with `specs`."""
    inputs = [placeholder(*spec) for spec in specs]
    outputs = function(*inputs)
    return Graph(inputs, [outputs] if isinstance(outputs, Tensor) else outputs)
