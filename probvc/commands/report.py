"""`probvc report RUN --out FILE.html`."""

from pathlib import Path

from probvc import outputs
from probvc.commands import inputs
from probvc.commands.common import UNAMBIGUOUS, ReadingFlags, Split, at_least, open_run
from probvc.config.registry import row_of
from probvc.data import held_out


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
    overwrite: bool = False,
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
        overwrite: Replace what is in --out, even a result of another run or of other images, or a file of yours.
    """
    at_least(1, limit=limit)
    from probvc.report import render
    from probvc.runs.folder import RunFolder

    loaded = open_run(run, device, seed)
    images, limit = held_out(loaded.config, data, split, reading), limit or row_of(loaded.config).report_images
    # All of a folder counts, since an image that is added to it may push another off the page.
    made_from = inputs.of_run(run) | inputs.of_images(images, None if images.lies_in(images.root) else limit)
    with outputs.writing_file(out, "report", overwrite, made_from) as output:
        output.claim([out.name])
        page = render(run, loaded, images, limit, RunFolder.find(run).read_metrics())
        output.path(out.name).write_bytes(page.encode(errors="replace"))  # a file's name need not be UTF-8
    print(f"Wrote {out}")
