"""The proposal for an object that is to hold some given parts: its layout and pose, and each part's cell and turn.

Frames are in the image's coordinates. Each part stays where it is, and may only turn as its template's symmetry allows.
"""

import itertools
import math
from typing import NamedTuple, cast

import torch
from jaxtyping import Float, Int
from pyro.distributions import Categorical, Normal, TorchDistribution
from torch import Tensor
from torch.nn.functional import pad

from probvc.guides.rich.tree.grouping import Hidden, LayoutScorer
from probvc.models.rich import Composite, RICHModel
from probvc.nn.rich.frames import through, wrap
from probvc.nn.rich.templates import SIDE, to_mask

_STEP = 2 * math.pi / (_TURNS := 180)  # parts turn by multiples of this angle
_NATS_PER_POINT = 2.0  # what a wrong point of a turned template is taken to cost


class Parts(NamedTuple):
    """Each family's parts. The first `number` are real, and the rest repeat one of them."""

    frame: Float[Tensor, "families cells 4"]
    addr: Float[Tensor, "families cells templates"]
    number: Int[Tensor, " families"]


class Family(NamedTuple):
    """An object, and how it holds its parts."""

    what: Float[Tensor, "families what"]
    frame: Float[Tensor, "families 4"]
    depth: Float[Tensor, " families"]
    order: Int[Tensor, "families cells"]
    """Which of the parts is in each cell, or -1."""
    angles: Float[Tensor, "families cells"]
    depths: Float[Tensor, "families cells"]
    """Of the part in each cell."""


class FamilyProposal:
    """q(family | parts), from the guide's fit of each of the model's layouts."""

    def __init__(self, model: RICHModel) -> None:
        self.scorer = LayoutScorer(model, len(model.levels) - 2, learning=False, exact=True)
        self.types = cast(Composite, model.levels[-2].appearance).components
        cells = len(model.levels[-1].cells)
        self.permutations = torch.tensor(list(itertools.permutations(range(cells))), device=self.types.loc.device)
        self.turns = torch.arange(-_TURNS, _TURNS + 1, device=self.types.loc.device)
        self.symmetry = _symmetry(model.memory.templates()[:, :1])

    def __call__(
        self, parts: Parts, upright: Tensor, depth_prior: Normal, hidden: Hidden, given: Family | None = None
    ) -> tuple[Family, Float[Tensor, " families"]]:
        """Draw a family, unless one is `given`, and give its log density. `upright` is its parent's angle."""
        scorer, types, families = self.scorer, self.types, torch.arange(len(upright), device=upright.device)
        log_q = torch.zeros_like(upright)

        def draw(distribution: TorchDistribution, value: Tensor | None, counts: Tensor | bool = True) -> Tensor:
            value = distribution.sample() if value is None else value
            log_q.add_((distribution.log_prob(value) * counts).reshape(len(log_q), -1).sum(1))
            return value

        # The layout, and the parts' cells. An order is listed once for each permutation of its empty cells.
        orders = self.permutations.where(self.permutations < parts.number[:, None, None], -1)
        fits, choice = scorer.fit(parts.frame, parts.addr, orders, hidden), None
        if given is not None:
            choice = (orders == given.order[:, None]).all(2).byte().argmax(1) * len(types.loc) + self._layout(
                given.what
            )
        choice = draw(Categorical(logits=(fits.score + scorer.log_share).flatten(1)), choice)
        fit, order, layout = fits.chosen(choice), orders[families, choice // len(types.loc)], choice % len(types.loc)
        log_q += ((order < 0).sum(1) + 1).lgamma()
        what = draw(Normal(types.loc[layout], types.scale()[layout]), given and given.what)
        log_q.masked_fill_(self._layout(what) != layout, math.inf)  # the way back would take it for another layout

        # Each part's turn, given those before it. Each narrows the object's angle, as in a Kalman filter.
        filled, mean, deviation = order >= 0, scorer.mean[layout], scorer.deviation[layout]
        angles = parts.frame[families[:, None], order, 3]
        symmetry = self.symmetry[parts.addr[families[:, None], order].argmax(-1)]
        angle, variance = upright + wrap(fit.angle - upright), 1 / fit.angle_precision
        for cell in filled.any(0).nonzero()[:, 0].tolist():
            expected, spread = angle + mean[:, cell, 3], variance + deviation[:, cell, 3] ** 2
            nearest = ((expected - angles[:, cell]) / _STEP).round().long()
            turns = nearest[:, None] + self.turns
            errors = angles[:, cell, None] + _STEP * turns - expected[:, None]
            logits = symmetry[:, cell].gather(1, turns % _TURNS) - 0.5 * errors**2 / spread[:, None]
            choice = None
            if given is not None:
                choice = ((given.angles[:, cell] - angles[:, cell]) / _STEP).round().long() - nearest + _TURNS
                log_q.masked_fill_(filled[:, cell] & ((choice - _TURNS).abs() > _TURNS), -math.inf)
                choice = choice.clamp(0, 2 * _TURNS)
            choice = draw(Categorical(logits=logits), choice, filled[:, cell])
            angles[:, cell] += _STEP * turns[families, choice]
            gain = filled[:, cell] * variance / spread
            angle, variance = angle + gain * errors[families, choice], (1 - gain) * variance

        angle = draw(Normal(angle, variance.sqrt()), given and given.frame[:, 3])
        log_size = draw(Normal(fit.log_size, fit.size_precision.rsqrt()), given and given.frame[:, 2])
        centre = torch.view_as_real(fit._replace(angle=angle, log_size=log_size).point())
        centre = draw(Normal(centre, fit.place_precision.rsqrt()[:, None]), given and given.frame[:, :2])
        depth = draw(depth_prior, given and given.depth)
        depths = draw(Normal(mean[..., 4], deviation[..., 4]), given and given.depths, filled)
        frame = torch.cat([centre, log_size[:, None], angle[:, None]], 1)
        return Family(what, frame, depth, order, angles, depths), log_q

    def _layout(self, what: Tensor) -> Tensor:
        return torch.cdist(what, self.types.loc).argmin(1)


def _symmetry(logits: Float[Tensor, "templates 1 side side"]) -> Float[Tensor, "templates turns"]:
    """The log weight of turning each template by each multiple of the step: 0 where it then looks the same."""
    frames = pad(_STEP * torch.arange(_TURNS).to(logits)[:, None], (3, 0))
    turned = to_mask(through(logits[None, :, 0].expand(_TURNS, -1, -1, -1), frames, SIDE))
    return -_NATS_PER_POINT * (turned - turned[0]).square().sum((2, 3)).T
