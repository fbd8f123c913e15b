"""New arrays with NumPy's conventions."""

from math import log, pi
from typing import Any

from remx import core
from remx.core import DType, Shape, Tensor
from remx.errors import ParameterError
from remx.ops import creation
from remx.ops.conventions import define, flat
from remx.ops.indexing import index_array
from remx.ops.registry import operator

_BLOCK = 1024

# The classic definitions, under names that make a symbol read 0 as an extent and not as an unknown.
operator("_npi_zeros")(creation.zeros)
operator("_npi_ones")(creation.ones)
operator("_npi_arange")(creation.arange)


@operator("_npi_constant")
def constant(*, values: tuple[int | float, ...], shape: Shape = (), dtype: DType = core.float32) -> Tensor:
    """Return the array that the parameters spell out. This is how a graph holds an array that it was combined with."""
    return core.reshape(core.constant(values, dtype), shape)


@operator("_npi_full_like", same_shape=True)
def full_like(a: Tensor, *, fill_value: int | float, ctx: Any = None, dtype: DType | None = None) -> Tensor:
    """Return an array of the shape of `a`, with one value everywhere."""
    return core.full(a.shape, fill_value, dtype or a.dtype)


@operator("_npi_eye")
def eye(*, N: int, M: int | None = None, k: int = 0, ctx: Any = None, dtype: DType = core.float32) -> Tensor:
    """Return a matrix of `N` rows and `M` columns, by default as many, with ones on its `k`-th diagonal."""
    return core.cast(core.equal(creation.diagonal_offsets(N, N if M is None else M), k), dtype)


@operator("_npi_identity")
def identity(*, shape: Shape, ctx: Any = None, dtype: DType = core.float32) -> Tensor:
    """Return the identity matrix of `shape`."""
    if len(shape) != 2:
        raise ParameterError(f"a matrix has two extents, not {shape}")
    return eye(N=shape[0], M=shape[1], dtype=dtype)


@operator("_npi_indices")
def indices(*, dimensions: Shape, dtype: DType = core.int32, ctx: Any = None) -> Tensor:
    """Return, for each axis of a grid, every point's position along it."""
    return core.cast(core.move_axis(index_array(core.full(dimensions, 0)), -1, 0), dtype)


def _coarse_and_fine(start: float, step: float, count: int) -> tuple[Tensor, Tensor]:
    """A column and a row whose sums are `count` or more evenly spaced numbers, so a dear function needs few calls."""
    width = min(count, _BLOCK)
    rows, columns = (core.iota(extent, core.float64) for extent in (-(-count // width), width))
    return start + rows[:, None] * (width * step), columns * step


@operator("_npi_logspace")
def logspace(
    *,
    start: float,
    stop: float,
    num: int,
    endpoint: bool = True,
    base: float = 10,
    ctx: Any = None,
    dtype: DType = core.float32,
) -> Tensor:
    """Return the powers of `base` for `num` evenly spaced exponents."""
    if (
        num > _BLOCK
        and core.widened(dtype) == core.float32
        and base > 0
        and max(abs(start), abs(stop)) * abs(log(base)) < 99
    ):
        coarse, fine = _coarse_and_fine(start, (stop - start) / (num - endpoint), num)
        return flat(core.cast(base**coarse * base**fine, dtype))[:num]
    exponents = creation.linspace(start=start, stop=stop, num=num, endpoint=endpoint, dtype=core.float64)
    return core.cast(base**exponents, dtype)


def _define_window(name: str, *weights: float) -> None:
    def window(*, M: int, ctx: Any = None, dtype: DType = core.float32) -> Tensor:
        if M <= 1:
            return core.full((max(M, 0),), 1, dtype)
        total = core.constant(weights[0], core.float64)
        for order, weight in enumerate(weights[1:], 1):
            coarse, fine = _coarse_and_fine(-order * pi, order * 2 * pi / (M - 1), M)
            total += weight * core.cos(coarse) * core.cos(fine) - weight * core.sin(coarse) * core.sin(fine)
        return flat(core.cast(total, dtype))[:M]

    define(f"_npi_{name}", f"Return the {name.title()} window of `M` points.", window)


_define_window("hanning", 0.5, 0.5)
_define_window("hamming", 0.54, 0.46)
_define_window("blackman", 0.42, 0.5, 0.08)
