import math
from dataclasses import replace

import pyro
import pytest
import torch
from pyro.infer import SVI, TraceMeanField_ELBO
from torch.distributions import Normal, kl_divergence

import probvc
from probvc.config import BetaVAEConfig, BetaVAETraining, VAETraining
from probvc.guides import BetaVAEGuide, VAEGuide
from probvc.models import BetaVAEModel, VAEModel
from probvc.training.vae import BetaObjective, total_correlation

TINY = BetaVAEConfig(image_size=16, width=8, latent_dim=3)


@pytest.mark.parametrize("rho", [0.0, 0.9])
def test_total_correlation_of_a_gaussian_in_closed_form(rho):
    """Means with a correlation of rho and unit variance, under posteriors of variance 1/2."""
    means = torch.randn(1500, 2) @ torch.linalg.cholesky(torch.tensor([[1, rho], [rho, 1]])).T
    posteriors = Normal(means, math.sqrt(0.5))
    expected = -0.5 * math.log(1 - (rho / 1.5) ** 2)
    assert total_correlation(posteriors, posteriors.sample()).item() == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("penalty", ["kl", "total-correlation"])
def test_the_loss_is_its_equation(penalty):
    objective, x = BetaObjective(BetaVAETraining(TINY, beta=5, penalty=penalty)), torch.rand(6, 3, 16, 16)
    torch.manual_seed(1)
    loss = objective(x, 0.0)["loss"]
    torch.manual_seed(1)
    site = pyro.poutine.trace(objective.guide).get_trace(x).nodes["scene_what"]
    q, z = site["fn"].base_dist, site["value"]
    image = pyro.condition(objective.model, {"scene_what": z})(x)
    error, kl = -Normal(image, 0.3).log_prob(x).sum() / 6, kl_divergence(q, Normal(0, 1)).sum() / 6
    expected = error + (5 * kl if penalty == "kl" else kl + 4 * total_correlation(q, z))
    torch.testing.assert_close(loss, expected)
    weight = objective.guide.head[-1].weight
    torch.testing.assert_close(
        *(torch.autograd.grad(each, weight)[0] for each in (loss, expected)), atol=1e-3, rtol=1e-3
    )


def greys():
    return torch.rand(64, 1, 1, 1).expand(-1, 3, 16, 16)


def test_one_factor_takes_one_latent_and_the_rest_collapse():
    model, x = BetaVAEModel(TINY), greys()
    guide = probvc.fit(model, BetaVAEGuide(model), x, steps=150, lr=0.005, beta=8, batch_size=16).guide
    ((latent,),), tokens = guide.groups(), guide.encode(x)
    assert (tokens != tokens[0]).any(0).flatten().nonzero().flatten().tolist() == [latent]
    assert (model.decode(tokens) - x).abs().mean() < 0.06
    torch.testing.assert_close(probvc.inference.swap(guide, x[:4], x[4:8], 0), model.decode(tokens[4:8]))
    brightness = probvc.inference.traverse(guide, x[:1], x)[0].mean((1, 2, 3))
    assert abs(brightness.diff().sign().sum()) == 8 and abs(brightness[-1] - brightness[0]) > 0.6


def test_plain_svi_trains_it_and_tracks_its_latents():
    guide, x = BetaVAEGuide(model := BetaVAEModel(replace(TINY, image_size=20))), torch.rand(8, 3, 20, 20) / 4 + 0.7
    svi = SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.01}), TraceMeanField_ELBO())
    losses = [svi.step(x) for _ in range(20)]
    assert losses[-1] < losses[0] - 1000 and (guide.variance < 0.5).all()


def test_the_scene_vae_reads_each_place_alike_unless_its_latent_fits_no_grid():
    config = replace(VAETraining().model, width=4)
    guide, x = VAEGuide(VAEModel(config)), torch.zeros(2, 3, 128, 128)
    x[0, :, 56:64, 48:56] = x[1, :, 56:64, 64:72] = 1  # one cell apart
    empty, means = (probvc.inference.likeliest(guide, each)["scene_what"].view(2, -1, 8, 8) for each in (0 * x, x))
    first, second = (means - empty)[0, :, 2:6, 2:5], (means - empty)[1, :, 2:6, 3:6]
    assert torch.cosine_similarity(first.flatten(), second.flatten(), 0) > 0.8
    assert VAEGuide(VAEModel(replace(config, latent_dim=5)))(x).shape == (2, 5)


def test_a_latent_that_hardly_varies_keeps_its_value():
    guide, x = BetaVAEGuide(BetaVAEModel(BetaVAEConfig(image_size=16, width=4, latent_dim=2))), torch.rand(3, 3, 16, 16)
    for _ in range(200):
        guide.follow(torch.tensor([[1.8, -1.0], [1.8, 1.0]]))
    assert guide.groups() == [[1]]
    assert guide.encode(x)[:, 0, 0].tolist() == pytest.approx([1.8] * 3, abs=1e-3)
