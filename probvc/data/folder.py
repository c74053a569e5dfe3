"""A folder of image files, or one such file."""

import json
import logging
import zlib
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from tqdm import tqdm

from probvc.data.source import Objects, Pixels, Source, letterbox
from probvc.errors import InputError

LABELS = "labels.jsonl"
_SUFFIXES = {".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".ppm", ".pgm"}
_KEPT_BYTES = 2**29  # resized images are kept in memory up to this size, and decoded again beyond it
_FEW = 40  # a folder of fewer images has none to spare, so every split is the whole folder

log = logging.getLogger(__name__)


class ImageFolder(Source):
    """Every image under a folder, in the order of their names, with labels if it holds `labels.jsonl`."""

    def __init__(self, path: Path, split: str | None, size: int | None) -> None:
        super().__init__(size)
        self.root = path if path.is_dir() else path.parent
        names = _image_names(path) if path.is_dir() else [path.name]
        if not names:
            raise InputError(f"{path} holds no images (looked for {', '.join(sorted(_SUFFIXES))})")
        if split is not None and len(names) >= _FEW:
            names = _split(names, split)

        # Decoding everything now means that a damaged file cannot stop a run half-way.
        self._shapes: dict[str, tuple[int, int]] = {}
        self._kept: dict[str, Pixels] = {}
        problems = []
        for name in tqdm(names, "reading", unit="image", delay=2, leave=False, mininterval=1):
            try:
                pixels = read_image(self.root / name)
            except InputError as error:
                problems.append(str(error))
                continue
            self._shapes[name] = pixels.shape[0], pixels.shape[1]
            if size is not None and len(self._kept) * 3 * size**2 < _KEPT_BYTES:
                self._kept[name] = letterbox(pixels, size)
        if not self._shapes:
            raise InputError(problems[0])
        for problem in problems:
            log.warning("skipped: %s", problem)
        self._names = list(self._shapes)

    def __len__(self) -> int:
        return len(self._names)

    def name(self, index: int) -> str:
        return self._names[index]

    def shape(self, index: int) -> tuple[int, int]:
        return self._shapes[self._names[index]]

    def pixels(self, index: int) -> Pixels:
        return read_image(self.root / self._names[index])

    def lies_in(self, folder: Path) -> bool:
        return folder.exists() and folder.samefile(self.root)

    def resized(self, index: int) -> Pixels:
        kept = self._kept.get(self._names[index])
        return super().resized(index) if kept is None else kept

    def objects(self, index: int) -> Objects | None:
        return self._labels.get(self._names[index])

    @cached_property
    def _labels(self) -> dict[str, Objects]:
        path = self.root / LABELS
        return _read_labels(path) if path.is_file() else {}


def read_image(path: Path) -> Pixels:
    """An image as it is meant to be seen: upright, 8-bit RGB, with transparency laid over black."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip to white
                image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
            return np.asarray(image.convert("RGB"))
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{path} is not an image in a known format") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path}: {error}") from error


def _image_names(folder: Path) -> list[str]:
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.suffix.lower() in _SUFFIXES)
    visible = (file for file in files if not any(part.startswith(".") for part in file.parts))
    return sorted(file.as_posix() for file in visible if (folder / file).is_file())


def _split(names: list[str], split: str) -> list[str]:
    """Hold out a twentieth each for validation and test, by a hash of the name."""
    shuffled = sorted(names, key=lambda name: zlib.crc32(name.encode(errors="surrogateescape")))
    held = len(names) // 20
    return sorted(
        {"test": shuffled[:held], "validation": shuffled[held : 2 * held], "train": shuffled[2 * held :]}[split]
    )


def _read_labels(path: Path) -> dict[str, Objects]:
    labels = {}
    for number, line in enumerate(path.read_bytes().splitlines(), start=1):
        if not line.strip():
            continue
        try:
            scene = json.loads(line)
            for node in (node for item in scene["objects"] for node in (item, *item["parts"])):
                node["x"], node["y"] = float(node["x"]), float(node["y"])
            labels[scene["image"]] = scene["objects"]
        except (ValueError, KeyError, TypeError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(f"{path}, line {number}, is not a scene in the form of scenes.jsonl: {cause}") from error
    return labels
