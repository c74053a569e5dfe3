"""The encoder of the `learned` guide: take the background away, look in every cell, and glimpse what is there."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from probvc.config import RICHConfig
from probvc.distributions import Estimate
from probvc.guides.rich.evidence import Evidence, NodeEvidence
from probvc.guides.rich.lesson import Lesson
from probvc.guides.rich.tiled import TiledEncoder
from probvc.machine import has_bfloat16
from probvc.models.rich import RICHModel
from probvc.nn.networks import mlp
from probvc.nn.rich.detector import detector
from probvc.nn.rich.merging import merge
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.patches import SIDE
from probvc.nn.rich.tiles import OBJECT_WIDTH, model_shape, resample
from probvc.nn.rich.voting import Ballot, into_cells, vote
from probvc.nn.rich.windows import Present, glimpses

_SURE = 30.0  # an absent node's evidence has minus this log precision
_Dims = tuple[int, ...]
_UPRIGHT: tuple[_Dims, ...] = (), (-1,)
_HALF_TURN: tuple[_Dims, ...] = (), (-2, -1)
# A taught run's views, as (zoom, transposed, mirrored). Small objects that touch come apart in the larger ones.
_VIEWS = (1.0, False, ()), (1.0, True, (-2, -1)), (1.25, False, (-1,)), (1.25, True, (-2,))
_UPRIGHT_VIEWS = (1.0, False, ()), (1.0, False, (-1,)), (1.25, False, (-1,)), (1.25, False, ())
_UNTAUGHT_ZOOMS = 1.0, 1.15, 1.3


class LearnedEncoder(TiledEncoder):
    """Maps images of any shape, at the model's scale, to `Evidence`. The ELBO trains all of its weights."""

    lesson: Lesson | None = None
    untaught: "LearnedEncoder | None"
    """In a taught run, this encoder as it was before, if the labels have left it a say."""
    _in_bfloat16 = False

    def __init__(self, config: RICHConfig) -> None:
        super().__init__()
        self.features = detector(config.width)
        self.cell = nn.Linear(2 * config.width, 1 + 2 * 5)
        self.cell.weight.data *= 0.1
        self.cell.bias.data.zero_()
        self.scene = mlp(2 * config.width, 32, 2 * config.what_dim)
        self.sizes = [config.templates, 3 + config.what_dim, 3 + config.what_dim]
        self.appearance = nn.Sequential(nn.Linear(3 * SIDE**2, 192), nn.SiLU(), nn.Linear(192, sum(self.sizes)))
        self.register_module("untaught", None)
        self.register_load_state_dict_pre_hook(LearnedEncoder._make_room)

    def _make_room(self, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
        """Have an untaught encoder just if the `weights` that are being loaded do."""
        self.untaught = None
        if any(key.startswith(f"{prefix}untaught.") for key in weights):
            self.untaught = copy.deepcopy(self)

    @contextmanager
    def quickly(self) -> Iterator[None]:
        """Within this context the convolutions alone run in bfloat16, on a CPU that has instructions for it."""
        before, self._in_bfloat16 = self._in_bfloat16, has_bfloat16(self.cell.weight.device)
        try:
            with self.untaught.quickly() if self.untaught else nullcontext():
                yield
        finally:
            self._in_bfloat16 = before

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
        mirrors = _UPRIGHT if model.scenery.has_scenes else _HALF_TURN  # a fixed camera's objects have a top
        looks = [self._look(contrast, mirrored) for mirrored in mirrors]
        summary, logit, pose, sharpness = map(torch.stack, zip(*looks, strict=True))
        share = logit.sigmoid() / logit.sigmoid().sum(0)
        return summary.mean(0), logit.sigmoid().mean(0).logit(), (share * pose).sum(0), (share * sharpness).sum(0)

    def _vote(self, contrast: Tensor, model: RICHModel, pose: Tensor) -> tuple[Tensor, Tensor]:
        """The cells of a taught run. Its detector and the untaught one err in different ways, and so do their views."""
        lesson, shape = cast(Lesson, self.lesson), (contrast.shape[2], contrast.shape[3])
        spread, upright = model.levels[0].pose_spread, model.scenery.has_scenes
        ballots, says = [], []
        for zoom, turned, mirrored in _UPRIGHT_VIEWS if upright else _VIEWS:
            view = _zoomed(contrast.mT if turned else contrast, zoom)
            _, logit, offsets, _ = self._look(view, mirrored)
            ballot = Ballot.of(logit[..., 0], spread * offsets, view.shape[2:], shape[::-1] if turned else shape)
            ballot = ballot.transposed() if turned else ballot
            ballots.append((ballot.without_slivers(contrast) if lesson.drop_slivers else ballot).pooled())
            says.append((1 - lesson.untaught_say) / len(_VIEWS))
        if self.untaught:
            for zoom in _UNTAUGHT_ZOOMS:
                _, logit, offsets, _ = self.untaught._average(view := _zoomed(contrast, zoom), model)
                cells = merge(logit[..., 0], spread * offsets, view, lesson.drop_slivers)
                ballots.append(Ballot.of(*cells, view.shape[2:], shape))
                says.append(lesson.untaught_say / len(_UNTAUGHT_ZOOMS))
        logit, pose = into_cells(vote(ballots, says), pose, shape)
        return logit + lesson.shift, pose

    def glimpse(self, model: RICHModel, evidence: Evidence, seen: NodeEvidence, placed: Nodes) -> NodeEvidence:
        """Add what the box of each present node says about its appearance. Of the others, nothing is seen."""
        assert evidence.contrast is not None
        present, images = Present.of(placed), evidence.contrast.flatten(0, -4)
        boxes = present.boxes(placed)
        pixels = glimpses(images, boxes._replace(image=boxes.image % len(images)), SIDE)  # particles share the images
        addr_logits, what, sharpness = self.appearance(pixels.flatten(1)).split(self.sizes, -1)
        what = what + pad(model.patches.moments(pixels), (0, what.shape[-1] - 4))
        log_precision = present.put(_SURE + (3 + 2 * sharpness).clamp(-4, 10)) - _SURE
        return seen._replace(addr_logits=present.put(addr_logits), what=Estimate(present.put(what), log_precision))


def _zoomed(contrast: Tensor, zoom: float) -> Tensor:
    return resample(contrast, model_shape((contrast.shape[2], contrast.shape[3]), OBJECT_WIDTH / zoom))
