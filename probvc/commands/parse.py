"""`probvc parse RUN SOURCE --out DIR`."""

import json
from pathlib import Path
from typing import Any

import tyro

from probvc.commands.common import UNAMBIGUOUS, ReadingFlags, Split, at_least, open_run, picture_paths, save_picture
from probvc.errors import InputError

SCENES = "scenes.jsonl"


def parse(
    run: str,
    source: str,
    /,
    out: Path,
    split: Split | None = None,
    limit: int | None = None,
    refine: bool = False,
    device: str = "auto",
    reading: ReadingFlags = UNAMBIGUOUS,
) -> None:
    """Write each image's likeliest tree of objects and parts to scenes.jsonl, and draw it over the image.

    Args:
        run: A RICH run folder, or shipped weights such as rich-shapes2d.
        source: An image, a folder of images, a file of arrays, or a built-in set.
        out: The folder to write.
        split: Parse only this split.
        limit: Parse only the first so many images.
        refine: Improve each image's posterior by SVI first, which is much slower.
        device: cpu, cuda, or auto for CUDA where there is one.
    """
    at_least(1, limit=limit)
    from PIL import Image

    from probvc import data, inference
    from probvc.inference.batching import batches
    from probvc.inference.parsing import Pixels, records, trace_likeliest
    from probvc.plots.rich import overlay

    loaded, chosen = open_run(run, device, rich="parse")
    images = data.load(source, split, loaded.config.model.image_size, **reading.reading())
    if images.lies_in(out):
        raise InputError(f"{out} holds the images themselves; choose another --out")
    names = [images.name(index) for index in range(len(images))[:limit]]
    paths = picture_paths(names, out, SCENES)
    out.mkdir(parents=True, exist_ok=True)
    with (out / SCENES).open("w") as file:
        for batch in batches(len(names), "parsing"):
            x = images.images(batch).to(chosen)
            trace: Any = trace_likeliest(inference.refine(loaded.model, loaded.guide, x) if refine else loaded.guide, x)
            scenes = records(trace, [Pixels(*images.shape(index)) for index in batch])
            for row, (index, scene) in enumerate(zip(batch, scenes, strict=True)):
                file.write(json.dumps({"image": names[index], **scene}) + "\n")
                picture = Image.fromarray(images.pixels(index))
                save_picture(overlay(picture, trace.nodes["_RETURN"]["value"], row), paths[index])
    print(f"Parsed {len(names)} image{'s' * (len(names) != 1)}: {out / SCENES}, with an overlay for each beside it.")


def main(args: list[str]) -> None:
    tyro.cli(parse, args=args, prog="probvc parse", config=(tyro.conf.FlagCreatePairsOff,))
