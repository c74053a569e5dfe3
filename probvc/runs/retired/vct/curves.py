"""Concepts whose tokens lie along curves, told by where on the curve they are."""

from collections.abc import Iterator

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

Codes = Float[Tensor, "n count"]  # tokens that are one number each

MOST_KNOTS = 1024  # of all the curves together


class Curves(nn.Module):
    """A change of coordinates: from the tokens of a concept, to a place on its curve and what that leaves of them.

    A hue's circle takes a network two tokens, and a turning car eight. Here each is one number. With no curves, which
    is how it starts, it changes nothing.
    """

    knots: Tensor
    places: Tensor
    joined: Tensor
    curve_of_knot: Tensor
    curve_of_token: Tensor
    curve_of_slot: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        for name in "knots", "places":
            self.register_buffer(name, torch.zeros(MOST_KNOTS, count))
        self.register_buffer("joined", torch.zeros(MOST_KNOTS, dtype=torch.bool))
        for name, length in ("knot", MOST_KNOTS), ("token", count), ("slot", count):
            self.register_buffer(f"curve_of_{name}", torch.full((length,), -1))

    def straighten(self, rows: Codes) -> Codes:
        """Each curve's slots get the nearest place on it, and its other tokens the offset from there."""
        offsets, places = rows, torch.zeros_like(rows)
        for tokens, _, knots, along, joined in self._each():
            nearest = _nearest(rows[:, tokens], knots[:, tokens], joined)
            offsets, places = offsets - nearest @ knots, places + nearest @ along
        return offsets.where(self.curve_of_slot < 0, places)

    def bend(self, rows: Codes) -> Codes:
        """The inverse of `straighten`, but for what the slots held before it."""
        bent = rows * (self.curve_of_slot < 0)
        for _, slots, knots, along, joined in self._each():
            bent = bent + _nearest(rows[:, slots], along[:, slots], joined) @ knots
        return bent

    def __len__(self) -> int:
        return int(self.curve_of_knot.max()) + 1

    def _each(self) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor, Tensor]]:
        for number in range(len(self)):
            own, tokens, slots = (of == number for of in (self.curve_of_knot, self.curve_of_token, self.curve_of_slot))
            yield tokens, slots, self.knots[own], self.places[own], self.joined[own]


def _nearest(
    points: Float[Tensor, "n dim"], knots: Float[Tensor, "knots dim"], joined: Bool[Tensor, " knots"]
) -> Float[Tensor, "n knots"]:
    """The nearest point of a line to each of `points`, as weights on the two knots that it lies between."""
    steps, offsets = (knots.roll(-1, 0) - knots) * joined[:, None], points[:, None] - knots
    shares = ((offsets * steps).sum(-1) / steps.square().sum(-1).clamp(min=1e-12)).clamp(0, 1)
    first = (offsets - shares[..., None] * steps).square().sum(-1).argmin(1, keepdim=True)
    share = shares.gather(1, first)
    return torch.zeros_like(shares).scatter(1, first, 1 - share).scatter_add(1, (first + 1) % len(knots), share)
