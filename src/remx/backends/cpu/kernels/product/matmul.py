"""Matrix products: the choice of a kernel, and the native primitives that run them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod

from remx import core
from remx.backends.cpu.kernels.expression import Epilogue, Instruction, cost_of
from remx.backends.cpu.kernels.loops.primitive import as_prologue
from remx.backends.cpu.kernels.product.blocked import Groups, product_step
from remx.backends.cpu.kernels.product.costs import (
    COPYING,
    TRANSPOSING,
    Cells,
    Machine,
    Plan,
    Problem,
    plan_product,
    plan_unpacked,
    round_length,
)
from remx.backends.cpu.kernels.product.geometry import Slide, geometry_words
from remx.backends.cpu.kernels.product.methods import is_passed_back, is_raw, machine_for
from remx.backends.cpu.kernels.product.output import RowWriter
from remx.backends.cpu.kernels.product.packing import pack
from remx.backends.cpu.kernels.product.panels import PanelFormat
from remx.backends.cpu.kernels.product.rows import Rows, Source, TransposedPatches
from remx.backends.cpu.kernels.product.skipping import can_skip, multiply_skipping
from remx.backends.cpu.kernels.product.unpacked import Operands, Strided, unpacked_step
from remx.backends.cpu.native import Layout, Producer, Target, View, selects
from remx.backends.cpu.steps import Argument, Step
from remx.core import Shape, Tensor
from remx.core.elementwise import Elementwise
from remx.core.movement import Broadcast, Reshape, Slice, Transpose
from remx.core.products import MatMul
from remx.core.tensor import Node

_MOST_PROLOGUE_COST = 16
_ADD_OPERAND = Epilogue(
    (Instruction("operand", "f", (0,)), Instruction("operand", "f", (1,)), Instruction("add", "f", (0, 1))), ("full",)
)


@selects(MatMul)
def select_matmul(node: Node, target: Target) -> Tensor | None:
    """A stack of matrices times one matrix is one product; otherwise there is a group for each pair."""
    (a, b), (result,) = node.inputs, node.outputs
    if result.dtype != core.float32 or not (a.size and b.size):
        return None
    assert isinstance(node.primitive, MatMul)
    machine = machine_for(
        target, layer=node.primitive.approximate, raw=is_raw(a) and is_raw(b), fixed=b in target.fixed
    )
    turned, weight_like = _is_transposed(a), _is_transposed(b)
    if machine.amx == "amx_split" and (is_raw(a) or (turned and is_raw(b) and not is_passed_back(a, target))):
        machine = machine._replace(amx=None)  # one raw operand is enough to spoil a split sum
    batch = result.shape[:-2]
    if prod(b.shape[:-2]) == 1 and not (turned and prod(batch) > 1):
        batch = ()
    left = _stacked(core.swap_axes(a), batch) if turned else _stacked(a, batch) if batch else a
    right = core.swap_axes(b) if weight_like else b
    right = _stacked(right, batch if prod(b.shape[:-2]) > 1 else ())
    fixed, depth = b in target.fixed, a.shape[-1]
    if not batch and can_skip(a, by_depth := right if weight_like else core.swap_axes(right), target):
        return multiply_skipping(a, by_depth, result.shape, target)

    def one_round(part: slice) -> Tensor:
        factors = left[:, part] if turned else left[..., part], right[..., part] if weight_like else right[:, part]
        return multiply(*factors, result.shape, machine, fixed, prod(batch), turned, weight_like)

    return sum_of_rounds(one_round, depth, round_length(depth, b.size // depth, result.size) if turned else depth)


def sum_of_rounds(one_round: Callable[[slice], Tensor], count: int, length: int) -> Tensor:
    """Sum `count` terms, `length` at a time. Each round is a product, whose epilogue adds the sum so far."""
    total = one_round(slice(length))
    for start in range(length, count, length):
        node = one_round(slice(start, start + length)).node
        assert isinstance(node.primitive, RowWriter)
        total = replace(node.primitive, epilogue=_ADD_OPERAND)(*node.inputs, total)
    return total


def _is_transposed(x: Tensor) -> bool:
    """Whether `x` is likely to lie with its columns contiguous. A wrong guess costs a copy, and nothing else."""
    while isinstance(x.node.primitive, Slice | Broadcast):
        x = x.node.inputs[0]
    primitive = x.node.primitive
    return isinstance(primitive, Transpose) and x.ndim > 1 and primitive.axes[-2] > primitive.axes[-1]


def is_mapped(x: Tensor, target: Target) -> bool:
    """Whether `x` is likely to be made by elementwise work that no epilogue can take, and so a prologue could."""
    source = x
    while isinstance(source.node.primitive, Elementwise) and target.use_count(source) <= 1:
        large = [each for each in source.node.inputs if each.size == x.size]
        if len(large) != 1:
            return False
        (source,) = large
    return source is not x and (target.use_count(source) > 1 or not isinstance(source.node.primitive, Producer))


def _stacked(x: Tensor, batch: Shape) -> Tensor:
    stack = core.broadcast_to(x, (*batch, *x.shape[-2:])) if batch else x
    return core.reshape(stack, (prod(batch), *x.shape[-2:]))


def multiply(
    left: Tensor,
    right: Tensor,
    shape: Shape,
    machine: Machine,
    fixed: bool,
    groups: int = 1,
    left_turned: bool = False,
    right_turned: bool = True,
    typical_rows: int = 0,
    mapped: bool = False,
) -> Tensor:
    """The product of `groups` pairs of matrices, in the given `shape`. A turned operand is given transposed.

    `right` has three axes, and may hold one matrix for all groups. So has `left`, unless it is one plain matrix, whose
    rows may then run over any number of axes. With `typical_rows`, the kernel is the best for so many rows. If
    `left` is `mapped`, only the blocked kernel can spare it a pass over memory.
    """
    depth, columns = left.shape[-1 - left_turned], shape[-1]
    problem = Problem(groups, prod(shape[:-1]) // groups, depth, columns, fixed)
    problem = problem._replace(fill=TRANSPOSING) if left_turned else problem
    typical = problem._replace(rows=typical_rows or problem.rows)
    plan, shared = plan_product(machine, typical), right.shape[0] == 1
    by_depth, by_columns = (right, core.swap_axes(right))[:: 1 if right_turned else -1]
    options = []
    if (right_turned or columns == 1) and not left_turned:
        options.append(plan_unpacked(machine, typical, True))
    if fixed or not right_turned:
        options.append(plan_unpacked(machine, typical, False, shared))
    spared = mapped * 2 * COPYING * typical.rows * depth / machine.isa.lanes / machine.threads
    # With few rows, memory sets the pace either way, and a packed copy of the weight would be wasted.
    if options and (cells := min(options)).cycles + spared <= plan.cycles * (1.3 if typical.rows <= 4 else 1):
        cells = plan_unpacked(machine, problem, cells.dots, shared and not cells.dots, cells)
        left = core.swap_axes(left) if left_turned else core.reshape(left, (groups, problem.rows, depth))
        if fixed and not cells.dots:
            return UnpackedProduct(shape, cells, True)(left, pack(by_depth, PanelFormat.whole(cells.width)))
        return UnpackedProduct(shape, cells, False)(left, by_depth if cells.dots else by_columns)
    packed = pack(by_depth, PanelFormat.of(plan.tile))
    return Product(shape, plan_product(machine, problem, plan.tile), groups, left_turned)(left, packed)


@dataclass(frozen=True)
class Product(RowWriter):
    """The left operand of `multiply` times a packed one. The operands of a prologue follow those two."""

    plan: Plan
    groups: int
    turned: bool
    prologue: Epilogue | None = None

    def input_layout(self, position: int) -> Layout:
        if position > 1 and self.prologue:
            return self.prologue.layout(position - 2)
        return Layout.DENSE if position else Layout.LINES if self.groups > 1 or self.turned else Layout.ROWS

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        left, packed = inputs[:2]
        rows, depth = prod(self.shape[:-1]) // self.groups, left.shape[-1 - self.turned]
        source: Source = Rows(self.prologue)
        words: tuple[Argument, ...]
        if self.turned:
            source, sweep = TransposedPatches(1), (Slide(range(depth), 1, 1, 1, 0),)
            words = left.strides[0], rows, *geometry_words(sweep, left, (depth,))
        else:
            words = left.strides[0], left.address, left.strides[1] if self.groups > 1 else left.row_stride
        if self.prologue:
            words += self.prologue.arguments(inputs[2 : 2 + len(self.prologue.extents)], rows)
        words += self.output_words(inputs, outputs[0])
        groups, sizes = Groups(self.groups, int(packed.shape[0] > 1), rows, 0), (rows, depth, self.shape[-1])
        return [product_step(self.plan, source, self.epilogue, packed.address, sizes, groups, words)]


@selects(Product, "combine")
def take_prologue(node: Node, target: Target) -> Tensor | None:
    """Elementwise work that only this product reads is done as the rows are copied, and never stored."""
    product, (left, packed, *operands) = node.primitive, node.inputs
    if not isinstance(product, Product) or product.prologue or product.turned or product.groups > 1:
        return None
    mapped = left
    while isinstance(mapped.node.primitive, Reshape) and target.use_count(mapped) == 1:
        mapped = mapped.node.inputs[0]
    if target.use_count(mapped) != 1 or mapped in target.fixed or not (found := as_prologue(mapped.node, left.shape)):
        return None
    source, prologue, its_operands = found
    if sum(cost_of(each.name) for each in prologue.instructions) > _MOST_PROLOGUE_COST:
        return None
    return replace(product, prologue=prologue)(source, packed, *its_operands, *operands)


@dataclass(frozen=True)
class UnpackedProduct(RowWriter):
    """(groups, rows, depth) times one matrix or a stack, which is `packed`, or else transposed if for `Dots`."""

    cells: Cells
    packed: bool

    def input_layout(self, position: int) -> Layout:
        return Layout.LINES if position or self.cells.dots else Layout.ANY

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        (left, right), width = inputs[:2], self.cells.width
        groups, rows, depth = (Strided(*axis, 0) for axis in zip(left.shape, left.strides, strict=True))
        down, across = (1, width * right.strides[1]) if self.cells.dots else (right.strides[1], width)
        if self.packed:
            down, across = width, width * depth.extent
        groups, depth = groups._replace(right=right.strides[0] * (right.shape[0] > 1)), depth._replace(right=down)
        operands = Operands(left.address, right.address, groups, rows, depth, Strided(self.shape[-1], 0, across))
        return [unpacked_step(self.cells, operands, self.epilogue, self.output_words(inputs, outputs[0]))]
