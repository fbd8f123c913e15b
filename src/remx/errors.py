"""The errors that remx raises. Each is an `MXNetError` and also the built-in exception that fits it."""

from collections.abc import Iterator
from contextlib import contextmanager

from remx.printing import printable


class MXNetError(RuntimeError):
    """The base of every error that remx raises."""

    def __str__(self) -> str:
        """Messages quote names from files, and end up in terminals."""
        return "\n".join(map(printable, super().__str__().split("\n")))


class ShapeError(MXNetError, ValueError):
    """Shapes break a rule of an operator."""


class DTypeError(MXNetError, TypeError):
    """An element type, or the type of an argument, is not one that the call takes."""


class ParameterError(MXNetError, ValueError):
    """A parameter is unknown, missing or outside its range."""


class BoundsError(MXNetError, IndexError):
    """An index or an axis lies outside an array."""


class FormatError(MXNetError, ValueError):
    """A file, or bytes standing for one, is damaged or of another kind."""


class FileError(MXNetError, OSError):
    """A file could not be opened, read or written."""


class GraphError(MXNetError, ValueError):
    """A graph is not well formed, or does not fit the arrays given for it."""


class UnsupportedError(MXNetError, NotImplementedError):
    """The request is valid in MXNet or Caffe2, but remx does not provide it."""


class OutOfMemoryError(MXNetError, MemoryError):
    """A result does not fit in memory."""


class UsageError(MXNetError, AssertionError, ValueError):
    """A call does not fit the state of its object. MXNet asserts in these places, and programs catch that."""


@contextmanager
def prefixed(prefix: str) -> Iterator[None]:
    """Put `prefix` and a colon before the message of an `MXNetError` raised in the block."""
    try:
        yield
    except MXNetError as error:
        error.args = (f"{prefix}: {error}",)
        raise
