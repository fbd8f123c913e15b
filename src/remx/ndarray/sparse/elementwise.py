"""Elementwise operators on sparse arrays. Their dense forms do the arithmetic, on the stored values alone."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import add, eq, ge, gt, le, lt, ne, sub
from typing import Any

import numpy as np

from remx.core import Buffer
from remx.core.evaluation import quiet
from remx.ndarray.alignment import LARGE
from remx.ndarray.ndarray import NDArray, frontend
from remx.ndarray.sparse.arrays import BaseSparseNDArray, blank, kept, stored_as, wrap
from remx.ndarray.sparse.loops import add_alike, add_by_key, are_merged_by_rows, merge_rows, padded
from remx.ndarray.sparse.methods import CSR, DENSE, ROWS, Call, Gradients, Method, chooses, gradients_of_dense_form
from remx.ndarray.sparse.patterns import CsrPattern, Pattern
from remx.ndarray.tape import mode
from remx.ops.registry import Parameters


def values_at(array: NDArray, pattern: Pattern) -> Buffer:
    """Return the values of an array of any kind at the positions of `pattern`. The caller must not change them."""
    if not isinstance(array, BaseSparseNDArray):
        return pattern.pick(array._read())
    if array._pattern.matches(pattern):
        return array._values
    same_kind = stored_as(array.detach(), pattern.stype)
    assert isinstance(same_kind, BaseSparseNDArray)
    return same_kind._pattern.look_up(same_kind._values, pattern.keys)


def _operands(arrays: Sequence[NDArray], pattern: Pattern) -> list[NDArray]:
    return [NDArray(padded(values_at(x, pattern)), x._context) for x in arrays]


def _unpadded(values: NDArray, pattern: Pattern) -> BaseSparseNDArray:
    return wrap(pattern, values._read()[: len(pattern.indices)], values._context)


def _on_pattern(call: Call, pattern: Pattern) -> BaseSparseNDArray:
    return _unpadded(call.run_dense(_operands(call.inputs, pattern))[0], pattern)


def _on_first_sparse(call: Call) -> NDArray:
    leader = next(x for x in call.inputs if x.stype != DENSE)
    if leader.shape != call.spec.shape:
        return call.run_dense([stored_as(x, DENSE) for x in call.inputs])[0]
    return _on_pattern(call, leader._pattern)


def _on_common(call: Call) -> NDArray:
    first, second = (x._pattern for x in call.inputs)
    return _on_pattern(
        call, first if first.matches(second) else first.of_keys(first.shape, first.keys[second.find(first.keys) >= 0])
    )


def _gradients(call: Call) -> Gradients:
    """Where the output's gradient stores nothing, neither do those of the inputs."""
    saved, call = [*map(kept, call.inputs)], call._replace(inputs=(), out=())

    def gradients(dy: Any) -> Sequence[Any]:
        inputs = [x() for x in saved]
        if dy.stype == DENSE or mode.recording or any(x.shape != dy.shape for x in inputs):
            return call.dense_gradients(inputs, dy)
        *operands, head = _operands([*inputs, dy], dy._pattern)
        for operand, x in zip(operands, inputs, strict=True):
            operand._source = x._source
        return [dx if dx is None else _unpadded(dx, dy._pattern) for dx in call.dense_gradients(operands, head)]

    return gradients


def _sparse(stype: str, compute: Callable[[Call], NDArray] = _on_first_sparse) -> Method:
    return Method(stype, compute, _gradients, "as the output")


def _keeping_if(zero_stays: bool, stype: str) -> Method:
    return _sparse(stype) if zero_stays else Method(DENSE)


@chooses(
    "abs sign round rint ceil floor trunc fix square negative relu sin tan arcsin arctan sinh tanh arcsinh "
    "arctanh degrees radians expm1 log1p _mul_scalar _div_scalar _scatter_plus_scalar _scatter_minus_scalar "
    "_contrib_round_ste _contrib_sign_ste _contrib_gradientmultiplier"
)
def _keeps_zero(p: Parameters, stype: str) -> Method:
    return _sparse(stype)


@chooses("sqrt cbrt make_loss")
def _keeps_zero_forwards_only(p: Parameters, stype: str) -> Method:
    """A root's slope at zero is infinite and a loss ignores its output's gradient, so theirs are dense."""
    return Method(stype, _on_first_sparse)


def _no_gradients(call: Call) -> Gradients:
    return lambda dy: [None]


def _passing_on(call: Call) -> Gradients:
    return lambda dy: [dy]


@chooses("BlockGrad")
def _block(p: Parameters, stype: str) -> Method:
    return Method(stype, lambda call: call.inputs[0].copy(), _no_gradients)


@chooses("zeros_like")
def _zeros(p: Parameters, stype: str) -> Method:
    return Method(stype, lambda call: blank(stype, *call.spec, call.inputs[0]._context), _no_gradients)


