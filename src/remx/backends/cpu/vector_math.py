"""Elementary functions of float32 values, for kernels: any number of lanes, within 3 units in the last place.

The `quick` ones trade a few more units for a quarter of their instructions.

NaN, infinities, signed zeros and denormals give what C's library gives. Each polynomial is a minimax fit, for the
relative error of the function that uses it, and lists its coefficients from the constant term up.
"""

import math
from collections.abc import Callable, Sequence

from remx.backends.cpu.language import (
    Value,
    Variable,
    as_value,
    constant,
    float32,
    float64,
    fma,
    int16,
    int32,
    int64,
    intrinsic,
    lanewise,
    loop,
    maximum,
    minimum,
    reduce_lanes,
    select,
    sqrt,
    target,
    when,
)

_EXPM1 = (0.49999997, 0.16666543, 0.0416672, 0.008366538, 0.0013882518)
"""(e^r - 1 - r) / r² for |r| <= ln(2) / 2."""
_EXP2M1 = (0.6931471, 0.24022351, 0.055505004, 0.009666245, 0.0013333539)
"""(2^r - 1) / r for |r| <= 1 / 2."""
_LOG1P = (-0.4999999, 0.3333395, -0.25001752, 0.19962044, -0.16570604, 0.14918429, -0.14306901, 0.08732555)
"""(ln(1 + f) - f) / f² for 1 + f between √½ and √2."""
_ERFC = (-1.1283792, -0.636615, -0.10283108, 0.01938711, -0.0003218183, -0.0011506398, 0.00033910613, -3.4141325e-05)
"""ln(erfc(x)) / x for x up to 4, where erf rounds to 1."""
_LOG1P_OF_FRACTION = (
    *(1.0, -0.49999902, 0.33329964, -0.24954146, 0.19675982),
    *(-0.15305679, 0.10603754, -0.05696016, 0.01985164, -0.0032440347),
)
"""ln(1 + t) / t for t between 0 and 1."""
_ERFINV_MIDDLE = (
    *(0.8862269, 0.23201422, 0.011545588, -0.002325579, -0.00013964827),
    *(5.3968943e-05, -2.4096016e-07, -8.797152e-07, 6.849644e-08),
)
"""erfinv(x) / x as a function of w = -ln(1 - x²), for w up to 4."""
_ERFINV_ENDS = (
    *(2.8329768, 1.0016748, 0.009446036, -0.007634396, 0.005680707),
    *(-0.0036065795, 0.0015022336, -5.0468487e-05, -0.00032435922, 0.00011900832),
)
"""The same as a function of √w - 3, for w from 4 to 16, which no float32 below 1 exceeds."""
_SINE = (-0.16666655, 0.008332173, -0.00019516655)
"""(sin(r) - r) / r³ as a function of r², for |r| <= π / 4."""
_COSINE = (1.0, -0.5, 0.04166662, -0.0013886673, 2.4382722e-05)
"""cos(r) as a function of r², for |r| <= π / 4."""

# The first part of each constant has so few bits that its product with a whole number is exact.
_LN2_HIGH = round(math.log(2) * 2**12) / 2**12
_LN2_LOW = math.log(2) - _LN2_HIGH
_HALF_PI_HIGH = round(math.pi * 2**30) / 2**31
_HALF_PI_LOW = math.pi / 2 - _HALF_PI_HIGH + math.cos(math.pi / 2)  # The cosine is what `math.pi / 2` itself lacks.

_EXP_UNDERFLOW, _EXP_OVERFLOW = -105.0, 89.0
_SQRT_HALF_BITS = 0x3F3504F3
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127


def exp(x: Value) -> Value:
    """e to the power `x`."""
    return exp_of_negative(minimum(x, _EXP_OVERFLOW))


def exp_of_negative(x: Value) -> Value:
    """`exp`, spared the test for overflow."""
    whole, bits, rest = _split_exponent(maximum(x, _EXP_UNDERFLOW))
    return _scale(1 + _small_expm1(rest), whole, bits)


def expm1(x: Value) -> Value:
    """``exp(x) - 1``, accurate near 0."""
    _, bits, rest = _split_exponent(minimum(maximum(x, -20.0), _EXP_OVERFLOW))
    half = _power_of_two(bits - 1)  # The whole power may overflow where the result does not.
    return select(abs(x) < 2.0**-30, x, 2 * fma(half, _small_expm1(rest), half - 0.5))


def log(x: Value) -> Value:
    """The natural logarithm."""
    exponent, mantissa = _split_float(x)
    f = mantissa - 1
    small = fma(f * f, _polynomial(f, _LOG1P), exponent * _LN2_LOW)
    return _with_log_limits(x, fma(exponent, _LN2_HIGH, f + small))


