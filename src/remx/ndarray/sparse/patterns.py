"""Where a sparse array stores values. A pattern is valid and never changes, so arrays share it freely.

Both kinds list rising *keys*: of rows, or of elements in row-major order. Most work needs to know no more.
"""

from __future__ import annotations

from math import prod
from typing import ClassVar, Self

import numpy as np

from remx import system
from remx.core import Buffer, DType, Shape
from remx.core.sparse_format import CsrParts, Fault, RowSparseParts, SparseFormatError, SparseParts, check_format
from remx.errors import OutOfMemoryError, ShapeError
from remx.lazy import cached_property
from remx.ndarray.alignment import LARGE, aligned_like
from remx.ndarray.sparse.loops import Groups, filled_rows, group, search, take_rows

_SURELY_FITS = 1 << 26


def dense_zeros(shape: Shape, dtype: DType) -> Buffer:
    """Return zeros, or refuse now if filling them in would exhaust the memory."""
    size = prod(shape) * dtype.itemsize
    if size > _SURELY_FITS and size > (free := system.available_memory()):
        raise OutOfMemoryError(
            f"the dense form of a sparse array of shape {shape} takes {size / 2**30:,.1f} GiB, "
            f"but only {free / 2**30:,.1f} GiB are free"
        )
    zeros = np.zeros(shape, dtype)
    return zeros if size < LARGE else aligned_like(zeros, dtype, np.zeros)


class Pattern:
    """The part that both kinds have in common."""

    stype: ClassVar[str]
    shape: Shape
    indices: Buffer

    @property
    def keys(self) -> Buffer:
        """The stored positions along the first axis of `keyed_shape`."""
        raise NotImplementedError

    @classmethod
    def keyed_shape(cls, shape: Shape) -> Shape:
        """Return the shape in which keys index an array of `shape`."""
        raise NotImplementedError

    @classmethod
    def of_keys(cls, shape: Shape, keys: Buffer) -> Self:
        """Return the pattern with these keys."""
        raise NotImplementedError

    def parts(self, values: Buffer) -> SparseParts:
        """Return the plain parts of the array that stores `values`."""
        raise NotImplementedError

    def matches(self, other: Pattern) -> bool:
        """Say whether a pattern of the same shape stores the same positions."""
        if other is self or other.stype != self.stype or len(other.indices) != len(self.indices):
            return other is self
        return not np.count_nonzero(other.keys != self.keys)

    def pick(self, dense: Buffer) -> Buffer:
        """Return the values at the stored positions of an array that broadcasts to the shape."""
        raise NotImplementedError

    def converted(self, values: Buffer) -> tuple[Pattern, Buffer]:
        """Return the pattern of the other kind, and its values."""
        raise NotImplementedError

    @property
    def is_full(self) -> bool:
        """Whether everything is stored, so that the values lie as in a dense array."""
        return len(self.indices) == self.keyed_shape(self.shape)[0]

    def spread(self, values: Buffer) -> Buffer:
        """Return a new dense array with `values` at the stored positions."""
        dense = dense_zeros(self.shape, values.dtype)
        dense.reshape(self.keyed_shape(self.shape))[self.keys] = values
        return dense

    def find(self, keys: Buffer) -> Buffer:
        """Return the place of each of `keys` among the values, or -1 if it is not stored."""
        return keys if self.is_full else search(self.keys, keys)

    def look_up(self, values: Buffer, keys: Buffer) -> Buffer:
        """Return the value for each of `keys`, with zeros for those that are not stored."""
        return take_rows(values, self.find(keys))


