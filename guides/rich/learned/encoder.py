"""A tiled model's encoder: take the background away, look in every cell, and glimpse what is there."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from probvc.config import RICHConfig
from probvc.distributions import Estimate
from probvc.guides.rich.evidence import Evidence, NodeEvidence
from probvc.guides.rich.tiled import TiledEncoder
from probvc.machine import has_bfloat16
from probvc.models.rich import RICHModel
from probvc.nn.networks import mlp
from probvc.nn.rich.detector import detector
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.patches import SIDE
from probvc.nn.rich.windows import Present, glimpses

_SURE = 30.0  # an absent node's evidence has minus this log precision


class LearnedEncoder(TiledEncoder):
    """Maps images of any shape, at the model's scale, to `Evidence`. The ELBO trains all of its weights."""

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

    @contextmanager
    def quickly(self) -> Iterator[None]:
        """Within this context the convolutions alone run in bfloat16, on a CPU that has instructions for it."""
        before, self._in_bfloat16 = self._in_bfloat16, has_bfloat16(self.cell.weight.device)
        try:
            yield
        finally:
            self._in_bfloat16 = before

    def detect(self, contrast: Tensor, model: RICHModel) -> Evidence:
        """What each cell says about its node's presence and pose, and all of them about the scene."""
        with torch.autocast("cpu", torch.bfloat16) if self._in_bfloat16 else nullcontext():
            features = self.features(contrast.contiguous(memory_format=torch.channels_last))
        features, spread = features.flatten(2).mT.to(contrast.dtype), model.levels[0].pose_spread
        logit, pose, sharpness = self.cell(features).split([1, 5, 5], -1)
        placement = Estimate(spread * pose, 2 * ((1 + sharpness).clamp(-2, 4) - spread.log()))
        scene_what = Estimate(*self.scene(features.mean(1, keepdim=True)).clamp(-8, 8).chunk(2, -1))
        return Evidence(
            scene_what, [NodeEvidence((2 * logit[..., 0] - 0.5).clamp(-10, 14), placement)], contrast=contrast
        )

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
