"""Kinds of wrong result that MXNet gives, each tried across operators, on NumPy and on generated kernels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import remx as mx
from remx import autograd, nd, sym

SQUARE = np.array([[0.5, -1, 2], [0, 3, -0.25], [1.5, 0, 0]], np.float32)


@pytest.fixture(params=["never", "always"])
def bound(request, monkeypatch):
    """Binds ``function(sym, *variables)`` to arrays, with a gradient for the first."""
    monkeypatch.setenv("REMX_COMPILE", request.param)

    def bind(function, *values, grad_req="null"):
        arrays = {f"x{i}": nd.array(x, dtype=getattr(x, "dtype", None)) for i, x in enumerate(values)}
        graph = function(sym, *map(sym.var, arrays))
        return graph.bind(mx.cpu(), arrays, {"x0": nd.zeros_like(arrays["x0"])}, {"x0": grad_req})

    return bind


SAME_SHAPE = {
    "clip": lambda F, x, **out: F.clip(x, -0.5, 1, **out),
    "flip": lambda F, x, **out: F.flip(x, 1, **out),
    "transpose": lambda F, x, **out: F.transpose(x, **out),
    "dot": lambda F, x, **out: F.dot(x, x, **out),
    "softmax": lambda F, x, **out: F.softmax(x, axis=0, **out),
    "sort": lambda F, x, **out: F.sort(x, **out),
    "cumsum": lambda F, x, **out: F.cumsum(x, axis=0, **out),
    "row times": lambda F, x, **out: F.broadcast_mul(x, F.slice_axis(x, 0, 0, 1), **out),
}


@pytest.mark.parametrize("name", SAME_SHAPE)
def test_a_second_pass_adds_the_same_gradient(name, bound):
    executor, seen = bound(SAME_SHAPE[name], SQUARE, grad_req="add"), []
    for _ in range(2):
        executor.forward(is_train=True)
        executor.backward(nd.array(SQUARE.T + 2))
        seen.append(executor.grad_dict["x0"].asnumpy())
    assert seen[0].any()
    assert_allclose(seen[1], 2 * seen[0])


@pytest.mark.parametrize("size", [3, 300])
@pytest.mark.parametrize("name", SAME_SHAPE)
def test_a_result_may_replace_its_operand(name, size):
    x = nd.array(np.random.default_rng(0).normal(size=(size, size)))
    expected = SAME_SHAPE[name](nd, x).asnumpy()
    SAME_SHAPE[name](nd, x, out=x)
    assert_array_equal(x.asnumpy(), expected)


@pytest.mark.parametrize("size", [9, 500_000])
def test_overlapping_parts_are_read_before_they_are_written(size):
    values = np.arange(size, dtype=np.float32)
    shifted, summed = nd.array(values), nd.array(values)
    shifted[2:] = shifted[:-2]
    summed[1:] += summed[:-1]
    assert_array_equal(shifted.asnumpy()[2:], values[:-2])
    assert_array_equal(summed.asnumpy()[1:], values[1:] + values[:-1])


@pytest.mark.parametrize(
    "function",
    [
        *(lambda F, x, kind=kind: F.Activation(x, act_type=kind) for kind in ("relu", "softrelu", "sigmoid", "tanh")),
        *(lambda F, x, kind=kind: F.LeakyReLU(x, act_type=kind) for kind in ("leaky", "elu", "gelu")),
        lambda F, x: F.clip(x, 0, 6),
        lambda F, x: F.maximum(x, 0),
        lambda F, x: F.max(x, axis=3),
        lambda F, x: F.Pooling(x, kernel=(1, 2), pool_type="max"),
    ],
)
def test_nan_is_never_lost(function, bound):
    (result,) = bound(function, [[[[np.nan, 1]], [[1, np.nan]], [[1, 2]]]]).forward()
    assert np.isnan(result.asnumpy()).reshape(3, -1).any(1).tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda F, x: x**2, [40001**2, 0, 49]),
        (lambda F, x: F.square(x) - 1, [40001**2 - 1, -1, 48]),
        (lambda F, x: x + 16777217, [16817218, 16777217, 16777210]),
        (lambda F, x: F.sum(x * 1001), [39994 * 1001]),
        (lambda F, x: (x * 3) / x, [3, 0, 3]),
    ],
)
def test_integers_stay_exact_and_may_be_divided_by_zero(function, expected, bound):
    assert bound(function, np.array([40001, 0, -7], np.int32)).forward()[0].asnumpy().tolist() == expected


def test_zero_factors_have_gradients(bound):
    executor = bound(lambda F, x: F.prod(x, 1), SQUARE, grad_req="write")
    executor.forward(is_train=True)
    executor.backward(nd.ones(3))
    assert_allclose(executor.grad_dict["x0"].asnumpy(), [[-2, 1, -0.5], [-0.75, 0, 0], [0, 0, 0]])


def test_reducing_nothing_gives_the_identity():
    nothing = mx.np.zeros((2, 0))
    found = [function(nothing, axis=1).tolist() for function in (mx.np.sum, mx.np.prod, mx.np.any, mx.np.all)]
    assert found == [[0, 0], [1, 1], [False, False], [True, True]]


def test_each_place_of_a_draw_without_replacement_is_uniform():
    mx.random.seed(0)
    draws = np.array([mx.np.random.choice(4, 3, replace=False).asnumpy() for _ in range(400)])
    assert min(np.bincount(place, minlength=4).min() for place in draws.T) > 60


def test_an_inner_value_that_is_also_an_output_is_not_fused_away(bound):
    def layer(F, x, weight):
        inner = F.Convolution(x, weight, kernel=(1, 1), num_filter=1, no_bias=True)
        return F.Group([F.relu(inner), inner])

    activated, inner = bound(layer, SQUARE[None, None], [[[[2]]]]).forward()
    assert_array_equal([activated.asnumpy()[0, 0], inner.asnumpy()[0, 0]], [np.maximum(2 * SQUARE, 0), 2 * SQUARE])


@pytest.mark.parametrize("shape", [(1, 3), (3, 2)])
def test_a_head_gradient_of_another_shape_is_refused(bound, shape):
    executor = bound(lambda F, x: x * 2, SQUARE[:2], grad_req="write")
    executor.forward(is_train=True)
    x = nd.array(SQUARE[:2])
    x.attach_grad()
    with autograd.record():
        y = x * 2
    for backward in (executor.backward, y.backward):
        with pytest.raises(ValueError, match=r"\(2, 3\)"):
            backward(nd.ones(shape))
        backward(nd.ones(6))


@pytest.mark.parametrize("index", [-1e18, -1, 3, 1e18])
def test_an_embedding_id_outside_the_table_takes_the_nearest_row(index, bound):
    executor = bound(lambda F, w, i: F.Embedding(i, w, input_dim=3, output_dim=3), SQUARE, [index], grad_req="write")
    row = 0 if index < 0 else 2
    assert_array_equal(executor.forward(is_train=True)[0].asnumpy(), SQUARE[[row]])
    executor.backward(nd.ones((1, 3)))
    assert executor.grad_dict["x0"].asnumpy().sum(1).tolist() == [3 * (each == row) for each in range(3)]


@pytest.mark.parametrize("length", [-2, 4, 1e9, np.nan])
@pytest.mark.parametrize("operator", ["SequenceLast", "SequenceReverse"])
def test_a_sequence_length_outside_the_array_is_refused(operator, length, bound):
    executor = bound(lambda F, x, n: getattr(F, operator)(x, n, use_sequence_length=True), SQUARE, [1, length, 3])
    with pytest.raises(mx.MXNetError):
        executor.forward()[0].asnumpy()


@pytest.mark.parametrize("size", [3, 300_000])
@pytest.mark.parametrize("hybridized", [False, True])
def test_an_input_overwritten_before_the_backward_pass_keeps_its_gradient(hybridized, size):
    cube = mx.gluon.nn.HybridLambda(lambda F, x: x * x * x)
    cube.hybridize(hybridized)
    x = nd.full(size, 2)
    x.attach_grad()
    with autograd.record():
        y = cube(x)
    x[:] = 100
    y.backward()
    assert (x.grad.asnumpy() == 12).all()


def test_assignment_by_lists_counts_from_the_end_and_stays_inside():
    x = nd.zeros((2, 3))
    x[[-1, 0], [-3, 2]] = 4
    with pytest.raises(IndexError):
        x[[0, 0], [1, 3]] = 9
    assert x.asnumpy().tolist() == [[0, 0, 4], [4, 0, 0]]


def test_the_tables_of_ever_new_sizes_are_not_all_kept(monkeypatch):
    monkeypatch.setattr("remx.lazy._MOST_BYTES", 1 << 20)
    monkeypatch.setattr("remx.ndarray.dispatch._calls", calls := {})
    for rows in range(100, 130):
        nd.GridGenerator(nd.ones((1, 6)), "affine", target_shape=(rows, 100))
    held = [call.program.graph.constant_bytes for call in calls.values()]
    assert 1 << 19 < sum(held) <= 1 << 20


@pytest.mark.parametrize("is_train", [False, True])
def test_an_executor_differentiates_what_its_forward_pass_saw(bound, is_train):
    executor = bound(lambda F, x, y: x * y, SQUARE, SQUARE + 1, grad_req="write")
    x, y = executor.arg_arrays
    executor.forward(is_train)
    y[0] = 9
    for _ in range(2):
        executor.backward()
        assert_array_equal(executor.grad_arrays[0].asnumpy(), SQUARE + 1)
    x[0] = 9
    with pytest.raises(ValueError, match="call forward again"):
        executor.backward()
