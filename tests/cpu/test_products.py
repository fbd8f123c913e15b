"""Every product kernel against the float64 evaluation of what it stands for, on odd shapes that end at a guard page."""

import random
from dataclasses import replace
from math import inf

import numpy as np
import pytest
from amx_emulation import amx
from kernel_harness import guarded, host_instruction_sets

from remx import core
from remx.backends.cpu import driver, isa, jit
from remx.backends.cpu.kernels.product import bands, convolution, costs, matmul, methods, transforms
from remx.backends.cpu.kernels.product.geometry import Slide
from remx.backends.cpu.kernels.product.restating import as_planar
from remx.backends.cpu.kernels.product.tile import AMX_HALVES, AMX_SIDE, Tile
from remx.backends.cpu.language import module_for
from remx.compiler import Options, Program
from remx.compiler.convolutions import spare_pixels
from remx.core.composites.convolution import Convolution, ConvolutionTranspose, ConvolutionWeightGradient


def run(function, arrays, fixed=(), precision="auto", threads=2):
    """The result of generated code, and the names of its kernels."""
    graph = core.trace(function, [core.Spec(x.shape, x.dtype) for x in arrays])
    plan = Program(graph, Options(precision, threads, True)).plan({i: guarded(arrays[i]) for i in fixed}, {})
    free = [guarded(x) for i, x in enumerate(arrays) if i not in fixed]
    return plan(*free)[0], {timing.kernel.strip("_") for timing in plan.profile(*free)}


def exact(function, arrays):
    graph = core.trace(function, [core.Spec(x.shape, core.float64) for x in arrays])
    return core.Evaluator(graph)(*[x.astype(np.float64) for x in arrays])[0]


def assert_close(got, want, tolerance=1e-5):
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    np.testing.assert_allclose(got[finite], want[finite], rtol=0, atol=tolerance * np.abs(want[finite]).max(initial=1))


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


@pytest.fixture
def force(monkeypatch):
    """Overrules the cost model, so that small cases reach the kernels of large ones."""

    def apply(kernel, method="plain"):
        on_amx = method in AMX_HALVES

        def machine_for(*args, **kwargs):
            machine = methods.machine_for(*args, **kwargs)._replace(rearranges=kernel == "Winograd", amx=None)
            return machine._replace(methods=("plain",), amx=method) if on_amx else machine._replace(methods=(method,))

        def plan_unpacked(machine, problem, dots, *rest):
            wanted = kernel == ("Dots" if dots else "Strips")
            return costs.plan_unpacked(machine, problem, dots, *rest)._replace(cycles=0 if wanted else inf)

        def plan_product(machine, problem, given=None):
            if on_amx:
                given = Tile(AMX_SIDE, 2, 16, method)
            plan = costs.plan_product(machine, problem, given or next(costs.tiles_for(machine, problem.columns))[0])
            return plan._replace(row_parts=2, column_parts=1 + (problem.columns > plan.tile.width), block_tiles=2)

        for module in (convolution, matmul):
            for function in (machine_for, plan_unpacked, plan_product):
                monkeypatch.setattr(module, function.__name__, function, raising=False)
        monkeypatch.setattr(convolution, "_WINOGRAD_MARGIN", inf)

    return apply


def matrices(turned=(False, False), batches=((), ()), depths=(1, 37, 1601), columns=(33, 61)):
    def draw(rng):
        m, k, n = rng.choice([1, 9, 50]), rng.choice(depths), rng.choice(columns)
        shapes = [
            (*batch, *shape[:: -1 if t else 1])
            for batch, shape, t in zip(batches, [(m, k), (k, n)], turned, strict=True)
        ]
        return lambda *xs: core.matmul(
            *[core.swap_axes(x) if t else x for x, t in zip(xs, turned, strict=True)], True
        ), shapes

    return draw


