"""What a result is made from, as the checksums that `outputs` keeps with it."""

import os
import zlib

from probvc import outputs
from probvc.data import Source
from probvc.data.source import progress


def of_run(run: str) -> set[str]:
    """A run that has been moved is the same run. One that has been trained again, or further, is another."""
    from probvc.runs.folder import RunFolder

    return {outputs.RUN + RunFolder.find(run).checksum()}


def of_images(images: Source, limit: int | None = None) -> set[str]:
    """The first `limit` images, each by its name and its pixels."""
    indices = range(len(images))[:limit]
    return {_of_image(images, index) for index in progress("reading", len(indices), indices)}


def _of_image(images: Source, index: int) -> str:
    return f"{zlib.crc32(os.fsencode(images.name(index)), images.checksum_of(index)):08x}"
