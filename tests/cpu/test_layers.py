"""The kernels of layers other than products, against float64, on odd shapes and between guard pages."""

import shutil

import numpy as np
import pytest
from arm_emulation import emulate
from kernel_harness import Steps, assert_close, check, exact, normal, traced

from remx import core
from remx.backends.cpu import isa, jit
from remx.backends.cpu.kernels import recurrence
from remx.backends.cpu.kernels.attention.forward import AttentionKernel
from remx.backends.cpu.kernels.suppression import SuppressionKernel
from remx.backends.cpu.language import module_for
from remx.compiler import Options, Program
from remx.compiler.saving import save_less
from remx.core.alignment import PathSums
from remx.core.composite import expand
from remx.core.composites.sampling import BinWeights, Blend, RotatedBins
from remx.core.reductions import ArgSort
from remx.core.regions import RegionPool
from remx.core.selection import FirstInOrder
from remx.errors import BoundsError
from remx.ops.activations import gelu
from remx.ops.attention import self_attention_scores, self_attention_values
from remx.ops.regions import position_sensitive_pooling
from remx.ops.suppression import survivors


@pytest.fixture(params=["amx", "avx2"])
def any_isa(request, monkeypatch):
    monkeypatch.setenv("REMX_MAX_ISA", request.param)


def recurrent_inputs(cell, time, batch, width, features=5):
    gates, states = core.GATE_COUNTS[cell] * width, [(batch, width)] * (1 + (cell == "lstm"))
    x, x_weight, weight, *rest = normal(
        (time, batch, features), (gates, features), (gates, width), gates, gates, *states
    )
    return [x, x_weight / features, weight / np.float32(width**0.5), *rest]


def with_gradients(function):
    def both(*inputs):
        outputs = function(*inputs)
        return [*outputs, *core.gradients(outputs, [y * 0.5 for y in outputs], inputs)]

    return both


@pytest.mark.parametrize(
    ("cell", "reverse", "sizes"),
    [
        ("lstm", False, (4, 19, 61)),
        ("lstm", True, (3, 1, 131)),
        ("gru", True, (5, 3, 7)),
        ("gru", False, (1, 9, 64)),
        ("rnn_relu", False, (3, 2, 800)),
        ("rnn_tanh", True, (6, 70, 1)),
    ],
)
def test_recurrences_and_their_gradients(cell, reverse, sizes, any_isa):
    names = check(with_gradients(core.Recurrence(cell, reverse).apply), recurrent_inputs(cell, *sizes))
    assert {"SweepKernel", "SweepGradientKernel"} <= set(names)


@pytest.mark.parametrize(("row_parts", "units", "steps"), [(1, 96, 1), (3, 96, 1), (1, 48, 4), (2, 48, 4)])
def test_any_division_of_a_recurrence(row_parts, units, steps, monkeypatch):
    plan = recurrence._plan

    def forced(machine, *sizes):
        return plan(machine._replace(threads=1), *sizes)._replace(row_parts=row_parts, part_units=units)

    monkeypatch.setattr(recurrence, "_plan", forced)
    layer, arrays = core.Recurrence("lstm").apply, recurrent_inputs("lstm", 4, 19, 93)
    assert check(layer, arrays).count("SweepKernel") == steps
    check(with_gradients(layer), arrays)


VARIANTS = [
    core.Recurrence("lstm", True, core.Clip(-0.3, 0.5, False), ragged=True),
    core.Recurrence("lstm", False, core.Clip(-0.3, 0.5, True)),
    core.Recurrence("gru", False, ragged=True),
]


def with_flags(layer, time, batch, width):
    """The layer as a function of all but its flags, and those inputs."""
    flags = np.arange(time)[:, None, None] < np.arange(batch)[:, None] % (time + 1)

    def function(*inputs):
        return layer.apply(*inputs, *[core.constant(flags.astype(inputs[0].dtype))] * layer.ragged)

    return function, recurrent_inputs(layer.cell, time, batch, width)


@pytest.mark.parametrize("layer", VARIANTS, ids=str)
def test_lengths_and_clipping_stay_in_the_sweep(layer):
    function, arrays = with_flags(layer, 4, 11, 150)
    graph = traced(with_gradients(function), arrays)
    plan = Program(graph).plan({}, {})
    assert {"SweepKernel", "SweepGradientKernel"} <= {step.kernel for step in plan.profile(*arrays)}
    assert_close(plan(*arrays), exact(with_gradients(function), arrays))


