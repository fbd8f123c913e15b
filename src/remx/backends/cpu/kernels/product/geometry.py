"""How a window sweeps an image: which pixels each result reads, and which row of the output it goes to."""

from collections.abc import Sequence
from itertools import product
from math import gcd, prod
from typing import Generic, NamedTuple

from remx.backends.cpu.kernels.product.arithmetic import Word
from remx.backends.cpu.language import (
    Arguments,
    Index,
    Pointer,
    Type,
    Value,
    as_value,
    constant,
    float32,
    float64,
    fma,
    int64,
    lanewise,
    loop,
    minimum,
    select,
    target,
    uint64,
)
from remx.backends.cpu.native import View
from remx.backends.cpu.steps import Argument
from remx.core import Shape, Window


class Slide(NamedTuple):
    """Along one axis: result `j` reads ``j * stride - before + tap * dilation``, and goes to ``results[j]``."""

    results: range
    size: int
    stride: int
    dilation: int
    before: int


Sweep = tuple[Slide, ...]


def sweep_of(window: Window, spatial: Shape) -> Sweep:
    """The sweep of a convolution over an image with the extents `spatial`."""
    results, before = map(range, window.positions(spatial)), (low for low, _ in window.padding)
    return tuple(map(Slide, results, window.size, window.stride, window.dilation, before))


def phases_of(window: Window, spatial: Shape) -> list[tuple[Sweep, tuple[range, ...]]]:
    """A transposed convolution as plain ones of stride 1, each with the taps that it takes from the weight.

    Results that are a stride apart use the same taps, so no product is spent on the gaps. A phase may have no taps.
    """
    axes = []
    for extent, size, stride, dilation, (before, _) in zip(
        spatial, window.size, window.stride, window.dilation, window.padding, strict=True
    ):
        common, phases = gcd(stride, dilation), []
        for phase in range(min(stride, extent)):
            last = max((tap for tap in range(size) if (phase + before - tap * dilation) % stride == 0), default=-1)
            taps, reach = range(last, -1, -(stride // common)), (last * dilation - phase - before) // stride
            phases.append((Slide(range(phase, extent, stride), len(taps), 1, dilation // common, reach), taps))
        axes.append(phases)
    return [tuple(zip(*phase, strict=True)) for phase in product(*axes)]  # type: ignore[misc]


def positions_in(sweep: Sweep) -> int:
    """The results for one image."""
    return prod(len(slide.results) for slide in sweep)


def taps_in(sweep: Sweep) -> int:
    """The pixels that each result reads."""
    return prod(slide.size for slide in sweep)


class Axis(NamedTuple, Generic[Word]):
    """A `Slide`, with the input's extent and the distances between neighbours in the input and among output rows."""

    positions: Word
    size: Word
    stride: Word
    dilation: Word
    before: Word
    extent: Word
    pitch: Word
    output_pitch: Word


def geometry_words(sweep: Sweep, image: View, output: Shape) -> tuple[Argument, ...]:
    """The words that `Geometry` reads, for an `image` and the spatial extents of the `output`."""
    words: list[int] = []
    first_row = 0
    for axis, (results, *slide) in enumerate(sweep):
        pitch = prod(output[axis + 1 :])
        words += len(results), *slide, image.shape[axis + 1], image.strides[axis + 1], pitch * results.step
        first_row += pitch * results.start
    return image.address, image.strides[0], prod(output), first_row, *words


def clear(zeros: Pointer, count: Value, zero: Index = 0) -> Pointer:
    """Fill whole vectors with at least `count` zeros, for padding to be read from."""
    lanes = target().lanes
    for k in loop(0, count, lanes):
        (zeros + k).store(as_value(zero, zeros.element.vector(lanes)))
    return zeros


class Geometry:
    """A sweep over a batch of images, inside a kernel."""

    def __init__(self, rank: int, arguments: Arguments, element: Type = float32) -> None:
        self.images = arguments.pointer(element)
        self.image_pitch, self.rows_per_image, self.first_row = (arguments.integer() for _ in range(3))
        self.axes: list[Axis[Value]] = [arguments.take(Axis[Value]) for _ in range(rank)]

    def pixel(self, image: Value, position: Sequence[Value], tap: Sequence[Index]) -> tuple[Pointer, Value]:
        """The address that one tap of a result reads, and whether it lies inside the image."""
        address, inside = self.images + image * self.image_pitch, as_value(True)
        for at, offset, axis in zip(position, tap, self.axes, strict=True):
            coordinate = at * axis.stride - axis.before + axis.dilation * offset
            address += coordinate * axis.pitch
            inside &= coordinate.cast(uint64) < axis.extent.cast(uint64)
        return address, inside

    def output_row(self, image: Value, position: Sequence[Value]) -> Value:
        """The row of the output that a result goes to."""
        steps = (at * axis.output_pitch for at, axis in zip(position, self.axes, strict=False))
        return sum(steps, image * self.rows_per_image + self.first_row)


class Pixels:
    """Consecutive results, one in each of `lanes`; those after `last` repeat it.

    The arithmetic is in float64, which is exact here and, unlike int64, can be multiplied and divided in vectors.
    """

    def __init__(self, geometry: Geometry, first: Value, last: Value, lanes: int) -> None:
        self._geometry = geometry
        index = minimum(constant(range(lanes), int64) + first, last)
        index = (index + _MAGIC_BITS).bitcast(float64) - _MAGIC
        self._corners: list[Value] = []
        rows, offsets = _real(geometry.first_row), _real(0)
        for axis in reversed(geometry.axes):
            outer = lanewise("floor", index / _real(axis.positions))
            index, position = outer, fma(outer, -_real(axis.positions), index)
            self._corners.insert(0, position * _real(axis.stride) - _real(axis.before))
            rows = fma(position, _real(axis.output_pitch), rows)
            offsets = fma(self._corners[0], _real(axis.pitch), offsets)
        self.output_rows = _whole(fma(index, _real(geometry.rows_per_image), rows))
        self._addresses = (_whole(fma(index, _real(geometry.image_pitch), offsets)) << 2) + geometry.images.address

    def addresses(self, tap: Sequence[Value], channel: Value, zeros: Pointer) -> Value:
        """Where each result finds a channel of one tap: in the image, or else at `zeros`."""
        inside, offset = as_value(True), channel
        for corner, at, axis in zip(self._corners, tap, self._geometry.axes, strict=True):
            coordinate = corner + _real(at * axis.dilation)
            inside &= (coordinate >= 0) & (coordinate < _real(axis.extent))
            offset += at * axis.dilation * axis.pitch
        return select(inside, self._addresses + offset * 4, zeros.address)


# Adding this puts a whole number in the low bits of a float64.
_MAGIC, _MAGIC_BITS = float(3 << 51), 0x4338 << 48


def _real(number: Index) -> Value:
    return as_value(number).cast(float64)


def _whole(numbers: Value) -> Value:
    return (numbers + _MAGIC).bitcast(int64) - _MAGIC_BITS
