"""Find and decode image files."""

import os
import re
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from probvc.data import limits
from probvc.data.source import Pixels
from probvc.errors import InputError

SUFFIXES = {".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".ppm", ".pgm"}
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF", "PPM")  # not all of Pillow's: for EPS it would run Ghostscript
_SIGNATURE = re.compile(
    rb"\x89PNG\r\n|\xff\xd8\xff|RIFF....WEBP|GIF8[79]a|II\*\0|MM\0\*|BM....\0{4}|P[56]\s+[#\d]", re.DOTALL
)
_LITTER = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "thumbs.db", "desktop.ini"}


def image_names(folder: Path) -> list[str]:
    """The files under `folder` that are named like images or begin like them, in order, without system litter."""
    names, visited = [], set()
    for root, folders, files in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(root))
        folders[:] = sorted(
            name for name in folders if _wanted(name) and os.path.realpath(Path(root, name)) not in visited
        )
        for path in (Path(root, name) for name in files if _wanted(name)):
            if path.is_file() and (path.suffix.lower() in SUFFIXES or begins_like_an_image(path)):
                names.append(path.relative_to(folder).as_posix())
    return sorted(names)


def begins_like_an_image(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return bool(_SIGNATURE.match(file.read(16)))
    except OSError:
        return False


def read_image(path: Path) -> Pixels:
    """An image as it is meant to be seen: upright, 8-bit RGB, with transparency laid over black."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as file:
            limits.check(str(path), file.width * file.height, limits.PIXELS, "pixels")
            _rescale_transparent_colour(file)
            image = _eight_bit(ImageOps.exif_transpose(file), path)
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
            return np.asarray(image.convert("RGB"))
    except InputError:
        raise
    except Image.UnidentifiedImageError as error:
        cause = "is not an image in a known format" if path.stat().st_size else "is empty"
        raise InputError(f"{path} {cause}") from error
    except Exception as error:  # Pillow's decoders raise errors of every kind on damaged files
        raise InputError(f"cannot read the image {path}: {error}") from error


def _wanted(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _LITTER


def _rescale_transparent_colour(file: Image.Image) -> None:
    """Pillow brings a PNG's pixels to 8 bits, but leaves the colour that means "transparent" at the file's depth."""
    if file.format != "PNG" or (colour := file.info.get("transparency")) is None:
        return
    stored = file.tile[0][3]  # type: ignore[attr-defined]
    if stored in ("L;2", "L;4") and colour < 2 ** int(stored[-1]):
        file.info["transparency"] = colour * 255 // (2 ** int(stored[-1]) - 1)
    elif stored == "RGB;16B":
        file.info["transparency"] = tuple(channel >> 8 for channel in colour)


def _eight_bit(image: Image.Image, path: Path) -> Image.Image:
    """Pillow would clip deep grey images to white."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    values = np.asarray(image)
    if not np.isfinite(values).all():
        raise InputError(f"{path} holds NaN or infinity")
    # A 16-bit image fills its range. Wider types do not, so their values have to tell.
    whites = (65535,) if image.mode.startswith("I;16") else (1, 255, 65535)
    white = next((each for each in whites if values.max() <= 1.05 * each), values.max())
    grey = values * np.float32(255 / white) * (values != image.info.get("transparency", np.nan))
    return Image.fromarray(grey.round().clip(0, 255).astype(np.uint8))
