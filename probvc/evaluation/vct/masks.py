"""Score predicted masks against a source's."""

import torch
from torch import Tensor

from probvc.cores import shared_out
from probvc.data.source import Source
from probvc.evaluation.scores import Budget, mask_scores
from probvc.guides.vct import MaskGuide
from probvc.inference.batching import image_batches


@torch.no_grad()
def object_scores(guide: MaskGuide, source: Source, budget: Budget) -> dict[str, float]:
    """The reconstruction error of the first images and, given true masks, the scores of the inferred ones."""
    device = guide.seed_noise.device

    def explained(x: Tensor) -> tuple[Tensor, Tensor]:
        concepts = guide.encode(x)
        error = (guide.model.decode(concepts) - x).square().mean((1, 2, 3))
        return error, guide.model.owners(concepts, x).max(1).indices.byte().cpu()

    jobs = image_batches(source, range(budget.images), device, "masks")
    errors, labels = zip(*shared_out(explained, jobs, device), strict=True)
    scores = {"images": budget.images, "rmse": torch.cat(errors).mean().sqrt().item()}
    return scores if source.masks is None else scores | mask_scores(torch.cat(labels), source)
