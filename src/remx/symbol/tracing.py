"""Loops and branches on symbols. Each function is called once, and the nodes that it makes become a body."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import remx
from remx.attribute import AttrScope
from remx.base import _as_list
from remx.errors import GraphError
from remx.frontend.nesting import leaves, nested_like, step_results
from remx.symbol import composition
from remx.symbol.calls import make_call
from remx.symbol.graph import Entry, Node, rebuilt, topological_order
from remx.symbol.lowering import Subgraph
from remx.symbol.symbol import Symbol, frontend

_MARK = "__subgraph_name__"


class _Body(AttrScope):
    """A scope that marks the nodes made in it, so that they can be cut out of the graph around them."""

    def __init__(self, name: str) -> None:
        counts = AttrScope._subgraph_names
        self._name = f"{name}{counts[name]}"
        counts[name] += 1
        super().__init__(**{_MARK: self._name})
        self.formal: list[Entry] = []
        """The variables that stand for the function's arguments."""

    def arguments(self, actual: Any, symbols: Sequence[Symbol]) -> Any:
        """Return a new variable for each of `symbols`, nested as they are in `actual`."""
        entries = [Entry(Node(f"{self._name}_input{len(self.formal) + i}", {})) for i in range(len(symbols))]
        self.formal += entries
        return nested_like(actual, [type(symbol)([entry]) for symbol, entry in zip(symbols, entries, strict=True)])

    def cut(self, results: Sequence[Symbol], state_count: int = 0) -> Self:
        """Set `graph`, and `sources`: what each of its variables stands for. The last results are the new states."""
        heads: list[Entry] = []
        with self:
            for result in results:
                # MXNet runs a body only if each output is computed inside it, and for that output alone.
                entry = result._single(self._name)
                is_own = self._holds(entry.node) and entry not in heads
                heads.append(entry if is_own else frontend.functions["identity"](result)._entries[0])
            read = {entry for node in topological_order(heads, self._holds) for entry in node.inputs}
            for back in range(-state_count, 0):
                if self.formal[back] not in read:  # a body's inputs are found by walking back from its outputs
                    tied = Symbol([heads[back]]), Symbol([self.formal[back]])
                    heads[back] = frontend.functions["_identity_with_attr_like_rhs"](*tied)._entries[0]
        nodes = topological_order(heads, self._holds)
        outer = dict.fromkeys(entry for node in nodes for entry in node.inputs if not self._holds(entry.node))
        inner = {entry: Entry(Node(entry.name, {})) for entry in outer}
        self.graph = Subgraph(rebuilt(nodes, heads, inner))
        source_of = {variable.node: entry for entry, variable in inner.items()}
        self.sources = [source_of[node] for node in self.graph.variables]
        return self

    def _holds(self, node: Node) -> bool:
        return node.call is not None and node.attrs.get(_MARK) == self._name


def _symbols(nested: Any, what: str) -> list[Symbol]:
    return leaves(nested, Symbol, what)


def _node(op: str, bodies: Sequence[_Body], inputs: Sequence[Entry], like: Symbol, **parameters: Any) -> list[Symbol]:
    counts = {"num_args": len(inputs) + len(bodies), "num_outputs": len(bodies[-1].graph.heads)}
    attrs = composition.attributes(None, counts | parameters)
    call = make_call(op, attrs, len(inputs), [body.graph for body in bodies])
    return list(type(like)(composition.connected(call, composition.new_name(None, op), attrs, inputs, {}).outputs))


