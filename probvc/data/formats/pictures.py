"""Find and decode image files."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from probvc.data.formats import limits, vendors
from probvc.errors import InputError
from probvc.outputs import written_in

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # the last two are BigTIFF's
SUFFIXES = {".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".ppm", ".pgm"}
SUFFIXES |= {".heic", ".heif", ".avif", ".jp2", *vendors.PLUGINS}
# Not all of Pillow's: for EPS it would run Ghostscript.
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "JPEG2000")
_HEIF = re.compile(rb"....ftyp(?:hei[cxms]|hev[cx]|m[is]f1)", re.DOTALL)
_SIGNATURE = re.compile(
    rb"\x89PNG\r\n|\xff\xd8\xff|RIFF....WEBP|GIF8[79]a|BM....\0{4}|P[56]\s+[#\d]|....ftypavi[fs]|\0\0\0\x0cjP  |"
    + _HEIF.pattern,
    re.DOTALL,
)
_LITTER = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "thumbs.db", "desktop.ini"}


class Listing(NamedTuple):
    """The files under a folder, in order, without system litter."""

    images: list[str]
    """Those that are named like images or begin like them."""
    others: list[str]
    outputs: list[str]
    """Those that probvc derived, and so must not read."""
    alone: bool = False
    """Whether the source is one file, which has only its labels from the folder."""


def list_folder(folder: Path, conventions: int) -> Listing:
    listing, visited, outputs = Listing([], [], []), set(), set[Path]()
    for root, folders, files in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(root))
        folders[:] = sorted(
            name for name in folders if _wanted(name) and os.path.realpath(Path(root, name)) not in visited
        )
        if conventions > 1:
            outputs |= written_in(Path(root))
        for path in (path for name in files if _wanted(name) and (path := Path(root, name)).is_file()):
            is_image = path.suffix.lower() in SUFFIXES or begins_like_an_image(path)
            names = listing.outputs if path in outputs else listing.images if is_image else listing.others
            names.append(path.relative_to(folder).as_posix())
    return Listing(sorted(listing.images), sorted(listing.others), sorted(listing.outputs))


def list_file(path: Path) -> Listing:
    with os.scandir(path.parent) as entries:
        others = [each.name for each in entries if Path(each.name).suffix.lower() not in SUFFIXES and each.is_file()]
    return Listing([path.name], sorted(others), [], alone=True)


def begins_like_an_image(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return bool(_SIGNATURE.match(start := file.read(16))) or start.startswith(TIFF_SIGNATURES)
    except OSError:
        return False


def open_picture(path: Path) -> Image.Image:
    with path.open("rb") as start:
        is_heif = _HEIF.match(start.read(12)) is not None
    if is_heif:
        from pillow_heif import register_heif_opener  # it is slow to import

        register_heif_opener()
    file = Image.open(path, formats=[*_FORMATS, "HEIF"] if is_heif else _FORMATS)
    limits.check(str(path), file.width * file.height, limits.PIXELS, "pixels")
    return file


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Turn the errors of every kind that decoders raise on damaged files into one message."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except Image.UnidentifiedImageError as error:
        cause = "is not an image in a known format" if path.stat().st_size else "is empty"
        raise InputError(f"{path} {cause}") from error
    except Exception as error:
        raise InputError(f"cannot read the image {path}: {error}") from error


def _wanted(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _LITTER


def rescale_transparent_colour(file: Image.Image) -> None:
    """Pillow brings a PNG's pixels to 8 bits, but leaves the colour that means "transparent" at the file's depth."""
    if file.format != "PNG" or (colour := file.info.get("transparency")) is None:
        return
    stored = file.tile[0][3]  # type: ignore[attr-defined]
    if stored in ("L;2", "L;4") and colour < 2 ** int(stored[-1]):
        file.info["transparency"] = colour * 255 // (2 ** int(stored[-1]) - 1)
    elif stored == "RGB;16B":
        file.info["transparency"] = tuple(channel >> 8 for channel in colour)
