import gluon_scenarios as scenarios
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import remx as mx
from remx import autograd, nd
from remx.gluon import contrib, loss, nn, rnn

X, Y = scenarios.normal(3, 4), scenarios.normal(3, 4, seed=1)
SHARE, SIGNS, CLASSES = special.softmax(Y, 1), np.sign(Y), np.array([0, 3, 1])
COUNTS = np.arange(12.0).reshape(3, 4) // 3 * 50


def cosine(a, b):
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


@pytest.mark.parametrize(
    ("criterion", "inputs", "expected"),
    [
        (loss.L1Loss(2), [X, Y, SHARE], (2 * abs(X - Y) * SHARE).mean(1)),
        (loss.L2Loss(batch_axis=1), [X, Y.ravel()], ((X - Y) ** 2).mean(0) / 2),
        (loss.HuberLoss(0.5), [X, Y], special.huber(0.5, X - Y).mean(1) / 0.5),
        (loss.HingeLoss(), [X, SIGNS], np.maximum(1 - X * SIGNS, 0).mean(1)),
        (loss.SquaredHingeLoss(2), [X, SIGNS], (np.maximum(2 - X * SIGNS, 0) ** 2).mean(1)),
        (loss.LogisticLoss(), [X * 200, SIGNS], -special.log_expit(X * 200 * SIGNS).mean(1)),
        (loss.SigmoidBCELoss(), [X, SIGNS > 0], -stats.bernoulli.logpmf(SIGNS > 0, special.expit(X)).mean(1)),
        (loss.SigmoidBCELoss(True), [SHARE, X > 0], -stats.bernoulli.logpmf(X > 0, SHARE).mean(1)),
        (loss.SoftmaxCELoss(), [X, CLASSES], -special.log_softmax(X, 1)[range(3), CLASSES]),
        (loss.SoftmaxCELoss(sparse_label=False), [X, SHARE], -(special.log_softmax(X, 1) * SHARE).sum(1)),
        (loss.KLDivLoss(False), [X, SHARE], stats.entropy(SHARE, special.softmax(X, 1), axis=1)),
        (loss.TripletLoss(), [X, Y, SHARE], np.maximum(((X - Y) ** 2 - (X - SHARE) ** 2).sum(1) + 1, 0)),
        (loss.PoissonNLLLoss(compute_full=True), [X, COUNTS], [-stats.poisson.logpmf(COUNTS, np.exp(X)).mean()]),
        (loss.CosineEmbeddingLoss(margin=-1), [X, Y, [1, -1, 1]], (1 - cosine(X, Y) * [1, -1, 1])[:, None]),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_losses(criterion, inputs, expected):
    for hybridized in (False, True):
        criterion.hybridize(hybridized)
        assert_allclose(criterion(*map(nd.array, inputs)).asnumpy(), expected, rtol=1e-4, atol=1e-5)
    result = criterion.hybrid_forward(nd, *map(mx.np.array, map(np.float32, inputs)))
    assert type(result) is mx.np.ndarray
    assert_allclose(result.asnumpy(), expected, rtol=1e-4, atol=1e-5)


def test_every_layer_gives_the_same_hybridized():
    for block, *inputs in scenarios.blocks(mx):
        inputs, results = [nd.array(each) for each in inputs], []
        scenarios.prepared(mx, block, *inputs)
        inputs[0].attach_grad()
        for hybridized in (False, True):
            block.hybridize(hybridized)
            with autograd.record():
                output = mx.gluon.block._flatten(block(*inputs), "output")[0][0]
            output.backward(nd.array(scenarios.normal(*output.shape)))
            results.append(np.append(output.asnumpy(), inputs[0].grad.asnumpy()))
        assert_allclose(*results, rtol=1e-4, atol=1e-5, err_msg=repr(block))


@pytest.mark.parametrize(
    "layer",
    [rnn.RNN(3, 2), rnn.GRU(3, bidirectional=True), rnn.LSTM(3, 2, bidirectional=True), rnn.LSTM(3, projection_size=2)],
    ids=repr,
)
def test_a_fused_layer_equals_its_cells(layer):
    x = nd.array(scenarios.normal(4, 2, 5))
    scenarios.prepared(mx, layer, x)
    stepped, _ = layer._unfuse().unroll(4, x, layout="TNC", merge_outputs=True)
    layer.hybridize()
    assert_allclose(layer(x).asnumpy(), stepped.asnumpy(), atol=1e-5)
    assert_allclose(layer(x, layer.begin_state(2))[0].asnumpy(), stepped.asnumpy(), atol=1e-5)


@pytest.mark.parametrize("unroll", ["static", "loop"])
def test_steps_past_a_sample_s_length_change_nothing(unroll):
    cell, x, lengths = rnn.LSTMCell(3), nd.array(scenarios.normal(2, 4, 5)), nd.array([4, 2])
    cell.initialize(mx.init.Normal(1))
    short, short_states = cell.unroll(2, x[1:, :2], merge_outputs=True)
    if unroll == "static":
        outputs, states = cell.unroll(4, x, valid_length=lengths)
    else:
        outputs, states = contrib.rnn.rnn_cell.dynamic_unroll(cell, x, cell.begin_state(2), 0, 0, "NTC", lengths)
    assert_allclose(outputs.asnumpy()[1], np.pad(short.asnumpy()[0], [(0, 2), (0, 0)]), atol=1e-6)
    assert_allclose(states[1].asnumpy()[1:], short_states[1].asnumpy(), atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"projection_size": 2}, {"state_clip_min": -0.1, "state_clip_max": 0.2}])
