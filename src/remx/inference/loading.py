"""From what a user calls a model (a file, a prefix, a folder) to a `Model`."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import remx
from remx import system
from remx.backends.cpu.slab import SMALLEST_SLAB, Reserve
from remx.compiler import Memo, Options, Precision
from remx.compiler.program import compile_setting
from remx.core import Buffer
from remx.core.collector import collector_paused
from remx.core.sparse_format import CsrParts, RowSparseParts
from remx.errors import DTypeError, FileError, FormatError, GraphError, ParameterError
from remx.formats.arrays import read_ahead, read_arrays
from remx.formats.files import FilePath, Source, file_errors, name_of
from remx.formats.whole import WholeFile
from remx.inference.model import Model

if TYPE_CHECKING:
    from remx.symbol import Symbol

_GRAPH_FILE = re.compile(r"(.*?)(-symbol)?\.json(\.gz)?")
_NET_SUFFIXES = (".pb", ".pbtxt", ".prototxt")
_WEIGHTS_FILE = re.compile(r"(.*?)(?:-(\d{4,}))?\.params")


def load(
    path: FilePath | Symbol,
    params: Source | Mapping[str, Any] | None = None,
    epoch: int | None = None,
    precision: Precision = "auto",
    threads: int | None = None,
    outputs: Sequence[str] | str | None = None,
) -> Model:
    """Load a trained model from its symbol file, its weights file, their common prefix or their folder.

    The weights are `params`, a file or arrays by name, or else the file of `epoch`, by default the last. `outputs`
    names layers whose values replace the graph's own outputs. Loading runs no code from the files.
    For Caffe2, `path` is a predict net or its folder, and `params` by default the init net beside it.
    """
    options = Options(precision, threads, always_compile=True)
    if params is not None and epoch is not None:
        raise ParameterError("give either params or epoch, not both")
    outputs = [outputs] if isinstance(outputs, str) else outputs
    if not isinstance(path, str | os.PathLike):
        if not isinstance(path, remx.symbol.Symbol):
            raise DTypeError(f"load takes a path or a symbol, not {type(path).__name__}")
        return _load_symbol(path, params, outputs, options)
    if (nets := caffe2_nets(Path(path))) is not None:
        from remx.inference.caffe2 import load_network  # protobuf is slow to import

        if epoch is not None:
            raise ParameterError("a Caffe2 model has no epochs; name its init net with params")
        return Model(load_network(Path(path), nets, params, outputs), options)
    graph_file = find_graph(Path(path))
    if params is None and graph_file.exists():
        params = path if epoch is None and Path(path).suffix == ".params" else _find_weights(graph_file, epoch)
    return _load_symbol(graph_file, params, outputs, options)


@collector_paused()
def _load_symbol(
    given: Path | Symbol, params: Source | Mapping[str, Any] | None, outputs: Sequence[str] | None, options: Options
) -> Model:
    # A large file of weights is read while Python imports what the model will need.
    pending = None if params is None or isinstance(params, Mapping) else read_ahead(params)
    memo: Memo = {}
    if isinstance(pending, WholeFile) and compile_setting() != "never":
        memo[Reserve] = Reserve(pending.size, pending.wait)
    from remx.inference.symbolic import SymbolNetwork
    from remx.symbol.lowering import marked_options

    graph, name = (remx.symbol.load(given), str(given)) if isinstance(given, Path) else (given, "the symbol")
    if options.precision == "auto" and (marked := marked_options(graph._graph)):
        options = replace(options, precision=marked.precision)
    if outputs is not None:
        graph = _select(graph, outputs, name)
    if memo:
        _import_backend()
    if isinstance(params, Mapping):
        weights, source = {key: _copied(value) for key, value in params.items()}, "params"
    elif pending is not None:
        weights, source = read_weights(pending), name_of(pending)
        if sum(value.nbytes for value in weights.values()) < SMALLEST_SLAB:
            weights = {key: _copied(value) for key, value in weights.items()}
    else:
        weights, source = {}, "the call (pass params=)" if graph is given else f"any .params file beside {name}"
    return Model(SymbolNetwork(graph, without_prefixes(weights), name, source), options, memo)


def _import_backend() -> None:
    import_module("remx.compiler.pipeline")
    import_module("remx.compiler.selection").import_rules()
    import_module("remx.backends.cpu.jit")


def _files_in(folder: Path) -> list[Path]:
    with file_errors("list", folder):
        return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith("._")]


def caffe2_nets(path: Path) -> list[Path] | None:
    """The NetDef files in a folder, or beside a file, if that is a Caffe2 model's."""
    if not path.is_dir() and path.suffix not in _NET_SUFFIXES:
        return None
    files = _files_in(path if path.is_dir() else path.parent)
    nets = [file for file in files if file.suffix in _NET_SUFFIXES]
    return None if path.is_dir() and (not nets or any("symbol.json" in file.name for file in files)) else nets


