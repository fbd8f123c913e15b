"""Values of the kernel language, and the arithmetic on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Literal, TypeAlias

from remx.backends.cpu.language.types import Number, Type, boolean, float32, int32, int64
from remx.backends.cpu.language.writer import writer

_Method: TypeAlias = Callable[["Value", "Operand"], "Value"]


def _opcode(type_: Type, floating: str | None, signed: str | None, unsigned: str | None) -> str:
    opcode = floating if type_.kind == "f" else signed if type_.kind == "i" else unsigned
    if opcode is None:
        raise TypeError(f"{floating or signed} does not apply to {type_}")
    return opcode


def _operator(floating: str | None, signed: str | None, unsigned: str | None) -> tuple[_Method, _Method]:
    """The method and the reflected method of a binary operator, given its instruction for each kind of element."""

    def apply(left: Operand, right: Operand) -> Value:
        a, b = unify(left, right)
        return Value.of(a.type, f"{_opcode(a.type, floating, signed, unsigned)} {a}, {b.name}")

    return apply, lambda right, left: apply(left, right)


def _comparison(floating: str, signed: str, unsigned: str) -> _Method:
    def compare(left: Operand, right: Operand) -> Value:
        a, b = unify(left, right)
        opcode = _opcode(a.type, f"fcmp {floating}", f"icmp {signed}", f"icmp {unsigned}")
        return Value.of(boolean.vector(a.type.lanes), f"{opcode} {a}, {b.name}")

    return compare


class Value:
    """A scalar or a vector that exists when the kernel runs.

    Operands must have one element type; a Python number takes the type of the other operand, and a scalar is
    repeated to match a vector. Floats follow IEEE 754. Integers wrap, and ``//`` and ``%`` round toward zero.
    """

    __slots__ = ("name", "type")

    def __init__(self, type_: Type, name: str) -> None:
        self.type = type_
        self.name = name

    @staticmethod
    def of(type_: Type, instruction: str) -> Value:
        """The result of an LLVM instruction."""
        return Value(type_, writer().compute(instruction))

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is not known while the kernel is written; use when() or select()")

    __add__, __radd__ = _operator("fadd", "add", "add")
    __sub__, __rsub__ = _operator("fsub", "sub", "sub")
    __mul__, __rmul__ = _operator("fmul", "mul", "mul")
    __truediv__, __rtruediv__ = _operator("fdiv", None, None)
    __floordiv__, __rfloordiv__ = _operator(None, "sdiv", "udiv")
    __mod__, __rmod__ = _operator("frem", "srem", "urem")
    __and__, __rand__ = _operator(None, "and", "and")
    __or__, __ror__ = _operator(None, "or", "or")
    __xor__, __rxor__ = _operator(None, "xor", "xor")
    __lshift__, __rlshift__ = _operator(None, "shl", "shl")
    __rshift__, __rrshift__ = _operator(None, "ashr", "lshr")
    __lt__ = _comparison("olt", "slt", "ult")
    __le__ = _comparison("ole", "sle", "ule")
    __gt__ = _comparison("ogt", "sgt", "ugt")
    __ge__ = _comparison("oge", "sge", "uge")

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return _comparison("oeq", "eq", "eq")(self, other)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return _comparison("une", "ne", "ne")(self, other)

    def __neg__(self) -> Value:
        return Value.of(self.type, f"fneg {self}") if self.type.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return lanewise("fabs", self) if self.type.kind == "f" else select(self < 0, -self, self)

    def lane(self, index: Index) -> Value:
        """One element of a vector."""
        return Value.of(self.type.element, f"extractelement {self}, {as_value(index)}")

    def with_lane(self, index: Index, element: Operand) -> Value:
        """This vector with one element replaced."""
        return Value.of(self.type, f"insertelement {self}, {as_value(element, self.type.element)}, {as_value(index)}")

    def cast(self, element: Type, saturate: bool = True) -> Value:
        """The same numbers with another element type. Floats become integers by truncation.

        Those out of range `saturate`, which takes several instructions, or else give any integer.
        """
        source, result = self.type, element.vector(self.type.lanes)
        if source == result:
            return self
        if result.kind == "b":
            return self != 0
        if source.kind == "f" and result.kind != "f":
            name = "fptosi" if result.kind == "i" else "fptoui"
            if not saturate:
                return Value.of(result, f"freeze {Value.of(result, f'{name} {self} to {result}')}")
            if source.lanes > 1 and source.bits >= 32:  # on x86, LLVM's saturating form takes the lanes one by one
                limit = 1 << (result.bits - (result.kind == "i"))
                low = -limit if result.kind == "i" else 0
                held = maximum(select(self == self, self, 0), float(low))
                return select(self >= float(limit), limit - 1, Value.of(result, f"{name} {held} to {result}"))
            return intrinsic(f"llvm.{name}.sat.{result.mangled}.{source.mangled}", result, self)
        if source.kind != "f" and result.kind == "f":
            opcode = "sitofp" if source.kind == "i" else "uitofp"
        elif result.bits > source.bits:
            opcode = _opcode(source, "fpext", "sext", "zext")
        elif result.bits < source.bits:
            opcode = _opcode(source, "fptrunc", "trunc", "trunc")
        else:
            return Value(result, self.name)
        return Value.of(result, f"{opcode} {self} to {result}")

    def bitcast(self, element: Type) -> Value:
        """The same bits, read as however many elements of another type they make."""
        result = element.vector(self.type.bits * self.type.lanes // element.bits)
        return Value.of(result, f"bitcast {self} to {result}")


Operand: TypeAlias = Value | int | float
Index: TypeAlias = Value | int


def constant(number: Number | Sequence[Number], type_: Type) -> Value:
    """A value of `type_` with a number in every lane, or a vector of the given numbers."""
    if not isinstance(number, Sequence):
        return Value(type_, type_.literal(number))
    lanes = [constant(each, type_.element) for each in number]
    return Value(type_.vector(len(lanes)), f"<{', '.join(map(str, lanes))}>") if len(lanes) > 1 else lanes[0]


def as_value(operand: Operand, type_: Type | None = None) -> Value:
    """`operand` as a value of `type_`. Without one, Python's numbers become boolean, int64 and float32."""
    if not isinstance(operand, Value):
        natural = boolean if isinstance(operand, bool) else float32 if isinstance(operand, float) else int64
        return constant(operand, type_ or natural)
    if type_ is None or operand.type == type_:
        return operand
    if operand.type != type_.element:
        raise TypeError(f"expected {type_!r} but got {operand.type!r}; cast it first")
    return splat(operand, type_.lanes)


