"""One layer of a recurrent network, in one direction.

The equations of the cells are written once, for tensors and for the vectors of a kernel alike.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from remx.core.composite import Composite
from remx.core.elementwise import relu, select, sigmoid, tanh
from remx.core.movement import concat, reshape, split, stack, swap_axes
from remx.core.products import linear, matmul
from remx.core.reductions import sum_to
from remx.core.sources import zeros_like
from remx.core.tensor import Spec, Tensor

Cell = Literal["rnn_relu", "rnn_tanh", "lstm", "gru"]
GATE_COUNTS: dict[Cell, int] = {"rnn_relu": 1, "rnn_tanh": 1, "lstm": 4, "gru": 3}
RECORD_COUNTS: dict[Cell, int] = {"rnn_relu": 1, "rnn_tanh": 1, "lstm": 5, "gru": 5}
"""How many values `advance` records for each unit."""


class Functions(NamedTuple):
    """What the equations need besides arithmetic."""

    sigmoid: Callable[..., Any]
    tanh: Callable[..., Any]
    relu: Callable[..., Any]
    select: Callable[..., Any]


_ON_TENSORS = Functions(sigmoid, tanh, relu, select)


class Clip(NamedTuple):
    """The range of an LSTM's memory."""

    low: float
    high: float
    also_nan: bool
    """Whether NaN becomes `low`."""


def _clipped(f: Functions, memory: Any, clip: Clip | None) -> Any:
    if clip is None:
        return memory
    raised = f.select(memory < clip.low, clip.low, memory)
    within = f.select(raised > clip.high, clip.high, raised)
    return f.select(~(memory >= memory), clip.low, within) if clip.also_nan else within


def advance(
    cell: Cell, f: Functions, by_input: Sequence[Any], by_state: Sequence[Any], states: Sequence[Any], clip: Clip | None
) -> tuple[list[Any], list[Any]]:
    """Return the next states (the output, then an LSTM's memory), and the record that `retreat` needs.

    The gates are input, forget, candidate and output for an LSTM; reset, update and new for a GRU.
    """
    if cell == "gru":
        reset, update = f.sigmoid(by_input[0] + by_state[0]), f.sigmoid(by_input[1] + by_state[1])
        candidate = f.tanh(by_input[2] + reset * by_state[2])
        gap = states[0] - candidate
        return [candidate + update * gap], [reset, update, candidate, by_state[2], gap]
    sums = [a + b for a, b in zip(by_input, by_state, strict=True)]
    if cell == "lstm":
        admit, keep, candidate, emit = f.sigmoid(sums[0]), f.sigmoid(sums[1]), f.tanh(sums[2]), f.sigmoid(sums[3])
        kept = keep * states[1]
        memory = _clipped(f, kept + admit * candidate, clip)
        return [emit * f.tanh(memory), memory], [admit, keep, candidate, emit, kept]
    output = (f.relu if cell == "rnn_relu" else f.tanh)(sums[0])
    return [output], [output]


def retreat(
    cell: Cell, f: Functions, record: Sequence[Any], dstates: Sequence[Any], clip: Clip | None
) -> tuple[list[Any], list[Any], list[Any]]:
    """Return the gradients of the three arguments of `advance`, given those of the next states. None is zero."""
    dy = dstates[0]
    if cell == "gru":
        reset, update, candidate, recalled, gap = record
        dnew = dy * (1 - update) * (1 - candidate * candidate)
        shared = [dnew * reset * recalled * (1 - reset), dy * update * gap * (1 - update)]
        return [*shared, dnew], [*shared, dnew * reset], [dy * update]
    if cell == "lstm":
        admit, keep, candidate, emit, kept = record
        memory = kept + admit * candidate
        squashed = f.tanh(_clipped(f, memory, clip))
        dmemory = dstates[1] + dy * emit * (1 - squashed * squashed)
        if clip:
            dmemory = f.select((memory >= clip.low) & (memory <= clip.high), dmemory, 0)
        dsums = [
            dmemory * admit * candidate * (1 - admit),
            dmemory * kept * (1 - keep),
            dmemory * admit * (1 - candidate * candidate),
            dy * emit * squashed * (1 - emit),
        ]
        return dsums, dsums, [None, dmemory * keep]
    dsum = f.select(record[0] <= 0, 0, dy) if cell == "rnn_relu" else dy * (1 - record[0] * record[0])
    return [dsum], [dsum], [None]


def where_running(f: Functions, running: Any, values: Sequence[Any], others: Sequence[Any] | None = None) -> list[Any]:
    """Return `values` in the rows that are `running`, or in all if that is None, and elsewhere `others` or zeros."""
    if running is None:
        return list(values)
    pairs = zip(values, others or [0] * len(values), strict=True)
    return [f.select(running > 0, 0 if value is None else value, other) for value, other in pairs]


