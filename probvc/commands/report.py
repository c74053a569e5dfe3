"""`probvc report RUN --out FILE.html`."""

from pathlib import Path

import tyro

from probvc.commands.common import UNAMBIGUOUS, ReadingFlags, Split, at_least, held_out, open_run
from probvc.config.presets import model_name
from probvc.errors import InputError

_LIMITS = {"vct": 1500}  # the factor matrix needs many; other runs' images are slower to read
_MARK = b": probvc report</title>"


def report(
    run: str,
    /,
    out: Path,
    data: str | None = None,
    split: Split | None = None,
    limit: int | None = None,
    seed: int = 0,
    device: str = "auto",
    reading: ReadingFlags = UNAMBIGUOUS,
) -> None:
    """Write one HTML page, which works offline, of what a run has learned.

    Args:
        run: A run folder, or shipped weights such as rich-shapes2d.
        out: The page to write.
        data: The images to show; by default, the run's own data.
        split: By default the test split, or every image of other files that --data names.
        limit: The images to search for surprises, or to make the concept-by-factor matrix of.
        seed: Seeds the samples.
        device: cpu, cuda, or auto for CUDA where there is one.
    """
    at_least(1, limit=limit)
    if out.exists() and not (out.is_file() and (_MARK in (old := out.read_bytes()) or not old)):
        raise InputError(f"{out} exists and is not an earlier report; choose another --out")
    from probvc.report import render
    from probvc.training.run import RunFolder, replace_file

    loaded, _ = open_run(run, device, seed)
    images, limit = held_out(loaded, data, split, reading), limit or _LIMITS.get(model_name(loaded.config), 96)
    page = render(run, loaded, images, limit, RunFolder.find(run).read_metrics())
    out.parent.mkdir(parents=True, exist_ok=True)
    replace_file(out, lambda file: file.write(page.encode(errors="replace")))  # a file's name need not be UTF-8
    print(f"Wrote {out}")


def main(args: list[str]) -> None:
    tyro.cli(report, args=args, prog="probvc report")
