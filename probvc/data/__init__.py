"""Images for training and evaluation: built-in sets by name, and files by path."""

import os
from pathlib import Path

from probvc.config import Reading
from probvc.data.digits import Digits
from probvc.data.files import open_path
from probvc.data.room import Room
from probvc.data.shapes2d import Shapes2D
from probvc.data.source import SPLITS, Source
from probvc.errors import InputError

__all__ = ["Source", "load"]

BUILT_IN = {"shapes2d": Shapes2D, "digits": Digits, "room": Room}


def load(
    source: str | os.PathLike[str],
    split: str | None = None,
    size: int | None = None,
    *,
    key: str | None = None,
    layout: str | None = None,
    range: tuple[float, float] | None = None,
) -> Source:
    """Open a source of images.

    Args:
        source: A built-in set (`shapes2d`, `digits`, `room`), an image, a folder, or a file of arrays.
        split: `train`, `validation` or `test`; None for all of the images.
        size: The side of the square that images are padded and resized to; None keeps their own size.
        key: The name of the array of images, in a file that holds several.
        layout: Its axes, such as `NCHW`, where its shape leaves them in doubt.
        range: Its values for black and white, where its contents leave them in doubt.

    Example:
        >>> load("shapes2d", split="test").images(range(8)).shape
        torch.Size([8, 3, 128, 128])
    """
    split = "validation" if split == "val" else split
    if split is not None and split not in SPLITS:
        raise InputError(f"there is no split named {split!r}; choose from {', '.join(SPLITS)}")
    if size is not None and size < 1:
        raise InputError(f"size must be at least 1, not {size}")
    if isinstance(source, str) and is_built_in(source):
        name, _, idx = source.partition(":")
        return Digits(split, size, Path(idx).expanduser()) if idx else BUILT_IN[name](split, size)
    path = Path(source).expanduser()
    if not os.fspath(source) or not path.exists():
        raise InputError(
            f"{os.fspath(source)!r} is neither a file, a folder nor a built-in set ({', '.join(BUILT_IN)})"
        )
    return open_path(path, split, size, Reading(key=key, layout=layout, range=range))


def is_built_in(source: str) -> bool:
    return source in BUILT_IN or source.startswith("digits:")


def absolute(source: str) -> str:
    """The same source, named so that it can be found from any working directory."""
    if source in BUILT_IN or not source:
        return source
    prefix = "digits:" if is_built_in(source) else ""
    return prefix + os.path.abspath(os.path.expanduser(source.removeprefix(prefix)))
