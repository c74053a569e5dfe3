"""`probvc score RUN SOURCE --out DIR`."""

import json
import math
import sys
from pathlib import Path
from typing import Any

from probvc import outputs
from probvc.commands import inputs
from probvc.commands.common import (
    UNAMBIGUOUS,
    ReadingFlags,
    Split,
    at_least,
    guide_of,
    open_images,
    open_run,
    print_table,
)
from probvc.data.notes import counted, examples
from probvc.errors import InputError

SCORES, PICTURE = "scores.jsonl", "most_surprising.png"
_SHOWN = 16
_USUAL_ALARMS = 0.05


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
    sound: str | None = None,
    false_alarms: float = _USUAL_ALARMS,
) -> None:
    """Write how surprising each image is, and what is most to blame, to scores.jsonl.

    Args:
        run: A RICH run folder, or shipped weights such as rich-shapes2d.
        source: An image, a folder of images, a file of arrays, or a built-in set.
        out: The folder to write.
        split: Score only this split.
        limit: Score only the first so many images.
        device: cpu, cuda, or auto for CUDA where there is one.
        overwrite: Replace what is in --out, even a result of another run or of other images, or a file of yours.
        sound: Images that are known to be sound, best ones that the run was not trained on. They set a threshold, and
            images above it are flagged.
        false_alarms: The share of sound images that may be flagged.
    """
    at_least(1, limit=limit)
    if not 0 < false_alarms < 1:
        raise InputError(f"--false-alarms is a share, so it must lie between 0 and 1, not {false_alarms:g}")
    if sound is None and false_alarms != _USUAL_ALARMS:
        raise InputError("--false-alarms needs --sound")
    from PIL import Image

    from probvc.guides import RICHGuide
    from probvc.inference.rich.scoring import surprises, threshold_from
    from probvc.inference.rich.square.surprise import Designs
    from probvc.plots.rich.square import blame_grid

    guide = guide_of(loaded := open_run(run, device), RICHGuide, "score needs a rich run", run)
    if not guide.model.config.tiled:
        Designs.of(guide.model)  # refuses a model without objects of parts, before any image is read
    images = open_images(source, split, loaded.config, reading, out)
    known = None if sound is None else open_images(sound, None, loaded.config, reading, out)
    made_from = inputs.of_run(run) | inputs.of_images(images, limit)
    if known is not None:
        made_from |= inputs.of_images(known)
    with outputs.writing(out, "score", overwrite, made_from) as output:
        output.claim([SCORES, PICTURE])
        scores = surprises(guide, images, len(range(len(images))[:limit]))
        lines: list[dict[str, Any]] = [{"image": images.name(index), **each} for index, each in enumerate(scores)]
        if known is not None:
            usual = [each["surprise"] for each in surprises(guide, known, len(known))]
            threshold, chance = threshold_from(usual, false_alarms)
            lines = [line | {"threshold": threshold, "flagged": line["surprise"] > threshold} for line in lines]
        output.path(SCORES).write_text("".join(json.dumps(line) + "\n" for line in lines))
        worst = sorted(range(len(lines)), key=lambda index: -lines[index]["surprise"])[:_SHOWN]
        output.save(blame_grid((Image.fromarray(images.pixels(index)), lines[index]) for index in worst), PICTURE)
    print(f"Scored {counted(len(lines), 'image')}: {out / SCORES}. The most surprising: {out / PICTURE}")
    if known is not None:
        flagged = [line["image"] for line in lines if line["flagged"]]
        print_table({"threshold": f"{threshold:g} nats, from {counted(len(usual), 'sound image')}"})
        print_table({"false alarms": f"{chance:.1%} of sound images are expected to pass it"})
        print_table({"flagged": f"{len(flagged)}: {examples(flagged)}" if flagged else 0})
        if chance > false_alarms + 1e-9:
            least = math.ceil(1 / false_alarms) - 1
            print(f"probvc: for {false_alarms:.1%} of false alarms, --sound needs {least} images", file=sys.stderr)
