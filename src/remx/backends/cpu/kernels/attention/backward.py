"""The gradients of attention's three factors.

The weights are computed again, so training keeps nothing of the size of the scores. A tile of queries gets its own
gradient at once. Its weights and their gradients wait until a block of tiles can add to those of the keys and values.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from remx import core
from remx.backends.cpu.kernels.attention.pattern import Chain, Found, factors_of, is_link, stacked, works_of
from remx.backends.cpu.kernels.attention.stages import (
    AttentionNative,
    Rows,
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
from remx.backends.cpu.kernels.product.arithmetic import Word, carve, ceil_div, round_up, share, unravel
from remx.backends.cpu.kernels.product.output import column_masks
from remx.backends.cpu.kernels.product.tile import MAX_DEPTH, Tile
from remx.backends.cpu.language import (
    Arguments,
    Floats,
    Int,
    Pointer,
    Value,
    Variable,
    fma,
    loop,
    minimum,
    otherwise,
    select,
    when,
)
from remx.backends.cpu.native import Target, View, selects
from remx.backends.cpu.steps import Kernel, Step
from remx.core import Composite, Graph, Spec, Tensor
from remx.core.graph import topological_order
from remx.core.sources import Constant
from remx.core.tensor import Node

_BLOCK_TILES = 8


def _areas(sizes: Sizes[Word], tile: Tile) -> list[Word | int]:
    """The floats of scratch memory, in the order in which the kernel names them."""
    height = _BLOCK_TILES * tile.rows
    return [
        Turned.floats(tile, sizes.keys, sizes.depth),
        Turned.floats(tile, sizes.keys, sizes.width),
        Straight.floats(tile, sizes.keys, sizes.depth),
        Straight.floats(tile, sizes.keys + 1, sizes.depth),
        Straight.floats(tile, sizes.keys + 1, sizes.width),
        Straight.floats(tile, height, sizes.depth + sizes.width),
        Scores.floats(tile, sizes.keys, height),
        Scores.floats(tile, sizes.keys, height),
        tile.rows * tile.pitch,
    ]


@dataclass(frozen=True)
class AttentionGradientKernel(Kernel):
    """`dbefore` and `dafter` take the gradient of a work's result to that of its argument."""

    tile: Tile
    before: Epilogue | None
    after: Epilogue | None
    dbefore: Epilogue | None
    dafter: Epilogue | None

    def body(self, task: Int, scratch: Floats, sizes: Sizes[Int], parts: Int, groups: Int, words: Arguments) -> None:
        tile, (group, part), height = self.tile, unravel(task, [parts]), _BLOCK_TILES * self.tile.rows
        dquery = words.take(Stack).rows(group)
        dkey, dvalue = (words.take(Stack).rows(part * groups + group) for _ in range(2))
        query, key, value, dresult = (words.take(Stack).rows(group) for _ in range(4))
        works = self.before, self.after, self.dbefore, self.dafter
        before, after, dbefore, dafter = (bind_work(work, words, group) for work in works)
        *packed, key_sums, value_sums, block, for_weights, for_dscores, left = carve(scratch, _areas(sizes, tile))
        turned_keys = Turned(packed[0], sizes.depth).fill(tile, key, sizes.keys)
        turned_values = Turned(packed[1], sizes.width).fill(tile, value, sizes.keys)
        straight_keys = Straight(packed[2], sizes.keys, sizes.depth).fill(tile, key)
        all_weights, all_dscores = (Scores(tile, each, sizes.keys, height) for each in (for_weights, for_dscores))
        apart = Scores.floats(tile, sizes.keys, height)

        def one_tile(rows: Sequence[Value], weights: Scores, dscores: Scores) -> None:
            prefetch_rows([query(row + tile.rows) for row in rows], sizes.depth)
            prefetch_rows([dresult(row) for row in rows], sizes.width)
            prefetch_rows([dquery(row) for row in rows], sizes.depth, write=True)
            scales, totals = weights.exponentiate(query, rows, turned_keys, before, left), weights.per_row(0)
            for i, first, mask, place, dot in dscores.dots([dresult(row) for row in rows], turned_values, left):
                place.store(dweight := dafter(dot, rows[i], first, mask))
                total = fma(dweight, (place - apart).load(tile.lanes), totals[i].value)
                totals[i].value = total if mask is None else select(mask, total, totals[i].value)
            means = [a * b for a, b in zip(weights.across_rows(Value.__add__, totals), scales, strict=True)]
            for i, first, mask, place in weights.vectors():
                weight, dweight = place.load(tile.lanes) * scales[i], (place + apart).load(tile.lanes)
                (place + apart).store(dbefore(weight * (dweight - means[i]), rows[i], first, mask))
                place.store(after(weight, rows[i], first, mask))
            dscores.mix(straight_keys, [dquery(row) for row in rows])

        start, end = (each * tile.rows for each in share(ceil_div(sizes.queries, tile.rows), part, parts))
        end = minimum(end, sizes.queries)
        for top in loop(start, end, height):
            count = minimum(end - top, height)
            for first in loop(0, count, tile.rows):
                rows = [minimum(top + first + i, end - 1) for i in range(tile.rows)]
                one_tile(rows, all_weights.below(first), all_dscores.below(first))
            for scores, factor, width, sums, result in [
                (all_weights, dresult, sizes.width, value_sums, dvalue),
                (all_dscores, query, sizes.depth, key_sums, dkey),
            ]:
                right = Straight(block, count, width).fill(tile, partial(_from_row, factor, top))
                _add_transposed(scores, right, sums, result, top == start, top + count == end)


