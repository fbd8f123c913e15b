"""Integer arithmetic that serves both when steps are planned and inside kernels."""

from collections.abc import Sequence
from typing import TypeVar

from remx.backends.cpu.language import Index, Pointer, Value, Variable, as_value, select

Word = TypeVar("Word", int, Value)
"""A field of a record of arguments: an int when a step is planned, and a value inside its kernel."""


def ceil_div(count: Word, unit: Word | int) -> Word:
    """How many `unit`s cover `count`."""
    return (count + unit - 1) // unit


def round_up(count: Word, unit: int) -> Word:
    """The least multiple of `unit` that is not less than `count`."""
    return ceil_div(count, unit) * unit


def power_of_two(count: int) -> int:
    """The least power of two that is not less than `count`."""
    return 1 << (count - 1).bit_length()


def share(count: Value, part: Value, parts: Value) -> tuple[Value, Value]:
    """The start and the end of one of `parts` nearly equal parts of ``range(count)``."""
    return count * part // parts, count * (part + 1) // parts


def carve(scratch: Pointer, areas: Sequence[Value | int]) -> list[Pointer]:
    """The starts of areas that lie one after another."""
    starts = [scratch]
    for floats in areas[:-1]:
        starts.append(starts[-1] + floats)
    return starts


def dot(coordinates: Sequence[Value], strides: Sequence[Value]) -> Value:
    """The offset of some coordinates."""
    first, *others = (at * stride for at, stride in zip(coordinates, strides, strict=True))
    return sum(others, first)


def unravel(index: Value, extents: Sequence[Value]) -> list[Value]:
    """The coordinates of a flat index: one for each of `extents`, after one for an outermost axis without bound."""
    coordinates = []
    for extent in reversed(extents):
        coordinates.append(index % extent)
        index //= extent
    return [index, *reversed(coordinates)]


class Odometer:
    """Coordinates, as `unravel` gives them, that count up without dividing."""

    def __init__(self, coordinates: Sequence[Index], extents: Sequence[Value]) -> None:
        self._extents = extents
        self._digits = [Variable(each) for each in coordinates]

    @property
    def coordinates(self) -> list[Value]:
        """Where it stands."""
        return [digit.value for digit in self._digits]

    @property
    def following(self) -> list[Value]:
        """Where it will stand next."""
        (outermost, *digits), carry = self.coordinates, as_value(True)
        for i in reversed(range(len(digits))):
            raised = digits[i] + carry.cast(digits[i].type)
            carry = raised == self._extents[i]
            digits[i] = select(carry, 0, raised)
        return [outermost + carry.cast(outermost.type), *digits]

    def advance(self) -> None:
        """Count one up."""
        for digit, value in zip(self._digits, self.following, strict=True):
            digit.value = value
