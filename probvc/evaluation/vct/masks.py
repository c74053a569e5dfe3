"""Score predicted masks against a source's."""

import torch

from probvc.data.source import Source
from probvc.evaluation.scores import Budget, mask_scores
from probvc.guides.vct import MaskGuide
from probvc.inference.batching import batches


@torch.no_grad()
def object_scores(guide: MaskGuide, source: Source, budget: Budget) -> dict[str, float]:
    """The reconstruction error of the first images and, given true masks, the scores of the inferred ones."""
    errors, labels = [], []
    for batch in batches(budget.images, "masks"):
        x = source.images(batch, guide.seed_noise.device)
        concepts = guide.encode(x)
        errors.append((guide.model.decode(concepts) - x).square().mean((1, 2, 3)))
        labels.append(guide.model.owners(concepts, x).max(1).indices.byte().cpu())
    scores = {"images": budget.images, "rmse": torch.cat(errors).mean().sqrt().item()}
    return scores if source.masks is None else scores | mask_scores(torch.cat(labels), source)
