"""Tensors and the nodes that make them. Calling a primitive computes nothing: it adds a node to a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from math import prod
from types import NoneType
from typing import Any, ClassVar, NamedTuple, TypeAlias
from weakref import ref

import numpy as np

from remx import core, system
from remx.core.dtypes import DType
from remx.core.shapes import Shape

Buffer: TypeAlias = np.ndarray[Any, Any]
"""The values of a tensor: a NumPy array, or an array of another library that NumPy's functions dispatch to."""

_label: ContextVar[str] = ContextVar("label", default="")
_lock = system.lock_per_process()


class Spec(NamedTuple):
    """All that is known of a value before it is computed."""

    shape: Shape
    dtype: DType


@dataclass(frozen=True)
class Primitive:
    """A kind of node. A subclass is a frozen dataclass of its parameters, with its three rules side by side.

    Where `infer` returns a list, the node has several outputs: `evaluate` then returns a sequence, and `gradient`
    takes sequences as `dy` and `y`, with None in `dy` for an output that nothing used.
    """

    aliases: ClassVar[bool] = False
    """Whether `evaluate` may return a view of its first input. No primitive ever writes to an input."""

    def infer(self, *inputs: Any, **_: Any) -> Spec | list[Spec]:
        """Check the input tensors and describe the output."""
        raise NotImplementedError

    def evaluate(self, *buffers: Any, **_: Any) -> Any:
        """Compute the output with NumPy's functions. New arrays are made ``like=`` an input, so any device works."""
        raise NotImplementedError

    def gradient(self, *tensors: Any, **_: Any) -> Tensor | None | Sequence[Tensor | None]:
        """Given ``(dy, y, *inputs)``, return the gradient of each input; None, or a missing tail, means zero."""
        return None

    def __call__(self, *inputs: Tensor) -> Tensor:
        return Node(self, inputs)

    def apply(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Add a node and return all of its outputs."""
        return Node(self, inputs).outputs


@contextmanager
def labelled(label: str) -> Iterator[None]:
    """Give new nodes the name of the model's layer that they come from, for profiles and errors."""
    token = _label.set(label)
    try:
        yield
    finally:
        _label.reset(token)


class Tensor:
    """An output of a node. Arithmetic broadcasts as in NumPy, and a Python number takes the tensor's type.

    ``==`` is identity, so that tensors can be keys; `core.equal` compares values.
    """

    __slots__ = ("dtype", "shape")
    __match_args__ = ("node",)
    __array_ufunc__ = None  # a NumPy scalar on the left defers to the reflected operators

    shape: Shape
    dtype: DType
    node: Node

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype)

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no value while a graph is built; use core.where, or compare with None")

    def __getitem__(self, key: Any) -> Tensor:
        return core.basic_index(self, key)

    def __neg__(self) -> Tensor:
        return core.negative(self)

    def __invert__(self) -> Tensor:
        return core.bitwise_not(self)

    def __add__(self, other: Operand) -> Tensor:
        return core.add(self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return core.add(other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return core.subtract(self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return core.subtract(other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return core.multiply(self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return core.multiply(other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        return core.divide(self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return core.divide(other, self)

    def __mod__(self, other: Operand) -> Tensor:
        return core.mod(self, other)

    def __pow__(self, other: Operand) -> Tensor:
        return core.power(self, other)

    def __rpow__(self, other: Operand) -> Tensor:
        return core.power(other, self)

    def __matmul__(self, other: Tensor) -> Tensor:
        return core.matmul(self, other)

    def __lt__(self, other: Operand) -> Tensor:
        return core.less(self, other)

    def __le__(self, other: Operand) -> Tensor:
        return core.less_equal(self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return core.less(other, self)

    def __ge__(self, other: Operand) -> Tensor:
        return core.less_equal(other, self)

    def __and__(self, other: Operand) -> Tensor:
        return core.bitwise_and(self, other)

    def __or__(self, other: Operand) -> Tensor:
        return core.bitwise_or(self, other)

    def __xor__(self, other: Operand) -> Tensor:
        return core.bitwise_xor(self, other)


class Node(Tensor):
    """A primitive applied to tensors. It is its own first output, and holds the later ones weakly.

    So a graph has no cycle of references, and what a pass leaves behind is freed at once, with its constants.
    """

    __slots__ = ("_later", "inputs", "label", "primitive", "several")
    __match_args__ = ("primitive", "inputs")

    def __init__(self, primitive: Primitive, inputs: tuple[Tensor, ...], like: Node | None = None) -> None:
        """`like` is a node with the same primitive and input specs, which spares inferring them again."""
        self.primitive = primitive
        self.inputs = inputs
        if like is not None:
            self.label: str = like.label
            self.several: bool = like.several
            self.shape, self.dtype = like.shape, like.dtype
            self._later: Sequence[_Place] | None = like._later and [_Place(place.spec) for place in like._later]
            return
        self.label = _label.get()
        inferred = primitive.infer(*inputs)
        if not isinstance(inferred, list):
            self.several, self._later = False, ()
            self.shape, self.dtype = inferred
        elif inferred:
            self.several, self._later = True, [_Place(spec) for spec in inferred[1:]] or ()
            self.shape, self.dtype = inferred[0]
        else:
            self.several, self._later = True, None

    @property
    def node(self) -> Node:  # type: ignore[override]
        return self

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        """The node itself and then any others, or none at all."""
        if self._later:
            return self, *[place.output_of(self) for place in self._later]
        return () if self._later is None else (self,)


class _LaterOutput(Tensor):
    __slots__ = ("__weakref__", "node")

    def __init__(self, node: Node, spec: Spec) -> None:
        self.node = node
        self.shape, self.dtype = spec


class _Place:
    """Stands for a later output. That is made anew only when nothing holds the last one, so nothing can tell."""

    __slots__ = ("_output", "spec")

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self._output: Callable[[], Tensor | None] = NoneType

    def output_of(self, node: Node) -> Tensor:
        if (tensor := self._output()) is None:
            with _lock():
                if (tensor := self._output()) is None:
                    self._output = ref(tensor := _LaterOutput(node, self.spec))
        return tensor


Operand: TypeAlias = Tensor | float
