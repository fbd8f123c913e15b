"""The fused recurrent network, whose weights lie in one flat vector."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

from remx import core
from remx.core import GATE_COUNTS, Cell, Shape, Tensor
from remx.errors import ParameterError, ShapeError
from remx.ops.activations import dropout
from remx.ops.registry import Parameters, operator
from remx.ops.sequences import sequence_reverse


def _layer_shapes(p: Parameters, features: int) -> tuple[list[list[Shape]], list[Shape]]:
    """The shapes of the matrices of each layer and direction, and those of all biases, which follow them all."""
    directions, gates = 1 + p.bidirectional, GATE_COUNTS[p.mode] * p.state_size
    width = p.projection_size or p.state_size
    projection: list[Shape] = [(width, p.state_size)] if p.projection_size else []
    inputs = [features] * directions + [directions * width] * (directions * (p.num_layers - 1))
    return [[(gates, n), (gates, width), *projection] for n in inputs], [(gates,)] * (2 * len(inputs))


def _rnn_shapes(p: Parameters, data: Shape) -> dict[str, Shape]:
    if len(data) != 3:
        raise ShapeError(f"the data must have shape (time, batch, features), not {data}")
    layers, biases = _layer_shapes(p, data[2])
    return {
        "parameters": (sum(prod(shape) for shapes in (*layers, biases) for shape in shapes),),
        "state": (len(layers), data[1], p.projection_size or p.state_size),
        "state_cell": (len(layers), data[1], p.state_size),
        "sequence_length": (data[1],),
    }


def _unpack(parameters: Tensor, p: Parameters, features: int) -> list[list[Tensor]]:
    """For each layer and direction: the input and state weights, their biases, and the projection if there is one."""
    layers, biases = _layer_shapes(p, features)
    shapes = [shape for group in (*layers, biases) for shape in group]
    pieces = map(core.reshape, core.split(parameters, list(map(prod, shapes)), 0), shapes)
    matrices = [[next(pieces) for _ in layer] for layer in layers]
    return [[*layer[:2], next(pieces), next(pieces), *layer[2:]] for layer in matrices]


def _projected(layer: core.Recurrence, x: Tensor, weights: Sequence[Tensor], *rest: Tensor) -> list[Tensor]:
    """What `layer` computes if its output is multiplied by one more weight at every step."""
    x_weight, state_weight, x_bias, state_bias, projection = weights
    from_inputs, states, outputs, order = core.linear(x, x_weight, x_bias), rest[:2], [], -1 if layer.reverse else 1
    for time in range(x.shape[0])[::order]:
        from_state = core.linear(states[0], state_weight, state_bias)
        output, memory = core.cell_step(layer.cell, from_inputs[time], from_state, states, layer.clip)
        new = core.linear(output, projection), memory
        states = tuple(map(partial(core.select, rest[2][time] > 0), new, states)) if layer.ragged else new
        outputs.append(states[0])
    return [core.stack(outputs[::order]), *states]


def _rnn_outputs(p: Parameters) -> tuple[str, ...]:
    return ("output", "state_output", "statecell_output")[: 1 + p.state_outputs * (1 + (p.mode == "lstm"))]


@operator(
    "RNN",
    optional={"state_cell": lambda p: p.mode == "lstm", "sequence_length": lambda p: p.use_sequence_length},
    outputs=_rnn_outputs,
    shapes=_rnn_shapes,
)
def rnn(
    data: Tensor,
    parameters: Tensor,
    state: Tensor,
    state_cell: Tensor | None = None,
    sequence_length: Tensor | None = None,
    *,
    state_size: int,
    num_layers: int,
    bidirectional: bool = False,
    mode: Cell,
    p: float = 0,
    state_outputs: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    lstm_state_clip_nan: bool = False,
    use_sequence_length: bool = False,
    is_train: bool = False,
) -> list[Tensor]:
    """Run stacked recurrent layers over data of shape ``(time, batch, features)``, with dropout `p` between them.

    `parameters` holds the input and state weights of each layer and direction in turn, then their biases likewise.
    `state_outputs` adds the last states as outputs.
    """
    sizes = Parameters(**locals())
    clip = None
    if lstm_state_clip_min is not None and lstm_state_clip_max is not None:
        clip = core.Clip(lstm_state_clip_min, lstm_state_clip_max, lstm_state_clip_nan)
    if min(state_size, num_layers) < 1 or (mode != "lstm" and (clip or projection_size)):
        raise ParameterError("state_size and num_layers must be positive, and only an LSTM is projected or clipped")
    for name, shape in _rnn_shapes(sizes, data.shape).items():
        if (given := getattr(sizes, name)) is not None and given.shape != shape:
            raise ShapeError(f"data of shape {data.shape} needs {name} of shape {shape}, not {given.shape}")

    running = []
    if sequence_length is not None:
        lengths = core.cast(sequence_length, core.float32)[:, None]
        flags = core.cast(core.iota(data.shape[0], core.float32)[:, None, None] < lengths, data.dtype)
        # Reversing changes no flag, but refuses a length from which no sequence could be read backwards.
        running = [sequence_reverse(flags, sequence_length) if bidirectional else flags]

    def run(x: Tensor, weights: list[Tensor], index: int, reverse: bool) -> Sequence[Tensor]:
        rest = [each[index] for each in (state, state_cell) if each is not None] + running
        layer = core.Recurrence(mode, reverse, clip, bool(running))
        y, *last = _projected(layer, x, weights, *rest) if projection_size else layer.apply(x, *weights, *rest)
        return [core.select(running[0] > 0, y, 0) if running else y, *last]

    weights, directions = _unpack(parameters, sizes, data.shape[2]), 1 + bidirectional
    x, last_states = data, []
    for first in range(0, len(weights), directions):
        x = dropout(x, p=p, is_train=is_train) if first else x
        runs = [run(x, weights[first + reverse], first + reverse, bool(reverse)) for reverse in range(directions)]
        x = core.concat([outputs[0] for outputs in runs], -1)
        last_states += [outputs[1:] for outputs in runs]
    return [x, *map(core.stack, zip(*last_states, strict=True))] if state_outputs else [x]


def _equal_shares(p: Parameters, parts: Sequence[Any], whole: Shape) -> list[Shape | None]:
    """The weights of unknown size are those that read the data, one for each direction, so they are alike."""
    sizes = [part[0] if part else None for part in parts]
    share = (whole[0] - sum(filter(None, sizes))) // max(sizes.count(None), 1)
    return [(share,) if size is None and share > 0 else None for size in sizes]


@operator("_rnn_param_concat", reverse=_equal_shares)
def rnn_parameter_concat(*data: Tensor, dim: int = 1) -> Tensor:
    """Join the weights of a recurrent network into the vector that `RNN` takes."""
    return core.concat(data, dim)
