"""Taking parts of sparse arrays, and joining them."""

import numpy as np

from remx.core import Buffer
from remx.errors import BoundsError, DTypeError
from remx.ndarray.ndarray import NDArray
from remx.ndarray.sparse.arrays import BaseSparseNDArray, wrap
from remx.ndarray.sparse.elementwise import values_at
from remx.ndarray.sparse.loops import group
from remx.ndarray.sparse.methods import CSR, DENSE, ROWS, Call, Gradients, Method, chooses
from remx.ndarray.sparse.patterns import CsrPattern, RowPattern
from remx.ndarray.sparse.products import positions
from remx.ndarray.tape import Rule, is_tracked
from remx.ops.registry import Parameters
from remx.ops.slicing import slice_key


def _starts(counts: Buffer) -> Buffer:
    return np.concatenate([np.zeros(1, np.int64), counts.cumsum()])


def _slice(call: Call) -> NDArray:
    matrix = call.inputs[0]
    pattern, key = matrix._pattern, (*slice_key(call.p.begin, call.p.end, call.p.step), slice(None), slice(None))
    rows, columns = (range(extent)[part] for extent, part in zip(matrix.shape, key, strict=False))
    indptr = pattern.indptr[rows.start : rows.start + len(rows) + 1]
    indices, values = pattern.indices[indptr[0] : indptr[-1]], matrix._values[indptr[0] : indptr[-1]]
    indptr = indptr - indptr[0]
    if len(columns) == matrix.shape[1]:
        return wrap(CsrPattern(call.spec.shape, indices.copy(), indptr), values.copy(), matrix._context)
    inside = np.flatnonzero((indices >= columns.start) & (indices < columns.stop))
    part = CsrPattern(call.spec.shape, indices[inside] - columns.start, inside.searchsorted(indptr))
    return wrap(part, values[inside], matrix._context)


@chooses("slice")
def _slicing(p: Parameters, stype: str) -> Method | None:
    return Method(CSR, _slice) if stype == CSR and set(p.step) <= {None, 1} else None


def _take(call: Call) -> NDArray:
    matrix, indices = call.inputs
    pattern, rows = matrix._pattern, positions(indices)
    CsrPattern.keyed_shape(call.spec.shape)
    if len(rows) and not len(matrix):
        raise BoundsError("take: the matrix has no rows")
    rows = rows.clip(0, len(matrix) - 1) if call.p.mode == "clip" else rows % len(matrix)
    counts = pattern.indptr[rows + 1] - pattern.indptr[rows]
    indptr = _starts(counts)
    places = np.arange(indptr[-1]) + (pattern.indptr[rows] - indptr[:-1]).repeat(counts)
    return wrap(CsrPattern(call.spec.shape, pattern.indices[places], indptr), matrix._values[places], matrix._context)


@chooses("take")
def _taking(p: Parameters, *stypes: str) -> Method | None:
    return Method(CSR, _take) if stypes == (CSR, DENSE) and p.axis == 0 and p.mode != "raise" else None


def _stack(call: Call) -> NDArray:
    patterns = [x._pattern for x in call.inputs]
    indptr = _starts(np.concatenate([np.diff(each.indptr) for each in patterns]))
    pattern = CsrPattern(call.spec.shape, np.concatenate([each.indices for each in patterns]), indptr)
    return wrap(pattern, np.concatenate([x._values for x in call.inputs]), call.inputs[0]._context)


@chooses("Concat")
def _joining(p: Parameters, *stypes: str) -> Method | None:
    return Method(CSR, _stack) if set(stypes) == {CSR} and p.dim == 0 else None


def listed_rows(indices: NDArray, shape: tuple[int, ...]) -> RowPattern:
    """Return the pattern of the rows that `indices` lists, in any order and perhaps repeatedly."""
    rows = positions(indices).ravel()
    if len(outside := rows[rows.view(np.uint64) >= shape[0]]):  # negative ones too
        raise BoundsError(f"an array of shape {shape} has no row {outside[0]}")
    return RowPattern(shape, group(rows, shape[0]).keys)


def only(array: NDArray, pattern: RowPattern) -> NDArray:
    """Return a row-sparse array that stores just these rows of an array of any kind."""
    values = values_at(array, pattern)
    shared = isinstance(array, BaseSparseNDArray) and values is array._values
    result = wrap(pattern, values.copy() if shared else values, array._context)
    if is_tracked(array):
        Rule([array], [result], lambda dy: [only(dy, pattern)])
    return result


def _retain(call: Call) -> NDArray:
    array, indices = call.inputs
    pattern = listed_rows(indices, array.shape)
    return only(array, pattern) if len(array._pattern.indices) else array.copy()


def _gradients_of_retain(call: Call) -> Gradients:
    pattern = listed_rows(call.inputs[1], call.spec.shape)
    return lambda dy: [only(dy, pattern), None]


@chooses("_sparse_retain")
def _retaining(p: Parameters, data: str, indices: str) -> Method:
    if data != ROWS:
        raise DTypeError(f"retain: the storage type of data must be row_sparse, not {data}; convert it with tostype")
    return Method(ROWS, _retain, _gradients_of_retain, (0,))
