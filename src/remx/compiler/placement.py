"""Give every tensor a view of some block of memory, and turn the graph into actions on those views.

Moving elements by a rule costs nothing where strides can say it. A concatenation costs nothing where its parts can be
written in place, and neither does an output.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from math import prod
from typing import NamedTuple

import numpy as np

from remx.backends.cpu.kernels.loops.domain import runs_of
from remx.backends.cpu.kernels.loops.primitive import Loop
from remx.backends.cpu.native import Layout, Native, View
from remx.backends.cpu.steps import Address
from remx.compiler.immediate import view_of
from remx.core import Buffer, Graph, Shape, Tensor
from remx.core.movement import Broadcast, Concat, Overlay, Region, Reshape, Slice, Transpose
from remx.core.shapes import dense_strides, inverse_permutation, with_extent
from remx.core.tensor import Node

ARENA = 1
FIRST_INPUT = 2
"""A call's regions are: absolute addresses, the arena, the inputs, the outputs. Higher numbers are temporary blocks."""

VIEWS = (Reshape, Transpose, Slice, Broadcast)


class Action(NamedTuple):
    """A node to run, or with None a copy."""

    node: Node | None
    inputs: Sequence[View]
    outputs: Sequence[View]
    label: str

    @property
    def on_host(self) -> bool:
        """Whether NumPy runs it."""
        return self.node is not None and not isinstance(self.node.primitive, Native)


def schedule(graph: Graph, known: Mapping[Tensor, Buffer]) -> list[Node]:
    """Order the nodes so that values die young: shallow results first, and side inputs just before their use."""
    depths: dict[Node, int] = {}
    for node in graph.nodes:
        depths[node] = 1 + max([depths.get(x.node, 0) for x in node.inputs if x not in known], default=0)

    def by_depth(tensors: Sequence[Tensor], reverse: bool) -> list[Node]:
        nodes = [x.node for x in tensors if x not in known and x.node in depths]
        return sorted(nodes, key=depths.__getitem__, reverse=reverse)[::-1]

    order: dict[Node, None] = {}
    stack = [(node, False) for node in by_depth(graph.results, False)]
    while stack:
        node, ready = stack.pop()
        if ready:
            order[node] = None
        elif node not in order:
            stack += [(node, True), *((producer, False) for producer in by_depth(node.inputs, True))]
    return list(order)


def _sliced(view: View, region: Region) -> View:
    offset = sum([part.start * stride for part, stride in zip(region, view.strides, strict=True) if part])
    strides = tuple([part.step * stride for part, stride in zip(region, view.strides, strict=True)])
    return View(view.at(offset), tuple(map(len, region)), strides, view.dtype)


def _transposed(view: View, axes: Sequence[int]) -> View:
    return view._replace(shape=tuple([view.shape[i] for i in axes]), strides=tuple([view.strides[i] for i in axes]))


