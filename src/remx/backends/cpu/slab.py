"""Arrays that are made together and lie side by side, to be read in one piece or to share huge pages."""

import mmap
from collections.abc import Callable
from math import prod
from threading import Thread
from weakref import finalize

import numpy as np

from remx import system
from remx.core import Buffer, DType, Shape

SMALLEST_SLAB = 2 * system.HUGE_PAGE
"""Fewer bytes than these gain nothing from a slab."""

_LARGEST_RESERVE = 96 << 20
"""A guess that goes unused is held until the first plan is made."""

_LONGEST_GAP = 1 << 16
"""Fewer bytes than these are not worth breaking up a huge page for."""


class Slab:
    """Memory that is handed out from its start. An array gives its own pages back, so none keeps the others'."""

    def __init__(self, size: int, huge: bool = True) -> None:
        self.memory = system.allocate(size, huge)
        self._taken = 0

    @property
    def room(self) -> int:
        """The bytes that `take` can still give."""
        return len(self.memory) - self._taken - -self._taken % system.CACHE_LINE

    def take(self, shape: Shape, dtype: DType) -> Buffer:
        """Return an array on the next free cache line."""
        return self.take_at(self._taken + -self._taken % system.CACHE_LINE, shape, dtype)

    def take_at(self, start: int, shape: Shape, dtype: DType) -> Buffer:
        """Return the array whose first byte is at `start`. The content before it that nobody took may be lost."""
        self.skip_to(start)
        self._taken += prod(shape) * dtype.itemsize
        part = self.memory[start : self._taken]
        # Views keep `owner` alive, and not the whole memory, because NumPy does not look through a memoryview.
        owner = np.frombuffer(part.data, dtype)
        finalize(owner, system.discard, part).atexit = False
        return owner.reshape(shape)

    def skip_to(self, end: int) -> None:
        """Give up what is still free before `end`."""
        if end - self._taken >= _LONGEST_GAP:
            system.discard(self.memory[self._taken : end])
        self._taken = end


class Reserve:
    """A slab of about `size` bytes, whose pages another thread faults in while Python has other work.

    In a virtual machine that can take longer than packing the weights that will fill them.
    """

    def __init__(self, size: int, wait: Callable[[], object]) -> None:
        self._slab = slab = Slab(min(size, _LARGEST_RESERVE))

        def touch() -> None:
            wait()
            slab.memory[:: mmap.PAGESIZE] = 0

        self._thread = Thread(target=touch, name="remx-reserve", daemon=True)
        self._thread.start()

    def slab(self) -> Slab:
        """Wait for it."""
        self._thread.join()
        return self._slab
