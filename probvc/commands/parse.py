"""`probvc parse RUN SOURCE --out DIR`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from probvc import outputs
from probvc.commands.common import UNAMBIGUOUS, ReadingFlags, Split, at_least, having, open_images, open_run
from probvc.config.registry import row_of
from probvc.data.notes import counted
from probvc.data.source import unletterbox_labels

if TYPE_CHECKING:
    from torch import Tensor

Parses = Iterator[tuple[dict[str, Any], Image.Image, dict[str, "Tensor"]]]
"""Each image's line of scenes.jsonl, its overlay, and any masks that were asked for, at the model's size."""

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
    overwrite: bool = False,
) -> None:
    """Write each image's likeliest tree of objects and parts to scenes.jsonl, and draw it over the image.

    Args:
        run: A run of RICH or of VCT with masks, or shipped weights such as rich-shapes2d.
        source: An image, a folder of images, a file of arrays, or a built-in set.
        out: The folder to write.
        split: Parse only this split.
        limit: Parse only the first so many images.
        refine: Improve each image's posterior by SVI first, which is much slower.
        device: cpu, cuda, or auto for CUDA where there is one.
        masks: Also write which object and which part shows in each pixel, as PNGs of their numbers.
        overwrite: Replace files that probvc did not write.
    """
    at_least(1, limit=limit)
    from probvc.plots.grids import label_picture

    loaded = open_run(run, device)
    parser = having(row_of(loaded.config).parse, "parse needs a rich run", run, loaded.config)
    images = open_images(source, split, loaded.config, reading, out)
    names = [images.name(index) for index in range(len(images))[:limit]]
    pictures, padded = outputs.picture_names(names), loaded.config.model.input_size is not None
    with outputs.writing(out, "parse", overwrite) as output, output.path(SCENES).open("w") as file:
        output.claim([SCENES, *pictures])
        for index, (scene, picture, labels) in enumerate(parser(loaded.guide, images, len(names), refine, masks)):
            if not index:  # the model has now said which masks it has
                output.claim(f"{MASKS}/{level}/{name}" for level in labels for name in pictures)
            file.write(json.dumps({"image": names[index], **scene}) + "\n")
            output.save(picture, pictures[index])
            for level in labels:
                own = labels[level].cpu().numpy()
                picture = label_picture(unletterbox_labels(own, *images.shape(index)) if padded else own)
                output.save(picture, f"{MASKS}/{level}/{pictures[index]}")
    beside = f"an overlay for each beside it{f', and masks in {out / MASKS}' * masks}"
    print(f"Parsed {counted(len(names), 'image')}: {out / SCENES}, with {beside}.")
