"""Find, without labels, the concept tokens that belong together, and those that only repeat the others."""

import torch
from jaxtyping import Float, Int
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from probvc.nn.vct.concepts import Concepts

_TOGETHER = 1.25  # how many times more neighbours than by chance two tokens of one concept share
_UNEXPLAINED = 0.25  # the share of its variance that a redundant token may keep to itself


def find_groups(concepts: Concepts) -> Int[Tensor, " concepts"]:
    """A label for each token, shared by tokens in which the same images are near one another."""
    count, tokens = concepts.shape[:2]
    nearest = max(1, count // 8)
    near = concepts.new_zeros(tokens, count, count).scatter_(-1, _neighbours(concepts.transpose(0, 1), nearest), 1)
    overlap = near.flatten(1) @ near.flatten(1).T / nearest**2
    _, labels = connected_components((overlap > _TOGETHER).cpu().numpy())
    return torch.from_numpy(labels).to(concepts.device, torch.long)


def redundant_token(concepts: Concepts, noisy: Concepts, group: list[int]) -> int | None:
    """The faintest token of `group` whose value can be looked up from the others' `noisy` values, if there is one."""
    if len(group) < 2 or len(concepts) < 2:
        return None
    variances = concepts.var(0).sum(-1)
    for token in sorted(group, key=lambda token: float(variances[token])):
        others = noisy[:, [other for other in group if other != token]].flatten(1)
        guess = concepts[_neighbours(others, min(4, len(concepts) - 1)), token].mean(1)
        if (guess - concepts[:, token]).square().sum(-1).mean() < _UNEXPLAINED * variances[token]:
            return token
    return None


def _neighbours(points: Float[Tensor, "*batch n dim"], count: int) -> Int[Tensor, "*batch n count"]:
    distances = torch.cdist(points, points)
    distances.diagonal(dim1=-2, dim2=-1).fill_(torch.inf)
    return distances.topk(count, largest=False).indices
