"""A trained network as a function of NumPy arrays."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

import remx
from remx.backends.cpu.slab import Reserve
from remx.compiler import Memo, Options, Program
from remx.context import cpu
from remx.core import Buffer, DType, Spec
from remx.core.collector import collector_paused
from remx.core.random import streams
from remx.errors import DTypeError, GraphError, ParameterError
from remx.formats.files import Target
from remx.inference.network import InputShapes, Network
from remx.lazy import remember
from remx.printing import printable
from remx.system import lock_per_process

_MAX_SIZES = 128


class StepTime(NamedTuple):
    """One kernel of a model's plan. It carries the name of the layer that it comes from."""

    layer: str
    kernel: str
    seconds: float


class _Plan(NamedTuple):
    """The model for one size of inputs. `run` takes them alone; `runner` takes `seeds` more arrays."""

    run: Callable[..., list[Buffer]]
    specs: dict[str, Spec]
    runner: Any
    seeds: int = 0

    def unary(self) -> Callable[[Buffer], Any]:
        """Return the function from a lone input to what the model's caller gets."""
        quick = self.runner.unary() if hasattr(self.runner, "unary") and not self.seeds else None
        return quick or (lambda x: _one_or_all(self.run(x)))


def _one_or_all(results: list[Buffer]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


class Model:
    """A trained network, made by `remx.load`. Call it on arrays, by position or by name, from any number of threads.

    The first call with inputs of a new size prepares a plan for that size. A SciPy matrix or a sparse array stays
    sparse through the layers that take one.
    """

    def __init__(self, network: Network, options: Options | None = None, memo: Memo | None = None) -> None:
        self.network = network
        self.options = options or Options(always_compile=True)
        self._memo: Memo = memo or {}
        self._lock = lock_per_process()
        self._plans: dict[Hashable, _Plan] = {}
        self._direct: dict[Hashable, tuple[Callable[[Buffer], Any], _Plan]] = {}
        """Plans by the shape and type of a lone input that needs no conversion."""
        self._latest: _Plan | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.network, self.options)

    def __repr__(self) -> str:
        return printable(
            f"<Model {self.network.name}: {', '.join(self.input_names)} -> {', '.join(self.output_names)}>"
        )

    @property
    def input_names(self) -> list[str]:
        """The inputs that every call must give, in the order in which it may give them."""
        return list(self.network.input_names)

    @property
    def label_names(self) -> list[str]:
        """Inputs that only a loss reads. They follow the others, and are zeros if left out."""
        return list(self.network.label_names)

    @property
    def output_names(self) -> list[str]:
        """The outputs, in the order in which a call returns them."""
        return list(self.network.output_names)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Return the output as a new NumPy array, or a tuple of them if there are several."""
        if len(args) == 1 and not kwargs and type(x := args[0]) is np.ndarray and x.flags.c_contiguous:
            if known := self._direct.get((x.shape, x.dtype)):
                run, self._latest = known
                return run(x)
        else:
            x = None
        plan, buffers = self._prepare(args, kwargs)
        if x is not None and buffers[0] is x:
            remember(self._direct, (x.shape, x.dtype), (plan.unary(), plan), _MAX_SIZES)
        self._latest = plan
        return _one_or_all(plan.run(*buffers))

    def _prepare(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[_Plan, list[Buffer]]:
        arrays = self._named(args, kwargs)
        key = tuple([(name, x.shape, x.dtype, isinstance(x, np.ndarray)) for name, x in arrays.items()])
        if (plan := self._plans.get(key)) is None:
            with self._lock():
                plan = self._plans.get(key) or remember(self._plans, key, self._make_plan(arrays), _MAX_SIZES)
        return plan, list(arrays.values())

    def _named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Buffer]:
        """Return the arrays of a call in the network's order and types."""
        network = self.network
        names = [*network.input_names, *network.label_names]
        given = dict(zip(names, args, strict=False), **kwargs)
        arrays = {name: self._converted(name, given[name]) for name in names if given.get(name) is not None}
        if not len(names) == len(arrays) == len(args) + len(kwargs):
            self._check_names(names, len(args), kwargs, arrays)
        return arrays

    def _check_names(self, names: list[str], count: int, named: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
        if count > len(names):
            problem = f"it is given {count} arrays"
        elif wrong := [name for name in named if name not in names[count:]]:
            problem = f"{wrong[0]!r} is given twice" if wrong[0] in names else f"there is no input {wrong[0]!r}"
        elif missing := [name for name in self.network.input_names if name not in arrays]:
            problem = f"{missing[0]!r} is missing"
        else:
            return
        raise GraphError(f"{self.network.name} takes the inputs {self.input_names}, but {problem}")

    def _converted(self, name: str, value: Any) -> Any:
        if hasattr(value, "tocsr") or getattr(value, "stype", "default") != "default":
            matrix = remx.ndarray.sparse.array(value, cpu(), self._dtype_for(name, np.dtype(value.dtype)))
            return matrix if self.network.takes_sparse else matrix.asnumpy()
        try:
            array = np.asarray(value.asnumpy() if hasattr(value, "asnumpy") else value)
        except ValueError as error:
            raise DTypeError(f"the input {name!r} is not an array: {error}") from None
        return np.asarray(array, self._dtype_for(name, array.dtype), order="C")

    def _dtype_for(self, name: str, given: DType) -> DType:
        if given.kind not in "fiub" and given.name != "bfloat16":
            raise DTypeError(f"the input {name!r} must hold real numbers, not {given}")
        return self.network.input_dtype(name, given)

    @collector_paused()
    def _make_plan(self, arrays: Mapping[str, Any]) -> _Plan:
        specs = {name: Spec(array.shape, np.dtype(array.dtype)) for name, array in arrays.items()}
        dense = all(isinstance(array, np.ndarray) for array in arrays.values())
        if not dense or (lowered := self.network.lower(specs)) is None:
            self._memo.pop(Reserve, None)
            return _Plan(self.network.interpret(specs, self.options), specs, None)
        runner = Program(lowered.graph, self.options).bind(dict(enumerate(lowered.weights)), self._memo)
        if seeds := lowered.graph.seed_count:
            return _Plan(lambda *buffers: runner(*buffers, *streams.draw(cpu(), seeds)), specs, runner, seeds)
        return _Plan(runner, specs, runner)

    @property
    def execution_chains(self) -> list[list[str]]:
        """The names of layers, in runs that one thread could take from end to end; runs may go side by side.

        After a call these are the kernels of its plan, where fused layers are one; before, the layers of the file.
        """
        chains = getattr(self._latest and self._latest.runner, "chains", None)
        return self.network.layer_chains() if chains is None else [list(chain) for chain in chains]

    def export_onnx(
        self,
        path: Target,
        input_shapes: InputShapes | None = None,
        dynamic_axes: Mapping[str, Mapping[int, str]] | None = None,
        input_types: Mapping[str, Any] | None = None,
    ) -> None:
        """Write the model as an ONNX file. The inputs have these shapes, or the file's, or those of the latest call.

        The first axis takes any extent, if the model allows it. `dynamic_axes` names such axes instead, as in
        ``{"data": {0: "batch", 2: "height"}}``; ``{}`` fixes them all.
        """
        from remx.onnx.exporting import export_network  # needs the onnx extra

        latest = self._latest.specs if self._latest and input_shapes is None else {}
        shapes = {name: spec.shape for name, spec in latest.items()} if input_shapes is None else input_shapes
        types = {name: spec.dtype for name, spec in latest.items()} | dict(input_types or {})
        export_network(self.network, path, shapes, dynamic_axes, types)

    def _workload(self, inputs: Mapping[str, Any] | None) -> tuple[_Plan, list[Buffer]]:
        if inputs is None and self._latest is not None:
            inputs = {name: np.zeros(*spec) for name, spec in self._latest.specs.items()}
        elif inputs is None:
            shapes = self.network.declared_shapes()
            if unknown := [name for name in self.input_names if name not in shapes]:
                raise GraphError(f"the size of {unknown[0]!r} is not known yet: call the model first, or pass inputs=")
            inputs = {name: np.zeros(shapes[name], np.float32) for name in self.input_names}
        plan, buffers = self._prepare((), inputs)
        self._latest = plan
        return plan, buffers

    def profile(self, runs: int = 1, inputs: Mapping[str, Any] | None = None) -> list[StepTime]:
        """Return the mean time of each step of the plan. By default the inputs are zeros like the last call's."""
        if runs < 1:
            raise ParameterError(f"runs must be at least 1, not {runs}")
        plan, buffers = self._workload(inputs)
        if not hasattr(plan.runner, "profile"):
            return [StepTime(self.network.name, "all layers", _mean_seconds(plan, buffers, runs))]
        samples = [plan.runner.profile(*buffers, *streams.draw(cpu(), plan.seeds)) for _ in range(runs)]
        return [
            StepTime(step[0][0], step[0][1], sum(each[2] for each in step) / runs)
            for step in zip(*samples, strict=True)
        ]

    def benchmark(
        self, warmup_runs: int, main_runs: int, run_individual: bool = False, inputs: Mapping[str, Any] | None = None
    ) -> list[float]:
        """Return the mean milliseconds of a run and then, if `run_individual`, those of each step of `profile`."""
        if warmup_runs < 0 or main_runs < 1:
            raise ParameterError(f"warmup_runs must be at least 0 and main_runs 1, not {warmup_runs} and {main_runs}")
        plan, buffers = self._workload(inputs)
        for _ in range(warmup_runs):
            plan.run(*buffers)
        whole = _mean_seconds(plan, buffers, main_runs)
        steps = self.profile(main_runs, inputs) if run_individual else []
        return [seconds * 1e3 for seconds in (whole, *(step.seconds for step in steps))]


def _mean_seconds(plan: _Plan, buffers: Sequence[Buffer], runs: int) -> float:
    began = perf_counter()
    for _ in range(runs):
        plan.run(*buffers)
    return (perf_counter() - began) / runs
