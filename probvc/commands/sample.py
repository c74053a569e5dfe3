"""`probvc sample RUN --out FILE.png`."""

from pathlib import Path

import tyro

from probvc import outputs
from probvc.commands.common import at_least, open_run

_COLUMNS = 8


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
        overwrite: Replace files that probvc did not write.
    """
    at_least(1, count=count)
    from probvc import memory
    from probvc.inference import draw_text, generate, generate_objects
    from probvc.inference.generation import pixels_of
    from probvc.plots import image_grid

    loaded, _ = open_run(run, device, seed, **({"rich": "sample --objects"} if objects else {}))
    memory.require(count * 8 * pixels_of(loaded.config.model), f"--count {count}")  # the pictures, and their grid
    lengths = (min(_COLUMNS, count - done) for done in range(0, count, _COLUMNS))
    rows = (generate_objects(loaded.model, n).image if objects else generate(loaded.model, n) for n in lengths)
    with outputs.writing_file(out, "sample", overwrite) as output:
        output.save(
            image_grid(rows if text is None else draw_text(loaded.guide, text, count).split(_COLUMNS)), out.name
        )
    print(f"Wrote {out}")


def main(args: list[str]) -> None:
    tyro.cli(sample, args=args, prog="probvc sample", config=(tyro.conf.FlagCreatePairsOff,))
