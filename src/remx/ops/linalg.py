"""The classic linear algebra operators, named after BLAS and LAPACK. Each works on the last two axes."""

from collections.abc import Callable
from math import isqrt
from typing import Any, TypeVar

import numpy as np

from remx import core
from remx.core import Tensor
from remx.errors import ShapeError
from remx.ops import matrices
from remx.ops.conventions import at_least_1d, check_same_shape, first_of_several
from remx.ops.indexing import diagonal, diagonal_matrices
from remx.ops.products import transposed_if
from remx.ops.registry import operator

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _linalg(name: str, outputs: int = 1, **facts: Any) -> Callable[[_Function], _Function]:
    return operator(f"_linalg_{name}", f"linalg_{name}", outputs=lambda p: outputs, **facts)


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


@_linalg("gemm2")
def gemm2(
    A: Tensor, B: Tensor, *, transpose_a: bool = False, transpose_b: bool = False, alpha: float = 1, axis: int = -2
) -> Tensor:
    """Return ``alpha * A @ B``, with either transposed first. The matrices' rows lie along `axis`."""
    a, b = core.move_axis(A, axis, -2), core.move_axis(B, axis, -2)
    if a.shape[:-2] != b.shape[:-2]:
        raise ShapeError(f"{A.shape} and {B.shape} must be equally shaped stacks of matrices")
    return core.move_axis(_scaled(transposed_if(a, transpose_a) @ transposed_if(b, transpose_b), alpha), -2, axis)


@_linalg("gemm")
def gemm(
    A: Tensor,
    B: Tensor,
    C: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1,
    beta: float = 1,
    axis: int = -2,
) -> Tensor:
    """Return ``alpha * A @ B + beta * C``, with the product as in `gemm2`."""
    product = gemm2(A, B, transpose_a=transpose_a, transpose_b=transpose_b, alpha=alpha, axis=axis)
    check_same_shape(product, C)
    return product + _scaled(C, beta) if beta else product


@_linalg("syrk")
def syrk(A: Tensor, *, transpose: bool = False, alpha: float = 1) -> Tensor:
    """Return ``alpha * A @ A.T``, or ``alpha * A.T @ A`` if `transpose`."""
    return gemm2(A, A, transpose_a=transpose, transpose_b=not transpose, alpha=alpha)


@_linalg("trmm")
def trmm(
    A: Tensor, B: Tensor, *, transpose: bool = False, rightside: bool = False, lower: bool = True, alpha: float = 1
) -> Tensor:
    """Return ``alpha * T @ B``, or ``alpha * B @ T`` if `rightside`, for a triangle ``T`` of `A` or its transpose."""
    matrices.side(A)
    factor = transposed_if(matrices.triangle(A, lower), transpose)
    return gemm2(B, factor, alpha=alpha) if rightside else gemm2(factor, B, alpha=alpha)


@_linalg("trsm")
def trsm(
    A: Tensor, B: Tensor, *, transpose: bool = False, rightside: bool = False, lower: bool = True, alpha: float = 1
) -> Tensor:
    """Solve ``T @ X = alpha * B``, or ``X @ T = alpha * B`` if `rightside`, with ``T`` as in `trmm`."""
    factor = transposed_if(A, transpose != rightside)
    solution = matrices.solve(factor, transposed_if(B, rightside), lower == (transpose == rightside))
    return _scaled(transposed_if(solution, rightside), alpha)


@_linalg("potrf", same_shape=True)
def potrf(A: Tensor, *, lower: bool = True) -> Tensor:
    """Return the lower or upper Cholesky factor of a symmetric positive definite matrix."""
    return transposed_if(matrices.cholesky(transposed_if(A, not lower)), not lower)


@_linalg("potri", same_shape=True)
def potri(A: Tensor, *, lower: bool = True) -> Tensor:
    """Return the inverse of the matrix whose Cholesky factor is `A`."""
    return syrk(matrices.solve(A, matrices.identity_like(A), lower), transpose=lower)


@_linalg("gelqf", 2)
def gelqf(A: Tensor) -> tuple[Tensor, ...]:
    """Return ``Q``, with orthonormal rows, and the lower triangular ``L`` for which ``L @ Q`` is `A`."""
    return matrices.lq(A)


@_linalg("syevd", 2)
def syevd(A: Tensor) -> list[Tensor]:
    """Return the eigenvectors, as rows, and the ascending eigenvalues of a symmetric matrix."""
    values, vectors = matrices.symmetric_eigen(A)
    return [core.swap_axes(vectors), values]


@_linalg("inverse", same_shape=True)
def inverse(A: Tensor) -> Tensor:
    """Return the inverse."""
    return matrices.inverse(A)


@operator("_linalg_det", "linalg_det", outputs=first_of_several)
def det(A: Tensor) -> Tensor:
    """Return the determinant."""
    return matrices.determinant(A)


@_linalg("slogdet", 2)
def slogdet(A: Tensor) -> tuple[Tensor, ...]:
    """Return the sign of the determinant and the logarithm of its magnitude."""
    return matrices.log_determinant(A)


@_linalg("sumlogdiag")
def sumlogdiag(A: Tensor) -> Tensor:
    """Return the sum of the logarithms of the diagonal."""
    return at_least_1d(core.reduce_sum(core.log(extractdiag(A)), -1))


@_linalg("extractdiag")
def extractdiag(A: Tensor, *, offset: int = 0) -> Tensor:
    """Return the diagonal that lies `offset` above the main one."""
    matrices.side(A)
    return diagonal(A, offset)


@_linalg("makediag")
def makediag(A: Tensor, *, offset: int = 0) -> Tensor:
    """Return the square matrix that is zero but for the vector `A` on a diagonal."""
    return diagonal_matrices(A, offset)


def _triangle_positions(side: int, offset: int, lower: bool) -> list[Tensor]:
    listing = np.tril_indices if offset < 0 or (lower and not offset) else np.triu_indices
    return [core.constant(positions, core.int64) for positions in listing(side, offset)]


@_linalg("extracttrian")
def extracttrian(A: Tensor, *, offset: int = 0, lower: bool = True) -> Tensor:
    """Return a triangle, row by row: the outer one from the diagonal at `offset` or, for 0, the one `lower` says."""
    return core.gather(A, _triangle_positions(matrices.side(A), offset, lower), -2)


@_linalg("maketrian")
def maketrian(A: Tensor, *, offset: int = 0, lower: bool = True) -> Tensor:
    """Return the triangular matrix from which `extracttrian` would give `A`."""
    count = A.shape[core.axis_index(-1, A.ndim)]
    rows = isqrt(2 * count)
    if rows * (rows + 1) != 2 * count:
        raise ShapeError(f"{count} elements do not fill a triangle")
    side = rows + abs(offset)
    zeros = core.full((*A.shape[:-1], side, side), 0, A.dtype)
    return core.scatter(zeros, _triangle_positions(side, offset, lower), A, -2)
