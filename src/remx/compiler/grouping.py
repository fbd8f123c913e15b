"""Decide which elementwise nodes and reductions share a loop.

Nodes are visited from the outputs back. Each has a *height*: the number of kernels that must run after it. A node joins
the groups of its earliest consumers if it can, and otherwise starts a group one higher. Every edge between groups then
loses height, so no grouping makes a cycle, and no search is needed to know it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import prod

from remx.backends.cpu.isa import host
from remx.backends.cpu.kernels.expression import cost_of, has_type, is_expressible
from remx.backends.cpu.kernels.loops.domain import cuts_of, nests, runs_of
from remx.compiler.rewriting import Fixed
from remx.core import Graph, Shape, Tensor
from remx.core.movement import Reshape
from remx.core.reductions import Reduce
from remx.core.shapes import dense_strides
from remx.core.sources import Iota
from remx.core.tensor import Node

_MOST_NODES = 48
_MOST_COPIES = 3
_MOST_MOVED = 12
_LONGEST_ROW = 1 << 16
"""A longer reduction is split among tasks, and so cannot be used inside its own kernel."""


@dataclass(eq=False)
class Group:
    height: int
    size: int
    row: int
    cuts: set[int]
    nodes: list[Node] = field(default_factory=list)
    merged_into: Group | None = None

    def root(self) -> Group:
        group = self
        while group.merged_into is not None:
            group = group.merged_into
        return group


def source_of(tensor: Tensor) -> Tensor:
    """Look through reshapes, which mean nothing to a loop."""
    while type(tensor.node.primitive) is Reshape:
        tensor = tensor.node.inputs[0]
    return tensor


def row_of(node: Node) -> int:
    """Return the length of the rows that a reduction folds, or 0 if its axes are not the last ones or too long."""
    (x,), (y,) = node.inputs, node.outputs
    row = x.size // y.size
    return row if 1 < row <= _LONGEST_ROW and _is_constant_along(y.shape, x.shape, row) else 0


def _is_constant_along(shape: Shape, frame: Shape, row: int) -> bool:
    size = prod(frame)
    return runs_of(shape, dense_strides(shape), frame, size) == ([(1, 0)] if size == row else [(1, 0), (row, 1)])


class Grouping:
    def __init__(self, graph: Graph, fixed: Fixed) -> None:
        self.nodes = [node for node in graph.nodes if type(node.primitive) is not Reshape]
        self.domains: dict[Node, tuple[int, int]] = {}
        """For each node that can be fused, the size of its domain, and the row if it has one value for each."""
        self.readers: dict[Tensor, list[tuple[Node | None, Tensor]]] = {}
        self.heights: dict[Node | None, int] = {None: -1}
        self._owners: dict[Node | None, list[Group]] = {}
        isa = host()
        for node in self.nodes:
            for tensor in node.inputs:
                self.readers.setdefault(source_of(tensor), []).append((node, tensor))
            y = node.outputs[0]
            if y in fixed or not all(x.size for x in node.inputs):
                continue
            if is_expressible(node, isa):
                inherited = [self.domains.get(source_of(x).node, (0, 0)) for x in node.inputs if x.size == y.size]
                self.domains[node] = next((domain for domain in inherited if domain[1]), (y.size, 0))
            elif isinstance(node.primitive, Iota) and has_type(y.dtype, isa):
                self.domains[node] = y.size, 0
            elif isinstance(node.primitive, Reduce) and y.dtype.kind in "fiu" and y.dtype.char != "e":
                self.domains[node] = node.inputs[0].size, row_of(node)
        for tensor in graph.results:
            self.readers.setdefault(source_of(tensor), []).append((None, tensor))
        for node in reversed(self.nodes):
            self._place(node)
        for node in self.nodes:
            if node not in self.domains or self.domains[node][1]:
                continue
            if isinstance(node.primitive, Reduce) or self._is_side_result(node):
                self._share_a_pass(*self.owners(node))

    def owners(self, node: Node | None) -> list[Group]:
        """Return the groups that compute `node`."""
        return list(dict.fromkeys([group.root() for group in self._owners.get(node, ())]))

    def _edges(self, node: Node) -> Iterator[tuple[int, Group | None]]:
        """For each use of `node`, the least height that it leaves the node, and the group that could absorb it."""
        for output in node.outputs:
            for reader, seen in self.readers.get(output, ()):
                if reader is None or reader not in self._owners:
                    yield self.heights[reader] + 1, None
                    continue
                absorbs = node in self.domains and self._absorbs(reader, node, seen)
                for group in self.owners(reader):
                    yield (group.height, group) if absorbs else (group.height + 1, None)

    def _absorbs(self, reader: Node, node: Node, seen: Tensor) -> bool:
        (size, row), (reader_size, reader_row) = self.domains[node], self.domains[reader]
        if size != reader_size or (isinstance(node.primitive, Reduce) and not row):
            return False
        if isinstance(reader.primitive, Reduce):
            return not row
        if reader_row:
            return row == reader_row and seen.size == reader.outputs[0].size
        return _is_constant_along(seen.shape, reader.outputs[0].shape, row) if row else True

    def _place(self, node: Node) -> None:
        edges = list(self._edges(node))
        height = max([height for height, _ in edges], default=0)
        if node not in self.domains:
            self.heights[node] = height
            return
        size, row = self.domains[node]
        if isinstance(node.primitive, Reduce):
            cuts = cuts_of(node.outputs[0].shape, node.inputs[0].shape, size)
        else:
            frame = node.outputs[0].shape
            cuts = {cut for x in node.inputs if 1 < x.size < prod(frame) for cut in cuts_of(x.shape, frame, size)}
        own = Group(height, size, row, cuts, [node])
        groups = list(dict.fromkeys([group for _, group in edges if group is not None]))
        earliest = [group for group in groups if group.height == height]
        if len(groups) > len(earliest) and self._is_worth_repeating(node, edges, groups):
            if all(self._can_merge([own, group]) for group in groups):
                self._owners[node] = [self._merge([group, Group(0, size, row, cuts, [node])]) for group in groups]
                return
        if not self._can_merge([own, *earliest]):
            own.height, earliest = height + 1, []
        self._owners[node] = [self._merge([*earliest, own])]

    def _is_side_result(self, node: Node) -> bool:
        """Whether `node` is only returned, and left to the end would keep the values of an earlier loop waiting."""
        if any(reader is not None for reader, _ in self.readers[node.outputs[0]]):
            return False
        (group,) = self.owners(node)
        makers = [other for _, _, x in self._uses(group) if x.size == group.size for other in self.owners(x.node)]
        return any(other.height > group.height for other in makers)

    def _share_a_pass(self, group: Group) -> None:
        """Move a group up into an earlier one that already has its input at hand, such as another sum of it."""
        uses = self._uses(group)
        large = [x for _, _, x in uses if x.size == group.size]
        near = [node for x in large for node in (x.node, *(reader for reader, _ in self.readers[x][:_MOST_MOVED]))]
        for other in dict.fromkeys([each for node in near for each in self.owners(node)]):
            if other is group or other.size != group.size or other.height < group.height:
                continue
            inside = [use for use in uses if other in self.owners(use[2].node)]
            if self._can_merge([other, group]) and all(self._absorbs(by, x.node, seen) for by, seen, x in inside):
                if self._raise_above(other, [use[2].node for use in uses if use not in inside]):
                    self._merge([other, group])
                    return

    def _uses(self, unit: Node | Group) -> list[tuple[Node, Tensor, Tensor]]:
        """Each value that `unit` takes from outside: its reader, the tensor as read, and the tensor as made."""
        members = dict.fromkeys(unit.nodes if isinstance(unit, Group) else [unit])
        uses = [(node, seen, source_of(seen)) for node in members for seen in node.inputs]
        return [use for use in uses if use[2].node not in members]

    def _raise_above(self, group: Group, nodes: Sequence[Node]) -> bool:
        """Have `nodes` run before `group`, unless they depend on it or that would move too much."""
        raised: dict[Node | Group, int] = {}
        pending = [(node, group.height + 1) for node in nodes]
        while pending:
            node, height = pending.pop()
            unit: Node | Group = next(iter(self.owners(node)), node)
            if unit is group or len(raised) > _MOST_MOVED:
                return False
            if raised.get(unit, unit.height if isinstance(unit, Group) else self.heights.get(node, height)) < height:
                raised[unit] = height
                pending += [(x.node, height + 1) for _, _, x in self._uses(unit)]
        for unit, height in raised.items():
            if isinstance(unit, Group):
                unit.height = height
            else:
                self.heights[unit] = height
        return True

    def _is_worth_repeating(self, node: Node, edges: Sequence[tuple[int, Group | None]], groups: list[Group]) -> bool:
        """Cheap work on one large tensor: reading that again costs less than writing the result."""
        if isinstance(node.primitive, Reduce) or len(groups) > _MOST_COPIES or any(group is None for _, group in edges):
            return False
        large = {x for x in node.inputs if x.size == node.outputs[0].size}
        return len(large) <= 1 and cost_of(getattr(node.primitive, "name", "")) <= 2

    def _can_merge(self, groups: Sequence[Group]) -> bool:
        if len(groups) == 1:
            return True
        rows = {group.row for group in groups} - {0}
        if len(rows) > 1 or sum([len(group.nodes) for group in groups]) > _MOST_NODES:
            return False
        return nests({cut for group in groups for cut in group.cuts}, *rows)

    def _merge(self, groups: Sequence[Group]) -> Group:
        first, *others = groups
        for other in others:
            first.row, first.cuts, other.merged_into = first.row or other.row, first.cuts | other.cuts, first
            first.nodes += other.nodes
        return first
