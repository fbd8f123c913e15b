"""The same symbolic training on MXNet 1.9.1 and on remx."""

import subprocess

import module_scenarios as scenarios
import pytest
from gluon_scenarios import run_on_reference
from numpy.testing import assert_allclose

import remx as mx


@pytest.fixture(scope="module")
def runs(reference, tmp_path_factory):
    folder = tmp_path_factory.mktemp("module")
    ours = {kind: scenarios.train_and_save(mx, kind, f"{folder}/remx-{kind}") for kind in scenarios.KINDS}
    return folder, ours, run_on_reference(reference, scenarios.__file__, folder)


@pytest.mark.parametrize("part", [scenarios.optimizers, scenarios.metrics])
def test_the_same_numbers(runs, part):
    ours, theirs = part(mx), runs[2][part.__name__]
    assert ours.keys() == theirs.keys()
    for name, values in ours.items():
        assert_allclose(values, theirs[name], rtol=1e-5, atol=1e-5, err_msg=name)


def test_cells_have_the_same_weights_and_outputs(runs):
    for cell, arrays in scenarios.cells(mx).items():
        assert arrays.keys() == runs[2]["cells"][cell].keys(), cell
        for name, expected in runs[2]["cells"][cell].items():
            assert_allclose(arrays[name], expected, atol=1e-5, err_msg=f"{cell} {name}", strict=True)


@pytest.mark.parametrize("kind", scenarios.KINDS)
def test_twenty_steps_follow_the_same_losses(runs, kind):
    _, ours, theirs = runs
    assert theirs[kind][0][-4:].sum() < 0.95 * theirs[kind][0][:4].sum()
    assert_allclose(ours[kind][0], theirs[kind][0], rtol=0, atol=1e-3)


@pytest.mark.parametrize("kind", scenarios.KINDS)
def test_checkpoints_open_in_the_other_and_training_resumes_from_the_reference_s(runs, kind):
    folder, ours, theirs = runs
    assert_allclose(theirs[f"{kind} reopened"], ours[kind][1], atol=1e-5)
    _, train, outputs = scenarios.start(mx, kind, f"{folder}/mxnet-{kind}")
    assert_allclose(outputs(), theirs[kind][1], atol=1e-5)
    assert_allclose(train(2), theirs[kind][2], atol=1e-4)


RESUME = """
for number, name in enumerate(names):
    update, weight = mx.optimizer.get_updater(mx.optimizer.create(name)), mx.nd.ones((3, 4))
    update.set_states(open(f"{folder}/{number}.states", "rb").read())
    update(0, weight * 0.3, weight)
    mx.nd.save(f"{folder}/{number}.{mx.__name__}", weight)
"""


def test_the_reference_resumes_from_the_saved_state_of_each_optimizer(reference, tmp_path):
    cases = [
        *scenarios.OPTIMIZERS,
        ("lars", {"momentum": 0.9, "eta": 0.5}),
        ("lbsgd", {"momentum": 0.9, "batch_scale": 3, "warmup_epochs": 0, "lr_scheduler": None}),
    ]
    for number, (name, options) in enumerate(cases):
        settings = {"lr_scheduler": mx.lr_scheduler.FactorScheduler(2, 0.5), **scenarios.COMMON, **options}
        update = mx.optimizer.get_updater(mx.optimizer.create(name, learning_rate=0.1, **settings))
        for step in range(2):
            update(0, mx.nd.array(scenarios.normal(3, 4, seed=step)), mx.nd.ones((3, 4)))
        update.save(tmp_path / f"{number}.states", dump_optimizer=True)
    given = f"folder, names = {str(tmp_path)!r}, {[name for name, _ in cases]}"
    subprocess.run([reference, "-c", f"import mxnet as mx; {given}{RESUME}"], check=True)
    exec(given + RESUME, {"mx": mx})
    for number, case in enumerate(cases):
        ours, theirs = (mx.nd.load(tmp_path / f"{number}.{name}")[0].asnumpy() for name in ("remx", "mxnet"))
        assert_allclose(ours, theirs, atol=1e-5, err_msg=str(case))
