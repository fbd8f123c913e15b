"""Pooling and its gradient, with vectors along the channels. Windows are cut to the image, so padding is never read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import inf, prod
from typing import Literal, NamedTuple

from remx.backends.cpu.isa import AHEAD, CACHE_LINE
from remx.backends.cpu.kernels.expression import Epilogue
from remx.backends.cpu.language import (
    Arguments,
    Bytes,
    Floats,
    Int,
    Pointer,
    Value,
    Variable,
    as_value,
    boolean,
    constant,
    first_lanes,
    float32,
    fma,
    loop,
    maximum,
    minimum,
    select,
    target,
    type_of,
    vector_loop,
    when,
)
from remx.backends.cpu.native import Layout, Native, Producer, Target, View, selects
from remx.backends.cpu.steps import Argument, Kernel, Step
from remx.core import Shape, Spec, Tensor, Window, is_byte
from remx.core import float32 as float32_dtype
from remx.core.composites.pooling import Pool, PoolGradient
from remx.core.elementwise import Cast
from remx.core.movement import Transpose
from remx.core.tensor import Node

_VECTORS = 4
_LONGEST_STEP, _WIDEST_WINDOW, _FEW_POSITIONS = 4, 16, 6
_TASK_ELEMENTS = 1 << 15
GRADIENT_CHANNELS = 64
"""How many a task of a gradient takes."""

Pixels = Callable[[], Iterator[tuple[Value, Value | None]]]
"""Loops over the number of each pixel of a window, and its weight if it has one."""


class Axis(NamedTuple):
    """How a window slides along one axis."""

    extent: Int
    positions: Int
    size: Int
    stride: Int
    padding: Int

    def span(self, position: Value) -> tuple[Value, Value]:
        """The part of the image that the window at `position` covers."""
        start = position * self.stride - self.padding
        return maximum(start, 0), minimum(start + self.size, self.extent)


def axis_words(window: Window, spatial: Shape) -> list[Argument]:
    """Return the words of an `Axis` for each spatial axis."""
    axes = zip(spatial, window.positions(spatial), window.size, window.stride, window.padding, strict=True)
    return [word for *words, (low, _) in axes for word in (*words, low)]


def _windows(axes: Sequence[Axis], line: Value) -> Iterator[tuple[Value, Pixels]]:
    """Loop over a line of output pixels. With each comes a loop over the input pixels of its window."""
    image, spans = line, list[tuple[Value, Value]]()
    for axis in reversed(axes[:-1]):
        spans.insert(0, axis.span(image % axis.positions))
        image = image // axis.positions

    def pixels(outer: Value, remaining: Sequence[tuple[Value, Value]]) -> Iterator[tuple[Value, None]]:
        for position in loop(*remaining[0]):
            pixel = outer * axes[-len(remaining)].extent + position
            yield from pixels(pixel, remaining[1:]) if len(remaining) > 1 else [(pixel, None)]

    for position in loop(axes[-1].positions):
        span = axes[-1].span(position)
        yield line * axes[-1].positions + position, lambda span=span: pixels(image, [*spans, span])  # type: ignore[misc]


def _pixels_ahead(channels: Value) -> Value:
    return (AHEAD + channels - 1) // channels


def pool_window(
    kind: Literal["max", "sum"], pixels: Pixels, x: Pointer, stride: Value, channels: Value
) -> Iterator[tuple[Value, Value, Value | None]]:
    """Loop over the first channel, the pooled values and the mask of each vector of channels."""
    lanes, ahead = target().lanes, _pixels_ahead(channels) * stride

    def pool(channel: Value, count: int, mask: Value | None) -> Iterator[tuple[Value, Value, Value | None]]:
        totals = [Variable(-inf if kind == "max" else 0, float32.vector(lanes)) for _ in range(count)]
        for pixel, weight in pixels():
            for i, total in enumerate(totals):
                start = x + pixel * stride + channel + i * lanes
                value = start.load(lanes, mask).cast(float32)
                if i * lanes * x.element.size % CACHE_LINE == 0:
                    (start + ahead).prefetch()
                if kind == "max":
                    total.value = maximum(total.value, value)
                else:
                    total.value = total.value + value if weight is None else fma(value, weight, total.value)
        return ((channel + i * lanes, total.value, mask) for i, total in enumerate(totals))

    blocked = channels - channels % (_VECTORS * lanes)
    for channel in loop(0, blocked, _VECTORS * lanes):
        yield from pool(channel, _VECTORS, None)
    for channel, mask in vector_loop(blocked, channels, lanes):
        yield from pool(channel, 1, mask)


def _own_channels(first: Value, channels: Value) -> Iterator[tuple[Value, Value | None]]:
    return vector_loop(first, minimum(first + GRADIENT_CHANNELS, channels), target().lanes)


def clear(x: Pointer, count: Value) -> None:
    """Zero some consecutive elements."""
    lanes = target().vector_bytes // x.element.size
    for i, mask in vector_loop(0, count, lanes):
        (x + i).store(constant(0, x.element.vector(lanes)), mask)


def clear_channels(dx: Pointer, pixels: Value, first: Value, channels: Value) -> None:
    """Zero a task's channels, from `first` on."""
    for pixel in loop(pixels):
        for channel, mask in _own_channels(first, channels):
            (dx + pixel * channels + channel).store(constant(0, float32.vector(target().lanes)), mask)


