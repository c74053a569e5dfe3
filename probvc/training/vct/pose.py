"""Find, without labels, the pose in which images with the same colours differ."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from probvc.nn.vct.concepts import Codes
from probvc.nn.vct.pose import TILTS, PoseReader, Poses, PoseSurface, harmonics

Mates = Int[Tensor, "n mates"]

_STEPS, _PAIRS, _RATE = 1000, 128, 5e-3
_HOPS = 4  # the nearest palettes are of nearly the same pose, so a pair is the ends of a short random walk
_ANGLE_NOISE, _TILT_NOISE = 0.2, 0.4  # so that near poses look alike
_TILT_COST, _SHARED_COST = 3.0, 8.0
_SURFACE_RATE = 4.0  # its coefficients are larger than a network's weights
_MOST_LEFT = 0.65  # of the squared differences between mates
_FEWEST_IMAGES = 200
_SEAMS = 96  # places at which the circle may be cut


def differences(codes: Codes, mates: Mates) -> Float[Tensor, " count"]:
    """Each token's mean squared difference between an image and another view of what it shows."""
    return (codes - codes[_walk(mates, torch.arange(len(codes)))]).square().mean(0)


def find_pose(codes: Codes, mates: Mates, tokens: list[int], spare: list[int]) -> tuple[PoseReader, PoseSurface] | None:
    """A reader and a surface for these `tokens`, unless a pose explains too little of how mates differ in them.

    With R = C - S(θ, t) for what the pose leaves of an image's tokens, and primes for its mate's, they minimise

        ‖R - R'‖² + a ‖t‖² + b Σ_j E[t_j t'_j] / Var t_j

    Without the last term, the tilts t would also say what the thing is, which mates share.

    Args:
        codes: The tokens of some images.
        mates: For each, the rows of others with nearly its colours.
        tokens: Those that the pose may be spread over.
        spare: Tokens that hold nothing, and so can be its slots.
    """
    if len(codes) < _FEWEST_IMAGES or len(tokens) < 2 + TILTS:
        return None
    used = codes.new_zeros(codes.shape[1])
    used[tokens] = 1
    codes, others = codes * used, _walk(mates, torch.arange(len(codes)))
    reader, surface = _first_reader(codes, others), PoseSurface(codes.shape[1]).to(codes)
    with torch.enable_grad():
        _fit(reader, codes, mates, _regress(codes, reader(codes), others))
    reader.direct *= used[:, None]
    reader.first *= used[:, None]
    reader.seam += _emptiest(reader(codes)[:, 0]) + torch.pi
    surface.coefficients.copy_(_regress(codes, poses := reader(codes), others))
    rest = codes - harmonics(poses) @ surface.coefficients
    if not (rest - rest[others]).square().sum() < _MOST_LEFT * (codes - codes[others]).square().sum():
        return None
    free = spare + sorted(tokens, key=lambda token: rest[:, token].var().item())  # a slot loses what it held
    surface.slots.copy_(torch.tensor(free[: 1 + TILTS]))
    return reader, surface


def _walk(mates: Mates, rows: Int[Tensor, " n"]) -> Int[Tensor, " n"]:
    for _ in range(_HOPS):
        rows = mates[rows, torch.randint(mates.shape[1], rows.shape)]
    return rows


def _first_reader(codes: Codes, others: Int[Tensor, " n"]) -> PoseReader:
    """It reads the directions in which mates differ most: the first two as the angle, and the next as the tilts."""
    reader, deviations = PoseReader(codes.shape[1]).to(codes), codes.std(0)
    axes = torch.linalg.svd(codes - codes[others], full_matrices=False).Vh[: 2 + TILTS].T
    reader.mean.copy_(codes.mean(0))
    reader.direct.copy_(axes / (codes @ axes).std(0).clamp(min=1e-3))
    for weight in reader.first, reader.second:
        weight.uniform_(-(len(weight) ** -0.5), len(weight) ** -0.5)
    reader.first /= (deviations * deviations.mean()).sqrt().clamp(min=0.1)[:, None]  # half-way to being white
    return reader


def _fit(reader: PoseReader, codes: Codes, mates: Mates, coefficients: Float[Tensor, "features count"]) -> None:
    weights = [reader.direct, reader.first, reader.second, reader.last, reader.biases, coefficients]
    for weight in weights:
        weight.requires_grad_()
    optimizer = torch.optim.Adam([{"params": weights[:-1]}, {"params": weights[-1:]}], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, [_RATE, _SURFACE_RATE * _RATE], _STEPS)
    noise = codes.new_tensor([_ANGLE_NOISE, *[_TILT_NOISE] * TILTS])
    for _ in range(_STEPS):
        rows = torch.randint(len(codes), (_PAIRS,))
        poses = reader(pairs := codes[torch.cat([rows, _walk(mates, rows)])])
        rest, of_mates = (pairs - harmonics(poses + noise * torch.randn_like(poses)) @ coefficients).chunk(2)
        tilts = poses[:, 1:]
        shared = torch.mul(*(tilts - tilts.mean(0)).chunk(2)).mean(0) / (tilts.var(0) + 1e-3)
        loss = (rest - of_mates).square().sum(1).mean() + _TILT_COST * tilts.square().sum(1).mean()
        optimizer.zero_grad()
        (loss + _SHARED_COST * shared.sum()).backward()
        optimizer.step()
        schedule.step()
    for weight in weights:
        weight.requires_grad_(False).grad = None


def _regress(codes: Codes, poses: Poses, others: Int[Tensor, " n"]) -> Float[Tensor, "features count"]:
    """The surface that best explains how mates differ. What a thing is cancels in the difference."""
    moves = harmonics(poses) - harmonics(poses[others])
    ridge = 1e-4 * len(codes) * torch.eye(moves.shape[1]).to(moves)
    return torch.linalg.solve(moves.T @ moves + ridge, moves.T @ (codes - codes[others])).contiguous()


def _emptiest(angles: Float[Tensor, " n"]) -> Tensor:
    """The rarest of these angles in (-π, π), where a jump from one end to the other splits the fewest like images."""
    counts = angles.histc(_SEAMS, -torch.pi, torch.pi)
    return ((counts + counts.roll(1)).argmin() / _SEAMS * 2 - 1) * torch.pi
