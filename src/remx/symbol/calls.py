"""What a node does: an operator with its parameters, and what follows from them for shapes and types."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import remx  # `remx.ndarray` is imported on first use, which a `Model` never comes to
from remx import core, ops
from remx.compiler import Options
from remx.core import DType, Shape, Spec, Tensor
from remx.errors import DTypeError, GraphError, ShapeError
from remx.lazy import cached_property
from remx.ops.registry import Operator, Parameters
from remx.symbol.graph import PartialShape, is_complete, partial_shape

if TYPE_CHECKING:
    from remx.ndarray.base import Array


class Memory(NamedTuple):
    """What a node that is not static has from the executor or block that runs it."""

    options: Options | None
    weights: Collection[str]
    kept: dict[Any, Any]
    """The node's own, from one run to the next."""


class Call:
    """The rules of a node. Lists of shapes or types hold the inputs' and then the outputs'; None is unknown."""

    op: str
    parameters: Any = None
    input_names: Sequence[str]
    output_names: Sequence[str]
    state: Collection[int] = ()
    """The positions of the inputs that are auxiliary states."""
    initial: Mapping[str, str] = {}
    subgraphs: Sequence[Any] = ()
    same_shape = False
    uses_mode = True
    static = False
    """Whether `build` can make it part of a program. Otherwise it has to `run` between programs."""

    def is_open(self, np_shape: bool) -> bool:
        """Say whether a call without inputs leaves some of its shape or type to its readers."""
        return False

    def spread_types(self, dtypes: Sequence[DType | None]) -> Sequence[DType | None]:
        """Return the types that the known ones suggest."""
        raise NotImplementedError

    def derive_shapes(self, shapes: Sequence[PartialShape], dtypes: Sequence[DType]) -> Sequence[PartialShape]:
        """Return the shapes that follow from the known ones."""
        raise NotImplementedError

    def build(self, inputs: Sequence[Tensor], is_train: bool) -> tuple[list[Tensor], Mapping[Tensor, Tensor]]:
        """Return the outputs, and the new values of the inputs that change."""
        raise NotImplementedError

    def run(self, inputs: Sequence[Array], kind: type[Any], memory: Memory) -> Sequence[Array]:
        """Compute the outputs now, under autograd's modes."""
        raise NotImplementedError


class OperatorCall(Call):
    """A call of a registered operator. Nodes with equal parameters share one, and so share what it has inferred."""

    def __init__(self, operator: Operator, given: Mapping[str, Any], input_count: int) -> None:
        self.operator, self.op, self._given = operator, operator.name, given
        self.parameters: Parameters = operator.parse(given)
        self.input_names = operator.input_names(self.parameters, input_count)
        self.output_names = operator.output_names(self.parameters, len(self.input_names))
        self.state = [position for position, name in enumerate(self.input_names) if name in operator.state]
        self.initial, self.same_shape, self.uses_mode = operator.initial, operator.same_shape, operator.uses_mode
        self.subgraphs = given.get("subgraphs", ())
        self.static = not any(name in operator.concrete for name in self.input_names)

    def build(self, inputs: Sequence[Tensor], is_train: bool) -> tuple[list[Tensor], Mapping[Tensor, Tensor]]:
        return self.operator.apply(inputs, self.parameters, is_train)

    def run(self, inputs: Sequence[Array], kind: type[Any], memory: Memory) -> Sequence[Array]:
        return remx.ndarray.dispatch.invoke(self.operator, inputs, self._given, kind)

    def stated_shape(self, np_shape: bool) -> PartialShape:
        """Return the shape that the parameters of a call without inputs give."""
        if getattr(self.parameters, "infer_range", False) and self.parameters.stop is None:
            return (None,)
        if isinstance(getattr(self.parameters, "shape", None), tuple):
            return partial_shape(self.parameters.shape, np_shape or self.operator.is_numpy)
        return output_specs(self, ())[0].shape

    def is_open(self, np_shape: bool) -> bool:
        return not is_complete(self.stated_shape(np_shape)) or getattr(self.parameters, "dtype", True) is None

    def closed(self, shape: PartialShape, dtype: DType) -> OperatorCall:
        """Return the call without inputs that makes a result of this type and, if it is complete, of this shape."""
        parameters, given = self.parameters, dict(self._given)
        if getattr(parameters, "dtype", True) is None:
            given["dtype"] = dtype
        if shape is not None and is_complete(shape):
            if hasattr(parameters, "shape"):
                given["shape"] = shape
            elif getattr(parameters, "infer_range", False) and parameters.stop is None:
                steps = (shape[0] or 0) // parameters.repeat
                given.update(stop=parameters.start + parameters.step * (steps - 0.5), infer_range=False)
        return OperatorCall(self.operator, given, 0)

    def spread_types(self, dtypes: Sequence[DType | None]) -> Sequence[DType | None]:
        return _spread_types(self, tuple(dtypes))

    def weight_shapes(self, first: Shape) -> list[Shape | None]:
        """Return the shapes of the inputs that the operator's rule derives from that of the first."""
        try:
            named = self.operator.shapes(self.parameters, first) if self.operator.shapes else {}
        except IndexError:
            raise ShapeError(f"{self.op}: an input of shape {first} has too few axes") from None
        return [named.get(name) for name in self.input_names]

    @cached_property
    def names(self) -> list[str]:
        return [*self.input_names, *self.output_names]


