"""Score a run on a source of images: every metric that the source's labels allow."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from probvc.config.registry import row_of
from probvc.cores import shared_out
from probvc.data.source import Source, unletterbox_labels
from probvc.guides.base import Guide
from probvc.inference.arguments import Callee
from probvc.inference.batching import image_batches
from probvc.inference.likelihood import Importance, check_samples, importance, nll_floor
from probvc.metrics import Detection, fg_ari, miou, msc
from probvc.models.program import overridden
from probvc.runs.run import AnyRun

_DETECTION = "precision", "recall", "count_error"


class Budget(NamedTuple):
    """How much work an evaluation may do, and on which images."""

    images: int
    weighed: int
    """The first so many of them get the scores that cost more: the likelihood, and a tree's masks."""
    samples: int
    """Posterior samples for each image."""
    quick: bool
    """Whether rougher estimates will do."""
    dci: bool = True
    """False for the glance after training, whose few images would give another DCI than `evaluate` does."""
    split: str | None = None
    """Which split the images are, if they are not a whole set."""
    unseen: Source | None = None
    """Where they are a whole set, those that training never saw. Reconstructions are scored on these."""


def evaluate(
    run: AnyRun,
    source: Source,
    *,
    limit: int | None,
    likelihood_limit: int,
    samples: int = 50,
    quick: bool = False,
    **more: Any,
) -> dict[str, Any]:
    """The scores that `probvc evaluate` prints, whose flags these arguments are. `more` are fields of `Budget`."""
    count = len(source) if limit is None else min(limit, len(source))
    budget = Budget(count, min(count, likelihood_limit), samples, quick, **more)
    if not run.module.point_mass:
        check_samples(samples, budget.weighed)
    return row_of(run.config).evaluate(run.module, source, budget)


def likelihood_scores(
    guide: Guide, source: Source, budget: Budget, proposal: Callable[[Tensor], Callee] | None = None
) -> dict[str, float]:
    """The ELBO and the importance-weighted NLL, in nats an image. `proposal(x)` gives a better guide for images `x`."""
    if not budget.weighed:
        return {"images": budget.images}
    model, device = guide.model, next(guide.parameters()).device

    def log_weights(x: Tensor) -> Tensor:
        return importance(model, proposal(x) if proposal else guide, x, budget.samples).log_weights

    jobs = image_batches(source, range(budget.weighed), device, "likelihood")
    weights = Importance(torch.cat(list(shared_out(log_weights, jobs, device)), 1))
    bounds = {"elbo": weights.elbo.mean().item(), "nll": weights.nll.mean().item()}
    if model.config.likelihood == "gaussian" and not overridden(model, "likelihood"):  # the floor is that Gaussian's
        bounds["nll_excess"] = bounds["nll"] - nll_floor(model.config.sigma, model.config.image_size)
    return {"images": budget.images, "likelihood_images": budget.weighed, **bounds}


def mask_scores(squares: Int[Tensor, "n side side"], source: Source) -> dict[str, float]:
    """How well these labels, of the first images at the model's size, divide those images at their own size."""
    assert source.masks is not None
    true = source.masks[: len(squares)]
    found = np.zeros(true.shape, np.int16)
    for index, square in enumerate(squares.short().numpy()):
        height, width = source.shape(index)
        found[index, :height, :width] = unletterbox_labels(square, height, width)
    if not (true > 0).any():  # none of these images has a masked object
        return {}
    return {"fg_ari": fg_ari(found, true), "miou": miou(found, true), "msc": msc(found, true)}


def detection_scores(level: str, tally: Detection) -> list[tuple[str, float]]:
    """Where the labels hold no object, only the error of the count says anything."""
    names = _DETECTION if tally.true else ("count_error",)
    return [(f"{level}_{name}", getattr(tally, name)) for name in names if tally.scenes]
