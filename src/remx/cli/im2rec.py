"""`remx im2rec`: pack a folder of images into a RecordIO file."""

import random
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from remx.errors import FileError

if TYPE_CHECKING:
    from remx.formats.text import ListedImage


def im2rec(
    prefix: Annotated[Path, Argument(help="Writes PREFIX.rec and PREFIX.idx.")],
    folder: Annotated[Path, Argument(help="Images, in one folder for each class.", exists=True, file_okay=False)],
    image_list: Annotated[
        Path | None, Option("--list", help="Pack the images of this list. Without it, PREFIX.lst is written.")
    ] = None,
    resize: Annotated[int, Option(help="Bring the shorter side to this length.", min=0)] = 0,
    center_crop: Annotated[bool, Option("--center-crop", help="Cut a square from the centre.")] = False,
    quality: Annotated[int, Option(help="The JPEG quality of changed images.", min=1, max=100)] = 95,
    shuffle: Annotated[bool, Option(help="Mix the folder's images, the same way on every run.")] = True,
) -> None:
    """Pack a folder of images into a RecordIO file. Unless they are resized or cropped, their bytes are kept."""
    from rich.console import Console
    from rich.progress import Progress

    from remx.formats.text import read_image_list, write_image_list
    from remx.io.prefetch import work_ahead
    from remx.recordio import MXIndexedRecordIO
    from remx.system import usable_cores

    prefix = prefix.with_suffix("") if prefix.suffix == ".rec" else prefix
    listed = Path(f"{prefix}.lst")
    if image_list is None and listed.exists():
        raise FileError(f"{listed} exists: pack its images with --list, or remove it to list the folder again")
    images, classes = (read_image_list(image_list), []) if image_list else _list_folder(folder, shuffle)
    records = work_ahead(partial(_record, folder, resize, center_crop, quality), images, usable_cores(), 64)
    progress = Progress(console=Console(stderr=True))
    with closing(records), MXIndexedRecordIO(f"{prefix}.idx", f"{prefix}.rec", "w") as writer, progress:
        packing = progress.add_task("Packing", total=len(images))
        for image, record in zip(images, records, strict=True):
            writer.write_idx(image.key, record.result())
            progress.advance(packing)
    if image_list is None:
        write_image_list(listed, images)
    for label, name in enumerate(classes):
        print(f"{label}\t{name}")
    print(f"Packed {len(images)} images into {prefix}.rec")


def _list_folder(folder: Path, shuffle: bool) -> tuple[list["ListedImage"], list[str]]:
    from remx.formats.images import find_images
    from remx.formats.text import ListedImage

    if not (paths := [path.relative_to(folder) for path in find_images(folder)]):
        raise FileError(f"there are no images in {folder}")
    labels = {parent: label for label, parent in enumerate(sorted({path.parent for path in paths}))}
    images = [ListedImage(key, (labels[path.parent],), path.as_posix()) for key, path in enumerate(paths)]
    if shuffle:
        random.Random(0).shuffle(images)
    return images, [parent.as_posix() for parent in labels]


def _record(folder: Path, resize: int, center_crop: bool, quality: int, image: "ListedImage") -> bytes:
    from remx.core import pixels
    from remx.formats.files import read_bytes
    from remx.formats.images import decode_image, encode_image
    from remx.formats.records import pack
    from remx.io.regions import position

    content = read_bytes(path := folder / image.path)
    changed = original = decode_image(content, name=str(path))  # A damaged image fails here, and not in training.
    if center_crop:
        side = min(changed.shape[:2])
        changed = position(changed, side, side, None).of(changed)
    if resize and resize != min(changed.shape[:2]):
        method = pixels.AREA if resize < min(changed.shape[:2]) else pixels.CUBIC
        changed = pixels.resize(changed, *pixels.short_side_size(changed.shape[1], changed.shape[0], resize), method)
    if changed.shape != original.shape:
        content = encode_image(changed, ".jpg", quality)
    return pack((0, image.label[0] if len(image.label) == 1 else image.label, image.key, 0), content)
