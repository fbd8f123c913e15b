"""The thread team, written in the kernel language: native threads that share the tasks of one job at a time.

The thread that holds the team deals each member a contiguous share of the tasks. A member works through its own from
the front, so that data stays in its core's cache from job to job, and then takes from the back of the others. A job
ends when its tasks are done, not when every member has arrived, so a sleeping or descheduled worker delays nobody.

A worker looks at a job only after it has claimed one of its tasks. The job cannot end before that task does, and this
is all that keeps a late worker away from the memory of a call that has returned.
"""

import ctypes
import mmap
import time
from collections.abc import Callable
from enum import IntEnum

from remx import system
from remx.backends.cpu.language import (
    Int,
    Ints,
    Module,
    Operand,
    Pointer,
    Type,
    Value,
    Variable,
    as_value,
    constant,
    fence,
    int32,
    int64,
    intrinsic,
    leave,
    local_array,
    loop,
    minimum,
    otherwise,
    pause,
    select,
    when,
    while_loop,
)

MAX_THREADS = 256
MAX_TASKS = 2**31 - 1
SYMBOL = "remx_team"

_YIELD_AFTER_NS = 50_000
_REST_AFTER_NS = 500_000
_NAP_MICROSECONDS = 50
_BLOCK = 16
"""Words that threads write independently lie this far apart: processors fetch cache lines in pairs."""


class _Shared(IntEnum):
    """The words of the team's memory."""

    HELD = 0
    WORKERS = 1
    SPARE_WORKSPACE = _BLOCK
    UNFINISHED = 2 * _BLOCK
    SEATS = 3 * _BLOCK


class _Seat(IntEnum):
    """The words of one member. Seat 0 is that of the thread that holds the team."""

    SHARE = 0
    """The first unclaimed task in the low half, and the end of the share in the high half."""
    JOB = 1
    CONTEXT = 2
    MEMBERS = 3
    WORKSPACE = 4
    ASLEEP = 5
    ALARM = 6
    """A lock that is held, except to wake the worker."""


Job = Callable[[Pointer, Pointer, Pointer], Callable[[Value], None]]
"""Given a job, its context and a thread's workspace, write what precedes the tasks; return what writes one task."""


def new_memory() -> int:
    """The address of a team with no workers. It is never freed, as workers may spin while the interpreter exits."""
    size = 8 * (_Shared.SEATS + _BLOCK * MAX_THREADS)
    allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
    start: int = allocate(("PyMem_RawCalloc", ctypes.pythonapi))(1, size + 8 * _BLOCK)
    address = start + -start % (8 * _BLOCK)
    system.at_fork(in_child=lambda: ctypes.memset(address, 0, size))
    return address


def external(name: str, result: Type | None, *arguments: Operand | Pointer) -> Value:
    """Call a function of the C library or of the interpreter. Pointers come back as int64."""
    return intrinsic(
        name, result, *(each.address if isinstance(each, Pointer) else as_value(each) for each in arguments)
    )


def clock() -> Value:
    """Nanoseconds on the system's monotonic clock."""
    now = local_array(int64, 2)
    external("clock_gettime", int32, constant(time.CLOCK_MONOTONIC, int32), now)
    return now[0] * 1_000_000_000 + now[1]


def words_at(address: Value) -> Pointer:
    """The 64-bit words at an address."""
    return Pointer.at(address, int64)


def borrow_workspace(size: Value) -> Value:
    """A block for the calling thread, to be read with `workspace_in`; 0 if memory has run out."""
    return _grown((_shared() + _Shared.SPARE_WORKSPACE).atomic_update("xchg", 0), size)


def return_workspace(block: Value) -> None:
    """Keep a block for the next caller."""
    external("PyMem_RawFree", None, (_shared() + _Shared.SPARE_WORKSPACE).atomic_update("xchg", block))


def workspace_in(block: Value) -> Pointer:
    """The aligned part of a block. The block's first two words record that part's size and address."""
    return words_at(words_at(block)[1])


