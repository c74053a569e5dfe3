"""How the verbs parse and edit with RICH."""

import sys
from typing import Any

import torch
from PIL import Image

from probvc.commands.edit import Editor
from probvc.commands.parse import Parses
from probvc.data import Source
from probvc.errors import InputError
from probvc.guides.rich import RICHGuide
from probvc.inference.batching import batches
from probvc.inference.latents import trace_likeliest
from probvc.inference.rich import refinement
from probvc.inference.rich.editing import Edit
from probvc.inference.rich.matching.diagnosis import crowding_warnings
from probvc.inference.rich.matching.trees import Pixels, masks_of, records
from probvc.inference.rich.parsing import outlines_of
from probvc.inference.rich.traces import presence_of, trace_evidence, tree_of
from probvc.plots.grids import to_picture
from probvc.plots.rich.learned import outlined
from probvc.plots.rich.matching import overlay

_LEVELS = "objects", "parts"


def parse_outlines(guide: RICHGuide, images: Source, count: int, refine: bool, masks: bool) -> Parses:
    """With the `learned` guide: an image at a time, since each keeps its own shape."""
    found = 0
    for batch in batches(count, "parsing", size=1):
        x = images.images(batch, next(guide.parameters()).device)
        trace = trace_likeliest(refinement.refine(guide.model, guide, x) if refine else guide, x)
        outlines = outlines_of(guide, trace, x)
        (scene,), (labels,) = outlines.records(presence_of(trace), x), outlines.labels()
        found += len(scene["objects"])
        yield scene, outlined(to_picture(x[0]), labels), dict.fromkeys(_LEVELS, labels) if masks else {}
    if not found:
        size = guide.model.config.object_size
        print(f"probvc: found nothing; this run looks for objects about {size:g} pixels wide", file=sys.stderr)


def parse_trees(guide: RICHGuide, images: Source, count: int, refine: bool, masks: bool) -> Parses:
    """With the `matching` guide."""
    crowded: list[Any] = []
    for batch in batches(count, "parsing"):
        x = images.images(batch, next(guide.parameters()).device)
        fitted = refinement.refine(guide.model, guide, x) if refine else guide
        with torch.no_grad():
            tree = tree_of(trace := trace_evidence(fitted, evidence := fitted.read(x)))
        scenes = records(trace, [Pixels(*images.shape(at)) for at in batch])
        labels = dict(zip(_LEVELS, masks_of(guide.model, tree), strict=True)) if masks else {}
        crowded.append(evidence.crowded)
        for row, (index, scene) in enumerate(zip(batch, scenes, strict=True)):
            picture = overlay(Image.fromarray(images.pixels(index)), tree, row)
            yield scene, picture, {level: squares[row] for level, squares in labels.items()}
    for warning in crowding_warnings(guide, torch.cat(crowded)):
        print(f"probvc: {warning}", file=sys.stderr)


def edit_tree(guide: RICHGuide, editor: Editor) -> Image.Image:
    request = editor.request
    if request.add:
        raise InputError("--add needs a VCT run with masks; with RICH, use --transplant")
    scene, node = Edit.of(guide.model, guide, editor.x[0]), (request.object, request.part)
    if request.transplant:
        other = Edit.of(guide.model, guide, editor.read(request.transplant)[0])
        part = None if request.part is None else request.from_part
        scene = scene.transplant(*node, donor=other, donor_object=request.from_object, donor_part=part)
    if request.move:
        zoom = editor.size / max(editor.shape) if editor.padded else 1
        scene = scene.move(*node, by=[shift * zoom for shift in request.move])
    if request.color:
        scene = scene.recolor(*node, color=request.color)
    if request.delete:
        scene = scene.delete(*node)
    return editor.strip(scene.image()[None])
