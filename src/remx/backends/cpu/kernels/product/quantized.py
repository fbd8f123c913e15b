"""Find the layers whose operands were bytes a moment ago, and let them read those bytes.

Quantised operators are written in floats. A convolution or a product of ``(cast(bytes) - zero) * step`` is the same
one of the integers, times the steps.
"""

from collections.abc import Sequence
from functools import reduce
from operator import mul

import numpy as np

from remx import core
from remx.backends.cpu.kernels.product import depthwise
from remx.backends.cpu.kernels.product.geometry import sweep_of
from remx.backends.cpu.kernels.product.integer import MOST_DEPTH, Quantized, convolve_bytes, has_integer_products
from remx.backends.cpu.kernels.product.methods import machine_for
from remx.backends.cpu.native import Target, selects
from remx.core import Convolution, Tensor, Window
from remx.core.elementwise import Cast
from remx.core.movement import Reshape, Slice, Transpose
from remx.core.products import MatMul
from remx.core.tensor import Node

_POINT = Window((1,), (1,), (1,), ((0, 0),))


def _integers_of(x: Tensor, by_filter: bool = False) -> tuple[Quantized, Sequence[Tensor]] | None:
    """The bytes that `x` was made from, and the step if it has one: a number, or `by_filter` one for each."""
    moves, steps, zero = [], [], 0.0
    while isinstance(x.node.primitive, Reshape | Transpose | Slice):
        moves.append(x.node.primitive)
        (x,) = x.node.inputs
    if x.node.primitive == core.multiply and x.node.inputs[0].shape == x.shape:
        x, step = x.node.inputs
        if step.size > 1 and (moves or not by_filter or step.shape != (x.shape[0], *[1] * (x.ndim - 1))):
            return None
        steps.append(core.reshape(step, (-1,)))
    if x.node.primitive == core.subtract and (number := core.known_value(x.node.inputs[1])) is not None:
        if number.shape:
            return None
        x, zero = x.node.inputs[0], float(number)
    if x.node.primitive != Cast(core.float32) or not core.is_byte((x := x.node.inputs[0]).dtype):
        return None
    if not zero.is_integer() or not np.iinfo(x.dtype).min <= zero <= np.iinfo(x.dtype).max:
        return None
    return Quantized(reduce(lambda x, move: move(x), reversed(moves), x), int(zero)), steps


@selects(MatMul, "match")
@selects(Convolution, "match")
def select_quantized(node: Node, target: Target) -> Tensor | None:
    """A dense layer is a convolution of a line of rows. Packing bytes is slow, so the weight must be fixed."""
    (x, weight), primitive = node.inputs, node.primitive
    if not has_integer_products(target.isa) or weight not in target.fixed or (left := _integers_of(x)) is None:
        return None
    if isinstance(primitive, MatMul) and weight.ndim > 2:
        return None
    weight = core.swap_axes(weight) if isinstance(primitive, MatMul) else weight
    if weight.size // weight.shape[0] > MOST_DEPTH or (right := _integers_of(weight, True)) is None:
        return None
    (image, filters), (outputs, channels) = (left[0], right[0]), weight.shape[:2]
    if not isinstance(primitive, Convolution):
        sums = convolve_bytes(image.reshaped(1, -1, channels), filters.reshaped(outputs, -1, 1), _POINT, 1, target)
    elif depthwise.is_narrow(primitive.groups, channels, outputs // primitive.groups, target.isa.lanes):
        sums = _convolve_narrow(image, filters, primitive, node.outputs[0].shape, target)
    else:
        sums = convolve_bytes(image, filters, primitive.window, primitive.groups, target)
    sums, steps = core.reshape(sums, node.outputs[0].shape), [*left[1], *right[1]]
    return sums * reduce(mul, steps) if steps else sums


def _convolve_narrow(x: Quantized, weight: Quantized, layer: Convolution, shape: core.Shape, target: Target) -> Tensor:
    """In floats, but from the bytes."""
    whole = core.cast(weight.data, core.float32) - weight.zero
    phase = sweep_of(layer.window, x.data.shape[1:-1]), core.reshape(whole, (layer.groups, -1, *whole.shape[1:]))
    sums = depthwise.convolve_narrow(x.data, [phase], shape, machine_for(target, layer=True, raw=True), x.zero)
    return sums - core.reduce_sum(whole, range(1, whole.ndim)) * x.zero if x.zero else sums
