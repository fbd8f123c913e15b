"""The elementwise primitives: one table, whose rows give each function's evaluation and gradient."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from math import log as ln
from math import pi
from typing import Any, Literal

import numpy as np

from remx import core
from remx.core.dtypes import DType, bool_, float64, is_float
from remx.core.idioms import idiom
from remx.core.shapes import broadcast_shapes
from remx.core.sources import constant
from remx.core.tensor import Buffer, Operand, Primitive, Spec, Tensor
from remx.errors import DTypeError

_Function = Callable[..., Any]


@dataclass(frozen=True)
class Elementwise(Primitive):
    """A function of operands of one type, which broadcast. Calling a row also accepts Python numbers."""

    name: str
    function: _Function = field(compare=False, repr=False)
    derivative: _Function | None = field(default=None, compare=False, repr=False)
    """Maps ``(dy, y, *operands)`` to the gradient of each operand, before broadcasting is undone."""
    kind: Literal["any", "real", "bits", "test", "select"] = field(default="any", compare=False, repr=False)
    """A real function takes integers through float64; a test gives bool; select's first operand is bool."""
    on_integers: _Function | None = field(default=None, compare=False, repr=False)

    def infer(self, *operands: Tensor) -> Spec:
        values = operands[self.kind == "select" :]
        dtype = values[0].dtype
        if any(value.dtype != dtype for value in values[1:]):
            raise DTypeError(f"operands must have one type, not {' and '.join(str(x.dtype) for x in values)}")
        if self.kind == "bits" and is_float(dtype):
            raise DTypeError(f"{self.name} needs booleans or integers, not {dtype}")
        return Spec(broadcast_shapes(*[x.shape for x in operands]), bool_ if self.kind == "test" else dtype)

    def function_for(self, dtype: DType) -> _Function:
        """Return the NumPy function that evaluates this row on operands of `dtype`."""
        return self.function if self.on_integers is None or is_float(dtype) else self.on_integers

    def evaluate(self, *operands: Buffer) -> Any:
        return self.function_for(operands[-1].dtype)(*operands)

    def gradient(self, dy: Tensor, y: Tensor, *operands: Tensor) -> list[Tensor | None] | None:
        if self.derivative is None:
            return None
        parts = self.derivative(dy, y, *operands)
        parts = parts if isinstance(parts, tuple) else (parts,)
        return [None if part is None else core.sum_to(part, x.shape) for part, x in zip(parts, operands, strict=True)]

    def __call__(self, *operands: Operand) -> Tensor:
        dtype = next(x.dtype for x in reversed(operands) if isinstance(x, Tensor))
        tensors = [x if isinstance(x, Tensor) else constant(x, dtype) for x in operands]
        if self.kind == "real" and not is_float(dtype):
            return cast(self.apply(*[cast(x, float64) for x in tensors])[0], dtype)
        return self.apply(*tensors)[0]


