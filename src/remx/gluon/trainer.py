"""`Trainer`: applies an optimizer to parameters, summing their gradients over devices and workers first."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import compress, groupby
from typing import Any

from remx import autograd
from remx import kvstore as stores
from remx import optimizer as optimizers
from remx.errors import MXNetError, ParameterError, UsageError
from remx.formats.files import FilePath
from remx.gluon.parameter import Parameter, ParameterDict
from remx.gluon.parameter.values import allocations


class StaleGradientError(UsageError, UserWarning):
    """A parameter is about to be updated with a gradient that was already used, or never computed."""


def _by_neighbours(batch: Any) -> Iterator[list[list[Any]]]:
    """Divide the keys, gradients and weights of a step that skips some parameters.

    Each combination of weights needs a program. A whole network has endless ones, but four neighbours have few.
    """
    for _, rows in groupby(zip(*batch, strict=True), key=lambda row: row[0] // 4):
        yield [*map(list, zip(*rows, strict=True))]


class Trainer:
    """Updates `params` with `optimizer`, which is an instance or a name to create one by from `optimizer_params`.

    `kvstore` joins several devices or workers. With `update_on_kvstore`, the optimizer runs once, in the store.
    """

    def __init__(
        self,
        params: Any,
        optimizer: Any,
        optimizer_params: Mapping[str, Any] | None = None,
        kvstore: Any = "device",
        compression_params: Mapping[str, Any] | None = None,
        update_on_kvstore: bool | None = None,
    ) -> None:
        if isinstance(params, Mapping | ParameterDict):
            # The position is the key in saved states, and the same on every worker however the network was built.
            params = [params[name] for name in sorted(params)]
        if not isinstance(params, list | tuple) or not all(isinstance(each, Parameter) for each in params):
            raise ParameterError("params must be a list or dictionary of Parameters, such as net.collect_params()")
        self._params: list[Parameter] = list(dict.fromkeys(params))
        self._keys = {parameter: key for key, parameter in enumerate(self._params)}
        self._contexts = self._common_devices()
        if isinstance(optimizer, str):
            optimizer = optimizers.create(optimizer, **(optimizer_params or {}))
        elif optimizer_params:
            raise UsageError("optimizer_params are for an optimizer given by name; an instance has its own")
        optimizer.param_dict = dict(enumerate(self._params))
        self._optimizer, self._scale = optimizer, optimizer.rescale_grad
        self._updaters = [optimizers.get_updater(optimizer) for _ in self._contexts]
        self._store_options = kvstore, compression_params, update_on_kvstore
        self._batches: tuple[int, list[Any]] = (-1, [])
        self._kvstore: Any = None
        self._kv_initialized = False
        self._update_on_kvstore: bool | None = None
        self._params_to_init = list(self._params)
        """Those whose present value the store has not been given."""
        for parameter in self._params:
            parameter._set_trainer(self)
        if stores.is_distributed(kvstore):
            self._start_alike(stores.create("dist_sync"))

    def _start_alike(self, store: stores.KVStore) -> None:
        """Take the first worker's values where all workers have one already, so that the first gradient is of those.

        The first step shares all values again, since they may be loaded or get their shapes before then.
        """
        missing = store._on_any_worker([each._data is None or each._stype != "default" for each in self._params])
        for each, later in zip(self._params, missing, strict=True):
            if not later:
                self._share(store, each)

    def _share(self, store: Any, parameter: Parameter) -> None:
        try:
            if parameter._stype == "default":
                store.broadcast(self._keys[parameter], parameter._data[0], parameter._data)
            else:
                store.init(self._keys[parameter], parameter._data[0])
        except MXNetError as error:
            error.add_note(f"while sharing the parameter {parameter.name}")
            raise

    def _common_devices(self) -> list[Any]:
        devices = self._params[0].list_ctx() if self._params else []
        for parameter in self._params:
            if parameter.list_ctx() != devices:
                raise UsageError(
                    f"{parameter.name} is on {parameter.list_ctx()}, but other parameters are on {devices}"
                )
        return devices

    @property
    def optimizer(self) -> Any:
        """The optimizer."""
        return self._optimizer

    @property
    def learning_rate(self) -> Any:
        """The present learning rate."""
        return self._optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        """Change the learning rate of an optimizer that has no schedule."""
        self._optimizer.set_learning_rate(lr)

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Update every parameter with its gradient divided by `batch_size`, all in one call of the optimizer.

        A parameter that no backward pass has reached since the last step is an error, or with `ignore_stale_grad` is
        left as it is.
        """
        self._optimizer.rescale_grad = self._scale / batch_size
        self._prepare()
        if self._kvstore is not None:
            if ignore_stale_grad:
                self._level_freshness()
            self._exchange(ignore_stale_grad)
        if not self._update_on_kvstore:
            self._update(ignore_stale_grad)

    def allreduce_grads(self) -> None:
        """Sum the gradients over devices and workers: the first half of `step`, to be followed by `update`."""
        self._prepare_half_step()
        if self._kvstore is not None:
            self._level_freshness()
            self._exchange(False)

    def update(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Apply the optimizer: the second half of `step`."""
        self._prepare_half_step()
        self._optimizer.rescale_grad = self._scale / batch_size
        self._update(ignore_stale_grad)

    def _prepare_half_step(self) -> None:
        self._prepare()
        if self._update_on_kvstore:
            raise UsageError("a step cannot be split while the store does the update; pass update_on_kvstore=False")

    def _fresh(self, ignore_stale_grad: bool) -> list[Any]:
        """Return for each device the keys, gradients and weights to update, and mark those gradients as used."""
        if self._batches[0] != allocations.count:
            keys = [key for key, each in enumerate(self._params) if each.grad_req != "null"]
            if ignore_stale_grad:
                keys = [key for key in keys if self._params[key]._data is not None]
            gradients = zip(*[self._params[key].list_grad() for key in keys], strict=True)
            weights = zip(*[self._params[key]._data for key in keys], strict=True)
            self._batches = (
                allocations.count,
                [(keys, list(g), list(w)) for g, w in zip(gradients, weights, strict=True)],
            )
        batches = self._batches[1]
        everything = [weight for _, _, weights in batches for weight in weights]
        if False in [weight._fresh_grad for weight in everything]:
            batches = self._without_stale(batches, ignore_stale_grad)
        for weight in everything:
            weight._fresh_grad = False
        return batches

    def _without_stale(self, batches: list[Any], ignore_stale_grad: bool) -> list[Any]:
        keys = batches[0][0]
        fresh = [[weights[position]._fresh_grad for _, _, weights in batches] for position in range(len(keys))]
        if not ignore_stale_grad:
            name = next(self._params[key].name for key, flags in zip(keys, fresh, strict=True) if not all(flags))
            raise StaleGradientError(
                f"no backward pass has reached {name} on every device since the last step. If the network uses only"
                " some of its parameters each time, pass ignore_stale_grad=True"
            )
        kept = [position for position, flags in enumerate(fresh) if any(flags)]
        return [[[column[position] for position in kept] for column in batch] for batch in batches] if kept else []

    def _update(self, ignore_stale_grad: bool = False) -> None:
        batches = self._fresh(ignore_stale_grad)
        for device, batch in enumerate(batches):
            if device == len(self._updaters):  # the parameters were moved to more devices
                self._updaters.append(optimizers.get_updater(self._optimizer))
            if len(batches) > 1:
                self._optimizer._set_current_context(device)
            for part in [batch] if batches is self._batches[1] else _by_neighbours(batch):
                self._updaters[device](*part)

    def _level_freshness(self) -> None:
        """Where any replica has reached a parameter, count the others' gradients as zero, so that all update it."""
        learned = [each for each in self._params if each._grad is not None]
        reached = [any(weight._fresh_grad for weight in each._data) for each in learned]
        if isinstance(self._kvstore, stores.KVStore):
            reached = self._kvstore._on_any_worker(reached)
        for each in compress(learned, reached):
            for weight, gradient in zip(each._data, each._grad, strict=True):
                if not weight._fresh_grad and each.grad_req == "write":
                    with autograd.pause():
                        gradient[...] = 0
                weight._fresh_grad = True

    def _exchange(self, ignore_stale_grad: bool) -> None:
        """Send the gradients to the store, and take back their sums or the updated weights."""
        if self._update_on_kvstore:
            batches = self._fresh(ignore_stale_grad)
            keys = batches[0][0] if batches else []
        else:
            keys = [key for key, each in enumerate(self._params) if each._grad is not None]
        parameters = {key: self._params[key] for key in keys}
        dense = {key: each for key, each in parameters.items() if each._stype == each._grad_stype == "default"}
        rows: Any = [
            (key, each._grad, each._data if self._update_on_kvstore else each._grad) for key, each in dense.items()
        ]
        if rows and isinstance(self._kvstore, stores.KVStore):  # users' stores may take only one key at a time
            rows = [tuple(map(list, zip(*rows, strict=True)))]
        for key, gradients, results in rows:
            self._kvstore.pushpull(key, gradients, out=results)
        for key, each in parameters.items():
            if key not in dense:
                self._kvstore.push(key, each._grad)
                if each._stype == "default":  # sparse weights are fetched by row, when they are asked for
                    self._kvstore.pull(key, each._data if self._update_on_kvstore else each._grad, ignore_sparse=False)

    def _forget(self, parameter: Parameter) -> None:
        """Note that `parameter` has a new value, which a store that does the updates must be given."""
        if self._update_on_kvstore and parameter not in self._params_to_init:
            self._params_to_init.append(parameter)
            if self._kv_initialized:  # the next step opens the same store again, with the optimizer's state in it
                self._store_options = self._kvstore, None, True
                self._kvstore, self._kv_initialized = None, False

    def _init_kvstore(self) -> None:
        specification, compression, on_store = self._store_options
        sparse_weights = any(each._stype != "default" for each in self._params)
        if sparse_weights and on_store is False:
            raise ParameterError("sparse weights live in the store, so update_on_kvstore cannot be False")
        store, preferred = stores.choose(specification, len(self._common_devices()), sparse=sparse_weights)
        if store is not None:
            if on_store is None:
                sparse_gradients = any(each._grad_stype != "default" for each in self._params)
                on_store = sparse_weights or (preferred and not sparse_gradients)
            if on_store and not store.is_capable("optimizer"):
                raise ParameterError(f"the {store.type} store cannot run an optimizer; pass update_on_kvstore=False")
            if compression:
                store.set_gradient_compression(compression)
            if on_store and not self._update_on_kvstore:
                store.set_optimizer(self._optimizer)
            self._kvstore, self._update_on_kvstore = store, on_store
        self._kv_initialized = True

    def _prepare(self) -> None:
        """Open the store, and give it the parameters that have got their values since the last call."""
        if not self._kv_initialized:
            self._init_kvstore()
        if self._params_to_init:
            ready = [each for each in self._params_to_init if each._data is not None]
            self._params_to_init = [each for each in self._params_to_init if each._data is None]
            for each in ready if self._kvstore is not None else ():
                self._share(self._kvstore, each)

    def _row_sparse_pull(self, parameter: Parameter, out: Any, row_id: Any) -> None:
        self._prepare()
        self._kvstore.row_sparse_pull(self._keys[parameter], out=out, row_ids=row_id)

    def _state_holders(self) -> list[Any]:
        self._prepare()
        return [self._kvstore._updater] if self._update_on_kvstore else self._updaters

    def save_states(self, fname: FilePath) -> None:
        """Save the optimizer and its state, such as momentum."""
        self._state_holders()[0].save(fname, dump_optimizer=True)

    def load_states(self, fname: FilePath) -> None:
        """Restore what `save_states` wrote, here or in MXNet."""
        for holder in self._state_holders():
            holder.optimizer = self._optimizer
            holder.load(fname)
            self._optimizer = holder.optimizer