class RowPattern(Pattern):
    """Whole rows."""

    stype = "row_sparse"

    def __init__(self, shape: Shape, indices: Buffer) -> None:
        self.shape, self.indices = shape, indices

    @property
    def keys(self) -> Buffer:
        return self.indices

    @classmethod
    def keyed_shape(cls, shape: Shape) -> Shape:
        if not shape:
            raise ShapeError("a row-sparse array needs at least one axis")
        return shape

    @classmethod
    def of_keys(cls, shape: Shape, keys: Buffer) -> Self:
        return cls(shape, keys)

    def parts(self, values: Buffer) -> SparseParts:
        return RowSparseParts(self.shape, values, self.indices)

    def pick(self, dense: Buffer) -> Buffer:
        return (
            take_rows(dense, self.indices)
            if dense.shape == self.shape
            else np.ascontiguousarray(np.broadcast_to(dense, self.shape)[self.indices])
        )

    def converted(self, values: Buffer) -> tuple[Pattern, Buffer]:
        CsrPattern.keyed_shape(self.shape)
        rows, columns = np.nonzero(values)
        return CsrPattern.of_keys(self.shape, self.indices[rows] * self.shape[1] + columns), values[rows, columns]


class CsrPattern(Pattern):
    """Single elements of a matrix, row by row."""

    stype = "csr"

    def __init__(self, shape: Shape, indices: Buffer, indptr: Buffer) -> None:
        self.shape, self.indices, self.indptr = shape, indices, indptr

    @property
    def rows(self) -> Buffer:
        """The row of each value."""
        return np.arange(self.shape[0]).repeat(self.indptr[1:] - self.indptr[:-1])

    @cached_property
    def keys(self) -> Buffer:
        keys: Buffer = self.rows * self.shape[1] + self.indices
        return keys

    @cached_property
    def by_column(self) -> tuple[Groups, Buffer]:
        """The values grouped by column, and their rows in that order. A batch's products all share them."""
        groups = group(self.indices, self.shape[1])
        return groups, take_rows(self.rows, groups.order)

    @classmethod
    def keyed_shape(cls, shape: Shape) -> Shape:
        if len(shape) != 2:
            raise ShapeError(f"a CSR array has two axes, not shape {shape}")
        return (shape[0] * shape[1],)

    @classmethod
    def of_keys(cls, shape: Shape, keys: Buffer) -> Self:
        width = max(shape[1], 1)
        return cls(shape, keys % width, keys.searchsorted(np.arange(0, (shape[0] + 1) * width, width)))

    def parts(self, values: Buffer) -> SparseParts:
        return CsrParts(self.shape, values, self.indices, self.indptr)

    def pick(self, dense: Buffer) -> Buffer:
        if dense.shape == self.shape and dense.flags.c_contiguous:
            return take_rows(dense.ravel(), self.keys)
        values: Buffer = np.broadcast_to(dense, self.shape)[self.rows, self.indices]
        return values

    def converted(self, values: Buffer) -> tuple[Pattern, Buffer]:
        filled = np.flatnonzero(np.diff(self.indptr))
        packed = CsrPattern((len(filled), self.shape[1]), self.indices, self.indptr[np.append(filled, -1)])
        return RowPattern(self.shape, filled), packed.spread(values)


PATTERNS: dict[str, type[Pattern]] = {"csr": CsrPattern, "row_sparse": RowPattern}


def compress(stype: str, dense: Buffer) -> tuple[Pattern, Buffer]:
    """Return the pattern and the values of the rows, or the elements, that are not zero."""
    kind = PATTERNS[stype]
    keyed = dense.reshape(kind.keyed_shape(dense.shape))
    keys = filled_rows(keyed)
    return kind.of_keys(dense.shape, keys), take_rows(keyed, keys)


def validate(parts: SparseParts) -> tuple[Pattern, Buffer]:
    """Return the pattern and the values of parts from outside. Indices that are merely out of order are sorted."""
    pattern = (
        CsrPattern(parts.shape, parts.indices, parts.indptr)
        if isinstance(parts, CsrParts)
        else RowPattern(parts.shape, parts.indices)
    )
    try:
        check_format(parts)
    except SparseFormatError as error:
        if error.fault not in (Fault.CSRIdxErr, Fault.RSPIdxErr):
            raise
        if parts.indices.min() < 0 or parts.indices.max() >= parts.shape[isinstance(parts, CsrParts)]:
            raise
        groups = group(pattern.keys, pattern.keyed_shape(parts.shape)[0])
        if len(groups.keys) < len(parts.indices):
            raise
        return pattern.of_keys(parts.shape, groups.keys), parts.data.take(groups.order, 0)
    return pattern, parts.data
