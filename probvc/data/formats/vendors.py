"""The files of microscopes' own software (Zeiss's CZI, Nikon's ND2 and Leica's LIF), as BioIO reads them."""

import importlib
import logging
import threading
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from probvc.data.formats import limits
from probvc.data.formats.page import Page
from probvc.data.formats.stacks import Stack
from probvc.errors import InputError

PLUGINS = {".czi": "bioio_czi", ".nd2": "bioio_nd2", ".lif": "bioio_lif"}
"""BioIO's module for each suffix."""

# It logs each failure at length before it raises it.
logging.getLogger("bioio").addHandler(logging.NullHandler())
logging.getLogger("bioio").propagate = False


def is_vendor_file(path: Path) -> bool:
    return path.suffix.lower() in PLUGINS


def readable_suffixes() -> list[str]:
    """Those whose plugin is installed. What is cached of a folder depends on them."""
    return [suffix for suffix, plugin in PLUGINS.items() if find_spec("bioio") and find_spec(plugin)]


class VendorFile:
    """A stack for each scene, position or series of a file. The tiles of a mosaic are stitched."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in readable_suffixes():
            raise InputError(f'{path} needs the microscopy extra: pip install "probvc[microscopy]"')
        from bioio import BioImage
        from bioio_base.exceptions import UnsupportedFileFormatError

        reader = importlib.import_module(PLUGINS[path.suffix.lower()]).Reader
        try:
            self._image = BioImage(path, reader=reader)
        except UnsupportedFileFormatError as error:
            raise ValueError(f"it is damaged, or is no {path.suffix[1:].upper()} file") from error
        if path.suffix.lower() == ".czi" and len(self._image.scenes) < (count := _scenes_in_czi(path)):
            raise ValueError(f"its metadata does not list all of its {count} scenes; save them as OME-TIFF")
        self._path, self._lock = path, threading.Lock()
        self._places: list[tuple[int, dict[str, int]]] = []
        """Each page's scene, and its position along that scene's axes."""
        self.stacks = [self._stack(scene) for scene in range(len(self._image.scenes))]

    def __len__(self) -> int:
        return len(self._places)

    def read(self, number: int) -> Page:
        scene, position = self._places[number]
        with self._lock:
            self._image.set_scene(scene)
            # Not through dask, by which BioIO gives a colour CZI's first sample for all three.
            plane = self._image.get_image_data("YXS", **position)
        # Zeiss stores blue first.
        return Page(plane[..., 2::-1] if self._path.suffix.lower() == ".czi" else plane[..., :3])

    def _stack(self, scene: int) -> Stack:
        self._image.set_scene(scene)
        lengths = dict(self._image.dims.items())
        limits.check(str(self._path), lengths["Y"] * lengths["X"], limits.PIXELS, "pixels")
        axes = {axis: length for axis, length in lengths.items() if axis not in "YXS" and length > 1}
        first = len(self._places)
        self._places += [(scene, dict(zip(axes, at, strict=True))) for at in np.ndindex(*axes.values())]
        pages = np.arange(first, len(self._places)).reshape(tuple(axes.values())).tolist()
        _, height, width = self._image.physical_pixel_sizes
        size = (abs(float(width)), abs(float(height))) if width and height else None
        names = list(map(str, self._image.channel_names))
        return Stack(pages, "".join(axes), names, lengths.get("S", 1) > 1, 1, size, "µm" if size else "")


def _scenes_in_czi(path: Path) -> int:
    """By its pixels. BioIO goes by the metadata, and would give only the first scene of a file that lists none."""
    from aicspylibczi import CziFile

    return sum(len(range(*shape.get("S", (0, 1)))) for shape in CziFile(path).get_dims_shape())