@pytest.mark.parametrize("layer", [*(core.Recurrence(c, c == "gru") for c in core.GATE_COUNTS), *VARIANTS], ids=str)
def test_the_backward_sweep_is_the_derivative_to_second_order(layer):
    layer, arrays = with_flags(layer, 3, 3, 4)

    def unrolled(*inputs):
        return traced(layer, inputs).rewritten(expand).inline(inputs)

    assert_close(*(exact(with_gradients(with_gradients(each)), arrays) for each in (layer, unrolled)), 1e-12)


def test_training_sweeps_once_each_way():
    arrays = recurrent_inputs("gru", 20, 2, 9)
    derivative = Program(traced(core.Recurrence("gru").apply, arrays)).derivative((True,) * len(arrays))
    assert Steps(derivative.forward.graph).names.count("SweepKernel") == 1
    names = Steps(derivative.backward((True, False))[0].graph).names
    assert "SweepKernel" not in names and names.count("SweepGradientKernel") == 1


def attend(queries, keys, values, before=lambda scores: scores, after=lambda weights: weights):
    return after(core.softmax(before(queries @ core.swap_axes(keys)))) @ values


def by_heads(x):
    batch, time, _ = x.shape
    return core.reshape(core.transpose(core.reshape(x, (batch, time, 3, -1)), (0, 2, 1, 3)), (batch * 3, time, -1))


def split_heads(*projections):
    mixed = attend(*map(by_heads, projections), lambda scores: scores * 0.3)
    batch, time, _ = projections[0].shape
    return core.reshape(core.transpose(core.reshape(mixed, (batch, 3, time, -1)), (0, 2, 1, 3)), (batch, time, -1))


def interleaved(projections):
    weights = core.softmax(self_attention_scores(projections, heads=2))
    return self_attention_values(projections, weights, heads=2)


def masked(queries, keys, values, mask, by_query, by_head):
    def before(scores):
        return core.select(mask > 0, scores * by_query + by_head, -np.inf)

    return attend(queries, keys, values, before, lambda weights: weights * mask)


ATTENTION = {
    "split heads": (split_heads, [(2, 131, 3 * 19), (2, 45, 3 * 19), (2, 45, 3 * 70)]),
    "interleaved": (interleaved, [(17, 3, 2 * 3 * 5)]),
    "long": (attend, [(150, 3), (1601, 3), (1601, 1)]),
    "one key": (attend, [(2, 9, 33), (1, 1, 33), (2, 1, 4)]),
    "masked": (masked, [(2, 3, 7, 8), (2, 1, 800, 8), (2, 1, 800, 33), (2, 1, 1, 800), (7, 1), (3, 1, 1)]),
}


@pytest.mark.parametrize("name", ATTENTION)
def test_attention_is_one_kernel(name, any_isa):
    function, shapes = ATTENTION[name]
    assert check(function, normal(*shapes)) == ["LoopKernel"] * (name == "masked") + ["AttentionKernel"]


def trained(function, wanted=3):
    """The function's results and the gradients of its first few inputs, as a compiled program makes them."""

    def both(*inputs):
        graph = traced(function, inputs)
        if inputs[0].dtype == np.float32:
            graph = save_less(graph, graph.inputs[:wanted], Options())
        (y,) = graph.inline(inputs)
        return [y, *core.gradients([y], [y * 3 + 0.5], inputs[:wanted])]

    return both


@pytest.mark.parametrize("name", ATTENTION)
def test_the_gradient_of_attention_is_one_kernel(name, any_isa):
    function, shapes = ATTENTION[name]
    names = check(trained(function), normal(*shapes), 2e-5)
    assert [each for each in names if each not in ("LoopKernel", "TransposeKernel", "ZipKernel")] == [
        "AttentionKernel",
        "AttentionGradientKernel",
    ]


