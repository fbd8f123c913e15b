"""Operators that read images at computed positions: samplers, deformable convolutions and correlation."""

from itertools import product
from math import prod
from typing import Literal

import numpy as np

from remx import core
from remx.core import Shape, Tensor
from remx.core.composites.sampling import sample_bilinearly, sample_to_edges
from remx.errors import ParameterError, ShapeError
from remx.ops.convolution import (
    WITH_BIAS,
    channels_last,
    convolution,
    convolution_shapes,
    restore_layout,
    window_of,
)
from remx.ops.registry import Parameters, operator
from remx.ops.resizing import check_images


@operator("BilinearSampler")
def bilinear_sampler(data: Tensor, grid: Tensor) -> Tensor:
    """Read `data` at the x and y in the two channels of `grid`, where -1 and 1 are the first and last pixels."""
    check_images(data, grid)
    if grid.shape[:2] != (data.shape[0], 2):
        raise ShapeError(f"the grid must have shape ({data.shape[0]}, 2, height, width), not {grid.shape}")
    wide = core.cast(grid, core.widened(grid.dtype))
    x, y = (wide[:, 0] + 1) * (data.shape[3] - 1) / 2, (wide[:, 1] + 1) * (data.shape[2] - 1) / 2
    return restore_layout(sample_bilinearly(channels_last(data), core.along(core.iota(data.shape[0]), 0, 3), y, x))


def _plain_grid(size: Shape) -> core.Buffer:
    """The x and y of every pixel, from -1 to 1."""
    return np.stack(np.meshgrid(np.linspace(-1, 1, size[1]), np.linspace(-1, 1, size[0])))


@operator("GridGenerator")
def grid_generator(data: Tensor, *, transform_type: Literal["affine", "warp"], target_shape: Shape = (0, 0)) -> Tensor:
    """Make a grid for `BilinearSampler`, from six affine coefficients per image, or from a flow field in pixels."""
    if transform_type == "warp":
        if data.ndim != 4 or data.shape[1] != 2:
            raise ShapeError(f"a flow field must have shape (batch, 2, height, width), not {data.shape}")
        pixel = core.constant([[[2 / max(extent - 1, 1)]] for extent in data.shape[:1:-1]], data.dtype)
        return data * pixel + core.constant(_plain_grid(data.shape[2:]), data.dtype)
    if data.shape[1:] != (6,) or len(target_shape) != 2 or min(target_shape) < 1:
        raise ShapeError(f"needs data of shape (batch, 6) and a target_shape, not {data.shape} and {target_shape}")
    points = np.vstack([_plain_grid(target_shape).reshape(2, -1), np.ones(prod(target_shape))])
    moved = core.reshape(data, (data.shape[0], 2, 3)) @ core.constant(points, data.dtype)
    return core.reshape(moved, (data.shape[0], 2, *target_shape))


@operator("SpatialTransformer", shapes=lambda _, data: {"loc": (data[0], 6)})
def spatial_transformer(
    data: Tensor,
    loc: Tensor,
    *,
    target_shape: Shape = (0, 0),
    transform_type: Literal["affine"],
    sampler_type: Literal["bilinear"],
) -> Tensor:
    """Resample each image to `target_shape` through the affine map whose six coefficients are in `loc`."""
    return bilinear_sampler(data, grid_generator(loc, transform_type=transform_type, target_shape=target_shape))


def _deformable_shapes(p: Parameters, data: Shape) -> dict[str, Shape]:
    weights = convolution_shapes(p, data)
    positions = window_of(p.kernel, p.stride, p.dilate, p.pad).positions(data[2:])
    taps = p.num_deformable_group * prod(p.kernel)
    return {"offset": (data[0], 2 * taps, *positions), "mask": (data[0], taps, *positions), **weights}


