"""How the verbs parse and edit with RICH."""

from collections.abc import Callable
from functools import partial
from typing import Any

from PIL import Image

from probvc.commands.common import Parses
from probvc.commands.edit import Editor
from probvc.data import Source
from probvc.data.source import Pixels
from probvc.errors import InputError
from probvc.guides.rich import RICHGuide
from probvc.inference.rich.editing import Edit
from probvc.inference.rich.finding import find
from probvc.inference.rich.selection import Selection
from probvc.plots.rich.square import overlay
from probvc.plots.rich.tiled import outlined


def parse_objects(
    guide: RICHGuide, images: Source, count: int, wanted: Selection, refine: bool, masked: bool
) -> Parses:
    for scene, pixels, masks, tree, left_out in find(guide, images, range(count), wanted, refine, masked):
        if tree is None:
            width = max(1, round(min(max(pixels.shape) / 400, guide.model.config.object_size / 16)))
            levels = [masks.get(name) for name in (["objects", "parts"] if guide.model.config.things else ["objects"])]
            yield scene, partial(_drawn, pixels, _outlines, levels, width), masks, left_out
        else:
            yield scene, partial(_drawn, pixels, overlay, *tree), masks, left_out


def _outlines(picture: Image.Image, levels: list[Any], width: int) -> Image.Image:
    """Each level's lines lie on top of those before, and are thinner, so that all of them show."""
    for above, labels in enumerate(levels):
        outlined(picture, labels, width * (len(levels) - above))
    return picture


def _drawn(pixels: Pixels, draw: Callable[..., Image.Image], *found: Any) -> Image.Image:
    return draw(Image.fromarray(pixels), *found)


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
