"""A symbol bound to arrays, which runs forwards and backwards."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from remx.context import Context, resolve
from remx.core import Spec, as_dtype
from remx.errors import BoundsError, DTypeError, GraphError, ParameterError, ShapeError, UsageError
from remx.lazy import cached_property
from remx.ndarray import NDArray, array, gradients, zeros
from remx.ndarray.base import push
from remx.ndarray.execution import ProgramEntry
from remx.ndarray.gradients import Modes
from remx.ndarray.tape import Produced
from remx.symbol.graph import Entry, Node, OperatorGraph
from remx.symbol.inference import describe_shape, infer
from remx.symbol.queries import by_entry, read_shape
from remx.symbol.running import CachedGraph
from remx.symbol.storage import declared_stypes, find_sparse

if TYPE_CHECKING:
    from remx.symbol import Symbol


def _in_order(what: str, given: Any, nodes: Sequence[Node], required: bool) -> list[Any]:
    """Return an array for each variable, from a list or by name."""
    arrays = [given.get(node.name) for node in nodes] if isinstance(given, Mapping) else list(given)
    if len(arrays) != len(nodes):
        raise GraphError(f"{what} has {len(arrays)} arrays, but needs one each for {[node.name for node in nodes]}")
    for node, value in zip(nodes, arrays, strict=True):
        if value is None and required:
            raise GraphError(f"{what} has no array for {node.name!r}")
        if value is not None and not isinstance(value, NDArray):
            raise DTypeError(f"{what}: {node.name!r} must be an NDArray, not {type(value).__name__}")
    return arrays


def _requests(given: Any, nodes: Sequence[Node]) -> list[str]:
    if isinstance(given, str):
        given = [given] * len(nodes)
    requests = [given.get(node.name, "null") for node in nodes] if isinstance(given, Mapping) else list(given)
    if len(requests) != len(nodes) or not set(requests) <= {"write", "add", "null"}:
        raise ParameterError(f"grad_req must be 'write', 'add' or 'null' for each argument, not {given!r:.200}")
    return requests


def _by_name(names: Sequence[str], arrays: Sequence[Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in zip(names, arrays, strict=True):
        if found.setdefault(name, value) is not value:
            raise GraphError(
                f"several different arrays are named {name!r}; use the lists, or give them their own names"
            )
    return found


class _SeenInputs:
    """The dense arguments as a forward pass saw them, in stand-ins on the same memory.

    Until the first backward pass, a write to an argument copies the old values away. After it nothing is copied, as an
    update of the weights must not cost that, and a further backward pass that would read the new values is refused.
    """

    def __init__(self, graph: OperatorGraph, inputs: Sequence[NDArray]) -> None:
        pairs = zip(graph.variables, inputs, strict=True)
        self._arrays = {node: x for node, x in pairs if x.stype == "default" and node not in graph.state}
        self._snapshots = {node: x._snapshot() for node, x in self._arrays.items()}
        self._versions: dict[Node, int] = {}

    @cached_property
    def stand_ins(self) -> dict[Node, NDArray]:
        """Arrays for the tape, which does not see the writes to the real ones."""
        return {node: NDArray(self._snapshots[node].buffer, x._context) for node, x in self._arrays.items()}

    def restore(self) -> None:
        """Before a backward pass, lead it to the old values of what has been overwritten."""
        for node, snapshot in self._snapshots.items():
            if (stand_in := self.stand_ins[node])._buffer is not snapshot.buffer:
                for reference in stand_in._own_storage().snapshots:
                    if (saved := reference()) is not None and saved.buffer.size == stand_in.size:
                        saved.buffer = snapshot.buffer.reshape(saved.buffer.shape)
                stand_in._buffer = snapshot.buffer
        for node, version in self._versions.items():
            value = self._arrays[node]
            if value._own_storage().version != version and value._buffer is self.stand_ins[node]._buffer:
                raise UsageError(f"{node.name!r} has changed since the last backward pass; call forward again first")

    def release(self) -> None:
        """After a backward pass, stop guarding the arguments."""
        self._snapshots = {}
        self._versions = {node: x._own_storage().version for node, x in self._arrays.items()}


class Executor:
    """A symbol with an array for each variable. Make one with `Symbol.bind` or `Symbol.simple_bind`.

    Write new values into `arg_arrays`, call `forward`, read `outputs`; then call `backward` and read `grad_arrays`.
    """

    def __init__(self, symbol: Symbol, ctx: Context, args: Any, args_grad: Any, grad_req: Any, aux_states: Any) -> None:
        graph = symbol._graph
        self._symbol, self._graph, self._ctx = symbol, graph, resolve(ctx)
        self.arg_arrays = _in_order("args", args, graph.arguments, required=True)
        self.aux_arrays = _in_order("aux_states", aux_states or [], graph.auxiliary, required=True)
        self.grad_arrays: Any = None if args_grad is None else _in_order("args_grad", args_grad, graph.arguments, False)
        self._grad_req = _requests(grad_req, graph.arguments)
        triples = zip(graph.arguments, self.grad_arrays or (), self._grad_req, strict=False)
        self._wanted = {node: (grad, how) for node, grad, how in triples if grad is not None and how != "null"}
        bound = dict(zip((*graph.arguments, *graph.auxiliary), (*self.arg_arrays, *self.aux_arrays), strict=True))
        for node, (grad, _) in self._wanted.items():
            if grad.shape != bound[node].shape:
                raise ShapeError(f"{node.name!r} has shape {bound[node].shape}, but its gradient has {grad.shape}")
        self._inputs = [bound[node] for node in graph.variables]
        self._run = CachedGraph(graph, graph.likely_weights)
        storages = find_sparse(graph, [each.stype for each in self._inputs])
        stypes = [storages.stypes[head] if storages else "default" for head in graph.heads]
        pairs = zip(self._output_specs(), stypes, strict=True)
        self.outputs = [_reusing(None, spec, self._ctx, stype) for spec, stype in pairs]
        """The same arrays after every `forward`, unless a shape depends on the data."""
        self._recorded: list[NDArray] | None = None
        self._leaves: list[Any] = []
        self._seen: _SeenInputs | None = None
        self._training = False
        self._monitor_callback: Callable[[bytes, NDArray], object] | None = None
        self._monitor_all = False

    def _output_specs(self) -> list[Spec]:
        if all(each.stype == "default" for each in self._inputs):
            if program := self._run.program(self._inputs, training=bool(self._wanted)):
                return [output.spec for output in program.graph.outputs]
        bound = dict(zip(map(Entry, self._graph.variables), self._inputs, strict=True))
        found = infer(self._graph, {e: x.shape for e, x in bound.items()}, {e: x._spec.dtype for e, x in bound.items()})
        return [found.spec(head) or Spec((0,), found.dtypes[head]) for head in self._graph.heads]

    @cached_property
    def arg_dict(self) -> dict[str, NDArray]:
        """The arguments by name."""
        return _by_name(self._symbol.list_arguments(), self.arg_arrays)

    @cached_property
    def grad_dict(self) -> dict[str, Any]:
        """The gradient of each argument, or None, by name."""
        return _by_name(self._symbol.list_arguments(), self.grad_arrays or [None] * len(self.arg_arrays))

    @cached_property
    def aux_dict(self) -> dict[str, NDArray]:
        """The auxiliary states by name."""
        return _by_name(self._symbol.list_auxiliary_states(), self.aux_arrays)

    @property
    def output_dict(self) -> dict[str, NDArray]:
        """The outputs by name."""
        return _by_name(self._symbol.list_outputs(), self.outputs)

    def forward(self, is_train: bool = False, **kwargs: Any) -> list[NDArray]:
        """Copy in the arguments that are given by name, then compute and return `outputs`."""
        self._recorded = self._seen = None
        for name, value in kwargs.items():
            if name not in self.arg_dict:
                raise DTypeError(f"forward: there is no argument {name!r}, only {list(self.arg_dict)!r:.400}")
            self._copy_in(name, value, self.arg_dict[name])
        self._training = bool(is_train)
        if self._wanted:
            self._seen = _SeenInputs(self._graph, self._inputs)
        try:
            results = self._compute(recording=bool(self._wanted) and (self._training or not self._is_repeatable))
        except BoundsError as error:  # it comes from the data, and programs look for such errors where they read
            if any(output.stype != "default" for output in self.outputs):
                raise
            push(partial(_fail, error), [], self.outputs)
            return self.outputs
        for position, (output, result) in enumerate(zip(self.outputs, results, strict=True)):
            if output._spec == result._spec and output.stype == result.stype == "default":
                output._assign(result._read())
            elif output._spec == result._spec and output.stype == result.stype:
                result.detach().copyto(output)
            else:
                self.outputs[position] = result.detach()
        return self.outputs

    @cached_property
    def _is_repeatable(self) -> bool:
        """Whether `backward` can run an inference pass again, so that the pass itself need keep nothing."""
        dense = all(each.stype == "default" for each in self._inputs)
        program = self._run.program(self._inputs, training=False) if dense else None
        return program is not None and not program.graph.seed_count

    def _compute(self, recording: bool) -> list[NDArray]:
        observer = self._observe if self._monitor_callback else None
        with Modes(recording, self._training):
            results = self._run(self._tracked() if recording else self._inputs, NDArray, observer, self._ctx)
        self._recorded = results if recording else None
        return results

    def _tracked(self) -> list[NDArray]:
        """Return stand-ins for the inputs that send gradients to this executor's arrays, and to no others."""
        assert self._seen
        stand_ins = []
        leaves: dict[int, Any] = {}
        for node, value in zip(self._graph.variables, self._inputs, strict=True):
            stand_in = self._seen.stand_ins[node] if node in self._seen.stand_ins else value.detach()
            if node in self._wanted:
                gradients.mark(stand_in, *self._wanted[node])
                stand_in._source = leaves.setdefault(id(self._wanted[node][0]), stand_in._source)
            stand_ins.append(stand_in)
        self._leaves = list(leaves.values())
        return stand_ins

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        """Write or add the gradients to `grad_arrays`, given those of the outputs. Those left out are ones."""
        if not self._wanted:
            return
        if isinstance(out_grads, Mapping):
            out_grads = [out_grads.get(name) for name in self._symbol.list_outputs()]
        given = [out_grads] if isinstance(out_grads, NDArray) else list(out_grads or ())
        if not all(each is None or isinstance(each, NDArray) for each in given):
            raise DTypeError(f"backward: takes an NDArray for each of the {len(self.outputs)} outputs")
        self._seen = self._seen or _SeenInputs(self._graph, self._inputs)
        self._seen.restore()
        heads = self._recorded or self._compute(recording=True)
        given += [None] * (len(heads) - len(given))  # MXNet also lets there be too many
        reached = [(head, each) for head, each in zip(heads, given, strict=False) if head._source is not None]
        for leaf in self._leaves:
            leaf.fresh = False
        gradients.backward([head for head, _ in reached], [_needed(*pair) for pair in reached], True, is_train)
        for leaf in self._leaves:
            if leaf.request == "write" and not leaf.fresh:
                leaf.gradient[...] = 0
        self._seen.release()

    def _copy_in(self, name: str, value: Any, target: NDArray) -> None:
        if not isinstance(value, NDArray | np.ndarray):
            raise DTypeError(f"{name!r} must be an array, not {type(value).__name__}")
        if value.shape != target.shape:
            raise ShapeError(f"{name!r} was bound with shape {target.shape}, but is given {value.shape}")
        with Modes(False, None):
            (value if isinstance(value, NDArray) else array(value, dtype=target.dtype)).copyto(target)

    def copy_params_from(
        self,
        arg_params: Mapping[str, NDArray],
        aux_params: Mapping[str, NDArray] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        """Copy values into the arguments and the auxiliary states, by name."""
        for values, targets, what in ((arg_params, self.arg_dict, "argument"), (aux_params, self.aux_dict, "state")):
            for name, value in (values or {}).items():
                if name in targets:
                    self._copy_in(name, value, targets[name])
                elif not allow_extra_params:
                    raise GraphError(f"there is no {what} {name!r}; pass allow_extra_params=True to skip it")

    def set_monitor_callback(self, callback: Callable[[bytes, NDArray], object], monitor_all: bool = False) -> None:
        """Have `forward` call ``callback(name, array)`` for each operator's outputs and, if asked, its inputs too.

        `backward` calls it for the gradient of each input, as ``<node>_backward_output<position>``.
        """
        self._run.gradient_observer = self._observe
        self._monitor_callback, self._monitor_all = callback, monitor_all

    def _observe(self, name: str, op: str, value: NDArray, is_input: bool) -> None:
        if self._monitor_callback and (self._monitor_all or not is_input):
            with Modes(False, None):
                self._monitor_callback(name.encode(), value)

    def reshape(self, partial_shaping: bool = False, allow_up_sizing: bool = False, **kwargs: Any) -> Executor:
        """Return an executor for other input shapes, on the same memory wherever that is enough.

        `partial_shaping` lets arguments that are not named change shape, and `allow_up_sizing` lets any grow.
        """
        graph = self._graph
        dtypes = {Entry(node): value._spec.dtype for node, value in zip(graph.variables, self._inputs, strict=True)}
        specs = _variable_specs(graph, by_entry(graph, kwargs, read_shape), dtypes)

        def resized(node: Node, old: NDArray | None) -> NDArray | None:
            shape = specs[node].shape
            if old is None or old.shape == shape:
                return old
            if not partial_shaping and node.name not in kwargs:
                raise ShapeError(f"{node.name!r} would go from {old.shape} to {shape}; allow it with partial_shaping")
            if not allow_up_sizing and prod(shape) > old.size:
                raise ShapeError(f"{node.name!r} would grow from {old.shape} to {shape}; allow it with allow_up_sizing")
            return _reusing(old, Spec(shape, old._spec.dtype), self._ctx)

        args = list(map(resized, graph.arguments, self.arg_arrays))
        grads = self.grad_arrays and list(map(resized, graph.arguments, self.grad_arrays))
        states = list(map(resized, graph.auxiliary, self.aux_arrays))
        executor = Executor(self._symbol, self._ctx, args, grads, self._grad_req, states)
        pairs = zip(self.outputs, executor.outputs, strict=True)
        executor.outputs = [_reusing(old, new._spec, self._ctx) for old, new in pairs]
        if self._monitor_callback:
            executor.set_monitor_callback(self._monitor_callback, self._monitor_all)
        return executor

    def get_optimized_symbol(self) -> Symbol:
        """Return the symbol. remx optimises the primitives that it is lowered to, and leaves its operators alone."""
        return self._symbol

    def debug_str(self) -> str:
        """Describe the graph, and the memory that it holds for its outputs and for the backward pass."""
        held = sum(output._buffer.nbytes for output in self.outputs)
        if self._wanted and (program := self._run.program(self._inputs, training=True)):
            forward = program.derivative(tuple([node in self._wanted for node in self._graph.variables])).forward
            held = sum(tensor.size * tensor.dtype.itemsize for tensor in forward.graph.outputs)
        return f"{self._symbol.debug_str()}Total {held >> 20} MB allocated\n"


def _fail(error: Exception, *_: object) -> None:
    raise error


def _needed(head: NDArray, gradient: NDArray | None) -> NDArray | None:
    """Drop a gradient of another shape if nothing reads it. Programs pass placeholders for losses and indices."""
    if gradient is not None and gradient.shape != head.shape and isinstance(source := head._source, Produced):
        if isinstance(source.entry, ProgramEntry) and not source.entry.reads_gradient(source.position):
            return None
    return gradient


def _reusing(old: NDArray | None, spec: Spec, ctx: Context, stype: str = "default") -> NDArray:
    """Return an array with `spec`: on the start of the memory of `old` if it fits there, else a new one."""
    size, stype = prod(spec.shape), stype if old is None else old.stype
    if stype != "default":
        return zeros(spec.shape, ctx, spec.dtype, stype=stype)
    if old is None or old._spec.dtype != spec.dtype or old.size < size:
        return NDArray(np.zeros(*spec), ctx)
    return old if old.shape == spec.shape else old._view(lambda buffer: buffer.reshape(-1)[:size].reshape(spec.shape))


def _variable_specs(graph: OperatorGraph, shapes: Mapping[Entry, Any], dtypes: Mapping[Entry, Any]) -> dict[Node, Spec]:
    found = infer(graph, shapes, dtypes)
    specs = {node: spec for node in graph.variables if (spec := found.spec(Entry(node)))}
    if unknown := [node for node in graph.variables if node not in specs]:
        listed = ", ".join(f"{node.name} {describe_shape(found.shapes.get(Entry(node)))}" for node in unknown[:10])
        raise ShapeError(f"the shapes given leave others unknown: {listed}")
    return specs


class Sharing(NamedTuple):
    """Where a new executor may find arrays; see `Symbol.simple_bind`."""

    executor: Executor | None
    names: Collection[str]
    buffers: dict[str, NDArray] | None


def allocate(
    symbol: Symbol,
    ctx: Context,
    grad_req: Any,
    shapes: Mapping[str, Any],
    dtypes: Mapping[str, Any],
    stypes: Mapping[str, str],
    sharing: Sharing,
    groups: Mapping[str, Context],
) -> Executor:
    """Return an executor on arrays that are shared or new. Variables of one name are one array."""
    graph, ctx, other = symbol._graph, resolve(ctx), sharing.executor
    specs = _variable_specs(graph, by_entry(graph, shapes, read_shape), by_entry(graph, dtypes, as_dtype))
    values: dict[tuple[str, Spec], NDArray] = {}
    grads: dict[tuple[str, Spec], NDArray] = {}
    stype_of = dict(zip(graph.variables, declared_stypes(graph, stypes), strict=True))
    storages = find_sparse(graph, list(stype_of.values()))
    by_rows = storages.row_sparse_gradients(graph) if storages else set()

    def home(node: Node) -> Context:
        # The graph is one program, which can reach the memory of other CPU devices only.
        wanted = groups.get(node.attrs.get("__ctx_group__", ""), ctx)
        return wanted if wanted.device_type == ctx.device_type == "cpu" else ctx

    def new_value(node: Node) -> NDArray:
        name, spec, ctx = node.name, specs[node], home(node)
        is_shared = node in graph.state or name in sharing.names
        if other and is_shared and (found := other.aux_dict.get(name, other.arg_dict.get(name))) is not None:
            if found._spec != spec:
                raise ShapeError(f"{name!r} cannot be shared: it has {found._spec} there, but needs {spec} here")
            return found
        if is_shared or sharing.buffers is None or stype_of[node] != "default":
            return _reusing(None, spec, ctx, stype_of[node])
        value = _reusing(old := sharing.buffers.get(name), spec, ctx)
        if old is None or old.size < value.size:
            sharing.buffers[name] = value
        return value

    def new_gradient(node: Node) -> NDArray:
        found = other.grad_dict.get(node.name) if other and node.name in sharing.names else None
        stype = "row_sparse" if node in by_rows else "default"
        return _reusing(None, specs[node], home(node), stype) if found is None else found

    def once(made: dict[tuple[str, Spec], NDArray], make: Callable[[Node], NDArray], node: Node) -> NDArray:
        if (key := (node.name, specs[node])) not in made:
            made[key] = make(node)
        return made[key]

    requests = _requests(grad_req, graph.arguments)
    args, states = ([once(values, new_value, node) for node in nodes] for nodes in (graph.arguments, graph.auxiliary))
    pairs = zip(graph.arguments, requests, strict=True)
    args_grad = [None if request == "null" else once(grads, new_gradient, node) for node, request in pairs]
    return Executor(symbol, ctx, args, args_grad, requests, states)
