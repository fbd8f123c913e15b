"""Primitives that move elements to or from positions given by data.

Indices are int64 and count from the end when negative. One outside its axis raises `BoundsError`; an operator that
clips or wraps does so itself, beforehand.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from remx.core.dtypes import int64
from remx.core.elementwise import cast
from remx.core.idioms import idiom
from remx.core.movement import along, broadcast_to
from remx.core.shapes import Shape, axis_index, broadcast_shapes
from remx.core.sources import iota, zeros_like
from remx.core.tensor import Buffer, Primitive, Spec, Tensor
from remx.errors import BoundsError, DTypeError, ShapeError

_MOST_LISTED = 1 << 18


def _gathered_shape(x: Tensor, axis: int, indices: Sequence[Tensor]) -> Shape:
    if axis + len(indices) > x.ndim:
        raise ShapeError(f"{len(indices)} indices from axis {axis} on are too many for shape {x.shape}")
    return (*x.shape[:axis], *broadcast_shapes(*[index.shape for index in indices]), *x.shape[axis + len(indices) :])


@dataclass(frozen=True)
class Gather(Primitive):
    """``x[:, ..., i, j, ...]``: index tensors, which broadcast together, on consecutive axes from `axis` on."""

    axis: int

    def infer(self, x: Tensor, *indices: Tensor) -> Spec:
        return Spec(_gathered_shape(x, self.axis, indices), x.dtype)

    def evaluate(self, x: Buffer, *indices: Buffer) -> Any:
        try:
            if len(indices) == 1:
                return x.take(indices[0], self.axis)
            return x[(slice(None),) * self.axis + indices].copy()  # scalar indices would give a view
        except IndexError as error:
            raise BoundsError(str(error)) from None

    def gradient(self, dy: Tensor, y: Tensor, x: Tensor, *indices: Tensor) -> Tensor:
        return Scatter(self.axis, "add")(zeros_like(x), dy, *indices)


@dataclass(frozen=True)
class Scatter(Primitive):
    """A copy of `base` with `values` set or added where `Gather` would read. Of repeated settings the last wins."""

    axis: int
    mode: Literal["set", "add"]

    def infer(self, base: Tensor, values: Tensor, *indices: Tensor) -> Spec:
        if values.dtype != base.dtype:
            raise DTypeError(f"cannot scatter {values.dtype} values into {base.dtype}")
        return base.spec

    def evaluate(self, base: Buffer, values: Buffer, *indices: Buffer) -> Buffer:
        result = base.copy()
        key: Any = (slice(None),) * self.axis + indices
        try:
            if self.mode == "set":
                result[key] = values
            elif result.ndim > 1 and result.size <= min(4 * values.size, _MOST_LISTED):  # only the flat form is fast
                places = np.arange(result.size).reshape(result.shape)[key]
                np.add.at(result.reshape(-1), places.ravel(), values.ravel())
            else:
                np.add.at(result, key, values)
        except IndexError as error:
            raise BoundsError(str(error)) from None
        return result

    def gradient(self, dy: Tensor, y: Tensor, base: Tensor, values: Tensor, *indices: Tensor) -> tuple[Tensor, Tensor]:
        return dy if self.mode == "add" else self(dy, zeros_like(values), *indices), Gather(self.axis)(dy, *indices)


def gather(x: Tensor, indices: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Index consecutive axes of `x`, from `axis` on, with tensors that broadcast together."""
    return Gather(axis_index(axis, x.ndim))(x, *[cast(index, int64) for index in indices])


def take(x: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    """Index one axis of `x` with a tensor."""
    return gather(x, [index], axis)


def scatter(
    base: Tensor, indices: Sequence[Tensor], values: Tensor, axis: int = 0, mode: Literal["set", "add"] = "set"
) -> Tensor:
    """Return `base` with `values`, which broadcast, set or added where `gather` would read."""
    axis = axis_index(axis, base.ndim)
    values = broadcast_to(values, _gathered_shape(base, axis, indices))
    return Scatter(axis, mode)(base, values, *[cast(index, int64) for index in indices])


def coordinates(shape: Shape, index: Tensor, axis: int) -> list[Tensor]:
    """Return an index for every axis of `shape`: `index` on `axis`, and each element's own position on the others."""
    axis = axis_index(axis, len(shape))
    return [index if other == axis else along(iota(extent), other, len(shape)) for other, extent in enumerate(shape)]


@idiom
def take_along_axis(x: Tensor, index: Tensor, axis: int) -> Tensor:
    """Pick, from each line of `x` along `axis`, the positions in the matching line of `index`."""
    return gather(x, coordinates(x.shape, index, axis))
