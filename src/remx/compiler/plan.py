"""A compiled graph: tables of native steps, with a call to NumPy between them wherever there is no kernel."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby, islice
from math import prod
from time import perf_counter_ns
from typing import Any, NamedTuple

import numpy as np

from remx import timeline
from remx.backends.cpu.driver import SideBySide, StepTable
from remx.backends.cpu.kernels.loops.primitive import copy_steps
from remx.backends.cpu.native import Native, View
from remx.backends.cpu.pool import SMALLEST, arenas, pool
from remx.backends.cpu.steps import ABSOLUTE, Address, Step
from remx.compiler.arena import Stage, lay_out, stages_of
from remx.compiler.placement import ARENA, Action, Placement
from remx.core import Buffer, HostCall, Spec
from remx.core.evaluation import function_of, quiet
from remx.lazy import cached_property


class Timing(NamedTuple):
    """One step of one run."""

    label: str
    """The layer of the model that the step comes from."""
    kernel: str
    seconds: float


class _Segment(NamedTuple):
    run: Callable[..., None]
    """Takes the regions, the number of threads, and optionally an array for the times of the steps."""
    names: list[tuple[str, str, int]]
    """The label and the kernel of what is timed as one, and how many steps that is."""


class Plan:
    """Call it with a row-major buffer for each input that is not fixed. Any number of threads may do so at once."""

    def __init__(self, placement: Placement, outputs: Sequence[Spec], threads: int, keep: object) -> None:
        stages = list(stages_of(placement.actions))
        self._offsets, self.arena_size = lay_out(stages, placement.first_block, placement.block_sizes)
        self._constants, self._keep, self._threads = placement.constants, keep, threads
        self._outputs = [
            (pool.empty if prod(s.shape) * s.dtype.itemsize >= SMALLEST else np.empty, *s) for s in outputs
        ]
        self._accesses = [
            (action.label, [v.address.region for v in action.inputs], [v.address.region for v in action.outputs])
            for action in placement.actions
        ]
        self._segments: list[_Segment] = []
        for on_host, group in groupby(stages, lambda stage: stage[0][0].on_host):
            run = list(group)
            self._segments += [self._host_segment(stage[0][0]) for stage in run] if on_host else [self._table(*run)]
        self._runs = [segment.run for segment in self._segments]

    def __call__(self, *buffers: Buffer) -> list[Buffer]:
        if timeline.recording:
            outputs, spans = self._run_timed(buffers)
            for label, kernel, start, end in spans:
                timeline.record(f"{label}: {kernel}" if label else kernel, "kernel", start, end)
            return outputs
        outputs = [empty(shape, dtype) for empty, shape, dtype in self._outputs]
        arena = arenas.lease(self.arena_size)
        regions = (0, arena, *buffers, *outputs)
        for run in self._runs:
            run(regions, self._threads)
        arenas.release(arena)
        return outputs

    def unary(self) -> Callable[[Buffer], Buffer] | None:
        """Return a quicker way to call a plan of one input, if it is one table with one output."""
        if len(self._runs) != 1 or len(self._outputs) != 1:
            return None
        (run,), ((empty, shape, dtype),), size, threads = self._runs, self._outputs, self.arena_size, self._threads
        lease, release = arenas.lease, arenas.release

        def call(x: Buffer) -> Buffer:
            if timeline.recording:
                return self(x)[0]
            output: Buffer = empty(shape, dtype)
            arena = lease(size)
            run((0, arena, x, output), threads)
            release(arena)
            return output

        return call

    def profile(self, *buffers: Buffer) -> list[Timing]:
        """Run once, and return the time of each step."""
        return [Timing(label, kernel, (end - start) / 1e9) for label, kernel, start, end in self._run_timed(buffers)[1]]

    @cached_property
    def chains(self) -> list[list[str]]:
        """The steps' labels, in runs within which each step waits only for the one before."""
        from remx import dag  # it brings the engine, which running a plan does not need

        graph = dag.Graph.from_names((reads, writes) for _, reads, writes in self._accesses)
        return [[self._accesses[step][0] for step in chain] for chain in graph.chains().values()]

    def _run_timed(self, buffers: Sequence[Buffer]) -> tuple[list[Buffer], list[tuple[str, str, int, int]]]:
        outputs = [empty(shape, dtype) for empty, shape, dtype in self._outputs]
        arena, spans = arenas.lease(self.arena_size), list[Any]()
        for run, names in self._segments:
            times = np.zeros((sum(count for *_, count in names), 2), np.int64)
            run((0, arena, *buffers, *outputs), self._threads, times)
            rows = iter(times.tolist())
            for label, kernel, count in names:
                starts, ends = zip(*islice(rows, count), strict=True)
                spans.append((label, kernel, min(starts), max(ends)))
        arenas.release(arena)
        return outputs, spans

    def _resolved(self, views: Sequence[View]) -> list[View]:
        return [
            View(Address(ARENA, self._offsets[region] + offset), *view[1:]) if region in self._offsets else view
            for view in views
            for region, offset in [view.address]
        ]

    def _table(self, *stages: Stage) -> _Segment:
        entries: list[Step | SideBySide] = []
        names: list[tuple[str, str, int]] = []

        def entries_of(action: Action) -> Sequence[Step | SideBySide]:
            inputs, outputs = self._resolved(action.inputs), self._resolved(action.outputs)
            primitive = None if action.node is None else action.node.primitive
            assert primitive is None or isinstance(primitive, Native)
            own = primitive.steps(inputs, outputs) if primitive else copy_steps(inputs[0], outputs[0])
            for entry in own:
                name = type(entry.kernel if isinstance(entry, Step) else primitive).__name__ if primitive else "Copy"
                names.append((action.label, name, len(_steps_in(entry))))
            return own

        for stage in stages:
            chains = [[entry for action in chain for entry in entries_of(action)] for chain in stage]
            if len(chains) > 1:
                entries.append(SideBySide([[step for entry in chain for step in _steps_in(entry)] for chain in chains]))
            else:
                entries += chains[0]
        return _Segment(StepTable(entries).run, names)

    def _host_segment(self, action: Action) -> _Segment:
        assert action.node is not None
        function, several = function_of(action.node), action.node.several
        # The arena is reused, and a user's function may keep what it is given.
        private = isinstance(action.node.primitive, HostCall)
        inputs = [_opener(view, self._constants, private) for view in self._resolved(action.inputs)]
        outputs = [_opener(view, self._constants) for view in self._resolved(action.outputs)]

        def run(regions: Sequence[Any], threads: int, times: Buffer | None = None) -> None:
            start = perf_counter_ns()
            results = quiet.copy().run(function, *[open_(regions) for open_ in inputs])
            for open_, result in zip(outputs, results if several else [results], strict=True):
                open_(regions)[...] = result
            if times is not None:
                times[0] = start, perf_counter_ns()

        name = getattr(action.node.primitive, "name", type(action.node.primitive).__name__)
        return _Segment(run, [(action.label, f"{name} (NumPy)", 1)])


def _steps_in(entry: Step | SideBySide) -> list[Step]:
    return [entry] if isinstance(entry, Step) else [step for chain in entry.chains for step in chain]


def _opener(view: View, constants: Mapping[View, Buffer], private: bool = False) -> Callable[[Sequence[Any]], Buffer]:
    """Return the function from a call's regions to `view` as an array."""
    (region, offset), shape, strides, dtype = view
    if region == ABSOLUTE:
        constant = constants[view]
        return lambda regions: constant
    if 0 in shape:
        return lambda regions: np.empty(shape, dtype)
    steps = tuple([stride * dtype.itemsize for stride in strides])
    if private and region == ARENA:
        return lambda regions: np.ndarray(shape, dtype, regions[region], offset, steps).copy()
    return lambda regions: np.ndarray(shape, dtype, regions[region], offset, steps)