class Team:
    """Adds the workers' functions to a module, and writes the calls of the thread that holds the team."""

    def __init__(self, module: Module, job: Job) -> None:
        self._job = job
        self._work_on_share = module.define("work_on_share", self._write_work_on_share)
        self._worker = module.define("worker", self._write_worker)

    def acquire(self, threads: Value, block: Value, size: Value) -> Value:
        """Try to hold the team for up to `threads` members, the caller included, and return how many it has.

        1 means that the team is not held: it was not wanted, it is busy, or no thread could be had.
        """
        shared, members = _shared(), Variable(1)
        with when(threads > 1), when((shared + _Shared.HELD).compare_exchange(0, 1)):
            self._hire(minimum(threads, MAX_THREADS) - 1)
            members.value = minimum(shared[_Shared.WORKERS] + 1, threads)
            _seat(0)[_Seat.WORKSPACE] = block
            # Even a worker that is not wanted now may still be looking for a task to take.
            for index in loop(1, shared[_Shared.WORKERS] + 1):
                seat = _seat(index)
                with when(~_holds(seat[_Seat.WORKSPACE], size)):
                    larger = _grown(as_value(0), size)
                    with when(larger == 0):
                        members.value = 1
                    with otherwise():
                        external("PyMem_RawFree", None, seat[_Seat.WORKSPACE])
                        seat[_Seat.WORKSPACE] = larger
            with when(members.value == 1):
                self.release()
        return members.value

    def release(self) -> None:
        """Let another caller hold the team."""
        (_shared() + _Shared.HELD).atomic_store(0, "release")

    def spread(self, job: Pointer, context: Pointer, tasks: Value, threads: Value) -> None:
        """Run every task of a job, and return when the last is done."""
        unfinished, members = _shared() + _Shared.UNFINISHED, minimum(tasks, threads)
        unfinished.atomic_store(tasks, "monotonic")
        for index in loop(members):
            seat = _seat(index)
            (seat + _Seat.JOB).atomic_store(job.address, "monotonic")
            (seat + _Seat.MEMBERS).atomic_store(members, "monotonic")
            seat[_Seat.CONTEXT] = context.address
            first, end = (tasks * index + members - 1) // members, (tasks * (index + 1) + members - 1) // members
            (seat + _Seat.SHARE).atomic_store(first | end << 32, "release")
        fence()
        for index in loop(1, members):
            _wake(_seat(index))
        self._take_part(as_value(0))

        def nap() -> None:
            # An idle core lets the system move the worker that is being waited for onto it.
            external("usleep", int32, constant(_NAP_MICROSECONDS, int32))

        _wait(lambda: unfinished.atomic_load("acquire") == 0, nap)

    def _hire(self, wanted: Value) -> None:
        workers, able = _shared() + _Shared.WORKERS, Variable(True)
        with while_loop(lambda: (workers.load() < wanted) & able.value):
            index = workers.load() + 1
            alarm = external("PyThread_allocate_lock", int64)
            able.value = alarm != 0
            with when(able.value):
                external("PyThread_acquire_lock", int32, alarm, constant(1, int32))
                _seat(index)[_Seat.ALARM] = alarm
                able.value = external("PyThread_start_new_thread", int64, self._worker, index) != -1
                with when(able.value):
                    workers.store(index)
                with otherwise():
                    external("PyThread_free_lock", None, alarm)

    def _write_worker(self, index: Int) -> None:
        seat = _seat(index)

        def has_work() -> Value:
            return _is_open((seat + _Seat.SHARE).atomic_load())

        def sleep() -> None:
            (seat + _Seat.ASLEEP).atomic_store(1)
            with when(has_work()):
                _wake(seat)
            external("PyThread_acquire_lock", int32, seat[_Seat.ALARM], constant(1, int32))

        with while_loop(lambda: True):
            _wait(has_work, sleep, restart=True)
            self._take_part(index)

    def _take_part(self, index: Value) -> None:
        own = _seat(index)
        job, members = ((own + word).atomic_load("monotonic") for word in (_Seat.JOB, _Seat.MEMBERS))
        for distance in loop(members):
            other = _seat((index + distance) % members)
            # If the next job has been dealt already, its place to start is this thread's own share.
            with when((other + _Seat.JOB).atomic_load("monotonic") == job):
                self._work_on_share.call(None, own, other)

    def _write_work_on_share(self, own: Ints, seat: Ints) -> None:
        def claim() -> Value:
            return _claim(seat + _Seat.SHARE, own.address == seat.address)

        task, done = Variable(claim()), Variable(0)
        with when(task.value < 0):
            leave()
        job, context = words_at(seat[_Seat.JOB]), words_at(seat[_Seat.CONTEXT])
        perform = self._job(job, context, workspace_in(own[_Seat.WORKSPACE]))
        with while_loop(lambda: task.value >= 0):
            perform(task.value)
            done.value += 1
            task.value = claim()
        (_shared() + _Shared.UNFINISHED).atomic_update("sub", done.value, "acq_rel")


