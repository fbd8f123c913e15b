"""Reductions and statistics with NumPy's conventions: an empty tuple of axes reduces nothing."""

from collections.abc import Sequence
from math import prod
from typing import Literal

import numpy as np

from remx import core
from remx.core import Buffer, DType, Shape, Tensor
from remx.core.reductions import ReduceKind
from remx.errors import ParameterError, ShapeError
from remx.ops.conventions import at_least_1d, define, flat, requiring
from remx.ops.indexing import diagonal
from remx.ops.numpy.elementwise import BINARY
from remx.ops.numpy.promotion import promoted, real, real_type
from remx.ops.reductions import extreme_position, mean_and_variance
from remx.ops.registry import Parameters, operator

_COMBINE = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def _total_type(dtype: DType) -> DType:
    return dtype if core.is_float(dtype) or dtype.itemsize >= 4 else core.int64


def _reduced(kind: ReduceKind, x: Tensor, axis: Shape | None, keepdims: bool, initial: float | None) -> Tensor:
    if initial is None:
        return core.reduce(kind, x, axis, keepdims)
    if not x.size:
        return core.full(core.reduce_sum(x, axis, keepdims).shape, initial, x.dtype)
    return BINARY[_COMBINE[kind]][0](core.reduce(kind, x, axis, keepdims), core.constant(initial, x.dtype))


def _define_total(names: str, kind: ReduceKind, what: str) -> None:
    def total(
        a: Tensor,
        *,
        axis: Shape | None = None,
        dtype: DType | None = None,
        keepdims: bool = False,
        initial: float | None = None,
    ) -> Tensor:
        dtype = dtype or _total_type(a.dtype)
        narrowing = core.is_float(dtype) and dtype.itemsize < a.dtype.itemsize  # round the result, not each term
        terms = core.cast(a, core.float64 if narrowing else dtype)
        return core.cast(_reduced(kind, terms, axis, keepdims, initial), dtype)

    define(names, f"Return the {what} along `axis`.", total, dtypes=lambda p, t: {"output": p.dtype or _total_type(t)})


