"""The kernel of large products: a block of rows in scratch memory, times one packed panel after another."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple

from remx.backends.cpu.kernels.expression import Epilogue
from remx.backends.cpu.kernels.product import amx
from remx.backends.cpu.kernels.product.arithmetic import Word, ceil_div, round_up, share, unravel
from remx.backends.cpu.kernels.product.costs import Plan
from remx.backends.cpu.kernels.product.output import Masks, Output, column_masks
from remx.backends.cpu.kernels.product.packing import Pair
from remx.backends.cpu.kernels.product.panels import PanelFormat, Panels, chunk_span
from remx.backends.cpu.kernels.product.rows import SPARE_ROWS, Block, Source
from remx.backends.cpu.kernels.product.tile import AMX_HALVES, Lookahead, Panel, Sums, Tile
from remx.backends.cpu.language import (
    Arguments,
    Floats,
    Int,
    Pointer,
    Value,
    Variable,
    int64,
    loop,
    maximum,
    minimum,
    otherwise,
    select,
    when,
)
from remx.backends.cpu.steps import Address, Argument, Kernel, Step


class Groups(NamedTuple, Generic[Word]):
    """Products that are done together: how many, and how far each lies from the last in the packed operand and in
    the output."""

    number: Word
    matrices_apart: Word
    rows_apart: Word
    columns_apart: Word


class Division(NamedTuple, Generic[Word]):
    """How the rows and the panels are shared among tasks, and how many tiles of rows a task holds at once."""

    rows: Word
    row_parts: Word
    column_parts: Word
    block_tiles: Word


def product_step(
    plan: Plan,
    source: Source,
    epilogue: Epilogue | None,
    packed: Address,
    shape: tuple[int, int, int],
    groups: Groups[int],
    words: tuple[Argument, ...],
) -> Step:
    """The step of a product of (rows, depth, columns). `words` are those of the source, then of the output."""
    tile, (rows, depth, columns) = plan.tile, shape
    division = Division(rows, plan.row_parts, plan.column_parts, plan.block_tiles)
    arguments = packed, *PanelFormat.of(tile).layout(depth, columns), *groups, *division, *words
    scratch = 4 * (_left_offset(tile, plan.block_tiles) + (plan.block_tiles * tile.rows + SPARE_ROWS) * tile.pitch)
    kernel = Blocked(tile, source, epilogue, columns % tile.width != 0)
    return Step(kernel, arguments, groups.number * plan.row_parts * plan.column_parts, scratch)


def _notes_offset(tile: Tile, tiles: Word) -> Word:
    return round_up(2 * (tiles * tile.rows + SPARE_ROWS), 16)


def _left_offset(tile: Tile, tiles: Word) -> Word:
    return _notes_offset(tile, tiles) + round_up(tiles * tile.notes, 16)


@dataclass(frozen=True)
class Blocked(Kernel):
    """The sums of all but the last chunk of the depth wait in the output."""

    tile: Tile
    source: Source
    epilogue: Epilogue | None
    ragged: bool
    """Whether the last panel is only partly used."""

    def body(
        self,
        task: Int,
        scratch: Floats,
        packed: Floats,
        layout: Panels[Int],
        groups: Groups[Int],
        division: Division[Int],
        rest: Arguments,
    ) -> None:
        tile, format_ = self.tile, PanelFormat.of(self.tile)
        group, column_part, row_part = unravel(task, (division.column_parts, division.row_parts))
        source, output = self.source.bind(rest, group), Output(self.epilogue, rest)
        if on_amx := tile.method in AMX_HALVES:
            source = amx.in_strips(source)
            amx.configure()
        matrix = packed + group * groups.matrices_apart * layout.size
        first_tile, end_tile = share(ceil_div(division.rows, tile.rows), row_part, division.row_parts)
        first_panel, end_panel = share(layout.across, column_part, division.column_parts)
        notes, left = (scratch + offset(tile, division.block_tiles) for offset in (_notes_offset, _left_offset))
        # While a block meets its first few panels, the rows of the next are fetched, a piece for each panel.
        piece_depth = round_up(maximum(ceil_div(layout.chunk_depth, end_panel - first_panel), 64), 16)

        for block_start in loop(first_tile, end_tile, division.block_tiles):
            tiles = minimum(end_tile - block_start, division.block_tiles)
            extent = block_start * tile.rows, tiles, division.rows - 1
            bytes_per_step = tile.bytes_ahead(tiles)
            for chunk in loop(layout.chunks):
                start, depth = chunk_span(layout, chunk)
                block = Block(tile, *extent, start, depth, left, notes, matrix + start, scratch.cast(int64))
                source.fill(block)
                is_last = chunk + 1 == layout.chunks
                next_chunk, next_first = (
                    select(is_last, 0, chunk + 1),
                    block.first + select(is_last, tiles * tile.rows, 0),
                )
                restart = format_.panel(matrix, layout, first_panel, next_chunk).rows
                next_start, next_depth = chunk_span(layout, next_chunk)
                upcoming = block._replace(first=next_first, start=next_start, depth=next_depth)
                for index in loop(first_panel, end_panel):
                    panel = format_.panel(matrix, layout, index, chunk)
                    following = (panel.rows + layout.panel_size).where(index + 1 < end_panel, restart)
                    ahead = Lookahead(following - format_.header, bytes_per_step)
                    column = group * groups.columns_apart + index * tile.width
                    piece = (index - first_panel) * piece_depth
                    for t in loop(tiles):
                        with when(piece < upcoming.depth):
                            source.prefetch(upcoming, t, piece, minimum(piece + piece_depth, upcoming.depth))
                        corner = group * groups.rows_apart, column
                        for rows, sums in self._multiply(block, t, panel, following, ahead, output, corner):
                            for masks in column_masks(layout.columns - index * tile.width, tile.vectors, self.ragged):
                                self._store(sums, output, rows, column, masks, chunk, is_last)
        if on_amx:
            amx.release()

    def _multiply(
        self, block: Block, t: Value, panel: Panel, following: Pointer, ahead: Lookahead, output: Output, corner: Pair
    ) -> Iterator[tuple[list[Value], Sums]]:
        """Loop over the sums of one tile, with their rows of the output, which are counted from `corner`."""
        offset, column = corner

        def prefetch(row: Value) -> None:
            output.prefetch(row, column, self.tile.width)

        if self.tile.method in AMX_HALVES:
            for rows, sums in amx.multiply(block, t, panel.rows, following, lambda row: prefetch(row + offset)):
                yield [row + offset for row in rows], sums
        else:
            for row in self._output_rows(block, t, offset):
                prefetch(row)
            sums = self.tile.multiply(block.rows_of(t), block.notes_of(t), panel, block.depth, ahead)
            yield self._output_rows(block, t, offset), sums

    def _output_rows(self, block: Block, t: Value, offset: Value) -> list[Value]:
        return [(block.output_rows + t * self.tile.rows)[i] + offset for i in range(self.tile.rows)]

    def _store(
        self, sums: Sums, output: Output, rows: list[Value], column: Value, masks: Masks, chunk: Value, is_last: Value
    ) -> None:
        lanes, totals = self.tile.lanes, [[Variable(vector) for vector in row] for row in sums]

        def current() -> Sums:
            return [[total.value for total in row] for row in totals]

        with when(chunk > 0):
            for row, own in zip(rows, totals, strict=True):
                for j, total in enumerate(own):
                    total.value += (output.at(row, column) + j * lanes).load(lanes, masks[j])
        with when(is_last):
            output.store_rows(current(), rows, column, masks)
        with otherwise():
            output.write_rows(current(), rows, column, masks)
