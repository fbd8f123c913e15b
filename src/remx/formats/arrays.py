"""Array files (`.params`, `.nd`) of every MXNet version, told apart from NumPy's by their first bytes."""

import os
import struct
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import cache
from io import BytesIO
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from remx.core import dtypes
from remx.core.sparse_format import CsrParts, RowSparseParts, SparseParts
from remx.errors import FormatError, MXNetError
from remx.formats import npy
from remx.formats.binary import MAX_AXES, Cursor, Stored, as_bytes, checked, index_array
from remx.formats.files import Source, Target, bytes_left, name_of, reading, writing
from remx.formats.whole import WholeFile

_LIST_MAGIC = struct.pack("<Q", 0x112)
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DENSE, _ROW_SPARSE, _CSR = range(3)
_FIRST_CPU = struct.pack("<ii", 1, 0)

# A CSR array that stores nothing is saved without its indptr, so here alone no bytes vouch for a size.
MAX_EMPTY_CSR_ROWS = 1 << 27


def read_ahead(source: Source) -> Source | WholeFile:
    """What to give `read_arrays` in place of `source`. If that is a large file, another thread reads it meanwhile."""
    return (WholeFile.if_large(source, _LIST_MAGIC) if isinstance(source, str | os.PathLike) else None) or source


def read_arrays(
    source: Source | WholeFile, np_shape: bool | None = None
) -> list[Stored | None] | dict[str, Stored | None]:
    """The arrays of an MXNet, npz or npy file: a dict if they have names, else a list.

    `None` stands for an array that was saved before it had a shape. Sparse arrays have passed the full format check.
    An extent of 0 means empty under NumPy's conventions and otherwise unknown; given `np_shape`, the file must agree.
    """
    if isinstance(source, WholeFile) or isinstance(source := read_ahead(source), WholeFile):
        with closing(source.cursor()) as whole:
            return _read_list(whole, source.name, np_shape)
    name = name_of(source)
    with reading(source) as stream:
        start = stream.tell()
        head = stream.read(64)
        stream.seek(start)
        if head.startswith(npy.ZIP_MAGIC):
            return {**npy.read_npz(stream, name)}
        cursor = Cursor(stream, name, bytes_left(stream))
        if head.startswith(npy.MAGIC):
            return [npy.read_npy(cursor)]
        if head.startswith(_LIST_MAGIC):
            return _read_list(cursor, name, np_shape)
    raise FormatError(f"{name}: not an array file (MXNet, npz or npy): {_describe(head)}")


def read_pickled_array(content: bytes | bytearray) -> Stored | None:
    """The array in the state that MXNet gives to `pickle`."""
    name = "a pickled array"
    return _read_array(Cursor(BytesIO(content), name, len(content)), name)


def _describe(head: bytes) -> str:
    if not head:
        return "it is empty"
    if head.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; fetch the real file with `git lfs pull`"
    return f"it starts with {head[:16]!r}"


def _read_list(cursor: Cursor, name: str, np_shape: bool | None) -> list[Stored | None] | dict[str, Stored | None]:
    _magic, _reserved, count = cursor.numbers("<3Q")
    arrays = [_read_array(cursor, f"{name}, array {position}", np_shape) for position in range(count)]
    (name_count,) = cursor.numbers("<Q")
    if name_count == 0:
        return arrays
    if name_count != count:
        raise cursor.error(f"{count} arrays are followed by {name_count} names")
    try:
        return {cursor.take(*cursor.numbers("<Q")).decode(): array for array in arrays}
    except UnicodeDecodeError as error:
        raise cursor.error(f"the array name {error.object[:80]!r} is not UTF-8") from error


def _read_array(cursor: Cursor, where: str, np_shape: bool | None = None) -> Stored | None:
    (version,) = cursor.numbers("<I")
    storage = cursor.numbers("<i")[0] if version in (_V2, _V3) else _DENSE
    if storage in (_ROW_SPARSE, _CSR):
        return _read_sparse(cursor, storage, where)
    # The earliest files have no magic: their first word is the number of axes.
    shape = _read_shape(cursor) if version in (_V1, _V2, _V3) else _read_extents(cursor, version, "I")
    if shape is None or -1 in shape or (not shape and version != _V3):
        return None
    if storage != _DENSE:
        raise cursor.error(f"{storage} is not a storage type")
    if 0 in shape and np_shape == (version != _V3):
        raise cursor.error(f"an array of shape {shape} must be loaded as it was saved, in mx.np_shape({not np_shape})")
    return cursor.array(shape, _read_dtype(cursor, after_device=True))


