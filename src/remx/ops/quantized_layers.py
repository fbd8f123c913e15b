"""The layers of quantised graphs, and the fused layers that MXNet's oneDNN backend wrote into its files.

Each is its float counterpart between a dequantisation and a quantisation: results are rounded where the integer
kernels rounded them. The compiler finds the products of dequantised bytes, and sums them as integers if it can.
"""

from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any, get_type_hints

from remx import core
from remx.core import DType, Shape, Tensor
from remx.errors import GraphError, ParameterError
from remx.ops.activations import ActivationKind
from remx.ops.attention import self_attention_scores, self_attention_values
from remx.ops.convolution import convolution, convolution_shapes
from remx.ops.dense import fully_connected
from remx.ops.normalization import normalize_batch
from remx.ops.pooling import pooling
from remx.ops.quantization import (
    RANGE_OUTPUTS,
    int8,
    saturate,
    step_of,
    symmetric,
    to_integers,
    to_real,
    value_range,
    with_ranges,
)
from remx.ops.registry import OPERATORS, Parameters, operator

_DATA_RANGE = "min_data max_data"
_PAIR_RANGES = "lhs_min lhs_max rhs_min rhs_max"
_WEIGHT_RANGES = "min_weight max_weight min_bias max_bias"
_STATISTICS = ("gamma", "beta", "moving_mean", "moving_var")
_Layer = Callable[..., list[Tensor]]


def _parameters_of(original: Callable[..., Any]) -> Callable[[_Layer], _Layer]:
    """Let a function that takes ``**parameters`` declare those of the float operator that it passes them to."""

    def declare(layer: _Layer) -> _Layer:
        inputs = [p for p in signature(layer).parameters.values() if p.kind is not Parameter.VAR_KEYWORD]
        parameters = [p for p in signature(original).parameters.values() if p.kind is Parameter.KEYWORD_ONLY]
        layer.__signature__ = signature(layer).replace(parameters=inputs + parameters)  # type: ignore[attr-defined]
        layer.__annotations__ = get_type_hints(original) | layer.__annotations__
        return layer

    return declare


def _also_shapes(facts: dict[str, Any], shapes: Callable[[Parameters, Shape], Any]) -> dict[str, Any]:
    return facts | {"shapes": lambda p, first: facts["shapes"](p, first) | shapes(p, first)}


def _accumulated(real: Tensor, step: Tensor) -> list[Tensor]:
    """The int32 sums of products, in which the integer 1 stands for `step`, and their range."""
    limit = step[None] * float(2**31 - 1)
    return [saturate(core.select(step > 0, real / step, 0), core.int32), -limit, limit]


def _narrowed(real: Tensor, p: Parameters, step: Tensor, dtype: DType = int8) -> list[Tensor]:
    """A product's result: in float32 if asked, in eight bits if it was calibrated, and otherwise in 32."""
    if p.enable_float_output:
        return [real]
    if p.min_calib_range is None:
        return _accumulated(real, step)
    return to_integers(real, dtype, *value_range(real, p.min_calib_range, p.max_calib_range))


def _narrowed_type(p: Parameters, calibrated: DType = int8) -> DType:
    if getattr(p, "enable_float_output", False):
        return core.float32
    return core.int32 if p.min_calib_range is None else calibrated


def _define_product(name: str, layer: Callable[..., Tensor], shapes: Any) -> None:
    @_parameters_of(layer)
    def quantized(
        data: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        min_data: Tensor,
        max_data: Tensor,
        min_weight: Tensor,
        max_weight: Tensor,
        min_bias: Tensor | None = None,
        max_bias: Tensor | None = None,
        **parameters: Any,
    ) -> list[Tensor]:
        """Apply the layer to eight-bit data and weights. Return the int32 sums and their range."""
        step = step_of(data.dtype, min_data, max_data) * step_of(weight.dtype, min_weight, max_weight)
        if bias is not None and min_bias is not None and max_bias is not None:
            bias = to_real(bias, min_bias, max_bias)
        real = layer(to_real(data, min_data, max_data), to_real(weight, min_weight, max_weight), bias, **parameters)
        return _accumulated(real, step)

    facts = with_ranges(f"{_DATA_RANGE} {_WEIGHT_RANGES}", weight=int8, bias=int8, output=core.int32)
    optional = dict.fromkeys(("bias", "min_bias", "max_bias"), lambda p: not p.no_bias)
    operator(name, optional=optional, **_also_shapes(facts, shapes))(quantized)


