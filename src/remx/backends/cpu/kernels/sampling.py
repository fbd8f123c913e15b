"""Bilinear samples in the bins of regions. Positions come from data, so the kernels hold each to its image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import hypot
from typing import NamedTuple

from remx import core
from remx.backends.cpu import vector_math
from remx.backends.cpu.kernels.indexing import in_range
from remx.backends.cpu.kernels.pooling import clear, pool_window
from remx.backends.cpu.language import (
    Bytes,
    Float,
    Floats,
    Int,
    Ints,
    Value,
    Variable,
    constant,
    float32,
    int32,
    int64,
    lanewise,
    local_array,
    loop,
    maximum,
    minimum,
    select,
    target,
    when,
)
from remx.backends.cpu.native import Native, Target, View, selects
from remx.backends.cpu.steps import Argument, Kernel, Step
from remx.core import Spec, Tensor
from remx.core.composites.sampling import BinWeights, RotatedBins, most_samples
from remx.core.tensor import Node

_TASK_REGIONS = 32


def _sample_count(length: Value, samples: Value) -> Value:
    return select(samples > 0, samples, maximum(lanewise("ceil", length), 1))


def _neighbours(position: Value, extent: Value) -> tuple[Value, Value, Value]:
    """Whether a sample counts, the pixel at or before it, and how far past that it lies."""
    counts = (position >= -1) & (position <= extent)
    position = minimum(maximum(select(counts, position, 0), 0), extent - 1)
    below = lanewise("floor", position)
    return counts, below, position - below


@dataclass(frozen=True)
class BinWeightsKernel(Kernel):
    def body(
        self,
        task: Int,
        scratch: Bytes,
        starts: Floats,
        lengths: Floats,
        edges: Ints,
        weights: Floats,
        regions: Int,
        bins: Int,
        extent: Int,
        samples: Float,
        most: Float,
    ) -> None:
        for region in loop(task * _TASK_REGIONS, minimum((task + 1) * _TASK_REGIONS, regions)):
            clear(weights + region * bins * extent, bins * extent)
            width = lengths[region] / bins.cast(float32)
            count = _sample_count(width, samples)
            for bin_ in loop(bins):
                origin, row = starts[region] + bin_.cast(float32) * width, region * bins + bin_
                skipped = minimum(lanewise("floor", (-2 - origin) * count / maximum(width, 1)), count - most)
                skipped, low, high = maximum(skipped, 0), Variable(extent), Variable(0)
                for sample in loop(minimum(count, most).cast(int64)):
                    position = origin + (skipped + sample.cast(float32) + 0.5) * width / count
                    counts, below, past = _neighbours(position, extent.cast(float32))
                    with when(counts):
                        first = minimum(below.cast(int64), extent - 1)
                        last = minimum(first + (past > 0).cast(int64), extent - 1)
                        weights[row * extent + first] += (1 - past) / count
                        weights[row * extent + last] += past / count
                        low.value, high.value = minimum(low.value, first), maximum(high.value, last + 1)
                edges[2 * row], edges[2 * row + 1] = minimum(low.value, high.value), high.value


@dataclass(frozen=True)
class NativeBinWeights(Native):
    plain: BinWeights

    def infer(self, start: Tensor, length: Tensor) -> list[Spec]:
        return self.plain.infer(start, length)

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        (regions, bins, extent), samples = outputs[1].shape, self.plain.samples
        most = samples if samples > 0 else most_samples(extent)
        addresses = [view.address for view in (*inputs, *outputs)]
        words: list[Argument] = [*addresses, regions, bins, extent, float(samples), float(most)]
        return [Step(BinWeightsKernel(), tuple(words), -(-regions // _TASK_REGIONS))]


@selects(BinWeights)
def select_bin_weights(node: Node, target: Target) -> Sequence[Tensor] | None:
    """Take the kernel for float32."""
    assert isinstance(node.primitive, BinWeights)
    return NativeBinWeights(node.primitive).apply(*node.inputs) if node.inputs[0].dtype == core.float32 else None


class _Side(NamedTuple):
    """The samples along one side of a turned region. Their numbers are floats, since a region may have any size."""

    length: Value
    bins: Value
    samples: Value
    """In one bin."""
    middle: Value
    """Where the centre of the image lies along this side, counted from the centre of the region."""

    def offset(self, sample: Value) -> Value:
        return self.length * ((sample + 0.5) / (self.bins * self.samples) - 0.5)

    def near_image(self, bin_: Value, radius: Value, most: Value) -> tuple[Value, Value]:
        """The first of a bin's samples within `radius` of the image's centre, and how many are."""
        start, density = bin_.cast(float32) * self.samples, self.bins * self.samples / self.length
        low, high = ((self.middle + self.length / 2 + reach) * density for reach in (-radius, radius))
        first, stop = maximum(start, lanewise("floor", low)), minimum(start + self.samples, lanewise("ceil", high))
        return first, minimum(maximum(stop - first, 0), most)


class _Images(NamedTuple):
    pixels: Floats
    height: Int
    width: Int
    channels: Int
    radius: Float
    """Of a circle about an image's centre, outside which no sample counts."""