def _read_sparse(cursor: Cursor, storage: int, where: str) -> SparseParts | None:
    data_shape, shape = _read_shape(cursor), _read_shape(cursor)
    if not shape:
        return None
    dtype = _read_dtype(cursor, after_device=True)
    layouts = [(_read_dtype(cursor), _read_shape(cursor)) for _ in range(2 if storage == _CSR else 1)]
    if min(shape) < 0:
        raise cursor.error(f"a sparse array cannot have the shape {shape}")
    data = cursor.array(data_shape or (0,), dtype)
    *pointers, indices = (index_array(cursor.array(extents or (0,), kind), where) for kind, extents in layouts)
    if storage == _ROW_SPARSE:
        return checked(RowSparseParts(shape, data, indices), where)
    (indptr,) = pointers
    if indptr.size == indices.size == 0:
        if shape[0] > MAX_EMPTY_CSR_ROWS:
            raise cursor.error(f"an empty CSR array has at most {MAX_EMPTY_CSR_ROWS:,} rows, not {shape[0]:,}")
        indptr = np.zeros(shape[0] + 1, np.int64)
    return checked(CsrParts(shape, data, indices, indptr), where)


def _read_shape(cursor: Cursor) -> tuple[int, ...] | None:
    (axes,) = cursor.numbers("<i")
    return None if axes == -1 else _read_extents(cursor, axes, "q")


def _read_extents(cursor: Cursor, axes: int, code: str) -> tuple[int, ...]:
    if not 0 <= axes <= MAX_AXES:
        raise cursor.error(f"the file is damaged: an array has 0 to {MAX_AXES} axes, not {axes}")
    return cursor.numbers(f"<{axes}{code}")


def _read_dtype(cursor: Cursor, after_device: bool = False) -> np.dtype[Any]:
    (code,) = cursor.numbers("<8xi" if after_device else "<i")
    try:
        return dtypes.from_code(code)
    except MXNetError as error:
        raise cursor.error(f"{code} is not the code of an element type") from error


def write_arrays(
    target: Target, arrays: Sequence[Stored | None] | Mapping[str, Stored | None], np_shape: bool = False
) -> None:
    """Save a list or a dict of arrays in MXNet's format.

    With `np_shape`, dense arrays take the layout that MXNet reads under NumPy shape semantics. An array with no axes
    always does, as the other layout cannot hold it.
    """
    names = [name.encode() for name in arrays] if isinstance(arrays, Mapping) else []
    with writing(target) as stream:
        stream.write(_LIST_MAGIC + struct.pack("<QQ", 0, len(arrays)))
        for array in arrays.values() if isinstance(arrays, Mapping) else arrays:
            _write_array(stream, array, np_shape)
        stream.write(struct.pack("<Q", len(names)))
        stream.writelines(struct.pack("<Q", len(name)) + name for name in names)


def pickled_array(array: Stored) -> bytes:
    """The state that MXNet gives to `pickle` for an array."""
    _write_array(stream := BytesIO(), array, np_shape=False)
    return stream.getvalue()


def _write_array(stream: BinaryIO, array: Stored | None, np_shape: bool) -> None:
    if array is None:
        stream.write(struct.pack("<Iii", *((_V3, _DENSE, -1) if np_shape else (_V2, _DENSE, 0))))
    elif isinstance(array, np.ndarray):
        _write_dense(stream, array, _V3 if np_shape or array.ndim == 0 else _V2)
    else:
        _write_sparse(stream, array)


def _write_dense(stream: BinaryIO, array: NDArray[Any], version: int) -> None:
    stream.write(
        struct.pack("<Ii", version, _DENSE) + _shape_bytes(array.shape) + _FIRST_CPU + _dtype_bytes(array.dtype)
    )
    stream.write(as_bytes(array))


def _write_sparse(stream: BinaryIO, parts: SparseParts) -> None:
    checked(parts, "cannot save a sparse array that could not be loaded again")
    storage, indices = (
        (_CSR, [parts.indptr, parts.indices]) if isinstance(parts, CsrParts) else (_ROW_SPARSE, [parts.indices])
    )
    stream.write(struct.pack("<Ii", _V2, storage) + _shape_bytes(parts.data.shape) + _shape_bytes(parts.shape))
    stream.write(_FIRST_CPU + _dtype_bytes(parts.data.dtype))
    stream.writelines(_dtype_bytes(array.dtype) + _shape_bytes(array.shape) for array in indices)
    stream.writelines(as_bytes(array) for array in (parts.data, *indices))


def _shape_bytes(shape: tuple[int, ...]) -> bytes:
    return struct.pack(f"<i{len(shape)}q", len(shape), *shape)


@cache
def _dtype_bytes(dtype: np.dtype[Any]) -> bytes:
    return struct.pack("<i", dtypes.to_code(dtype))
