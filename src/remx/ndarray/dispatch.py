"""Eager calls: trace an operator once for each combination of parameters, shapes and types, then just run it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import cache
from importlib import import_module
from time import perf_counter_ns
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from remx import core, timeline
from remx.compiler import Options, Program
from remx.compiler.program import uses_kernel
from remx.context import Context, resolve
from remx.core import Graph, Shape, Tensor
from remx.core.evaluation import quiet
from remx.core.sources import convert
from remx.errors import DTypeError, ParameterError, ShapeError
from remx.lazy import remember
from remx.ndarray import aliases
from remx.ndarray.base import Array
from remx.ndarray.execution import run, run_layer
from remx.ndarray.tape import Leaf, mode, source_of
from remx.ops.registry import OPERATORS, Operator, Parameters

A = TypeVar("A", bound=Array)

_MAX_CALLS = 1024
_MAX_SURVEYED = 64
_PLAIN = frozenset({int, str, bool, type(None), type, Context})
_NUMBERS = (float, int, np.floating, np.integer)
_NO_OPERANDS: Mapping[str, Array] = {}
_SEQUENCES, _ARRAYS = (tuple, list), (np.ndarray, Array)


class _Call(NamedTuple):
    program: Program
    sparse: bool = False
    """Whether it is one for the sparse dispatcher."""
    parameters: Parameters | None = None
    """As they were parsed, unless some are operands, which change from call to call."""
    reusable: bool = True
    surveyed: _Surveyed | None = None


class _Surveyed(NamedTuple):
    """The traces of an operator that surveys an input, by the shapes of what it finds."""

    position: int
    parameters: Parameters
    programs: dict[Hashable, Program]


_calls: dict[Hashable, _Call] = {}
origins: WeakKeyDictionary[Program, tuple[Operator, Mapping[str, Any], int, list[str]]] = WeakKeyDictionary()
"""What a program was traced from: an operator, its fixed parameters, how many inputs it had, and its operands."""


def _frozen(value: Any) -> Hashable:
    """Make a parameter a key that tells 1 from 1.0 and 0.0 from -0.0, and finds NaN again."""
    if isinstance(value, float):
        return value.hex()
    if isinstance(value, _SEQUENCES):
        return tuple([item if type(item) in _PLAIN else _frozen(item) for item in value])
    if isinstance(value, _ARRAYS):
        buffer = np.asarray(value)
        return buffer.dtype, buffer.shape, buffer.tobytes()
    key: Hashable = value
    return key


def _remember(key: Hashable, call: _Call) -> _Call:
    return remember(_calls, key, call, _MAX_CALLS, lambda each: each.program.graph.constant_bytes)


def _key(key: list[Any], inputs: Sequence[Array]) -> Hashable:
    """Complete a key with all that a trace and its checks can know of the inputs."""
    for array in inputs:
        buffer = array._buffer
        key += buffer.shape, buffer.dtype, array._context, type(array)
    return tuple(key)


def _check_devices(name: str, inputs: Sequence[Array]) -> None:
    contexts = {array._context for array in inputs}
    if len(contexts) > 1 and any(context.device_type == "gpu" for context in contexts):
        raise ParameterError(f"{name}: the inputs are on {' and '.join(map(str, contexts))}; copy them to one device")


def invoke(
    operator: Operator,
    inputs: Sequence[Array],
    parameters: Mapping[str, Any],
    kind: type[A],
    out: Sequence[A] = (),
    dense: bool = False,
) -> Sequence[A]:
    """Call an operator on arrays, with unparsed parameters. The outputs are new arrays of class `kind`, or `out`.

    A call that involves sparse storage goes to `remx.ndarray.sparse.dispatch`, which comes back with `dense` set.
    """
    began = perf_counter_ns() if timeline.recording else 0
    training = operator.uses_mode and mode.training
    operands = _operands(operator, inputs[0], parameters) if operator.operands and inputs else _NO_OPERANDS
    parts: list[Any] = [operator, training]
    for name, value in parameters.items():
        parts += name, ... if name in operands else value if type(value) in _PLAIN else _frozen(value)
    key = _key(parts, inputs)
    if (call := _calls.get(key)) is None:
        call = _trace(operator, inputs, parameters, training, operands)
        if call.reusable:
            _remember(key, call)
    program = call.program
    extra: Collection[Array] = operands.values() if operands else ()
    if call.surveyed:
        program, extra = _surveyed(operator, inputs, parameters, call.surveyed)
        if program.graph.outputs == program.graph.inputs[len(inputs) :] and not (out or began or mode.recording):
            return [kind(array._buffer, array._context) for array in extra]  # they are new, so they need no copy
    if not dense and (call.sparse or (out and any(array.stype != "default" for array in out))):
        parsed = call.parameters or operator.parse(parameters)
        results: Sequence[A] = _sparse().invoke(operator, inputs, parameters, parsed, kind, out, program.graph)
        return results
    context = inputs[0]._context if inputs else out[0]._context if out else resolve(parameters.get("ctx"))
    if extra:
        inputs = [*inputs, *extra]
    if out:
        results = _run_into(operator.name, program, inputs, context, kind, out)
    else:
        results = (run_layer if operator.packs_weight else run)(program, inputs, context, kind)
    if began:
        timeline.record(operator.name, "operator", began, perf_counter_ns())
    return results


@cache
def _sparse() -> Any:
    return import_module("remx.ndarray.sparse.dispatch")


def _surveyed(
    operator: Operator, inputs: Sequence[Array], given: Mapping[str, Any], surveyed: _Surveyed
) -> tuple[Program, Collection[Array]]:
    """Return the program for the values of the inputs, and the further inputs that it takes."""
    (position, parameters, programs), context = surveyed, inputs[0]._context
    found = [Array(buffer, context) for buffer in operator.findings(parameters, inputs[position]._read())]
    if (program := programs.get(shapes := tuple([array._buffer.shape for array in found]))) is None:
        tensors, extra = ([core.placeholder(*array._spec) for array in each] for each in (inputs, found))
        program = Program(Graph([*tensors, *extra], operator.apply(tensors, parameters, found=extra)[0]), _EAGER)
        program.compiles, program.is_fusible = uses_kernel(False), False
        origins[program] = operator, dict(given), len(inputs), []
        remember(programs, shapes, program, _MAX_SURVEYED)
    return program, found


def _operands(operator: Operator, first: Array, parameters: Mapping[str, Any]) -> dict[str, Array]:
    """Return, as arrays like `first`, the numbers that the operator can take at run time and that fit the type."""
    operands, dtype = {}, first._buffer.dtype
    for name in operator.operands:
        value = parameters.get(name)
        if isinstance(value, _NUMBERS) and value not in operator.literals:
            if dtype.kind == "f":
                operands[name] = Array(quiet.copy().run(np.array, value, dtype), first._context)
            elif dtype.kind in "iu" and isinstance(value, int) and (number := convert(value, dtype)) == value:
                operands[name] = Array(number, first._context)
    return operands


def _trace(
    operator: Operator, inputs: Sequence[Array], given: Mapping[str, Any], training: bool, operands: Mapping[str, Array]
) -> _Call:
    _check_devices(operator.name, inputs)
    parameters = operator.parse(given)
    sparse = any(array.stype != "default" for array in inputs)
    sparse = sparse or bool(operator.sparse_when and operator.sparse_when(parameters))
    names = operator.input_names(parameters, len(inputs)) if operator.concrete else []
    concrete = [position for position, name in enumerate(names[: len(inputs)]) if name in operator.concrete]
    if operator.survey and len(names) == len(inputs):
        return _Call(_NOTHING, sparse, surveyed=_Surveyed(concrete[0], parameters, {}))
    tensors = [core.placeholder(*array._spec) for array in inputs]
    arguments = [core.constant(inputs[i]._read()) if i in concrete else x for i, x in enumerate(tensors)]
    numbers = {name: core.placeholder(*array._spec) for name, array in operands.items()}
    outputs, updates = operator.apply(arguments, Parameters(**vars(parameters) | numbers), training)
    changes = {tensors.index(target): value for target, value in updates.items()}
    program = Program(Graph([*tensors, *numbers.values()], outputs, changes), _EAGER)
    if concrete:  # traced anew for each call, so a plan would never repay its making
        program.compiles = uses_kernel(False)
    fixed = {name: value for name, value in given.items() if name not in operands}
    origins[program] = operator, fixed, len(inputs), list(operands)
    return _Call(program, sparse, None if operands else parameters, not concrete)


def output_shape(name: str, array: Array, **parameters: Any) -> Shape:
    """Return the shape that the named operator would give `array`, without running it."""
    key = (name, array._buffer.shape, *parameters, *map(_frozen, parameters.values()))
    if (call := _calls.get(key)) is None:
        call = _remember(key, _trace(OPERATORS[name], [array], parameters, False, _NO_OPERANDS))
    return call.program.graph.outputs[0].shape


def apply(
    function: Callable[..., Tensor | Sequence[Tensor]],
    inputs: Sequence[Array],
    *settings: Any,
    kind: type[A],
    out: Sequence[A] = (),
    context: Context | None = None,
) -> Sequence[A]:
    """Call ``function(*tensors, *settings)`` on dense arrays, as if it were an operator.

    The trace is remembered by the function's identity and the settings, so pass no fresh lambda.
    """
    name = getattr(function, "__name__", "an operation")
    key = _key([function, _frozen(settings)], inputs)
    if (call := _calls.get(key)) is None:
        _check_devices(name, inputs)
        graph = core.trace(lambda *tensors: function(*tensors, *settings), [array._spec for array in inputs])
        call = _remember(key, _Call(Program(graph, _EAGER)))
    context = (inputs or out)[0]._context if inputs or out else resolve(context)
    return (
        _run_into(name, call.program, inputs, context, kind, out) if out else run(call.program, inputs, context, kind)
    )


def check_out(name: str, graph: Graph, out: Sequence[Array]) -> None:
    """Raise unless `out` has an array of the right shape and type for each output."""
    outputs = graph.outputs
    if len(out) != len(outputs):
        raise ParameterError(f"{name}: out has {len(out)} arrays, but there are {len(outputs)} outputs")
    for target, output in zip(out, outputs, strict=True):
        if target._buffer.shape != output.shape:
            raise ShapeError(f"{name}: out has shape {target._buffer.shape}, but the result has {output.shape}")
        if target._buffer.dtype != output.dtype:
            raise DTypeError(f"{name}: out has type {target._buffer.dtype}, but the result has {output.dtype}")


def _run_into(
    name: str, program: Program, inputs: Sequence[Array], context: Context, kind: type[A], out: Sequence[A]
) -> Sequence[A]:
    check_out(name, program.graph, out)
    # The results are complete before `out` changes, so it may overlap the inputs in any way.
    for target, result in zip(out, run(program, inputs, context, kind), strict=True):
        store(target, result)
    return out


def store(target: Array, result: Array) -> None:
    """Give `target` the values of a new array that is then dropped and, while recording, its place on the tape."""
    if not mode.recording:
        target._assign(result._read())
        return
    target._assign(result._read().copy())  # the tape may have saved the result
    if result._source is not None or type(source_of(target)) is not Leaf:
        target._source = result._source
    aliases.follow_write(target)


_EAGER = Options(precision="float32")
_NOTHING = Program(Graph([], []), _EAGER)
