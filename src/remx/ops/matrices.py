"""Factorizations and solvers, over stacks of matrices. LAPACK gives the values, and the gradients are more tensors."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from remx import core
from remx.core import Buffer, Shape, Spec, Tensor
from remx.core import swap_axes as transposed
from remx.errors import DTypeError, ParameterError, ShapeError
from remx.ops import factorizations
from remx.ops.creation import diagonal_offsets
from remx.ops.indexing import diagonal_matrices


def lapack(
    name: str,
    function: Callable[..., Any],
    inputs: Sequence[Tensor],
    shapes: Sequence[Shape],
    gradient: Callable[..., Any] | None = None,
) -> tuple[Tensor, ...]:
    """Return the results, of `shapes`, of a function of matrices. `gradient` maps ``(*dys, *ys, *inputs)``."""
    dtype = inputs[0].dtype
    if dtype not in (core.float32, core.float64) or any(x.dtype != dtype for x in inputs):
        raise DTypeError(f"the matrices must be all float32 or all float64, not {[str(x.dtype) for x in inputs]}")

    def call(*buffers: Buffer) -> Any:
        try:
            results = function(*buffers)
        except np.linalg.LinAlgError as error:
            raise ParameterError(f"{name}: {error}") from None
        return results if len(shapes) > 1 else [results]

    def rule(dys: Sequence[Tensor | None], ys: Sequence[Tensor], *xs: Tensor) -> Any:
        given = [core.zeros_like(y) if dy is None else dy for dy, y in zip(dys, ys, strict=True)]
        return gradient(*given, *ys, *xs) if gradient else None

    return core.HostCall(name, call, tuple(Spec(shape, dtype) for shape in shapes), rule).apply(*inputs)


def matrix_extents(x: Tensor) -> tuple[int, int]:
    """Return the numbers of rows and columns."""
    if x.ndim < 2:
        raise ShapeError(f"a matrix or a stack of matrices is needed, not shape {x.shape}")
    return x.shape[-2], x.shape[-1]


def side(x: Tensor) -> int:
    """Return the extent of square matrices."""
    rows, columns = matrix_extents(x)
    if rows != columns:
        raise ShapeError(f"the matrices must be square, not of shape {x.shape}")
    return rows


def wide_extents(x: Tensor) -> tuple[int, int]:
    """Return the numbers of rows and columns, of which there must be at least as many."""
    rows, columns = matrix_extents(x)
    if rows > columns:
        raise ShapeError(f"the matrices may not have more rows than columns, but have shape {x.shape}")
    return rows, columns


def triangle(x: Tensor, lower: bool = True, offset: int = 0) -> Tensor:
    """Return `x` with zeros beyond a diagonal."""
    offsets = diagonal_offsets(*matrix_extents(x))
    return core.where(offsets <= offset if lower else offsets >= offset, x, 0)


def identity_like(a: Tensor) -> Tensor:
    """Return identity matrices with the shape and type of `a`."""
    return core.broadcast_to(core.cast(core.equal(diagonal_offsets(side(a), side(a)), 0), a.dtype), a.shape)


def _mirrored(x: Tensor) -> Tensor:
    """The symmetric matrices with the lower triangle of `x`."""
    return core.where(diagonal_offsets(*matrix_extents(x)) <= 0, x, transposed(x))


def _over_gaps(x: Tensor, values: Tensor) -> Tensor:
    """``(x - x.T)[i, j] / (values[j] - values[i])``, and zero where the two values are equal."""
    gaps = values[..., None, :] - values[..., None]
    equal = core.equal(gaps, 0)
    return core.where(equal, 0, (x - transposed(x)) / core.where(equal, 1, gaps))


def solve(a: Tensor, b: Tensor, lower: bool | None = None) -> Tensor:
    """Return the matrices ``x`` for which ``a @ x`` is `b`. With `lower`, only that triangle of `a` counts."""
    if side(a) != matrix_extents(b)[0] or a.shape[:-2] != b.shape[:-2]:
        raise ShapeError(f"right-hand sides of shape {b.shape} do not fit matrices of shape {a.shape}")

    def gradient(dx: Tensor, x: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        db = solve(transposed(a), dx, None if lower is None else not lower)
        da = -(db @ transposed(x))
        return da if lower is None else triangle(da, lower), db

    general = lower is None or side(a) < factorizations.LARGE
    a = triangle(a, lower) if general and lower is not None else a
    evaluate = factorizations.solve if general else partial(factorizations.substitute, lower=bool(lower))
    return lapack("solve", evaluate, [a, b], [b.shape], gradient)[0]


def inverse(a: Tensor) -> Tensor:
    """Return the inverse matrices."""
    side(a)
    return lapack(
        "inverse", factorizations.invert, [a], [a.shape], lambda dy, y, a: -(transposed(y) @ dy @ transposed(y))
    )[0]


def _cofactors(a: Tensor) -> Tensor:
    """The derivative of the determinant. Singular matrices have it too."""

    def gradient(dy: Tensor, y: Tensor, a: Tensor) -> Tensor:
        back = transposed(inverse(a))
        return core.reduce_sum(dy * y, (-2, -1), keepdims=True) * back - y @ transposed(dy) @ back

    return lapack("cofactors", factorizations.cofactors, [a], [a.shape], gradient)[0]


def determinant(a: Tensor) -> Tensor:
    """Return the determinants."""
    side(a)
    return lapack(
        "det", factorizations.determinant, [a], [a.shape[:-2]], lambda dy, y, a: dy[..., None, None] * _cofactors(a)
    )[0]


def log_determinant(a: Tensor) -> tuple[Tensor, ...]:
    """Return the signs of the determinants, and the logarithms of their magnitudes."""

    def gradient(dsign: Tensor, dlog: Tensor, sign: Tensor, log: Tensor, a: Tensor) -> Tensor:
        singular = core.equal(sign, 0)[..., None, None]
        return core.where(
            singular, np.nan, dlog[..., None, None] * transposed(inverse(core.where(singular, identity_like(a), a)))
        )

    side(a)
    return lapack("slogdet", factorizations.log_determinant, [a], [a.shape[:-2]] * 2, gradient)


def cholesky(a: Tensor) -> Tensor:
    """Return the lower triangular factors of symmetric positive definite matrices. The gradient is symmetric."""

    def gradient(dy: Tensor, factor: Tensor, a: Tensor) -> Tensor:
        upper = transposed(factor)
        return 0.5 * solve(upper, transposed(solve(upper, _mirrored(upper @ dy), lower=False)), lower=False)

    side(a)
    return lapack("cholesky", factorizations.cholesky, [a], [a.shape], gradient)[0]


def lq(a: Tensor) -> tuple[Tensor, ...]:
    """Return ``q``, with orthonormal rows, and the lower triangular ``l`` for which ``l @ q`` is `a`."""

    def gradient(dq: Tensor, dlower: Tensor, q: Tensor, lower: Tensor, a: Tensor) -> Tensor:
        upper = transposed(lower)
        return solve(upper, dq + _mirrored(upper @ dlower - dq @ transposed(q)) @ q, lower=False)

    shapes = [a.shape, (*a.shape[:-1], wide_extents(a)[0])]
    return lapack("lq", lambda a: [part.mT for part in factorizations.qr(a.mT)], [a], shapes, gradient)


def _leading_signs(vectors: Buffer) -> Any:
    """For each column, the sign that makes its largest element positive."""
    if not vectors.size:
        return 1
    return np.sign(np.take_along_axis(vectors, np.abs(vectors).argmax(-2, keepdims=True), -2))


def symmetric_eigen(a: Tensor) -> tuple[Tensor, ...]:
    """Return the ascending eigenvalues and the eigenvectors, as columns, of symmetric matrices' lower triangles."""

    def evaluate(a: Buffer) -> tuple[Buffer, Buffer]:
        values, vectors = factorizations.eigh(a)
        return values, vectors * _leading_signs(vectors)

    def gradient(dvalues: Tensor, dvectors: Tensor, values: Tensor, vectors: Tensor, a: Tensor) -> Tensor:
        middle = diagonal_matrices(dvalues) + 0.5 * _over_gaps(transposed(vectors) @ dvectors, values)
        return vectors @ middle @ transposed(vectors)

    return lapack("eigh", evaluate, [a], [(*a.shape[:-2], side(a)), a.shape], gradient)


def singular_value_decomposition(a: Tensor) -> tuple[Tensor, ...]:
    """Return ``u``, the descending ``s`` and ``vt`` for which ``u * s @ vt`` is `a`, which is square or wide."""

    def evaluate(a: Buffer) -> tuple[Buffer, ...]:
        u, values, vt = factorizations.svd(a)
        signs = _leading_signs(u)
        return u * signs, values, (vt.mT * signs).mT

    def gradient(du: Tensor, ds: Tensor, dvt: Tensor, u: Tensor, s: Tensor, vt: Tensor, a: Tensor) -> Tensor:
        overlap, column = vt @ transposed(dvt), s[..., None]
        turns = _over_gaps(transposed(u) @ du, s * s) * s[..., None, :] + column * _over_gaps(overlap, s * s)
        outside = (dvt - transposed(overlap) @ vt) / core.where(core.equal(column, 0), 1, column)
        return u @ ((turns + diagonal_matrices(ds)) @ vt + outside)

    shapes = [(*a.shape[:-1], wide_extents(a)[0]), a.shape[:-1], a.shape]
    return lapack("svd", evaluate, [a], shapes, gradient)
