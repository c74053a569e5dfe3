"""Which pixels have a part's hue, however it is shaded."""

from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize

HUE_TOLERANCE = 0.03


def same_hue(
    pixels: Float[Tensor, "n 3 points"], color: Float[Tensor, "n 3"], tolerance: Tensor | float = HUE_TOLERANCE
) -> Float[Tensor, "n points"]:
    """The colour filter: near one for any blend of `color` with black, near zero for other colours."""
    off_colour = pixels.square().sum(1) - (normalize(color, dim=-1)[..., None] * pixels).sum(1).square()
    return (off_colour.clamp(0, 0.5) / -tolerance).exp()