def spread_over_window(
    kind: Literal["max", "sum"],
    pixels: Pixels,
    dy: Pointer,
    x: Pointer,
    dx: Pointer,
    first: Value,
    channels: Value,
    adds: bool = True,
) -> None:
    """Add the gradient of one pooled pixel to those of its window, in a task's channels, or else overwrite them."""
    lanes, ahead = target().lanes, _pixels_ahead(minimum(channels, GRADIENT_CHANNELS)) * channels
    for starts, masks in _in_blocks(first, minimum(first + GRADIENT_CHANNELS, channels)):
        vectors = list(zip(starts, masks, strict=True))
        shares = [(dy + channel).load(lanes, mask) for channel, mask in vectors]
        for channel in starts:
            (dy + channel + ahead).prefetch()
        if kind == "max":
            largest = [Variable(-inf, float32.vector(lanes)) for _ in vectors]
            unclaimed = [Variable(True, boolean.vector(lanes)) for _ in vectors]
            for pixel, _ in pixels():
                for (channel, mask), own in zip(vectors, largest, strict=True):
                    (x + pixel * channels + channel + ahead).prefetch()
                    own.value = maximum(own.value, (x + pixel * channels + channel).load(lanes, mask))
        for pixel, weight in pixels():
            for i, (channel, mask) in enumerate(vectors):
                offset, part = pixel * channels + channel, shares[i] if weight is None else shares[i] * weight
                if kind == "max":
                    value = (x + offset).load(lanes, mask)
                    wins = ((value == largest[i].value) | (value != value)) & unclaimed[i].value
                    part, unclaimed[i].value = select(wins, shares[i], 0), unclaimed[i].value & ~wins
                if not adds:
                    (dx + offset + ahead).prefetch(write=True)
                (dx + offset).store((dx + offset).load(lanes, mask) + part if adds else part, mask)


def _in_blocks(first: Value, end: Value) -> Iterator[tuple[list[Value], list[Value | None]]]:
    """Loop over channels, two vectors at a time, with the start and the mask of each."""
    lanes = target().lanes
    whole = end - (end - first) % (2 * lanes)
    for channel in loop(first, whole, 2 * lanes):
        yield [channel, channel + lanes], [None, None]
    with when(whole < end):
        yield [whole, whole + lanes], [first_lanes(end - whole - i, lanes) for i in (0, lanes)]


@dataclass(frozen=True)
class PoolKernel(Kernel):
    kind: Literal["max", "sum"]
    rank: int
    epilogue: Epilogue | None
    dtypes: tuple[str, str]
    """Of the images and of the result."""

    def body(
        self,
        task: Int,
        scratch: Bytes,
        x: Floats,
        x_stride: Int,
        y: Floats,
        y_stride: Int,
        channels: Int,
        lines: Int,
        task_lines: Int,
        words: Arguments,
    ) -> None:
        axes = [words.take(Axis) for _ in range(self.rank)]
        x, y = x.cast(type_of(self.dtypes[0])), y.cast(type_of(self.dtypes[1]))
        finish = self.epilogue.bind(words) if self.epilogue else lambda vector, *_: vector
        for line in loop(task * task_lines, minimum((task + 1) * task_lines, lines)):
            for row, pixels in _windows(axes, line):
                for channel, vector, mask in pool_window(self.kind, pixels, x, x_stride, channels):
                    (y + row * y_stride + channel).store(finish(vector, row, channel, mask), mask)


