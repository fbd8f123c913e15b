"""Probability densities, and histograms."""

from collections.abc import Callable
from inspect import signature
from math import log, pi
from typing import Any

import numpy as np

from remx import core
from remx.core import Buffer, Spec, Tensor
from remx.errors import ParameterError, ShapeError
from remx.ops.conventions import check_same_shape, define, flat
from remx.ops.registry import operator
from remx.ops.samplers import declare

_FEW_BINS, _LONG = 48, range(1 << 16, 1 << 31)


def _times_log(factor: Tensor, x: Tensor) -> Tensor:
    """``factor * log(x)``, which is zero where both are."""
    return factor * core.log(core.where(core.equal(factor, 0) & core.equal(x, 0), 1, x))


def _negative_binomial(sample: Tensor, k: Tensor, p: Tensor) -> Tensor:
    orders = core.gammaln(sample + k) - core.gammaln(sample + 1) - core.gammaln(k)
    return orders + k * core.log(p) + _times_log(sample, 1 - p)


_LOG_DENSITIES: dict[str, Callable[..., Tensor]] = {
    "uniform": lambda sample, low, high: core.where((sample < low) | (sample > high), -np.inf, -core.log(high - low)),
    "normal": lambda sample, mu, sigma: -0.5 * ((sample - mu) / sigma) ** 2 - core.log(sigma) - 0.5 * log(2 * pi),
    "gamma": lambda sample, alpha, beta: (
        alpha * core.log(beta) + _times_log(alpha - 1, sample) - beta * sample - core.gammaln(alpha)
    ),
    "exponential": lambda sample, lam: core.log(lam) - lam * sample,
    "poisson": lambda sample, lam: _times_log(sample, lam) - core.gammaln(sample + 1) - lam,
    "negative_binomial": _negative_binomial,
    "generalized_negative_binomial": lambda sample, mu, alpha: _negative_binomial(
        sample, 1 / alpha, 1 / (mu * alpha + 1)
    ),
    "dirichlet": lambda sample, alpha: (
        core.reduce_sum(_times_log(alpha - 1, sample) - core.gammaln(alpha), -1)
        + core.gammaln(core.reduce_sum(alpha, -1))
    ),
}


def _define_density(name: str, log_density: Callable[..., Tensor]) -> None:
    def density(sample: Tensor, *parameters: Tensor, is_log: bool) -> Tensor:
        check_same_shape(*parameters)
        shape = parameters[0].shape
        split = len(shape) - (name == "dirichlet")  # its last axis lists the classes
        spread = (*shape[:split], *(1,) * (sample.ndim - len(shape)), *shape[split:])
        if sample.shape[:split] != shape[:split] or core.broadcast_shapes(sample.shape, spread) != sample.shape:
            raise ShapeError(f"samples of shape {sample.shape} do not fit parameters of shape {shape}")
        result = log_density(sample, *[core.reshape(parameter, spread) for parameter in parameters])
        return result if is_log else core.exp(result)

    doc = f"Return the {name.replace('_', ' ')} density of each sample, or its logarithm."
    doc += " The parameters belong to the leading axes of `sample`."
    declare(density, list(signature(log_density).parameters), is_log=(bool, False))
    define(f"_random_pdf_{name} random_pdf_{name}", doc, density)


for _name, _log_density in _LOG_DENSITIES.items():
    _define_density(_name, _log_density)


def _count_between(x: Tensor, edges: Tensor) -> Tensor:
    """For a few edges, comparing every element with each is quicker than finding its place among them."""
    reached = core.reduce_sum(core.cast(x >= edges[:-1, None], core.int32), 1)
    beyond = core.reduce_sum(core.cast(x > edges[-1:], core.int32), 0, keepdims=True)
    return core.cast(reached - core.concat([reached[1:], beyond], 0), core.int64)


@operator(
    "_histogram",
    optional={"bins": lambda p: p.bin_cnt is None},
    outputs=lambda p: 2,
    dtypes=lambda p, dtype: {"output0": core.int64},
)
def histogram(
    data: Tensor, bins: Tensor | None = None, *, bin_cnt: int | None = None, range: tuple[float, ...] | None = None
) -> list[Tensor]:
    """Count the elements between the edges `bins`, or in `bin_cnt` equal parts of `range`. Also return the edges."""
    if bins is not None and (bins.ndim != 1 or bins.size < 2):
        raise ShapeError(f"the edges must be a vector of two or more, not of shape {bins.shape}")
    if bins is None and (not bin_cnt or bin_cnt < 0 or range is not None and (len(range) != 2 or range[0] > range[1])):
        raise ParameterError(f"a positive number of bins and an ascending range are needed, not {bin_cnt} and {range}")

    def edges_for(values: Buffer, edges: Any = bin_cnt) -> Buffer:
        try:
            return np.histogram_bin_edges(values, edges, range)  # type: ignore[arg-type]
        except ValueError as error:
            raise ParameterError(f"histogram: {error}") from None

    def count(values: Buffer, *edges: Buffer) -> Any:
        # Given the edges, NumPy counts by sorting, which is vectorised and twice as quick.
        return np.histogram(values, edges_for(values, *edges))

    length = bin_cnt or 0 if bins is None else bins.size - 1
    edge_type = (data.dtype if core.is_float(data.dtype) else core.float32) if bins is None else bins.dtype
    if bins is None and data.dtype.char in "fd" and length <= _FEW_BINS and data.size in _LONG:
        extremes = core.stack([core.reduce(kind, data) for kind in ("min", "max")])
        edges = core.host_call("histogram", edges_for, [extremes], Spec((length + 1,), edge_type))
        return [_count_between(flat(data), edges), edges]
    call = core.HostCall("histogram", count, (Spec((length,), core.int64), Spec((length + 1,), edge_type)))
    return list(call.apply(data) if bins is None else call.apply(data, bins))
