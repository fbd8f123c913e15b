"""Calls that involve sparse storage: by a method for their storage types, or else on dense copies."""

import logging
import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from time import perf_counter_ns
from typing import Any, Literal, NamedTuple

from remx import ops, timeline
from remx.core import Graph
from remx.errors import OutOfMemoryError, ParameterError
from remx.ndarray.dispatch import check_out, store
from remx.ndarray.gradients import Modes
from remx.ndarray.ndarray import NDArray
from remx.ndarray.sparse import elementwise, products, reductions, selection, updates  # noqa: F401
from remx.ndarray.sparse.arrays import BaseSparseNDArray, overwrite, stored_as
from remx.ndarray.sparse.methods import CHOOSERS, CSR, DENSE, ROWS, Call, Method
from remx.ndarray.tape import Rule, is_tracked, mode
from remx.ops.registry import Operator, Parameters

Mode = Literal["fcompute", "fcompute_ex", "fcompute_fallback"]


class Dispatch(NamedTuple):
    """How a call runs: on dense arrays, by a method for its storage types, or on dense copies of sparse arrays."""

    mode: Mode
    stype: str
    """Of the outputs."""
    method: Method | None


def choose(operator: Operator, p: Parameters, stypes: Sequence[str]) -> Dispatch:
    """Return how an operator runs on inputs with these storage types."""
    if stypes.count(DENSE) == len(stypes) and not (operator.sparse_when and operator.sparse_when(p)):
        return Dispatch("fcompute", DENSE, None)
    if (chooser := CHOOSERS.get(operator.name)) and (method := chooser(p, *stypes)):
        return Dispatch("fcompute_ex", method.stype, method)
    return Dispatch("fcompute_fallback", getattr(p, "forward_stype", None) or DENSE, None)


def infer_storage(op: str, /, *inputs: NDArray | str, **parameters: Any) -> tuple[str, Mode]:
    """Return the storage type that the named operator gives arrays, or storage types, and the mode in which it runs."""
    stypes = [each if isinstance(each, str) else each.stype for each in inputs]
    if (operator := ops.find(op) or ops.find(f"_sparse_{op}")) is None:
        raise ParameterError(f"there is no operator {op!r}")
    p = operator.parse(parameters)
    if len(names := operator.input_names(p, len(stypes))) != len(stypes) or not set(stypes) <= {DENSE, ROWS, CSR}:
        raise ParameterError(f"{op}: needs an array or a storage type for each of {names}, not {stypes}")
    chosen = choose(operator, p, stypes)
    return chosen.stype, chosen.mode


@lru_cache(1024)
def _log_once(message: str) -> None:
    if os.environ.get("MXNET_STORAGE_FALLBACK_LOG_VERBOSE") != "0":
        logging.getLogger("remx").warning(message)


def _log_fallback(call: Call, stype: str) -> None:
    inputs, outputs = [x.stype for x in call.inputs], [x.stype for x in call.out] or [stype]
    _log_once(
        f"Storage fallback: {call.operator.name} has no sparse form from {inputs} to {outputs} with the parameters "
        f"{dict(call.given)} on {call.inputs[0]._context}, so it runs on dense copies. The result is the same. "
        "Set MXNET_STORAGE_FALLBACK_LOG_VERBOSE=0 to hide this."
    )


def _run_on_dense_copies(call: Call, graph: Graph) -> Sequence[NDArray]:
    try:
        inputs = [stored_as(x, DENSE) for x in call.inputs]
    except OutOfMemoryError as error:
        raise OutOfMemoryError(f"{call.operator.name} needs dense inputs here: {error}") from None
    results = call.run_dense(inputs)
    for position in graph.updates:
        if call.inputs[position] is not inputs[position]:
            call.inputs[position]._assign(inputs[position]._read())
    return results


def _run(call: Call, method: Method) -> NDArray:
    assert method.compute
    if not mode.recording:
        return method.compute(call)
    gradients = method.gradients(call) if any(map(is_tracked, call.inputs)) else None
    with Modes(False, None):
        result = method.compute(call._replace(out=()))  # the tape must see the write to `out`
    if gradients:
        Rule(call.inputs, [result], gradients)
    return result


def invoke(
    operator: Operator,
    inputs: Sequence[NDArray],
    given: Mapping[str, Any],
    p: Parameters,
    kind: type[NDArray],
    out: Sequence[NDArray],
    graph: Graph,
) -> Sequence[NDArray]:
    """Call an operator whose dense form, for these shapes and types, is `graph`."""
    if out:
        check_out(operator.name, graph, out)
    how, stype, method = choose(operator, p, [x.stype for x in inputs])
    call = Call(operator, given, p, inputs, graph.outputs[0].spec if graph.outputs else inputs[0]._spec, out)
    if how == "fcompute_fallback":
        _log_fallback(call, stype)
    if method and method.compute:
        began = perf_counter_ns() if timeline.recording else 0
        results: Sequence[NDArray] = [_run(call, method)]
        if began:
            timeline.record(operator.name, "operator", began, perf_counter_ns())
    else:
        results = _run_on_dense_copies(call, graph)
    if not out:
        return [stored_as(y, stype) if kind is NDArray or stype != DENSE else y._as_kind(kind) for y in results]
    for target, result in zip(out, results, strict=True):
        if result is target:
            continue
        if isinstance(target, BaseSparseNDArray):
            overwrite(target, stored_as(result, target.stype))
        else:
            store(target, stored_as(result, DENSE))
    return out