def _reshaped(view: View, shape: Shape) -> View | None:
    """Return the same elements in another shape, if strides can say it."""
    size = prod(shape)
    runs, strides, cut = runs_of(view.shape, view.strides, view.shape, size), [], 1
    for extent in reversed(shape):
        start, stride = next(run for run in reversed(runs) if run[0] <= cut)
        if cut % start or any(cut < other < cut * extent for other, _ in runs):
            return None
        strides.append(stride * (cut // start))
        cut *= extent
    return view._replace(shape=shape, strides=tuple(reversed(strides)))


def _moved(node: Node, view: View) -> View | None:
    primitive, shape = node.primitive, node.outputs[0].shape
    if isinstance(primitive, Transpose):
        return _transposed(view, primitive.axes)
    if isinstance(primitive, Slice):
        return _sliced(view, primitive.region)
    if isinstance(primitive, Broadcast):
        kept = [stride if extent > 1 else 0 for extent, stride in zip(view.shape, view.strides, strict=True)]
        return view._replace(shape=shape, strides=(0,) * (len(shape) - len(kept)) + tuple(kept))
    return _reshaped(view, shape)


def _parts(node: Node, whole: View) -> list[View]:
    """Return where each input of a concatenation or an overlay lies in its output."""
    if isinstance(node.primitive, Overlay):
        return [whole, _sliced(whole, node.primitive.region)]
    assert isinstance(node.primitive, Concat)
    axis, start, parts = node.primitive.axis, 0, []
    for part in node.inputs:
        shape = with_extent(whole.shape, axis, part.shape[axis])
        parts.append(whole._replace(address=whole.at(start * whole.strides[axis]), shape=shape))
        start += part.shape[axis]
    return parts


class Placement:
    """The actions that compute a graph, in order."""

    def __init__(self, graph: Graph, known: Mapping[Tensor, Buffer], free_inputs: Sequence[Tensor]) -> None:
        self.actions: list[Action] = []
        self.first_block = FIRST_INPUT + len(free_inputs) + len(graph.outputs)
        self.block_sizes: list[int] = []
        self.constants: dict[View, Buffer] = {}
        """The fixed arrays, by the views that address them."""
        self._graph, self._known, self._consumers = graph, known, graph.consumers()
        self._nodes = schedule(graph, known)
        self._views = {x: self._dense(x, region) for region, x in enumerate(free_inputs, FIRST_INPUT)}
        self._views |= {x: self._constant(buffer) for x, buffer in known.items()}
        self._homes: dict[Tensor, View] = {}
        self._copies: dict[Tensor, View] = {}

        outputs = [self._dense(x, region) for region, x in enumerate(graph.outputs, FIRST_INPUT + len(free_inputs))]
        targets = [self._views[graph.inputs[position]] for position in graph.updates]
        for tensor, view in zip(graph.outputs, outputs, strict=True):
            self._offer(tensor, view)
        self._offer_updates(targets)
        for node in reversed(self._nodes):
            self._choose_homes(node)
        unwritten = defaultdict[Node, list[tuple[Tensor, View]]](list)
        for tensor, view in zip(graph.outputs, outputs, strict=True):
            unwritten[tensor.node].append((tensor, view))
        for node in self._nodes:
            self._place(node)
            # An output is copied while it is still in a cache, which also frees its block for the next.
            for tensor, view in unwritten.pop(node, ()):
                self._copy(self._views[tensor], view, node.label)
        for tensor, view in chain.from_iterable(unwritten.values()):
            self._copy(self._views[tensor], view, tensor.node.label)

        # A new value that is a view of an input is set aside, as that input may be overwritten before it is read.
        written = {view.address.region for view in targets}
        sources = [
            self._densified(x) if (view := self._views[x]) != target and view.address.region in written else view
            for x, target in zip(graph.updates.values(), targets, strict=True)
        ]
        for source, target, tensor in zip(sources, targets, graph.updates.values(), strict=True):
            self._copy(source, target, tensor.node.label)

    def _dense(self, tensor: Tensor, region: int | None = None) -> View:
        if region is None:
            region = self.first_block + len(self.block_sizes)
            self.block_sizes.append(tensor.size * tensor.dtype.itemsize)
        return View(Address(region), tensor.shape, dense_strides(tensor.shape), tensor.dtype)

    def _constant(self, buffer: Buffer) -> View:
        view = view_of(buffer)
        self.constants[view] = buffer
        return view

    def _offer(self, tensor: Tensor, view: View) -> None:
        """Have `tensor` computed straight into `view`, if whatever makes it can do that."""
        while tensor not in self._views and tensor not in self._homes and tensor.size:
            node, inner = tensor.node, None
            if not isinstance(node.primitive, VIEWS):
                position = node.outputs.index(tensor)
                if not isinstance(node.primitive, Native) or view.has(node.primitive.output_layout(position)):
                    self._homes[tensor] = view
            elif isinstance(node.primitive, Reshape):
                inner = _reshaped(view, node.inputs[0].shape)
            elif isinstance(node.primitive, Transpose):
                inner = _transposed(view, inverse_permutation(node.primitive.axes))
            if inner is None or not inner.has(Layout.LINES):
                return
            if not inner.has(Layout.ROWS) and len(self._consumers[node.inputs[0]]) > 1:
                return
            tensor, view = node.inputs[0], inner

    def _offer_updates(self, targets: Sequence[View]) -> None:
        """A loop may overwrite an input as it goes if it is the last to read it, and nothing can fail afterwards."""
        positions = {node: position for position, node in enumerate(self._nodes)}
        natives = (Native, Concat, Overlay, *VIEWS)
        last_on_host = max([i for node, i in positions.items() if not isinstance(node.primitive, natives)], default=-1)
        for (position, new), target in zip(self._graph.updates.items(), targets, strict=True):
            node, old = new.node, self._graph.inputs[position]
            if not isinstance(loop := node.primitive, Loop) or not loop.is_pointwise or new in self._known:
                continue
            readers = self._consumers.get(old, ())
            earlier = [
                reader is not None and isinstance(reader.primitive, Native) and positions[reader] <= positions[node]
                for reader in readers
            ]
            if all(earlier) and positions[node] > last_on_host:
                self._offer(new, target)

    def _choose_homes(self, node: Node) -> None:
        primitive, output = node.primitive, node.outputs[0]
        if isinstance(primitive, Concat | Overlay):
            whole = self._homes.get(output) or self._homes.setdefault(output, self._dense(output))
            if isinstance(primitive, Concat):
                for part, view in zip(node.inputs, _parts(node, whole), strict=True):
                    self._offer(part, view)
            elif self._is_private(node.inputs[0]):
                self._offer(node.inputs[0], whole)
        elif isinstance(primitive, Reshape) and isinstance(node.inputs[0].node.primitive, Transpose):
            self._offer(node.inputs[0], self._dense(node.inputs[0]))

    def _is_private(self, tensor: Tensor) -> bool:
        """Say whether no other tensor can share the memory of this one, which has a single reader."""
        return len(self._consumers[tensor]) == 1 and not isinstance(tensor.node.primitive, (Concat, *VIEWS))

    def _place(self, node: Node) -> None:
        primitive, views = node.primitive, [self._views[x] for x in node.inputs]
        if isinstance(primitive, VIEWS):
            view = _moved(node, views[0]) or _moved(node, self._densified(node.inputs[0]))
            assert view is not None
            self._views[node.outputs[0]] = view
            return
        outputs = [self._homes.get(output) or self._dense(output) for output in node.outputs]
        self._views.update(zip(node.outputs, outputs, strict=True))
        if isinstance(primitive, Concat | Overlay):
            for source, target in zip(views, _parts(node, outputs[0]), strict=True):
                self._copy(source, target, node.label)
            return
        if isinstance(primitive, Native):
            for position in primitive.misfits(views):
                views[position] = self._densified(node.inputs[position])
        self.actions.append(Action(node, views, outputs, node.label))

    def _densified(self, tensor: Tensor) -> View:
        if tensor not in self._copies:
            if tensor in self._known:
                self._copies[tensor] = self._constant(np.array(self._known[tensor], order="C"))
            else:
                self._copies[tensor] = self._dense(tensor)
                self._copy(self._views[tensor], self._copies[tensor], tensor.node.label)
        return self._copies[tensor]

    def _copy(self, source: View, target: View, label: str) -> None:
        moving = zip(source.shape, source.strides, target.strides, strict=True)
        if 0 not in source.shape and (source.address != target.address or any(n > 1 and a != b for n, a, b in moving)):
            self.actions.append(Action(None, [source], [target], label))
