"""Runs generated kernels for the tests, on every instruction set that this processor has."""

import ctypes
import mmap
import struct
from unittest import mock

import numpy as np

from remx import core
from remx.backends.cpu import driver, isa
from remx.backends.cpu.kernels.loops.primitive import copy_steps
from remx.backends.cpu.steps import Address
from remx.compiler import Options, Program, pipeline


def host_instruction_sets():
    widest = isa.host()
    narrower = [] if widest.name == "neon" else [isa.AVX2, isa.BASELINE]
    return [widest, *(each for each in narrower if each.vector_bytes < widest.vector_bytes)]


def guarded(array, in_front=False):
    """A copy of `array` between two unreadable pages. It touches the one behind it, or the one in front."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for guard in (0, size + mmap.PAGESIZE):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + guard), mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (0 if in_front else size - array.nbytes)
    copy = pages[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def unwritten(size):
    """Bytes that read as NaN."""
    return np.full(size, 255, np.uint8)


class Steps:
    """The steps of a graph that needs no NumPy, with every tensor in a block of its own and not in an arena."""

    def __init__(self, graph, fixed=None, **options):
        with mock.patch.object(pipeline, "Plan", lambda placement, *_: placement):
            self.placement = Program(graph, Options(**options)).plan(fixed or {}, {})
        self.outputs, self.steps = graph.outputs, []
        for node, inputs, outputs, _ in self.placement.actions:
            self.steps += copy_steps(inputs[0], outputs[0]) if node is None else node.primitive.steps(inputs, outputs)
        self.names = [type(step.kernel).__name__ for step in self.steps]

    def regions(self, arrays):
        """What the memory holds at the start, from region 1 on."""
        outputs = [unwritten(y.size * y.dtype.itemsize).view(y.dtype).reshape(y.shape) for y in self.outputs]
        return [unwritten(0), *arrays, *outputs, *map(unwritten, self.placement.block_sizes)]

    def results(self, regions):
        return regions[self.placement.first_block - 1 - len(self.outputs) : self.placement.first_block - 1]

    def run_guarded(self, arrays, in_front=False):
        """Run the tasks of each step last to first, with guard pages around every block and the scratch memory."""
        regions = [guarded(x, in_front) for x in self.regions(arrays)]
        starts = [0, *(x.ctypes.data for x in regions)]
        for kernel, arguments, tasks, scratch in self.steps:
            function, room = (
                driver.kernels.get(kernel, isa.host()),
                guarded(unwritten(scratch + -scratch % 64), in_front),
            )
            words = guarded(words_of(arguments, lambda address: starts[address.region] + address.offset))
            call = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(function.address)
            for task in reversed(range(tasks)):
                call(words.ctypes.data, task, room.ctypes.data)
        return self.results(regions)


def words_of(arguments, locate):
    numbers = [locate(each) if isinstance(each, Address) else each for each in arguments]
    return np.frombuffer(b"".join(struct.pack("d" if isinstance(n, float) else "q", n) for n in numbers), np.int64)


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def traced(function, arrays):
    return core.trace(function, [core.Spec(x.shape, x.dtype) for x in arrays])


def exact(function, arrays):
    wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in arrays]
    return core.Evaluator(traced(function, wide))(*wide)


def assert_close(results, expected, tolerance=1e-5):
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want[np.isfinite(want)]).max(initial=1))


def check(function, arrays, tolerance=1e-5, **options):
    """Returns the names of the kernels."""
    steps, expected = Steps(traced(function, arrays), **{"threads": 2, **options}), exact(function, arrays)
    for in_front in (False, True):
        assert_close(steps.run_guarded(arrays, in_front), expected, tolerance)
    return steps.names
