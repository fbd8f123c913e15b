"""A model of the processor, in cycles, that picks each product's tile and divides its work.

It knows shapes, caches and instruction sets, and measures nothing, so the same product always gets the same plan.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from math import hypot, inf, prod, sqrt
from typing import Any, NamedTuple

from remx.backends.cpu.isa import InstructionSet, caches
from remx.backends.cpu.kernels.product.arithmetic import ceil_div, power_of_two, round_up
from remx.backends.cpu.kernels.product.geometry import Sweep, taps_in
from remx.backends.cpu.kernels.product.patch_grid import patches_in
from remx.backends.cpu.kernels.product.tile import AMX_HALVES, AMX_SIDE, MAX_DEPTH, ROUNDED, Method, Tile
from remx.backends.cpu.kernels.product.transforms import MOST_TAPS, Transform, in_short_runs, transforms_for

HANDOVER = 2000
"""Cycles to deal tasks to other threads and to learn that they are done."""

_TASK = 40_000
"""Cycles of work that are worth a task of their own, which an idle thread can take over."""

_CACHE_RATE = 14
"""Bytes per cycle that one core can stream from the shared cache."""

_MEMORY_RATE = 6.5
"""Bytes per cycle from memory to one core. More cores get more, but not in proportion."""

_FOREIGN_READ, _FOREIGN_WRITE = 0.2, 0.3
"""Cycles for a byte of a line that another core holds."""

COPYING, GATHERING, TRANSPOSING = 3.5, 4, 6
"""Cycles to fill a vector of scratch memory from rows, from the patches of an image, and from columns."""

_MOST_BLOCK_ROWS = 256
_MOST_ROUNDS = 16


class _Rates(NamedTuple):
    """Cycles for one vector."""

    multiply: float
    load: float
    latency: float
    prepare: float
    finish: float
    pack: float


_RATES: dict[Method, _Rates] = {
    "plain": _Rates(0.5, 0.55, 4, 0, 0.5, 4),
    "paired": _Rates(0.36, 0.55, 3.55, 3, 2.5, 9),
    "bfloat16": _Rates(0.25, 0.28, 3, 0.5, 0.5, 6),
    "amx_bfloat16": _Rates(0.12, 0, 0, 1.5, 5, 8),
    "amx_split": _Rates(0.21, 0, 0, 5, 6, 12),
}
"""AMX peaks at 0.03 and 0.094. A simpler split kernel was timed at 2.5 times the speed of a plain one, and no more is
counted on. One product needs half its loads."""

_AMX_DOUBT = 1.15
"""These kernels have not been timed, so they must win clearly."""


class Machine(NamedTuple):
    """What a product runs on, and the methods that it may use."""

    isa: InstructionSet
    threads: int
    methods: tuple[Method, ...]
    rearranges: bool
    """Whether sums may be rearranged by an identity that costs a bit or two of accuracy."""
    cold: bool
    """Whether fixed weights come from memory on every call, as there are too many for the caches."""
    amx: Method | None = None
    """One more method, which only the blocked kernel has."""

    @property
    def for_winograd(self) -> "Machine":
        """Without bfloat16, whose rounding the transforms would magnify."""
        return self._replace(methods=tuple(method for method in self.methods if method != "bfloat16"), amx=None)


class Problem(NamedTuple):
    """`groups` products of (rows, depth) by (depth, columns)."""

    groups: int
    rows: int
    depth: int
    columns: int
    fixed: bool
    """Whether the right operand is packed once and for all."""
    fill: float = COPYING
    """Cycles to bring one vector of the left operand into scratch memory."""


class Plan(NamedTuple):
    """The best way found. There are `row_parts` times `column_parts` tasks for each group."""

    cycles: float
    tile: Tile
    row_parts: int
    column_parts: int
    block_tiles: int


def _shapes(isa: InstructionSet, method: Method) -> dict[int, tuple[int, ...]]:
    """For each number of vectors, the numbers of rows, best first. They are few, so that products share kernels."""
    if method == "paired":
        return {2: (8, 7), 3: (6,)} if isa.registers == 32 else {2: (4,)}
    if isa.registers == 16:
        return {2: (6, 5), 3: (4,), 1: (8,)}
    return {2: (8, 7), 3: (8, 7), 1: (14,)} if isa.lanes == 16 else {4: (6, 5), 3: (7,), 2: (8,), 1: (12,)}


def _step_cycles(tile: Tile) -> float:
    rates = _RATES[tile.method]
    return max(tile.rows * tile.vectors * rates.multiply, (tile.rows + tile.vectors) * rates.load, rates.latency)


def tiles_for(machine: Machine, columns: int) -> Iterator[tuple[Tile, int]]:
    """The tiles worth trying, each with its rank among those of its method.

    The width depends on the columns alone, so that packed weights serve every size of input.
    """
    for method in machine.methods:
        shapes = _shapes(machine.isa, method)
        tiles = [Tile(rows[0], vectors, machine.isa.lanes, method) for vectors, rows in shapes.items()]
        best = min(tiles, key=lambda tile: round(ceil_div(columns, tile.width) * _step_cycles(tile) / tile.rows, 3))
        for rank, rows in enumerate(shapes[best.vectors]):
            yield replace(best, rows=rows), rank


def _handicapped(cycles: float, unusual: int) -> float:
    """An unusual choice means another kernel, and perhaps another packed weight, so it must save more than a trifle."""
    return cycles + unusual * (0.02 * cycles + HANDOVER)


def _memory_rate(cores: int) -> float:
    return _MEMORY_RATE * min(cores, sqrt(2 * cores))


def multiply_cycles(tile: Tile, depth: int) -> float:
    """The time of one tile and one panel that are both in a near cache."""
    overhead = tile.rows * tile.vectors * _RATES[tile.method].finish + 12
    depth = round_up(depth, AMX_SIDE) if tile.method in AMX_HALVES else depth
    return depth * _step_cycles(tile) + ceil_div(max(depth, 1), tile.pitch - 16) * overhead


def prepare_cycles(tile: Tile, depth: int) -> float:
    """The time to prepare the rows of one tile, beyond that of copying them."""
    reductions = 40 * ceil_div(depth, tile.pitch - 16) * (tile.method == "paired")
    return tile.rows * ceil_div(depth, tile.lanes) * _RATES[tile.method].prepare + reductions


def _divisions(threads: int, groups: int, tiles: int, panels: int) -> Iterator[tuple[int, int]]:
    yield 1, 1
    if threads > 1 and groups < 4 * threads:
        for parts in {threads, ceil_div(threads, groups)}:
            for columns in range(1, min(parts, panels) + 1):
                if parts % columns == 0 or columns == panels:
                    yield min(parts // columns, tiles), columns


class _Work(NamedTuple):
    """What a kernel does with one tile of rows."""

    fill: float
    """Cycles to bring it into scratch memory."""
    multiply: float
    """Cycles to multiply it by a panel, and to store the results."""
    matrices: int
    """How many right operands it meets."""
    scratch: int
    """Its bytes of scratch memory."""
    read: int
    written: int
    """The bytes that it reads of the left operand, and those that it writes for each panel."""


def _product_work(problem: Problem, tile: Tile) -> _Work:
    fill = tile.rows * ceil_div(problem.depth, tile.lanes) * problem.fill + prepare_cycles(tile, problem.depth) + 20
    multiply = multiply_cycles(tile, problem.depth) + 0.75 * tile.rows * tile.vectors
    chunk = max(16, ceil_div(problem.depth, ceil_div(problem.depth, MAX_DEPTH) or 1))
    read = tile.rows * problem.depth * (1 if problem.fill == GATHERING else 4)  # patches overlap
    return _Work(fill, multiply, 1, 4 * tile.rows * chunk, read, 4 * tile.rows * tile.width)


def _winograd_work(problem: Problem, tile: Tile, transforms: Sequence[Transform]) -> _Work:
    (down, across), vectors = transforms, ceil_div(problem.depth, tile.lanes)
    points, outputs, lines = down.points * across.points, down.outputs * across.outputs, down.points + across.points
    transform = 3.3 * points * vectors + 4 * lines + (points * vectors + 16 * lines + 50) * (tile.method == "paired")
    finish = tile.vectors * (1.2 * points + 10 * outputs) + 25
    multiply = points * multiply_cycles(tile, problem.depth) + tile.rows * finish
    scratch = 4 * points * tile.rows * (vectors * tile.lanes + tile.width)
    matrices = down.filter_points * across.filter_points
    read, written = problem.depth * down.step * across.step, tile.width * outputs
    return _Work(tile.rows * transform, multiply, matrices, scratch, 4 * tile.rows * read, 4 * tile.rows * written)


def _cycles(machine: Machine, problem: Problem, work: _Work, plan: Plan) -> float:
    _, tile, row_parts, column_parts, block_tiles = plan
    tiles, across = ceil_div(problem.rows, tile.rows * row_parts), ceil_div(problem.columns, tile.width)
    panels, panel_bytes = (
        ceil_div(across, column_parts),
        problem.depth * tile.width * (2 if tile.method in ROUNDED else 4),
    )
    weights, scratch, level2 = work.matrices * panels * panel_bytes, block_tiles * work.scratch, caches().level2
    tasks, blocks = problem.groups * row_parts * column_parts, ceil_div(tiles, block_tiles)
    busy, first_rate = min(tasks, machine.threads), float(_CACHE_RATE)
    if machine.cold and problem.fixed:
        readers = min(busy, column_parts * problem.groups)
        first_rate = _memory_rate(readers) / readers
    evicted = _ramp((weights + scratch + block_tiles * (work.read + panels * work.written)) / level2 - 0.6)
    per_block = tiles * panels * work.multiply / blocks
    # Prefetching hides the shorter of multiplying and waiting for weights, but not wholly, nor for the first panel.
    task = hypot(per_block, weights / first_rate) + (blocks - 1) * hypot(per_block, evicted * weights / _CACHE_RATE)
    task += 0.6 * min(panel_bytes, 4 * MAX_DEPTH * tile.width) / first_rate + tiles * work.fill + 500
    # Scratch memory gets dearer with each cache that it outgrows, and results that are written in tall strips do too.
    spills = (scratch > caches().level1 // 2) + 2 * evicted + panels * _ramp(scratch / level2 - 0.4)
    task += tiles * (0.01 * work.scratch * spills + 0.03 * panels * work.written * _ramp(block_tiles * tile.rows / 180))
    # Neighbouring layers are as a rule divided by rows.
    task += tiles * (work.read * _FOREIGN_READ + panels * work.written * _FOREIGN_WRITE) * (1 - 1 / column_parts)
    cycles = ceil_div(tasks, busy) * task + HANDOVER * (busy > 1)
    if not problem.fixed:
        packed = problem.groups * work.matrices * across * panel_bytes
        spill = 1 + (packed > level2 * machine.threads)
        packing = spill * _RATES[tile.method].pack / (4 * tile.lanes)
        if problem.groups < machine.threads:  # each core packs some of the panels
            packing += (_FOREIGN_READ + _FOREIGN_WRITE) * (1 - 1 / row_parts)
        cycles += HANDOVER * (1 + 2 * (tile.method == "paired")) + packed * packing / machine.threads
    return cycles


def _ramp(fraction: float) -> float:
    return min(max(fraction, 0), 1)


def _plans(machine: Machine, problem: Problem, tile: Tile, work: _Work) -> Iterator[Plan]:
    """Every way to divide a product."""
    tiles, panels = ceil_div(problem.rows, tile.rows), ceil_div(problem.columns, tile.width)
    most = min(max(4, caches().level2 * 3 // 5 // work.scratch), _MOST_BLOCK_ROWS // tile.rows)
    for row_parts, column_parts in _divisions(machine.threads, problem.groups, tiles, panels):
        own = ceil_div(tiles, row_parts)
        for blocks in sorted({ceil_div(own, min(limit, most)) for limit in (1, 2, 4, 8, most)}):
            way = tile, row_parts, column_parts, ceil_div(own, blocks)
            yield Plan(_cycles(machine, problem, work, Plan(0, *way)), *way)


def _least_cycles(machine: Machine, problem: Problem, tile: Tile, work: _Work) -> float:
    """What no way to divide a product can beat: all threads are busy, either multiplying or reading weights."""
    tiles, panels = ceil_div(problem.rows, tile.rows), ceil_div(problem.columns, tile.width)
    weights = work.matrices * panels * problem.depth * tile.width * 4
    rate = _MEMORY_RATE if machine.cold and problem.fixed else _CACHE_RATE
    return (max(tiles * panels * work.multiply, weights / rate) + tiles * work.fill) / machine.threads


def _in_pieces(plan: Plan, machine: Machine, problem: Problem) -> Plan:
    """Cut long tasks between their blocks, so that an idle thread can take some over."""
    tiles, tasks = ceil_div(problem.rows, plan.tile.rows), problem.groups * plan.row_parts * plan.column_parts
    blocks, task = (
        ceil_div(ceil_div(tiles, plan.row_parts), plan.block_tiles),
        plan.cycles / ceil_div(tasks, machine.threads),
    )
    pieces = max(1, min(blocks, int(task // _TASK))) if machine.threads > 1 else 1
    block_tiles = ceil_div(ceil_div(tiles, plan.row_parts * pieces), ceil_div(blocks, pieces))
    return plan._replace(row_parts=min(plan.row_parts * pieces, tiles), block_tiles=block_tiles)


@lru_cache(maxsize=1024)
def plan_product(machine: Machine, problem: Problem, given: Tile | None = None) -> Plan:
    """Plan a product for the blocked kernel, with the best tile or else a `given` one."""
    tiles = [(given, 0)] if given else list(tiles_for(machine, problem.columns))
    if machine.amx and problem.depth and not given:
        tiles.append((Tile(AMX_SIDE, 2, machine.isa.lanes, machine.amx), 1))
    plans = [
        plan._replace(cycles=_handicapped(plan.cycles, rank) * (_AMX_DOUBT if tile.method in AMX_HALVES else 1))
        for tile, rank in tiles
        for plan in _plans(machine, problem, tile, _product_work(problem, tile))
    ]
    return _in_pieces(min(plans, key=lambda plan: plan.cycles), machine, problem)


class Filtering(NamedTuple):
    """A convolution by minimal filtering."""

    plan: Plan
    transforms: tuple[Transform, ...]


@lru_cache(maxsize=1024)
def plan_winograd(
    machine: Machine, batch: int, sweep: Sweep, direct: Problem, like: Filtering | None = None
) -> Filtering | None:
    """The best way, if some transform fits the window; or else the best with the kernel of a plan that it is `like`."""
    channels, candidates = direct.depth // max(taps_in(sweep), 1), list[Any]()
    usual = [(like.plan.tile, 0)] if like else tiles_for(machine, direct.columns)
    tiles = [(replace(tile, pitch=max(64, power_of_two(channels)) + 16), rank) for tile, rank in usual]
    for choice, transforms in enumerate([like.transforms] if like else transforms_for(sweep)):
        problem = Problem(1, batch * patches_in(sweep, transforms), channels, direct.columns, direct.fixed)
        for tile, rank in tiles:
            work, unusual = _winograd_work(problem, tile, transforms), rank + 2 * (choice > 0)
            least = _handicapped(_least_cycles(machine, problem, tile, work), unusual)
            candidates.append((least, len(candidates), problem, tile, work, unusual, transforms))
    # There are thousands of ways, so only those candidates are divided that could still win.
    best, cycles_and_order = None, (inf, 0)
    for least, order, problem, tile, work, unusual, transforms in sorted(candidates):
        if least > cycles_and_order[0]:
            break
        plan = min(_plans(machine, problem, tile, work), key=lambda plan: plan.cycles)
        plan = plan._replace(cycles=_handicapped(plan.cycles, unusual))
        if (plan.cycles, order) < cycles_and_order:
            best, cycles_and_order = Filtering(_in_pieces(plan, machine, problem), transforms), (plan.cycles, order)
    return best


class StemPlan(NamedTuple):
    """How to convolve images of few channels."""

    cycles: float
    tile: Tile
    transform: Transform
    tasks: int


@lru_cache(maxsize=1024)
def plan_stem(machine: Machine, batch: int, sweep: Sweep, channels: int, columns: int, filtering: bool) -> StemPlan:
    """The kernel depends on the weight alone. Without `filtering`, the sums are plain."""
    (down, across), (tile, _) = sweep, next(tiles_for(machine._replace(methods=("plain",)), columns))
    shortens = filtering and down.stride < down.size <= MOST_TAPS
    transform = in_short_runs(down) if shortens else Transform(1, down.size, down.stride)
    per_point = multiply_cycles(tile, channels * across.size)
    bands = batch * ceil_div(len(down.results), transform.outputs)
    cycles = (
        bands * ceil_div(len(across.results), tile.rows) * ceil_div(columns, tile.width) * transform.points * per_point
    )
    tile = replace(tile, pitch=channels * across.stride)
    return StemPlan(cycles, tile, transform, tasks_for(cycles, machine.threads, bands))


def round_length(count: int, temporary: int, result: int) -> int:
    """How many of `count` terms to sum in one round, so that their `temporary` floats each stay in the shared cache.

    Every round reads and writes all the floats of the `result`.
    """
    room = max(caches().level3 // 32, 4 * result)
    return ceil_div(count, min(ceil_div(count * temporary, room), _MOST_ROUNDS))


class GradientPlan(NamedTuple):
    """A weight's gradient by minimal filtering."""

    cycles: float
    transforms: tuple[Transform, ...]
    images: int
    """How many are done at a time, to stay in the caches."""
    parts: int
    """Into how many equal parts they fall, each with sums of its own."""


