"""Operators that change the size of images: upsampling, bilinear resizing and cropping."""

from typing import Literal

import numpy as np

from remx import core
from remx.core import Shape, Tensor
from remx.core.composites.sampling import Blend
from remx.errors import ParameterError, ShapeError
from remx.ops.convolution import channels_last, deconvolution, restore_layout
from remx.ops.registry import Parameters, operator


def check_images(*images: Tensor) -> None:
    """Refuse anything but batches of two-dimensional images."""
    for image in images:
        if image.ndim != 4:
            raise ShapeError(f"the data must have shape (batch, channels, height, width), not {image.shape}")


@core.idiom
def repeat_pixels(x: Tensor, rows: int, columns: int) -> Tensor:
    """Make each pixel of channels-last images a block of `rows` by `columns`."""
    batch, height, width, channels = x.shape
    blocks = core.broadcast_to(x[:, :, None, :, None], (batch, height, rows, width, columns, channels))
    return core.reshape(blocks, (batch, height * rows, width * columns, channels))


def _is_bilinear(p: Parameters) -> bool:
    return bool(p.sample_type == "bilinear")


def _bilinear_kernel(scale: int) -> Shape:
    return (2 * scale - scale % 2,) * 2


@operator(
    "UpSampling",
    optional={"data": _is_bilinear, "weight": _is_bilinear},
    shapes=lambda p, data: {"weight": (data[1], 1, *_bilinear_kernel(p.scale))},
    initial={"weight": "bilinear"},
)
def upsampling(
    data: Tensor | None = None,
    weight: Tensor | None = None,
    *images: Tensor,
    scale: int,
    num_filter: int = 0,
    sample_type: Literal["nearest", "bilinear"],
    multi_input_mode: Literal["concat", "sum"] = "concat",
) -> Tensor:
    """Enlarge images `scale` times.

    ``bilinear`` is a transposed convolution of each channel with `weight`. ``nearest`` repeats pixels; it takes any
    number of inputs, brings all to the enlarged size of the first, and joins or adds them.
    """
    if scale < 1:
        raise ParameterError(f"scale must be positive, not {scale}")
    if data is not None and weight is not None:
        check_images(data)
        kernel, stride, pad, channels = _bilinear_kernel(scale), (scale, scale), (scale // 2,) * 2, data.shape[1]
        return deconvolution(
            data, weight, kernel=kernel, stride=stride, pad=pad, num_filter=channels, num_group=channels
        )
    check_images(*images)
    parts = []
    for image in images:
        height, width = (scale * extent for extent in images[0].shape[2:])
        if 0 in image.shape[2:] or height % image.shape[2] or width % image.shape[3]:
            raise ShapeError(f"images of shape {image.shape} cannot be repeated to {height} by {width}")
        parts.append(repeat_pixels(channels_last(image), height // image.shape[2], width // image.shape[3]))
    return restore_layout(sum(parts[1:], parts[0]) if multi_input_mode == "sum" and parts else core.concat(parts, -1))


def interpolate(x: Tensor, axis: int, positions: core.Buffer) -> Tensor:
    """Read `x` at fractional `positions` along `axis`, between its neighbours; past the ends, at the ends."""
    positions = np.clip(positions, 0, x.shape[axis] - 1)
    below = positions.astype(np.int64)
    index, share = np.minimum([below, below + 1], x.shape[axis] - 1), positions - below
    return Blend(axis)(x, core.constant(index), core.constant([1 - share, share], x.dtype))


@core.idiom
def resize_linearly(x: Tensor, size: Shape, align_corners: bool) -> Tensor:
    """Resize channels-last images, so that either their corner pixels or their outer edges coincide."""
    if not core.is_float(x.dtype):
        real = core.cast(x, core.float32 if x.dtype.itemsize < 4 else core.float64)
        return core.cast(core.round_half_even(resize_linearly(real, size, align_corners)), x.dtype)
    # Rows are blended faster than columns, so they go first if that leaves fewer pixels for the other pass.
    for axis, count in list(enumerate(size, 1))[:: 1 if size[0] < x.shape[1] else -1]:
        extent, steps = x.shape[axis], np.arange(count)
        if count != extent:
            aligned = steps * ((extent - 1) / max(count - 1, 1))
            x = interpolate(x, axis, aligned if align_corners else (steps + 0.5) * (extent / count) - 0.5)
    return x


def _resized_extent(mode: str, extent: int, given: int, scale: float | None) -> int:
    if mode.startswith("to_"):
        _, parity, direction = mode.split("_")
        return extent if extent % 2 == (parity == "odd") else extent + (1 if direction == "up" else -1)
    if scale is None:
        if mode == "odd_scale":
            raise ParameterError("the mode 'odd_scale' needs scale_height and scale_width")
        return given
    odd = mode == "odd_scale" and extent % 2
    return int(np.float32(scale) * np.float32(extent - odd)) + odd


@operator("_contrib_BilinearResize2D", optional={"like": lambda p: p.mode == "like"})
def bilinear_resize(
    data: Tensor,
    like: Tensor | None = None,
    *,
    height: int = 1,
    width: int = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: Literal["size", "like", "odd_scale", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"] = "size",
    align_corners: bool = True,
) -> Tensor:
    """Resize images by bilinear interpolation.

    The new size is that of `like`; or `height` and `width`, unless scales are given; or, with ``odd_scale``, scaled so
    that an odd extent n becomes ``(n - 1) * scale + 1``; or the nearest even or odd size in the named direction.
    """
    check_images(data, data if like is None else like)
    if like is None:
        rows = _resized_extent(mode, data.shape[2], height, scale_height)
        size: Shape = (rows, _resized_extent(mode, data.shape[3], width, scale_width))
    else:
        size = like.shape[2:]
    if min(size) < 1:
        raise ShapeError(f"images of shape {data.shape} cannot be resized to {size}")
    return restore_layout(resize_linearly(channels_last(data), size, align_corners))


@operator("Crop")
def crop(*data: Tensor, offset: Shape = (0, 0), h_w: Shape = (0, 0), center_crop: bool = False) -> Tensor:
    """Cut from the first input a region the size of the second, or of `h_w`, at `offset` or from the centre."""
    if len(data) not in (1, 2) or len(offset) != 2 or len(h_w) != 2:
        raise ParameterError("takes one or two inputs, and two numbers each for offset and h_w")
    check_images(*data)
    x, size = data[0], data[1].shape[2:] if len(data) == 2 else h_w
    spare = [extent - wanted for extent, wanted in zip(x.shape[2:], size, strict=True)]
    top, left = [n // 2 for n in spare] if center_crop else offset
    if min(size) < 1 or not (0 <= top <= spare[0] and 0 <= left <= spare[1]):
        raise ShapeError(f"a region of {size} at {(top, left)} does not lie inside images of shape {x.shape}")
    return x[:, :, top : top + size[0], left : left + size[1]]
