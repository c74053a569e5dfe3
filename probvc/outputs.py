"""The one way to write: nobody else's file is replaced, and an earlier output stays whole until the new one is.

An output is written into a hidden folder beside where it belongs, and moved into place once complete. A hidden
record keeps its checksums. A file that has changed since is the user's.
"""

import filecmp
import hashlib
import json
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout
from PIL import Image

from probvc import unrecorded
from probvc.errors import InputError

HIDDEN = ".probvc-"  # begins the name of every record, lock and staging folder
_INPUTS = ("export",)  # the kinds of output that are meant to be read as data
_RESULTS = {"report": "report", "train": "run"}

Checksums = dict[str, list[str]]
"""For each file's name, the contents that probvc gave it: the old and the new while it is being replaced."""


class Output:
    """The files that one command writes into `folder`. They take the place of the last output of this `kind` there."""

    def __init__(self, folder: Path, kind: str, overwrite: bool, place: str) -> None:
        self.folder, self.kind, self.overwrite = folder, kind, overwrite
        self.staging = folder / f"{HIDDEN}{place}.partial"
        self._record = folder / f"{HIDDEN}{place}.json"
        self._recorded = self._record.exists()
        self.earlier = _intact(folder, self._record)
        """The files of the output that this one will replace."""
        if not self._recorded:
            found = unrecorded.files(folder, kind)
            self.earlier = {path.relative_to(folder).as_posix(): [_checksum(path)] for path in found}
        self._names: dict[str, None] = {}

    def claim(self, names: Iterable[str]) -> None:
        """Refuse now, before the work is done, if one of these files could not be put in place."""
        for name, count in Counter(names).items():
            if count > 1:
                raise InputError(f"two results would both be written to {self.folder / name}; rename one image")
            self._check(name)

    def path(self, name: str) -> Path:
        """Where to write the file that will become `folder / name`. Files are put in place in this order."""
        self._names[name] = None
        (path := self.staging / name).parent.mkdir(parents=True, exist_ok=True)
        return path

    def save(self, picture: Image.Image, name: str, **options: Any) -> None:
        try:
            picture.save(self.path(name), **options)
        except (ValueError, KeyError) as error:
            raise InputError(f"cannot write {self.folder / name}: {error}; try .png") from error

    def _check(self, name: str) -> None:
        target, new = self.folder / name, self.staging / name
        if target.is_dir():
            raise InputError(f"{target} is a folder, where a file must go; choose another --out")
        if not (above := next(path for path in target.parents if path.exists())).is_dir():
            raise InputError(f"{above} is a file, where a folder must go; choose another --out")
        if self.overwrite or name in self.earlier or not os.path.lexists(target):
            return
        if target.is_file() and not target.stat().st_size:
            return
        if target.is_file() and new.is_file() and filecmp.cmp(target, new, shallow=False):
            return
        if self._recorded or not (target.is_file() and unrecorded.is_lone_file(target, self.kind, new)):
            raise InputError(
                f"{target} exists and is not an earlier {_RESULTS.get(self.kind, 'result of this command')}, "
                "or has been changed since; choose another --out, or pass --overwrite"
            )

    def _finish(self) -> None:
        for name in self._names:
            self._check(name)
        new = {name: [_checksum(self.staging / name)] for name in self._names}
        try:
            self._put_in_place(new)
        except KeyboardInterrupt:  # stopping here would leave a mixture of two outputs
            self._put_in_place(new)
            raise

    def _put_in_place(self, new: Checksums) -> None:
        self._write_record(self.earlier | {name: self.earlier.get(name, []) + sums for name, sums in new.items()})
        for name in new:
            if (self.staging / name).exists():
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self.staging / name).replace(self.folder / name)
        for name in self.earlier.keys() - new.keys():
            if (stale := self.folder / name).is_file() and _checksum(stale) in self.earlier[name]:
                stale.unlink()
                _remove_if_empty(self.folder / above for above in Path(name).parents[:-1])
        self._write_record(new)

    def _write_record(self, checksums: Checksums) -> None:
        replace_file(self._record, lambda file: file.write(json.dumps(checksums).encode()))


@contextmanager
def writing(folder: Path, kind: str, overwrite: bool = False, place: str = "") -> Iterator[Output]:
    """Write an output of several files. If the `with` block fails, `folder` is left as it was.

    `place`, or else `kind`, names the output's record, lock and staging folder.
    """
    with locked(folder, place := place or kind):
        output = Output(folder, kind, overwrite, place)
        shutil.rmtree(output.staging, ignore_errors=True)  # a killed process leaves it behind
        try:
            yield output
            output._finish()
        finally:
            shutil.rmtree(output.staging, ignore_errors=True)


def writing_file(path: Path, kind: str, overwrite: bool = False) -> AbstractContextManager[Output]:
    """Write an output of one file, whose name is `path.name`."""
    if path.is_dir():
        raise InputError(f"{path} is a folder, where a file must go; choose another --out")
    place = "file-" + hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]
    return writing(path.parent, kind, overwrite, place)


def written_in(folder: Path) -> set[Path]:
    """The overlays, masks, figures and other results that probvc wrote into `folder`, or from there into subfolders.

    Exports are left out, since they are meant as inputs.
    """
    records = {record.stem.removeprefix(HIDDEN): record for record in folder.glob(f"{HIDDEN}*.json")}
    found = {folder / name for kind in records.keys() - _INPUTS for name in _intact(folder, records[kind])}
    return found.union(*(unrecorded.files(folder, kind) for kind in unrecorded.KINDS - records.keys()))


def picture_names(names: list[str]) -> list[str]:
    """The name of a PNG for each of these images."""
    pictures = [name if name.lower().endswith(".png") else f"{name}.png" for name in names]
    return pictures if len(set(pictures)) == len(names) else [f"{name}.png" for name in names]  # a.jpg and a.jpg.png


def replace_file(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    """Write a file of probvc's own so that it is always either whole and old, or whole and new."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path, kind: str, activity: str = "writing") -> Iterator[None]:
    """Create `folder`, and keep other processes of this `kind` out. If nothing comes of it, nothing is left."""
    fresh = [path for path in (folder, *folder.parents) if not path.exists()]
    if not (above := fresh[-1].parent if fresh else folder).is_dir():
        raise InputError(f"{above} is a file, where a folder must go; choose another --out")
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / f"{HIDDEN}{kind}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"another process is {activity} in {folder}") from None
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):  # on Windows, if another process has just opened it
            Path(lock.lock_file).unlink()
        _remove_if_empty(fresh)


def _intact(folder: Path, record: Path) -> Checksums:
    """The files in a record that are still as they were written. A damaged record vouches for none."""
    try:
        return {
            name: [checksum]
            for name, checksums in json.loads(record.read_bytes()).items()
            if not Path(name).anchor and ".." not in Path(name).parts and (folder / name).is_file()
            if (checksum := _checksum(folder / name)) in checksums
        }
    except (OSError, ValueError, AttributeError, TypeError):
        return {}


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _remove_if_empty(folders: Iterable[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()