def _deformed_convolution(p: Parameters, mask: Tensor | None) -> Tensor:
    """Gather each window from where its offsets point, then apply the filters as a pointwise convolution."""
    check_images(p.data)
    batch, channels, height, width = p.data.shape
    groups, taps = p.num_deformable_group, prod(p.kernel)
    if groups < 1 or channels % groups:
        raise ShapeError(f"{channels} channels cannot be divided into {groups} deformable groups")
    shapes = _deformable_shapes(p, p.data.shape)
    for name, given in {"offset": p.offset, "mask": mask, "weight": p.weight}.items():
        if given is not None and given.shape != shapes[name]:
            raise ShapeError(f"data of shape {p.data.shape} needs {name} of shape {shapes[name]}, not {given.shape}")
    window, positions = window_of(p.kernel, p.stride, p.dilate, p.pad), shapes["offset"][2:]
    tap, place = np.indices(p.kernel).reshape(2, taps, 1, 1), np.indices(positions, sparse=True)
    offset = core.reshape(core.cast(p.offset, core.widened(p.offset.dtype)), (batch * groups, taps, 2, *positions))
    y, x = (
        offset[:, :, axis] + core.constant(tap[axis] * dilation + place[axis] * stride - before, offset.dtype)
        for axis, (stride, dilation, (before, _)) in enumerate(
            zip(window.stride, window.dilation, window.padding, strict=True)
        )
    )
    images = channels_last(core.reshape(p.data, (batch * groups, channels // groups, height, width)))
    image = core.along(core.iota(batch * groups), 0, 4)
    if mask is None:
        samples = sample_to_edges(images, image, y, x, (y >= 0) & (y < height) & (x >= 0) & (x < width))
    else:
        samples = sample_bilinearly(images, image, y, x) * core.reshape(mask, (*y.shape, 1))
    columns = core.reshape(core.move_axis(samples, -1, 1), (batch, channels * taps, *positions))
    filters = core.reshape(p.weight, (p.num_filter, -1, 1, 1))
    return convolution(columns, filters, p.bias, kernel=(1, 1), num_filter=p.num_filter, num_group=p.num_group)


@operator("_contrib_DeformableConvolution", optional=WITH_BIAS, shapes=_deformable_shapes)
def deformable_convolution(
    data: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Shape,
    stride: Shape = (),
    dilate: Shape = (),
    pad: Shape = (),
    num_filter: int,
    num_group: int = 1,
    num_deformable_group: int = 1,
    no_bias: bool = False,
    layout: Literal["NCHW"] | None = None,
) -> Tensor:
    """Convolve with windows whose every element is moved by a y and an x from `offset`."""
    return _deformed_convolution(Parameters(**locals()), None)


@operator("_contrib_ModulatedDeformableConvolution", optional=WITH_BIAS, shapes=_deformable_shapes)
def modulated_deformable_convolution(
    data: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Shape,
    stride: Shape = (),
    dilate: Shape = (),
    pad: Shape = (),
    num_filter: int,
    num_group: int = 1,
    num_deformable_group: int = 1,
    no_bias: bool = False,
    im2col_step: int = 64,
    layout: Literal["NCHW"] | None = None,
) -> Tensor:
    """Convolve with windows whose every element is moved by `offset` and weighted by `mask`."""
    return _deformed_convolution(Parameters(**locals()), mask)


@operator("Correlation", shapes=lambda _, data: {"data2": data})
def correlation(
    data1: Tensor,
    data2: Tensor,
    *,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
    is_multiply: bool = True,
) -> Tensor:
    """Compare patches of `data1` with displaced patches of `data2`, by mean product or mean absolute difference.

    The result has a channel for each displacement, in steps of `stride2`. Patches lie `stride1` apart.
    """
    check_images(data1)
    if data1.shape != data2.shape:
        raise ShapeError(f"the images must have one shape, not {data1.shape} and {data2.shape}")
    if kernel_size % 2 == 0 or stride2 < 1 or min(max_displacement, pad_size) < 0:
        raise ParameterError("kernel_size must be odd, stride2 positive, and the displacement and padding not negative")

    reach = max_displacement // stride2 * stride2
    margin = pad_size - max_displacement
    first, padded = (
        core.pad(channels_last(images), [(0, 0), (width, width), (width, width), (0, 0)])
        for images, width in ((data1, margin), (data2, margin + reach))
    )

    def distance(a: Tensor, b: Tensor) -> Tensor:
        return core.select(a >= b, a - b, b - a)  # unlike `absolute`, it has a slope where the two are equal

    comparisons = []
    for down, across in product(range(0, 2 * reach + 1, stride2), repeat=2):
        second = padded[:, down : down + first.shape[1], across : across + first.shape[2]]
        comparisons.append(core.reduce_mean(first * second if is_multiply else distance(first, second), -1))
    window = window_of((kernel_size,) * 2, (stride1,) * 2)
    return restore_layout(core.Pool("sum", window)(core.stack(comparisons, -1)) / kernel_size**2)
