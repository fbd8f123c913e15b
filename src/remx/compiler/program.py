"""A graph that can be run and differentiated. Eager operators, executors, blocks and models are all programs."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from remx import core
from remx.compiler.options import Options
from remx.compiler.simplify import simplify
from remx.compiler.worth import is_worth_compiling, is_worth_joining
from remx.core import Buffer, Graph, Tensor
from remx.core.collector import collector_paused
from remx.core.graph import topological_order
from remx.errors import ParameterError
from remx.lazy import cached_property

if TYPE_CHECKING:
    from remx.compiler.pipeline import Rebinder
    from remx.compiler.plan import Plan

Runner: TypeAlias = Callable[..., list[Buffer]]
"""Takes a row-major buffer for each input, seeds included. Returns new buffers, and applies the graph's updates."""

Memo: TypeAlias = dict[Hashable, Any]
"""What has been derived from one set of fixed inputs, such as packed weights. Its owner drops it when they change."""


def compile_setting() -> str | None:
    """Return "always" or "never" if ``REMX_COMPILE`` overrides the choice between kernels and NumPy."""
    setting = os.environ.get("REMX_COMPILE")
    if setting and setting not in ("always", "never"):
        raise ParameterError(f"REMX_COMPILE must be always or never, not {setting!r}")
    return setting


def uses_kernel(is_large: bool) -> bool:
    """Say whether to generate a kernel for some work, which repays one if it `is_large`."""
    setting = compile_setting()
    return setting == "always" if setting else is_large


class Program:
    """Runs a graph on generated kernels, or on NumPy if it is too small to be worth them."""

    def __init__(self, graph: Graph, options: Options | None = None) -> None:
        self.graph = graph
        self.options = options or Options()
        self._derivatives: dict[tuple[tuple[bool, ...], bool], Derivative] = {}
        self._bound_before = False
        self._rebinders: dict[tuple[int, ...], Rebinder] = {}

    @cached_property
    def run(self) -> Runner:
        """The program as a function of all its inputs."""
        return self.bind({}, {})

    def bind(self, fixed: Mapping[int, Buffer], memo: Memo) -> Runner:
        """Return the program as a function of the inputs that are not `fixed`, by position.

        Work that depends on the fixed ones alone is done now and kept in `memo`, where programs for other input sizes
        find it, provided that they take the same weights at the same positions.
        """
        if self.compiles:
            again, self._bound_before = self._bound_before, self._bound_before or bool(fixed)
            if again and fixed and not self.graph.updates:
                return self._rebinder(tuple(fixed)).bind(fixed, memo)
            return self.plan(fixed, memo)
        evaluator = core.Evaluator(self.graph)
        if not fixed:
            return evaluator

        def run(*buffers: Buffer) -> list[Buffer]:
            free = iter(buffers)
            return evaluator(*[fixed[i] if i in fixed else next(free) for i in range(len(self.graph.inputs))])

        return run

    def plan(self, fixed: Mapping[int, Buffer], memo: Memo) -> Plan:
        """Do as `bind` does, on generated kernels whatever the size."""
        from remx.compiler.pipeline import compile_plan  # small programs never load the backend

        return compile_plan(self.graph, self.options, fixed, memo)

    def _rebinder(self, positions: tuple[int, ...]) -> Rebinder:
        from remx.compiler.pipeline import Rebinder

        if positions not in self._rebinders:
            self._rebinders[positions] = Rebinder(self.graph, self.options, positions)
        return self._rebinders[positions]

    @cached_property
    def compiles(self) -> bool:
        """Whether it runs as a plan."""
        return uses_kernel(self.options.always_compile or is_worth_compiling(self.graph))

    @cached_property
    def is_fusible(self) -> bool:
        """Whether it gains from running as one with the programs before and after it."""
        return is_worth_joining(self.graph)

    def derivative(self, wanted: tuple[bool, ...], differentiable: bool = False) -> Derivative:
        """Return the means to get the gradients of the inputs marked in `wanted`."""
        if (wanted, differentiable) not in self._derivatives:
            self._derivatives[wanted, differentiable] = Derivative(self, wanted, differentiable)
        return self._derivatives[wanted, differentiable]


class Derivative:
    """A program split for training: `forward` also returns what `backward` needs.

    If `differentiable`, backward starts again from the inputs, so that its own gradient reaches them.
    """

    @collector_paused()
    def __init__(self, program: Program, wanted: tuple[bool, ...], differentiable: bool) -> None:
        # Simplified first, so that what is saved has the layout in which it is computed and used.
        graph = simplify(program.graph, differentiable=True) if program.compiles else program.graph
        self._options = program.options
        self._wanted = [tensor for tensor, flag in zip(graph.inputs, wanted, strict=False) if flag]
        if program.compiles and not differentiable:
            from remx.compiler.saving import save_less  # small programs never load the backend

            graph = save_less(graph, self._wanted, self._options)
        self._graph = graph
        self._backwards: dict[tuple[bool, ...], tuple[Program, list[bool]]] = {}
        self._all_heads = self._differentiate((True,) * len(graph.outputs))
        known = [*graph.inputs, *graph.outputs]
        returned = set(known)
        self._saved = list(graph.inputs) if differentiable else self._residuals()
        extra = [tensor for tensor in self._saved if tensor not in returned]
        self.forward = Program(Graph(graph.inputs, [*graph.outputs, *extra], graph.updates), self._options)
        """The same inputs, and the same outputs followed by intermediate values."""
        positions = {tensor: position for position, tensor in reversed(list(enumerate(known + extra)))}
        self.saved = [positions[tensor] for tensor in self._saved]
        """The first inputs of `backward`, as positions among the inputs and then the outputs of `forward`."""
        if not extra:
            self.forward = program

    def backward(self, given: tuple[bool, ...]) -> tuple[Program, list[bool]]:
        """Return the program from the saved values, then the gradients of the `given` outputs, to input gradients.

        The list says which of the wanted inputs get one; that of the others is zero.
        """
        if given not in self._backwards:
            self._backwards[given] = self._backward(given)
        return self._backwards[given]

    @collector_paused()
    def _backward(self, given: tuple[bool, ...]) -> tuple[Program, list[bool]]:
        heads, gradients = self._all_heads if all(given) else self._differentiate(given)
        graph = Graph([*self._saved, *heads], [gradient for gradient in gradients if gradient is not None])
        # On fresh inputs, so that no rewrite can look behind a saved value to how it was computed.
        graph = core.trace(lambda *fresh: graph.inline(fresh), [tensor.spec for tensor in graph.inputs])
        return Program(graph, self._options), [gradient is not None for gradient in gradients]

    def _differentiate(self, given: Sequence[bool]) -> tuple[list[Tensor], list[Tensor | None]]:
        outputs = [tensor for tensor, flag in zip(self._graph.outputs, given, strict=True) if flag]
        heads = [core.placeholder(*tensor.spec) for tensor in outputs]
        return heads, core.gradients(outputs, heads, self._wanted)

    def _residuals(self) -> list[Tensor]:
        """The values of the forward pass that the gradients read. Views and constants are remade, not kept."""
        graph = self._graph
        computed = (node for node in graph.nodes if node.inputs and not node.primitive.aliases)
        available = {*graph.inputs, *graph.outputs, *(output for node in computed for output in node.outputs)}
        gradients = [gradient for gradient in self._all_heads[1] if gradient is not None]
        read = [tensor for node in topological_order(gradients, available) for tensor in node.inputs]
        return list(dict.fromkeys(tensor for tensor in (*read, *gradients) if tensor in available))