@pytest.mark.parametrize(
    ("before", "wanted", "joined"),
    [(core.add, 3, True), (core.add, 4, False), (lambda scores, bias: core.tanh(scores) + bias, 3, False)],
    ids=["mask", "learned bias", "not linear"],
)
def test_training_keeps_the_scores_only_if_it_must(before, wanted, joined):
    def function(queries, keys, values, bias):
        return attend(queries, keys, values, lambda scores: before(scores, bias))

    arrays = normal((2, 20, 4), (2, 30, 4), (2, 30, 5), (30,))
    program = Program(traced(function, arrays), Options(always_compile=True))
    derivative = program.derivative(tuple(i < wanted for i in range(4)))
    assert any(y.shape == (2, 20, 30) for y in derivative.forward.graph.outputs) != joined
    known = [*arrays, *core.Evaluator(derivative.forward.graph)(*arrays)]
    backward = core.Evaluator(derivative.backward((True,))[0].graph)
    gradients = backward(*[known[i] for i in derivative.saved], known[4] * 3 + 0.5)
    assert_close(gradients, exact(trained(function, wanted), arrays)[1:])


@pytest.mark.parametrize(
    ("activation", "saved"),
    [
        (gelu, 1),
        (lambda x: x * core.sigmoid(x), 1),
        (lambda x: x * core.tanh(core.log1p(core.exp(x))) + x, 1),
        (lambda x: core.tanh(x * 2) * 3, 1),
        (lambda x: core.stop_gradient(core.sin(x)) * core.exp(x * x), 3),
    ],
)
def test_an_activation_saves_only_its_slope(activation, saved):
    def function(x, y):
        return activation(x + y)

    arrays = normal((9, 21), 21)
    derivative = Program(traced(function, arrays), Options(always_compile=True)).derivative((True, True))
    assert len(derivative.saved) == saved
    check(trained(function, 2), arrays)


def test_a_slope_is_made_in_the_loop_of_its_activation():
    program = Program(traced(lambda x, w: gelu(x) @ w, normal((90, 70), (70, 5))), Options(always_compile=True))
    assert Steps(program.derivative((True, True)).forward.graph).names.count("LoopKernel") == 1


def test_attention_keeps_infinities_and_nans():
    *arrays, bias = normal((9, 4), (21, 4), (21, 5), (9, 21))
    bias[0], bias[1, 3], bias[2, 20], bias[3, :20], bias[4] = -np.inf, np.nan, np.inf, -np.inf, -1e30
    assert check(lambda *xs: attend(*xs[:3], lambda scores: scores + xs[3]), [*arrays, bias]) == ["AttentionKernel"]


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v: [weights := core.softmax(q @ k), weights @ v],
        lambda q, k, v: core.softmax(q @ k, 0) @ v,
        lambda q, k, v: core.softmax(q @ k, logarithm=True) @ v,
        lambda q, k, v: core.softmax(core.reshape(q @ k, (8, 18))) @ core.reshape(v, (18, 8)),
    ],
)
def test_what_only_looks_like_attention(function):
    assert "AttentionKernel" not in check(function, normal(*[(12, 12)] * 3))


MOVES = {
    "to planes": (core.swap_axes, (2, 20011, 3), "ZipKernel"),
    "from planes": (core.swap_axes, (3, 70001), "ZipKernel"),
    "shuffled channels": (core.swap_axes, (901, 2, 58), "ZipKernel"),
    "seven rows backwards": (lambda x: core.swap_axes(x[::-1]), (7, 9), "ZipKernel"),
    "tiles": (core.swap_axes, (2, 37, 45), "TransposeKernel"),
    "every other": (lambda x: x[::2, ::2], (9, 301), "LoopKernel"),
    "every fifth": (lambda x: x[1::5] * x[::5], (502,), "LoopKernel"),
    "shuffled pixels": (lambda x: core.transpose(x, (0, 3, 1, 4, 2)), (3, 5, 37, 2, 2), "LoopKernel"),
    "three channels": (lambda x: x * x[:1] + 1, (333, 3), "LoopKernel"),
    "columns of a wider table": (lambda x: core.concat([x[:, :1] + 1, x[:, 2:] * 2], 1), (333, 3), "LoopKernel"),
}


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int64"])
@pytest.mark.parametrize("name", MOVES)
def test_short_strides(name, dtype, any_isa):
    function, shape, kernel = MOVES[name]
    assert set(check(function, [np.abs(normal(shape)[0] * 50).astype(dtype)], 1e-6)) == {kernel}


@pytest.mark.parametrize("shape", [(1003, 16), (5, 67, 41), (7, 64)])
def test_folds_down_short_rows(shape, any_isa):
    def function(x, mean, weight):
        centred, axes = (x - mean) * weight, range(x.ndim - 1)
        return [centred, core.reduce_sum(centred * centred, axes), core.reduce_max(centred, axes)]

    assert "ColumnKernel" in check(function, normal(shape, shape[-1:], (*shape[:-1], 1)))


