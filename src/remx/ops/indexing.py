"""Operators that read or write at positions given by data. Indices may have any type; fractions are cut off."""

from collections.abc import Sequence
from math import prod
from typing import Literal

import numpy as np

from remx import core
from remx.compiler import Options
from remx.compiler.program import uses_kernel
from remx.core import Buffer, DType, Shape, Tensor
from remx.core.shapes import dense_strides
from remx.errors import BoundsError, DTypeError, ParameterError, ShapeError
from remx.ops.conventions import at_least_1d, check_same_shape, flat, requiring
from remx.ops.registry import Parameters, operator

IndexMode = Literal["clip", "raise", "wrap"]
_MANY_MARKS = 1 << 16


def bounded(indices: Tensor, extent: int, mode: IndexMode) -> Tensor:
    """Return int64 indices, clipped or wrapped into an axis. Under "raise" the gather itself checks them."""
    if indices.dtype == core.bool_:
        raise DTypeError("truth values are not positions; select by a mask with boolean_mask or where")
    indices = core.cast(indices, core.int64)
    if mode == "raise" or not extent:
        return indices
    return core.clip(indices, 0, extent - 1) if mode == "clip" else indices % extent


@operator("take")
def take(a: Tensor, indices: Tensor, *, axis: int = 0, mode: IndexMode = "clip") -> Tensor:
    """Index one axis of `a`. `mode` says what becomes of indices outside it."""
    indices = bounded(indices, a.shape[core.axis_index(axis, a.ndim)], mode)
    if mode == "raise":  # a gather would count negative ones from the end
        indices = requiring(indices, indices >= 0, "an index is negative", BoundsError)
    return core.take(a, indices, axis)


@operator(
    "Embedding",
    shapes=lambda p, data: {"weight": (p.input_dim, p.output_dim)},
    dtypes=lambda p, dtype: {"weight": p.dtype},
    sparse_when=lambda p: p.sparse_grad,
)
def embedding(
    data: Tensor,
    weight: Tensor,
    *,
    input_dim: int,
    output_dim: int,
    dtype: DType = core.float32,
    sparse_grad: bool = False,
) -> Tensor:
    """Look up a row of `weight` for each index in `data`. Indices outside the table are clipped."""
    if weight.shape != (input_dim, output_dim):
        raise ShapeError(f"the weight must have shape {(input_dim, output_dim)}, not {weight.shape}")
    return take(weight, data)


def _without(shape: Shape, axis: int) -> Shape:
    axis = core.axis_index(axis, len(shape))
    return shape[:axis] + shape[axis + 1 :]


@operator("pick", "choose_element_0index", shapes=lambda p, data: {"index": _without(data, p.axis) or (1,)})
def pick(
    data: Tensor, index: Tensor, *, axis: int = -1, keepdims: bool = False, mode: Literal["clip", "wrap"] = "clip"
) -> Tensor:
    """Take one element from each line along `axis`, at the position that `index` gives for that line."""
    lines = _without(data.shape, axis)
    if index.size != prod(lines):
        raise ShapeError(f"axis {axis} of {data.shape} needs an index of shape {lines}, not {index.shape}")
    index = core.expand_dims(core.reshape(bounded(index, data.shape[axis], mode), lines), axis)
    picked = core.take_along_axis(data, index, axis)
    return picked if keepdims else at_least_1d(core.squeeze(picked, axis))


@operator("batch_take")
def batch_take(a: Tensor, indices: Tensor) -> Tensor:
    """Take one element from each row of `a`."""
    return core.reshape(pick(a, indices), indices.shape)


@operator("fill_element_0index")
def fill_element(lhs: Tensor, mhs: Tensor, rhs: Tensor) -> Tensor:
    """Return the matrix `lhs` with ``mhs[i]`` in column ``rhs[i]`` of each row ``i``."""
    return core.scatter(lhs, [core.iota(lhs.shape[0]), rhs], mhs)


@operator("one_hot")
def one_hot(
    indices: Tensor, *, depth: int, on_value: float = 1, off_value: float = 0, dtype: DType = core.float32
) -> Tensor:
    """Add a last axis of extent `depth` that holds `on_value` at each index, and `off_value` elsewhere."""
    if depth < 0:
        raise ParameterError(f"depth must not be negative, but is {depth}")
    hit = core.equal(core.cast(indices, core.int64)[..., None], core.iota(depth))
    return core.where(hit, core.constant(on_value, dtype), off_value)


@operator("_onehot_encode")
def onehot_encode(lhs: Tensor, rhs: Tensor) -> Tensor:
    """Return the one-hot rows for the indices `lhs`, in a matrix like `rhs`."""
    return one_hot(lhs, depth=rhs.shape[-1], dtype=rhs.dtype)


def _index_rows(indices: Tensor) -> list[Tensor]:
    if not indices.ndim or not indices.shape[0]:
        raise ShapeError(f"the indices need a row for each axis that they index, but have shape {indices.shape}")
    return [indices[row] for row in range(indices.shape[0])]


@operator("gather_nd")
def gather_nd(data: Tensor, indices: Tensor) -> Tensor:
    """Return ``data[indices[0], indices[1], ...]``. Negative indices count from the end."""
    return at_least_1d(core.gather(data, _index_rows(indices)))


@operator("scatter_nd")
def scatter_nd(data: Tensor, indices: Tensor, *, shape: Shape) -> Tensor:
    """Put `data` into zeros of `shape`, at the places that `gather_nd` would read."""
    return core.scatter(core.full(shape, 0, data.dtype), _index_rows(indices), data)


@operator("_backward_gather_nd")
def scatter_add_nd(data: Tensor, indices: Tensor, *, shape: Shape) -> Tensor:
    """Do as `scatter_nd` does, but add up the values for a repeated place."""
    return core.scatter(core.full(shape, 0, data.dtype), _index_rows(indices), data, mode="add")


