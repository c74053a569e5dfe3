"""A whole COCO file, whose annotations have scores."""

import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from probvc import __version__
from probvc.data import Labels
from probvc.data.formats.text import plain
from probvc.data.labels.annotations.geometry import masks_in
from probvc.data.labels.annotations.index import CocoIds
from probvc.inference.rich.selection import areas_in
from probvc.tables.spool import Spool


class Coco:
    """Collects parses. pycocotools pairs images and classes by their ids, so those of the user's `labels` are kept."""

    def __init__(self, taught: bool, masks: bool, labels: Labels | None) -> None:
        self._taught, self._masks = taught, masks
        self._known = labels.ids if labels else CocoIds()
        self._fresh = _ids_after(self._known.taken)
        self._images: list[dict[str, Any]] = []
        self._annotations = Spool()

    def add(self, index: int, scene: dict[str, Any], labels: NDArray[Any]) -> None:
        """The line of `scenes.jsonl` for the source's image `index`, and its objects' mask."""
        ids = self._known.images
        image, objects = ids[index] if index in ids else next(self._fresh), scene["objects"]
        entry = {"id": image, "file_name": scene["image"], "width": scene["width"], "height": scene["height"]}
        self._images.append(entry | ({"problem": scene["problem"]} if "problem" in scene else {}))
        areas = areas_in(labels, len(objects))
        masks = masks_in(labels, len(objects)) if self._masks else [None] * len(objects)
        for each, area, mask in zip(objects, areas.tolist(), masks, strict=True):
            annotation = {"id": len(self._annotations) + 1, "image_id": image, "bbox": each["box"], "area": area}
            annotation |= {"iscrowd": 0, "score": each["probability"]} | ({"segmentation": mask} if mask else {})
            self._annotations.append((each["kind"], annotation))

    def write(self, path: Path, kinds: Sequence[int | str]) -> None:
        names, ids = self._categories(kinds)
        coco = {
            "info": {"description": f"Found by probvc {__version__}", "used_labels": self._taught},
            "licenses": [],
            "images": self._images,
            "categories": [{"id": each, "name": name} for each, name in names.items()],
        }
        with path.open("w") as file:
            file.write(json.dumps(coco).removesuffix("}") + ', "annotations": [')
            for number, (kind, each) in enumerate(self._annotations):
                file.write(", " * bool(number) + json.dumps(each | {"category_id": ids[kind]}))
            file.write("]}")

    def _categories(self, kinds: Sequence[int | str]) -> tuple[dict[Any, str], dict[int | str, Any]]:
        """Each category's name by its id, and each kind's id. If the labels use one class, every kind is of it."""
        names = dict(self._known.categories)
        # Roboflow lists the project's name as a category that nothing has, and a class may have the same name.
        used = [each for each in names if each in self._known.used] or list(names)
        if len(used) == 1:
            return names, dict.fromkeys(kinds, used[0])
        by_name, fresh = {plain(names[each]): each for each in [*names, *used]}, _ids_after(list(names))
        ids = {kind: by_name[plain(str(kind))] if plain(str(kind)) in by_name else next(fresh) for kind in kinds}
        return {each: str(kind) for kind, each in ids.items()} | names, ids


def _ids_after(taken: Sequence[Any]) -> Iterator[int]:
    return itertools.count(1 + max((int(each) for each in taken if isinstance(each, int | float)), default=0))
