"""Score a model and guide that are none of probvc's."""

import logging

import torch
from pyro.infer import Trace_ELBO

from probvc.data.source import Source
from probvc.errors import InputError
from probvc.evaluation.scores import Budget
from probvc.guides.pair import Pair
from probvc.inference.batching import batches
from probvc.inference.likelihood import Importance, importance

log = logging.getLogger(__name__)


@torch.no_grad()
def custom_scores(pair: Pair, source: Source, budget: Budget) -> dict[str, float]:
    """The training `loss`, and the ELBO and the NLL if the guide gives a bound for each image."""
    device = next(pair.parameters()).device
    chunks = (source.images(batch, device) for batch in batches(budget.images, "loss"))
    scores = {"images": budget.images, "loss": sum(Trace_ELBO().loss(pair.model, pair.guide, x) for x in chunks)}
    scores["loss"] /= budget.images
    chunks = (source.images(batch, device) for batch in batches(budget.weighed, "likelihood"))
    try:
        if found := [importance(pair.model, pair.guide, x, budget.samples).log_weights for x in chunks]:
            weights = Importance(torch.cat(found, 1))
            scores |= {"likelihood_images": budget.weighed, "elbo": float(weights.elbo.mean())}
            scores["nll"] = float(weights.nll.mean())
    except InputError as error:
        log.warning("no nll: %s", error)
    pair.leave_store()
    return scores
