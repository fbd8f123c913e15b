"""The universal functions."""

from collections.abc import Callable
from functools import partial

import numpy as np

from remx import core
from remx.core import Operand, Tensor
from remx.errors import DTypeError
from remx.ops.binary import SIMPLE_EXPONENTS, TESTS, Binary, holds
from remx.ops.conventions import define
from remx.ops.numpy.promotion import promoted, real
from remx.ops.registry import operator
from remx.ops.unary import FUNCTIONS, Unary, define_unary

_INT8 = np.dtype(np.int8)


def _of_reals(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *operands: function(*map(real, operands))


def _of_numbers(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Truth values count as 0 and 1."""
    return lambda *operands: function(*[core.cast(x, _INT8) if x.dtype == core.bool_ else x for x in operands])


def _of_integers(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def checked(*operands: Tensor) -> Tensor:
        if core.is_float(operands[0].dtype):
            raise DTypeError(f"the operands must be integers or truth values, not {operands[0].dtype}")
        return function(*operands)

    return checked


def _or_logical(function: Binary, logical: Binary) -> Binary:
    return lambda a, b: logical(a, b) if a.dtype == core.bool_ else function(a, b)


def _steady_for_integers(function: Binary) -> Binary:
    return lambda a, b: function(a, b) if core.is_float(a.dtype) else core.stop_gradient(function(a, b))


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    quotient = core.round_half_even((a - core.fmod(a, b)) / b)
    if core.is_float(a.dtype):
        quotient = core.where(core.isfinite(a / b), quotient, a / b)
    remainder = core.fmod(a, b)
    return quotient - core.cast((remainder < 0) & (b > 0) | (remainder > 0) & (b < 0), a.dtype)


_REAL = "sqrt cbrt exp expm1 log log2 log10 log1p degrees radians sin cos tan sinh cosh tanh".split()
_REAL += "arcsin arccos arctan arcsinh arccosh arctanh".split()
_EXACT = "sign negative reciprocal square floor ceil trunc fix".split()
UNARY: dict[str, tuple[Unary, str]] = {
    **{name: (_of_reals(FUNCTIONS[name][0]), FUNCTIONS[name][1]) for name in _REAL},
    **{name: (_of_numbers(FUNCTIONS[name][0]), FUNCTIONS[name][1]) for name in _EXACT},
    "absolute": (lambda x: x if x.dtype == core.bool_ else core.absolute(x), "the absolute value"),
    "rint": (core.round_half_even, "the nearest whole number, with halves going to the even one,"),
    "bitwise_not": (_of_integers(core.bitwise_not), "the complement of the bits"),
    "logical_not": (lambda x: core.equal(x, 0), "the negation"),
    "isnan": (core.isnan, "whether it is NaN,"),
    "isinf": (core.isinf, "whether it is infinite,"),
    "isfinite": (core.isfinite, "whether it is finite,"),
    "isposinf": (lambda x: core.isinf(x) & (x > 0), "whether it is positive infinity,"),
    "isneginf": (lambda x: core.isinf(x) & (x < 0), "whether it is negative infinity,"),
}
COMPARISONS = {name.replace("lesser", "less"): row for name, row in TESTS.items()}
BINARY: dict[str, tuple[Binary, str]] = {
    "add": (_or_logical(core.add, core.bitwise_or), "{} + {}"),
    "subtract": (_of_numbers(core.subtract), "{} - {}"),
    "multiply": (_or_logical(core.multiply, core.bitwise_and), "{} * {}"),
    "true_divide": (_of_reals(core.divide), "{} / {}"),
    "floor_divide": (_of_numbers(lambda a, b: core.stop_gradient(_floor_divide(a, b))), "{} // {}"),
    "mod": (_of_numbers(_steady_for_integers(core.mod)), "{} % {}"),
    "power": (_of_numbers(core.power), "{} ** {}"),
    "maximum": (_or_logical(core.maximum, core.bitwise_or), "max({}, {})"),
    "minimum": (_or_logical(core.minimum, core.bitwise_and), "min({}, {})"),
    "hypot": (_of_reals(core.hypot), "hypot({}, {})"),
    "arctan2": (_of_reals(core.arctan2), "atan2({}, {})"),
    "copysign": (_of_reals(core.copysign), "copysign({}, {})"),
    "ldexp": (_of_reals(lambda a, b: a * 2**b), "{} * 2 ** {}"),
    "lcm": (_of_integers(_of_numbers(core.lcm)), "lcm({}, {})"),
    "bitwise_and": (_of_integers(core.bitwise_and), "{} & {}"),
    "bitwise_or": (_of_integers(core.bitwise_or), "{} | {}"),
    "bitwise_xor": (_of_integers(core.bitwise_xor), "{} ^ {}"),
    **COMPARISONS,
}
REFLECTED = {name: f"r{name}" for name in "subtract true_divide floor_divide mod power arctan2 copysign ldexp".split()}
"""The scalar form to use when the number comes first, for functions whose operands cannot just change places."""
REFLECTED |= {"greater": "less", "less": "greater", "greater_equal": "less_equal", "less_equal": "greater_equal"}


def _with_number(name: str, reflected: bool, data: Tensor, scalar: Operand, is_int: bool) -> Tensor:
    if name in COMPARISONS:
        data = data if isinstance(scalar, Tensor) or holds(data, scalar) else core.cast(data, core.float64)
    elif not is_int or name == "true_divide":
        data = real(data)
    elif data.dtype == core.bool_ and not (name.startswith("bitwise") and scalar in (0, 1)):
        data = core.cast(data, core.int64)
    number = core.cast(scalar, data.dtype) if isinstance(scalar, Tensor) else core.constant(scalar, data.dtype)
    return BINARY[name][0](number, data) if reflected else BINARY[name][0](data, number)


def _define_binary(name: str, function: Binary, formula: str) -> None:
    def broadcasting(lhs: Tensor, rhs: Tensor) -> Tensor:
        return function(*promoted(lhs, rhs))

    def define_scalar(spelling: str, compute: Callable[[Tensor, float, bool], Tensor], *operands: str) -> None:
        def with_number(data: Tensor, *, scalar: int | float = 1, is_int: bool = True) -> Tensor:
            return compute(data, scalar, is_int)

        literals = SIMPLE_EXPONENTS if spelling == "power" else frozenset()
        doc = f"Compute ``{formula.format(*operands)}``."
        define(f"_npi_{spelling}_scalar", doc, with_number, same_shape=True, operands=("scalar",), literals=literals)

    def types(_: object, dtype: core.DType) -> dict[str, core.DType]:
        return {"output": function(*[core.placeholder((), dtype)] * 2).dtype}

    doc = f"Compute ``{formula.format('x1', 'x2')}`` for each pair of elements, with broadcasting."
    define(f"_npi_{name}", doc, broadcasting, dtypes=types)
    define_scalar(name, partial(_with_number, name, False), "data", "scalar")
    if REFLECTED.get(name) == f"r{name}":
        define_scalar(f"r{name}", partial(_with_number, name, True), "scalar", "data")


for _name, (_unary, _what) in UNARY.items():
    define_unary("_npi_absolute _npi_abs" if _name == "absolute" else f"_npi_{_name}", _unary, _what)
for _name, _row in BINARY.items():
    _define_binary(_name, *_row)


@operator("_npi_around", same_shape=True)
def around(x: Tensor, *, decimals: int = 0) -> Tensor:
    """Round to a number of decimals, with halves going to the even digit."""
    if not decimals or (decimals > 0 and not core.is_float(x.dtype)):
        return x if x.dtype == core.bool_ else core.round_half_even(x)
    wide, scale = core.cast(x, core.widened(x.dtype) if core.is_float(x.dtype) else core.float64), 10.0 ** abs(decimals)
    rounded = core.round_half_even(wide * scale) / scale if decimals > 0 else core.round_half_even(wide / scale) * scale
    return core.cast(rounded, x.dtype)


@operator("_npi_nan_to_num", same_shape=True)
def nan_to_num(
    data: Tensor, *, copy: bool = True, nan: float = 0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN and the infinities, by default with zero and the ends of the type's range."""
    if not core.is_float(data.dtype):
        return data
    from ml_dtypes import finfo  # it knows bfloat16 too

    largest = float(finfo(data.dtype).max)  # type: ignore[no-untyped-call]
    result = core.where(core.equal(data, np.inf), largest if posinf is None else posinf, data)
    result = core.where(core.equal(data, -np.inf), -largest if neginf is None else neginf, result)
    return core.where(core.isnan(data), nan, result)


@operator("_npi_where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Take `x` where `condition` holds and `y` elsewhere, with broadcasting."""
    return core.where(condition, *promoted(x, y))


def _fit_for(x: Tensor, number: float) -> Tensor:
    return x if holds(x, number) else real(x)


@operator("_npi_where_lscalar")
def where_number_first(condition: Tensor, x: Tensor, *, scalar: int | float = 0) -> Tensor:
    """Take `scalar` where `condition` holds and `x` elsewhere."""
    return core.where(condition, scalar, _fit_for(x, scalar))


@operator("_npi_where_rscalar")
def where_number_second(condition: Tensor, y: Tensor, *, scalar: int | float = 0) -> Tensor:
    """Take `y` where `condition` holds and `scalar` elsewhere."""
    return core.where(condition, _fit_for(y, scalar), scalar)


@operator("_npi_where_scalar2", same_shape=True)
def where_numbers(condition: Tensor, *, x: float = 0, y: float = 0) -> Tensor:
    """Take the number `x` where `condition` holds and the number `y` elsewhere."""
    return core.where(condition, core.constant(x, core.float32), y)


@operator("_npi_polyval")
def polyval(p: Tensor, x: Tensor) -> Tensor:
    """Evaluate at `x` the polynomial with the coefficients `p`, the highest first."""
    p, x = promoted(p, x)
    total = core.zeros_like(x)
    for power in range(p.shape[core.axis_index(0, p.ndim)]):
        total = total * x + p[power] if power else total + p[0]
    return total
