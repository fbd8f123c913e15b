"""Things that are made when they are first asked for, and then kept."""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar

_Value = TypeVar("_Value")

_MOST_BYTES = 64 << 20


def remember(
    cache: dict[Any, _Value], key: Hashable, value: _Value, limit: int = 64, size: Callable[[_Value], int] | None = None
) -> _Value:
    """Store a value and return it, making room by dropping the oldest. Threads may do so at the same time.

    `size` gives the bytes that a value holds, which are then bounded too.
    """
    # Values under an even share of the bytes are bounded by their number.
    if size and (held := size(value)) > _MOST_BYTES // limit:
        for older, each in reversed(cache.copy().items()):
            if (bytes_held := size(each)) > _MOST_BYTES // limit and (held := held + bytes_held) > _MOST_BYTES:
                cache.pop(older, None)
    if len(cache) >= limit:
        for oldest in list(cache)[: 1 + limit // 8]:
            cache.pop(oldest, None)
    cache[key] = value
    return value


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property:
        """`functools.cached_property` without the lock that it has in Python 3.11.

        All instances of a class share that lock, so threads would compile in turn, and a child that was forked
        meanwhile would wait for ever. Threads that race here may each compute a value, and all get the first.
        """

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute, self.__doc__ = compute, compute.__doc__

        def __set_name__(self, owner: type, name: str) -> None:
            self._name = name

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            return self if instance is None else vars(instance).setdefault(self._name, self._compute(instance))
