"""Files that hold arrays (.npy, .npz, HDF5 and IDX), opened so that their rows stream. Nothing is unpickled."""

import gzip
import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from probvc.data.formats import limits
from probvc.data.formats.tfrecords import is_header
from probvc.errors import InputError

Kind = Literal["npy", "npz", "hdf5", "idx", "tfrecords"]

_BLOCK_BYTES, _LARGEST_BLOCK_BYTES = 2**24, 2**28
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_DAMAGE = (
    *(ValueError, KeyError, IndexError, TypeError, OverflowError, RuntimeError, EOFError, OSError, SyntaxError),
    *(zipfile.BadZipFile, zlib.error, struct.error, tokenize.TokenError),
)


@dataclass(frozen=True)
class Stored:
    """An array in a file."""

    label: str
    """How messages name it."""
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[int], Iterator[NDArray[Any]]]
    """Yields the array, so many rows at a time."""
    chunk_rows: int = 1

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def refuse_pickles(self) -> None:
        if self.dtype.hasobject:
            raise InputError(f"{self.label} holds pickled Python objects, which probvc never loads")

    def blocks(self) -> Iterator[NDArray[Any]]:
        """The array in blocks of moderate size. Where it can, it inflates each HDF5 chunk just once."""
        limits.check(self.label, self.bytes, limits.ARRAY_BYTES)
        self.refuse_pickles()
        row = max(1, self.bytes // max(1, self.shape[0]))
        limits.check(f"each row of {self.label}", row, limits.WHOLE_BYTES)
        rows = max(1, _BLOCK_BYTES // row)
        chunks = min(self.chunk_rows * max(1, rows // self.chunk_rows), max(1, _LARGEST_BLOCK_BYTES // row))
        with reading(self.label):
            for block in self.read(chunks):
                yield from (block[start : start + rows] for start in range(0, len(block), rows))

    def whole(self) -> NDArray[Any]:
        limits.check(self.label, self.bytes, limits.WHOLE_BYTES)
        return np.concatenate([np.empty((0, *self.shape[1:]), self.dtype), *self.blocks()])


@contextmanager
def reading(label: object) -> Iterator[None]:
    """Turn the many errors that a damaged file can raise into one message that names it."""
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {label}, which may be truncated or damaged: {cause}") from error


def open_bytes(path: Path) -> IO[bytes]:
    """The file's content, inflated if it is gzipped."""
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if packed else path.open("rb")  # type: ignore[return-value]


def kind_of(path: Path) -> Kind | None:
    """What a file holds, by its first bytes."""
    import h5py

    with reading(path), open_bytes(path) as file:
        start = file.read(12)
    if start.startswith(npy.MAGIC_PREFIX):
        return "npy"
    if start[:4] in (b"PK\x03\x04", b"PK\x05\x06"):
        return "npz"
    if is_header(start):
        return "tfrecords"
    if len(start) >= 8 and start[:2] == b"\0\0" and start[2] in _IDX_TYPES and 1 <= start[3] <= 4:
        return "idx"
    return "hdf5" if h5py.is_hdf5(path) else None


def open_arrays(path: Path, kind: Kind, closing: ExitStack) -> dict[str, Stored]:
    """The arrays in a file, by name. They can be read until `closing` ends."""
    with reading(path):
        if kind == "hdf5":
            return _hdf5(path, closing)
        if kind == "npz":
            archive = closing.enter_context(zipfile.ZipFile(path))
            members = {each.filename[:-4]: each for each in archive.infolist() if each.filename.endswith(".npy")}
            return {
                name: _streamed(f"{name!r} in {path}", partial(archive.open, member), _npy_header, member.file_size)
                for name, member in members.items()
            }
        with open_bytes(path) as file:
            length = None if isinstance(file, gzip.GzipFile) else path.stat().st_size
        header = _npy_header if kind == "npy" else _idx_header
        return {"images": _streamed(str(path), partial(open_bytes, path), header, length, path)}


Header = tuple[tuple[int, ...], bool, np.dtype[Any]]
"""Shape, whether it is column-major, and type."""


def _npy_header(file: IO[bytes]) -> Header:
    if npy.read_magic(file) == (1, 0):
        return npy.read_array_header_1_0(file)
    start = file.tell()
    if (length := int.from_bytes(file.read(4), "little")) > 2**16:
        raise ValueError(f"its header declares {length:,} bytes")
    file.seek(start)
    return npy.read_array_header_2_0(file)


def _idx_header(file: IO[bytes]) -> Header:
    *_, kind, rank = file.read(4)
    return struct.unpack(f">{rank}I", file.read(4 * rank)), False, np.dtype(_IDX_TYPES[kind])


def _streamed(
    label: str,
    opened: Callable[[], IO[bytes]],
    header: Callable[[IO[bytes]], Header],
    length: int | None,
    path: Path | None = None,
) -> Stored:
    """An array that follows its header, in a stream whose `length` may be known."""
    with reading(label), opened() as file:
        (shape, column_major, dtype), start = header(file), file.tell()
    declared = math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or (length is not None and not dtype.hasobject and declared > length - start):
        raise InputError(f"{label} declares an array of shape {shape} but holds less: it is truncated or damaged")

    def read(rows: int) -> Iterator[NDArray[Any]]:
        with opened() as file:
            file.seek(start)
            if column_major:  # no row is in one piece
                if path is not None and length is not None:
                    whole: NDArray[Any] = np.memmap(path, dtype, "r", start, shape, "F")
                else:
                    limits.check(f"{label}, which is column-major,", declared, limits.WHOLE_BYTES)
                    whole = np.frombuffer(_exactly(file, declared), dtype).reshape(shape, order="F")
                yield from (np.array(whole[done : done + rows]) for done in range(0, shape[0], rows))
                return
            for done in range(0, shape[0], rows):
                count = min(rows, shape[0] - done)
                yield np.frombuffer(_exactly(file, count * (declared // shape[0])), dtype).reshape(count, *shape[1:])
            file.read(1)  # reaching the end makes zip and gzip check their checksums

    return Stored(label, shape, dtype, read)


def _exactly(file: IO[bytes], count: int) -> bytes:
    content = file.read(count)
    if len(content) < count:
        raise EOFError("it ends before its array does")
    return content


def _hdf5(path: Path, closing: ExitStack) -> dict[str, Stored]:
    import h5py

    arrays = {}

    def note(name: str, item: Any) -> None:
        # An array may be kept in other files, named by this one. Those are not the user's to have read unasked.
        if not isinstance(item, h5py.Dataset) or item.shape is None or item.external or item.is_virtual:
            return
        label = f"{name!r} in {path}"

        def read(rows: int) -> Iterator[NDArray[Any]]:
            limits.check(f"a chunk of {label}", math.prod(item.chunks or [0]) * item.dtype.itemsize, limits.WHOLE_BYTES)
            if item.size and not item.id.get_storage_size():
                raise InputError(f"{label} declares an array of shape {item.shape}, but nothing was written to it")
            return (item[done : done + rows] for done in range(0, len(item), rows))

        arrays[name] = Stored(label, item.shape, item.dtype, read, item.chunks[0] if item.chunks else 1)

    closing.enter_context(h5py.File(path, "r")).visititems(note)
    return arrays
