"""The generated nest. A task is a block of rows and columns; extents, strides and the depth are run-time arguments."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import inf, nan
from typing import Literal, NamedTuple

import numpy as np

from remx.backends.cpu import language
from remx.backends.cpu.isa import AHEAD, CACHE_LINE
from remx.backends.cpu.kernels.expression import Instruction, cost_of, write
from remx.backends.cpu.language import (
    Arguments,
    Bytes,
    Index,
    Int,
    Pointer,
    Type,
    Value,
    Variable,
    as_value,
    boolean,
    constant,
    first_lanes,
    fold_lanes,
    loop,
    minimum,
    reduce_lanes,
    select,
    shuffle,
    target,
    type_of,
    vector_loop,
    while_loop,
)
from remx.backends.cpu.steps import Kernel

COMBINATIONS: dict[str, Callable[[Value, Value], Value]] = {
    "sum": Value.__add__,
    "prod": Value.__mul__,
    "max": language.maximum,
    "min": language.minimum,
}
"""As the name of an instruction, each of these reduces its argument along a row."""

Access = Literal["uniform", "row", "dense", "strided"] | int
"""How a tensor changes along a row: not at all, nor between rows; not at all; by one element; by some other stride.

A number is a stride so short that whole vectors are moved, and shuffled."""

_CONSTANT_ALONG_ROWS = ("uniform", "row")

_ROWS_PER_FOLD = 8

STASH_BYTES = 8
"""Of scratch, for each column and each value that a later pass over the row needs."""


class Store(NamedTuple):
    value: int
    combination: str | None = None
    """If given, each task folds the value into a tensor of its own."""


class Slot(NamedTuple):
    """A tensor, at the start of a row."""

    pointer: Pointer
    column_stride: Value
    row_stride: Value
    ahead: Index = 0
    """How far on to prefetch."""


def _identity(combination: str, type_: Type) -> Value:
    limits = None if type_.kind == "f" else np.iinfo(f"{type_.kind}{type_.element.size}")
    lowest, highest = (-inf, inf) if limits is None else (limits.min, limits.max)
    return constant({"sum": 0, "prod": 1, "max": lowest, "min": highest}[combination], type_)


class _Total:
    """A running reduction, each step of which waits for just one instruction of the step before."""

    def __init__(self, combination: str, type_: Type) -> None:
        self._combination, self._identity = combination, _identity(combination, type_)
        self._total = Variable(self._identity)
        self._nan = Variable(self._identity) if type_.kind == "f" and combination in ("max", "min") else None

    def add(self, value: Value, mask: Value | None) -> None:
        value, total = as_value(value, self._total.type), self._total.value
        value = value if mask is None else select(mask, value, self._identity)
        if self._nan is None:
            self._total.value = COMBINATIONS[self._combination](total, value)
        else:
            self._total.value = select(value > total if self._combination == "max" else value < total, value, total)
            self._nan.value = select(value != value, value, self._nan.value)

    def result(self) -> Value:
        if self._nan is None:
            return fold_lanes(COMBINATIONS[self._combination], self._total.value)
        larger = self._combination == "max"
        best = fold_lanes(lambda a, b: select(a > b if larger else a < b, a, b), self._total.value)
        return select(reduce_lanes("any", self._nan.value != self._nan.value), nan, best)


def passes_of(instructions: Sequence[Instruction]) -> list[int]:
    """For each value, return how many passes over the row come before it is known."""
    passes: list[int] = []
    for name, _, arguments in instructions:
        latest = 0 if name in ("operand", "position") else max([passes[i] for i in arguments], default=0)
        passes.append(latest + (name in COMBINATIONS))
    return passes


def _revisits_rows(instructions: Sequence[Instruction]) -> bool:
    """Whether a row's reduction is combined with its elements."""
    passes = passes_of(instructions)
    inner = [each.arguments for each in instructions if each.name not in ("operand", "position")]
    return any(len({passes[i] for i in arguments}) > 1 for arguments in inner)


