"""`probvc sample RUN --out FILE.png`."""

import math
from pathlib import Path

from probvc import outputs
from probvc.commands import inputs
from probvc.commands.common import at_least, guide_of, open_run
from probvc.errors import InputError

_COLUMNS, _MOST = 8, 10_000


def sample(
    run: str,
    /,
    out: Path,
    count: int = 32,
    objects: bool = False,
    seed: int = 0,
    device: str = "auto",
    text: str | None = None,
    overwrite: bool = False,
) -> None:
    """Draw new scenes from a run's learned priors.

    Args:
        run: A run folder, or shipped weights such as rich-shapes2d.
        out: The picture to write.
        count: How many to draw.
        objects: Draw single objects instead of scenes (RICH only).
        seed: Seeds the draws.
        device: cpu, cuda, or auto for CUDA where there is one.
        text: Draw scenes that fit this prompt (VCT with a CLIP-style encoder only).
        overwrite: Replace what is in --out, even a result of another run, or a file of yours.
    """
    at_least(1, count=count)
    from probvc import memory
    from probvc.guides import RICHGuide
    from probvc.inference import draw_text, generate, generate_objects
    from probvc.plots import image_grid

    loaded = open_run(run, device, seed)
    rich = guide_of(loaded, RICHGuide, "sample --objects needs a rich run", run).model if objects else None
    memory.require(count * 8 * math.prod(loaded.config.model.usual_shape), f"--count {count}")  # with their grid
    if count > _MOST:
        raise InputError(f"--count must be at most {_MOST:,}, since they go into one picture, not {count:,}")
    lengths = (min(_COLUMNS, count - done) for done in range(0, count, _COLUMNS))
    rows = (generate(loaded.model, n) if rich is None else generate_objects(rich, n).image for n in lengths)
    with outputs.writing_file(out, "sample", overwrite, inputs.of_run(run)) as output:
        output.claim([out.name])
        drawn = rows if text is None else draw_text(loaded.guide, text, count).split(_COLUMNS)
        output.save(image_grid(drawn), out.name)
    print(f"Wrote {out}")
