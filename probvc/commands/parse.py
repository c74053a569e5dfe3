"""`probvc parse RUN SOURCE --out DIR`."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tyro
from PIL import Image

from probvc import outputs
from probvc.commands.common import UNAMBIGUOUS, ReadingFlags, Split, at_least, open_images, open_run
from probvc.errors import InputError

if TYPE_CHECKING:
    import torch

    from probvc.data import Source
    from probvc.training.run import Run

    Parses = Iterator[tuple[dict[str, Any], Image.Image, dict[str, torch.Tensor]]]
    """Each image's line of scenes.jsonl, its overlay, and its masks at the size that the model takes."""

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
    from probvc.config.presets import model_name
    from probvc.data.source import unletterbox_labels
    from probvc.plots.rich.matching import label_picture

    loaded, chosen = open_run(run, device, rich="parse", unless="vct-masks")
    by_tokens = model_name(loaded.config) == "vct-masks"
    if by_tokens and refine:
        raise InputError(f"--refine needs a rich run, but {run} is a vct-masks run")
    images = open_images(source, split, loaded, reading, out)
    names = [images.name(index) for index in range(len(images))[:limit]]
    pictures = outputs.picture_names(names)
    levels = (["objects"] if by_tokens else ["objects", "parts"]) if masks else []
    padded = loaded.config.model.input_size is not None
    if by_tokens:
        parses = _tokens(loaded, images, len(names), chosen)
    elif padded:
        parses = _trees(loaded, images, len(names), chosen, refine, masks)
    else:
        parses = _whole_images(loaded, images, len(names), chosen, refine)
    with outputs.writing(out, "parse", overwrite) as output, output.path(SCENES).open("w") as file:
        output.claim([SCENES, *pictures, *(f"{MASKS}/{level}/{name}" for level in levels for name in pictures)])
        for index, (scene, picture, labels) in enumerate(parses):
            file.write(json.dumps({"image": names[index], **scene}) + "\n")
            output.save(picture, pictures[index])
            for level in levels:
                own = labels[level].cpu().numpy()
                picture = label_picture(unletterbox_labels(own, *images.shape(index)) if padded else own)
                output.save(picture, f"{MASKS}/{level}/{pictures[index]}")
    beside = f"an overlay for each beside it{f', and masks in {out / MASKS}' * masks}"
    print(f"Parsed {len(names)} image{'s' * (len(names) != 1)}: {out / SCENES}, with {beside}.")


def _trees(run: Run, images: Source, count: int, device: torch.device, refine: bool, masks: bool) -> Parses:
    import torch

    from probvc import inference
    from probvc.inference.batching import batches
    from probvc.inference.rich.matching.diagnosis import crowding_warnings
    from probvc.inference.rich.matching.trees import Pixels, masks_of, records
    from probvc.inference.rich.parsing import trace_evidence, tree_of
    from probvc.plots.rich.matching import overlay

    crowded: list[Any] = []
    for batch in batches(count, "parsing"):
        x = images.images(batch, device)
        guide = inference.refine(run.model, run.guide, x) if refine else run.guide
        with torch.no_grad():
            trace = trace_evidence(guide, evidence := guide.read(x))
        tree, scenes = tree_of(trace), records(tree_of(trace), trace, [Pixels(*images.shape(at)) for at in batch])
        labels = dict(zip(("objects", "parts"), masks_of(run.model, tree), strict=True)) if masks else {}
        crowded.append(evidence.crowded)
        for row, (index, scene) in enumerate(zip(batch, scenes, strict=True)):
            picture = overlay(Image.fromarray(images.pixels(index)), tree, row)
            yield scene, picture, {level: squares[row] for level, squares in labels.items()}
    for warning in crowding_warnings(run.guide, torch.cat(crowded)):
        print(f"probvc: {warning}", file=sys.stderr)


def _whole_images(run: Run, images: Source, count: int, device: torch.device, refine: bool) -> Parses:
    from probvc import inference
    from probvc.inference.batching import batches
    from probvc.inference.latents import trace_likeliest
    from probvc.inference.rich.parsing import outlines_of, presence_of
    from probvc.plots.grids import to_picture
    from probvc.plots.rich.learned import outlined

    found = 0
    for batch in batches(count, "parsing", size=1):
        x = images.images(batch, device)
        trace = trace_likeliest(inference.refine(run.model, run.guide, x) if refine else run.guide, x)
        outlines = outlines_of(run.guide, trace, x)
        (scene,), (labels,) = outlines.records(presence_of(trace), x), outlines.labels()
        found += len(scene["objects"])
        yield scene, outlined(to_picture(x[0]), labels), {"objects": labels, "parts": labels}
    if not found:
        size = run.config.model.object_size
        print(f"probvc: found nothing; this run looks for objects about {size:g} pixels wide", file=sys.stderr)


def _tokens(run: Run, images: Source, count: int, device: torch.device) -> Parses:
    from probvc.inference.batching import batches
    from probvc.inference.vct.segmentation import record, segment
    from probvc.plots.vct.masks import overlay

    for batch in batches(count, "parsing"):
        for index, labels in zip(batch, segment(run.guide, images.images(batch, device)).cpu(), strict=True):
            scene = record(labels, run.config.model.concepts, *images.shape(index))
            yield scene, overlay(images.pixels(index), labels, scene), {"objects": labels}


def main(args: list[str]) -> None:
    tyro.cli(parse, args=args, prog="probvc parse", config=(tyro.conf.FlagCreatePairsOff,))
