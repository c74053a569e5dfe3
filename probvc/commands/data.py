"""`probvc data info SOURCE` and `probvc data export SOURCE --out DIR`."""

import filecmp
import json as json_format
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tyro
from PIL import Image

from probvc import data, outputs
from probvc.commands.common import UNAMBIGUOUS, ReadingFlags, Split, at_least, print_table
from probvc.data.labels import FACTORS, MASKS, SCENES
from probvc.data.labels.tables import write_factors
from probvc.data.notes import counted
from probvc.data.source import progress
from probvc.errors import InputError


def info(source: str, /, split: Split | None = None, json: bool = False, reading: ReadingFlags = UNAMBIGUOUS) -> None:
    """Say what was understood of a source, and what was left out.

    With mixed sizes, the height and width are the commonest.

    Args:
        source: An image, a folder of images, a file of arrays, or a built-in set.
        split: Describe only this split.
        json: Print one JSON object.
    """
    images = data.load(source, split, **reading.reading())
    notes = images.describe()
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
        "range": images.value_range and list(images.value_range),
    }
    if json:
        print(json_format.dumps(facts | {"understood": notes.understood, "left_out": notes.left_out}))
        return
    print_table(facts)
    for heading, lines in ("understood", notes.understood), ("left out", notes.left_out):
        for line in lines:
            print_table({heading: line})


def export(
    source: str,
    /,
    out: Path,
    split: Split | None = None,
    limit: int | None = None,
    reading: ReadingFlags = UNAMBIGUOUS,
    overwrite: bool = False,
) -> None:
    """Write a source's images as PNGs, with their labels in labels.jsonl, factors.csv and masks.npz.

    Args:
        source: An image, a folder of images, a file of arrays, or a built-in set.
        out: The folder to write.
        split: Export only this split.
        limit: Export only the first so many images.
        overwrite: Replace files that probvc did not write, or an export of other images.
    """
    at_least(1, limit=limit)
    images = data.load(source, split, **reading.reading())
    if images.lies_in(out):
        raise InputError(f"{out} holds the images themselves; choose another --out")
    names = outputs.picture_names([images.name(index) for index in range(len(images))[:limit]])
    with outputs.writing(out, "export", overwrite) as output:
        written = _write_labels(images, names, output)
        for index, name in enumerate(progress("exporting", len(names), names)):
            output.save(Image.fromarray(images.pixels(index)), name)
        # People work on an export as their data, so only more or less of the same may take its place unasked.
        if output.earlier and not overwrite and not any(_same(out / name, output.path(name)) for name in names):
            raise InputError(f"{out} holds an export of other images; choose another --out, or pass --overwrite")
    print(f"Wrote {counted(len(names), 'image')} to {out}" + (f", with {' and '.join(written)}." if written else "."))


def _same(old: Path, new: Path) -> bool:
    return old.is_file() and filecmp.cmp(old, new, shallow=False)


def _write_labels(images: data.Source, names: list[str], output: outputs.Output) -> list[str]:
    """Write the labels of the first images, under their new `names`, and return the files' names."""
    lines = []
    for index, name in enumerate(names):
        if (objects := images.objects(index)) is not None:
            height, width = images.shape(index)
            lines.append(json_format.dumps({"image": name, "width": width, "height": height, "objects": objects}))
    if lines:
        output.path(SCENES).write_text("\n".join(lines) + "\n")
    if (factors := images.factors) is not None:
        write_factors(output.path(FACTORS), names, (factors[: len(names)], list(images.factor_names)))
    if (masks := images.masks) is not None:
        np.savez_compressed(output.path(MASKS), names=np.array(names), masks=masks[: len(names)])
    return [
        file for file, labels in ((SCENES, lines or None), (FACTORS, factors), (MASKS, masks)) if labels is not None
    ]


def main(args: list[str]) -> None:
    commands: dict[str, Callable[..., None]] = {"info": info, "export": export}
    tyro.extras.subcommand_cli_from_dict(
        commands, args=args, prog="probvc data", config=(tyro.conf.FlagCreatePairsOff,)
    )