def unify(*operands: Operand) -> list[Value]:
    """The operands as values of one type: that of the widest value among them."""
    types = [operand.type for operand in operands if isinstance(operand, Value)] or [as_value(operands[0]).type]
    widest = max(types, key=lambda type_: type_.lanes)
    return [as_value(operand, widest) for operand in operands]


def splat(scalar: Operand, lanes: int) -> Value:
    """A vector with `scalar` in every lane."""
    value = as_value(scalar)
    if lanes == 1:
        return value
    vector = Value(value.type.vector(lanes), "poison").with_lane(0, value)
    return Value.of(vector.type, f"shufflevector {vector}, {vector.type} poison, <{lanes} x i32> zeroinitializer")


def shuffle(first: Value, lanes: Sequence[int], second: Value | None = None) -> Value:
    """The chosen lanes of `first` followed by `second`."""
    if len(lanes) == 1:
        return (first if second is None or lanes[0] < first.type.lanes else second).lane(lanes[0] % first.type.lanes)
    other = first if second is None else second
    return Value.of(first.type.vector(len(lanes)), f"shufflevector {first}, {other}, {constant(lanes, int32)}")


def first_lanes(count: Index, lanes: int) -> Value:
    """The mask that is true in the first `count` lanes. `count` may be negative, or more than `lanes`."""
    return constant(range(lanes), int32) < maximum(minimum(count, lanes), 0).cast(int32)


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    """Lane by lane, one of two values."""
    a, b = unify(if_true, if_false)
    type_ = a.type.vector(max(a.type.lanes, condition.type.lanes))
    return Value.of(type_, f"select {condition}, {as_value(a, type_)}, {as_value(b, type_)}")


def intrinsic(name: str, result: Type | None, *arguments: object) -> Value:
    """Call an LLVM intrinsic, or a function of the process, by its full name. `result` is None for ``void``."""
    spelled = [str(argument) for argument in arguments]
    types = (text[: text.index(">") + 1] if text[0] == "<" else text.split()[0] for text in spelled)
    writer().declarations[name] = f"declare {result or 'void'} @{name}({', '.join(types)})"
    return invoke(f"@{name}", result, spelled)


