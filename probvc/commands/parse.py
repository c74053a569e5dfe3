"""`probvc parse RUN SOURCE --out DIR`."""

import json
import sys
from pathlib import Path
from typing import Any

import tyro

from probvc.commands.common import (
    UNAMBIGUOUS,
    ReadingFlags,
    Split,
    at_least,
    open_images,
    open_run,
    picture_paths,
    save_picture,
)

SCENES, MASKS = "scenes.jsonl", "masks"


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
    masks: bool = False,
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
        masks: Also write which object and which part shows in each pixel, as PNGs of their numbers.
    """
    at_least(1, limit=limit)
    import torch
    from PIL import Image

    from probvc import inference
    from probvc.data.source import unletterbox_labels
    from probvc.inference.batching import batches
    from probvc.inference.diagnosis import crowding, crowding_warnings
    from probvc.inference.parsing import Pixels, masks_of, records, trace_likeliest
    from probvc.plots.rich import label_picture, overlay

    loaded, chosen = open_run(run, device, rich="parse")
    images = open_images(source, split, loaded, reading, out)
    names = [images.name(index) for index in range(len(images))[:limit]]
    paths = picture_paths(names, out, SCENES)
    if masks:
        for level in ("objects", "parts"):
            picture_paths(names, out / MASKS / level, f"../../{SCENES}")
    out.mkdir(parents=True, exist_ok=True)
    crowded = []
    with (out / SCENES).open("w") as file:
        for batch in batches(len(names), "parsing"):
            x = images.images(batch, chosen)
            trace: Any = trace_likeliest(inference.refine(loaded.model, loaded.guide, x) if refine else loaded.guide, x)
            tree, scenes = trace.nodes["_RETURN"]["value"], records(trace, [Pixels(*images.shape(at)) for at in batch])
            labels = masks_of(loaded.model, tree)._asdict() if masks else {}
            crowded.append(crowding(loaded.guide, x))
            for row, (index, scene) in enumerate(zip(batch, scenes, strict=True)):
                file.write(json.dumps({"image": names[index], **scene}) + "\n")
                save_picture(overlay(Image.fromarray(images.pixels(index)), tree, row), paths[index])
                for level, squares in labels.items():
                    picture = label_picture(unletterbox_labels(squares[row].cpu().numpy(), *images.shape(index)))
                    save_picture(picture, out / MASKS / level / paths[index].relative_to(out))
    for warning in crowding_warnings(loaded.guide, torch.cat(crowded)):
        print(f"probvc: {warning}", file=sys.stderr)
    beside = f"an overlay for each beside it{f', and masks in {out / MASKS}' * masks}"
    print(f"Parsed {len(names)} image{'s' * (len(names) != 1)}: {out / SCENES}, with {beside}.")


def main(args: list[str]) -> None:
    tyro.cli(parse, args=args, prog="probvc parse", config=(tyro.conf.FlagCreatePairsOff,))
