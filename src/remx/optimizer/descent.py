"""Gradient descent and its close relatives."""

from collections.abc import Sequence
from typing import Any, ClassVar

from remx import ndarray as nd
from remx.ndarray import NDArray
from remx.ops import update_rules as rules
from remx.optimizer.fused import FusedOptimizer, zeros
from remx.optimizer.optimizer import Index, Optimizer, register


class _Momentum(FusedOptimizer):
    """Keeps a velocity for each weight, unless `momentum` is zero."""

    _rule: ClassVar[rules.Rule] = rules.sgd
    _attributes: ClassVar[tuple[str, ...]] = ("momentum",)

    def __init__(self, momentum: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum = momentum

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return zeros(weight, 1)[0] if self.momentum else None


@register
class SGD(_Momentum):
    """Stochastic gradient descent: ``velocity = momentum * velocity - lr * (grad + wd * weight)`` is the step."""

    _master_position = 1

    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(momentum, **kwargs)
        self.lazy_update, self.aggregate_num = lazy_update, 4


@register
class ccSGD(SGD):
    """An old name of `SGD`."""


@register
class NAG(_Momentum):
    """Gradient descent with Nesterov's momentum, which looks one step ahead."""

    _master_position = 1

    def _shared(self) -> dict[str, Any]:
        return super()._shared() | {"nesterov": True}


@register
class Signum(_Momentum):
    """Steps of size `learning_rate`, against the sign of the averaged gradient. `wd_lh` is a decoupled decay."""

    _rule = rules.signum
    _attributes = ("momentum", "wd_lh")

    def __init__(self, learning_rate: float = 0.01, momentum: float = 0.9, wd_lh: float = 0.0, **kwargs: Any) -> None:
        super().__init__(momentum, learning_rate=learning_rate, **kwargs)
        self.wd_lh = wd_lh


@register
class LARS(SGD):
    """`SGD` with each layer's rate scaled by ``eta * |weight| / (|grad| + wd * |weight| + eps)``.

    Parameters whose names end in bias, gamma or beta keep the plain rate. With `momentum_correction`, the velocity
    follows changes of the rate.
    """

    _rule = rules.lars
    _attributes = ("momentum", "eta", "eps")
    _decayed = ("_weight",)
    _rates: Sequence[Any] = (-1, None, None)
    """The number of the latest update, the rate before it, and its own."""

    def __init__(
        self,
        momentum: float = 0.0,
        lazy_update: bool = True,
        eta: float = 0.001,
        eps: float = 0,
        momentum_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(momentum, False, **kwargs)  # the norms are those of whole weights
        self.eta, self.eps, self.momentum_correction = eta, eps, momentum_correction

    def _shared(self) -> dict[str, Any]:
        if self._rates[0] != self.num_update:
            self._rates = (self.num_update, self._rates[2], self.learning_rate)
        _, before, now = self._rates
        correction = now / before if self.momentum_correction and before else 1.0
        return super()._shared() | {"momentum": self.momentum * correction}

    def _each(self, indices: Sequence[Index]) -> dict[str, list[float]]:
        names = [self.idx2name.get(index, str(index)) for index in indices]
        return super()._each(indices) | {"adapt": [not name.endswith(("bias", "gamma", "beta")) for name in names]}

    def _to_saved(self) -> dict[str, Any]:
        return vars(self) | {"last_lr": self._rates[1], "cur_lr": self._rates[2], "skip": 0}

    def _from_saved(self) -> None:
        own = vars(self)
        if "cur_lr" in own:
            self._rates = (self.num_update, own.pop("last_lr", None), own.pop("cur_lr"))


@register
class LBSGD(_Momentum):
    """`SGD` on the mean of `batch_scale` gradients, at a rate that grows to `batch_scale` times its own.

    The growth over `warmup_epochs` is 'linear', 'power2' or 'sqrt'; the strategy 'lars' scales by norms instead.
    """

    _rule = rules.large_batch

    def __init__(
        self,
        momentum: float = 0.0,
        multi_precision: bool = False,
        warmup_strategy: str = "linear",
        warmup_epochs: int = 5,
        batch_scale: int = 1,
        updates_per_epoch: int = 32,
        begin_epoch: int = 0,
        num_epochs: int = 60,
        **kwargs: Any,
    ) -> None:
        super().__init__(momentum, multi_precision=multi_precision, **kwargs)
        self.warmup_strategy, self.warmup_epochs, self.batch_scale = warmup_strategy, warmup_epochs, batch_scale
        self.updates_per_epoch, self.num_epochs = updates_per_epoch, num_epochs
        self.init_updates = begin_epoch * updates_per_epoch
        self._sums: dict[tuple[Index, int], NDArray] = {}

    def _seen(self, index: Index) -> int:
        return self.init_updates + self._index_update_count[index] - self.begin_num_update

    def _step(self, indices: Any, weights: Any, grads: Any, states: Any, multi_precision: bool) -> None:
        due = []
        for index, weight, grad, state in zip(indices, weights, grads, states, strict=True):
            key = (index, weight.context.device_id)
            total = self._sums.pop(key, 0) + grad / self.batch_scale
            if self._seen(index) % self.batch_scale:
                self._sums[key] = total
            else:
                due.append((index, weight, total, state))
        if due:
            indices, weights, grads, states = zip(*due, strict=True)
            super()._step(indices, weights, grads, states, multi_precision)

    def _shared(self) -> dict[str, Any]:
        return super()._shared() | {"adapt": self.warmup_strategy == "lars"}

    def _each(self, indices: Sequence[Index]) -> dict[str, list[float]]:
        numbers = super()._each(indices)
        if self.warmup_strategy != "lars":
            numbers["lr"] = [lr * self._growth(self._seen(i)) for lr, i in zip(numbers["lr"], indices, strict=True)]
        return numbers

    def _growth(self, updates: int) -> float:
        warmup = self.warmup_epochs * self.updates_per_epoch
        power = {"linear": 1, "power2": 2, "sqrt": 0.5}.get(self.warmup_strategy)
        share = 1 if updates >= warmup else (updates / warmup) ** power if power else 0
        return 1 + (self.batch_scale - 1) * share

    def _to_saved(self) -> dict[str, Any]:
        sums = {
            (index, device) if device else index: {
                "cum_grad": self._sums.get((index, device), 0) * self.batch_scale,
                "num_cums": self.init_updates + count - self.begin_num_update,
            }
            for device, counts in self._all_index_update_counts.items()
            for index, count in counts.items()
        }
        return vars(self) | {"_sums": {}, "cumgrads": sums, "lbmult": 1, "adaptive": False, "admult": 1}

    def _from_saved(self) -> None:
        if (sums := vars(self).pop("cumgrads", None)) is not None:
            self._sums = {
                key if isinstance(key, tuple) else (key, 0): each["cum_grad"] / self.batch_scale
                for key, each in sums.items()
                if isinstance(each["cum_grad"], NDArray)
            }


@register
class DCASGD(_Momentum):
    """`SGD` that compensates, with strength `lamda`, for gradients computed one step earlier."""

    _rule = rules.delay_compensated
    _attributes = ("momentum", "lamda")

    def __init__(self, momentum: float = 0.0, lamda: float = 0.04, **kwargs: Any) -> None:
        super().__init__(momentum, **kwargs)
        self.lamda = lamda

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return super().create_state(index, weight), weight.copy()

    def _states(self, weight: NDArray, state: Any) -> Sequence[NDArray]:
        return [array for array in reversed(state) if array is not None]


@register
class SGLD(FusedOptimizer):
    """Langevin dynamics: gradient descent with noise, whose weights are samples from the posterior."""

    _rule = rules.langevin

    def _states(self, weight: NDArray, state: Any) -> Sequence[NDArray]:
        return [nd.random.normal(shape=weight.shape, dtype=weight.dtype, ctx=weight.context)]


@register
class Test(Optimizer):
    """Adds the rescaled gradient to the weight, which makes key-value stores easy to check."""

    __test__ = False

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return zeros(weight, 1)[0]

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        state[:] = weight + grad * self.rescale_grad
        state.copyto(weight)
