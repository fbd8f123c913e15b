"""Convolution and its two gradients: the choice of a kernel, and the native primitives."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from remx import core
from remx.backends.cpu.isa import caches
from remx.backends.cpu.kernels.product import depthwise
from remx.backends.cpu.kernels.product.arithmetic import round_up
from remx.backends.cpu.kernels.product.blocked import Groups, product_step
from remx.backends.cpu.kernels.product.costs import (
    GATHERING,
    TRANSPOSING,
    Filtering,
    Machine,
    Plan,
    Problem,
    plan_product,
    plan_stem,
    plan_winograd,
    plan_winograd_gradient,
    round_length,
)
from remx.backends.cpu.kernels.product.geometry import (
    Sweep,
    geometry_words,
    phases_of,
    positions_in,
    sweep_of,
    taps_in,
)
from remx.backends.cpu.kernels.product.matmul import is_mapped, multiply, sum_of_rounds
from remx.backends.cpu.kernels.product.methods import is_passed_back, is_raw, machine_for
from remx.backends.cpu.kernels.product.output import RowWriter
from remx.backends.cpu.kernels.product.packing import pack
from remx.backends.cpu.kernels.product.panels import PanelFormat
from remx.backends.cpu.kernels.product.restating import as_planar, with_phases_as_outputs, with_taps_as_outputs
from remx.backends.cpu.kernels.product.rows import Patches, PlanePatches, Source, TransposedPatches
from remx.backends.cpu.kernels.product.stem import convolve_stem
from remx.backends.cpu.kernels.product.winograd import winograd_step
from remx.backends.cpu.kernels.product.winograd_gradient import winograd_gradient
from remx.backends.cpu.native import Layout, Target, View, selects
from remx.backends.cpu.steps import Step
from remx.core import Shape, Tensor
from remx.core.composites.convolution import Convolution, ConvolutionTranspose, ConvolutionWeightGradient
from remx.core.movement import Transpose
from remx.core.tensor import Node

_FEW_CHANNELS = 8
_TYPICAL_BATCH, _TYPICAL_EXTENT = 2, 32
_SHORTEST_LINE, _LONGEST_STEP = 8, 2
_TRANSPOSING_RESULT = 1.3
"""Cycles for each float."""
_WINOGRAD_MARGIN = 0.9
"""It costs memory and accuracy, so it must win clearly."""


def _to_beat(direct: Plan) -> float:
    """The cycles that minimal filtering must stay under. Splitting costs more accuracy, so it gets no head start."""
    return direct.cycles * (1 if direct.tile.method == "amx_split" else _WINOGRAD_MARGIN)


def _is_supported(node: Node) -> bool:
    return all(x.dtype == core.float32 and x.size and x.ndim <= 5 for x in (*node.inputs, *node.outputs))


def _as_planar(node: Node, target: Target) -> Tensor | None:
    return None if target.precision == "float32" else as_planar(node)


def _by_group(weight: Tensor, groups: int) -> Tensor:
    return core.reshape(weight, (groups, weight.shape[0] // groups, *weight.shape[1:]))


@selects(Convolution)
def select_convolution(node: Node, target: Target) -> Tensor | None:
    """One sweep."""
    (x, weight), primitive = node.inputs, node.primitive
    if not isinstance(primitive, Convolution) or not _is_supported(node):
        return None
    if (restated := with_taps_as_outputs(node, target.isa.lanes)) is not None:
        return restated
    if not is_raw(x) and (restated := _as_planar(node, target)) is not None:
        return restated
    phase = sweep_of(primitive.window, x.shape[1:-1]), _by_group(weight, primitive.groups)
    return _convolve(x, [phase], node.outputs[0].shape, target, weight in target.fixed, is_raw(x))


@selects(ConvolutionTranspose)
def select_transposed_convolution(node: Node, target: Target) -> Tensor | None:
    """A sweep for each phase of the stride, with the weight's inputs and outputs exchanged."""
    (y, weight), primitive = node.inputs, node.primitive
    if not isinstance(primitive, ConvolutionTranspose) or not _is_supported(node):
        return None
    if (restated := with_phases_as_outputs(node, target.isa.lanes)) is not None:
        return restated
    if (restated := _as_planar(node, target)) is not None:
        return restated
    filters = core.swap_axes(_by_group(weight, primitive.groups), 1, 2)
    phases = [
        (sweep, core.slice_region(filters, (*map(range, filters.shape[:3]), *taps)))
        for sweep, taps in phases_of(primitive.window, primitive.spatial)
    ]
    # A weight that changes means a backward pass. There, only few channels tell the layer that read the raw input.
    fixed = weight in target.fixed
    raw = is_raw(y) if fixed else weight.shape[1] < _FEW_CHANNELS
    return _convolve(y, phases, node.outputs[0].shape, target, fixed, raw)


