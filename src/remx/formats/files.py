"""Opening files with errors that name them, and saving files so that a failure loses nothing."""

import gzip
import io
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from remx.errors import DTypeError, FileError, FormatError, MXNetError

FilePath = str | os.PathLike[str]
Source = FilePath | bytes | bytearray | memoryview | BinaryIO
Target = FilePath | BinaryIO


def name_of(source: object) -> str:
    """What an error message calls `source`."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return str(getattr(source, "name", "the buffer"))


@contextmanager
def file_errors(action: str, source: Source) -> Iterator[None]:
    """Turn the system's errors inside the block into a `FileError` that says "cannot `action` `source`"."""
    try:
        yield
    except MXNetError:
        raise
    except OSError as cause:
        error = FileError(f"cannot {action} {name_of(source)}: {cause.strerror or cause}")
        error.errno = cause.errno
        raise error from cause


@contextmanager
def reading(source: Source) -> Iterator[BinaryIO]:
    """A seekable stream over a path, bytes or an open binary file. A file that the caller opened stays open."""
    with file_errors("read", source):
        if isinstance(source, str | os.PathLike):
            with open(source, "rb") as stream:
                yield _seekable(stream)
        elif isinstance(source, bytes | bytearray | memoryview):
            yield io.BytesIO(source)
        elif hasattr(source, "seekable"):
            yield _seekable(source)
        else:
            raise DTypeError(f"expected a path, bytes or an open binary file, not {type(source).__name__}")


def _seekable(stream: BinaryIO) -> BinaryIO:
    return stream if stream.seekable() else io.BytesIO(stream.read())


def bytes_left(stream: BinaryIO) -> int:
    """How many bytes follow the position of a seekable stream."""
    position = stream.tell()
    end = stream.seek(0, os.SEEK_END)
    stream.seek(position)
    return end - position


def read_bytes(source: Source) -> bytes:
    """The whole content of `source`."""
    with reading(source) as stream:
        return stream.read()


def read_unzipped(source: Source, limit: int) -> bytes:
    """The content of `source`, unpacked if it is gzip'ed. Unpacking stops with an error past `limit` bytes."""
    content = read_bytes(source)
    if not content.startswith(b"\x1f\x8b"):
        return content
    unpacked = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(content)) as stream:
            while unpacked.tell() <= limit and (piece := stream.read(1 << 20)):
                unpacked.write(piece)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise FormatError(f"{name_of(source)}: the gzip data is damaged: {error}") from error
    if unpacked.tell() > limit:
        raise FormatError(f"{name_of(source)}: unpacks to more than the limit of {limit:,} bytes")
    return unpacked.getvalue()


def read_text(source: Source, encoding: str = "UTF-8") -> str:
    """The content of a text file, without a byte-order mark and with every line ending as a line feed."""
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(source)), encoding).read().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FormatError(
            f"{name_of(source)}, line {line}: not {encoding} text; save the file as {encoding}"
        ) from error


@contextmanager
def writing(target: Target) -> Iterator[BinaryIO]:
    """A stream whose content replaces the file `target` once the block ends without an error.

    Until then, and after any failure, the earlier file is whole. A symbolic link is followed and permissions are kept.
    An open file, a pipe or a device cannot be replaced, and is written directly.
    """
    with file_errors("write", target):
        if not isinstance(target, str | os.PathLike):
            yield target
        elif os.path.exists(target) and not os.path.isfile(target):
            with open(target, "wb") as stream:
                yield stream
        else:
            yield from _replace(os.path.realpath(target))


def _replace(path: str) -> Iterator[BinaryIO]:
    mode = None
    # Opening the earlier file makes a save respect its write protection, which a rename alone would ignore.
    with suppress(FileNotFoundError), open(path, "r+b") as earlier:
        mode = stat.S_IMODE(os.fstat(earlier.fileno()).st_mode)
    temporary = os.path.join(os.path.dirname(path), f".remx-{os.urandom(8).hex()}.tmp")
    owner = os.getpid()
    try:
        with open(temporary, "xb") as stream:
            if mode is not None:
                os.chmod(temporary, mode)
            try:
                yield stream
            finally:
                if os.getpid() != owner:  # a forked child must not write again what its parent had buffered
                    stream.raw.close()
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(temporary, path)
    except BaseException:
        if os.getpid() == owner:
            with suppress(OSError):
                os.unlink(temporary)
        raise


def write_bytes(target: Target, content: bytes) -> None:
    """Replace the content of `target`, all at once or not at all."""
    with writing(target) as stream:
        stream.write(content)


def write_text(target: Target, text: str) -> None:
    """Replace the content of `target` with UTF-8 text, all at once or not at all."""
    write_bytes(target, text.encode())
