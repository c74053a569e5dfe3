import itertools
import math

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine

from probvc import InputError
from probvc.config import LevelConfig, RICHConfig, VAEConfig
from probvc.evaluation.rich.square import DetectionTally
from probvc.guides import RICHGuide, VAEGuide
from probvc.guides.rich.square import under_parent
from probvc.inference import Importance, importance, nll, refine
from probvc.inference.latents import latents
from probvc.inference.likelihood import nll_floor
from probvc.models import RICHModel, VAEModel
from probvc.nn.rich.layouts import Layouts

DISCRETE = ("object_pres", "part_pres", "part_addr")


@pytest.fixture
def tiny():
    """One object of up to four parts, two templates, and a likelihood weak enough for every tree to matter."""
    config = RICHConfig(16, 1.5, 4, LevelConfig(1.0, grid=1), LevelConfig(0.6), templates=2, components=2)
    model = RICHModel(config)
    model.memory.embeddings.data *= 4
    model.levels[0].appearance.components.log_scale.data += 2.5  # so that one Gaussian covers the mixture
    for level in model.levels:
        outputs = level.net.table.data if isinstance(level.net, Layouts) else level.net[-1].bias.data
        outputs.view(-1, sum(level.sizes))[:, 0] = 0.12 if isinstance(level.net, Layouts) else 0.6
    return model


@pytest.mark.parametrize("mode", ["hard", "relaxed", "discrete"])
def test_nll_matches_exact_enumeration_of_the_discrete_latents(tiny, mode):
    """The continuous latents are held fixed, in a guide that otherwise differs from the prior at every site."""
    with torch.no_grad():
        fixed = {
            name: value
            for name, value in latents(poutine.trace(tiny).get_trace(batch_size=2)).items()
            if name not in DISCRETE
        }
        x = poutine.condition(tiny, fixed | {"object_pres": torch.ones(2, 1, 1)})(batch_size=2).image
        model = poutine.block(poutine.condition(tiny, fixed), hide=list(fixed))

        tiny.mode = "discrete"  # nothing masked: the plain joint over 2 x 2⁴ x 2⁴ trees
        bits = torch.tensor(list(itertools.product([0.0, 1.0], repeat=9)))[:, None, None].expand(-1, 2, 1, -1)
        trees = {
            "object_pres": bits[..., :1],
            "part_pres": bits[..., 1:5],
            "part_addr": torch.eye(2)[bits[..., 5:].long()],
        }
        with pyro.plate("trees", len(bits), dim=-4):
            joint = poutine.trace(poutine.condition(model, trees)).get_trace(x)
        joint.compute_log_prob()
        exact = sum(joint.nodes[name]["log_prob"].sum((-1, -2)) for name in (*DISCRETE, "image")).logsumexp(0)

    def guide(x):
        with tiny.images_plate(2), tiny.levels[0].plate():
            pres = pyro.sample("object_pres", tiny.presence(torch.tensor(1.0)))
            with tiny.only_if(pres), tiny.levels[1].plate():
                pres = pyro.sample("part_pres", tiny.presence(torch.tensor(0.3)))
                with tiny.only_if(pres):
                    pyro.sample("part_addr", tiny.address(torch.tensor([0.4, 0.0])))

    tiny.mode = mode
    if mode == "relaxed":
        with pytest.raises(InputError, match="no bound"):
            nll(lambda x: model(x), guide, x)  # a function hides the model, so its mode cannot be switched
    weights = importance(model, guide, x, 4000)
    assert (-weights.nll).tolist() == pytest.approx(exact.tolist(), abs=0.08)
    assert (weights.elbo < exact - 0.25).all()  # so the agreement is not for lack of variance


def test_nll_with_the_real_guide_matches_plain_monte_carlo_over_the_prior(tiny):
    x = 0.1 * torch.rand(1, 3, 16, 16)
    guide = RICHGuide(tiny)
    guide.encoder.forward = lambda *args, read=guide.encoder.forward: _vague(read(*args))
    guide.encoder.locate = under_parent
    guide.encoder.glimpse = lambda *args, look=guide.encoder.glimpse: _weakened(look(*args))
    with torch.no_grad(), pyro.plate("draws", 4000, dim=-4):
        site = poutine.trace(tiny).get_trace(x).nodes["image"]
    marginal = site["fn"].log_prob(site["value"]).logsumexp(0).item() - math.log(4000)
    assert -nll(tiny, guide, x, 4000).item() == pytest.approx(marginal, abs=0.12)