@dataclass(frozen=True)
class PoolGradientKernel(Kernel):
    """Windows may overlap, so a task takes a whole image, for some of the channels."""

    kind: Literal["max", "sum"]
    rank: int
    overlapping: bool

    def body(
        self, task: Int, scratch: Bytes, dy: Floats, x: Floats, dx: Floats, channels: Int, words: Arguments
    ) -> None:
        axes = [words.take(Axis) for _ in range(self.rank)]
        blocks = (channels + GRADIENT_CHANNELS - 1) // GRADIENT_CHANNELS
        image, first = task // blocks, task % blocks * GRADIENT_CHANNELS
        area = prod((axis.extent for axis in axes), start=as_value(1))
        lines = prod([axis.positions for axis in axes[:-1]])
        is_tiled = as_value(not self.overlapping)
        for axis in axes:
            is_tiled &= (axis.size == axis.stride) & (axis.span(axis.positions - 1)[1] == axis.extent)
        with when(~is_tiled):
            clear_channels(dx + image * area * channels, area, first, channels)
        for line in loop(image * lines, (image + 1) * lines):
            for row, pixels in _windows(axes, line):
                spread_over_window(self.kind, pixels, dy + row * channels, x, dx, first, channels, self.overlapping)


@dataclass(frozen=True)
class NativePool(Producer):
    """Pools in float32. The images may also be bytes."""

    narrows = True

    pool: Pool

    def infer(self, x: Tensor, *operands: Tensor) -> Spec:
        return Spec(self.pool.infer(x).shape, float32_dtype)

    def input_layout(self, position: int) -> Layout:
        return Layout.ROWS

    def output_layout(self, position: int) -> Layout:
        return Layout.ROWS

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        (x, *operands), (y,), window = inputs, outputs, self.pool.window
        lines = prod(y.shape[:-2])
        task_lines = max(_TASK_ELEMENTS // (prod(y.shape[-2:]) * prod(window.size)), 1)
        arguments: list[Argument] = [x.address, x.row_stride, y.address, y.row_stride, y.shape[-1], lines, task_lines]
        words = (
            *arguments,
            *axis_words(window, x.shape[1:-1]),
            *(self.epilogue.arguments(operands) if self.epilogue else ()),
        )
        kernel = PoolKernel(self.pool.kind, len(window.size), self.epilogue, (x.dtype.char, y.dtype.char))
        return [Step(kernel, words, -(-lines // task_lines))]


@dataclass(frozen=True)
class NativePoolGradient(Native):
    pool: Pool

    def infer(self, dy: Tensor, x: Tensor) -> Spec:
        return x.spec

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        (dy, x), (dx,), window = inputs, outputs, self.pool.window
        words: tuple[Argument, ...] = (
            dy.address,
            x.address,
            dx.address,
            x.shape[-1],
            *axis_words(window, x.shape[1:-1]),
        )
        tasks = x.shape[0] * -(-x.shape[-1] // GRADIENT_CHANNELS)
        overlapping = any(size > stride for size, stride in zip(window.size, window.stride, strict=True))
        return [Step(PoolGradientKernel(self.pool.kind, len(window.size), overlapping), words, tasks)]


def is_planar(pool: Pool, x: Tensor) -> bool:
    """Say whether the kernels of `planes` suit: those for images that lie channels-first, and for float64."""
    window, order = pool.window, x.node.primitive
    if set(window.dilation) != {1} or window.stride[-1] > _LONGEST_STEP or window.size[-1] > _WIDEST_WINDOW:
        return False
    if prod(window.padded(x.shape[1:-1])) >= 1 << 30:
        return False
    if x.dtype != float32_dtype or not isinstance(order, Transpose) or order.axes != (0, *range(2, x.ndim), 1):
        return x.dtype.char == "d"
    return window.positions(x.shape[1:-1])[-1] >= _FEW_POSITIONS


def _has_kernel(pool: Pool, x: Tensor) -> bool:
    return x.dtype == float32_dtype and set(pool.window.dilation) == {1} and not is_planar(pool, x)


@selects(Pool)
def select_pool(node: Node, target: Target) -> Tensor | None:
    """Take the kernel for float32 windows without gaps."""
    pool = node.primitive
    assert isinstance(pool, Pool)
    if not _has_kernel(pool, x := node.inputs[0]):
        return None
    was_bytes = isinstance(x.node.primitive, Cast) and is_byte(x.node.inputs[0].dtype)
    return NativePool(pool)(x.node.inputs[0] if was_bytes else x)


@selects(PoolGradient)
def select_pool_gradient(node: Node, target: Target) -> Tensor | None:
    """Do as `select_pool` does."""
    gradient = node.primitive
    assert isinstance(gradient, PoolGradient)
    return NativePoolGradient(gradient.pool)(*node.inputs) if _has_kernel(gradient.pool, node.inputs[1]) else None