_dense_shapes: Any = OPERATORS["FullyConnected"].shapes
_define_product("_contrib_quantized_conv", convolution, convolution_shapes)
_define_product("_contrib_quantized_fully_connected", fully_connected, _dense_shapes)


@operator("_contrib_quantized_pooling", **with_ranges(_DATA_RANGE))
@_parameters_of(pooling)
def quantized_pooling(data: Tensor, min_data: Tensor, max_data: Tensor, **parameters: Any) -> list[Tensor]:
    """Apply `Pooling` to quantised data, whose range stays."""
    return [saturate(pooling(core.cast(data, core.float32), **parameters), data.dtype), min_data, max_data]


@operator("_contrib_quantized_act", **with_ranges(_DATA_RANGE))
def quantized_activation(data: Tensor, min_data: Tensor, max_data: Tensor, *, act_type: ActivationKind) -> list[Tensor]:
    """Rectify quantised data, whose range stays."""
    if act_type != "relu":
        raise ParameterError(f"only 'relu' works on quantised data, not {act_type!r}")
    return [core.relu(data), min_data, max_data]


@operator("_contrib_quantized_flatten", **with_ranges(_DATA_RANGE))
def quantized_flatten(data: Tensor, min_data: Tensor, max_data: Tensor) -> list[Tensor]:
    """Join all axes of quantised data but the first."""
    return [core.reshape(data, (data.shape[0], -1)), min_data, max_data]


@operator(
    "_contrib_quantized_embedding",
    **_also_shapes(
        with_ranges("min_weight max_weight", weight=int8, output=int8),
        lambda p, _: {"weight": (p.input_dim, p.output_dim)},
    ),
)
def quantized_embedding(
    data: Tensor,
    weight: Tensor,
    min_weight: Tensor,
    max_weight: Tensor,
    *,
    input_dim: int,
    output_dim: int,
    dtype: str = "float32",
    sparse_grad: bool = False,
) -> list[Tensor]:
    """Look up rows of a quantised table. Indices outside it give its first or last row."""
    return [core.take(weight, core.clip(core.cast(data, core.int64), 0, weight.shape[0] - 1)), min_weight, max_weight]


@operator("_contrib_quantized_concat", **with_ranges(""))
def quantized_concat(*data: Tensor, dim: int = 1) -> list[Tensor]:
    """Join quantised arrays in a range that holds them all. The arrays come first, then the two ends of each range."""
    count = len(data) // 3
    parts, lows, highs = data[:count], data[count::2], data[count + 1 :: 2]
    dtype = int8 if any(part.dtype == int8 for part in parts) else core.uint8
    low = core.minimum(core.reduce("min", core.concat(lows, 0)), 0)
    high = core.maximum(core.reduce("max", core.concat(highs, 0)), 0)
    # Each part is rescaled before it is joined, so that the layer that makes it can write it in place.
    rescaled = [to_integers(to_real(*part), dtype, low, high) for part in zip(parts, lows, highs, strict=True)]
    return [core.concat([each[0] for each in rescaled], dim), *rescaled[0][1:]]


