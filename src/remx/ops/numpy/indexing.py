"""Selecting, inserting and deleting elements. Many of these have a shape that depends on values."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np

from remx import core
from remx.core import Buffer, Shape, Tensor
from remx.errors import BoundsError, MXNetError, ShapeError
from remx.ops.conventions import at_least_1d, flat, flat_or_axis, requiring
from remx.ops.indexing import IndexMode, bounded, marked, true_places, unravel_index
from remx.ops.registry import Parameters, operator, value_of


@contextmanager
def _as_own_errors() -> Iterator[None]:
    try:
        yield
    except MXNetError:
        raise
    except (IndexError, ValueError) as error:
        raise (BoundsError if isinstance(error, IndexError) else ShapeError)(str(error)) from None


def _positions(obj: Tensor | None, int_ind: int | None, *bounds: int | None) -> Any:
    if obj is not None:
        return value_of(obj) if obj.dtype == core.bool_ else value_of(obj).astype(np.int64)
    return slice(*bounds) if int_ind is None else int_ind


@operator("_npi_delete", optional={"obj": lambda p: p.step is None and p.int_ind is None}, concrete=("obj",))
def delete(
    arr: Tensor,
    obj: Tensor | None = None,
    *,
    start: int | None = None,
    stop: int | None = None,
    step: int | None = None,
    int_ind: int | None = None,
    axis: int | None = None,
) -> Tensor:
    """Remove positions along `axis`: one, a slice, or those of the listed ones that lie inside it."""
    arr, axis = flat_or_axis(arr, axis)
    places, removed = np.arange(arr.shape[axis]), _positions(obj, int_ind, start, stop, step)
    if obj is not None and obj.dtype != core.bool_:
        removed = np.intersect1d(removed, places)
    with _as_own_errors():
        return core.take(arr, core.constant(np.delete(places, removed)), axis)


@operator(
    "_npi_insert_tensor",
    optional={"values": lambda p: p.val is None, "obj": lambda p: p.step is None and p.int_ind is None},
    concrete=("obj",),
)
@operator("_npi_insert_slice", optional={"values": lambda p: p.val is None, "obj": lambda p: False})
@operator("_npi_insert_scalar", optional={"values": lambda p: p.val is None, "obj": lambda p: False})
def insert(
    arr: Tensor,
    values: Tensor | None = None,
    obj: Tensor | None = None,
    *,
    val: int | float | None = None,
    start: int | None = None,
    stop: int | None = None,
    step: int | None = None,
    int_ind: int | None = None,
    axis: int | None = None,
) -> Tensor:
    """Insert `values`, or the number `val`, before one position along `axis`, a slice of them, or those listed."""
    values = core.constant(val, arr.dtype) if values is None else core.cast(values, arr.dtype)
    # NumPy inserts the elements' numbers, which then say where each element of the result comes from.
    old, new = np.arange(arr.size).reshape(arr.shape), arr.size + np.arange(values.size).reshape(values.shape)
    with _as_own_errors():
        sources = np.insert(old, _positions(obj, int_ind, start, stop, step), new, axis)
    return core.take(core.concat([flat(arr), flat(values)], 0), core.constant(sources))


_COORDINATES: dict[str, Any] = {
    "concrete": ("x",),
    "survey": lambda p, x: [marked(x)],
    "dtypes": lambda p, dtype: {"output": core.int64},
}


@operator("_npx_nonzero", "_npi_nonzero", **_COORDINATES)
def nonzero(x: Tensor, *, found: Sequence[Tensor]) -> Tensor:
    """Return a row of coordinates for each element that is not zero."""
    return core.swap_axes(found[0])


@operator("_npi_nonzero_by_axis", **_COORDINATES)
def nonzero_by_axis(x: Tensor, *, found: Sequence[Tensor]) -> Tensor:
    """Return the coordinates of the elements that are not zero, a row for each axis."""
    return found[0]


def _distinct(p: Parameters, data: Buffer) -> list[Buffer]:
    with _as_own_errors():
        results = np.unique(data, p.return_index, p.return_inverse, p.return_counts, p.axis)
    distinct, *lists = results if isinstance(results, tuple) else [results]
    return [np.ascontiguousarray(distinct), *(each.astype(np.int64, copy=False).ravel() for each in lists)]


@operator(
    "_npi_unique",
    concrete=("data",),
    survey=_distinct,
    outputs=lambda p: 1 + p.return_index + p.return_inverse + p.return_counts,
)
def unique(
    data: Tensor,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    found: Sequence[Tensor],
) -> list[Tensor]:
    """Return the distinct elements, or slices along `axis`, in order, and whichever lists are asked for.

    Those give each one's first position, each element's place among them, and how often each occurs.
    """
    return list(found)


@operator("_npi_unravel_index", outputs=lambda p: len(p.shape))
def coordinates(indices: Tensor, *, shape: Shape) -> list[Tensor]:
    """Turn flat positions into coordinates in `shape`, an output for each axis."""
    places = core.cast(indices, core.int64)
    places = requiring(places, (places >= 0) & (places < prod(shape)), f"a position lies outside shape {shape}")
    rows = unravel_index(places, shape=shape)
    return [rows[axis] for axis in range(len(shape))]


@operator("_npi_diag_indices_from")
def diag_indices_from(data: Tensor) -> Tensor:
    """Return the coordinates of the main diagonal, a row for each axis."""
    if data.ndim < 2 or len(set(data.shape)) > 1:
        raise ShapeError(f"the array needs two or more axes of one extent, not shape {data.shape}")
    return core.broadcast_to(core.iota(data.shape[0]), (data.ndim, data.shape[0]))


def _check_mask(data: Tensor, mask: Tensor, start_axis: int) -> None:
    if data.shape[start_axis:][: mask.ndim] != mask.shape:
        raise BoundsError(f"a mask of shape {mask.shape} does not fit {data.shape} from axis {start_axis} on")


@operator("_npi_boolean_mask_assign_scalar")
def fill_masked(data: Tensor, mask: Tensor, *, value: int | float, start_axis: int = 0) -> Tensor:
    """Return `data` with a number where `mask`, which covers the axes from `start_axis` on, is true."""
    _check_mask(data, mask, start_axis)
    return core.where(core.reshape(mask, (*mask.shape, *(1,) * (data.ndim - start_axis - mask.ndim))), value, data)


@operator("_npi_boolean_mask_assign_tensor", concrete=("mask",), survey=true_places)
def assign_masked(data: Tensor, mask: Tensor, value: Tensor, *, start_axis: int = 0, found: Sequence[Tensor]) -> Tensor:
    """Return `data` with `value` spread over the places where `mask` is true."""
    _check_mask(data, mask, start_axis)
    merged = core.reshape(data, (*data.shape[:start_axis], mask.size, *data.shape[start_axis + mask.ndim :]))
    values = at_least_1d(core.cast(value, data.dtype))
    return core.reshape(core.scatter(merged, found, values, start_axis), data.shape)


@operator("_npx_constraint_check", dtypes=lambda p, dtype: {"output": core.bool_})
def constraint_check(input: Tensor, *, msg: str = "Constraint violated.") -> Tensor:
    """Return true if all elements are, and otherwise raise a ValueError that says `msg`."""
    return requiring(core.constant(True), input, msg)


@operator("_npi_take")
def take(a: Tensor, indices: Tensor, *, axis: int = 0, mode: IndexMode = "raise") -> Tensor:
    """Index one axis of `a`. Unless `mode` clips them, negative indices count from the end."""
    return core.take(a, bounded(indices, a.shape[core.axis_index(axis, a.ndim)], mode), axis)
