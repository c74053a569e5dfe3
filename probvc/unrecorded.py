"""Recognise, by their content, the outputs of release 0.1.0, which kept no record of what it wrote."""

import json
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

import numpy as np
from numpy.typing import NDArray
from PIL import Image

KINDS = {"parse", "score", "figures"}
_FIGURES = "attention", "curves", "factors", "parses", "reconstructions", "samples", "swaps", "templates", "tokens"
FIGURES = [f"figures/{name}.png" for name in (*_FIGURES, "traversals")]
_GUTTER, _GUTTER_GRAY = 2, 105
_LINE_FLOOR = 90  # the darkest channel of every colour in which parts and masks are drawn
_NODES = ["x", "y", "size", "angle", "depth", "probability"], ["x", "y", "area"]


def files(folder: Path, kind: str) -> list[Path]:
    """The files of an output of this kind in `folder`."""
    try:
        if kind == "parse":
            return _parse_files(folder)
        if kind == "score" and _lines(folder / "scores.jsonl", ["image", "surprise", "blame"]):
            return [folder / "scores.jsonl", *filter(_is_grid, [folder / "most_surprising.png"])]
        if kind == "figures" and json.loads((folder / "config.json").read_bytes())["versions"]["probvc"]:
            return [folder / name for name in FIGURES if (folder / name).is_file()]
    except (OSError, ValueError, KeyError, TypeError, RecursionError):  # somebody else's file of that name
        pass
    return []


def is_lone_file(old: Path, kind: str, new: Path) -> bool:
    """Whether the verb `kind` wrote `old`. Most edits bear no sign of that, unless the `new` one looks the same."""
    if kind == "report":
        with old.open("rb") as file:
            return b": probvc report</title>" in file.read(2**14)
    if kind == "encode" and is_zipfile(old):
        with ZipFile(old) as archive:
            return set(archive.namelist()) == {"tokens.npy", "names.npy", "groups.npy"}
    if kind not in ("sample", "edit") or (before := _pixels(old)) is None or (after := _pixels(new)) is None:
        return False
    return (before.shape == after.shape and abs(before - after).max() <= 2) or (_is_grid(old) and _is_grid(new))


def _parse_files(folder: Path) -> list[Path]:
    scenes = _lines(folder / "scenes.jsonl", ["image", "width", "height", "objects"])
    if not scenes or any(list(node)[:6] not in _NODES for scene in scenes for node in scene["objects"]):
        return []
    names = [str(scene["image"]) for scene in scenes]
    names = [name if name.lower().endswith(".png") else f"{name}.png" for name in names]
    if any(Path(name).anchor or ".." in Path(name).parts for name in names):
        return []
    overlays = {folder / name: scene for name, scene in zip(names, scenes, strict=True) if (folder / name).is_file()}
    drawn = [path for path, scene in overlays.items() if _is_overlay(path, scene)]
    if len(drawn) < len(overlays):  # the list may have been copied beside the images that it describes
        drawn = [path for path in drawn if overlays[path]["objects"]]
    masks = [path for level in ("objects", "parts") for path in (folder / "masks" / level).rglob("*.png")]
    masks = list(filter(_is_mask, masks))
    # A later parse of fewer images left the others' masks and overlays behind.
    left = {folder.joinpath(*path.relative_to(folder).parts[2:]) for path in masks} - overlays.keys()
    return [folder / "scenes.jsonl", *drawn, *masks, *filter(_has_boxes, left)]


def _lines(path: Path, keys: list[str]) -> list[dict[str, Any]]:
    """The lines of a file, if each begins with these keys and is spelt exactly as `json.dumps` spells it."""
    lines = []
    with path.open() as file:
        for text in file:
            lines.append(line := json.loads(text))
            if list(line)[: len(keys)] != keys or json.dumps(line) + "\n" != text:
                return []
    return lines


def _is_overlay(path: Path, scene: dict[str, Any]) -> bool:
    height, width, objects = scene["height"], scene["width"], scene["objects"]
    zoom = -(-256 // max(1, height, width)) if objects and "area" in objects[0] else 1
    pixels = _pixels(path)
    fits = pixels is not None and pixels.shape[:2] == (zoom * height, zoom * width)
    return fits and (not any(node.get("parts") for node in objects) or _has_boxes(path))


def _has_boxes(path: Path) -> bool:
    """Whether a picture has a line's worth of pixels in exactly one of the parts' colours."""
    if (pixels := _pixels(path)) is None:
        return False
    lines = pixels[(pixels.min(-1) == _LINE_FLOOR) & (pixels.max(-1) > 240)]
    return len(lines) > 0 and np.unique(lines, axis=0, return_counts=True)[1].max() >= 8


def _is_mask(path: Path) -> bool:
    with Image.open(path) as picture:
        palette = picture.getpalette() or []
    return palette[:3] == [0, 0, 0] and palette[3:6] in ([], [255, _LINE_FLOOR, _LINE_FLOOR])


def _is_grid(path: Path) -> bool:
    """Whether a picture is squares between gray gutters, perhaps with labels to their left."""
    if (pixels := _pixels(path)) is None:
        return False
    gray = (pixels == _GUTTER_GRAY).all((0, 2))[::-1]
    side = int(gray.argmax())
    return side >= 16 and gray[side : side + _GUTTER].all() and (len(pixels) + _GUTTER) % (side + _GUTTER) == 0


def _pixels(path: Path) -> NDArray[np.int16] | None:
    """The pixels of an RGB picture, as probvc saves them."""
    try:
        with Image.open(path) as picture:
            return np.asarray(picture, np.int16) if picture.mode == "RGB" else None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