@operator("_contrib_quantized_elemwise_add", **with_ranges(_PAIR_RANGES, output=_narrowed_type))
def quantized_add(
    lhs: Tensor,
    rhs: Tensor,
    lhs_min: Tensor,
    lhs_max: Tensor,
    rhs_min: Tensor,
    rhs_max: Tensor,
    *,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> list[Tensor]:
    """Add quantised arrays, to eight bits in the calibrated range or else to int32."""
    real = to_real(lhs, lhs_min, lhs_max) + to_real(rhs, rhs_min, rhs_max)
    if min_calib_range is None:
        limit = symmetric(lhs_min, lhs_max)[1] + symmetric(rhs_min, rhs_max)[1]
        return to_integers(real, core.int32, -limit, limit)
    dtype = core.uint8 if lhs.dtype == rhs.dtype == core.uint8 else int8
    return to_integers(real, dtype, *value_range(real, min_calib_range, max_calib_range))


@operator("_contrib_quantized_elemwise_mul", **with_ranges(_PAIR_RANGES, output=_narrowed_type))
def quantized_multiply(
    lhs: Tensor,
    rhs: Tensor,
    lhs_min: Tensor,
    lhs_max: Tensor,
    rhs_min: Tensor,
    rhs_max: Tensor,
    *,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    enable_float_output: bool = False,
) -> list[Tensor]:
    """Multiply quantised arrays, to float32 if asked, to int8 in the calibrated range, or else to int32."""
    p = Parameters(**locals())
    step = step_of(lhs.dtype, lhs_min, lhs_max) * step_of(rhs.dtype, rhs_min, rhs_max)
    return _narrowed(to_real(lhs, lhs_min, lhs_max) * to_real(rhs, rhs_min, rhs_max), p, step)


@operator(
    "_contrib_quantized_batch_norm",
    state=_STATISTICS[2:],
    **_also_shapes(
        with_ranges(_DATA_RANGE, output=int8, **dict.fromkeys(_STATISTICS, core.float32)),
        lambda p, data: dict.fromkeys(_STATISTICS, (data[p.axis],)),
    ),
)
def quantized_batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    min_data: Tensor,
    max_data: Tensor,
    *,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    axis: int = 1,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> list[Tensor]:
    """Apply `BatchNorm`, by its moving moments, to quantised data."""
    statistics = [core.ones_like(gamma) if fix_gamma else gamma, beta, moving_mean, moving_var]
    real = normalize_batch(to_real(data, min_data, max_data), statistics, axis, eps, by_batch=False)[0]
    return to_integers(real, int8, *value_range(real, min_calib_range, max_calib_range))


def _fused(p: Parameters, *operators: str) -> Parameters | None:
    """The parameters of the first of these operators inside a fused layer."""
    if not p.subgraphs:
        raise GraphError("a fused layer needs the graph that it stands for, which only a symbol file can give")
    return next((node.parameters for node in p.subgraphs[0].nodes if node.op in operators), None)


def _product_of(p: Parameters) -> Parameters:
    if (parameters := _fused(p, "Convolution", "FullyConnected")) is None:
        raise GraphError("the graph inside this fused layer holds no Convolution or FullyConnected")
    return parameters


def _calibrated_type(p: Parameters) -> DType:
    """uint8 if the last fused operator gives no negative values."""
    last = p.subgraphs[0].nodes[-1]
    if last.op == "Activation":
        return core.uint8 if last.parameters.act_type in ("relu", "sigmoid", "softrelu") else int8
    unsigned = last.parameters.a_min >= 0 if last.op == "clip" else last.op in ("relu", "abs", "exp", "sqrt", "square")
    return core.uint8 if unsigned else int8


def _fused_facts(ranges: str, weight_type: Callable[[Parameters], DType], shapes: Any) -> dict[str, Any]:
    def output(p: Parameters) -> DType:
        return _narrowed_type(p, _calibrated_type(p)) if p.quantized else core.float32

    types = {"weight": weight_type, "bias": weight_type, "output": output} | dict.fromkeys(_STATISTICS, core.float32)
    facts = _also_shapes(with_ranges(ranges, **types), lambda p, data: shapes(_product_of(p), data))
    return facts | {"outputs": lambda p: RANGE_OUTPUTS if p.quantized and not p.enable_float_output else 1}


def _run_fused(p: Parameters, inputs: list[Tensor | None], ranges: list[tuple[Any, Any]]) -> list[Tensor]:
    """Run a fused layer's graph on data, a weight and other inputs, of which the quantised ones have `ranges`."""
    present = [x for x in inputs if x is not None]
    if not p.quantized:
        return list(p.subgraphs[0].build(present, False)[0])
    real = [
        x if x is None or core.is_float(x.dtype) else to_real(x, *ends) for x, ends in zip(inputs, ranges, strict=True)
    ]
    data, weight = present[:2]
    if core.is_float(weight.dtype):
        # Rounding each filter by its own step commutes with the scaling of a batch normalisation that follows.
        shared = not p.enable_float_output and p.min_calib_range is None
        largest = core.reduce_max(core.absolute(weight), range(0 if shared else 1, weight.ndim), keepdims=True)
        steps = core.select(largest > 0, largest / 127, 1)
        real[1], weight_step = core.cast(saturate(weight / steps, int8), core.float32) * steps, core.reduce_max(steps)
    else:
        weight_step = step_of(weight.dtype, *ranges[1])
    (result,) = p.subgraphs[0].build([x for x in real if x is not None], False)[0]
    return _narrowed(result, p, step_of(data.dtype, *ranges[0]) * weight_step, _calibrated_type(p))


def _has_addend(p: Parameters) -> bool:
    return _fused(p, "elemwise_add") is not None and not p.dedup_sum


@operator(
    "_sg_mkldnn_conv",
    optional={
        "bias": lambda p: not _product_of(p).no_bias,
        **dict.fromkeys(_STATISTICS, lambda p: _fused(p, "BatchNorm") is not None),
        "addend": _has_addend,
        **dict.fromkeys(_DATA_RANGE.split(), lambda p: p.quantized),
        **dict.fromkeys(("min_addend", "max_addend"), lambda p: p.quantized and _has_addend(p)),
    },
    state=_STATISTICS[2:],
    **_fused_facts(
        f"{_DATA_RANGE} min_addend max_addend",
        lambda _: core.float32,
        lambda p, data: convolution_shapes(p, data) | dict.fromkeys(_STATISTICS, (p.num_filter,)),
    ),
)
def fused_convolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    moving_mean: Tensor | None = None,
    moving_var: Tensor | None = None,
    addend: Tensor | None = None,
    min_data: Tensor | None = None,
    max_data: Tensor | None = None,
    min_addend: Tensor | None = None,
    max_addend: Tensor | None = None,
    *,
    subgraphs: Any = (),
    quantized: bool = False,
    enable_float_output: bool = False,
    dedup_sum: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    **contents: Any,
) -> list[Tensor]:
    """Run a convolution with the batch normalisation, sum and activation that were fused into it."""
    p = Parameters(**locals())
    inputs = [data, weight, bias, gamma, beta, moving_mean, moving_var, addend]
    return _run_fused(p, inputs, [(min_data, max_data), *[(None, None)] * 6, (min_addend, max_addend)])


