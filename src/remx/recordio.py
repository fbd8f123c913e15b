"""Reading and writing RecordIO files: many records of bytes in one `.rec` file, with an optional `.idx` index."""

import os
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import TracebackType
from typing import Any, BinaryIO, Self

import numpy as np
from numpy.typing import NDArray

from remx.errors import BoundsError, FileError, ParameterError
from remx.formats.files import FilePath, file_errors, writing
from remx.formats.images import Colors, decode_image, encode_image
from remx.formats.records import IRHeader, RecordFile, frame_record, index_line, pack, unpack

__all__ = ["IRHeader", "MXIndexedRecordIO", "MXRecordIO", "pack", "pack_img", "unpack", "unpack_img"]


class MissingRecordError(BoundsError, KeyError):
    """An index has no such key."""


class MXRecordIO:
    """Records read (`flag="r"`) or written (`flag="w"`) one after another.

    A new file replaces the old one when the writer is closed or dropped, or its `with` block ends without an error.
    """

    def __init__(self, uri: FilePath, flag: str) -> None:
        if flag not in ("r", "w"):
            raise ParameterError(f'{type(self).__name__}: flag must be "r" or "w", not {flag!r}')
        self.uri, self.flag, self.writable, self.is_open = os.fspath(uri), flag, flag == "w", False
        self.open()

    def open(self) -> None:
        """Start at the beginning of the file."""
        self.close()
        with ExitStack() as files:
            self._open_files(files)
            self._files = files.pop_all()
        self._finish = weakref.finalize(self, _finish, self._files, os.getpid())
        self._position, self.is_open = 0, True

    def _open_files(self, files: ExitStack) -> None:
        if self.writable:
            self._output = files.enter_context(writing(self.uri))
        else:
            self._input = RecordFile(self.uri)
            files.callback(self._input.close)

    def close(self) -> None:
        """Finish with the file."""
        if self.is_open:
            self.is_open = False
            self._finish()

    def reset(self) -> None:
        """Go back to the first record. A writer starts its file afresh."""
        self.open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if error is not None and self.is_open:
            self._abandon()
        self.close()

    def _abandon(self) -> None:
        """Close without replacing the earlier file."""
        self.is_open = False
        self._finish.detach()
        _give_up(self._files)

    def __getstate__(self) -> dict[str, Any]:
        self._require("r", "pickle")
        return {name: value for name, value in vars(self).items() if name not in ("_files", "_finish")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _files=ExitStack(), _finish=state["_input"].close)

    def _require(self, flag: str, action: str) -> None:
        if not self.is_open or self.flag != flag:
            state = f'open with flag="{self.flag}"' if self.is_open else "closed"
            raise FileError(f"cannot {action} {self.uri}: it is {state}")

    def write(self, buf: bytes) -> None:
        """Append a record."""
        self._require("w", "write to")
        framed = frame_record(bytes(memoryview(buf)) if not isinstance(buf, bytes) else buf)
        self._append(self._output, self.uri, framed)
        self._position += len(framed)

    def _append(self, stream: BinaryIO, path: str, content: bytes) -> None:
        try:
            with file_errors("write", path):
                stream.write(content)
        except BaseException:
            self._abandon()
            raise

    def read(self) -> bytes | None:
        """The next record, or `None` at the end of the file."""
        self._require("r", "read")
        if self._position >= self._input.size:
            return None
        record, self._position = self._input.read_at(self._position)
        return record

    def tell(self) -> int:
        """The byte offset of the next record."""
        return self._position


def _finish(files: ExitStack, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must not publish its parent's unfinished file.
        files.close()
    else:
        _give_up(files)


def _give_up(files: ExitStack) -> None:
    files.__exit__(GeneratorExit, GeneratorExit(), None)


def _flush_unless_failed(stream: BinaryIO, path: str, failure: object, *_: object) -> None:
    if failure is None:
        with file_errors("write", path):
            stream.flush()


class MXIndexedRecordIO(MXRecordIO):
    """Records that are found by key. `keys` lists them in order, and `idx` maps each to its byte offset."""

    def __init__(self, idx_path: FilePath, uri: FilePath, flag: str, key_type: Callable[[Any], Any] = int) -> None:
        self.idx_path, self.key_type = os.fspath(idx_path), key_type
        super().__init__(uri, flag)

    def _open_files(self, files: ExitStack) -> None:
        if self.writable:
            self._index_output = files.enter_context(writing(self.idx_path))
        super()._open_files(files)
        if self.writable:  # the records replace the old ones only once there is room for their index too
            files.push(partial(_flush_unless_failed, self._index_output, self.idx_path))
        self.idx = {} if self.writable else self._input.index(self.idx_path, self.key_type)
        self.keys = list(self.idx)

    def _offset(self, key: Any) -> int:
        self._require("r", "read")
        if key not in self.idx:
            raise MissingRecordError(f"{self.idx_path} has no key {key!r}")
        return self.idx[key]

    def seek(self, idx: Any) -> None:
        """Make the record with the key `idx` the next to be read."""
        self._position = self._offset(idx)

    def read_idx(self, idx: Any) -> bytes:
        """The record with the key `idx`. Several threads may call this at once."""
        offset = self._offset(idx)
        record, self._position = self._input.read_at(offset)
        return record

    def write_idx(self, idx: Any, buf: bytes) -> None:
        """Append a record under the key `idx`."""
        key, offset = self.key_type(idx), self._position
        line = index_line(key, offset)
        self.write(buf)
        self._append(self._index_output, self.idx_path, line)
        self.idx[key] = offset
        self.keys.append(key)


def pack_img(header: tuple[int, Any, int, int], img: NDArray[Any], quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """The record that holds `header` and an image. As in OpenCV, the channels of `img` are blue, green, red."""
    return pack(header, encode_image(_swap_red_and_blue(np.asarray(img)), img_fmt, quality))


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, NDArray[Any]]:
    """The header and the image of a record: blue first if `iscolor` is 1, grey if 0, and as stored if -1."""
    header, content = unpack(s)
    colors: Colors = "stored" if iscolor < 0 else "rgb" if iscolor else "grey"
    pixels = decode_image(content, colors, upright=iscolor >= 0, name=f"the record with id {header.id}")
    return header, pixels[..., 0] if pixels.shape[2] == 1 else _swap_red_and_blue(pixels)


def _swap_red_and_blue(pixels: NDArray[Any]) -> NDArray[Any]:
    return pixels.take([2, 1, 0, 3][: pixels.shape[2]], 2) if pixels.shape[2:] in ((3,), (4,)) else pixels
