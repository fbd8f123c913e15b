"""Recurrent layers as steps of the kernels in `sweeps`.

Tasks that share out the batch never meet, so one step runs all their rounds. Tasks that share out the units need only
their part of the weight, and meet after every round.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from remx import core
from remx.backends.cpu.isa import caches
from remx.backends.cpu.kernels.product.arithmetic import ceil_div, power_of_two, round_up
from remx.backends.cpu.kernels.product.costs import HANDOVER, Machine, multiply_cycles, prepare_cycles, tiles_for
from remx.backends.cpu.kernels.product.methods import machine_for
from remx.backends.cpu.kernels.product.packing import pack
from remx.backends.cpu.kernels.product.panels import PanelFormat
from remx.backends.cpu.kernels.product.tile import Tile
from remx.backends.cpu.kernels.sweeps import Division, Rounds, SweepGradientKernel, SweepKernel, block_units
from remx.backends.cpu.native import Layout, Native, Target, View, selects
from remx.backends.cpu.steps import Argument, Step
from remx.core import GATE_COUNTS, Spec, Tensor
from remx.core.composites.recurrence import RECORD_COUNTS, Recurrence, Sweep, SweepGradient
from remx.core.tensor import Node

_GATE_CYCLES = 14
"""For the equations of one vector of sums."""
_OWN_RATE, _SHARED_RATE, _FOREIGN_RATE = 52, 22, 6
"""Bytes per cycle from a core's own cache, from the shared one, and from that of another core."""
_LONGEST_STEP = 1 << 27
"""Cycles. Signals are noticed only between steps."""


class _Plan(NamedTuple):
    cycles: float
    """Of one round."""
    tile: Tile
    row_parts: int
    part_units: int


