"""Tell, without labels, when a tiled model has not suited its images, and what to try."""

import torch
from torch import Tensor

from probvc.guides.rich import RICHGuide
from probvc.inference.rich.traces import trace_evidence, tree_of
from probvc.nn.rich.tiles import DISC
from probvc.nn.rich.windows import Present

_MOST_UNEXPLAINED = 0.6
_MOST_COVERED = 1.0  # by the objects' discs, as a share of the image


@torch.no_grad()
def diagnose(guide: RICHGuide, images: list[Tensor]) -> tuple[list[str], bool]:
    """Warnings about a trained run, from its parses of some images [1, 3, H, W], and whether it found objects."""
    count, covered, error, energy, pixels = 0, 0.0, 0.0, 0.0, 0
    for x in images:
        evidence = guide.read(x)
        assert evidence.contrast is not None and evidence.shape is not None
        nodes = tree_of(trace_evidence(guide, evidence, x))["part"]
        half = Present.of(nodes).boxes(nodes).half
        count, covered = count + len(half), covered + float(torch.pi * (DISC * half).prod(1).sum())
        error += float((evidence.contrast - guide.model.patches.render(nodes, evidence.shape)).square().sum())
        energy, pixels = energy + float(evidence.contrast.square().sum()), pixels + evidence.contrast[0, 0].numel()
    size, where = guide.model.config.object_size, f"in {len(images)} of its images"
    resize = f"If objects are not about {size:g} pixels wide, give their width with --object-size"
    if not count:
        return [
            f"the run found nothing {where}. {resize}. If they stand still, they may have been taken for background: "
            "try --model.scenes 0. If they are faint, lower --model.sigma; or train for more --steps"
        ], False
    if covered > _MOST_COVERED * pixels:
        return [
            f"the run found {count / len(images):.0f} objects an image {where}, and they cover it all: the background "
            f"may have been taken for objects. {resize}. Or set --model.polarity, or raise --model.sigma"
        ], False
    if error > _MOST_UNEXPLAINED * energy:
        return [
            f"the run left {error / energy:.0%} of the contrast unexplained {where}. {resize}; or train for more "
            "--steps. A textured or moving background is beyond this model"
        ], True
    return [], True