def _from_row(rows: Rows, first: Value, row: Value) -> Pointer:
    return rows(first + row)


def _add_transposed(
    left: Scores, right: Straight, sums: Pointer, result: Rows, is_first: Value, is_last: Value
) -> None:
    """Add the product of a block's scores, transposed, and `right` to the `sums`. The last block stores the result."""
    tile, pitch = replace(left.tile, pitch=1, stride=left.tile.pitch), round_up(right.width, left.tile.width)
    for start, count, scores in left.chunks():
        for first in loop(0, count, tile.rows):
            for column in loop(0, right.width, tile.width):
                products = tile.multiply(scores + first, scores, right.panel(tile, column), right.rows, None)
                # Rows past the end of the chunk go to a spare one, past the last key.
                keys = [select(first + i < count, start + first + i, left.keys) for i in range(tile.rows)]
                cells = [
                    (key, j, sums + (key * pitch + column + j * tile.lanes), Variable(vector))
                    for key, vectors in zip(keys, products, strict=True)
                    for j, vector in enumerate(vectors)
                ]
                with when(~is_first):
                    for _, _, place, total in cells:
                        total.value += place.load(tile.lanes)
                with when(is_last):
                    for masks in column_masks(right.width - column, tile.vectors, True):
                        for key, j, _, total in cells:
                            with when(key < left.keys):
                                (result(key) + column + j * tile.lanes).store(total.value, masks[j])
                with otherwise():
                    for _, _, place, total in cells:
                        place.store(total.value)


@dataclass(frozen=True)
class NativeAttentionGradient(AttentionNative):
    """The factors are the queries, the keys, the values and the result's gradient.

    Each part of the queries gives the keys and the values gradients of its own, one after another along the first axis.
    """

    def infer(self, queries: Tensor, keys: Tensor, values: Tensor, *others: Tensor) -> list[Spec]:
        return [queries.spec, *(Spec((self.parts * x.shape[0], *x.shape[1:]), x.dtype) for x in (keys, values))]

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        sizes, groups = sizes_of(inputs[0].shape, inputs[2].shape), inputs[0].shape[0] * inputs[0].shape[1]
        words, scratch = stack_words([*outputs, *inputs]), 4 * sum(_areas(sizes, self.tile))
        kernel = AttentionGradientKernel(self.tile, *self.works)
        return [Step(kernel, (*sizes, self.parts, groups, *words), groups * self.parts, scratch)]


