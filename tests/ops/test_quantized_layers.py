"""The fused layers of int8 files, and Caffe2's rounding, against their definitions in plain arithmetic."""

import json
from fractions import Fraction
from math import floor, frexp

import numpy as np
import pytest

import remx
from remx import caffe2, nd, sym


def fused_block():
    """A quantisation, and then one fused node for a convolution, a batch normalisation, a residual and a rectifier."""
    inner = sym.Convolution(sym.var("x"), kernel=(3, 3), pad=(1, 1), num_filter=6, name="conv")
    inner = sym.Activation(sym.elemwise_add(sym.BatchNorm(inner, fix_gamma=False), sym.var("addend")), "relu")
    names = ["data", "weight", "bias", "gamma", "beta", "mean", "var"]
    quantized = [[7, output, 0] for output in range(3)]
    nodes = [
        *({"op": "null", "name": name, "inputs": []} for name in names),
        {
            "op": "_contrib_quantize_v2",
            "name": "bytes",
            "attrs": {"min_calib_range": "-127", "max_calib_range": "127"},
            "inputs": [[0, 0, 0]],
        },
        {
            "op": "_sg_mkldnn_conv",
            "name": "block",
            "attrs": {"quantized": "true", "min_calib_range": "0", "max_calib_range": "510"},
            "inputs": [quantized[0], *([i, 0, 0] for i in range(1, 7)), quantized[0], *quantized[1:] * 2],
            "subgraphs": [json.loads(inner.tojson())],
        },
    ]
    return sym.load_json(json.dumps({"nodes": nodes, "arg_nodes": list(range(7)), "heads": [[8, 0, 0]]}))


def test_a_fused_convolution_rounds_each_filter_and_then_its_result(tmp_path):
    rng = np.random.default_rng(0)
    x, weight = rng.normal(0, 60, (2, 6, 9, 7)).astype("f"), rng.normal(0, 0.3, (6, 6, 3, 3)).astype("f")
    vectors = {name: rng.uniform(0.5, 2, 6).astype("f") for name in ("bias", "gamma", "beta", "mean", "var")}
    fused_block().save(f"{tmp_path}/net-symbol.json")
    nd.save(f"{tmp_path}/net-0000.params", {k: nd.array(v) for k, v in (vectors | {"weight": weight}).items()})

    whole, steps = np.clip(np.rint(x), -128, 127).astype(float), np.abs(weight).max((1, 2, 3), keepdims=True) / 127
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(whole, [(0,), (0,), (1,), (1,)]), (3, 3), (2, 3))
    bias, gamma, beta, mean, var = (vector[:, None, None] for vector in vectors.values())
    sums = np.einsum("nchwij,ocij->nohw", windows, np.rint(weight / steps) * steps) + bias
    unrounded = np.clip(((sums - mean) * gamma / np.sqrt(var + 1e-3) + beta + whole) / 2, 0, 255)
    result = remx.load(f"{tmp_path}/net")(x)
    assert result.dtype == np.uint8
    assert np.abs(result - unrounded).max() < 0.502


@pytest.mark.parametrize("scale", [0.25, 1.0, 1.7, 2.0, 3.0, 4.0, 64.0, 100.0])
def test_caffe2_rounds_a_sum_twice(scale):
    """First to the nearest, with halves up, and then by a power of two, with halves away from zero."""
    space, levels = caffe2.Workspace(), np.arange(256, dtype=np.uint8)[:, None]
    space.feed("x", caffe2.Int8Tensor(levels, 1.0, 128))
    space.feed("w", caffe2.Int8Tensor(np.array([[1], [3]], np.uint8), 1.0, 0))
    space.feed("b", caffe2.Int8Tensor(np.zeros(2, np.int32), 1.0, 0))
    space.run_operator_once(caffe2.create_operator("Int8FC", ["x", "w", "b"], ["y"], Y_scale=scale, Y_zero_point=128))
    fraction, exponent = frexp(np.float32(1) / np.float32(scale))

    def rescaled(total):
        shifted = floor(total * Fraction(fraction) + Fraction(1, 2)) * Fraction(2) ** exponent
        return np.sign(total) * floor(abs(shifted) + Fraction(1, 2))

    expected = [[rescaled((level - 128) * factor) for factor in (1, 3)] for level in range(256)]
    np.testing.assert_array_equal(space.fetch("y").data, np.clip(np.add(expected, 128), 0, 255))
