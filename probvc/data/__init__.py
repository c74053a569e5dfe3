"""Images for training and evaluation: built-in sets by name, and files by path.

`formats` decodes files, `labels` reads what is said of images, `readers` makes a `Source` of a path, and `synthetic`
draws the built-in sets.
"""

import dataclasses
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from probvc.config.base import CONVENTIONS, Projection, Reading, TrainingConfig
from probvc.config.custom import CustomConfig
from probvc.data.labels.annotations import Labels, read_labels
from probvc.data.readers.held import Held, Resized
from probvc.data.readers.options import Options
from probvc.data.readers.paths import open_path
from probvc.data.source import Source
from probvc.data.splits import SPLITS
from probvc.data.synthetic.digits import Digits
from probvc.data.synthetic.gaps import Gaps
from probvc.data.synthetic.generated import OBJECT_COUNTS
from probvc.data.synthetic.objects_room import ObjectsRoom
from probvc.data.synthetic.room import Room
from probvc.data.synthetic.shapes2d import Shapes2D
from probvc.data.synthetic.shapes3d import Shapes3D
from probvc.data.synthetic.tetris import Tetris
from probvc.errors import InputError, finite_numbers, need, whole_number

__all__ = ["Labels", "Source", "load", "read_labels"]

Config = TypeVar("Config", bound=TrainingConfig)

BUILT_IN: dict[str, Callable[..., Source]] = {
    "shapes2d": Shapes2D,
    "gaps": Gaps,
    "digits": Digits,
    "shapes3d": Shapes3D,
    "room": Room,
    "tetris": Tetris,
    "objects-room": ObjectsRoom,
}
_HELD = " in memory"
_WITH_OPTIONS = re.compile(r"(?:shapes2d|gaps|shapes3d)@[\d,]*|digits(?:@[\d,]*)?(?::.*)?", re.DOTALL)


def load(
    source: str | os.PathLike[str],
    split: str | None = None,
    size: int | None = None,
    *,
    key: str | None = None,
    layout: str | None = None,
    range: tuple[float, float] | None = None,
    channel: str | int | None = None,
    z: Projection | None = None,
    conventions: int = CONVENTIONS,
) -> Source:
    """Open a source of images.

    Args:
        source: A built-in set (`shapes2d`, `digits`, `shapes3d`, `room`, `tetris`, `objects-room`), an image, a
            folder, or a file of arrays. `shapes2d@1,3` has scenes of one and three objects only.
        split: `train`, `validation` or `test`; None for all of the images.
        size: The side of the square that images are padded and resized to; None keeps their own size.
        key: The name of the array of images, in a file that holds several.
        layout: Its axes, such as `NCHW`, where its shape leaves them in doubt.
        range: The values for black and white. By default each image of over 8 bits is scaled by itself.
        channel: The channel to take from files that have several: its name, its number from 1, or a colour.
        z: What a z-stack becomes: the `max` or the `mean` of its slices, or an image for `each`.
        conventions: 1 or 2 reads files as an earlier release did, for the runs that it trained.

    Returns:
        A `Source`, whose images are read as they are asked for.

    Example:
        >>> load("shapes2d", split="test").images(range(8)).shape
        torch.Size([8, 3, 128, 128])
    """
    if range is not None:
        black, white = finite_numbers(range, 2, "range must be two finite numbers")
        range = black, white
    chosen = None if channel is None else str(channel)
    options = Options(key=key, layout=layout, range=range, channel=chosen, z=z, conventions=conventions)
    return _open(source, split, size, options)


def load_for(
    config: TrainingConfig, source: str | os.PathLike[str], split: str | None = None, flags: Reading | None = None
) -> Source:
    """A source for a trained run: its own data as it read them, and other images at its size, by its choices."""
    given = {name: value for name, value in (flags or Reading()).reading().items() if value is not None}
    own = absolute(os.fspath(source)) == absolute(config.data)
    settings = config.reading() if own else {"run_range": config.range, "channel": config.channel, "z": config.z}
    return _open(source, split, config.model.input_size, Options(**settings | given))


def usual_split(data: Any) -> str | None:
    """The test split of a run's own data (None) or of a built-in set, and all of any other data."""
    return "test" if data is None or (isinstance(data, str | os.PathLike) and is_built_in(os.fspath(data))) else None


