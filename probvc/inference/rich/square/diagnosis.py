"""Tell, without labels, when RICH's settings do not suit the images, and which flag to change."""

import torch
from torch import Tensor

from probvc.guides.rich import RICHGuide
from probvc.guides.rich.square import against_background
from probvc.inference.latents import reconstruct

_BUSY = {"group": 0.0, "object": 0.0, "part": 0.1}  # a spare proposal for a part is now and then a mistake


def crowding_warnings(guide: RICHGuide, crowded: Tensor, tolerance: float = 0.0) -> list[str]:
    """What to say of `Evidence.crowded`, where more than `tolerance` of the images are crowded."""
    return [
        f"{count} of {len(crowded)} images seem to need more than the {level.degree} slots for {name}s; "
        f"train with a larger --model.{name}s.grid (it is {level.grid}) or --model.{name}s.slots"
        for (name, level), count in zip(guide.model.config.levels.items(), crowded.sum(0).tolist(), strict=True)
        if count > max(tolerance, _BUSY[name]) * len(crowded)
    ]


@torch.no_grad()
def diagnose(guide: RICHGuide, x: Tensor) -> tuple[list[str], bool]:
    """Warnings about a trained run, from its parses of the images `x`, and whether it found objects."""
    crowded = guide.read(x).crowded
    warnings = [] if crowded is None else crowding_warnings(guide, crowded, tolerance=0.05)
    foreground = float(against_background(x, None, guide.model)[0].square().sum())
    unexplained = float((x - reconstruct(guide.model, guide, x)).square().sum()) / (foreground + 1e-6)
    nothing = unexplained > 0.9 or foreground < 1e-4 * x.numel()
    if not warnings and (nothing or unexplained > 0.5):
        found = "found nothing" if nothing else f"left {unexplained:.0%} unexplained"
        warnings.append(
            f"the run {found} in {len(x)} of its images. Train for more --steps, or set --model.parts.size "
            f"(it was {guide.model.config.levels['part'].size}) to 1.5 times a part's width as a share of the image's; "
            "for parts under 10 pixels wide, raise --model.image-size"
        )
    return warnings, not nothing
