"""RecordIO: the framing of a `.rec` file, its `.idx` index, and the header of an image record."""

import numbers
import os
import struct
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from remx.errors import FormatError, ParameterError
from remx.formats.files import FilePath, Source, bytes_left, file_errors, name_of, read_text

_MAGIC = struct.pack("<I", 0xCED7230A)
_FRAME = struct.Struct("<4sI")
_LENGTH_BITS = 29
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_HEADER = struct.Struct("<IfQQ")

MAX_RECORD_BYTES = (1 << _LENGTH_BITS) - 1

_Key = TypeVar("_Key")


def frame_record(payload: bytes) -> bytes:
    """The bytes that stand for one record in a file."""
    if len(payload) > MAX_RECORD_BYTES:
        raise ParameterError(f"a record holds at most {MAX_RECORD_BYTES:,} bytes, not {len(payload):,}")
    # The magic at an aligned offset would look like the start of a record, so it is cut out and marks a break.
    pieces, start, found = [], 0, -1
    while (found := payload.find(_MAGIC, found + 1)) >= 0:
        if found % 4 == 0:
            pieces += _part(_MIDDLE if start else _FIRST, payload[start:found])
            start = found + 4
    return b"".join(pieces + _part(_LAST if start else _WHOLE, payload[start:]))


def _part(flag: int, content: bytes) -> list[bytes]:
    return [_FRAME.pack(_MAGIC, flag << _LENGTH_BITS | len(content)), content, bytes(-len(content) % 4)]


class RecordFile:
    """A `.rec` file, read by byte offset. Threads may share it, and it may be pickled or inherited through a fork."""

    def __init__(self, path: FilePath) -> None:
        self.name, self._path = name_of(path), os.path.abspath(path)
        self._open()

    def __reduce__(self) -> tuple[Any, ...]:
        return RecordFile, (self._path,)

    def _open(self) -> None:
        with file_errors("read", self.name):
            self._stream = open(self._path, "rb")
            self.close = weakref.finalize(self, self._stream.close)
            self.size = bytes_left(self._stream)
        self._lock, self._process = threading.Lock(), os.getpid()

    def place(self, offset: int) -> str:
        """What an error message calls the record at `offset`."""
        return f"{self.name}, record at byte {offset}"

    def read_at(self, offset: int, skip: bool = False) -> tuple[bytes, int]:
        """The record that starts at `offset`, and the offset of the next one. With `skip`, it is left unread."""
        if self._process != os.getpid():  # A forked child would share the parent's file position.
            self._open()
        try:
            with self._lock:
                return self._read(offset, skip)
        except OSError:
            with file_errors("read", self.name):  # Entering it for every read would cost more than the read.
                raise

    def _read(self, offset: int, skip: bool) -> tuple[bytes, int]:
        parts: list[bytes] = []
        stream, position = self._stream, offset
        while True:
            stream.seek(min(position, self.size))
            if len(frame := stream.read(_FRAME.size)) < _FRAME.size or position > self.size:
                raise FormatError(f"{self.place(offset)}: the file is truncated: it ends at byte {self.size}")
            magic, word = _FRAME.unpack(frame)
            flag, length = word >> _LENGTH_BITS, word & MAX_RECORD_BYTES
            if magic != _MAGIC or flag not in ((_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST)):
                cause = "the file is damaged, is not RecordIO, or does not belong with its index"
                raise FormatError(f"{self.place(offset)}: no record starts at byte {position}: {cause}")
            position += _FRAME.size
            if position + length > self.size:
                raise FormatError(f"{self.place(offset)}: the file is truncated: {length:,} bytes were to follow")
            parts.append(b"" if skip else stream.read(length))
            position += length + -length % 4
            if flag in (_WHOLE, _LAST):
                return _MAGIC.join(parts), position

    def index(self, source: Source | None, key_type: Callable[[Any], _Key]) -> dict[_Key, int]:
        """The offset of each key in the `.idx` file `source`. Without one, the keys count the records from 0."""
        if not source:
            return {key_type(number): offset for number, offset in enumerate(self.offsets())}
        if not (index := read_index(source, key_type)) and self.size:
            raise FormatError(f"{name_of(source)}: the index is empty, but {self.name} has records")
        return index

    def offsets(self) -> Iterator[int]:
        """Where each record starts, found without reading the records themselves."""
        offset = 0
        while offset < self.size:
            yield offset
            offset = self.read_at(offset, skip=True)[1]


def read_index(source: Source, key_type: Callable[[str], _Key]) -> dict[_Key, int]:
    """The offset of each key in an `.idx` file, in the file's order."""
    index = {}
    for number, line in enumerate(read_text(source).split("\n"), 1):
        if line.strip():
            try:
                key, offset = line.rsplit(maxsplit=1)
                if not offset.isdecimal():
                    raise ValueError
                index[key_type(key)] = int(offset)
            except ValueError as error:
                cause = f"expected a key, a tab and a byte offset; the line is {line!r:.100}"
                raise FormatError(f"{name_of(source)}, line {number}: {cause}") from error
    return index


def index_line(key: object, offset: int) -> bytes:
    """The line of an `.idx` file for one record."""
    if not (text := str(key)).strip() or any(mark in text for mark in "\t\r\n"):
        raise ParameterError(f"a record's key must not be blank or hold a tab or a line break; got {key!r}")
    return f"{text}\t{offset}\n".encode()


class IRHeader(NamedTuple):
    """The header of an image record. `label` is one number, or an array of `flag` numbers."""

    flag: int
    label: Any
    id: int
    id2: int


def pack(header: tuple[int, Any, int, int], s: bytes) -> bytes:
    """The record that holds `header` and the content `s`. The header's flag is set from its label."""
    _flag, label, first_id, second_id = header
    if isinstance(label, numbers.Real):
        return _HEADER.pack(0, label, first_id, second_id) + s
    labels = np.asarray(label, "<f4")
    return _HEADER.pack(labels.size, 0, first_id, second_id) + labels.tobytes() + s


def unpack(s: bytes, name: str = "the record") -> tuple[IRHeader, bytes]:
    """The header and the content of the record `s`. Errors call it `name`."""
    if len(s) < _HEADER.size:
        raise FormatError(f"{name}: {len(s)} bytes are too few for the header of an image record")
    flag, label, first_id, second_id = _HEADER.unpack_from(s)
    start = _HEADER.size + 4 * flag
    if start > len(s):
        raise FormatError(f"{name}: the header announces {flag:,} labels, but the record has only {len(s):,} bytes")
    if flag:
        label = np.frombuffer(s, "<f4", flag, _HEADER.size).copy()
    return IRHeader(flag, label, first_id, second_id), s[start:]