def invoke(callee: str, result: Type | None, arguments: Sequence[object], attributes: str = "") -> Value:
    """Write a call instruction. The value of one that returns nothing must not be used."""
    instruction = f"call {result or 'void'} {callee}({', '.join(map(str, arguments))}){attributes}"
    if result is not None:
        return Value.of(result, instruction)
    writer().do(instruction)
    return Value(boolean, "poison")


def lanewise(name: str, *operands: Operand) -> Value:
    """Call an LLVM intrinsic whose operands and result have one type, such as ``sqrt``, ``floor`` or ``copysign``."""
    values = unify(*operands)
    return intrinsic(f"llvm.{name}.{values[0].type.mangled}", values[0].type, *values)


def fma(a: Operand, b: Operand, addend: Operand) -> Value:
    """``a * b + addend`` in floats, rounded once on every processor that has the instruction."""
    return lanewise("fmuladd", a, b, addend)


def accumulate(a: Value, b: Value, total: Value) -> Value:
    """`fma` on float32 vectors, into the register of `total`.

    Where `a` or `b` is not needed again, LLVM likes to overwrite that instead, and in a loop pays with a copy.
    """
    if not writer().isa.has("fma"):
        return fma(a, b, total)
    return invoke('asm "vfmadd231ps $1, $2, $0", "=v,v,v,0"', total.type, (a, b, total), " memory(none)")


def sqrt(x: Value) -> Value:
    """The correctly rounded square root."""
    return lanewise("sqrt", x)


def maximum(a: Operand, b: Operand) -> Value:
    """The greater of two values; NaN if either is. It is one instruction when `b` is a Python number."""
    x, y = unify(a, b)
    return _keep_nan(b, select(x < y, y, x))


def minimum(a: Operand, b: Operand) -> Value:
    """The lesser of two values; NaN if either is. It is one instruction when `b` is a Python number."""
    x, y = unify(a, b)
    return _keep_nan(b, select(x > y, y, x))


def _keep_nan(operand: Operand, result: Value) -> Value:
    if result.type.kind != "f" or (not isinstance(operand, Value) and operand == operand):
        return result
    value = as_value(operand, result.type)
    return select(value != value, value, result)


def fold_lanes(combine: Callable[[Value, Value], Value], vector: Value) -> Value:
    """Combine the lanes of a vector, a power of two of them, by halves: always in the same order."""
    while (half := vector.type.lanes // 2) > 0:
        vector = combine(shuffle(vector, range(half)), shuffle(vector, range(half, 2 * half)))
    return vector


def reduce_lanes(operation: Literal["sum", "max", "min", "any", "all"], vector: Value) -> Value:
    """One scalar from all the lanes of a vector."""
    if operation in ("any", "all") and vector.type.lanes > 1:
        name = "or" if operation == "any" else "and"
        return intrinsic(f"llvm.vector.reduce.{name}.{vector.type.mangled}", boolean, vector)
    return fold_lanes(maximum if operation == "max" else minimum if operation == "min" else Value.__add__, vector)


def fold_each(combine: Callable[[Value, Value], Value], vectors: Sequence[Value]) -> Value:
    """The vector whose lane ``i`` combines all the lanes of ``vectors[i]``; quicker than folding them one by one."""
    lanes = vectors[0].type.lanes
    even, odd = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
    for _ in range(lanes.bit_length() - 1):
        pairs = zip_longest(vectors[::2], vectors[1::2])
        vectors = [combine(shuffle(a, even, b), shuffle(a, odd, b)) for a, b in pairs]
    (folded,) = vectors
    return folded


def transpose_lanes(rows: Sequence[Value]) -> list[Value]:
    """The columns of a square matrix that is held as one vector for each row."""
    half = len(rows) // 2
    low = [lane // 2 + lane % 2 * len(rows) for lane in range(len(rows))]
    high = [lane + half for lane in low]
    for _ in range(half.bit_length()):
        rows = [shuffle(rows[i], lanes, rows[i + half]) for i in range(half) for lanes in (low, high)]
    return list(rows)
