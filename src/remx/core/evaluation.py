"""Run a graph on NumPy. This is the plain evaluation that every compiled kernel is tested against."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import Context
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from remx.core.composite import expand
from remx.core.elementwise import Elementwise
from remx.core.graph import Graph
from remx.core.host import HostCall
from remx.core.movement import Reshape
from remx.core.sources import Constant, Input
from remx.core.tensor import Buffer, Node, Tensor

_MOST_KNOWN = 1 << 16
_SHORT_ROW, _MANY_ROWS = 4, 512

quiet = Context()
"""Overflow and invalid values are results, not warnings. ``quiet.copy().run`` costs a tenth of ``np.errstate``."""
quiet.run(np.seterr, all="ignore")


def function_of(node: Node) -> Callable[..., Any]:
    """Return the NumPy function that evaluates `node`, with as little Python around it as there can be."""
    primitive = node.primitive
    return primitive.function_for(node.inputs[-1].dtype) if isinstance(primitive, Elementwise) else primitive.evaluate


class _Instruction(NamedTuple):
    function: Callable[..., Any]
    fetch: Callable[[list[Any]], Sequence[Any]]
    """Picks the arguments from the values."""
    target: int | slice
    last_uses: list[int]
    arguments: list[int]


def _fetcher(slots: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    return itemgetter(*slots) if len(slots) > 1 else itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


def _known_value(node: Node, known: Mapping[Tensor, Buffer]) -> Any:
    """The value of a constant, or of a small tensor that is computed from constants alone."""
    if isinstance(node.primitive, Constant):
        return node.primitive.value
    if node.several or isinstance(node.primitive, HostCall) or not all(map(known.__contains__, node.inputs)):
        return None
    if node.outputs[0].size > _MOST_KNOWN:
        return None
    return quiet.copy().run(function_of(node), *map(known.__getitem__, node.inputs))


class Evaluator:
    """A graph as a Python function of buffers. Its outputs are row-major and share memory with nothing."""

    def __init__(self, graph: Graph) -> None:
        graph = graph.rewritten(expand)
        slots = {tensor: slot for slot, tensor in enumerate(graph.inputs)}
        self._constants: list[Any] = []
        self._instructions: list[_Instruction] = []
        known: dict[Tensor, Buffer] = {}
        for node in graph.nodes:
            first = len(graph.inputs) + len(self._constants)
            slots.update({output: slot for slot, output in enumerate(node.outputs, first)})
            if (value := _known_value(node, known)) is not None:
                self._constants.append(known.setdefault(node.outputs[0], value))
                continue
            self._constants += [None] * len(node.outputs)
            target = slice(first, first + len(node.outputs)) if node.several else first
            arguments = [slots[x] for x in node.inputs]
            self._instructions.append(_Instruction(function_of(node), _fetcher(arguments), target, [], arguments))

        needed_later = {slots[tensor] for tensor in (*graph.results, *graph.inputs)}  # the caller holds the inputs
        for instruction in reversed(self._instructions):
            instruction.last_uses.extend(set(instruction.arguments) - needed_later)
            needed_later.update(instruction.arguments)
        for slot in {slots[tensor] for tensor in known} - needed_later:
            self._constants[slot - len(graph.inputs)] = None

        owned = set(known)
        self._results = [(slots[tensor], not _claim_memory(tensor, graph, owned)) for tensor in graph.results]
        self._updated = list(reversed(graph.updates))

    def __call__(self, *buffers: Buffer) -> list[Buffer]:
        return quiet.copy().run(self._run, buffers)

    def _run(self, buffers: Sequence[Buffer]) -> list[Buffer]:
        values = [*buffers, *self._constants]
        for function, fetch, target, last_uses, _ in self._instructions:
            values[target] = function(*fetch(values))
            for slot in last_uses:
                values[slot] = None
        results = []
        for slot, shared in self._results:
            value = values[slot]
            if isinstance(value, np.generic):
                value = np.array(value)
            results.append(_gathered(value) if not value.flags.c_contiguous else value.copy() if shared else value)
        for position in self._updated:
            buffers[position][...] = results.pop()
        return results


def _gathered(view: Buffer) -> Buffer:
    """A row-major copy. NumPy is slow to start a row, so very short ones are copied by column."""
    if view.shape[-1] > _SHORT_ROW or view.size < _MANY_ROWS * view.shape[-1]:
        return view.copy()
    copy = np.empty(view.shape, view.dtype)
    for column in range(view.shape[-1]):
        copy[..., column] = view[..., column]
    return copy


def _claim_memory(tensor: Tensor, graph: Graph, owned: set[Tensor]) -> bool:
    """Say whether `tensor` is all of a new array that no earlier result has taken."""
    while isinstance(tensor.node.primitive, Reshape) and tensor not in graph.inputs:
        tensor = tensor.node.inputs[0]
    primitive = tensor.node.primitive
    if primitive.aliases or isinstance(primitive, Input | Constant) or tensor in owned or tensor in graph.inputs:
        return False
    owned.add(tensor)
    return True


def evaluate(*tensors: Tensor) -> list[Buffer]:
    """Compute tensors that depend on constants alone."""
    return Evaluator(Graph([], tensors))()
