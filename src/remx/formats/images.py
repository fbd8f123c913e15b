"""Image files to and from arrays of (height, width, channels), red first."""

import io
import os
import struct
from collections.abc import Collection, Sequence
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from remx.core.pixels import opencv
from remx.errors import FormatError, ParameterError
from remx.formats.files import FilePath, Source, file_errors, name_of, read_bytes

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from PIL.Image import Image

Colors = Literal["rgb", "grey", "stored"]

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".ppm", ".pgm", ".tif", ".tiff", ".webp")
MAX_PIXELS = 80_000_000

# Pillow knows more, but some of those run other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_ORIENTATION_TAG = 0x112
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_JPEG_SEGMENT = struct.Struct(">HHBHHB")  # A marker and a length, then what a frame's header would hold.
_JPEG_FRAMES = {0xFFC0, 0xFFC1, 0xFFC2}
_JPEG_PREAMBLE = {0xFFC4, 0xFFDB, 0xFFDD, 0xFFFE, *range(0xFFE0, 0xFFF0)}  # Tables, comments and application data.


def find_images(folder: FilePath, suffixes: Collection[str] = SUFFIXES, recursive: bool = True) -> list[Path]:
    """The image files in a folder, sorted. Hidden files and folders are left out, and links are followed once."""
    found, waiting, seen = [], [Path(folder)], set()
    while waiting:
        if (real := os.path.realpath(current := waiting.pop())) not in seen:
            seen.add(real)
            with file_errors("list", current):
                entries = [entry for entry in current.iterdir() if not entry.name.startswith(".")]
            folders = {entry for entry in entries if entry.is_dir()}
            found += [entry for entry in entries if entry not in folders and entry.suffix.lower() in suffixes]
            waiting += sorted(folders, reverse=True) if recursive else []
    return sorted(found)


def read_image(source: Source, colors: Colors = "rgb", upright: bool = True) -> NDArray[Any]:
    """The pixels of an image file. See `decode_image`."""
    return decode_image(read_bytes(source), colors, upright, name_of(source))


def decode_image(content: bytes, colors: Colors = "rgb", upright: bool = True, name: str = "the image") -> NDArray[Any]:
    """The pixels of an encoded image, in a new array. `upright` applies the rotation that a camera noted in EXIF.

    "rgb" gives three 8-bit channels and "grey" one, whatever the file holds. "stored" also keeps transparency, and
    the depth of a 16-bit grey image.
    """
    if colors == "rgb" and (pixels := _decode_plain_jpeg(content, upright)) is not None:
        return pixels
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        image: Image.Image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"its {image.width} x {image.height} pixels are over the limit of {MAX_PIXELS:,}")
        if colors == "grey":
            image.draft("L", None)  # A JPEG stores its brightness apart, so the colours need no decoding.
        if upright and image.getexif().get(_ORIENTATION_TAG, 1) != 1:
            ImageOps.exif_transpose(image, in_place=True)
        return _pixels(image, colors)
    except UnidentifiedImageError as error:
        cause = f"it starts with {content[:16]!r}" if content else "it is empty"
        raise FormatError(f"{name}: not an image ({', '.join(_FORMATS)}), or a damaged one: {cause}") from error
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders report damage with many classes, SyntaxError among them.
        raise FormatError(f"{name}: cannot decode the image: {error}") from error


def decode_alike(
    contents: Sequence[bytes], most_pixels: int, helper: "Executor | None" = None
) -> NDArray[np.uint8] | None:
    """What `decode_image` gives for each, stacked, if all are JPEG files with one header and few enough pixels."""
    if (header := _plain_jpeg_header(contents[0], most_pixels)) is None or (cv2 := opencv()) is None:
        return None
    if not all(content.startswith(header) and content.endswith(_JPEG_END) for content in contents):
        return None
    encoded = [np.frombuffer(content, np.uint8) for content in contents]
    own = len(encoded) - len(encoded) // 2
    # With no Python between the calls, each thread seldom has to wait for the other to release the GIL.
    first, second = (map(cv2.imdecode, half, repeat(cv2.IMREAD_COLOR_RGB)) for half in (encoded[:own], encoded[own:]))
    rest = helper.submit(lambda: [*second]) if helper else None
    images = [*first, *(second if rest is None or rest.cancel() else rest.result())]
    return np.array(images) if all(image is not None and image.shape == images[0].shape for image in images) else None


