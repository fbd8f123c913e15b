"""`HybridBlock`: a block that can also run on symbols, and so be compiled and exported."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from remx import ndarray as nd
from remx import symbol
from remx.compiler import Options, Precision
from remx.core import Spec, as_dtype
from remx.errors import DTypeError, MXNetError, ParameterError, UsageError
from remx.formats.files import FilePath
from remx.formats.symbol_json import VARIABLE
from remx.frontend.tracing import Example, building, example, setting
from remx.gluon.base import Block
from remx.gluon.captured import TracedPerShape, capturing
from remx.gluon.compiled import CompiledBlock
from remx.gluon.nesting import Layout, flatten, layout_of, leaves, mapped
from remx.gluon.parameter import DeferredInitializationError, Parameter, ParameterDict
from remx.gluon.parameter.dictionary import save_values
from remx.gluon.passes import Passes
from remx.gluon.utils import is_numpy, shape_is_known
from remx.ndarray.base import Array
from remx.symbol import Symbol
from remx.system import lock_per_process
from remx.util import is_np_array

_tracing = lock_per_process()
"""Tracing and deferred initialisation change a block, so the first calls of several threads take turns."""

_MEMORY_HINTS = ("static_alloc", "static_shape", "inline_limit", "forward_bulk_size", "backward_bulk_size")
"""Options of `hybridize` that are not for a backend. Every plan allocates as they ask."""


class HybridBlock(Block):
    """A block whose `hybrid_forward(F, x, ...)` uses only the operators of `F`, which is `nd` or `sym`.

    Parameters assigned to attributes arrive as keyword arguments. After `hybridize`, it runs once on symbols, and from
    then on as one compiled program for each combination of input shapes.
    """

    _traces_forward = False
    _static_shape = False
    _depends_on_shapes = False
    """Whether the last trace asked for a shape."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        inherited = (
            getattr(cls, name) is getattr(HybridBlock, name) for name in ("hybrid_forward", "_forward_symbols")
        )
        if "forward" in vars(cls) and all(inherited):
            cls.forward, cls._traces_forward = capturing(cls.forward), True  # type: ignore[method-assign]

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix, params)
        self._active = False
        self._precision: Precision | None = None
        self._passes = Passes()
        self._observer: Callable[..., None] | None = None
        self._in_format: Any = None
        self._out_format: Any = None
        self._cached_graph: Any = ()
        """The input variables and the output symbol, once traced."""
        self._cached_op: Any = None

    def _adopt_from_mxnet(self) -> None:
        super()._adopt_from_mxnet()
        self._precision, self._passes, self._observer = None, Passes(), None
        self._clear_cached_op()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_cached_op": None}

    def hybrid_forward(self, F: Any, *args: Any, **kwargs: Any) -> Any:
        """Compute the outputs with the operators of `F`. Subclasses define it."""
        raise NotImplementedError(f"{type(self).__name__} must define hybrid_forward or forward")

    def forward(self, *args: Any) -> Any:
        """Run on arrays or on symbols."""
        first = args[0] if len(args) == 1 and isinstance(args[0], Array) else self._first_tensor(args)
        if isinstance(first, Symbol):
            return self._forward_symbols(args)
        if self._active:
            return (self._cached_op or self._compile(args))(self, args, first._context)
        context = first._context
        try:
            values = {name: parameter.data(context) for name, parameter in self._reg_params.items()}
        except DeferredInitializationError:
            self._finish_initialization(args, list(self._reg_params.values()))
            values = {name: parameter.data(context) for name, parameter in self._reg_params.items()}
        outputs = self.hybrid_forward(nd, *args, **values)
        if isinstance(outputs, tuple | list) and is_np_array():
            self._check_one_kind(outputs)
        return outputs

    def _check_one_kind(self, outputs: Sequence[Any]) -> None:
        if len({is_numpy(output) for output in outputs if isinstance(output, Array | Symbol)}) > 1:
            raise DTypeError(f"{self.name} returns both mx.nd and mx.np values; convert one kind with as_np_ndarray()")

    def _first_tensor(self, args: Sequence[Any]) -> Any:
        tensors = [value for value in leaves(args) if isinstance(value, Array | Symbol)]
        if not tensors or len({isinstance(tensor, Symbol) for tensor in tensors}) > 1:
            raise ParameterError(f"{self.name}: the inputs must include arrays or symbols, but not both")
        return tensors[0]

    def _forward_symbols(self, args: Sequence[Any]) -> Any:
        variables = {name: parameter.var() for name, parameter in self._reg_params.items()}
        with self.name_scope(), setting(building, False):
            return self.hybrid_forward(symbol, *args, **variables)

    def register_child(self, block: Block, name: str | None = None) -> None:
        if not isinstance(block, HybridBlock):
            raise ParameterError(
                f"the children of a HybridBlock must be HybridBlocks, and {type(block).__name__} is not one"
                " (nn.HybridSequential is, and nn.Sequential is not)"
            )
        super().register_child(block, name)
        self._clear_cached_op()

    def _register_parameter(self, parameter: Parameter, name: str) -> None:
        super()._register_parameter(parameter, name)
        self._clear_cached_op()

    def _has_plain_forward(self) -> bool:
        return type(self).hybrid_forward is HybridBlock.hybrid_forward

    def _clear_cached_op(self) -> None:
        """Have the next call trace the block again."""
        self._cached_graph, self._cached_op = (), None

    def hybridize(
        self,
        active: bool = True,
        backend: str | None = None,
        clear: bool = True,
        precision: Precision | None = None,
        **kwargs: Any,
    ) -> None:
        """Run as a compiled program from now on, or stop doing so.

        `precision` is "auto", "float32" or "bfloat16". `backend` names a graph pass or partitioner to apply, with
        `kwargs` as its options. `static_shape` says that sizes seldom change, so that even a very small block is worth
        generated kernels.
        """
        options = {name: value for name, value in kwargs.items() if name not in _MEMORY_HINTS}
        chosen: dict[str, Any] = {"precision": Options(precision).precision} if precision else {}
        self._static_shape = bool(kwargs.get("static_shape"))
        if self._static_shape:
            chosen["static_shape"] = True
        self._active, self._precision, self._cached_op = bool(active), precision, None
        if clear:
            self._clear_cached_op()
            self._passes.clear(self)
        self._passes.drop_pending()
        if backend:
            self._passes.add(backend, options.pop("backend_opts", None) or options)
        super().hybridize(active, **chosen)

    def optimize_for(self, x: Any, *args: Any, backend: str | None = None, clear: bool = False, **kwargs: Any) -> None:
        """Hybridize, and apply the graph pass or partitioner `backend` for inputs like these, without running."""
        self.hybridize(True, backend, clear, **kwargs)
        try:
            if isinstance(self._first_tensor((x, *args)), Symbol):
                self._get_graph(x, *args)
                self._passes.apply(self, [value for value in leaves((x, *args)) if value is not None])
            else:
                self._compile((x, *args))
        finally:
            self._passes.drop_pending()

    def cast(self, dtype: Any) -> None:
        self._clear_cached_op()
        super().cast(dtype)

    def register_op_hook(self, callback: Callable[..., object], monitor_all: bool = False) -> None:
        def observe(name: str, operator: str, array: Any, is_input: bool) -> None:
            if operator != VARIABLE and (monitor_all or not is_input):
                callback(name.encode(), operator.encode(), array)

        self._observer = observe
        super().register_op_hook(callback, monitor_all)

    def _trace(self, args: Sequence[Any]) -> tuple[list[Symbol], Symbol, Layout]:
        """Run on variables in place of `args`. Return those, the outputs, and the layout of the outputs."""
        tensors = [value for value in leaves(args) if isinstance(value, Array | Symbol)]
        variables = [symbol.var("data" if len(tensors) == 1 else f"data{index}") for index in range(len(tensors))]
        stand_ins = (v.as_np_ndarray() if is_numpy(x) else v for v, x in zip(variables, tensors, strict=True))
        symbols, known = mapped(lambda _: next(stand_ins), args), self._example(variables, tensors)
        with setting(example, known):
            result = self.forward(*symbols) if self._traces_forward else self._forward_symbols(symbols)
        outputs, out_format = flatten(result, "output")
        self._depends_on_shapes = known is not None and known.consulted
        present = [output for output in outputs if output is not None]
        if not present or not all(isinstance(output, Symbol) for output in present):
            raise UsageError(f"{self.name}: given symbols, hybrid_forward must return symbols; use F and not nd in it")
        self._check_one_kind(present)
        return variables, symbol.Group(present, type(present[0])), out_format

    def _example(self, variables: Sequence[Symbol], tensors: Sequence[Any]) -> Example | None:
        if not tensors or not all(isinstance(tensor, Array) for tensor in tensors):
            return None
        inputs = {variable.name: array._spec for variable, array in zip(variables, tensors, strict=True)}
        parameters = self._parameters_by_name()

        def spec_of(name: str) -> Spec | None:
            if name in inputs or (each := parameters.get(name)) is None or not shape_is_known(each.shape):
                return inputs.get(name)
            return Spec(tuple(each.shape), as_dtype(each.dtype))

        return Example(spec_of, tensors[0]._context)

    def _infers_own_shapes(self) -> bool:
        return type(self).infer_shape is not HybridBlock.infer_shape

    def _retraced(self, args: Sequence[Any]) -> tuple[CompiledBlock, Any, Layout]:
        with _tracing():
            arrays = CompiledBlock.checked_inputs(self, args)
            self._cached_graph = ()
            self._get_graph(*args)
            self._passes.apply(self, arrays)
            return CompiledBlock(self), self._cached_graph, self._out_format

    def _get_graph(self, *args: Any) -> Any:
        if not self._cached_graph:
            in_format = layout_of(args, "input")
            variables, output, self._out_format = self._trace(args)
            self._in_format, self._cached_graph = in_format, (variables, output)
            self._passes.start_again()
        return self._cached_graph

    def _compile(self, args: Sequence[Any]) -> Any:
        with _tracing():
            if self._cached_op is None:
                self._passes.undo_if_stale(self)
                _, output = self._get_graph(*args)
                arrays = CompiledBlock.checked_inputs(self, args)
                known, used = self._parameters_by_name(), set(output.list_inputs())
                self._finish_initialization(args, [parameter for name, parameter in known.items() if name in used])
                self._passes.apply(self, arrays)
                compiled: Any = CompiledBlock(self)
                compiled = TracedPerShape(self, args, compiled) if self._depends_on_shapes else compiled
                self._cached_op = self._passes.watching(compiled)
            return self._cached_op

    def _parameters_by_name(self) -> dict[str, Parameter]:
        """The parameters that a graph of this block may use. Those only assigned to an attribute count too."""
        assigned = {each.name: each for block in self._walk() for each in block._reg_params.values()}
        return assigned | self.collect_params()._params

    def _finish_initialization(self, args: Sequence[Any], parameters: Sequence[Parameter]) -> None:
        with _tracing():
            if any(parameter._deferred_init for parameter in parameters):
                self.infer_shape(*args)
                if self._traces_forward and not all(shape_is_known(each.shape) for each in parameters):
                    HybridBlock.infer_shape(self, *args)  # the block's own rule need not cover its children
                for parameter in parameters:
                    parameter._finish_deferred_init()

    def _inferred(self, args: Sequence[Any], fact: str) -> list[tuple[Parameter, Any]]:
        """Infer the "shape" or "dtype" of the parameters from that of `args`."""
        variables, output = self._cached_graph or self._trace(args)[:2]
        arrays = [value for value in leaves(args) if isinstance(value, Array)]
        known, used = self._parameters_by_name(), set(output.list_inputs())
        given = {name: each.shape for name, each in known.items() if fact == "shape" and each._data is not None}
        given |= {str(variable.name): getattr(x, fact) for variable, x in zip(variables, arrays, strict=True)}
        infer = output.infer_shape_partial if fact == "shape" else output.infer_type_partial
        arguments, _, states = infer(**{name: value for name, value in given.items() if name in used})
        names = output.list_arguments() + output.list_auxiliary_states()
        found = zip(names, arguments + states, strict=True)
        return [(known[name], value) for name, value in found if name in known and value is not None and value != ()]

    def infer_shape(self, *args: Any) -> None:
        """Fill in the shapes of the parameters for inputs like `args`."""
        for parameter, shape in self._inferred(args, "shape"):
            parameter.shape = shape

    def infer_type(self, *args: Any) -> None:
        """Set the element types of the parameters for inputs like `args`."""
        for parameter, dtype in self._inferred(args, "dtype"):
            parameter.dtype = dtype

    def export(self, path: FilePath, epoch: int = 0, remove_amp_cast: bool = True) -> tuple[str, str]:
        """Write `path`-symbol.json and `path`-NNNN.params, and return their names. The inputs are "data" or "dataN"."""
        if not self._cached_graph:
            raise MXNetError(f"{self.name} has no graph to export yet: call hybridize(), and then run it once")
        if self._passes.is_stale():
            raise MXNetError(f"weights of {self.name} have changed since a pass folded them: run it once, then export")
        output, known = self._cached_graph[1], self._parameters_by_name()
        roles = dict.fromkeys(output.list_arguments(), "arg") | dict.fromkeys(output.list_auxiliary_states(), "aux")
        files = f"{path}-symbol.json", f"{path}-{epoch:04d}.params"
        save_values(files[1], {f"{roles[name]}:{name}": each for name, each in known.items() if name in roles})
        output.save(files[0], remove_amp_cast=remove_amp_cast)
        return files
