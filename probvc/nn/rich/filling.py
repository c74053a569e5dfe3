"""Fill an image's hidden pixels from the visible ones around them."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate


@torch.no_grad()
def filled_in(x: Float[Tensor, "n c height width"], visible: Bool[Tensor, "n 1 height width"]) -> Tensor:
    """Each hidden pixel takes the value of a copy at half the size, which is filled in the same way."""
    x = x.where(visible, 0)
    if visible.all() or x.shape[2:] == (1, 1):
        return x
    window = min(2, x.shape[2]), min(2, x.shape[3])
    total, share = (avg_pool2d(each, window, ceil_mode=True) for each in (x, visible.to(x)))
    coarse = filled_in(total / share.clamp(min=1e-6), share > 0)
    return x.where(visible, interpolate(coarse, x.shape[2:], mode="bilinear"))
