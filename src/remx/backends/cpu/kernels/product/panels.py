"""The packed form of a product's right operand: panels of a few columns, which a tile reads from front to back."""

from dataclasses import dataclass
from typing import Generic, NamedTuple

from remx.backends.cpu.kernels.product.arithmetic import Word, ceil_div, round_up
from remx.backends.cpu.kernels.product.tile import AMX_HALVES, AMX_SIDE, ROUNDED, Method, Panel, Tile
from remx.backends.cpu.language import Index, Pointer, Value, minimum

_UNLIMITED = 1 << 40
"""As the `max_depth` of a format: the depth is not cut into chunks."""


class Panels(NamedTuple, Generic[Word]):
    """Where the parts of one packed matrix lie, in floats.

    First come the `factors` of a paired matrix, then `across` panels. Each has a header for every chunk of the depth,
    and then its rows.
    """

    depth: Word
    columns: Word
    chunks: Word
    chunk_depth: Word
    across: Word
    factors: Word
    panel_size: Word
    size: Word


@dataclass(frozen=True)
class PanelFormat:
    """What the packed form depends on. Tiles that differ only in their rows share it."""

    width: int
    method: Method
    max_depth: int

    @staticmethod
    def of(tile: Tile) -> "PanelFormat":
        """The format that `tile` reads."""
        return PanelFormat(tile.width, tile.method, tile.pitch - 16)

    @staticmethod
    def whole(width: int) -> "PanelFormat":
        """Plain panels that are not cut into chunks, however deep."""
        return PanelFormat(width, "plain", _UNLIMITED)

    @property
    def header(self) -> int:
        """The floats in the header of one chunk."""
        return 2 * self.width if self.method == "paired" else 0

    @property
    def step(self) -> int:
        """The terms that are multiplied at once. The depth is padded with zeros to a multiple."""
        return AMX_SIDE if self.method in AMX_HALVES else 2 if self.method == "bfloat16" else 1

    def layout(self, depth: int, columns: int) -> Panels[int]:
        """Where the parts of a packed matrix of this size lie."""
        chunks, across = ceil_div(depth, self.max_depth) or 1, ceil_div(columns, self.width)
        factors = round_up(depth, 16) if self.method == "paired" else 0
        padded, chunk_depth = round_up(depth, self.step), round_up(ceil_div(depth, chunks), max(self.step, 16))
        panel_size = chunks * self.header + self.width * (padded // 2 if self.method in ROUNDED else padded)
        size = round_up(factors + across * panel_size, 16) | 16  # an odd number of lines, so matrices share no sets
        return Panels(depth, columns, chunks, chunk_depth, across, factors, panel_size, size)

    def panel(self, matrix: Pointer, layout: Panels[Value], index: Index, chunk: Index = 0) -> Panel:
        """One chunk of one panel. The rows of the later chunks follow on."""
        start, depth = matrix + (layout.factors + layout.panel_size * index), layout.chunk_depth * chunk
        rows = layout.chunks * self.header + (depth >> 1 if self.method in ROUNDED else depth) * self.width
        return Panel(start + rows, start + chunk * self.header)


def chunk_span(layout: Panels[Value], chunk: Value) -> tuple[Value, Value]:
    """Where a chunk of the depth starts, and its length."""
    start = chunk * layout.chunk_depth
    return start, minimum(layout.depth - start, layout.chunk_depth)