def images(kind, sizes, strides=(1,), dilations=(1,), groups=1, channels=(19, 40), columns=(61,)):
    def draw(rng):
        size, (inputs, outputs) = rng.choice(sizes), (rng.choice(channels), rng.choice(columns))
        stride, dilation = (tuple(rng.choice(choices) for _ in size) for choices in (strides, dilations))
        window = core.Window(size, stride, dilation, tuple((rng.randrange(3), rng.randrange(3)) for _ in size))
        spatial = tuple(
            (k - 1) * d + rng.randrange(1, 40 // len(size) ** 2 + 4) for k, d in zip(size, dilation, strict=True)
        )
        x, weight = (rng.choice([1, 3, 4]), *spatial, groups * inputs), (groups * outputs, inputs, *size)
        y = (x[0], *window.positions(spatial), groups * outputs)
        return {
            "forward": (Convolution(window, groups), [x, weight]),
            "transposed": (ConvolutionTranspose(window, groups, spatial), [y, weight]),
            "gradient": (ConvolutionWeightGradient(window, groups), [x, y]),
        }[kind]

    return draw


def gradient_from_planes(rng):
    size, groups = rng.choice([(3,), (3, 3), (2, 5), (2, 1, 3)]), rng.choice([1, 2])
    stride, dilation = (tuple(rng.choice([1, 2]) for _ in size) for _ in range(2))
    window = core.Window(size, stride, dilation, tuple((rng.randrange(3), rng.randrange(3)) for _ in size))
    x = (rng.choice([1, 4, 6]), groups * rng.choice([3, 19]), *[7] * (len(size) - 1), rng.randrange(33, 70))
    gradient = ConvolutionWeightGradient(window, groups)
    return lambda x, dy: gradient(core.move_axis(x, 1, -1), dy), [x, (x[0], *window.positions(x[2:]), groups * 35)]


WINDOWS = {"sizes": [(1, 1), (3, 3), (2, 5)], "strides": (1, 2, 3), "dilations": (1, 2)}
DEPTHWISE = {"groups": 21, "channels": (1,), "columns": (1,)}
NARROW = {"groups": 5, "channels": (2,), "columns": (2,)}
FAMILIES = {
    "rows": ("Blocked", "plain", matrices((False, True))),
    "rows, paired": ("Blocked", "paired", matrices(batches=((2, 1), (3,)))),
    "rows, bfloat16": ("Blocked", "bfloat16", matrices(batches=((2,), (2,)))),
    "columns, paired": ("Blocked", "paired", matrices((True, False), ((2,), ()))),
    "dots": ("Dots", "plain", matrices((False, True), ((2,), (2,)))),
    "strips": ("Strips", "plain", matrices((True, False), ((2,), (2,)), depths=(1, 37))),
    "patches": ("Blocked", "plain", images("forward", **WINDOWS, channels=(3, 19, 100))),
    "patches in one dimension": ("Blocked", "paired", images("forward", [(4,)], (1, 2), groups=2)),
    "patches in three dimensions": ("Blocked", "plain", images("forward", [(2, 3, 2)], (1, 2))),
    "stem": ("Stem", "plain", images("forward", [(3, 3), (7, 2), (1, 5), (9, 2)], (1, 2), channels=(1, 3))),
    "phases": ("Blocked", "plain", images("transposed", **WINDOWS, groups=2, channels=(61,), columns=(19,))),
    "weight gradient": ("Blocked", "plain", images("gradient", **WINDOWS, channels=(3, 19))),
    "weight gradient, channels first": ("Blocked", "paired", gradient_from_planes),
    "winograd": ("Winograd", "plain", images("forward", [(3, 3), (1, 3), (5, 5)], channels=(19,))),
    "winograd, strided": ("Winograd", "paired", images("forward", [(3, 3)], (2,), channels=(19,))),
    "winograd, wide": ("Winograd", "paired", images("forward", [(3, 3)], channels=(19,), columns=(317,))),
    "winograd, transposed": (
        "Winograd",
        "paired",
        images("transposed", [(3, 3)], (1, 2), channels=(61,), columns=(40,)),
    ),
    "winograd, gradient": ("Winograd", "plain", images("gradient", [(3, 3)], (1, 2))),
    "few outputs": ("Blocked", "plain", images("forward", [(4, 3)], (1, 2), (1, 2), channels=(19,), columns=(3,))),
    "few outputs, transposed": ("Blocked", "plain", images("transposed", [(4, 2)], (1, 2), channels=(3,))),
    "depthwise": ("Depthwise", "plain", images("forward", [(3, 3)], (1, 2), **DEPTHWISE)),
    "depthwise, long": ("Depthwise", "plain", images("forward", [(33,)], dilations=(2,), **DEPTHWISE)),
    "multiplier": ("Depthwise", "plain", images("forward", [(2, 2)], groups=7, channels=(1,), columns=(2,))),
    "narrow groups, transposed": ("Depthwise", "plain", images("transposed", [(1, 3)], (2,), **NARROW)),
    "narrow groups, gradient": ("DepthwiseGradient", "plain", images("gradient", [(3, 3)], (2,), **NARROW)),
}


def check_family(name, force, seeds, instead=None):
    kernel, method, draw = FAMILIES[name]
    method = instead or method
    if method == "bfloat16" and not isa.host().has("avx512bf16"):
        pytest.skip("needs bfloat16 instructions")
    force(kernel, method)
    used = set()
    for seed in seeds:
        function, shapes = draw(rng := random.Random(seed))
        arrays = normal(*shapes)
        if seed % 3 == 2:
            arrays[0].flat[rng.randrange(arrays[0].size)] = rng.choice([inf, -inf, np.nan])
        got, names = run(function, arrays, fixed=[1] if seed % 2 else [])
        assert_close(
            got, exact(function, arrays), {"bfloat16": 2e-2, "amx_bfloat16": 2e-2, "amx_split": 2e-5}.get(method, 1e-5)
        )
        used |= names
    assert ("ToTaps" if name == "winograd, gradient" else kernel) in used


@pytest.mark.parametrize("name", FAMILIES)
def test_kernels_on_odd_shapes(name, force):
    check_family(name, force, range(9))


@pytest.mark.parametrize("batch", [7, 10])
def test_gradient_from_planes_in_rounds(batch, monkeypatch):
    monkeypatch.setattr(convolution, "round_length", lambda *_: 3)
    gradient = ConvolutionWeightGradient(core.Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1))), 1)
    function, arrays = (
        lambda x, dy: gradient(core.move_axis(x, 1, -1), dy),
        normal((batch, 3, 9, 21), (batch, 9, 21, 20)),
    )
    assert_close(run(function, arrays)[0], exact(function, arrays))


