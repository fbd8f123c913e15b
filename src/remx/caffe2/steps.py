"""From the operators of a NetDef to checked steps, which know every blob that they read and write."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from inspect import Parameter
from typing import Any

import numpy as np

from remx.caffe2.definitions import DEFINITIONS, Definition, read_arguments, signature_of
from remx.errors import GraphError, MXNetError, OutOfMemoryError, UnsupportedError, prefixed
from remx.formats.caffe2 import NetDef, OperatorDef


def registered_operators() -> list[str]:
    """Return the types of the operators that remx provides."""
    import_module("remx.caffe2.operators")
    return sorted(DEFINITIONS)


def create_operator(type: str, inputs: Iterable[str] = (), outputs: Iterable[str] = (), **arguments: Any) -> Any:
    """Return an OperatorDef. Each argument's field follows from its Python type."""
    names = [[blobs] if isinstance(blobs, str) else blobs for blobs in (inputs, outputs)]
    op = OperatorDef(type=type, input=names[0], output=names[1])
    for name, value in arguments.items():
        if isinstance(value, NetDef):
            op.arg.add(name=name, n=value)
        elif isinstance(value, str | bytes):
            op.arg.add(name=name, s=value.encode() if isinstance(value, str) else value)
        else:
            array = np.asarray(value)
            single, several, kind = ("f", "floats", float) if array.dtype.kind == "f" else ("i", "ints", int)
            numbers = array.astype(kind).ravel().tolist()
            op.arg.add(name=name, **({several: numbers} if array.ndim else {single: numbers[0]}))
    return op


@contextmanager
def blaming(label: str) -> Iterator[None]:
    """Put `label` in front of the message of an error inside the block."""
    try:
        with prefixed(label):
            yield
    except MXNetError:
        raise
    except MemoryError as error:
        raise OutOfMemoryError(f"{label}: {error}") from error
    except (ValueError, TypeError, IndexError, ArithmeticError) as error:  # NumPy's refusal of what the net asks for
        raise GraphError(f"{label}: its inputs or arguments do not fit: {error}") from error


@dataclass(eq=False)
class Step:
    """One operator of a net, with its arguments read."""

    label: str
    name: str
    type: str
    definition: Definition
    inputs: list[str]
    outputs: list[str]
    arguments: dict[str, Any]
    bodies: dict[str, list[Step]]
    """The arguments that are nets."""
    mirrors: dict[str, str]
    """For each alias that an output written in place shows through, that output."""

    @property
    def reads(self) -> list[str]:
        """The blobs that it may read."""
        return [*self.inputs, *(name for body in self.bodies.values() for name in free_blobs(body))]

    @property
    def writes(self) -> list[str]:
        """The blobs that it may write."""
        nested = (name for body in self.bodies.values() for step in body for name in step.writes)
        return [*self.outputs, *self.mirrors, *nested]

    @property
    def concrete(self) -> list[int]:
        """The positions of the inputs whose values decide shapes."""
        return [position for position in self.definition.concrete(self.arguments) if position < len(self.inputs)]

    @property
    def weights(self) -> list[str]:
        """The inputs that seldom change."""
        broadcast = getattr(self.arguments.get("alignment"), "broadcast", False)
        return self.inputs[1:] if self.definition.weighted or broadcast else []

    def role_of(self, blob: str) -> str:
        """Return what the operator's function calls an input."""
        return dict(zip(self.inputs, signature_of(self.definition.function).parameters, strict=False)).get(blob, "")

    def call(self, inputs: Sequence[Any]) -> dict[str, Any]:
        """Apply the operator's function, and name its results."""
        with blaming(self.label):
            results = self.definition.function(*inputs, **self.arguments)
            results = results if isinstance(results, list) else [results]
            if len(results) < len(self.outputs):
                raise GraphError(f"it names {len(self.outputs)} outputs, but gives {len(results)}")
        named = dict(zip(self.outputs, results, strict=False))
        return named | {alias: named[output] for alias, output in self.mirrors.items()}


def free_blobs(steps: Iterable[Step]) -> dict[str, Step]:
    """Return the blobs that must exist before the steps run, each with the first step that reads it."""
    free: dict[str, Step] = {}
    written: set[str] = set()
    for step in steps:
        free.update({name: step for name in step.reads if name not in written and name not in free})
        written.update(step.writes)
    return free


def all_steps(steps: Iterable[Step]) -> list[Step]:
    """Return the steps, followed by those nested in them."""
    found = list(steps)
    for step in found:
        found.extend(nested for body in step.bodies.values() for nested in body)
    return found


def unknown_types(net: Any) -> list[str]:
    """Return the types of a NetDef's operators, nested ones too, that remx does not provide."""
    ops = list(net.op)
    for op in ops:
        ops.extend(nested for argument in op.arg if argument.HasField("n") for nested in argument.n.op)
    return sorted({op.type for op in ops}.difference(registered_operators()))


def _check_input_count(definition: Definition, count: int) -> None:
    parameters = signature_of(definition.function).parameters.values()
    named = [p for p in parameters if p.kind is Parameter.POSITIONAL_OR_KEYWORD]
    unbounded = any(p.kind is Parameter.VAR_POSITIONAL for p in parameters)
    if count < sum(p.default is Parameter.empty for p in named) or (count > len(named) and not unbounded):
        raise GraphError(f"{count} inputs do not fit its inputs ({', '.join(p.name for p in named)})")


def _step(index: int, op: Any) -> Step:
    name = op.name or ", ".join(op.output[:1])
    label, definition = f"operator {index} ({op.type} {name!r})", DEFINITIONS[op.type]
    inputs = [*op.input, *definition.hidden]
    with blaming(label):
        _check_input_count(definition, len(inputs))
        arguments = read_arguments(definition.function, {each.name: each for each in op.arg}, len(op.output))
        bodies = {key: steps_of(arguments.pop(key)) for key in list(arguments) if isinstance(arguments[key], NetDef)}
    return Step(label, name, op.type, definition, inputs, list(op.output), arguments, bodies, {})


def steps_of(net: Any) -> list[Step]:
    """Check a NetDef's operators, and return them as steps."""
    if unknown := unknown_types(net):
        raise UnsupportedError(f"net {net.name!r} uses operators that remx does not provide: {', '.join(unknown)}")
    steps = [_step(index, op) for index, op in enumerate(net.op)]
    sharing: dict[str, set[str]] = {}  # blobs are never changed in place here, so aliases are written along instead
    for step, op in zip(steps, net.op, strict=True):
        for name in step.outputs:
            if name in step.inputs and not step.bodies:
                step.mirrors.update(dict.fromkeys(sorted(sharing.get(name, set()) - set(step.outputs)), name))
            else:
                sharing.pop(name, set()).discard(name)
        if op.type == "Alias":
            group = sharing.setdefault(step.inputs[0], {step.inputs[0]})
            group.update(step.outputs)
            sharing.update(dict.fromkeys(step.outputs, group))
    return steps
