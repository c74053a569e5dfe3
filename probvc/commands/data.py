"""`probvc data info SOURCE` and `probvc data export SOURCE --out DIR`."""

import json as json_format
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tyro
from PIL import Image

from probvc import data
from probvc.commands.common import UNAMBIGUOUS, ReadingFlags, Split, at_least, picture_paths, print_table, save_picture
from probvc.data.folder import MASKS
from probvc.data.labels import FACTORS, SCENES, write_factors
from probvc.data.source import progress
from probvc.errors import InputError


def info(source: str, /, split: Split | None = None, json: bool = False, reading: ReadingFlags = UNAMBIGUOUS) -> None:
    """Say what was understood of a source. With mixed sizes, the height and width are the commonest.

    Args:
        source: An image, a folder of images, a file of arrays, or a built-in set.
        split: Describe only this split.
        json: Print one JSON object.
    """
    images = data.load(source, split, **reading.reading())
    sizes = Counter(images.shape(index) for index in range(len(images)))
    (height, width), _ = sizes.most_common(1)[0]
    facts = {
        "count": len(images),
        "height": height,
        "width": width,
        "channels": 3,
        "sizes": len(sizes),
        "factors": None if images.factors is None else images.factors.shape[1],
        "factor_names": list(images.factor_names),
        "masks": images.masks is not None,
        "labelled": any(images.objects(index) is not None for index in range(len(images))),
    }
    print(json_format.dumps(facts)) if json else print_table(facts)


def export(
    source: str, /, out: Path, split: Split | None = None, limit: int | None = None, reading: ReadingFlags = UNAMBIGUOUS
) -> None:
    """Write a source's images as PNGs, with their labels in labels.jsonl, factors.csv and masks.npz.

    Args:
        source: An image, a folder of images, a file of arrays, or a built-in set.
        out: The folder to write.
        split: Export only this split.
        limit: Export only the first so many images.
    """
    at_least(1, limit=limit)
    images = data.load(source, split, **reading.reading())
    indices = range(len(images))[:limit]
    if taken := next((out / name for name in (SCENES, FACTORS, MASKS) if (out / name).exists()), None):
        raise InputError(f"{taken} exists and would be overwritten; choose another --out")
    factors, masks, lines = images.factors, images.masks, []
    paths = picture_paths([images.name(index) for index in indices], out, out / SCENES)
    names = [path.relative_to(out).as_posix() for path in paths]
    for index, path in enumerate(progress("exporting", len(paths), paths)):
        save_picture(Image.fromarray(images.pixels(index)), path)
        if (objects := images.objects(index)) is not None:
            height, width = images.shape(index)
            scene = {"image": names[index], "width": width, "height": height, "objects": objects}
            lines.append(json_format.dumps(scene) + "\n")
    if lines:
        (out / SCENES).write_text("".join(lines))
    if factors is not None:
        write_factors(out / FACTORS, names, (factors[: len(names)], list(images.factor_names)))
    if masks is not None:
        np.savez_compressed(out / MASKS, names=np.array(names), masks=masks[: len(names)])
    written = " and ".join(name for name in (SCENES, FACTORS, MASKS) if (out / name).exists())
    print(f"Wrote {len(paths)} image{'s' * (len(paths) != 1)} to {out}" + (f", with {written}." if written else "."))


def main(args: list[str]) -> None:
    commands: dict[str, Callable[..., None]] = {"info": info, "export": export}
    tyro.extras.subcommand_cli_from_dict(
        commands, args=args, prog="probvc data", config=(tyro.conf.FlagCreatePairsOff,)
    )