def test_a_padded_batch_gives_what_each_sequence_gives_alone(options):
    padded = rnn.LSTM(3, 2, bidirectional=True, input_size=5, use_sequence_length=True, **options)
    alone = rnn.LSTM(3, 2, bidirectional=True, input_size=5, params=padded.collect_params(), **options)
    padded.initialize(mx.init.Normal(1))
    x, lengths = nd.array(scenarios.normal(4, 3, 5)), [4, 1, 2]
    outputs, states = padded(x, padded.begin_state(3), nd.array(lengths))
    for row, length in enumerate(lengths):
        short, last = alone(x[:length, row : row + 1], alone.begin_state(1))
        assert_allclose(outputs.asnumpy()[:, row], np.pad(short.asnumpy()[:, 0], [(0, 4 - length), (0, 0)]), atol=1e-5)
        for state, expected in zip(states, last, strict=True):
            assert_allclose(state.asnumpy()[:, row], expected.asnumpy()[:, 0], atol=1e-5)


@pytest.mark.parametrize("drop_states", [0, 0.5])
def test_variational_dropout_keeps_its_mask_for_a_sequence_even_when_hybridized(drop_states):
    cell = contrib.rnn.VariationalDropoutCell(rnn.RNNCell(64, "sigmoid"), drop_states=drop_states, drop_outputs=0.5)
    cell.initialize()
    cell.hybridize()
    with autograd.train_mode():
        first, second = (cell.unroll(3, nd.ones((1, 3, 2)), merge_outputs=True)[0].asnumpy()[0] == 0 for _ in range(2))
    assert (first == first[0]).all() and (first != second).any()


def test_full_zoneout_holds_the_state_only_in_training():
    cell, state = rnn.ZoneoutCell(rnn.RNNCell(4), zoneout_states=0.9999), [nd.array(Y)]
    cell.initialize()
    with autograd.train_mode():
        mx.random.seed(0)
        assert_array_equal(cell(nd.array(X), state)[1][0].asnumpy(), Y)
    assert_array_equal(cell(nd.array(X), state)[1][0].asnumpy(), cell.base_cell(nd.array(X), state)[0].asnumpy())


def test_pixel_shuffle():
    x = scenarios.normal(1, 12, 2, 3, 2)
    expected = x.reshape(1, 2, 2, 1, 3, 2, 3, 2).transpose(0, 1, 5, 2, 6, 3, 7, 4).reshape(1, 2, 4, 3, 6)
    assert_array_equal(contrib.nn.PixelShuffle3D((2, 1, 3))(nd.array(x)).asnumpy(), expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Conv2D(3, (1, 2, 3)), "one number or 2"),
        (lambda: nn.Conv2D(3, 1, groups=2), "groups"),
        (lambda: nn.MaxPool1D(layout="NCHW"), "NCW or NWC"),
        (lambda: nn.HybridSequential().add(nn.Sequential()), "HybridBlocks"),
        (lambda: nn.Dense(1, in_units=1)(nd.ones((1, 1))), "initialize"),
        (lambda: rnn.GRU(2)(nd.ones((1, 3, 1)), nd.ones((1, 2, 2))), r"\(1, 3, 2\)"),
        (lambda: rnn.GRUCell(2).unroll(2, nd.ones((1, 3, 1))), "2 steps over a sequence of 3"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(mx.MXNetError, match=message):
        make()
