"""Score a run on a source of images: every metric that the source's labels allow."""

from typing import Any

import torch

from probvc.data.source import Source
from probvc.evaluation.masks import mask_scores
from probvc.evaluation.rich.learned import tiled_scores
from probvc.evaluation.rich.matching import DetectionTally
from probvc.evaluation.vct.concepts import concept_scores
from probvc.evaluation.vct.masks import object_scores
from probvc.guides.vct import MaskGuide, VCTGuide
from probvc.inference.batching import batches, over_images
from probvc.inference.likelihood import Importance, check_samples, exact_samples, importance, nll_floor
from probvc.inference.rich.parsing import masks
from probvc.models.rich import RICHModel


def evaluate(
    model: Any,
    guide: Any,
    source: Source,
    *,
    limit: int | None,
    likelihood_limit: int,
    samples: int = 50,
    quick: bool = False,
) -> dict[str, float]:
    """Detection on the first `limit` images, and the likelihood and masks, which cost more, on the first few of those.

    VCT has no evidence bound, so it gets the scores of its concepts or its masks instead; `quick` is for concepts.
    """
    if isinstance(guide, VCTGuide):
        return concept_scores(guide, source, limit, quick)
    count = len(source) if limit is None else min(limit, len(source))
    if isinstance(guide, MaskGuide):
        return object_scores(guide, source, count)
    check_samples(samples, min(count, likelihood_limit))
    if isinstance(model, RICHModel) and model.config.tiled:
        if quick:  # whole images are slow to weigh
            count, likelihood_limit, samples = min(count, 50), min(likelihood_limit, 8), min(samples, 8)
        return tiled_scores(guide, source, count, min(count, likelihood_limit), samples)
    device = next(model.parameters()).device
    scores: dict[str, float] = {"images": count}
    if isinstance(model, RICHModel):
        tally = DetectionTally(device, len(model.levels))
        with exact_samples(model):
            for batch in batches(count, "detection"):
                tally.add(guide, source, batch, samples)
        scores |= tally.scores()
        if source.masks is not None and len(model.levels) > 1 and likelihood_limit:
            indices = range(min(count, likelihood_limit))
            scores |= mask_scores(
                over_images(lambda x: masks(guide, x).objects, source, indices, device, "masks"), source
            )
    if weighed := min(count, likelihood_limit):
        chunks = [
            importance(model, guide, source.images(batch, device), samples) for batch in batches(weighed, "likelihood")
        ]
        weights = Importance(torch.cat([chunk.log_weights for chunk in chunks], 1))
        nll = weights.nll.mean().item()
        scores |= {
            "likelihood_images": weighed,
            "elbo": weights.elbo.mean().item(),
            "nll": nll,
            "nll_excess": nll - nll_floor(model.config.sigma, model.config.image_size),
        }
    return scores
