"""Score a tiled model on a source, whose images keep their own shapes."""

import math

import numpy as np
import torch
from torch import Tensor

from probvc.cores import shared_out
from probvc.data.source import Source, progress
from probvc.evaluation.scores import Budget, detection_scores
from probvc.guides.rich import RICHGuide
from probvc.inference.likelihood import importance
from probvc.inference.rich.finding import tiled_parses
from probvc.metrics import Detection, fg_ari, match_centres, miou, msc

_QUICK_PIXELS = 2**18  # at the model's scale


def tiled_scores(guide: RICHGuide, source: Source, budget: Budget) -> dict[str, float]:
    """Detection and masks by the likeliest parse of each image; and for the first few, the likelihood."""
    count, weighed, samples, quick = budget[:4]
    if quick:  # whole images are slow to weigh
        room = _QUICK_PIXELS // math.prod(guide.model.seen_as(source.shape(0)))
        count, weighed, samples = min(count, 50, 1 + 4 * room), min(weighed, 8, room), min(samples, 8)
    model, device = guide.model, next(guide.parameters()).device
    found, tally, overlaps = 0, Detection(), []
    parses = tiled_parses(guide, source, range(count), doubtful=False, refine=False, masks=source.masks is not None)
    for index, (scene, pixels, drawn, *_) in enumerate(parses):
        found += len(objects := scene["objects"])
        if (labels := source.objects(index)) is not None:
            ours, true = (np.reshape([(o["x"], o["y"]) for o in each], (-1, 2)) for each in (objects, labels))
            tally += Detection.of(ours, true, match_centres(ours, true, model.config.object_size / 2 or 10))
        if source.masks is not None and ((true := source.masks[[index], : len(pixels), : pixels.shape[1]]) > 0).any():
            overlaps.append([score(drawn["objects"][None], true) for score in (fg_ari, miou, msc)])

    def bounds_of(x: Tensor) -> list[float]:
        weights = importance(model, guide, x, samples)
        return torch.cat([weights.elbo, weights.nll]).tolist()

    images = (source.images([index], device) for index in range(weighed))
    bounds = list(progress("likelihood", weighed, shared_out(bounds_of, images, device)))
    scores = {"images": count, "objects_per_image": found / count, **dict(detection_scores("object", tally))}
    if overlaps:
        scores |= dict(zip(("fg_ari", "miou", "msc"), np.mean(overlaps, 0).tolist(), strict=True))
    if bounds:
        scores |= {"likelihood_images": weighed} | dict(zip(("elbo", "nll"), np.mean(bounds, 0).tolist(), strict=True))
    return scores
