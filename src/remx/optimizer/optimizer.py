"""The base of all optimizers: rates, decays and counts for each parameter, and float32 copies of narrow weights."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, TypeAlias, TypeVar

from remx import core, registry
from remx.errors import ParameterError
from remx.forwarding import forward_to
from remx.ndarray import NDArray
from remx.util import is_np_array

Index: TypeAlias = int | str
"""What tells the parameters of a model apart."""

C = TypeVar("C", bound=type)


def as_list(value: Any) -> list[Any]:
    """Return the items of a list or a tuple, or a list of any other value."""
    return list(value) if isinstance(value, list | tuple) else [value]


class Optimizer:
    """A subclass defines `update` and, if it keeps anything between steps, `create_state`.

    Gradients are multiplied by `rescale_grad` and limited to `clip_gradient`. A parameter's learning rate and weight
    decay `wd` are scaled by the multipliers of its entry in `param_dict`, or else by `set_lr_mult` and `set_wd_mult`.
    With `multi_precision`, half-width weights are updated through float32 copies.
    """

    opt_registry: ClassVar[dict[str, Any]]

    _decayed: ClassVar[tuple[str, ...]] = ("_weight", "_gamma")
    """The endings of the names in `param_idx2name` that get weight decay."""
    _master_position: ClassVar[int] = 0
    """Where the float32 copy lies in the pair that it makes with the state."""

    def __init__(
        self,
        rescale_grad: float = 1.0,
        param_idx2name: Mapping[Any, str] | None = None,
        wd: float = 0.0,
        clip_gradient: float | None = None,
        learning_rate: float | None = None,
        lr_scheduler: Any = None,
        sym: Any = None,
        begin_num_update: int = 0,
        multi_precision: bool = False,
        param_dict: Mapping[Any, Any] | None = None,
    ) -> None:
        self.rescale_grad, self.wd, self.clip_gradient = rescale_grad, wd, clip_gradient
        self.lr: Any = 0.01 if learning_rate is None and lr_scheduler is None else learning_rate
        self.lr_scheduler = lr_scheduler
        if lr_scheduler is not None and learning_rate is not None:
            lr_scheduler.base_lr = learning_rate
        self.begin_num_update = self.num_update = begin_num_update
        self._all_index_update_counts: dict[int, dict[Index, int]] = {0: {}}
        self._index_update_count = self._all_index_update_counts[0]
        self.multi_precision = multi_precision
        self.allow_np_array = is_np_array()
        self.aggregate_num = 0
        """If positive, `update_multi_precision` is given lists of up to this many parameters."""
        self.idx2name = dict(param_idx2name or {})
        self.sym_info = () if sym is None else (sym.attr_dict(), sym.list_arguments())
        self.param_dict = param_dict or {}
        self.set_lr_mult({})
        self.set_wd_mult({})

    @staticmethod
    def register(klass: C) -> C:
        """Make a subclass known to `create`, under its name in any case."""
        registry.get_register_func(Optimizer, "optimizer")(klass)
        return klass

    @staticmethod
    def create_optimizer(name: str, **kwargs: Any) -> Optimizer:
        """Make the optimizer that is registered under `name`."""
        optimizer: Optimizer = registry.get_create_func(Optimizer, "optimizer")(name, **kwargs)
        return optimizer

    @property
    def learning_rate(self) -> float:
        """The present rate, before any multiplier."""
        rate: float = self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update)
        return rate

    def set_learning_rate(self, lr: float) -> None:
        """Change the rate of an optimizer that has no scheduler."""
        if self.lr_scheduler is not None:
            raise ScheduledRateError("the learning rate cannot be set, because the optimizer's lr_scheduler decides it")
        self.lr = lr

    def set_lr_mult(self, args_lr_mult: Mapping[Any, float]) -> None:
        """Scale the rates of parameters, by name or index. These win over the `lr_mult` attributes of the symbol."""
        self.lr_mult = {**self._from_symbol("__lr_mult__"), **args_lr_mult}

    def set_wd_mult(self, args_wd_mult: Mapping[Any, float]) -> None:
        """Scale the decays of parameters, by name or index. Biases and the like have none unless they are given one."""
        exempt = {name: 0.0 for name in self.idx2name.values() if not name.endswith(self._decayed)}
        self.wd_mult = {**exempt, **self._from_symbol("__wd_mult__"), **args_wd_mult}

    def _from_symbol(self, key: str) -> dict[str, float]:
        attributes, names = self.sym_info or ({}, [])
        return {name: float(attributes[name][key]) for name in names if key in attributes.get(name, ())}

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """Return what `update` keeps for this weight: None, an array, or a tuple of them."""

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """Change `weight` and `state` in place."""
        raise NotImplementedError(f"{type(self).__name__} must define update(index, weight, grad, state)")

    def create_state_multi_precision(self, index: Index, weight: NDArray) -> Any:
        """Do as `create_state`, and pair the state with a float32 copy of the weight if it needs one."""
        if not self._has_master(weight):
            return self.create_state(index, weight)
        master = weight.astype("float32")
        state = self.create_state(index, master)
        return (state, master) if self._master_position else (master, state)

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """Do as `update`, with a state from `create_state_multi_precision`."""
        if not self._has_master(weight):
            self.update(index, weight, grad, state)
            return
        master = state[self._master_position]
        self.update(index, master, grad.astype("float32"), state[1 - self._master_position])
        master.astype(weight.dtype).copyto(weight)

    def _has_master(self, weight: NDArray) -> bool:
        return self.multi_precision and core.widened(weight._buffer.dtype) != weight._buffer.dtype

    def _set_current_context(self, device_id: int) -> None:
        """Count updates for one device's replica of the model, so that a step on several devices counts once."""
        self._index_update_count = self._all_index_update_counts.setdefault(device_id, {})

    def _update_count(self, index: Any) -> None:
        counts = self._index_update_count
        for each in as_list(index):
            count = counts[each] = counts.get(each, self.begin_num_update) + 1
            if count > self.num_update:
                self.num_update = count

    def _get_lrs(self, indices: Iterable[Index]) -> list[float]:
        return self._scaled(self.learning_rate, indices, "lr_mult")

    def _get_wds(self, indices: Iterable[Index]) -> list[float]:
        return self._scaled(self.wd, indices, "wd_mult")

    def _get_lr(self, index: Index) -> float:
        return self._get_lrs([index])[0]

    def _get_wd(self, index: Index) -> float:
        return self._get_wds([index])[0]

    def _scaled(self, value: float, indices: Iterable[Index], kind: str) -> list[float]:
        parameters, table, names = self.param_dict, getattr(self, kind), self.idx2name
        return [
            value * (getattr(parameters[i], kind) if i in parameters else table.get(i, table.get(names.get(i), 1)))
            for i in indices
        ]

    def _to_saved(self) -> dict[str, Any]:
        """The attributes as a file of states has them, which is as MXNet needs them to go on."""
        return vars(self)

    def _from_saved(self) -> None:
        """Undo `_to_saved`, once a file has given its attributes. Early files have them as they are here."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "param_dict": {}}  # the parameters belong to the model

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"param_dict": {}, **state})  # MXNet's pickles lack it


class ScheduledRateError(ParameterError, UserWarning):
    """A learning rate was set though a scheduler decides it. Programs catch this as a `UserWarning`."""


Optimizer.opt_registry = registry.table_of(Optimizer)
register = Optimizer.register
create = Optimizer.create_optimizer


__getattr__ = forward_to("remx.optimizer")
