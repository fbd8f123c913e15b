"""Geometry and colour of images held as NumPy arrays of (height, width, channels), red first.

Resampling follows OpenCV, whose pixels MXNet's models were trained on. Where OpenCV is installed it does the work.
"""

import functools
import importlib
import importlib.util
import math
import threading
from collections.abc import Sequence
from random import Random
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from remx.errors import ParameterError, ShapeError

Pixels = NDArray[Any]
_Taps = tuple[NDArray[np.intp], NDArray[np.float64]]

NEAREST, LINEAR, CUBIC, AREA, LANCZOS = range(5)
BY_SIZE, AT_RANDOM = 9, 10

# The weights of red, green and blue in brightness (ITU-R BT.601).
LUMA = np.array([0.299, 0.587, 0.114], np.float32)

_TO_GREY = np.outer(LUMA, np.ones(3))
_FROM_GREY = np.eye(3) - _TO_GREY

_YIQ = np.array([LUMA, [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])

# The principal components of ImageNet's colours (Krizhevsky et al., 2012), one in each column, and their spreads.
COLOR_AXES = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])
COLOR_SPREADS = np.array([55.46, 4.794, 1.148])


_importing = threading.Lock()


@functools.cache
def opencv() -> ModuleType | None:
    """OpenCV, if the `image` extra is installed."""
    with _importing:  # While OpenCV loads, it puts other modules under its name.
        return importlib.import_module("cv2") if importlib.util.find_spec("cv2") else None


def _opencv_for(image: Pixels) -> ModuleType | None:
    suits = image.dtype.char in "BHhfd" and image.ndim <= 3 and image.size and math.prod(image.shape[2:]) <= 4
    return opencv() if suits else None


@functools.cache
def _limits(dtype: np.dtype[Any]) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def saturate(values: Pixels, dtype: np.dtype[Any]) -> Pixels:
    """`values` as `dtype`; for an integer type, rounded and held to its range."""
    if dtype.kind in "iu" and values.dtype != dtype:
        values = np.asarray(np.rint(values))
        values.clip(*_limits(dtype), out=values)
    return values.astype(dtype, copy=False)


