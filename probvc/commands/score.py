"""`probvc score RUN SOURCE --out DIR`."""

import json
import sys
from pathlib import Path
from typing import Any

from probvc import outputs
from probvc.commands.common import UNAMBIGUOUS, ReadingFlags, Split, at_least, guide_of, open_images, open_run
from probvc.data.notes import counted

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

    from probvc.guides import RICHGuide
    from probvc.inference.batching import batches
    from probvc.inference.rich.matching.diagnosis import crowding_warnings
    from probvc.inference.rich.matching.surprise import Designs, surprise_of
    from probvc.inference.rich.matching.trees import Pixels
    from probvc.plots.rich.matching import blame_grid

    guide = guide_of(loaded := open_run(run, device), RICHGuide, "score needs a rich run", run)
    Designs.of(guide.model)  # refuses a model without objects of parts, before any image is read
    images = open_images(source, split, loaded.config, reading, out)
    lines: list[dict[str, Any]] = []
    crowded: list[Any] = []
    with outputs.writing(out, "score", overwrite) as output:
        output.claim([SCORES, PICTURE])
        for batch in batches(len(range(len(images))[:limit]), "scoring"):
            with torch.no_grad():
                evidence = guide.read(images.images(batch, loaded.device))
            scores = surprise_of(guide, evidence, [Pixels(*images.shape(index)) for index in batch])
            crowded.append(evidence.crowded)
            lines += [{"image": images.name(index), **each} for index, each in zip(batch, scores, strict=True)]
        output.path(SCORES).write_text("".join(json.dumps(line) + "\n" for line in lines))
        worst = sorted(range(len(lines)), key=lambda index: -lines[index]["surprise"])[:_SHOWN]
        output.save(blame_grid((Image.fromarray(images.pixels(index)), lines[index]) for index in worst), PICTURE)
    for warning in crowding_warnings(guide, torch.cat(crowded)):
        print(f"probvc: {warning}", file=sys.stderr)
    print(f"Scored {counted(len(lines), 'image')}: {out / SCORES}. The most surprising: {out / PICTURE}")
