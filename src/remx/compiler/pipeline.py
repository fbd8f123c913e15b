"""The passes, in order."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from remx.compiler.convolutions import spare_pixels
from remx.compiler.epilogues import fuse_epilogues
from remx.compiler.folding import Derived, derived_inputs, fold
from remx.compiler.fusion import fuse_loops
from remx.compiler.options import Options
from remx.compiler.placement import Placement
from remx.compiler.plan import Plan
from remx.compiler.program import Memo, Runner
from remx.compiler.rewriting import Fixed
from remx.compiler.selection import select
from remx.compiler.simplify import simplify
from remx.compiler.sums import join_products
from remx.core import Buffer, Graph
from remx.core.collector import collector_paused


@collector_paused()
def compile_plan(graph: Graph, options: Options, given: Mapping[int, Buffer], memo: Memo) -> Plan:
    """Return the plan that runs `graph` with the inputs at some positions `given` for good."""
    return _placed(*_optimized(graph, options, given), options, given, memo)


class Rebinder:
    """Serves a graph whose fixed inputs get new values now and then, as when inference alternates with training.

    It has the steps that `compile_plan` would make, but takes what is derived from those inputs as arguments. New
    values then cost their folding, and no compilation.
    """

    @collector_paused()
    def __init__(self, graph: Graph, options: Options, positions: Collection[int]) -> None:
        graph, self._fixed = _optimized(graph, options, positions)
        derived = derived_inputs(graph, self._fixed, positions)
        free = [tensor for position, tensor in enumerate(graph.inputs) if position not in positions]
        self._derivation, self._threads = Graph(graph.inputs, derived), options.team_size
        self._plan = _placed(Graph([*free, *derived], graph.outputs), Fixed([], changing=derived), options, {}, {})

    def bind(self, given: Mapping[int, Buffer], memo: Memo) -> Runner:
        """Return the graph as a function of the other inputs."""
        known, shared = fold(self._derivation, self._fixed, given, memo, self._threads)
        return _Bound(self._plan, [np.asarray(known[x], order="C") for x in self._derivation.outputs], shared)


@dataclass(frozen=True)
class _Bound:
    plan: Plan
    derived: list[Buffer]
    shared: list[Derived]
    """Held so that plans for other sizes find the same buffers."""

    def __call__(self, *buffers: Buffer) -> list[Buffer]:
        return self.plan(*buffers, *self.derived)


def _optimized(graph: Graph, options: Options, positions: Collection[int]) -> tuple[Graph, Fixed]:
    fixed = Fixed(graph.inputs[position] for position in positions)
    graph = spare_pixels(join_products(simplify(graph)))
    graph = select(graph, "match", fixed, options)
    graph = select(graph, "select", fixed, options)
    graph = fuse_epilogues(graph, fixed)
    graph = fuse_loops(graph, fixed)
    graph = select(graph, "combine", fixed, options)
    graph = select(graph, "band", fixed, options)
    return graph, fixed


def _placed(graph: Graph, fixed: Fixed, options: Options, given: Mapping[int, Buffer], memo: Memo) -> Plan:
    known, derived = fold(graph, fixed, given, memo, options.team_size)
    free_inputs = [tensor for position, tensor in enumerate(graph.inputs) if position not in given]
    placement = Placement(graph, known, free_inputs)
    return Plan(placement, [output.spec for output in graph.outputs], options.team_size, derived)
