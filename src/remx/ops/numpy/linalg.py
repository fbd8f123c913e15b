"""The operators behind `mx.np.linalg`."""

from functools import partial
from math import inf, prod
from typing import Any, Literal

import numpy as np

from remx import core
from remx.core import Buffer, Shape, Tensor
from remx.errors import ParameterError, ShapeError
from remx.ops import factorizations, matrices
from remx.ops.numpy.promotion import promoted, real
from remx.ops.numpy.shapes import moveaxis
from remx.ops.products import transposed_if
from remx.ops.reductions import euclidean_norm
from remx.ops.registry import operator

FLATTENED, VECTOR, MATRIX, FROBENIUS, NUCLEAR = range(-2, 3)
"""The kinds of norm."""


def _vector_norm(x: Tensor, order: float, axis: int) -> Tensor:
    sizes = core.absolute(x)
    if order == 2:
        return core.cast(euclidean_norm(x, [axis], keepdims=True), x.dtype)
    if abs(order) == inf:
        return core.reduce("max" if order > 0 else "min", sizes, axis, keepdims=True)
    if order in (0, 1):
        return core.reduce_sum(sizes if order else core.cast(sizes > 0, x.dtype), axis, keepdims=True)
    powers = core.cast(sizes, core.float64) ** order
    return core.cast(core.reduce_sum(powers, axis, keepdims=True) ** (1 / order), x.dtype)


def _matrix_norm(x: Tensor, order: float | None, axes: Shape) -> Tensor:
    """An `order` of None stands for the nuclear norm."""
    extreme: Literal["max", "min"] = "max" if order is not None and order > 0 else "min"
    if order is None or abs(order) == 2:
        stack = moveaxis(x, source=axes, destination=(-2, -1))
        values = matrices.singular_value_decomposition(transposed_if(stack, stack.shape[-2] > stack.shape[-1]))[1]
        return core.expand_dims(core.reduce("sum" if order is None else extreme, values, -1), axes)
    if abs(order) not in (1, inf):
        raise ParameterError(f"matrices have no norm of order {order}")
    summed, compared = axes if abs(order) == 1 else axes[::-1]
    return core.reduce(extreme, core.reduce_sum(core.absolute(x), summed, keepdims=True), compared, keepdims=True)


@operator("_npi_norm")
def norm(x: Tensor, *, ord: float = 2, axis: Shape | None = None, keepdims: bool = False, flag: int = VECTOR) -> Tensor:
    """Return the norm of vectors along one axis or of matrices on two. `flag` marks the kinds that have no `ord`."""
    x, axes = real(x), core.axis_indices(axis, x.ndim)
    if flag == FLATTENED or (flag == FROBENIUS and len(axes) <= 2):
        result = core.cast(euclidean_norm(x, axes, keepdims=True), x.dtype)
    elif len(axes) == 1 and flag < FROBENIUS:
        result = _vector_norm(x, ord, axes[0])
    elif len(axes) == 2:
        result = _matrix_norm(x, None if flag == NUCLEAR else ord, axes)
    else:
        raise ShapeError(f"this norm is not defined over axes {axes} of shape {x.shape}")
    return result if keepdims else core.squeeze(result, axes)


@operator("_npi_svd", outputs=lambda p: 3)
def svd(A: Tensor) -> tuple[Tensor, ...]:
    """Return the reduced ``u``, ``s`` and ``vt`` for which ``u @ diag(s) @ vt`` is `A`."""
    rows, columns = matrices.matrix_extents(A)
    u, s, vt = matrices.singular_value_decomposition(transposed_if(real(A), rows > columns))
    return (core.swap_axes(vt), s, core.swap_axes(u)) if rows > columns else (u, s, vt)


@operator("_npi_cholesky", same_shape=True)
def cholesky(A: Tensor, *, lower: bool = True) -> Tensor:
    """Return the Cholesky factor of a symmetric positive definite matrix."""
    return transposed_if(matrices.cholesky(real(A)), not lower)


@operator("_npi_inv", same_shape=True)
def inv(A: Tensor) -> Tensor:
    """Return the inverse."""
    return matrices.inverse(real(A))


@operator("_npi_det")
def det(A: Tensor) -> Tensor:
    """Return the determinant."""
    return matrices.determinant(real(A))