def _weakened(seen):
    estimates = {name: value for name, value in seen._asdict().items() if hasattr(value, "log_precision")}
    vague = {name: each._replace(log_precision=each.log_precision * 0 - 5) for name, each in estimates.items()}
    addr_logits = None if seen.addr_logits is None else seen.addr_logits.tanh()
    return seen._replace(pres_logit=seen.pres_logit * 0 - 0.7, addr_logits=addr_logits, **vague)


def _vague(evidence):
    """An untrained guide is confidently wrong; weaken it until importance sampling converges."""
    scene = evidence.scene_what._replace(log_precision=evidence.scene_what.log_precision - 4)
    return evidence._replace(scene_what=scene, levels=[_weakened(seen) for seen in evidence.levels])


def test_a_relaxed_model_is_weighed_with_hard_samples(run, x):
    pyro.set_rng_seed(1)
    expected = nll(run.model, run.guide, x, 4)
    run.model.mode, run.model.ratio_noise = "relaxed", 0.5
    pyro.set_rng_seed(1)
    assert torch.equal(nll(run.model, run.guide, x, 4), expected)
    assert (run.model.mode, run.model.ratio_noise) == ("relaxed", 0.5)


def test_no_chunk_grows_with_the_number_of_samples(tiny):
    sizes = []
    tiny.register_forward_hook(lambda module, args, scene: sizes.append(scene.image.shape[:-3].numel()))
    weights = importance(tiny, RICHGuide(tiny), torch.rand(3, 3, 16, 16), 300)
    assert weights.log_weights.shape == (300, 3) and max(sizes) == 128


def test_vae_nll_is_exact_when_the_decoder_ignores_its_latent():
    model = VAEModel(VAEConfig(image_size=32, width=4, latent_dim=2))
    model.decoder[0].weight.data.zero_()
    guide, x = VAEGuide(model), torch.rand(2, 3, 32, 32)
    guide.head.bias.data[2:] = -15
    exact = -dist.Normal(model(x), 0.3).log_prob(x).sum((1, 2, 3))
    assert nll(model, guide, x, 1000).tolist() == pytest.approx(exact.tolist(), abs=0.08)


def test_the_floor_is_the_papers():
    assert nll_floor(0.3, 128) == pytest.approx(-14_010, abs=0.5)


@pytest.mark.parametrize("k", [0.2, 0.9])
def test_pareto_k_recovers_a_known_tail(k):
    weights = Importance(-k * torch.rand(4000, 30, dtype=torch.float64).log())
    assert weights.pareto_k.mean().item() == pytest.approx(k, abs=0.08)


def test_diagnostics_of_degenerate_weights():
    equal, dominated = torch.zeros(50, 1).double(), -1000 * torch.arange(50.0)[:, None].double()
    assert (Importance(equal).ess.item(), Importance(equal).pareto_k.item()) == (pytest.approx(50), -math.inf)
    assert (Importance(dominated).ess.item(), Importance(dominated).pareto_k.item()) == (1, math.inf)
    assert Importance(torch.randn(10, 1)).pareto_k.item() == math.inf


def test_the_shipped_model_is_within_200_nats_of_the_floor(run, scenes):
    assert 50 < nll(run.model, run.guide, scenes.images(range(40)), 10).mean() - nll_floor(0.3, 128) < 200


def test_refine_raises_the_elbo_and_keeps_the_detection_and_the_weights(run, scenes):
    x, before = scenes.images(range(8)), [each.clone() for each in run.guide.parameters()]
    guides = run.guide, refine(run.model, run.guide, x)
    assert importance(run.model, guides[1], x, 30).elbo.mean() > importance(run.model, guides[0], x, 30).elbo.mean() + 1
    tallies = [DetectionTally() for _ in guides]
    for tally, guide in zip(tallies, guides, strict=True):
        tally.add(guide, scenes, range(8), samples=5)
    assert tallies[1].scores()["part_recall"] >= tallies[0].scores()["part_recall"] > 0.9
    assert all(torch.equal(a, b) and b.grad is None for a, b in zip(before, run.guide.parameters(), strict=True))
    with pytest.raises(InputError, match="refined on"):
        guides[1](x.flip(0))
