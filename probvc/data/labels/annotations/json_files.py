"""COCO's JSON, and probvc's own. An image that a file lists is labelled, even if it has no objects."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from probvc.data.formats.text import read_text
from probvc.data.labels import scenes
from probvc.data.labels.annotations import geometry
from probvc.data.labels.annotations.geometry import Object, Shape, number, parsing
from probvc.data.labels.annotations.index import ImageIndex
from probvc.data.notes import counted
from probvc.data.source import Objects
from probvc.errors import InputError


def read_coco(files: Sequence[Path], index: ImageIndex) -> None:
    for file in files:
        text = read_text(file)
        if has_keys(text, "images", "annotations") and text.lstrip().startswith("{"):
            with parsing(file):
                _read_coco(json.loads(text), file, index)
        elif file == index.place and has_keys(text, "image_id", "category_id"):
            raise InputError(f'{file} needs both "images" and "annotations", as a whole COCO file has')


def read_scenes(files: Sequence[Path], index: ImageIndex) -> None:
    index.upright = True
    for file in files:
        if not has_keys(text := read_text(file), "image", "objects"):
            continue
        lines, joined = scenes.scenes_in(file, text), dict[str, Objects]()
        names = index.match((line.image for line in lines), file)
        for line in (line for line in lines if line.image in names):
            joined[names[line.image]] = scenes.joined(joined.get(names[line.image], []), line)
        sizes = {names.get(line.image): line.size for line in lines if line.size}
        with parsing(file):
            for name, objects in joined.items():
                index.canvas(name, sizes.get(name, (0, 0)), file)
                index.add(name, [_of_scene(each) for each in objects], file)


def has_keys(text: str, *keys: str) -> bool:
    return all(re.search(rf'"{key}"\s*:', text) for key in keys)


def _of_scene(item: dict[str, Any]) -> Object:
    kind = str(item.get("kind", ""))
    if item.get("box"):
        return geometry.from_box(*_box(item["box"]), kind)
    return geometry.from_point(item["x"], item["y"], kind)


def _read_coco(coco: dict[str, Any], file: Path, index: ImageIndex) -> None:
    kinds = {_id(each["id"]): str(each["name"] or each["id"]) for each in coco.get("categories") or []}
    images = {_id(each["id"]): each for each in coco["images"]}
    if len(images) < len(coco["images"]):
        raise ValueError("two of its images have one id")
    annotations = defaultdict(list)
    for count, each in enumerate(coco["annotations"], start=1):
        annotations[_id(each["image_id"])].append((count, each))
    names = index.match((str(each["file_name"]) for each in images.values()), file)
    index.unmatched += [f"image_id {each}" for each in annotations if each not in images]
    index.ids.taken += [each["id"] for each in coco["images"]]
    index.ids.categories |= {each["id"]: kinds[_id(each["id"])] for each in coco.get("categories") or []}
    used = {_id(each.get("category_id")) for each in coco["annotations"]}
    index.ids.used |= {each for each in index.ids.categories if _id(each) in used}
    index.upright = "Found by probvc" in str(coco.get("info"))
    blank = 0
    for key, image in images.items():
        if (name := names.get(str(image["file_name"]))) is None or image.get("problem"):  # a run refused the image
            continue
        size = [number(image.get(side) or 0) for side in ("height", "width")]
        outlines = (each.get("segmentation") for _, each in annotations.get(key, []))
        of_masks = next((each["size"] for each in outlines if each and isinstance(each, dict)), size)
        canvas = index.canvas(name, size if all(size) else of_masks, file)
        index.ids.images[index.numbers[name]], objects = image["id"], []
        for count, each in annotations.get(key, []):
            with parsing(f"{file}, annotation {count}"):
                category = _id(each.get("category_id", ""))
                objects.append(_object(each, kinds.get(category, category), canvas))
        blank += objects.count(None)
        index.add(name, [each for each in objects if each], file)
    if blank:
        index.warn(f"it has {counted(blank, 'annotation')} with no box, outline or mask")


def _object(item: dict[str, Any], kind: str, shape: Shape) -> Object | None:
    crowd, outline, drawn = _is_crowd(item), item.get("segmentation"), {}
    if outline and isinstance(outline, dict):
        if tuple(outline["size"]) != shape:
            raise ValueError(f"its mask has the size {outline['size']}, but its image has {list(shape)}")
        drawn = geometry.from_runs(outline["counts"], shape, kind, crowd)
    elif outline and any(outline):
        pieces = outline if isinstance(outline[0], list) else [outline]
        drawn = geometry.from_polygons([list(map(number, each)) for each in pieces if each], shape, kind, crowd)
    if item.get("bbox") and any(box := _box(item["bbox"])):
        return drawn | geometry.from_box(*box, kind, crowd)
    return drawn if drawn and any(drawn["box"]) else None


def _is_crowd(item: dict[str, Any]) -> bool:
    """CVAT sets `iscrowd` on every mask, to say that it is in run lengths. Its annotations have `attributes`."""
    attributes = item.get("attributes")
    if isinstance(item.get("segmentation"), dict) and isinstance(attributes, dict) and "occluded" in attributes:
        return any(attributes.get(key) in (True, "true") for key in ("is_crowd", "iscrowd", "crowd"))
    return bool(number(item.get("iscrowd") or 0))


def _box(values: Sequence[Any]) -> tuple[float, float, float, float]:
    if len(values) != 4:
        raise ValueError(f"the box {values} is not x, y, width and height")
    x, y, width, height = map(number, values)
    return x, y, width, height


def _id(value: Any) -> str:
    """Tools write 7, 7.0 and "7"."""
    return str(value).removesuffix(".0")
