"""Products on AMX: on the real unit where there is one, and else under an emulator, which is tested too."""

import ctypes
import multiprocessing
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import inf, nan

import amx_emulation
import numpy as np
import pytest
from kernel_harness import Steps, assert_close, exact, normal, traced

from remx import core
from remx.backends.cpu import driver, isa
from remx.backends.cpu.kernels.product import costs
from remx.backends.cpu.language import Bytes, Int, intrinsic
from remx.backends.cpu.steps import Kernel
from remx.compiler import Options, Program
from remx.core.composites.convolution import Convolution
from remx.system import permit_amx

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture
def amx():
    with amx_emulation.amx():
        yield


@pytest.fixture
def emulated(amx):
    amx_emulation.emulator()


@pytest.fixture
def always(amx, monkeypatch):
    """AMX wins wherever it is allowed."""
    monkeypatch.setattr(costs, "_AMX_DOUBT", 1e-6)
    costs.plan_product.cache_clear()
    yield
    costs.plan_product.cache_clear()


def hidden(x):
    """The same numbers, as if a layer had made them."""
    return core.reduce_max(core.concat([x[..., None]] * 5, -1), [-1])


def dense(x, weight):
    return core.linear(hidden(x), weight)


def gradients_of(layer, of_input=True):
    def backward(x, weight, dy):
        return core.gradients([layer(x, weight)], [hidden(dy)], [weight, x][: 1 + of_input])

    return backward


def methods_of(steps):
    return {step.kernel.tile.method for step in steps.steps if type(step.kernel).__name__ == "Blocked"}


def run_guarded(function, arrays, precision="auto", in_front=False):
    steps = Steps(traced(function, arrays), precision=precision, threads=2)
    assert methods_of(steps) == {"amx_split" if precision == "auto" else "amx_bfloat16"}
    return steps.run_guarded(arrays, in_front)


WINDOW = core.Window((3, 2), (1, 2), (1, 1), ((1, 1), (0, 1)))
IMAGES, FILTERS, RESULTS = (3, 19, 27, 70), (66, 35, 3, 2), (3, 19, 14, 66)
LAYERS = {
    "one row": (dense, [(1, 33), (17, 33)]),
    "whole tiles": (dense, [(64, 768), (64, 768)]),
    "several blocks and chunks": (dense, [(553, 1545), (70, 1545)]),
    "prologue and epilogue": (
        lambda x, weight, shift, residual: core.relu(core.linear(core.relu(hidden(x) + shift), weight) + residual),
        [(77, 801), (45, 801), (801,), (77, 45)],
    ),
    "stacks": (lambda a, b: core.matmul(hidden(a), b, True), [(3, 41, 65), (3, 65, 40)]),
    "convolution": (lambda x, weight: Convolution(WINDOW, 2)(hidden(x), weight), [IMAGES, FILTERS]),
    "its gradients": (gradients_of(Convolution(WINDOW, 2)), [IMAGES, FILTERS, RESULTS]),
    "a dense layer's gradients": (gradients_of(core.linear), [(811, 45), (70, 45), (811, 70)]),
}


@pytest.mark.parametrize(("precision", "tolerance"), [("auto", 1e-5), ("bfloat16", 1e-2)])
@pytest.mark.parametrize("name", LAYERS)
def test_layers_stay_within_their_memory(name, precision, tolerance, always):
    function, shapes = LAYERS[name]
    arrays = normal(*shapes)
    for in_front in False, True:
        assert_close(run_guarded(function, arrays, precision, in_front), exact(function, arrays), tolerance)


def with_entries(x, *values):
    x = x.copy()
    x.flat[np.random.default_rng(x.size).choice(x.size, len(values), replace=False)] = values
    return x


