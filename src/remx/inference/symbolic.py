"""An MXNet symbol with its weights, as a network."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

import numpy as np

import remx
from remx import core
from remx.compiler import Options
from remx.context import cpu
from remx.core import Buffer, DType, Graph, Shape, Spec
from remx.errors import GraphError, ShapeError
from remx.inference.network import Foresight, LayerName, Lowered, Network
from remx.lazy import cached_property
from remx.symbol import Symbol
from remx.symbol.calls import OperatorCall
from remx.symbol.graph import Entry, Node, is_complete, is_weight_name
from remx.symbol.inference import Inferred, infer, infer_types
from remx.symbol.lowering import build, close_calls

if TYPE_CHECKING:
    from remx.ndarray import NDArray
    from remx.symbol import CachedGraph


def listed(names: Sequence[str]) -> str:
    """Join names for a message, up to a few."""
    return ", ".join(names[:8]) + f" and {len(names) - 8} more" * (len(names) > 8)


class SymbolNetwork(Network):
    """Variables that have no weight are inputs. `source` says where the weights come from."""

    takes_sparse = True

    def __init__(self, symbol: Symbol, weights: Mapping[str, Buffer], name: str, source: str) -> None:
        self.symbol, self.name, self._source = symbol, name, source
        self._graph = graph = symbol._graph
        self.weights = {node.name: weights[node.name] for node in graph.variables if node.name in weights}
        self.output_names = graph.output_names
        self._free = [node for node in graph.variables if node.name not in weights]
        self._check_weights()
        self.label_names = list(dict.fromkeys(node.name for node in self._free if self._is_label(node)))
        self.input_names = list(dict.fromkeys(node.name for node in self._free if node.name not in self.label_names))
        self._variants: dict[Options, CachedGraph] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return SymbolNetwork, (self.symbol, self.weights, self.name, self._source)

    def _readers(self, variable: Node) -> list[tuple[Any, str]]:
        """Each call that reads a variable, with the name of its input."""
        calls = ((node, node.call) for node in dict.fromkeys(self._graph.touching[Entry(variable)]) if node.call)
        pairs = ((call, zip(call.input_names, node.inputs, strict=True)) for node, call in calls)
        return [(call, role) for call, inputs in pairs for role, entry in inputs if entry.node is variable]

    def _check_weights(self) -> None:
        state = self._graph.state
        if missing := [node.name for node in self._free if node in state or self._is_weight(node)]:
            raise GraphError(f"{self.name} needs weights that {self._source} does not have: {listed(missing)}")

    def _is_weight(self, node: Node) -> bool:
        """Whether it is named like a weight and read like one: an input may well be called "sample_weight"."""
        readers = self._graph.touching[Entry(node)] if is_weight_name(node.name) else []
        return any(isinstance(reader.call, OperatorCall) and reader.call.operator.shapes for reader in readers)

    def _is_label(self, variable: Node) -> bool:
        """Whether it is called a label, or read as one, and some output's value does not depend on it."""
        if "label" not in variable.name.lower() and all(role != "label" for _, role in self._readers(variable)):
            return False
        dependent = {variable}
        for node, call in self._graph.calls:
            inputs = zip(call.input_names, node.inputs, strict=True)
            if any(entry.node in dependent and role != "label" for role, entry in inputs):
                dependent.add(node)
        return not all(head.node in dependent for head in self._graph.heads)

    @cached_property
    def _weight_specs(self) -> dict[Entry, Spec]:
        held = ((node, self.weights.get(node.name)) for node in self._graph.variables)
        return {Entry(node): Spec(value.shape, value.dtype) for node, value in held if value is not None}

    @cached_property
    def _dtypes(self) -> dict[str, DType | None]:
        """The type of each input, or None where its readers take integers as they come."""
        known = infer_types(self._graph, {entry: spec.dtype for entry, spec in self._weight_specs.items()})

        def open_minded(call: Any) -> bool:
            return isinstance(call, OperatorCall) and bool(call.operator.dtypes or call.op.startswith("_image_"))

        def fallback(node: Node) -> DType | None:
            return None if all(open_minded(call) for call, _ in self._readers(node)) else core.float32

        return {node.name: known[Entry(node)] if Entry(node) in known else fallback(node) for node in self._free}

    def input_dtype(self, name: str, given: DType) -> DType:
        if (dtype := self._dtypes[name]) is not None:
            return dtype
        return core.as_dtype(given.name) if given.kind in "iu" else core.float32

    def declared_shapes(self) -> dict[str, Any]:
        return {node.name: node.declared_shape for node in self._free if is_complete(node.declared_shape)}

    def label_specs(self, specs: Mapping[str, Spec]) -> dict[str, Spec]:
        variables = self._variable_specs(specs)
        return {node.name: variables[Entry(node)] for node in self._free if node.name not in specs}

    def layer_names(self) -> list[LayerName]:
        calls = list(self._graph.calls)
        for _, call in calls:
            calls.extend(nested for body in call.subgraphs if not call.static for nested in body.calls)
        return [LayerName(node.name, node.name, call.op, call.static or bool(call.subgraphs)) for node, call in calls]

    def layer_chains(self) -> list[list[str]]:
        nodes = [node for node, _ in self._graph.calls]
        order = remx.dag.Graph.from_names(([entry.node for entry in node.inputs], [node]) for node in nodes)
        return [[nodes[step].name for step in chain] for chain in order.chains().values()]

    def _variable_specs(self, specs: Mapping[str, Spec]) -> dict[Entry, Spec]:
        """Return a spec for every variable, inferring those of the labels that were left out."""
        known = self._weight_specs | {Entry(node): specs[node.name] for node in self._free if node.name in specs}
        if missing := [Entry(node) for node in self._free if node.name not in specs]:
            # A shape that the file gives for a label is that of the training batch, so it is overruled.
            shapes: dict[Entry, Any] = dict.fromkeys(missing) | {entry: spec.shape for entry, spec in known.items()}
            dtypes = {entry: spec.dtype for entry, spec in known.items()}
            found = infer(self._graph, shapes, dtypes)
            if untold := [entry for entry in missing if found.spec(entry) is None]:
                first: Shape = next((spec.shape for spec in specs.values()), ())
                found = self._guess_labels(untold, first, shapes, dtypes)
            known |= {entry: Spec(cast(Shape, found.shapes[entry]), found.dtypes[entry]) for entry in missing}
        return {entry: known[entry] for entry in map(Entry, self._graph.variables)}

    def _guess_labels(self, labels: Sequence[Entry], first: Shape, shapes: Any, dtypes: Any) -> Inferred:
        """Any shape that fits will do: one token for each sample, one for each input token, or one box."""
        for shape in (*first[:1], 1), first:
            with suppress(ShapeError):
                return infer(self._graph, shapes | dict.fromkeys(labels, shape), dtypes)
        return infer(self._graph, shapes | dict.fromkeys(labels, (*first[:1], 1, 5)), dtypes)

    def lower(self, specs: Mapping[str, Spec]) -> Lowered | None:
        return self.lower_whole(specs, Foresight()) if all(call.static for _, call in self._graph.calls) else None

    def lower_whole(self, specs: Mapping[str, Spec], foresight: Foresight) -> Lowered:
        tensors = {name: core.placeholder(value.shape, value.dtype) for name, value in self.weights.items()}
        tensors |= {name: core.placeholder(*spec) for name, spec in specs.items()}
        try:
            variables = self._variable_specs(specs)
            values = {
                entry: tensors[entry.node.name] if entry.node.name in tensors else core.full(spec.shape, 0, spec.dtype)
                for entry, spec in variables.items()
            }
            build(self._graph.calls, values, False, close_calls(self._graph, variables.values()))
        except ShapeError as error:
            given = " and ".join(f"{name} of shape {spec.shape}" for name, spec in specs.items())
            raise ShapeError(f"{self.name}, with the weights in {self._source}, cannot take {given}: {error}") from None
        graph = Graph(list(tensors.values()), [values[head] for head in self._graph.heads])
        return Lowered(graph, list(self.weights.values()))

    @cached_property
    def _weight_arrays(self) -> dict[str, NDArray]:
        return {name: remx.ndarray.NDArray(value, cpu()) for name, value in self.weights.items()}

    def interpret(self, specs: Mapping[str, Spec], options: Options) -> Callable[..., list[Buffer]]:
        from remx.ndarray import NDArray  # most networks are lowered, and need no arrays
        from remx.ndarray.gradients import Modes
        from remx.symbol import CachedGraph

        if options not in self._variants:
            self._variants[options] = CachedGraph(self._graph, self.weights, options)
        cached, variables = self._variants[options], self._variable_specs(specs)
        absent = {entry.name: spec for entry, spec in variables.items() if entry.name not in (*specs, *self.weights)}
        constant = self._weight_arrays | {name: NDArray(np.zeros(*spec), cpu()) for name, spec in absent.items()}

        def run(*inputs: Buffer | NDArray) -> list[Buffer]:
            given = [x if isinstance(x, NDArray) else NDArray(x.copy(), cpu()) for x in inputs]
            arrays = constant | dict(zip(specs, given, strict=True))
            with Modes(False, False):
                return [output.asnumpy() for output in cached([arrays[name] for name in cached.input_names])]

        return run