@dataclass(frozen=True)
class AttentionGradient(Composite):
    """Takes the result's gradient, the three factors, and the operands of the works, which get no gradient.

    Each work is a function of the scores or of the weights, and then of all those operands.
    """

    before: Graph
    after: Graph

    def infer(self, dy: Tensor, *inputs: Tensor) -> list[Spec]:
        return [x.spec for x in inputs[:3]]

    def decompose(self, dy: Tensor, queries: Tensor, keys: Tensor, values: Tensor, *operands: Tensor) -> list[Tensor]:
        def gradients(dy: Tensor, queries: Tensor, keys: Tensor, values: Tensor, *operands: Tensor) -> list[Tensor]:
            (scores,) = self.before.inline([queries @ keys, *operands])
            (weights,) = self.after.inline([core.softmax(scores), *operands])
            parts = core.gradients([weights @ values], [dy], factors := [queries, keys, values])
            return [core.zeros_like(x) if part is None else part for x, part in zip(factors, parts, strict=True)]

        inputs = dy, queries, keys, values, *operands  # traced apart, as one tensor may be all three factors
        return core.trace(gradients, [x.spec for x in inputs]).inline(inputs)

    def chains(self, operands: Sequence[Tensor], target: Target) -> list[Chain] | None:
        """Those of the two works and then of their gradients, if the gradients read neither scores nor weights."""
        chains, dchains = [], []
        for work in self.before, self.after:
            x, dy = (core.placeholder(*each.spec) for each in (work.inputs[0], work.outputs[0]))
            (y,) = work.inline([x, *operands])
            (dx,) = core.gradients([y], [dy], [x])
            if dx is None or len(_made_from(x, dx, operands)) > 1:
                return None
            chains.append(_made_from(x, y, operands))
            dchains.append(_made_from(dy, dx, operands))
        fits = all(is_link(link.node, target) for chain in dchains for link in chain[1:])
        return [*chains, *dchains] if fits else None


def _made_from(source: Tensor, result: Tensor, operands: Sequence[Tensor]) -> list[Tensor]:
    made = {source: None}
    for node in topological_order([result], set(operands)):
        if any(x in made for x in node.inputs):
            made.update(dict.fromkeys(node.outputs))
    return list(made)


def gradient_of(found: Found, target: Target) -> tuple[AttentionGradient, list[Tensor]] | None:
    """The gradient and its inputs after the first, if the kernel can compute it."""
    links = {*found.before, *found.after}
    read = [x for chain in (found.before, found.after) for link in chain[1:] for x in link.node.inputs]
    operands = [x for x in dict.fromkeys(read) if x not in links and not isinstance(x.node.primitive, Constant)]

    def work(chain: Chain) -> Graph:
        graph = Graph([chain[0], *operands], [chain[-1]])
        return core.trace(lambda *fresh: graph.inline(fresh), [x.spec for x in graph.inputs])

    gradient = AttentionGradient(work(found.before), work(found.after))
    if not 0 < found.values.shape[-1] <= MAX_DEPTH or gradient.chains(operands, target) is None:
        return None
    return gradient, [found.queries, found.keys, found.values, *operands]


@selects(AttentionGradient)
def select_attention_gradient(node: Node, target: Target) -> list[Tensor] | None:
    """A factor that several heads share gets the sum of their gradients."""
    gradient, (dy, queries, keys, values, *others) = node.primitive, node.inputs
    assert isinstance(gradient, AttentionGradient)
    if not (chains := gradient.chains(others, target)):
        return None
    factors, (works, operands) = factors_of(Found(queries, keys, values, *chains[:2])), works_of(chains)
    sizes, groups = sizes_of(factors[0].shape, factors[2].shape), factors[0].shape[0] * factors[0].shape[1]
    tile = tile_for(target, sizes.width)
    parts = parts_for(sizes, groups, tile, target.threads)
    results = NativeAttentionGradient(tile, works, parts).apply(*factors, stacked(dy, dy.shape[:-2]), *operands)
    batches = *[chains[0][0].shape[:-2]] * 2, dy.shape[:-2]
    dqueries, dkeys, dvalues = (
        core.sum_to(core.reshape(result, (*[-1] * (result.size > factor.size), *batch, *x.shape[-2:])), x.shape)
        for result, factor, batch, x in zip(
            results, factors, batches, (queries, core.swap_axes(keys), values), strict=True
        )
    )
    return [dqueries, core.swap_axes(dkeys), dvalues]
