"""Run a graph on arrays. Executors, hybridized blocks and the bodies of loops all go through `CachedGraph`.

Most graphs are one program. A node that cannot be part of one (a loop, an operator written in Python, a shape that
depends on data) runs between the programs before and after it, and autograd's tape joins their gradients.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from itertools import groupby
from typing import Any, TypeAlias

from remx.compiler import Options, Program
from remx.context import Context, current_context
from remx.errors import DTypeError, GraphError
from remx.lazy import remember
from remx.ndarray import NDArray, execution
from remx.ndarray.base import Array
from remx.ndarray.tape import Rule, mode
from remx.symbol.calls import Call, Memory
from remx.symbol.graph import Entry, Node, OperatorGraph, blaming
from remx.symbol.lowering import close_calls, lower_part, marked_options
from remx.symbol.storage import asks_for_sparse, infer_stypes

Observer: TypeAlias = Callable[[str, str, Any, bool], object]
"""Is shown a value's name, the operator's name, the array, and whether it is an input of that operator."""

_NAMED_INPUT = frozenset({"Dropout", "L2Normalization", "LRN", "log_softmax"})
"""Monitors see the only input of other operators that keep its shape under a number."""


def _signature(arrays: Sequence[Array]) -> tuple[Any, ...]:
    buffers = [array._buffer for array in arrays]
    return (*[buffer.shape for buffer in buffers], *[buffer.dtype for buffer in buffers])


class _Part:
    """Static calls that run as one program, of which there is one for each mode and size."""

    def __init__(
        self,
        calls: Sequence[tuple[Node, Call]],
        inputs: Sequence[Entry],
        outputs: Sequence[Entry],
        weights: Collection[str],
        options: Options | None,
    ) -> None:
        self.calls, self.inputs, self.outputs, self._options = calls, inputs, outputs, options
        fixed = [i for i, (node, _) in enumerate(inputs) if node.call is None and node.name in weights]
        self.weights = execution.Weights(fixed, len(inputs)) if fixed else None
        self.run = self.weights.run if self.weights else execution.run
        self.is_open = any(not node.inputs and call.is_open(node.np_shape) for node, call in calls)
        self._uses_mode = any(call.uses_mode for _, call in calls)
        self._programs: dict[Hashable, Program] = {}

    def program(self, arrays: Sequence[Array], training: bool, closing: Callable[[], Any], outer: Hashable) -> Program:
        key = (training and self._uses_mode, outer, _signature(arrays))
        if (program := self._programs.get(key)) is None:
            specs = [array._spec for array in arrays]
            graph = lower_part(self.calls, self.inputs, self.outputs, specs, training, closing())
            program = Program(graph, self._options)
            remember(self._programs, key, program, size=lambda each: each.graph.constant_bytes)
        return program


_Stage: TypeAlias = _Part | tuple[Node, Call]


class CachedGraph:
    """A symbol as a function of arrays, one for each of its `list_inputs`. It follows autograd's modes.

    `weights` names the inputs that seldom change, which inference prepares once.
    """

    def __init__(self, symbol: Any, weights: Collection[str] = (), options: Options | None = None) -> None:
        self.graph: OperatorGraph = symbol if isinstance(symbol, OperatorGraph) else symbol._graph
        self.input_names = self.graph.input_names
        self._variables = [Entry(node) for node in self.graph.variables]
        self._memory = Memory(options or marked_options(self.graph), set(weights), {})
        self._stages = self._divide(())
        self._asks_for_sparse = asks_for_sparse(self.graph)
        self._sparse_stages: dict[Hashable, list[_Stage] | None] = {}
        self._whole = part if len(self._stages) == 1 and isinstance(part := self._stages[0], _Part) else None
        self._weights = self._whole and self._whole.weights
        self._closed: dict[Hashable, Mapping[Node, Call]] = {}
        self.gradient_observer: Observer | None = None
        """In the backward pass of an observed call, this sees the gradient of each operator's inputs."""

    def _divide(self, apart: Collection[Node]) -> list[_Stage]:
        graph, weights, options = self.graph, self._memory.weights, self._memory.options
        if not apart and all(call.static for _, call in graph.calls):
            return [_Part(graph.calls, self._variables, graph.heads, weights, options)]
        # The last part gives all outputs, so that each is a new array, whatever made it.
        stages: list[_Stage] = [_Part((), list(dict.fromkeys(graph.heads)), graph.heads, (), None)]
        needed = set(graph.heads)
        for static, group in groupby(reversed(graph.calls), key=lambda pair: pair[1].static and pair[0] not in apart):
            calls, members = list(group), set[Node]()
            members.update(node for node, _ in calls)
            read = list(dict.fromkeys(entry for node, _ in calls for entry in node.inputs))
            if static:
                outputs = [entry for node, _ in calls for entry in node.outputs if entry in needed]
                inputs = [entry for entry in read if entry.node not in members]
                stages.append(_Part(calls[::-1], inputs, outputs, weights, options))
            else:
                stages += calls
            needed.update(read)
        return stages[::-1]

    def _stages_around_sparse(self, arrays: Sequence[Array]) -> list[_Stage] | None:
        """Return stages in which the nodes with sparse values or gradients run alone, if there are any."""
        stypes = tuple([array.stype for array in arrays])
        if (key := (stypes, mode.recording)) in self._sparse_stages:
            return self._sparse_stages[key]
        apart = infer_stypes(self.graph, stypes).sparse_nodes(with_gradients=mode.recording)
        return remember(self._sparse_stages, key, self._divide(apart) if apart else None)

    def program(self, arrays: Sequence[Array], training: bool) -> Program | None:
        """Return the program for arrays like these, if the whole graph is one."""
        return self._whole.program(arrays, training, lambda: self._closing(arrays), None) if self._whole else None

    def _closing(self, arrays: Sequence[Array]) -> Mapping[Node, Call]:
        if not self.graph.open_nodes:
            return {}
        if (closed := self._closed.get(key := _signature(arrays))) is None:
            closed = remember(self._closed, key, close_calls(self.graph, [array._spec for array in arrays]))
        return closed

    def __call__(
        self,
        arrays: Sequence[Any],
        kind: type[Any] = NDArray,
        observer: Observer | None = None,
        context: Context | None = None,
    ) -> list[Any]:
        """Return new arrays of class `kind`. With an `observer`, operators run one by one."""
        if len(arrays) != len(self._variables):
            raise GraphError(f"the graph takes {len(self._variables)} arrays, {self.input_names}, not {len(arrays)}")
        try:
            context = context or (arrays[0]._context if arrays else current_context())
            if self._weights and observer is None and (outputs := self._weights.rerun(arrays, context, kind)):
                return outputs
            sparse = bool([x for x in arrays if x.stype != "default"])
        except AttributeError:
            if wrong := [name for name, x in zip(self.input_names, arrays, strict=True) if not isinstance(x, Array)]:
                raise DTypeError(f"the input {wrong[0]!r} must be an NDArray") from None
            raise
        stages = self._stages_around_sparse(arrays) if sparse or self._asks_for_sparse else None
        if self._whole and not (observer or sparse or stages) and (program := self.program(arrays, mode.training)):
            return self._whole.run(program, arrays, context, kind)
        values = dict(zip(self._variables, arrays, strict=True))
        closed = self._closing(arrays)
        outer = _signature(arrays) if closed else None
        for stage in self.graph.calls if observer else stages or self._stages:
            if not isinstance(stage, _Part):
                self._run_node(stage[0], closed.get(*stage), values, kind, context, observer)
            elif any(values[entry].stype != "default" for entry in stage.inputs):
                for node, call in stage.calls:
                    self._run_node(node, closed.get(node, call), values, kind, context, None)
            else:
                inputs = [values[entry] for entry in stage.inputs]
                program = stage.program(inputs, mode.training, lambda: closed, outer)
                # Open nodes can make the program depend on the inputs of other parts, which `Weights` cannot see.
                outputs = (execution.run if stage.is_open else stage.run)(program, inputs, context, kind)
                if not stage.calls:
                    return outputs
                values.update(zip(stage.outputs, outputs, strict=True))
        return [values[head].copy() for head in self.graph.heads]

    def _run_node(
        self,
        node: Node,
        call: Call,
        values: dict[Entry, Any],
        kind: type[Any],
        context: Context,
        observer: Observer | None,
    ) -> None:
        inputs = [values[entry] for entry in node.inputs]
        if observer is not None and self.gradient_observer is not None and mode.recording:
            inputs = _tapped(node, inputs, self.graph.state, self.gradient_observer)
        with blaming(node.name), context:
            outputs = call.run(inputs, kind, self._memory._replace(kept=self._memory.kept.setdefault(node, {})))
        values.update(zip(node.outputs, outputs, strict=False))
        if observer is not None:
            numbered = call.same_shape and len(inputs) == 1 and call.op not in _NAMED_INPUT
            roles = ["input0"] if numbered else call.input_names
            for entry, role, array in zip(node.inputs, roles, inputs, strict=True):
                if entry.node.call is None:
                    observer(entry.name, entry.node.op, array, True)
                observer(f"{node.name}_{role}", call.op, array, True)
            for entry, array in zip(node.outputs, outputs, strict=False):
                observer(entry.name, call.op, array, False)


