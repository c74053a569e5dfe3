"""Convert a source once, and keep the result: in memory if it is small, or else memory-mapped in the user's cache.

An entry is a folder of raw arrays and a `facts.json`. It is written under another name and renamed when whole, and
its name holds a hash of its source files' paths, sizes and times, so it is never partial or stale.
"""

import hashlib
import json
import math
import mmap
import os
import shutil
import zlib
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from platformdirs import user_cache_path

from probvc.errors import InputError

SMALL_BYTES = 2**25
"""A conversion that yields less than this is not worth keeping."""
_VERSION = 3
_READS_BETWEEN_RELEASES = 512


class Rows:
    """Some rows of an array that may be far larger than memory. Index it as you would the array."""

    def __init__(self, array: Any, rows: NDArray[np.int64] | None = None) -> None:
        self._array, self._rows, self._reads = array, np.arange(len(array)) if rows is None else rows, 0
        self.shape, self.dtype, self.ndim = (len(self._rows), *array.shape[1:]), array.dtype, array.ndim

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> NDArray[Any]:
        first, *rest = index if isinstance(index, tuple) else (index,)
        rows = self._rows[first]
        found = np.array(self._array[rows])
        self._reads += 1
        mapping = self._array.base
        if self._reads % _READS_BETWEEN_RELEASES == 0 and hasattr(mapping, "madvise"):
            mapping.madvise(mmap.MADV_DONTNEED)  # or every page ever read would count as this process's memory
        return found[(*[slice(None)] * rows.ndim, *rest)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)


@dataclass(frozen=True)
class Converted:
    arrays: dict[str, NDArray[Any]]
    facts: dict[str, Any]
    """What the conversion returned, and the `checksum` of its images."""


class Writer:
    """Collects arrays, a block of rows at a time, in files in `folder`, or in memory without one."""

    def __init__(self, folder: Path | None, closing: ExitStack) -> None:
        self._folder, self._closing = folder, closing
        self._files: dict[str, IO[bytes]] = {}
        self.blocks: dict[str, list[NDArray[Any]]] = {}
        self.layouts: dict[str, dict[str, Any]] = {}
        self.checksum = 0

    def append(self, name: str, block: NDArray[Any]) -> None:
        block = np.ascontiguousarray(block)
        layout = self.layouts.setdefault(name, {"shape": [0, *block.shape[1:]], "dtype": block.dtype.str})
        if list(block.shape[1:]) != layout["shape"][1:]:
            raise ValueError(f"its {name} differ in shape: {layout['shape'][1:]}, then {list(block.shape[1:])}")
        layout["shape"][0] += len(block)
        block = block.astype(layout["dtype"], copy=False)
        if name == "images":
            self.checksum = zlib.crc32(block.data, self.checksum)
        if self._folder is None:
            self.blocks.setdefault(name, []).append(block)
            return
        if name not in self._files:
            self._files[name] = self._closing.enter_context((self._folder / f"{len(self._files)}.raw").open("wb"))
        self._files[name].write(block.data)

    def flush(self) -> None:
        for file in self._files.values():
            file.flush()
            os.fsync(file.fileno())


Conversion = Callable[[Writer], dict[str, Any]]


def folder() -> Path:
    return Path(os.environ.get("PROBVC_CACHE") or user_cache_path("probvc"))


def convert(source: Path, files: Iterable[Path], settings: Any, size: int, conversion: Conversion) -> Converted:
    """The result of `conversion`, which yields about `size` bytes from the `files` of `source` under `settings`."""
    if size < SMALL_BYTES:
        writer = Writer(None, ExitStack())
        facts = conversion(writer) | {"checksum": writer.checksum}
        return Converted({name: np.concatenate(blocks) for name, blocks in writer.blocks.items()}, facts)

    files = list(files)
    home, stamp = folder() / _digest([_VERSION, str(source.resolve()), settings]), _stamp(files)
    try:
        home.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot make the cache {home}: {error.strerror}. Set PROBVC_CACHE to another folder"
        ) from error
    with FileLock(home.with_suffix(".lock")):
        if (kept := _open(home / stamp)) is not None:
            return kept
        for outdated in home.iterdir():
            shutil.rmtree(outdated, ignore_errors=True)
        if size > (free := shutil.disk_usage(home).free):
            raise InputError(
                f"converting {source} needs about {size / 1e9:.1f} GB in {folder()}, which has {free / 1e9:.1f} GB "
                "free. Set PROBVC_CACHE to another folder"
            )
        partial = home / "partial"
        try:
            _write(partial, conversion)
            if _stamp(files) != stamp:
                raise InputError(f"{source} changed while it was being read; try again")
            partial.rename(home / stamp)
        except OSError as error:
            raise InputError(f"cannot convert {source} into {folder()}: {error.strerror or error}") from error
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        converted = _open(home / stamp)
    assert converted is not None
    return converted


def _write(entry: Path, conversion: Conversion) -> None:
    entry.mkdir()
    with ExitStack() as closing:
        writer = Writer(entry, closing)
        facts = conversion(writer) | {"checksum": writer.checksum}
        writer.flush()
    (entry / "facts.json").write_text(json.dumps({"facts": facts, "layouts": writer.layouts}))


def _open(entry: Path) -> Converted | None:
    """The entry, or None if it is absent or has been damaged since."""
    try:
        content, arrays = json.loads((entry / "facts.json").read_bytes()), {}
        for number, (name, layout) in enumerate(content["layouts"].items()):
            with (entry / f"{number}.raw").open("rb") as file:
                length = math.prod(layout["shape"]) * np.dtype(layout["dtype"]).itemsize
                mapping = mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ) if length else b""
            arrays[name] = np.ndarray(layout["shape"], layout["dtype"], mapping)
        return Converted(arrays, content["facts"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _stamp(files: list[Path]) -> str:
    """It includes the change time, which a copy that restores the modification time cannot fake."""
    stats = {os.path.abspath(file): file.stat() for file in files}
    return _digest([(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats.items()])


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:20]
