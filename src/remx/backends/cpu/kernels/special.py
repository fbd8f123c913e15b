"""The logarithm of the gamma function, for float32 in kernels."""

from math import inf, log, pi

from remx.backends.cpu import vector_math
from remx.backends.cpu.language import Value, Variable, as_value, fma, lanewise, reduce_lanes, select, when

_NEAR_TWO = (0.42278433, 0.32246697, -0.06735326, 0.02058314, -0.007366478, 0.0028667732, -0.0013124128, 0.00059787056)
"""ln Γ(2 + t) / t for |t| <= 1 / 2, fitted for the relative error, from the constant term up."""
_STIRLING_FROM = 6.5


def gammaln(x: Value) -> Value:
    """``log(abs(gamma(x)))``. Near its zeros below 0, only the absolute error is small."""
    size = abs(x)
    result = Variable(_of_positive(size))
    with when(reduce_lanes("any", x < 0)):
        sine = abs(vector_math.sin(pi * (x - lanewise("rint", x))))
        reflected = vector_math.log(pi / sine / size) - result.value
        result.value = select(x < -(2.0**-30), select(size < inf, select(sine == 0, inf, reflected), x), result.value)
    return result.value


def _of_positive(x: Value) -> Value:
    whole = lanewise("rint", x)
    t, is_large = x - whole, x > _STIRLING_FROM
    series, factors = as_value(_NEAR_TWO[-1], x.type), select(whole == 0, t * (1 + t), select(whole == 1, x, 1))
    for coefficient in reversed(_NEAR_TWO[:-1]):
        series = fma(series, t, coefficient)
    for step in range(2, int(_STIRLING_FROM)):  # Γ(z + 1) = z Γ(z) leads from 2 + t to x
        factors = select(whole > step, factors * (t + step), factors)
    logarithm, inverse = vector_math.log(select(is_large, x, factors)), 1 / x
    correction = fma(fma(inverse * inverse, -1 / 360, 1 / 12), inverse, (log(2 * pi) - 1) / 2)
    small = fma(series, t, select(whole < 2, -logarithm, logarithm))
    return select(is_large, fma(x - 0.5, logarithm - 1, correction), small)
