import copy
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import remx as mx
from remx import autograd, gluon, nd
from remx.gluon import nn

X = np.arange(6, dtype="float32").reshape(2, 3)
both_ways = pytest.mark.parametrize("hybridized", [False, True])


def small(prefix="net_", **options):
    net = nn.HybridSequential(prefix=prefix, **options)
    with net.name_scope():
        net.add(nn.Dense(4, "tanh"), nn.BatchNorm(), nn.Dense(2))
    return net


def ready(hybridized=False, **options):
    net = small(**options)
    net.initialize(mx.init.Normal(1))
    net.hybridize(hybridized)
    net(nd.array(X))
    return net


def run(net):
    return net(nd.array(X)).asnumpy()


def test_names_follow_the_scopes_and_paths_follow_the_attributes():
    outer = nn.HybridSequential(prefix="outer_")
    with outer.name_scope():
        transparent = nn.HybridSequential(prefix="")
        with transparent.name_scope():
            transparent.add(nn.Dense(1, use_bias=False))
        outer.add(transparent, nn.Dense(1), nn.Conv2D(1, 1, use_bias=False, prefix="head_"))
    names = ["outer_dense0_weight", "outer_dense1_weight", "outer_dense1_bias", "outer_head_weight"]
    assert list(outer.collect_params()) == names
    assert list(outer._collect_params_with_prefix()) == ["0.0.weight", "1.weight", "1.bias", "2.weight"]
    assert list(outer.collect_params(".*bias")) == ["outer_dense1_bias"]


@both_ways
def test_shapes_come_from_the_first_input(hybridized):
    net = small()
    net.initialize()
    net.hybridize(hybridized)
    with pytest.raises(gluon.DeferredInitializationError, match="net_dense0_weight"):
        net[0].weight.data()
    run(net)
    assert [net[0].weight.shape, net[1].gamma.shape, net[2].weight.shape] == [(4, 3), (4,), (2, 4)]


def test_a_block_made_with_params_shares_them():
    first = ready()
    second = small("other_", params=first.collect_params())
    assert second[0].weight is first[0].weight
    assert_array_equal(run(second), run(first))


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net[0].weight.set_data(nd.ones((4, 3))),
        lambda net: net[2].bias.data().__setitem__(0, 5),
        lambda net: net.initialize(mx.init.One(), force_reinit=True),
        lambda net: (net.collect_params().reset_ctx([mx.cpu(0), mx.cpu(1)]), net[2].bias.set_data(nd.ones(2))),
        lambda net: (net.collect_params().setattr("grad_req", "null"), net[2].bias.set_data(nd.ones(2))),
        lambda net: net.add(nn.Activation("sigmoid")),
    ],
)
def test_a_hybridized_block_sees_every_change(change):
    net = ready(hybridized=True)
    before = run(net)
    change(net)
    after = run(net)
    net.hybridize(False)
    assert not np.allclose(before, after)
    assert_allclose(after, run(net), rtol=1e-5, atol=1e-6)


def test_settings_changed_after_construction_take_effect():
    layer = nn.Conv2D(1, 1)
    layer.initialize()
    assert layer(nd.ones((1, 1, 4, 4))).shape == (1, 1, 4, 4)
    layer._kwargs["stride"] = (2, 2)
    assert layer(nd.ones((1, 1, 4, 4))).shape == (1, 1, 2, 2)


def test_a_parameter_that_computes_its_data_is_asked_at_each_call():
    class Scaled(gluon.Parameter):
        factor = 1

        def data(self, ctx=None):
            return super().data(ctx) * self.factor

    class Times(gluon.HybridBlock):
        def hybrid_forward(self, F, x, w):
            return F.broadcast_mul(x, w)

    block = Times()
    block.w = Scaled("w", shape=(1, 1))
    block.w.initialize("ones")
    block.hybridize()
    for block.w.factor in (1, 3):
        assert_array_equal(run(block), X * block.w.factor)


def test_nested_arguments_and_results():
    class Swap(gluon.HybridBlock):
        def hybrid_forward(self, F, pair, absent, x):
            return [pair[1] + x, None, [pair[0] * 2]]

    block, (a, b) = Swap(), nd.array(X)
    block.hybridize()
    total, nothing, (doubled,) = block([a, b], None, a)
    assert_array_equal([total.asnumpy(), doubled.asnumpy()], [X[0] + X[1], X[0] * 2])
    assert (nothing, block._in_format, block._out_format) == (None, [[0, 0], -1, 0], [0, -1, [0]])
    with pytest.raises(ValueError, match="traced for"):
        block([a, b], a, a)


def test_threads_may_make_the_first_call_together():
    net, start, results = small(), threading.Barrier(4), []
    net.initialize()
    net.hybridize()
    threads = [threading.Thread(target=lambda: (start.wait(), results.append(run(net)))) for _ in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert_array_equal(results, [run(net)] * 4)


@pytest.mark.parametrize(
    ("save", "name"),
    [
        (lambda net, path: net.save_parameters(path / "w"), "w"),
        (lambda net, path: net.save_params(path / "w"), "w"),
        (lambda net, path: net.collect_params().save(path / "w"), "w"),
        (lambda net, path: net.export(path / "w", 3), "w-0003.params"),
    ],
)
def test_load_parameters_reads_every_naming(tmp_path, save, name):
    net, fresh = ready(hybridized=True), small()
    save(net, tmp_path)
    fresh.load_parameters(tmp_path / name)
    assert_allclose(run(fresh), run(net), rtol=1e-5)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda values: values.pop("2.bias"), "lacks '2.bias'"),
        (lambda values: values.update(extra=nd.ones(1)), "has 'extra'"),
        (lambda values: values.update({"2.bias": nd.ones(3)}), r"net_dense1_bias.*\(2,\).*\(3,\)"),
        (lambda values: values.update({"2.bias": nd.ones(2, dtype="float64")}), "cast_dtype"),
    ],
)
def test_a_refused_file_changes_nothing(tmp_path, damage, message):
    net = ready()
    before, values = run(net), {path: each.data() + 1 for path, each in net._collect_params_with_prefix().items()}
    damage(values)
    nd.save(tmp_path / "w", values)
    with pytest.raises(AssertionError, match=message):
        net.load_parameters(tmp_path / "w")
    assert_array_equal(run(net), before)