def short_side_size(width: int, height: int, short: int) -> tuple[int, int]:
    """The width and height of an image once its shorter side is `short`."""
    return (short, short * height // width) if height > width else (short * width // height, short)


def choose_method(method: int, sizes: Sequence[int], rng: Random) -> int:
    """The resampling method that `method` stands for. `sizes` are the old height and width, then the new, if known."""
    if method == AT_RANDOM:
        return rng.randint(NEAREST, LANCZOS)
    if method == BY_SIZE:
        changes = [new - old for old, new in zip(sizes[:2], sizes[2:], strict=True)] or [1]
        return CUBIC if min(changes) > 0 else AREA if max(changes) < 0 else LINEAR
    if method not in range(5):
        raise ParameterError(f"an interpolation method is 0 to 4, 9 (by size) or 10 (at random), not {method!r}")
    return method


def resize(image: Pixels, width: int, height: int, method: int = LINEAR) -> Pixels:
    """A new image of the given size and the same type."""
    if image.ndim not in (2, 3) or image.size == 0:
        raise ShapeError(f"resize: an image is a non-empty (height, width, channels) array, not {image.shape}")
    if width < 1 or height < 1:
        raise ParameterError(f"resize: the width and height must be positive, not {width} and {height}")
    if method not in range(5):
        raise ParameterError(f"resize: the method is 0 (nearest), 1 (linear), 2 (cubic), 3 (area) or 4, not {method}")
    if cv2 := _opencv_for(image):
        resized: Pixels = cv2.resize(image, (width, height), interpolation=method)
        return resized.reshape(height, width, *image.shape[2:])
    shrinks = height <= image.shape[0] and width <= image.shape[1]
    values = image
    for axis, size in enumerate((height, width)):
        sources, weights = _taps(image.shape[axis], size, method, shrinks)
        if method == NEAREST:
            values = values.take(sources[0], axis)
            continue
        spread = weights.astype(np.result_type(image, np.float32)).reshape(-1, size, *[1] * (image.ndim - 1 - axis))
        values = functools.reduce(np.add, (values.take(s, axis) * w for s, w in zip(sources, spread, strict=True)))
    return saturate(values, image.dtype)


def _taps(before: int, after: int, method: int, shrinks: bool) -> _Taps:
    """For each tap and each new position along an axis: the old position that it reads, and its weight."""
    scale = 1 / (after / before)
    edges = np.arange(after) * scale
    if method == NEAREST:
        sources, weights = np.floor(edges)[None], np.ones((1, after))
    elif method == AREA and shrinks:
        sources = np.floor(edges) + np.arange(math.ceil(scale) + 1)[:, None]
        weights = (np.minimum(sources + 1, edges + scale) - np.maximum(sources, edges)).clip(0)
    elif method == AREA:
        sources = np.floor(edges) + np.arange(2)[:, None]
        overhang = (np.arange(1, after + 1) - sources[1] * (after / before)).astype(np.float32).clip(0) % 1
        weights = np.stack([1 - overhang, overhang])
    else:
        radius = {LINEAR: 1, CUBIC: 2, LANCZOS: 4}[method]
        centers = edges + (scale - 1) / 2
        sources = np.floor(centers) + np.arange(1 - radius, radius + 1)[:, None]
        weights = _kernel(method, np.abs(sources - centers))
    return sources.clip(0, before - 1).astype(np.intp), weights / weights.sum(0)


def _kernel(method: int, distance: NDArray[np.float64]) -> NDArray[np.float64]:
    if method == LINEAR:
        return 1 - distance
    if method == LANCZOS:
        return np.sinc(distance) * np.sinc(distance / 4)
    # Keys' cubic with a slope of -3/4 at distance 1.
    near, far = (1.25 * distance - 2.25) * distance**2 + 1, -0.75 * (distance - 1) * (distance - 2) ** 2
    return np.where(distance < 1, near, far)


def warp(image: Pixels, matrix: NDArray[np.float64], width: int, height: int, method: int, fill: int) -> Pixels:
    """The image moved by a 2 x 3 matrix from old (x, y, 1) to new (x, y). What it does not cover is `fill`."""
    if cv2 := opencv():
        moved: Pixels = cv2.warpAffine(image, matrix, (width, height), flags=method, borderValue=(fill,) * 4)
        return moved.reshape(height, width, -1)
    from scipy import ndimage

    backward = np.linalg.inv(np.vstack([matrix, [0, 0, 1]]))[[1, 0]][:, [1, 0, 2]]
    order = {NEAREST: 0, LINEAR: 1, AREA: 1}.get(method, 3)
    planes = [
        ndimage.affine_transform(plane, backward, 0, (height, width), np.float32, order, "grid-constant", fill)
        for plane in np.moveaxis(image, -1, 0)
    ]
    return saturate(np.stack(planes, -1), image.dtype)


def mirror(image: Pixels) -> Pixels:
    """A new image, flipped from left to right."""
    flipped: Pixels = cv2.flip(image, 1) if (cv2 := _opencv_for(image)) else image[:, ::-1].copy()
    return flipped.reshape(image.shape)


def to_planes(images: Pixels, out: Pixels) -> None:
    """Copy one image or a batch to `out`, which has the channels before the height and width."""
    rows = images.reshape(-1, *images.shape[-2:])
    planes = cv2.split(rows) if (cv2 := _opencv_for(rows)) else rows.transpose(2, 0, 1)
    for channel, plane in enumerate(planes):
        out[..., channel, :, :] = plane.reshape(images.shape[:-1])


def place(image: Pixels, x: int, y: int, width: int, height: int, fill: float | Sequence[float]) -> Pixels:
    """The image with its corner at (`x`, `y`) on a larger canvas of one colour."""
    canvas = np.empty((height, width, *image.shape[2:]), image.dtype)
    canvas[0] = saturate(np.asarray(fill, np.float64), image.dtype)
    canvas[1:] = canvas[0]
    canvas[y : y + image.shape[0], x : x + image.shape[1]] = image
    return canvas


def per_channel(image: Pixels, values: ArrayLike) -> Pixels:
    """One value for each channel, repeated along a row: NumPy is slow to broadcast over an axis of three."""
    row = np.array(values, np.promote_types(image.dtype, np.float32), ndmin=2)
    return row.repeat(image.shape[-2], 0)


def mix_channels(image: Pixels, matrix: ArrayLike) -> Pixels:
    """Each pixel, as a row vector, times `matrix`."""
    values = image.astype(np.promote_types(image.dtype, np.float32), copy=False)
    factors = np.asarray(matrix, values.dtype)
    if factors.shape == (3, 3) and values.shape[2:] == (3,) and (cv2 := _opencv_for(values)):
        mixed: Pixels = cv2.transform(values, factors.T)
    else:
        mixed = (values.reshape(-1, len(factors)) @ factors).reshape(*values.shape[:-1], *factors.shape[1:])
    return mixed


def scale_brightness(image: Pixels, factor: float) -> Pixels:
    """The image with each value scaled by `factor`."""
    scaled: Pixels = image * np.float32(factor)
    return scaled


def scale_contrast(image: Pixels, factor: float) -> Pixels:
    """The image with each value's distance from the mean brightness scaled by `factor`."""
    brightness = mix_channels(image, LUMA) if image.shape[-1] == 3 else image
    scaled: Pixels = image * np.float32(factor) + np.float32((1 - factor) * brightness.mean())
    return scaled


def scale_saturation(image: Pixels, factor: float) -> Pixels:
    """The image with each pixel's distance from its own grey scaled by `factor`."""
    return mix_channels(image, _TO_GREY + factor * _FROM_GREY) if image.shape[-1] == 3 else image.copy()


def shift_hls(image: Pixels, turns: float, lightness: float = 0, saturation: float = 0) -> Pixels:
    """The image with its hue turned, and amounts out of 255 added to its lightness and saturation."""
    if image.shape[-1] != 3:
        return image + np.float32(lightness)
    red, green, blue = np.ascontiguousarray(np.moveaxis(image, -1, 0), np.float32)
    high, low = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    chroma, light = high - low, (high + low) / 2
    divisor = np.maximum(chroma, 1e-6)
    sixths = np.where(high == green, (blue - red) / divisor + 2, (red - green) / divisor + 4)
    sixths = np.where(high == red, (green - blue) / divisor, sixths) + np.float32(6 * turns)
    if lightness or saturation:
        vividness = chroma / np.maximum(255 - np.abs(2 * light - 255), 1e-6) + np.float32(saturation / 255)
        light = (light + np.float32(lightness)).clip(0, 255)
        chroma = vividness.clip(0, 1) * (255 - np.abs(2 * light - 255))
    # A channel is fullest within one sixth of its own hue, and emptiest beyond two.
    away = [sixths - own for own in (0, 2, 4)]
    return np.stack([light + chroma * (1.5 - np.abs(d - 6 * np.rint(d / 6)).clip(1, 2)) for d in away], -1)


def turn_hue(image: Pixels, radians: float) -> Pixels:
    """The image with its colours turned about the grey axis of YIQ, which keeps their brightness."""
    cos, sin = math.cos(radians), math.sin(radians)
    return mix_channels(image, (np.linalg.inv(_YIQ) @ [[1, 0, 0], [0, cos, -sin], [0, sin, cos]] @ _YIQ).T)


def relight(
    image: Pixels, amounts: ArrayLike, spreads: ArrayLike = COLOR_SPREADS, axes: ArrayLike = COLOR_AXES
) -> Pixels:
    """The image with its colours moved along their principal axes, by `amounts` of the spread along each."""
    shift = np.dot(axes, np.multiply(amounts, spreads)) if image.shape[-1] == 3 else 0
    moved: Pixels = image + per_channel(image, shift)
    return moved


def jitter_colors(
    image: Pixels, rng: Random, brightness: float, contrast: float, saturation: float, hue: float = 0
) -> Pixels:
    """The image, in its own type, after a random change of up to each amount. The changes come in a random order."""
    changes = [(scale_brightness, 1, brightness), (scale_contrast, 1, contrast), (scale_saturation, 1, saturation)]
    steps: list[tuple[Any, int, float]] = [*changes, (shift_hls, 0, hue)]
    for change, neutral, most in rng.sample(steps, len(steps)):
        if most:
            image = saturate(change(image, neutral + rng.uniform(-most, most)), image.dtype)
    return image
