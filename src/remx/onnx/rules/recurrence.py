"""Rules for recurrent layers."""

from collections.abc import Sequence
from typing import Any

from remx import core
from remx.core import Recurrence, Tensor
from remx.core.movement import Broadcast, Reshape, Slice, Transpose
from remx.core.tensor import Node
from remx.onnx.draft import ABSENT, Value
from remx.onnx.writer import Writer, rule

_GATE_ORDERS = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2), "rnn_relu": (0,), "rnn_tanh": (0,)}


def _is_zero(w: Writer, x: Tensor) -> bool:
    while x not in w.known and isinstance(x.node.primitive, Broadcast | Reshape | Slice | Transpose):
        x = x.node.inputs[0]
    return x in w.known and not w.known[x].any()


def _packed(directions: Sequence[Any]) -> list[Tensor]:
    """ONNX's two weights, its bias and its first states, each with an axis for the directions."""
    gates = _GATE_ORDERS[directions[0].primitive.cell]

    def reordered(x: Tensor) -> Tensor:
        parts = core.split(x, [x.shape[0] // len(gates)] * len(gates), 0)
        return core.concat([parts[gate] for gate in gates], 0)

    def operands(node: Node) -> list[Tensor]:
        x_weight, state_weight, *biases = map(reordered, node.inputs[1:5])
        return [x_weight, state_weight, core.concat(biases, 0), *node.inputs[5:]]

    return [core.stack(each) for each in zip(*map(operands, directions), strict=True)]


def _layer(w: Writer, directions: Sequence[Any]) -> list[Value]:
    first, trials = directions[0], zip(*map(w.twins, directions), strict=True)
    cell, blank = first.primitive.cell, all(_is_zero(w, x) for node in directions for x in node.inputs[5:])
    packed = w.write([_packed(twins)[: 3 if blank else None] for twins in trials])
    direction = "bidirectional" if len(directions) == 2 else "reverse" if first.primitive.reverse else "forward"
    attributes: dict[str, Any] = {"hidden_size": first.outputs[0].shape[-1], "direction": direction}
    if cell == "gru":
        attributes["linear_before_reset"] = 1
    elif cell == "rnn_relu":
        attributes["activations"] = ["Relu"] * len(directions)
    operands: list[Tensor | Value] = [first.inputs[0], *packed[:3], *([] if blank else [ABSENT]), *packed[3:]]
    return w.step(cell.split("_")[0].upper(), *operands, outputs=len(first.outputs), **attributes)


@rule(Recurrence)
def one_direction(w: Writer, node: Any, *_: Tensor) -> list[Value] | None:
    if node.primitive.clip or node.primitive.ragged:
        return None
    return [w.op("Squeeze", y, w.vector([int(index == 0)])) for index, y in enumerate(_layer(w, [node]))]


def both_directions(w: Writer, node: Any, *parts: Tensor) -> Value | None:
    """Two layers that read one sequence from either end, and of which only the joined outputs are used, are one."""
    layers: list[Any] = [part.node for part in parts]
    if len(layers) != 2 or node.primitive.axis != 2 or not isinstance(layers[0].primitive, Recurrence):
        return None
    cell = layers[0].primitive.cell
    if [layer.primitive for layer in layers] != [Recurrence(cell, False), Recurrence(cell, True)]:
        return None
    if layers[0].inputs[0] is not layers[1].inputs[0] or parts[0].shape != parts[1].shape:
        return None
    if any(w.readers[y] != (index == 0) for layer in layers for index, y in enumerate(layer.outputs)):
        return None
    return w.op("Reshape", w.op("Transpose", _layer(w, layers)[0], perm=(0, 2, 1, 3)), w.vector([0, 0, -1]))
