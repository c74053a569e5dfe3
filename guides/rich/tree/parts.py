"""The networks that read a tree's leaves: one finds parts in the image, and two look at each through a glimpse."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn.functional import layer_norm, max_pool2d, pad

from probvc.config import RICHConfig
from probvc.distributions import Estimate
from probvc.guides.rich.evidence import NodeEvidence, map_nested, take
from probvc.guides.rich.tree.colors import (
    MIDDLE,
    MIDDLE_SIDE,
    Color,
    ColorFilter,
    Pixels,
    Planes,
    Upright,
    colors_in,
    look,
)
from probvc.guides.rich.tree.fitting import fit_frames
from probvc.guides.rich.tree.orientation import orient
from probvc.guides.rich.tree.suppression import suppress
from probvc.models.rich import RICHModel
from probvc.nn.networks import lattice, mlp, shrink
from probvc.nn.rich.detector import detector
from probvc.nn.rich.frames import glimpse
from probvc.nn.rich.templates import COLOR_MEAN, COLOR_SCALE, SPREAD, TemplateMemory, to_mask
from probvc.nn.rich.tiles import STRIDE, resample

ABSENT = -30.0  # log odds
UNSEEN = -30.0  # the log precision of the evidence about a part that is absent or hidden
PRICE, NATS_PER_LOGIT = 20.0, 4.0  # a part's pixels are worth this many nats at even odds, and so many more for a logit
_FRAGMENT = 100.0  # the nats that a further part must gain, for a patch of one hue to be divided
_TRIED, _BELIEVED = -4.0, -1.0  # the least log odds of a part that is given a cell: while learning, and otherwise
_GLIMPSE = 16
_NATS_PER_POINT = 20  # what a wrong point of a glimpse usually costs
_MOST_CELLS = 64  # across the image
_BLANK = 0.05
_ROUGH, _CENTRED = 0.35, 0.5  # the share of a part's middle that must be new: as proposed, and once it is corrected


class _Parts(NamedTuple):
    """What is known so far of each part [images, parts]."""

    logit: Tensor
    frame: Tensor
    color: Any = None
    depth: Any = None
    sharpness: Any = None

    def by_size(self, images: Bool[Tensor, " images"], descending: bool) -> "_Parts":
        """Sorted in these `images`, and as they were in the others."""
        log_size = self.frame[..., 2] * images[:, None]
        return take(self, log_size.argsort(dim=1, descending=descending, stable=True))


class PartNetworks(nn.Module):
    """`find` gives the evidence for presence and pose, and `describe`, once a pose is drawn, that for appearance."""

    def __init__(self, config: RICHConfig) -> None:
        super().__init__()
        width = max(2, 2 * config.width // 3)
        self.features = detector(width)
        self.cell = nn.Linear(2 * width, 1 + 3)
        self.cell.weight.data *= 0.1
        self.cell.bias.data.zero_()
        self.colors = ColorFilter()
        self.corrector = mlp(2 * _GLIMPSE**2, 96, 3 + 3 + 1 + 5)
        self.appearance = mlp(2 * _GLIMPSE**2, 96, 2 * (3 + config.shape_dim))
        self.log_attention = nn.Parameter(torch.zeros(()))

    def find(self, planes: Planes, model: RICHModel, most: int, learning: bool) -> NodeEvidence:
        """Up to `most` parts of each image. The other places are `ABSENT`.

        A patch of one hue may be one part or several. Only templates that are rigid, and have been learned, can tell.
        With those, each image is read in both ways, and keeps the reading that explains more of it.
        """
        parts = _Parts(*self.proposals(planes, model.config, 16 * most, learning))
        images = torch.arange(len(planes), device=planes.device)
        if learning or model.config.shape_dim:
            return self._read(planes, model, parts, images < 0, most, learning)[0]
        twice, divided = images.repeat(2), torch.cat([images < 0, images >= 0])
        found, gain = self._read(
            planes[twice], model, map_nested(lambda each: each[twice], parts), divided, most, False
        )
        better = images + len(images) * gain.view(2, -1).argmax(0)
        return map_nested(lambda each: each[better], found)

    def _read(
        self, planes: Planes, model: RICHModel, parts: _Parts, divided: Tensor, most: int, learning: bool
    ) -> tuple[NodeEvidence, Float[Tensor, " images"]]:
        """The evidence for the proposed `parts`, and the nats that they gain. In `divided` images they share hues."""
        half = model.config.levels["part"].size

        def distinct(parts: _Parts, novelty: float, most: int) -> _Parts:
            kept = suppress(self.colors, planes, parts.frame, parts.logit > ABSENT, half, novelty, most)
            parts = take(parts, kept.place)
            return parts._replace(logit=parts.logit.where(kept.real, ABSENT), color=kept.color)

        parts = distinct(parts.by_size(divided, descending=False), _ROUGH, 2 * most)  # a large one may span two parts
        for _ in range(2 if divided.any() else 1):
            rivals = (parts.logit > ABSENT) & divided[:, None]
            frame, depth, sharpness = self.correct(planes, parts.frame, parts.color, rivals)
            parts = parts._replace(frame=frame, depth=depth, sharpness=sharpness)
            # Two may now have met. The largest goes first, so that a part claims its own corners.
            parts = distinct(parts.by_size(divided, descending=True), _CENTRED, most)
        logit, frame, color, depth, sharpness = parts

        angle, turn_scores, addr_logits = orient(model, self.colors, planes, frame, color)
        frame = torch.cat([frame, angle], -1)
        fit = fit_frames(model, self.colors, planes, logit > ABSENT, frame, color, addr_logits)
        # While learning it stops short of the fit, so that the networks' errors still cost something.
        frame = frame + (0.8 if learning else 1) * (fit.frame - frame).detach()
        if not learning:  # a part is as sure as the pixels that it explains make it
            logit = ((fit.nats - PRICE) / NATS_PER_LOGIT).clamp(max=12).where(logit > ABSENT, ABSENT)

        place, size, _, nearness = pose_precision(sharpness, half).split([2, 1, 1, 1], -1)
        turn = (fit.curvature[..., 3:] + 4).log() + 4 * sharpness[..., 3:4].tanh()
        placement = Estimate(torch.cat([frame, depth], -1), torch.cat([place, size, turn, nearness], -1))
        turn_scores = 0.2 * turn_scores  # or noise would choose among a square's four turns, and not its layout
        found = NodeEvidence(logit, placement, addr_logits=addr_logits, turn_scores=turn_scores, color=color[..., 0])
        return found, ((fit.nats - fit.misfit - _FRAGMENT) * (logit > ABSENT)).sum(1)

    def proposals(self, planes: Planes, config: RICHConfig, most: int, learning: bool) -> list[Tensor]:
        """The log odds and the frames of up to `most` cells' parts, from the surest."""
        cells = 4 if config.textured else 3  # shaded parts are solids, and some show only a sliver
        # A small part beside a large one may escape one look, but seldom its mirror images too.
        mirrors = [()] if learning else [(), (-1,)] if config.max_angle < 180 else [(), (-1,), (-2,), (-2, -1)]
        looks = [self._propose(planes[:, :3], config.levels["part"].size, cells, mirrored) for mirrored in mirrors]
        logit, frame = (torch.cat(each, 1) for each in zip(*looks, strict=True))
        logit = logit.where(logit > (_TRIED if learning else _BELIEVED), ABSENT)
        return take([logit, frame], surest(logit, most))

    def _propose(
        self, contrast: Planes, half: float, cells: int, mirrored: Sequence[int]
    ) -> tuple[Float[Tensor, "images cells"], Upright]:
        """The log odds and the frame of a part for each cell of a grid, which has `cells` across a part's window."""
        grid = min(round(cells / half), _MOST_CELLS)
        pixels = resample(contrast, (STRIDE * grid, STRIDE * grid)).flip(tuple(mirrored))
        features = self.features(pixels.contiguous(memory_format=torch.channels_last)).flatten(2).mT
        # Presence nearly always pays, so unnormalised features would grow until the other outputs saturated.
        logit, offset, size = self.cell(layer_norm(features, features.shape[-1:])).split([1, 2, 1], -1)
        offset, log_size = 1.5 * (offset / 3).tanh(), math.log(half) + 0.65 * (size / 2).tanh()
        # Of the cells that see one part, the nearest should be the surest.
        logit = 12 * ((2 * logit[..., 0] - 1) / 12).tanh() - 4 * offset.detach().square().sum(-1)
        blank = max_pool2d(pixels.abs().amax(1), STRIDE).flatten(1) < _BLANK
        sign = offset.new_tensor([-1 if dim in mirrored else 1 for dim in (-1, -2)])
        position = sign * (lattice(grid, contrast) + 2 / grid * offset)
        return logit.masked_fill(blank, ABSENT), torch.cat([position, log_size], -1)

    def correct(
        self, planes: Planes, frame: Upright, color: Color, rivals: Bool[Tensor, "images parts"]
    ) -> tuple[Upright, Tensor, Tensor]:
        """From a first glimpse: a better frame, the depth, and how sure the pose is.

        The frame moves towards the moments of the part's own pixels, as far as the network trusts them. It never goes
        all the way, or the proposals would get no gradient. A pixel of its hue is not its own if it is nearer to one of
        the `rivals` that has that hue too.
        """
        points, size = lattice(_GLIMPSE, frame), frame[..., 2:].detach().exp()
        own, other = self.colors.masks(look(planes, frame, points), color)
        if rivals.any():
            alike = self.colors.same(color[..., 0].mT, color[..., 0].mT, slack=4) * rivals[:, None]
            to_rival = (frame[:, None, :, :2] - frame[:, :, None, :2]) / size[..., None]
            nearer = to_rival @ points.T > 0.5 * to_rival.square().sum(-1, keepdim=True) + 1e-6
            theirs = own * (alike[:, :, None] @ nearer.to(own))[:, :, 0].clamp(max=1)
            own, other = own - theirs, other + theirs
        weight = own * (points.norm(dim=-1) < 1.1) + 1e-3
        weight = weight / weight.sum(-1, keepdim=True)
        centre = weight @ points
        variance = weight @ points.square().sum(-1, keepdim=True) - centre.square().sum(-1, keepdim=True)
        moments = torch.cat([centre, (0.5 * (variance / SPREAD**2).log()).clamp(-0.4, 0.4)], -1)
        trust, shift, depth, sharpness = self.corrector(torch.cat([own, other], -1)).split([3, 3, 1, 5], -1)
        shift = 0.7 * trust.sigmoid() * moments + 0.08 * shift.tanh()
        return frame + shift * torch.cat([size, size, torch.ones_like(size)], -1), 3 * depth, sharpness

    def describe(
        self, planes: Planes, image: Int[Tensor, " n"], frame: Float[Tensor, "n 4"], hue: Color, memory: TemplateMemory
    ) -> tuple[Float[Tensor, "n templates"], Estimate]:
        """From the glimpse of each part of this `frame` and `hue`: its address, by attention, and z_what."""
        middle, _ = glimpse(planes, image, frame + frame.new_tensor([0, 0, math.log(MIDDLE), 0]), MIDDLE_SIDE)
        color = self.color_of(middle.flatten(2), hue)
        own, other = self.colors.masks(glimpse(planes, image, frame, _GLIMPSE)[0].flatten(2), color)
        with torch.no_grad():
            keys = shrink(to_mask(memory.templates()[:, :1]), _GLIMPSE).flatten(1)
        fits = 2 * ((1 - other) * own) @ keys.T - (1 - other) @ keys.square().T  # another part may hide this one
        fits = fits + memory.usage_bias * memory.log_usage() / _NATS_PER_POINT
        addr_logits = 2 * (3 * self.log_attention).exp() * (fits - fits.amax(1, keepdim=True))
        what, sharpness = self.appearance(torch.cat([own, other], 1)).chunk(2, -1)
        z_color = (colors_in(color)[:, -3:, 0] - COLOR_MEAN) / COLOR_SCALE + 0.3 * what[:, :3]
        return addr_logits, Estimate(torch.cat([z_color, what[:, 3:]], 1), (4 + 2 * sharpness).clamp(-4, 10))

    def color_of(self, middle: Pixels, hue: Color) -> Color:
        """The mean colour of those pixels in a part's `middle` that have its `hue`."""
        return self.colors.color(middle, self.colors.same(hue, middle, slack=2) + 1e-3)


def pose_precision(sharpness: Float[Tensor, "*n 5"], usual_half: float) -> Float[Tensor, "*n 5"]:
    """The log precision of a part's frame and depth, within a factor of 20 of their usual deviations."""
    usual = sharpness.new_tensor([0.04 * usual_half, 0.04 * usual_half, 0.04, 0.1, 1.0])
    return 2 * (3 * sharpness.tanh() - usual.log())


def surest(logit: Float[Tensor, "images n"], most: int) -> Int[Tensor, "images some"]:
    """Up to `most` places in each row, and no more than the fullest row needs."""
    needed = int((logit > ABSENT).sum(1).max())
    return logit.argsort(dim=1, descending=True, stable=True)[:, : min(max(needed, 1), most)]


def filled_up(nodes: NodeEvidence, count: int) -> NodeEvidence:
    """`nodes` [images, n], with absent ones after them up to `count`."""
    found = nodes.pres_logit.shape[1]
    places = torch.arange(count, device=nodes.pres_logit.device).clamp(max=found - 1).expand(len(nodes.pres_logit), -1)
    return take(nodes, places)._replace(pres_logit=pad(nodes.pres_logit, (0, count - found), value=ABSENT))