@lru_cache(maxsize=1024)
def plan_winograd_gradient(
    machine: Machine, batch: int, sweep: Sweep, channels: int, columns: int
) -> GradientPlan | None:
    """The best way, if some transform fits the window."""
    plans = []
    for transforms in transforms_for(sweep):
        points = prod(each.points for each in transforms)
        patches = patches_in(sweep, transforms)
        images = round_length(batch, points * patches * (channels + columns), points * channels * columns)
        # If each thread can sum over images of its own, no point passes from one core to another.
        is_long = images * patches >= machine.threads * max(channels, columns)
        parts = machine.threads if batch % machine.threads == 0 and is_long else 1
        images = round_up(images, parts)
        rounds, depth = ceil_div(batch, images), images * patches // parts
        product = plan_product(machine, Problem(parts * points, channels, depth, columns, False, TRANSPOSING))
        moved = points * (batch * patches * (channels + columns) + 2 * rounds * parts * channels * columns)
        cycles = rounds * (product.cycles + 2 * HANDOVER) + 4 * moved / _CACHE_RATE / machine.threads * 1.5
        plans.append(GradientPlan(cycles, transforms, images, parts))
    return min(plans, key=lambda plan: plan.cycles, default=None)


class Cells(NamedTuple):
    """The best way found for a kernel that packs nothing."""

    cycles: float
    dots: bool
    rows: int
    width: int
    by_rows: bool
    """Whether cells are taken row by row, with all the right operand in a cache, or column by column."""
    streams: bool
    """Whether the right operand comes from beyond the core's own caches."""
    tasks: int


