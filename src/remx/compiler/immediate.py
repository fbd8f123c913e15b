"""Run one native primitive on arrays, with no plan around it."""

from collections.abc import Sequence

import numpy as np

from remx import system
from remx.backends.cpu.driver import StepTable
from remx.backends.cpu.native import Native, View
from remx.backends.cpu.steps import ABSOLUTE, Address
from remx.core import Buffer, Spec


def view_of(buffer: Buffer) -> View:
    """Return where an array lies in this process. The caller keeps the array alive."""
    strides = tuple([stride // buffer.itemsize for stride in buffer.strides])
    return View(Address(ABSOLUTE, buffer.ctypes.data), buffer.shape, strides, buffer.dtype)


def aligned_empty(spec: Spec) -> Buffer:
    """Return an uninitialised array that starts on a cache line."""
    size = int(np.prod(spec.shape)) * spec.dtype.itemsize
    return system.allocate(size).view(spec.dtype).reshape(spec.shape)


def run_native(primitive: Native, buffers: Sequence[Buffer], specs: Sequence[Spec], threads: int) -> list[Buffer]:
    """Return the outputs, which have `specs`."""
    return run_native_into(primitive, buffers, [aligned_empty(spec) for spec in specs], threads)


def run_native_into(primitive: Native, buffers: Sequence[Buffer], outputs: list[Buffer], threads: int) -> list[Buffer]:
    """Fill `outputs`, and return them."""
    buffers = list(buffers)
    for position in primitive.misfits([view_of(buffer) for buffer in buffers]):
        buffers[position] = buffers[position].copy()
    StepTable(primitive.steps([*map(view_of, buffers)], [*map(view_of, outputs)])).run([0], threads)
    return outputs
