"""Tell the masks in a folder from its images, and find the image of each."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from probvc.data.formats.pages import read_page
from probvc.data.labels.words import IMAGE_WORDS, MASK_WORDS, words_of
from probvc.data.notes import Notes, counted, examples
from probvc.errors import InputError

_OF_INSTANCES = {"object", "objects", "instance", "instances"}
_ROLE_WORDS = MASK_WORDS | IMAGE_WORDS | _OF_INSTANCES | {"class", "id", "ids", "ground", "dir", "color"}
_NEGATIONS = {"no", "non", "not", "without"}
_FEW_COLOURS = 64

Words = tuple[str, ...]


@dataclass
class Pairs:
    images: list[str]
    masks: dict[str, str] = field(default_factory=dict)
    """The file that marks all of an image's objects, by the image's file."""
    instances: dict[str, list[str]] = field(default_factory=dict)
    """Or else a file for each of its objects."""


class _Name(NamedTuple):
    """A path's words. An image and its mask differ only in their `roles`."""

    folder: Words
    stem: Words
    roles: Words

    @classmethod
    def of(cls, file: str) -> "_Name":
        folder, _, name = file.rpartition("/")
        parts = words_of(folder), words_of(name.rpartition(".")[0] or name)
        outer, inner = (tuple(word for word in part if word not in _ROLE_WORDS) for part in parts)
        return cls(outer, inner, tuple(word for part in parts for word in part if word in _ROLE_WORDS))

    @property
    def mask_words(self) -> Words:
        return tuple(word for word in self.roles if word in MASK_WORDS)


def pair_masks(root: Path, files: Sequence[str], notes: Notes) -> Pairs:
    """A mask is a file with a word such as `mask` in its path, that an image without that word answers to."""
    names = {file: _Name.of(file) for file in files}
    fewest = min(len(name.mask_words) for name in names.values())
    kinds: dict[Words, list[str]] = defaultdict(list)
    for file, name in names.items():
        if len(name.mask_words) > fewest:
            kinds[name.mask_words].append(file)
    # Folders called mask/ and no_mask/ are classes of photograph.
    if not kinds or any(
        name.mask_words and name.folder[-1:] and name.folder[-1] in _NEGATIONS for name in names.values()
    ):
        return Pairs(list(files))

    images = {file: name for file, name in names.items() if len(name.mask_words) == fewest}
    index, set_apart = _Index(images), all(IMAGE_WORDS & set(name.roles) for name in images.values())
    masks = [
        file
        for kind in kinds.values()
        if (set_apart or any(any(index.owners(names[file])) for file in kind)) and not is_photograph(root / kind[0])
        for file in kind
    ]
    pairs = Pairs(sorted(set(files) - set(masks)))
    masks.sort(key=lambda file: not _OF_INSTANCES & set(names[file].roles))  # VOC has masks of classes too
    owners = {file: index.owners(names[file]) for file in masks}
    for file in masks:
        for image in owners[file][0]:
            pairs.masks.setdefault(image, file)
    for file in masks:
        for image in owners[file][1]:
            if image not in pairs.masks:
                pairs.instances.setdefault(image, []).append(file)

    used = {*pairs.masks.values(), *(file for each in pairs.instances.values() for file in each)}
    if used:
        notes.understood.append(f"{counted(len(used), 'file')} of masks, not images: {examples(sorted(used), 2)}")
    if spare := [file for file in masks if file not in used]:
        notes.leave_out(f"{counted(len(spare), 'mask')} of no image, or of one that has another: {examples(spare)}")
    return pairs


class _Index:
    def __init__(self, images: dict[str, _Name]) -> None:
        self._paths: dict[Words, list[str]] = defaultdict(list)
        self._folders: dict[Words, list[str]] = defaultdict(list)
        self._stems: dict[Words, list[str]] = defaultdict(list)
        for file, name in images.items():
            self._paths[name.folder + name.stem].append(file)
            self._folders[name.folder].append(file)
            self._stems[name.stem].append(file)

    def owners(self, mask: _Name) -> tuple[list[str], list[str]]:
        """The images that this is the whole mask of, and those of which it marks one object."""
        if whole := self._paths.get(path := mask.folder + mask.stem):
            return whole, []
        if mask.folder and len(alone := self._folders.get(mask.folder, [])) == 1:  # a/images/x.png, a/masks/y.png
            return [], alone
        if numbered := self._paths.get(path[:-1]):  # a.png, a_mask_2.png
            return [], numbered
        return (namesakes if len(namesakes := self._stems.get(mask.stem, [])) == 1 else []), []


def is_photograph(path: Path) -> bool:
    """A mask has few colours, or is mostly flat."""
    try:
        values = read_page(path, 0).values
    except InputError:
        return False
    if values.shape[1] == 1 or (values[:, 1:] == values[:, :-1]).all(-1).mean() >= 0.5:
        return False
    return len(np.unique(values.sum(-1))) > _FEW_COLOURS
