"""A guide for one particular batch of images: RICH's guide, with its evidence set free."""

import torch
from torch import Tensor, nn

from probvc.distributions import Estimate
from probvc.errors import InputError
from probvc.guides.evidence import Evidence, NodeEvidence
from probvc.guides.rich import RICHGuide
from probvc.models.program import Program
from probvc.nn.render import Nodes


class RefinedGuide(Program):
    """The same posterior family as `guide`, starting at its answer for `x`. Only the offsets are parameters."""

    def __init__(self, guide: RICHGuide, x: Tensor, pixel_mask: Tensor | None = None) -> None:
        super().__init__()
        self.x = x
        self.sample_tree = guide.sample_tree  # a method, so that the guide's weights are not counted as ours
        with torch.no_grad():
            self.start = guide.read(x, pixel_mask=pixel_mask)
        self.offsets = nn.ParameterList(torch.zeros_like(tensor) for tensor in _free_tensors(self.start))

    def forward(
        self, x: Tensor | None = None, *, batch_size: int | None = None, pixel_mask: Tensor | None = None
    ) -> dict[str, Nodes]:
        if x is not self.x and (x is None or not torch.equal(x, self.x)):
            raise InputError("a refined guide serves only the images that it was refined on")
        offsets = iter(self.offsets)

        def moved(estimate: Estimate) -> Estimate:
            # In standard deviations, so that one learning rate suits every latent.
            deviation = (-0.5 * estimate.log_precision).exp().clamp(max=1)
            return Estimate(estimate.loc + deviation * next(offsets), estimate.log_precision + 0.5 * next(offsets))

        def refined(seen: NodeEvidence) -> NodeEvidence:
            return seen._replace(**{name: moved(estimate) for name, estimate in _estimates(seen).items()})

        return self.sample_tree(Evidence(moved(self.start.scene_what), [refined(seen) for seen in self.start.levels]))


def _estimates(seen: NodeEvidence) -> dict[str, Estimate]:
    return {name: value for name, value in seen._asdict().items() if isinstance(value, Estimate)}


def _free_tensors(evidence: Evidence) -> list[Tensor]:
    estimates = [evidence.scene_what, *(each for seen in evidence.levels for each in _estimates(seen).values())]
    return [tensor for estimate in estimates for tensor in estimate]
