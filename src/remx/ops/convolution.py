"""Convolution and its transpose, and the operators that expose their sliding windows."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Literal

from remx import core
from remx.core import Shape, Tensor, Window
from remx.errors import ParameterError, ShapeError
from remx.ops.registry import Parameters, operator

Layout = Literal["NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"]
WITH_BIAS = {"bias": lambda p: not p.no_bias}


def channel_axis(layout: str | None) -> int:
    """Return where a layout keeps the channels."""
    return -1 if layout and layout.endswith("C") else 1


def channels_last(x: Tensor, layout: str | None = None) -> Tensor:
    """Arrange images in `layout`, by default channels first, as the composites take them."""
    if x.ndim < 3:
        raise ShapeError(f"the data needs a batch, a channel and a spatial axis, but has shape {x.shape}")
    return core.move_axis(x, channel_axis(layout), -1)


def restore_layout(x: Tensor, layout: str | None = None) -> Tensor:
    """Undo `channels_last`."""
    return core.move_axis(x, -1, channel_axis(layout))


def window_of(kernel: Shape, stride: Shape = (), dilate: Shape = (), pad: Shape = ()) -> Window:
    """Return the window that an operator's parameters describe. Empty ones take their defaults."""
    if not kernel or min(pad, default=0) < 0:
        raise ParameterError(f"the kernel {kernel} must not be empty, nor the padding {pad} negative")
    ones = (1,) * len(kernel)
    pad = pad if any(pad) else ()
    return Window(kernel, stride or ones, dilate or ones, tuple((n, n) for n in pad or (0,) * len(kernel)))


def add_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    """Add one number per channel to channels-last images."""
    if bias is not None and bias.size != y.shape[-1]:
        raise ShapeError(f"the bias must have {y.shape[-1]} elements, not shape {bias.shape}")
    return y if bias is None else y + core.reshape(bias, y.shape[-1:])


def _per_group(channels: int, groups: int, what: str) -> int:
    if groups < 1 or channels % groups:
        raise ShapeError(f"{channels} {what} channels cannot be divided into {groups} groups")
    return channels // groups


def _weight_shape(first: int, second: int, kernel: Sequence[int], layout: str | None) -> Shape:
    return (first, second, *kernel) if channel_axis(layout) == 1 else (first, *kernel, second)


def _checked_weight(weight: Tensor, expected: Shape, data: Tensor, layout: str | None) -> Tensor:
    if weight.shape != expected:
        raise ShapeError(f"data of shape {data.shape} needs a weight of shape {expected}, not {weight.shape}")
    return core.move_axis(weight, channel_axis(layout), 1)


def convolution_shapes(p: Parameters, data: Shape) -> dict[str, Shape]:
    """Return the shapes of a convolution's weight and bias."""
    if len(data) != len(p.kernel) + 2:
        raise ShapeError(f"a kernel of {p.kernel} needs data with {len(p.kernel) + 2} axes, not shape {data}")
    _per_group(p.num_filter, p.num_group, "output")
    inputs = _per_group(data[channel_axis(p.layout)], p.num_group, "input")
    return {"weight": _weight_shape(p.num_filter, inputs, p.kernel, p.layout), "bias": (p.num_filter,)}


@operator("Convolution", "Convolution_v1", optional=WITH_BIAS, shapes=convolution_shapes, packs_weight=True)
def convolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Shape,
    stride: Shape = (),
    dilate: Shape = (),
    pad: Shape = (),
    num_filter: int,
    num_group: int = 1,
    no_bias: bool = False,
    layout: Layout | None = None,
) -> Tensor:
    """Slide `num_filter` filters over the spatial axes. Each of `num_group` groups sees its own share of channels."""
    p = Parameters(kernel=kernel, num_filter=num_filter, num_group=num_group, layout=layout)
    weight = _checked_weight(weight, convolution_shapes(p, data.shape)["weight"], data, layout)
    y = core.Convolution(window_of(kernel, stride, dilate, pad), num_group)(channels_last(data, layout), weight)
    return restore_layout(add_bias(y, bias), layout)


def _deconvolution_shapes(p: Parameters, data: Shape) -> dict[str, Shape]:
    if len(data) != len(p.kernel) + 2:
        raise ShapeError(f"a kernel of {p.kernel} needs data with {len(p.kernel) + 2} axes, not shape {data}")
    inputs, outputs = data[channel_axis(p.layout)], _per_group(p.num_filter, p.num_group, "output")
    _per_group(inputs, p.num_group, "input")
    return {"weight": _weight_shape(inputs, outputs, p.kernel, p.layout), "bias": (p.num_filter,)}


