import numpy as np
import pytest
from kernel_harness import guarded
from numpy.testing import assert_allclose

import remx as mx
from remx import nd
from remx.backends.cpu.kernels.substitution import substitute
from remx.errors import ParameterError
from remx.ops import factorizations

SHAPES = [(3, 5, 5), (2, 71, 71), (301, 1, 1), (3, 91, 4, 4), (131, 8, 8)]


def matrices(shape, dtype):
    """Well conditioned, but in need of pivoting."""
    random = np.random.default_rng(0)
    scales = random.choice([-1.5, 1], shape[:-1])[..., None]
    return (np.linalg.qr(random.standard_normal(shape))[0] * scales).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_method_agrees_with_numpy(shape, dtype):
    a, close = matrices(shape, dtype), dict.fromkeys(["rtol", "atol"], 200 * np.finfo(dtype).eps)
    assert_allclose(factorizations.solve(a, a.mT[..., :3]), np.linalg.solve(a, a.mT[..., :3]), **close)
    assert_allclose(factorizations.invert(a), np.linalg.inv(a), **close)
    assert_allclose(factorizations.determinant(a), np.linalg.det(a), **close)
    assert_allclose(factorizations.log_determinant(a), np.linalg.slogdet(a), **close)
    assert_allclose(factorizations.cofactors(a) / np.linalg.det(a)[..., None, None], np.linalg.inv(a).mT, **close)
    assert_allclose(factorizations.cholesky(np.tril(a @ a.mT)), np.linalg.cholesky(a @ a.mT), **close)


@pytest.mark.parametrize("shape", SHAPES[1::2])
@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("transpose", [True, False])
def test_a_triangular_solver_reads_one_triangle(shape, lower, transpose):
    keep, b = np.tril if lower else np.triu, matrices(shape, "float32")
    a = keep(b + 4 * np.eye(shape[-1]))
    given = nd.array(np.where(keep(np.ones(shape)), a, np.nan))
    x = nd.linalg.trsm(given, nd.array(b), lower=lower, transpose=transpose).asnumpy()
    assert_allclose((a.mT if transpose else a) @ x, b, atol=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
def test_one_singular_matrix_among_others(shape):
    a = np.broadcast_to(np.eye(shape[-1], dtype=np.float32), shape).copy()
    a[-1, ..., 0, 0] = 0
    for refusing in (nd.linalg.inverse, nd.linalg.potrf, lambda a: nd.linalg.trsm(a, a)):
        with pytest.raises(ParameterError, match=r"Singular|positive definite"):
            refusing(nd.array(a))
    assert_allclose(nd.linalg.det(nd.array(a)).asnumpy(), a[..., 0, 0])
    assert_allclose(nd.linalg.slogdet(nd.array(a))[0].asnumpy(), a[..., 0, 0])
    with np.errstate(divide="ignore"):
        assert_allclose(factorizations.cofactors(a)[..., 0, 0], 1, atol=1e-5)


@pytest.mark.parametrize("limit", ["amx", "avx2"])
@pytest.mark.parametrize("lower", [True, False])
def test_substitution_stays_inside_its_matrices(lower, limit, monkeypatch):
    monkeypatch.setenv("REMX_MAX_ISA", limit)
    a, b = matrices((2, 35, 35), "float32") + 4 * np.eye(35, dtype="float32"), matrices((2, 67, 67), "float32")[:, :35]
    for in_front in (False, True):
        substitute(guarded(a, in_front), x := guarded(b, in_front), lower, False, 2)
        assert_allclose((np.tril if lower else np.triu)(a) @ x, b, atol=1e-5)


@pytest.mark.parametrize("name", ["eigh", "qr", "svd"])
@pytest.mark.parametrize("shape", [(40, 40), (2, 1, 70, 70)])
def test_large_decompositions_agree_with_numpy(name, shape):
    a = np.random.default_rng(0).standard_normal(shape)[..., : None if name == "eigh" else -3]
    expected = np.linalg.svd(a, full_matrices=False) if name == "svd" else getattr(np.linalg, name)(a)
    for got, wanted in zip(getattr(factorizations, name)(a), expected, strict=True):
        assert_allclose(got if name == "qr" else abs(got), wanted if name == "qr" else abs(wanted), atol=1e-9)


@pytest.mark.parametrize("cutoff", [1e-12, 0.5])
@pytest.mark.parametrize("repeats", [1, 2])
def test_pseudo_inverses_find_the_rank(repeats, cutoff):
    a = np.random.default_rng(0).integers(-9, 9, (2, 40, 130)).repeat(repeats, 1).astype(np.float32)
    assert_allclose(factorizations.pseudo_inverse(a, np.float32(cutoff), False), np.linalg.pinv(a, cutoff), atol=1e-6)


@pytest.mark.parametrize("side", [3, 40])
def test_singular_values_of_infinity_are_refused(side):
    a = matrices((side, side), "float32")
    a[0, 0] = np.inf
    for function in (mx.np.linalg.svd, mx.np.linalg.pinv):
        with pytest.raises(ParameterError, match="finite"):
            function(mx.np.array(a))
    with np.errstate(all="ignore"), pytest.raises(np.linalg.LinAlgError, match="finite"):
        factorizations.cofactors(a)
