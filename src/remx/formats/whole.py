"""A large file, read in one piece by another thread. Its arrays stay where they land."""

import os
from contextlib import suppress
from math import prod
from threading import Thread
from typing import Any

import numpy as np
from numpy.typing import NDArray

from remx.backends.cpu.pool import SMALLEST
from remx.backends.cpu.slab import SMALLEST_SLAB, Slab
from remx.formats.binary import Cursor
from remx.formats.files import FilePath, file_errors, name_of


class WholeFile:
    """A private copy of a file, in the making. It is never mapped, as its arrays must outlast changes to the file."""

    def __init__(self, path: FilePath, size: int) -> None:
        # Huge pages would not repay their cost: a virtual machine may have to fetch each from its host.
        self.name, self.size, self._slab = name_of(path), size, Slab(size, huge=False)
        self._outcome: int | Exception = 0
        with file_errors("read", path):
            stream = open(path, "rb")  # here, as the thread must wait for the GIL after each call

        def read() -> None:
            try:
                with file_errors("read", path), stream:
                    self._outcome = stream.readinto(self._slab.memory.data)
            except Exception as error:
                self._outcome = error

        self._reader = Thread(target=read, name="remx-reader", daemon=True)
        self._reader.start()

    @classmethod
    def if_large(cls, path: FilePath, magic: bytes) -> "WholeFile | None":
        """Start to read `path`, if that is a large, regular file that starts with `magic`."""
        with suppress(OSError):  # reading it in the usual way says what is wrong
            if (size := os.path.getsize(path)) >= SMALLEST_SLAB:
                with open(path, "rb") as stream:
                    return cls(path, size) if stream.read(len(magic)) == magic else None
        return None

    def wait(self) -> None:
        """Return once the file is read."""
        self._reader.join()

    def cursor(self) -> "SlabCursor":
        """Wait for the content, which can be gone through once."""
        self.wait()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return SlabCursor(self._slab, self.name, self._outcome)


class SlabCursor(Cursor):
    """A position in a slab, which gives up its memory as it goes."""

    def __init__(self, slab: Slab, name: str, size: int) -> None:
        self._slab, self._name, self._size, self._bytes = slab, name, size, slab.memory.data
        self.position = self._copied = 0

    def _read(self, count: int) -> bytes:
        return bytes(self._bytes[self.position : self.position + count])

    def _read_array(self, shape: tuple[int, ...], dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        if count >= SMALLEST and self.position % dtype.alignment == 0:
            return self._slab.take_at(self.position, shape, dtype)
        array = np.frombuffer(self._bytes, dtype, prod(shape), self.position).reshape(shape).copy()
        self._copied += count
        if self._copied >= SMALLEST_SLAB:
            self._slab.skip_to(self.position + count)
            self._copied = 0
        return array

    def close(self) -> None:
        """Give up all that no array has taken."""
        self._slab.skip_to(len(self._bytes))
