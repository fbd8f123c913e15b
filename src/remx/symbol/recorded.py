"""From the tape to a symbol."""

from itertools import count
from typing import Any

from remx.errors import UnsupportedError
from remx.ndarray.base import Array
from remx.ndarray.dispatch import origins
from remx.ndarray.execution import ProgramEntry
from remx.ndarray.tape import Source, entries_behind, source_of
from remx.symbol.symbol import Symbol, frontend, var


def symbol_behind(array: Array) -> Symbol:
    """Return the recorded operators that made `array`. Their other inputs become the variables var0, var1, ..."""
    symbols: dict[Any, Symbol] = {}
    numbers = count()

    def symbol_for(source: Source | None) -> Symbol:
        if source is None or source not in symbols:
            symbols[source] = var(f"var{next(numbers)}")
        return symbols[source]

    for entry in reversed(entries_behind([source_of(array)])):
        if not isinstance(entry, ProgramEntry) or entry.program not in origins:
            raise UnsupportedError("get_symbol follows plain operators only: no views, indexing, blocks or Functions")
        operator, parameters, arrays, operands = origins[entry.program]
        values = {name: each.buffer.item() for name, each in zip(operands, entry.inputs[arrays:], strict=False)}
        inputs = map(symbol_for, entry.sources[:arrays])
        outputs = frontend.functions[operator.name](*inputs, **parameters, **values)
        symbols.update({(entry, position): outputs[position] for position in range(entry.output_count)})
    return symbol_for(source_of(array))
