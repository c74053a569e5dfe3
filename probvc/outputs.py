"""The one way to write a result. It replaces an earlier one unasked only if nothing is lost by that.

Nothing is lost if the new result is of the same run, is of all the earlier one's images, and has all of its files.

A result is written into a hidden folder beside where it belongs, and moved into place once complete. A hidden record
keeps the checksums of its inputs and its files. A file that has changed since, or that is in no record, is the user's.
"""

import filecmp
import hashlib
import json
import os
import shutil
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout
from PIL import Image

from probvc.errors import InputError

HIDDEN = ".probvc-"  # begins the name of every record, lock and staging folder
RUN = "run "  # begins the input that stands for a run; the others stand for images
_VERB, _UNKNOWN = "verb ", "unknown"

Checksums = dict[str, list[str]]
"""For each file's name, the contents that probvc gave it: the old and the new while it is being replaced."""


class Output:
    """The files that one command writes into `folder`. They take the place of the last output in this `place` there."""

    def __init__(self, folder: Path, place: str, overwrite: bool, inputs: Collection[str]) -> None:
        self.folder, self.overwrite, self._inputs = folder, overwrite, set(inputs)
        self.staging = folder / f"{HIDDEN}{place}.partial"
        self._record = folder / f"{HIDDEN}{place}.json"
        self.earlier, self._earlier_inputs = _read_record(self._record)
        """The files of the output that this one will replace, and what they were made from."""
        self._names: dict[str, None] = {}
        self._being_written = folder
        if self.earlier and not overwrite and not self._earlier_inputs <= self._inputs:
            raise InputError(
                f"{folder / next(iter(self.earlier))} is {_how_it_differs(self._earlier_inputs - self._inputs)}; "
                "choose another --out, or pass --overwrite"
            )

    def claim(self, names: Iterable[str]) -> None:
        """Refuse now, before the work is done, an output of just these files that could not be put in place."""
        counts = Counter(names)
        for name, count in counts.items():
            if count > 1:
                raise InputError(f"two results would both be written to {self.folder / name}; rename one image")
            self._check(name)
        lost = [name for name in self.earlier if name not in counts]
        if lost and not self.overwrite:
            others = f" and {len(lost) - 1} more of its files" if lost[1:] else ""
            raise InputError(
                f"this would delete the earlier result's {self.folder / lost[0]}{others}; give the flags that wrote "
                "that result, choose another --out, or pass --overwrite"
            )

    def path(self, name: str) -> Path:
        """Where to write the file that will become `folder / name`. Files are put in place in this order."""
        self._names[name] = None
        self._being_written = self.folder / name
        (path := self.staging / name).parent.mkdir(parents=True, exist_ok=True)
        return path

    def write(self, name: str, content: bytes) -> None:
        """Write a whole file, perhaps while another is open. That one is then blamed for a later error."""
        still_open = self._being_written
        self.path(name).write_bytes(content)
        self._being_written = still_open

    def save(self, picture: Image.Image, name: str, **options: Any) -> None:
        still_open = self._being_written
        try:
            picture.save(self.path(name), **options)
        except (ValueError, KeyError) as error:
            raise InputError(f"cannot write {self.folder / name}: {error}; try .png") from error
        self._being_written = still_open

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
        raise InputError(
            f"{target} exists and is not an earlier result of this command, or has been changed since; "
            "choose another --out, or pass --overwrite"
        )

    def _finish(self) -> None:
        self.claim(list(self._names))
        new = {name: [checksum(self.staging / name)] for name in self._names}
        try:
            self._put_in_place(new)
        except KeyboardInterrupt:  # stopping here would leave a mixture of two outputs
            self._put_in_place(new)
            raise

    def _put_in_place(self, new: Checksums) -> None:
        both = self.earlier | {name: self.earlier.get(name, []) + sums for name, sums in new.items()}
        self._write_record(both, self._earlier_inputs | self._inputs)
        for name in new:
            if (self.staging / name).exists():
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self.staging / name).replace(self.folder / name)
        for name in self.earlier.keys() - new.keys():
            if (stale := self.folder / name).is_file() and checksum(stale) in self.earlier[name]:
                stale.unlink()
                _remove_if_empty(self.folder / above for above in Path(name).parents[:-1])
        self._write_record(new, self._inputs)

    def _write_record(self, files: Checksums, inputs: set[str]) -> None:
        content = json.dumps({"files": files, "inputs": sorted(inputs)})
        replace_file(self._record, lambda file: file.write(content.encode()))


@contextmanager
def writing(folder: Path, place: str, overwrite: bool = False, inputs: Collection[str] = ()) -> Iterator[Output]:
    """Write an output of several files. If the `with` block fails, `folder` is left as it was.

    `place`, such as the verb, names its record, lock and staging folder. `inputs` stand for its run and images.
    """
    with locked(folder, place):
        output = Output(folder, place, overwrite, inputs)
        shutil.rmtree(output.staging, ignore_errors=True)  # a killed process leaves it behind
        try:
            yield output
            output._finish()
        except OSError:
            with naming(output._being_written):
                raise
        finally:
            shutil.rmtree(output.staging, ignore_errors=True)


def writing_file(path: Path, verb: str, overwrite: bool, inputs: Collection[str]) -> AbstractContextManager[Output]:
    """Write an output of one file, whose name is `path.name`."""
    if path.is_dir():
        raise InputError(f"{path} is a folder, where a file must go; choose another --out")
    place = "file-" + hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]
    return writing(path.parent, place, overwrite, {*inputs, _VERB + verb})


def written_in(folder: Path) -> set[Path]:
    """The overlays, masks, figures and other results that probvc wrote into `folder`, or from there into subfolders.

    Exports are left out, since they are meant as inputs.
    """
    records = set(folder.glob(f"{HIDDEN}*.json")) - {folder / f"{HIDDEN}export.json"}
    return {folder / name for record in records for name in _read_record(record)[0]}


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


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Name `path` in an error that names no file, as that of a full disk does not."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = str(path)
        raise


def _read_record(record: Path) -> tuple[Checksums, set[str]]:
    """The files in a record that are still as they were written, and their inputs. A damaged record has neither."""
    try:
        content = json.loads(record.read_bytes())
        if "inputs" not in content:  # the first records listed files alone
            content = {"files": content, "inputs": [_UNKNOWN]}
        intact = {}
        for name, checksums in content["files"].items():
            path, inside = record.parent / name, not Path(name).anchor and ".." not in Path(name).parts
            if inside and path.is_file() and (found := checksum(path)) in checksums:
                intact[name] = [found]
        return intact, set(map(str, content["inputs"]))
    except (OSError, ValueError, AttributeError, TypeError, KeyError):
        return {}, set()


def _how_it_differs(missing: set[str]) -> str:
    """An earlier result in words, by those of its inputs that the new one lacks."""
    if _UNKNOWN in missing:
        return "a result of an earlier probvc, which did not record its run and images"
    if any(each.startswith(_VERB) for each in missing):
        return "a result of another command"
    if any(each.startswith(RUN) for each in missing):
        return "a result of another run, or of this one before it was trained again"
    return f"a result of other images, of which this command lacks {len(missing)}"


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _remove_if_empty(folders: Iterable[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()
