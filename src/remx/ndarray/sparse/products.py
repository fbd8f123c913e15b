"""Products with a CSR matrix, and embeddings, whose gradient is such a product."""

from typing import Any

import numpy as np

from remx.core import Buffer
from remx.core.evaluation import quiet
from remx.ndarray.indexing import reshaped
from remx.ndarray.ndarray import NDArray, frontend
from remx.ndarray.sparse.arrays import BaseSparseNDArray, CSRNDArray, kept, stored_as, wrap
from remx.ndarray.sparse.loops import sum_rows
from remx.ndarray.sparse.methods import CSR, DENSE, ROWS, Call, Gradients, Method, chooses, gradients_of_dense_form
from remx.ndarray.sparse.patterns import CsrPattern, RowPattern
from remx.ndarray.tape import is_tracked
from remx.ops.registry import Parameters


def _dot(lhs: NDArray, rhs: NDArray, **parameters: Any) -> Any:
    return frontend.functions["dot"](lhs, rhs, **parameters)


def _sum_rows_of(table: NDArray, starts: Buffer, rows: Buffer, factors: Buffer, order: Buffer | None) -> Buffer:
    if not isinstance(table, BaseSparseNDArray):
        return sum_rows(starts, rows, table._read(), factors, order)
    places = table._pattern.find(rows)
    if places.min(initial=0) >= 0:
        return sum_rows(starts, places, table._values, factors, order)
    terms = np.flatnonzero(places >= 0)
    return sum_rows(
        terms.searchsorted(starts), places[terms], table._values, factors, terms if order is None else order[terms]
    )


def _multiply(matrix: CSRNDArray, transposed: bool, table: NDArray) -> NDArray:
    """Multiply a dense or row-sparse array from the left. The transposed product is row-sparse."""
    pattern, context = matrix._pattern, matrix._context
    if not transposed:
        return NDArray(_sum_rows_of(table, pattern.indptr, pattern.indices, matrix._values, None), context)
    columns, rows = pattern.by_column
    sums = _sum_rows_of(table, columns.starts, rows, matrix._values, columns.order)
    return wrap(RowPattern((pattern.shape[1], *table.shape[1:]), columns.keys), sums, context)


def _last_axis_first(array: NDArray) -> NDArray:
    return NDArray(np.ascontiguousarray(np.moveaxis(array._read(), -1, 0)), array._context)


def _from_the_left(call: Call) -> NDArray:
    matrix, table = call.inputs
    return _multiply(matrix, call.p.transpose_a, _last_axis_first(table) if call.p.transpose_b else table)


def _from_the_right(call: Call) -> NDArray:
    """The transpose of the product of the transposes."""
    (dense, matrix), shape = call.inputs, call.spec.shape
    product = _multiply(matrix, not call.p.transpose_b, dense if call.p.transpose_a else _last_axis_first(dense))
    if isinstance(product, BaseSparseNDArray) and len(shape) == 2:
        columns = product._pattern.indices
        pattern = CsrPattern(shape, columns[None].repeat(shape[0], 0).ravel(), np.arange(shape[0] + 1) * len(columns))
        return wrap(pattern, product._values.T.ravel(), product._context)
    return NDArray(np.ascontiguousarray(np.moveaxis(product._read(), 0, -1)), product._context)


def _gradients_from_the_left(call: Call) -> Gradients:
    if is_tracked(call.inputs[0]) or call.p.transpose_b:
        return gradients_of_dense_form(call)
    matrix, transposed = kept(call.inputs[0]), call.p.transpose_a
    return lambda dy: [
        None,
        _dot(matrix(), stored_as(dy, DENSE) if dy.stype == CSR else dy, transpose_a=not transposed),
    ]


def _gradients_from_the_right(call: Call) -> Gradients:
    if is_tracked(call.inputs[1]) or call.p.transpose_a:
        return gradients_of_dense_form(call)
    matrix, transposed = kept(call.inputs[1]), call.p.transpose_b
    return lambda dy: [_dot(stored_as(dy, DENSE), matrix(), transpose_b=not transposed, forward_stype=DENSE), None]


@chooses("dot")
def _product(p: Parameters, lhs: str, rhs: str) -> Method | None:
    if lhs == CSR and rhs != CSR:
        stype = p.forward_stype or (ROWS if p.transpose_a and not p.transpose_b else DENSE)
        return Method(stype, _from_the_left, _gradients_from_the_left, () if p.transpose_a or p.transpose_b else (1,))
    if (lhs, rhs) == (DENSE, CSR):
        stype = p.forward_stype or (DENSE if p.transpose_a or p.transpose_b else CSR)
        return Method(stype, _from_the_right, _gradients_from_the_right)
    return Method(p.forward_stype) if lhs == rhs == DENSE else None


def _apply_layer(call: Call) -> NDArray:
    matrix, weight, *bias = call.inputs
    product = _multiply(matrix, False, _last_axis_first(weight))
    return product + stored_as(bias[0], DENSE).reshape(1, -1) if bias else product


def _gradients_of_layer(call: Call) -> Gradients:
    if is_tracked(call.inputs[0]):
        return gradients_of_dense_form(call)
    matrix, bias_shapes = kept(call.inputs[0]), [bias.shape for bias in call.inputs[2:]]

    def gradients(dy: Any) -> list[Any]:
        dy = stored_as(dy, DENSE)
        weight = _dot(dy, matrix(), transpose_a=True)
        return [None, weight, *(reshaped(dy.sum(0), shape) for shape in bias_shapes)]

    return gradients


@chooses("FullyConnected")
def _layer(p: Parameters, data: str, *weights: str) -> Method | None:
    if data == ROWS or CSR in weights:
        return None
    return Method(DENSE) if data == DENSE else Method(DENSE, _apply_layer, _gradients_of_layer)


def positions(indices: NDArray) -> Buffer:
    """Return indices of any type as int64."""
    return quiet.copy().run(indices._read().astype, np.int64, "C")


def _look_up(call: Call) -> NDArray:
    indices, weight = call.inputs
    if weight.stype == DENSE or weight._pattern.is_full:
        return call.run_dense([indices, stored_as(weight, DENSE)])[0]
    rows = positions(indices).clip(0, len(weight) - 1)
    return NDArray(weight._pattern.look_up(weight._values, rows), weight._context)


def _gradients_of_look_up(call: Call) -> Gradients:
    indices, weight = call.inputs
    rows, (extent, width) = positions(indices).clip(0, len(weight) - 1).ravel(), weight.shape

    def gradients(dy: Any) -> list[Any]:
        pattern = CsrPattern((len(rows), extent), rows, np.arange(len(rows) + 1))
        one_hot = wrap(pattern, np.ones(len(rows), dy.dtype), dy._context)
        return [None, _dot(one_hot, reshaped(stored_as(dy, DENSE), (len(rows), width)), transpose_a=True)]

    return gradients


@chooses("_contrib_SparseEmbedding")
def _sparse_embedding(p: Parameters, indices: str, weight: str) -> Method | None:
    return Method(DENSE, _look_up, _gradients_of_look_up, (1,)) if indices == DENSE and weight != CSR else None


@chooses("Embedding")
def _embedding(p: Parameters, indices: str, weight: str) -> Method | None:
    method = _sparse_embedding(p, indices, weight)
    return method._replace(row_gradients=()) if method and not p.sparse_grad else method
