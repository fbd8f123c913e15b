"""What the iterators over packed images share: threads that each read, decode, augment and normalise a batch."""

import os
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from math import prod
from random import Random
from typing import Any, ClassVar

import numpy as np

from remx.core import Buffer, float32, pixels, uint8
from remx.errors import FormatError, ParameterError
from remx.formats.arrays import read_arrays, write_arrays
from remx.formats.images import Colors, decode_alike, decode_image
from remx.io.base import DataBatch
from remx.io.buffers import adopt
from remx.io.files import MXDataIter
from remx.io.options import Options
from remx.io.order import BatchOrder, Selection, shard
from remx.io.packed import Encoded, PackedImages
from remx.io.prefetch import work_ahead
from remx.lazy import cached_property
from remx.system import usable_cores

_COLORS: dict[int, Colors] = {1: "grey", 3: "rgb", 4: "stored"}

# Small images are normalised together, as many as stay in the cache.
_PIXELS_PER_GROUP = 1 << 16
_MOST_DECODED_PIXELS = 4 * _PIXELS_PER_GROUP
# Smaller records decode faster than threads can hand the interpreter to each other.
# So one thread makes their batches, and another only shares the decoding.
_LEAST_BYTES_FOR_THREADS = 4096


@dataclass(frozen=True, kw_only=True)
class Recipe(Options):
    """Where packed images are, and how each becomes an example."""

    path_imgrec: str
    data_shape: tuple[int, ...]
    path_imgidx: str = ""
    path_imglist: str = ""
    preprocess_threads: int = 4
    shuffle: bool = False
    shuffle_chunk_size: int = 0
    seed: int = 0
    seed_aug: int | None = None
    resize: int = -1
    inter_method: int = pixels.LINEAR
    mean_img: str = ""
    mean_r: float = 0
    mean_g: float = 0
    mean_b: float = 0
    mean_a: float = 0
    std_r: float = 1
    std_g: float = 1
    std_b: float = 1
    std_a: float = 1
    scale: float = 1

    def __post_init__(self) -> None:
        if len(self.data_shape) != 3 or self.data_shape[0] not in _COLORS or min(self.data_shape) < 1:
            raise ParameterError(f"data_shape is (1, 3 or 4 channels, height, width), not {self.data_shape}")
        pixels.choose_method(self.inter_method, (), Random(0))

    def label_row(self, images: PackedImages) -> tuple[int, ...]:
        """The shape of one example's label."""
        raise NotImplementedError

    def augment(self, image: Buffer, source: Encoded, rng: Random) -> tuple[Buffer, Buffer]:
        """An image no larger than `data_shape`, and a label no longer than `label_row`."""
        raise NotImplementedError

    def augment_alike(
        self, images: Buffer, sources: Sequence[Encoded], rng: Random
    ) -> tuple[Buffer, list[Buffer]] | None:
        """What `fitted` and `augment` give for a stack of images, at full size; or else None, having drawn nothing."""
        return None

    def light(self, count: int, rng: Random) -> tuple[Buffer, Buffer] | None:
        """Factors and offsets, if any, for the values of `count` images once their mean is taken away."""
        return None

    @property
    def label_filler(self) -> float:
        """What follows a short label."""
        return 0

    def resized(self, image: Buffer, width: int, height: int, rng: Random) -> Buffer:
        """The image at this size, by the chosen method."""
        if image.shape[:2] == (height, width):
            return image
        method = pixels.choose_method(self.inter_method, (*image.shape[:2], height, width), rng)
        return pixels.resize(image, width, height, method)

    def decode(self, source: Encoded) -> Buffer:
        """The pixels of a record."""
        channels = self.data_shape[0]
        image = decode_image(source.content, _COLORS[channels], name=source.name)
        if image.shape[2] != channels:
            raise FormatError(f"{source.name}: the image has {image.shape[2]} channels, not {channels}")
        return image

    def fitted(self, image: Buffer, rng: Random) -> Buffer:
        """The image with its shorter side brought to `resize`."""
        if self.resize > 0:
            return self.resized(image, *pixels.short_side_size(image.shape[1], image.shape[0], self.resize), rng)
        return image


