"""CLEVR (Johnson et al., 2017) as it is published: images/SPLIT/*.png, and scenes/CLEVR_SPLIT_scenes.json."""

import json
from functools import cached_property
from pathlib import Path

from probvc.data.formats import limits
from probvc.data.readers.folder import ImageFolder
from probvc.data.source import Objects
from probvc.errors import InputError

_SCENES = "scenes/CLEVR_*_scenes.json"


def is_clevr(folder: Path) -> bool:
    return (folder / "images").is_dir() and any(folder.glob(_SCENES))


class CLEVR(ImageFolder):
    """It keeps its publisher's splits. Each solid is an object of one part."""

    def _split(self, split: str) -> list[str]:
        folders = {name.rpartition("/")[0] for name in self._all}
        own = f"images/{'val' if split == 'validation' else split}"
        if not {"images/train", "images/val"} <= folders:
            return super()._split(split)
        return [name for name in self._all if name.startswith(f"{own if own in folders else 'images/val'}/")]

    @cached_property
    def _scenes(self) -> dict[str, Objects]:
        scenes = {}
        for path in sorted(self.root.glob(_SCENES)):
            limits.check(str(path), path.stat().st_size, limits.WHOLE_BYTES)
            self.notes.read_from(path.relative_to(self.root).as_posix(), "centres")
            folder = f"images/{path.name.split('_')[1]}"
            try:
                for scene in json.loads(path.read_bytes())["scenes"]:
                    solids = [
                        {"x": float(item["pixel_coords"][0]), "y": float(item["pixel_coords"][1])}
                        | {key: item[key] for key in ("shape", "color", "material") if key in item}
                        for item in scene["objects"]
                    ]
                    scenes[f"{folder}/{scene['image_filename']}"] = [{**solid, "parts": [solid]} for solid in solids]
            except (ValueError, LookupError, TypeError, RecursionError) as error:
                cause = f"{error} is missing" if isinstance(error, KeyError) else error
                raise InputError(f"{path} is not a file of CLEVR's scenes: {cause}") from error
        return scenes
