"""`probvc report RUN --out FILE.html`."""

import itertools
from pathlib import Path

from probvc import outputs
from probvc.commands import inputs
from probvc.commands.common import UNAMBIGUOUS, ReadingFlags, Split, at_least, guide_of, open_run
from probvc.config.base import Reading
from probvc.config.registry import row_of
from probvc.data import absolute, held_out, usual_split
from probvc.data.labels.region import Region

_OF_A_FOLDER = 1000  # images that a page shows by default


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
    region: Path | None = None,
) -> None:
    """Write one HTML page, which works offline, of what a run has learned.

    Args:
        run: A run folder, or shipped weights such as rich-shapes2d.
        out: The page to write.
        data: The images to show; by default, the run's own data.
        split: By default the test split, or every image of other files that --data names.
        limit: Show only the first so many images, or make the concept-by-factor matrix of so many.
        seed: Seeds the samples.
        device: cpu, cuda, or auto for CUDA where there is one.
        overwrite: Replace what is in --out, even a result of another run or of other images, or a file of yours.
        region: Count only objects whose centres lie in this mask, ImageJ ROI or GeoJSON polygon. A folder has one for
            each image, named after it.
    """
    at_least(1, limit=limit)
    from probvc.guides import RICHGuide
    from probvc.report import render
    from probvc.runs.folder import RunFolder

    loaded = open_run(run, device, seed)
    if region is not None:
        guide_of(loaded, RICHGuide, "--region needs a rich run", run)
    images = held_out(loaded.config, data, split, reading)
    within, is_folder = None if region is None else Region(region, images), images.lies_in(images.root)
    limit = limit or max(row_of(loaded.config).report_images, _OF_A_FOLDER if is_folder else 0)
    # All of a folder counts, since an image that is added to it may push another off the page.
    made_from = inputs.of_run(run) | inputs.of_images(images, None if is_folder else limit)
    with outputs.writing_file(out, "report", overwrite, made_from) as output:
        output.claim([out.name])
        command = _parse_command(run, data or loaded.config.data, split or usual_split(data), reading, region)
        command += ["--csv", "--out", _unused_folder(out)]
        page = render(run, loaded, images, limit, RunFolder.find(run).read_metrics(), command, within)
        output.write(out.name, page.encode(errors="backslashreplace"))  # a file's name need not be UTF-8
    print(f"Wrote {out}")


def _parse_command(run: str, source: str, split: str | None, reading: Reading, region: Path | None) -> list[object]:
    """The words of a `parse` that reads the report's images as it does, from any working directory."""
    from probvc.report.command import as_flags

    own_folder = Path(run).expanduser()
    words: list[object] = ["probvc", "parse", own_folder.absolute() if own_folder.is_dir() else run, absolute(source)]
    flags = {"split": split, **reading.reading(), "region": region and region.expanduser().absolute()}
    return words + as_flags(flags)


def _unused_folder(page: Path) -> Path:
    """One beside the page. `parse` might refuse a folder that holds an earlier result."""
    names = (f"{page.stem}-counts" + f"-{number}" * (number > 1) for number in itertools.count(1))
    return next(folder for name in names if not (folder := page.absolute().with_name(name)).exists())