class _Loader:
    """Makes batches, on any thread. It does not refer to its iterator, so that dropping that stops the threads."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.dtype = recipe, float32 if recipe.dtype is None else recipe.dtype
        self.images = PackedImages(recipe.path_imgrec, recipe.path_imgidx, recipe.path_imglist)
        self.label_row = recipe.label_row(self.images)
        channels = "rgba"[: recipe.data_shape[0]]
        self.mean, spread = (
            np.array([getattr(recipe, f"{name}_{channel}") for channel in channels], np.float32)[:, None, None]
            for name in ("mean", "std")
        )
        self.factor = np.float32(recipe.scale) / np.where(spread > 0, spread, 1)
        if recipe.mean_img:
            self.mean = self._mean_image(recipe.mean_img)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_helpers"}

    @cached_property
    def _helpers(self) -> dict[int, ThreadPoolExecutor | None]:
        """By process, as a fork leaves threads behind."""
        return {}

    def _helper(self) -> ThreadPoolExecutor | None:
        if (process := os.getpid()) not in self._helpers:
            self._helpers[process] = ThreadPoolExecutor(1, "remx-data") if self.threads < self._most_threads else None
        return self._helpers[process]

    @property
    def _most_threads(self) -> int:
        return max(min(self.recipe.preprocess_threads, usable_cores()), 1)

    @property
    def threads(self) -> int:
        """How many batches are made at a time."""
        return self._most_threads if self.images.mean_bytes >= _LEAST_BYTES_FOR_THREADS else 1

    def _mean_image(self, path: str) -> Buffer:
        if not os.path.exists(path):
            total, rng = np.zeros(self.recipe.data_shape), Random(0)
            for source in map(self.images.__getitem__, self.images.keys):
                planes = self._example(source, self.recipe.decode(source), rng)[0].transpose(2, 0, 1)
                total[:, : planes.shape[1], : planes.shape[2]] += planes
            write_arrays(path, {"mean_img": (total / max(len(self.images.keys), 1)).astype(np.float32)})
        stored = read_arrays(path)
        mean = next(iter(stored.values() if isinstance(stored, dict) else stored), None)
        if not isinstance(mean, np.ndarray) or mean.shape != self.recipe.data_shape:
            raise FormatError(f"{path}: expected a mean image of shape {self.recipe.data_shape}")
        return mean.astype(np.float32)

    def _example(self, source: Encoded, image: Buffer, rng: Random) -> tuple[Buffer, Buffer]:
        return self.recipe.augment(self.recipe.fitted(image, rng), source, rng)

    def load(self, task: tuple[Selection, int]) -> DataBatch:
        (rows, pad), rng = task[0], Random(task[1])
        data = np.empty((len(rows), *self.recipe.data_shape), self.dtype)
        labels = np.full((len(rows), *(self.label_row or (1,))), self.recipe.label_filler, np.float32)
        ids = np.empty(len(rows), np.uint64)
        group = max(_PIXELS_PER_GROUP // prod(self.recipe.data_shape[1:]), 1)
        for part in (slice(start, start + group) for start in range(0, len(rows), group)):
            sources = [self.images[self.images.keys[row]] for row in rows[part].tolist()]
            ids[part] = [source.id for source in sources]
            self._load_group(sources, data[part], labels[part], rng)
        return DataBatch([adopt(data)], [adopt(labels.reshape(-1, *self.label_row))], pad, ids)

    def _load_group(self, sources: Sequence[Encoded], out: Buffer, labels: Buffer, rng: Random) -> None:
        count, channels, height, width = out.shape
        contents = [source.content for source in sources]
        alike = (
            decode_alike(contents, _MOST_DECODED_PIXELS // count, self._helper())
            if channels == 3 and count > 1
            else None
        )
        if alike is not None and (augmented := self.recipe.augment_alike(alike, sources, rng)):
            staged, labels[:] = augmented
            return self._normalize(staged, out, rng)
        staged, short = np.empty((count, height, width, channels), np.uint8), []
        for slot, source in enumerate(sources):
            image, label = self._example(source, self.recipe.decode(source) if alike is None else alike[slot], rng)
            labels[slot, : len(label)] = label
            staged[slot, : image.shape[0], : image.shape[1]] = image
            if image.shape[:2] != (height, width):
                short.append((out[slot], *image.shape[:2]))
        self._normalize(staged, out, rng)
        for planes, bottom, right in short:
            planes[:, bottom:] = planes[:, :, right:] = 0

    def _normalize(self, images: Buffer, out: Buffer, rng: Random) -> None:
        values = out if self.dtype in (float32, uint8) else np.empty(out.shape, np.float32)
        pixels.to_planes(images, values)
        if self.dtype != uint8 and self.mean.any():
            values -= self.mean
        if self.dtype.itemsize > 1:  # Bytes are never scaled, and only signed ones are centred.
            if light := self.recipe.light(len(images), rng):
                values *= light[0]
                values += light[1]
            if (self.factor != 1).any():
                values *= self.factor
        if values is not out:
            out[...] = pixels.saturate(values, self.dtype)


class PackedImageIter(MXDataIter):
    """Batches from a recipe. They depend on the seeds, and not on the number of threads or their timing."""

    _recipe: ClassVar[type[Recipe]]
    _fixed: ClassVar[dict[str, Any]] = {}

    def __init__(self, **options: Any) -> None:
        recipe = self._recipe.parse(type(self).__name__, options | self._fixed)
        self._loader = loader = _Loader(recipe)
        rows = shard(len(loader.images.keys), recipe.num_parts, recipe.part_index)
        shuffles = recipe.shuffle or recipe.shuffle_chunk_size > 0
        shuffler = np.random.default_rng(recipe.seed % 2**64).shuffle if shuffles else None
        order = BatchOrder(rows, recipe.batch_size, recipe.ending, shuffler)
        data, label = np.empty((0, *recipe.data_shape), loader.dtype), np.empty((0, *loader.label_row), np.float32)
        super().__init__(recipe, order, data, label)
        self._seeds = Random(f"{recipe.seed if recipe.seed_aug is None else recipe.seed_aug} {recipe.part_index}")
        self._ahead: Generator[Future[DataBatch], None, None] | None = None

    def reset(self) -> None:
        super().reset()
        self._ahead = None

    def _next_batch(self) -> DataBatch | None:
        if self._ahead is None:
            recipe, first = self._loader.recipe, self._seeds.getrandbits(64)
            threads = self._loader.threads
            tasks = ((selection, first + number) for number, selection in enumerate(self._order))
            self._ahead = work_ahead(self._loader.load, tasks, threads, max(recipe.prefetch_buffer, threads))
        return None if self._order.take() is None else next(self._ahead).result()
