"""Put a run into a folder, so that at every moment the folder holds either all of the old run or all of the new one.

A run's files are written elsewhere, and arrive together when their folder is renamed to `INCOMING`. From then on
`RunFolder` reads each from there, until it has been moved into place. An empty file there deletes its namesake.
"""

import itertools
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from probvc import outputs
from probvc.errors import InputError
from probvc.runs.folder import FILES, INCOMING, RunFolder

_FIGURES = "attention curves factors parses reconstructions samples swaps templates tokens traversals"
_NAMES = [*FILES, *(f"figures/{name}.png" for name in _FIGURES.split())]


@contextmanager
def locked(folder: RunFolder) -> Iterator[None]:
    """Create the folder, and keep a second writer out of it. The lock dies with the process."""
    with outputs.locked(folder.path, "trainer", "training"):
        _move_in(folder.path)  # a killed process may have left that half done
        yield


def claim(folder: RunFolder, overwrite: bool, advice: str = "Choose another --out, or pass --overwrite") -> None:
    """Refuse a new run in `folder`, if it would replace a run or a file of the user's unasked."""
    for path in (folder.path / name for name in _NAMES):
        if path.is_dir():
            raise InputError(f"{path} is a folder, where a file must go; choose another --out")
        if path.parent.is_file():
            raise InputError(f"{path.parent} is a file, where a folder must go; choose another --out")
    if overwrite:
        return
    if folder.holds_a_run():
        raise InputError(f"{folder.path} already holds a run. {advice}")
    for path in (folder.path / name for name in _NAMES):
        if path.exists() and path.stat().st_size:
            raise InputError(f"{path} exists and is no part of a run; choose another --out, or pass --overwrite")


@contextmanager
def staging(folder: RunFolder) -> Iterator[RunFolder]:
    """An empty hidden folder inside `folder`, for a run that is then passed to one of the functions below."""
    staged = folder.path / f"{outputs.HIDDEN}run.partial"
    shutil.rmtree(staged, ignore_errors=True)  # a killed process leaves it behind
    staged.mkdir()
    try:
        yield RunFolder(staged)
    except OSError as error:
        if error.filename and Path(error.filename).is_relative_to(staged):
            error.filename = str(folder.path / Path(error.filename).relative_to(staged))
        raise
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def install(new: RunFolder, folder: RunFolder) -> None:
    """Make `new`, which lies inside `folder`, the run of that folder."""
    if folder.latest().path not in (folder.path, new.path):
        _discard(folder.replacement)
    for name in _NAMES:
        if (folder.path / name).exists() and not (new.path / name).exists():
            (new.path / name).parent.mkdir(exist_ok=True)
            (new.path / name).touch()
    new.path.rename(folder.path / INCOMING)
    _move_in(folder.path)


def start_replacement(new: RunFolder, folder: RunFolder) -> RunFolder:
    """Move `new` to where it trains while the run in `folder` stays, in the place of any that was stopped there."""
    if folder.latest() is not folder:
        _discard(folder.replacement)
    elif folder.replacement.exists():
        raise InputError(f"{folder.replacement} is in the way, and training did not leave it there; move it")
    return RunFolder(new.path.rename(folder.replacement))


def reject(new: RunFolder, folder: RunFolder) -> NoReturn:
    """Keep the run in `folder`, set aside the `new` one, which found nothing, and say so."""
    places = (folder.path / f"rejected-{number}" for number in itertools.count(1))
    place = new.path.rename(next(path for path in places if not path.exists()))
    raise InputError(f"the new run found nothing, so the run in {folder.path} was kept. The new one lies in {place}")


def _discard(path: Path) -> None:
    """Delete a folder, of which no part is then left under its name, even if the process is killed."""
    hidden = path.with_name(f"{outputs.HIDDEN}discarded")
    shutil.rmtree(hidden, ignore_errors=True)
    shutil.rmtree(path.rename(hidden))


def _move_in(folder: Path) -> None:
    incoming = folder / INCOMING
    for file in sorted(filter(Path.is_file, incoming.rglob("*"))):
        target = folder / file.relative_to(incoming)
        if file.stat().st_size:
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)
        else:
            target.unlink(missing_ok=True)
    shutil.rmtree(incoming, ignore_errors=True)
