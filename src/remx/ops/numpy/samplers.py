"""The operators behind `mx.np.random`. Each parameter is a number or, where that is None, the next input.

A sample that is a function of its parameters and of fixed noise passes gradients to them.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from remx import core
from remx.core import Buffer, DType, Shape, Spec, Tensor
from remx.errors import ParameterError, ShapeError
from remx.ops import matrices
from remx.ops.conventions import define
from remx.ops.numpy.promotion import real_type
from remx.ops.registry import Parameters, operator
from remx.ops.samplers import DISTRIBUTIONS, Distribution, declare, random_integers

_NORMAL = DISTRIBUTIONS["normal"]
_BLOCK = 1 << 13
"""Draws that stay in the cache from one pass over them to the next."""


def _noise(method: str, like: Distribution) -> Distribution:
    """Standard noise, drawn only for parameters that `like` allows."""
    return like._replace(draw=lambda generator, spec, *parameters: getattr(generator, method)(size=spec.shape))


def _from_uniform(transform: Callable[[Buffer], Buffer]) -> Distribution:
    """Noise as NumPy's method of the same name draws it, but with vectorised logarithms."""

    def draw(generator: np.random.Generator, spec: Spec, *parameters: Any) -> Buffer:
        noise = np.empty(prod(spec.shape), spec.dtype)
        for start in range(0, noise.size, _BLOCK):
            block = noise[start : start + _BLOCK]
            block[...] = transform(np.maximum(generator.random(block.size), 2.0**-53))
        return noise.reshape(spec.shape)

    return _NORMAL._replace(draw=draw)


def _positive(method: str, *names: str) -> Distribution:
    return Distribution(
        lambda generator, spec, *parameters: getattr(generator, method)(*parameters, spec.shape),
        dict.fromkeys(names, 1),
        "positive parameters",
        lambda *parameters: all(np.all(np.greater(parameter, 0)) for parameter in parameters),
    )


def _shifted(noise: Tensor, loc: Any, scale: Any) -> Any:
    return loc + scale * noise


_SHAPED = _noise("standard_exponential", _positive("weibull", "a"))
_SCALED = _SHAPED._replace(defaults={"scale": 1}, domain="a scale of 0 or more", allows=lambda scale: scale >= 0)
_STANDARD_NORMAL = _NORMAL._replace(draw=lambda generator, spec, *_: generator.standard_normal(spec.shape, spec.dtype))
_FAMILIES: dict[str, tuple[Distribution, Callable[..., Tensor] | None]] = {
    "uniform": (DISTRIBUTIONS["uniform"], None),
    "normal": (_STANDARD_NORMAL, _shifted),
    "logistic": (_from_uniform(lambda u: np.log(u / (1 - u))), _shifted),
    "gumbel": (_from_uniform(lambda u: -np.log(-np.log(1 - u))), _shifted),
    "exponential": (_SCALED, lambda noise, scale: scale * noise),
    "rayleigh": (_SCALED, lambda noise, scale: scale * core.sqrt(2 * noise)),
    "weibull": (_SHAPED, lambda noise, a: noise ** (1 / a)),
    "pareto": (_SHAPED, lambda noise, a: core.expm1(noise / a)),
    "powerd": (_SHAPED, lambda noise, a: core.exp(-noise / a)),
    "gamma": (_positive("gamma", "shape", "scale"), None),
    "beta": (_positive("beta", "a", "b"), None),
}


def _sample_shape(size: Shape | None, *tensors: Tensor) -> Shape:
    shape = core.broadcast_shapes(size or (), *[x.shape for x in tensors])
    if size is not None and shape != size:
        raise ShapeError(f"parameters of shapes {[x.shape for x in tensors]} do not broadcast to the size {size}")
    return shape


def _define_sampler(name: str, family: str, batched: bool = False) -> None:
    distribution, transform = _FAMILIES[family]

    def sampler(*inputs: Tensor | None, size: Shape | None, ctx: Any, dtype: DType, **numbers: float | None) -> Tensor:
        wide = core.widened(real_type(dtype))
        tensors = [core.cast(x, wide) for x in inputs if x is not None]
        shape = (*(size or ()), *_sample_shape(None, *tensors)) if batched else _sample_shape(size, *tensors)
        parameters = [tensors.pop(0) if number is None else number for number in numbers.values()]
        if transform is None:
            return core.cast(distribution.sample(shape, dtype if core.is_float(dtype) else wide, *parameters), dtype)
        return core.cast(transform(distribution.sample(shape, wide, *parameters), *parameters), dtype)

    def present(position: int) -> Callable[[Parameters], bool]:
        return lambda p: sum(getattr(p, parameter) is None for parameter in numbers) > position

    numbers = dict.fromkeys(distribution.defaults, (float | None, None))
    optional = {f"input{position + 1}": present(position) for position in range(len(numbers))}
    declare(sampler, list(optional), **numbers, size=(Shape | None, None), ctx=(Any, None), dtype=(DType, core.float32))
    doc = f"Draw from the {family} distribution" + (", `size` times for each set of parameters." if batched else ".")
    define(f"_npi_{name}", doc, sampler, optional=optional)


