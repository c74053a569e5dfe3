"""Look at several views of an image, and leave one cell for each object."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, cast

import torch
from torch import Tensor

from probvc.config import RICHConfig
from probvc.distributions import Estimate
from probvc.guides.rich.evidence import Evidence, NodeEvidence
from probvc.guides.rich.lesson import Lesson
from probvc.guides.rich.pixels import PixelEncoder
from probvc.models.rich import RICHModel
from probvc.nn.rich.tiles import OBJECT_WIDTH, model_shape, resample
from probvc.runs.retired.voting.ballots import Ballot, into_cells, vote
from probvc.runs.retired.voting.merging import merge

_Dims = tuple[int, ...]
_UPRIGHT: tuple[_Dims, ...] = (), (-1,)
_HALF_TURN: tuple[_Dims, ...] = (), (-2, -1)
# A taught run's views, as (zoom, transposed, mirrored). Small objects that touch come apart in the larger ones.
_VIEWS = (1.0, False, ()), (1.0, True, (-2, -1)), (1.25, False, (-1,)), (1.25, True, (-2,))
_UPRIGHT_VIEWS = (1.0, False, ()), (1.0, False, (-1,)), (1.25, False, (-1,)), (1.25, False, ())
_UNTAUGHT_ZOOMS = 1.0, 1.15, 1.3


class VotingEncoder(PixelEncoder):
    """It has a `PixelEncoder`'s weights, but its log odds are a cell's whole ones, and not what the prior lacks."""

    lesson: Lesson | None = None
    before: "VotingEncoder | None"
    """In a taught run, this encoder as it was before the labels, if it still has a share of the vote."""

    def __init__(self, config: RICHConfig) -> None:
        super().__init__(config)
        self.register_module("before", None)
        self.register_load_state_dict_pre_hook(VotingEncoder._match_weights)

    def _match_weights(self, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
        """Make the second encoder if the `weights` that are being loaded include one."""
        self.before = None
        if any(key.startswith(f"{prefix}before.") for key in weights):
            self.before = copy.deepcopy(self)

    @contextmanager
    def quickly(self) -> Iterator[None]:
        with super().quickly(), self.before.quickly() if self.before else nullcontext():
            yield

    def detect(self, contrast: Tensor, model: RICHModel) -> Evidence:
        """What each cell says about its node's presence and pose, and all of them about the scene."""
        level = model.levels[0]
        once = self.training or self.lesson
        summary, logit, pose, sharpness = self._look(contrast) if once else self._average(contrast, model)
        scene_what = Estimate(*self.scene(summary).clamp(-8, 8).chunk(2, -1))
        logit, pose = logit[..., 0], level.pose_spread * pose
        if not self.training:
            logit, pose = self._vote(contrast, model, pose) if self.lesson else merge(logit, pose, contrast)
        # The sampler adds the prior's log odds again.
        logit = logit - level.prior(scene_what.loc * scene_what.log_precision.sigmoid()).pres_logit
        placement = Estimate(pose, 2 * ((1 + sharpness).clamp(-2, 4) - level.pose_spread.log()))
        return Evidence(scene_what, [NodeEvidence(logit, placement)], contrast=contrast)

    def _look(self, contrast: Tensor, mirrored: _Dims = ()) -> tuple[Tensor, ...]:
        """The mean feature, and each cell's log odds, pose and sharpness, as seen with these dimensions mirrored."""
        view = contrast.flip(mirrored) if mirrored else contrast
        with torch.autocast("cpu", torch.bfloat16) if self._in_bfloat16 else nullcontext():
            features = self.features(view.contiguous(memory_format=torch.channels_last))
        features = (features.flip(mirrored) if mirrored else features).flatten(2).mT.to(contrast.dtype)
        logit, pose, sharpness = self.cell(features).split([1, 5, 5], -1)
        sign = pose.new_tensor([-1 if -1 in mirrored else 1, -1 if -2 in mirrored else 1, 1, 1, 1])
        return features.mean(1, keepdim=True), (2 * logit - 2.5).clamp(-12, 12), sign * pose, sharpness

    def _average(self, contrast: Tensor, model: RICHModel) -> tuple[Tensor, ...]:
        """`_look`, averaged over mirror images, whose errors differ. Each has a say in a pose as far as it is sure."""
        mirrors = _UPRIGHT if model.backgrounds.has_scenes else _HALF_TURN  # a fixed camera's objects have a top
        looks = [self._look(contrast, mirrored) for mirrored in mirrors]
        summary, logit, pose, sharpness = map(torch.stack, zip(*looks, strict=True))
        share = logit.sigmoid() / logit.sigmoid().sum(0)
        return summary.mean(0), logit.sigmoid().mean(0).logit(), (share * pose).sum(0), (share * sharpness).sum(0)

    def _vote(self, contrast: Tensor, model: RICHModel, pose: Tensor) -> tuple[Tensor, Tensor]:
        """The cells of a taught run. Its detector and the untaught one err in different ways, and so do their views."""
        lesson, shape = cast(Lesson, self.lesson), (contrast.shape[2], contrast.shape[3])
        spread, upright = model.levels[0].pose_spread, model.backgrounds.has_scenes
        ballots, says = [], []
        for zoom, turned, mirrored in _UPRIGHT_VIEWS if upright else _VIEWS:
            view = _zoomed(contrast.mT if turned else contrast, zoom)
            _, logit, offsets, _ = self._look(view, mirrored)
            ballot = Ballot.of(logit[..., 0], spread * offsets, view.shape[2:], shape[::-1] if turned else shape)
            ballot = ballot.transposed() if turned else ballot
            ballots.append((ballot.without_slivers(contrast) if lesson.drop_slivers else ballot).pooled())
            says.append((1 - lesson.untaught_say) / len(_VIEWS))
        if self.before:
            for zoom in _UNTAUGHT_ZOOMS:
                _, logit, offsets, _ = self.before._average(view := _zoomed(contrast, zoom), model)
                cells = merge(logit[..., 0], spread * offsets, view, lesson.drop_slivers)
                ballots.append(Ballot.of(*cells, view.shape[2:], shape))
                says.append(lesson.untaught_say / len(_UNTAUGHT_ZOOMS))
        logit, pose = into_cells(vote(ballots, says), pose, shape)
        return logit + lesson.shift, pose


def _zoomed(contrast: Tensor, zoom: float) -> Tensor:
    return resample(contrast, model_shape((contrast.shape[2], contrast.shape[3]), OBJECT_WIDTH / zoom))
