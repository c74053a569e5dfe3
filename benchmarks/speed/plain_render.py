"""RICH's renderer as its equations read: the oracle for tests, and the baseline for timings."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from probvc.nn.networks import ticks
from probvc.nn.rich.frames import invert, map_grid, sample
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.render import _EPSILON, Decoder, _leaf_shape, _nearness, box_masks
from probvc.nn.rich.templates import to_mask


def render_plainly(
    levels: Sequence[Nodes], decode: Decoder, size: int, background: Tensor | None = None
) -> Float[Tensor, "*images 3 size size"]:
    """The same picture as `render`, with a full canvas for every node."""
    shape = _leaf_shape(levels)

    def flat(field: Tensor | None) -> Tensor:
        assert field is not None
        return field.expand(*shape, -1).flatten(0, -2)

    logits, colors = decode(flat(levels[-1].addr), flat(levels[-1].what))
    axis = ticks(size, logits)
    grid = map_grid(invert(flat(levels[-1].frame)), axis, axis)
    mask = to_mask(sample(logits, grid))
    layers = torch.cat([mask, mask * sample(colors, grid)], 1).unflatten(0, shape)  # the mask, then the masked colours
    for height, level in enumerate(reversed(levels)):
        layers = layers * level.pres[..., None, None, None]
        if level.box is not None:
            layers = layers * box_masks(level, size)[..., None, :, :]
        claim = layers[..., :1, :, :] ** 2 * _nearness(level.depth)[..., None, None, None]
        alpha = claim / (claim.sum(-4 - height, keepdim=True) + _EPSILON)
        layers = (alpha * layers).sum(-4 - height, keepdim=True)
    mask, image = layers.reshape(*shape[: -len(levels)], 4, size, size).split([1, 3], -3)
    return image if background is None else image + (1 - mask) * background
