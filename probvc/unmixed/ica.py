"""Independent component analysis of concept tokens, and the layers that apply what it finds."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn

_ANGLES, _COARSE_SWEEPS, _FINE_SWEEPS = 16, 3, 1
_STEPS, _STEPS_PER_NOISE = 192, 2  # of the histogram of a noisy code
_BINS, _REACH = 64, 4.0  # of the histogram of a variable with unit variance


class Unmixing(nn.Module):
    """An affine map that ICA sets, and then a linear one that gradients train. Both start as the identity.

    Adam steps each weight on its own, so it can scale or clean a single token only in the tokens' own basis.
    """

    matrix: Tensor
    offset: Tensor

    def __init__(self, count: int, gain: float = 1.0) -> None:
        super().__init__()
        self.register_buffer("matrix", gain * torch.eye(count))
        self.register_buffer("offset", torch.zeros(count))
        self.learned = nn.Parameter(torch.eye(count))

    def forward(self, rows: Float[Tensor, "n count"]) -> Float[Tensor, "n count"]:
        return torch.addmm(self.offset, rows, self.matrix.T) @ self.learned.T

    def follow_with(self, matrix: Tensor, mean: Tensor) -> None:
        """From now on give `matrix @ (what this gave - mean)`."""
        self.offset.copy_(matrix @ (self.learned @ self.offset - mean))
        self.matrix.copy_(matrix @ self.learned @ self.matrix)
        nn.init.eye_(self.learned)


class Mixing(nn.Module):
    """The same two maps in the other order, for a decoder."""

    matrix: Tensor
    offset: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("matrix", torch.eye(count))
        self.register_buffer("offset", torch.zeros(count))
        self.learned = nn.Parameter(torch.eye(count))

    def forward(self, rows: Float[Tensor, "n count"]) -> Float[Tensor, "n count"]:
        return torch.addmm(self.offset, rows @ self.learned.T, self.matrix.T)

    def precede_with(self, matrix: Tensor, mean: Tensor) -> None:
        """From now on treat `rows` as this treated `matrix @ rows + mean`."""
        self.offset.add_(self.matrix @ self.learned @ mean)
        self.matrix.copy_(self.matrix @ self.learned @ matrix)
        nn.init.eye_(self.learned)


@torch.no_grad()
def unmix(codes: Float[Tensor, "n count"], unmixing: Unmixing, mixing: Mixing, least_deviation: float) -> None:
    """Make `unmixing`, which gave `codes`, give their independent components, and make `mixing` undo the change.

    Directions in which the codes vary by less than `least_deviation` are dropped, and their tokens become zero.
    """
    centred = codes - (mean := codes.mean(0))
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(codes))
    if not (kept := variances > least_deviation**2).any():
        return
    whitening = (axes[:, kept] * variances[kept].rsqrt()).T
    rows = independent_rotation(centred @ whitening.T) @ whitening
    rows = rows / rows.norm(dim=1, keepdim=True)  # so that noise of one size means as much after as before
    rows = rows[(centred @ rows.T).square().sum(0).argsort(descending=True)]
    forward = nn.functional.pad(rows, (0, 0, 0, codes.shape[1] - len(rows)))
    unmixing.follow_with(forward, mean)
    mixing.precede_with(torch.linalg.pinv(forward), mean)


def independent_rotation(white: Float[Tensor, "n count"]) -> Float[Tensor, "count count"]:
    """The rotation under which whitened variables have the least entropy in sum, and so depend least on each other.

    Random pairs are turned in their plane, each to the best of all its angles (Learned-Miller and Fisher, 2003).
    Gradient descent would stop at the nearest of the many local minima that discrete factors make.
    """
    count, variables = white.shape[1], white.T.clone()
    rotation = torch.eye(count).to(white)
    coarse = torch.arange(_ANGLES).to(white) * (math.pi / 2 / _ANGLES)
    fine = (coarse - coarse[_ANGLES // 2]) / 6
    for angles in [coarse] * (_COARSE_SWEEPS * count) + [fine] * (_FINE_SWEEPS * count):
        first, second = torch.randperm(count, device=white.device)[: count // 2 * 2].view(2, -1)
        tried = _turned(variables[first], variables[second], angles[:, None, None])
        best = angles[(_entropy(tried[0]) + _entropy(tried[1])).argmin(0), None]
        for rows in variables, rotation:
            rows[first], rows[second] = _turned(rows[first], rows[second], best)
    return rotation


def histogram(places: Float[Tensor, "*batch n"], bins: int) -> Float[Tensor, "*batch bins"]:
    """The share of the values at each of 0 ... bins - 1. A value between two of these is split between them."""
    places = places.clamp(0, bins - 1.001)
    below, counts = places.long(), places.new_zeros(*places.shape[:-1], bins)
    above = places - below
    return counts.scatter_add_(-1, below, 1 - above).scatter_add_(-1, below + 1, above) / places.shape[-1]


def binned_information(concepts: Tensor, noisy: Tensor, earlier: Tensor, noise: float) -> Tensor:
    """The nats that noisy codes hold about their images, summed, by a histogram of these and some `earlier` ones."""
    bins = torch.arange(_STEPS).to(noisy)

    def places(tokens: Tensor) -> Tensor:
        return (tokens.flatten(1).T * (_STEPS_PER_NOISE / noise) + _STEPS / 2).clamp(0, _STEPS - 1.001)

    kernel = (-0.5 * ((bins - bins[:, None]) / _STEPS_PER_NOISE).square()).clamp(min=-30).exp()
    log_density = (histogram(places(torch.cat([concepts.detach(), earlier])), _STEPS) @ kernel + 1e-4).log()
    below = (at := places(noisy)).long()
    return -log_density.gather(1, below).lerp(log_density.gather(1, below + 1), at - below).mean(1).sum()


def _entropy(values: Float[Tensor, "*batch n"]) -> Float[Tensor, " *batch"]:
    return torch.special.entr(histogram((values + _REACH) * (_BINS / 2 / _REACH), _BINS)).sum(-1)


def _turned(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    return angle.cos() * x + angle.sin() * y, angle.cos() * y - angle.sin() * x
