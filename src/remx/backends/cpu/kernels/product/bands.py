"""Runs a few layers depth first, a band of lines at a time, so that their large images never leave a core's cache.

Each thread takes an equal share of the lines of the last layer. Between two layers it keeps a short buffer, and moves
the lines that the next band needs again to its front. So only where two shares meet is a line computed twice.
"""

from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import inf, prod
from typing import NamedTuple, TypeAlias

from remx.backends.cpu.driver import SideBySide
from remx.backends.cpu.isa import caches
from remx.backends.cpu.kernels.loops.primitive import copy_steps
from remx.backends.cpu.kernels.pooling import NativePool
from remx.backends.cpu.kernels.product.arithmetic import ceil_div, round_up
from remx.backends.cpu.kernels.product.depthwise import Depthwise
from remx.backends.cpu.kernels.product.geometry import Slide, sweep_of
from remx.backends.cpu.kernels.product.matmul import Product, UnpackedProduct
from remx.backends.cpu.kernels.product.separable import Separable
from remx.backends.cpu.kernels.product.stem import Stem
from remx.backends.cpu.native import Layout, Native, Target, View, selects
from remx.backends.cpu.steps import Step
from remx.core import Shape, Spec, Tensor, float32, reshape
from remx.core.movement import Reshape
from remx.core.shapes import dense_strides
from remx.core.tensor import Node
from remx.lazy import cached_property

_Local: TypeAlias = Stem | Depthwise | Separable | NativePool | Product | UnpackedProduct
"""The primitives whose lines depend on a few lines of their first input, and that do little work for each byte."""

_MOVING, _TO_CACHE, _TO_MEMORY = 0.12, 0.35, 1
"""Cycles to move a float to the front of its buffer, and to send it to the shared cache or to memory and back."""

_RESTART = 500
"""Cycles that a layer loses on each band."""


class _Layer(NamedTuple):
    primitive: _Local
    source: Shape
    result: Shape
    slide: Slide
    """Over the lines."""
    others: int
    """How many inputs it has beside the image."""
    operand: Shape
    """The shape in which the primitive takes the image."""

    @property
    def granule(self) -> int:
        """How many lines it makes at once."""
        return self.primitive.plan.transform.outputs if isinstance(self.primitive, Stem) else 1

    @property
    def line(self) -> int:
        """The floats in a line of its result."""
        return prod(self.result[2:])

    def reach(self, lines: range) -> range:
        """The lines that some lines of the result read, padding included."""
        _, size, stride, dilation, before = self.slide
        return range(lines.start * stride - before, lines[-1] * stride - before + (size - 1) * dilation + 1)

    def reads(self, lines: range) -> range:
        """Those of them that exist."""
        reach = self.reach(lines)
        return range(max(reach.start, 0), min(reach.stop, self.source[1]))

    def steps(self, lines: range, first_row: int, x: View, others: Sequence[View], y: View) -> list[Step]:
        """Make some `lines` of one image. `x` holds the lines that they read."""
        primitive, reach, reads = self.primitive, self.reach(lines), self.reads(lines)
        slide = self.slide._replace(results=range(len(lines)), before=reads.start - reach.start)
        extents = primitive.epilogue.extents if primitive.epilogue else ()
        others = list(others)
        for position, extent in enumerate(extents, len(others) - len(extents)):
            if extent in ("full", "row"):
                view = others[position]
                others[position] = view._replace(address=view.at(first_row * (extent == "row" or view.row_stride)))
        if isinstance(primitive, NativePool):
            window = primitive.pool.window
            window = replace(window, padding=((slide.before, reach.stop - reads.stop), *window.padding[1:]))
            primitive = replace(primitive, pool=replace(primitive.pool, window=window))
        elif isinstance(primitive, Stem):
            sweep = slide, *primitive.sweep[1:]
            primitive = replace(primitive, shape=y.shape, sweep=sweep, plan=primitive.plan._replace(tasks=1))
        elif isinstance(primitive, Depthwise):
            sweeps, machine = ((slide, *primitive.sweeps[0][1:]),), primitive.machine._replace(threads=1)
            primitive = replace(primitive, shape=y.shape, sweeps=sweeps, machine=machine)
        elif isinstance(primitive, Separable):
            sweep, plan = (slide, *primitive.sweep[1:]), primitive.plan._replace(row_parts=1, column_parts=1)
            primitive = replace(primitive, shape=y.shape, sweep=sweep, plan=plan)
        elif isinstance(primitive, Product):
            primitive = replace(primitive, shape=y.shape, plan=primitive.plan._replace(row_parts=1, column_parts=1))
        else:
            primitive = replace(primitive, shape=y.shape, cells=primitive.cells._replace(tasks=1))
            x = x._replace(shape=(1, prod(x.shape[:-1]), x.shape[-1]), strides=(0, x.row_stride, 1))
        return primitive.steps([x, *others], [y])


