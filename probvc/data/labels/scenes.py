"""Objects' centres, in the form of scenes.jsonl."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from probvc.data.formats.text import plain, read_text
from probvc.data.labels import SCENES
from probvc.data.labels.names import label_files
from probvc.data.labels.orientation import other_size
from probvc.data.notes import Notes, counted, examples
from probvc.data.source import Objects
from probvc.errors import InputError

_FILES = (SCENES, "scenes.jsonl", "labels.json", "scenes.json")
_CLASS_KEYS = ("shape", "group", "kind")
_BETWEEN = re.compile(r"[\s,\ufeff]*")
_DECODER = json.JSONDecoder(object_hook=lambda item: {plain(key): value for key, value in item.items()})


class Scene(NamedTuple):
    place: str
    """How messages name it."""
    image: str
    objects: Objects
    size: tuple[float, float] | None
    """The (height, width) that it claims."""


def read_scenes(
    root: Path, names: Sequence[str], others: Sequence[str], shapes: Mapping[str, tuple[int, int]], notes: Notes
) -> dict[str, Objects]:
    """The objects of each of `names` that has labels. `shapes` has the (height, width) of the images in use."""
    labels: dict[str, Objects] = {}
    for path, images in label_files(root, names, others, _FILES):
        text = read_text(path)
        if path.suffix.lower() == ".json" and '"objects"' not in text.lower():  # it is some other tool's
            continue
        if not (scenes := scenes_in(path, text)):
            notes.leave_out(f"{path.name}, which labels no image")
            continue
        matches = images.match((scene.image for scene in scenes), path, notes)
        for scene in scenes:
            if (name := matches.get(scene.image)) is None:
                continue
            if scene.size is not None and name in shapes and scene.size != shapes[name]:
                raise other_size(scene.place, scene.size, name, shapes[name])
            labels[name] = joined(labels.get(name, []), scene)
        notes.read_from(path.relative_to(root).as_posix(), "centres")
    if labels and (bare := [name for name in shapes if name not in labels]):
        notes.leave_out(f"of the scores of centres, {counted(len(bare), 'image')} without labels: {examples(bare)}")
    return labels


def scenes_in(path: Path, text: str) -> list[Scene]:
    """The lines that label an image. One with a `problem` is of an image that a run refused, not of an empty one."""
    lines = _values(path, text)
    scenes = [_scene(place, line) for place, line in lines if not (isinstance(line, dict) and line.get("problem"))]
    _refuse_fractions(path, scenes)
    return scenes


def _values(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """The scenes, whether they take a line each, are spread over lines, or are the items of one array."""
    text, line, start, end = text.replace("\r\n", "\n").replace("\r", "\n"), 1, 0, 0
    while (at := _BETWEEN.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, start = line + text.count("\n", start, at), at
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {error.lineno}, is not JSON: {error.msg}") from error
        except (RecursionError, ValueError) as error:
            raise InputError(f"{path}, line {line}, is not JSON: {error}") from error
        if isinstance(value, dict) and len(value) == 1 and "objects" not in value:
            value = next(iter(value.values()))  # {"scenes": [...]}
        if isinstance(value, list):
            yield from ((f"{path}, item {number},", item) for number, item in enumerate(value, start=1))
        else:
            yield f"{path}, line {line},", value


def _scene(place: str, value: Any) -> Scene:
    try:
        if not isinstance(value, dict):
            raise TypeError("it is not a JSON object")
        image, size = value.pop("image"), None
        if "objects" not in value and "x" in value:  # the line is one object
            objects = [value]
        else:
            objects = [value["objects"]] if isinstance(value["objects"], dict) else value["objects"]
            if value.get("height") and value.get("width"):
                size = _number(value, "height"), _number(value, "width")
        if not isinstance(image, str | int):
            raise TypeError("'image' must be a file name")
        for item in _nodes(objects, "objects"):
            item["parts"] = _nodes(item.get("parts") or [], "parts")
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{place} is not a scene in the form of scenes.jsonl: {cause}") from error
    return Scene(place, str(image), objects, size)


def _nodes(nodes: Any, key: str) -> Objects:
    """Check a list of objects or parts, and give its numbers and classes one spelling."""
    if not isinstance(nodes, list) or not all(isinstance(node, dict) for node in nodes):
        raise TypeError(f"{key!r} must be a list of JSON objects")
    for node in nodes:
        node["x"], node["y"] = _number(node, "x"), _number(node, "y")
        for name in _CLASS_KEYS:
            if isinstance(value := node.get(name), str):
                node[name] = plain(value)
            elif isinstance(value, float) and value.is_integer():
                node[name] = int(value)
            if node.get(name) in (None, ""):
                node.pop(name, None)
    return nodes


def _number(node: dict[str, Any], key: str) -> float:
    try:
        number = float(str(node[key]).replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{key!r} must be a finite number, not {node[key]!r}")
    return number


def joined(earlier: Objects, scene: Scene) -> Objects:
    """Further lines of an image add objects. One that looks like a second opinion is refused."""
    if not earlier or scene.objects == earlier:
        return scene.objects
    if len(scene.objects) == 1 and scene.objects[0] in earlier:
        return earlier
    centres = {(item["x"], item["y"]) for item in earlier}
    if min(len(earlier), len(scene.objects)) > 1 or any((item["x"], item["y"]) in centres for item in scene.objects):
        raise InputError(f"{scene.place} labels {scene.image} again, differently; keep one of its lists of objects")
    return earlier + scene.objects


def _refuse_fractions(path: Path, scenes: Sequence[Scene]) -> None:
    coordinates = [item[axis] for scene in scenes for item in scene.objects for axis in "xy"]
    if all(0 <= each <= 1 for each in coordinates) and any(0 < each < 1 for each in coordinates):
        raise InputError(f"every x and y in {path} is between 0 and 1; give them in pixels, not as shares of the image")
