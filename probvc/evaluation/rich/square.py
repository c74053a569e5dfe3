"""Score the trees that a square model's guide samples against labelled ones."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyro
import torch
from numpy.typing import NDArray
from torch import Tensor

from probvc import memory
from probvc.cores import shared_out
from probvc.data.source import Objects, Source
from probvc.evaluation.scores import Budget, detection_scores, likelihood_scores, mask_scores
from probvc.guides.rich import RICHGuide
from probvc.inference.batching import batches, image_batches
from probvc.inference.rich.ascent import recentred
from probvc.inference.rich.parsing import masks
from probvc.inference.rich.square.trees import Pixels
from probvc.machine import concatenate
from probvc.metrics import Detection, match_centres, purity
from probvc.models.rich.scene import walk

_ASCENT = 16  # steps: a bound on the likelihood needs more exact poses than a parse does
_RADIUS = 10  # pixels of the model's image, as in the paper, or of 128 x 128 if it is smaller
_LEAF_BYTES = 400  # the least that one sample of one part's latents takes, with their distributions

Shapes = Counter[tuple[int, str]]
"""Matched parts, by (template, true shape)."""


def tree_scores(guide: RICHGuide, source: Source, budget: Budget) -> dict[str, float]:
    """Detection at each level by posterior samples; and for the first few images, masks and the likelihood."""
    device, depth = next(guide.parameters()).device, len(guide.model.levels)
    tally = DetectionTally(device, depth)
    with guide.model.exact_samples():
        jobs = (_labelled(source, batch, device) for batch in batches(budget.images, "detection"))
        for counts in shared_out(partial(tally.matched, guide, budget.samples), filter(None, jobs), device):
            tally.pool(*counts)
    scores = {"images": budget.images} | tally.scores()
    if source.masks is not None and depth > 1 and budget.weighed:
        images = image_batches(source, range(budget.weighed), device, "masks")
        labels = shared_out(lambda x: masks(guide, x).objects.short().cpu(), images, device)
        scores |= mask_scores(concatenate(labels, budget.weighed), source)
    steps = max(guide.model.config.ascent, _ASCENT)
    proposal = partial(recentred, guide, steps=steps) if guide.model.config.ascent else None
    return scores | likelihood_scores(guide, source, budget, proposal)


class _Labelled(NamedTuple):
    x: Tensor
    objects: list[Objects]
    pixels: list[Pixels]


def _labelled(source: Source, indices: Sequence[int], device: str | torch.device) -> _Labelled | None:
    """Those of the images at `indices` that have labels, if any has."""
    labels = {index: objects for index in indices if (objects := source.objects(index)) is not None}
    if not labels:
        return None
    return _Labelled(source.images(labels, device), list(labels.values()), [Pixels(*source.shape(at)) for at in labels])


class DetectionTally:
    """Running counts of how a RICH guide's sampled trees match the labelled ones."""

    def __init__(self, device: str | torch.device = "cpu", depth: int = 2) -> None:
        self.device, self.depth = device, depth
        self.levels = {"group": Detection(), "object": Detection(), "part": Detection()}
        self.shapes = Shapes()

    def add(self, guide: Callable[..., Any], source: Source, indices: Sequence[int], samples: int) -> None:
        """Count `samples` posterior draws for each of `source`'s images at `indices` that has labels."""
        if batch := _labelled(source, indices, self.device):
            self.pool(*self.matched(guide, samples, batch))

    def pool(self, levels: dict[str, Detection], shapes: Shapes) -> None:
        self.shapes += shapes
        for name, counts in levels.items():
            self.levels[name] += counts

    @torch.no_grad()
    def matched(self, guide: Callable[..., Any], samples: int, batch: _Labelled) -> tuple[dict[str, Detection], Shapes]:
        """The counts of one batch alone."""
        (x, labels, pixels), levels = batch, {}
        leaves = math.prod(len(level.cells) for level in guide.model.levels) if isinstance(guide, RICHGuide) else 1
        memory.require(_LEAF_BYTES * leaves * samples * len(x), f"--samples {samples}", x.device)
        with pyro.plate("particles", samples, dim=-2 - self.depth):
            tree = guide(x)
        radius = np.array([2 * _RADIUS / max(128, x.shape[-1]) * each.unit for each in pixels])
        truths = {
            "group": [_groups(objects) for objects in labels],
            "object": labels,
            "part": [[part for item in objects for part in item["parts"]] for objects in labels],
        }
        for name, nodes, alive in walk(tree):
            position = nodes.frame[..., :2].where(alive[..., None] > 0, torch.nan).cpu().flatten(2, -2)
            found = torch.stack([each.point(position[:, i]) for i, each in enumerate(pixels)], 1).numpy()
            true = _padded_centres(truths[name])
            matches = match_centres(found, true, radius)
            if any(truths[name]) or (name != "group" and not any(truths["object"])):  # labels may mark objects alone
                levels[name] = Detection.of(found, true, matches)
        return levels, _shapes(tree["part"].addr.argmax(-1).flatten(2).cpu().numpy(), matches, truths["part"])

    def scores(self) -> dict[str, float]:
        scores = {key: each for name, tally in self.levels.items() for key, each in detection_scores(name, tally)}
        if self.shapes:
            templates, shapes = {key[0] for key in self.shapes}, {key[1] for key in self.shapes}
            scores["template_purity"] = purity([[self.shapes[each, shape] for shape in shapes] for each in templates])
        return scores


def _shapes(templates: NDArray[np.intp], matches: NDArray[np.intp], parts: list[Objects]) -> Shapes:
    matched, shapes = matches >= 0, Shapes()
    triples = np.stack([templates[matched], matched.nonzero()[1], matches[matched]], 1)
    for (template, image, part), count in Counter(map(tuple, triples.tolist())).items():
        if "shape" in parts[image][part]:
            shapes[template, str(parts[image][part]["shape"])] += count
    return shapes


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
