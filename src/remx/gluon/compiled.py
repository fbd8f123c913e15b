"""The call path of a hybridized block: from nested arguments to a compiled graph, and back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

from remx import ndarray as nd
from remx.compiler import Options
from remx.context import Context
from remx.errors import GraphError, ParameterError
from remx.gluon.nesting import layout_of, leaves, regroup_present
from remx.gluon.parameter import Parameter
from remx.gluon.parameter.values import allocations
from remx.gluon.utils import is_numpy
from remx.ndarray.base import Array
from remx.symbol import CachedGraph
from remx.symbol.lowering import marked_options


def _trimmed(layout: list[Any]) -> list[Any]:
    """Nones at the end are the same as arguments left out."""
    layout = list(layout)
    while layout and layout[-1] == -1:
        layout.pop()
    return layout


class CompiledBlock:
    """Runs the traced graph of a block. It is given the block at each call, so that the two form no cycle."""

    def __init__(self, block: Any) -> None:
        variables, output = block._cached_graph
        names, known = output.list_inputs(), block._parameters_by_name()
        positions = {variable.name: position for position, variable in enumerate(variables)}
        if unbound := [name for name in names if name not in positions and name not in known]:
            raise GraphError(f"{block.name}: {unbound[0]!r} is neither an input nor a parameter of the block")
        weights = [name for name in names if name not in positions]
        options = Options(block._precision) if block._precision else marked_options(output._graph) or Options()
        self._graph = CachedGraph(output, weights, replace(options, always_compile=block._static_shape))
        self._parameters = [None if name in positions else known[name] for name in names]
        self._slots = [(slot, positions[name]) for slot, name in enumerate(names) if name in positions]
        """For each input that the graph uses, its place among the graph's inputs and among the block's."""
        self._stable = all(type(known[name]).data is Parameter.data for name in weights)
        """Whether `data` always gives the same array; a subclass may compute it."""
        self._values: tuple[int, Context | None, list[Any]] = (-1, None, [])
        self._kind = import_module("remx.numpy").ndarray if is_numpy(output) else nd.NDArray

    @staticmethod
    def checked_inputs(block: Any, args: Sequence[Any]) -> list[Any]:
        """Return the arrays in `args`, which must be nested as they were when the block was traced."""
        layout: Any = layout_of(args, "input")
        if _trimmed(layout) != _trimmed(block._in_format):
            raise ParameterError(
                f"{block.name} was traced for arguments nested as {block._in_format}, but these are {layout}"
                " (0 is an array and -1 is None); call hybridize() again to trace it anew"
            )
        arrays = [value for value in leaves(args) if value is not None]
        if not all(isinstance(array, Array) for array in arrays):
            raise ParameterError(f"{block.name}: the inputs must be arrays or symbols, but not both")
        if len(devices := {array._context.device_id for array in arrays}) > 1:
            raise ParameterError(f"{block.name}: the inputs are on {len(devices)} devices; copy them to one")
        return arrays

    def __call__(self, block: Any, args: Sequence[Any], context: Context) -> Any:
        if [0 if getattr(x, "_context", None) is context else -2 for x in args] != block._in_format:
            args = self.checked_inputs(block, args)
        count, device, values = self._values
        if count != allocations.count or device is not context or not self._stable:
            block._finish_initialization(args, [each for each in self._parameters if each is not None])
            values = [each and each.data(context) for each in self._parameters]
            self._values = allocations.count, context, values
        inputs = values.copy()
        for slot, position in self._slots:
            inputs[slot] = args[position]
        outputs = self._graph(inputs, self._kind, block._observer, context)
        if block._out_format == 0:
            return outputs[0]
        return regroup_present(outputs, block._out_format)