def held_out(config: TrainingConfig, data: Any, split: str | None, reading: Reading) -> Source:
    """The images to score a run on: `split`, or else `usual_split`."""
    if data is None or isinstance(data, str | os.PathLike):
        split = split or usual_split(data)
        own = config.data
        if data is None and not (is_held(own) or is_at_hand(own)):
            raise InputError(f"this run's own images, {own}, are not on this machine; name some with --data")
        return load_for(config, data or config.data, split, reading)
    if split is not None:
        raise InputError("split chooses among the images of a path or a name; pass only those to be scored")
    size = config.model.input_size or (
        data.size if isinstance(data, Source) and isinstance(config.model, CustomConfig) else None
    )
    return held(data, size, reading, config.range if is_held(config.data) else None)


def load_to_train(config: Config, start: TrainingConfig | None) -> tuple[Config, Source]:
    """A run's training images, and its settings with their range. `start` is the run whose weights it begins with."""
    if start and absolute(config.data) != absolute(start.data) and config.range == start.range:
        config = dataclasses.replace(config, range=None)  # it may not suit these images
    images = _open(config.data, "train", _training_size(config), Options(**config.reading()))
    if config.conventions > 1 and config.range is None and (span := images.value_range):
        config = dataclasses.replace(config, range=(float(span[0]), float(span[1])))
    return config, images


def take_to_train(config: Config, data: Any, start: TrainingConfig | None) -> tuple[Config, Source]:
    """`load_to_train` for whatever `fit` takes. Images that have no path are named by their count and checksum."""
    if isinstance(data, str | os.PathLike):
        return load_to_train(dataclasses.replace(config, data=absolute(os.fspath(data))), start)
    if start and not is_held(start.data):  # how some files were read says nothing of these images
        span = None if config.range == start.range else config.range
        config = dataclasses.replace(config, key=None, layout=None, range=span, channel=None, z=None)
    images = held(data, _training_size(config), config)
    return dataclasses.replace(config, data=f"{len(images)} images ({images.checksum():08x}){_HELD}"), images


def held(data: Any, size: int | None, reading: Reading, run_range: tuple[float, float] | None = None) -> Source:
    """All of a source, a tensor, an array or a `Dataset`, at `size`."""
    if reading.key or reading.layout or reading.channel or reading.z or (reading.range and isinstance(data, Source)):
        raise InputError(
            "key, layout, channel and z are for reading files, and a Source has its range from probvc.data.load"
        )
    if not isinstance(data, Source):
        return Held(data, size, reading.range or run_range)
    return data if data.size == size else Resized(data, size)


def is_held(source: str) -> bool:
    """Whether a run's `data` names images that were passed in Python."""
    return re.fullmatch(rf"\d+ images \(\w+\){_HELD}", source) is not None


def is_at_hand(source: str) -> bool:
    """Whether a run's `data` can be opened on this machine."""
    return is_built_in(source) or Path(source).expanduser().exists()


def _training_size(config: TrainingConfig) -> int | None:
    return config.model.size if isinstance(config.model, CustomConfig) else config.model.image_size


def _open(source: str | os.PathLike[str], split: str | None, size: int | None, options: Options) -> Source:
    need(source, str | os.PathLike, "the source must be a path or the name of a built-in set")
    split = "validation" if split == "val" else split
    if split is not None and split not in SPLITS:
        raise InputError(f"there is no split named {split!r}; choose from {', '.join(SPLITS)}")
    size = None if size is None else whole_number(size, "size")
    if isinstance(source, str) and is_built_in(source):
        return _built_in(source, split, size)
    if is_held(os.fspath(source)):
        raise InputError(f"this run was trained on {source}, which it does not store; name the data to use")
    path = Path(source).expanduser()
    if not os.fspath(source) or not path.exists():
        listed = ", ".join(BUILT_IN)
        raise InputError(f"{os.fspath(source)!r} is neither a file, a folder nor a built-in set ({listed})")
    return open_path(path, split, size, options)


def is_built_in(source: str) -> bool:
    return source in BUILT_IN or _WITH_OPTIONS.fullmatch(source) is not None


def absolute(source: str) -> str:
    """The same source, named so that it can be found from any working directory."""
    if is_held(source):
        return source
    name, colon, path = source.partition(":") if is_built_in(source) else ("", "", source)
    return name + colon + (path and os.path.abspath(os.path.expanduser(path)))


def _built_in(source: str, split: str | None, size: int | None) -> Source:
    head, _, idx = source.partition(":")
    name, limited, listed = head.partition("@")
    options: dict[str, object] = {"idx": Path(idx).expanduser()} if idx else {}
    if limited:
        if not set(counts := listed.split(",")) <= set(map(str, OBJECT_COUNTS)):
            raise InputError(f"{head} must list numbers of objects from 1 to 4, as in {name}@1,3")
        options["counts"] = sorted(set(map(int, counts)))
    return BUILT_IN[name](split, size, **options)