@pytest.mark.parametrize("kind", ["max", "min"])
def test_extremes_keep_nans(kind, any_isa):
    (x,) = normal((6, 37))
    x[0, 0], x[1, 36], x[2, 17], x[3], x[4] = np.nan, np.nan, np.nan, np.inf, -np.inf
    check(lambda x: core.reduce(kind, x, 1), [x], 0)


def region_inputs(kind, channels):
    rng = np.random.default_rng(1)
    edges = [np.sort(rng.integers(extent + 1, size=(9, bins, 2))) for bins, extent in [(3, 11), (4, 7)]]
    inside = [
        (each[..., :1] <= np.arange(n)) & (np.arange(n) < each[..., 1:]) for each, n in zip(edges, (11, 7), strict=True)
    ]
    weights = [rng.random(mask.shape, np.float32) * mask for mask in inside if kind == "sum"]
    return [np.round(normal((2, 11, 7, channels))[0] * 2), np.arange(9) % 3 - 1, *edges, *weights]


def pooled_with_gradient(pool):
    return lambda x, *rest: [y := pool(x, *rest), *core.gradients([y], [y + 1], [x])]


@pytest.mark.parametrize("kind", ["max", "sum"])
@pytest.mark.parametrize("channels", [1, 147])
def test_regions(kind, channels, any_isa):
    names = check(pooled_with_gradient(RegionPool(kind)), region_inputs(kind, channels))
    assert {"RegionPoolKernel", "RegionPoolGradientKernel"} <= set(names)


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("result", ["int32", "int64", "uint64"])
def test_floats_saturate_as_they_become_integers(source, result, any_isa):
    limits = np.iinfo(result)
    x = np.array([0.9, -0.9, -7.5, 2**31, -(2**31), 2**31 - 128, 2**63, -(2**63), 2**64, 1e30, -1e30], source)
    expected = [min(max(int(number), limits.min), limits.max) for number in x] + [limits.max, limits.min, 0]
    x = np.append(x, np.array([np.inf, -np.inf, np.nan], source))
    assert Steps(traced(lambda x: core.cast(x, np.dtype(result)), [x])).run_guarded([x])[0].tolist() == expected


@pytest.mark.parametrize("samples", [-1, 3])
def test_bin_weights(samples, any_isa):
    starts, lengths = np.random.default_rng(2).uniform([[-9], [0]], [[15], [40]], (2, 70)).astype(np.float32)
    starts[:3], lengths[:3] = [2, np.nan, -500.25], [0, 3, 1000]
    function = BinWeights(4, samples, 13).apply
    assert "BinWeightsKernel" in check(function, [starts, lengths], 1e-4)


@pytest.mark.parametrize(("shape", "axis"), [((9, 37), 0), ((700, 9), 1), ((3, 9, 2, 5), 1), ((9, 1), 0)])
@pytest.mark.parametrize("positions", [(4, 1, 300), (2, 21)])
def test_blends(shape, axis, positions, any_isa):
    def blend(x, index, weights):
        y = Blend(axis)(x, core.clip(index, 0, 8), weights)
        return [y, *core.gradients([y], [y + 1], [x, weights])]

    x, weights = normal(shape, positions)
    names = check(blend, [x, np.random.default_rng(4).integers(-1, 10, positions), weights])
    assert {"BlendKernel", "BlendSourceGradientKernel", "BlendWeightGradientKernel"} <= set(names)


@pytest.mark.parametrize("channels", [1, 19])
@pytest.mark.parametrize("batch", [1, 90])
def test_folds(batch, channels, any_isa):
    window = core.Window((3, 2), (2, 1), (1, 3), ((1, 2), (0, 1)))
    (windows,) = normal((batch, 6, *window.positions((9, 8)), channels))
    check(lambda x: core.fold(core.move_axis(x, 1, -2), window, (9, 8)), [windows])