@selects(ConvolutionWeightGradient)
def select_weight_gradient(node: Node, target: Target) -> Tensor | None:
    """The transposed patches of the images, times the gradient of the results."""
    (x, dy), primitive = node.inputs, node.primitive
    if not isinstance(primitive, ConvolutionWeightGradient) or not _is_supported(node):
        return None
    if (restated := _as_planar(node, target)) is not None:
        return restated
    sweep, groups = sweep_of(primitive.window, x.shape[1:-1]), primitive.groups
    channels, columns = x.shape[-1] // groups, dy.shape[-1] // groups
    if depthwise.is_narrow(groups, channels, columns, target.isa.lanes):
        return core.transpose(depthwise.narrow_weight_gradient(x, dy, sweep, groups), (-1, -2, *range(len(sweep))))
    return core.move_axis(_correlate(x, dy, sweep, groups, target), -1, 0)


def _correlate(x: Tensor, dy: Tensor, sweep: Sweep, groups: int, target: Target) -> Tensor:
    channels, columns = x.shape[-1] // groups, dy.shape[-1] // groups
    # In a backward pass every image is an input of the graph. Those that no layer made have few channels.
    machine = machine_for(target, layer=True, raw=channels < _FEW_CHANNELS)
    if machine.amx == "amx_split" and is_raw(x) and not is_passed_back(dy, target):
        machine = machine._replace(amx=None)
    rows = taps_in(sweep) * channels
    images = round_length(x.shape[0], prod(dy.shape[1:]), rows * dy.shape[-1])
    problem = Problem(groups, rows, images * positions_in(sweep), columns, False, TRANSPOSING)
    plan = plan_product(machine, problem)
    if groups == 1 and machine.rearranges:
        best = plan_winograd_gradient(machine.for_winograd, x.shape[0], sweep, channels, columns)
        if best and best.cycles < _to_beat(plan) * x.shape[0] / images:
            return winograd_gradient(x, dy, sweep, best, machine.for_winograd)
    if groups == 1 and (samples := _sampled(x, sweep)) is not None:
        # With the roles exchanged, the sums come out in the weight's order and need not be transposed.
        exchanged = problem._replace(rows=columns, columns=channels)
        spared = _TRANSPOSING_RESULT * channels * columns / machine.threads
        if plan_product(machine, exchanged).cycles < plan.cycles + spared:
            plain = tuple(slide._replace(stride=1) for slide in sweep)
            return core.swap_axes(_correlate_directly(dy, samples, plain, machine, exchanged, images), 0, -1)
    return _correlate_directly(x, dy, sweep, machine, problem, images)


def _sampled(x: Tensor, sweep: Sweep) -> Tensor | None:
    """The pixels that a sweep reads, if there is one for each result."""
    kept = [range(0, len(slide.results) * slide.stride, slide.stride) for slide in sweep]
    axes = zip(sweep, kept, x.shape[1:-1], strict=True)
    if any(slide.size > 1 or slide.before or pixels[-1] >= extent for slide, pixels, extent in axes):
        return None
    return core.slice_region(x, (range(x.shape[0]), *kept, range(x.shape[-1])))


def _has_long_lines(x: Tensor, sweep: Sweep) -> bool:
    """Whether the images are likely to lie channels-first, with lines that `PlanePatches` copies quickly."""
    is_wide = len(sweep[-1].results) >= _SHORTEST_LINE and sweep[-1].stride <= _LONGEST_STEP
    return is_wide and x.node.primitive == Transpose((0, *range(2, x.ndim), 1)) and x.size < 1 << 31


def _correlate_directly(x: Tensor, dy: Tensor, sweep: Sweep, machine: Machine, problem: Problem, images: int) -> Tensor:
    """The `problem` is that of one round, which takes so many `images`."""
    if _has_long_lines(x, sweep):
        return _correlate_planes(x.node.inputs[0], dy, sweep, machine, problem, images)
    groups, size = problem.groups, tuple(slide.size for slide in sweep)
    channels, (x, sweep, joined) = x.shape[-1] // groups, _join_taps(x, sweep, groups)
    leading, plan = (size[-1], channels, *size[:-1]) if joined else (channels, *size), plan_product(machine, problem)
    correlate = Correlate((*leading, dy.shape[-1]), (plan,), (sweep,), groups, joined)
    gradient = sum_of_rounds(
        lambda some: correlate(x[some], _pack_gradient(dy[some], groups, plan)), x.shape[0], images
    )
    return core.move_axis(gradient, 0, -2) if joined else gradient


