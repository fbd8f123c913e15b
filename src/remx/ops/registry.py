"""The `operator` decorator: one typed function over tensors becomes an array function, a symbol and a file's node.

The function's positional parameters are the operator's inputs and its keyword-only ones are its parameters, parsed by
their annotations. A keyword named ``is_train`` is not a parameter: it receives the mode of the call. Nor is
one named ``found``, which receives what the operator's `survey` returns.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import Parameter, signature
from itertools import product
from types import NoneType, SimpleNamespace
from typing import Any, NamedTuple, TypeAlias, TypeVar, get_args, get_type_hints

from remx.core import Buffer, DType, Shape, Tensor, constant, known_value
from remx.errors import DTypeError, ParameterError, ShapeError, prefixed
from remx.lazy import cached_property
from remx.ops.parameters import describe, parser_for

Parameters: TypeAlias = SimpleNamespace
"""The parsed parameters of one use of an operator, defaults included."""

_COUNTS = frozenset({"num_weights", "num_arrays", "num_outputs", "num_tensors"})
_IGNORED = frozenset(
    {"ctx", "cudnn_off", "cudnn_tune", "workspace", "num_args", "ctx_group", "lr_mult", "wd_mult", "force_mirroring"}
)
"""Hints that old programs and files pass and that change no result."""


def numbered_outputs(count: int) -> list[str]:
    """Return the names of outputs that have none of their own."""
    return ["output"] if count == 1 else [f"output{index}" for index in range(count)]


def value_of(x: Tensor) -> Buffer:
    """Return the values of an input that its operator declares `concrete`."""
    value = known_value(x)
    if value is None:
        raise ShapeError("the shape of the result depends on values that are not known yet")
    return value


class Result(NamedTuple):
    """What an operator returns if it also changes some of its inputs."""

    outputs: Tensor | Sequence[Tensor]
    updates: Mapping[Tensor, Tensor]
    """The new value of each changed input."""


@dataclass(eq=False)
class Operator:
    """A definition, with the few facts that cannot be derived from it. Rules take the parsed parameters first."""

    name: str
    function: Callable[..., Tensor | Sequence[Tensor] | Result]
    aliases: tuple[str, ...] = ()
    optional: Mapping[str, Callable[[Parameters], bool]] = field(default_factory=dict)
    """When each input that defaults to None is present. One without a rule is present if it is given."""
    outputs: Callable[[Parameters], int | Sequence[str]] = lambda _: 1
    """The number of outputs, or their names. For a variadic operator, ``num_args`` is among the parameters."""
    state: tuple[str, ...] = ()
    """The inputs that are auxiliary states."""
    initial: Mapping[str, str] = field(default_factory=dict)
    """The initializer, such as ``"one"``, of inputs for which a symbol creates a variable."""
    shapes: Callable[[Parameters, Shape], Mapping[str, Shape]] | None = None
    """The shapes of other inputs, such as weights and labels, from that of the first."""
    dtypes: Callable[[Parameters, DType], Mapping[str, DType]] | None = None
    """Types that differ from the first input's, by input or output name. A `dtype` parameter is the output's."""
    same_shape: bool = False
    """All inputs and outputs have one shape, so any of them tells the rest."""
    reverse: Callable[[Parameters, Sequence[Any], Shape], Sequence[Shape | None]] | None = None
    """The inputs' shapes from the first output's and from what is known of them, with None for what is not. It is
    needed only where trying the function on other extents cannot tell."""
    partial: Callable[[Parameters, Any], Any] | None = None
    """The first output's shape, or None, from that of a first input with unknown extents. It is needed only where MXNet
    reports less than trying the function tells."""
    concrete: tuple[str, ...] = ()
    """Inputs whose values decide the output's shape. They arrive as constants, for `core.known_value` to read."""
    survey: Callable[[Parameters, Buffer], Sequence[Buffer]] | None = None
    """All that it takes from the values of its one concrete input, as new arrays. The function then depends on their
    shapes alone, so that an eager call with other values may need no new trace."""
    packs_weight: bool = False
    """Whether much of a call's time goes into rearranging the second input, which is worth keeping."""
    operands: tuple[str, ...] = ()
    """Numbers that tend to change from call to call. So that a new value needs no new trace, an eager call may pass
    each as a tensor without axes, of the first input's type."""
    literals: frozenset[float] = frozenset()
    """Values of the `operands` that stay constants, because they allow faster code."""
    sparse_when: Callable[[Parameters], bool] | None = None
    """Whether a call needs the sparse dispatcher though all its inputs are dense."""

    @property
    def is_numpy(self) -> bool:
        """Whether this follows NumPy's conventions: scalars have no axes and results are `mx.np` arrays."""
        return self.name.startswith(("_np_", "_npi_", "_npx_"))

    @cached_property
    def _signature(self) -> list[Parameter]:
        return list(signature(self.function).parameters.values())

    @cached_property
    def inputs(self) -> list[Parameter]:
        """The named inputs."""
        return [p for p in self._signature if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]

    @cached_property
    def variadic(self) -> str | None:
        """The name for the inputs after the named ones, if it takes any number."""
        return next((p.name for p in self._signature if p.kind is p.VAR_POSITIONAL), None)

    @property
    def counts_inputs(self) -> bool:
        """Whether MXNet's loader needs the number of inputs as ``num_args``, having it under no other name."""
        return bool(self.variadic) and _COUNTS.isdisjoint(self.parameters)

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """The parameters, in the order in which they may follow the inputs positionally."""
        return {p.name: p for p in self._signature if p.kind is p.KEYWORD_ONLY and p.name not in ("is_train", "found")}

    @cached_property
    def positional_names(self) -> list[str]:
        """The named inputs, then the parameters."""
        return [*(each.name for each in self.inputs), *self.parameters]

    @cached_property
    def uses_mode(self) -> bool:
        """Whether training changes what it computes."""
        return any(p.name == "is_train" for p in self._signature)

    @cached_property
    def _open_ended(self) -> bool:
        return any(p.kind is p.VAR_KEYWORD for p in self._signature)

    @cached_property
    def _annotations(self) -> dict[str, Any]:
        return get_type_hints(self.function)

    def heeds_none(self, name: str) -> bool:
        """Say whether None is a value of the named parameter, other than its default: ``axis=None`` in `sort`."""
        if name not in self.parameters or self.parameters[name].default is None:
            return False
        return NoneType in get_args(self._annotations[name])

    def parse(self, given: Mapping[str, Any]) -> Parameters:
        """Check Python values or attribute strings, and add the defaults. None is the default, unless heeded."""
        values = {name: parameter.default for name, parameter in self.parameters.items()}
        for name, value in given.items():
            if name in values:
                if value is not None or self.heeds_none(name):
                    values[name] = self._parse_one(name, value)
            elif name not in _IGNORED and not name.startswith("__"):
                if self._open_ended:
                    values[name] = value
                elif self.parameters:  # MXNet lets anything by where there are none, and programs rely on it
                    known = ", ".join(self.parameters)
                    raise ParameterError(f"{self.name}: there is no parameter {name!r}; its parameters are: {known}")
        if missing := [name for name, value in values.items() if value is Parameter.empty]:
            raise ParameterError(f"{self.name}: the parameter {missing[0]!r} is required")
        return Parameters(**values)

    def _parse_one(self, name: str, value: Any) -> Any:
        annotation = self._annotations[name]
        try:
            return parser_for(annotation)(value)
        except (ValueError, TypeError, KeyError, OverflowError):
            if isinstance(value, str) and value == "None":
                return self.parameters[name].default
            raise ParameterError(f"{self.name}: {name} must be {describe(annotation)}, not {value!r:.200}") from None

    def input_names(self, parameters: Parameters, given: int = 0) -> list[str]:
        """Return the names of the inputs that these parameters call for, in a call that passes `given` inputs."""
        names: list[str] = []
        for each in self.inputs:
            rule = self.optional.get(each.name)
            if rule(parameters) if rule else each.default is not None or len(names) < given:
                names.append(each.name)
        return names + [f"arg{index}" for index in range(given - len(names)) if self.variadic]

    def output_names(self, parameters: Parameters, input_count: int = 0) -> list[str]:
        """Return the names of the outputs."""
        outputs = self.outputs(Parameters(**{"num_args": input_count, **vars(parameters)}))
        return numbered_outputs(outputs) if isinstance(outputs, int) else list(outputs)

    def findings(self, parameters: Parameters, values: Buffer) -> Sequence[Buffer]:
        """Return what the `survey` finds."""
        assert self.survey
        with prefixed(self.name):
            return self.survey(parameters, values)

    def apply(
        self, inputs: Sequence[Tensor], parameters: Parameters, is_train: bool = False, found: Sequence[Tensor] = ()
    ) -> tuple[list[Tensor], Mapping[Tensor, Tensor]]:
        """Build the operator on tensors. Return its outputs, and the new values of the inputs that it changes."""
        names = self.input_names(parameters, len(inputs))
        if len(names) != len(inputs):
            raise DTypeError(f"{self.name}: takes {len(names)} inputs ({', '.join(names)}), but got {len(inputs)}")
        remaining = iter(inputs)
        arguments = [next(remaining) if each.name in names else None for each in self.inputs]
        mode: dict[str, Any] = {"is_train": is_train} if self.uses_mode else {}
        if self.survey:
            surveyed = inputs[names.index(self.concrete[0])]
            mode["found"] = found or [*map(constant, self.findings(parameters, value_of(surveyed)))]
        with prefixed(self.name):
            result = self.function(*arguments, *remaining, **vars(parameters), **mode)
        outputs, updates = result if isinstance(result, Result) else (result, {})
        return [outputs] if isinstance(outputs, Tensor) else list(outputs), updates


OPERATORS: dict[str, Operator] = {}
"""Every operator defined so far, under its name and each alias."""

listeners: list[Callable[[str], None]] = []
"""Told each name as it is registered, so that operators defined late reach the namespaces."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


def operator(name: str, *aliases: str, **facts: Any) -> Callable[[_Function], _Function]:
    """Register a function as an operator. `facts` are fields of `Operator`. The function stays callable on tensors."""

    def register(function: _Function) -> _Function:
        OPERATORS.update(dict.fromkeys((name, *aliases), Operator(name, function, aliases, **facts)))
        for listener, each in product(listeners, (name, *aliases)):
            listener(each)
        return function

    return register
