"""The objects that a labelling tool marked, in any of the usual formats, in one form."""

import os
import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from probvc.data.formats.pictures import SUFFIXES, list_folder
from probvc.data.formats.text import plain
from probvc.data.labels.annotations import (
    cvat,
    imagej,
    json_files,
    label_images,
    label_studio,
    labelme,
    qupath,
    table,
    voc,
    yolo,
)
from probvc.data.labels.annotations.geometry import lies_in, parsing
from probvc.data.labels.annotations.index import CocoIds, ImageIndex
from probvc.data.labels.annotations.regions import tidy_outlines
from probvc.data.labels.annotations.turning import turn_upright
from probvc.data.notes import counted, examples
from probvc.data.source import Objects, Source
from probvc.errors import InputError

Reader = Callable[[Sequence[Path], ImageIndex], None]
"""It gives the index the objects in those of the files that are in its format."""

_FORMATS: dict[str, tuple[Collection[str], Reader]] = {
    "COCO": ({".json"}, json_files.read_coco),
    "labelme": ({".json"}, labelme.read),
    "Label Studio": ({".json"}, label_studio.read),
    "GeoJSON": ({".geojson", ".json"}, qupath.read),
    "CVAT": ({".xml"}, cvat.read),
    "Pascal VOC": ({".xml"}, voc.read),
    "ImageJ ROIs": ({".zip", ".roi"}, imagej.read),
    "YOLO": ({".txt"}, yolo.read),
    "CSV": ({".csv", ".tsv", ".txt"}, table.read),
    "scenes.jsonl": ({".jsonl", ".json"}, json_files.read_scenes),
    "label images": (SUFFIXES, label_images.read),
}
_MOST_OUTSIDE = 0.2  # trackers and crops leave a few objects beyond the border


@dataclass(frozen=True)
class Labels:
    """What `read_labels` found.

    Attributes:
        objects: The objects of each labelled image, by its index in the source, in that order. An image that is
            labelled as empty has an empty list, and an unlabelled image has no entry. An object is a dict with its
            centre `x` and `y`; its `kind`, which is "" without classes; `crowd`, for a region that is not scored;
            and, if the labels have them, a `box` [x, y, width, height] and a `mask` in COCO's run-length encoding.
        format: `COCO`, `labelme`, `Label Studio`, `GeoJSON`, `CVAT`, `Pascal VOC`, `ImageJ ROIs`, `YOLO`, `CSV`,
            `scenes.jsonl` or `label images`.
        unmatched: The names in the labels that fit no image, or several.
        notes: What was assumed or left out, in sentences for the user.
        ids: The ids of a COCO file's images and categories.
    """

    objects: dict[int, Objects]
    format: str
    unmatched: list[str]
    notes: list[str]
    ids: CocoIds = field(default_factory=CocoIds)

    @property
    def kinds(self) -> list[str]:
        """The names of the objects' classes, in alphabetical order."""
        return sorted({each["kind"] for scene in self.objects.values() for each in scene if not each["crowd"]} - {""})