def foreach(body: Callable[[Any, Any], Any], data: Any, init_states: Any, name: str = "foreach") -> tuple[Any, Any]:
    """Apply ``outputs, states = body(row, states)`` to each row of `data`. Return the stacked outputs and last states.

    The data, the states and the outputs may each be a symbol or nested lists of symbols.
    """
    rows, states = _symbols(data, "foreach: data"), _symbols(init_states, "foreach: the states")
    with _Body(name) as step:
        result = body(step.arguments(data, rows), step.arguments(init_states, states))
    outputs, new_states = step_results("foreach", result, Symbol, len(states))
    step.cut([*outputs, *new_states], len(states))
    if not rows or not set(step.formal) <= set(step.sources):
        raise GraphError("foreach: needs data, and its body must use all of it")
    places = [step.sources.index(entry) for entry in step.formal]
    others = [place for place in range(len(step.sources)) if place not in places]
    inputs = [*(symbol._single("foreach") for symbol in (*rows, *states)), *(step.sources[place] for place in others)]
    locations = {"in_data_locs": places[: len(rows)], "in_state_locs": places[len(rows) :], "remain_locs": others}
    results = _node("_foreach", [step], inputs, rows[0], num_out_data=len(outputs), **locations)
    return nested_like(result[0], results), nested_like(result[1], results[len(outputs) :])


def while_loop(
    cond: Callable[..., Any],
    func: Callable[..., Any],
    loop_vars: Any,
    max_iterations: int | None = None,
    name: str = "while_loop",
) -> tuple[Any, Any]:
    """While ``cond(*loop_vars)`` holds, apply ``outputs, loop_vars = func(*loop_vars)``, up to `max_iterations` times.

    Return the outputs, stacked and padded with zeros to `max_iterations` rows, and the last `loop_vars`.
    """
    limit, states = (
        remx.ndarray.control_flow.iteration_limit(max_iterations),
        _symbols(loop_vars, "while_loop: loop_vars"),
    )
    if not states:
        raise GraphError("while_loop: needs at least one loop variable")
    with _Body(f"{name}_cond") as test:
        condition = _symbols(cond(*_as_list(test.arguments(loop_vars, states))), "while_loop: the condition")
    with _Body(f"{name}_func") as step:
        result = func(*_as_list(step.arguments(loop_vars, states)))
    outputs, new_states = step_results("while_loop", result, Symbol, len(states))
    test.cut(condition)
    step.cut([*outputs, *new_states], len(states))
    # A loop variable is an input of its own, even where a body also reads the first value directly.
    as_in_step = dict(zip(test.formal, step.formal, strict=True))
    tested = [as_in_step.get(entry, entry) for entry in test.sources]
    positions = {entry: position for position, entry in enumerate(dict.fromkeys((*tested, *step.sources)))}
    actual = {formal: state._single("while_loop") for formal, state in zip(step.formal, states, strict=True)}
    results = _node(
        "_while_loop",
        [test, step],
        [actual.get(entry, entry) for entry in positions],
        states[0],
        cond_input_locs=[positions[entry] for entry in tested],
        func_input_locs=[positions[entry] for entry in step.sources],
        func_var_locs=[step.sources.index(entry) for entry in step.formal],
        max_iterations=limit,
        num_out_data=len(outputs),
    )
    return nested_like(result[0], results), nested_like(loop_vars, results[len(outputs) :])


def cond(pred: Symbol, then_func: Callable[[], Any], else_func: Callable[[], Any], name: str = "cond") -> Any:
    """Return ``then_func()`` if the one element of `pred` is not zero, and otherwise ``else_func()``.

    Both must give the same shapes and types. Only the branch that is taken is computed.
    """
    bodies = [_Body(f"{name}_pred").cut(_symbols(pred, "cond: pred"))]
    for branch, function in (("then", then_func), ("else", else_func)):
        with _Body(f"{name}_{branch}") as body:
            result = function()
        bodies.append(body.cut(_symbols(result, f"cond: the result of {branch}_func")))
    inputs = list(dict.fromkeys(entry for body in bodies for entry in body.sources))
    roles = zip(("cond", "then", "else"), bodies, strict=True)
    locations = {f"{role}_input_locs": list(map(inputs.index, body.sources)) for role, body in roles}
    return nested_like(result, _node("_cond", bodies, inputs, pred, **locations))
