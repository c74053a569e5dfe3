"""Group a level's nodes into parents, as the model's own memory of layouts finds likeliest.

Nothing asks that siblings touch. The ELBO trains the layouts on the groups that they chose themselves, which is hard
expectation-maximisation.
"""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.distributions import Normal
from torch.nn.functional import logsigmoid, pad, softplus
from torch.nn.utils.rnn import pad_sequence
from torch.special import i0e

from probvc.distributions import logits_of
from probvc.guides.rich.evidence import NodeEvidence
from probvc.guides.rich.tree.parts import ABSENT, NATS_PER_LOGIT, PRICE
from probvc.models.rich import Composite, Primitive, RICHModel
from probvc.nn.rich.holes import Share, share_at
from probvc.nn.rich.partition import best_disjoint, membership, nearby_sets

_REACH = 0.8  # how far a child may lie from its siblings' mean, in its parent's half sides
_PLACE_BLUR, _SIZE_BLUR = 0.02, 0.05  # how well a child's place, in that unit, and its log size are known at best
_SCALE = 0.1  # the deviation of a parent's log size

Hidden = Callable[[Tensor], Tensor]
"""How far each of some points x + iy [sets, ...] is hidden in its set's image, from 0 to 1."""


class Fits(NamedTuple):
    """Layouts laid over sets of children. Points are complex numbers x + iy."""

    score: Tensor
    """The log density of the children under the layout, with the parent's frame integrated out."""
    log_size: Tensor
    angle: Tensor
    children: Tensor
    """The children's weighted mean in the image, on which ..."""
    cells: Tensor
    """... the mean of their cells falls, in the parent's coordinates."""
    place_precision: Tensor
    size_precision: Tensor
    angle_precision: Tensor

    def point(self, local: Tensor | float = 0.0) -> Tensor:
        """Where a point of the parent lies in the image; by default, its centre."""
        return self.children + torch.polar(self.log_size.exp(), self.angle) * (local - self.cells)

    def chosen(self, choice: Int[Tensor, " sets"]) -> "Fits":
        """From fits [sets, orders, layouts], one for each set, counted through its orders and layouts."""
        return Fits(*(each.expand_as(self.score).flatten(1).gather(1, choice[:, None])[:, 0] for each in self))


class Families(NamedTuple):
    """Parents [*n], each with its children."""

    children: Int[Tensor, "*n cells"]
    """The node in each of its cells, or -1."""
    layout: Int[Tensor, " *n"]
    frame: Float[Tensor, "*n 4"]