@lru_cache(4096)
def output_specs(call: Call, specs: tuple[Spec, ...]) -> list[Spec]:
    """Return the specs of the outputs of a static call."""
    return [output.spec for output in call.build([core.placeholder(*spec) for spec in specs], False)[0]]


@lru_cache(1024)
def _spread_types(call: OperatorCall, known: tuple[DType | None, ...]) -> list[DType | None]:
    """Everything has the first input's type, but for what the `dtypes` rule and a `dtype` parameter say."""
    count, rule = len(call.input_names), call.operator.dtypes
    stated = getattr(call.parameters, "dtype", None)

    def given(first: DType) -> list[DType]:
        named = rule(call.parameters, first) if rule else {}
        output = first if stated is None else stated
        return [named.get(name, first if position < count else output) for position, name in enumerate(call.names)]

    if count and known[0] is not None:
        if call.same_shape and call.static and all(dtype is not None for dtype in known[:count]):
            try:  # these take any shape, so the operator itself can check and answer
                specs = tuple([Spec((1,), dtype) for dtype in known[:count] if dtype is not None])
                return [*known[:count], *(spec.dtype for spec in output_specs(call, specs))]
            except (ValueError, IndexError):
                pass
        return list(given(known[0]))
    # Two trials tell the types that follow the first input from those that are fixed.
    single, double = given(core.float32), given(core.float64)
    for position, dtype in enumerate(known):
        # An integer among the other inputs is more likely an index than a sign of the first one's type.
        if dtype is not None and single[position] != double[position]:
            if position >= count or call.same_shape or core.is_float(dtype):
                return list(given(dtype))
    return [a if a == b else None for a, b in zip(single, double, strict=True)]


CallFactory: TypeAlias = Callable[[Mapping[str, str], Sequence[Any]], Call]

SPECIAL_CALLS: dict[str, CallFactory] = {}
"""Makes the call, from attributes and subgraphs, of each kind of node that is not in the registry of operators."""

_HOMES = {
    "Custom": "custom",
    "_CachedOp": "nested",
    **dict.fromkeys(("_cond", "_foreach", "_while_loop"), "control_flow"),
}


def is_known(op: str) -> bool:
    """Say whether nodes of this kind can be made, if need be by an installed extension."""
    if op in _HOMES or op in SPECIAL_CALLS or ops.find(op) is not None:
        return True
    import_module("remx.library").load_installed()
    return op in SPECIAL_CALLS or ops.find(op) is not None


def is_annotation(key: str) -> bool:
    """Say whether an attribute is a note on a node, and not a parameter of its operator."""
    return key.startswith("__") and key.endswith("__")


def parameters_among(attrs: Mapping[str, str]) -> dict[str, str]:
    """Return the attributes that are meant for the operator."""
    return {key: value for key, value in attrs.items() if not key.startswith("__")}


def make_call(op: str, attrs: Mapping[str, str], input_count: int, subgraphs: Sequence[Any] = ()) -> Call:
    """Return the call of a node to which `input_count` inputs are given. It may name more."""
    if op in _HOMES:
        import_module(f"remx.symbol.{_HOMES[op]}")
    if op in SPECIAL_CALLS:
        return SPECIAL_CALLS[op](attrs, subgraphs)
    given = parameters_among(attrs)
    if (operator := ops.find(op)) is None:
        raise GraphError(f"there is no operator {op!r}")
    if not subgraphs:
        return _shared_call(operator, tuple(given.items()), input_count)
    if "subgraphs" not in operator.parameters:
        raise DTypeError(f"{op}: takes no subgraphs")
    return OperatorCall(operator, {**given, "subgraphs": tuple(subgraphs)}, input_count)


@lru_cache(2048)
def _shared_call(operator: Operator, given: tuple[tuple[str, str], ...], input_count: int) -> Call:
    return OperatorCall(operator, dict(given), input_count)
