"""The int8 operators. Their integer sums are written in floats, and rounded as Caffe2's kernels round."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import frexp, prod
from typing import Any

import numpy as np

from remx import core
from remx.caffe2.definitions import DEFINITIONS, Int8Tensor, operator, signature_of
from remx.caffe2.operators import layers, tensors, windows
from remx.caffe2.operators.windows import Geometry
from remx.core import Tensor
from remx.errors import DTypeError
from remx.ops.activations import leak


def _steps(x: Int8Tensor) -> Tensor:
    """The distance of each element from the zero point, as whole float32 numbers."""
    if not isinstance(x, Int8Tensor):
        raise DTypeError(f"needs a quantised blob, such as Int8Quantize gives, not {x}")
    return core.cast(x.data, core.float32) - x.zero_point


@dataclass(frozen=True, kw_only=True)
class Target:
    """How an operator's result is quantised."""

    Y_scale: float = 1
    Y_zero_point: int = 0

    def holding(self, steps: Tensor, rectified: bool = False) -> Int8Tensor:
        """Return the blob that lies a whole number of `steps` from the zero point, as far as its range allows."""
        data = core.clip(steps + self.Y_zero_point, self.Y_zero_point if rectified else 0, 255)
        return Int8Tensor(core.cast(data, core.uint8), self.Y_scale, self.Y_zero_point)

    def ratio(self, *scales: float) -> float:
        """Return the product of `scales` over this scale, in float32 arithmetic."""
        return float(prod(map(np.float32, scales)) / np.float32(self.Y_scale))


@operator("Int8Quantize")
def quantize(x: Tensor, *, target: Target) -> Int8Tensor:
    return target.holding(core.round_half_even(x * target.ratio(1)))


@operator("Int8Dequantize")
def dequantize(x: Int8Tensor) -> Tensor:
    return _steps(x) * x.scale


def _rescaled(sums: Tensor, ratio: float) -> Tensor:
    """Multiply integers by a fixed-point fraction and then by a power of two, rounding after each."""
    (fraction, exponent), sums = frexp(ratio), core.round_half_even(sums)
    wide = core.cast(sums, core.float64)
    if exponent >= 0:
        return core.cast(core.floor(wide * fraction + 0.5) * 2.0**exponent, core.float32)
    # Rounding halves up and then halves away from zero is one rounding, after a nudge away from zero.
    below, above = (core.constant(0.5 + sign * 2.0 ** (exponent - 1), core.float64) for sign in (-1, 1))
    return core.cast(core.floor(wide * ratio + core.select(sums < 0, below, above)), core.float32)


def _product(
    layer: Callable[..., Tensor], x: Int8Tensor, weight: Int8Tensor, bias: Int8Tensor, target: Target
) -> Tensor:
    return _rescaled(layer(_steps(x), _steps(weight), _steps(bias)), target.ratio(x.scale, weight.scale))


def _filtered(
    layer: Callable[..., Tensor],
    rectified: bool,
    x: Int8Tensor,
    weight: Int8Tensor,
    bias: Int8Tensor,
    *,
    geometry: Geometry,
    target: Target,
) -> Int8Tensor:
    return target.holding(
        _product(partial(layer, geometry=replace(geometry, order="NHWC")), x, weight, bias, target), rectified
    )


operator("Int8Conv", weighted=True)(partial(_filtered, windows.convolution, False))
operator("Int8ConvRelu", weighted=True)(partial(_filtered, windows.convolution, True))
operator("Int8ConvTranspose", weighted=True)(partial(_filtered, windows.transposed_convolution, False))


@operator("Int8FC", weighted=True)
def dense(x: Int8Tensor, weight: Int8Tensor, bias: Int8Tensor, *, target: Target) -> Int8Tensor:
    return target.holding(_product(layers.dense, x, weight, bias, target))


