"""Tensors, primitives and composites: the language in which every operator is written.

Operators say ``from remx import core`` and call ``core.exp(x)``. The classes of the primitives, which only passes and
backends need, stay in their modules.
"""

from remx.core.composite import Composite, Idiom, expand
from remx.core.composites.convolution import Convolution, ConvolutionTranspose, fold, unfold
from remx.core.composites.normalization import Normalize, NormalizeBy, softmax
from remx.core.composites.pooling import Pool
from remx.core.composites.recurrence import GATE_COUNTS, Cell, Clip, Recurrence, cell_step
from remx.core.differentiation import gradients, stop_gradient, with_gradient
from remx.core.dtypes import (
    DType,
    as_dtype,
    bool_,
    float16,
    float32,
    float64,
    int32,
    int64,
    is_byte,
    is_float,
    uint8,
    uint32,
    widened,
)
from remx.core.elementwise import (
    absolute,
    add,
    arccos,
    arccosh,
    arcsin,
    arcsinh,
    arctan,
    arctan2,
    arctanh,
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    cast,
    cbrt,
    ceil,
    clip,
    copysign,
    cos,
    cosh,
    digamma,
    divide,
    equal,
    erf,
    erfinv,
    exp,
    expm1,
    floor,
    fmod,
    gamma,
    gammaln,
    hypot,
    isfinite,
    isinf,
    isnan,
    lcm,
    less,
    less_equal,
    log,
    log1p,
    log2,
    log10,
    maximum,
    minimum,
    mod,
    multiply,
    negative,
    not_equal,
    power,
    relu,
    round_half_away,
    round_half_even,
    select,
    shift_right,
    sigmoid,
    sign,
    sin,
    sinh,
    softplus,
    sqrt,
    subtract,
    tan,
    tanh,
    trigamma,
    trunc,
    where,
)
from remx.core.evaluation import Evaluator, evaluate
from remx.core.graph import Graph, trace
from remx.core.host import HostCall, host_call
from remx.core.idioms import idiom
from remx.core.indexing import coordinates, gather, scatter, take, take_along_axis
from remx.core.movement import (
    along,
    basic_index,
    broadcast_to,
    concat,
    expand_dims,
    flip,
    move_axis,
    overlay,
    pad,
    reshape,
    slice_axis,
    slice_region,
    split,
    squeeze,
    stack,
    swap_axes,
    transpose,
)
from remx.core.products import Window, linear, matmul
from remx.core.random import noise, sample
from remx.core.reductions import arg_reduce, argsort, cumsum, reduce, reduce_max, reduce_mean, reduce_sum, sum_to
from remx.core.shapes import Shape, axis_index, axis_indices, broadcast_shapes, with_extent
from remx.core.sources import constant, full, iota, known_value, ones_like, placeholder, seed, zeros_like
from remx.core.tensor import Buffer, Operand, Primitive, Spec, Tensor, labelled
