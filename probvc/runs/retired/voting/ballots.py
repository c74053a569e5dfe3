"""Pool what several detectors, or one at several scales, have found in the same images."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

from probvc.neighbours import nearest_first, point_tree
from probvc.nn.rich.tiles import STRIDE, Shape, Tiles
from probvc.runs.retired.voting.merging import LARGEST, LARGEST_HALF, NEVER, is_sliver

_LEAST_CHANCE = 0.03  # of a node that is put to the vote
_NEAR = 0.5  # two cells of one view point at one place if their centres are nearer than so many half sides
_NEAREST_CELLS = 6  # among which an object looks for a free one


class Ballot(NamedTuple):
    """Candidate objects, each with its image, its probability, and its box as (x, y, half width, half height)."""

    image: NDArray[np.intp]
    chance: NDArray[np.float64]
    box: NDArray[np.float64]

    @classmethod
    def of(
        cls,
        logit: Float[Tensor, "images cells"],
        pose: Float[Tensor, "images cells 5"],
        seen: Sequence[int],
        shape: Shape,
    ) -> Self:
        """From the cells of images of `shape`, which were resampled to the shape `seen`."""
        tiles, chance, pose = Tiles((seen[0], seen[1]), LARGEST), logit.detach().sigmoid(), pose.detach()
        frame, kept = tiles.frame(pose), chance > _LEAST_CHANCE
        box = torch.cat([frame[..., :2], frame[..., 2:3].exp() * tiles.box(pose)], -1)[kept].cpu().numpy()
        scale = np.tile(np.divide(shape, seen)[::-1], 2)
        return cls(kept.nonzero()[:, 0].cpu().numpy(), chance[kept].double().cpu().numpy(), box * scale)

    def pooled(self) -> Self:
        """Candidates that point at one place become one, with their summed probability and their mean box."""
        image, chance, box = ranked = self._rows(np.argsort(-self.chance, kind="stable"))
        surer, other = point_tree(ranked.places()).query_pairs(LARGEST_HALF, output_type="ndarray").T
        same, owner = _apart(box[surer], box[other]) < _NEAR, np.arange(len(chance))
        np.minimum.at(owner, other[same], surer[same])
        while (owner[owner] != owner).any():
            owner = owner[owner]
        total, weighted = np.zeros_like(chance), np.zeros_like(box)
        np.add.at(total, owner, chance)
        np.add.at(weighted, owner, chance[:, None] * box)
        kept = total > 0
        return type(self)(image[kept], total[kept].clip(max=1), weighted[kept] / total[kept, None])

    def without_slivers(self, contrast: Float[Tensor, "images 3 height width"]) -> Self:
        centres = torch.from_numpy(self.box[:, :2]).to(contrast)
        each_own = centres.split(np.bincount(self.image, minlength=len(contrast)).tolist())
        cut = [is_sliver(image[None], own[None])[0] for image, own in zip(contrast, each_own, strict=True)]
        return self._rows(~torch.cat(cut).cpu().numpy())

    def transposed(self) -> Self:
        return self._replace(box=self.box[:, [1, 0, 3, 2]])

    def places(self) -> NDArray[np.float64]:
        """The centres, with a third axis that keeps the images apart."""
        return np.column_stack([self.box[:, :2], 4 * LARGEST_HALF * self.image])

    def _rows(self, which: NDArray[np.intp] | NDArray[np.bool_]) -> Self:
        return type(self)(self.image[which], self.chance[which], self.box[which])


def vote(ballots: Sequence[Ballot], says: Sequence[float]) -> Ballot:
    """Each object's probability is its mean over the ballots, weighted by their `says`, and so is its box.

    Candidates are paired one to one. So where some ballots see two objects and the rest one, the second object has
    the share of those that saw it, and is not swallowed by the first.
    """
    tally = Ballot(np.empty(0, np.intp), np.empty(0), np.empty((0, 4)))
    for ballot, say in zip(ballots, np.divide(says, sum(says)), strict=True):
        partner, (image, chance, box) = _partners(ballot, tally), tally
        old, weight = partner >= 0, say * ballot.chance
        chance[rows := partner[old]] += weight[old]
        box[rows] += (weight[old] / chance[rows])[:, None] * (ballot.box[old] - box[rows])
        tally = Ballot(np.r_[image, ballot.image[~old]], np.r_[chance, weight[~old]], np.r_[box, ballot.box[~old]])
    return tally


def into_cells(tally: Ballot, pose: Float[Tensor, "images cells 5"], shape: Shape) -> tuple[Tensor, Tensor]:
    """The cells' log odds and poses, with each object in a cell of its own. The surest have the first choice."""
    tiles, count = Tiles(shape), len(tally.chance)
    nearest = point_tree(tiles.centres(pose).cpu().numpy()).query(tally.box[:, :2], range(1, _NEAREST_CELLS + 1))
    objects, choices = np.nonzero(nearest[0] < 2 * STRIDE)
    cells = tally.image[objects] * len(tiles) + nearest[1][objects, choices]
    rank = np.argsort(np.argsort(-tally.chance))
    cells = nearest_first(objects, cells, rank[objects] * _NEAREST_CELLS + choices, count)
    chance, box = (torch.from_numpy(each[cells >= 0]).to(pose) for each in tally[1:])
    taken = torch.from_numpy(cells[cells >= 0]).to(pose.device)
    logit, poses = pose.new_full((pose[..., 0].numel(),), NEVER), pose.flatten(0, 1).clone()
    logit[taken], poses[taken, :4] = chance.logit(1e-4), tiles.poses(box[:, :2], box[:, 2:], taken % len(tiles))
    return logit.view(pose.shape[:2]), poses.view_as(pose)


def _partners(ballot: Ballot, tally: Ballot) -> NDArray[np.intp]:
    """For each candidate, the object of the tally that it is, or -1. One's centre must lie in the other's box."""
    ours, theirs = point_tree(ballot.places()), point_tree(tally.places())
    pairs = ours.sparse_distance_matrix(theirs, LARGEST_HALF, output_type="ndarray")
    nearness = 1 - _apart(ballot.box[pairs["i"]], tally.box[pairs["j"]])
    new, old, nearness = pairs["i"][nearness > 0], pairs["j"][nearness > 0], nearness[nearness > 0]
    return nearest_first(new, old, -nearness * ballot.chance[new] * np.sqrt(tally.chance[old]), len(ballot.chance))


def _apart(a: NDArray[np.float64], b: NDArray[np.float64]) -> NDArray[np.float64]:
    """The distance between the centres of boxes, in half sides of the larger."""
    return np.linalg.norm((a[:, :2] - b[:, :2]) / np.maximum(a[:, 2:], b[:, 2:]), axis=1)
