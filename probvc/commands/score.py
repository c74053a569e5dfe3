"""`probvc score RUN SOURCE --out DIR`."""

import json
import sys
from pathlib import Path
from typing import Any

import tyro

from probvc import outputs
from probvc.commands.common import UNAMBIGUOUS, ReadingFlags, Split, at_least, open_images, open_run

SCORES, PICTURE = "scores.jsonl", "most_surprising.png"
_SHOWN = 16


def score(
    run: str,
    source: str,
    /,
    out: Path,
    split: Split | None = None,
    limit: int | None = None,
    device: str = "auto",
    reading: ReadingFlags = UNAMBIGUOUS,
    overwrite: bool = False,
) -> None:
    """Write how surprising each image is, and the part that is most to blame, to scores.jsonl.

    Args:
        run: A RICH run folder, or shipped weights such as rich-shapes2d.
        source: An image, a folder of images, a file of arrays, or a built-in set.
        out: The folder to write.
        split: Score only this split.
        limit: Score only the first so many images.
        device: cpu, cuda, or auto for CUDA where there is one.
        overwrite: Replace files that probvc did not write.
    """
    at_least(1, limit=limit)
    import torch
    from PIL import Image

    from probvc.inference.batching import batches
    from probvc.inference.rich.matching.diagnosis import crowding_warnings
    from probvc.inference.rich.matching.surprise import Designs, surprise_of
    from probvc.inference.rich.matching.trees import Pixels
    from probvc.plots.rich.matching import blame_grid

    loaded, chosen = open_run(run, device, rich="score")
    Designs.of(loaded.model)  # refuses a model without objects of parts, before any image is read
    images = open_images(source, split, loaded, reading, out)
    lines: list[dict[str, Any]] = []
    crowded = []
    with outputs.writing(out, "score", overwrite) as output:
        output.claim([SCORES, PICTURE])
        for batch in batches(len(range(len(images))[:limit]), "scoring"):
            with torch.no_grad():
                evidence = loaded.guide.read(images.images(batch, chosen))
            scores = surprise_of(loaded.guide, evidence, [Pixels(*images.shape(index)) for index in batch])
            crowded.append(evidence.crowded)
            lines += [{"image": images.name(index), **each} for index, each in zip(batch, scores, strict=True)]
        output.path(SCORES).write_text("".join(json.dumps(line) + "\n" for line in lines))
        worst = sorted(range(len(lines)), key=lambda index: -lines[index]["surprise"])[:_SHOWN]
        output.save(blame_grid((Image.fromarray(images.pixels(index)), lines[index]) for index in worst), PICTURE)
    for warning in crowding_warnings(loaded.guide, torch.cat(crowded)):
        print(f"probvc: {warning}", file=sys.stderr)
    print(f"Scored {len(lines)} image{'s' * (len(lines) != 1)}: {out / SCORES}. The most surprising: {out / PICTURE}")


def main(args: list[str]) -> None:
    tyro.cli(score, args=args, prog="probvc score", config=(tyro.conf.FlagCreatePairsOff,))
