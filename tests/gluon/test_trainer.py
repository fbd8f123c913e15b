import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import remx as mx
from remx import autograd, gluon, nd
from remx.contrib import amp
from remx.gluon import nn
from remx.gluon.contrib import estimator

X = np.random.RandomState(0).standard_normal((8, 3)).astype("float32")
Y = X @ np.float32([[1], [-2], [3]])


def linear(devices=None):
    net = nn.Dense(1, use_bias=False, in_units=3)
    net.initialize("zeros", devices)
    return net


def backward(net, devices=None):
    parts = [gluon.utils.split_and_load(each, devices or [mx.cpu()]) for each in (X, Y)]
    with autograd.record():
        losses = [gluon.loss.L2Loss()(net(x), y) for x, y in zip(*parts, strict=True)]
    autograd.backward(losses)


def descend(steps):
    weight = velocity = np.zeros((1, 3))
    for _ in range(steps):
        velocity = 0.9 * velocity - 0.1 * (X @ weight.T - Y).T @ X / len(X)
        weight = weight + velocity
    return weight


def momentum(net, **options):
    return gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1, "momentum": 0.9}, **options)


@pytest.mark.parametrize(("count", "on_store"), [(1, None), (2, True), (2, False)])
def test_training_follows_the_formula_across_a_save_and_on_any_number_of_devices(tmp_path, count, on_store):
    devices = [mx.cpu(number) for number in range(count)]
    for resumed in (False, True):
        net = linear(devices)
        trainer = momentum(net, update_on_kvstore=on_store)
        if resumed:
            trainer.load_states(tmp_path / "states")
            net.load_parameters(tmp_path / "weights")
        for _ in range(2):
            backward(net, devices)
            trainer.step(len(X))
        net.save_parameters(tmp_path / "weights")
        trainer.save_states(tmp_path / "states")
    for weight in net.weight.list_data():
        assert_allclose(weight.asnumpy(), descend(4), rtol=1e-5)


def test_a_stale_gradient_is_an_error_or_is_skipped():
    used, unused = linear(), linear()
    unused.weight.grad()[:] = 1
    trainer = gluon.Trainer([used.weight, unused.weight], "sgd", {"learning_rate": 0.1})
    backward(used)
    with pytest.raises(UserWarning, match=unused.weight.name):
        trainer.step(len(X))
    for _ in range(2):
        trainer.step(len(X), ignore_stale_grad=True)
    assert_allclose(used.weight.data().asnumpy(), descend(1), rtol=1e-5)
    assert not unused.weight.data().asnumpy().any()


def test_freezing_after_the_trainer_was_made():
    net = linear()
    trainer = momentum(net)
    backward(net)
    trainer.step(len(X))
    net.weight.grad_req = "null"
    trainer.step(len(X))
    assert_allclose(net.weight.data().asnumpy(), descend(1), rtol=1e-5)


def test_splitting_and_clipping():
    parts = gluon.utils.split_data(nd.array(X), 2, batch_axis=1, even_split=False)
    assert [part.shape for part in parts] == [(8, 2), (8, 1)]
    assert gluon.utils.clip_global_norm(parts, 1) == pytest.approx(np.linalg.norm(X))
    assert_allclose(nd.concat(*parts).asnumpy(), X / np.linalg.norm(X), rtol=1e-5)


def test_the_estimator_trains_and_resumes(tmp_path):
    batches = gluon.data.DataLoader(gluon.data.ArrayDataset(X, Y), batch_size=len(X))
    for epochs in (2, 5):
        net = linear()
        fitter = estimator.Estimator(net, gluon.loss.L2Loss(), mx.metric.MAE(), trainer=momentum(net))
        saver = estimator.CheckpointHandler(tmp_path, max_checkpoints=1, resume_from_checkpoint=True)
        fitter.fit(batches, batches, epochs, [saver])
    assert_allclose(net.weight.data().asnumpy(), descend(5), rtol=1e-5)
    assert fitter.val_metrics[0].get() == ("validation mae", pytest.approx(abs(X @ descend(5).T - Y).mean(), rel=1e-4))
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "model-epoch4batch5.params",
        "model-epoch4batch5.states",
    ]


def test_a_mixed_precision_script(monkeypatch):
    monkeypatch.setenv("REMX_PRECISION", "auto")
    monkeypatch.setattr(amp.amp, "_amp_initialized", False)
    amp.init()
    assert mx.compiler.Options().precision == "bfloat16"
    net = linear()
    amp.init_trainer(trainer := momentum(net))
    with autograd.record(), amp.scale_loss(gluon.loss.L2Loss()(net(nd.array(X)), nd.array(Y)), trainer) as scaled:
        autograd.backward(scaled)
    trainer.step(len(X))
    assert_allclose(net.weight.data().asnumpy(), descend(1), rtol=1e-2)


def test_a_converted_symbol_keeps_its_precision_in_a_file():
    plain = mx.sym.var("x") * 2
    converted = mx.sym.load_json(amp.convert_symbol(plain).tojson())
    programs = [mx.sym.CachedGraph(each).program([nd.array(X)], False) for each in (plain, converted)]
    assert [program.options.precision for program in programs] == ["auto", "bfloat16"]
    assert_array_equal(converted.eval(x=nd.array(X))[0].asnumpy(), X * 2)


def test_steps_that_skip_ever_other_parameters_need_few_programs():
    from remx.optimizer.step import _program

    layers = [nn.Dense(1, use_bias=False, in_units=width) for width in (11, 12, 13, 14) * 3]
    for layer in layers:
        layer.initialize("zeros")
    trainer = gluon.Trainer([layer.weight for layer in layers], "sgd", {"learning_rate": 1})
    chosen, before = np.random.RandomState(0).rand(30, len(layers)) < 0.5, _program.cache_info().misses
    for flags in chosen:
        with autograd.record():
            outputs = [x(nd.ones(x.weight.shape)) for x, flag in zip(layers, flags, strict=True) if flag]
        autograd.backward(outputs)
        trainer.step(1, ignore_stale_grad=True)
    assert [-layer.weight.data().asnumpy().mean() for layer in layers] == chosen.sum(0).tolist()
    assert _program.cache_info().misses - before <= 15