LARGEST, LEAST_NAN = np.finfo(np.float32).max, np.uint32(0x7F800001).view(np.float32)
SCALES = np.float32(10) ** np.random.default_rng(1).integers(-36, 36, 800).astype(np.float32)
EXTREMES = {
    "scaled rows": lambda a, b: (a * SCALES[:45, None], b),
    "scaled columns": lambda a, b: (a, b * SCALES[:40, None]),
    "scaled terms": lambda a, b: (a * SCALES, b / SCALES),
    "denormal rows": lambda a, b: (a * 1e-42, b * 1e20),
    "denormal columns": lambda a, b: (a * 1e20, b * 1e-42),
    "denormal results": lambda a, b: (a * 1e-20, b * 1e-20),
    "huge results": lambda a, b: (a * 1e18, b * 1e18),
    "the largest float": lambda a, b: (with_entries(a * 1e-3, LARGEST, -LARGEST), b * 1e-3),
    "the largest weight": lambda a, b: (a * 1e-3, with_entries(b, LARGEST, -LARGEST)),
    "infinite rows": lambda a, b: (with_entries(a, *[inf, -inf] * 20), np.rint(b)),
    "infinite columns": lambda a, b: (np.rint(a), with_entries(b, *[inf, -inf] * 20)),
    "infinity times a denormal": lambda a, b: (with_entries(a, inf), b * 1e-42),
    "NaNs": lambda a, b: (with_entries(a, np.float32(nan), LEAST_NAN), with_entries(b, -nan)),
}


@pytest.mark.parametrize("name", EXTREMES)
def test_splitting_holds_over_the_whole_range_of_floats(name, always):
    """Each result is within a part of the sum of its terms' magnitudes, or within the roundings of a denormal sum."""
    arrays = EXTREMES[name](*normal((45, 800), (40, 800)))
    with np.errstate(invalid="ignore"):
        (want,), (magnitudes,) = exact(dense, arrays), exact(dense, [abs(x) for x in arrays])
    (got,), finite = run_guarded(dense, arrays), np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    assert (abs(got[finite] - want[finite]) <= 3e-5 * magnitudes[finite] + 1e-43).all()


def test_a_sum_that_overflows_is_infinite(always):
    a, b = np.full((33, 40), 1e19, np.float32), np.full((2, 40), [[1e19], [-1e19]], np.float32)
    assert (run_guarded(dense, [a, b])[0] == [inf, -inf]).all()


@pytest.mark.parametrize(
    ("function", "precision", "expected"),
    [
        (dense, "auto", "amx_split"),
        (dense, "float32", "plain"),
        (dense, "bfloat16", "amx_bfloat16"),
        (core.linear, "auto", "plain"),
        (lambda x, weight: core.linear(x, hidden(weight)), "auto", "plain"),
        (lambda x, weight: hidden(x) @ weight, "auto", "plain"),
    ],
)
def test_only_hidden_layers_are_split(function, precision, expected, amx):
    steps = Steps(traced(function, normal((512, 512), (512, 512))), precision=precision, threads=1)
    assert methods_of(steps) == {expected}


@pytest.mark.parametrize(
    ("layer", "shapes"),
    [(core.linear, [(90, 45), (70, 45), (90, 70)]), (Convolution(WINDOW, 2), [IMAGES, FILTERS, RESULTS])],
)
def test_the_gradient_of_a_first_layer_is_not_split(layer, shapes, always):
    steps = Steps(traced(gradients_of(layer, of_input=False), normal(*shapes)), threads=2)
    assert not any("amx" in repr(step.kernel) for step in steps.steps)


@pytest.mark.parametrize("shapes", [[(2, 512), (512, 512)], [(32, 32), (32, 32)], [(4096, 512), (8, 512)]])
def test_thin_and_small_layers_are_left_alone(shapes, amx):
    assert "amx_split" not in methods_of(Steps(traced(dense, normal(*shapes)), threads=2))


@pytest.mark.parametrize(
    ("limit", "permitted", "expected"), [("", True, True), ("", False, False), ("avx512", True, False)]
)
def test_it_needs_permission(limit, permitted, expected, monkeypatch):
    if not isa.host().has("avx512bf16"):
        pytest.skip("needs AVX-512 BF16")
    monkeypatch.setenv("REMX_MAX_ISA", limit)
    with amx_emulation.as_xeon(permitted):
        assert isa.host().has("avx512bf16")
        assert isa.host().has("amx-bf16") == ("amx" in repr(isa.host())) == expected  # the disk cache's key


def test_the_system_refuses_what_the_processor_lacks(emulated):
    assert not permit_amx()


def in_child(function):
    """The exit code."""
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(60)
    return child.exitcode


@pytest.fixture
def layer(always):
    """What runs a layer on two threads, and checks that its bits never change."""
    x, weight = normal((700, 200), (96, 200))
    plan = Program(traced(dense, [x, weight]), Options("auto", 2, True)).plan({1: weight}, {})
    first = plan(x)
    assert_close(first, exact(dense, [x, weight]))
    return lambda *_: np.testing.assert_array_equal(plan(x), first)


