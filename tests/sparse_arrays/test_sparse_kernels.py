import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from remx.backends.cpu.kernels.sparse import grouping, marking, merging, products, search, taking
from remx.core.sparse_format import CsrParts


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize(("count", "bits"), [(1, 0), (5, 1), (140_000, 0), (140_000, 3), (140_000, 19), (70_000, 45)])
def test_grouping_is_a_stable_sort(count, bits, threads):
    keys = (np.random.default_rng(0).random(count) ** 3 * 2**bits).astype(np.int64)
    distinct, starts, order = grouping.group(keys, bits, threads)
    assert_array_equal(order, keys.argsort(kind="stable"))
    expected, counts = np.unique(keys, return_counts=True)
    assert_array_equal(distinct, expected)
    assert_array_equal(starts, [0, *counts.cumsum()])


@pytest.mark.parametrize("length", [1, 2, 7, 1000])
def test_a_search_finds_every_listed_key_and_no_other(length):
    keys = np.random.default_rng(0).integers(-2, 3 * length + 2, (3, 3001))
    expected = np.where((keys % 3 == 0) & (keys >= 0) & (keys < 3 * length), keys // 3, -1)
    assert_array_equal(search.search(3 * np.arange(length), keys, 4), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [1, 5, 32, 131])
def test_the_number_of_threads_changes_no_bit_of_a_product(dtype, width):
    random = np.random.default_rng(0)
    starts = np.concatenate([[0, 0, 9000], 9000 + np.sort(random.integers(0, 30_000, 2000)), [39_000, 39_000]])
    rows, order = random.integers(0, 500, 39_000), random.permutation(39_000)
    factors, table = random.random(39_000).astype(dtype), random.random((500, width)).astype(dtype)
    alone, together = (products.sum_rows(starts, rows, table, factors, order, threads) for threads in (1, 4))
    assert_array_equal(alone, together)
    matrix = scipy.sparse.csr_array((factors[order].astype(float), rows, starts), (len(starts) - 1, 500))
    assert_allclose(alone, matrix @ table, rtol=1e-4)


@pytest.mark.parametrize("shape", [(1,), (64,), (1001,), (3, 200_001), (7, 1, 301, 130)])
def test_marked_elements_are_found_in_order(shape):
    marks = np.random.default_rng(0).random(shape) < np.linspace(1, 0, shape[-1])
    assert_array_equal(marking.marked(marks, 4), np.nonzero(marks))


@pytest.mark.parametrize("width", [1, 37])
def test_filled_rows_are_found_and_taken(width):
    table = np.zeros((4000, width), np.float32)
    table[np.arange(0, 4000, 3), np.arange(1334) % width], table[1, -1], table[2] = 2, np.nan, -0.0
    assert_array_equal(marking.filled(table, 4), (table != 0).any(1))
    rows = np.random.default_rng(0).integers(-1, 4000, 9000)
    expected, result = np.where(rows[:, None] < 0, 0, table[rows]), np.ones((9000, width), np.float32)
    for add in (False, True):
        taking.take_rows(table, rows, result, 4, add)
        assert_array_equal(result, expected * (1 + add))


@pytest.mark.parametrize("shape", [(50, 40), (900, 101), (2, 40_000)])
@pytest.mark.parametrize("densities", [(0, 0.3), (0.02, 0.05), (0.7, 1)])
def test_merged_rows_hold_the_sum(densities, shape):
    a, b = (scipy.sparse.random_array(shape, density=each, format="csr", rng=i) for i, each in enumerate(densities))
    parts = [CsrParts(x.shape, x.data, x.indices.astype(np.int64), x.indptr.astype(np.int64)) for x in (a, b)]
    for found, name in zip(merging.merge_rows(*parts, 4), ("data", "indices", "indptr"), strict=True):
        assert_array_equal(found, getattr(a + b, name))
