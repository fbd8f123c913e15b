"""Pooling over regions of interest. A region is a row ``(image, left, top, right, bottom)`` of `rois`."""

import numpy as np

from remx import core
from remx.core import Buffer, Shape, Spec, Tensor
from remx.core.composites.bins import BinAverage
from remx.core.composites.sampling import BinWeights, RotatedBins, sample_to_edges
from remx.core.regions import RegionPool
from remx.errors import BoundsError, ParameterError, ShapeError
from remx.ops.convolution import channels_last, restore_layout
from remx.ops.registry import operator
from remx.ops.resizing import check_images


def _checked_regions(data: Tensor, rois: Tensor, size: Shape, columns: int = 5) -> Tensor:
    check_images(data)
    if rois.shape[1:] != (columns,):
        raise ShapeError(f"rois must have shape (regions, {columns}), not {rois.shape}")
    if len(size) != 2 or min(size) < 1:
        raise ParameterError(f"pooled_size must be positive, for two axes, not {size}")
    return core.cast(core.stop_gradient(rois), core.widened(rois.dtype))


def _sources(rois: Tensor, count: int) -> Tensor:
    """Each region's image. One with a negative image is padding, and pools to zeros."""

    def checked(images: Buffer) -> Buffer:
        if not (images < count).all():
            raise BoundsError(f"a region names image {images.max()} of a batch of {count}")
        return np.where(images >= 0, images, -1)

    return core.host_call("check_regions", checked, [rois[:, 0]], Spec(rois.shape[:1], core.int64))


@core.idiom
def align_regions(images: Tensor, rois: Tensor, size: Shape, scale: float, samples: int, aligned: bool) -> Tensor:
    """Average bilinear samples in each bin of each region of channels-last images.

    Sampling is separable, so a bin weighs each of its pixels once, however many samples it takes.
    """
    wide = core.cast(images, core.widened(images.dtype))
    corners = core.cast(rois[:, 1:], wide.dtype) * scale - 0.5 * aligned
    lengths = core.maximum(corners[:, 2:] - corners[:, :2], 0 if aligned else 1)
    (rows, down), (columns, across) = (
        BinWeights(bins, samples, extent).apply(corners[:, i], lengths[:, i])
        for i, bins, extent in zip((1, 0), size, images.shape[1:3], strict=True)
    )
    bins = rows, columns, down, across
    return core.cast(RegionPool("sum")(wide, _sources(rois, images.shape[0]), *bins), images.dtype)


