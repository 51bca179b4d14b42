"""The container of every saved file: versioned, checksummed, and written atomically.

A file is a header, a JSON index, the raw data that the index describes, and a SHA-256 digest of
all three. docs/file-formats.md gives the layout.
"""

import contextlib
import hashlib
import json
import os
import secrets
import shutil
import struct
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from fragile_plan.errors import FileFormatError, FragilePlanError, InvalidValueError
from fragile_plan.files.codec import Decoder, Encoder

PathLike = str | os.PathLike[str]

# As in PNG, the first and last bytes show a transfer that treated the file as text.
_MAGIC = b"\x89FMC\r\n\x1a\n"
_LAYOUT = 1
_KIND_SIZE = 32
_FIELDS = struct.Struct(f"<8sI{_KIND_SIZE}sIQQ")  # magic, layout, kind, version, two sizes
_CRC = struct.Struct("<I")
_HEADER_SIZE = _FIELDS.size + _CRC.size
_DIGEST_SIZE = 32
_BLOCK_SIZE = 1 << 20
# Seconds between tries to replace a file. Virus scanners and viewers hold one only briefly.
_PAUSES = (0.01, 0.1, None)
Content = dict[str, Any]
Migration = Callable[[Content], Content]


class _InUseError(PermissionError):
    """The new file was written, but could not take the old one's place."""


class _Header(NamedTuple):
    kind: str
    version: int
    index_size: int
    data_size: int


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces ``path`` only once it is whole and on the disk.

    Missing folders are made. After any failure, ``path`` is as it was.
    """
    target = Path(os.path.realpath(_as_path(path)))  # A link stays a link.
    if target.exists() and not target.is_file():
        raise InvalidValueError(f"Cannot save to {path}, which is not a file: name a file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{target.name[:48]}.{secrets.token_hex(6)}.tmp")
    try:
        with open(temporary, "xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace(temporary, target)
    except OSError as error:
        if error.errno is not None and error.filename in (None, str(temporary)):
            error.filename = os.fspath(path)
        raise
    finally:
        with contextlib.suppress(OSError):  # Gone after the rename, or never made.
            temporary.unlink()
    _sync_folder(target.parent)


def _replace(temporary: Path, target: Path) -> None:
    for pause in _PAUSES:
        try:
            return os.replace(temporary, target)
        except PermissionError as error:
            if pause is None:
                message = f"{error.strerror} (another program may have the file open)"
                raise _InUseError(error.errno, message, os.fspath(target)) from error
            time.sleep(pause)


@contextlib.contextmanager
def unless_in_use() -> Iterator[None]:
    """Warn and go on if a file cannot be replaced, as on Windows while another program reads it."""
    try:
        yield
    except _InUseError as error:
        warnings.warn(f"The checkpoint still holds an earlier state: {error}", stacklevel=3)


def write_container(path: PathLike, kind: str, version: int, content: Any) -> None:
    """Save ``content``: plain values, in which an object that appears twice stays one object.

    Anything else is pickled; see ``OptionalPickle``.
    """
    if not (kind.isascii() and 0 < len(kind) <= _KIND_SIZE):
        raise InvalidValueError(f"kind={kind!r}: use 1 to {_KIND_SIZE} ASCII characters.")
    encoder = Encoder()
    root = encoder.encode(content)
    index = json.dumps([encoder.nodes, root], separators=(",", ":"), allow_nan=False).encode()
    data_size = sum(len(blob) for blob in encoder.blobs)
    fields = _FIELDS.pack(_MAGIC, _LAYOUT, kind.encode(), version, len(index), data_size)
    digest = hashlib.sha256()
    with atomic_write(path) as file:
        for part in (fields, _CRC.pack(zlib.crc32(fields)), index, *encoder.blobs):
            file.write(part)
            digest.update(part)
        file.write(digest.digest())


def read_container(
    path: PathLike, kind: str, *, newest_version: int, allow_pickle: bool = False
) -> tuple[int, Any]:
    """Return the version and the content of a file that ``write_container`` saved.

    No code from the file runs unless ``allow_pickle`` is True.

    Raises:
        FileFormatError: The file is foreign, cut off, damaged, of another kind, newer than
            ``newest_version``, or holds a pickle that is needed and not allowed.
    """
    with open(_as_path(path), "rb") as file:
        header = _read_header(file, path)
        if header.kind != kind:
            raise FileFormatError(f"{path} holds a {header.kind}, not a {kind}.")
        if header.version > newest_version:
            raise _newer(path, f"{kind} format {header.version}", newest_version)
        _check_body(file, path, header)
        file.seek(_HEADER_SIZE)
        index = file.read(header.index_size)
        decoder = Decoder(file, header.data_size, str(path), allow_pickle=allow_pickle is True)
        try:
            return header.version, decoder.decode(*json.loads(index))
        except FragilePlanError:
            raise
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
            raise FileFormatError(f"{path} is damaged: its index is invalid ({error}).") from error


def _as_path(path: Any) -> str:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise InvalidValueError(f"path={path!r}: pass the name of a file.")
    return os.path.expanduser(path)


def _sync_folder(folder: Path) -> None:
    """Make a rename last through a power cut. Windows and some file systems cannot."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _read_header(file: BinaryIO, path: PathLike) -> _Header:
    raw = file.read(_HEADER_SIZE)
    if not raw:
        raise FileFormatError(f"{path} is empty.")
    if not _MAGIC.startswith(raw[: len(_MAGIC)]):
        if b"FMC" in raw[:6]:
            raise FileFormatError(f"{path} is damaged, perhaps by being copied as text.")
        raise FileFormatError(f"{path} is not a fragile_plan file: it starts with {raw[:8]!r}.")
    if len(raw) < _HEADER_SIZE:
        raise FileFormatError(f"{path} is cut off: it ends inside its header.")
    _, layout, kind, version, index_size, data_size = _FIELDS.unpack_from(raw)
    if _CRC.unpack_from(raw, _FIELDS.size)[0] != zlib.crc32(raw[: _FIELDS.size]):
        raise FileFormatError(f"{path} is damaged: its header does not match its checksum.")
    if layout > _LAYOUT:
        raise _newer(path, f"container layout {layout}", _LAYOUT)
    if not version:
        raise FileFormatError(f"{path} is damaged: no format has the version 0.")
    return _Header(kind.rstrip(b"\0").decode("ascii", "replace"), version, index_size, data_size)


