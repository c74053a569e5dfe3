"""The encoder's first layer: fill in an image's hidden pixels, and take out its noise.

Parts are told apart by their hues, which needs flat colours. A clean, whole image passes through unchanged. The model
always scores the image as it was given.
"""

import itertools

import torch
from jaxtyping import Bool, Float
from scipy.ndimage import distance_transform_edt
from torch import Tensor
from torch.nn.functional import pad

Images = Float[Tensor, "n 3 side side"]
Visible = Bool[Tensor, "n 1 side side"]

_FAINTEST = 0.03  # the networks bear noise up to this deviation, such as a camera's grain
_MEDIAN_GAP = 0.954  # between two draws of standard normal noise
# In deviations of the noise: the weight of the total variation, how near two colours must be to be averaged, and how
# readily two regions are joined.
_SMOOTHING, _ALIKE, _JOINING = 1.3, 0.3, 270
_STEPS, _GAPS = 30, (1, 2, 4)
_SIGNIFICANT = 40  # the χ² with which a region must differ from the background


def nearest_visible(x: Images, visible: Visible) -> Images:
    """Each hidden pixel copies the nearest visible one. A blend of two would have a hue that no part has."""
    filled = []
    for image, hidden in zip(x, (~visible[:, 0]).cpu().numpy(), strict=True):
        nearest = distance_transform_edt(hidden, return_distances=False, return_indices=True)
        rows, columns = torch.from_numpy(nearest).to(x.device)
        filled.append(image[:, rows, columns])
    return torch.stack(filled)


@torch.no_grad()
def denoised(contrast: Images, visible: Visible | None, least_area: int) -> Images:
    """A noisy image becomes regions of one colour each, and of at least `least_area` pixels."""
    visible = torch.ones_like(contrast[:, :1], dtype=torch.bool) if visible is None else visible
    gaps = contrast[:, :, ::4].diff(dim=3).abs().where(visible[:, :, ::4, 1:] & visible[:, :, ::4, :-1], torch.nan)
    noise = gaps.flatten(1).nanmedian(1).values / _MEDIAN_GAP
    images = list(contrast.split(1))
    for at in (noise > _FAINTEST).nonzero()[:, 0].tolist():
        images[at] = _in_regions(images[at], visible[at, None], float(noise[at]), least_area)
    return torch.cat(images)


def _in_regions(contrast: Images, visible: Visible, noise: float, least_area: int) -> Images:
    """Find the regions of one image in a smoothed copy, and give each the mean of its own visible pixels."""
    from skimage.segmentation import felzenszwalb  # slow to import

    smooth = _flattened(_least_variation(contrast, visible, _SMOOTHING * noise), _ALIKE * noise)
    labels = felzenszwalb(smooth[0].permute(1, 2, 0).cpu().numpy(), _JOINING * noise, sigma=0, min_size=least_area)
    region = torch.from_numpy(labels).to(contrast.device).flatten()
    pixels = torch.cat([contrast * visible, visible.to(contrast)], 1)[0].flatten(1)
    total, area = pixels.new_zeros(4, int(labels.max()) + 1).index_add_(1, region, pixels).split([3, 1])
    color = (total / area).where(total.square().sum(0) > _SIGNIFICANT * area * noise**2, 0)
    return color[:, region].view_as(contrast)


def _least_variation(x: Images, visible: Visible, weight: float) -> Images:
    """The u of least ½ ‖visible (u - x)‖² + weight ‖∇u‖ (Rudin et al., 1992), as Chambolle and Pock (2011) find it."""
    step, dual_step = 0.05, 2.5  # their product must not exceed 1/8
    pull = visible * step / (step + weight)
    smooth = ahead = x
    flow = x.new_zeros(2, *x.shape)
    for _ in range(_STEPS):
        flow[0, ..., :-1].add_(ahead.diff(dim=3), alpha=dual_step)
        flow[1, ..., :-1, :].add_(ahead.diff(dim=2), alpha=dual_step)
        flow *= flow.square().sum(0).sum(1, keepdim=True).clamp(min=1).rsqrt()
        divergence = flow[0] + flow[1] - flow[0].roll(1, 3) - flow[1].roll(1, 2)
        before, smooth = smooth, smooth.add(divergence, alpha=step).lerp(x, pull)
        ahead = before.lerp(smooth, 2)
    return smooth


def _flattened(x: Images, tolerance: float) -> Images:
    """Average each pixel with those of a like colour, at several gaps: an edge-avoiding à trous filter."""
    side = x.shape[-1]
    for gap in _GAPS:
        around, total, weights = pad(x, (gap,) * 4, mode="replicate"), torch.zeros_like(x), torch.zeros_like(x[:, :1])
        for top, left in itertools.product((0, gap, 2 * gap), repeat=2):
            other = around[..., top : top + side, left : left + side]
            weight = ((other - x).square().sum(1, keepdim=True) * (-0.5 / tolerance**2)).clamp(min=-20).exp()
            total, weights = total.addcmul_(weight, other), weights + weight
        x = total / weights
    return x
