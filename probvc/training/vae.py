"""The VAEs' losses: the ELBO, with β on its KL (Higgins et al., 2017) or its total correlation (Chen et al., 2018)."""

import math
from typing import Any

from jaxtyping import Float
from pyro import poutine
from torch import Tensor
from torch.distributions import Normal

from probvc.config import BetaVAETraining, VAETraining
from probvc.guides import BetaVAEGuide
from probvc.training import ranks
from probvc.training.objective import Group, Objective, muon_groups, negative_elbo, weight_sites


class VAEObjective(Objective):
    config: VAETraining | BetaVAETraining

    def parameter_groups(self) -> list[Group]:
        return muon_groups(self, 0.0) if self.config.muon else super().parameter_groups()


class BetaObjective(VAEObjective):
    """β-VAE:    -E log p(x | z) + β KL(q(z | x) ‖ p(z))
    β-TCVAE:  -E log p(x | z) +   KL(q(z | x) ‖ p(z)) + (β - 1) KL(q(z) ‖ Π q(z_j))
    """

    config: BetaVAETraining
    guide: BetaVAEGuide

    def forward(self, x: Tensor, progress: float) -> dict[str, Tensor]:
        beta, whole = self.config.beta, self.config.penalty == "kl"
        with weight_sites({"scene_what"}, beta if whole else 1.0):
            loss = negative_elbo(self.model.forward, traced := poutine.trace(self.guide.forward), x)
        site: Any = traced.trace.nodes["scene_what"]
        self._means = site["fn"].mean.detach()
        correlation = total_correlation(site["fn"].base_dist, site["value"])
        return {"loss": loss if whole else loss + (beta - 1) * correlation, "total_correlation": correlation.detach()}

    def after_step(self, step: int, progress: float) -> None:
        self.guide.follow(ranks.gather(self._means))


def total_correlation(posteriors: Normal, z: Float[Tensor, "n latents"]) -> Float[Tensor, ""]:
    """KL(q(z) ‖ Π q(z_j)), where q(z) is the mixture of a batch's `posteriors`, and `z` has a draw from each."""
    log_q, log_n = posteriors.log_prob(z[:, None]), math.log(len(z))  # [draws, posteriors, latents]
    joint, marginals = log_q.sum(-1).logsumexp(1) - log_n, log_q.logsumexp(1) - log_n
    return (joint - marginals.sum(-1)).mean()
