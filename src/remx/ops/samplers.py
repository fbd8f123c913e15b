"""Random samples. Each distribution gives three operators: for numbers, for a tensor's shape, and for tensors."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from inspect import Parameter, Signature
from itertools import product
from math import log, prod
from typing import Any, NamedTuple

import numpy as np

from remx import core
from remx.core import Buffer, DType, Shape, Spec, Tensor
from remx.errors import DTypeError, ParameterError, ShapeError
from remx.ops.conventions import at_least_1d, check_same_shape, define
from remx.ops.registry import operator

_MOST_TABULATED_RATE = 10
_MANY_DRAWS, _DRAWS_PER_TABLE = 1 << 15, 64
_FEW_DRAWS, _FEW_COMPARISONS = 8, 1 << 14  # more are found sooner by a binary search


class Distribution(NamedTuple):
    """`draw` takes a NumPy generator, the `Spec` of the result and the parameters, which broadcast to its shape."""

    draw: Callable[..., Any]
    defaults: Mapping[str, float]
    domain: str = ""
    """A condition on the parameters, in words; `allows` tests it."""
    allows: Callable[..., Any] = lambda *parameters: True

    def check(self, *parameters: Any) -> None:
        """Raise if any of the numbers or arrays lies outside the domain."""
        if not np.all(self.allows(*parameters)):
            given = ", ".join(f"{name}={value}" for name, value in zip(self.defaults, parameters, strict=True))
            raise ParameterError(f"the distribution needs {self.domain}, but has {given:.200}")

    def sample(self, shape: Shape, dtype: DType, *parameters: Tensor | float) -> Tensor:
        """Return a sample. Parameters that are numbers are checked now, and tensors when their values are there."""
        spec, tensors = Spec(shape, dtype), [x for x in parameters if isinstance(x, Tensor)]
        core.full(shape, 0)  # refuses negative extents
        if not tensors:
            self.check(*parameters)

        def draw(generator: np.random.Generator, *buffers: Buffer) -> Any:
            remaining = iter(buffers)
            values = [next(remaining) if isinstance(x, Tensor) else x for x in parameters]
            if buffers:
                self.check(*values)
            return self.draw(generator, spec, *values)

        return core.sample("sample", draw, tensors, spec)


def _working_type(spec: Spec) -> DType:
    return core.float32 if core.widened(spec.dtype) == core.float32 else core.float64


def _uniform(generator: Any, spec: Spec, low: Any, high: Any) -> Any:
    values = np.asarray(low + (high - low) * generator.random(spec.shape, _working_type(spec)), spec.dtype)
    # Rounding to the result's type must not reach the open end of the range.
    low, high = np.asarray(low, spec.dtype), np.asarray(high, spec.dtype)
    reached = values == high
    return np.where(reached, np.nextafter(high, low), values) if np.count_nonzero(reached) else values


def _normal(generator: Any, spec: Spec, loc: Any, scale: Any) -> Any:
    return loc + scale * generator.standard_normal(spec.shape, _working_type(spec))


def _poisson_tables(rates: Any) -> Buffer:
    """For each rate, a row with the chances of at most 0, 1, 2, ... events."""
    column = np.reshape(rates, (-1, 1)).astype(np.float64)
    return np.concatenate([np.exp(-column), column / np.arange(1, 30 + 4 * column.max())], 1).cumprod(1).cumsum(1)


@lru_cache(64)
def _poisson_table(rate: float) -> Buffer:
    return _poisson_tables(rate).ravel()


def _poisson(generator: Any, spec: Spec, lam: Any) -> Any:
    """Many draws at each of some small rates are found sooner in tables of their distribution functions."""
    size = prod(spec.shape)
    if not isinstance(lam, np.ndarray) or not lam.ndim:
        if lam > _MOST_TABULATED_RATE:
            return generator.poisson(lam, spec.shape)
        if size < _MANY_DRAWS:
            return _poisson_table(float(lam)).searchsorted(generator.random(spec.shape), "right")
    elif size < max(_MANY_DRAWS, _DRAWS_PER_TABLE * lam.size) or lam.max() > _MOST_TABULATED_RATE:
        return generator.poisson(lam, spec.shape)
    rates = len(tables := _poisson_tables(lam))
    counts = np.zeros((rates, size // rates), np.uint8)
    height, width = max(_MANY_DRAWS // counts.shape[1], 1), _MANY_DRAWS
    for top, left in product(range(0, rates, height), range(0, counts.shape[1], width)):
        block = counts[top : top + height, left : left + width]
        points = generator.random(block.shape)
        for totals in tables[top : top + height].T:
            if not (passed := points >= totals[:, None]).any():
                break
            block += passed.view(np.uint8)
    return counts.reshape(spec.shape)


def _overdispersed_poisson(generator: Any, spec: Spec, mu: Any, alpha: Any) -> Any:
    spread = np.where(alpha == 0, 1, alpha)
    return generator.poisson(mu * np.where(alpha == 0, 1, generator.gamma(1 / spread, spread, spec.shape)))


DISTRIBUTIONS = {
    "uniform": Distribution(_uniform, {"low": 0, "high": 1}),
    "normal": Distribution(
        _normal, {"loc": 0, "scale": 1}, "a scale of 0 or more", lambda loc, scale: ~np.less(scale, 0)
    ),
    "gamma": Distribution(
        lambda generator, spec, alpha, beta: generator.gamma(alpha, beta, spec.shape),
        {"alpha": 1, "beta": 1},
        "a positive shape and scale",
        lambda alpha, beta: ~(np.less_equal(alpha, 0) | np.less_equal(beta, 0)),
    ),
    "exponential": Distribution(
        lambda generator, spec, lam: generator.standard_exponential(spec.shape) / lam,
        {"lam": 1},
        "a positive rate",
        lambda lam: lam > 0,
    ),
    "poisson": Distribution(
        _poisson,
        {"lam": 1},
        "a finite rate of 0 or more",
        lambda lam: (lam >= 0) & np.less(lam, np.float64(9e18)),
    ),
    "negative_binomial": Distribution(
        lambda generator, spec, k, p: generator.negative_binomial(k, p, spec.shape),
        {"k": 1, "p": 1},
        "k > 0 and 0 < p <= 1",
        lambda k, p: (k > 0) & (p > 0) & (p <= 1),
    ),
    "generalized_negative_binomial": Distribution(
        _overdispersed_poisson,
        {"mu": 1, "alpha": 1},
        "a mean and a dispersion of 0 or more",
        lambda mu, alpha: (mu >= 0) & (alpha >= 0),
    ),
}


def declare(function: Callable[..., Any], inputs: list[str], **parameters: tuple[Any, Any]) -> Callable[..., Any]:
    """Give a function of ``*tensors, **values`` the named inputs, and parameters given as (annotation, default)."""
    listed = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, annotation=Tensor) for name in inputs]
    for name, (annotation, default) in parameters.items():
        listed.append(Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation, default=default))
    function.__signature__ = Signature(listed)  # type: ignore[attr-defined]
    function.__annotations__ = {each.name: each.annotation for each in listed}
    return function


def _real(dtype: DType) -> DType:
    if not core.is_float(dtype):
        raise DTypeError(f"the samples must have a floating-point type, not {dtype}")
    return dtype


def _define_samplers(name: str, distribution: Distribution) -> None:
    def from_numbers(*, shape: Shape, ctx: Any, dtype: DType, **numbers: float) -> Tensor:
        return distribution.sample(shape or (1,), _real(dtype), *numbers.values())

    def like(data: Tensor, **numbers: float) -> Tensor:
        return distribution.sample(data.shape, _real(data.dtype), *numbers.values())

    def from_tensors(*tensors: Tensor, shape: Shape, dtype: DType | None) -> Tensor:
        check_same_shape(*tensors)
        first = tensors[0]
        spread = [core.reshape(x, (*x.shape, *(1,) * len(shape))) for x in tensors]
        dtype = dtype or (first.dtype if core.is_float(first.dtype) else core.float32)
        return distribution.sample((*first.shape, *shape), _real(dtype), *spread)

    numbers = {parameter: (float, default) for parameter, default in distribution.defaults.items()}
    inputs = ["mu", "sigma"] if name == "normal" else list(numbers)
    short = name if name in ("uniform", "normal") else ""
    doc = f"Draw from the {name.replace('_', ' ')} distribution"
    declare(from_numbers, [], **numbers, shape=(Shape, ()), ctx=(Any, None), dtype=(DType, core.float32))
    define(f"_random_{name} random_{name} {short}", f"{doc}.", from_numbers)
    define(
        f"_random_{name}_like",
        f"{doc}, into an array like `data`.",
        declare(like, ["data"], **numbers),
        same_shape=True,
    )
    declare(from_tensors, inputs, shape=(Shape, ()), dtype=(DType | None, None))
    define(f"_sample_{name} sample_{name}", f"{doc}: a sample of `shape` for each element of the inputs.", from_tensors)


for _name, _distribution in DISTRIBUTIONS.items():
    _define_samplers(_name, _distribution)


def random_integers(low: int, high: int, shape: Shape, dtype: DType) -> Tensor:
    """Return whole numbers from `low` up to but not including `high`, all equally likely."""
    if dtype.kind not in "iu":
        raise DTypeError(f"the samples must have an integer type, not {dtype}")
    if not np.iinfo(dtype).min <= low < high <= np.iinfo(dtype).max + 1:
        raise ParameterError(f"the range from {low} up to {high} is empty or does not fit {dtype}")
    return core.sample("randint", lambda generator: generator.integers(low, high, shape, dtype), [], Spec(shape, dtype))


@operator("_random_randint", "random_randint")
def randint(*, low: int, high: int, shape: Shape = (), ctx: Any = None, dtype: DType = core.int32) -> Tensor:
    """Draw whole numbers from `low` up to but not including `high`."""
    return random_integers(low, high, shape or (1,), dtype)


def categories(weights: Tensor, count: int) -> Tensor:
    """Draw `count` int64 positions along the last axis, as likely as their `weights`, for each line."""
    if not weights.ndim or not weights.shape[-1]:
        raise ShapeError(f"the last axis of {weights.shape} must list at least one probability")
    spec, last = Spec((*weights.shape[:-1], count), core.float64), weights.shape[-1] - 1
    totals = core.cumsum(core.cast(core.stop_gradient(weights), core.float64), -1)
    points = core.sample("categories", lambda generator: generator.random(spec.shape), [], spec) * totals[..., -1:]
    # What is drawn is the number of totals that a point has passed.
    if count <= _FEW_DRAWS or weights.size * count <= _FEW_COMPARISONS:
        return core.reduce_sum(core.cast(totals[..., None, :last] <= points[..., None], core.int64), -1)
    passed = core.full(spec.shape, 0, core.int64)
    for bit in reversed(range(last.bit_length())):
        trial = core.minimum(passed + (1 << bit), last)
        passed = core.select(core.take_along_axis(totals, trial - 1, -1) <= points, trial, passed)
    return passed


@operator(
    "_sample_multinomial",
    "sample_multinomial",
    outputs=lambda p: 1 + p.get_prob,
    dtypes=lambda p, dtype: {"output1": dtype},
)
def multinomial(data: Tensor, *, shape: Shape = (), get_prob: bool = False, dtype: DType = core.int32) -> list[Tensor]:
    """Draw `shape` positions from each distribution along the last axis; with `get_prob`, their log-likelihood too."""
    drawn = categories(data, prod(shape))
    largest = 2 ** (np.finfo(dtype).nmant + 1) if core.is_float(dtype) else np.iinfo(dtype).max
    if data.shape[-1] - 1 > largest:
        raise DTypeError(f"{dtype} cannot number {data.shape[-1]} categories")
    results = [core.cast(drawn, dtype), core.log(core.take_along_axis(data, drawn, -1))]
    return [at_least_1d(core.reshape(result, (*data.shape[:-1], *shape))) for result in results[: 1 + get_prob]]


@operator("_shuffle", "shuffle", same_shape=True)
def shuffle(data: Tensor) -> Tensor:
    """Put the rows, or the elements of a vector, in a random order."""
    count = data.shape[core.axis_index(0, data.ndim)]
    order = core.sample("shuffle", lambda generator: generator.permutation(count), [], Spec((count,), core.int64))
    return core.take(data, order)


@operator("_sample_unique_zipfian", outputs=lambda p: 2)
def unique_zipfian(*, range_max: int, shape: Shape = ()) -> list[Tensor]:
    """Draw rows of distinct classes below `range_max`, log-uniformly. Also return how many draws each row took."""
    if len(shape) != 2 or not 0 < shape[1] <= range_max:
        raise ParameterError(f"shape must be (rows, classes in a row), with 1 to {range_max} classes, not {shape}")
    rows, wanted = shape

    def draw_row(generator: np.random.Generator) -> Buffer:
        draws = firsts = np.empty(0, np.int64)
        while len(firsts) < wanted:
            more = np.exp(generator.random(max(len(draws), 2 * wanted)) * log(range_max + 1)).astype(np.int64) - 1
            draws = np.concatenate([draws, more])
            firsts = np.sort(np.unique(draws, return_index=True)[1])[:wanted]
        return np.append(draws[firsts], firsts[-1] + 1)

    spec = Spec((rows, wanted + 1), core.int64)
    table = core.sample("zipfian", lambda generator: [draw_row(generator) for _ in range(rows)], [], spec)
    return [table[:, :-1], table[:, -1]]
