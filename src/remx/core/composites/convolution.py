"""Convolution and its two gradients. Images are channels-last, ``(batch, *spatial, channels)``.

Weights are ``(outputs, inputs per group, *window)``. The three composites are closed under differentiation.
"""

from dataclasses import dataclass
from math import prod

from remx.core.composite import Composite
from remx.core.movement import move_axis, pad, reshape, swap_axes
from remx.core.products import Fold, Unfold, Window, matmul
from remx.core.shapes import Shape
from remx.core.tensor import Spec, Tensor
from remx.errors import DTypeError, ShapeError


def unfold(x: Tensor, window: Window, fill: float = 0) -> Tensor:
    """Return every window of `x`, padded with `fill`, as ``(batch, *positions, taps, channels)``."""
    return Unfold(window, window.positions(x.shape[1:-1]))(pad(x, [(0, 0), *window.padding, (0, 0)], fill))


def fold(windows: Tensor, window: Window, spatial: Shape) -> Tensor:
    """Add windows, laid out as `unfold` gives them, back into an image with the extents `spatial`."""
    padded = Fold(window, (windows.shape[0], *window.padded(spatial), windows.shape[-1]))(windows)
    return pad(padded, [(0, 0), *((-low, -high) for low, high in window.padding), (0, 0)])


@dataclass(frozen=True)
class _Windowed(Composite):
    window: Window
    groups: int

    def _by_group(self, x: Tensor) -> Tensor:
        """``(*pixels, channels)`` as one ``(pixels, channels per group)`` matrix per group."""
        return swap_axes(reshape(x, (prod(x.shape[:-1]), self.groups, x.shape[-1] // self.groups)), 0, 1)

    def _patches(self, x: Tensor) -> Tensor:
        """The groups become images of their own before they are unfolded, while there is less to move."""
        apart = reshape(self._by_group(x), (self.groups * x.shape[0], *x.shape[1:-1], x.shape[-1] // self.groups))
        windows = unfold(apart, self.window)
        return reshape(windows, (self.groups, x.shape[0] * prod(windows.shape[1:-2]), prod(windows.shape[-2:])))

    def _filters(self, weight: Tensor) -> Tensor:
        return reshape(move_axis(weight, 1, -1), (self.groups, weight.shape[0] // self.groups, prod(weight.shape[1:])))

    def _check(self, weight: Tensor, x: Tensor, channels: int) -> None:
        if weight.shape[2:] != self.window.size or weight.shape[0] % self.groups or x.shape[-1] != channels:
            raise ShapeError(
                f"a weight of shape {weight.shape} does not fit {x.shape[-1]} channels in {self.groups} groups"
                f" and a kernel of {self.window.size}"
            )
        if weight.dtype != x.dtype:
            raise DTypeError(f"the data and the weight must have one type, not {x.dtype} and {weight.dtype}")


@dataclass(frozen=True)
class Convolution(_Windowed):
    def infer(self, x: Tensor, weight: Tensor) -> Spec:
        self._check(weight, x, prod(weight.shape[1:2]) * self.groups)
        return Spec((x.shape[0], *self.window.positions(x.shape[1:-1]), weight.shape[0]), x.dtype)

    def decompose(self, x: Tensor, weight: Tensor) -> Tensor:
        by_group = matmul(self._patches(x), swap_axes(self._filters(weight)))
        return reshape(swap_axes(by_group, 0, 1), self.infer(x, weight).shape)

    def gradient(self, dy: Tensor, y: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor | None, Tensor]:
        dx = ConvolutionTranspose(self.window, self.groups, x.shape[1:-1])(dy, weight) if x.size else None
        return dx, ConvolutionWeightGradient(self.window, self.groups)(x, dy)


@dataclass(frozen=True)
class ConvolutionTranspose(_Windowed):
    """The adjoint of a convolution of images with the extents `spatial`: its input's gradient, or a deconvolution."""

    spatial: Shape

    def infer(self, y: Tensor, weight: Tensor) -> Spec:
        self._check(weight, y, weight.shape[0])
        if min(self.spatial) < 1 or self.window.positions(self.spatial) != y.shape[1:-1]:
            raise ShapeError(f"no convolution with {self.window} turns {self.spatial} into {y.shape[1:-1]}")
        return Spec((y.shape[0], *self.spatial, weight.shape[1] * self.groups), y.dtype)

    def decompose(self, y: Tensor, weight: Tensor) -> Tensor:
        taps, channels = prod(self.window.size), weight.shape[1]
        by_group = matmul(self._by_group(y), self._filters(weight))
        windows = reshape(by_group, (self.groups * y.shape[0], *y.shape[1:-1], taps, channels))
        apart = reshape(
            fold(windows, self.window, self.spatial), (self.groups, y.shape[0] * prod(self.spatial), channels)
        )
        return reshape(swap_axes(apart, 0, 1), self.infer(y, weight).shape)

    def gradient(self, dx: Tensor, x: Tensor, y: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        dy = Convolution(self.window, self.groups)(dx, weight)
        return dy, ConvolutionWeightGradient(self.window, self.groups)(dx, y)


@dataclass(frozen=True)
class ConvolutionWeightGradient(_Windowed):
    """The gradient of a convolution's weight, from its input and the gradient of its output."""

    def infer(self, x: Tensor, dy: Tensor) -> Spec:
        return Spec((dy.shape[-1], x.shape[-1] // self.groups, *self.window.size), x.dtype)

    def decompose(self, x: Tensor, dy: Tensor) -> Tensor:
        filters = matmul(swap_axes(self._by_group(dy)), self._patches(x))
        return move_axis(reshape(filters, (dy.shape[-1], *self.window.size, x.shape[-1] // self.groups)), -1, 1)

    def gradient(self, ddw: Tensor, dw: Tensor, x: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
        dx = ConvolutionTranspose(self.window, self.groups, x.shape[1:-1])(dy, ddw)
        return dx, Convolution(self.window, self.groups)(x, ddw)
