"""Which of a source's images each label belongs to."""

import functools
import logging
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from probvc.data.labels.annotations.geometry import Shape
from probvc.data.labels.names import Names
from probvc.data.labels.words import IMAGE_WORDS, MASK_WORDS, SPLIT_WORDS, words_of
from probvc.data.source import Objects, Source
from probvc.errors import InputError

_ROLE_WORDS = MASK_WORDS | IMAGE_WORDS | {"object", "objects", "coco", "voc", "yolo", "xml", "txt", "cp"}
_ROLE = "|".join(sorted(_ROLE_WORDS))
_ROLE_IN_NAME = re.compile(rf"^(?:(?:{_ROLE})[-_. ]+)+|(?:[-_. ]+(?:{_ROLE}))+(?=(?:\.\w+)?(?:#\d+)?$)", re.IGNORECASE)
_PAGE = re.compile(r"(.*\.\w+)#(\d+)")
_FOLDERS_ABOVE = 2

log = logging.getLogger(__name__)


@dataclass
class CocoIds:
    """The ids in COCO files, which a file of results must share."""

    images: dict[int, Any] = field(default_factory=dict)
    """By each image's index in the source."""
    taken: list[Any] = field(default_factory=list)
    """Those of all of the files' images."""
    categories: dict[Any, str] = field(default_factory=dict)
    """Each name by its id."""


class ImageIndex:
    """Finds the images that the labels at `place` name, and collects their objects.

    Folders such as images/ and labels/ say nothing of which image is meant, so they are passed over. But splits often
    number their images alike, so a label that lies in train/, or in train.json, is never one of an image in test/.
    """

    def __init__(self, source: Source, place: Path, by_file: bool = False) -> None:
        """With `by_file`, a stack of pages counts as one image."""
        self.source, self.place, self.folder = source, place, place if place.is_dir() else place.parent
        named = (lambda name: file_and_page(name)[0]) if by_file else str
        self.numbers = {named(source.name(at)): at for at in range(len(source))}
        self.objects: dict[str, Objects] = {}
        self.ids = CocoIds()
        self.notes: list[str] = []
        self.unmatched: list[str] = []
        self.elsewhere: list[str] = []
        """Names of images in other splits."""
        above = _above(source.root)
        self._paths = {name: _path(above, name) for name in map(named, source.all_names())}
        self.files = sorted({file_and_page(name)[0] for name in self._paths})
        """The images' files, of every split."""
        self.paged = len(self.files) < len(self._paths)
        self._known = [_Known(self._paths, bare) for bare in (False, True)]

    def shape(self, name: str) -> Shape:
        return self.source.shape(self.numbers[name])

    def find(self, written: str, file: Path) -> str | None:
        """The image, of any split, that `written` means in `file`."""
        return self._closest([written], _context(file), file).get(written)

    def match(self, written: Iterable[str], file: Path) -> dict[str, str]:
        """The source's image for each of the names in `file`. The rest are noted."""
        return self._match(list(dict.fromkeys(written)), _context(file), file)

    def match_files(self, files: Iterable[Path]) -> dict[Path, str]:
        """The source's image for each file that is named after one."""
        stems: dict[str, Path] = {}
        for file in files:
            if (other := stems.setdefault(file.relative_to(self.folder).with_suffix("").as_posix(), file)) != file:
                raise InputError(f"{other} and {file.name} would both label one image; keep one")
        if self.folder != self.place and len(self._paths) == 1:  # one file was given for one image
            return dict.fromkeys(stems.values(), next(iter(self._paths)))
        return {stems[stem]: name for stem, name in self._match([*stems], _above(self.folder), self.place).items()}

    def check_size(self, name: str, size: Sequence[float], place: object) -> None:
        """`size` is the (height, width) that an image's labels claim, or zeros."""
        if all(size) and tuple(size) != self.shape(name):
            claimed, actual = (f"{width:g} x {height:g}" for height, width in (size, self.shape(name)))
            raise InputError(f"{place} is for an image of {claimed}, but {name} is {actual}")

    def add(self, name: str, objects: Objects, place: object) -> None:
        if self.objects.setdefault(name, objects) != objects:
            raise InputError(f"{place} labels {name} again, differently; keep one of its lists of objects")

    def warn(self, note: str) -> None:
        """Note something that may change a score."""
        self.notes.append(note)
        log.warning("%s: %s", self.place, note)

    def _match(self, written: list[str], above: list[str], file: Path) -> dict[str, str]:
        found = self._closest(written, above, file)
        self.unmatched += [each for each in written if each not in found]
        self.elsewhere += [each for each, name in found.items() if name not in self.numbers]
        return {each: found[each] for each in written if found.get(each) in self.numbers}

    def _closest(self, written: list[str], above: list[str], file: Path) -> dict[str, str]:
        paths = {each: _path(above, each) for each in written}

        def agree(each: str, name: str | None) -> bool:
            return name is not None and len({_split_of(paths[each]), _split_of(self._paths[name])} - {None}) < 2

        found = {each: each for each in written if each in self._paths and agree(each, each)}
        for known in self._known:
            taken = set(found.values())
            rest = {each: paths[each] for each in written if each not in found and agree(each, known.find(paths[each]))}
            found |= {each: name for each, name in known.closest(rest, file).items() if name not in taken}
        return found