def _tiles(machine: Machine, batch: int, width: int) -> Iterator[tuple[Tile, float]]:
    """The tiles worth trying, each with a handicap if it is unusual and so likely to need another kernel."""
    lanes, registers = machine.isa.lanes, machine.isa.registers
    for tile, rank in [*tiles_for(machine, round_up(width, 4 * lanes)), *tiles_for(machine, width)]:
        if not rank:
            yield tile, 1
            fewest = ceil_div(batch, ceil_div(batch, tile.rows))
            yield from ((replace(tile, rows=rows), 1.03) for rows in range(max(min(fewest, 5), 2), tile.rows))
    for rows in {1, registers // 16, registers // 8}:
        yield Tile(rows, min(4, power_of_two(ceil_div(width, lanes))), lanes), 1


def _task_cycles(tile: Tile, tiles: int, depth: int, panels: int) -> float:
    """A round's products. Some of the weights are still in the core's cache from the last round."""
    weights, each = panels * depth * tile.width * (2 if tile.method == "bfloat16" else 4), multiply_cycles(tile, depth)
    room = caches().level2 * 7 // 8 - 8 * tiles * tile.rows * (depth + panels * tile.width)
    kept = min(max(room, 0), weights)
    from_own = max(panels * each, weights / _OWN_RATE * (weights > caches().level1 // 2))
    first_tile = (from_own * kept + max(from_own, weights / _SHARED_RATE) * (weights - kept) * 1.1) / weights
    return first_tile + (tiles - 1) * from_own + tiles * (prepare_cycles(tile, depth) + tile.rows * depth / tile.lanes)


@lru_cache(maxsize=256)
def _plan(machine: Machine, batch: int, width: int, gates: int, backwards: bool) -> _Plan:
    """Choose the tile, and how to share out a round."""
    plans, threads = [], machine.threads
    for tile, handicap in _tiles(machine, batch, width):
        tiles, block = ceil_div(batch, tile.rows), tile.lanes if backwards else block_units(tile, gates)
        for units in sorted({round_up(ceil_div(width, parts), block) for parts in range(1, threads + 1)}):
            parts = ceil_div(width, units)
            depth, columns = (gates * units, width) if backwards else (width, gates * units)
            tile = replace(tile, pitch=max(power_of_two(depth), 64) + 16)
            most_tiles = max(1, caches().level2 // 4 // (4 * tile.rows * tile.pitch))
            sharers = min(threads // parts, tiles)
            row_parts = min(sharers * ceil_div(tiles, sharers * most_tiles), tiles)
            own = ceil_div(tiles, row_parts)
            task = _task_cycles(tile, own, depth, ceil_div(columns, tile.width))
            task += own * tile.rows * (gates * units / tile.lanes * _GATE_CYCLES + 4 * (width - units) / _FOREIGN_RATE)
            cycles = task * ceil_div(row_parts, sharers) + HANDOVER * (parts > 1)
            plans.append(_Plan(cycles * handicap, tile, row_parts, units))
    return min(plans, key=lambda plan: plan.cycles)


def _series_words(views: Sequence[View], backwards: bool) -> Iterator[Argument]:
    for view in views:
        stride = view.strides[0] if len(view.shape) == 3 else 0
        yield from (view.at((view.shape[0] - 1) * stride), -stride) if backwards else (view.address, stride)
        yield view.strides[-2]


def _is_distant(packed: View, tile: Tile) -> bool:
    """A tile of few rows waits for memory whatever is done."""
    return tile.rows > 4 and 4 * packed.shape[0] * packed.shape[1] > caches().level3 // 4


def _steps(
    kernel: Rounds, plan: _Plan, rounds: int, sizes: tuple[int, int, int, int], packed: View, *words: Argument
) -> list[Step]:
    batch, width, depth, columns = sizes
    layout, parts = PanelFormat.of(plan.tile).layout(depth, columns), ceil_div(width, plan.part_units)
    arguments = packed.address, *layout, *Division(batch, width, plan.row_parts, plan.part_units), *words
    scratch = 4 * sum(kernel.areas(ceil_div(ceil_div(batch, plan.tile.rows), plan.row_parts), plan.part_units))
    together = 1 if parts > 1 else max(1, int(_LONGEST_STEP // plan.cycles))
    return [
        Step(kernel, (first, min(first + together, rounds), *arguments), plan.row_parts * parts, scratch)
        for first in range(0, rounds, together)
    ]


@dataclass(frozen=True)
class NativeSweep(Native):
    """Takes the packed weight, and then the other inputs of a `Sweep`."""

    sweep: Sweep
    plan: _Plan
    records: bool

    def infer(self, packed: Tensor, bias: Tensor, from_inputs: Tensor, first: Tensor, *rest: Tensor) -> list[Spec]:
        time, (batch, width) = from_inputs.shape[0], first.shape
        records = (time, batch, RECORD_COUNTS[self.sweep.cell] * width) if self.records else (1, 1)
        shapes = (time, batch, width), *[first.shape] * self.sweep.states, records
        return [Spec(shape, core.float32) for shape in shapes]

    def input_layout(self, position: int) -> Layout:
        return Layout.LINES

    def output_layout(self, position: int) -> Layout:
        return Layout.LINES

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        (packed, bias, *series), (time, batch, width), sweep = inputs, outputs[0].shape, self.sweep
        tile = self.plan.tile
        kernel = SweepKernel(tile, sweep.cell, sweep.clip, sweep.ragged, _is_distant(packed, tile), self.records)
        sizes = batch, width, width, kernel.gates * round_up(width, block_units(tile, kernel.gates))
        words = _series_words([*series, *outputs], sweep.reverse)
        return _steps(kernel, self.plan, time, sizes, packed, bias.address, *words)


@dataclass(frozen=True)
class NativeSweepGradient(Native):
    """Takes the packed weight, and then the other inputs of a `SweepGradient`. One more output is working memory."""

    sweep: SweepGradient
    plan: _Plan

    def infer(self, packed: Tensor, dsequence: Tensor, *rest: Tensor) -> list[Spec]:
        (time, batch, width), tile = dsequence.shape, self.plan.tile
        dsums = time, batch, GATE_COUNTS[self.sweep.cell] * width
        products = 2 * packed.shape[0], round_up(batch, tile.rows), round_up(round_up(width, tile.width), 16) | 16
        shapes = *[(batch, width)] * self.sweep.states, *[dsums] * self.sweep.halves, products
        return [Spec(shape, core.float32) for shape in shapes]

    def input_layout(self, position: int) -> Layout:
        return Layout.LINES

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        (packed, *series), (time, batch, width), sweep, plan = inputs, inputs[1].shape, self.sweep, self.plan
        tile = plan.tile
        kernel = SweepGradientKernel(
            tile, sweep.cell, sweep.clip, sweep.ragged, _is_distant(packed, tile), sweep.halves
        )
        words = *_series_words(outputs[-1:], False), *_series_words([*series, *outputs[:-1]], not sweep.reverse)
        sizes = batch, width, kernel.gates * plan.part_units, width
        return _steps(kernel, plan, time + 1, sizes, packed, time, *words)


def _in_blocks(weight: Tensor, units: int) -> Tensor:
    """A weight as (blocks, gates, units, width), with zeros for the units that fill the last block."""
    width = weight.shape[1]
    padded = core.pad(core.reshape(weight, (-1, width, width)), [(0, 0), (0, -width % units), (0, 0)])
    return core.transpose(core.reshape(padded, (padded.shape[0], -1, units, width)), (1, 0, 2, 3))


def _native(sweep: Sweep, inputs: Sequence[Tensor], target: Target, records: bool) -> Sequence[Tensor]:
    from_inputs, weight, bias, *rest = inputs
    gates, (batch, width) = GATE_COUNTS[sweep.cell], rest[0].shape
    plan = _plan(machine_for(target, layer=True, raw=False), batch, width, gates, False)
    columns = core.reshape(_in_blocks(weight, block_units(plan.tile, gates)), (1, -1, width))
    return NativeSweep(sweep, plan, records).apply(pack(columns, PanelFormat.of(plan.tile)), bias, from_inputs, *rest)


@selects(Recurrence)
def select_recurrence(node: Node, target: Target) -> Sequence[Tensor] | None:
    """One that is still whole is not being differentiated, so it keeps no records."""
    assert isinstance(node.primitive, Recurrence)
    sweep = node.primitive.decompose(*node.inputs)[0].node
    assert isinstance(sweep.primitive, Sweep)
    return _native(sweep.primitive, sweep.inputs, target, False)[:-1] if node.inputs[0].dtype == core.float32 else None


@selects(Sweep)
def select_sweep(node: Node, target: Target) -> Sequence[Tensor] | None:
    """Take the kernel for float32."""
    assert isinstance(node.primitive, Sweep)
    return _native(node.primitive, node.inputs, target, True) if node.inputs[0].dtype == core.float32 else None


@selects(SweepGradient)
def select_sweep_gradient(node: Node, target: Target) -> Sequence[Tensor] | None:
    """Do as `select_sweep` does."""
    gradient, (dsequence, records, weight, *rest) = node.primitive, node.inputs
    assert isinstance(gradient, SweepGradient)
    if dsequence.dtype != core.float32:
        return None
    machine, (_, batch, width) = machine_for(target, layer=True, raw=False), dsequence.shape
    plan = _plan(machine, batch, width, GATE_COUNTS[gradient.cell], True)
    packed = pack(core.transpose(_in_blocks(weight, plan.part_units), (0, 3, 2, 1)), PanelFormat.of(plan.tile))
    return NativeSweepGradient(gradient, plan).apply(packed, dsequence, records, *rest)[:-1]
