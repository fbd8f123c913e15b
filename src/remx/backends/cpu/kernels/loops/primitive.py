"""`Loop`, the native primitive that fused nodes become, and the division of its work into tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from math import prod
from typing import Any, NamedTuple

from remx.backends.cpu.isa import host
from remx.backends.cpu.kernels.expression import Epilogue, Instruction, cost_of, extent_of
from remx.backends.cpu.kernels.loops.copies import TransposeKernel, ZipKernel
from remx.backends.cpu.kernels.loops.domain import Level, Run, levels_of, nests, runs_of
from remx.backends.cpu.kernels.loops.kernel import (
    STASH_BYTES,
    Access,
    ColumnKernel,
    LoopKernel,
    Store,
    passes_of,
)
from remx.backends.cpu.native import Layout, Native, View
from remx.backends.cpu.steps import ABSOLUTE, Address, Argument, Step
from remx.core import Shape, Spec, Tensor, float32, reshape
from remx.core.shapes import dense_strides
from remx.core.tensor import Node
from remx.lazy import cached_property

_TASK_WORK = 1 << 15
"""Elements times instructions: a few microseconds."""
_MOST_TASKS = 128
_SHARED_SIZE = 1 << 14
_SHORT_ROW = 8
_SHORT_STRIDE = 6
_FOLDED_COLUMNS = 64
_STRIDED_COLUMNS = 256
"""With rows no longer than this, the cache lines that one strided row touches are still there for the next."""


class Output(NamedTuple):
    store: Store
    spec: Spec
    """With a combination, the first axis has one entry for each task."""
    frame: Shape


@dataclass(frozen=True)
class Loop(Native):
    """An expression over a domain of `size` elements. See `domain` for frames and cuts."""

    instructions: tuple[Instruction, ...]
    frames: tuple[Shape, ...]
    """What each input broadcasts to. A "position" instruction counts as one more operand, after these."""
    outputs: tuple[Output, ...]
    size: int
    row: int = 0
    """The length of the rows, if any instruction reduces along them."""
    cuts: frozenset[int] = frozenset()

    def infer(self, *inputs: Tensor) -> list[Spec]:
        return [output.spec for output in self.outputs]

    @property
    def is_pointwise(self) -> bool:
        """Whether it reads each position of the domain just before writing it, and never again."""
        return not self.row and not any(output.store.combination for output in self.outputs)

    @cached_property
    def _loose_outputs(self) -> tuple[list[bool], set[int]]:
        """Which outputs may have any strides, and the cuts with theirs added."""
        loose, cuts = [], {*self.cuts, self.size}
        for store, _, frame in self.outputs:
            repeat = self.size // prod(frame)
            own = {stride * repeat for stride in dense_strides(frame)}
            loose.append(not store.combination and nests(cuts | own, self.row))
            cuts |= own if loose[-1] else set()
        return loose, cuts

    def output_layout(self, position: int) -> Layout:
        return Layout.LINES if self._loose_outputs[0][position] else Layout.DENSE

    def misfits(self, inputs: Sequence[View]) -> list[int]:
        misfits, cuts = [], set(self._loose_outputs[1])
        for position, (view, frame) in enumerate(zip(inputs, self.frames, strict=True)):
            own = {cut for cut, _ in runs_of(view.shape, view.strides, frame, self.size)}
            if own <= cuts or nests(cuts | own, self.row):
                cuts |= own
            else:
                misfits.append(position)
        return misfits

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        addresses = [view.address for view in inputs]
        runs = [runs_of(view.shape, view.strides, f, self.size) for view, f in zip(inputs, self.frames, strict=True)]
        if any(instruction.name == "position" for instruction in self.instructions):
            addresses.append(Address(ABSOLUTE))
            runs.append([(1, 1)])
        tasks, totals = 0, []
        for view, (store, _, frame) in zip(outputs, self.outputs, strict=True):
            skipped = store.combination is not None
            addresses.append(view.address)
            runs.append(runs_of(view.shape[skipped:], view.strides[skipped:], frame, self.size))
            if skipped:
                tasks = view.shape[0]
                totals.append(prod(view.shape[1:]))
        stores = [output.store for output in self.outputs]
        return [_step(self.instructions, stores, addresses, runs, self.size, self.row, tasks, totals)]


def copy_steps(source: View, result: View) -> list[Step]:
    """Return the steps that copy between two views of one shape and type."""
    if not (size := prod(result.shape)):
        return []
    runs = [runs_of(view.shape, view.strides, result.shape, size) for view in (source, result)]
    load = Instruction("operand", f"u{result.dtype.itemsize}", (0,))
    return [_step((load,), [Store(0)], [source.address, result.address], runs, size)]


def _step(
    instructions: tuple[Instruction, ...],
    stores: Sequence[Store],
    addresses: Sequence[Address],
    runs: Sequence[Sequence[Run]],
    size: int,
    row: int = 0,
    tasks: int = 0,
    totals: Sequence[int] = (),
) -> Step:
    levels = levels_of(runs, size, row)
    cost = sum([cost_of(instruction.name) for instruction in instructions])
    copying = [each.name for each in instructions] == ["operand"] and len(runs) == 2 and not totals
    transposing = copying and _order_for_tiles(levels)
    zipping = copying and not transposing and _order_for_zipping(levels)
    if not (row or transposing or zipping) and levels[0].extent < _SHORT_ROW:
        longest = max(levels, key=lambda level: level.extent)
        if longest.extent >= 4 * levels[0].extent:
            levels.insert(0, levels.pop(levels.index(longest)))
    inner, run, *outer = levels if len(levels) > 1 else [*levels, Level(1, (0,) * len(runs))]

    accesses = tuple([_access(stride, each) for stride, each in zip(inner.strides, runs, strict=True)])
    if zipping:
        accesses = tuple(["dense" if stride == 1 else stride for stride in inner.strides])
    strided = "strided" in accesses
    if (strided and cost < 8) or transposing:
        accesses = tuple(["strided" if isinstance(access, int) else access for access in accesses])
    interleaved = any(isinstance(access, int) for access in accesses)
    stores = list(stores)
    for position, (store, access) in enumerate(zip(stores, accesses[-len(stores) :], strict=True)):
        if store.combination and access in ("uniform", "row"):
            instructions += (Instruction(store.combination, instructions[store.value].dtype, (store.value,)),)
            stores[position] = Store(len(instructions) - 1, store.combination)
    streamed = tuple([i for i, each in enumerate(runs) if not strided and all(stride for _, stride in each)])
    kind = TransposeKernel if transposing else ZipKernel if zipping else LoopKernel
    written = list(zip(stores, accesses[-len(stores) :], run.strides[-len(stores) :], strict=True))
    if totals and not (row or strided) and inner.extent <= _FOLDED_COLUMNS:
        if all(access == "dense" and not (store.combination and stride) for store, access, stride in written):
            kind = ColumnKernel
    kernel = kind(instructions, tuple(stores), accesses, strided and cost < 8, streamed)

    rows, columns = size // inner.extent, inner.extent
    wanted = tasks or _count_tasks(size, cost + 2 + 16 * strided)
    if row:
        blocks = 1
    elif zipping:
        blocks = max(wanted * run.extent // rows, 1)
    elif (strided or interleaved) and not tasks:
        blocks = max(-(-columns // _STRIDED_COLUMNS) if rows > 16 else 1, wanted if rows <= 16 else 1)
    else:
        blocks = max(wanted // rows, 1)
    task_columns = _round_up(-(-columns // blocks), 16)
    blocks = -(-columns // task_columns)
    task_rows = _round_up(-(-rows // max(wanted // blocks, 1)), 16 if transposing else run.extent if zipping else 1)

    arguments: list[Argument] = [rows, task_rows, columns, task_columns, run.extent, len(outer)]
    for words in zip(addresses, inner.strides, run.strides, strict=True):
        arguments += words
    arguments += totals
    for level in outer:
        arguments += level.extent, *level.strides
    stashable = len(instructions) if row and max(passes_of(instructions)) else 0
    scratch = stashable * STASH_BYTES * _round_up(row, 64)
    return Step(kernel, tuple(arguments), tasks or blocks * -(-rows // task_rows), scratch)


def _count_tasks(size: int, cost: int) -> int:
    """Even cheap work is shared, and evenly, once its data is likely to lie in the caches of several cores."""
    by_data = min(size // (_SHARED_SIZE // 4), 16) if size >= _SHARED_SIZE else 1
    count = min(max(size * cost // (4 * _TASK_WORK), by_data), _MOST_TASKS)
    return 1 << (count.bit_length() - 1)


def _order_for_tiles(levels: list[Level]) -> bool:
    """For a copy that is a transposition, put the source's contiguous loop second."""
    across = next((level for level in levels[1:] if level.strides[0] == 1), None)
    if across is None or levels[0].strides[0] in (0, 1) or levels[0].strides[1] != 1:
        return False
    if min(across.extent, levels[0].extent) < _SHORT_ROW:
        return False
    levels.insert(1, levels.pop(levels.index(across)))
    return True


