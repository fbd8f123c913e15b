"""Batches of packed images for classification."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from remx.core import Buffer, pixels, uint8
from remx.errors import FormatError, ParameterError
from remx.io.packed import Encoded, PackedImages
from remx.io.pipeline import PackedImageIter, Recipe
from remx.io.regions import draw_crop, offset, position
from remx.lazy import cached_property


@dataclass(frozen=True, kw_only=True)
class _Classification(Recipe):
    label_width: int = 1
    rotate: int = -1
    max_rotate_angle: int = 0
    max_shear_ratio: float = 0
    min_aspect_ratio: float | None = None
    max_aspect_ratio: float = 0
    min_random_scale: float = 1
    max_random_scale: float = 1
    min_img_size: float = 0
    max_img_size: float = 1e10
    pad: int = 0
    fill_value: int = 255
    rand_crop: bool = False
    min_crop_size: int = -1
    max_crop_size: int = -1
    random_resized_crop: bool = False
    min_random_area: float = 1
    max_random_area: float = 1
    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    pca_noise: float = 0
    random_h: int = 0
    random_s: int = 0
    random_l: int = 0
    mirror: bool = False
    rand_mirror: bool = False
    max_random_contrast: float = 0
    max_random_illumination: float = 0

    def label_row(self, images: PackedImages) -> tuple[int, ...]:
        if self.label_width < 1 or (self.random_resized_crop and min(self._ratios) <= 0):
            raise ParameterError("label_width, and the aspect ratios of a random resized crop, must be positive")
        return () if self.label_width == 1 else (self.label_width,)

    def augment(self, image: Buffer, source: Encoded, rng: Random) -> tuple[Buffer, Buffer]:
        label = self._label(source)
        image = self._warp(image, rng) if self._may_warp else image
        if self.pad > 0:
            width, height = image.shape[1] + 2 * self.pad, image.shape[0] + 2 * self.pad
            image = pixels.place(image, self.pad, self.pad, width, height, self.fill_value)
        image = self._recolor(self._crop(image, rng), rng)
        return pixels.mirror(image) if self._mirrors(rng) else image, label

    def augment_alike(
        self, images: Buffer, sources: Sequence[Encoded], rng: Random
    ) -> tuple[Buffer, list[Buffer]] | None:
        (count, *size, channels), (_, height, width), pad = images.shape, self.data_shape, max(self.pad, 0)
        if not self._only_moves or size[0] + 2 * pad < height or size[1] + 2 * pad < width:
            return None
        labels, placer = [self._label(source) for source in sources], rng if self.rand_crop else None
        if pad:
            fill = pixels.saturate(np.asarray(self.fill_value, np.float64), images.dtype)
            images = np.pad(images, ((0, 0), (pad, pad), (pad, pad), (0, 0)), constant_values=fill)
        down, across = images.shape[1] - height, images.shape[2] - width
        draws = [(offset(across, placer), offset(down, placer), self._mirrors(rng)) for _ in range(count)]
        x, y, flips = np.array(draws).T
        windows = sliding_window_view(images, (height, width, channels), (1, 2, 3))[np.arange(count), y, x, 0]
        if len(mirrored := np.flatnonzero(flips)):
            rows = pixels.mirror(windows[mirrored].reshape(-1, width, channels))
            windows[mirrored] = rows.reshape(-1, height, width, channels)
        return windows, labels

    def _label(self, source: Encoded) -> Buffer:
        if len(source.label) != self.label_width:
            raise FormatError(
                f"{source.name}: it has {len(source.label)} labels, but label_width is {self.label_width}"
            )
        return source.label

    def _mirrors(self, rng: Random) -> bool:
        return self.mirror or (self.rand_mirror and rng.random() < 0.5)

    @cached_property
    def _only_moves(self) -> bool:
        """Whether an image that is large enough is at most padded, cropped and mirrored."""
        resizes = self.resize > 0 or self.random_resized_crop or self.min_crop_size > 0 or self.max_crop_size > 0
        colors = self.brightness, self.contrast, self.saturation, self.random_h, self.random_s, self.random_l
        return not (resizes or self._may_warp or any(colors) or self.pca_noise)

    def light(self, count: int, rng: Random) -> tuple[Buffer, Buffer] | None:
        if not (self.max_random_contrast or self.max_random_illumination):
            return None
        draws = np.array([rng.uniform(-1, 1) for _ in range(2 * count)], np.float32).reshape(2, count, 1, 1, 1)
        return 1 + draws[0] * self.max_random_contrast, draws[1] * self.max_random_illumination

    @cached_property
    def _may_warp(self) -> bool:
        turns = self.rotate > 0 or self.max_rotate_angle or self.max_shear_ratio
        sizes = self.min_random_scale, self.max_random_scale, self.min_img_size, self.max_img_size
        return bool(turns) or sizes != (1, 1, 0, 1e10) or (self._ratios != (1, 1) and not self.random_resized_crop)

    @property
    def _ratios(self) -> tuple[float, float]:
        if self.min_aspect_ratio is None:
            return 1 - self.max_aspect_ratio, 1 + self.max_aspect_ratio
        return self.min_aspect_ratio, self.max_aspect_ratio

    def _warp(self, image: Buffer, rng: Random) -> Buffer:
        degrees = self.rotate if self.rotate > 0 else rng.randint(-self.max_rotate_angle, self.max_rotate_angle)
        shear = rng.uniform(-1, 1) * self.max_shear_ratio
        zoom = rng.uniform(self.min_random_scale, self.max_random_scale)
        ratio = 1 if self.random_resized_crop else rng.uniform(*self._ratios)
        before = image.shape[1], image.shape[0]
        width, height = (int(min(max(zoom * side, self.min_img_size), self.max_img_size)) for side in before)
        if (degrees, shear, zoom, ratio, (width, height)) == (0, 0, 1, 1, before):
            return image
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        stretch = np.diag([1, ratio]) * 2 * zoom / (1 + ratio)
        linear = np.array([[cos, sin], [-sin, cos]]) @ np.array([[1, shear], [0, 1]]) @ stretch
        matrix = np.column_stack([linear, ((width, height) - linear @ before) / 2])
        method = pixels.choose_method(self.inter_method, (*image.shape[:2], height, width), rng)
        return pixels.warp(image, matrix, width, height, method, self.fill_value)

    def _crop(self, image: Buffer, rng: Random) -> Buffer:
        _, height, width = self.data_shape
        placer = rng if self.rand_crop else None
        if self.random_resized_crop:
            if window := draw_crop(image, (self.min_random_area, self.max_random_area), self._ratios, rng):
                return self.resized(window.of(image), width, height, rng)
        elif self.min_crop_size > 0 or self.max_crop_size > 0:
            sides = [side for side in (self.min_crop_size, self.max_crop_size) if side > 0]
            side = min(rng.randint(min(sides), max(sides)), *image.shape[:2])
            return self.resized(position(image, side, side, placer).of(image), width, height, rng)
        if image.shape[0] < height:
            image = self.resized(image, image.shape[1] * height // image.shape[0], height, rng)
        if image.shape[1] < width:
            image = self.resized(image, width, image.shape[0] * width // image.shape[1], rng)
        return position(image, width, height, placer).of(image)

    def _recolor(self, image: Buffer, rng: Random) -> Buffer:
        if self.brightness or self.contrast or self.saturation:
            image = pixels.jitter_colors(image, rng, self.brightness, self.contrast, self.saturation)
        if self.random_h or self.random_s or self.random_l:
            hue, saturation, light = (
                rng.uniform(-most, most) for most in (self.random_h, self.random_s, self.random_l)
            )
            image = pixels.saturate(pixels.shift_hls(image, hue / 180, light, saturation), uint8)
        if self.pca_noise:
            image = pixels.saturate(pixels.relight(image, [rng.gauss(0, self.pca_noise) for _ in range(3)]), uint8)
        return image


class ImageRecordIter(PackedImageIter):
    """Batches of the images in `path_imgrec`: decoded, augmented, cut to `data_shape` and normalised, on threads."""

    _recipe = _Classification


class ImageRecordUInt8Iter(ImageRecordIter):
    """An `ImageRecordIter` that gives bytes, which are not normalised."""

    _fixed = {"dtype": "uint8"}


class ImageRecordInt8Iter(ImageRecordIter):
    """An `ImageRecordIter` that gives signed bytes: the pixels less their mean."""

    _fixed = {"dtype": "int8"}
