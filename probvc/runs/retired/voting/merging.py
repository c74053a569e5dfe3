"""Merge the cells that have found one object. Their presences are independent, so they cannot agree by themselves."""

import math

import torch
from jaxtyping import Float, Int
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor

from probvc.neighbours import point_tree
from probvc.nn.rich.frames import color_at
from probvc.nn.rich.tiles import DISC, USUAL_HALF, Tiles

_POSSIBLE, NEVER = -2.5, -12.0  # log odds
LARGEST = 0.9  # the log of the largest box's side over the usual one, in these runs
LARGEST_HALF = USUAL_HALF * math.exp(LARGEST)
_SLIVER, _FADED = 3.0, 0.4  # a sliver's contrast falls under this share within so many pixels of the image's edge
_NEAR = 0.55  # two centres are one if they are nearer than this share of the larger box's half side
_TOUCHING = 0.6  # two nodes touch if they are nearer than this share of both half sides
_WAIST = 0.92  # a cross-section under this share of those at its ends
_SAME_HUE = math.cos(0.5)


def merge(
    logit: Float[Tensor, "images cells"],
    pose: Float[Tensor, "images cells 5"],
    contrast: Float[Tensor, "images 3 height width"],
    drop_slivers: bool = True,
) -> tuple[Tensor, Tensor]:
    """The log odds and the poses of the cells, with one cell left for each object."""
    tiles, plates = Tiles((contrast.shape[2], contrast.shape[3]), LARGEST), logit.shape
    frame = tiles.frame(pose.detach())
    centre, half = frame[..., :2], frame[..., 2:3].exp() * tiles.box(pose.detach())
    if drop_slivers:
        logit = logit.masked_fill(is_sliver(contrast, centre), NEVER)
    logit, centre, half = logit.flatten(), centre.flatten(0, 1), half.flatten(0, 1)  # cells count through all images

    # Of cells that point at one place, the surest takes their summed probability.
    surer, other = _neighbours(logit, centre, len(tiles), _POSSIBLE)
    apart = ((centre[surer] - centre[other]) / half[surer].maximum(half[other])).norm(dim=1)
    same = apart < _NEAR
    pooled = logit.sigmoid().index_add(0, surer[same], logit[other[same]].sigmoid()).clamp(1e-9, 0.999).logit()
    logit = logit.maximum(pooled).index_fill(0, other[same], NEVER)

    # Nodes that share a convex thing become one, in the box that holds them all.
    surer, other = _neighbours(logit, centre, len(tiles), 0)
    touching = ((centre[surer] - centre[other]) / (half[surer] + half[other])).norm(dim=1) < _TOUCHING
    surer, other = surer[touching], other[touching]
    joined = ~_has_waist(contrast, surer // len(tiles), centre[surer], centre[other], (half[surer] + half[other]) / 2)
    if not joined.any():
        return logit.view(plates), pose
    cells = _groups(surer[joined], other[joined])
    low, high = (centre[cells] - DISC * half[cells]).amin(1), (centre[cells] + DISC * half[cells]).amax(1)
    fits = (joint_half := (high - low) / 2 / DISC).amax(1) < 1.25 * LARGEST_HALF
    cells = cells[fits]
    poses = tiles.poses((low + high)[fits, None] / 2, joint_half[fits, None], cells % len(tiles))
    best = torch.arange(len(cells), device=cells.device), poses[..., :2].abs().amax(2).argmin(1)
    surest, logit, pose = logit[cells].amax(1), logit.index_fill(0, cells.flatten(), NEVER), pose.flatten(0, 1).clone()
    logit[cells[best]], pose[cells[best], :4] = surest, poses[best]
    return logit.view(plates), pose.unflatten(0, plates)


def _neighbours(logit: Tensor, centre: Tensor, per_image: int, least: float) -> Int[Tensor, "2 pairs"]:
    """The pairs of nearby cells whose log odds pass `least`, image by image: the surer of each, and the other."""
    cells, reach = (logit > least).nonzero()[:, 0], 1.5 * LARGEST_HALF
    cells = cells[logit[cells].argsort(descending=True, stable=True)]
    # A third axis keeps the images apart.
    places = torch.column_stack([centre[cells], 2 * reach * (cells // per_image)])
    pairs = cells[
        torch.from_numpy(point_tree(places.cpu().numpy()).query_pairs(reach, output_type="ndarray")).to(cells)
    ]
    return pairs[(pairs[:, 0] * len(logit) + pairs[:, 1]).argsort()].T


def is_sliver(contrast: Tensor, centre: Float[Tensor, "images cells 2"]) -> Tensor:
    """Whether the image's edge cuts off so much of the thing at `centre` that nobody could call it an object."""
    size = centre.new_tensor(contrast.shape[:1:-1])
    points = (centre.clamp(min=depth).minimum(size - depth) for depth in (0.5, _SLIVER))
    outer, inner = (color_at(contrast, 2 * each / size - 1).square().sum(2).sqrt() for each in points)
    return inner < _FADED * outer


def _has_waist(
    contrast: Tensor, image: Int[Tensor, " n"], a: Float[Tensor, "n 2"], b: Float[Tensor, "n 2"], half: Tensor
) -> Tensor:
    """Whether each `image`, in ascending order, narrows, dims or changes colour between the points `a` and `b`.

    A convex thing's cross-section is never smaller between two places than at both. Two that touch have a waist.
    """
    along = torch.nn.functional.normalize(b - a, dim=1)
    across = DISC * torch.stack([-along[:, 1], along[:, 0]], 1) * half
    steps, offsets = torch.linspace(0, 1, 7).to(a), torch.linspace(-1, 1, 9).to(a)
    points = a[:, None, None] + steps[:, None, None] * (b - a)[:, None, None] + offsets[:, None] * across[:, None, None]
    points = 2 * points / a.new_tensor(contrast.shape[:1:-1]) - 1
    each_own = points.split(image.bincount(minlength=len(contrast)).tolist())
    colors = [color_at(each[None], own.view(1, -1, 2))[0] for each, own in zip(contrast, each_own, strict=True)]
    sections = torch.cat(colors).view(len(a), len(steps), len(offsets), 3).mean(2)
    sizes, first, last = sections.norm(dim=2), sections[:, 0], sections[:, -1]
    chord = sizes[:, :1] + steps * (sizes[:, -1:] - sizes[:, :1])
    return (torch.cosine_similarity(first, last) < _SAME_HUE) | ((sizes / chord)[:, 2:-2].amin(1) < _WAIST)


def _groups(a: Tensor, b: Tensor) -> Int[Tensor, "groups most"]:
    """The sets of cells that the pairs (a, b) connect. The smaller sets repeat their last cell."""
    sets = DisjointSet(a.tolist() + b.tolist())
    for pair in zip(a.tolist(), b.tolist(), strict=True):
        sets.merge(*pair)
    most = max(map(len, groups := sets.subsets()))
    return a.new_tensor([sorted(group) + [max(group)] * (most - len(group)) for group in groups])
