"""The objective of a model and guide that are none of probvc's."""

from typing import Any

from pyro.infer import Trace_ELBO
from torch import Tensor

from probvc.data import Source
from probvc.training.objective import Objective


class CustomObjective(Objective):
    """loss = -ELBO, by an estimator that assumes neither an order of the sites, nor that they have `rsample`."""

    guide: Any

    def forward(self, x: Tensor, progress: float) -> dict[str, Tensor]:
        return {"loss": Trace_ELBO().differentiable_loss(self.guide.model, self.guide.guide, x) / len(x)}

    def has_collapsed(self, images: Source) -> bool:
        """Such a model may have no way to draw images, so it is not judged."""
        return False