class _Known:
    """Images by their paths; if `bare`, without the words that tell a_img.png from a_mask.png."""

    def __init__(self, paths: dict[str, str], bare: bool) -> None:
        self._bare = bare
        keys = {name: self._key(path) for name, path in paths.items()}
        self._images: dict[str, str | None] = {}
        for name, key in keys.items():
            self._images[key] = None if key in self._images else name
        self._names = Names(Path(os.sep), list(self._images))

    def find(self, path: str) -> str | None:
        return self._images.get(self._names.find(self._key(path)) or "")

    def closest(self, paths: dict[str, str], file: Path) -> dict[str, str]:
        keys = self._names.closest(map(self._key, paths.values()), file)
        return {each: name for each, path in paths.items() if (name := self._images.get(keys.get(self._key(path), "")))}

    def _key(self, path: str) -> str:
        folder, slash, name = path.rpartition("/")
        return folder + slash + _ROLE_IN_NAME.sub("", name) if self._bare else path


def file_and_page(name: str) -> tuple[str, int]:
    """
    >>> file_and_page("stack.tif#03")
    ('stack.tif', 2)
    """
    return (match[1], int(match[2]) - 1) if (match := _PAGE.fullmatch(name)) else (name, 0)


def _above(folder: Path) -> list[str]:
    return list(Path(os.path.abspath(folder)).parts[1:][-_FOLDERS_ABOVE:])


def _context(file: Path) -> list[str]:
    """The folders that the names in a file are taken to lie in: instances_val2017.json stands for val/."""
    return _above(file.parent) + [file.stem] * (_folder(file.stem) in SPLIT_WORDS)


def _path(above: list[str], written: str) -> str:
    """A table puts an apostrophe before a name that begins like a formula."""
    *folders, name = re.sub(r"^'(?=[=+@-])", "", written).replace("\\", "/").split("/")
    return "/".join([*filter(None, map(_folder, above + folders)), name])


@functools.lru_cache(1024)
def _folder(name: str) -> str:
    """Nothing for a folder that only says what it holds, and one spelling for each split."""
    words = [word for word in words_of(name) if word not in _ROLE_WORDS]
    if len(letters := [word for word in words if not word.isdigit()]) == 1 and letters[0] in SPLIT_WORDS:
        return SPLIT_WORDS[letters[0]]
    return name if words else ""


def _split_of(path: str) -> str | None:
    return next((folder for folder in reversed(path.split("/")[:-1]) if folder in SPLIT_WORDS), None)
