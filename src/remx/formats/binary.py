"""Reading numbers and arrays from a stream without trusting the sizes that it declares."""

import math
import struct
import sys
from collections.abc import Callable
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from remx.core.sparse_format import SparseFormatError, SparseParts, check_format
from remx.errors import FormatError

MAX_AXES = 32

# A zip member has no true `readinto`, so each piece is copied once more; a piece of this size stays in the cache.
_PIECE_BYTES = 1 << 20

Stored = NDArray[Any] | SparseParts


class Cursor:
    """A position in `size` bytes of a stream. Nothing is allocated until the bytes to fill it are known to be there."""

    def __init__(self, stream: IO[bytes], name: str, size: int) -> None:
        self._stream, self._name, self._size = stream, name, size
        self._read: Callable[[int], bytes] = stream.read
        self.position = 0

    def error(self, cause: str) -> FormatError:
        """An error that names the file and the present position."""
        return FormatError(f"{self._name}, byte {self.position}: {cause}")

    def _truncated(self, count: int) -> FormatError:
        left = self._size - self.position
        return self.error(f"the file is truncated or damaged: {count:,} more bytes are needed and {left:,} remain")

    def take(self, count: int) -> bytes:
        """The next `count` bytes."""
        if count > self._size - self.position or len(content := self._read(count)) != count:
            raise self._truncated(count)
        self.position += count
        return content

    def numbers(self, layout: str) -> tuple[int, ...]:
        """The next integers, as a `struct` layout describes them."""
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        """The next row-major array, read straight into memory of its own."""
        if len(shape) > MAX_AXES or (shape and min(shape) < 0):
            raise self.error(f"a shape has at most {MAX_AXES} extents, none negative; got {shape}")
        count = math.prod(shape) * dtype.itemsize
        if (count or math.prod(filter(None, shape)) * dtype.itemsize) > sys.maxsize:
            raise self.error(f"the shape {shape} is too large for any array")
        if count > self._size - self.position:
            raise self._truncated(count)
        array = self._read_array(shape, dtype, count)
        self.position += count
        if dtype.kind == "b":
            np.not_equal(array.view(np.uint8), 0, out=array)  # Kernels rely on true being exactly 1.
        return array

    def _read_array(self, shape: tuple[int, ...], dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        array = np.empty(shape, dtype)
        memory = as_bytes(array)
        for start in range(0, count, _PIECE_BYTES):
            piece = memory[start : start + _PIECE_BYTES]
            if self._stream.readinto(piece) != len(piece):  # type: ignore[attr-defined]
                raise self._truncated(count)
        return array


def as_bytes(array: NDArray[Any]) -> memoryview:
    """The row-major bytes of `array`, which are its own memory when it is contiguous."""
    return array.ravel().view(np.uint8).data


def index_array(array: NDArray[Any], where: str) -> NDArray[np.int64]:
    """Stored indices of any integer type, as int64."""
    if array.dtype.kind not in "iu":
        raise FormatError(f"{where}: sparse indices must be integers, not {array.dtype}")
    return array.astype(np.int64, copy=False)


def checked(parts: SparseParts, where: str) -> SparseParts:
    """`parts`, once they have passed the full format check."""
    try:
        check_format(parts)
    except SparseFormatError as error:
        raise FormatError(f"{where}: {error}") from error
    return parts
