"""One self-contained HTML page that shows what a run has learned."""

import dataclasses
import json
from typing import Any

import jinja2
import torch
from PIL import Image

from probvc.config.presets import model_name
from probvc.data import Source
from probvc.inference.generation import generate
from probvc.plots.curves import plot_curves
from probvc.plots.grids import to_picture
from probvc.report.embedding import data_url
from probvc.report.rich import tree_sections
from probvc.report.vct import concept_sections, mask_sections
from probvc.training.run import Run

_SECTIONS = {
    "rich": tree_sections,
    "spair": tree_sections,
    "vct": concept_sections,
    "vct-hub": concept_sections,
    "vct-text": concept_sections,
    "vct-masks": mask_sections,
}


@torch.no_grad()
def render(title: str, run: Run, images: Source, limit: int, log: list[dict[str, Any]]) -> str:
    """The page for a run and the first `limit` of `images`. Jinja escapes every name that it is given."""
    name, pages = model_name(run.config), jinja2.PackageLoader("probvc.report")
    environment = jinja2.Environment(loader=pages, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["url"] = data_url
    return environment.get_template("page.html").render(
        title=title,
        model=name,
        settings=json.dumps(dataclasses.asdict(run.config), indent=2, ensure_ascii=False),
        samples=[_thumbnail(image) for _ in range(8) for image in generate(run.model, 2)],
        curves=plot_curves(log) if log else None,
        **(_SECTIONS[name](run, images, min(limit, len(images))) if name in _SECTIONS else {}),
    )


def _thumbnail(image: torch.Tensor) -> Image.Image:
    picture = to_picture(image)
    picture.thumbnail((256, 256))
    return picture