def spread(x: Tensor, weight: Tensor, window: Window, groups: int, extra: Shape = ()) -> Tensor:
    """Apply a transposed convolution to channels-last images, with `extra` more elements at the end of each axis."""
    extra = extra or (0,) * len(window.size)
    if len(extra) != len(window.size) or any(not 0 <= n < step for n, step in zip(extra, window.stride, strict=True)):
        raise ParameterError(f"the adjustment {extra} must be less than the stride {window.stride} on each axis")
    axes = zip(_reach(window, x.shape[1:-1]), window.padding, extra, strict=True)
    return core.ConvolutionTranspose(window, groups, tuple(n - sum(cut) + more for n, cut, more in axes))(x, weight)


def _reach(window: Window, positions: Shape) -> Shape:
    """The extents that a window covers when it is placed `positions` times."""
    axes = zip(positions, window.size, window.stride, window.dilation, strict=True)
    return tuple((count - 1) * stride + (size - 1) * dilation + 1 for count, size, stride, dilation in axes)


@operator("Deconvolution", optional=WITH_BIAS, shapes=_deconvolution_shapes, packs_weight=True)
def deconvolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Shape,
    stride: Shape = (),
    dilate: Shape = (),
    pad: Shape = (),
    adj: Shape = (),
    target_shape: Shape = (),
    num_filter: int,
    num_group: int = 1,
    no_bias: bool = True,
    layout: Layout | None = None,
) -> Tensor:
    """Apply the transpose of a convolution. `adj` lengthens each axis; `target_shape` chooses `pad` and `adj`."""
    p = Parameters(kernel=kernel, num_filter=num_filter, num_group=num_group, layout=layout)
    weight = _checked_weight(weight, _deconvolution_shapes(p, data.shape)["weight"], data, layout)
    x = channels_last(data, layout)
    if any(target_shape):
        reach = _reach(window_of(kernel, stride, dilate), x.shape[1:-1])
        excess = [n - target for n, target in zip(reach, target_shape, strict=False)]
        if len(target_shape) != len(kernel) or min(excess) < 0:
            raise ShapeError(f"target_shape {target_shape} must fit within {reach}, the extents without padding")
        halves = tuple(((n + 1) // 2, n // 2) for n in excess)
        window, adj = replace(window_of(kernel, stride, dilate), padding=halves), ()
    else:
        window = window_of(kernel, stride, dilate, pad)
    return restore_layout(add_bias(spread(x, weight, window, num_group, adj), bias), layout)


@operator("im2col")
def im2col(data: Tensor, *, kernel: Shape, stride: Shape = (), dilate: Shape = (), pad: Shape = ()) -> Tensor:
    """Lay every window out as a column: the result is ``(batch, channels * window elements, positions)``."""
    window = window_of(kernel, stride, dilate, pad)
    positions, padded = window.positions(data.shape[2:]), core.pad(data, [(0, 0), (0, 0), *window.padding])
    columns = core.stack([padded[:, *tap] for tap in window.taps(positions)], 2)
    return core.reshape(columns, (data.shape[0], data.shape[1] * prod(kernel), prod(positions)))


@operator("col2im")
def col2im(
    data: Tensor, *, output_size: Shape, kernel: Shape, stride: Shape = (), dilate: Shape = (), pad: Shape = ()
) -> Tensor:
    """Add columns, laid out as `im2col` gives them, back into images with the extents `output_size`."""
    window = window_of(kernel, stride, dilate, pad)
    positions, taps = window.positions(output_size), prod(kernel)
    if data.ndim != 3 or data.shape[1] % taps or data.shape[2] != prod(positions):
        raise ShapeError(f"the data must have shape (batch, channels * {taps}, {prod(positions)}), not {data.shape}")
    batch, channels = data.shape[0], data.shape[1] // taps
    planes = core.reshape(core.cast(data, core.widened(data.dtype)), (batch * channels, taps, *positions, 1))
    images = core.fold(core.move_axis(planes, 1, -2), window, output_size)
    return core.cast(core.reshape(images, (batch, channels, *output_size)), data.dtype)
