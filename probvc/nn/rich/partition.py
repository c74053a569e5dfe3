"""Share a level's nodes among parents: the sets that could be siblings, and the best choice of disjoint sets."""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import one_hot, pad

_BEAM = 32
_NEVER = -1e9


def nearby_sets(
    position: Float[Tensor, "images nodes 2"], found: Bool[Tensor, "images nodes"], radius: float, most: int
) -> list[tuple[Int[Tensor, " sets"], Int[Tensor, "sets size"]]]:
    """For each size up to `most`, the sets that lie within `radius` of their own mean: their images and members."""
    follows = (torch.cdist(position, position) < 2 * radius).triu(1) & found[:, None]
    image, members = found.nonzero().split(1, 1)
    image, sets = image[:, 0], []
    for _ in range(most):
        points = position[image[:, None], members]
        fits = (points - points.mean(1, keepdim=True)).norm(dim=-1).amax(1) < radius
        sets.append((image[fits], members[fits]))
        smaller, joiner = follows[image[:, None], members].all(1).nonzero(as_tuple=True)
        image, members = image[smaller], torch.cat([members[smaller], joiner[:, None]], 1)
    return sets


def best_disjoint(
    holds: Bool[Tensor, "images sets nodes"], gain: Float[Tensor, "images sets"], most: int
) -> Int[Tensor, "images most"]:
    """Up to `most` sets that share no node and have the greatest total gain, by beam search; -1 for the rest.

    Sets are taken in the order of their first nodes, so that no choice is met twice. An unfinished choice is ranked as
    if each node still to come would get its best share of any set's gain.
    """
    (count, _, nodes), holds = holds.shape, holds.to(gain)
    first, gain = holds.argmax(2), gain.where(holds.any(2), _NEVER)
    share = (holds * (gain / holds.sum(2).clamp(min=1))[..., None]).amax(1).relu()
    to_come = share[:, None] * (torch.arange(nodes, device=gain.device) > first[..., None]) * (1 - holds)

    rows = torch.arange(count, device=gain.device)[:, None]
    taken, total, last = holds.new_zeros(count, 1, nodes), gain.new_zeros(count, 1), first.new_full((count, 1), -1)
    chosen, best, best_total = first.new_zeros(count, 1, 0), first.new_full((count, most), -1), total
    for step in range(most):
        allowed = (taken @ holds.mT == 0) & (first[:, None] > last[..., None])
        totals = (total[..., None] + gain[:, None]).where(allowed, _NEVER)
        ranks = (totals + (1 - taken) @ to_come.mT).flatten(1)
        # The best choice that stops here need not be one with the best prospects.
        moves = torch.cat([totals.flatten(1).argmax(1, keepdim=True), ranks.topk(min(_BEAM, ranks.shape[1]))[1]], 1)
        before, added = moves // gain.shape[1], moves % gain.shape[1]
        taken, total, last = taken[rows, before] + holds[rows, added], totals[rows, before, added], first[rows, added]
        chosen = torch.cat([chosen[rows, before], added[..., None]], 2)
        best = pad(chosen[:, 0], (0, most - 1 - step), value=-1).where(total[:, :1] > best_total, best)
        best_total = best_total.maximum(total[:, :1])
        chosen, taken, total, last = (each[:, 1:] for each in (chosen, taken, total, last))
        if total.max() < _NEVER / 2:
            break
    return best


def membership(members: Int[Tensor, "*sets slots"], nodes: int) -> Bool[Tensor, "*sets nodes"]:
    """Which nodes fill these slots, where -1 is a vacancy."""
    return one_hot(members + 1, nodes + 1)[..., 1:].any(-2)
