"""The steps of the preset `unmixed` that are not SVI: they change the tokens' coordinates, and group them."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from probvc.guides.vct import VCTGuide
from probvc.machine import concatenate
from probvc.nn.vct.curves import Curve
from probvc.nn.vct.pose import PoseReader, PoseSurface
from probvc.nn.vct.principal import GatedDetokenizer, PrincipalComponents, UnmixedTokenizer
from probvc.nn.vct.unmixing import unmix
from probvc.training.vct.curves import find_curves
from probvc.training.vct.grouping import communities, dependence
from probvc.training.vct.palettes import Pool
from probvc.training.vct.pose import differences, find_pose

REAL_MOVE = 4  # times the noise; under this, two images probably agree in the concept
_LEAST_OFFSET = 2  # likewise; a token whose offsets from its curve vary less is made inactive
_FAINT = 0.4  # a direction that varies by less than this share of the noise is dropped
_UNMIXED_FROM, _GROUPED_FROM, _CURVES_FROM = 1500, 3000, 8192  # images


class Coordinates:
    """Changes `guide` and its model in place, by the images of `pool`. The detokenizer undoes each change.

    `recent` holds the tokens of some images, and is refilled in the new coordinates.
    """

    def __init__(self, guide: VCTGuide, pool: Pool, recent: Tensor) -> None:
        self.guide, self.model, self.pool, self.recent = guide, guide.model, pool, recent
        self.tokenizer = cast(UnmixedTokenizer, guide.tokenizer)
        self.detokenizer = cast(GatedDetokenizer, guide.model.detokenizer)
        self.noise = guide.model.config.noise

    def unmix(self) -> None:
        """Turn the tokens by ICA."""
        unmix(self._codes(), self.tokenizer.unmixing, self.detokenizer.mixing, _FAINT * self.noise + 1e-3)
        self._measure()
        self._regroup()

    def settle(self) -> None:
        """Give the concepts their final form, in which the networks cannot go on training."""
        self._regroup()
        self._separate_pose(self._straighten())
        if cast(PrincipalComponents, self.model.image_tokenizer).centring.in_use and len(self.guide.group_of) > 2:
            self._add_offset()

    def is_settled(self) -> bool:
        return bool(len(self.tokenizer.curves) or self.tokenizer.surface.in_use or self.tokenizer.offset.in_use)

    def unsettle(self) -> None:
        """Go back to the networks' own tokens."""
        for own in self.tokenizer.offset, self.detokenizer.offset:
            own.slots.fill_(-1)
        self._use_pose(PoseReader(count := self.model.config.concepts), PoseSurface(count))
        self._use_curves([])
        self._regroup()

    def _regroup(self, settled: Sequence[int] = ()) -> None:
        """Gather the active tokens, but for the `settled`, into concepts. All that are too faint to swap become one."""
        group_of, free = self.guide.group_of, torch.ones_like(self.model.active())
        free[list(settled)] = False
        active = (self.model.active() & free).nonzero().flatten()
        codes = self._codes(_GROUPED_FROM)[:, active]
        noisy = codes + self.noise / 2 * torch.randn_like(codes)
        group_of[free] = free.nonzero().flatten()
        group_of[active] = active[communities(dependence(noisy.cpu().numpy()))]
        groups = (group for group in self.guide.groups() if free[group[0]] and self._is_faint(group))
        if faint := [token for group in groups for token in group]:
            group_of[faint] = min(faint)

    def _straighten(self) -> list[int]:
        """Give each concept that lies along a curve one token for its place there. Returns the curves' tokens.

        A curve in several pieces is two concepts: how far along its piece, and which piece.
        """
        power, group_of = self.model.power, self.guide.group_of
        groups = [group for group in self.guide.groups() if not self._is_faint(group)]
        curves = find_curves(self._codes(_CURVES_FROM), groups, self._inactive(), self.detokenizer, self.noise)
        self._use_curves(curves)
        for curve in curves:
            offsets = [token for token in curve.tokens if token not in curve.slots]
            group_of[curve.slots], group_of[offsets] = group_of.new_tensor(curve.slots), curve.slots[0]
            power[offsets] *= power[offsets] > (_LEAST_OFFSET * self.noise) ** 2
        return [token for curve in curves for token in curve.tokens + curve.slots]

    def _separate_pose(self, settled: list[int]) -> None:
        """If mates differ mostly in blends that have no curve, make two concepts of their angle and its tilts."""
        codes, inactive = self._codes(len(self.pool.tokens)), self._inactive()
        groups = [group for group in self.guide.groups() if group[0] not in settled]
        blends = [token for group in groups if len(group) > 1 for token in group]
        if (moves := differences(codes, self.pool.mates))[blends].sum() <= moves.sum() / 2:
            return
        tokens, spare = [token for group in groups for token in group], sorted(set(inactive) - set(settled))
        if pose := find_pose(codes, self.pool.mates, tokens, spare):
            self._use_pose(*pose)
            angle, *tilts = slots = pose[1].slots.tolist()
            self.model.power[list(set(inactive) - set(slots))] = 0
            self.guide.group_of[slots] = self.guide.group_of.new_tensor([angle, *[tilts[0]] * len(tilts)])
            self._regroup(settled + slots)

    def _add_offset(self) -> None:
        """The two faintest tokens give way to the subject's x and y, each of which is a concept."""
        power, group_of = self.model.power, self.guide.group_of
        slots, others = power[:, 0].argsort(stable=True).tensor_split([2])
        for own in self.tokenizer.offset, self.detokenizer.offset:
            own.slots.copy_(slots)
        power[slots, 0] = self._codes()[:, slots].square().mean(0)
        group_of[slots] = group_of.new_tensor(sorted(set(range(len(group_of))) - set(group_of[others].tolist()))[:2])

    def _use_curves(self, curves: list[Curve]) -> None:
        for own in self.tokenizer.curves, self.detokenizer.curves:
            own.keep(curves)
        self._measure()

    def _use_pose(self, reader: PoseReader, surface: PoseSurface) -> None:
        self.tokenizer.pose.load_state_dict(reader.state_dict())
        for own in self.tokenizer.surface, self.detokenizer.surface:
            own.load_state_dict(surface.state_dict())
        self._measure()

    def _measure(self) -> None:
        """Take the tokens' statistics afresh, after a change of their coordinates."""
        concepts = self._codes()[..., None]
        self.model.power.copy_(concepts.square().mean(0))
        self.recent.copy_(concepts[torch.arange(len(self.recent)) % len(concepts)])

    def _codes(self, images: int = _UNMIXED_FROM) -> Tensor:
        tokens = self.pool.tokens[:images]
        return concatenate(map(self.tokenizer, tokens.split(_UNMIXED_FROM)), len(tokens))[..., 0]

    def _inactive(self) -> list[int]:
        return (~self.model.active()).nonzero().flatten().tolist()

    def _is_faint(self, group: list[int]) -> bool:
        return bool(self.model.power[group].max() < (REAL_MOVE * self.noise) ** 2)