def _decode_plain_jpeg(content: bytes, upright: bool) -> NDArray[Any] | None:
    if _plain_jpeg_header(content, MAX_PIXELS) is None or (cv2 := opencv()) is None:
        return None
    flags = cv2.IMREAD_COLOR_RGB | (0 if upright else cv2.IMREAD_IGNORE_ORIENTATION)
    pixels: NDArray[Any] | None = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    return pixels


def _plain_jpeg_header(content: bytes, most_pixels: int) -> bytes | None:
    """The content as far as the image's size, if it is one for OpenCV.

    That decodes straight into an array, but fills a truncated image with grey and knows no limit on size. So it gets
    only whole grey or colour images whose header is in order. Pillow, which takes longer to read a header than OpenCV
    to decode a small image, has the rest and words the errors.
    """
    if not (content.startswith(_JPEG_START) and content.endswith(_JPEG_END)):
        return None
    position = len(_JPEG_START)
    while position + _JPEG_SEGMENT.size <= len(content):
        marker, length, _bits, height, width, channels = _JPEG_SEGMENT.unpack_from(content, position)
        if marker in _JPEG_FRAMES and channels in (1, 3) and 0 < height * width <= most_pixels:
            return content[: position + _JPEG_SEGMENT.size]
        if marker not in _JPEG_PREAMBLE:
            break
        position += 2 + length
    return None


def _pixels(image: "Image", colors: Colors) -> NDArray[Any]:
    if image.mode.startswith("I"):
        deep = np.asarray(image).clip(0, 0xFFFF).astype(np.uint16)[..., None]
        return deep if colors == "stored" else (deep >> 8).astype(np.uint8).repeat(3 if colors == "rgb" else 1, -1)
    if colors == "stored":
        mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L", "F") else "RGB"
    else:
        mode = "RGB" if colors == "rgb" else "L"
    if image.mode == "P" and image.has_transparency_data:
        image = image.convert("RGBA")
    return np.array(image if image.mode == mode else image.convert(mode)).reshape(image.height, image.width, -1)


def encode_image(pixels: NDArray[Any], suffix: str, quality: int) -> bytes:
    """The content of an image file with this suffix. `quality` runs to 100, or for PNG is an effort of 0 to 9."""
    from PIL import Image

    suffix = suffix.lower()
    if suffix not in SUFFIXES:
        raise ParameterError(f"an image format is one of {', '.join(SUFFIXES)}, not {suffix!r}")
    if pixels.shape[2:] not in ((), (1,), (3,), (4,)) or pixels.ndim < 2 or pixels.size == 0:
        raise ParameterError(f"an image has a height, a width and 1, 3 or 4 channels, not the shape {pixels.shape}")
    kind = Image.registered_extensions()[suffix]
    if pixels.shape[2:] == (1,):
        pixels = pixels[..., 0]
    if pixels.dtype != np.uint8 and not (pixels.dtype == np.uint16 and pixels.ndim == 2 and kind in ("PNG", "TIFF")):
        pixels = np.rint(pixels).clip(0, 255).astype(np.uint8)
    image, content = Image.fromarray(pixels), io.BytesIO()
    if kind == "JPEG" and image.mode == "RGBA":
        image = image.convert("RGB")
    options = {"PNG": {"compress_level": min(quality, 9)}, "JPEG": {"quality": quality}, "WEBP": {"quality": quality}}
    image.save(content, kind, **options.get(kind, {}))
    return content.getvalue()
