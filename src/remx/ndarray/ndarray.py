"""The public array class."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any, ClassVar, Self, cast

import numpy as np

from remx import core, util
from remx.context import Context, or_cpu, resolve
from remx.core import Buffer, Shape
from remx.errors import DTypeError, ParameterError, ShapeError
from remx.forwarding import forward_to
from remx.frontend import Frontend, Operand
from remx.ndarray import gradients, indexing, signs
from remx.ndarray.base import Array
from remx.ndarray.calls import function_for
from remx.ndarray.dispatch import apply, output_shape
from remx.ndarray.tape import Leaf

_STORAGE_TYPE_STR_TO_ID = {"undefined": -1, "default": 0, "row_sparse": 1, "csr": 2}
py_slice = slice


class NDArray(Array, Operand):
    """An array of numbers on a device. Make one with `array`, `zeros` or their like."""

    __slots__ = ()
    writable: ClassVar[bool] = True

    @property
    def shape(self) -> Shape:
        """The extent of each axis."""
        return self._buffer.shape  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._buffer.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._buffer.size

    @property
    def dtype(self) -> Any:
        """The element type, as a NumPy class such as ``numpy.float32``."""
        return self._buffer.dtype.type

    @property
    def __numpy_dtype__(self) -> core.DType:
        """For ``numpy.dtype(array)``, which no longer takes a class from `dtype`."""
        return core.as_dtype(self._buffer.dtype)

    @property
    def context(self) -> Context:
        """The device."""
        return self._context

    ctx = context

    @property
    def T(self) -> Self:
        """A copy with the axes reversed."""
        return self if self.ndim < 2 else self.transpose()

    def __len__(self) -> int:
        return len(self._buffer)

    def __repr__(self) -> str:
        return f"\n{self.asnumpy()}\n<{type(self).__name__} {'x'.join(map(str, self.shape))} @{self._context}>"

    # Values

    def asnumpy(self) -> Buffer:
        """Return a copy as a NumPy array."""
        return self._read().copy()

    def asscalar(self) -> Any:
        """Return the only element, as a NumPy number."""
        if self._buffer.size != 1:
            raise ShapeError(f"only an array of one element is a scalar, not one of shape {self.shape}")
        return self.asnumpy().flat[0]

    def wait_to_read(self) -> None:
        """Finish computing the values, and raise the error if that fails."""
        self._read()

    def __bool__(self) -> bool:
        if self._buffer.size > 1:
            raise ShapeError(f"an array of shape {self.shape} is neither true nor false; reduce it to one element")
        return self._buffer.size == 1 and bool(self.asscalar())

    def __float__(self) -> float:
        return float(self.asscalar())

    def __int__(self) -> int:
        return int(self.asscalar())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Buffer:
        return np.asarray(self._export(), dtype, copy=False) if copy is False else np.asarray(self.asnumpy(), dtype)

    def _export(self) -> Buffer:
        """Return the memory itself, for another library to read and write whenever it likes."""
        buffer = self._write()
        self._own_storage().exported = True
        return buffer

    def __dlpack__(self, **options: Any) -> Any:
        return self._export().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._buffer.__dlpack_device__()

    def to_dlpack_for_write(self) -> Any:
        """Return a DLPack capsule on this array's memory."""
        return self.__dlpack__()

    to_dlpack_for_read = to_dlpack_for_write

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (type(self), self.asnumpy(), self._context)

    def __copy__(self) -> Self:
        return type(self)(self.asnumpy(), self._context)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Finish loading a pickle that MXNet wrote."""
        from remx.formats.arrays import read_pickled_array

        self._buffer = adoptable(cast("Buffer | None", read_pickled_array(state["handle"])))

    # Copies

    def copy(self) -> Self:
        """Return a copy on the same device."""
        return indexing.copied(self)

    def copyto(self, other: NDArray | Context) -> Any:
        """Copy the values into an array of the same shape, or to a device, and return the copy."""
        if isinstance(other, Context):
            context, result = resolve(other), self.copy()
            result._context = context
            return result
        if not isinstance(other, NDArray):
            raise DTypeError(f"copyto: the target must be an array or a device, not {type(other).__name__}")
        if other.shape != self.shape:
            raise ShapeError(f"copyto: an array of shape {self.shape} does not fit one of shape {other.shape}")
        if other is not self:
            other[slice(None) if other.ndim else ...] = self
        return other

    def _sync_copyfrom(self, source_array: Any) -> None:
        """Overwrite all values. Old data loaders call this with NumPy arrays."""
        self[slice(None) if self.ndim else ...] = source_array

    def as_in_context(self, context: Context) -> Self:
        """Return this array if it is on `context`, or else a copy there."""
        return self if self._context == context else self.copyto(context)

    def astype(self, dtype: Any, copy: bool = True) -> Self:
        """Return a copy with another element type. Without `copy`, an array that has the type is returned itself."""
        dtype = core.float32 if dtype is None else core.as_dtype(dtype)
        if dtype == self._buffer.dtype:
            return self.copy() if copy else self
        return apply(core.cast, [self], dtype, kind=type(self))[0]

    def tostype(self, stype: str) -> Any:
        """Return a copy with the storage type "default", "csr" or "row_sparse"."""
        return self.copy() if stype == self.stype else frontend.functions["cast_storage"](self, stype=stype)

    # Views

    def reshape(self, *shape: Any, **kwargs: Any) -> Self:
        """Return a view with another shape, given as for the operator `reshape` or as separate extents."""
        if len(shape) == 1 and isinstance(shape[0], tuple | list):
            shape = tuple(shape[0])
        elif not shape:
            if "shape" not in kwargs:
                raise ParameterError("reshape: a shape is required")
            shape = kwargs.pop("shape")
        return indexing.reshaped(self, output_shape("Reshape", self, shape=shape, **kwargs))

    def _reshaped_by(self, name: str, inplace: bool, **parameters: Any) -> Self:
        if inplace:
            return indexing.reshaped(self, output_shape(name, self, **parameters))
        result: Self = self._frontend.functions[name](self, **parameters)
        return result

    def expand_dims(self, axis: int, inplace: bool = False) -> Self:
        """Insert an axis of extent 1, in a copy or, with `inplace`, in a view."""
        return self._reshaped_by("expand_dims", inplace, axis=axis)

    def squeeze(self, axis: int | Sequence[int] | None = None, inplace: bool = False) -> Self:
        """Remove the given axes of extent 1, or all of them, in a copy or, with `inplace`, in a view."""
        return self._reshaped_by("squeeze", inplace, axis=axis)

    def flatten(self, inplace: bool = False) -> Self:
        """Merge all axes but the first, in a copy or, with `inplace`, in a view."""
        return self._reshaped_by("Flatten", inplace)

    def broadcast_to(self, shape: Sequence[int]) -> Self:
        """Repeat the array along its axes of extent 1, and along new leading ones, to give it `shape`."""
        padded = (
            indexing.reshaped(self, (1,) * (len(shape) - self.ndim) + self.shape) if len(shape) > self.ndim else self
        )
        result: Self = self._frontend.functions["broadcast_to"](padded, shape=shape)
        return result

    def broadcast_like(self, other: NDArray, *args: Any, **kwargs: Any) -> Self:
        """Repeat the array to give it the shape of `other`."""
        return super().broadcast_like(other, *args, **kwargs) if args or kwargs else self.broadcast_to(other.shape)

    def detach(self) -> Self:
        """Return a view through which no gradient passes."""
        return self._view(lambda buffer: buffer)

    def _as_kind(self, kind: type[Any]) -> Any:
        view = self._view(lambda buffer: buffer, kind)
        view._source = self._source
        return view

    def as_nd_ndarray(self) -> NDArray:
        """Return a view that is an `mx.nd` array."""
        return self if self._frontend is frontend else self._as_kind(NDArray)

    def as_np_ndarray(self) -> Any:
        """Return a view that is an `mx.np` array."""
        if self.stype != "default":
            raise DTypeError(f"mx.np has no {self.stype} arrays; convert this one with tostype('default')")
        return self._as_kind(import_module("remx.numpy").ndarray)

    def __getitem__(self, key: Any) -> Self:
        return indexing.get(self, key, 0 if util.is_np_shape() else 1)

    def __setitem__(self, key: Any, value: Any) -> None:
        indexing.put(self, key, value)

    @staticmethod
    def _basic_indexing_slice_is_contiguous(slc_key: Sequence[py_slice], shape: Shape) -> bool:
        """Say whether indexing with these slices gives a view."""
        return np.empty(shape, np.bool_)[tuple(slc_key)].flags.c_contiguous

    def __iter__(self) -> Iterator[Self]:
        return map(self.__getitem__, range(len(self)))

    def slice_assign(self, rhs: Any, begin: Sequence[Any], end: Sequence[Any], step: Sequence[Any]) -> Self:
        """Write `rhs` to the part that the operator `slice` would read, and return this array."""
        self[tuple(map(slice, begin, end, step or [None] * len(begin)))] = rhs
        return self

    def slice_assign_scalar(self, value: float, begin: Sequence[Any], end: Sequence[Any], step: Sequence[Any]) -> Self:
        """Write a number to the part that the operator `slice` would read, and return this array."""
        return self.slice_assign(value, begin, end, step)

    # Gradients

    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        """Make this a variable, whose `grad` each backward pass will "write" or "add" to. "null" leaves it alone."""
        if stype in (None, "default"):
            gradient = self._dense_class()(np.zeros(self.shape, self.dtype), self._context)
        else:
            gradient = sparse_module().zeros(stype, self.shape, self._context, self.dtype)
        gradients.mark(self, gradient, grad_req)

    def _dense_class(self) -> type[NDArray]:
        return type(self) if self.stype == "default" else NDArray

    @property
    def grad(self) -> Any:
        """The array that receives this variable's gradient, or None."""
        return self._source.gradient if type(self._source) is Leaf else None

    @property
    def _fresh_grad(self) -> bool:
        return type(self._source) is Leaf and self._source.fresh

    @_fresh_grad.setter
    def _fresh_grad(self, fresh: bool) -> None:
        if type(self._source) is Leaf:
            self._source.fresh = bool(fresh)

    def backward(self, out_grad: NDArray | None = None, retain_graph: bool = False, train_mode: bool = True) -> None:
        """Give the variables behind this array their gradients. This array's own is `out_grad`, by default ones."""
        gradients.backward([self], [out_grad], retain_graph, train_mode)


def adoptable(values: Buffer | None) -> Buffer:
    """Return loaded values in memory that an array can own. An array that was saved without a shape has none."""
    if values is None:
        return np.zeros(0, np.float32)
    return values if values.flags.carray else values.copy()


def _unpickled(kind: type[NDArray], buffer: Buffer, context: Context) -> NDArray:
    return kind(adoptable(buffer), or_cpu(context))  # an out-of-band buffer may be read-only


def sparse_module() -> Any:
    """Return `mx.nd.sparse`, which builds on this module."""
    return import_module("remx.ndarray.sparse")


__getattr__ = forward_to("remx.ndarray")
frontend = Frontend("remx.ndarray", NDArray, lambda _, operator: function_for(operator, NDArray), ("out", "name"), True)
NDArray._frontend = frontend
signs.install(NDArray)
