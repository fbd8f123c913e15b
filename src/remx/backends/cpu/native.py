"""The contract between the compiler and the kernels.

A *selection* rule rewrites a node of `remx.core` into *native* primitives, plus any plain ones. The compiler then fuses
elementwise work into their epilogues, computes once whatever depends on fixed weights alone (so packing a weight is
simply another node), places every tensor in memory, and asks each native primitive for its steps.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, TypeAlias

from remx.backends.cpu.steps import Address, Step
from remx.core import DType, Primitive, Shape, Tensor
from remx.core.tensor import Node
from remx.lazy import cached_property

if TYPE_CHECKING:
    from remx.backends.cpu.driver import SideBySide
    from remx.backends.cpu.isa import InstructionSet
    from remx.backends.cpu.kernels.expression import Epilogue

Precision: TypeAlias = Literal["auto", "float32", "bfloat16"]


class View(NamedTuple):
    """Where a tensor lies. Strides count elements."""

    address: Address
    shape: Shape
    strides: Shape
    dtype: DType

    @property
    def row_stride(self) -> int:
        """Under `Layout.ROWS`, the distance from one line along the last axis to the next."""
        rows = [stride for extent, stride in zip(self.shape[:-1], self.strides, strict=False) if extent > 1]
        return rows[-1] if rows else self.shape[-1]

    def at(self, elements: int) -> Address:
        """Return the address that many elements further on."""
        return Address(self.address.region, self.address.offset + elements * self.dtype.itemsize)

    def has(self, layout: Layout) -> bool:
        """Say whether the strides are as `layout` demands."""
        if layout is Layout.ANY or not self.shape:
            return True
        if self.shape[-1] > 1 and self.strides[-1] != 1:
            return False
        if layout is Layout.LINES:
            return True
        expected = self.row_stride if layout is Layout.ROWS else self.shape[-1]
        if expected < self.shape[-1]:
            return False
        for extent, stride in zip(self.shape[-2::-1], self.strides[-2::-1], strict=True):
            if extent > 1 and stride != expected:
                return False
            expected *= extent
        return True


class Layout(Enum):
    """What a native primitive demands of a view. The compiler copies an input that falls short."""

    DENSE = "row-major, without gaps"
    ROWS = "lines along the last axis are contiguous and evenly spaced, as in a range of an image's channels"
    LINES = "lines along the last axis are contiguous; the other axes have any strides"
    ANY = "any strides, zero and negative too. The stride of an axis of extent 1 means nothing, in any layout"


@dataclass(frozen=True)
class Native(Primitive):
    """A node that runs as steps of a plan. It needs `infer` and `steps`; working memory is just an unused output.

    No tensor that it is given is empty, and no output overlaps an input.
    """

    repeatable: ClassVar[bool] = False
    """Whether nodes with the same inputs should be computed once, as when many products pack one weight."""

    def input_layout(self, position: int) -> Layout:
        """Return the layout that an input must have."""
        return Layout.DENSE

    def output_layout(self, position: int) -> Layout:
        """Return the loosest layout in which an output can be written, so that it may be part of a concatenation."""
        return Layout.DENSE

    def misfits(self, inputs: Sequence[View]) -> list[int]:
        """Return the positions of the inputs that must be copied first."""
        return [position for position, view in enumerate(inputs) if not view.has(self.input_layout(position))]

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> Sequence[Step | SideBySide]:
        """Return the steps that compute `outputs`, which run one after another."""
        raise NotImplementedError


@dataclass(frozen=True)
class Producer(Native):
    """A native primitive that can apply elementwise work to its first output before storing it.

    The compiler sets `epilogue` and appends its operands to the inputs, without calling `infer` again. It also sees to
    their layouts, so `input_layout` is asked only about the primitive's own inputs.
    """

    epilogue: Epilogue | None = field(default=None, kw_only=True)
    narrows: ClassVar[bool] = False
    """Whether the epilogue may end in bytes, which it cannot where partial sums wait in the output."""

    def misfits(self, inputs: Sequence[View]) -> list[int]:
        if self.epilogue is None:
            return super().misfits(inputs)
        own = len(inputs) - len(self.epilogue.extents)
        operands = [own + i for i, view in enumerate(inputs[own:]) if not view.has(self.epilogue.layout(i))]
        return super().misfits(inputs[:own]) + operands


@dataclass(frozen=True)
class Target:
    """What a selection rule may consult."""

    isa: InstructionSet
    precision: Precision
    threads: int
    fixed: Container[Tensor]
    """Tensors that keep their values from call to call, so that preparing them costs nothing."""
    consumers: Mapping[Tensor, Sequence[Node | None]]
    """The readers of each tensor of the graph as it was before this stage; None stands for being a result."""
    original: Callable[[Tensor], Tensor]
    """Maps a tensor that a rule is shown to its counterpart among the keys of `consumers`."""

    @cached_property
    def fixed_bytes(self) -> int:
        """The size of all the weights, which tells whether they stay in a cache from call to call."""
        return sum(x.size * x.dtype.itemsize for x in self.consumers if not x.node.inputs and x in self.fixed)

    def use_count(self, tensor: Tensor) -> int:
        """Return how many nodes and results read `tensor`."""
        return len(self.consumers.get(self.original(tensor), ()))


Rule: TypeAlias = Callable[[Node, Target], Tensor | Sequence[Tensor] | None]
Stage: TypeAlias = Literal["match", "select", "combine", "band"]


RULES: dict[tuple[Stage, type], list[Rule]] = {}
"""The selection rules, by stage and by the class of the primitive at their root."""


def selects(primitive: type[Primitive], stage: Stage = "select") -> Callable[[Rule], Rule]:
    """Register ``rule(node, target)``, which returns what replaces the node's outputs, or None to pass.

    Rules of the stage "match" find composites in patterns of plain nodes. Those of "select" choose kernels; their
    results are offered to the rules again, so they may be built from a MatMul, say. A composite that no rule takes is
    decomposed. Rules of "combine" join native primitives whose epilogues are already in place, and those of
    "band" then join whole layers. Every module of `remx.backends.cpu.kernels` is imported for its rules.
    """

    def register(rule: Rule) -> Rule:
        RULES.setdefault((stage, primitive), []).append(rule)
        return rule

    return register
