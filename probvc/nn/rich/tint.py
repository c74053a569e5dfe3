"""A micrograph of one stain is often saved in that stain's colour. To a run of grey images it is a grey image."""

import torch
from jaxtyping import Float
from torch import Tensor

_ONE_COLOUR = 0.95  # of the colours' variance; a JPEG's ringing takes the rest
_SAMPLED = 4  # pixels apart


@torch.no_grad()
def _weights(x: Float[Tensor, "n 3 height width"]) -> tuple[Float[Tensor, "n 3"], Tensor]:
    """The mixture of channels that gives each image's grey, and whether the image is of one tint."""
    colours = x[..., ::_SAMPLED, ::_SAMPLED].flatten(2)
    colours = colours - colours.mean(2, keepdim=True)
    variances, axes = torch.linalg.eigh(colours @ colours.mT)
    tint = axes[..., -1] * axes[..., -1].sum(1, keepdim=True).sign()
    has_one = (variances[:, -1] > _ONE_COLOUR * variances.sum(1)) & (tint.amin(1) > -0.05)
    return tint * tint.amax(1, keepdim=True), has_one


def without_tint(x: Float[Tensor, "n 3 height width"]) -> Float[Tensor, "n 3 height width"]:
    """Images that vary along a single colour become grey, at the brightness of their strongest channel."""
    coloured = (x[:, :1, ::_SAMPLED, ::_SAMPLED] != x[:, 1:, ::_SAMPLED, ::_SAMPLED]).flatten(1).any(1)
    if not coloured.any():
        return x
    weights, has_one = _weights(x)
    return torch.einsum("nc,nchw->nhw", weights, x)[:, None].where((coloured & has_one)[:, None, None, None], x)
