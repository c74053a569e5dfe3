"""The objective of a model and guide that are none of probvc's."""

from typing import Any

from pyro.infer import Trace_ELBO
from torch import Tensor

from probvc.training.objective import Objective


class CustomObjective(Objective):
    """loss = -ELBO, by an estimator that assumes neither an order of the sites, nor that they have `rsample`."""

    guide: Any

    def forward(self, x: Tensor, progress: float) -> dict[str, Tensor]:
        return {"loss": Trace_ELBO().differentiable_loss(self.guide.model, self.guide.guide, x) / len(x)}
