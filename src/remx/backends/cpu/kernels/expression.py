"""Fused elementwise work as plain data, and its translation into the kernel language."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import log
from typing import Any, Literal, NamedTuple

from remx.backends.cpu import language, vector_math
from remx.backends.cpu.isa import InstructionSet
from remx.backends.cpu.kernels.special import gammaln
from remx.backends.cpu.language import Arguments, Index, Value, constant, lanewise, select, type_of
from remx.backends.cpu.native import Layout, View
from remx.backends.cpu.steps import Argument
from remx.core import DType, Shape, Tensor, known_value
from remx.core.elementwise import Cast, Elementwise
from remx.core.tensor import Node


class Instruction(NamedTuple):
    """One value of an expression. `arguments` are positions of earlier ones; for "operand", the operand's number."""

    name: str
    dtype: str
    arguments: tuple[int, ...] = ()


def _sign(x: Value) -> Value:
    return select(x > 0, 1, select(x < 0, -1, abs(x)))


def _round_half_away(x: Value) -> Value:
    whole = lanewise("trunc", x)
    return select(abs(x - whole) >= 0.5, whole + _sign(x), whole)


def _divide(a: Value, b: Value) -> Value:
    """Integers round toward zero. The two divisors that can trap give what NumPy gives."""
    if a.type.kind == "f":
        return a / b
    negates = b == (-1 if a.type.kind == "i" else 0)
    safe = select((b == 0) | negates, 1, b)
    # Below 2 ** 53 a float64 quotient is near enough, and unlike the exact one it vectorises.
    quotient = language.Variable((a.cast(language.float64) / safe.cast(language.float64)).cast(a.type))
    if a.type.bits > 32:
        with language.when(language.reduce_lanes("any", abs(a.cast(language.float64)) >= 2.0**53)):
            quotient.value = a // safe
    return select(b == 0, 0, select(negates, -a, quotient.value))


def _fmod(a: Value, b: Value) -> Value:
    return vector_math.fmod(a, b) if a.type.kind == "f" else select(b == 0, 0, a - _divide(a, b) * b)


