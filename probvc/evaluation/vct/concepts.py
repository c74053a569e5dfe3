"""Score the concepts of VCT or a β-VAE against a source's factors."""

import logging
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from probvc import metrics
from probvc.data import Source
from probvc.evaluation.factors import dci_scores, draw, factor_scores, protocol
from probvc.evaluation.scores import Budget
from probvc.evaluation.vct.probe import train_probe
from probvc.guides.vct import ConceptGuide
from probvc.inference.batching import batches, over_images, spread
from probvc.inference.vct.swaps import mix
from probvc.metrics.disentanglement import FEWEST_IMAGES, varying_factors

_ERROR_IMAGES, _PAIRS, _PROBE_STEPS = 1000, 1250, 1500

log = logging.getLogger(__name__)


@torch.no_grad()
def concept_scores(guide: ConceptGuide, source: Source, budget: Budget) -> dict[str, Any]:
    """The reconstruction error and, given factors, every disentanglement score.

    On a `quick` budget, there is no swap accuracy.
    """
    device, (indices, seed) = next(guide.parameters()).device, draw(len(source), budget.images)

    def squared_error(x: Tensor) -> Tensor:
        return (guide.model.decode(guide.encode(x)) - x).square().mean((1, 2, 3))

    unseen = budget.unseen or source
    shown = spread(len(unseen), min(budget.images, _ERROR_IMAGES))
    errors = over_images(squared_error, unseen, shown, device, "reconstructing")
    scores: dict[str, Any] = {"images": len(indices), "concepts": len(guide.groups())}
    scores["rmse"] = errors.mean().sqrt().item()
    if source.factors is None:
        return scores
    if len(indices) < FEWEST_IMAGES or not varying_factors(source.factors[indices]).any():
        log.warning("no disentanglement scores: they need at least %d images, whose factors vary", FEWEST_IMAGES)
        return scores

    tokens = over_images(guide.encode, source, indices.tolist(), device, "encoding")
    codes, factors = metrics.principal_components(tokens.numpy()), source.factors[indices]
    scores |= {"protocol": protocol(budget.split)} | factor_scores(codes, factors, seed)
    if budget.dci:
        scores |= dci_scores(codes, factors, seed)
    return scores if budget.quick else scores | swap_scores(guide, source, indices, tokens)


@torch.no_grad()
def swap_scores(guide: ConceptGuide, source: Source, indices: NDArray[np.intp], tokens: Tensor) -> dict[str, float]:
    """Swap accuracy for each factor and on average, given the `tokens` of the shuffled images at `indices`.

    The probe learns from none of the images that are swapped. A fifth of the pairs choose each factor's concept,
    and the others are scored.
    """
    assert source.factors is not None
    device, varying = next(guide.parameters()).device, varying_factors(source.factors[indices])
    complete = np.ma.getmaskarray(source.factors)[:, varying].sum(1) == 0
    indices, tokens = indices[complete[indices]], tokens[torch.from_numpy(complete[indices])]
    if len(indices) < FEWEST_IMAGES and not complete.all():
        log.warning("no swap accuracy: it needs at least %d images with every factor", FEWEST_IMAGES)
        return {}
    labels = np.asarray(source.factors).clip(min=0).T[varying]
    classes = np.stack([np.unique(factor, return_inverse=True)[1] for factor in labels], 1)
    pairs = min(_PAIRS, len(indices) // 3)
    taught = np.setdiff1d(np.flatnonzero(complete), indices[:pairs])
    probe = train_probe(source, taught, classes, min(_PROBE_STEPS, len(taught)), device)

    own, truth = tokens[:pairs].to(device), classes[indices[:pairs]]
    donors, given = own.roll(1, 0), np.roll(truth, 1, 0)

    def seen(concepts: Tensor) -> NDArray[np.intp]:
        parts = (guide.model.decode(concepts[part]) for part in batches(pairs, "swapping"))
        return torch.cat([probe.read(images).cpu() for images in parts]).numpy()

    swapped = np.stack([seen(mix(own, donors, group)) for group in guide.groups() or [[]]])
    parts = slice(pairs // 5), slice(pairs // 5, None)
    choosing, scoring = (metrics.swap_accuracy(swapped[:, part], truth[part], given[part]) for part in parts)
    accuracies = scoring[choosing.argmax(0), np.arange(classes.shape[1])]
    names = [name for name, varies in zip(source.factor_names, varying, strict=True) if varies]
    real = over_images(probe.read, source, indices[:pairs].tolist(), device, "checking the probe").numpy()
    return {
        "swap_accuracy": float(accuracies.mean()),
        **{f"swap_{name}": float(accuracy) for name, accuracy in zip(names, accuracies, strict=True)},
        "probe_on_images": float((real == truth).all(1).mean()),
        "probe_on_decoded": float((seen(own) == truth).all(1).mean()),
    }
