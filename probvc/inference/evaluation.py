"""Score a run on a source of images: every metric that the source's labels allow."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyro
import torch
from numpy.typing import NDArray

from probvc.data.source import Objects, Source
from probvc.guides import VCTGuide
from probvc.inference.batching import batches
from probvc.inference.concept_scores import concept_scores
from probvc.inference.likelihood import Importance, exact_samples, importance, nll_floor
from probvc.inference.parsing import Pixels
from probvc.metrics import Detection, match_centres, purity
from probvc.models import RICHModel

_RADIUS = 10 / 64  # the paper's 10 pixels at 128 x 128, in the model's coordinates


class DetectionTally:
    """Running counts of how a RICH guide's sampled trees match the labelled ones."""

    def __init__(self, device: str | torch.device = "cpu") -> None:
        self.device = device
        self.levels = {"object": Detection(), "part": Detection()}
        self.shapes: Counter[tuple[int, Any]] = Counter()
        """Matched parts, by (template, true shape)."""

    @torch.no_grad()
    def add(self, guide: Callable[..., Any], source: Source, indices: Sequence[int], samples: int) -> None:
        """Count `samples` posterior draws for each of `source`'s images at `indices` that has labels."""
        labels = {index: objects for index in indices if (objects := source.objects(index)) is not None}
        if not labels:
            return
        with pyro.plate("particles", samples, dim=-4):
            tree = guide(source.images(labels, self.device))
        pixels = [Pixels(*source.shape(index)) for index in labels]
        radius = np.array([_RADIUS * each.unit for each in pixels])
        truths = {
            "object": list(labels.values()),
            "part": [[part for item in objects for part in item["parts"]] for objects in labels.values()],
        }
        alive, with_parts = torch.ones(()), any(truths["part"]) or not any(truths["object"])
        for name, nodes in tree.items():
            alive = alive * nodes.pres.cpu()
            position = nodes.frame[..., :2].cpu().where(alive[..., None] > 0, torch.nan).flatten(2, 3)
            found = torch.stack([each.point(position[:, i]) for i, each in enumerate(pixels)], 1).numpy()
            true = _padded_centres(truths[name])
            matches = match_centres(found, true, radius)
            if name == "object" or with_parts:  # labels may mark the objects alone
                self.levels[name] += Detection.of(found, true, matches)
        self._count_shapes(tree["part"].addr.argmax(-1).flatten(2).cpu().numpy(), matches, truths["part"])

    def _count_shapes(self, templates: NDArray[np.intp], matches: NDArray[np.intp], parts: list[Objects]) -> None:
        matched = matches >= 0
        triples = np.stack([templates[matched], matched.nonzero()[1], matches[matched]], 1)
        for (template, image, part), count in Counter(map(tuple, triples.tolist())).items():
            if "shape" in parts[image][part]:
                self.shapes[template, str(parts[image][part]["shape"])] += count

    def scores(self) -> dict[str, float]:
        scores = {
            f"{name}_{score}": getattr(counts, score)
            for name, counts in self.levels.items()
            for score in ("precision", "recall", "count_error")
            if counts.scenes
        }
        if self.shapes:
            templates, shapes = ({key[axis] for key in self.shapes} for axis in (0, 1))
            scores["template_purity"] = purity([[self.shapes[each, shape] for shape in shapes] for each in templates])
        return scores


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
    """Detection on the first `limit` images, and the likelihood, which costs far more, on the first few of those.

    VCT has no evidence bound, so it gets the scores of its concepts instead; `quick` is for those.
    """
    if isinstance(guide, VCTGuide):
        return concept_scores(guide, source, limit, quick)
    count = len(source) if limit is None else min(limit, len(source))
    device = next(model.parameters()).device
    scores: dict[str, float] = {"images": count}
    if isinstance(model, RICHModel):
        tally = DetectionTally(device)
        with exact_samples(model):
            for batch in batches(count, "detection"):
                tally.add(guide, source, batch, samples)
        scores |= tally.scores()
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


def _padded_centres(scenes: list[Objects]) -> NDArray[np.float64]:
    centres = np.full((len(scenes), max(map(len, scenes)), 2), np.nan)
    for i, nodes in enumerate(scenes):
        for j, node in enumerate(nodes):
            centres[i, j] = node["x"], node["y"]
    return centres