def _shared() -> Pointer:
    return Pointer.to_symbol(SYMBOL, int64)


def _seat(index: Value | int) -> Pointer:
    return _shared() + _Shared.SEATS + index * _BLOCK


def _is_open(share: Value) -> Value:
    return (share & 0xFFFFFFFF) < (share >> 32)


def _claim(share: Pointer, from_front: Value) -> Value:
    """Take one task of a share, or give -1 if none is left."""
    seen, task = Variable(share.atomic_load("monotonic")), Variable(-1)
    with while_loop(lambda: _is_open(seen.value) & (task.value < 0)):
        with when(share.compare_exchange(seen.value, seen.value + select(from_front, 1, -(1 << 32)))):
            task.value = select(from_front, seen.value & 0xFFFFFFFF, (seen.value >> 32) - 1)
        with otherwise():
            seen.value = share.atomic_load("monotonic")
    return task.value


def _wake(seat: Pointer) -> None:
    asleep = seat + _Seat.ASLEEP
    with when(asleep.atomic_load() != 0), when(asleep.atomic_update("xchg", 0) != 0):
        external("PyThread_release_lock", None, seat[_Seat.ALARM])


def _wait(ready: Callable[[], Value], rest: Callable[[], None], *, restart: bool = False) -> None:
    """Spin until `ready`: at first flat out, then giving way to other threads, and after a while with `rest`."""
    spins, start = Variable(0), Variable(0)
    with while_loop(lambda: ~ready()):
        pause()
        spins.value += 1
        with when(spins.value % 128 == 0):
            now = clock()
            start.value = select(start.value == 0, now, start.value)
            with when(now - start.value > _YIELD_AFTER_NS):
                external("sched_yield", int32)
            with when(now - start.value > _REST_AFTER_NS):
                rest()
                if restart:
                    start.value = 0


def _holds(block: Value, size: Value) -> Value:
    return words_at(block).load(1, block != 0, -1) >= size


def _grown(block: Value, size: Value) -> Value:
    """`block` if it holds `size` bytes, or else a new one in its stead."""
    result = Variable(block)
    with when(~_holds(block, size)):
        external("PyMem_RawFree", None, block)
        # Small pages fall on a cache's sets at random, so parts of a large workspace would evict each other.
        unit = select(size < system.HUGE_PAGE // 8, system.CACHE_LINE, system.HUGE_PAGE)
        room = (size + unit - 1) & -unit
        result.value = external("PyMem_RawMalloc", int64, 16 + unit + room)
        with when(result.value != 0):
            start = (result.value + 16 + unit - 1) & -unit
            words_at(result.value)[0], words_at(result.value)[1] = room, start
            if hasattr(mmap, "MADV_HUGEPAGE"):
                with when(unit == system.HUGE_PAGE):
                    external("madvise", int32, start, room, constant(mmap.MADV_HUGEPAGE, int32))
    return result.value
