"""The gradient of a convolution's weight by minimal filtering.

Patches of the images and of the results' gradient are both taken to points; one matrix product for each point sums
over the patches; and the transpose of the filter transform brings the points back to taps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from remx import core
from remx.backends.cpu.kernels.product.arithmetic import share, unravel
from remx.backends.cpu.kernels.product.costs import GradientPlan, Machine, tasks_for
from remx.backends.cpu.kernels.product.geometry import Geometry, Sweep, geometry_words
from remx.backends.cpu.kernels.product.matmul import multiply, sum_of_rounds
from remx.backends.cpu.kernels.product.patch_grid import PatchGrid, grid_scratch, patches_in
from remx.backends.cpu.kernels.product.plainly import Probe
from remx.backends.cpu.kernels.product.transforms import Transform, nested
from remx.backends.cpu.language import (
    Arguments,
    Floats,
    Int,
    Pointer,
    Value,
    Variable,
    float32,
    fma,
    loop,
    target,
    vector_loop,
    when,
)
from remx.backends.cpu.native import Layout, Native, View
from remx.backends.cpu.steps import Kernel, Step
from remx.core import Spec, Tensor


def winograd_gradient(x: Tensor, dy: Tensor, sweep: Sweep, plan: GradientPlan, machine: Machine) -> Tensor:
    """The gradient, as ``(channels, *taps, outputs)``."""
    (_, transforms, images, parts), threads = plan, machine.threads
    plain = tuple(slide._replace(before=0, stride=1) for slide in sweep)
    adjoints = tuple(replace(each, adjoint=True) for each in transforms)
    shape = parts * prod(each.points for each in transforms), x.shape[-1], dy.shape[-1]

    def one_round(some: slice) -> Tensor:
        left = ToPoints(sweep, transforms, threads, parts)(x[some])[:, :-1]
        right = ToPoints(plain, adjoints, threads, parts)(dy[some])[:, :-1]
        return multiply(left, right, shape, machine, False, shape[0], left_turned=True, right_turned=False)

    sums = core.reshape(sum_of_rounds(one_round, x.shape[0], images), (parts, -1, *shape[1:]))
    return ToTaps(sweep, transforms, threads)(core.reduce_sum(sums, 0) if parts > 1 else sums[0], x, dy)


@dataclass(frozen=True)
class _Transforming(Native):
    sweep: Sweep
    transforms: tuple[Transform, ...]
    threads: int


@dataclass(frozen=True)
class ToPoints(_Transforming):
    """From images to (parts * points, patches + 1, channels). The unused row keeps points in different cache sets."""

    parts: int

    def infer(self, x: Tensor) -> Spec:
        points, patches = prod(each.points for each in self.transforms), patches_in(self.sweep, self.transforms)
        return Spec((self.parts * points, x.shape[0] // self.parts * patches + 1, x.shape[-1]), core.float32)

    def input_layout(self, position: int) -> Layout:
        return Layout.LINES

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        (x,), (result,) = inputs, outputs
        _, rows, channels = result.shape
        tasks = tasks_for(prod(result.shape) / 4, self.threads, self.parts * (rows - 1))
        words = result.address, self.parts, rows - 1, channels, tasks, *geometry_words(self.sweep, x, (1, 1))
        return [Step(_ToPoints(self.transforms), words, tasks, 4 * grid_scratch(self.transforms, channels))]


@dataclass(frozen=True)
class _ToPoints(Kernel):
    transforms: tuple[Transform, ...]

    def body(
        self,
        task: Int,
        scratch: Floats,
        points: Floats,
        parts: Int,
        count: Int,
        channels: Int,
        tasks: Int,
        rest: Arguments,
    ) -> None:
        grid, width = PatchGrid(Geometry(2, rest), self.transforms, scratch, channels), self.transforms[1].points
        first, end = share(parts * count, task, tasks)
        patches = grid.walk(first)
        for number in loop(first, end):
            part, own = unravel(number, [count])
            start = points + (own + (count + 1) * part * (self.transforms[0].points * width)) * channels
            grid.transform_columns(patches)
            for row in grid.rows():
                for k, mask in vector_loop(0, channels, target().lanes):
                    for j, vector in enumerate(grid.transform_row(row, k)):
                        (start + (count + 1) * channels * (row * width + j) + k).store(vector, mask)
            patches.advance()


@dataclass(frozen=True)
class ToTaps(_Transforming):
    """From (points, channels, outputs). What is not finite is summed again, plainly, from the other two inputs."""

    def infer(self, points: Tensor, x: Tensor, dy: Tensor) -> Spec:
        return Spec((points.shape[1], *(slide.size for slide in self.sweep), points.shape[2]), core.float32)

    def input_layout(self, position: int) -> Layout:
        return (Layout.DENSE, Layout.LINES, Layout.ROWS)[position]

    def steps(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Step]:
        points, x, dy = inputs
        tasks = tasks_for(prod(points.shape) / 4, self.threads, x.shape[-1])
        words = points.address, outputs[0].address, x.shape[-1], dy.shape[-1], tasks, dy.address, dy.row_stride
        geometry = geometry_words(self.sweep, x, dy.shape[1:-1])
        return [Step(_ToTaps(self.transforms), (*words, dy.shape[0], *geometry), tasks)]


@dataclass(frozen=True)
class _ToTaps(Kernel):
    transforms: tuple[Transform, ...]

    def body(
        self,
        task: Int,
        scratch: Floats,
        points: Floats,
        taps: Floats,
        channels: Int,
        columns: Int,
        tasks: Int,
        rest: Arguments,
    ) -> None:
        dy, dy_stride, images, geometry = rest.pointer(), rest.integer(), rest.integer(), Geometry(2, rest)
        lanes, size, (down, across) = target().lanes, channels * columns, self.transforms
        for channel in loop(*share(channels, task, tasks)):
            for column, mask in vector_loop(0, columns, lanes):
                at, probe = channel * columns + column, Probe()
                result = taps + (channel * (down.taps * across.taps) * columns + column)
                values = [(points + at + size * i).load(lanes, mask) for i in range(down.points * across.points)]
                rows = [values[i : i + across.points] for i in range(0, len(values), across.points)]
                for tap, vector in nested(down.to_taps, across.to_taps, rows):
                    (result + columns * tap).store(vector, mask)
                    probe.add([vector])
                with when(probe.tripped):
                    for number in loop(down.taps * across.taps):
                        offsets = [number // across.taps, number % across.taps]
                        total = _plain_sum(geometry, images, offsets, channel, dy + column, dy_stride, mask)
                        (result + columns * number).store(total, mask)


def _plain_sum(
    geometry: Geometry, images: Value, tap: list[Value], channel: Value, dy: Pointer, stride: Value, mask: Value | None
) -> Value:
    (down, across), lanes = geometry.axes, target().lanes
    total = Variable(0, float32.vector(lanes))
    for image in loop(images):
        for y in loop(down.positions):
            for x in loop(across.positions):
                address, inside = geometry.pixel(image, [y, x], tap)
                pixel = (address + channel).load(1, inside)
                gradient = (dy + geometry.output_row(image, [y, x]) * stride).load(lanes, mask)
                total.value = fma(pixel, gradient, total.value)
    return total.value
