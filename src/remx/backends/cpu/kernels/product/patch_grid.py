"""The overlapping patches into which minimal filtering cuts an image."""

from collections.abc import Callable, Iterator, Sequence
from math import prod

from remx.backends.cpu.kernels.product.arithmetic import Odometer, ceil_div, round_up, unravel
from remx.backends.cpu.kernels.product.geometry import Geometry, Sweep, clear
from remx.backends.cpu.kernels.product.transforms import Transform
from remx.backends.cpu.language import Index, Pointer, Value, loop, minimum, target, vector_loop


def patches_in(sweep: Sweep, transforms: Sequence[Transform]) -> int:
    """How many patches cover the results for one image."""
    return prod(ceil_div(len(slide.results), each.outputs) for slide, each in zip(sweep, transforms, strict=True))


def grid_scratch(transforms: Sequence[Transform], channels: int) -> int:
    """The floats that a `PatchGrid` needs."""
    return round_up(channels, 16) * (1 + transforms[0].points * transforms[1].pixels)


class PatchGrid:
    """The patches into which `transforms` cut the results of a two-dimensional sweep.

    A patch has more values than there are registers, so it is transformed down its columns, into scratch memory, and
    then along its rows.
    """

    def __init__(self, geometry: Geometry, transforms: Sequence[Transform], scratch: Pointer, channels: Value) -> None:
        self.geometry, self._channels, self._zeros = geometry, channels, clear(scratch, channels)
        self._halfway = scratch + round_up(channels, 16)
        self._down, self._across = transforms
        self._axes = list(zip(geometry.axes, transforms, strict=True))
        self._counts = [ceil_div(axis.positions, each.outputs) for axis, each in self._axes]

    def walk(self, first: Value) -> Odometer:
        """Counts off the image, the row and the column of each patch from `first` on."""
        return Odometer(unravel(first, self._counts), self._counts)

    def corner(self, patch: Sequence[Value]) -> list[Value]:
        """The position of a patch's first result."""
        return [at * each.outputs for at, (_, each) in zip(patch[1:], self._axes, strict=True)]

    def first_row(self, patch: Sequence[Value]) -> Value:
        """The row of the output that this result goes to."""
        return self.geometry.output_row(patch[0], self.corner(patch))

    def extents(self, patch: Sequence[Value]) -> list[Value]:
        """How many results a patch has along each axis."""
        pairs = zip(patch[1:], self._axes, strict=True)
        return [minimum(axis.positions - at * each.outputs, each.outputs) for at, (axis, each) in pairs]

    def transform_columns(
        self, patches: Odometer, observe: Callable[[list[Value], Value], None] = lambda pixels, channel: None
    ) -> None:
        """Do the first half of a patch, and prefetch the next one.

        `observe` is shown each vector of channels of each column of pixels.
        """
        lanes, patch = target().lanes, patches.coordinates
        here, there = (self.geometry.pixel(at[0], self.corner(at), (0, 0))[0] for at in (patch, patches.following))
        ahead = (there.address - here.address) >> 2
        for column in loop(self._across.pixels):
            located = (self.geometry.pixel(patch[0], self.corner(patch), (i, column)) for i in range(self._down.pixels))
            starts = [address.where(inside, self._zeros) for address, inside in located]
            for k, mask in vector_loop(0, self._channels, lanes):
                pixels = [(start + k).load(lanes, mask) for start in starts]
                for start in starts:
                    (start + (k + ahead)).prefetch()
                observe(pixels, k)
                for row, vector in enumerate(self._down.from_pixels(pixels)):
                    self._cell(k, row, column).store(vector)

    def rows(self) -> Iterator[Value]:
        """Loop over the rows of points."""
        return loop(self._down.points)

    def transform_row(self, row: Value, channel: Value) -> list[Value]:
        """Do the second half, for a vector of channels. Lanes after the last channel hold zero."""
        halfway = [self._cell(channel, row, column).load(target().lanes) for column in range(self._across.pixels)]
        return self._across.from_pixels(halfway)

    def _cell(self, channel: Value, row: Index, column: Index) -> Pointer:
        start = self._halfway + channel * (self._down.points * self._across.pixels)
        return start + column * target().lanes + row * (self._across.pixels * target().lanes)
