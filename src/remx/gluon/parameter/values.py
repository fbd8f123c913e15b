"""A parameter: one value, kept on each of its devices with a gradient, and allocated once its shape is known."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from remx import autograd, initializer, symbol
from remx import ndarray as nd
from remx.context import Context, cpu, current_context, resolve
from remx.core import as_dtype
from remx.errors import MXNetError, ParameterError, UsageError
from remx.frontend.tracing import building
from remx.gluon.utils import in_current_mode, shape_is_known
from remx.util import is_np_array, is_np_shape

if TYPE_CHECKING:
    from remx.gluon.trainer import Trainer

tensor_types = (symbol.Symbol, nd.NDArray)

Devices: TypeAlias = Context | Iterable[Context] | None


class DeferredInitializationError(MXNetError):
    """A parameter has no value yet, because its shape will be known only from the first input."""


class Allocations:
    """Counts the changes to which arrays parameters hold. Lists of those arrays stay good while it stands still."""

    count = 0


allocations = Allocations()


class _Pending(NamedTuple):
    """An initialisation that waits for the shape."""

    init: Any
    devices: list[Context]
    value: Any = None


def _devices(ctx: Devices) -> list[Context]:
    return [resolve(ctx)] if ctx is None or isinstance(ctx, Context) else list(map(resolve, ctx))


def _merged(known: Sequence[int] | None, given: Sequence[int]) -> tuple[int, ...] | None:
    """Return the shape that satisfies both, or None if they conflict. Extents below 1 are unknown."""
    if known is None:
        return tuple(given)
    if len(known) != len(given) or any(a != b and min(a, b) > 0 for a, b in zip(known, given, strict=True)):
        return None
    return tuple(map(max, known, given))


def _as_shape(shape: Any) -> tuple[int, ...]:
    return tuple(map(int, np.ravel(shape)))


class Parameter:
    """A learnable value of a block. Extents of 0 or -1 in `shape` are inferred, given `allow_deferred_init`."""

    def __init__(
        self,
        name: str,
        grad_req: str = "write",
        shape: Any = None,
        dtype: Any = np.float32,
        lr_mult: float = 1.0,
        wd_mult: float = 1.0,
        init: Any = None,
        allow_deferred_init: bool = False,
        differentiable: bool = True,
        stype: str = "default",
        grad_stype: str = "default",
    ) -> None:
        self.name, self.lr_mult, self.wd_mult, self.init = name, lr_mult, wd_mult, init
        for storage in (stype, grad_stype):
            if storage not in ("default", "row_sparse", "csr"):
                raise UsageError(f"{name}: a storage type is 'default', 'row_sparse' or 'csr', not {storage!r}")
        self._shape = None if shape is None else _as_shape(shape)
        self._dtype, self._stype, self._grad_stype = dtype, stype, grad_stype
        self._allow_deferred_init, self._differentiable = allow_deferred_init, differentiable
        self._data: Any = None
        """The value on each device, or None before there is one."""
        self._grad: Any = None
        self._ctx_list: Any = None
        self._ctx_map: Any = None
        """The position of each device in those lists. With one device, None maps to it too."""
        self._deferred_init: _Pending | tuple[()] = ()
        self._var: Any = None
        self._trainer: Trainer | None = None
        self._listed = False
        """Whether a `ParameterDict` holds it."""
        self._grad_req = "null"
        self.grad_req = grad_req

    def __repr__(self) -> str:
        return f"{type(self).__name__} {self.name} (shape={self.shape}, dtype={self.dtype})"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_trainer": None, "_grad": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_listed": True, **state})  # MXNet's pickles lack it
        if self._data is not None:
            self._hold(self._data, self._ctx_list)

    @property
    def grad_req(self) -> str:
        """Whether a backward pass does "write" the gradient, does "add" to it, or computes none ("null")."""
        return self._grad_req

    @grad_req.setter
    def grad_req(self, request: str) -> None:
        if request not in ("write", "add", "null"):
            raise UsageError(f"{self.name}: grad_req must be 'write', 'add' or 'null', not {request!r}")
        if self._differentiable and request != self._grad_req:
            if self._data is not None:
                self._hold([array.detach() for array in self._data], self._ctx_list, request)
            self._grad_req = request

    @property
    def dtype(self) -> Any:
        """The element type. Assigning to it casts the value."""
        return self._dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self.cast(dtype)

    @property
    def shape(self) -> Any:
        """The shape as far as it is known. Assigning to it may only fill in what is unknown."""
        if self._shape is None or not is_np_shape():
            return self._shape
        return tuple([extent or -1 for extent in self._shape])

    @shape.setter
    def shape(self, shape: Any) -> None:
        merged = _merged(self._shape, _as_shape(shape))
        if merged is None:
            raise UsageError(f"{self.name} has shape {self._shape}, which does not fit {tuple(shape)}")
        self._shape = merged

    def initialize(
        self, init: Any = None, ctx: Devices = None, default_init: Any = None, force_reinit: bool = False
    ) -> None:
        """Give it a value on each device, from the first there is of `init`, its own and `default_init`."""
        if self._data is not None and not force_reinit:
            warnings.warn(f"{self.name} is initialized already; pass force_reinit=True to do it again", stacklevel=2)
            return
        known = shape_is_known(self._shape)
        if not known and not self._allow_deferred_init:
            raise ParameterError(f"cannot initialize {self.name}: its shape {self._shape} is not fully known")
        chosen = next(each for each in (init, self.init, default_init, "uniform") if each is not None)
        self._data = self._grad = None
        allocations.count += 1
        self._deferred_init = _Pending(chosen, _devices(ctx))
        if known:
            self._finish_deferred_init()

    def _finish_deferred_init(self) -> None:
        if not self._deferred_init:
            return
        init, devices, value = self._deferred_init
        if not shape_is_known(self._shape):
            raise UsageError(
                f"the shape of {self.name} could not be inferred beyond {self._shape}; give its layer the input size"
                " (in_units, in_channels or input_size)"
            )
        with autograd.pause():
            if value is None:
                value = in_current_mode(nd.empty(self._shape or (), cpu(), self._dtype))
                fill = initializer.create(init) if isinstance(init, str) else init
                # As the variable's own initializer, it fills the array whatever the name ends in.
                own = {"__init__": fill} if isinstance(fill, initializer.Initializer) else {}
                fill(initializer.InitDesc(self.name, own), value)
            self._allocate(value, devices)

    def _allocate(self, value: Any, devices: list[Context]) -> None:
        """Put a copy of `value` on each device."""
        with autograd.pause():
            if value.stype != self._stype:
                value = value.as_nd_ndarray().tostype(self._stype)
            self._hold([value.copyto(device) for device in devices], devices)

    def _hold(self, arrays: list[Any], devices: list[Context], request: str | None = None) -> None:
        """Take `arrays` as the values, and attach new gradients to them. If there is no room, nothing changes."""
        for array in arrays if self._stype == "default" else ():
            array._own_storage().prepared = {}
        gradients = None
        if (request := request or self._grad_req) != "null":
            for array in arrays:
                nd.NDArray.attach_grad(array, request, self._grad_stype)
            gradients = [array.grad for array in arrays]
        positions: dict[Context | None, int] = {device: position for position, device in enumerate(devices)}
        if len(devices) == 1:
            positions[None] = 0
        self._data, self._grad, self._deferred_init = arrays, gradients, ()
        self._ctx_list, self._ctx_map = devices, positions
        allocations.count += 1
        if self._trainer is not None:
            self._trainer._forget(self)

    def _load_init(
        self, data: Any, ctx: Devices = None, cast_dtype: bool = False, dtype_source: str = "current"
    ) -> None:
        """Take a value from a file, whether or not there is one already."""
        self._check_loadable(data, ctx, cast_dtype, dtype_source)
        self.shape = data.shape
        if cast_dtype and dtype_source == "saved":
            self.cast(data.dtype)
        data = data.astype(self._dtype, copy=False)
        if self._data is not None and self._data[0].shape == data.shape:
            self.set_data(data)
        else:
            chosen = ctx is None and (self._deferred_init or self._data is not None)
            self._allocate(in_current_mode(data), self.list_ctx() if chosen else _devices(ctx or cpu()))

    def _check_loadable(self, data: Any, ctx: Devices, cast_dtype: bool, dtype_source: str) -> None:
        if dtype_source not in ("current", "saved"):
            raise UsageError(f"dtype_source must be 'current' or 'saved', not {dtype_source!r}")
        if _merged(self._shape, data.shape) is None:
            raise UsageError(f"cannot load {self.name}: its shape is {self._shape}, but the saved one is {data.shape}")
        if not cast_dtype and as_dtype(self._dtype) != as_dtype(data.dtype):
            raise UsageError(
                f"cannot load {self.name}: its type is {as_dtype(self._dtype)}, but the saved one is"
                f" {as_dtype(data.dtype)}; pass cast_dtype=True to convert"
            )
        if ctx is not None and (self._deferred_init or self._data is not None):
            if set(_devices(ctx)) != set(self.list_ctx()):
                raise UsageError(f"cannot load {self.name} on {ctx}: it was initialized on {self.list_ctx()}")

    def _check_and_get(self, arr_list: Any, ctx: Any) -> Any:
        """Return the one of `arr_list` that is on the device `ctx`, or all of them if `ctx` is `list`."""
        if arr_list is None:
            raise self._missing()
        if ctx is list:
            return arr_list
        if ctx not in self._ctx_map and (ctx := ctx or current_context()) not in self._ctx_map:
            raise MXNetError(f"{self.name} has no value on {ctx}: it was initialized on {self._ctx_list}")
        return arr_list[self._ctx_map[ctx]]

    def _missing(self) -> MXNetError:
        if self._deferred_init:
            return DeferredInitializationError(
                f"{self.name} gets its value at the first forward pass, which tells its shape; pass a batch through"
                " the network first, or give its layer the input size"
            )
        if self._data is not None:
            return MXNetError(f"{self.name} has no gradient: its grad_req is 'null'")
        return MXNetError(f"{self.name} has not been initialized; call initialize() on the network that holds it")

    def data(self, ctx: Context | None = None) -> Any:
        """Return the value on one device. It is the array itself, so writing to it changes the parameter."""
        if building.get():
            return self.var().as_np_ndarray()
        if self._stype != "default":
            raise MXNetError(f"{self.name} is {self._stype}: ask for the rows you need with row_sparse_data()")
        try:
            return self._data[self._ctx_map[ctx]]
        except (TypeError, KeyError):
            pass
        return self._check_and_get(self._data, ctx)

    def list_data(self) -> Any:
        """Return the value on each device."""
        if self._stype != "default":
            raise MXNetError(f"{self.name} is {self._stype}: ask for the rows you need with list_row_sparse_data()")
        return self._check_and_get(self._data, list)

    def row_sparse_data(self, row_id: Any) -> Any:
        """Return the value on the device of `row_id`, holding those rows alone."""
        return self._rows(row_id, row_id.context)

    def list_row_sparse_data(self, row_id: Any) -> Any:
        """Return the value on each device, holding the rows `row_id` alone."""
        return self._rows(row_id, list)

    def _rows(self, row_id: Any, ctx: Any) -> Any:
        if self._stype != "row_sparse":
            raise MXNetError(f"{self.name} is not row_sparse: use data() or list_data()")
        if self._trainer is None:
            raise MXNetError(f"{self.name} needs a Trainer before its rows can be read: the trainer's store has them")
        result = self._check_and_get(self._data, ctx)
        self._trainer._row_sparse_pull(self, result, row_id)
        return result

    def grad(self, ctx: Context | None = None) -> Any:
        """Return the gradient on one device."""
        return self._check_and_get(self._grad, ctx)

    def list_grad(self) -> Any:
        """Return the gradient on each device."""
        return self._check_and_get(self._grad, list)

    def list_ctx(self) -> list[Context]:
        """Return the devices that it is on, or will be on."""
        if self._deferred_init:
            return self._deferred_init[1]
        if self._data is None:
            raise self._missing()
        return list(self._ctx_list)

    def set_data(self, data: Any) -> None:
        """Copy `data` into the value on every device."""
        self.shape = data.shape
        if self._deferred_init:
            with autograd.pause():
                value = in_current_mode(nd.array(data, dtype=self._dtype))
            self._deferred_init = _Pending(*self._deferred_init[:2], value)
            self._finish_deferred_init()
            return
        if self._data is None:
            raise UsageError(str(self._missing()))
        with autograd.pause():
            for array in self._data:
                array[...] = data
        if self._trainer is not None:
            self._trainer._forget(self)

    def _reduce(self) -> Any:
        """Return a copy of the whole value. Copies on several devices, such as running statistics, are averaged."""
        first, *others = self._check_and_get(self._data, list)
        with autograd.pause():
            whole = first.copyto(cpu())
            if self._stype == "row_sparse" and self._trainer is not None:
                self._trainer._row_sparse_pull(self, whole, nd.arange(whole.shape[0], dtype="int64"))
            elif others and np.dtype(first.dtype).kind == "f":
                whole += sum(other.as_in_context(cpu()) - whole for other in others) / len(self._data)
        return whole

    def _to_save(self) -> Any:
        """Return the whole value, to be read at once. It is copied only if it must be put together."""
        first, *others = self._check_and_get(self._data, list)
        return self._reduce() if others or self._stype != "default" else first

    def reset_ctx(self, ctx: Devices) -> None:
        """Move it to other devices."""
        if self._deferred_init:
            self._deferred_init = _Pending(self._deferred_init[0], _devices(ctx))
        elif self._data is None:
            raise ParameterError(str(self._missing()))
        else:
            self._allocate(self._reduce(), _devices(ctx))

    def zero_grad(self) -> None:
        """Set the gradient, if there is one, to zero on every device."""
        with autograd.pause():
            for gradient in self._grad or ():
                gradient[...] = 0

    def cast(self, dtype: Any) -> None:
        """Change the element type of the value and the gradient."""
        if as_dtype(dtype) != as_dtype(self._dtype):
            self._var = None
            if self._data is not None:
                with autograd.pause():
                    arrays = self._data if self._stype == "default" else [self._reduce()] * len(self._data)
                    pairs = zip(arrays, self._ctx_list, strict=True)
                    self._hold([array.astype(dtype).as_in_context(ctx) for array, ctx in pairs], self._ctx_list)
        self._dtype = dtype

    def var(self) -> Any:
        """Return the symbol that stands for it."""
        if self._var is None:
            facts = {"lr_mult": self.lr_mult, "wd_mult": self.wd_mult, "init": self.init}
            self._var = symbol.var(self.name, shape=self.shape, dtype=self._dtype, stype=self._stype, **facts)
        return self._var.as_np_ndarray() if is_np_array() else self._var

    def _set_trainer(self, trainer: Trainer | None) -> None:
        if self._stype != "default" and trainer is not None and self._trainer not in (None, trainer):
            raise MXNetError(f"{self.name} is {self._stype} and has a Trainer already; it cannot have two")
        self._trainer = trainer


class Constant(Parameter):
    """A parameter that training leaves alone. It is saved, loaded and moved with the others."""

    def __init__(self, name: str, value: Any) -> None:
        self.value = in_current_mode(value if isinstance(value, nd.NDArray) else nd.array(value))
        super().__init__(name, "null", self.value.shape, self.value.dtype, differentiable=False)

    def initialize(
        self, init: Any = None, ctx: Devices = None, default_init: Any = None, force_reinit: bool = False
    ) -> None:
        if self._data is None or force_reinit:
            self._allocate(self.value.astype(self._dtype, copy=False), _devices(ctx))
