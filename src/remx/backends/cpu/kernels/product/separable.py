"""A depthwise convolution and the pointwise one after it, as one product.

The first writes its results straight into the block of rows that the second multiplies. So they never leave the core's
cache, they are not copied, and the threads do not meet between the two layers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from remx import core
from remx.backends.cpu.isa import caches
from remx.backends.cpu.kernels.expression import Epilogue
from remx.backends.cpu.kernels.product.arithmetic import unravel
from remx.backends.cpu.kernels.product.blocked import Groups, product_step
from remx.backends.cpu.kernels.product.costs import Plan
from remx.backends.cpu.kernels.product.depthwise import Depthwise, Line, Windows
from remx.backends.cpu.kernels.product.geometry import Geometry, Sweep, clear, geometry_words
from remx.backends.cpu.kernels.product.matmul import Product
from remx.backends.cpu.kernels.product.output import RowWriter, column_vectors
from remx.backends.cpu.kernels.product.rows import Block, Bound
from remx.backends.cpu.kernels.product.tile import AMX_HALVES, MAX_DEPTH
from remx.backends.cpu.language import (
    Arguments,
    Value,
    Variable,
    as_value,
    float32,
    int64,
    local_array,
    loop,
    minimum,
    select,
    while_loop,
)
from remx.backends.cpu.native import Layout, Target, View, selects
from remx.backends.cpu.steps import Step
from remx.core import Tensor
from remx.core.tensor import Node


@dataclass(frozen=True)
class Convolved:
    """The results of a depthwise layer. Its words: the packed filters, the channels, the geometry, the epilogue's."""

    line: Line
    tap_lines: int
    epilogue: Epilogue | None
    ragged: bool

    def bind(self, arguments: Arguments, group: Value) -> Bound:
        """Read the words."""
        line, packed, channels, geometry = self.line, arguments.pointer(), arguments.integer(), Geometry(2, arguments)
        finish = self.epilogue.bind(arguments) if self.epilogue else None
        zeros = clear(local_array(float32, MAX_DEPTH), minimum(channels, MAX_DEPTH))
        windows = Windows(line, self.tap_lines, geometry, zeros, local_array(int64, self.tap_lines * line.table_pitch))
        down, across = geometry.axes

        def fill_piece(block: Block, row: Value) -> Value:
            """Fill a few rows, and say how many of them lie in one line of the image. The others are filled again."""
            image, y, x = unravel(minimum(block.first + row, block.last), [down.positions, across.positions])
            windows.locate(image, [y, x], block.start)
            filters = packed + block.start * (self.tap_lines * line.taps * line.group)
            for k, mask in column_vectors(as_value(0), block.depth, self.ragged):
                sums = windows.convolve(filters, k, mask)
                results = [finish(each, 0, block.start + k, mask) for each in sums] if finish else sums
                for i, vector in enumerate(results):
                    (block.left + row * block.tile.pitch + k + i * block.tile.pitch).store(vector)
            return select(block.first + row < block.last, minimum(across.positions - x, line.results), line.results)

        def fill(block: Block) -> None:
            ahead = Variable(0)  # the rows that are filled beyond the tiles that are done
            for t in loop(block.tiles):
                with while_loop(lambda: ahead.value < block.tile.rows):
                    ahead.value += fill_piece(block, t * block.tile.rows + ahead.value)
                ahead.value -= block.tile.rows
                block.prepare(t)
                block.keep_order(t)

        return Bound(fill)


@dataclass(frozen=True)
class Separable(RowWriter):
    """Takes images, the packed weight of the product, and then the other inputs of the depthwise layer."""

    plan: Plan
    sweep: Sweep
    source: Convolved

    def input_layout(self, position: int) -> Layout:
        return Layout.DENSE if position else Layout.LINES

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        (x, packed, filters, *operands), between = inputs, self.source.epilogue
        words = filters.address, x.shape[-1], *geometry_words(self.sweep, x, self.shape[1:-1])
        words += between.arguments(operands[: len(between.extents)]) if between else ()
        words += self.output_words(inputs, outputs[0])
        sizes, groups = (prod(self.shape[:-1]), x.shape[-1], self.shape[-1]), Groups(1, 0, 0, 0)
        return [product_step(self.plan, self.source, self.epilogue, packed.address, sizes, groups, words)]


@selects(Product, "combine")
def take_depthwise(node: Node, target: Target) -> Tensor | None:
    """A product takes a depthwise layer that it alone reads, if the window is small enough to unroll."""
    product, (image, packed, *operands) = node.primitive, node.inputs
    assert isinstance(product, Product)
    layer, tile = image.node.primitive, product.plan.tile
    if not isinstance(layer, Depthwise) or target.use_count(image) != 1 or image in target.fixed:
        return None
    if product.prologue or product.turned or product.groups > 1 or tile.method in AMX_HALVES:
        return None
    # Each part of the columns repeats the layer. A light weight keeps one kernel for all sizes of image.
    if product.plan.column_parts > 2 and 4 * image.shape[-1] * product.shape[-1] > caches().level1:
        return None
    (x, *others), (sweep, *phases), between = image.node.inputs, layer.sweeps, layer.epilogue
    line = Line.of(sweep, layer.group)._replace(results=tile.rows if tile.rows <= 8 else tile.rows // 2)
    if phases or line.rank != 2 or not line.unrolled_lines(sweep) or x.dtype != core.float32:
        return None
    if product.shape[:-1] != image.shape[:-1] or (between and not between.is_by_column):
        return None
    source = Convolved(line, line.unrolled_lines(sweep), between, x.shape[-1] % tile.lanes != 0)
    separable = Separable(product.shape, product.plan, sweep, source, epilogue=product.epilogue)
    return separable(x, packed, *others, *operands)
