"""What the encoders of pixels and of figures share: the heads on each cell's features, and each node's glimpse."""

from abc import abstractmethod
from collections.abc import Callable

from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import pad

from probvc.config import RICHConfig
from probvc.distributions import Estimate
from probvc.guides.rich.evidence import Evidence, NodeEvidence
from probvc.guides.rich.tiled import TiledEncoder
from probvc.models.rich import RICHModel
from probvc.nn.networks import mlp
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.patches import SIDE
from probvc.nn.rich.windows import Boxes, Present, glimpses

_SURE = 30.0  # an absent node's evidence has minus this log precision

Shown = Callable[[RICHModel, Tensor, Boxes], tuple[Tensor, Tensor]]


class GlimpsingEncoder(TiledEncoder):
    """`features` gives `width` numbers for each cell, and an appearance is read from so many `channels`."""

    def __init__(self, config: RICHConfig, features: nn.Sequential, width: int, channels: int) -> None:
        super().__init__()
        self.features = features
        self.cell = nn.Linear(width, 1 + 2 * 5)
        self.cell.weight.data *= 0.1
        self.cell.bias.data.zero_()
        self.scene = mlp(width, 32, 2 * config.what_dim)
        self.appearance = appearance_net(config, channels)

    def scene_what(self, features: Float[Tensor, "images cells width"]) -> Estimate:
        return Estimate(*self.scene(features.mean(1, keepdim=True)).clamp(-8, 8).chunk(2, -1))

    @abstractmethod
    def shown(self, model: RICHModel, planes: Tensor, boxes: Boxes) -> tuple[Tensor, Float[Tensor, "nodes first"]]:
        """From the `planes` in nodes' boxes, what the network reads, and the start of z_what at a glance."""

    def glimpse(self, model: RICHModel, evidence: Evidence, seen: NodeEvidence, placed: Nodes) -> NodeEvidence:
        return glimpsed(self.appearance, self.shown, model, evidence, seen, placed)


def appearance_net(config: RICHConfig, channels: int) -> nn.Sequential:
    """From a glimpse to the logits of an address, and the mean and sharpness of z_what."""
    outputs = config.templates + 2 * (3 + config.what_dim)
    return nn.Sequential(nn.Linear(channels * SIDE**2, 192), nn.SiLU(), nn.Linear(192, outputs))


def glimpsed(
    net: nn.Module, shown: Shown, model: RICHModel, evidence: Evidence, seen: NodeEvidence, placed: Nodes
) -> NodeEvidence:
    """`seen`, with what the box of each present node says about its appearance. Of the others, nothing is seen."""
    assert evidence.contrast is not None
    present, images, length = Present.of(placed), evidence.contrast.flatten(0, -4), model.patches.what_dim
    boxes = present.boxes(placed)
    planes = glimpses(images, boxes._replace(image=boxes.image % len(images)), SIDE)  # particles share the images
    planes, glance = shown(model, planes, boxes)
    addr_logits, what, sharpness = net(planes.flatten(1)).tensor_split([-2 * length, -length], -1)
    what = what + pad(glance, (0, length - glance.shape[1]))
    log_precision = present.put(_SURE + (3 + 2 * sharpness).clamp(-4, 10)) - _SURE
    return seen._replace(addr_logits=present.put(addr_logits), what=Estimate(present.put(what), log_precision))