def test_log_gamma(any_isa):
    tiny, edges = 10.0 ** np.arange(-44, 0), [0, -0.0, 1, 2, -1, -7, -1e20, 3e38, np.inf, -np.inf, np.nan]
    x = np.concatenate([np.linspace(-12, 12, 20011), np.geomspace(10, 1e36, 500), tiny, -tiny, edges]).astype(
        np.float32
    )
    (y,), (expected,) = Steps(traced(core.gammaln, [x])).run_guarded([x]), exact(core.gammaln, [x])
    with np.errstate(over="ignore"):
        expected = expected.astype(np.float32)
    np.testing.assert_allclose(y[x >= 0], expected[x >= 0], rtol=6e-7)
    np.testing.assert_allclose(y, expected, rtol=6e-7, atol=1e-6)


def test_large_quotients_are_exact(any_isa):
    a = np.array([2**53 - 1, 7, -(2**53) - 1, 2**63 - 1, -(2**63), 3 * 2**51 - 1, *[2**53 - 1] * 40])
    b = np.array([3, 2**62, 1, 3, 7, 3, *(2**26 + np.arange(40))])
    (quotients,) = Steps(traced(core.divide, [a, b])).run_guarded([a, b])
    assert quotients.tolist() == [
        abs(x) // y * (1 if x > 0 else -1) for x, y in zip(a.tolist(), b.tolist(), strict=True)
    ]


def turned_regions(samples):
    return lambda x, regions: RotatedBins((3, 2), samples)(x, core.clip(core.iota(regions.shape[0]), 0, 1), regions)


@pytest.mark.parametrize(("samples", "channels"), [(-1, 70), (-1, 1), (2, 5), (5, 5)])
def test_rotated_bins(samples, channels, any_isa):
    regions = np.random.default_rng(3).uniform([-6, -6, 1, 1, -7], [14, 18, 50, 50, 7], (12, 5)).astype(np.float32)
    assert "RotatedBinsKernel" in check(turned_regions(samples), [*normal((2, 11, 7, channels)), regions])


@pytest.mark.parametrize("wild", [np.nan, np.inf, -np.inf, 1e30, -1e12, 1e8, 0])
def test_wild_rotated_regions_stay_in_their_images(wild):
    arrays = [np.ones((2, 11, 7, 3), np.float32), np.where(np.eye(5), wild, 4).astype(np.float32)]
    for in_front in (False, True):
        (y,) = Steps(traced(turned_regions(-1), arrays)).run_guarded(arrays, in_front)
        assert not (np.abs(y - 0.5) > 0.501).any()


def test_bins_outside_the_images_touch_nothing_there():
    x, sources, rows, columns = region_inputs("max", 5)
    wild, function = [x, sources * 2, rows * 9 - 40, columns * 9 - 30], pooled_with_gradient(RegionPool("max"))
    cut = [x, np.where(sources > 0, -1, sources), wild[2].clip(0, 11), wild[3].clip(0, 7)]
    for in_front in (False, True):
        assert_close(Steps(traced(function, wild)).run_guarded(wild, in_front), exact(function, cut))


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int32", "int64"])
def test_quotients_and_remainders_are_exact(dtype, any_isa):
    def divisions(a, b):
        return [
            core.divide(a, b),
            core.mod(a, b),
            core.fmod(a, b),
            *([] if core.is_float(a.dtype) else [core.lcm(a, b)]),
        ]

    limits = np.finfo(dtype) if dtype == "float32" else np.iinfo(dtype)
    extremes = np.array([limits.min, limits.max, limits.max - 1], dtype)
    values = np.concatenate([extremes, np.array([0, 1, -1, 2, 3, -3, 7, -7, 126, 2**24 + 2]).astype(dtype)])
    arrays = [x.copy() for x in np.meshgrid(values, values)]
    graph = traced(divisions, arrays)
    np.testing.assert_array_equal(Steps(graph).run_guarded(arrays), core.Evaluator(graph)(*arrays))


def test_bin_averages(any_isa):
    def pool(x, rois):
        y = position_sensitive_pooling(x, rois, spatial_scale=1, output_dim=3, pooled_size=4, group_size=2)
        return [y, *core.gradients([y], [y], [x])]

    corners = np.random.default_rng(0).integers(-9, 50, (37, 2, 2))
    rois = np.float32(np.c_[np.arange(37) % 2, np.sort(corners, 1).reshape(-1, 4)])
    arrays = [*normal((2, 12, 19, 43)), rois]
    plan = Program(traced(pool, arrays)).plan({}, {})
    assert {"BinAverageKernel", "BinAverageGradientKernel"} <= {step.kernel for step in plan.profile(*arrays)}
    assert_close(plan(*arrays), exact(pool, arrays))
    rois[5, 0] = 2
    with pytest.raises(BoundsError):
        plan(*arrays)


