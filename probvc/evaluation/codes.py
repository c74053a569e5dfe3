"""Score codes that are stored in a file, such as another method's."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from probvc import data, metrics
from probvc.config.base import Reading
from probvc.data.formats.containers import kind_of, open_arrays
from probvc.errors import InputError
from probvc.evaluation.factors import dci_scores, draw, factor_scores, protocol
from probvc.machine import seeded

_KEYS = "codes", "tokens"


def code_scores(
    file: Path, source: str | None, split: str | None, reading: Reading, limit: int | None, seed: int
) -> dict[str, Any]:
    """The scores that a run would get for these codes, but for those that need its decoder."""
    if source is None:
        raise InputError(f"{file} is a file, not a run. To score it as codes, name their images with --data")
    codes, names = _read(file)
    images = data.load(source, split, **reading.reading())
    if images.factors is None:
        raise InputError(f"{source} has no factors to score {file} against")
    rows = np.arange(len(codes))
    if names is not None:
        rows = _rows_named(names, images, file, source, split)
        order = np.flatnonzero(rows >= 0)[rows[rows >= 0].argsort()]
        codes, rows = codes[order], rows[order]
    elif len(codes) != len(images):
        raise InputError(
            f"{file} has {len(codes)} rows, but {f'the {split} split of ' * bool(split)}{source} has {len(images)} "
            "images. Give a row for each image, in order, or say which they are in an array `names`"
        )
    with seeded(torch.device("cpu"), seed):
        indices, seed = draw(len(rows), limit or len(rows))
    codes, factors = metrics.principal_components(codes[indices]), images.factors[rows[indices]]
    drawn_from = protocol(split) if len(rows) == len(images) else f"{len(rows)} named images"
    scores = {"images": len(indices), "codes": codes.shape[1], "protocol": drawn_from}
    return scores | factor_scores(codes, factors, seed) | dci_scores(codes, factors, seed)


def _read(file: Path) -> tuple[NDArray[Any], list[str] | None]:
    """Tokens [images, tokens, width], and any names of their images."""
    if (kind := kind_of(file)) not in ("npy", "npz", "hdf5"):
        raise InputError(f"{file} is neither a run folder nor a .npz, .npy or HDF5 file of codes")
    with ExitStack() as closing:
        arrays = open_arrays(file, kind, closing)
        keys = [key for key in _KEYS if key in arrays] or [key for key in arrays if len(arrays[key].shape) > 1]
        if len(keys) != 1 or len(arrays[keys[0]].shape) not in (2, 3) or 0 in arrays[keys[0]].shape:
            listed = ", ".join(f"{key} {list(array.shape)}" for key, array in arrays.items()) or "no arrays"
            raise InputError(
                f"{file} must hold either `codes` [images, codes] or `tokens` [images, tokens, width], not {listed}"
            )
        codes = arrays[keys[0]].whole()
        names = arrays["names"].whole() if "names" in arrays and arrays["names"].shape else None
    if codes.dtype.kind not in "biuf" or not np.isfinite(codes).all():
        raise InputError(f"the codes in {file} must be finite numbers")
    if names is not None and names.shape != codes.shape[:1]:
        raise InputError(f"{file} has {len(codes)} rows of codes, but names of shape {list(names.shape)}")
    if names is not None and names.dtype.kind == "S":
        names = np.char.decode(names, errors="surrogateescape")
    return np.atleast_3d(codes), None if names is None else list(map(str, names))


def _rows_named(names: list[str], images: data.Source, file: Path, source: str, split: str | None) -> NDArray[np.intp]:
    """Each name's place among the images, or -1 if it lies outside `split`."""
    if (commonest := Counter(names).most_common(1)[0])[1] > 1:
        raise InputError(f"{file} names {commonest[0]!r} more than once")
    places = {images.name(index): index for index in range(len(images))}
    rows = np.array([places.get(name, -1) for name in names])
    if (rows < 0).all() if split else (rows < 0).any():
        where = f"the {split} split of {source}" if split else source
        raise InputError(f"{file} names {names[rows.argmin()]!r}, but {where} has images such as {images.name(0)!r}")
    return rows