@operator("_npi_slogdet", outputs=lambda p: 2)
def slogdet(A: Tensor) -> tuple[Tensor, ...]:
    """Return the sign of the determinant and the logarithm of its magnitude."""
    return matrices.log_determinant(real(A))


@operator("_npi_solve")
def solve(A: Tensor, B: Tensor) -> Tensor:
    """Solve ``A @ x = B``. With one axis fewer than `A`, `B` holds vectors."""
    a, b = promoted(real(A), B)
    return matrices.solve(a, b[..., None])[..., 0] if b.ndim == a.ndim - 1 else matrices.solve(a, b)


@operator("_npi_tensorinv")
def tensorinv(a: Tensor, *, ind: int = 2) -> Tensor:
    """Return the inverse under a `tensordot` over `ind` axes."""
    if ind < 1:
        raise ParameterError(f"ind must be positive, not {ind}")
    leading, trailing = a.shape[:ind], a.shape[ind:]
    return core.reshape(inv(core.reshape(a, (prod(leading), prod(trailing)))), (*trailing, *leading))


@operator("_npi_tensorsolve")
def tensorsolve(a: Tensor, b: Tensor, *, a_axes: Shape = ()) -> Tensor:
    """Find the ``x`` whose `tensordot` with `a`, after `a_axes` are moved to its end, is `b`."""
    order = list(range(a.ndim))
    for axis in a_axes:
        order.append(order.pop(order.index(core.axis_index(axis, a.ndim))))
    a = core.transpose(a, order)
    unknown = a.shape[b.ndim - a.ndim :]
    return core.reshape(solve(core.reshape(a, (prod(unknown),) * 2), core.reshape(b, (b.size,))), unknown)


@operator("_npi_pinv")
def pinv(A: Tensor, rcond: Tensor, *, hermitian: bool = False) -> Tensor:
    """Return the pseudo-inverse. Singular values up to `rcond` times the largest count as zero."""

    def gradient(dy: Tensor, y: Tensor, a: Tensor, cutoff: Tensor) -> Tensor:
        back, dback = core.swap_axes(y), core.swap_axes(dy)
        return (dback - a @ y @ dback) @ y @ back + back @ y @ (dback - dback @ y @ a) - back @ dy @ back

    a, (rows, columns) = real(A), matrices.matrix_extents(A)
    inputs, shape = [a, core.cast(rcond, a.dtype)], (*a.shape[:-2], columns, rows)
    return matrices.lapack(
        "pinv", partial(factorizations.pseudo_inverse, hermitian=hermitian), inputs, [shape], gradient
    )[0]


@operator("_npi_pinv_scalar_rcond")
def pinv_by_number(A: Tensor, *, rcond: float = 1e-15, hermitian: bool = False) -> Tensor:
    """Return the pseudo-inverse. Singular values up to `rcond` times the largest count as zero."""
    return pinv(A, core.constant(rcond), hermitian=hermitian)


@operator("_npi_eigh", outputs=lambda p: 2)
def eigh(A: Tensor, *, UPLO: Literal["L", "U"] = "L") -> tuple[Tensor, ...]:
    """Return the ascending eigenvalues and the eigenvectors of the symmetric matrix with one triangle of `A`."""
    return matrices.symmetric_eigen(transposed_if(real(A), UPLO == "U"))


@operator("_npi_eigvalsh")
def eigvalsh(A: Tensor, *, UPLO: Literal["L", "U"] = "L") -> Tensor:
    """Return the ascending eigenvalues of the symmetric matrix with one triangle of `A`."""
    return eigh(A, UPLO=UPLO)[0]


def _real_eigensystem(a: Buffer) -> Any:
    values, vectors = np.linalg.eig(a)
    if (abs(values.imag) > np.finfo(a.dtype).eps ** 0.5 * abs(values).max(-1, keepdims=True, initial=0)).any():
        raise np.linalg.LinAlgError("the eigenvalues are complex, which arrays cannot hold")
    return values.real, vectors.real


@operator("_npi_eig", outputs=lambda p: 2)
def eig(A: Tensor) -> tuple[Tensor, ...]:
    """Return the eigenvalues, which must be real, and the eigenvectors. No gradient passes."""
    return matrices.lapack("eig", _real_eigensystem, [real(A)], [(*A.shape[:-2], matrices.side(A)), A.shape])


@operator("_npi_eigvals")
def eigvals(A: Tensor) -> Tensor:
    """Return the eigenvalues, which must be real. No gradient passes."""
    return eig(A)[0]
