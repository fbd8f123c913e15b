"""Backward passes: from the gradients of heads to those of variables."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from operator import mul
from typing import Any

import numpy as np

from remx import core
from remx.core import Shape
from remx.errors import ParameterError, ShapeError
from remx.ndarray.alignment import LARGE
from remx.ndarray.base import Array
from remx.ndarray.dispatch import apply
from remx.ndarray.tape import Leaf, mode, propagate

_REQUESTS = ("write", "add", "null")


class Modes:
    """Sets whether this thread records and trains, inside a ``with`` block. None leaves a mode as it is."""

    __slots__ = ("_before", "_recording", "_training")

    def __init__(self, recording: bool | None, training: bool | None) -> None:
        self._recording, self._training = recording, training

    def __enter__(self) -> None:
        self._before = mode.recording, mode.training
        if self._recording is not None:
            mode.recording = bool(self._recording)
        if self._training is not None:
            mode.training = bool(self._training)

    def __exit__(self, *_: object) -> None:
        if self._recording is not None:
            mode.recording = self._before[0]
        if self._training is not None:
            mode.training = self._before[1]


def mark(variable: Array, gradient: Array, request: str) -> None:
    """Make an array a variable whose gradient goes to `gradient`."""
    if request not in _REQUESTS:
        raise ParameterError(f"grad_req must be one of {', '.join(_REQUESTS)}, not {request!r}")
    if gradient._buffer.shape != variable._buffer.shape:
        raise ShapeError(f"a gradient of shape {gradient._buffer.shape} for a variable of {variable._buffer.shape}")
    variable._source = Leaf(gradient, request)


def _regroups(given: Shape, wanted: Shape) -> bool:
    """Say whether merging axes of one shape gives the other, as with (6,) and (2, 3), but not (3, 2) and (2, 3)."""
    if prod(given) != prod(wanted):
        return False
    cuts, others = ({1, *accumulate(shape, mul)} for shape in (given, wanted))
    return cuts <= others or others <= cuts


def starting_gradients(heads: Sequence[Any], given: Sequence[Any]) -> list[Array]:
    """Return a new array for the gradient of each head: a copy of the one given, or ones."""
    if len(heads) != len(given):
        raise ParameterError(f"there are {len(heads)} heads but {len(given)} head gradients")
    gradients: list[Array] = []
    for head, gradient in zip(heads, given, strict=True):
        if gradient is None and head._buffer.nbytes >= LARGE:  # a kernel fills them on every core
            gradients += apply(
                core.full, [], head.shape, 1, head._buffer.dtype, kind=head._dense_class(), context=head._context
            )
        elif gradient is None:
            ones = np.empty_like(head._buffer, order="C")
            ones.fill(1)
            gradients.append(head._dense_class()(ones, head._context))
        elif not _regroups(gradient.shape, head.shape):
            raise ShapeError(f"a head gradient of shape {gradient.shape} for a head of shape {head.shape}")
        else:
            gradient = gradient if gradient.shape == head.shape else gradient.reshape(head.shape)
            gradients.append(gradient.astype(head.dtype))
    return gradients


def backward(heads: Sequence[Array], given: Sequence[Array | None], retain: bool, training: bool) -> None:
    """Write or add its gradient to each variable behind `heads`."""
    with Modes(False, training):
        taken: set[int] = set()
        totals = propagate(heads, starting_gradients(heads, given), retain)
        for leaf, total in totals.items():
            if leaf.request != "null":
                _deliver(leaf, total, id(total) not in taken)
                taken.add(id(total))


def _deliver(leaf: Leaf, total: Any, owned: bool) -> None:
    target: Any = leaf.gradient
    leaf.fresh = True
    if leaf.request == "add":
        if total is not None:
            target += total.astype(target.dtype, copy=False)
    elif total is None:
        target[slice(None) if target.ndim else ...] = 0
    elif owned and total._storage is None and total.stype == target.stype == "default" and total.dtype is target.dtype:
        target._assign(total._read())
    elif owned and total.stype == target.stype != "default" and total.dtype is target.dtype:
        target._take_over(total)
    else:
        total.copyto(target)
