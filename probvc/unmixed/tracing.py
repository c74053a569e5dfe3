"""Find, without labels, the curve that a concept's tokens lie along."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from probvc.neighbours import point_tree, short_path
from probvc.nn.vct.concepts import Concepts
from probvc.unmixed.curves import MOST_KNOTS, Codes, Curve

Floats = NDArray[np.floating]
Decode = Callable[[Concepts], Tensor]

_MOST_STATES, _FEWEST_IMAGES = 96, 200
_ALIKE = 3  # times the noise; nearer states are one
_RARE = 0.3  # a state with less than this share of the usual weight is taken for misread images
_THIN = 0.85  # a concept's states must leave under this share of what they would leave of independent tokens
_CRISP = 0.02  # states that leave more of the variance are a cloud, though a path could be threaded through it
_CONTEXTS = 24  # images in which each state is drawn, to see how unlike two states look
_LEAST_STATES, _NEAR_STEPS = 5, 3  # in a piece; and on either side of a step, with which it is compared
_UNEVEN = 0.15  # how much more or less common than its share a piece may be
_BULGE = 1.5  # how much further apart than their ends the middles of two pieces may be
_SURPRISING, _LEAST_SPREAD = 3.5, 0.1  # standard errors; and the least deviation of the steps' log lengths


def find_curves(codes: Codes, groups: list[list[int]], spare: list[int], decode: Decode, noise: float) -> list[Curve]:
    """The curves of those `groups` of tokens that have one.

    Args:
        codes: The tokens of some images.
        groups: The tokens of each concept.
        spare: Tokens that hold nothing, and so can be the curves' slots.
        decode: From tokens to anything in which distances say how unlike their pictures are.
        noise: The noise with which the tokens were trained.
    """
    curves: list[Curve] = []
    for group in groups if len(codes) >= _FEWEST_IMAGES else ():
        room = MOST_KNOTS - sum(len(curve.knots) for curve in curves) >= _MOST_STATES
        if room and len(group) > 1 and (curve := _curve(codes, group, decode, noise)):
            # A slot loses what it held. A curve leaves least of its faintest tokens.
            free, needed = spare + sorted(group, key=lambda token: codes[:, token].var().item()), curve.places.shape[1]
            curves.append(curve._replace(slots=free[:needed]))
            spare = spare[needed:]
    return curves


def _curve(codes: Codes, tokens: list[int], decode: Decode, noise: float) -> Curve | None:
    """A curve through the values that these `tokens` take, unless they fill their space. It has no slots yet.

    Its knots are the concept's usual states, in the order of a short path through their pictures. Where that path is
    several like runs with jumps between them, such as each shape from small to large, they become its pieces.
    """
    points = codes[:, tokens].double().cpu().numpy()
    if len(states := _states(points, noise)) < 2:
        return None
    misses, nearest = point_tree(states).query(points)
    variance = points.var(0).sum()
    if np.median(misses) ** 2 >= _CRISP * variance:
        return None
    weights = np.bincount(nearest, minlength=len(states)) / len(points)
    knots, drawn = torch.as_tensor(states).to(codes), codes[:_CONTEXTS, None].repeat(1, len(states), 1)
    drawn[..., tokens] = knots
    pictures = decode(drawn.flatten(0, 1)[..., None]).view(*drawn.shape[:2], -1).transpose(0, 1).flatten(1)
    distances = torch.cdist(pictures, pictures).double().cpu().numpy()

    path = short_path(distances)
    pieces = _pieces(path, distances, weights)
    pieces = [pieces[0], *(_running_like(pieces[0], piece, distances, weights) for piece in pieces[1:])]
    if len(pieces) == 2 and _are_arcs(pieces[0], pieces[1], distances):
        pieces = [path]
    places = [np.concatenate([_quantiles(weights[piece]) for piece in pieces])]
    if len(pieces) > 1:
        places.append(_quantiles(np.ones(len(pieces))).repeat([len(piece) for piece in pieces]))
    joined = np.concatenate([piece != piece[-1] for piece in pieces])
    reach = float(12 * variance) ** 0.5  # so that a place varies as much as the tokens did
    spread = reach * (torch.as_tensor(np.stack(places, 1)).to(codes) - 0.5)
    return Curve(tokens, knots[np.concatenate(pieces)], spread, torch.as_tensor(joined, device=codes.device), [])


def _states(points: Floats, noise: float) -> Floats:
    """The points that stand for the rest, by k-means; or none, if they do so poorly."""
    from scipy.cluster.hierarchy import fclusterdata
    from sklearn.cluster import KMeans

    def clustered(points: Floats) -> KMeans:
        with warnings.catch_warnings(action="ignore"):  # of fewer distinct points than clusters
            return KMeans(min(_MOST_STATES, len(points) // 8), n_init=1, random_state=0).fit(points)

    fine = clustered(points)
    if fine.inertia_ >= _THIN * clustered(np.random.default_rng(0).permuted(points, axis=0)).inertia_:
        return points[:0]
    radius = max(_ALIKE * noise, 1.5 * np.sqrt(fine.inertia_ / len(points)))
    state_of = fclusterdata(fine.cluster_centers_, radius, "distance", method="average")[fine.labels_]
    names, counts = np.unique(state_of, return_counts=True)
    usual = names[counts > _RARE * np.average(counts, weights=counts)]
    return np.stack([points[state_of == name].mean(0) for name in usual])


def _pieces(path: NDArray[np.intp], distances: Floats, weights: Floats) -> list[NDArray[np.intp]]:
    """Cut the path into equally common pieces, if for some number of them the cuts fall on unusually long steps."""
    steps = distances[path[:-1], path[1:]]
    real = np.flatnonzero(steps * steps.sum() > steps @ steps / 2)  # the others join two readings of one state
    if (most := (len(real) + 1) // _LEAST_STATES) < 2:
        return [path]
    around = 1 - np.eye(len(real))
    around = np.triu(np.tril(around, _NEAR_STEPS), -_NEAR_STEPS)
    jumps, before = np.log(steps[real] * around.sum(1) / (around @ steps[real])), weights[path].cumsum()[real]

    def surprise(cuts: NDArray[np.intp]) -> float:
        """How far the steps at the cuts stand out from the others, in standard errors."""
        others = np.delete(jumps, cuts)
        return float((jumps[cuts].mean() - others.mean()) * len(cuts) ** 0.5 / max(others.std(), _LEAST_SPREAD))

    def even_cuts(count: int) -> NDArray[np.intp]:
        misses = abs(count * before[:, None] - np.arange(1, count))  # as shares of a piece
        return np.unique(np.where(misses <= misses.min(0).clip(min=_UNEVEN), jumps[:, None], -np.inf).argmax(0))

    cuts = max(map(even_cuts, range(2, most + 1)), key=surprise)
    return np.split(path, real[cuts] + 1) if surprise(cuts) > _SURPRISING else [path]


def _running_like(
    other: NDArray[np.intp], piece: NDArray[np.intp], distances: Floats, weights: Floats
) -> NDArray[np.intp]:
    """`piece` or its reverse, whichever looks more like `other` at the same places."""

    def gap(way: NDArray[np.intp]) -> float:
        abreast = abs(_quantiles(weights[other])[:, None] - _quantiles(weights[way])).argmin(1)
        return float(np.average(distances[other, way[abreast]] ** 2, weights=weights[other]))

    return min(piece, piece[::-1], key=gap)


def _are_arcs(first: NDArray[np.intp], second: NDArray[np.intp], distances: Floats) -> bool:
    """Whether two pieces meet at both ends and part in between, as the halves of a circle do."""
    middles = distances[first[len(first) // 2], second[len(second) // 2]]
    return bool(middles > _BULGE * distances[first[[0, -1]], second[[0, -1]]].max())


def _quantiles(weights: Floats) -> Floats:
    """The share of the weight that comes before the middle of each. Such a place says nothing of its piece."""
    return (weights.cumsum() - weights / 2) / weights.sum()
