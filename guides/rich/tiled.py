"""What every encoder of a tiled model shares: the robust fit of the background."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from probvc.distributions import Estimate
from probvc.guides.rich.evidence import BackgroundEvidence, Evidence, NodeEvidence
from probvc.models.rich import ChildPrior, Level, RICHModel
from probvc.nn.rich.nodes import Nodes

_SURE = 30.0  # the log odds of the scene that was fitted


class TiledEncoder(nn.Module, ABC):
    """An `Encoder` for a tiled model. It takes the background away, and leaves the objects to a subclass's `detect`."""

    @property
    def learning(self) -> bool:
        """Whether this pass is for a gradient step."""
        return self.training and torch.is_grad_enabled()

    def forward(self, x: Tensor, visible: Tensor | None, model: RICHModel) -> Evidence:
        known = model.known_background
        background, contrast = (None, known.contrast_of(x[:, None])[:, 0]) if known else _separated(x, model)
        return self.detect(contrast, model)._replace(contrast=contrast, pixels=contrast, background=background)

    @abstractmethod
    def detect(self, contrast: Tensor, model: RICHModel) -> Evidence:
        """Read the contrast [n, 3, H, W] of images with their backgrounds."""

    def locate(self, level: Level, prior: ChildPrior, seen: NodeEvidence, parent: Tensor) -> Estimate:
        """A cell's `placement` is its pose already."""
        return seen.placement

    def glimpse(self, model: RICHModel, evidence: Evidence, seen: NodeEvidence, placed: Nodes) -> NodeEvidence:
        """Nothing is added to what `detect` saw."""
        return seen


def _separated(x: Tensor, model: RICHModel) -> tuple[BackgroundEvidence, Tensor]:
    """What images say about their backgrounds, and their contrast with those."""
    backgrounds = model.backgrounds
    found = backgrounds.separate(x)
    z_contrast, contrast = backgrounds.standardise(found.difference)
    # Each of the light's components is seen in every pixel, against noise of about sigma in the contrast.
    noise = model.config.contrast_sigma * backgrounds.unit(z_contrast)[..., 0, 0]
    signal = backgrounds.components.flatten(1).norm(dim=1) / noise
    background = BackgroundEvidence(
        addr_logits=_SURE * one_hot(found.scene, len(backgrounds.scenes)).to(x),
        switch_logits=found.switch_logits,
        what=backgrounds.z_light(found),
        what_scale=(1 + 0.25 * x[0, 0].numel() * signal**2).rsqrt(),
        contrast=z_contrast,
    )
    return BackgroundEvidence(*(field[:, None] for field in background)), contrast
