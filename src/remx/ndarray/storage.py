"""What the views of one array share: a write counter, an engine variable, and the readers who need old values."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary, ref

from remx import engine
from remx.core import Buffer

if TYPE_CHECKING:
    from remx.ndarray.base import Array
    from remx.ndarray.deferred import Deferred


class Snapshot:
    """The values that an array had at one moment. They are copied only if the array is about to be overwritten."""

    __slots__ = ("__weakref__", "buffer")

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer


class Storage:
    """Made on demand: an array without one has no views, was never overwritten, and has no work outstanding."""

    __slots__ = ("deferred", "exported", "linked", "prepared", "shared", "size", "snapshots", "variable", "version")

    def __init__(self) -> None:
        self.version = 0
        """Grows before each write, so that whatever was derived from the old values is seen to be stale."""
        self.shared = False
        """Whether there are views."""
        self.size = 0
        """The number of elements, once there are views, which may have fewer."""
        self.exported = False
        """Whether another library can write to the memory, unseen by `version`."""
        self.variable: engine.Variable | None = None
        """Orders the operations pushed to the engine; None until there is one."""
        self.deferred: Deferred | None = None
        """The computation that will give the values, if it has been put off."""
        self.linked: WeakValueDictionary[int, Array] | None = None
        """The arrays on this memory that the tape must follow when one of them is written to."""
        self.prepared: dict[Any, Any] | None = None
        """For a parameter of a network, what eager calls have derived from its values. None for other arrays."""
        self.snapshots: list[ref[Snapshot]] = []

    def snapshot(self, buffer: Buffer) -> Snapshot:
        """Keep the present values of `buffer`, which lies in this storage."""
        if self.exported:
            return Snapshot(buffer.copy())
        snapshot, count = Snapshot(buffer), len(self.snapshots)
        if count >= 8 and count & (count - 1) == 0:  # at each doubling, so that forgetting the dead takes linear time
            self.snapshots = [reference for reference in self.snapshots if reference() is not None]
        self.snapshots.append(ref(snapshot))
        return snapshot

    def count_write(self) -> None:
        """Note that the values are about to change."""
        self.version += 1
        if self.prepared:
            self.prepared = {}

    def begin_write(self) -> None:
        """Count a write, and move the living snapshots out of its way."""
        self.count_write()
        if self.snapshots:
            copies: dict[int, tuple[Buffer, Buffer]] = {}
            for reference in self.snapshots:
                if (snapshot := reference()) is not None:
                    if id(snapshot.buffer) not in copies:
                        copies[id(snapshot.buffer)] = snapshot.buffer, snapshot.buffer.copy()
                    snapshot.buffer = copies[id(snapshot.buffer)][1]
            self.snapshots = []  # only now: a copy may fail, and the write be tried again
