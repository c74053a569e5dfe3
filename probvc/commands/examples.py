"""`probvc examples SOURCE --out FILE.html`."""

from pathlib import Path

import numpy as np

from probvc import data, outputs
from probvc.commands import inputs
from probvc.commands.common import UNAMBIGUOUS, ReadingFlags, Split
from probvc.data.notes import counted
from probvc.errors import InputError, whole_number

_MOST_IMAGES = 100


def examples(
    source: str,
    /,
    out: Path,
    images: int = 12,
    split: Split | None = None,
    reading: ReadingFlags = UNAMBIGUOUS,
    overwrite: bool = False,
) -> None:
    """Write one HTML page, which works offline, on which to box a few of the things that are wanted.

    The page saves the boxes as a CSV, for `train rich --examples`.

    Args:
        source: An image, a folder of images, a file of arrays, or a built-in set.
        out: The page to write.
        images: Show so many images, evenly spread over the source.
        split: Show only images of this split.
        overwrite: Replace what is in --out, even a page of other images, or a file of yours.
    """
    whole_number(images, "--images", most=_MOST_IMAGES)
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out is the page to draw on, so its name must end in .html, unlike {out}")
    loaded = data.load(source, split, **reading.reading())
    shown = np.linspace(0, len(loaded) - 1, min(images, len(loaded))).round().astype(int).tolist()
    from probvc.report.command import as_flags, quoted
    from probvc.report.examples import render

    table = out.absolute().with_suffix(".csv")
    flags = {"data": data.absolute(source), **reading.reading(), "examples": table}
    command = quoted(["probvc", "train", "rich", *as_flags(flags)])
    # All of a folder counts, since an image that is added to it changes which are shown.
    made_from = inputs.of_images(loaded, None if loaded.lies_in(loaded.root) else images)
    with outputs.writing_file(out, "examples", overwrite, made_from) as output:
        output.claim([out.name])
        output.write(out.name, render(source, loaded, shown, table, command).encode(errors="backslashreplace"))
    print(f"Wrote {out}, with {counted(len(shown), 'image')}. Open it, draw a few boxes, and save them as {table}")
    print(f"Next: {command}")
