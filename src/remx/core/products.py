"""The matrix product, and the sliding windows that turn a convolution into one."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import prod
from typing import Any

import numpy as np

from remx.core import blas
from remx.core.dtypes import widened
from remx.core.movement import reshape, swap_axes
from remx.core.reductions import sum_to
from remx.core.shapes import Shape, broadcast_shapes
from remx.core.tensor import Buffer, Primitive, Spec, Tensor
from remx.errors import DTypeError, ShapeError

_MOST_LISTED = 1 << 16
"""Up to this many elements, one call with a list of places is quicker than a call for each element of a window."""


@dataclass(frozen=True)
class MatMul(Primitive):
    """``(..., m, k) @ (..., k, n)``, where the leading axes broadcast."""

    approximate: bool = False
    """Whether this is a layer of a network, which `precision` governs, and not linear algebra, which stays exact."""

    def infer(self, a: Tensor, b: Tensor) -> Spec:
        if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-2]:
            raise ShapeError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
        if a.dtype != b.dtype:
            raise DTypeError(f"the matrices must have one type, not {a.dtype} and {b.dtype}")
        return Spec((*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), a.dtype)

    def evaluate(self, a: Buffer, b: Buffer) -> Any:
        if (wide := widened(a.dtype)) != a.dtype:
            return self.evaluate(a.astype(wide), b.astype(wide)).astype(a.dtype)
        if a.ndim > 2 and b.ndim == 2 and a.size:  # one large product is quicker than many small ones
            return blas.multiply(a.reshape(-1, a.shape[-1]), b).reshape(*a.shape[:-1], b.shape[1])
        return blas.multiply(a, b)

    def gradient(self, dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        da = sum_to(self(dy, swap_axes(b)), a.shape)
        if b.ndim == 2 and y.size and a.size:
            a, dy = reshape(a, (-1, a.shape[-1])), reshape(dy, (-1, dy.shape[-1]))
            if b.node.primitive.aliases:  # a transposed weight: give its gradient in the order it is stored in
                return da, swap_axes(self(swap_axes(dy), a))
        return da, sum_to(self(swap_axes(a), dy), b.shape)


def matmul(a: Tensor, b: Tensor, approximate: bool = False) -> Tensor:
    """Multiply matrices, or stacks of them that broadcast."""
    return MatMul(approximate)(a, b)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Apply a dense layer, whose `weight` has a row for each output, to the last axis of `x`."""
    y = matmul(x, swap_axes(weight), approximate=True)
    return y if bias is None else y + bias


@dataclass(frozen=True)
class Window:
    """How a window slides over the spatial axes of a channels-last tensor ``(batch, *spatial, channels)``."""

    size: Shape
    stride: Shape
    dilation: Shape
    padding: tuple[tuple[int, int], ...]
    """The elements imagined before and after each spatial axis."""

    def __post_init__(self) -> None:
        if not len(self.size) == len(self.stride) == len(self.dilation) == len(self.padding):
            raise ShapeError(f"kernel, stride, dilation and padding must have one length: {self}")
        if min((*self.size, *self.stride, *self.dilation)) < 1:
            raise ShapeError(f"kernel, stride and dilation must be positive: {self}")

    def padded(self, spatial: Shape) -> Shape:
        """Return the spatial extents with the padding."""
        if len(spatial) != len(self.size):
            raise ShapeError(f"a kernel of {self.size} needs {len(self.size)} spatial axes, not {spatial}")
        return tuple(low + extent + high for extent, (low, high) in zip(spatial, self.padding, strict=True))

    def positions(self, spatial: Shape) -> Shape:
        """Return how many times the window fits along each axis."""
        axes = zip(self.padded(spatial), self.size, self.stride, self.dilation, strict=True)
        counts = tuple((extent - (size - 1) * dilation - 1) // stride + 1 for extent, size, stride, dilation in axes)
        if min(counts) < 1:
            raise ShapeError(f"a kernel of {self.size} does not fit the padded input of {self.padded(spatial)}")
        return counts

    def spread(self, positions: Shape, shape: Shape, strides: Shape) -> tuple[Shape, Shape]:
        """Return the shape ``(batch, *positions, *size, channels)`` and the strides that view a padded tensor so."""
        steps = [step * stride for steps in (self.stride, self.dilation) for step, stride in zip(steps, strides[1:])]  # noqa: B905
        return (shape[0], *positions, *self.size, shape[-1]), (strides[0], *steps, strides[-1])

    def taps(self, positions: Shape) -> list[tuple[slice, ...]]:
        """For each element of the window, index what it meets in the padded tensor at all `positions`."""
        per_axis = [
            [slice(tap * dilation, tap * dilation + (count - 1) * stride + 1, stride) for tap in range(size)]
            for count, size, stride, dilation in zip(positions, self.size, self.stride, self.dilation, strict=True)
        ]
        return [(slice(None), *tap) for tap in product(*per_axis)]


@dataclass(frozen=True)
class Unfold(Primitive):
    """Every window of an already padded tensor, as ``(batch, *positions, taps, channels)``."""

    window: Window
    positions: Shape

    def infer(self, x: Tensor) -> Spec:
        return Spec((x.shape[0], *self.positions, prod(self.window.size), x.shape[-1]), x.dtype)

    def evaluate(self, x: Buffer) -> Buffer:
        shape = (len(x), *self.positions, prod(self.window.size), x.shape[-1])
        if max(prod(shape), x.size) <= _MOST_LISTED:
            return x.take(_places(self.window, self.positions, x.shape)).reshape(shape)
        return _windows_of(x, self.window, self.positions).reshape(shape)

    def gradient(self, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
        return Fold(self.window, x.shape)(dy)


def _windows_of(x: Buffer, window: Window, positions: Shape) -> Buffer:
    return np.lib.stride_tricks.as_strided(x, *window.spread(positions, x.shape, x.strides)).copy()


@lru_cache(16)
def _places(window: Window, positions: Shape, shape: Shape) -> Buffer:
    """The flat position in a padded tensor of each element of its windows."""
    return _windows_of(np.arange(prod(shape)).reshape(shape), window, positions).ravel()


@dataclass(frozen=True)
class Fold(Primitive):
    """The adjoint of `Unfold`: add every window back where it lies in a padded tensor of `shape`."""

    window: Window
    shape: Shape

    def infer(self, windows: Tensor) -> Spec:
        return Spec(self.shape, windows.dtype)

    def evaluate(self, windows: Buffer) -> Buffer:
        total = np.zeros(self.shape, widened(windows.dtype), like=windows)
        window, positions = self.window, windows.shape[1:-2]
        if max(windows.size, total.size) <= _MOST_LISTED:
            np.add.at(
                total.reshape(-1),
                _places(window, positions, self.shape),
                windows.astype(total.dtype, copy=False).ravel(),
            )
            return total.astype(windows.dtype, copy=False)
        if prod(positions) < prod(window.size):  # taps and positions play like parts, so loop over the fewer
            windows = np.moveaxis(
                windows.reshape(len(windows), prod(positions), *window.size, windows.shape[-1]), 1, -2
            )
            window, positions = Window(positions, window.dilation, window.stride, window.padding), window.size
        for position, tap in enumerate(window.taps(positions)):
            total[tap] += windows[..., position, :]
        return total.astype(windows.dtype, copy=False)

    def gradient(self, dy: Tensor, y: Tensor, windows: Tensor) -> Tensor:
        return Unfold(self.window, windows.shape[1:-2])(dy)