def read_labels(path: str | os.PathLike[str], source: Source, *, ignore: Collection[str] = ()) -> Labels:
    """Read the objects that are marked in a source's images, in each image's own pixels.

    The centre of an object with a box, an outline or a mask is that of its box, so it is the same in every format.

    Args:
        path: A file or a folder of labels: COCO, labelme or Label Studio JSON; QuPath's GeoJSON; CVAT or Pascal VOC
            XML; ImageJ's ROIs; YOLO text; a CSV of points or boxes; a `scenes.jsonl`; or label images.
        source: The images. Labels of its other splits are passed over.
        ignore: Classes to treat as crowds: they need not be found, and what is found on them does not count.

    Returns:
        The `Labels`. If they fit none of the images, `InputError` is raised instead.
    """
    if not os.fspath(path) or not (place := Path(path).expanduser()).exists():
        raise InputError(f"the labels {os.fspath(path)!r} are neither a file nor a folder")
    files = _files_in(place)
    suffixes, unmatched = {file.suffix.lower() for file in files}, list[str]()
    for name, (own, read) in _FORMATS.items():
        if suffixes.isdisjoint(own):
            continue
        index = ImageIndex(source, place)
        read([file for file in files if file.suffix.lower() in own], index)
        if index.objects:
            if others := sorted(suffixes & {".json", ".geojson", ".xml", ".zip", ".roi", ".txt", ".csv"} - set(own)):
                index.notes.append(f"it was read as {name}, so its {' and '.join(others)} files were not")
            return _finished(index, name, ignore)
        unmatched = unmatched or index.unmatched + index.elsewhere
    if unmatched:
        ours = examples([source.name(at) for at in range(min(len(source), 4))], 3)
        raise InputError(
            f"the labels in {place} fit none of these images ({ours}). They name {examples(unmatched, 3)}, "
            "which may be other images, of another split, or in several folders"
        )
    raise InputError(
        f"{place} holds no labels that probvc knows: COCO, labelme or Label Studio JSON, GeoJSON, CVAT or Pascal VOC "
        f"XML, ImageJ ROIs, YOLO text, label images, scenes.jsonl, or {table.NEEDS}"
    )


def _files_in(place: Path) -> list[Path]:
    if not place.is_dir():
        return [place]
    listing = list_folder(place, conventions=2)  # without probvc's own results
    return [place / file for file in (*listing.images, *listing.others)]


def _finished(index: ImageIndex, format: str, ignore: Collection[str]) -> Labels:
    """Bring the objects upright, give each class one spelling, and check that the objects lie in their images."""
    _check_shapeless(index)
    with parsing(index.place):
        turn_upright(index, in_pixels=format != "YOLO")
        tidy_outlines(index)
    spellings, ignored, outside = dict[str, str](), set(map(plain, ignore)), []
    for name, objects in index.objects.items():
        height, width = index.shape(name)
        for each in objects:
            tidy = " ".join(unicodedata.normalize("NFC", each["kind"]).replace("\0", "").split())
            each["kind"] = spellings.setdefault(plain(tidy), tidy)
            each["crowd"] = each["crowd"] or plain(each["kind"]) in ignored
            if "box" in each and not any(each["box"][2:]):  # so ImageJ and COCO files list a point
                del each["box"]
                each.pop("mask", None)
            if not lies_in(each, (height, width)):
                each["crowd"] = True
                outside.append(f"({each['x']:g}, {each['y']:g}) in {name}, of {width} x {height}")
    if outside:
        said = f"{counted(len(outside), 'object')} outside the images, such as {outside[0]}"
        if len(outside) > _MOST_OUTSIDE * sum(map(len, index.objects.values())):
            raise InputError(f"{index.place} has {said}; labels must be in the pixels of these images")
        index.warn(f"it has {said}, which need not be found")
    if unknown := sorted(each for each in ignore if plain(each) not in spellings):
        index.warn(f"it has no class to ignore called {examples(unknown)}")
    if index.unmatched:
        names = counted(len(index.unmatched), "name")
        index.warn(f"it has {names} matching no image, or several: {examples(index.unmatched)}")
    if index.elsewhere:
        index.notes.append(f"it also labels {counted(len(index.elsewhere), 'image')} of other splits")
    by_index = {at: index.objects[name] for name, at in index.numbers.items() if name in index.objects}
    return Labels(by_index, format, index.unmatched, index.notes, index.ids)


def _check_shapeless(index: ImageIndex) -> None:
    """A few lines are scale bars or measurements. If most marks are lines, they must stand for the objects."""
    if index.shapeless:
        said = ", ".join(counted(count, form) for form, count in index.shapeless.items())
        if index.shapeless.total() > sum(map(len, index.objects.values())):
            raise InputError(f"{index.place} has {said}; mark the objects with points, boxes or closed outlines")
        index.warn(f"it has {said}, which are no objects")