@dataclass(frozen=True)
class RotatedBinsKernel(Kernel):
    """The four pixels and weights of a vector of samples are listed, and then added up along the channels."""

    def body(
        self,
        region: Int,
        scratch: Bytes,
        images: _Images,
        sources: Ints,
        regions: Floats,
        y: Floats,
        rows: Int,
        columns: Int,
        samples: Float,
        most: Float,
    ) -> None:
        lanes, channels = target().lanes, images.channels
        centre_x, centre_y, width, height, angle = (regions[5 * region + i] for i in range(5))
        cos, sin = vector_math.cos(angle), vector_math.sin(angle)
        to_x, to_y = images.width.cast(float32) / 2 - centre_x, images.height.cast(float32) / 2 - centre_y
        down, across = (
            _Side(length, bins.cast(float32), _sample_count(length / bins.cast(float32), samples), middle)
            for length, bins, middle in [
                (height, rows, to_x * sin + to_y * cos),
                (width, columns, to_x * cos - to_y * sin),
            ]
        )
        image = images.pixels + sources[region] * images.height * images.width * channels
        clear(y := y + region * rows * columns * channels, rows * columns * channels)
        for row in loop(rows):
            top, high = down.near_image(row, images.radius, most)
            for column in loop(columns):
                left, wide = across.near_image(column, images.radius, most)
                total, average = high.cast(int64) * wide.cast(int64), y + (row * columns + column) * channels
                for first in loop(0, total, lanes):
                    sample = (first % wide.cast(int64)).cast(float32) + constant(range(lanes), float32)
                    i = lanewise("floor", (sample + 0.5) / wide)
                    v = down.offset(top + (first // wide.cast(int64)).cast(float32) + i)
                    u = across.offset(left + (sample - i * wide))
                    at = centre_y + v * cos - u * sin, centre_x + u * cos + v * sin
                    self._add(average, image, images, *at, minimum(total - first, lanes), down.samples * across.samples)

    def _add(
        self, average: Floats, image: Floats, images: _Images, y: Value, x: Value, count: Value, divisor: Value
    ) -> None:
        lanes, channels = target().lanes, images.channels
        places, weights = local_array(int64, 4 * lanes), local_array(float32, 4 * lanes)
        counts, axes = local_array(int32, lanes), []
        inside = constant(True, (y > 0).type)
        for position, extent in (y, images.height), (x, images.width):
            near, below, past = _neighbours(position, extent.cast(float32))
            inside, first = inside & near, minimum(below.cast(int32).cast(int64), extent - 1)
            axes.append([(first, 1 - past), (minimum(first + 1, extent - 1), past)])
        counts.store(inside.cast(int32))
        for corner, ((row, down), (column, across)) in enumerate(product(*axes)):
            (places + corner * lanes).store(row * images.width + column)
            (weights + corner * lanes).store(down * across / divisor)

        def pixels() -> Iterator[tuple[Value, Value]]:
            for sample in loop(count):
                with when(counts[sample] != 0):
                    for corner in range(4):
                        yield places[corner * lanes + sample], weights[corner * lanes + sample]

        for channel, vector, mask in pool_window("sum", pixels, image, channels, channels):
            (average + channel).store((average + channel).load(lanes, mask) + vector, mask)


@dataclass(frozen=True)
class NativeRotatedBins(Native):
    plain: RotatedBins

    def infer(self, *inputs: Tensor) -> Spec:
        return self.plain.infer(*inputs)

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        (x, sources, regions), (y,), samples = inputs, outputs, self.plain.samples
        radius = hypot(x.shape[1] / 2 + 2, x.shape[2] / 2 + 2)
        most = samples if samples > 0 else most_samples(round(2 * radius))
        words: list[Argument] = [x.address, *x.shape[1:], radius, sources.address, regions.address, y.address]
        return [Step(RotatedBinsKernel(), (*words, *y.shape[1:3], float(samples), float(most)), y.shape[0])]


@selects(RotatedBins)
def select_rotated_bins(node: Node, target: Target) -> Tensor | None:
    """Take the kernel for float32."""
    assert isinstance(node.primitive, RotatedBins)
    images, sources, regions = node.inputs
    if {images.dtype, regions.dtype} != {core.float32}:
        return None
    return NativeRotatedBins(node.primitive)(images, in_range(sources, 0, images.shape[0]), regions)