@operator("_scatter_set_nd")
def scatter_set_nd(lhs: Tensor, rhs: Tensor, indices: Tensor, *, shape: Shape = ()) -> Tensor:
    """Return `lhs` with `rhs` at the places that `gather_nd` would read."""
    return core.scatter(lhs, _index_rows(indices), rhs)


@operator("where", partial=lambda *_: None)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Take `x` where `condition` is not zero, and `y` elsewhere. A vector as `condition` chooses whole rows."""
    check_same_shape(x, y)
    if condition.shape not in (x.shape, x.shape[:1]):
        raise ShapeError(f"the condition must have shape {x.shape} or {x.shape[:1]}, not {condition.shape}")
    return core.where(condition if condition.shape == x.shape else core.along(condition, 0, x.ndim), x, y)


def marked(x: Buffer) -> Buffer:
    """Return the coordinates of the elements that are not zero, a row for each axis."""
    marks = np.ascontiguousarray(x, bool)
    if marks.size and uses_kernel(marks.size >= _MANY_MARKS):
        from remx.backends.cpu.kernels.sparse import marking  # small programs never load the backend

        return marking.marked(marks, Options().team_size)
    return np.array(marks.nonzero())


def true_places(p: Parameters, mask: Buffer) -> list[Buffer]:
    """The survey of a mask: the flat positions of the elements that are not zero."""
    return [marked(mask.ravel())[0]]


@operator("_contrib_boolean_mask", concrete=("index",), survey=true_places)
def boolean_mask(data: Tensor, index: Tensor, *, axis: int = 0, found: Sequence[Tensor]) -> Tensor:
    """Keep the positions along `axis` at which the vector `index` is not zero."""
    if index.shape != (data.shape[core.axis_index(axis, data.ndim)],):
        raise ShapeError(f"a mask of shape {index.shape} does not fit axis {axis} of {data.shape}")
    return core.take(data, found[0], axis)


@operator("_contrib_index_copy")
def index_copy(old_tensor: Tensor, index_vector: Tensor, new_tensor: Tensor) -> Tensor:
    """Return `old_tensor` with the rows of `new_tensor` in place of those that `index_vector` lists."""
    return core.scatter(old_tensor, [flat(index_vector)], new_tensor)


@operator("_contrib_index_array", dtypes=lambda p, dtype: {"output": core.int64})
def index_array(data: Tensor, *, axes: Shape | None = None) -> Tensor:
    """Return, on a new last axis, each element's own position along `axes` or along all axes."""
    chosen = range(data.ndim) if axes is None else [core.axis_index(axis, data.ndim) for axis in axes]
    positions = [core.along(core.iota(data.shape[axis]), axis, data.ndim) for axis in chosen]
    if not positions:
        return core.full((*data.shape, 0), 0, core.int64)
    return core.stack([core.broadcast_to(position, data.shape) for position in positions], -1)


@operator("_ravel_multi_index", "ravel_multi_index")
def ravel_multi_index(data: Tensor, *, shape: Shape) -> Tensor:
    """Turn coordinates in `shape`, one row for each axis, into flat positions. The first extent may be -1."""
    if data.shape[:1] != (len(shape),):
        raise ShapeError(f"shape {shape} needs {len(shape)} rows of coordinates, not {data.shape}")
    strides = core.along(core.constant(dense_strides(shape), core.int64), 0, data.ndim)
    return core.cast(core.reduce_sum(core.cast(data, core.int64) * strides, 0), data.dtype)


@operator("_unravel_index", "unravel_index")
def unravel_index(data: Tensor, *, shape: Shape) -> Tensor:
    """Turn flat positions into coordinates in `shape`, one row for each axis. The first extent may be -1."""
    rest, rows = core.cast(data, core.int64), []
    for extent in reversed(shape):
        outer = rest / extent
        remainder = rest - outer * extent
        rows.append(rest if extent < 0 else core.select(remainder < 0, remainder + extent, remainder))
        rest = outer
    return core.stack([core.cast(row, data.dtype) for row in reversed(rows)])


def diagonal_positions(rows: int, columns: int, offset: int) -> list[Tensor]:
    """Return the row and the column of each element on a diagonal, `offset` above the main one."""
    first_row, first_column = max(-offset, 0), max(offset, 0)
    steps = core.iota(max(min(rows - first_row, columns - first_column), 0))
    return [steps + first_row, steps + first_column]


def diagonal(x: Tensor, offset: int = 0, axis1: int = -2, axis2: int = -1) -> Tensor:
    """Remove two axes, and add a last one that runs along their diagonal."""
    axes = core.axis_indices((axis1, axis2), x.ndim)
    matrices = core.transpose(x, [*(axis for axis in range(x.ndim) if axis not in axes), *axes])
    return core.gather(matrices, diagonal_positions(x.shape[axis1], x.shape[axis2], offset), -2)


def diagonal_matrices(x: Tensor, offset: int = 0) -> Tensor:
    """Put each vector along the last axis on a diagonal of a square matrix of zeros."""
    side = x.shape[core.axis_index(-1, x.ndim)] + abs(offset)
    zeros = core.full((*x.shape[:-1], side, side), 0, x.dtype)
    return core.scatter(zeros, diagonal_positions(side, side, offset), x, -2)


@operator("diag")
def diag(data: Tensor, *, k: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Return the `k`-th diagonal of two axes or, given a vector, the matrix with that as its `k`-th diagonal."""
    result = diagonal_matrices(data, k) if data.ndim == 1 else diagonal(data, k, axis1, axis2)
    if data.size and not result.size:
        raise BoundsError(f"axes {axis1} and {axis2} of {data.shape} have no diagonal {k}")
    return result
