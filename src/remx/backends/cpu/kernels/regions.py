"""Pooling over regions, and its gradient. Bins come from data, so the kernels cut each to its image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from remx import core
from remx.backends.cpu.kernels.indexing import in_range
from remx.backends.cpu.kernels.pooling import (
    GRADIENT_CHANNELS,
    Pixels,
    clear,
    clear_channels,
    pool_window,
    spread_over_window,
)
from remx.backends.cpu.language import (
    Bytes,
    Floats,
    Int,
    Ints,
    Value,
    Variable,
    first_lanes,
    float32,
    loop,
    maximum,
    minimum,
    reduce_lanes,
    select,
)
from remx.backends.cpu.native import Native, Target, View, selects
from remx.backends.cpu.steps import Argument, Kernel, Step
from remx.core import Shape, Spec, Tensor
from remx.core.composite import Backward
from remx.core.composites.bins import BinAverage
from remx.core.regions import RegionPool, RegionPoolGradient
from remx.core.tensor import Node

_TASK_REGIONS = 32
_BIN_LANES = 8


class _Axis(NamedTuple):
    extent: Int
    bins: Int
    edges: Ints
    weights: Floats

    def span(self, bin_: Value) -> tuple[Value, Value]:
        return maximum(self.edges[2 * bin_], 0), minimum(self.edges[2 * bin_ + 1], self.extent)


class _Regions(NamedTuple):
    number: Int
    images: Int
    channels: Int
    sources: Ints
    rows: _Axis
    columns: _Axis

    def bins(self, region: Value, weighted: bool) -> Iterator[tuple[Value, Value, Pixels]]:
        """Loop over the number of each bin of a region, whether it is empty, and the loop over its pixels."""
        rows, columns, image = self.rows, self.columns, self.sources[region]

        def pixels() -> Iterator[tuple[Value, Value | None]]:
            for i in loop(top, bottom):
                for j in loop(left, right):
                    pixel = (image * rows.extent + i) * columns.extent + j
                    if weighted:
                        yield pixel, rows.weights[row * rows.extent + i] * columns.weights[column * columns.extent + j]
                    else:
                        yield pixel, None

        for row in loop(region * rows.bins, (region + 1) * rows.bins):
            top, bottom = rows.span(row)
            bottom = select((image >= 0) & (image < self.images), bottom, 0)
            for across in loop(columns.bins):
                left, right = columns.span(column := region * columns.bins + across)
                yield row * columns.bins + across, (top >= bottom) | (left >= right), pixels


def _axis_words(extents: Shape, bins: Sequence[View]) -> Iterator[Argument]:
    for extent, edges, weights in zip(extents, bins[:2], bins[-2:], strict=True):
        yield from (extent, edges.shape[1], edges.address, weights.address)


def _region_words(x: View, sources: View, *bins: View) -> list[Argument]:
    return [sources.shape[0], x.shape[0], x.shape[3], sources.address, *_axis_words(x.shape[1:3], bins)]


@dataclass(frozen=True)
class RegionPoolKernel(Kernel):
    kind: Literal["max", "sum"]

    def body(self, region: Int, scratch: Bytes, x: Floats, y: Floats, regions: _Regions) -> None:
        channels = regions.channels
        for bin_, is_empty, pixels in regions.bins(region, self.kind == "sum"):
            for channel, vector, mask in pool_window(self.kind, pixels, x, channels, channels):
                (y + bin_ * channels + channel).store(select(is_empty, 0, vector), mask)


@dataclass(frozen=True)
class RegionPoolGradientKernel(Kernel):
    """Regions overlap, so a task takes them all, for some of the channels."""

    kind: Literal["max", "sum"]

    def body(self, task: Int, scratch: Bytes, dy: Floats, x: Floats, dx: Floats, regions: _Regions) -> None:
        channels, first = regions.channels, task * GRADIENT_CHANNELS
        clear_channels(dx, regions.images * regions.rows.extent * regions.columns.extent, first, channels)
        for region in loop(regions.number):
            for bin_, _, pixels in regions.bins(region, self.kind == "sum"):
                spread_over_window(self.kind, pixels, dy + bin_ * channels, x, dx, first, channels)


@dataclass(frozen=True)
class NativeRegions(Native):
    plain: RegionPool | RegionPoolGradient

    def infer(self, *inputs: Tensor) -> Spec:
        return self.plain.infer(*inputs)

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        first, (result,) = inputs[0], outputs
        if isinstance(self.plain, RegionPool):
            words = first.address, result.address, *_region_words(*inputs)
            return [Step(RegionPoolKernel(self.plain.kind), words, result.shape[0])]
        words = first.address, inputs[1].address, result.address, *_region_words(*inputs[1:])
        return [Step(RegionPoolGradientKernel(self.plain.kind), words, -(-result.shape[3] // GRADIENT_CHANNELS))]


@selects(RegionPool)
@selects(RegionPoolGradient)
def select_regions(node: Node, target: Target) -> Tensor | None:
    """Take the kernels for float32."""
    assert isinstance(node.primitive, RegionPool | RegionPoolGradient)
    return NativeRegions(node.primitive)(*node.inputs) if node.inputs[0].dtype == core.float32 else None


class _Maps(NamedTuple):
    """The operands of a `BinAverage`, or their gradients."""

    maps: Floats
    averages: Floats
    sources: Ints
    positions: Ints
    regions: Int
    images: Int
    outputs: Int
    planes: Int
    rows: _Axis
    columns: _Axis

    def bins(self, region: Value, output: Value) -> Iterator[tuple[Floats, Value, Iterator[tuple[Floats, Value]]]]:
        """Loop over the place of each bin's average, its area, and the loop over its pixels in masked vectors."""
        rows, columns = self.rows, self.columns

        def pixels() -> Iterator[tuple[Floats, Value]]:
            for j in loop(left, right, _BIN_LANES):
                mask = first_lanes(right - j, _BIN_LANES)
                for i in loop(top, bottom):
                    yield self.maps + (plane * rows.extent + i) * columns.extent + j, mask

        for down in loop(rows.bins):
            top, bottom = rows.span(region * rows.bins + down)
            for across in loop(columns.bins):
                left, right = columns.span(region * columns.bins + across)
                position = self.positions[down * columns.bins + across]
                plane = (self.sources[region] * self.outputs + output) * self.planes + position
                place = ((region * self.outputs + output) * rows.bins + down) * columns.bins + across
                yield self.averages + place, maximum((bottom - top) * (right - left), 1).cast(float32), pixels()


