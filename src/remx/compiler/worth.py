"""Whether a graph is worth compiling. That depends on the graph alone, so a call always takes the same path."""

from itertools import accumulate
from math import prod

from remx.core import Graph, HostCall
from remx.core.alignment import PathSums
from remx.core.composite import Backward
from remx.core.composites.bins import BinAverage
from remx.core.composites.convolution import Convolution, ConvolutionTranspose, ConvolutionWeightGradient
from remx.core.composites.normalization import Softmax
from remx.core.composites.pooling import Pool, PoolGradient
from remx.core.composites.recurrence import Recurrence, Sweep, SweepGradient
from remx.core.composites.sampling import BinWeights, Blend, RotatedBins
from remx.core.differentiation import WithGradient
from remx.core.elementwise import Cast, Elementwise
from remx.core.movement import Broadcast, Concat, Reshape, Slice
from remx.core.products import Fold, MatMul, Unfold
from remx.core.reductions import Reduce
from remx.core.regions import RegionPool, RegionPoolGradient
from remx.core.sources import Constant, Input, known_value
from remx.core.tensor import Node

_THRESHOLD = 1 << 18
"""In the time that NumPy spends on one element: about a tenth of a millisecond."""
_CALL = 1 << 11
_ROW = 16
"""What NumPy spends on starting each row, where it cannot take its operands as flat."""
_PRODUCTS_PER_ELEMENT = 16
_FUSIBLE = (Elementwise, Cast, Reduce, Softmax, Reshape, Broadcast, Constant, WithGradient)


def is_worth_compiling(graph: Graph) -> bool:
    """Say whether NumPy would take long enough to repay generating kernels."""
    # An output that is only an input in another shape has to be copied.
    total = sum([y.size for y in graph.outputs if isinstance(y.node.primitive, Reshape | Input)])
    return any(sum_ >= _THRESHOLD for sum_ in accumulate(map(_cost, graph.nodes), initial=total))


def is_worth_joining(graph: Graph) -> bool:
    """Say whether `graph` is a few passes over large tensors, which cannot fail and which others could share."""
    if len(graph.outputs) > 1 or graph.updates or graph.seed_count or not 0 < len(graph.nodes) <= 16:
        return False
    large = any(x.size >= _THRESHOLD // 2 for x in graph.inputs)
    return large and all(isinstance(node.primitive, _FUSIBLE) for node in graph.nodes)


def _cost(node: Node) -> int:
    primitive, y = node.primitive, node.outputs[0]
    if isinstance(primitive, HostCall) or not node.inputs:
        return 0
    if isinstance(primitive, Reshape):
        return _CALL // 2
    elements = y.size if primitive.aliases else max([y.size, *[x.size for x in node.inputs]])
    whole = primitive.forward if isinstance(primitive, Backward) else primitive
    if isinstance(primitive, Elementwise | Concat) and y.ndim > 1 and y.size:
        if any(x.size > 1 and (x.shape != y.shape or isinstance(x.node.primitive, Slice)) for x in node.inputs):
            elements += _ROW * y.size // y.shape[-1]
    elif isinstance(primitive, MatMul):
        elements += y.size * node.inputs[0].shape[-1] // _PRODUCTS_PER_ELEMENT
    elif isinstance(primitive, Convolution | ConvolutionTranspose | ConvolutionWeightGradient | Pool):
        elements *= prod(primitive.window.size) + 2
    elif isinstance(primitive, RegionPool | RegionPoolGradient):
        backward = isinstance(primitive, RegionPoolGradient)
        regions, rows, columns, channels = (node.inputs[0] if backward else y).shape
        calls = 16 if primitive.kind == "sum" else 8 * rows * columns if backward else 3 * (rows + columns)
        elements += regions * (4 * rows * columns * channels + calls * _CALL)
    elif isinstance(whole, BinAverage):
        elements = 16 * elements + 96 * _CALL
    elif isinstance(primitive, BinWeights | RotatedBins):
        elements = _THRESHOLD
    elif isinstance(whole, Blend):
        index, blended = node.inputs[1], y if whole is primitive else node.inputs[-1]
        # Finding the neighbours of positions takes dozens of calls, which cost more than their number tells.
        elements = 16 * blended.size * index.shape[0] + (8 * _CALL if known_value(index) is not None else _THRESHOLD)
    elif isinstance(primitive, Unfold | Fold):
        elements *= 4
    elif isinstance(primitive, PathSums):
        elements = 32 * y.size + 4 * _CALL * y.shape[0]
    elif isinstance(primitive, PoolGradient):
        elements *= prod(primitive.pool.window.size) + 2
    elif isinstance(primitive, Recurrence | Sweep | SweepGradient):
        (time, batch, _), weight = node.inputs[0].shape, node.inputs[1 if isinstance(primitive, Sweep) else 2]
        elements += time * (20 * _CALL + batch * weight.size // _PRODUCTS_PER_ELEMENT)
    return _CALL + elements
