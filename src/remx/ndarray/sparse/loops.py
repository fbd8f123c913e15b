"""The few loops that sparse work comes down to. Large ones run on generated kernels, and small ones on NumPy."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from importlib import import_module
from math import prod
from typing import Any, NamedTuple

import numpy as np

from remx import core
from remx.backends.cpu.pool import pool
from remx.compiler import Options, Program
from remx.compiler.program import uses_kernel
from remx.core import Buffer
from remx.core.evaluation import quiet
from remx.core.sparse_format import SparseParts
from remx.ops.indexing import marked

_SMALL = 1 << 12
_FEW_ROWS = 32
_OPTIONS = Options(precision="float32")


@cache
def _kernels(name: str) -> Any:
    return import_module(f"remx.backends.cpu.kernels.sparse.{name}")


def _compiles(elements: int) -> bool:
    return elements > 0 and uses_kernel(elements >= _SMALL)


class Groups(NamedTuple):
    """The positions that hold ``keys[g]`` are ``order[starts[g]:starts[g + 1]]``. Keys and positions both rise."""

    keys: Buffer
    starts: Buffer
    order: Buffer


def group(keys: Buffer, limit: int) -> Groups:
    """Bring together the equal ones among int64 keys in ``range(limit)``."""
    bits = (limit - 1).bit_length()
    if _compiles(len(keys)) and bits + len(keys).bit_length() < 64:
        return Groups(*_kernels("grouping").group(keys, bits, _OPTIONS.team_size))
    order = keys.argsort(kind="stable")
    ordered = keys[order]
    starts = _run_limits(ordered)
    return Groups(ordered[starts[:-1]], starts, order)


def _run_limits(ordered: Buffer) -> Buffer:
    """Where each run of equal elements starts, and where the last one ends."""
    changes = np.empty(len(ordered) + 1, bool)
    changes[0] = changes[-1] = True
    np.not_equal(ordered[1:], ordered[:-1], changes[1:-1])
    return changes.nonzero()[0]


def search(listed: Buffer, keys: Buffer) -> Buffer:
    """Return the place of each of the int64 `keys` in a rising list, or -1."""
    if not len(listed):
        return np.full_like(keys, -1)
    if _compiles(keys.size):
        places: Buffer = _kernels("search").search(listed, keys, _OPTIONS.team_size)
        return places
    places = listed.searchsorted(keys)
    return np.where(listed.take(places, mode="clip") == keys, places, -1)


def filled_rows(table: Buffer) -> Buffer:
    """Return the positions of the rows, or of a vector's elements, that are not zero throughout."""
    if table.ndim == 1:
        marks = table != 0
    elif table.dtype.char in "fd" and table.flags.c_contiguous and _compiles(table.size // 16):
        marks = _kernels("marking").filled(table, _OPTIONS.team_size)
    else:
        marks = (table != 0).any(tuple(range(1, table.ndim)))
    positions: Buffer = marked(marks)[0]
    return positions


def take_rows(table: Buffer, rows: Buffer) -> Buffer:
    """Return ``table[rows]``, with zeros for the row -1."""
    result = pool.empty((*rows.shape, *table.shape[1:]), table.dtype)
    if len(table) and table.flags.c_contiguous and _compiles(result.size // 8):
        _kernels("taking").take_rows(table, np.ascontiguousarray(rows), result, _OPTIONS.team_size)
        return result
    if len(table):
        table.take(rows, 0, result, "clip")
    result[rows < 0] = 0
    return result


def sum_rows(
    starts: Buffer, rows: Buffer, table: Buffer, factors: Buffer | None = None, order: Buffer | None = None
) -> Buffer:
    """Return, for each run of `k` between two `starts`, the sum of ``factors[order[k]] * table[rows[k]]``."""
    shape, width, dtype = (len(starts) - 1, *table.shape[1:]), prod(table.shape[1:]), table.dtype
    matrix = table.reshape(len(table), width)
    assert factors is None or factors.dtype == dtype
    if dtype.char in "fd" and _compiles(len(rows) * width):
        sums: Buffer = _kernels("products").sum_rows(starts, rows, matrix, factors, order, _OPTIONS.team_size)
        return sums.reshape(shape)
    terms = matrix[rows].astype(core.widened(dtype), copy=False)
    if factors is not None:
        quiet.copy().run(np.multiply, terms, (factors if order is None else factors[order])[:, None], terms)
    sums, filled = np.zeros((shape[0], width), dtype), starts[1:] > starts[:-1]
    if terms.size:
        quiet.copy().run(lambda: sums.__setitem__(filled, np.add.reduceat(terms, starts[:-1][filled])))
    return sums.reshape(shape)


def add_by_key(keys: Sequence[Buffer], values: Sequence[Buffer], limit: int) -> tuple[Buffer, Buffer]:
    """Return all that are in any of some rising lists of keys, and for each the sum of the rows that go with it."""
    listed = np.concatenate(keys)
    if len(keys) > 2 or _compiles(len(listed)):
        distinct, starts, order = group(listed, limit)
        return distinct, sum_rows(starts, order, joined(values))
    listed.sort()
    distinct = listed[_run_limits(listed)[:-1]]
    if values[1].dtype.char in "fd" and _compiles(values[1].size // 8):
        sums, second = take_rows(values[0], search(keys[0], distinct)), np.ascontiguousarray(values[1])
        _kernels("taking").take_rows(second, search(keys[1], distinct), sums, _OPTIONS.team_size, add=True)
        return distinct, sums
    sums = np.zeros((len(distinct), *values[0].shape[1:]), values[0].dtype)
    sums[distinct.searchsorted(keys[0])] = values[0]
    places = distinct.searchsorted(keys[1])
    sums[places] = quiet.copy().run(np.add, sums.take(places, 0), values[1])
    return distinct, sums


def add_alike(values: Sequence[Buffer], subtract: bool) -> Buffer:
    """Return the sum of arrays of one shape, or the difference of two."""
    if len(values) == 1:
        return joined(values)
    total, sums = values[0], pool.empty(values[0].shape, values[0].dtype)
    combine: Any = np.subtract if subtract else np.add
    for term in values[1:]:
        total = quiet.copy().run(combine, total, term, sums)
    return sums


def are_merged_by_rows(values: Sequence[Buffer]) -> bool:
    """Say whether `merge_rows` takes CSR matrices that store these values."""
    return len(values) == 2 and values[0].dtype.char in "fd" and _compiles(len(values[0]) + len(values[1]))


def merge_rows(a: SparseParts, b: SparseParts) -> tuple[Buffer, Buffer, Buffer]:
    """Return the data, indices and indptr of the sum of two CSR matrices."""
    merged: tuple[Buffer, Buffer, Buffer] = _kernels("merging").merge_rows(a, b, _OPTIONS.team_size)
    return merged


def joined(parts: Sequence[Buffer]) -> Buffer:
    """Return the rows of all the parts in one new array."""
    return np.concatenate(parts, out=pool.empty((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype))


def padded(values: Buffer) -> Buffer:
    """Repeat the last row up to a round count, so that arrays of about one length share their programs.

    The result may be `values` itself.
    """
    grain = 1 << max(len(values).bit_length() - 3, 0)
    if len(values) <= _FEW_ROWS or len(values) % grain == 0:
        return np.ascontiguousarray(values)
    result = pool.empty((len(values) + -len(values) % grain, *values.shape[1:]), values.dtype)
    result[: len(values)], result[len(values) :] = values, values[-1:]
    return result


@lru_cache(64)
def _row_update(program: Program, tables: int) -> Any:
    return _kernels("updates").RowUpdate.of(program.graph, tables)


def update_rows(
    program_for: Callable[[int], Program], rows: Buffer, tables: Sequence[Buffer], given: Buffer, *others: Buffer
) -> None:
    """Change distinct `rows` of the tables in place. `given` has a row for each.

    ``program_for(count)`` updates tables of `count` rows, from those, as many rows of `given`, and the `others`.
    """
    if _compiles(given.size) and (update := _row_update(program_for(2), len(tables))):
        update(rows, tables, given, others, _OPTIONS.team_size)
    elif len(rows):
        picks = padded(rows)
        parts = [table[picks] for table in tables]
        program_for(len(picks)).run(*parts, padded(given), *others)
        for table, part in zip(tables, parts, strict=True):
            table[rows] = part[: len(rows)]
