"""Which of a source's images each label belongs to."""

import functools
import logging
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from probvc.data.labels.annotations.geometry import Shape
from probvc.data.labels.names import Names
from probvc.data.labels.orientation import other_size, swaps_axes
from probvc.data.labels.words import IMAGE_WORDS, MASK_WORDS, SPLIT_WORDS, words_of
from probvc.data.source import Objects, Origin, Source
from probvc.errors import InputError

_FORMAT_WORDS = {"coco", "voc", "yolo", "xml", "txt", "cp", "roi", "rois", "roiset", "geojson", "qupath", "detections"}
_ROLE_WORDS = MASK_WORDS | IMAGE_WORDS | _FORMAT_WORDS | {"object", "objects"}
_ROLE = "|".join(sorted(_ROLE_WORDS))
_ROLE_IN_NAME = re.compile(rf"^(?:(?:{_ROLE})[-_. ]+)+|(?:[-_. ]+(?:{_ROLE}))+(?=(?:\.\w+)?(?:#\d+)?$)", re.IGNORECASE)
_LABEL_STUDIO_PREFIX = re.compile(r"^[0-9a-f]{8}(?:-|__)")
_ROBOFLOW_ENDING = re.compile(r"_(?:jpe?g|png|bmp|tiff?|webp)\.rf\.\w{20,}", re.IGNORECASE)
_SAYS_NO_IMAGE = re.compile(r"_?(\d{4,6}(-\d+)+)?")  # ImageJ names a ROI by its position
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
    used: set[Any] = field(default_factory=set)
    """The ids of the categories that some annotation has."""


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
        self.sizes: dict[str, Shape] = {}
        """The size that each image's labels claim for it."""
        self.upright = False
        """Whether the labels are known to be of the upright images, unless they claim another size."""
        self.on_stored_pixels: set[str] = set()
        """The images whose labels are known to be of their stored pixels, before EXIF turns them."""
        self.shapeless: Counter[str] = Counter()
        """The marks that are no objects, such as lines, by their type."""
        self.notes: list[str] = []
        self.unmatched: list[str] = []
        self.elsewhere: list[str] = []
        """Names of images in other splits."""
        above = _above(source.root)
        self._paths = {name: _path(above, name) for name in map(named, source.all_names())}
        self.files: dict[str, list[str]] = {}
        """The images of each file, of every split."""
        for name in self._paths:
            self.files.setdefault(file_and_page(name)[0], []).append(name)
        self.paged = len(self.files) < len(self._paths)
        spellings = (str, str), (_without_role, _without_role), (_as_uploaded, _as_exported)
        self._known = [_Known(self._paths, of_image, of_label) for of_image, of_label in spellings]

    @functools.cached_property
    def by_file(self) -> "ImageIndex":
        """The same index, in which a stack counts as one image."""
        index = ImageIndex(self.source, self.place, by_file=True)
        index.unmatched, index.elsewhere = self.unmatched, self.elsewhere
        return index

    def shape(self, name: str) -> Shape:
        return self.source.shape(self.numbers[name])

    def sample_of(self, name: str) -> str:
        """The first of the source's images that lie in the same file as the image or stack `name`."""
        return next(each for each in self.files[file_and_page(name)[0]] if each in self.numbers)

    def origin(self, name: str) -> Origin:
        return self.source.origin(self.numbers[name])

    def canvas(self, name: str, size: Sequence[float] = (0, 0), place: object = "") -> Shape:
        """The (height, width) to draw an image's labels on. `size` is the one that they claim, or zeros.

        EXIF may swap an image's sides. Labels that claim no size then get a square, which holds them either way.
        """
        shape = self.shape(name)
        stored = shape[::-1] if swaps_axes(self.origin(name).orientation) else shape
        if not all(size):
            return max(shape[0], stored[0]), max(shape[1], stored[1])
        if tuple(size) not in (shape, stored):
            raise other_size(place, size, name, shape)
        self.sizes[name] = shape if tuple(size) == shape else stored
        return self.sizes[name]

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

    def match_either(self, inside: dict[Path, str]) -> dict[Path, str]:
        """The source's image for each file, by the file's name or else by the name `inside` it.

        Renaming an image and its file leaves the old name inside, so that one is the second choice.
        """
        by_inside = [file for file in inside if not self.find(file.stem, file) and self.find(inside[file], file)]
        names = self.match_files(sorted(inside.keys() - by_inside))
        return names | {file: name for file in by_inside for name in self.match([inside[file]], file).values()}

    def match_nameless(self, files: Sequence[Path]) -> dict[Path, str]:
        """The source's image for each file that names none inside, such as RoiSet.zip.

        That is the image that the file is named after, or that its folder is named after, or else the only one.
        """
        folders = defaultdict(list)
        for name in self._paths:
            folders[(self.source.root / name).parent.resolve()].append(name)
        names: dict[Path, str] = {}
        for file in files:
            nameless = _SAYS_NO_IMAGE.fullmatch(_without_role(f"_{file.stem}")) is not None
            in_its_folder = (nameless or file.suffix.lower() == ".roi") and self.find(file.parent.name, file.parent)
            candidates = folders.get(file.parent.resolve()) or list(self._paths) * (file.parent == self.folder)
            if self.find(file.stem, file) or not (nameless or in_its_folder):
                names |= self.match_files([file])
            elif in_its_folder:
                names[file] = in_its_folder
            elif len(candidates) == 1:
                names[file] = candidates[0]
            elif file == self.place:
                raise InputError(f"{file} does not say which image it is for; give it the name of that image")
            else:
                self.unmatched.append(file.relative_to(self.folder).as_posix())
        return {file: name for file, name in names.items() if name in self.numbers}

    def match_outline_files(self, files: Sequence[Path]) -> dict[Path, str]:
        """The image or stack for each ROI set or GeoJSON file. One such as `stack.tif#03.zip` is for one image."""
        of_pages = [file for file in files if _PAGE.fullmatch(file.stem)]
        return self.match_files(of_pages) | self.by_file.match_nameless(
            [file for file in files if file not in of_pages]
        )

    def canvas_of(self, name: str) -> Shape:
        """`canvas`, for an image or a stack."""
        return self.canvas(name) if name in self.numbers else self.by_file.canvas(name)

    def add(self, name: str, objects: Objects, place: object) -> None:
        if self.objects.setdefault(name, objects) != objects:
            raise InputError(f"{place} labels {name} again, differently; keep one of its lists of objects")

    def note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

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
    """Images by their paths, with the names of images and those in labels each brought to a common spelling."""

    def __init__(self, paths: dict[str, str], of_image: Callable[[str], str], of_label: Callable[[str], str]) -> None:
        self._of_label = of_label
        self._images: dict[str, str | None] = {}
        for name, path in paths.items():
            key = _respelled(path, of_image)
            self._images[key] = None if key in self._images else name
        self._names = Names(Path(os.sep), list(self._images))

    def find(self, path: str) -> str | None:
        return self._images.get(self._names.find(_respelled(path, self._of_label)) or "")

    def closest(self, paths: dict[str, str], file: Path) -> dict[str, str]:
        keys = {each: _respelled(path, self._of_label) for each, path in paths.items()}
        found = self._names.closest(keys.values(), file)
        return {each: name for each, key in keys.items() if (name := self._images.get(found.get(key, "")))}


def _respelled(path: str, spelling: Callable[[str], str]) -> str:
    folder, slash, name = path.rpartition("/")
    return folder + slash + spelling(name)


def _without_role(name: str) -> str:
    """Without the words that tell a_img.png from a_mask.png."""
    return _ROLE_IN_NAME.sub("", name)


def _as_uploaded(name: str) -> str:
    """Web tools replace or drop a name's spaces and punctuation."""
    return re.sub(r"[^-\w.#]", "", unicodedata.normalize("NFC", name).strip().replace(" ", "_"))


def _as_exported(name: str) -> str:
    """
    >>> _as_exported("3fa9c1d2-well%201.png")
    'well_1.png'
    """
    name = unquote(name).rpartition("/")[2]
    return _as_uploaded(_ROBOFLOW_ENDING.sub("", _LABEL_STUDIO_PREFIX.sub("", name)))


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
