"""Random windows on images, and what they do to the boxes of objects.

Objects are rows (class, left, top, right, bottom, ...), with corners as fractions of the image's width and height.
"""

import math
from random import Random
from typing import NamedTuple

import numpy as np

from remx.core import Buffer
from remx.errors import FormatError

_ATTEMPTS = 10
_CORNERS = slice(1, 5)


class Window(NamedTuple):
    """A rectangle of pixels. It reaches outside the image if it stands for padding."""

    x: int
    y: int
    width: int
    height: int

    def of(self, image: Buffer) -> Buffer:
        """The part of `image` inside the window, as a view."""
        return image[self.y : self.y + self.height, self.x : self.x + self.width]

    def corners(self, image: Buffer) -> Buffer:
        """The window as a box on `image`."""
        height, width = image.shape[:2]
        return np.array(
            [self.x / width, self.y / height, (self.x + self.width) / width, (self.y + self.height) / height]
        )


def position(image: Buffer, width: int, height: int, rng: Random | None) -> Window:
    """A window of this size at a random place or, with no `rng`, at the centre."""
    return Window(offset(image.shape[1] - width, rng), offset(image.shape[0] - height, rng), width, height)


def offset(room: int, rng: Random | None) -> int:
    """Where a window starts along an axis that is longer than it by `room`."""
    return room // 2 if rng is None else min(room, 0) + rng.randrange(abs(room) + 1)


def draw_size(image: Buffer, area: tuple[float, float], ratio: tuple[float, float], rng: Random) -> tuple[int, int]:
    """A width and height with a share of the image's area and a width over height that lie in these ranges."""
    pixels = rng.uniform(*area) * image.shape[0] * image.shape[1]
    aspect = math.exp(rng.uniform(math.log(ratio[0]), math.log(ratio[1])))
    return max(round(math.sqrt(pixels * aspect)), 1), max(round(math.sqrt(pixels / aspect)), 1)


def draw_crop(image: Buffer, area: tuple[float, float], ratio: tuple[float, float], rng: Random) -> Window | None:
    """A window inside the image with a size from `draw_size`, if one of a few such sizes fits."""
    for _ in range(_ATTEMPTS):
        width, height = draw_size(image, area, ratio, rng)
        if width <= image.shape[1] and height <= image.shape[0]:
            return position(image, width, height, rng)
    return None


def split_label(label: Buffer, name: str) -> tuple[Buffer, Buffer]:
    """The header and the objects of a detection label, whose first two numbers are their widths."""
    header, width = label[:2].tolist() if len(label) >= 2 else (0, 0)
    if not (2 <= header <= len(label) and 5 <= width < 2**16) or (len(label) - int(header)) % int(width):
        rule = "a detection label is a header's width (2 or more), an object's width (5 or more), then whole objects"
        raise FormatError(f"{name}: {rule}; this has {len(label)} numbers and starts with {label[:2].tolist()}")
    return label[: int(header)], label[int(header) :].reshape(-1, int(width))


def overlaps(objects: Buffer, box: Buffer) -> tuple[Buffer, Buffer, Buffer]:
    """The area that each object shares with `box`: over its own area, over that of the box, and over their union."""
    boxes = objects[:, _CORNERS]
    shared = (np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])).clip(0).prod(1)
    own, other = (boxes[:, 2:] - boxes[:, :2]).prod(1).clip(1e-12), (box[2:] - box[:2]).prod()
    return shared / own, shared / other, shared / (own + other - shared)


def centered_in(objects: Buffer, box: Buffer) -> Buffer:
    """Whether the centre of each object lies in `box`."""
    centers = (objects[:, 1:3] + objects[:, 3:5]) / 2
    inside: Buffer = ((box[:2] <= centers) & (centers <= box[2:])).all(1)
    return inside


def reframe(objects: Buffer, box: Buffer) -> Buffer:
    """The objects on the image that `box` frames, cut at its edges."""
    moved = objects.copy()
    moved[:, _CORNERS] = ((objects[:, _CORNERS] - np.tile(box[:2], 2)) / np.tile(box[2:] - box[:2], 2)).clip(0, 1)
    return moved


def mirror_objects(objects: Buffer) -> Buffer:
    """The objects on the image flipped from left to right."""
    moved = objects.copy()
    moved[:, [1, 3]] = 1 - objects[:, [3, 1]]
    return moved
