"""Floats as bfloat16: rounded to one, or split into a high and a low half that together keep 16 significant bits.

The processor takes a denormal bfloat16, product or sum for zero. So a float is magnified before it is split, by enough
that no half is denormal, and that whatever is flushed lies far below the least float32.

A float that does not fit once magnified is *escaped*. Its high half has the exponent of infinity, so that no sum with
it is finite, and its first 24 bits are kept in the rest of the two halves, from where `join` recovers them.
"""

from math import inf, nan

from remx.backends.cpu.language import (
    Value,
    Variable,
    bfloat16,
    constant,
    float32,
    intrinsic,
    reduce_lanes,
    select,
    shuffle,
    uint16,
    uint32,
    when,
)

MAGNIFICATION = 2.0**24

_SIGN, _EXPONENT, _FRACTION = 0x8000, 0x7F80, 0x007F


def to_bfloat16(first: Value, second: Value) -> Value:
    """Two vectors of floats, rounded and joined into one register."""
    return intrinsic("llvm.x86.avx512bf16.cvtne2ps2bf16.512", bfloat16.vector(32), second, first)


def split(first: Value, second: Value) -> list[Value]:
    """The high halves of two vectors of floats in one register, and their low halves in another."""
    magnified = first * MAGNIFICATION, second * MAGNIFICATION
    rounded = to_bfloat16(*magnified).bitcast(uint16)
    remainders = [each - _widened(rounded, 16 * i) for i, each in enumerate(magnified)]
    high, low = Variable(rounded), Variable(to_bfloat16(*remainders).bitcast(uint16))
    escaped = (rounded & _EXPONENT) == _EXPONENT
    with when(reduce_lanes("any", escaped)):
        one, other = (select(each == each, each, nan).bitcast(uint16) for each in (first, second))
        trailing, leading = (shuffle(one, range(word, 64, 2), other) for word in (0, 1))
        high.value = select(escaped, (trailing & _SIGN) | _EXPONENT | (trailing >> 8), rounded)
        low.value = select(escaped, leading, low.value)
    return [high.value, low.value]


def join(high: Value, low: Value) -> list[Value]:
    """The floats that two registers of halves stand for: those in the even places, and those in the odd."""
    high, low, floats = high.bitcast(uint32), low.bitcast(uint32), []
    for upper, lower in (high << 16, low << 16), (high & 0xFFFF0000, low & 0xFFFF0000):
        half = upper >> 16
        kept = lower | (half & _SIGN) | ((half & _FRACTION) << 8)
        centred = select(abs(kept.bitcast(float32)) < inf, kept | 0x80, kept).bitcast(float32)
        total = (upper.bitcast(float32) + lower.bitcast(float32)) * (1 / MAGNIFICATION)
        floats.append(select((half & _EXPONENT) == _EXPONENT, centred, total))
    return floats


def _widened(halves: Value, start: int) -> Value:
    """Sixteen of them as floats."""
    places = [start + word // 2 if word % 2 else 32 + word for word in range(32)]
    return shuffle(halves, places, constant(0, halves.type)).bitcast(float32)
