"""Score the trees that a square model's guide samples against labelled ones."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyro
import torch
from numpy.typing import NDArray

from probvc import memory
from probvc.data.source import Objects, Source
from probvc.evaluation.scores import Budget, detection_scores, likelihood_scores, mask_scores
from probvc.guides.rich import RICHGuide
from probvc.inference.batching import batches, over_images
from probvc.inference.rich.ascent import recentred
from probvc.inference.rich.parsing import masks
from probvc.inference.rich.square.trees import Pixels
from probvc.metrics import Detection, match_centres, purity
from probvc.models.rich.scene import walk

_ASCENT = 16  # steps: a bound on the likelihood needs more exact poses than a parse does
_RADIUS = 10  # pixels of the model's image, as in the paper, or of 128 x 128 if it is smaller
_LEAF_BYTES = 400  # the least that one sample of one part's latents takes, with their distributions


def tree_scores(guide: RICHGuide, source: Source, budget: Budget) -> dict[str, float]:
    """Detection at each level by posterior samples; and for the first few images, masks and the likelihood."""
    device, depth = next(guide.parameters()).device, len(guide.model.levels)
    tally = DetectionTally(device, depth)
    with guide.model.exact_samples():
        for batch in batches(budget.images, "detection"):
            tally.add(guide, source, batch, budget.samples)
    scores = {"images": budget.images} | tally.scores()
    if source.masks is not None and depth > 1 and budget.weighed:
        labels = over_images(lambda x: masks(guide, x).objects, source, range(budget.weighed), device, "masks")
        scores |= mask_scores(labels, source)
    steps = max(guide.model.config.ascent, _ASCENT)
    proposal = partial(recentred, guide, steps=steps) if guide.model.config.ascent else None
    return scores | likelihood_scores(guide, source, budget, proposal)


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
        scores = {key: each for name, tally in self.levels.items() for key, each in detection_scores(name, tally)}
        if self.shapes:
            templates, shapes = ({key[axis] for key in self.shapes} for axis in (0, 1))
            scores["template_purity"] = purity([[self.shapes[each, shape] for shape in shapes] for each in templates])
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
