"""Merge the cells that have found one object. Their presences are independent, so they cannot agree by themselves."""

import math

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from torch import Tensor

from probvc.nn.rich.frames import color_at
from probvc.nn.rich.tiles import DISC, LARGEST_HALF, Tiles

_POSSIBLE, _NEVER = -2.5, -12.0  # log odds
_SLIVER, _FADED = 3.0, 0.4  # a sliver's contrast falls under this share within so many pixels of the image's edge
_NEAR = 0.55  # two centres are one if they are nearer than this share of the larger box's half side
_NEAR_IF_TAUGHT = 0.65  # ... or this, where no rule about waists follows
_TOUCHING = 0.6  # two nodes touch if they are nearer than this share of both half sides
_WAIST = 0.92  # a cross-section under this share of those at its ends
_SAME_HUE = math.cos(0.5)


def merge(
    logit: Float[Tensor, " cells"],
    pose: Float[Tensor, "cells 5"],
    contrast: Float[Tensor, "3 height width"],
    by_rule: bool = True,
    drop_slivers: bool = True,
) -> tuple[Tensor, Tensor]:
    """The log odds and the poses of an image's cells, with one cell left for each object.

    Unless `by_rule`, nodes that touch stay apart: labels have taught the cells what makes one object.
    """
    tiles = Tiles((contrast.shape[1], contrast.shape[2]))
    frame = tiles.frame(pose.detach())
    centre, half = frame[:, :2], frame[:, 2:3].exp() * tiles.box(pose.detach())

    if drop_slivers:
        logit = logit.masked_fill(_is_sliver(contrast, centre), _NEVER)

    # Of cells that point at one place, the surest takes their summed probability.
    surer, other = _neighbours(logit, centre, _POSSIBLE)
    apart = ((centre[surer] - centre[other]) / half[surer].maximum(half[other])).norm(dim=1)
    same = apart < (_NEAR if by_rule else _NEAR_IF_TAUGHT)
    pooled = logit.sigmoid().index_add(0, surer[same], logit[other[same]].sigmoid()).clamp(1e-9, 0.999).logit()
    logit = logit.maximum(pooled).index_fill(0, other[same], _NEVER)
    if not by_rule:
        return logit, pose

    # Nodes that share a convex thing become one, in the box that holds them all.
    surer, other = _neighbours(logit, centre, 0)
    touching = ((centre[surer] - centre[other]) / (half[surer] + half[other])).norm(dim=1) < _TOUCHING
    surer, other = surer[touching], other[touching]
    joined = ~_has_waist(contrast, centre[surer], centre[other], (half[surer] + half[other]) / 2)
    logit, pose = logit.clone(), pose.clone()
    for cells in _groups(surer[joined], other[joined], len(logit)):
        low, high = (centre[cells] - DISC * half[cells]).amin(0), (centre[cells] + DISC * half[cells]).amax(0)
        if (joint_half := (high - low) / 2 / DISC).max() < 1.25 * LARGEST_HALF:
            poses = tiles.poses((low + high) / 2, joint_half, cells)
            best = int(poses[:, :2].abs().amax(1).argmin())
            surest, logit[cells] = logit[cells].max(), _NEVER
            logit[cells[best]], pose[cells[best], :4] = surest, poses[best]
    return logit, pose


def _neighbours(logit: Tensor, centre: Tensor, least: float) -> tuple[Int[Tensor, " pairs"], Int[Tensor, " pairs"]]:
    """The pairs of nearby cells whose log odds pass `least`: the surer of each, and the other."""
    cells = logit.argsort(descending=True, stable=True)[: int((logit > least).sum())]
    pairs = KDTree(centre[cells].cpu().numpy()).query_pairs(1.5 * LARGEST_HALF, output_type="ndarray")
    surer, other = cells[torch.from_numpy(pairs).to(cells)].T
    return surer, other


def _is_sliver(contrast: Tensor, centre: Float[Tensor, "n 2"]) -> Tensor:
    """Whether the image's edge cuts off so much of the thing at `centre` that nobody could call it an object."""
    size = centre.new_tensor(contrast.shape[:0:-1])
    points = torch.stack([centre.clamp(min=depth).minimum(size - depth) for depth in (0.5, _SLIVER)])
    outer, inner = color_at(contrast.expand(2, -1, -1, -1), 2 * points / size - 1).norm(dim=2)
    return inner < _FADED * outer


def _has_waist(contrast: Tensor, a: Float[Tensor, "n 2"], b: Float[Tensor, "n 2"], half: Tensor) -> Tensor:
    """Whether the image narrows, dims or changes colour between the points `a` and `b`.

    A convex thing's cross-section is never smaller between two places than at both. Two that touch have a waist.
    """
    along = torch.nn.functional.normalize(b - a, dim=1)
    across = DISC * torch.stack([-along[:, 1], along[:, 0]], 1) * half
    steps, offsets = torch.linspace(0, 1, 7).to(a), torch.linspace(-1, 1, 9).to(a)
    points = a[:, None, None] + steps[:, None, None] * (b - a)[:, None, None] + offsets[:, None] * across[:, None, None]
    points = 2 * points / a.new_tensor(contrast.shape[:0:-1]) - 1
    sections = color_at(contrast[None], points.view(1, -1, 2)).view(len(a), len(steps), len(offsets), 3).mean(2)
    sizes, first, last = sections.norm(dim=2), sections[:, 0], sections[:, -1]
    chord = sizes[:, :1] + steps * (sizes[:, -1:] - sizes[:, :1])
    return (torch.cosine_similarity(first, last) < _SAME_HUE) | ((sizes / chord)[:, 2:-2].amin(1) < _WAIST)


def _groups(a: Tensor, b: Tensor, count: int) -> list[Tensor]:
    """The sets of cells that the pairs (a, b) connect."""
    ends = a.cpu().numpy(), b.cpu().numpy()
    _, labels = connected_components(coo_array((np.ones(len(a)), ends), (count, count)), directed=False)
    return [torch.from_numpy(np.flatnonzero(labels == label)).to(a) for label in np.unique(labels[ends[0]])]
