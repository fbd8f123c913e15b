"""Layers that read and write bytes, against their float64 evaluation: exactly, on odd shapes between guard pages."""

import random
from dataclasses import replace

import numpy as np
import pytest
from kernel_harness import Steps, traced
from llvmlite import binding

from remx import core
from remx.backends.cpu import isa
from remx.backends.cpu.kernels.product.integer import MOST_DEPTH, has_integer_products

pytestmark = pytest.mark.skipif(not has_integer_products(isa.host()), reason="needs VNNI")


@pytest.fixture(params=["amx", "avx2"])
def each_width(request, monkeypatch):
    if request.param == "avx2" and not binding.get_host_cpu_features().get("avxvnni"):
        pytest.skip("needs AVX-VNNI")
    monkeypatch.setenv("REMX_MAX_ISA", request.param)


def drawn(shape, dtype, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def check(layers, arrays, weights, threads=2):
    """`layers` takes a function that widens bytes, and then the tensors. Returns the names of the kernels."""

    def graph(dtype):
        def widen(x, zero=0):
            return core.cast(x, dtype) - zero if zero else core.cast(x, dtype)

        return traced(lambda *tensors: layers(widen, *tensors), [*arrays, *weights])

    steps = Steps(graph(core.float32), dict(enumerate(weights, len(arrays))), threads=threads)
    expected = core.Evaluator(graph(core.float64))(*arrays, *weights)
    for in_front in (False, True):
        for got, want in zip(steps.run_guarded(arrays, in_front), expected, strict=True):
            np.testing.assert_array_equal(got, want.astype(got.dtype))
    return steps.names


def narrowed(x, dtype):
    limits = np.iinfo(dtype)
    return core.cast(core.clip(core.round_half_even(x), limits.min, limits.max), np.dtype(dtype))


SYMMETRIC, SIGNED, SHIFTED = ("uint8", 0, "int8", 0), ("int8", 0, "int8", 0), ("uint8", 7, "uint8", 201)
FAMILIES = {  # the kernel, the types and zero points, the windows, the groups, and the inputs and outputs of each
    "pointwise": ("_Integer", SYMMETRIC, [(1, 1)], 1, (4, 37, 260), (1, 64, 131)),
    "windows": ("_Integer", SIGNED, [(3, 3), (2, 5)], 1, (5, 24), (61,)),
    "stem": ("_Integer", ("uint8", 255, "int8", -128), [(7, 7), (1, 2)], 1, (1, 3, 4), (19,)),
    "groups of a line": ("_Integer", SHIFTED, [(4,)], 3, (3, 20), (17,)),
    "volumes": ("_Integer", ("int8", -3, "uint8", 128), [(2, 3, 2)], 1, (2, 9), (8,)),
    "depthwise": ("_Depthwise", SHIFTED, [(3, 3)], 21, (1,), (1, 2)),
    "narrow groups": ("_Depthwise", SIGNED, [(1, 3)], 5, (4,), (4,)),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_convolutions_are_exact(name, each_width, seeds=range(3)):
    kernel, (x_type, x_zero, w_type, w_zero), sizes, groups, channels, columns = FAMILIES[name]
    for rng in map(random.Random, seeds):
        size, inputs, outputs = map(rng.choice, (sizes, channels, columns))
        stride, dilation = (tuple(rng.choice((1, 1, 2)) for _ in size) for _ in range(2))
        window = core.Window(size, stride, dilation, tuple((rng.randrange(3), rng.randrange(3)) for _ in size))
        spatial = [(k - 1) * d + rng.randrange(1, 60 // len(size) ** 2) for k, d in zip(size, dilation, strict=True)]
        x = drawn((rng.choice([1, 3]), *spatial, groups * inputs), x_type)
        weight = drawn((groups * outputs, inputs, *size), w_type, 1)

        def layer(widen, x, weight, window=window):
            return core.Convolution(window, groups)(widen(x, x_zero), widen(weight, w_zero))

        assert kernel in check(layer, [x], [weight], rng.choice([1, 2, 5]))


@pytest.mark.parametrize(("rows", "depth", "columns"), [((1,), 1, 1), ((2, 7), 301, 700), ((1000,), 16, 20)])
def test_dense_layers_take_their_steps_out_of_the_sum(rows, depth, columns):
    def layer(widen, x, weight, exponents):
        steps = 2 ** widen(exponents)
        return core.linear(widen(x) * 0.25, widen(weight) * steps)

    weights = [drawn((columns, depth), "int8"), drawn((columns, 1), "int8") % 4]
    assert "_Integer" in check(layer, [drawn((*rows, depth), "int8", 1)], weights)


def test_the_longest_sum_does_not_overflow():
    def layer(widen, x, weight):
        return core.linear(widen(x, 255), widen(weight))

    x, weight = np.zeros((2, MOST_DEPTH), np.uint8), np.full((3, MOST_DEPTH), 255, np.uint8)
    assert "_Integer" in check(layer, [x], [weight])


@pytest.mark.parametrize(("zero", "step"), [(0.5, 1), (-1, 1), (256, 1), (0, [1, 2, 4, 8])])
def test_what_is_not_a_whole_number_of_steps_stays_in_floats(zero, step):
    def layer(widen, x, weight):
        x, weight = widen(x, zero), widen(weight)
        return core.linear(x, weight * core.constant(step, weight.dtype))

    assert "_Integer" not in check(layer, [drawn((5, 4), "uint8")], [drawn((4, 4), "int8")])


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_images_stay_bytes_from_layer_to_layer(dtype, each_width):
    window = core.Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))

    def block(widen, x, dense, depthwise):
        y = narrowed(core.Convolution(window, 20)(widen(x), widen(depthwise)) * 2**-8, dtype)
        y = narrowed(core.absolute(widen(y) - 20) * 0.75, dtype)
        y = narrowed(core.Pool("max", replace(window, size=(3, 2), padding=((1, 1), (0, 1))))(widen(y)), "uint8")
        y = core.Convolution(window, 1)(widen(y), widen(dense)) * 2**-10
        return narrowed(core.relu(y + widen(x, 3) * 0.5), dtype)

    weights = [drawn((20, 20, 3, 3), "int8"), drawn((20, 1, 3, 3), "int8")]
    assert check(block, [drawn((2, 9, 11, 20), dtype)], weights) == ["_Depthwise", "PoolKernel", "_Integer"]
