"""The part of each image in which objects are counted, such as a dish: from a mask, or from drawn outlines."""

import json
import math
import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pycocotools import mask as rle

from probvc.data.formats.pages import read_page
from probvc.data.formats.pictures import SUFFIXES, list_folder
from probvc.data.formats.text import read_text
from probvc.data.labels.annotations import geometry, imagej, qupath
from probvc.data.labels.annotations.geometry import Shape, parsing
from probvc.data.labels.annotations.index import ImageIndex, file_and_page
from probvc.data.labels.orientation import other_size, unknown_orientation
from probvc.data.labels.pairing import is_photograph
from probvc.data.notes import counted, examples
from probvc.data.source import Pixels, Source
from probvc.errors import InputError

_OUTLINES = {".roi", ".zip", ".geojson", ".json"}
_LOSSY = {".jpg", ".jpeg", ".webp", ".heic", ".heif", ".avif"}
_GRID = 44  # samples of the background across a region
_FORMS = "a black and white picture, ImageJ's .roi or .zip, or GeoJSON"


class Region:
    """`path` is one file for all of the images, or a folder with a file that is named after each.

    All are read now, so that a mistake does not wait for its image's turn.
    """

    def __init__(self, path: str | os.PathLike[str], images: Source) -> None:
        if not os.fspath(path) or not (place := Path(path).expanduser()).exists():
            raise InputError(f"the region {os.fspath(path)!r} is neither a file nor a folder")
        files = _file_of_each(place, images) if place.is_dir() else [place] * len(images)
        self._keys = [(file, images.shape(index)) for index, file in enumerate(files)]
        self._masks: dict[tuple[Path, Shape], Any] = {}
        for index, (file, shape) in enumerate(self._keys):
            name, is_drawn = images.name(index), file.suffix.lower() in _OUTLINES
            if is_drawn and (orientation := images.origin(index).orientation) != 1:
                raise unknown_orientation(file, name, orientation)
            if (file, shape) not in self._masks:
                inside = _of_outlines(file, shape) if is_drawn else _of_picture(file, shape, name)
                if not inside.any():
                    raise InputError(f"the region {file} covers no pixel of {name}")
                self._masks[file, shape] = rle.encode(np.asfortranarray(inside, np.uint8))

    def mask(self, index: int) -> NDArray[np.bool_]:
        """[height, width] for the source's image `index`: true inside the region."""
        return rle.decode(self._masks[self._keys[index]]).view(bool)

    def alone(self, index: int, pixels: Pixels) -> Pixels:
        """The image `index` with all that lies outside the region painted over, in the nearest background inside."""
        from scipy import ndimage

        inside = self.mask(index)
        step = max(1, math.isqrt(int(inside.sum())) // _GRID)
        nearest = ndimage.distance_transform_edt(~inside[::step, ::step], return_distances=False, return_indices=True)
        coarse = ndimage.median_filter(pixels[::step, ::step][tuple(nearest)], (_GRID // 4, _GRID // 4, 1))
        background = Image.fromarray(coarse).resize(inside.shape[::-1], Image.Resampling.BILINEAR)
        return np.where(inside[..., None], pixels, np.asarray(background))


def holds(mask: NDArray[np.bool_], x: float, y: float) -> bool:
    """Whether a point lies in a mask. One beyond the image's edge goes by the nearest pixel."""
    return bool(mask[int(np.clip(y, 0, mask.shape[0] - 1)), int(np.clip(x, 0, mask.shape[1] - 1))])


def _file_of_each(folder: Path, images: Source) -> list[Path]:
    listing = list_folder(folder, conventions=2)
    files = [folder / name for name in (*listing.images, *listing.others)]
    files = [file for file in files if file.suffix.lower() in SUFFIXES | _OUTLINES]
    matched = ImageIndex(images, folder).match_outline_files(files)
    by_name: dict[str, Path] = {}
    for file, name in matched.items():
        if by_name.setdefault(name, file) != file:
            raise InputError(f"{by_name[name]} and {file.name} would both be the region of {name}; keep one")
    names = [images.name(index) for index in range(len(images))]
    if lacking := [name for name in names if name not in by_name and file_and_page(name)[0] not in by_name]:
        raise InputError(
            f"{folder} has no region for {counted(len(lacking), 'image')}: {examples(lacking)}. "
            f"Each needs a file that is named after it: {_FORMS}"
        )
    return [by_name.get(name) or by_name[file_and_page(name)[0]] for name in names]


def _of_picture(file: Path, shape: Shape, name: str) -> NDArray[np.bool_]:
    """All that is not 0, nor transparent."""
    if file.suffix.lower() not in SUFFIXES:
        raise InputError(f"a region must be {_FORMS}, not {file}")
    page = read_page(file, 0)
    values = page.stored.max(-1)
    if values.shape != shape:
        raise other_size(file, values.shape, name, shape)
    if is_photograph(file):
        raise InputError(f"{file} looks like a photograph; a region's mask is black outside, and white inside")
    inside = values > (values.max() / 2 if file.suffix.lower() in _LOSSY else 0)
    return inside if page.alpha is None else inside & (page.alpha > 0)


def _of_outlines(file: Path, shape: Shape) -> NDArray[np.bool_]:
    """All of a file's areas together, less those that QuPath ignores."""
    if file.suffix.lower() in (".roi", ".zip"):
        marks = imagej.marks_in(file, shape, Counter())
    else:
        with parsing(file):
            marks = qupath.marks_in(json.loads(read_text(file)), shape, Counter())
    areas = [each for _, each in marks if each and "box" in each]
    if not areas:
        raise InputError(f"the region {file} has no closed outline")
    inside = np.zeros(shape, bool)
    for each in sorted(areas, key=lambda each: each["crowd"]):
        inside[rle.decode(geometry.mask_of(each, shape)) > 0] = not each["crowd"]
    return inside