def _order_for_zipping(levels: list[Level]) -> bool:
    """For a copy between a few rows and their interleaving, put the loop along those rows first, and across second."""
    for along, across in permutations(levels, 2):
        if across.extent < _SHORT_ROW <= along.extent and sorted(along.strides) == [1, across.extent]:
            if across.strides[along.strides.index(across.extent)] == 1:
                levels[:] = along, across, *(level for level in levels if level is not along and level is not across)
                return True
    return False


def _access(stride: int, runs: Sequence[Run]) -> Access:
    if stride == 0:
        return "row" if any(stride for _, stride in runs) else "uniform"
    if 1 < stride <= _SHORT_STRIDE and host().has("avx512f"):  # elsewhere, masks are dear
        return stride
    return "dense" if stride == 1 else "strided"


def _round_up(count: int, multiple: int) -> int:
    return count + -count % multiple


def as_prologue(node: Node, shape: Shape) -> tuple[Tensor, Epilogue, list[Tensor]] | None:
    """Restate a `Loop` that maps one float32 tensor of `shape` to another, for a consumer to apply as it reads.

    Return that tensor, the work as an epilogue, and the epilogue's operands.
    """
    loop: Any = node.primitive
    if not isinstance(loop, Loop) or not loop.is_pointwise or len(loop.outputs) != 1 or loop.size != prod(shape):
        return None
    whole = [position for position, tensor in enumerate(node.inputs) if tensor.size == loop.size]
    if len(whole) != 1 or node.inputs[whole[0]].dtype != float32 or node.outputs[0].dtype != float32:
        return None
    order = [*whole, *(position for position in range(len(node.inputs)) if position != whole[0])]
    aligned = [i for i in order[1:] if loop.frames[i][-1:] == shape[-1:]]
    extents = [extent_of(node.inputs[i].shape, loop.frames[i], by_image=True) for i in aligned]
    if len(extents) < len(order) - 1 or None in extents or any(each.name == "position" for each in loop.instructions):
        return None
    instructions = tuple(
        each._replace(arguments=(order.index(each.arguments[0]),)) if each.name == "operand" else each
        for each in loop.instructions[: loop.outputs[0].store.value + 1]
    )
    epilogue = Epilogue(instructions, tuple([extent for extent in extents if extent]))
    return reshape(node.inputs[whole[0]], shape), epilogue, [node.inputs[i] for i in order[1:]]
