"""Finding keys in a sorted list, by a binary search in each lane."""

from dataclasses import dataclass

from remx.backends.cpu.kernels.sparse.launch import launch, task_count
from remx.backends.cpu.language import (
    Bytes,
    Int,
    Ints,
    Pointer,
    Value,
    Variable,
    first_lanes,
    loop,
    select,
    while_loop,
)
from remx.backends.cpu.pool import pool
from remx.backends.cpu.steps import Kernel
from remx.core import Buffer

_LANES = 32
"""Several registers' worth, so that the loads of one search overlap those of others."""
_KEYS_PER_TASK = 1 << 11


@dataclass(frozen=True)
class Search(Kernel):
    """Writes the place of each key among the listed ones, or -1."""

    def body(
        self, task: Int, scratch: Bytes, listed: Ints, length: Int, keys: Ints, count: Int, tasks: Int, places: Ints
    ) -> None:
        stop = count * (task + 1) // tasks
        for index in loop(count * task // tasks, stop, _LANES):
            mask = first_lanes(stop - index, _LANES)
            (places + index).store(_places(listed, length, (keys + index).load(_LANES, mask)), mask)


def _places(listed: Pointer, length: Value, keys: Value) -> Value:
    low, span = Variable(0, keys.type), Variable(length)
    with while_loop(lambda: span.value > 1):
        middle = low.value + (span.value >> 1)
        low.value = select(listed.gather(middle) <= keys, middle, low.value)
        span.value -= span.value >> 1
    return select(listed.gather(low.value) == keys, low.value, -1)


def search(listed: Buffer, keys: Buffer, threads: int) -> Buffer:
    """Return the place of each of the row-major `keys` in a rising list that is not empty, or -1."""
    places, tasks = pool.empty(keys.shape, keys.dtype), task_count(keys.size, _KEYS_PER_TASK, threads)
    launch(Search(), tasks, threads, listed, len(listed), keys, keys.size, tasks, places)
    return places