def _layer_of(node: Node) -> _Layer | None:
    primitive, result = node.primitive, node.outputs[0].shape
    if not isinstance(primitive, _Local) or len(result) != 4:
        return None
    if node.inputs[0].dtype != float32 or node.outputs[0].dtype != float32:
        return None
    source, others = node.inputs[0].shape, len(node.inputs) - 1
    if isinstance(primitive, NativePool):
        slide = sweep_of(primitive.pool.window, source[1:3])[0]
    elif isinstance(primitive, Stem) or (isinstance(primitive, Separable) and _is_light(node.inputs[1])):
        slide = primitive.sweep[0]
    elif isinstance(primitive, Depthwise):
        slide = primitive.sweeps[0][0]
    elif _is_pointwise(node):
        slide, source = Slide(range(result[1]), 1, 1, 1, 0), (*result[:3], source[-1])
    else:
        return None
    layer = _Layer(primitive, source, result, slide, others, node.inputs[0].shape)
    if isinstance(primitive, Depthwise) and len(primitive.sweeps) > 1 or slide.results != range(result[1]):
        return None
    return layer if slide.size and layer.reads(range(1)) and layer.reads(slide.results[-1:]) else None


def _is_pointwise(node: Node) -> bool:
    """Whether it is a product of pixels and a weight that stays in the cache."""
    primitive, (left, right, *_) = node.primitive, node.inputs
    if isinstance(primitive, Product):
        by_column = primitive.prologue is None or primitive.prologue.is_by_column
        plain = primitive.groups == 1 and not primitive.turned and by_column
    else:
        plain = left.shape[0] == 1
    return plain and _is_light(right)


def _is_light(weight: Tensor) -> bool:
    return 4 * weight.size <= caches().level2 // 8