@pytest.mark.parametrize("states", [1, 16, 37])
def test_sums_over_alignments(states, any_isa):
    emissions, skips, starts = normal((30, 3, states), (3, states), (3, states))
    emissions[emissions > 2], starts[:, 2:] = -np.inf, -np.inf
    assert check(PathSums(), [emissions - 9, skips > 0, starts], 1e-7) == ["PathSumsKernel"]


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(("shape", "count"), [((70, 301), 5), ((1, 9), 1), ((2, 3, 400), 32)])
def test_first_in_order_and_sorting(shape, count, descending, any_isa):
    x = np.round(normal(shape)[0] * 2)
    x.flat[::7], x.flat[3::11], x.flat[5::13], x.flat[shape[-1] : 2 * shape[-1] - 2] = np.nan, np.inf, -np.inf, np.nan
    order = np.argsort(-x if descending else x, kind="stable")
    steps = Steps(traced(FirstInOrder(count, descending), [x]))
    np.testing.assert_array_equal(steps.run_guarded([x])[0], order[..., :count])
    np.testing.assert_array_equal(ArgSort(0, descending).evaluate(x.T), order.T)


WINDOWS = {
    "overlapping": core.Window((3, 2), (2, 1), (1, 1), ((1, 2), (0, 1))),
    "tiling": core.Window((2, 3), (2, 3), (1, 1), ((0, 0), (1, 0))),
    "falling short": core.Window((2, 2), (2, 2), (1, 1), ((0, 0), (0, 0))),
    "with gaps": core.Window((2, 2), (2, 3), (1, 1), ((0, 0), (0, 0))),
}


@pytest.mark.parametrize("kind", ["max", "sum"])
@pytest.mark.parametrize("name", WINDOWS)
def test_pooling(name, kind, any_isa):
    x = np.round(normal((2, 6, 5, 115))[0] * 2)
    assert "PoolGradientKernel" in check(pooled_with_gradient(core.Pool(kind, WINDOWS[name])), [x])


PLANES = {
    "line with gaps": ((70,), core.Window((2,), (3,), (1,), ((2, 5),))),
    "overlapping": ((6, 45), core.Window((3, 3), (2, 2), (1, 1), ((1, 1), (1, 1)))),
    "volume": ((4, 5, 19), core.Window((2, 3, 5), (2, 1, 1), (1, 1, 1), ((0, 1), (1, 0), (2, 2)))),
}


@pytest.mark.parametrize("kind", ["max", "sum"])
@pytest.mark.parametrize(("name", "dtype"), [*((name, "float32") for name in PLANES), ("overlapping", "float64")])
def test_pooling_of_planes(name, dtype, kind, any_isa):
    spatial, window = PLANES[name]
    x = np.round(normal((2, 3, *spatial))[0] * 2).astype(dtype)
    x.flat[5::301] = np.nan

    def pooled(x):
        y = core.move_axis(core.Pool(kind, window)(core.move_axis(x, 1, -1)), -1, 1)
        return [y, *core.gradients([y], [core.reshape(core.iota(y.size, x.dtype), y.shape)], [x])]

    assert set(check(pooled, [x])) == {"PlanePoolKernel", "PlanePoolGradientKernel"}


@pytest.mark.parametrize(("shape", "axis"), [((3, 70, 37), 1), ((300, 111), 1), ((1, 5), 0)])
def test_running_totals_and_positions(shape, axis, any_isa):
    def scans(x):
        positions = [core.arg_reduce(kind, x, axis) for kind in ("max", "min")]
        return [core.cumsum(x, axis), core.cumsum(core.cast(x > 0, core.int64), axis), *positions]

    x = np.round(normal(shape)[0])
    x.flat[3::97] = np.nan
    assert "RunningTotalKernel" in check(scans, [x], 0)


@pytest.mark.parametrize(("threshold", "limit"), [(0.3, None), (0.5, 17), (0, None), (1, None), (0.5, 0)])
def test_suppression(threshold, limit, any_isa, monkeypatch):
    corners, sizes = np.round(np.array(normal((700, 2), (700, 2))) * 4)
    boxes = np.concatenate([corners, corners + sizes + 5], 1)
    boxes[3, 0], boxes[40, 2] = np.nan, np.inf
    got = survivors(boxes, threshold, limit=limit)
    monkeypatch.setenv("REMX_COMPILE", "never")
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(got, survivors(boxes, threshold, limit=limit))


