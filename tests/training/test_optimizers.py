import numpy as np
import pytest
from module_scenarios import COMMON, OPTIMIZERS, normal
from numpy.testing import assert_allclose, assert_array_equal

import remx as mx
from remx import lr_scheduler as schedules
from remx import nd
from remx.errors import FormatError

START = normal(3, 4)
GRADIENTS = [normal(3, 4, seed=step + 1) for step in range(4)]


def updater(name, **options):
    return mx.optimizer.get_updater(mx.optimizer.create(name, **{"learning_rate": 0.1, **options}))


def run(update, gradients=GRADIENTS, start=START, dtype="float32"):
    weight = nd.array(start, dtype=dtype)
    for gradient in gradients:
        update(0, nd.array(gradient, dtype=dtype), weight)
    return weight.asnumpy()


def momentum(g, t, m, v):
    m = 0.9 * m + g
    return m, m, v


def nesterov(g, t, m, v):
    m = 0.9 * m + g
    return g + 0.9 * m, m, v


def adam(g, t, m, v):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
    return m / (1 - 0.9**t) / np.sqrt(v / (1 - 0.999**t)), m, v


def adamax(g, t, m, v):
    m, v = 0.9 * m + 0.1 * g, np.maximum(0.999 * v, abs(g))
    return m / (1 - 0.9**t) / v, m, v


def adagrad(g, t, m, v):
    return g / np.sqrt(v + g**2), m, v + g**2


def rmsprop(g, t, m, v):
    v = 0.9 * v + 0.1 * g**2
    return g / np.sqrt(v), m, v


def signum(g, t, m, v):
    m = 0.9 * m + 0.1 * g
    return np.sign(m), m, v


@pytest.mark.parametrize(
    ("name", "options", "rule"),
    [("sgd", {"momentum": 0.9}, momentum), ("nag", {"momentum": 0.9}, nesterov)]
    + [(rule.__name__, {}, rule) for rule in (adam, adamax, adagrad, rmsprop, signum)],
)
def test_the_published_formula(name, options, rule):
    weight, m, v = START.astype(float), 0, 0
    for t, gradient in enumerate(GRADIENTS, 1):
        direction, m, v = rule((gradient * 2).clip(-1.5, 1.5), t, m, v)
        weight -= 0.1 * direction
    assert_allclose(run(updater(name, rescale_grad=2, clip_gradient=1.5, **options)), weight, atol=2e-5)


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_saved_states_resume_exactly(name, options):
    def new():
        return updater(name, **COMMON | options | {"lr_scheduler": schedules.FactorScheduler(1, 0.5)})

    halfway = run(first := new(), GRADIENTS[:2])
    (second := new()).set_states(first.get_states(dump_optimizer=True))
    assert_array_equal(run(second, GRADIENTS[2:], halfway), run(new()))


@pytest.mark.parametrize("name", ["sgd", "adam", "lamb"])
def test_one_launch_equals_one_for_each_weight(name):
    results = []
    for groups in ([[0, 1]], [[0], [1]]):
        update, weights = updater(name, wd=0.1), [nd.array(START), nd.array(START[0])]
        update.optimizer.set_lr_mult({1: 0.5})
        for gradient in GRADIENTS:
            for group in groups:
                update(group, [nd.array((gradient, gradient[0])[i]) for i in group], [weights[i] for i in group])
        results.append(np.concatenate([weight.asnumpy().ravel() for weight in weights]))
    assert_allclose(*results, atol=1e-6)


@pytest.mark.parametrize(("master", "expected"), [(True, 0.99), (False, 1)])
def test_a_float32_copy_keeps_steps_too_small_for_float16(master, expected):
    result = run(updater("sgd", multi_precision=master), [[0.001]] * 100, [1], "float16")
    assert result.dtype == np.float16 and result[0] == np.float16(expected)


@pytest.mark.parametrize(("lazy", "untouched"), [(True, 1), (False, 0.9)])
def test_a_lazy_update_leaves_unlisted_rows_alone(lazy, untouched):
    updater("sgd", wd=1, lazy_update=lazy)(0, nd.array([[0], [2]]).tostype("row_sparse"), weight := nd.ones((2, 1)))
    assert_allclose(weight.asnumpy(), [[untouched], [0.7]], rtol=1e-6)


@pytest.mark.parametrize("content", [b"", b"cos\nsystem\n.", updater("sgd").get_states()[:-3]])
def test_a_bad_file_of_states_is_named(tmp_path, content):
    (tmp_path / "net.states").write_bytes(content)
    with pytest.raises(FormatError, match="net.states"):
        updater("sgd").load(tmp_path / "net.states")


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (schedules.FactorScheduler(2, 0.5, 3, base_lr=8), [8, 8, 8, 4, 4, 3]),
        (schedules.MultiFactorScheduler([2, 3], 0.5, base_lr=8, warmup_steps=2), [0, 4, 8, 4, 2, 2]),
        (schedules.PolyScheduler(4, base_lr=16), [16, 9, 4, 1, 0, 0]),
        (schedules.CosineScheduler(3, base_lr=5, final_lr=1), [5, 4, 2, 1, 1, 1]),
    ],
)
def test_schedules(schedule, rates):
    assert list(map(schedule, range(6))) == pytest.approx(rates)


@pytest.mark.parametrize(
    ("initializer", "deviation"),
    [
        (mx.init.Uniform(3), 3**0.5),
        (mx.init.Normal(2), 2),
        (mx.init.Xavier(), (1 / 150) ** 0.5),
        (mx.init.MSRAPrelu("in", 0), (2 / 200) ** 0.5),
        (mx.init.Orthogonal(2), 2 / 200**0.5),
    ],
)
def test_initializers_scale_weights_and_set_the_rest_by_name(initializer, deviation):
    arrays = {name: nd.full((100, 200), 9) for name in ("fc_weight", "fc_bias", "bn_gamma")}
    for name, array in arrays.items():
        initializer(mx.init.InitDesc(name), array)
    weight, bias, gamma = (array.asnumpy() for array in arrays.values())
    assert weight.std() == pytest.approx(deviation, rel=0.05) and not bias.any() and (gamma == 1).all()


@pytest.mark.parametrize("early_file", [False, True])
@pytest.mark.parametrize(("name", "options"), [("lars", {}), ("lbsgd", {"batch_scale": 3})])
def test_earlier_rates_and_partial_sums_are_resumed(name, options, early_file, monkeypatch):
    def new():
        return updater(name, momentum=0.9, lr_scheduler=schedules.FactorScheduler(1, 0.5), **options)

    halfway = run(first := new(), GRADIENTS[:2])
    if early_file:
        monkeypatch.setattr(first.optimizer.__class__, "_to_saved", mx.optimizer.Optimizer._to_saved)
    (second := new()).set_states(first.get_states(dump_optimizer=True))
    assert_allclose(run(second, GRADIENTS[2:], halfway), run(new()), rtol=1e-6)