def _mod(a: Value, b: Value) -> Value:
    rest = _fmod(a, b)
    rest = select((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)
    return lanewise("copysign", rest, b) if a.type.kind == "f" else rest


def _lcm(a: Value, b: Value) -> Value:
    divisor, rest = language.Variable(a), language.Variable(b)
    with language.while_loop(lambda: language.reduce_lanes("any", rest.value != 0)):
        divisor.value, rest.value = select(rest.value == 0, divisor.value, rest.value), _fmod(divisor.value, rest.value)
    return abs(_divide(a, divisor.value)) * abs(b)


class _Form(NamedTuple):
    write: Callable[..., Value]
    kinds: str
    """NumPy's letters for the operands that it takes, and "h" for floats of at most 32 bits."""
    cost: int = 1
    """Roughly, in instructions."""


_FORMS = {
    "negative": _Form(Value.__neg__, "fiu"),
    "absolute": _Form(abs, "fiu"),
    "sign": _Form(_sign, "fi", 3),
    "relu": _Form(lambda x: language.maximum(x, 0), "fiu"),
    "floor": _Form(lambda x: lanewise("floor", x), "f"),
    "ceil": _Form(lambda x: lanewise("ceil", x), "f"),
    "trunc": _Form(lambda x: lanewise("trunc", x), "f"),
    "round_half_even": _Form(lambda x: lanewise("rint", x), "f"),
    "round_half_away": _Form(_round_half_away, "f", 8),
    "sqrt": _Form(language.sqrt, "f", 8),
    "exp": _Form(vector_math.exp, "h", 12),
    "expm1": _Form(vector_math.expm1, "h", 16),
    "log": _Form(vector_math.log, "h", 24),
    "log2": _Form(lambda x: (vector_math.log(x).cast(language.float64) * (1 / log(2))).cast(x.type), "h", 28),
    "log10": _Form(lambda x: (vector_math.log(x).cast(language.float64) * (1 / log(10))).cast(x.type), "h", 28),
    "log1p": _Form(vector_math.log1p, "h", 32),
    "sigmoid": _Form(vector_math.sigmoid, "h", 20),
    "softplus": _Form(vector_math.softplus, "h", 24),
    "sin": _Form(vector_math.sin, "h", 32),
    "cos": _Form(vector_math.cos, "h", 32),
    "tanh": _Form(vector_math.tanh, "h", 20),
    "erf": _Form(vector_math.erf, "h", 24),
    "erfinv": _Form(vector_math.erfinv, "h", 56),
    "gammaln": _Form(gammaln, "h", 64),
    "add": _Form(Value.__add__, "fiu"),
    "subtract": _Form(Value.__sub__, "fiu"),
    "multiply": _Form(Value.__mul__, "fiu"),
    "divide": _Form(_divide, "fiu", 6),
    "power": _Form(vector_math.pow, "h", 80),
    "hypot": _Form(vector_math.hypot, "h", 40),
    "fmod": _Form(_fmod, "hiu", 32),
    "mod": _Form(_mod, "hiu", 40),
    "lcm": _Form(_lcm, "iu", 200),
    "maximum": _Form(language.maximum, "fiu", 2),
    "minimum": _Form(language.minimum, "fiu", 2),
    "at_least": _Form(lambda x, bound: select(x < bound, bound, x), "fiu"),
    "at_most": _Form(lambda x, bound: select(x > bound, bound, x), "fiu"),
    "copysign": _Form(lambda a, b: lanewise("copysign", a, b), "f"),
    "equal": _Form(Value.__eq__, "fiub"),
    "not_equal": _Form(Value.__ne__, "fiub"),
    "less": _Form(Value.__lt__, "fiub"),
    "less_equal": _Form(Value.__le__, "fiub"),
    "select": _Form(select, "fiub"),
    "bitwise_not": _Form(Value.__invert__, "iub"),
    "bitwise_and": _Form(Value.__and__, "iub"),
    "bitwise_or": _Form(lambda a, b: a | b, "iub"),
    "bitwise_xor": _Form(Value.__xor__, "iub"),
    "shift_right": _Form(lambda x, by: select(by < x.type.bits, x >> by, 0), "u"),
}
_BY_A_NUMBER = {"maximum": "at_least", "minimum": "at_most"}
"""The quicker forms for a second operand that is known not to be NaN."""


def has_type(dtype: DType, isa: InstructionSet) -> bool:
    """Say whether kernels can hold elements of `dtype`."""
    return dtype.kind in "fiub" and (dtype.char != "e" or isa.name != "baseline")


def is_expressible(node: Node, isa: InstructionSet) -> bool:
    """Say whether `node` is elementwise work that has a generated form."""
    primitive = node.primitive
    if not isinstance(primitive, Elementwise | Cast) or not node.outputs[0].size:
        return False
    dtype = node.inputs[-1].dtype
    if not has_type(dtype, isa):
        return False
    if isinstance(primitive, Cast):  # no processor but the newest narrows float64 to float16 in one step
        return has_type(primitive.dtype, isa) and (primitive.dtype.char != "e" or dtype.itemsize <= 4)
    kinds = _FORMS[primitive.name].kinds if primitive.name in _FORMS else ""
    return dtype.kind in kinds or ("h" in kinds and dtype.char in "ef")


def cost_of(name: str) -> int:
    """Return about how many machine instructions an instruction takes."""
    return _FORMS[name].cost if name in _FORMS else 1


class ExpressionBuilder:
    """Collects instructions, each once."""

    def __init__(self) -> None:
        self._positions: dict[Instruction, int] = {}

    @property
    def instructions(self) -> tuple[Instruction, ...]:
        """All that were added, in order."""
        return tuple(self._positions)

    def add(self, name: str, dtype: DType, *arguments: int) -> int:
        """Return the position of an instruction."""
        return self._positions.setdefault(Instruction(name, dtype.char, arguments), len(self._positions))

    def add_node(self, node: Node, position_of: Callable[[Tensor], int]) -> int:
        """Add an expressible node. Of constants only zero is baked in, so that others need no new code."""
        name = node.primitive.name if isinstance(node.primitive, Elementwise) else "cast"
        numbers = [_number(tensor) for tensor in node.inputs]
        if name in _BY_A_NUMBER and numbers[1] is not None and numbers[1] == numbers[1]:
            name = _BY_A_NUMBER[name]
        arguments = [
            self.add("zero", tensor.dtype) if number is not None and not any(number.tobytes()) else position_of(tensor)
            for tensor, number in zip(node.inputs, numbers, strict=True)
        ]
        return self.add(name, node.outputs[0].dtype, *arguments)


def _number(tensor: Tensor) -> Any:
    return None if tensor.shape else known_value(tensor)


def write(instruction: Instruction, arguments: Sequence[Value]) -> Value:
    """Write the code of an elementwise instruction. Half floats are computed in float32."""
    result = type_of(instruction.dtype)
    if instruction.name == "zero":
        return constant(0, result)
    wide = [x.cast(language.float32) if x.type.element == language.float16 else x for x in arguments]
    if instruction.name != "cast":
        lanes = max(x.type.lanes for x in wide)
        value = _FORMS[instruction.name].write(*[language.as_value(x, x.type.vector(lanes)) for x in wide])
    elif wide[0].type.kind == "f" and result.kind in "iu" and result.bits == 8:
        value = wide[0].cast(language.int32, saturate=False)
    elif wide[0].type.kind == "f" and result.kind in "iu" and result != language.uint64:
        value = wide[0].cast(language.int32 if result.bits < 32 or result == language.int32 else language.int64)
    elif result == language.float16:
        value = wide[0].cast(language.float32)
    else:
        value = wide[0]
    return value.cast(result)


Extent = Literal["scalar", "column", "row", "full", "image"]
"""What an operand of an epilogue varies with: nothing, the last axis, the other axes, or all. A prologue's may
also vary with the first axis and the last, as a scale for each channel of each image does."""

BoundEpilogue = Callable[[Value, Index, Index, Value | None], Value]


def extent_of(operand: Shape, result: Shape, by_image: bool = False) -> Extent | None:
    """Classify an operand that broadcasts to `result`, or return None if an epilogue cannot address it."""
    if all(extent == 1 for extent in operand[:-1]):
        return "scalar" if not operand or operand[-1] == 1 else "column"
    if (1,) * (len(result) - len(operand)) + operand[:-1] != result[:-1]:
        return "image" if by_image and operand == (result[0], *[1] * (len(result) - 2), result[-1]) else None
    return "full" if operand[-1] == result[-1] else "row"


@dataclass(frozen=True)
class Epilogue:
    """Elementwise work on a float32 matrix of (rows, last axis). Operand 0 is that matrix; the last value results."""

    instructions: tuple[Instruction, ...]
    extents: tuple[Extent, ...]
    """Of the operands after the first."""

    @property
    def dtype(self) -> str:
        """The type of the result."""
        return self.instructions[-1].dtype

    @property
    def is_by_column(self) -> bool:
        """Whether it treats all rows alike."""
        return set(self.extents) <= {"scalar", "column"}

    def layout(self, position: int) -> Layout:
        """Return the layout that one of the operands after the first must have."""
        return Layout.ROWS if self.extents[position] == "full" else Layout.DENSE

    def arguments(self, views: Sequence[View], rows: int = 0) -> tuple[Argument, ...]:
        """Return a step's words for the operands after the first. One that varies by image needs the `rows`."""
        words: list[Argument] = []
        for view, extent in zip(views, self.extents, strict=True):
            if extent == "image":
                words += view.address, view.shape[-1], rows // view.shape[0]
            else:
                words += (view.address, view.row_stride) if extent == "full" else (view.address,)
        return tuple(words)

    def bind(self, arguments: Arguments) -> BoundEpilogue:
        """Read those words. The result maps ``(vector, row, first column, mask or None)`` to the vector to store."""
        types = {each.arguments[0]: type_of(each.dtype) for each in self.instructions if each.name == "operand"}
        operands = [
            (
                extent,
                arguments.pointer(types[number]),
                arguments.integer() if extent in ("full", "image") else 0,
                arguments.integer() if extent == "image" else None,
            )
            for number, extent in enumerate(self.extents, 1)
        ]

        def apply(vector: Value, row: Index, column: Index, mask: Value | None) -> Value:
            def load(number: int) -> Value:
                if number == 0:
                    return vector
                extent, pointer, stride, rows_per_image = operands[number - 1]
                if extent in ("scalar", "row"):
                    return pointer[row if extent == "row" else 0]
                own = row if rows_per_image is None else row // rows_per_image
                return (pointer + own * stride + column).load(vector.type.lanes, mask)

            values: list[Value] = []
            for each in self.instructions:
                is_operand = each.name == "operand"
                values.append(load(*each.arguments) if is_operand else write(each, [values[i] for i in each.arguments]))
            return values[-1]

        return apply