@pytest.mark.parametrize(("stride", "after"), [(1, 0), (2, 0), (3, 1), (2, 2)])
def test_pointwise_weight_gradient(stride, after):
    window = core.Window((1, 1), (stride, stride), (1, 1), ((0, after), (0, 0)))
    gradient = ConvolutionWeightGradient(window, 1)
    arrays = normal((3, 7, 6, 95), (3, *window.positions((7, 6)), 96))
    got, names = run(gradient, arrays)
    assert_close(got, exact(gradient, arrays), 1e-5)
    assert stride > 1 or "Copy" not in names


@pytest.mark.parametrize("method", AMX_HALVES)
@pytest.mark.parametrize("name", [name for name, (kernel, *_) in FAMILIES.items() if kernel == "Blocked"])
def test_kernels_on_amx(name, method, force):
    with amx():
        check_family(name, force, range(9) if method == "amx_split" else range(3), method)


@pytest.mark.parametrize("name", FAMILIES)
def test_kernels_with_narrower_vectors(name, force, monkeypatch):
    if isa.AVX2 not in host_instruction_sets():
        pytest.skip("needs AVX-512")
    monkeypatch.setenv("REMX_MAX_ISA", "avx2")
    check_family(name, force, [2])


@pytest.mark.parametrize(
    "name", ["rows", "dots", "stem", "weight gradient", "winograd", "winograd, gradient", "depthwise"]
)
def test_kernels_as_planned_for_neon(name, force, monkeypatch):
    """They are right when run on this processor's instructions, and compile to NEON's."""
    load, like_neon = driver.kernels.get, replace(isa.host(), vector_bytes=16, registers=32, spare_adders=False)

    def get(kernel, instructions):
        assert jit.compile_object(module_for(kernel, isa.NEON), isa.NEON)
        return load(kernel, instructions)

    monkeypatch.setattr(isa, "_widest_within", lambda limit: like_neon)
    monkeypatch.setattr(driver.kernels, "get", get)
    check_family(name, force, [2])