def _check_body(file: BinaryIO, path: PathLike, header: _Header) -> None:
    """Compare the declared sizes with the file's, then its digest with its bytes."""
    body_size = _HEADER_SIZE + header.index_size + header.data_size
    expected, actual = body_size + _DIGEST_SIZE, os.fstat(file.fileno()).st_size
    if actual != expected:
        fault = "cut off" if actual < expected else "damaged"
        raise FileFormatError(f"{path} is {fault}: it has {actual:,} bytes, not {expected:,}.")
    digest = hashlib.sha256()
    file.seek(0)
    for start in range(0, body_size, _BLOCK_SIZE):
        digest.update(file.read(min(_BLOCK_SIZE, body_size - start)))
    if file.read(_DIGEST_SIZE) != digest.digest():
        raise FileFormatError(f"{path} is damaged: its content does not match its checksum.")


def _newer(path: PathLike, found: str, newest: int) -> FileFormatError:
    return FileFormatError(
        f"{path} is from a newer release: it has {found}, and this one reads up to {newest}. "
        "Upgrade: in a newer copy of the source, run: pip install ."
    )


class Format:
    """Writes the newest version of one kind of file, and reads every version as the newest.

    The first of ``migrations`` turns the content of version 1 into that of version 2, and so on.
    """

    def __init__(self, kind: str, *migrations: Migration) -> None:
        self.kind, self.version, self._migrations = kind, len(migrations) + 1, migrations

    def write(self, path: PathLike, content: Content) -> None:
        write_container(path, self.kind, self.version, content)

    def read(self, path: PathLike, allow_pickle: bool = False) -> Content:
        version, content = read_container(
            path, self.kind, newest_version=self.version, allow_pickle=allow_pickle
        )
        with self.unpacking(path):
            content = {**content}
            for migrate in self._migrations[version - 1 :]:
                content = migrate(content)
        return content

    @contextlib.contextmanager
    def unpacking(self, path: PathLike) -> Iterator[None]:
        """Blame the file for content that lacks a part, or has one of the wrong type."""
        try:
            yield
        except FragilePlanError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise FileFormatError(f"{path} does not hold a whole {self.kind}: {error!r}") from error