def _define_extreme(kind: Literal["max", "min"], what: str) -> None:
    def extreme(
        a: Tensor, *, axis: Shape | None = None, keepdims: bool = False, initial: float | None = None
    ) -> Tensor:
        return _reduced(kind, a, axis, keepdims, initial)

    def position(data: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return extreme_position(kind == "max", at_least_1d(data), axis, keepdims and data.ndim > 0)

    define(f"_np_{kind} _np_a{kind}", f"Return the {what} element along `axis`.", extreme)
    doc = f"Return the position of the first {what} element along `axis`."
    define(f"_npi_arg{kind}", doc, position, dtypes=lambda p, dtype: {"output": core.int64})


_define_total("_np_sum", "sum", "sum")
_define_total("_np_prod _np_product", "prod", "product")
_define_extreme("max", "largest")
_define_extreme("min", "smallest")


@operator("_np_any", "_np_sometrue", dtypes=lambda p, dtype: {"output": core.bool_})
def any_true(data: Tensor, *, axis: Shape | None = None, keepdims: bool = False) -> Tensor:
    """Say whether any element along `axis` is not zero."""
    return _reduced("max", core.cast(core.cast(data, core.bool_), core.uint8), axis, keepdims, 0) > 0


@operator("_np_all", dtypes=lambda p, dtype: {"output": core.bool_})
def all_true(data: Tensor, *, axis: Shape | None = None, keepdims: bool = False) -> Tensor:
    """Say whether no element along `axis` is zero."""
    return ~any_true(core.equal(data, 0), axis=axis, keepdims=keepdims)


def _real_output(p: Parameters, dtype: DType) -> dict[str, DType]:
    return {"output": p.dtype or real_type(dtype)}


def _precise(x: Tensor, dtype: DType | None) -> Tensor:
    return x if core.is_float(x.dtype) and dtype in (None, x.dtype) else core.cast(x, core.float64)


@operator("_npi_mean", dtypes=_real_output)
def mean(a: Tensor, *, axis: Shape | None = None, dtype: DType | None = None, keepdims: bool = False) -> Tensor:
    """Return the mean along `axis`. The sum is kept in `dtype` if that is an integer type."""
    if dtype is not None and not core.is_float(dtype):
        count = prod(a.shape[each] for each in core.axis_indices(axis, a.ndim))
        total = core.cast(core.reduce_sum(core.cast(a, dtype), axis, keepdims), core.float64)
        kept = core.reduce_sum(a, axis, True).shape

        def gradient(dy: Tensor, y: Tensor, x: Tensor) -> Tensor:  # through integers it would be cut off to zero
            return core.broadcast_to(core.reshape(core.cast(dy, x.dtype) / count, kept), x.shape)

        return core.with_gradient(core.cast(total / count, dtype), [a], gradient)
    return core.cast(core.reduce_mean(_precise(a, dtype), axis, keepdims), dtype or real_type(a.dtype))


def _define_spread(name: str, what: str) -> None:
    def spread(
        a: Tensor, *, axis: Shape | None = None, dtype: DType | None = None, ddof: int = 0, keepdims: bool = False
    ) -> Tensor:
        axes = core.axis_indices(axis, a.ndim)
        count, (_, variance) = (
            prod(a.shape[each] for each in axes),
            mean_and_variance(_precise(a, dtype), axes, keepdims),
        )
        variance = variance * count / max(count - ddof, 0) if ddof else variance
        return core.cast(core.sqrt(variance) if name == "std" else variance, dtype or real_type(a.dtype))

    doc = f"Return the {what} along `axis`, with `ddof` fewer degrees of freedom than elements."
    define(f"_npi_{name}", doc, spread, dtypes=_real_output)


_define_spread("var", "variance")
_define_spread("std", "standard deviation")


@operator("_npi_average", optional={"weights": lambda p: p.weighted}, outputs=lambda p: 1 + p.returned)
def average(
    a: Tensor,
    weights: Tensor | None = None,
    *,
    axis: Shape | None = None,
    returned: bool = False,
    weighted: bool = True,
) -> list[Tensor]:
    """Return the weighted mean along `axis`, and the sum of the weights if `returned`."""
    a, weights = promoted(real(a), core.ones_like(a) if weights is None else weights)
    if weights.shape != a.shape:
        if not axis or len(axis) > 1 or weights.shape != (a.shape[core.axis_index(axis[0], a.ndim)],):
            raise ShapeError(f"weights of shape {weights.shape} fit neither {a.shape} nor its axis {axis}")
        weights = core.broadcast_to(core.along(weights, axis[0], a.ndim), a.shape)
    total = core.reduce_sum(weights, axis)
    return [core.reduce_sum(a * weights, axis) / total, total][: 1 + returned]


@operator("_np_trace")
def trace(data: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Return the sum along a diagonal of two axes."""
    return core.reduce_sum(diagonal(data, offset, axis1, axis2), -1)


@operator("_npi_percentile", optional={"q": lambda p: p.q_scalar is None})
def percentile(
    a: Tensor,
    q: Tensor | None = None,
    *,
    axis: Shape | None = None,
    interpolation: Literal["linear", "lower", "higher", "midpoint", "nearest"] = "linear",
    keepdims: bool = False,
    q_scalar: float | None = None,
) -> Tensor:
    """Return the values below which `q` percent of the elements along `axis` lie. The axes of `q` come first."""
    axes, result = core.axis_indices(axis, a.ndim), core.reduce_max(a, axis, keepdims).shape
    order = [*axes, *(each for each in range(a.ndim) if each not in axes)]
    lines = core.reshape(core.transpose(real(a), order), (prod(a.shape[each] for each in axes), *result))
    ranked = core.take_along_axis(lines, core.argsort(lines, 0), 0)
    share = core.constant(q_scalar, core.float64) if q is None else core.cast(q, core.float64)
    rank = requiring(share, (share >= 0) & (share <= 100), "percentiles lie from 0 to 100") * (lines.shape[0] - 1) / 100
    if interpolation != "linear":
        below, above = core.floor(rank), core.ceil(rank)
        rank = {"lower": below, "higher": above, "midpoint": (below + above) / 2}.get(interpolation, rank)
        rank = core.round_half_even(rank) if interpolation == "nearest" else rank
    low, high = core.take(ranked, core.floor(rank)), core.take(ranked, core.ceil(rank))
    fraction = core.cast(core.reshape(rank - core.floor(rank), (*rank.shape, *(1,) * len(result))), low.dtype)
    value = core.where(core.equal(low, high), low, low + fraction * (high - low))
    return core.where(core.isnan(ranked[-1]), np.nan, value)


def _counts(p: Parameters, data: Buffer) -> list[Buffer]:
    if data.ndim != 1 or core.is_float(data.dtype) or data.min(initial=0) < 0 or p.minlength < 0:
        raise ParameterError(
            f"the input must be a vector of integers, and neither they nor minlength negative: {data.dtype}{data.shape}"
        )
    return [np.bincount(data.astype(np.int64, copy=False), minlength=p.minlength)]


@operator("_npi_bincount", optional={"weights": lambda p: p.has_weights}, concrete=("data",), survey=_counts)
def bincount(
    data: Tensor,
    weights: Tensor | None = None,
    *,
    minlength: int = 0,
    has_weights: bool = False,
    found: Sequence[Tensor],
) -> Tensor:
    """Count how often each number from 0 up occurs in a vector, or add up its `weights`."""
    if weights is None:
        return found[0]
    if weights.shape != data.shape:
        raise ShapeError(f"weights of shape {weights.shape} do not fit {data.shape}")
    return core.scatter(core.full(found[0].shape, 0, weights.dtype), [data], weights, mode="add")


@operator("_npi_diff")
def diff(a: Tensor, *, n: int = 1, axis: int = -1) -> Tensor:
    """Take the differences between neighbours along `axis`, `n` times."""
    if n < 0:
        raise ParameterError(f"n must not be negative, but is {n}")
    for _ in range(n):
        later, earlier = core.slice_axis(a, axis, 1, None), core.slice_axis(a, axis, None, -1)
        a = later ^ earlier if a.dtype == core.bool_ else later - earlier
    return a


@operator(
    "_npi_ediff1d",
    optional={
        "input2": lambda p: p.to_begin_arr_given or p.to_end_arr_given,
        "input3": lambda p: p.to_begin_arr_given and p.to_end_arr_given,
    },
)
def ediff1d(
    input1: Tensor,
    input2: Tensor | None = None,
    input3: Tensor | None = None,
    *,
    to_begin_arr_given: bool = False,
    to_end_arr_given: bool = False,
    to_begin_scalar: float | None = None,
    to_end_scalar: float | None = None,
) -> Tensor:
    """Take the differences between neighbours in the flattened array, and put further values before and after."""

    def margin(values: Tensor | None, number: float | None) -> Tensor:
        values = core.constant([] if number is None else number) if values is None else values
        return core.cast(flat(values), input1.dtype)

    first, last = (input2, input3) if to_begin_arr_given else (None, input2)
    return core.concat([margin(first, to_begin_scalar), diff(flat(input1)), margin(last, to_end_scalar)], 0)