@dataclass(frozen=True)
class BinAverageKernel(Kernel):
    """A task takes one output for a run of regions, so that its maps stay in the cache."""

    def body(self, task: Int, scratch: Bytes, x: _Maps) -> None:
        first = task // x.outputs * _TASK_REGIONS
        for region in loop(first, minimum(first + _TASK_REGIONS, x.regions)):
            for average, area, pixels in x.bins(region, task % x.outputs):
                total = Variable(0, float32.vector(_BIN_LANES))
                for pointer, mask in pixels:
                    total.value += pointer.load(_BIN_LANES, mask)
                average[0] = reduce_lanes("sum", total.value) / area


@dataclass(frozen=True)
class BinAverageGradientKernel(Kernel):
    """Regions overlap, so a task takes them all, for one output."""

    def body(self, output: Int, scratch: Bytes, dx: _Maps) -> None:
        size = dx.planes * dx.rows.extent * dx.columns.extent
        for image in loop(dx.images):
            clear(dx.maps + (image * dx.outputs + output) * size, size)
        for region in loop(dx.regions):
            for average, area, pixels in dx.bins(region, output):
                share = average[0] / area
                for pointer, mask in pixels:
                    pointer.store(pointer.load(_BIN_LANES, mask) + share, mask)


@dataclass(frozen=True)
class NativeBinAverage(Native):
    """From the maps to the averages, or from the gradient of those to that of the maps."""

    result: Spec
    backward: bool

    def infer(self, *inputs: Tensor) -> Spec:
        return self.result

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        (given, sources, positions, *bins), (result,) = inputs, outputs
        maps, averages = (result, given) if self.backward else (given, result)
        words: list[Argument] = [maps.address, averages.address, sources.address, positions.address]
        words += averages.shape[0], *maps.shape[:3], *_axis_words(maps.shape[3:], bins)
        if self.backward:
            return [Step(BinAverageGradientKernel(), tuple(words), maps.shape[1])]
        return [Step(BinAverageKernel(), tuple(words), maps.shape[1] * -(-averages.shape[0] // _TASK_REGIONS))]


def _safe_bins(maps: Tensor, sources: Tensor, positions: Tensor, rows: Tensor, columns: Tensor) -> list[Tensor]:
    return [in_range(sources, 0, maps.shape[0]), in_range(positions, 2, maps.shape[2]), rows, columns]


@selects(BinAverage)
def select_bin_average(node: Node, target: Target) -> Tensor | None:
    """Add up the pixels of the bins, which are few beside those of an integral image."""
    if (maps := node.inputs[0]).dtype != core.float32:
        return None
    return NativeBinAverage(node.outputs[0].spec, False)(maps, *_safe_bins(*node.inputs))


@selects(Backward)
def select_bin_average_gradient(node: Node, target: Target) -> list[Tensor] | None:
    """And likewise spread the gradient over them."""
    assert isinstance(node.primitive, Backward)
    *inputs, dy = node.inputs
    if not isinstance(node.primitive.forward, BinAverage) or dy.dtype != core.float32:
        return None
    return [NativeBinAverage(inputs[0].spec, True)(dy, *_safe_bins(*inputs)), *map(core.zeros_like, inputs[1:])]
