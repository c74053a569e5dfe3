"""The steps that are not SVI: they change the tokens' coordinates, and group them."""

import torch
from torch import Tensor

from probvc.machine import concatenate
from probvc.neighbours import communities
from probvc.unmixed.curves import Curve
from probvc.unmixed.grouping import CHANCE, dependence
from probvc.unmixed.ica import unmix
from probvc.unmixed.model import UnmixedGuide
from probvc.unmixed.palettes import Pool
from probvc.unmixed.tracing import find_curves

_REAL_MOVE = 4  # times the noise; under this, two images probably agree in the concept
_LEAST_OFFSET = 2  # likewise; a token whose offsets from its curve vary less is made inactive
_FAINT = 0.4  # a direction that varies by less than this share of the noise is dropped
_UNMIXED_FROM, _GROUPED_FROM, _CURVES_FROM = 1500, 3000, 8192  # images


class Coordinates:
    """Changes `guide` and its model in place, by the images of `pool`. The detokenizer undoes each change.

    `recent` holds the tokens of some images, and is refilled in the new coordinates.
    """

    def __init__(self, guide: UnmixedGuide, pool: Pool, recent: Tensor) -> None:
        self.guide, self.model, self.pool, self.recent = guide, guide.model, pool, recent
        self.tokenizer, self.detokenizer = guide.tokenizer, guide.model.detokenizer
        self.noise = guide.model.config.noise

    def unmix(self) -> None:
        """Turn the tokens by ICA."""
        unmix(self._codes(), self.tokenizer.unmixing, self.detokenizer.mixing, _FAINT * self.noise + 1e-3)
        self._measure()
        self._regroup()

    def settle(self) -> None:
        """Give the concepts their final form, in which the networks cannot go on training."""
        self._regroup()
        self._straighten()

    def unsettle(self) -> None:
        """Go back to the networks' own tokens."""
        self._use_curves([])
        self._regroup()

    def _regroup(self) -> None:
        """Gather the active tokens into concepts. All that are too faint to swap become one."""
        group_of, active = self.guide.group_of, self.model.active().nonzero().flatten()
        codes = self._codes(_GROUPED_FROM)[:, active]
        noisy = codes + self.noise / 2 * torch.randn_like(codes)
        group_of.copy_(torch.arange(len(group_of)))
        group_of[active] = active[communities(dependence(noisy.cpu().numpy()), CHANCE)]
        groups = (group for group in self.guide.groups() if self._is_faint(group))
        if faint := [token for group in groups for token in group]:
            group_of[faint] = min(faint)

    def _straighten(self) -> None:
        """Give each concept that lies along a curve one token for its place there.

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

    def _use_curves(self, curves: list[Curve]) -> None:
        for own in self.tokenizer.curves, self.detokenizer.curves:
            own.keep(curves)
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
        return bool(self.model.power[group].max() < (_REAL_MOVE * self.noise) ** 2)
