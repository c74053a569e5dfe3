"""One self-contained HTML page that shows what a run has learned."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image

from probvc.config.registry import row_of
from probvc.data import Source
from probvc.data.labels.region import Region
from probvc.inference.latents import generate
from probvc.plots.charts import plot_curves
from probvc.plots.grids import to_picture
from probvc.report.command import quoted
from probvc.report.templating import template
from probvc.runs.run import AnyRun


@torch.no_grad()
def render(
    title: str,
    run: AnyRun,
    images: Source,
    limit: int,
    log: list[dict[str, Any]],
    command: Sequence[object] = (),
    region: Region | None = None,
) -> str:
    """The page for a run and the first `limit` of `images`. Jinja escapes every name that it is given.

    For RICH, `command` has the words of the `parse` that counts these images, within any `region`.
    """
    row = row_of(run.config)
    within = {} if region is None else {"region": region}
    return template("page.html").render(
        title=title,
        model=row.name,
        command=quoted(command),
        settings=json.dumps(dataclasses.asdict(run.config), indent=2, ensure_ascii=False),
        samples=[_thumbnail(image) for _ in range(8) for image in generate(run.model, 2)],
        curves=plot_curves(log) if log else None,
        **(row.report(run.guide, images, min(limit, len(images)), **within) if row.report else {}),
    )


def _thumbnail(image: torch.Tensor) -> Image.Image:
    picture = to_picture(image)
    picture.thumbnail((256, 256))
    return picture
