"""Label images: a number or a colour for each object. One that is all background labels its image as empty."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probvc.data.labels import mask_files
from probvc.data.labels.annotations.geometry import from_label_image
from probvc.data.labels.annotations.index import ImageIndex, file_and_page
from probvc.data.labels.masks import marks_classes, regions_of
from probvc.data.labels.pairing import Pairs, is_photograph, pair_masks
from probvc.data.labels.words import MASK_WORDS, words_of
from probvc.data.notes import Notes, Unsaid
from probvc.data.source import Objects

_THINNEST_VOID = 9  # pixels


def read(files: Sequence[Path], index: ImageIndex) -> None:
    root, index.upright = index.source.root, True  # each mask is turned as it is read
    places = {name: file_and_page(name) for name in index.source.all_names()}
    own = {(root / file).resolve() for file in index.files}
    files = [file for file in files if file.resolve() not in own]
    files = [file for file in files if MASK_WORDS & set(words_of(str(file.relative_to(index.folder))))] or files
    pairs = _pairs(files, index)
    labelled = {*pairs.masks, *pairs.instances}
    shapes = {name: index.shape(name) for name in index.numbers if places[name][0] in labelled}
    notes = Notes()
    if not shapes or (rows := mask_files.read_pictures(root, pairs, places, shapes, notes, classes=True)) is None:
        return
    index.notes += notes.understood

    def masks() -> Iterator[NDArray[Any]]:
        return (rows[row, :height, :width] for row, (height, width) in enumerate(shapes.values()))

    if of_classes := marks_classes(masks()):
        index.note("its numbers mark classes and not objects, so each connected region is taken as an object")
    for name, mask in zip(shapes, masks(), strict=True):
        layers = (
            {str(each): regions_of(mask == each) for each in np.unique(mask[mask > 0])} if of_classes else {"": mask}
        )
        objects = [each | {"kind": kind} for kind in layers for each in from_label_image(layers[kind]).values()]
        index.add(name, objects + _voids(mask), index.place)


def _voids(mask: NDArray[Any]) -> Objects:
    """Void areas as crowds. The thin void that Pascal VOC draws around each object is none."""
    from scipy.ndimage import maximum_filter, minimum_filter

    if mask.min() >= 0:
        return []
    areas = maximum_filter(minimum_filter(mask < 0, _THINNEST_VOID), _THINNEST_VOID)
    return [each | {"crowd": True} for each in from_label_image(regions_of(areas)).values()]


def _pairs(files: Sequence[Path], index: ImageIndex) -> Pairs:
    """Masks among the images are paired as the source pairs them, which allows a file for each object."""
    root, images = index.source.root.resolve(), sorted(index.files)
    among = {file.resolve().relative_to(root).as_posix(): file for file in files if file.resolve().is_relative_to(root)}
    pairs = pair_masks(root, [*images, *among], Unsaid()) if among else Pairs(images)
    paired = {among[file] for each in (pairs.masks.values(), *pairs.instances.values()) for file in each}
    for file, name in index.by_file.match_files(file for file in files if file not in paired).items():
        pairs.masks.setdefault(name, str(file.resolve()))
    first = next(iter(pairs.masks.values()), None)
    return Pairs(images) if first and is_photograph(root / first) else pairs
