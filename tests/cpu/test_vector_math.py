from dataclasses import dataclass

import numpy as np
import pytest
import scipy.special
from kernel_harness import host_instruction_sets

from remx.backends.cpu import vector_math
from remx.backends.cpu.driver import StepTable
from remx.backends.cpu.language import Bytes, Floats, Int, loop
from remx.backends.cpu.steps import Address, Kernel, Step

EXACT = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "sigmoid": scipy.special.expit,
    "erf": scipy.special.erf,
    "sin": np.sin,
    "cos": np.cos,
    "softplus": lambda x: np.logaddexp(x, 0),
    "erfinv": lambda x: np.copysign(scipy.special.erfinv(x), x),
}
BINARY = {"pow": np.power, "hypot": np.hypot, "fmod": np.fmod}
EXACT |= BINARY
EDGES = [
    0,
    1e-45,
    1e-39,
    1.2e-38,
    1e-8,
    0.5,
    1,
    2,
    2.5,
    3,
    88.72,
    88.73,
    103.9,
    2**24 - 1,
    2**24,
    3.4e38,
    np.inf,
    np.nan,
]
EDGES = np.float32([*EDGES, *(-np.float32(EDGES))])


@dataclass(frozen=True)
class Apply(Kernel):
    name: str
    lanes: int

    def body(self, task: Int, scratch: Bytes, x: Floats, y: Floats, result: Floats, count: Int):
        for i in loop(0, count, self.lanes):
            operands = [(each + i).load(self.lanes) for each in ((x, y) if self.name in BINARY else (x,))]
            (result + i).store(getattr(vector_math, self.name)(*operands))


def samples(count=1 << 15):
    random = np.random.default_rng(0)
    any_bits = random.integers(0, 2**32, (2, count), np.uint32).view(np.float32)
    ranges = [random.uniform(-size, size, (2, count)) for size in (1, 5, 110, 2e6)]
    whole_powers = [random.uniform(-3, 3, count), random.integers(-90, 90, count)]
    near_one = [1 + random.normal(0, 1e-4, count), random.normal(0, 4e5, count)]
    quarter_turns = np.tile(np.arange(count) * 7 * np.pi / 2, (2, 1))
    pairs = np.reshape(np.meshgrid(EDGES, EDGES), (2, -1))
    return np.hstack([any_bits, *ranges, whole_powers, near_one, quarter_turns, pairs], dtype=np.float32)


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize(
    ("isa", "lanes"),
    [*((isa, isa.lanes) for isa in host_instruction_sets()), (host_instruction_sets()[0], 1)],
    ids=lambda each: getattr(each, "name", each),
)
def test_error_is_a_few_units_in_the_last_place(name, isa, lanes):
    x, y = samples()
    result = np.empty_like(x)
    StepTable([Step(Apply(name, lanes), (*map(Address, range(3)), len(x)))], isa).run((x, y, result), 1)

    with np.errstate(all="ignore"):
        exact = EXACT[name](*np.float64([x, y] if name in BINARY else [x]))
        rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(result[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(result[finite]), np.signbit(rounded[finite]))
    unit = np.spacing(np.minimum(abs(rounded[finite]), np.float32(3e38)))
    assert (abs(result[finite] - exact[finite]) / unit).max() <= 3


@pytest.mark.parametrize(("name", "bound"), [("tanh", 1e-6), ("sigmoid", 2e-6)])
@pytest.mark.parametrize("isa", host_instruction_sets(), ids=lambda isa: isa.name)
def test_quick_functions_keep_their_relative_accuracy(name, bound, isa):
    x, y = samples()
    result = np.empty_like(x)
    StepTable([Step(Apply(f"quick_{name}", isa.lanes), (*map(Address, range(3)), len(x)))], isa).run((x, y, result), 1)
    with np.errstate(all="ignore"):
        exact = EXACT[name](np.float64(x))
    np.testing.assert_allclose(result, exact, rtol=bound * (1 if isa.has("fma") else 3), atol=1e-38)
    assert np.nanmax(abs(result)) == 1
