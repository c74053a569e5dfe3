"""Find the files of labels in a folder, and the images that their lines mean."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from probvc.data.formats.pictures import SUFFIXES
from probvc.data.formats.text import plain
from probvc.data.notes import Notes, counted, examples
from probvc.errors import InputError

_SUFFIX = re.compile(rf"(?:{'|'.join(map(re.escape, sorted(SUFFIXES)))})(?=(?:#\d+)?$)")
_PADDING = re.compile(r"(?:^|(?<=#))0+(?=\d+$)")  # which a spreadsheet drops
_FOLDERS_ABOVE = 2


def has_image_suffix(written: str) -> bool:
    return _SUFFIX.search(written.strip().lower()) is not None


class Names:
    """The images `names` under `root`, found whatever the letter case, slashes, accents, folder or suffix."""

    def __init__(self, root: Path, names: Sequence[str], prefix: str = "") -> None:
        """Labels that lie in the subfolder `prefix` know its images without that."""
        self._exact = {name.removeprefix(prefix): name for name in names if name.startswith(prefix)}
        self._above = "/".join(Path(os.path.abspath(root / prefix)).parts[1:][-_FOLDERS_ABOVE:])

    def find(self, written: str) -> str | None:
        return self._search(written)[0]

    def match(self, written: Iterable[str], path: Path, notes: Notes) -> dict[str, str]:
        """As `closest`, with a note of the names that are left."""
        matches = self.closest(written := list(dict.fromkeys(written)), path)
        # One image that is opened by itself is not expected to use up its folder's labels.
        if (unmatched := [each for each in written if each not in matches]) and (len(self._exact) > 1 or not matches):
            count = counted(len(unmatched), "name")
            notes.leave_out(f"{count} in {path.name} matching no image, or several: {examples(unmatched)}")
        return matches

    def closest(self, written: Iterable[str], path: Path) -> dict[str, str]:
        """The image for each of the names in the file `path`. Where several fit one image, the closest has it."""
        found = {each: self._search(each) for each in dict.fromkeys(written)}
        closest: dict[str, tuple[int, str]] = {}
        for each, (image, distance) in sorted(found.items(), key=lambda item: item[1][1]):
            if image is not None:
                least, rival = closest.setdefault(image, (distance, each))
                if rival != each and least == distance and _spellings(rival) != _spellings(each):
                    raise InputError(f"{path} has both {rival} and {each}, and either could mean {image}")
        return {
            each: image
            for each, (image, _) in found.items()
            if image is not None and (each == closest[image][1] or _spellings(each) == _spellings(closest[image][1]))
        }

    def _search(self, written: str) -> tuple[str | None, int]:
        """The image, and how much of what was written had to be given up to find it."""
        if written in self._exact:
            return self._exact[written], 0
        for distance, key in enumerate(_spellings(written), start=1):
            if images := self._loose.get(key):
                return (images[0] if len(images) == 1 else None), distance
        return None, 0

    @cached_property
    def _loose(self) -> dict[tuple[int, str], list[str]]:
        table = defaultdict(list)
        for short, name in self._exact.items():
            for key in _spellings(f"{self._above}/{short}"):
                table[key].append(name)
        return table


def _spellings(written: str) -> list[tuple[int, str]]:
    """Ever shorter ends of a path, each with its suffix, without it, and without leading zeros."""
    parts = plain(written).removeprefix("'").replace("\\", "/").split("/")
    *folders, name = [part for part in parts if part not in ("", ".")] or [""]
    forms = name, (stem := _SUFFIX.sub("", name)), _PADDING.sub("", stem)
    ends = (folders[start:] for start in range(len(folders) + 1))
    return [(level, "/".join([*end, form])) for end in ends for level, form in enumerate(forms)]


def label_files(
    root: Path, names: Sequence[str], others: Sequence[str], called: Sequence[str]
) -> Iterator[tuple[Path, Names]]:
    """The outermost of the files `others` that are so `called`, the first name first, each with its folder's images."""
    places = [(file[: file.rfind("/") + 1], file.rpartition("/")[2].lower(), file) for file in others]
    found = sorted((prefix, called.index(name), file) for prefix, name, file in places if name in called)
    taken: tuple[str, ...] = ()
    for prefix, _, file in found:
        if not prefix.startswith(taken) and any(name.startswith(prefix) for name in names):
            taken += (prefix,)
            yield root / file, Names(root, names, prefix)
