"""Picking, inserting, removing and ordering elements."""

from collections.abc import Sequence
from typing import Any

import numpy as onp

from remx.numpy.calls import NUMBERS, call, call_all, index_operand, is_symbol, one_or_all, only_default, operand
from remx.numpy.manipulation import ravel


def take(a: Any, indices: Any, axis: int | None = None, mode: str = "raise", out: Any = None) -> Any:
    """Index one axis, or the flattened array. `mode` says whether indices outside it "raise", "wrap" or "clip"."""
    return call(
        "_npi_take", ravel(a) if axis is None else a, index_operand(indices), axis=axis or 0, mode=mode, out=out
    )


def _places(obj: Any) -> tuple[list[Any], dict[str, Any]]:
    """The inputs and the parameters that stand for a position, a slice or an array of positions."""
    if isinstance(obj, slice):
        return [], {"start": obj.start, "stop": obj.stop, "step": 1 if obj.step is None else obj.step}
    return ([], {"int_ind": obj}) if isinstance(obj, int | onp.integer) else ([index_operand(obj)], {})


def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    """Remove a position along `axis`, a slice, or those of the listed positions that lie inside it."""
    inputs, parameters = _places(obj)
    return call("_npi_delete", arr, *inputs, axis=axis, **parameters)


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    """Insert `values` before a position along `axis`, or before each of several."""
    inputs, parameters = _places(obj)
    name = "_npi_insert_" + ("tensor" if inputs else "slice" if isinstance(obj, slice) else "scalar")
    if isinstance(values, NUMBERS):
        return call(name, arr, *inputs, val=values, axis=axis, **parameters)
    return call(name, arr, values, *inputs, axis=axis, **parameters)


def nonzero(a: Any) -> tuple[Any, ...]:
    """Return, for each axis of an array, the positions of the elements that are not zero."""
    return tuple(call("_npi_nonzero_by_axis", a))


def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Any:
    """Return the distinct elements, or slices along `axis`, in order, and whichever lists are asked for.

    Those give each one's first position, each element's place among them, and how often each occurs.
    """
    wanted = {"return_index": return_index, "return_inverse": return_inverse, "return_counts": return_counts}
    return one_or_all(call_all("_npi_unique", ar, axis=axis, **wanted))


def unravel_index(indices: Any, shape: int | Sequence[int], order: str = "C") -> tuple[Any, ...]:
    """Turn flat positions into coordinates in `shape`, an array for each axis."""
    only_default(order=(order, "C"))
    if isinstance(indices, NUMBERS):
        return onp.unravel_index(int(indices), shape)
    return tuple(call_all("_npi_unravel_index", index_operand(indices), shape=shape))


def diag_indices_from(arr: Any) -> Any:
    """Return the index of the main diagonal. For a symbol it is one tensor, with a row for each axis."""
    rows = call("_npi_diag_indices_from", arr)
    return tuple(rows) if not is_symbol(rows) else rows


def sort(a: Any, axis: int | None = -1, kind: str | None = None, order: None = None) -> Any:
    """Sort along `axis`; None sorts the flattened array. Every `kind` is stable."""
    only_default(order=(order, None))
    return call("sort", a, axis=axis)


def argsort(a: Any, axis: int | None = -1, kind: str | None = None, order: None = None) -> Any:
    """Return the positions that sort the elements along `axis`. Equal elements keep their order."""
    only_default(order=(order, None))
    return call("argsort", a, axis=axis, dtype="int64")


def shape(a: Any) -> tuple[int, ...]:
    """Return the extent of each axis."""
    return tuple(operand(a).shape)


def ndim(a: Any) -> int:
    """Return the number of axes."""
    return len(shape(a))


def size(a: Any, axis: int | None = None) -> int:
    """Return the number of elements, in all or along `axis`."""
    return int(operand(a).size) if axis is None else shape(a)[axis]


def shares_memory(a: Any, b: Any, max_work: int | None = None) -> bool:
    """Say whether two arrays have an element in the same memory."""
    return bool(onp.may_share_memory(a._read(), b._read()))


may_share_memory = shares_memory