@pytest.mark.parametrize("kernel", ["Blocked", "Winograd", "Depthwise"])
def test_epilogue_into_part_of_a_concatenation(kernel, force):
    force(kernel)
    groups, channels = (21, 21) if kernel == "Depthwise" else (1, 100)

    def layer(x, weight, bias, residual):
        return core.concat([residual, core.relu(convolve(x, weight) + bias + residual)], -1)

    arrays = normal((2, 9, 10, channels), (21, channels // groups, 3, 3), (21,), (2, 9, 10, 21))
    got, names = run(layer, arrays, fixed=[1, 2])
    assert_close(got, exact(layer, arrays))
    assert names == {kernel, "Copy"}


def convolve(x, weight, stride=1, dilation=1):
    size = weight.shape[2:]
    window = core.Window(size, (stride,) * 2, (dilation,) * 2, ((size[0] // 2,) * 2,) * 2)
    return Convolution(window, x.shape[-1] // weight.shape[1])(x, weight)


@pytest.mark.parametrize(
    ("taps", "stride", "outputs"),
    [(3, 1, (4, 7)), (3, 1, (5, 6)), (5, 1, (3, 4)), (7, 1, (1, 3)), (7, 2, (3, 4)), (9, 1, (4, 4))],
)
def test_the_largest_transforms_are_accurate(taps, stride, outputs, force, monkeypatch):
    def only_these(sweep):
        return [pair for pair in transforms.transforms_for(sweep) if (pair[0].outputs, pair[1].outputs) == outputs]

    def layer(x, weight):
        return convolve(core.relu(x), weight, stride)

    force("Winograd", "paired")
    monkeypatch.setattr(costs, "transforms_for", only_these)
    monkeypatch.setattr(convolution, "plan_winograd", costs.plan_winograd.__wrapped__)
    arrays = normal((1, 17, 23, 50), (33, 50, taps, taps))
    got, names = run(layer, arrays, fixed=[1])
    assert_close(got, exact(layer, arrays), 3e-5)
    assert "Winograd" in names


@pytest.mark.parametrize("kind", ["forward", "transposed", "gradient"])
@pytest.mark.parametrize("size", [(4,), (3, 3, 2)])
def test_lines_and_volumes_equal_their_planar_form(kind, size):
    restated = 0
    for seed in range(30):
        primitive, shapes = images(kind, [size], (1, 1, 1, 2), (1, 1, 1, 2), channels=(16,), columns=(17,))(
            random.Random(seed)
        )
        graph, arrays = core.trace(primitive, [core.Spec(shape, core.float32) for shape in shapes]), normal(*shapes)
        if (planar := as_planar(graph.outputs[0].node)) is not None:
            restated += 1
            assert_close(
                core.Evaluator(graph.replaced({graph.outputs[0]: planar}))(*arrays)[0], exact(primitive, arrays)
            )
    assert restated >= 3


def test_a_stem_is_as_accurate_as_a_plain_sum_on_pixels_far_from_zero():
    x, weight = normal((1, 40, 40, 3), (32, 3, 7, 7))
    x, edges = x + 100, weight - weight.mean((1, 2, 3), keepdims=True)
    layer = Convolution(core.Window((7, 7), (2, 2), (1, 1), ((0, 0), (0, 0))), 1)
    error = run(layer, [x, edges], fixed=[1])[0] - exact(layer, [x, edges])
    assert (abs(error) <= 3e-7 * exact(layer, [x, abs(edges)])).all()


def stem_and_pool(x, weight):
    y = core.relu(convolve(core.transpose(x, (0, 2, 3, 1)), weight, 2))
    return core.Pool("max", core.Window((3, 3), (2, 2), (1, 1), ((1, 1), (1, 1))))(y)


def bottleneck(x, widen, depthwise, narrow):
    return core.concat([x, convolve(core.relu(convolve(convolve(x, widen), depthwise)), narrow) + x], -1)


def two_depthwise(x, first, second, scale):
    return convolve(convolve(x, first, 1, 2), second, 3) * scale


def cut_at_the_narrow_image(x, widen, depthwise, narrow):
    return convolve(convolve(convolve(convolve(convolve(x, widen), depthwise), narrow), widen), depthwise, 2)


def two_separable(x, first, widen, narrow, second, last):
    return convolve(convolve(convolve(convolve(convolve(x, first), widen), narrow), second, 2), last)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("layers", "shapes"),
    [
        (stem_and_pool, [(3, 3, 101, 37), (40, 3, 7, 7)]),
        (bottleneck, [(3, 25, 13, 8), (56, 8, 1, 1), (56, 1, 3, 3), (8, 56, 1, 1)]),
        (two_depthwise, [(1, 130, 23, 21), (21, 1, 3, 3), (21, 1, 2, 2), (1, 43, 8, 1)]),
        (cut_at_the_narrow_image, [(1, 70, 21, 8), (56, 8, 1, 1), (56, 1, 3, 3), (8, 56, 1, 1)]),
        (
            two_separable,
            [(2, 45, 13, 16), (16, 1, 3, 3), (64, 16, 1, 1), (16, 64, 1, 1), (16, 1, 3, 3), (64, 16, 1, 1)],
        ),
    ],
)
def test_large_images_go_through_several_layers_in_bands(layers, shapes, threads, monkeypatch):
    monkeypatch.setattr(bands, "caches", lambda: isa.Caches(level2=48 << 10, level3=96 << 10))
    monkeypatch.setattr(bands, "_RESTART", 24)  # in proportion to the cache
    arrays = normal(*shapes)
    arrays[0].flat[999] = np.nan
    got, names = run(layers, arrays, fixed=range(1, len(arrays)), threads=threads)
    assert_close(got, exact(layers, arrays))
    assert names - {"Copy"} == {"Bands"}


@pytest.mark.parametrize(
    ("image", "depthwise", "stride", "dilation", "columns", "method"),
    [
        ((3, 7, 7, 48), (48, 1, 3, 3), 1, 1, 64, "paired"),
        ((2, 9, 21, 21), (21, 1, 5, 5), 2, 1, 13, "plain"),
        ((1, 5, 11, 790), (790, 1, 3, 3), 1, 2, 48, "paired"),
        ((5, 3, 1, 32), (32, 2, 3, 3), 1, 1, 40, "plain"),
    ],
)
def test_a_pointwise_layer_takes_a_depthwise_one(image, depthwise, stride, dilation, columns, method, force):
    def layers(x, first, scale, second):
        return core.relu(convolve(core.relu(convolve(x, first, stride, dilation) * scale), second))

    force("Blocked", method)
    arrays = normal(image, depthwise, depthwise[:1], (columns, depthwise[0], 1, 1))
    arrays[0].flat[-1] = np.nan
    got, names = run(layers, arrays, fixed=range(1, 4))
    assert_close(got, exact(layers, arrays))
    assert names == {"Blocked"}


@pytest.mark.parametrize("image", [(3, 5, 7, 21), (2, 3, 1, 800)])
def test_a_scale_for_each_channel_of_each_image_is_applied_as_rows_are_copied(image, force):
    def layer(x, scale, weight):
        return convolve(x * scale, weight)

    force("Blocked", "paired")
    arrays = normal(image, (image[0], 1, 1, image[-1]), (40, image[-1], 1, 1))
    got, names = run(layer, arrays, fixed=[2])
    assert_close(got, exact(layer, arrays))
    assert names == {"Blocked"}


def test_a_weight_that_several_products_read_is_packed_once(force):
    force("Blocked")
    graph = core.trace(lambda x, w: core.linear(core.linear(x, w), w), [core.Spec((64, 64), core.float32)] * 2)
    plan = Program(graph, Options("auto", 1, True)).plan({}, {})
    assert [step.kernel for step in plan.profile(*normal((64, 64), (64, 64)))] == ["_CopyPanels", "Blocked", "Blocked"]


def test_light_layers_need_no_new_kernel_for_a_new_size():
    def network(x, *weights):
        for weight in weights:
            x = core.relu(convolve(x, weight))
        return x

    weights = normal((10, 3, 3, 3), (16, 10, 3, 3), (32, 16, 3, 3), (4, 32, 1, 1))
    misses = []
    for size in (20, 31), (3, 2), (90, 7), (45, 45), (13, 150), (101, 99):
        run(network, [*normal((1, *size, 3)), *weights], fixed=range(1, 5))
        misses.append(driver.kernels.info().misses)
    assert len(set(misses)) == 1


def test_elementwise_work_before_a_product_is_fused(force):
    force("Blocked", "paired")

    def layer(x, weight, scale, shift):
        return core.linear(core.relu(x * scale + shift), weight)

    arrays = normal((30, 803), (64, 803), (803,), (803,))
    got, names = run(layer, arrays, fixed=[1, 2, 3])
    assert_close(got, exact(layer, arrays))
    assert names == {"Blocked"}


@pytest.mark.parametrize("fault", ["rows", "columns", "depth", "tiny", "huge", "positive", "zeros", "infinite weight"])
def test_pairing_is_accurate_whatever_the_scales(fault, force):
    """Each result is within a few roundings of the sum of its terms' magnitudes, as a plain one is."""
    force("Blocked", "paired")
    a, b = normal((20, 300), (300, 61))
    scales = np.float32(10) ** np.random.default_rng(1).integers(-8, 8, 300).astype(np.float32)
    a, b = {
        "rows": (a * scales[:20, None], b),
        "columns": (a, b * scales[:61]),
        "depth": (a * scales, b / scales[:, None]),
        "tiny": (a * scales[:20, None] * np.float32(1e-26), b),
        "huge": (a * scales[:20, None] * np.float32(1e28), b),
        "positive": (a + 100, np.abs(b)),
        "zeros": (a * (scales[:20, None] > 1), b * (scales[:61] > 1)),
        "infinite weight": (a, np.where(b == b.max(), np.float32(inf), b)),
    }[fault]
    got, want = run(core.matmul, [a, b])[0], exact(core.matmul, [a, b])
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    assert (np.abs(got[finite] - want[finite]) <= 2e-6 * exact(core.matmul, [abs(a), abs(b)])[finite]).all()


@pytest.mark.parametrize(
    ("precision", "depth", "rearranged"), [("auto", 2, True), ("auto", 1, False), ("float32", 2, False)]
)
def test_only_hidden_layers_are_rearranged(precision, depth, rearranged):
    def layers(x, weight):
        for _ in range(depth):
            x = convolve(x * 2, weight)
        return x

    arrays = [np.rint(x) for x in normal((2, 24, 24, 64), (64, 64, 3, 3))]
    got, names = run(layers, arrays, fixed=[1], precision=precision)
    assert ("Winograd" in names) == rearranged
    assert_close(got, exact(layers, arrays), 1e-5 if precision == "auto" else 0)


@pytest.mark.parametrize("fault", [None, "all zero", "NaN in the row", "infinite weight that meets a zero"])
@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize(("depth", "columns"), [(7, 4001), (1301, 256)])
def test_a_rectified_row_skips_the_weights_of_its_zeros(depth, columns, turned, fault):
    x, weight, bias = normal((1, depth), (depth, columns), (columns,))
    x[0, 3] = np.nan if fault == "NaN in the row" else -1
    if fault == "all zero":
        x = -abs(x)
    elif fault == "infinite weight that meets a zero":
        weight[3, 5] = inf

    def layer(x, weight, bias):
        return core.relu(x) @ (core.swap_axes(weight) if turned else weight) + bias

    arrays = x, weight.T.copy() if turned else weight, bias
    got, kernels = run(layer, arrays, fixed=(1, 2))
    assert "Skipping" in kernels
    assert_close(got, exact(layer, arrays))


def test_linear_algebra_is_never_rearranged():
    def square_twice(x):
        return x @ x @ x

    arrays = [np.rint(x) for x in normal((256, 256))]
    np.testing.assert_array_equal(run(square_twice, arrays, precision="bfloat16")[0], exact(square_twice, arrays))


@pytest.mark.parametrize("shared", [False, True])
def test_pixels_that_nothing_reads_are_skipped(shared):
    def network(x, wide, point):
        y = core.relu(convolve(core.relu(convolve(x, wide)), point) + x)
        pooled = core.Pool("sum", core.Window((2, 2), (2, 2), (1, 1), ((0, 1), (0, 0))))(convolve(x, point))
        return convolve(y, point, 2) + pooled + (y[:, ::2, ::2] if shared else 0)

    arrays = normal((1, 9, 8, 16), (16, 16, 3, 3), (16, 16, 1, 1))
    graph = spare_pixels(core.trace(network, [core.Spec(x.shape, x.dtype) for x in arrays]))
    heights = [node.outputs[0].shape[1] for node in graph.nodes if isinstance(node.primitive, Convolution)]
    assert sorted(heights) == ([5, 5, 9, 9] if shared else [5, 5, 5, 5])
    assert_close(core.Evaluator(graph)(*arrays)[0], exact(network, arrays))


@pytest.mark.parametrize("threads, cold", [(1, False), (2, True), (8, True)])
def test_skipping_hopeless_winograd_candidates_changes_no_plan(threads, cold, monkeypatch):
    machine = costs.Machine(isa.AVX512, threads, ("plain", "paired"), True, cold)

    def plans():
        for batch, side, channels in (1, 7, 512), (1, 56, 64), (16, 14, 256):
            sweep = (Slide(range(side), 3, 1, 1, 1),) * 2
            direct = costs.Problem(1, batch * side * side, 9 * channels, channels, True, costs.GATHERING)
            yield costs.plan_winograd.__wrapped__(machine, batch, sweep, direct)

    quick = list(plans())
    monkeypatch.setattr(costs, "_least_cycles", lambda *_: 0)
    assert quick == list(plans())