def test_any_thread_or_fork_can_run_a_layer(layer):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(layer, range(6)))
    assert in_child(layer) == 0


def test_tiles_are_aligned_and_released(emulated, layer):
    before = [amx_emulation.counter(name) for name in ("products", "unaligned_lines")]
    layer()
    assert amx_emulation.counter("products") == before[0] + 22 * 7 * 3 * 12
    assert amx_emulation.counter("unaligned_lines") == before[1]
    assert amx_emulation.counter("configured_threads") == 0


@dataclass(frozen=True)
class Instructions(Kernel):
    """Each is a name and its operands: a register, or the offset of some memory as a string."""

    lines: tuple

    def body(self, task: Int, memory: Bytes):
        for name, *operands in self.lines:
            spelled = [memory + int(each) if isinstance(each, str) else f"i8 {each}" for each in operands]
            intrinsic(f"llvm.x86.{name}", None, *spelled, *["i64 64"] * name.endswith("64"))

    def bound(self, memory):
        function = driver.kernels.get(self, isa.host())
        return lambda: ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(function.address)(0, 0, memory.ctypes.data)


def configuration(changes=()):
    """Memory that starts with three full tiles' configuration."""
    memory = np.zeros(4096, np.uint8)
    memory[0], memory[16:22:2], memory[48:51] = 1, 64, 16
    for at, byte in changes:
        memory[at] = byte
    return memory


CONFIGURE, MULTIPLY, RELEASE = ("ldtilecfg", "0"), ("tdpbf16ps", 0, 1, 2), ("tilerelease",)


def test_another_library_may_configure_the_tiles_between_calls(layer):
    Instructions((CONFIGURE,)).bound(configuration([(16, 8), (48, 2)]))()
    layer()
    Instructions((RELEASE,)).bound(configuration())()
    layer()


def test_the_unit_multiplies_pairs_and_flushes_denormals(amx):
    a, b = (np.rint(4 * x) for x in normal((16, 32), (32, 16)))
    a[0], a[1], b[:, 0], b[:, 1] = 2.0**-127, 2.0**-70, 2.0**100, 2.0**-70
    want, memory = (a.astype(float) @ b).astype(np.float32), configuration()
    want[0] = want[1, 1] = 0
    pairs = np.concatenate([a.ravel(), b.reshape(16, 2, 16).transpose(0, 2, 1).ravel()])
    memory[1024:3072].view(np.uint16)[:] = pairs.view(np.uint32) >> 16
    loads = ("tileloadd64", 1, "1024"), ("tileloaddt164", 2, "2048")
    stores = ("tilestored64", 0, "3072"), ("sttilecfg", "64")
    Instructions((CONFIGURE, *loads, MULTIPLY, *stores, RELEASE)).bound(memory)()
    np.testing.assert_array_equal(memory[3072:].view(np.float32).reshape(16, 16), want)
    np.testing.assert_array_equal(memory[64:128], memory[:64])


@pytest.mark.parametrize(
    ("lines", "changes", "rule"),
    [
        ((MULTIPLY,), [], "no configuration"),
        ((CONFIGURE, RELEASE, ("tilezero", 0)), [], "no configuration"),
        ((CONFIGURE, ("tilezero", 3)), [], "no such tile"),
        ((CONFIGURE, ("tdpbf16ps", 0, 1, 1)), [], "same tile"),
        ((CONFIGURE, MULTIPLY), [(0, 2)], "palette"),
        ((CONFIGURE, MULTIPLY), [(5, 1)], "reserved"),
        ((CONFIGURE, MULTIPLY), [(32, 64), (56, 16)], "reserved"),
        ((CONFIGURE, MULTIPLY), [(48, 17)], "too large"),
        ((CONFIGURE, MULTIPLY), [(48, 0)], "half empty"),
        ((CONFIGURE, MULTIPLY), [(50, 15)], "do not match"),
    ],
)
def test_the_emulator_faults_where_the_processor_would(lines, changes, rule, emulated, capfd):
    run = Instructions(lines).bound(configuration(changes))

    def quietly():
        signal.signal(signal.SIGABRT, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        run()

    assert in_child(quietly) == -signal.SIGABRT
    assert rule in capfd.readouterr().err
