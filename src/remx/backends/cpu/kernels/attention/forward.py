"""The result of attention."""

from collections.abc import Sequence
from dataclasses import dataclass

from remx import core
from remx.backends.cpu.kernels.attention.pattern import factors_of, find_attention, works_of
from remx.backends.cpu.kernels.attention.stages import (
    AttentionNative,
    Scores,
    Sizes,
    Stack,
    Straight,
    Turned,
    bind_work,
    parts_for,
    prefetch_rows,
    sizes_of,
    stack_words,
    tile_for,
)
from remx.backends.cpu.kernels.expression import Epilogue
from remx.backends.cpu.kernels.product.arithmetic import Word, carve, ceil_div, share, unravel
from remx.backends.cpu.kernels.product.tile import Tile
from remx.backends.cpu.language import Arguments, Floats, Int, loop, minimum
from remx.backends.cpu.native import Target, View, selects
from remx.backends.cpu.steps import Kernel, Step
from remx.core import Spec, Tensor
from remx.core.products import MatMul
from remx.core.tensor import Node


def _areas(sizes: Sizes[Word], tile: Tile) -> list[Word | int]:
    """The floats of scratch memory for the keys, the values, the scores and the queries."""
    return [
        Turned.floats(tile, sizes.keys, sizes.depth),
        Straight.floats(tile, sizes.keys, sizes.width),
        Scores.floats(tile, sizes.keys, tile.rows),
        tile.rows * tile.pitch,
    ]


@dataclass(frozen=True)
class AttentionKernel(Kernel):
    tile: Tile
    before: Epilogue | None
    after: Epilogue | None

    def body(
        self,
        task: Int,
        scratch: Floats,
        sizes: Sizes[Int],
        parts: Int,
        results: Stack,
        queries: Stack,
        keys: Stack,
        values: Stack,
        words: Arguments,
    ) -> None:
        tile, (group, part) = self.tile, unravel(task, [parts])
        before, after = (bind_work(work, words, group) for work in (self.before, self.after))
        for_keys, for_values, for_scores, left = carve(scratch, _areas(sizes, tile))
        packed_keys = Turned(for_keys, sizes.depth).fill(tile, keys.rows(group), sizes.keys)
        packed_values = Straight(for_values, sizes.keys, sizes.width).fill(tile, values.rows(group))
        weights, query, result = (
            Scores(tile, for_scores, sizes.keys, tile.rows),
            queries.rows(group),
            results.rows(group),
        )
        for t in loop(*share(ceil_div(sizes.queries, tile.rows), part, parts)):
            rows = [minimum(t * tile.rows + i, sizes.queries - 1) for i in range(tile.rows)]
            prefetch_rows([query(row + tile.rows) for row in rows], sizes.depth)
            prefetch_rows([result(row) for row in rows], sizes.width, write=True)
            scales = weights.exponentiate(query, rows, packed_keys, before, left)
            if self.after:
                for i, key, mask, place in weights.vectors():
                    place.store(after(place.load(tile.lanes) * scales[i], rows[i], key, mask))
            weights.mix(packed_values, [result(row) for row in rows], None if self.after else scales)


@dataclass(frozen=True)
class Attention(AttentionNative):
    """The factors are the queries, the keys and the values."""

    def infer(self, queries: Tensor, keys: Tensor, values: Tensor, *operands: Tensor) -> Spec:
        return Spec((*values.shape[:2], queries.shape[2], values.shape[3]), values.dtype)

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        sizes, (outer, inner, *_) = sizes_of(inputs[0].shape, inputs[2].shape), outputs[0].shape
        words, scratch = stack_words([*outputs, *inputs]), 4 * sum(_areas(sizes, self.tile))
        kernel = AttentionKernel(self.tile, *self.works)
        return [Step(kernel, (*sizes, self.parts, *words), outer * inner * self.parts, scratch)]


@selects(MatMul, "match")
def match_attention(node: Node, target: Target) -> Tensor | None:
    """The root is the product with the values."""
    if not (found := find_attention(node, target)):
        return None
    (queries, keys, values), (works, operands) = factors_of(found), works_of([found.before, found.after])
    tile, groups = tile_for(target, values.shape[3]), values.shape[0] * values.shape[1]
    parts = parts_for(sizes_of(queries.shape, values.shape), groups, tile, target.threads)
    return core.reshape(Attention(tile, works, parts)(queries, keys, values, *operands), node.outputs[0].shape)
