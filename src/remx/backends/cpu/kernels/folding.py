"""Adding windows back into their images: a loop for each element of the window, on views of any strides."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from remx import core
from remx.backends.cpu.kernels.expression import Instruction
from remx.backends.cpu.kernels.loops.kernel import Store
from remx.backends.cpu.kernels.loops.primitive import Loop, Output, copy_steps
from remx.backends.cpu.native import Layout, Native, Target, View, selects
from remx.backends.cpu.steps import Step
from remx.core import Spec, Tensor
from remx.core.products import Fold
from remx.core.tensor import Node

_MOST_TAPS = 256


@dataclass(frozen=True)
class NativeFold(Native):
    """Takes the windows, and what to add them to."""

    plain: Fold

    def infer(self, windows: Tensor, base: Tensor) -> Spec:
        return base.spec

    def input_layout(self, position: int) -> Layout:
        return Layout.ANY

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        (windows, base), (y,), window = inputs, outputs, self.plain.window
        shape, dtype, rank = (*windows.shape[:-2], y.shape[-1]), y.dtype, len(window.size)
        strides = window.spread(shape[1:-1], y.shape, y.strides)[1]
        sum_ = *(Instruction("operand", dtype.char, (i,)) for i in range(2)), Instruction("add", dtype.char, (0, 1))
        add = Loop(sum_, (shape, shape), (Output(Store(2), Spec(shape, dtype), shape),), prod(shape))
        steps = copy_steps(base, y)
        for number, tap in enumerate(np.ndindex(window.size)):
            start = y.at(int(np.dot(tap, strides[1 + rank : -1])))
            covered = View(start, shape, (*strides[: 1 + rank], strides[-1]), dtype)
            own = (*windows.strides[:-2], windows.strides[-1])
            steps += add.steps([covered, View(windows.at(number * windows.strides[-2]), shape, own, dtype)], [covered])
        return steps


@selects(Fold)
def select_fold(node: Node, target: Target) -> Tensor | None:
    """The terms are added in the order of the window's elements."""
    assert isinstance(node.primitive, Fold)
    fold, (windows,), (y,) = node.primitive, node.inputs, node.outputs
    if y.dtype.char not in "fd" or prod(fold.window.size) > _MOST_TAPS:
        return None
    return NativeFold(fold)(windows, core.zeros_like(y))
