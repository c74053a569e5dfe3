"""A guide for one particular batch of images: RICH's guide, with its evidence set free."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from probvc.distributions import Estimate
from probvc.errors import InputError
from probvc.guides.rich.guide import RICHGuide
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
        estimates = filter(_is_estimate, tree_leaves(self.start, is_leaf=_is_estimate))
        self.offsets = nn.ParameterList(torch.zeros_like(tensor) for estimate in estimates for tensor in estimate)

    def forward(
        self, x: Tensor | None = None, *, batch_size: int | None = None, pixel_mask: Tensor | None = None
    ) -> dict[str, Nodes]:
        if x is not self.x and (x is None or not torch.equal(x, self.x)):
            raise InputError("a refined guide serves only the images that it was refined on")
        offsets = iter(self.offsets)

        def moved(seen: Any) -> Any:
            if not _is_estimate(seen):
                return seen
            # In standard deviations, so that one learning rate suits every latent.
            deviation = (-0.5 * seen.log_precision).exp().clamp(max=1)
            return Estimate(seen.loc + deviation * next(offsets), seen.log_precision + 0.5 * next(offsets))

        return self.sample_tree(tree_map(moved, self.start, is_leaf=_is_estimate))


def _is_estimate(value: object) -> bool:
    return isinstance(value, Estimate)