def _correlate_planes(x: Tensor, dy: Tensor, sweep: Sweep, machine: Machine, problem: Problem, images: int) -> Tensor:
    """With few sums, each thread has its own, over images of its own, and so reads only the panels that it packed."""
    groups, threads = problem.groups, machine.threads
    are_few = 4 * problem.rows * problem.columns <= caches().level2 // 4 and threads * problem.rows <= problem.depth
    parts = threads if are_few and groups == 1 and x.shape[0] % threads == 0 else 1
    images = round_up(images, parts)
    plan = plan_product(machine, problem._replace(groups=groups * parts, depth=images // parts * positions_in(sweep)))
    shape = x.shape[1] // groups, *(slide.size for slide in sweep), dy.shape[-1]
    correlate = CorrelatePlanes((parts, *shape), plan, sweep, groups)
    sums = sum_of_rounds(
        lambda some: correlate(x[some], _pack_gradient(dy[some], groups, plan, parts)), x.shape[0], images
    )
    return core.reduce_sum(sums, 0) if parts > 1 else core.reshape(sums, shape)


def _pack_gradient(dy: Tensor, groups: int, plan: Plan, parts: int = 1) -> Tensor:
    """A matrix of (pixels, outputs) for each group of channels, or for each part of the images."""
    columns = dy.shape[-1] // groups
    matrices = core.move_axis(core.reshape(dy, (parts, -1, groups, columns)), 1, -1)
    return pack(core.reshape(matrices, (parts * groups, columns, -1)), PanelFormat.of(plan.tile))


def _convolve(
    x: Tensor, phases: Sequence[tuple[Sweep, Tensor]], shape: Shape, target: Target, fixed: bool, raw: bool
) -> Tensor:
    """Each phase is a sweep with its filters, ``(groups, columns, channels, *taps)``."""
    machine, sweeps = machine_for(target, layer=True, raw=raw, fixed=fixed), [sweep for sweep, _ in phases]
    (sweep, filters), (groups, columns, channels) = phases[0], phases[0][1].shape[:3]
    if depthwise.is_narrow(groups, channels, columns, target.isa.lanes):
        return depthwise.convolve_narrow(x, phases, shape, machine)
    is_whole = len(phases) == groups == 1 and taps_in(sweep) > 0
    if is_whole and x.shape[:-1] == shape[:-1] and all(s.size == s.stride == 1 and s.before == 0 for s in sweep):
        batch, typical = _typical(shape[0], sweep, filters)
        matrix = core.reshape(filters, filters.shape[:3])
        return multiply(
            x, matrix, shape, machine, fixed, typical_rows=batch * positions_in(typical), mapped=is_mapped(x, target)
        )
    if is_whole and channels < _FEW_CHANNELS and len(sweep) == 2 and all(slide.dilation == 1 for slide in sweep):
        stem = plan_stem(machine, shape[0], sweep, channels, columns, target.precision != "float32")
        return convolve_stem(x, filters, sweep, shape, stem)

    plans = tuple(_plan_phase(machine, shape[0], *phase, fixed) for phase in phases)
    operands, joined = list[Tensor](), False
    for plan, (_, filters) in zip(plans, phases, strict=True):
        if isinstance(plan, Filtering):
            operands += pack(filters, PanelFormat.of(plan.plan.tile), plan.transforms), filters
        elif filters.size:
            operands.append(pack(filters, PanelFormat.of(plan.tile)))
    if is_whole and isinstance(plans[0], Plan):
        x, sweeps[0], joined = _join_taps(x, sweep, groups)
    return Convolve(shape, plans, tuple(sweeps), groups, joined)(x, *operands)


def _typical(batch: int, sweep: Sweep, filters: Tensor) -> tuple[int, Sweep]:
    """What to choose a kernel for. Little can be lost on a light layer, so one kernel serves all sizes of image."""
    if 4 * filters.size > caches().level1 or len(sweep) != 2 or positions_in(sweep) == 1:
        return batch, sweep
    return _TYPICAL_BATCH, tuple(slide._replace(results=range(_TYPICAL_EXTENT)) for slide in sweep)


def _plan_phase(machine: Machine, batch: int, sweep: Sweep, filters: Tensor, fixed: bool) -> Plan | Filtering:
    (groups, columns, channels), (images, typical) = filters.shape[:3], _typical(batch, sweep, filters)
    if not filters.size:
        machine = machine._replace(methods=("plain",))
    problem = Problem(groups, batch * positions_in(sweep), taps_in(sweep) * channels, columns, fixed, GATHERING)
    usual = problem._replace(rows=images * positions_in(typical))
    direct = plan_product(machine, usual)
    if groups == 1 and machine.rearranges:
        like = plan_winograd(machine.for_winograd, images, typical, usual)
        if like and like.plan.cycles < _to_beat(direct):
            return plan_winograd(machine.for_winograd, batch, sweep, problem, like) or like
    return plan_product(machine, problem, direct.tile)


def _join_taps(x: Tensor, sweep: Sweep, groups: int) -> tuple[Tensor, Sweep, bool]:
    """With few channels, pad the last axis outright, so that each line of a window can be copied as one run."""
    *outer, last = sweep
    if groups > 1 or x.shape[-1] >= _FEW_CHANNELS or last.size < 2 or last.dilation > 1:
        return x, sweep, False
    after = max(0, (len(last.results) - 1) * last.stride + last.size - last.before - x.shape[-2])
    padded = core.pad(x, [*[(0, 0)] * (x.ndim - 2), (last.before, after), (0, 0)])
    return padded, (*outer, last._replace(before=0)), True


@dataclass(frozen=True)
class Convolve(RowWriter):
    """Takes images, then for each sweep that has taps its packed filters, and for minimal filtering the filters too."""

    plans: tuple[Plan | Filtering, ...]
    sweeps: tuple[Sweep, ...]
    groups: int
    joined: bool
    """Whether the taps of a line are read as the channels of one pixel."""

    def input_layout(self, position: int) -> Layout:
        return Layout.ANY if position else Layout.DENSE if self.joined else Layout.LINES

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        x, packed, output, steps = inputs[0], iter(inputs[1:]), self.output_words(inputs, outputs[0]), []
        channels, columns = x.shape[-1] // self.groups, self.shape[-1] // self.groups
        for plan, sweep in zip(self.plans, self.sweeps, strict=True):
            if isinstance(plan, Filtering):
                own = x, next(packed), next(packed)
                steps.append(winograd_step(plan, sweep, own, self.shape, self.epilogue, output))
                continue
            source, rows, depth = self._left(len(sweep), x.shape[0] * positions_in(sweep), taps_in(sweep) * channels)
            right, run = next(packed) if depth else x, channels
            if self.joined:
                run, sweep = channels * sweep[-1].size, (*sweep[:-1], sweep[-1]._replace(size=1))
            geometry = geometry_words(sweep, x, self.shape[-1 - len(sweep) : -1])
            words = channels, run, *geometry, *output
            sizes, groups = (rows, depth, columns), Groups(self.groups, 1, 0, columns)
            steps.append(product_step(plan, source, self.epilogue, right.address, sizes, groups, words))
        return steps

    def _left(self, rank: int, patches: int, length: int) -> tuple[Source, int, int]:
        """The left operand, its rows and its depth, for so many patches of such a length."""
        return Patches(rank), patches, length


@dataclass(frozen=True)
class Correlate(Convolve):
    """From images and the packed gradient of the results, that of the weight: ``(channels, *taps, outputs)``."""

    def _left(self, rank: int, patches: int, length: int) -> tuple[Source, int, int]:
        return TransposedPatches(rank), length, patches


@dataclass(frozen=True)
class CorrelatePlanes(RowWriter):
    """As `Correlate`, from ``(batch, channels, *spatial)``. The result has a first axis, for parts of the batch.

    There are several parts or several groups, but not both.
    """

    plan: Plan
    sweep: Sweep
    groups: int

    def input_layout(self, position: int) -> Layout:
        return Layout.DENSE if position else Layout.LINES

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        (x, packed, *_), (parts, channels, *_), sweep = inputs, self.shape, self.sweep
        images, rows, columns = x.shape[0] // parts, channels * taps_in(sweep), self.shape[-1] // self.groups
        if parts > 1:
            apart, groups = images * x.strides[0], Groups(parts, 1, rows, 0)
        else:
            apart, groups = channels * x.strides[1], Groups(self.groups, 1, 0, columns)
        planes = x._replace(shape=(x.shape[0], *x.shape[2:]), strides=(x.strides[0], *x.strides[2:-1], 1))
        geometry = geometry_words(sweep, planes, (1,) * len(sweep))
        words = apart, x.strides[1], *geometry, *self.output_words(inputs, outputs[0])
        source, sizes = PlanePatches(len(sweep), sweep[-1].stride), (rows, images * positions_in(sweep), columns)
        return [product_step(self.plan, source, self.epilogue, packed.address, sizes, groups, words)]
