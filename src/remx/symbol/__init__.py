"""Graphs of operators, to be inspected, saved and run later: `mx.sym`."""

from collections.abc import Sequence as _Sequence
from importlib import import_module as _import_module
from typing import TYPE_CHECKING
from typing import Any as _Any

from remx import core as _core
from remx.frontend import Arithmetic as _Arithmetic
from remx.symbol import _internal, contrib, image, linalg, op, random
from remx.symbol.creation import arange as arange
from remx.symbol.creation import eye as eye
from remx.symbol.creation import full as full
from remx.symbol.creation import histogram as histogram
from remx.symbol.creation import linspace as linspace
from remx.symbol.creation import ones as ones
from remx.symbol.creation import zeros as zeros
from remx.symbol.custom import Custom as Custom
from remx.symbol.lowering import lower_graph as _lower_graph
from remx.symbol.symbol import Group as Group
from remx.symbol.symbol import Symbol as Symbol
from remx.symbol.symbol import Variable as Variable
from remx.symbol.symbol import frontend as _frontend
from remx.symbol.symbol import load as load
from remx.symbol.symbol import load_json as load_json
from remx.symbol.symbol import var as var

_shared = _Arithmetic(_frontend)
maximum, minimum, hypot, split_v2 = _shared.maximum, _shared.minimum, _shared.hypot, _shared.split_v2
pow = power = _shared.power

_ON_FIRST_USE = {"sparse": "sparse", "np": "numpy", "numpy": "numpy", "npx": "numpy_extension"}


def lower(symbol: Symbol, specs: _Sequence[_core.Spec], is_train: bool = False) -> _core.Graph:
    """Return the symbol as a graph of primitives, given the shape and type of each of its `list_inputs`."""
    return _lower_graph(symbol._graph, specs, is_train)


def __getattr__(name: str) -> _Any:
    if name in _ON_FIRST_USE:
        return _import_module(f"{__name__}.{_ON_FIRST_USE[name]}")
    if name in ("CachedGraph", "CachedOp"):  # they need arrays, and a `Model` does not
        return getattr(_import_module(f"{__name__}.running"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if TYPE_CHECKING:
    from remx.frontend.stubs.public import *  # noqa: F403
    from remx.symbol.running import CachedGraph as CachedGraph
    from remx.symbol.running import CachedOp as CachedOp

_frontend.publish(globals())
