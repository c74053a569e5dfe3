"""`probvc data info SOURCE` and `probvc data export SOURCE --out DIR`."""

import json as json_format
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tyro
from PIL import Image

from probvc import data, outputs
from probvc.commands import inputs
from probvc.commands.common import UNAMBIGUOUS, ReadingFlags, Split, at_least, print_table
from probvc.data.labels import FACTORS, MASKS, SCENES
from probvc.data.labels.tables import write_factors
from probvc.data.notes import counted, examples
from probvc.data.source import progress
from probvc.errors import InputError


def info(
    source: str,
    /,
    split: Split | None = None,
    json: bool = False,
    reading: ReadingFlags = UNAMBIGUOUS,
    labels: Path | None = None,
) -> None:
    """Say what was understood of a source, and what was left out.

    With mixed sizes, the height and width are the commonest.

    Args:
        source: An image, a folder of images, a file of arrays, or a built-in set.
        split: Describe only this split.
        json: Print one JSON object.
        labels: Describe these labels too: the export of COCO, labelme, Label Studio, QuPath, CVAT, Pascal VOC or YOLO,
            ImageJ's ROIs, a CSV of points or boxes, scenes.jsonl, or label images.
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
    marked = None if labels is None else data.read_labels(labels, images)
    if marked is not None:
        facts["labelled"] = True
    if json:
        facts |= {"understood": notes.understood, "left_out": notes.left_out}
        print(json_format.dumps(facts | ({"labels": _summary(marked, images)} if marked else {})))
        return
    print_table(facts)
    for heading, lines in ("understood", notes.understood), ("left out", notes.left_out):
        for line in lines:
            print_table({heading: line})
    if marked is not None:
        _print_summary(_summary(marked, images))


def _summary(labels: data.Labels, images: data.Source) -> dict[str, Any]:
    everything = [each for objects in labels.objects.values() for each in objects]
    objects = [each for each in everything if not each["crowd"]]
    return {
        "format": labels.format,
        "images": len(labels.objects),
        "empty": [images.name(index) for index, own in labels.objects.items() if not own],
        "unlabelled": [images.name(index) for index in range(len(images)) if index not in labels.objects],
        "unmatched": labels.unmatched,
        "objects": len(objects),
        "boxes": sum("box" in each for each in objects),
        "masks": sum("mask" in each for each in objects),
        "crowds": len(everything) - len(objects),
        "kinds": dict(Counter(each["kind"] for each in objects if each["kind"]).most_common()),
        "notes": labels.notes,
    }


def _print_summary(summary: dict[str, Any]) -> None:
    print("\nLabels:")
    for name, value in summary.items():
        if name == "notes":
            for line in value:
                print_table({"note": line})
        elif name == "kinds":
            print_table({name: ", ".join(f"{kind} ({count})" for kind, count in value.items()) or None})
        elif isinstance(value, list):
            print_table({name: f"{len(value)}: {examples(value)}" if value else 0})
        else:
            print_table({name: value})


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
    with outputs.writing(out, "export", overwrite, inputs.of_images(images, limit)) as output:
        written = _write_labels(images, names, output)
        for index, name in enumerate(progress("exporting", len(names), names)):
            output.save(Image.fromarray(images.pixels(index)), name)
    print(f"Wrote {counted(len(names), 'image')} to {out}" + (f", with {' and '.join(written)}." if written else "."))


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
    labelled = {SCENES: lines or None, FACTORS: factors, MASKS: masks}
    return [file for file, labels in labelled.items() if labels is not None]


def main(args: list[str]) -> None:
    commands: dict[str, Callable[..., None]] = {"info": info, "export": export}
    tyro.extras.subcommand_cli_from_dict(
        commands, args=args, prog="probvc data", config=(tyro.conf.FlagCreatePairsOff,)
    )
