"""An optimizer together with its states, which it can save and restore."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from remx import autograd
from remx.errors import DTypeError, FormatError
from remx.formats.files import Source, Target, name_of, read_bytes, write_bytes
from remx.formats.states import ARRAY_TYPES, Instance, map_leaves, read_states, write_states
from remx.lr_scheduler import LRScheduler
from remx.ndarray import NDArray
from remx.ndarray.exchange import _loaded, _stored
from remx.optimizer.fused import FusedOptimizer, as_lists
from remx.optimizer.optimizer import Index, Optimizer


class Updater:
    """Call it with an index, a gradient and a weight. Given lists of them, a built-in optimizer needs one launch."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.states: dict[Index, Any] = {}
        self.states_synced: dict[Index, bool] = {}
        """Whether each state is known to be on its weight's device."""

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        indices, grads, weights = as_lists(index, grad, weight)
        if autograd.is_recording():
            with autograd.pause():
                return self(indices, grads, weights)
        optimizer = self.optimizer
        optimizer._set_current_context(weights[0]._context.device_id if weights else 0)
        if not all(map(self.states_synced.get, indices)) or not all(map(self.states.__contains__, indices)):
            self._prepare(indices, weights)
        states = [self.states[index] for index in indices]
        if type(optimizer).update_multi_precision is FusedOptimizer.update_multi_precision:
            return optimizer.update_multi_precision(indices, weights, grads, states)
        columns = (indices, list(map(_classic, weights)), list(map(_classic, grads)), states)
        width = optimizer.aggregate_num
        for first in range(0, len(indices), width or 1):
            optimizer.update_multi_precision(*[x[first : first + width] if width else x[first] for x in columns])

    def _prepare(self, indices: list[Index], weights: list[Any]) -> None:
        for index, weight in zip(indices, weights, strict=True):
            if index not in self.states:
                self.states[index] = self.optimizer.create_state_multi_precision(index, _classic(weight))
            elif not self.states_synced.get(index):
                self.states[index] = self.sync_state_context(self.states[index], weight.context)
            self.states_synced[index] = True

    def sync_state_context(self, state: Any, context: Any) -> Any:
        """Return `state` with its arrays on a device."""
        return map_leaves(state, lambda x: x.as_in_context(context) if isinstance(x, NDArray) else x)

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        """Return the states as bytes; with `dump_optimizer`, also the optimizer's settings, counts and schedule."""
        return write_states(map_leaves((self.states, self.optimizer) if dump_optimizer else self.states, _describe))

    def set_states(self, states: bytes) -> None:
        """Restore what `get_states` gave, here or in MXNet. An optimizer of the saved class is changed in place."""
        tree = read_states(states, _known_classes())
        arrays, saved = tree if isinstance(tree, tuple) and len(tree) == 2 else (tree, None)
        if not isinstance(arrays, dict):
            raise FormatError(f"optimizer states are a dict by parameter, not a {type(arrays).__name__}")
        arrays = map_leaves(arrays, _revive)
        if saved is not None:
            parameters, self.optimizer = self.optimizer.param_dict, _revive(saved, self.optimizer)
            self.optimizer.param_dict = parameters
            self.optimizer._set_current_context(0)
        self.states, self.states_synced = arrays, dict.fromkeys(arrays, False)

    def save(self, target: Target, dump_optimizer: bool = False) -> None:
        """Write `get_states` to a file. A failure leaves the earlier file whole."""
        write_bytes(target, self.get_states(dump_optimizer))

    def load(self, source: Source) -> None:
        """Give `set_states` the content of a file."""
        try:
            self.set_states(read_bytes(source))
        except FormatError as error:
            raise FormatError(f"{name_of(source)}: {error}") from error


def get_updater(optimizer: Optimizer) -> Updater:
    """Return an `Updater` with no states yet."""
    return Updater(optimizer)


def _classic(array: Any) -> Any:
    """Users' optimizers are written for `nd` arrays, also when the model has `mx.np` ones."""
    return array if array.stype != "default" or type(array) is NDArray else array.as_nd_ndarray()


def _known_classes() -> dict[str, type]:
    classes: list[type] = [Optimizer, LRScheduler]
    for kind in classes:
        classes += kind.__subclasses__()
    return {kind.__name__: kind for kind in classes}


def _describe(value: Any) -> Any:
    if isinstance(value, NDArray):
        return _stored(value)
    if isinstance(value, Optimizer | LRScheduler):
        attributes = {}
        for name, attribute in (value._to_saved() if isinstance(value, Optimizer) else vars(value)).items():
            # What cannot be saved, such as a function or the model's parameters, is code and not state.
            with suppress(DTypeError):
                attributes[name] = map_leaves(attribute, _describe)
        module = re.sub(r"^remx(\.\w+(\.contrib)?).*", r"mxnet\1", type(value).__module__)
        return Instance(type(value).__name__, attributes, module)
    if not isinstance(value, int | float | str | np.number | np.bool_ | None):
        raise DTypeError(f"optimizer states can hold arrays, numbers and text, but no {type(value).__name__}")
    return value


def _revive(value: Any, present: Any = None) -> Any:
    if isinstance(value, ARRAY_TYPES):
        return _loaded(value)
    if not isinstance(value, Instance):
        return value
    if type(present).__name__ != value.name:
        if (kind := _known_classes().get(value.name)) is None:
            raise FormatError(f"the states were saved with a {value.name}; import or define that class first")
        present = object.__new__(kind)
    own = vars(present)
    for name, saved in value.attributes.items():
        own[name] = _revive(saved, own.get(name)) if isinstance(saved, Instance) else map_leaves(saved, _revive)
    if isinstance(present, Optimizer):
        present._from_saved()
    return present
