"""Measure what each concept means to a CLIP-style encoder, so that a prompt can be matched with one. No labels."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

from probvc.guides.vct import TextGuide
from probvc.inference.vct.swaps import mix

_DONORS = 8
_NEIGHBOURS = 1 / 16  # of the images
_COLOURS = "red", "orange", "yellow", "green", "cyan", "blue", "purple", "pink"
_THINGS = "car sky shirt door chair sign roof box bird field cup pattern house lamp road book"
_ORDINARY = [
    *(f"a {colour} {thing}" for colour, thing in zip(2 * _COLOURS, _THINGS.split(), strict=True)),
    *(f"a {colour} {thing}" for colour in _COLOURS for thing in ("thing", "picture")),
]
"""Phrases whose mean is the origin of all prompts."""


@torch.no_grad()
def ground(guide: TextGuide, embeddings: Float[Tensor, "n features"], concepts: Tensor, x: Tensor) -> None:
    """Fill in the guide's buffers, from the `embeddings` and `concepts` of many images and the pixels of a few."""
    guide.text_mean.copy_(guide.encoder.texts(_ORDINARY).mean(0))
    guide.choices.copy_(concepts[torch.arange(len(guide.choices)) % len(concepts)])
    own, patches = guide.encode_pixels(x), guide.encoder.patches(x)
    for group in guide.groups():
        distances = torch.cdist(guide.choices[:, group].flatten(1), concepts[:, group].flatten(1))
        alike = distances.topk(max(1, int(_NEIGHBOURS * len(concepts))), largest=False).indices
        effects = embeddings[alike].mean(1)
        guide.effects[group] = effects - effects.mean(0)

        # Two views of the region, which err in different ways: the encoder's patches there, and a cut-out on grey.
        region = _region(guide, own, group)
        within = (patches * adaptive_avg_pool2d(region, patches.shape[-1])).sum((2, 3))
        alone = guide.encoder.images(0.5 + region * (x - 0.5))[:, 0]
        guide.regions[group] = (normalize(within) + alone).mean(0)


def _region(guide: TextGuide, concepts: Tensor, group: list[int]) -> Float[Tensor, "n 1 side side"]:
    """The pixels that change when these tokens are swapped."""
    swaps = [guide.model.decode(mix(concepts, concepts.roll(by + 1, 0), group)) for by in range(_DONORS)]
    change = (torch.stack(swaps) - guide.model.decode(concepts)).norm(dim=2, keepdim=True).mean(0)
    return (change > 0.4 * change.amax((2, 3), keepdim=True)).float()
