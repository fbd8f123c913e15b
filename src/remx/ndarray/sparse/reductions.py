"""Sums, means, norms and counts of the stored values."""

from math import prod
from typing import Any

import numpy as np

from remx import core
from remx.core import Buffer, Shape
from remx.core.evaluation import quiet
from remx.ndarray.ndarray import NDArray
from remx.ndarray.sparse.arrays import kept, wrap
from remx.ndarray.sparse.elementwise import values_at
from remx.ndarray.sparse.loops import padded
from remx.ndarray.sparse.methods import CSR, DENSE, ROWS, Call, Gradients, Method, chooses, gradients_of_dense_form
from remx.ndarray.sparse.patterns import CsrPattern, Pattern, RowPattern, dense_zeros
from remx.ndarray.tape import mode
from remx.ops.reductions import reduced_axes
from remx.ops.registry import Parameters


def _axes(call: Call) -> Shape:
    return reduced_axes(call.inputs[0].ndim, call.p.axis, getattr(call.p, "exclude", False))


def _kept_shape(shape: Shape, axes: Shape) -> Shape:
    return tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))


def _sum(pattern: Pattern, terms: Buffer, axes: Shape) -> Buffer:
    """Return the dense sums of an array that stores `terms`, with all its axes kept."""
    shape = _kept_shape(pattern.shape, axes)
    if isinstance(pattern, CsrPattern):
        if len(axes) != 1:
            return terms.sum(keepdims=True).reshape(shape) if axes else pattern.spread(terms)
        sums = dense_zeros(shape, terms.dtype)
        if axes == (0,):
            np.add.at(sums[0], pattern.indices, terms)
        elif len(terms):
            filled = pattern.indptr[1:] > pattern.indptr[:-1]
            sums[filled, 0] = np.add.reduceat(terms, pattern.indptr[:-1][filled])
        return sums
    sums = terms.sum(axes, keepdims=True)
    return sums if 0 in axes else RowPattern(shape, pattern.indices).spread(sums)


def _reduce(call: Call) -> NDArray:
    array, axes, name = call.inputs[0], _axes(call), call.operator.name
    order = call.p.ord if name == "norm" else 2 if name == "_square_sum" else None

    def compute() -> Buffer:
        exact = name in ("sum", "_square_sum") and not core.is_float(array._buffer.dtype)
        values = array._values.astype(np.int64 if exact else np.float64)
        sums = _sum(array._pattern, values * values if order == 2 else abs(values) if order else values, axes)
        if name == "mean":
            sums /= prod(array.shape[axis] for axis in axes)
        return (np.sqrt(sums) if name == "norm" and order == 2 else sums).astype(call.spec.dtype)

    return NDArray(quiet.copy().run(compute).reshape(call.spec.shape), array._context)


@chooses("sum mean norm")
def _reduction(p: Parameters, stype: str) -> Method:
    return Method(DENSE, _reduce)


def _squares_by_row(call: Call) -> NDArray:
    array = call.inputs[0]
    sums = call.run_dense([NDArray(padded(array._values), array._context)])[0]._read()
    return wrap(RowPattern(call.spec.shape, array._pattern.indices), sums[: len(array._values)], array._context)


def _gradients_of_squares(call: Call) -> Gradients:
    saved, shape = kept(call.inputs[0]), _kept_shape(call.inputs[0].shape, _axes(call))
    recorded = gradients_of_dense_form(call)

    def gradients(dy: Any) -> Any:
        if mode.recording:
            return recorded(dy)
        x: Any = saved()
        if dy.stype == ROWS and dy.shape == shape and shape[0] == len(x):
            pattern, heads = RowPattern(x.shape, dy._pattern.indices), dy._values
        else:
            pattern, heads = x._pattern, x._pattern.pick(dy._read().reshape(shape))
        return [wrap(pattern, quiet.copy().run(lambda: values_at(x, pattern) * (heads + heads)), x._context)]

    return gradients


@chooses("_square_sum")
def _sum_of_squares(p: Parameters, stype: str) -> Method:
    by_row = stype == ROWS and p.axis == (1,) and p.keepdims and not p.exclude
    stypes = (ROWS, _squares_by_row) if by_row else (DENSE, _reduce)
    return Method(*stypes, _gradients_of_squares, (0,) if stype == ROWS else ())


def _count(call: Call) -> NDArray:
    matrix = call.inputs[0]
    counts = _sum(matrix._pattern, np.ones(len(matrix._values), np.int64), core.axis_indices(call.p.axis, 2))
    return NDArray(counts.reshape(call.spec.shape), matrix._context)


@chooses("_contrib_getnnz")
def _counting(p: Parameters, stype: str) -> Method | None:
    return Method(DENSE, _count, lambda call: lambda dy: [None]) if stype == CSR else None