@operator("_contrib_ROIAlign")
def roi_align(
    data: Tensor,
    rois: Tensor,
    *,
    pooled_size: Shape,
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> Tensor:
    """Pool each region to `pooled_size` by averaging bilinear samples, `sample_ratio` a side or about one a pixel.

    `aligned` puts pixel centres at half-integers. If `position_sensitive`, each bin has channels of its own.
    """
    rois = _checked_regions(data, rois, pooled_size)
    y = align_regions(channels_last(data), rois, pooled_size, spatial_scale, sample_ratio, aligned)
    if not position_sensitive:
        return restore_layout(y)
    bins = pooled_size[0] * pooled_size[1]
    if data.shape[1] % bins:
        raise ShapeError(f"{data.shape[1]} channels cannot be shared among {bins} bins")
    by_bin = core.swap_axes(core.reshape(y, (y.shape[0], bins, data.shape[1] // bins, bins)), 1, 2)
    own = core.gather(by_bin, [core.iota(bins)] * 2, 2)
    return core.reshape(own, (*own.shape[:2], *pooled_size))


@operator("_contrib_RROIAlign")
def rotated_roi_align(
    data: Tensor, rois: Tensor, *, pooled_size: Shape, spatial_scale: float, sampling_ratio: int = -1
) -> Tensor:
    """Like `ROIAlign`, for regions ``(image, centre x, centre y, width, height, angle in degrees)``."""
    rois = _checked_regions(data, rois, pooled_size, 6)
    rois = rois * core.constant([1, *[spatial_scale] * 4, np.pi / 180], rois.dtype)
    rois = core.overlay(rois, np.s_[:, 3:5], core.maximum(rois[:, 3:5], 1))
    sources = core.cast(core.select(core.isnan(rois[:, 0]), data.shape[0], rois[:, 0]), core.int64)  # NaN names none
    return restore_layout(RotatedBins(pooled_size, sampling_ratio)(channels_last(data), sources, rois[:, 1:]))


def _bin_edges(start: Tensor, length: Tensor, bins: int, extent: int, whole_start: bool = False) -> Tensor:
    """The first pixel of each bin and the one after its last, as ``(regions, bins, 2)``."""
    edges, start = core.iota(bins + 1, start.dtype) * (length / bins)[:, None], start[:, None]
    edges, start = (edges, start) if whole_start else (edges + start, core.zeros_like(start))
    limits = core.stack([core.floor(edges[:, :-1]) + start, core.ceil(edges[:, 1:]) + start], -1)
    return core.clip(core.cast(limits, core.int64), 0, extent)


@operator("ROIPooling")
def roi_pooling(data: Tensor, rois: Tensor, *, pooled_size: Shape, spatial_scale: float) -> Tensor:
    """Round each region to whole pixels, divide it into `pooled_size` bins, and take the largest value in each."""
    rois = _checked_regions(data, rois, pooled_size)
    corners = core.round_half_away(rois[:, 1:] * spatial_scale)
    lengths = core.maximum(corners[:, 2:] - corners[:, :2] + 1, 1)
    rows = _bin_edges(corners[:, 1], lengths[:, 1], pooled_size[0], data.shape[2], whole_start=True)
    columns = _bin_edges(corners[:, 0], lengths[:, 0], pooled_size[1], data.shape[3], whole_start=True)
    return restore_layout(RegionPool("max")(channels_last(data), _sources(rois, data.shape[0]), rows, columns))


def _position_maps(data: Tensor, outputs: int, groups: int) -> Tensor:
    """The score maps as ``(batch, outputs, groups * groups, height, width)``."""
    batch, channels, height, width = data.shape
    if min(outputs, groups) < 1 or channels != outputs * groups**2:
        raise ShapeError(f"needs output_dim * group_size ** 2 = {outputs * groups**2} channels, not {channels}")
    return core.reshape(data, (batch, outputs, groups**2, height, width))


def _position_of_each_bin(groups: int, bins: int) -> Tensor:
    group = np.arange(bins) * groups // bins
    return core.constant(group[:, None] * groups + group, core.int64)


def _covered(rois: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """The first corner and the lengths, each as x and y, of the whole pixels that each region covers."""
    corners = (core.round_half_away(rois[:, 1:]) + core.constant([0, 0, 1, 1], rois.dtype)) * scale
    return corners[:, :2], core.maximum(corners[:, 2:] - corners[:, :2], 0.1)


@operator("_contrib_PSROIPooling")
def position_sensitive_pooling(
    data: Tensor, rois: Tensor, *, spatial_scale: float, output_dim: int, pooled_size: int, group_size: int = 0
) -> Tensor:
    """Average each bin of each region over the score maps that belong to the bin's position in the region."""
    rois, groups = _checked_regions(data, rois, (pooled_size,) * 2), group_size or pooled_size
    maps, (start, length) = _position_maps(data, output_dim, groups), _covered(rois, spatial_scale)
    rows = _bin_edges(start[:, 1], length[:, 1], pooled_size, data.shape[2])
    columns = _bin_edges(start[:, 0], length[:, 0], pooled_size, data.shape[3])
    positions = _position_of_each_bin(groups, pooled_size)
    return BinAverage()(maps, core.cast(rois[:, 0], core.int64), positions, rows, columns)


@operator("_contrib_DeformablePSROIPooling", optional={"trans": lambda p: not p.no_trans})
def deformable_position_sensitive_pooling(
    data: Tensor,
    rois: Tensor,
    trans: Tensor | None = None,
    *,
    spatial_scale: float,
    output_dim: int,
    group_size: int,
    pooled_size: int,
    part_size: int = 0,
    sample_per_part: int = 1,
    trans_std: float = 0,
    no_trans: bool = False,
) -> Tensor:
    """Like `PSROIPooling`, but sample each bin after moving it by `trans_std` times `trans` of the region's size.

    `trans` is ``(regions, 2 * classes, part_size, part_size)``, and the outputs are shared evenly among the classes.
    """
    rois, parts = _checked_regions(data, rois, (pooled_size,) * 2), part_size or pooled_size
    count = rois.shape[0]
    trans = core.full((count, 2, parts, parts), 0, rois.dtype) if trans is None else core.cast(trans, rois.dtype)
    classes = trans.shape[1] // 2 if trans.ndim == 4 else 0
    if not classes or trans.shape != (count, 2 * classes, parts, parts) or output_dim % classes:
        raise ShapeError(f"trans must have shape ({count}, 2 * classes, {parts}, {parts}), not {trans.shape}")
    part = core.iota(pooled_size) * parts / pooled_size
    shifts = core.gather(trans, [part[:, None], part], 2)[..., None, None] * trans_std
    start, length = (pair[:, :, None, None, None, None] for pair in _covered(rois, spatial_scale))
    samples = (np.arange(pooled_size)[:, None] + np.arange(sample_per_part) / sample_per_part) / pooled_size
    across, down = core.constant(samples[:, None], rois.dtype), core.constant(samples[:, None, :, None], rois.dtype)
    first = core.along(core.cast(rois[:, 0], core.int64), 0, 5) * group_size**2
    which = first + _position_of_each_bin(group_size, pooled_size)[..., None, None]
    planes = core.move_axis(_position_maps(data, output_dim, group_size), 1, -1)
    planes = core.reshape(planes, (data.shape[0] * group_size**2, *planes.shape[2:]))
    maps = core.split(planes, [output_dim // classes] * classes, -1)
    averages = []
    for index, own_maps in enumerate(maps):
        x = start[:, 0] - 0.5 + (shifts[:, 2 * index] + across) * length[:, 0]
        y = start[:, 1] - 0.5 + (shifts[:, 2 * index + 1] + down) * length[:, 1]
        counts = (x >= -0.5) & (x <= data.shape[3] - 0.5) & (y >= -0.5) & (y <= data.shape[2] - 0.5)
        total = core.reduce_sum(sample_to_edges(own_maps, which, y, x, counts), (3, 4))
        averages.append(total / core.maximum(core.reduce_sum(core.cast(counts, data.dtype), (3, 4)), 1)[..., None])
    return restore_layout(core.concat(averages, -1))