for _family in _FAMILIES:
    _define_sampler(_family, _family)
for _family in ("uniform", "normal"):
    _define_sampler(f"{_family}_n", _family, batched=True)

_BERNOULLI = Distribution(
    lambda generator, spec, prob: generator.random(spec.shape) < prob,
    {"prob": 0.5},
    "a probability from 0 to 1",
    lambda prob: (prob >= 0) & (prob <= 1),
)


@operator("_npi_bernoulli", optional={"input1": lambda p: p.prob is None and p.logit is None})
def bernoulli(
    input1: Tensor | None = None,
    *,
    prob: float | None = None,
    logit: float | None = None,
    size: Shape | None = None,
    ctx: Any = None,
    dtype: DType = core.float32,
    is_logit: bool = False,
) -> Tensor:
    """Draw ones and zeros, given the probability of a one or its logit."""
    given = core.cast(core.constant(logit if is_logit else prob) if input1 is None else input1, core.float64)
    return _BERNOULLI.sample(_sample_shape(size, given), dtype, core.sigmoid(given) if is_logit else given)


@operator("_npi_random_randint")
def randint(*, low: int, high: int, shape: Shape = (), ctx: Any = None, dtype: DType = core.int64) -> Tensor:
    """Draw whole numbers from `low` up to but not including `high`."""
    return random_integers(low, high, shape, dtype)


def _drawn(name: str, draw: Callable[..., Any], parameters: list[Tensor], spec: Spec) -> Tensor:
    """A sample by one of NumPy's own methods, which checks the parameters itself."""

    def checked(generator: np.random.Generator, *buffers: Buffer) -> Any:
        try:
            return draw(generator, *buffers)
        except ValueError as error:
            raise ParameterError(f"{name}: {error}") from None

    return core.sample(name, checked, [core.cast(x, core.float64) for x in parameters], spec)


@operator(
    "_npi_choice",
    optional={"input1": lambda p: p.a is None or p.weighted, "input2": lambda p: p.a is None and p.weighted},
    dtypes=lambda p, dtype: {"output": core.int64},
)
def choice(
    input1: Tensor | None = None,
    input2: Tensor | None = None,
    *,
    a: int | None = None,
    size: Shape | None = None,
    ctx: Any = None,
    replace: bool = True,
    weighted: bool = False,
) -> Tensor:
    """Draw positions below `a`, or among the rows of the first input. If `weighted`, the last gives their chances."""
    inputs = [x for x in (input1, input2) if x is not None]
    count = inputs[0].shape[core.axis_index(0, inputs[0].ndim)] if a is None else a

    def draw(generator: np.random.Generator, weights: Buffer | None = None) -> Any:
        return generator.choice(count, size or None, replace, None if weights is None else weights / weights.sum())

    return _drawn("choice", draw, inputs[-1:] if weighted else [], Spec(size or (), core.int64))


@operator("_npi_multinomial", optional={"a": lambda p: p.pvals is None}, dtypes=lambda p, t: {"output": core.int64})
def multinomial(
    a: Tensor | None = None, *, n: int, pvals: tuple[float, ...] | None = None, size: Shape | None = None
) -> Tensor:
    """Count the outcomes of `n` trials. The last outcome has whatever probability the others leave."""

    def draw(generator: np.random.Generator, chances: Buffer) -> Any:
        total = chances[:-1].sum()
        scale = total if 1 < total < 1 + 1e-5 else 1  # float32 chances may add up to a little over 1
        return generator.multinomial(n, chances / scale, size or None)

    chances = core.constant(pvals) if a is None else a
    if chances.ndim != 1:
        raise ShapeError(f"the probabilities must be a vector, not of shape {chances.shape}")
    spec = Spec((*(size or ()), chances.size), core.int64)
    return _drawn("multinomial", draw, [chances], spec) if chances.size else core.full(spec.shape, 0, spec.dtype)


@operator("_npi_multivariate_normal")
def multivariate_normal(mean: Tensor, cov: Tensor, *, size: Shape = ()) -> Tensor:
    """Draw `size` vectors for each mean and covariance matrix. No gradient passes to `cov`."""
    if mean.shape[-1:] != (matrices.side(cov),):
        raise ShapeError(f"means of shape {mean.shape} do not fit covariances of shape {cov.shape}")

    def draw(generator: np.random.Generator, cov: Buffer) -> Any:
        values, vectors = np.linalg.eigh(cov)
        if (values < -1e-3 * abs(values).max(-1, keepdims=True, initial=0)).any():
            raise ValueError("the covariance is not positive semidefinite")
        return (vectors @ (values.clip(0) ** 0.5 * generator.standard_normal(spec.shape))[..., None])[..., 0]

    spec = Spec((*size, *core.broadcast_shapes(mean.shape, cov.shape[:-1])), real_type(mean.dtype))
    return core.cast(mean, spec.dtype) + _drawn("multivariate_normal", draw, [cov], spec)
