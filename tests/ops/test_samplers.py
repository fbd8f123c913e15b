import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from operator_harness import case, check, run, values
from scipy import stats

from remx import nd
from remx.errors import ParameterError

COUNT = 20_000
DISTRIBUTIONS = [
    ("uniform", {"low": -1, "high": 3}, stats.uniform(-1, 4)),
    ("normal", {"loc": 2, "scale": 3}, stats.norm(2, 3)),
    ("gamma", {"alpha": 3, "beta": 2}, stats.gamma(3, scale=2)),
    ("exponential", {"lam": 4}, stats.expon(scale=0.25)),
    ("poisson", {"lam": 4}, stats.poisson(4)),
    ("negative_binomial", {"k": 3, "p": 0.4}, stats.nbinom(3, 0.4)),
    ("generalized_negative_binomial", {"mu": 2, "alpha": 0.5}, stats.nbinom(2, 0.5)),
    ("generalized_negative_binomial", {"mu": 2, "alpha": 0}, stats.poisson(2)),
]


@pytest.mark.parametrize(("name", "parameters", "truth"), DISTRIBUTIONS)
def test_samples_follow_the_distribution(name, parameters, truth):
    tensors = [np.float32([value]) for value in parameters.values()]
    points = truth.ppf([0.1, 0.3, 0.5, 0.7, 0.9])
    for (sample,), shape in [
        (run(f"_random_{name}", shape=COUNT, **parameters), (COUNT,)),
        (run(f"_random_{name}_like", np.zeros((2, COUNT // 2), "float32"), **parameters), (2, COUNT // 2)),
        (run(f"_sample_{name}", *tensors, shape=COUNT), (1, COUNT)),
    ]:
        assert (sample.shape, sample.dtype) == (shape, "float32")
        assert_allclose((sample.reshape(-1, 1) <= points).mean(0), truth.cdf(points), atol=0.015)


def test_uniform_never_reaches_its_upper_end():
    assert run("_random_uniform", shape=COUNT, dtype="float16")[0].max() < 1


def test_parameters_outside_the_domain_are_refused():
    with pytest.raises(ParameterError, match="scale=-1"):
        run("_random_normal", scale=-1)
    with pytest.raises(ParameterError, match="rate"):
        run("_sample_poisson", np.float32([1, -1]))
    with pytest.raises(ParameterError, match="does not fit int32"):
        run("_random_randint", low=0, high=2**40)


def test_multinomial():
    chances = np.float32([[0, 0.2, 0, 0.8, 0], [0.5, 0.1, 0.1, 0.1, 0.2]])
    drawn, likelihood = run("sample_multinomial", chances, shape=COUNT, get_prob=True)
    assert_allclose([np.bincount(row, minlength=5) / COUNT for row in drawn], chances, atol=0.015)
    assert set(drawn[0]) == {1, 3}
    assert_allclose(np.exp(likelihood), np.take_along_axis(chances, drawn, 1), 1e-6)


def test_randint_covers_its_range():
    assert set(run("_random_randint", low=-2, high=3, shape=200)[0]) == {-2, -1, 0, 1, 2}


def test_shuffle_moves_whole_rows():
    rows = np.arange(60).reshape(20, 3)
    (shuffled,) = run("shuffle", rows)
    assert (shuffled != rows).any()
    assert_array_equal(shuffled[shuffled[:, 0].argsort()], rows)


def test_zipfian_rows_are_distinct():
    classes, tries = run("_sample_unique_zipfian", range_max=30, shape=(2, 30))
    assert_array_equal(np.sort(classes), [range(30)] * 2)
    assert (tries > 30).all()


REAL, WHOLE = values(2, 3, low=0.1, high=0.9), np.float32([[0, 1, 4], [2, 0, 7]])
P, Q = np.float32([0.3, 0.6]), np.float32([1.5, 2.5])
SIMPLEX = REAL / REAL.sum(1, keepdims=True)
DENSITIES = [
    case("random_pdf_uniform", [REAL, P, Q], stats.uniform.pdf(REAL.T, P, Q - P).T),
    case("random_pdf_normal", [REAL, P, Q], stats.norm.logpdf(REAL.T, P, Q).T, is_log=True),
    case("random_pdf_gamma", [REAL, Q, P], stats.gamma.pdf(REAL.T, Q, scale=1 / P).T),
    case("random_pdf_exponential", [REAL, Q], stats.expon.pdf(REAL.T, scale=1 / Q).T),
    case("random_pdf_poisson", [WHOLE, Q], stats.poisson.pmf(WHOLE.T, Q).T),
    case("random_pdf_negative_binomial", [WHOLE, Q, P], stats.nbinom.pmf(WHOLE.T, Q, P).T),
    case(
        "random_pdf_generalized_negative_binomial", [WHOLE, Q, P], stats.nbinom.pmf(WHOLE.T, 1 / P, 1 / (1 + P * Q)).T
    ),
    case("random_pdf_dirichlet", [SIMPLEX, WHOLE[0] + 1], stats.dirichlet.pdf(SIMPLEX.T[:2], WHOLE[0] + 1)),
]


@pytest.mark.parametrize("row", DENSITIES)
def test_density(row):
    check(row)


@pytest.mark.parametrize("draws", [3000, 70_000])
def test_many_poisson_draws_follow_their_own_rates(draws):
    rates = np.linspace(0, 10, 21)
    sample = nd.random.poisson(nd.array(rates), draws).asnumpy()
    assert (np.abs(sample.mean(1) - rates) <= 6 * np.sqrt(rates / draws)).all()
    assert (np.abs(sample.var(1) - rates) <= 6 * np.sqrt((rates + 2 * rates**2) / draws)).all()