def test_an_imported_model_is_fine_tuned_inside_another(tmp_path):
    net = ready(hybridized=True)
    symbol_file, parameter_file = net.export(tmp_path / "net")
    imported = gluon.SymbolBlock.imports(symbol_file, "data", parameter_file)
    assert_allclose(run(imported), run(net), rtol=1e-5)
    outer = nn.HybridSequential()
    outer.add(imported, nn.Activation("tanh"))
    outer.hybridize()
    with autograd.record():
        heads = [outer(nd.array(X)), net(nd.array(X)).tanh()]
    autograd.backward(heads)
    assert_allclose(imported.params["net_dense1_weight"].grad().asnumpy(), net[2].weight.grad().asnumpy(), atol=1e-5)
    imported.cast("float64")
    assert imported(nd.array(X, dtype="float64")).dtype == np.float64


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_of_a_network_trains_on_its_own(duplicate):
    net = ready(hybridized=True)
    other = duplicate(net)
    assert_array_equal(run(other), run(net))
    with autograd.record():
        y = other(nd.array(X))
    y.backward()
    assert_array_equal([other[2].bias.grad().asnumpy(), net[2].bias.grad().asnumpy()], [[2, 2], [0, 0]])


def test_a_dropped_network_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        weight = weakref.ref(ready(hybridized=True)[0].weight)
        assert weight() is None
    finally:
        gc.enable()


def test_hooks_and_the_summary(capsys):
    net, seen = ready(), []
    with net[0].register_forward_hook(lambda block, inputs, output: seen.append(output.shape)):
        run(net)
    net.summary(nd.array(X))
    assert seen == [(2, 4)]
    assert "Total params: 42\nTrainable params: 34\n" in capsys.readouterr().out
    net.hybridize()
    net.register_op_hook(lambda name, operator, array: seen.append(operator))
    run(net)
    assert seen[1:] == [b"FullyConnected", b"Activation", b"BatchNorm", b"FullyConnected"]


@both_ways
def test_a_block_with_a_plain_forward(hybridized):
    class Affine(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.weight = gluon.Parameter("weight", shape=(3,))

        def forward(self, x):
            return x * self.weight.data() + x.shape[0]

    net = nn.HybridSequential()
    net.add(Affine(), Affine())
    with mx.util.np_shape(), mx.util.np_array():
        net.initialize(mx.init.Constant(2))
        net.hybridize(hybridized)
        assert_array_equal(net(mx.np.array(X)).asnumpy(), (X * 2 + 2) * 2 + 2)


def test_precision_reaches_the_program():
    net = ready()
    net.hybridize(precision="float32")
    run(net)
    assert net._cached_op._graph._memory.options.precision == "float32"
    with pytest.raises(ValueError, match="precision"):
        net.hybridize(precision="int4")


def test_published_weights_are_found_in_mxnet_home(tmp_path, monkeypatch):
    import hashlib

    store, vision = gluon.model_zoo.model_store, gluon.model_zoo.vision
    net = vision.mobilenet0_25()
    net.initialize()
    net.infer_shape(nd.ones((1, 3, 32, 32)))
    net.initialize(force_reinit=True)
    net.save_parameters(tmp_path / "w")
    digest = hashlib.sha1((tmp_path / "w").read_bytes()).hexdigest()
    (tmp_path / "models").mkdir()
    (tmp_path / "w").rename(tmp_path / "models" / f"mobilenet0.25-{digest[:8]}.params")
    monkeypatch.setitem(store._model_sha1, "mobilenet0.25", digest)
    monkeypatch.setenv("MXNET_HOME", str(tmp_path))
    loaded = vision.get_model("mobilenet0.25", pretrained=True)
    assert_array_equal(loaded.output.weight.data().asnumpy(), net.output.weight.data().asnumpy())


def test_eager_layers_see_every_write_to_their_packed_weights():
    layer, images = nn.Conv2D(512, 3, in_channels=16, use_bias=False), nd.ones((1, 16, 16, 16))
    layer.initialize(mx.init.One())
    weight = layer.weight.data()
    writes = [
        (lambda: None, 144),
        (lambda: layer.weight.set_data(2 * weight), 288),
        (lambda: weight[0].__setitem__(0, 0), 270),
        (lambda: nd.negative(weight, out=weight), -270),
        (lambda: np.from_dlpack(weight).fill(3), 432),
    ]
    for write, total in writes:
        write()
        assert [layer(images)[0, 0, 0, 0].asscalar() for _ in range(2)] == [total] * 2


@pytest.mark.parametrize("static_shape", [False, True])
def test_a_very_small_block_gets_kernels_if_its_shapes_are_static(static_shape, monkeypatch):
    monkeypatch.delenv("REMX_COMPILE", raising=False)
    net, x = nn.HybridSequential(), nd.ones((2, 3))
    net.add(nn.Dense(4, "tanh"))
    net.initialize()
    expected = net(x).asnumpy()
    net.hybridize(static_alloc=True, static_shape=static_shape)
    before = mx.primitive_cache.info()
    np.testing.assert_allclose(net(x).asnumpy(), expected, atol=1e-6)
    assert (mx.primitive_cache.info() != before) == static_shape