@chooses("cast_storage _copy")
def _copy(p: Parameters, stype: str) -> Method:
    wanted = getattr(p, "stype", stype)
    return Method(wanted, lambda call: stored_as(call.inputs[0], wanted, copy=True), _passing_on, "as the output")


def _with_number(function: Callable[[float, float], float], p: Parameters, stype: str) -> Method:
    return _keeping_if(function(0, p.scalar) == 0, stype)


_WITH_NUMBER = {
    "plus": add,
    "minus": sub,
    "equal": eq,
    "not_equal": ne,
    "greater": gt,
    "greater_equal": ge,
    "lesser": lt,
    "lesser_equal": le,
}
for _name, _function in _WITH_NUMBER.items():
    chooses(f"_{_name}_scalar")(partial(_with_number, _function))


@chooses("clip")
def _clip(p: Parameters, stype: str) -> Method:
    return _keeping_if(p.a_min <= 0 <= p.a_max, stype)


@chooses("_contrib_quadratic")
def _quadratic(p: Parameters, stype: str) -> Method:
    return _keeping_if(p.c == 0, stype)


@chooses("elemwise_mul")
def _product(p: Parameters, lhs: str, rhs: str) -> Method | None:
    if lhs == rhs:
        return _sparse(lhs, _on_common)
    return _sparse(rhs if lhs == DENSE else lhs) if DENSE in (lhs, rhs) else None


@chooses("broadcast_mul broadcast_div")
def _scaling(p: Parameters, lhs: str, rhs: str) -> Method | None:
    return _sparse(CSR) if (lhs, rhs) == (CSR, DENSE) else None


@chooses("_scatter_elemwise_div")
def _quotient_of_stored(p: Parameters, lhs: str, rhs: str) -> Method:
    return _keeping_if(lhs == ROWS, lhs)


@chooses("elemwise_div")
def _quotient(p: Parameters, lhs: str, rhs: str) -> Method:
    return Method(DENSE)


@chooses("where LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput")
def _as_large_as_a_dense_input(p: Parameters, *stypes: str) -> Method | None:
    return Method(DENSE) if DENSE in stypes else None


def _merged(call: Call) -> NDArray:
    first, values, subtracts = call.inputs[0], [x._values for x in call.inputs], call.operator.name == "elemwise_sub"
    if all(first._pattern.matches(x._pattern) for x in call.inputs[1:]):  # as with the gradients from one batch
        return wrap(first._pattern, add_alike(values, subtracts), first._context)
    if subtracts:
        values[1] = quiet.copy().run(np.negative, values[1])
    if first.stype == CSR and are_merged_by_rows(values):
        merged = merge_rows(*[x._pattern.parts(own) for x, own in zip(call.inputs, values, strict=True)])
        return wrap(CsrPattern(first.shape, *merged[1:]), merged[0], first._context)
    pattern = first._pattern
    keys, sums = add_by_key([x._pattern.keys for x in call.inputs], values, pattern.keyed_shape(first.shape)[0])
    return wrap(pattern.of_keys(first.shape, keys), sums, first._context)


def _onto_dense(call: Call) -> NDArray:
    """Only the positions that the second operand stores can change, so `+=` touches no others."""
    dense, sparse = call.inputs
    if dense.shape != sparse.shape:
        return call.run_dense([dense, stored_as(sparse, DENSE)])[0]
    pattern, sums = sparse._pattern, _on_pattern(call, sparse._pattern)
    copy = frontend.functions["_copy"] if dense._buffer.nbytes >= LARGE else NDArray.copy  # the first uses every core
    result: NDArray = dense if call.overwrites(dense) else copy(dense)
    result._write().reshape(pattern.keyed_shape(pattern.shape))[pattern.keys] = sums._values
    return result


def _gradients_of_sum(call: Call) -> Gradients:
    count, subtracts = len(call.inputs), call.operator.name.endswith("_sub")
    return lambda dy: [dy, -dy] if subtracts else [dy] * count


def _gradients_of_broadcast_sum(call: Call) -> Gradients:
    return _gradients_of_sum(call) if call.inputs[0].shape == call.inputs[1].shape else gradients_of_dense_form(call)


@chooses("broadcast_add broadcast_sub")
def _broadcast_sum(p: Parameters, lhs: str, rhs: str) -> Method | None:
    if lhs == DENSE:
        return Method(DENSE, _onto_dense, _gradients_of_broadcast_sum)
    return Method(DENSE) if rhs == DENSE else None


@chooses("elemwise_add elemwise_sub add_n")
def _sum(p: Parameters, *stypes: str) -> Method:
    if len(set(stypes)) > 1:
        return Method(DENSE, _onto_dense if len(stypes) == 2 and stypes[0] == DENSE else None, _gradients_of_sum)
    return Method(stypes[0], _merged, _gradients_of_sum, "as the output")