@dataclass(frozen=True)
class Cast(Primitive):
    dtype: DType

    def infer(self, x: Tensor) -> Spec:
        return Spec(x.shape, self.dtype)

    def evaluate(self, x: Buffer) -> Buffer:
        return x.astype(self.dtype)

    def gradient(self, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
        return cast(dy, x.dtype)


def cast(x: Tensor, dtype: DType) -> Tensor:
    """Return `x` with elements of `dtype`."""
    return x if x.dtype == dtype else Cast(dtype)(x)


def where(condition: Tensor, if_true: Operand, if_false: Operand) -> Tensor:
    """Choose by `condition`, which counts as true where it is not zero. One of the two choices must be a tensor."""
    return select(cast(condition, bool_), if_true, if_false)


def _real(name: str, function: _Function, derivative: _Function | None = None) -> Elementwise:
    return Elementwise(name, function, derivative, "real")


def _test(name: str, function: _Function) -> Elementwise:
    return Elementwise(name, function, None, "test")


def _rounding(name: str, function: _Function) -> Elementwise:
    return Elementwise(name, function, on_integers=np.copy)


def _digamma(x: Buffer) -> Any:
    """At the poles it is infinite, as the logarithm of the gamma function is."""
    return np.where((x <= 0) & (x == np.floor(x)), x.dtype.type(np.inf), _special("digamma")(x))


def _special(name: str, *leading: int) -> _Function:
    """A function of scipy.special, which is slow to import and widens the half-width floats."""
    return lambda x: getattr(import_module("scipy.special"), name)(*leading, x).astype(x.dtype, copy=False)


def _truncating_divide(a: Buffer, b: Buffer) -> Any:
    return np.floor_divide(a - np.fmod(a, b), b)


def _integer_power(a: Buffer, b: Buffer) -> Any:
    return np.where((b < 0) & (np.abs(a) != 1), np.zeros_like(a), np.power(a, np.abs(b)))


def _round_half_away(x: Buffer) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _exp(x: Buffer) -> Any:
    """NumPy's float32 loop is over a unit in the last place off, even at 1."""
    return np.exp(x, dtype=float64).astype(x.dtype, copy=False)


def _sigmoid(x: Buffer) -> Any:
    one = x.dtype.type(1)
    return one / (one + np.exp(-x))


def _route(first: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
    return select(first, dy, 0), select(first, 0, dy)


def _power_gradient(dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    # Where the exponent or the result is zero the derivative is zero, though its formula holds 0 * inf.
    return dy * b * a ** select(equal(b, 0), 1, b - 1), dy * y * log(select(equal(y, 0), 1, a))


negative = Elementwise("negative", np.negative, lambda dy, y, x: -dy)
absolute = Elementwise("absolute", np.absolute, lambda dy, y, x: dy * sign(x))
sign: Elementwise = Elementwise("sign", np.sign)
relu = Elementwise("relu", lambda x: np.maximum(x, x.dtype.type(0)), lambda dy, y, x: select(y <= 0, 0, dy))
floor = _rounding("floor", np.floor)
ceil = _rounding("ceil", np.ceil)
trunc = _rounding("trunc", np.trunc)
round_half_even = _rounding("round_half_even", np.rint)
round_half_away = _rounding("round_half_away", _round_half_away)

sqrt = _real("sqrt", np.sqrt, lambda dy, y, x: dy * 0.5 / y)
cbrt = _real("cbrt", np.cbrt, lambda dy, y, x: dy / (3 * y * y))
exp = _real("exp", _exp, lambda dy, y, x: dy * y)
expm1 = _real("expm1", np.expm1, lambda dy, y, x: dy * exp(x))
log = _real("log", np.log, lambda dy, y, x: dy / x)
log2 = _real("log2", np.log2, lambda dy, y, x: dy / (x * ln(2)))
log10 = _real("log10", np.log10, lambda dy, y, x: dy / (x * ln(10)))
log1p = _real("log1p", np.log1p, lambda dy, y, x: dy / (1 + x))
sigmoid = _real("sigmoid", _sigmoid, lambda dy, y, x: dy * y * (1 - y))
softplus = _real("softplus", lambda x: np.logaddexp(x, x.dtype.type(0)), lambda dy, y, x: dy * sigmoid(x))
sin = _real("sin", np.sin, lambda dy, y, x: dy * cos(x))
cos: Elementwise = _real("cos", np.cos, lambda dy, y, x: -dy * sin(x))
tan = _real("tan", np.tan, lambda dy, y, x: dy * (1 + y * y))
arcsin = _real("arcsin", np.arcsin, lambda dy, y, x: dy / sqrt(1 - x * x))
arccos = _real("arccos", np.arccos, lambda dy, y, x: -dy / sqrt(1 - x * x))
arctan = _real("arctan", np.arctan, lambda dy, y, x: dy / (1 + x * x))
sinh = _real("sinh", np.sinh, lambda dy, y, x: dy * cosh(x))
cosh: Elementwise = _real("cosh", np.cosh, lambda dy, y, x: dy * sinh(x))
tanh = _real("tanh", np.tanh, lambda dy, y, x: dy * (1 - y * y))
arcsinh = _real("arcsinh", np.arcsinh, lambda dy, y, x: dy / hypot(x, 1))
arccosh = _real("arccosh", np.arccosh, lambda dy, y, x: dy / sqrt(x * x - 1))
arctanh = _real("arctanh", np.arctanh, lambda dy, y, x: dy / (1 - x * x))
erf = _real("erf", _special("erf"), lambda dy, y, x: dy * (2 / pi**0.5) * exp(-x * x))
erfinv = _real("erfinv", _special("erfinv"), lambda dy, y, x: dy * (pi**0.5 / 2) * exp(y * y))
gamma = _real("gamma", _special("gamma"), lambda dy, y, x: dy * y * digamma(x))
gammaln = _real("gammaln", _special("gammaln"), lambda dy, y, x: dy * digamma(x))
digamma: Elementwise = _real("digamma", _digamma, lambda dy, y, x: dy * trigamma(x))
trigamma: Elementwise = _real("trigamma", _special("polygamma", 1))

add = Elementwise("add", np.add, lambda dy, y, a, b: (dy, dy))
subtract = Elementwise("subtract", np.subtract, lambda dy, y, a, b: (dy, -dy))
multiply = Elementwise("multiply", np.multiply, lambda dy, y, a, b: (dy * b, dy * a))
divide = Elementwise("divide", np.divide, lambda dy, y, a, b: (dy / b, -dy * (a / b) / b), "any", _truncating_divide)
mod = Elementwise("mod", np.mod, lambda dy, y, a, b: (dy, -dy * floor(a / b)))
fmod = Elementwise("fmod", np.fmod, lambda dy, y, a, b: (dy, -dy * trunc(a / b)))
power = Elementwise("power", np.power, _power_gradient, on_integers=_integer_power)
maximum = Elementwise("maximum", np.maximum, lambda dy, y, a, b: _route(a >= b, dy))
minimum = Elementwise("minimum", np.minimum, lambda dy, y, a, b: _route(a <= b, dy))
hypot: Elementwise = _real("hypot", np.hypot, lambda dy, y, a, b: (dy * a / y, dy * b / y))
arctan2 = _real("arctan2", np.arctan2, lambda dy, y, a, b: (dy * b / (a * a + b * b), -dy * a / (a * a + b * b)))
copysign = _real("copysign", np.copysign, lambda dy, y, a, b: (dy * sign(a) * sign(y), None))

equal = _test("equal", np.equal)
not_equal = _test("not_equal", np.not_equal)
less = _test("less", np.less)
less_equal = _test("less_equal", np.less_equal)
select: Elementwise = Elementwise(
    "select", np.where, lambda dy, y, condition, a, b: (None, *_route(condition, dy)), "select"
)

bitwise_not = Elementwise("bitwise_not", np.invert, kind="bits")
bitwise_and = Elementwise("bitwise_and", np.bitwise_and, kind="bits")
bitwise_or = Elementwise("bitwise_or", np.bitwise_or, kind="bits")
bitwise_xor = Elementwise("bitwise_xor", np.bitwise_xor, kind="bits")
lcm = Elementwise("lcm", np.lcm, kind="bits")
shift_right = Elementwise("shift_right", np.right_shift)


@idiom
def clip(x: Tensor, low: Operand, high: Operand) -> Tensor:
    """Limit `x` to a closed range. The gradient passes inside the range, its ends included."""
    return minimum(maximum(x, low), high)


def isnan(x: Tensor) -> Tensor:
    """Mark the elements that are not numbers."""
    return not_equal(x, x)


def isinf(x: Tensor) -> Tensor:
    """Mark the infinite elements."""
    return equal(absolute(x), np.inf) if is_float(x.dtype) else core.full(x.shape, False, bool_)


def isfinite(x: Tensor) -> Tensor:
    """Mark the elements that are neither infinite nor NaN."""
    return absolute(x) < np.inf if is_float(x.dtype) else core.full(x.shape, True, bool_)
