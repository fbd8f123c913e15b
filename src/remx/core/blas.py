"""Keeps the threads of NumPy's BLAS out of short products.

Waking them costs more than they save there, and they then spin on the cores that remx's own threads need.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from remx import system
from remx.core.tensor import Buffer

_SHORT = range(1 << 18, 1 << 25)
"""Counts of multiplications: from where BLAS starts to use threads, to about a millisecond."""

_lock = threading.Lock()


@cache
def _libraries(with_scipy: bool) -> list[Any]:
    """SciPy brings a BLAS of its own, whenever it comes to be imported."""
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def one_thread() -> Iterator[None]:
    """Inside the block, BLAS and LAPACK run on the caller's thread alone."""
    with _lock:  # the setting belongs to the process, so two callers must not restore each other's
        libraries = _libraries("scipy.linalg" in sys.modules)
        counts = [library.get_num_threads() for library in libraries]
        try:
            for library in libraries:
                library.set_num_threads(1)
            yield
        finally:
            for library, count in zip(libraries, counts, strict=True):
                library.set_num_threads(count)


def multiply(a: Buffer, b: Buffer) -> Any:
    """Return ``a @ b``."""
    if a.shape[-2] * a.shape[-1] * b.shape[-1] not in _SHORT:
        return a @ b
    with one_thread():
        return a @ b


system.at_fork(before=_lock.acquire, in_parent=_lock.release, in_child=_lock.release)