def log1p(x: Value) -> Value:
    """``log(1 + x)``, accurate near 0."""
    rounded = 1 + x
    lost = select((rounded > 0) & (rounded < math.inf), (x - (rounded - 1)) / rounded, 0)
    return select(rounded == 1, x, log(rounded) + lost)


def tanh(x: Value) -> Value:
    """The hyperbolic tangent."""
    below = _moderate_expm1(-2 * minimum(abs(x), 10.0))
    return lanewise("copysign", below / (below + 2), x)


def sigmoid(x: Value) -> Value:
    """``1 / (1 + exp(-x))``."""
    small = exp_of_negative(-abs(x))
    return select(x < 0, small, 1) / (1 + small)


def quick_tanh(x: Value) -> Value:
    """`tanh`, with a relative error under 1e-6."""
    power, rest = _split_binary(minimum(maximum(x, -10.0), 10.0), 2 / math.log(2))
    grown = fma(power * rest, _polynomial(rest, _EXP2M1), power - 1)
    return grown / (grown + 2)


def quick_sigmoid(x: Value) -> Value:
    """`sigmoid`, with a relative error under 2e-6, and 0 in place of denormals."""
    power, rest = _split_binary(minimum(maximum(x, -88.7), 20.0), -1 / math.log(2))
    return 1 / fma(power, _polynomial(rest, (1.0, *_EXP2M1)), 1)


def softplus(x: Value) -> Value:
    """``log(1 + exp(x))``."""
    small = exp_of_negative(-abs(x))
    return fma(small, _polynomial(small, _LOG1P_OF_FRACTION), maximum(x, 0))


def erf(x: Value) -> Value:
    """The error function."""
    size = minimum(abs(x), 4.0)
    return lanewise("copysign", _moderate_expm1(size * _polynomial(size, _ERFC)), x)


def erfinv(x: Value) -> Value:
    """The inverse of `erf`."""
    w = -log((1 - x) * (1 + x))
    ends = select(w == math.inf, w, _polynomial(sqrt(w) - 3, _ERFINV_ENDS))
    return x * select(w <= 4, _polynomial(w, _ERFINV_MIDDLE), ends)


def hypot(x: Value, y: Value) -> Value:
    """The length of a vector. No square of a float32 overflows a float64."""
    a, b = x.cast(float64), y.cast(float64)
    return select((abs(x) == math.inf) | (abs(y) == math.inf), math.inf, sqrt(fma(a, a, b * b)).cast(float32))


def fmod(x: Value, y: Value) -> Value:
    """The exact remainder that has the sign of `x`."""
    a, b = x.cast(float64), y.cast(float64)
    # A quotient of two float32 that is this small does not round up to a whole float64, and its product is exact.
    quotient = lanewise("trunc", a / b)
    rest = lanewise("copysign", fma(-quotient, b, a).cast(float32), x)
    return _with_library((abs(quotient) >= 2.0**24) | (abs(y) == math.inf), rest, Value.__mod__, x, y)


def pow(x: Value, y: Value) -> Value:
    """`x` to the power `y`, of the same type."""
    size = abs(x)
    # The exponential magnifies the error of the logarithm, which is therefore taken in float64, as 2 atanh(ratio).
    exponent, mantissa = (part.cast(float64) for part in _split_float(size))
    ratio = (mantissa - 1) / (mantissa + 1)
    logarithm = fma(exponent, math.log(2), ratio * _polynomial(ratio * ratio, [2 / n for n in range(1, 15, 2)]))
    power = y.cast(float64) * _with_log_limits(size.cast(float64), logarithm)
    power = minimum(maximum(power, _EXP_UNDERFLOW), _EXP_OVERFLOW)
    whole, bits = _round(power.cast(float32), 1 / math.log(2))
    rest = fma(whole.cast(float64), -math.log(2), power).cast(float32)
    result = _scale(1 + _small_expm1(rest), whole, bits)

    is_whole = lanewise("trunc", y) == y
    is_odd = is_whole & (lanewise("trunc", y * 0.5) * 2 != y)
    result = select(is_odd, lanewise("copysign", result, x), result)
    result = select((x < 0) & (x > -math.inf) & ~is_whole, math.nan, result)
    return select((y == 0) | (x == 1) | ((x == -1) & (abs(y) == math.inf)), 1, result)


def sin(x: Value) -> Value:
    """The sine."""
    return select(x == 0, x, _shifted_sine(x, 0, "sin"))