@dataclass(frozen=True)
class Bands(Native):
    """Takes the image of the first layer, then the other inputs of each. The second output holds the buffers."""

    layers: tuple[_Layer, ...]
    threads: int

    def infer(self, *inputs: Tensor) -> list[Spec]:
        return [Spec(self.layers[-1].result, float32), Spec((self.threads, sum(self._buffers(self._height))), float32)]

    def misfits(self, inputs: Sequence[View]) -> list[int]:
        is_stem = isinstance(self.layers[0].primitive, Stem)
        misfits, at = [0] * (not is_stem and not inputs[0].has(Layout.ROWS)), 0
        for layer in self.layers:
            own = layer.primitive.misfits([inputs[0], *inputs[at + 1 : at + 1 + layer.others]])
            misfits += [at + position for position in own if position or (is_stem and not at)]
            at += layer.others
        return misfits

    def output_layout(self, position: int) -> Layout:
        return Layout.DENSE if position else Layout.ROWS

    def _buffers(self, height: int, refilled: bool = False) -> list[int]:
        """The floats after each layer but the last, for bands of `height` lines.

        Only the first band, which finds them empty, needs them all. Those that follow use as many as are `refilled`.
        """
        sizes: list[int] = []
        for layer, reader in reversed(list(pairwise(self.layers))):
            held = len(reader.reach(range(height))) + layer.granule - 1
            sizes.insert(0, round_up(held * layer.line, 16))
            height = height * reader.slide.stride if refilled else held
        return sizes

    @cached_property
    def _height(self) -> int:
        room = caches().level2 * 5 // 8 // 4
        return max(bisect(range(1, 65), room, key=lambda height: sum(self._buffers(height, True))), 1)

    @property
    def _pays(self) -> bool:
        """Whether the buffers fit the cache, the shares are even, and few lines are computed twice."""
        if (lines := prod(self.layers[-1].result[:2]) // self.threads) < 6:
            return False
        shared, once = self._buffers(lines), self._buffers(2 * lines)
        twice = sum(2 * a - b for a, b in zip(shared, once, strict=True))
        return 4 * sum(self._buffers(1)) <= caches().level2 * 3 // 4 and twice <= sum(shared) // 5

    @property
    def overhead(self) -> float:
        """The cycles that are lost between bands, or infinity if these layers cannot go together."""
        if not self._pays:
            return inf
        images, lines = self.layers[-1].result[:2]
        moved = 2 * sum(self._buffers(1, True)) - sum(self._buffers(2, True))
        return images * ceil_div(lines, self._height) * (moved * _MOVING + len(self.layers) * _RESTART)

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> Sequence[Step | SideBySide]:
        (result, workspace), (images, lines) = outputs, self.layers[-1].result[:2]
        chains = []
        for thread in range(self.threads):
            first, end = (images * lines * each // self.threads for each in (thread, thread + 1))
            own = workspace._replace(address=workspace.at(thread * workspace.shape[1]))
            parts = [
                (image, range(max(first - image * lines, 0), min(end - image * lines, lines)))
                for image in range(first // lines, ceil_div(end, lines))
            ]
            chains.append([step for part in parts for step in self._part_steps(*part, inputs, result, own)])
        return [SideBySide(chains)]

    def _part_steps(self, image: int, lines: range, inputs: Sequence[View], result: View, own: View) -> Iterator[Step]:
        """Make some lines of one image."""
        first, sizes = self.layers[0], self._buffers(self._height)
        source = inputs[0]
        if not isinstance(first.primitive, Stem):
            pitches = [pitch * source.row_stride for pitch in dense_strides(first.source[:3])]
            source = source._replace(shape=first.source, strides=(*pitches, 1))
        buffers = [
            View(own.at(sum(sizes[:i])), layer.result, dense_strides(layer.result), float32)
            for i, layer in enumerate(self.layers[:-1])
        ]
        held, count = [range(0)] * len(buffers), ceil_div(len(lines), self._height)
        for band in range(count):
            fresh = [lines[len(lines) * band // count : len(lines) * (band + 1) // count]]
            for i in reversed(range(len(buffers))):
                if not fresh[0]:
                    fresh.insert(0, fresh[0])
                    continue
                layer, wanted = self.layers[i], self.layers[i + 1].reads(fresh[0])
                start = max(wanted.start, held[i].stop)
                stop = min(start + round_up(max(wanted.stop - start, 0), layer.granule), layer.result[1])
                yield from _move_to_front(buffers[i], wanted.start - held[i].start, start - wanted.start)
                held[i] = range(wanted.start, stop)
                fresh.insert(0, range(start, stop))
            at = 1
            for i, (layer, made) in enumerate(zip(self.layers, fresh, strict=True)):
                if made:
                    reads = layer.reads(made)
                    x = _lines(buffers[i - 1], 0, reads, held[i - 1].start) if i else _lines(source, image, reads)
                    y = _lines(buffers[i], 0, made, held[i].start) if i < len(buffers) else _lines(result, image, made)
                    first_row = (image * layer.result[1] + made.start) * layer.result[2]
                    yield from layer.steps(made, first_row, x, inputs[at : at + layer.others], y)
                at += layer.others


def _lines(images: View, image: int, lines: range, origin: int = 0) -> View:
    offset = image * images.strides[0] + (lines.start - origin) * images.strides[1]
    return images._replace(address=images.at(offset), shape=(1, len(lines), *images.shape[2:]))


def _move_to_front(buffer: View, distance: int, count: int) -> Iterator[Step]:
    """No copy may overlap itself, so a short move takes several."""
    for start in range(0, count, distance) if distance else ():
        lines = range(start, min(start + distance, count))
        yield from copy_steps(_lines(buffer, 0, lines, -distance), _lines(buffer, 0, lines))


@selects(NativePool, "band")
@selects(Depthwise, "band")
@selects(Separable, "band")
@selects(Product, "band")
@selects(UnpackedProduct, "band")
def join_layers(node: Node, target: Target) -> Tensor | None:
    """A layer joins those before it, if it alone reads an image that is too large for the cores' own caches.

    More layers mean lower bands, so it may take only the last few, from a smaller image on.
    """
    image = node.inputs[0]
    if 4 * image.size < target.threads * caches().level2 * 5 // 8 or not (layer := _layer_of(node)):
        return None
    while isinstance(image.node.primitive, Reshape) and target.use_count(image) == 1:
        image = image.node.inputs[0]
    if target.use_count(image) != 1 or image.shape != layer.source or image in target.fixed:
        return None
    if isinstance(image.node.primitive, Bands):
        earlier = image.node.primitive.layers
    elif first := _layer_of(image.node):
        earlier = (first,)
    else:
        return None
    layers, (source, *others) = (*earlier, layer), (*image.node.inputs, *node.inputs[1:])
    cut = min(range(len(layers)), key=lambda cut: _cost_of_cut(layers, cut, target.threads))
    if cut == len(earlier):
        return None
    for run in filter(None, (layers[:cut], layers[cut:])):
        count = sum(each.others for each in run)
        primitive = Bands(run, target.threads) if len(run) > 1 else run[0].primitive
        source, others = primitive.apply(reshape(source, run[0].operand), *others[:count])[0], others[count:]
    return source


def _cost_of_cut(layers: tuple[_Layer, ...], cut: int, threads: int) -> float:
    """The cycles lost if the layers from `cut` on have bands of their own. The image before them is stored whole."""
    stored = prod(layers[cut].source) if cut else 0
    runs = [Bands(run, threads) for run in (layers[:cut], layers[cut:]) if len(run) > 1]
    rate = _TO_CACHE if 4 * stored <= caches().level3 // 2 else _TO_MEMORY
    return stored * rate + sum(run.overhead for run in runs)
