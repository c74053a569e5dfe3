"""Score a run on a source of images: every metric that the source's labels allow."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyro
import torch
from numpy.typing import NDArray

from probvc import memory
from probvc.data.source import Objects, Source
from probvc.guides import MaskGuide, RICHGuide, VCTGuide
from probvc.inference.batching import batches, over_images
from probvc.inference.concept_scores import concept_scores
from probvc.inference.likelihood import Importance, check_samples, exact_samples, importance, nll_floor
from probvc.inference.mask_scores import mask_scores, object_scores
from probvc.inference.parsing import Pixels, masks
from probvc.inference.rich.evaluation import tiled_scores
from probvc.metrics import Detection, match_centres, purity
from probvc.models import RICHModel
from probvc.models.rich import walk

_RADIUS = 10  # pixels of the model's image, as in the paper, or of 128 x 128 if it is smaller
_LEAF_BYTES = 400  # the least that one sample of one part's latents takes, with their distributions


class DetectionTally:
    """Running counts of how a RICH guide's sampled trees match the labelled ones."""

    def __init__(self, device: str | torch.device = "cpu", depth: int = 2) -> None:
        self.device, self.depth = device, depth
        self.levels = {"group": Detection(), "object": Detection(), "part": Detection()}
        self.shapes: Counter[tuple[int, Any]] = Counter()
        """Matched parts, by (template, true shape)."""

    @torch.no_grad()
    def add(self, guide: Callable[..., Any], source: Source, indices: Sequence[int], samples: int) -> None:
        """Count `samples` posterior draws for each of `source`'s images at `indices` that has labels."""
        labels = {index: objects for index in indices if (objects := source.objects(index)) is not None}
        if not labels:
            return
        x = source.images(labels, self.device)
        leaves = math.prod(len(level.cells) for level in guide.model.levels) if isinstance(guide, RICHGuide) else 1
        memory.require(_LEAF_BYTES * leaves * samples * len(x), f"--samples {samples}", x.device)
        with pyro.plate("particles", samples, dim=-2 - self.depth):
            tree = guide(x)
        pixels = [Pixels(*source.shape(index)) for index in labels]
        radius = np.array([2 * _RADIUS / max(128, x.shape[-1]) * each.unit for each in pixels])
        truths = {
            "group": [_groups(objects) for objects in labels.values()],
            "object": list(labels.values()),
            "part": [[part for item in objects for part in item["parts"]] for objects in labels.values()],
        }
        for name, nodes, alive in walk(tree):
            position = nodes.frame[..., :2].where(alive[..., None] > 0, torch.nan).cpu().flatten(2, -2)
            found = torch.stack([each.point(position[:, i]) for i, each in enumerate(pixels)], 1).numpy()
            true = _padded_centres(truths[name])
            matches = match_centres(found, true, radius)
            if any(truths[name]) or (name != "group" and not any(truths["object"])):  # labels may mark objects alone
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


def _groups(objects: Objects) -> Objects:
    """The centre of each set of objects that share a `group`."""
    members = defaultdict(list)
    for item in objects:
        if "group" in item:
            members[str(item["group"])].append((item["x"], item["y"]))
    return [dict(zip("xy", np.mean(centres, 0), strict=True)) for centres in members.values()]


def _padded_centres(scenes: list[Objects]) -> NDArray[np.float64]:
    centres = np.full((len(scenes), max(map(len, scenes)), 2), np.nan)
    for i, nodes in enumerate(scenes):
        for j, node in enumerate(nodes):
            centres[i, j] = node["x"], node["y"]
    return centres