def _parts(x: Tensor, count: int) -> list[Tensor]:
    return split(x, [x.shape[-1] // count] * count, -1)


def _advance(
    cell: Cell, from_input: Tensor, from_state: Tensor, states: Sequence[Tensor], clip: Clip | None
) -> tuple[list[Tensor], list[Tensor]]:
    gates = GATE_COUNTS[cell]
    return advance(cell, _ON_TENSORS, _parts(from_input, gates), _parts(from_state, gates), states, clip)


def cell_step(
    cell: Cell, from_input: Tensor, from_state: Tensor, states: Sequence[Tensor], clip: Clip | None = None
) -> list[Tensor]:
    """Return the next states from the two halves of the gates' sums, whose gates lie along the last axis."""
    return _advance(cell, from_input, from_state, states, clip)[0]


@dataclass(frozen=True)
class _Layer(Composite):
    cell: Cell
    reverse: bool = False
    clip: Clip | None = None
    ragged: bool = False
    """Whether there is one more input, ``(time, batch, 1)``. Where it is 0, a row's states stay as they were."""

    @property
    def states(self) -> int:
        """How many states the cell has."""
        return 1 + (self.cell == "lstm")

    def _running(self, last_input: Tensor, time: int) -> Tensor | None:
        return last_input[time] if self.ragged else None


@dataclass(frozen=True)
class Recurrence(_Layer):
    """Run `cell` over ``x`` of ``(time, batch, features)``, backwards in time if `reverse`.

    The inputs are `x`, the weights ``(gates * width, features)`` and ``(gates * width, width)``, their two biases, and
    the first states ``(batch, width)``. The outputs are the sequence ``(time, batch, width)`` and the last states.
    """

    def decompose(
        self, x: Tensor, x_weight: Tensor, state_weight: Tensor, x_bias: Tensor, state_bias: Tensor, *rest: Tensor
    ) -> Sequence[Tensor]:
        sweep = Sweep(self.cell, self.reverse, self.clip, self.ragged)
        return sweep.apply(linear(x, x_weight, x_bias), state_weight, state_bias, *rest)[:-1]


@dataclass(frozen=True)
class Sweep(_Layer):
    """What is left of a `Recurrence` once its input is multiplied. One more output holds the steps' records."""

    def infer(self, from_inputs: Tensor, weight: Tensor, bias: Tensor, *rest: Tensor) -> list[Spec]:
        (time, batch, _), width, dtype = from_inputs.shape, weight.shape[1], from_inputs.dtype
        records = Spec((time, batch, RECORD_COUNTS[self.cell] * width), dtype)
        return [Spec((time, batch, width), dtype), *(state.spec for state in rest[: self.states]), records]

    def decompose(self, from_inputs: Tensor, weight: Tensor, bias: Tensor, *rest: Tensor) -> list[Tensor]:
        states, outputs, records, order = list(rest[: self.states]), [], [], -1 if self.reverse else 1
        for time in range(from_inputs.shape[0])[::order]:
            new, record = _advance(self.cell, from_inputs[time], linear(states[0], weight, bias), states, self.clip)
            states = where_running(_ON_TENSORS, self._running(rest[-1], time), new, states)
            outputs.append(states[0])
            records.append(concat(record, -1))
        return [stack(outputs[::order]), *states, stack(records[::order])]

    def gradient(self, dys: Sequence[Tensor | None], ys: Sequence[Tensor], *inputs: Tensor) -> Any:
        if dys[-1] is not None:  # only a gradient of a gradient reaches the records
            return super().gradient(dys, ys, *inputs)
        (sequence, *_, records), (_, weight, bias, first, *_) = ys, inputs
        dsequence, *dlast = (zeros_like(y) if dy is None else dy for dy, y in zip(dys[:-1], ys, strict=False))
        back = SweepGradient(self.cell, self.reverse, self.clip, self.ragged)
        results = back.apply(dsequence, records, weight, *dlast, *inputs[3 + self.states :])
        dfirst, dsums = results[: len(dlast)], results[len(dlast) :]
        previous = concat([sequence[1:], first[None]] if self.reverse else [first[None], sequence[:-1]], 0)
        rows = sequence.shape[0] * sequence.shape[1]
        by_gate = swap_axes(reshape(dsums[-1], (rows, weight.shape[0])))
        dweight = matmul(by_gate, reshape(previous, (rows, weight.shape[1])), approximate=True)
        return [dsums[0], dweight, sum_to(dsums[-1], bias.shape), *dfirst]


@dataclass(frozen=True)
class SweepGradient(_Layer):
    """Goes back over a `Sweep`, given the sequence's gradient, the records, the weight and the last states' gradients.

    The outputs are the gradients of the first states, of the gates' sums by input and, where those differ, by state.
    """

    @property
    def halves(self) -> int:
        """How many gradients of the gates' sums it gives."""
        return 2 if self.cell == "gru" else 1

    def infer(self, dsequence: Tensor, records: Tensor, weight: Tensor, *rest: Tensor) -> list[Spec]:
        dsums = Spec((*dsequence.shape[:2], weight.shape[0]), dsequence.dtype)
        return [*(each.spec for each in rest[: self.states]), *[dsums] * self.halves]

    def decompose(self, dsequence: Tensor, records: Tensor, weight: Tensor, *rest: Tensor) -> list[Tensor]:
        dstates, steps, order = list(rest[: self.states]), [], 1 if self.reverse else -1
        for time in range(dsequence.shape[0])[::order]:
            record = _parts(records[time], RECORD_COUNTS[self.cell])
            dstates[0] += dsequence[time]
            running = self._running(rest[-1], time)
            *dsums, carried = retreat(self.cell, _ON_TENSORS, record, dstates, self.clip)
            dstates = where_running(_ON_TENSORS, running, carried, dstates)
            steps.append(where_running(_ON_TENSORS, running, [concat(gates, -1) for gates in dsums[: self.halves]]))
            through_weight = matmul(steps[-1][-1], weight, approximate=True)
            dstates[0] = through_weight if dstates[0] is None else through_weight + dstates[0]
        return [*dstates, *map(stack, zip(*steps[::order], strict=True))]
