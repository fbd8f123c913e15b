"""Nodes for operators written in Python."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from remx import util
from remx.context import current_context
from remx.core import DType, as_dtype
from remx.errors import DTypeError, MXNetError
from remx.symbol import composition
from remx.symbol.calls import SPECIAL_CALLS, Call, Memory, make_call, parameters_among
from remx.symbol.graph import PartialShape, is_complete, partial_shape, public_shape
from remx.symbol.symbol import Symbol

if TYPE_CHECKING:
    from remx.ndarray.custom import CustomOperator


class CustomCall(Call):
    """A call of an operator that describes itself through a `CustomOpProp`."""

    def __init__(self, op: str, operator: CustomOperator) -> None:
        self.op, self._operator = op, operator
        self._count = len(operator.arguments)
        self.input_names, self.output_names = [*operator.arguments, *operator.states], operator.outputs
        self.state = range(self._count, len(self.input_names))

    def spread_types(self, dtypes: Sequence[DType | None]) -> Sequence[DType | None]:
        given = dtypes[: self._count]
        if given and given[0] is None:
            return dtypes
        answer = self._operator.ask("infer_type", [as_dtype(given[0] if t is None else t).type for t in given])
        return [None if dtype is None else as_dtype(dtype) for dtype in answer]

    def derive_shapes(self, shapes: Sequence[PartialShape], dtypes: Sequence[DType]) -> Sequence[PartialShape]:
        given, np_shape = shapes[: self._count], util.is_np_shape()
        if given and not is_complete(given[0]):
            return shapes
        try:
            answer = self._operator.ask("infer_shape", [list(public_shape(shape, np_shape) or ()) for shape in given])
        except MXNetError:
            if all(map(is_complete, given)):
                raise
            return shapes  # it needs a shape that is not known yet
        # An empty list may be an unknown shape handed back.
        return [partial_shape(shape, np_shape and all(map(is_complete, given))) for shape in answer]

    def run(self, inputs: Sequence[Any], kind: type[Any], memory: Memory) -> Sequence[Any]:
        return self._operator(inputs, kind, current_context(), memory.kept)


def _registered_call(attrs: Mapping[str, str], subgraphs: Sequence[Any]) -> CustomCall:
    from remx.ndarray.custom import registered_operator  # a `Model` needs no arrays

    return CustomCall("Custom", registered_operator(parameters_among(attrs)))


SPECIAL_CALLS["Custom"] = _registered_call


def Custom(*data: Symbol, name: str | None = None, attr: Mapping[str, str] | None = None, **kwargs: Any) -> Symbol:
    """Apply the operator that was registered as `op_type`. Other keywords are its inputs by name, or its parameters."""
    return apply_special("Custom", data, name, attr, kwargs)


def apply_special(
    op: str, data: Sequence[Symbol], name: str | None, attr: Mapping[str, str] | None, kwargs: dict[str, Any]
) -> Symbol:
    """Apply one of the `SPECIAL_CALLS` to symbols. `kwargs` are its inputs by name, or its parameters."""
    if not all(isinstance(symbol, Symbol) for symbol in data):
        raise DTypeError(f"{op}: its inputs must be symbols, and its parameters must be given by name")
    named = {key: kwargs.pop(key)._single(op) for key in list(kwargs) if isinstance(kwargs[key], Symbol)}
    attrs = composition.attributes(attr, {key: "None" if value is None else value for key, value in kwargs.items()})
    leading = [symbol._single(op) for symbol in data]
    call = make_call(op, attrs, len(leading))
    kind = type(data[0]) if data else Symbol
    return kind(composition.connected(call, composition.new_name(name, op.lower()), attrs, leading, named).outputs)
