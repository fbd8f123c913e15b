"""What remx asks of the operating system: processors, memory, and folders that only the user can write."""

from __future__ import annotations

import math
import mmap
import os
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from remx.errors import OutOfMemoryError, ParameterError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

CACHE_LINE = 64
HUGE_PAGE = 2 << 20

_PROC = Path("/proc")
_CGROUPS = Path("/sys/fs/cgroup")


def count_from_environment(*names: str, default: int) -> int:
    """The whole number held by the first of these environment variables that is set."""
    for name in names:
        if text := os.environ.get(name, "").strip():
            if not text.isdecimal():
                raise ParameterError(f"{name} must be a whole number, 0 or more, not {text!r}.")
            return int(text)
    return default


def usable_cores() -> int:
    """How many processors this process can keep busy, given its affinity and the quotas of its control groups."""
    return _within_quotas(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def _within_quotas(cores: int) -> int:
    for group in _control_groups("cpu"):
        quota = _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if len(quota) == 2:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return max(cores, 1)


def thread_budget() -> int:
    """How many threads one kernel may use: ``REMX_NUM_THREADS`` or MXNet's variable for it, else every usable core.

    The ranks that an MPI launcher starts on one machine share its cores equally.
    """
    if chosen := count_from_environment("REMX_NUM_THREADS", "MXNET_OMP_MAX_THREADS", default=0):
        return chosen
    if (ranks := count_from_environment("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", default=1)) > 1:
        return max(min(usable_cores(), _within_quotas(os.cpu_count() or 1) // ranks), 1)
    return usable_cores()


def permit_amx() -> bool:
    """On x86-64, ask Linux to let this process, with its threads and forks, use AMX's registers. Say if it may."""
    import ctypes

    arch_prctl, request_permission, tile_data = map(ctypes.c_long, (158, 0x1023, 18))
    return sys.platform == "linux" and not ctypes.CDLL(None).syscall(arch_prctl, request_permission, tile_data)


def total_memory() -> int:
    """The bytes of memory in the machine, or the limit of this process's control groups if that is lower."""
    physical = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
    limits = (group / name for group in _control_groups("memory") for name in ("memory.max", "memory.limit_in_bytes"))
    return min([physical, *_numbers(*limits)])


def available_memory() -> int:
    """An estimate of the bytes that can still be allocated without swapping."""
    for line in _text(_PROC / "meminfo").splitlines():
        if line.startswith("MemAvailable:"):
            return min(int(line.split()[1]) * 1024, total_memory())
    return total_memory()


def allocate(size: int, huge: bool = True) -> NDArray[np.uint8]:
    """Uninitialised bytes that start on a cache line. If `huge`, a large block asks for huge pages."""
    import numpy as np  # The engine needs this module, and no arrays.

    try:
        if size < HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
            return aligned(np.empty(size + CACHE_LINE, np.uint8), size, CACHE_LINE)
        pages = mmap.mmap(-1, size + HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    except (MemoryError, OSError, OverflowError, ValueError) as error:
        raise OutOfMemoryError(f"Cannot allocate {size:,} bytes.") from error
    whole = np.frombuffer(pages, np.uint8)
    if huge:
        with suppress(OSError):  # Only advice, which a kernel built without huge pages refuses.
            pages.madvise(mmap.MADV_HUGEPAGE, -whole.ctypes.data % HUGE_PAGE, size)
    return aligned(whole, size, HUGE_PAGE)


def discard(part: NDArray[np.uint8]) -> None:
    """Give the system back the whole pages within a slice of a large block from `allocate`. Their content is lost."""
    whole: Any = part.base
    if len(part) >= mmap.PAGESIZE and isinstance(pages := getattr(whole.base, "obj", None), mmap.mmap):
        start = part.ctypes.data - whole.ctypes.data
        first, end = start + -start % mmap.PAGESIZE, (start + len(part)) // mmap.PAGESIZE * mmap.PAGESIZE
        with suppress(OSError):  # Locked pages stay.
            pages.madvise(mmap.MADV_DONTNEED, first, end - first)


def make_private_folder(folder: Path) -> None:
    """Create `folder` for this user alone. Raise `PermissionError` if it exists and another user could write to it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if hasattr(os, "geteuid") and (status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)):
        raise PermissionError(f"Other users can write to {folder}.")


def at_fork(
    *,
    before: Callable[[], object] = lambda: None,
    in_parent: Callable[[], object] = lambda: None,
    in_child: Callable[[], object] = lambda: None,
) -> None:
    """Call these functions around every ``fork``, on the systems that have one."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


def lock_per_process() -> Callable[[], threading.RLock]:
    """Return a function that gives a lock. A forked child, which lacks the thread that may hold it, gets a new one."""
    locks: dict[int, threading.RLock] = {}
    return lambda: locks.setdefault(os.getpid(), threading.RLock())


def aligned(block: NDArray[np.uint8], size: int, alignment: int) -> NDArray[np.uint8]:
    """The first `size` bytes of `block` that start at a multiple of `alignment`."""
    start = -block.ctypes.data % alignment
    return block[start : start + size]


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of its ancestors, in either version of the hierarchy."""
    for line in _text(_PROC / "self" / "cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (_CGROUPS / controllers / ancestor for ancestor in (group, *group.parents))


def _numbers(*files: Path) -> list[int]:
    """The whole numbers in these files. The words for "no limit", ``max`` and ``-1``, are left out."""
    return [int(word) for file in files for word in _text(file).split() if word.isdecimal()]


def _text(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