class LayoutScorer:
    """The model's prior for the nodes at `depth` and their children, as a function of the children alone."""

    @torch.no_grad()
    def __init__(self, model: RICHModel, depth: int, learning: bool, exact: bool = False) -> None:
        """Unless the children's frames are `exact`, each is taken to be a little off."""
        self.model, self.depth = model, depth
        parents, level = model.levels[depth], model.levels[depth + 1]
        types, cells = cast(Composite, parents.appearance).components, level.fixed_cells
        child = level.prior(types.loc.view(len(types.loc), *[1] * -level.dim, -1))
        pose, plates = model.pose_prior(level, child), child.pres_logit.shape

        def by_cell(field: Tensor) -> Float[Tensor, "layouts cells d"]:
            return field.expand(*plates, field.shape[-1]).flatten(1, -2)

        self.half_side = model.config.levels[parents.name].size
        frame, deviation = cells.frame(pose.mean.expand(*plates, 5)), by_cell(pose.stddev)
        self.mean, self.deviation, blur = by_cell(pose.mean), deviation, 0 if exact else 1
        slope = by_cell(cells.unconstrain(frame)[1]).exp()
        self.pres_logit = by_cell(logits_of(model.pres_prior(level, child))[..., None])[..., 0]
        self.place, self.log_size = by_cell(frame)[..., :2], by_cell(frame)[..., 2] + math.log(self.half_side)
        self.precision = 1 / ((slope[..., :2] * deviation[..., :2]).square().mean(-1) + blur * _PLACE_BLUR**2)
        self.size_precision = 1 / (deviation[..., 2] ** 2 + blur * _SIZE_BLUR**2)
        self.log_addr = self.place[..., :0]
        if isinstance(level.appearance, Primitive):  # now and then a template is mistaken
            log_addr = by_cell(logits_of(model.addr_prior(level, child))).log_softmax(-1)
            self.log_addr = log_addr.logaddexp(model.memory.log_usage() + math.log(0.05))
        # The concentration of a von Mises prior for the parent's angle: it turns as far as parts do.
        self.uprightness = min(3 / math.radians(model.config.max_angle + 1e-3) ** 2, 10.0)
        self.log_share = (types.usage + 0.02 / len(types.usage)).log()
        # While they learn, seldom used layouts go first. Or the first to fit would take every type, and stay vague.
        self.preference = -self.log_share if learning else self.log_share

    def __call__(
        self,
        frames: Float[Tensor, "sets size 4"],
        addr_probs: Float[Tensor, "sets size templates"],
        hidden: Hidden | None = None,
    ) -> tuple[Float[Tensor, " sets"], Families]:
        """The log density of each set as one family; and its likeliest layout, with the set's members from 0.

        The layout and the order of the children are summed out.
        """
        size, (layouts, degree) = frames.shape[1], self.pres_logit.shape
        orders = sorted(set(itertools.permutations([*range(size), *[-1] * (degree - size)])))
        fits = self.fit(frames, addr_probs, order := torch.tensor(orders, device=frames.device), hidden)
        fit = fits.chosen(best := (fits.score + self.preference).flatten(1).argmax(1))
        frame = torch.cat([torch.view_as_real(fit.point()), fit.log_size[:, None], fit.angle[:, None]], 1)
        density = (fits.score + self.log_share).flatten(1).logsumexp(1)
        if self.depth == len(self.model.levels) - 2:  # as siblings, parts are spared their charges for overlap
            density += self.model.spacing(frames).triu(1).sum((1, 2))
        return density, Families(order[best // layouts], best % layouts, frame)

    def fit(
        self,
        frames: Float[Tensor, "sets size 4"],
        addr_probs: Float[Tensor, "sets size templates"],
        order: Int[Tensor, "*sets orders cells"],
        hidden: Hidden | None,
    ) -> Fits:
        """Every layout's fit [sets, orders, layouts], for each `order`: the member in each cell, or -1.

        A parent lies at its children's mean, so the layouts become centred. Where some children may be `hidden`, it
        lies wherever the others put it, and an empty cell costs nothing if its place is hidden.
        """
        centre, sets = frames[..., :2].mean(1), torch.arange(len(frames), device=frames.device)[:, None, None]
        offset = (frames[..., :2] - centre[:, None]) / self.half_side
        in_cells = pad(torch.cat([offset, frames[..., 2:3], addr_probs], -1), (0, 0, 0, 1))[sets, order]
        filled, (x, y, log_size) = (order >= 0).to(frames), in_cells[..., :3].unbind(-1)

        def summed(*terms: tuple[Tensor, Tensor]) -> Float[Tensor, "sets orders layouts"]:
            """Σ over the cells, and the terms, of what the child gives times what the layout does."""
            of_children, of_layouts = (torch.cat(factors, -1) for factors in zip(*terms, strict=True))
            return of_children @ of_layouts.T

        # Each child's Gaussians, multiplied out, so that all sets, orders and layouts meet in a few matrix products.
        precision, size_precision = self.precision, self.size_precision
        extent, sized = precision * self.place.square().sum(-1), size_precision * self.log_size
        normaliser = (precision / (2 * math.pi)).log() + 0.5 * (size_precision / (2 * math.pi)).log()
        score = summed((filled, self.pres_logit + normaliser - 0.5 * (extent + sized * self.log_size)))
        score = (
            score + logsigmoid(-self.pres_logit).sum(1) + (2 * math.pi / (weight := summed((filled, precision)))).log()
        )
        score = score + summed(
            (-0.5 * (x**2 + y**2), precision),
            (-0.5 * log_size**2, size_precision),
            (log_size, sized),
            (in_cells[..., 3:].flatten(2), self.log_addr.flatten(1)),
        )
        u, v = (precision[..., None] * self.place).unbind(-1)
        along, across = summed((x, u), (y, v)) + self.uprightness, summed((y, u), (-x, v))
        inertia = summed((filled, extent))
        children = cells = torch.complex(*score.new_zeros(2))
        if hidden is not None:  # the same sums, about the weighted means of the children and of their cells
            children = torch.complex(summed((x, precision)), summed((y, precision))) / weight
            cells = torch.complex(summed((filled, u)), summed((filled, v))) / weight
            shared, of_cells = weight * children * cells.conj(), weight * (cells * cells.conj()).real
            along, across, inertia = along - shared.real, across - shared.imag, inertia - of_cells
            score += 0.5 * (weight * (children * children.conj()).real + of_cells)
        # The integral over the angle is a Bessel function ...
        aligned = along.hypot(across)
        score += aligned - self.uprightness + (i0e(aligned) / i0e(aligned.new_tensor(self.uprightness))).log()
        # ... and that over the log scale is nearly Gaussian.
        slope = aligned - self.uprightness + summed((log_size, size_precision)) - inertia - summed((filled, sized))
        curvature = inertia + summed((filled, size_precision)) + _SCALE**-2
        log_scale = (slope / curvature).clamp(-2.5 * _SCALE, 2.5 * _SCALE)
        score += log_scale * (slope - 0.5 * curvature * log_scale) - 0.5 * (curvature * _SCALE**2).log()

        children = torch.view_as_complex(centre)[:, None, None] + self.half_side * children
        log_size, angle = log_scale + math.log(self.half_side), across.atan2(along)
        fits = Fits(score, log_size, angle, children, cells, weight / self.half_side**2, curvature, aligned)
        if hidden is not None:
            places = Fits(*(each[..., None] for each in fits)).point(torch.view_as_complex(self.place.contiguous()))
            score += (softplus(self.pres_logit + hidden(places).log()) * (1 - filled[..., None, :])).sum(-1)
        return fits

    def log_rate(self, centre: Float[Tensor, "n 2"]) -> Float[Tensor, " n"]:
        """The log of the number of parents to expect around each point, in a square whose side is `half_side`."""
        model, level = self.model, self.model.levels[self.depth]
        if self.depth:  # their own parents are not known yet
            return torch.full_like(centre[:, 0], 2 * math.log(self.half_side / 2))
        child = level.prior(centre.new_zeros(*[1] * -level.dim, model.config.what_dim))
        prior: Any = model.pose_prior(level, child)
        frame = pad(centre, (0, 2)).view(-1, *[1] * -level.dim, 4).expand(-1, *child.pres_logit.shape, -1)
        pose, log_slope = (each[..., :2] for each in level.fixed_cells.unconstrain(frame))
        density = (Normal(prior.mean[..., :2], prior.stddev[..., :2]).log_prob(pose) - log_slope).sum(-1)
        in_cell = logsigmoid(logits_of(model.pres_prior(level, child))) + density
        return in_cell.flatten(1).logsumexp(1) + 2 * math.log(self.half_side)


def hidden_at(holes: Share, image: Int[Tensor, " sets"], points: Tensor) -> Tensor:
    """A `Hidden`: the chance that a child at each of these points escapes the encoder, which finds it if half shows."""
    return (3 * share_at(holes, image, torch.view_as_real(points)) - 1.5).clamp(0, 1)


@torch.no_grad()
def group(scorer: LayoutScorer, nodes: NodeEvidence, most: int, bonus: float, holes: Share | None = None) -> Families:
    """The likeliest parents [images, most] of `nodes` [images, n]. Those that are not needed have no children.

    Each parent gets a `bonus`, in nats: parents stand nearer each other than their prior knows, and must not be joined
    for that. `holes` is the share of a child at each pixel that would be hidden.
    """
    frames, logit, degree = nodes.placement.loc[..., :4], nodes.pres_logit, scorer.pres_logit.shape[1]
    addr_probs = frames[..., :0] if nodes.addr_logits is None else nodes.addr_logits.softmax(-1)
    worth = PRICE + NATS_PER_LOGIT * logit  # the nats that are lost with a node that is left out

    image = torch.arange(len(frames), device=frames.device)
    childless = Families(image.new_full((len(image), degree), -1), 0 * image, frames.new_zeros(len(image), 4))
    images, gains, families = [image], [frames.new_zeros(len(image))], [childless]
    for image, members in nearby_sets(frames[..., :2], logit > ABSENT, _REACH * scorer.half_side, degree):
        if len(image):
            # A lone child does not say how its parent is turned, and so where any others would be.
            hidden = None if holes is None or members.shape[1] == 1 else partial(hidden_at, holes, image)
            score, fit = scorer(frames[image[:, None], members], addr_probs[image[:, None], members], hidden)
            images.append(image)
            gains.append(score + bonus + worth[image[:, None], members].sum(1))
            families.append(fit._replace(children=pad(members, (1, 0), value=-1).gather(1, fit.children + 1)))

    image, candidates = torch.cat(images), Families(*map(torch.cat, zip(*families, strict=True)))
    gain = torch.cat(gains) + scorer.log_rate(candidates.frame[:, :2]).where((candidates.children >= 0).any(1), 0)
    # A row for each image. It begins, and is padded, with a childless candidate.
    table = pad_sequence(list(image.argsort(stable=True).split(image.bincount().tolist())), batch_first=True)
    chosen = best_disjoint(membership(candidates.children, logit.shape[1])[table], gain[table], most)
    return Families(*(field[table.gather(1, chosen.clamp(min=0))] for field in candidates))
