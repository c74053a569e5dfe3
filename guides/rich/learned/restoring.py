"""The encoder's first layer: take noise out of an image, and fill in its hidden pixels.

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

_FAINTEST = 0.02  # noise of a smaller deviation is left alone
_MEDIAN_GAP = 0.954  # between two draws of standard normal noise
_SMOOTHING = 1.3  # the weight of the total variation, in deviations of the noise
_STEPS = 30
_ALIKE = 0.3  # how near two colours must be to be averaged, in deviations of the noise
_GAPS = 1, 2, 4, 8, 4, 2


def noise_in(x: Images, visible: Visible | None) -> Float[Tensor, "n 1 1 1"]:
    """The deviation of each image's noise, from the median gap between neighbouring pixels; 0 if it is faint."""
    gaps = x[:, :, ::4].diff(dim=3).abs()
    if visible is not None:
        gaps = gaps.where(visible[:, :, ::4, 1:] & visible[:, :, ::4, :-1], torch.nan)
    deviation = gaps.flatten(1).nanmedian(1).values.view(-1, 1, 1, 1) / _MEDIAN_GAP
    return deviation.where(deviation > _FAINTEST, 0)


@torch.no_grad()
def restored(x: Images, visible: Visible | None, noise: Float[Tensor, "n 1 1 1"]) -> Images:
    """One image at a time, which stays in the processor's cache."""
    if visible is None and not noise.any():
        return x
    seen = torch.ones_like(x[:, :1], dtype=torch.bool) if visible is None else visible
    images = []
    for image, shown, deviation in zip(x.split(1), seen.split(1), noise.flatten().tolist(), strict=True):
        if not shown.all():
            image = _nearest_visible(image, shown)
        if deviation:
            image = _flattened(_least_variation(image, shown, _SMOOTHING * deviation), _ALIKE * deviation)
        images.append(image)
    return torch.cat(images)


def _nearest_visible(x: Images, visible: Visible) -> Images:
    """Each hidden pixel copies the nearest visible one. A blend of two would have a hue that no part has."""
    nearest = distance_transform_edt(~visible[0, 0].cpu().numpy(), return_distances=False, return_indices=True)
    rows, columns = torch.from_numpy(nearest).to(x.device)
    return x[:, :, rows, columns]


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


def without_ripples(contrast: Images, noise: Float[Tensor, "n 1 1 1"]) -> Images:
    """What is left of the noise on the background would be taken for faint parts."""
    return contrast * (contrast.square().sum(1, keepdim=True) >= (0.6 * noise) ** 2) if noise.any() else contrast
