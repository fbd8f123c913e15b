"""Operators whose shapes or methods depend on the values that they are given."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import remx as mx
from remx import nd
from remx.errors import ParameterError

FUNCTIONS = {
    "nonzero": lambda xp, x: xp.stack(xp.nonzero(x)),
    "unique": lambda xp, x: xp.concatenate(
        [each.reshape(-1).astype("int64") for each in xp.unique(x, True, True, True)]
    ),
    "bincount": lambda xp, x: xp.bincount(x.reshape(-1), minlength=2),
    "weighted bincount": lambda xp, x: xp.bincount(x.reshape(-1), x.reshape(-1).astype("float64")),
    "mask": lambda xp, x: x[x > 1],
}


@pytest.mark.parametrize("shape", [(6,), (2, 3, 2), (300, 250)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_calls_with_one_shape_follow_their_values(name, shape):
    values = [np.random.default_rng(seed).integers(0, 1 + seed // 2, shape) for seed in range(8)]
    results = [FUNCTIONS[name](mx.np, mx.np.array(x, "int64")) for x in values]
    for x, result in zip(values, results, strict=True):
        assert_array_equal(result.asnumpy(), FUNCTIONS[name](np, x))


def test_the_gradient_of_a_mask_follows_the_mask():
    x = nd.ones((3, 2))
    x.attach_grad()
    for mask in ([1, 0, 1], [0, 1, 1]):
        with mx.autograd.record():
            y = nd.contrib.boolean_mask(x, nd.array(mask))
        assert len(mx.autograd.get_symbol(y).list_arguments()) == 2
        y.backward()
        assert x.grad.asnumpy()[:, 0].tolist() == mask


@pytest.mark.parametrize("limits", [None, (-1, 1.5)])
@pytest.mark.parametrize("size", [100, 70_001])
def test_histograms_put_elements_on_edges_where_numpy_does(size, limits):
    x = np.round(np.random.default_rng(0).standard_normal(size, np.float32), 1)
    x[: 3 * bool(limits)] = [np.nan, np.inf, -np.inf][: 3 * bool(limits)]
    found = nd._internal._histogram(nd.array(x), bin_cnt=25, range=limits)
    for got, expected in zip(found, np.histogram(x, 25, limits), strict=True):
        assert_array_equal(got.asnumpy(), expected)
    with pytest.raises(ParameterError, match="histogram"):
        nd._internal._histogram(nd.array(x * np.nan), bin_cnt=25)
