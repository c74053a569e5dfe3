"""`probvc data info SOURCE` and `probvc data export SOURCE --out DIR`."""

import json as json_format
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import tyro
from PIL import Image
from tqdm import tqdm

from probvc import data
from probvc.commands.common import Split, at_least, picture_paths, print_table, save_picture
from probvc.data.folder import LABELS
from probvc.errors import InputError


def info(source: str, /, split: Split | None = None, json: bool = False) -> None:
    """Say what was understood of a source. With mixed sizes, the height and width are the commonest.

    Args:
        source: An image, a folder of images, or a built-in set.
        split: Describe only this split.
        json: Print one JSON object.
    """
    images = data.load(source, split)
    sizes = Counter(images.shape(index) for index in range(len(images)))
    (height, width), _ = sizes.most_common(1)[0]
    facts = {
        "count": len(images),
        "height": height,
        "width": width,
        "channels": 3,
        "sizes": len(sizes),
        "factors": None if images.factors is None else images.factors.shape[1],
        "labelled": any(images.objects(index) is not None for index in range(len(images))),
    }
    print(json_format.dumps(facts)) if json else print_table(facts)


def export(source: str, /, out: Path, split: Split | None = None, limit: int | None = None) -> None:
    """Write a source's images as PNGs, with their labels in labels.jsonl.

    Args:
        source: An image, a folder of images, or a built-in set.
        out: The folder to write.
        split: Export only this split.
        limit: Export only the first so many images.
    """
    at_least(1, limit=limit)
    images = data.load(source, split)
    indices = range(len(images))[:limit]
    if (out / LABELS).exists():
        raise InputError(f"{out / LABELS} exists and would be overwritten; choose another --out")
    lines = []
    paths = picture_paths([images.name(index) for index in indices], out, LABELS)
    for index, path in enumerate(tqdm(paths, "exporting", unit="image", delay=2, leave=False, mininterval=1)):
        save_picture(Image.fromarray(images.pixels(index)), path)
        if (objects := images.objects(index)) is not None:
            height, width = images.shape(index)
            scene = {"image": path.relative_to(out).as_posix(), "width": width, "height": height, "objects": objects}
            lines.append(json_format.dumps(scene) + "\n")
    if lines:
        (out / LABELS).write_text("".join(lines))
    print(f"Wrote {len(paths)} image{'s' * (len(paths) != 1)} to {out}" + (f", with {LABELS}." if lines else "."))


def main(args: list[str]) -> None:
    commands: dict[str, Callable[..., None]] = {"info": info, "export": export}
    tyro.extras.subcommand_cli_from_dict(
        commands, args=args, prog="probvc data", config=(tyro.conf.FlagCreatePairsOff,)
    )
