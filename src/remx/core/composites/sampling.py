"""Reading channels-last images between their pixels."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from remx import core
from remx.core.composite import Composite
from remx.core.shapes import Shape
from remx.core.tensor import Buffer, Spec, Tensor


@dataclass(frozen=True)
class Blend(Composite):
    """A weighted sum of a few takes along `axis`. The int64 index and the weights have one shape, with terms first."""

    axis: int

    def infer(self, x: Tensor, index: Tensor, weights: Tensor) -> Spec:
        return Spec((*x.shape[: self.axis], *index.shape[1:], *x.shape[self.axis + 1 :]), x.dtype)

    def decompose(self, x: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        spread = core.reshape(weights, (*weights.shape, *(1,) * (x.ndim - 1 - self.axis)))
        return core.reduce_sum(core.take(x, index, self.axis) * spread, self.axis)


def _neighbours(position: Tensor, extent: int, after: Tensor) -> tuple[Tensor, Tensor]:
    """The index and the weight of the pixel before a position, or `after` it. One outside the image has no weight."""
    below = core.floor(position)
    index, past = below + core.cast(after, position.dtype), position - below
    weight = core.select((index >= 0) & (index < extent), core.select(after, past, 1 - past), 0)
    return core.clip(core.cast(index, core.int64), 0, extent - 1), weight


def sample_bilinearly(images: Tensor, image: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """Read channels-last images, surrounded by zeros, between their pixels. The three coordinates broadcast."""
    near = (y >= -1) & (y < images.shape[1]) & (x >= -1) & (x < images.shape[2])
    return core.select(near[..., None], _blended(images, image, y, x), 0)  # no weight stops a NaN on the border


def _blended(images: Tensor, image: Tensor, y: Tensor, x: Tensor) -> Tensor:
    (count, height, width, channels), shape = images.shape, core.broadcast_shapes(image.shape, y.shape, x.shape)
    sides = core.constant([False, True])
    row, down = _neighbours(y, height, core.along(sides, 0, 2 + len(shape)))
    column, across = _neighbours(x, width, core.along(sides, 1, 2 + len(shape)))
    index, weights = (
        core.reshape(core.broadcast_to(part, (2, 2, *shape)), (4, *shape))
        for part in ((core.cast(image, core.int64) * height + row) * width + column, down * across)
    )
    pixels = core.reshape(images, (count * height * width, channels))
    return Blend(0)(pixels, index, core.cast(weights, images.dtype))


def sample_to_edges(images: Tensor, image: Tensor, y: Tensor, x: Tensor, counts: Tensor) -> Tensor:
    """Like `sample_bilinearly`, but read the nearest edge outside the images, and zero wherever `counts` is false."""
    y, x = core.clip(y, 0, images.shape[1] - 1), core.clip(x, 0, images.shape[2] - 1)
    return core.select(counts[..., None], _blended(images, image, y, x), 0)


def most_samples(extent: int) -> int:
    """However long a bin is, only so many of its samples, at about one a pixel, can fall on an axis."""
    return 2 * extent + 8


@dataclass(frozen=True)
class BinWeights(Composite):
    """Along one axis, what each pixel adds to each bin of regions, as the average of evenly spaced samples.

    The inputs are each region's start and length. The outputs are the edges and the weights that `RegionPool` takes.
    """

    bins: int
    samples: int
    """In a bin; if not positive, about one for each pixel."""
    extent: int

    def infer(self, start: Tensor, length: Tensor) -> list[Spec]:
        return [Spec((start.size, self.bins, 2), core.int64), Spec((start.size, self.bins, self.extent), start.dtype)]

    def decompose(self, start: Tensor, length: Tensor) -> tuple[Tensor, ...]:
        return core.HostCall("weigh_regions", self._weigh, tuple(self.infer(start, length))).apply(start, length)

    def _weigh(self, start: Buffer, length: Buffer) -> tuple[Buffer, Buffer]:
        bins, samples, extent = self.bins, self.samples, self.extent
        width = (length / bins)[:, None, None]
        count = np.maximum(np.ceil(width), 1) if samples <= 0 else np.full_like(width, samples)
        origin = start[:, None, None] + np.arange(bins, dtype=width.dtype)[:, None] * width
        considered = samples if samples > 0 else int(min(np.nanmax(count, initial=1), most_samples(extent)))
        skipped = np.clip(np.floor((-2 - origin) * count / np.maximum(width, 1)), 0, count - considered).clip(0)
        sample = skipped + np.arange(considered, dtype=width.dtype)
        position = origin + (sample + 0.5) * width / count
        counts = (sample < count) & (position >= -1) & (position <= extent)
        position = np.where(counts, position, 0).clip(0, extent - 1)
        below, share = position.astype(np.int64), np.where(counts, 1 / count, 0)
        slots = (np.arange(len(start) * bins).reshape(-1, bins, 1) * (extent + 1) + below).ravel()
        size, above = len(start) * bins * (extent + 1), (position - below) * share
        weights = np.bincount(slots, (share - above).ravel(), size) + np.bincount(slots + 1, above.ravel(), size)
        weights = weights.reshape(-1, bins, extent + 1)[..., :extent].astype(width.dtype)
        used = weights != 0
        edges = np.stack([used.argmax(-1), extent - used[..., ::-1].argmax(-1)], -1)
        return edges * used.any(-1)[..., None], weights


@dataclass(frozen=True)
class RotatedBins(Composite):
    """Average bilinear samples in each bin of turned regions, into ``(regions, *size, channels)``.

    After the images come each region's image, and its ``(centre x, centre y, width, height, angle in radians)``.
    """

    size: Shape
    samples: int
    """Along each side of a bin; if not positive, about one for each pixel."""

    def infer(self, images: Tensor, sources: Tensor, regions: Tensor) -> Spec:
        return Spec((sources.size, *self.size, images.shape[3]), images.dtype)

    def decompose(self, *inputs: Tensor) -> Tensor:
        if self.samples > 0:
            return self._averages((self.samples,) * 2, *inputs)
        return core.host_call("rotated_bins", self._by_sample_count, inputs, self.infer(*inputs))

    def _averages(self, samples: Shape, images: Tensor, sources: Tensor, regions: Tensor) -> Tensor:
        centre_x, centre_y, width, height, angle = (regions[:, column, None, None] for column in range(5))
        rows, columns = self.size[0] * samples[0], self.size[1] * samples[1]
        down = height * ((core.iota(rows, regions.dtype)[:, None] + 0.5) / rows - 0.5)
        across = width * ((core.iota(columns, regions.dtype) + 0.5) / columns - 0.5)
        x = centre_x + across * core.cos(angle) + down * core.sin(angle)
        y = centre_y + down * core.cos(angle) - across * core.sin(angle)
        counts = (y >= -1) & (y <= images.shape[1]) & (x >= -1) & (x <= images.shape[2])
        values = sample_to_edges(images, sources[:, None, None], y, x, counts)
        by_bin = (sources.size, self.size[0], samples[0], self.size[1], samples[1], images.shape[3])
        return core.reduce_mean(core.reshape(values, by_bin), (2, 4))

    def _by_sample_count(self, images: Buffer, sources: Buffer, regions: Buffer) -> Buffer:
        y = np.zeros((len(sources), *self.size, images.shape[3]), images.dtype)
        counts = np.ceil(regions[:, [3, 2]] / np.array(self.size, regions.dtype)).astype(int)
        for count in np.unique(counts, axis=0).tolist():
            alike = (counts == count).all(1)
            buffers = images, sources[alike], regions[alike]
            graph = core.trace(partial(self._averages, tuple(count)), [Spec(x.shape, x.dtype) for x in buffers])
            y[alike] = core.Evaluator(graph)(*buffers)[0]
        return y