def find_graph(path: Path) -> Path:
    """Return the symbol file of what a user calls a model."""
    if path.is_dir():
        found = [file for file in _files_in(path) if _GRAPH_FILE.fullmatch(file.name)]
        found = [file for file in found if "symbol.json" in file.name] or found
        if len(found) != 1:
            which = "".join(f"\n  {file}" for file in found)
            raise FileError(f"{path} must hold one symbol file (NAME-symbol.json), but holds {len(found)}{which}")
        return found[0]
    weights = _WEIGHTS_FILE.fullmatch(path.name)
    if path.exists() and not weights:
        return path
    prefix = weights[1] if weights else path.name
    for ending in ("-symbol.json", "-symbol.json.gz", ".json"):
        if (candidate := path.parent / f"{prefix}{ending}").is_file():
            return candidate
    if _GRAPH_FILE.fullmatch(path.name):
        return path  # reading it says what is wrong
    raise FileError(f"cannot find a model at {path}: there is no {path.parent / prefix}-symbol.json")


def _find_weights(graph_file: Path, epoch: int | None) -> Path | None:
    prefix = named[1] if (named := _GRAPH_FILE.fullmatch(graph_file.name)) else graph_file.name
    if epoch is not None:
        return graph_file.with_name(f"{prefix}-{epoch:04d}.params")
    files = _files_in(graph_file.parent)
    matches = {file: match for file in files if (match := _WEIGHTS_FILE.fullmatch(file.name))}
    if own := {int(match[2] or -1): file for file, match in matches.items() if match[1] == prefix}:
        return own[max(own)]
    # Under another name, a file is this graph's only if there is no other that it could be for.
    alone = len(matches) == 1 and sum("symbol.json" in file.name and file != graph_file for file in files) == 0
    return next(iter(matches)) if alone else None


def _select(graph: Symbol, names: Sequence[str], where: str) -> Symbol:
    entries = {entry.name: entry for entry in graph.get_internals()._entries}
    layers = {entry.node.name: entry for entry in entries.values() if entry.output == 0}
    if unknown := [name for name in names if name not in entries and name not in layers]:
        last = ", ".join(list(entries)[-6:])
        raise GraphError(f"{where} has no layer {unknown[0]!r}; its last ones are {last}")
    if not names:
        raise ParameterError("outputs must name at least one layer")
    return remx.symbol.Symbol(entries.get(name) or layers[name] for name in names)


def _copied(value: Any) -> Buffer:
    """Small weights are often read as they are, and a vector takes longer to load if it straddles two cache lines."""
    array = np.asarray(value.asnumpy() if hasattr(value, "asnumpy") else value)
    if not 0 < array.nbytes < system.HUGE_PAGE or array.dtype.hasobject:
        return np.array(array, order="C")
    copy = system.allocate(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def without_prefixes(weights: Mapping[str, Buffer]) -> dict[str, Buffer]:
    """Take "arg:" and "aux:" off the names of a checkpoint's weights."""
    return {key[4:] if key.startswith(("arg:", "aux:")) else key: value for key, value in weights.items()}


def read_weights(source: Source | WholeFile) -> dict[str, Buffer]:
    """Return the arrays of a weights file, all dense."""
    stored = read_arrays(source)
    if stored and not isinstance(stored, dict):
        raise FormatError(f"{name_of(source)}: holds a list of arrays, but weights need names")
    return {key: _dense(value) for key, value in dict(stored or {}).items() if value is not None}  # type: ignore[arg-type]


def _dense(stored: Buffer | CsrParts | RowSparseParts) -> Buffer:
    if isinstance(stored, np.ndarray):
        return stored
    dense = np.zeros(stored.shape, stored.data.dtype)
    if isinstance(stored, CsrParts):
        dense[np.repeat(np.arange(len(dense)), np.diff(stored.indptr)), stored.indices] = stored.data
    elif len(stored.indices):
        dense[stored.indices] = stored.data
    return dense