def cos(x: Value) -> Value:
    """The cosine."""
    return _shifted_sine(x, 1, "cos")


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = as_value(coefficients[-1], x.type)
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def _round(x: Value, factor: float) -> tuple[Value, Value]:
    """The whole number nearest to ``x * factor``, as a float and as an integer of the same width."""
    # Adding this pushes the fraction out of the mantissa, and leaves the integer in its low bits.
    shift = constant(1.5 * 2.0 ** (_MANTISSA_BITS if x.type.bits == 32 else 52), x.type)
    shifted, integers = fma(x, factor, shift), int32 if x.type.bits == 32 else int64
    return shifted - shift, shifted.bitcast(integers) - shift.bitcast(integers)


def _split_exponent(x: Value) -> tuple[Value, Value, Value]:
    """n, as a float and as an integer, and a small r such that x = n ln(2) + r."""
    whole, bits = _round(x, 1 / math.log(2))
    return whole, bits, fma(whole, -_LN2_LOW, fma(whole, -_LN2_HIGH, x))


def _split_binary(x: Value, factor: float) -> tuple[Value, Value]:
    """2^n and a small r such that ``x * factor`` is n + r, where n lies between -127 and 128."""
    shift = 1.5 * 2.0**_MANTISSA_BITS + _EXPONENT_BIAS
    shifted = fma(x, factor, shift)
    return (shifted.bitcast(int32) << _MANTISSA_BITS).bitcast(float32), fma(x, factor, shift - shifted)


def _small_expm1(r: Value) -> Value:
    return fma(r * r, _polynomial(r, _EXPM1), r)


def _moderate_expm1(x: Value) -> Value:
    """`expm1` where ``exp(x)`` is a normal number."""
    _, bits, rest = _split_exponent(x)
    power = _power_of_two(bits)
    return fma(power, _small_expm1(rest), power - 1)


def _power_of_two(exponent: Value) -> Value:
    return ((exponent + _EXPONENT_BIAS) << _MANTISSA_BITS).bitcast(float32)


def _scale(x: Value, whole: Value, bits: Value) -> Value:
    """`x` times 2 to a whole power, given in both forms, which may be too large or too small for a float."""
    if x.type.lanes == 16 and target().has("avx512f"):
        all_lanes, current_rounding = constant(-1, int16), constant(4, int32)
        return intrinsic("llvm.x86.avx512.mask.scalef.ps.512", x.type, x, whole, x, all_lanes, current_rounding)
    half = bits >> 1
    return x * _power_of_two(half) * _power_of_two(bits - half)


def _split_float(x: Value) -> tuple[Value, Value]:
    """k and m, between √½ and √2, such that a positive finite x is 2^k m."""
    is_denormal = x < 2.0 ** (1 - _EXPONENT_BIAS)
    bits = select(is_denormal, x * 2.0**_MANTISSA_BITS, x).bitcast(int32)
    exponent = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = (bits - (exponent << _MANTISSA_BITS)).bitcast(float32)
    return select(is_denormal, exponent - _MANTISSA_BITS, exponent).cast(float32), mantissa


def _with_log_limits(x: Value, logarithm: Value) -> Value:
    return select(x > 0, select(x < math.inf, logarithm, x), select(x == 0, as_value(-math.inf, x.type), math.nan))


def _shifted_sine(x: Value, quarter_turns: int, library_name: str) -> Value:
    wide = x.cast(float64)
    whole, bits = _round(wide, 2 / math.pi)
    r = fma(whole, -_HALF_PI_LOW, fma(whole, -_HALF_PI_HIGH, wide)).cast(float32)
    quadrant, square = bits.cast(int32) + quarter_turns, r * r
    size = select(quadrant & 1 == 0, fma(r * square, _polynomial(square, _SINE), r), _polynomial(square, _COSINE))
    result = select(quadrant & 2 == 0, size, -size)
    # Further out, the angle needs more digits of π than two float64 hold. The C library has them.
    return _with_library(abs(x) > 2.0**20, result, lambda angle: lanewise(library_name, angle), x)


def _with_library(is_hard: Value, usual: Value, exact: Callable[..., Value], *operands: Value) -> Value:
    """`usual`, but for the rare lanes that `is_hard` marks, which take a slow function of scalars."""
    result = Variable(usual)
    with when(reduce_lanes("any", is_hard)):
        if usual.type.lanes == 1:
            result.value = exact(*operands)
        else:
            for lane in loop(usual.type.lanes):
                result.value = result.value.with_lane(lane, exact(*[x.lane(lane) for x in operands]))
            result.value = select(is_hard, result.value, usual)
    return result.value
