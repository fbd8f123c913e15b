"""Packing the right operand of a product into panels, whatever its strides, at close to the speed of a copy."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import prod
from typing import Generic, Literal, NamedTuple

from remx.backends.cpu.kernels.product.arithmetic import Odometer, Word, ceil_div, dot, round_up, share, unravel
from remx.backends.cpu.kernels.product.geometry import clear
from remx.backends.cpu.kernels.product.halves import split, to_bfloat16
from remx.backends.cpu.kernels.product.panels import PanelFormat, Panels, chunk_span
from remx.backends.cpu.kernels.product.tile import AMX_HALVES, paired_depth, unit_scaling
from remx.backends.cpu.kernels.product.transforms import Transform, nested
from remx.backends.cpu.language import (
    Arguments,
    Floats,
    Int,
    Pointer,
    Value,
    Variable,
    constant,
    first_lanes,
    float32,
    fma,
    fold_each,
    int32,
    int64,
    loop,
    maximum,
    minimum,
    otherwise,
    select,
    shuffle,
    target,
    transpose_lanes,
    uint16,
    when,
)
from remx.backends.cpu.native import Layout, Native, View
from remx.backends.cpu.steps import Argument, Kernel, Step
from remx.core import Tensor
from remx.core.tensor import Spec

_FLOATS_PER_TASK = 16384
_EXPONENT_BITS = 0x7F800000
_LONGEST_SPAN = 1024
_MOST_PARTS = 16
_FILTERS_AHEAD = 32

Pair = tuple[Value, Value]
Order = Literal["columns", "depth", "taps", "scattered"]
"""Which elements of the source lie next to each other."""


def pack(matrices: Tensor, format_: PanelFormat, transforms: tuple[Transform, ...] = ()) -> Tensor:
    """Pack ``(groups, columns, channels, *taps)`` as one matrix for each group, whose depth is ``(*taps, channels)``.

    With Winograd `transforms`, one for each axis of the taps, there is instead a matrix for each of their points.
    """
    if format_.method in ("plain", "paired"):
        return Pack(format_, transforms).apply(matrices)[0]
    depth = prod(matrices.shape[2:])
    return Narrow(format_, depth, matrices.shape[1])(Pack(replace(format_, method="plain")).apply(matrices)[0])


@dataclass(frozen=True)
class Pack(Native):
    """See `pack`. A paired format has a second output, which is working memory."""

    format: PanelFormat
    transforms: tuple[Transform, ...] = ()
    repeatable = True

    def _layout(self, shape: Sequence[int]) -> Panels[int]:
        return self.format.layout(shape[2] if self.transforms else prod(shape[2:]), shape[1])

    def infer(self, matrices: Tensor) -> list[Spec]:
        groups, points, layout = (
            matrices.shape[0],
            prod(each.filter_points for each in self.transforms),
            self._layout(matrices.shape),
        )
        parts = min(
            ceil_div(points * layout.size, _FLOATS_PER_TASK), points * layout.across, ceil_div(_MOST_PARTS, groups)
        )
        maxima = [Spec((groups, parts, layout.factors), matrices.dtype)] * (self.format.method == "paired")
        return [Spec((groups * points, layout.size), matrices.dtype), *maxima]

    def input_layout(self, position: int) -> Layout:
        return Layout.ANY

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        (source,), packed, layout = inputs, outputs[0], self._layout(inputs[0].shape)
        groups, _, channels, *sizes = source.shape
        taps = [(1, 0)] * (3 - len(sizes)) + list(zip(sizes, source.strides[3:], strict=True))
        reaches = [(size - 1) * stride for size, stride in taps]
        lowest, span = sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + 1
        order: Order = "scattered"
        if source.strides[1] == 1:
            order = "columns"
        elif source.strides[2] == 1 and not self.transforms:
            order = "depth"
        elif 1 < span <= min(16 * prod(sizes), _LONGEST_SPAN):
            order = "taps"
        parts = ceil_div(layout.panel_size * packed.shape[0] // groups, _FLOATS_PER_TASK)
        part_channels = round_up(ceil_div(channels, parts), 16)
        # The source is read nearly in order: a few channels at a time for all panels, or else many for one panel.
        by_channels = order == "columns" or (order == "taps" and source.strides[1] < source.strides[2])
        if order == "taps":
            part_channels = 8 if by_channels else max(part_channels, 128)
        elif by_channels:
            part_channels = min(part_channels, 32)
        words = *source.strides[:3], channels, part_channels, lowest, span, *(x for tap in taps for x in tap)
        kernel = _CopyPanels(replace(self.format, max_depth=0), order, by_channels, self.transforms)
        pieces = groups * layout.across * ceil_div(channels, part_channels)
        per_task = ceil_div(_FLOATS_PER_TASK * pieces, prod(packed.shape))
        arguments: tuple[Argument, ...] = packed.address, *layout, pieces, per_task, source.address, *words
        steps = [Step(kernel, arguments, ceil_div(pieces, per_task), 64 * (span + 16) * (order == "taps"))]
        if self.format.method == "paired":
            steps += _scaling_steps(kernel.format, outputs, layout)
        return steps


@dataclass(frozen=True)
class Narrow(Native):
    """Round or split plain panels to bfloat16, with each two steps of the depth interleaved."""

    format: PanelFormat
    depth: int
    columns: int
    repeatable = True

    def infer(self, plain: Tensor) -> Spec:
        return Spec((plain.shape[0], self.format.layout(self.depth, self.columns).size), plain.dtype)

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        source, layout = (
            each.layout(self.depth, self.columns) for each in (replace(self.format, method="plain"), self.format)
        )
        words = inputs[0].address, *source, outputs[0].address, *layout
        return [Step(_NarrowPanels(self.format), words, inputs[0].shape[0] * layout.across * layout.chunks)]


def strided_reader(stride: Value, count: Value) -> Callable[[Pointer], Value]:
    """What reads a vector of elements that lie `stride` apart. Lanes from `count` on hold zero."""
    lanes = target().lanes
    # Reading the last element again, and not masking, keeps this free of branches where gathers are emulated.
    offsets, present = minimum(constant(range(lanes), int64), count - 1) * stride, first_lanes(count, lanes)
    return lambda start: select(present, start.gather(offsets), 0)


class _Source(NamedTuple, Generic[Word]):
    group_stride: Word
    column_stride: Word
    channel_stride: Word
    channels: Word
    part_channels: Word
    lowest: Word
    """The offset of the tap that comes first in memory."""
    span: Word
    """The elements from that tap to the last."""


def _each_piece(task: Value, pieces: Value, per_task: Value, extents: Sequence[Value]) -> Iterator[list[Value]]:
    for flat in loop(task * per_task, minimum((task + 1) * per_task, pieces)):
        yield unravel(flat, extents)


@dataclass(frozen=True)
class _CopyPanels(Kernel):
    format: PanelFormat
    order: Order
    by_channels: bool
    """Whether the source holds all the columns of one channel after another."""
    transforms: tuple[Transform, ...]

    def body(
        self,
        task: Int,
        scratch: Floats,
        packed: Floats,
        layout: Panels[Int],
        pieces: Int,
        per_task: Int,
        matrices: Floats,
        source: _Source[Int],
        rest: Arguments,
    ) -> None:
        taps = [(rest.integer(), rest.integer()) for _ in range(3)]
        width, lanes = self.format.width, target().lanes
        points = prod(each.filter_points for each in self.transforms)
        parts, nesting = ceil_div(source.channels, source.part_channels), -1 if self.by_channels else 1
        for group, *piece in _each_piece(task, pieces, per_task, (layout.across, parts)[::nesting]):
            index, part = piece[::nesting]
            first = part * source.part_channels
            count = minimum(source.channels - first, source.part_channels)
            panel = self.format.panel(packed + group * points * layout.size, layout, index).rows + first * width
            for j in loop(0, width, lanes):
                column = index * width + j
                offset = group * source.group_stride + first * source.channel_stride + column * source.column_stride
                strip = _Strip(self, matrices + offset, layout.columns - column, source, scratch)
                if self.transforms:
                    self._transform(strip, count, taps[-len(self.transforms) :], panel + j, layout.size)
                elif self.order == "depth":
                    for tap, at in _each_tap(taps):
                        strip.transpose(strip.start + at, count, panel + (j + tap * source.channels * width), width)
                else:
                    self._copy(strip, count, taps, panel + j, source.channels * width)

    def _copy(self, strip: "_Strip", count: Value, taps: Sequence[Pair], panel: Pointer, tap_pitch: Value) -> None:
        if self.order == "taps":
            for k in loop(count):
                read = strip.channel(k)
                for tap, at in _each_tap(taps):
                    (panel + (tap * tap_pitch + k * self.format.width)).store(read(at))
        else:
            for tap, at in _each_tap(taps):
                for k in loop(count):
                    (panel + (tap * tap_pitch + k * self.format.width)).store(strip.channel(k)(at))

    def _transform(self, strip: "_Strip", count: Value, taps: Sequence[Pair], panel: Pointer, size: Value) -> None:
        (down, across), ((_, row_stride), (_, tap_stride)) = self.transforms, taps
        offsets = [[row_stride * i + tap_stride * j for j in range(across.taps)] for i in range(down.taps)]
        for k in loop(count):
            read = strip.channel(k)
            for point, value in nested(down.from_taps, across.from_taps, [list(map(read, row)) for row in offsets]):
                row = panel + k * self.format.width + size * point
                (row + 4 * self.format.width).prefetch(write=True)
                row.store(value)


def _each_tap(taps: Sequence[Pair]) -> Iterator[Pair]:
    """Loop over the number and the offset of each tap, given the size and the stride of each axis."""
    sizes, strides = zip(*taps, strict=True)
    odometer = Odometer([0, 0, 0], sizes[1:])
    for tap in loop(sizes[0] * sizes[1] * sizes[2]):
        yield tap, dot(odometer.coordinates, strides)
        odometer.advance()


class _Strip:
    """Reads one vector's worth of the source's columns. Those beyond `columns` read as zero."""

    def __init__(
        self, kernel: _CopyPanels, start: Pointer, columns: Value, source: _Source[Value], scratch: Pointer
    ) -> None:
        self.start, self._kernel, self._columns, self._source, self._scratch = start, kernel, columns, source, scratch

    def channel(self, k: Value) -> Callable[[Value], Value]:
        """What reads the tap of channel `k` that lies at some offset."""
        source, lanes = self._source, target().lanes
        start = self.start + k * source.channel_stride
        if self._kernel.order == "columns":
            return lambda at: (start + at).load(lanes, first_lanes(self._columns, lanes))
        if self._kernel.order == "taps":
            self._prefetch_run(start + source.lowest, k)
            self.transpose(start + source.lowest, source.span, self._scratch, lanes, overrun=True)
            return lambda at: (self._scratch + (at - source.lowest) * lanes).load(lanes)
        read = strided_reader(source.column_stride, self._columns)
        return lambda at: read(start + at)

    def _prefetch_run(self, start: Pointer, k: Value) -> None:
        """Ask for as many filters as one channel of the strip has, but for ones that lie next to each other."""
        source, lanes = self._source, target().lanes
        step = source.column_stride if self._kernel.by_channels else source.channel_stride
        if not self._kernel.by_channels:  # each column has its turn
            start += k % lanes * (source.column_stride - step)
        for offset in loop(_FILTERS_AHEAD * step, (_FILTERS_AHEAD + lanes) * step, 16):
            (start + offset).prefetch()

    def transpose(self, start: Pointer, count: Value, rows: Pointer, pitch: int, overrun: bool = False) -> None:
        """Turn `count` adjacent elements of each column into as many rows, or a few more if `overrun`."""
        lanes = target().lanes
        offsets = [minimum(self._columns - 1, i) * self._source.column_stride for i in range(lanes)]
        present = first_lanes(self._columns, lanes)
        for k in loop(0, count, lanes):
            mask = first_lanes(count - k, lanes)
            if self._kernel.order == "depth":
                for column in loop(lanes):  # unrolled, this would double the time to compile
                    (start + (k + 64 + column * self._source.column_stride)).prefetch(2)
            block = transpose_lanes([(start + k + offset).load(lanes, mask) for offset in offsets])
            whole = constant(True, mask.type.element) if overrun else count - k >= lanes
            with when(whole):
                for i, row in enumerate(block):
                    (rows + (k + i) * pitch).store(select(present, row, 0))
            if not overrun:
                with otherwise():  # backwards, so that the last row ends up holding its own values
                    for i, row in reversed(list(enumerate(block))):
                        (rows + minimum(k + i, count - 1) * pitch).store(select(present, row, 0))


@dataclass(frozen=True)
class _NarrowPanels(Kernel):
    """A task does one chunk of a panel. For AMX, a step holds 16 lines for each half of each vector of columns."""

    format: PanelFormat

    def body(
        self, task: Int, scratch: Floats, plain: Floats, source: Panels[Int], narrow: Floats, layout: Panels[Int]
    ) -> None:
        lanes, width, lines = target().lanes, self.format.width, self.format.step // 2
        halves = AMX_HALVES.get(self.format.method, 1)
        interleaved = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
        group, index, chunk = unravel(task, (layout.across, layout.chunks))
        start, depth = chunk_span(layout, chunk)
        rows = plain + (group * source.size + index * source.panel_size + start * width)
        panel = self.format.panel(narrow + group * layout.size, layout, index, chunk).rows
        for pair in loop(round_up(depth, self.format.step) >> 1):
            masks = [first_lanes(select(2 * pair + i < depth, lanes, 0), lanes) for i in range(2)]
            line = panel + (pair // lines * (lines * halves * width) + pair % lines * lanes)
            for j in range(0, width, lanes):
                floats = [(rows + ((2 * pair + i) * width + j)).load(lanes, mask) for i, mask in enumerate(masks)]
                for i, half in enumerate(split(*floats) if halves == 2 else [to_bfloat16(*floats).bitcast(uint16)]):
                    (line + (i * width + j) * lines).store(shuffle(half, interleaved).bitcast(float32))


def _scaling_steps(format_: PanelFormat, outputs: Sequence[View], layout: Panels[int]) -> list[Step]:
    """The steps that scale the filled panels of a paired format in place. The points of a group share its factors.

    Like the copy, both go panel by panel, so that each core finds its own lines.
    """
    packed, maxima = outputs
    (groups, parts, _), matrices = maxima.shape, packed.shape[0]
    pieces, per_task = (
        matrices * layout.across * layout.chunks,
        ceil_div(_FLOATS_PER_TASK, layout.chunk_depth * format_.width),
    )
    words = packed.address, *layout, matrices // groups, maxima.address, parts
    return [
        Step(_FindMaxima(format_), words, groups * parts),
        Step(_ScalePanels(format_), (*words, pieces, per_task), ceil_div(pieces, per_task), 4 * layout.chunk_depth),
    ]


@dataclass(frozen=True)
class _FindMaxima(Kernel):
    """For each step of the depth, the power of two at or below the largest entry in some of the panels."""

    format: PanelFormat

    def body(
        self, task: Int, scratch: Floats, packed: Floats, layout: Panels[Int], points: Int, maxima: Floats, parts: Int
    ) -> None:
        width, lanes = self.format.width, target().lanes
        (group, part), own = unravel(task, [parts]), (maxima + task * layout.factors).cast(int32)
        clear(own.cast(float32), layout.factors)
        for number in loop(*share(layout.across * points, part, parts)):
            index, point = unravel(number, [points])
            rows = self.format.panel(packed + (group * points + point) * layout.size, layout, index).rows.cast(int32)
            for k in loop(0, layout.depth, lanes):
                starts = [rows + minimum(k + i, layout.depth - 1) * width for i in range(lanes)]
                exponents = [
                    reduce(maximum, [(start + j).load(lanes) & _EXPONENT_BITS for j in range(0, width, lanes)])
                    for start in starts
                ]
                (own + k).store(maximum((own + k).load(lanes), fold_each(maximum, exponents)))


@dataclass(frozen=True)
class _ScalePanels(Kernel):
    """Divide rows by their factors and columns by their lengths, and fill in the headers.

    A factor is the largest of the maxima, and every fourth one is negated.
    """

    format: PanelFormat

    def body(
        self,
        task: Int,
        inverses: Floats,
        packed: Floats,
        layout: Panels[Int],
        points: Int,
        maxima: Floats,
        parts: Int,
        pieces: Int,
        each: Int,
    ) -> None:
        width, lanes = self.format.width, target().lanes
        signs = constant([-1 if lane % 4 == 2 else 1 for lane in range(lanes)], float32)
        for group, index, point, chunk in _each_piece(task, pieces, each, (layout.across, points, layout.chunks)):
            matrix, (start, depth) = packed + (group * points + point) * layout.size, chunk_span(layout, chunk)
            rows, header = self.format.panel(matrix, layout, index, chunk)
            for k in loop(0, round_up(depth, 16), lanes):
                largest = Variable(0, int32.vector(lanes))
                for part in loop(group * parts, (group + 1) * parts):
                    found = (maxima + (part * layout.factors + start + k)).cast(int32).load(lanes)
                    largest.value = maximum(largest.value, found)
                factor = select(largest.value == _EXPONENT_BITS, 1.0, largest.value.bitcast(float32)) * signs
                (inverses + k).store(select(factor == 0, 0, 1 / factor))
                with when(index == 0):
                    (matrix + start + k).store(factor)
            scales = []
            for j, (square, pair_sum) in zip(range(0, width, lanes), self._measure(rows, inverses, depth), strict=True):
                length, correction = unit_scaling(square, pair_sum, square != 0)
                (header + j).store(select(square == 0, 0, length))
                (header + width + j).store(correction)
                scales.append(1 / length)
            for k in loop(depth):
                inverse = inverses[k]
                for j, scale in enumerate(scales):
                    row = rows + k * width + j * lanes
                    row.store(row.load(lanes) * inverse * scale)

    def _measure(self, rows: Pointer, inverses: Pointer, depth: Value) -> list[Pair]:
        """The sum of squares, and the sum of the pairs' products, of each vector of columns."""
        width, lanes = self.format.width, target().lanes
        sums = {j: [Variable(0, float32.vector(lanes)) for _ in range(3)] for j in range(0, width, lanes)}

        def add_square(k: Value, j: int, total: Variable) -> Value:
            b = (rows + k * width + j).load(lanes) * inverses[k]
            total.value = fma(b, b, total.value)
            return b

        paired = paired_depth(depth)
        for k in loop(0, paired, 2):
            for j, (even, odd, pairs) in sums.items():
                pairs.value = fma(add_square(k, j, even), add_square(k + 1, j, odd), pairs.value)
        for k in loop(paired, depth):
            for j, (even, _, _) in sums.items():
                add_square(k, j, even)
        return [(even.value + odd.value, pairs.value) for even, odd, pairs in sums.values()]