@dataclass(frozen=True)
class LoopKernel(Kernel):
    """An "operand" instruction reads a tensor, and "position" gives the offset that it would read."""

    instructions: tuple[Instruction, ...]
    stores: tuple[Store, ...]
    accesses: tuple[Access, ...]
    """Of the operands, then of the stores."""
    scalar: bool = False
    """Moving elements one by one beats gathering them, if there is little to compute."""
    streamed: tuple[int, ...] = ()
    """The tensors that are not repeated, and so may come from far away. They are prefetched."""

    def body(
        self,
        task: Int,
        scratch: Bytes,
        rows: Int,
        task_rows: Int,
        columns: Int,
        task_columns: Int,
        run: Int,
        depth: Int,
        words: Arguments,
    ) -> None:
        """`run` rows lie evenly spaced. `depth` more loops surround those, each given as an extent and the strides."""
        blocks = (columns + task_columns - 1) // task_columns
        first = task % blocks * task_columns
        last = minimum(first + task_columns, columns)
        slots = [Slot(words.pointer(type_), words.integer(), words.integer()) for type_ in self._types()]
        for position, store in enumerate(self.stores, len(slots) - len(self.stores)):
            if store.combination:
                slots[position] = self._clear(slots[position], store.combination, task, words.integer())

        rows_ahead = (AHEAD + columns - 1) // columns
        by_rows = (columns < AHEAD) | _revisits_rows(self.instructions)
        for position in self.streamed:
            slot = slots[position]
            slots[position] = slot._replace(
                ahead=select(by_rows, rows_ahead * slot.row_stride, AHEAD * slot.column_stride)
            )

        row = Variable(task // blocks * task_rows)
        end = minimum(row.value + task_rows, rows)
        with while_loop(lambda: row.value < end):
            start, outer = row.value % run, Variable(row.value // run)
            offsets = [Variable(start * slot.row_stride) for slot in slots]
            for level in loop(depth):
                entry = words.rest + level * (len(slots) + 1)
                index, outer.value = outer.value % entry[0], outer.value // entry[0]
                for position, offset in enumerate(offsets, 1):
                    offset.value += index * entry[position]
            count = minimum(end - row.value, run - start)
            moved = [slot._replace(pointer=slot.pointer + o.value) for slot, o in zip(slots, offsets, strict=True)]
            self._rows(moved, count, first, last, scratch)
            row.value += count

    def _types(self) -> list[Type]:
        read = {each.arguments[0]: each.dtype for each in self.instructions if each.name == "operand"}
        operands = [read.get(number, "B") for number in range(len(self.accesses) - len(self.stores))]
        return [*map(type_of, operands), *(type_of(self.instructions[store.value].dtype) for store in self.stores)]

    def _clear(self, slot: Slot, combination: str, task: Value, size: Value) -> Slot:
        own, lanes = slot.pointer + task * size, target().lanes
        for i, mask in vector_loop(0, size, lanes):
            (own + i).store(_identity(combination, own.element.vector(lanes)), mask)
        return slot._replace(pointer=own)

    def _rows(self, slots: Sequence[Slot], count: Value, first: Value, last: Value, scratch: Pointer) -> None:
        for row in loop(count):
            _Row(self, self._moved(slots, row), first, last, scratch).write()

    def _moved(self, slots: Sequence[Slot], row: Value) -> list[Slot]:
        return [
            slot if access == "uniform" else slot._replace(pointer=slot.pointer + row * slot.row_stride)
            for slot, access in zip(slots, self.accesses, strict=True)
        ]


@dataclass(frozen=True)
class ColumnKernel(LoopKernel):
    """For folds down short rows. A total stays in a register for a few rows, where it would wait for its own store."""

    def _rows(self, slots: Sequence[Slot], count: Value, first: Value, last: Value, scratch: Pointer) -> None:
        for top in loop(0, count, _ROWS_PER_FOLD):
            for column, mask in vector_loop(first, last, target().lanes):
                whole = _Row(self, slots, first, last, scratch)
                totals = whole.begin_folds(column, mask)
                for row in loop(top, minimum(top + _ROWS_PER_FOLD, count)):
                    _Row(self, self._moved(slots, row), first, last, scratch).write_vector(column, mask, totals)
                whole.end_folds(column, mask, totals)


class _Row:
    """Writes the passes over one row. Each computes what it needs, and stashes what a later one will."""

    def __init__(self, kernel: LoopKernel, slots: Sequence[Slot], first: Value, last: Value, scratch: Pointer) -> None:
        self._kernel, self._slots, self._first, self._last, self._scratch = kernel, slots, first, last, scratch
        self._instructions = kernel.instructions
        self._stores = list(enumerate(kernel.stores, len(slots) - len(kernel.stores)))
        self._lanes = 1 if kernel.scalar else target().lanes
        self._scalars: dict[int, Value] = {}
        self._stashes: dict[int, Pointer] = {}
        self._varying: list[bool] = []
        for name, _, arguments in self._instructions:
            if name in ("operand", "position"):
                self._varying.append(kernel.accesses[arguments[0]] not in _CONSTANT_ALONG_ROWS)
            else:
                self._varying.append(name not in COMBINATIONS and any(self._varying[i] for i in arguments))

    def write(self) -> None:
        passes, kernel, stores = passes_of(self._instructions), self._kernel, self._stores
        along = [(slot, store) for slot, store in stores if kernel.accesses[slot] not in _CONSTANT_ALONG_ROWS]
        rounds = range(max(passes) + 1)
        reductions = [
            [i for i, each in enumerate(self._instructions) if each.name in COMBINATIONS and passes[i] == n + 1]
            for n in rounds
        ]
        writes = [[(slot, store) for slot, store in along if passes[store.value] == n] for n in rounds]
        goals = [
            [self._instructions[i].arguments[0] for i in reductions[n]] + [s.value for _, s in writes[n]]
            for n in rounds
        ]
        needs = self._plan(goals)
        earlier = [{i for each in needs[:n] for i in each} for n in rounds]
        costs = [sum(cost_of(self._instructions[i].name) for i in needs[n] if i not in earlier[n]) for n in rounds]
        longest = costs.index(max(costs))
        for n in rounds:
            for i, instruction in enumerate(self._instructions):
                if passes[i] == n and not self._varying[i] and instruction.name not in COMBINATIONS:
                    self._scalars[i] = self._compute(instruction, self._scalars, 0, 1, None)
            if goals[n]:
                self._pass(needs[n], earlier[n], reductions[n], writes[n], n == longest)
        for slot, store in stores:
            if (slot, store) not in along:
                self._store(slot, store, self._scalars[store.value], 0, None)

    def begin_folds(self, column: Value, mask: Value | None) -> dict[int, Variable]:
        """The totals of one vector of columns, by their slots."""
        folds = [slot for slot, store in self._stores if store.combination]
        return {slot: Variable(self._load(slot, column, self._lanes, mask)) for slot in folds}

    def write_vector(self, column: Value, mask: Value | None, totals: dict[int, Variable]) -> None:
        """Do one vector of a row that needs one pass."""
        self._prefetch(column)
        values: dict[int, Value] = {}
        for i, instruction in enumerate(self._instructions):
            where = (column, self._lanes, mask) if self._varying[i] else (0, 1, None)
            values[i] = self._compute(instruction, values, *where)
        for slot, store in self._stores:
            value = as_value(values[store.value], values[store.value].type.vector(self._lanes))
            if store.combination:
                totals[slot].value = COMBINATIONS[store.combination](totals[slot].value, value)
            else:
                self._store(slot, store, value, column, mask)

    def end_folds(self, column: Value, mask: Value | None, totals: dict[int, Variable]) -> None:
        """Store what `begin_folds` gave."""
        for slot, total in totals.items():
            (self._slots[slot].pointer + column).store(total.value, mask)

    def _prefetch(self, column: Value) -> None:
        for position in self._kernel.streamed:
            (pointer, *_, ahead), access = self._slots[position], self._kernel.accesses[position]
            step = access if isinstance(access, int) else 1
            for line in range(0, step * self._lanes, CACHE_LINE // pointer.element.size):
                (pointer + (column * step + ahead + line)).prefetch()

    def _plan(self, goals: Sequence[Sequence[int]]) -> list[list[int]]:
        """Return the varying values that each pass needs, and reserve the stashes."""
        needs, computed = [], set[int]()
        for wanted in map(set, goals):
            for i in reversed(range(len(self._instructions))):
                if i not in wanted or not self._varying[i] or self._instructions[i].name in ("operand", "position"):
                    continue
                if i not in computed:
                    computed.add(i)
                    wanted.update(self._instructions[i].arguments)
                elif i not in self._stashes:
                    room = (self._last - self._first + 63 & -64) * (STASH_BYTES * len(self._stashes))
                    self._stashes[i] = (self._scratch + room).cast(type_of(self._instructions[i].dtype)) - self._first
            needs.append([i for i in sorted(wanted) if self._varying[i]])
        return needs

    def _columns(self) -> Iterator[tuple[Value, Value | None]]:
        if self._lanes > 1:
            return vector_loop(self._first, self._last, self._lanes)
        return ((column, None) for column in loop(self._first, self._last))

    def _pass(
        self,
        needed: Sequence[int],
        earlier: set[int],
        reductions: Sequence[int],
        writes: Sequence[tuple[int, Store]],
        prefetches: bool,
    ) -> None:
        """Of several passes only the first and the last wait for memory, so the longest `prefetches` for them."""
        lanes, instructions = self._lanes, self._instructions
        totals = [_Total(instructions[i].name, type_of(instructions[i].dtype).vector(lanes)) for i in reductions]
        for column, mask in self._columns():
            if prefetches:
                self._prefetch(column)
            values = dict(self._scalars)
            for i in needed:
                if i in self._stashes and i in earlier:
                    values[i] = (self._stashes[i] + column).load(lanes)
                    continue
                values[i] = self._compute(instructions[i], values, column, lanes, mask)
                if i in self._stashes:
                    (self._stashes[i] + column).store(values[i])
            for i, total in zip(reductions, totals, strict=True):
                total.add(values[instructions[i].arguments[0]], mask)
            for slot, store in writes:  # after every load, so that a store may overwrite an operand
                value = values[store.value]
                self._store(slot, store, as_value(value, value.type.vector(lanes)), column, mask)
        for i, total in zip(reductions, totals, strict=True):
            self._scalars[i] = total.result()

    def _compute(
        self, instruction: Instruction, values: dict[int, Value], column: Index, lanes: int, mask: Value | None
    ) -> Value:
        if instruction.name == "operand":
            return self._load(instruction.arguments[0], column, lanes, mask)
        if instruction.name == "position":
            slot, type_ = self._slots[instruction.arguments[0]], type_of(instruction.dtype)
            whole = language.uint32 if type_ == language.uint32 else language.int64
            start = (slot.pointer + column * slot.column_stride).address.cast(whole)
            return (start + constant(range(lanes), whole) * slot.column_stride.cast(whole)).cast(type_)
        return write(instruction, [values[i] for i in instruction.arguments])

    def _pieces(self, pointer: Pointer, step: int, column: Index) -> list[tuple[Pointer, Value]]:
        """The vectors of memory that hold a vector of elements which lie `step` apart, and the lanes that do."""
        lanes, span = self._lanes, (self._last - column) * step
        return [
            (
                pointer + (column * step + start),
                constant([(start + lane) % step == 0 for lane in range(lanes)], boolean)
                & first_lanes(span - start, lanes),
            )
            for start in range(0, step * lanes, lanes)
        ]

    def _load(self, position: int, column: Index, lanes: int, mask: Value | None) -> Value:
        pointer, stride, *_ = self._slots[position]
        if isinstance(step := self._kernel.accesses[position], int):
            pieces = [start.load(lanes, own) for start, own in self._pieces(pointer, step, column)]
            return pick(pieces, range(0, step * lanes, step))
        if self._kernel.accesses[position] != "strided":
            return (pointer + column).load(lanes, mask)
        return (pointer + column * stride).gather(constant(range(lanes), language.int64) * stride, mask)

    def _store(self, position: int, store: Store, value: Value, column: Index, mask: Value | None) -> None:
        (pointer, stride, *_), lanes = self._slots[position], value.type.lanes
        if store.combination:
            value = COMBINATIONS[store.combination](self._load(position, column, lanes, mask), value)
        if isinstance(step := self._kernel.accesses[position], int):
            for piece, (start, own) in enumerate(self._pieces(pointer, step, column)):
                start.store(shuffle(value, [(piece * lanes + lane) // step for lane in range(lanes)]), own)
        elif self._kernel.accesses[position] != "strided":
            (pointer + column).store(value, mask)
        else:
            (pointer + column * stride).scatter(constant(range(lanes), language.int64) * stride, value, mask)


def pick(vectors: Sequence[Value], positions: Sequence[int]) -> Value:
    """The vector of the elements at some positions of `vectors`, laid end to end."""
    lanes = len(positions)
    result = shuffle(vectors[0], [position % lanes for position in positions])
    for number, vector in enumerate(vectors[1:], 1):
        order = [lanes + at % lanes if at // lanes == number else lane for lane, at in enumerate(positions)]
        result = shuffle(result, order, vector)
    return result