@pytest.mark.parametrize("count", [5, 40_000])
def test_many_indices_are_checked_too(count):
    x, index = normal((6, 3))[0], np.arange(count) % 12 - 6
    plan = Program(traced(core.take, [x, index])).plan({}, {})
    np.testing.assert_array_equal(plan(x, index)[0], x[index])
    for outside in (6, -7):
        index[-1] = outside
        with pytest.raises(BoundsError, match=f"index {outside} is out of bounds"):
            plan(x, index)


def loops(x, gamma, index):
    rows = core.take(x, index := core.clip(index, 0, x.shape[0] - 1))
    y = core.softmax(core.Normalize((1,), 1e-5)(core.erf(x), gamma, gamma))
    moved = [core.swap_axes(x), core.swap_axes(x[:3]), x[:, ::2] * 2, core.scatter(x, [index], rows, mode="add")]
    return [y, core.reduce_sum(core.tanh(x), 0), core.cumsum(x, 0), core.arg_reduce("max", x, 1), *moved]


def products(x, weight, image, kernel, filters):
    window = core.Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))
    features = core.Convolution(window, image.shape[-1])(image, filters)
    return [
        core.relu(core.linear(x, weight)),
        core.linear(x[:1], weight),
        core.Convolution(window, 1)(features, kernel),
    ]


POOL = core.Pool("max", core.Window((3, 2), (2, 1), (1, 1), ((1, 2), (0, 1))))
ON_NEON = {
    "recurrence": lambda: (with_gradients(core.Recurrence("lstm").apply), recurrent_inputs("lstm", 3, 7, 19)),
    "attention": lambda: (masked, normal(*ATTENTION["masked"][1])),
    "attention's gradient": lambda: (trained(attend), normal((2, 70, 5), (2, 21, 5), (2, 21, 9))),
    "pooling": lambda: (pooled_with_gradient(POOL), normal((2, 6, 5, 23))),
    "regions": lambda: (pooled_with_gradient(RegionPool("sum")), region_inputs("sum", 23)),
    "bin weights": lambda: (BinWeights(3, -1, 9).apply, [np.abs(x) * 5 for x in normal(7, 7)]),
    "loops": lambda: (loops, [*normal((19, 37), 37), np.array([3, 40, -2, 3, 7])]),
    "products": lambda: (products, normal((150, 301), (70, 301), (2, 30, 29, 45), (61, 45, 3, 3), (45, 1, 3, 3))),
}


@pytest.mark.parametrize("name", ON_NEON)
def test_on_neon(name, monkeypatch, tmp_path):
    """The kernels compile anywhere, and run where there is an emulator."""
    monkeypatch.setattr(isa, "_widest_within", lambda limit: isa.NEON)
    function, arrays = ON_NEON[name]()
    plan = Steps(traced(function, arrays), threads=2)
    if shutil.which("qemu-aarch64"):
        assert_close(emulate(plan, arrays, tmp_path), exact(function, arrays))
    else:
        assert all(jit.compile_object(module_for(step.kernel, isa.NEON), isa.NEON) for step in plan.steps)


def test_suppression_compiles_for_neon():
    assert jit.compile_object(module_for(SuppressionKernel(), isa.NEON), isa.NEON)


@pytest.mark.parametrize(("precision", "tolerance"), [("auto", 1e-5), ("bfloat16", 2e-2)])
def test_a_wide_recurrence_on_many_threads(precision, tolerance):
    layer = with_gradients(core.Recurrence("gru").apply)
    check(layer, recurrent_inputs("gru", 3, 17, 901), tolerance, precision=precision, threads=6)


def test_lengths_and_batches_are_arguments():
    def kernels(time, batch):
        cases = (
            (core.Recurrence("lstm").apply, recurrent_inputs("lstm", time, batch, 64)),
            (attend, normal(*[(batch, time, 8)] * 3)),
        )
        steps = [step for function, arrays in cases for step in Steps(traced(function, arrays), threads=2).steps]
        return {step.kernel for step in steps if isinstance(step.kernel, recurrence.SweepKernel | AttentionKernel)}

    assert len(kernels(9, 16) | kernels(1000, 32) | kernels(77, 47)) == 2