def _has_integer_weights(p: Parameters) -> bool:
    return bool(p.quantized and not p.channel_wise_quantize)


@operator(
    "_sg_mkldnn_fully_connected",
    optional={
        "bias": lambda p: not _product_of(p).no_bias,
        **dict.fromkeys(_DATA_RANGE.split(), lambda p: p.quantized),
        **dict.fromkeys(("min_weight", "max_weight"), _has_integer_weights),
        **dict.fromkeys(("min_bias", "max_bias"), lambda p: _has_integer_weights(p) and not _product_of(p).no_bias),
    },
    **_fused_facts(
        f"{_DATA_RANGE} {_WEIGHT_RANGES}", lambda p: int8 if _has_integer_weights(p) else core.float32, _dense_shapes
    ),
)
def fused_fully_connected(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    min_data: Tensor | None = None,
    max_data: Tensor | None = None,
    min_weight: Tensor | None = None,
    max_weight: Tensor | None = None,
    min_bias: Tensor | None = None,
    max_bias: Tensor | None = None,
    *,
    subgraphs: Any = (),
    quantized: bool = False,
    enable_float_output: bool = False,
    channel_wise_quantize: bool | None = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    **contents: Any,
) -> list[Tensor]:
    """Run a fully connected layer with the activation that was fused into it."""
    p = Parameters(**locals())
    return _run_fused(p, [data, weight, bias], [(min_data, max_data), (min_weight, max_weight), (min_bias, max_bias)])


def _define_attention(name: str, product: Callable[..., Tensor]) -> None:
    def fused(
        *data: Tensor,
        heads: int,
        quantized: bool = False,
        enable_float_output: bool = False,
        min_calib_range: float | None = None,
        max_calib_range: float | None = None,
        subgraphs: Any = (),
    ) -> list[Tensor]:
        """Compute a product of self-attention. If `quantized`, the two ends of each input's range follow the inputs."""
        p, count = Parameters(**locals()), len(data) // 3
        if not quantized:
            return [product(*data, heads=heads)]
        inputs = list(zip(data[:count], data[count::2], data[count + 1 :: 2], strict=True))
        steps = [step_of(x.dtype, low, high) for x, low, high in inputs]
        return _narrowed(product(*(to_real(*each) for each in inputs), heads=heads), p, steps[0] * steps[-1])

    facts = with_ranges("", output=lambda p: _narrowed_type(p) if p.quantized else core.float32)
    facts["outputs"] = lambda p: RANGE_OUTPUTS if p.quantized and not p.enable_float_output else 1
    operator(name, **facts)(fused)


_define_attention("_sg_mkldnn_selfatt_qk", self_attention_scores)
_define_attention("_sg_mkldnn_selfatt_valatt", self_attention_values)