def _sum(rectified: bool, a: Int8Tensor, b: Int8Tensor, *, target: Target) -> Int8Tensor:
    first, second = (core.cast(_steps(x), core.float64) for x in (a, b))
    ratios = target.ratio(a.scale), target.ratio(b.scale)
    unit = 2.0 ** (frexp(max(ratios))[1] - 22)  # the larger factor is kept to 22 bits, and the other in the same unit
    factors = [round(ratio / unit) * unit for ratio in ratios]
    return target.holding(core.round_half_away(first * factors[0] + second * factors[1]), rectified)


operator("Int8Add Int8Sum")(partial(_sum, False))
operator("Int8AddRelu Int8SumRelu")(partial(_sum, True))


def _averaged(rectified: bool, x: Int8Tensor, *, geometry: Geometry, target: Target) -> Int8Tensor:
    means = windows.average_pool(_steps(x), geometry=replace(geometry, order="NHWC"), count_include_pad=True)
    return target.holding(core.round_half_away(means * target.ratio(x.scale)), rectified)


def _largest(rectified: bool, x: Int8Tensor, *, geometry: Geometry) -> Int8Tensor:
    largest = windows.max_pool(_steps(x), geometry=replace(geometry, order="NHWC"))
    return Target(Y_scale=x.scale, Y_zero_point=x.zero_point).holding(largest, rectified)


for _suffix in ("", "Relu"):
    operator(f"Int8AveragePool{_suffix}")(partial(_averaged, bool(_suffix)))
    operator(f"Int8MaxPool{_suffix}")(partial(_largest, bool(_suffix)))


@operator("Int8Relu")
def relu(x: Int8Tensor) -> Int8Tensor:
    steps = _steps(x)
    return Target(Y_scale=x.scale, Y_zero_point=x.zero_point).holding(steps, rectified=True)


@operator("Int8LeakyRelu")
def leaky_relu(x: Int8Tensor, *, alpha: float = 0.01, target: Target) -> Int8Tensor:
    return quantize(leak(dequantize(x), alpha), target=target)


@operator("Int8Sigmoid")
def sigmoid(x: Int8Tensor, *, target: Target) -> Int8Tensor:
    return quantize(core.sigmoid(dequantize(x)), target=target)


@operator("Int8Softmax")
def softmax(x: Int8Tensor, *, target: Target) -> Int8Tensor:
    return quantize(layers.softmax(dequantize(x)), target=target)


@operator("Int8Concat")
def concat(first: Int8Tensor, *others: Int8Tensor, axis: int = 3, add_axis: bool = False) -> list[Any]:
    target = Target(Y_scale=getattr(first, "scale", 1), Y_zero_point=getattr(first, "zero_point", 0))
    parts = [quantize(dequantize(part), target=target).data for part in (first, *others)]
    joined, sizes = tensors.concat(*parts, axis=axis, add_axis=add_axis)
    return [Int8Tensor(joined, target.Y_scale, target.Y_zero_point), sizes]


@operator("Int8ChannelShuffle")
def channel_shuffle(x: Int8Tensor, *, group: int = 1) -> Any:
    return _moved(partial(windows.channel_shuffle, group=group, order="NHWC"), x)


@operator("Int8ResizeNearest")
def resize_nearest(x: Int8Tensor, *, scales: windows.Scales) -> Any:
    return _moved(partial(windows.resize_nearest, scales=replace(scales, order="NHWC")), x)


def _moved(move: Callable[..., Any], x: Int8Tensor, *others: Any, **arguments: Any) -> Any:
    """Apply an operator that only moves elements, which keep their quantisation."""
    _steps(x)
    moved = move(x.data, *others, **arguments)
    return [x._replace(data=moved[0]), *moved[1:]] if isinstance(moved, list) else x._replace(data=moved)


for _name in ("Flatten", "Reshape", "Slice", "Transpose"):
    _plain = DEFINITIONS[_name]
    _function: Any = partial(_moved, _plain.function)
    _function.__signature__ = signature_of(_plain.function)
    DEFINITIONS[f"Int8{_name}"] = replace(_plain, function=_function)
