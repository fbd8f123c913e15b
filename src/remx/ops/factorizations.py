"""The values of solvers and factorizations, on NumPy stacks of matrices, each by the method that suits its size.

NumPy takes a whole stack in one call, but only as general matrices of float64. So a large matrix is factorized by
LAPACK in its own type, and substitution, like many tiny matrices, goes to a kernel.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib import import_module
from math import prod
from typing import Any

import numpy as np

from remx import core
from remx.compiler import Options
from remx.compiler.program import uses_kernel
from remx.core import Buffer, blas

LARGE = 32
_TINY, _MANY = 8, 128
_WELL_CONDITIONED, _SURELY_FULL_RANK = 1e5, 1e-3
_PREFIXES = {core.float32: "s", core.float64: "d"}
_UNSHARED = range(64, 600)
"""Rows for which a factorization would gain little by waking more threads, which then spin beside remx's own."""


def _threads_for(a: Buffer) -> AbstractContextManager[None]:
    return blas.one_thread() if max(a.shape[-2:]) in _UNSHARED else nullcontext()


def _call(name: str, a: Buffer, **options: Any) -> Any:
    """Call a routine of LAPACK on a matrix, which it sees transposed."""
    routine = getattr(import_module("scipy.linalg.lapack"), _PREFIXES[a.dtype] + name)  # slow to import
    with _threads_for(a):
        return routine(a.T, **options)


def _decompose(name: str, a: Buffer, options: Mapping[str, Any], large: Mapping[str, Any]) -> Any:
    """Call a function that NumPy and SciPy both have, with the `options` of the one, or those for `large` matrices."""
    if min(a.shape[-2:]) < LARGE or not a.size or not np.isfinite(a).all():
        return getattr(np.linalg, name)(a, **options)
    function = getattr(import_module("scipy.linalg"), name)
    with _threads_for(a):
        results = [function(matrix, check_finite=False, **large) for matrix in a.reshape(-1, *a.shape[-2:])]
    return [np.stack(parts).reshape(*a.shape[:-2], *parts[0].shape) for parts in zip(*results, strict=True)]


def eigh(a: Buffer) -> Any:
    """Return the eigenvalues and the eigenvectors of symmetric matrices, given by their lower triangles."""
    return _decompose("eigh", a, {}, {"driver": "evd"})


def qr(a: Buffer) -> Any:
    """Return the factors with orthonormal columns, and the upper triangular ones."""
    return _decompose("qr", a, {}, {"mode": "economic"})


def _finite(a: Buffer) -> Buffer:
    """Given an infinity, LAPACK may look for singular values for ever."""
    if not np.isfinite(a).all():
        raise np.linalg.LinAlgError("the matrices must be finite")
    return a


def svd(a: Buffer) -> Any:
    """Return the reduced singular value decompositions."""
    return _decompose("svd", _finite(a), {"full_matrices": False}, {"full_matrices": False})


def pseudo_inverse(a: Buffer, cutoff: Buffer, hermitian: bool) -> Any:
    """Return the pseudo-inverses. Where the rank may be in doubt, it is judged in float64."""
    if a.dtype == core.float32 and min(a.shape[-2:]) >= LARGE and not hermitian:
        u, values, vt = svd(a)
        if (values[..., -1] > np.maximum(cutoff, _SURELY_FULL_RANK) * values[..., 0]).all():
            return blas.multiply(vt.mT / values[..., None, :], u.mT)
    with _threads_for(a):
        return np.linalg.pinv(a if hermitian else _finite(a), cutoff, hermitian)


def _are_many_and_tiny(a: Buffer, sides: int = 0) -> bool:
    return a.ndim > 2 and a.size > 0 and max(a.shape[-1], sides) <= _TINY and uses_kernel(prod(a.shape[:-2]) >= _MANY)


def _by_kernel(name: str, *stacks: Buffer) -> Any:
    return getattr(import_module("remx.backends.cpu.kernels.elimination"), name)(*stacks, _TINY, Options().team_size)


def _refuse_zeros(pivots: Buffer) -> None:
    if not pivots.all():
        raise np.linalg.LinAlgError("Singular matrix")


def _substitute(a: Buffer, x: Buffer, lower: bool, unit: bool = False) -> None:
    if not uses_kernel(True):
        triangle = (np.tril if lower else np.triu)(a)
        x[...] = np.linalg.solve(np.where(np.eye(a.shape[-1], dtype=bool) & unit, 1, triangle), x)
    elif x.size:
        import_module("remx.backends.cpu.kernels.substitution").substitute(a, x, lower, unit, Options().team_size)


