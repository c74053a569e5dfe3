"""Close the amortisation gap: SVI on each image's own posterior, from the guide's answer."""

import torch
from pyro.infer import TraceMeanField_ELBO
from torch import Tensor

from probvc.errors import need, whole_number
from probvc.guides.rich import RefinedGuide, TreeGuide
from probvc.inference.arguments import pair_or_run
from probvc.models.images import Images, as_images
from probvc.models.rich import RICHModel

_MOST_STEPS = 100_000


@pair_or_run
def refine(
    model: RICHModel, guide: TreeGuide, x: Images, steps: int = 40, *, pixel_mask: Tensor | None = None
) -> RefinedGuide:
    """Fit the continuous latents' posteriors to some images, each on its own. No weight changes.

    Args:
        model: A RICH model.
        guide: A RICH guide, or the result of `refine`.
        x: Images [n, 3, H, W] in [0, 1].
        steps: Of Adam.
        pixel_mask: [H, W] or [n, H, W], true where a pixel is seen.

    Returns:
        A guide for those images alone, which can stand in for `guide` anywhere.
    """
    need(guide, TreeGuide, "refine needs the guide of a RICH run")
    need(model, RICHModel, "refine needs the model itself, with no handler around it")
    x = as_images(x, guide, pixel_mask)
    steps = whole_number(steps, "steps", least=0, most=_MOST_STEPS)
    refined = RefinedGuide(guide, x, pixel_mask)
    offsets = list(refined.parameters())
    optimizer = torch.optim.Adam(offsets, betas=(0.8, 0.95), fused=True)
    # The guide is already close, so with one particle the gradient's noise would undo much of the gain.
    elbo = TraceMeanField_ELBO(4, vectorize_particles=True, max_plate_nesting=len(model.config.levels) + 2)
    with torch.enable_grad(), model.using("hard"):
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = 0.2 * (1 - step / steps)
            optimizer.zero_grad()
            elbo.differentiable_loss(model.forward, refined.forward, x, pixel_mask=pixel_mask).backward(inputs=offsets)
            optimizer.step()
    return refined.eval()
