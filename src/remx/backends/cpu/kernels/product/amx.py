"""The innermost loop of a product on Intel's matrix unit: 32 rows times a panel of 32 columns, 32 terms at a step.

The unit has eight registers of 16 lines. Four hold sums, two hold rows, and two hold columns. With the method
"amx_bfloat16" a step is one product. With "amx_split" the operands come in `halves`, and a step is three:

    a*b = low(a)*high(b) + high(a)*high(b) + high(a)*low(b),

which leaves out at most 2**-16 of each term. Sums that are not finite are done again in vector registers.

Rows are copied, and sums are stored, in *strips* of a few rows, as for any other tile. Strips that lie wholly past the
last row are skipped: the unit multiplies whatever the scratch memory holds there, and nothing reads the results.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from remx.backends.cpu.isa import CACHE_LINE
from remx.backends.cpu.kernels.product.arithmetic import ceil_div
from remx.backends.cpu.kernels.product.halves import MAGNIFICATION, join
from remx.backends.cpu.kernels.product.plainly import Probe
from remx.backends.cpu.kernels.product.rows import Block, Bound
from remx.backends.cpu.kernels.product.tile import AMX_HALVES, AMX_SIDE, Sums
from remx.backends.cpu.language import (
    Pointer,
    Value,
    Variable,
    constant,
    float32,
    fma,
    int64,
    intrinsic,
    local_array,
    loop,
    maximum,
    minimum,
    splat,
    uint8,
    when,
)

_LINES = _LANES = 16
_REGISTER = _LINES * _LANES
"""The floats in a register."""

_SUMS, _ROWS, _COLUMNS = ((0, 1), (2, 3)), (4, 5), (6, 7)
_HIGH, _LOW = 0, 1
_PRODUCTS = {1: [(_HIGH, _HIGH)], 2: [(_LOW, _HIGH), (_HIGH, _HIGH), (_HIGH, _LOW)]}
"""Which half of the rows meets which of the columns. In this order, each half is loaded once."""

_STRIP = 8
_STRIPS = AMX_SIDE // _STRIP


def configure() -> None:
    """Give every register its full size. Each task does so, as other libraries may use the unit on the same thread."""
    palette, line_bytes, lines = [1] + [0] * 15, [CACHE_LINE, 0] * 8 + [0] * 16, [_LINES] * 8 + [0] * 8
    record = local_array(uint8, 64)
    record.store(constant(palette + line_bytes + lines, uint8))
    _emit("ldtilecfg", record)


def release() -> None:
    """Give the registers up, so that the system need not save them and an idle core can sleep deeply."""
    _emit("tilerelease")


def in_strips(source: Bound) -> Bound:
    """The same source, working a strip at a time."""

    def prefetch(block: Block, t: Value, start: Value, end: Value) -> None:
        for strip in loop(t * _STRIPS, (t + 1) * _STRIPS):
            source.prefetch(_as_strips(block), strip, start, end)

    return Bound(lambda block: source.fill(_as_strips(block)), prefetch)


def multiply(
    block: Block, t: Value, panel: Pointer, following: Pointer, prefetch_row: Callable[[Value], None]
) -> Iterator[tuple[list[Value], Sums]]:
    """Multiply one tile of a block by a panel, and loop over its strips: their rows of the output, and their sums.

    Meanwhile the tile's rows of the output are prefetched, and its share of the `following` panel.
    """
    halves, strips, steps = AMX_HALVES[block.tile.method], _as_strips(block), ceil_div(block.depth, AMX_SIDE)
    first, end = t * _STRIPS, minimum((t + 1) * _STRIPS, strips.tiles)
    step_floats = 2 * halves * _REGISTER
    lines_per_step = ceil_div(constant(step_floats // _LANES, int64), block.tiles)
    rows_per_step = ceil_div(constant(AMX_SIDE, int64), maximum(steps, 1))
    for register in (*_SUMS[0], *_SUMS[1]):
        _emit("tilezero", register)
    for step in loop(steps):
        _add_products(block.rows_of(t) + step * (halves * _LANES), block.tile.pitch, panel + step * step_floats, halves)
        line = (t * steps + step) * lines_per_step
        for each in loop(line, line + lines_per_step):
            (following + each * _LANES).prefetch(2)
        row = first * _STRIP + step * rows_per_step
        for each in loop(row, minimum(row + rows_per_step, end * _STRIP)):
            prefetch_row(block.output_rows[each])
    stored = local_array(float32, AMX_SIDE * AMX_SIDE)
    for i, registers in enumerate(_SUMS):
        for j, register in enumerate(registers):
            _emit("tilestored64", register, stored + (i * _LINES * AMX_SIDE + j * _LANES), _stride(AMX_SIDE))
    for strip in loop(first, end):
        own = stored + (strip - first) * (_STRIP * AMX_SIDE)
        sums = [[(own + (i * AMX_SIDE + j)).load(_LANES) for j in (0, _LANES)] for i in range(_STRIP)]
        if halves == 2:
            sums = _restored(sums, strips.rows_of(strip), block.tile.pitch, panel, steps)
        yield [(block.output_rows + strip * _STRIP)[i] for i in range(_STRIP)], sums


def _as_strips(block: Block) -> Block:
    present = ceil_div(block.last + 1 - block.first, _STRIP)
    return block._replace(tile=replace(block.tile, rows=_STRIP), tiles=minimum(block.tiles * _STRIPS, present))


def _add_products(left: Pointer, pitch: int, right: Pointer, halves: int) -> None:
    """One step. Registers are not renamed, so a load waits for the products that read what it replaces.

    Each therefore comes just before its first use, with other products in between. The sums take turns, so that 64
    cycles pass before one is needed again, which covers a product's latency.
    """
    held: dict[int, int] = {}

    def load(register: int, half: int, start: Pointer, floats_apart: int) -> None:
        if held.get(register) != half:
            held[register] = half
            _emit("tileloadd64", register, start, _stride(floats_apart))

    for of_rows, of_columns in _PRODUCTS[halves]:
        for i, rows in enumerate(_ROWS):
            load(rows, of_rows, left + (i * _LINES * pitch + of_rows * _LANES), pitch)
            for j, columns in enumerate(_COLUMNS):
                load(columns, of_columns, right + (2 * of_columns + j) * _REGISTER, _LANES)
                _emit("tdpbf16ps", _SUMS[i][j], rows, columns)


def _restored(magnified: Sums, left: Pointer, pitch: int, panel: Pointer, steps: Value) -> Sums:
    """The true sums of a strip, from those of its halves."""
    sums, probe = [[Variable(vector * MAGNIFICATION**-2) for vector in row] for row in magnified], Probe()
    probe.add([first + second for first, second in magnified])
    with when(probe.tripped):
        _sum_plainly(sums, left, pitch, panel, steps)
    return [[total.value for total in row] for row in sums]


def _sum_plainly(sums: list[list[Variable]], left: Pointer, pitch: int, panel: Pointer, steps: Value) -> None:
    """Join the halves and multiply floats, so that infinities, NaNs and huge numbers come out as they should."""
    terms = local_array(float32, _STRIP * AMX_SIDE)
    for row in sums:
        for total in row:
            total.value = 0
    for step in loop(steps):
        for number in loop(_STRIP):
            line = left + (number * pitch + step * AMX_SIDE)
            for parity, floats in enumerate(join(line.load(_LANES), (line + _LANES).load(_LANES))):
                (terms + (number * AMX_SIDE + parity * _LANES)).store(floats)
        for pair in loop(_LINES):
            for j in range(2):
                line = panel + ((4 * step + j) * _REGISTER + pair * _LANES)
                for parity, b in enumerate(join(line.load(_LANES), (line + 2 * _REGISTER).load(_LANES))):
                    for i, row in enumerate(sums):
                        a = splat((terms + pair)[i * AMX_SIDE + parity * _LANES], _LANES)
                        row[j].value = fma(a, b, row[j].value)


def _stride(floats: int) -> Value:
    return constant(4 * floats, int64)


def _emit(instruction: str, *operands: int | Pointer | Value) -> None:
    """An int names a register."""
    spelled = (constant(each, uint8) if isinstance(each, int) else each for each in operands)
    intrinsic(f"llvm.x86.{instruction}", None, *spelled)