def _solve_large(a: Buffer, b: Buffer) -> tuple[Buffer, Buffer]:
    """Return the solutions, and along a first axis the factors of the determinants."""
    x, factors = np.empty(b.shape, b.dtype), np.empty((a.shape[-1], *a.shape[:-2]))
    for index in np.ndindex(a.shape[:-2]):
        triangles, exchanges, _ = _call("getrf", a[index].T)
        factors[:, *index] = np.where(exchanges == np.arange(len(exchanges)), 1, -1) * triangles.diagonal()
        if x.size and factors[:, *index].all():
            order = list(range(len(exchanges)))
            for row, other in enumerate(exchanges.tolist()):
                order[row], order[other] = order[other], order[row]
            x[index] = b[index][order]
            _substitute(triangles, x[index], lower=True, unit=True)
            _substitute(triangles, x[index], lower=False)
    return x, factors


def _eliminate(a: Buffer, b: Buffer) -> Any:
    """Do as `_solve_large` does, at any size; or return None where NumPy is as quick."""
    if a.shape[-1] >= LARGE:
        return _solve_large(a, b)
    return _by_kernel("eliminate", a, b) if _are_many_and_tiny(a, b.shape[-1]) else None


def solve(a: Buffer, b: Buffer) -> Any:
    """Return the matrices ``x`` for which ``a @ x`` is `b`."""
    if (found := _eliminate(a, b)) is None:
        return np.linalg.solve(a, b)
    _refuse_zeros(found[1])
    return found[0]


def substitute(a: Buffer, b: Buffer, lower: bool) -> Buffer:
    """Do as `solve` does with one triangle of large matrices."""
    _refuse_zeros(a.diagonal(0, -2, -1))
    _substitute(a, x := b.copy(), lower)
    return x


def _identities(a: Buffer) -> Buffer:
    return np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape)


def invert(a: Buffer) -> Any:
    """Return the inverses."""
    if a.shape[-1] < LARGE and not _are_many_and_tiny(a):
        return np.linalg.inv(a)
    return solve(a, _identities(a))


def _determinant_factors(a: Buffer) -> Any:
    found = _eliminate(a.mT if a.shape[-1] >= LARGE else a, a[..., :0])  # LAPACK wants columns
    return None if found is None else found[1]


def _sign_and_logarithm(factors: Buffer) -> tuple[Buffer, Buffer]:
    return np.sign(factors).prod(0) + 0, np.log(abs(factors)).sum(0)


def _product(factors: Buffer) -> Any:
    signs, logarithms = _sign_and_logarithm(factors)  # a plain product could overflow on the way
    return signs * np.exp(logarithms)


def log_determinant(a: Buffer) -> Any:
    """Return the signs of the determinants, and the logarithms of their magnitudes."""
    return np.linalg.slogdet(a) if (factors := _determinant_factors(a)) is None else _sign_and_logarithm(factors)


def determinant(a: Buffer) -> Any:
    """Return the determinants."""
    if (factors := _determinant_factors(a)) is None:
        return np.linalg.det(a)
    return _product(factors)


def _determinants_and_inverses(a: Buffer) -> tuple[Buffer, Buffer]:
    if a.shape[-1] < LARGE:
        return determinant(a), invert(a)
    inverses, factors = _solve_large(a, _identities(a))
    _refuse_zeros(factors)
    return _product(factors).astype(a.dtype), inverses


def cofactors(a: Buffer) -> Any:
    """Return the derivatives of the determinants. Singular values give them where there is no reliable inverse."""
    with suppress(np.linalg.LinAlgError):
        determinants, inverses = _determinants_and_inverses(a)
        condition = abs(a).sum(-1).max(-1, initial=0) * abs(inverses).sum(-1).max(-1, initial=0)
        if ((condition < _WELL_CONDITIONED) & np.isfinite(determinants) & (determinants != 0)).all():
            return determinants[..., None, None] * inverses.mT
    u, values, vt = np.linalg.svd(_finite(a))
    others = np.where(np.eye(a.shape[-1], dtype=bool), 1, values[..., None, :]).prod(-1)
    return np.linalg.det(u @ vt)[..., None, None] * (u * others[..., None, :]) @ vt


def cholesky(a: Buffer) -> Any:
    """Return the lower triangular factors of symmetric positive definite matrices."""
    if _are_many_and_tiny(a):
        factors = _by_kernel("cholesky", a)
        if (factors[..., -1, -1] > 0).all():  # a failure spoils all that follows it
            return factors
    elif a.shape[-1] >= LARGE:
        factors = a.copy()
        if not any(_call("potrf", factors[index], overwrite_a=True)[1] for index in np.ndindex(a.shape[:-2])):
            return factors
    return np.linalg.cholesky(a)  # which also reports the failures
