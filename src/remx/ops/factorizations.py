"""The values of solvers and factorizations, on NumPy stacks of matrices, each by the method that suits its size.

NumPy takes a whole stack in one call, but only as general matrices of float64. So a large matrix gets a call of its own
to LAPACK's routine for its kind and type, and many tiny ones go to a kernel.
"""

from contextlib import suppress
from importlib import import_module
from math import prod
from typing import Any

import numpy as np

from remx import core
from remx.compiler import Options
from remx.compiler.program import uses_kernel
from remx.core import Buffer

LARGE = 32
_TINY, _MANY = 8, 128
_WELL_CONDITIONED = 1e5


def _routine(name: str, a: Buffer) -> Any:
    library = import_module("scipy.linalg.blas" if name == "trsm" else "scipy.linalg.lapack")  # slow to import
    return getattr(library, ("s" if a.dtype == core.float32 else "d") + name)


def _are_many_and_tiny(a: Buffer, sides: int = 0) -> bool:
    return a.size > 0 and max(a.shape[-1], sides) <= _TINY and uses_kernel(prod(a.shape[:-2]) >= _MANY)


def _by_kernel(name: str, *stacks: Buffer) -> Any:
    return getattr(import_module("remx.backends.cpu.kernels.elimination"), name)(*stacks, _TINY, Options().team_size)


def _refuse_zeros(pivots: Buffer) -> None:
    if not pivots.all():
        raise np.linalg.LinAlgError("Singular matrix")


def solve(a: Buffer, b: Buffer) -> Any:
    """Return the matrices ``x`` for which ``a @ x`` is `b`."""
    if not _are_many_and_tiny(a, b.shape[-1]):
        return np.linalg.solve(a, b)
    x, pivots = _by_kernel("eliminate", a, b)
    _refuse_zeros(pivots)
    return x


def substitute(a: Buffer, b: Buffer, lower: bool) -> Buffer:
    """Do as `solve` does with one triangle of large matrices."""
    _refuse_zeros(a.diagonal(0, -2, -1))
    x = b.copy()
    for index in np.ndindex(a.shape[:-2]) if x.size else ():  # BLAS sees each matrix transposed
        _routine("trsm", a)(1, a[index].T, x[index].T, side=1, lower=not lower, overwrite_b=True)
    return x


def invert(a: Buffer) -> Any:
    """Return the inverses."""
    if not _are_many_and_tiny(a):
        return np.linalg.inv(a)
    return solve(a, np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape))


def _invert_large(a: Buffer) -> Buffer:
    inverses = np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape).copy()
    for index in np.ndindex(a.shape[:-2]):
        _refuse_zeros(_routine("gesv", a)(a[index].T, inverses[index].T, overwrite_b=True)[0].diagonal())
    return inverses


def _determinant_factors(a: Buffer) -> Any:
    """Along a first axis, numbers whose product is the determinant; or None where NumPy is as quick."""
    if _are_many_and_tiny(a):
        return _by_kernel("eliminate", a, a[..., :0])[1]
    if a.shape[-1] < LARGE:
        return None
    factors = np.empty((a.shape[-1], *a.shape[:-2]))
    for index in np.ndindex(a.shape[:-2]):
        triangles, rows, _ = _routine("getrf", a)(a[index].T)
        factors[:, *index] = np.where(rows == np.arange(len(rows)), 1, -1) * triangles.diagonal()
    return factors


def _sign_and_logarithm(factors: Buffer) -> tuple[Buffer, Buffer]:
    return np.sign(factors).prod(0) + 0, np.log(abs(factors)).sum(0)


def log_determinant(a: Buffer) -> Any:
    """Return the signs of the determinants, and the logarithms of their magnitudes."""
    return np.linalg.slogdet(a) if (factors := _determinant_factors(a)) is None else _sign_and_logarithm(factors)


def determinant(a: Buffer) -> Any:
    """Return the determinants."""
    if (factors := _determinant_factors(a)) is None:
        return np.linalg.det(a)
    signs, logarithms = _sign_and_logarithm(factors)  # a product could overflow on the way
    return signs * np.exp(logarithms)


def cofactors(a: Buffer) -> Any:
    """Return the derivatives of the determinants. Singular values give them where there is no reliable inverse."""
    with suppress(np.linalg.LinAlgError):
        inverse = invert(a) if a.shape[-1] < LARGE else _invert_large(a)
        if (abs(a).sum(-1).max(-1, initial=0) * abs(inverse).sum(-1).max(-1, initial=0) < _WELL_CONDITIONED).all():
            if np.isfinite(result := determinant(a)[..., None, None] * inverse.mT).all() and result.any((-2, -1)).all():
                return result
    u, values, vt = np.linalg.svd(a)
    others = np.where(np.eye(a.shape[-1], dtype=bool), 1, values[..., None, :]).prod(-1)
    return np.linalg.det(u @ vt)[..., None, None] * (u * others[..., None, :]) @ vt


def cholesky(a: Buffer) -> Any:
    """Return the lower triangular factors of symmetric positive definite matrices."""
    if _are_many_and_tiny(a):
        factors = _by_kernel("cholesky", a)
        if (factors[..., -1, -1] > 0).all():  # a failure spoils all that follows it
            return factors
    elif a.shape[-1] >= LARGE:
        factors, potrf = a.copy(), _routine("potrf", a)
        if not any(potrf(factors[index].T, overwrite_a=True)[1] for index in np.ndindex(a.shape[:-2])):
            return factors
    return np.linalg.cholesky(a)  # which also reports the failures
