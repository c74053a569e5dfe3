"""How the verbs parse and edit with VCT."""

import logging
import math
from functools import partial
from itertools import chain

import torch
from PIL import Image

from probvc import data, memory
from probvc.commands.common import Parses
from probvc.commands.edit import Editor
from probvc.cores import shared_out
from probvc.data import Source
from probvc.data.source import unletterbox_labels
from probvc.errors import InputError
from probvc.guides.vct import ConceptGuide, MaskGuide
from probvc.inference.batching import image_batches, spread
from probvc.inference.latents import generate
from probvc.inference.vct.segmentation import record, segment
from probvc.inference.vct.swaps import swap
from probvc.inference.vct.text import edit_by_text
from probvc.plots.vct.concepts import EXAMPLES, swap_grid, traversal_grid
from probvc.plots.vct.masks import overlay


def parse_tokens(guide: MaskGuide, images: Source, count: int, wanted: object, refine: bool, masked: bool) -> Parses:
    if refine:
        raise InputError("--refine needs a rich run, but this is a vct-masks run")
    device = next(guide.parameters()).device
    squares = shared_out(
        lambda x: segment(guide, x).cpu(), image_batches(images, range(count), device, "parsing"), device
    )
    for index, labels in enumerate(chain.from_iterable(squares)):
        scene = record(labels, guide.model.config.concepts, *images.shape(index))
        pixels, own = images.pixels(index), unletterbox_labels(labels.short().numpy(), *images.shape(index))
        yield scene, partial(overlay, pixels, labels, scene), {"objects": own}, None


def edit_tokens(guide: MaskGuide, editor: Editor) -> Image.Image:
    request = editor.request
    if request.color or request.part is not None:
        raise InputError("--color and --part need a RICH run; a token has no parts, and no colour of its own")
    for flag, number in ("--object", request.object), ("--from-object", request.from_object):
        if not 0 <= number < len(guide.groups()):
            raise InputError(f"{flag} is {number}, but this run has {len(guide.groups())} tokens, counted from 0")
    tokens = list(guide.encode(editor.x)[0].clone())
    if request.transplant:  # its appearance, in this object's place
        tokens[request.object][2:] = guide.encode(editor.read(request.transplant))[0, request.from_object, 2:]
    if request.move:
        tokens[request.object][:2] += editor.x.new_tensor(request.move) * 2 / max(editor.shape)
    if request.delete:
        del tokens[request.object]
    if request.add:
        tokens.append(guide.encode(editor.read(request.add))[0, request.from_object])
    scene = torch.stack(tokens) if tokens else editor.x.new_zeros(0, guide.model.config.token_width)
    return editor.strip(guide.model.decode(scene[None]))


def edit_concepts(guide: ConceptGuide, editor: Editor) -> Image.Image:
    request, steps = editor.request, editor.request.interpolate
    if request.traverse:
        return traversal_grid(guide, editor.x, _examples(editor))
    if request.text is not None:
        return editor.strip(edit_by_text(guide, editor.x, request.text, request.swap or None))
    assert request.donor is not None
    donor = editor.read(request.donor)
    if steps is None and not request.swap:
        return swap_grid(guide, editor.x, donor)
    memory.require((steps or 1) * (24 * editor.size**2 + 4 * math.prod(editor.shape)), f"--interpolate {steps}")
    if steps and steps > 1000:
        raise InputError(f"--interpolate must be at most 1,000, since they go into one strip, not {steps:,}")
    amounts = [1.0] if steps is None else [step / (steps - 1) for step in range(steps)]
    chosen = request.swap or range(len(guide.groups()))
    return editor.strip(torch.cat([swap(guide, editor.x, donor, chosen, amount) for amount in amounts]))


def _examples(editor: Editor) -> torch.Tensor:
    """The images that a traversal takes its values from. A run that has lost its own draws some."""
    run, named = editor.run, editor.request.data
    if named is None and not data.is_at_hand(run.config.data):
        logging.getLogger(__name__).warning("this run's images are not here, so samples stand in; --data names others")
        return torch.cat([generate(run.model, 32) for _ in range(EXAMPLES // 32)])
    images = data.load_for(run.config, named or run.config.data)
    return images.images(spread(len(images), EXAMPLES), run.device)