def tasks_for(cycles: float, threads: int, most: int) -> int:
    """Into how many tasks to cut work that comes in `most` equal pieces."""
    if cycles < 3 * HANDOVER or threads == 1:
        return 1
    return min(most, int(cycles // HANDOVER), threads * max(1, min(8, int(cycles // (threads * _TASK)))))


@lru_cache(maxsize=1024)
def plan_unpacked(
    machine: Machine, problem: Problem, dots: bool, shared: bool = False, like: Cells | None = None
) -> Cells:
    """Plan a product for `Dots`, or else for `Strips`. If `shared`, all groups have the same right operand."""
    lanes, large = machine.isa.lanes, machine.isa.registers == 32
    if dots:
        shapes = [(1, min(8, lanes)), (4 if large else 2, 4), (8, 1)]
    else:
        counts = [(1, 8), (6, 4), (8, 3), (8, 2), (8, 1)] if large else [(1, 8), (2, 4), (4, 3), (6, 2), (8, 1)]
        shapes = [(rows, vectors * lanes) for rows, vectors in counts]
    matrix_bytes = 4 * problem.depth * problem.columns
    right_bytes, by_rows = matrix_bytes * (1 if shared else problem.groups), matrix_bytes <= caches().level2 // 4
    streams, plans = matrix_bytes > caches().level2 // 2, []
    for rows, width in [(like.rows, like.width)] if like else shapes:
        vectors, steps = (width, ceil_div(problem.depth, lanes)) if dots else (width // lanes, problem.depth)
        reused = matrix_bytes if by_rows else 4 * problem.depth * width
        # Lines that lie far apart crowd into few sets of a cache, so a strip stays in it only if it is small.
        load = 0.55 if reused <= caches().level1 // 2 else 1.9 if reused <= caches().level2 // 4 else 4
        step = max(0.5 * rows * vectors + 0.3, (1 if dots else 0.55) * rows + load * vectors, 4)
        if problem.fill == TRANSPOSING and 4 * problem.depth * problem.rows > caches().level2 // 4:
            step += 8  # each step waits for a line of its own
        cells = problem.groups * ceil_div(problem.rows, rows) * ceil_div(problem.columns, width)
        cycles = max(1.1 * cells * (steps * step + rows * vectors * (3 if dots else 1.5) + 25), right_bytes / 48)
        tasks = tasks_for(cycles, machine.threads, cells)
        busy = min(tasks, machine.threads)
        cycles = cycles * ceil_div(cells, busy) / cells + HANDOVER * (busy > 1)
        if problem.fixed and machine.cold:  # waiting and multiplying hardly overlap
            cycles += right_bytes / _memory_rate(1 if by_rows and problem.rows > rows else busy)
        plans.append(Cells(cycles, dots, rows, width, by_rows, streams, tasks))
    return min(plans)