def _tapped(node: Node, inputs: list[Any], state: Collection[Node], observer: Observer) -> list[Any]:
    """Return stand-ins for the inputs of `node`, which show their gradients to `observer` and then pass them on."""
    taps = {place: inputs[place].detach() for place, entry in enumerate(node.inputs) if entry.node not in state}

    def show(*gradients: Any) -> Sequence[Any]:
        for (place, tap), gradient in zip(taps.items(), gradients, strict=True):
            name = f"{node.name}_backward_output{place if len(inputs) > 1 else ''}"
            observer(name, f"_backward_{node.op}", tap.zeros_like() if gradient is None else gradient, False)
        return gradients

    Rule([inputs[place] for place in taps], list(taps.values()), show)
    return [taps.get(place, array) for place, array in enumerate(inputs)]


class CachedOp:
    """A symbol as a function that takes an array for each of its `list_inputs`. `flags` are hints, and are ignored."""

    def __init__(self, sym: Any, flags: Sequence[tuple[str, Any]] = ()) -> None:
        self._graph = CachedGraph(sym)

    def __call__(self, *args: Any, out: Any = None, default_ctx: Context | None = None) -> Any:
        """Return the output, or a list if there are several. If `out` is given, they are written there."""
        arrays = [array for array in args if array is not None]
        outputs = self._graph(arrays, context=None if arrays else default_ctx)
        if out is None:
            return outputs[0] if len(outputs) == 1 else outputs
        for target, output in zip([out] if isinstance(out, Array) else out, outputs, strict=True):
            output.copyto(target)
        return out
