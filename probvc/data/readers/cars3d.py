"""Cars3D (Reed et al., 2015) as it is published: a MATLAB file for each car, and `list.txt`."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from probvc.data import cache
from probvc.data.formats.containers import reading
from probvc.data.source import Pixels, progress
from probvc.errors import InputError

_STORED, _SIDE = (128, 128, 3, 24, 4), 64
_FACTORS = ["elevation", "azimuth", "car"]


def is_cars3d(folder: Path) -> bool:
    return (folder / "list.txt").is_file() and any(folder.glob("*.mat"))


def convert_cars3d(folder: Path) -> cache.Converted:
    """The cars in the order of `list.txt`, at 64 x 64 as in the disentanglement literature."""
    with reading(folder / "list.txt"):
        names = (folder / "list.txt").read_text("utf-8-sig").split()
    files = [folder / f"{Path(name).name.removesuffix('.mat')}.mat" for name in names]
    if missing := next((file for file in files if not file.is_file()), None if files else "any car"):
        raise InputError(f"{folder / 'list.txt'} does not lead to {missing}")
    views = np.argwhere(np.ones(_STORED[:2:-1]))

    def conversion(writer: cache.Writer) -> dict[str, Any]:
        with progress("converting", len(files) * len(views)) as bar:
            for car, file in enumerate(files):
                stored = _read(file)
                pictures = (Image.fromarray(stored[..., azimuth, elevation]) for elevation, azimuth in views)
                reduced = [np.asarray(each.resize((_SIDE, _SIDE), Image.Resampling.LANCZOS)) for each in pictures]
                writer.append("images", np.stack(reduced))
                writer.append("factors", np.column_stack([views, np.full(len(views), car)]))
                bar.update(len(views))
        return {"factor_names": _FACTORS}

    size = len(files) * math.prod((len(views), _SIDE, _SIDE, 3))
    return cache.convert(folder, [folder / "list.txt", *files], None, size, conversion)


def _read(file: Path) -> Pixels:
    from scipy.io import loadmat, matlab, whosmat

    with reading(file):
        try:
            if ("im", _STORED, "uint8") not in whosmat(file):
                raise ValueError(f"it holds no array of bytes called 'im', of shape {_STORED}")
            return loadmat(file, variable_names=["im"])["im"]
        except matlab.MatReadError as error:
            raise ValueError(error) from error
