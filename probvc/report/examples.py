"""The page on which a user boxes a few of the things that are wanted."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from probvc.data import Source
from probvc.data.formats.text import as_cell
from probvc.data.labels.annotations.table import UPRIGHT
from probvc.data.source import progress
from probvc.errors import InputError
from probvc.report.embedding import data_url
from probvc.report.pictures import brightened, fitted
from probvc.report.templating import template

_LOSSLESS = 2**18  # pixels; a larger picture is a JPEG


def render(title: str, images: Source, shown: Sequence[int], table: Path, command: str) -> str:
    """The page for the images at `shown`. It saves a CSV that belongs at `table`, where `command` trains on it."""
    cells = [_cell(images.name(index), images) for index in shown]
    views = [_view(images, index, len(shown)) for index in progress("drawing", len(shown), shown)]
    is_turned = any(images.origin(index).orientation != 1 for index in shown)
    data = {"views": views, "cells": cells, "constants": {UPRIGHT: "true"} if is_turned else {}, "file": table.name}
    return template("examples.html").render(title=title, total=len(images), data=data, table=table, command=command)


def _view(images: Source, index: int, count: int) -> dict[str, Any]:
    height, width = images.shape(index)
    picture = fitted(brightened(images.pixels(index), np.broadcast_to(0, (height, width))), count)
    url = data_url(picture, lossy=picture.width * picture.height > _LOSSLESS)
    return {"name": images.name(index), "width": width, "height": height, "picture": url}


def _cell(name: str, images: Source) -> str:
    """How the CSV names an image, which must not read as the name of another."""
    if _as_read(name) != name:
        for other in images.all_names():
            if other != name and _as_read(other) == _as_read(name):
                raise InputError(f"a CSV cannot tell {name!r} from {other!r}; rename one of them")
    return as_cell(name)


def _as_read(name: str) -> str:
    """What is left of a name in a table, which loses spaces at its ends, line breaks, and bytes that are no text."""
    return "\n".join(name.encode(errors="replace").decode().strip().splitlines())
