"""What a subclass overrides is what trains, and what inference and the figures use, in both forms of RICH."""

from dataclasses import replace

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.nn import PyroParam
from scipy import stats
from torch import nn

import probvc
from probvc import InputError
from probvc.config import MaskConfig, RICHConfig, VAEConfig, VCTConfig
from probvc.distributions import Estimate
from probvc.guides import Evidence, MaskGuide, NodeEvidence, RICHGuide, VAEGuide, VCTGuide
from probvc.inference import importance, likeliest, parse, reconstruct, refine, surprise
from probvc.models import MaskModel, RICHModel, VAEModel, VCTModel
from probvc.models.rich.likelihood import CorrelatedHeavyTails, CorrelatedNormal
from probvc.plots import parse_grid

TREE = RICHConfig(image_size=32, width=4, templates=2, components=2, what_dim=2)
TILED = RICHConfig(tiles=True, width=4, templates=2, what_dim=2, object_size=17, scenes=0)
VAE = VAEConfig(image_size=32, width=4, latent_dim=2)
JOINT = VCTConfig(image_size=32, tokenizer="joint", grid=2, width=4, hidden=8, concepts=2)
MASKS = MaskConfig(image_size=32, width=4, hidden=8, concepts=2, starts=1)
FORMS = pytest.mark.parametrize("config", [TREE, TILED], ids=["tree", "tiled"])
PRIORS = "scene", "pres", "pose", "addr", "what", "ratio"


@pytest.fixture(scope="module")
def x():
    return probvc.data.load("shapes2d", "validation", 32).images(range(2))


class Everything(RICHModel):
    """Overrides each conditional with one that has a weight of its own, and adds a latent of each kind."""

    def __init__(self, config):
        super().__init__(config)
        self.shift = nn.ParameterDict({name: torch.zeros(()) for name in (*PRIORS, "light", "part_step")})
        self.scale = PyroParam(torch.tensor(0.2), dist.constraints.positive)

    def normal(self, name, size):
        return dist.Normal(self.shift[name].expand(size), 1.0).to_event(1)

    def scene_prior(self):
        return self.normal("scene", 2)

    def pres_prior(self, level, child):
        return dist.Bernoulli(logits=self.shift["pres"])

    def pose_prior(self, level, child):
        return self.normal("pose", 5)

    def addr_prior(self, level, child):
        return dist.OneHotCategorical(logits=self.shift["addr"] * torch.tensor([-1.0, 1]))

    def what_prior(self, level, child, addr):
        usual = super().what_prior(level, child, addr)
        loc = usual.mean + self.shift["what"] + (0 if addr is None else addr[..., :1])
        return dist.Normal(loc, 1.0).to_event(1)

    def ratio_prior(self, level, what):
        return self.normal("ratio", 2)

    def image_latents(self):
        return {"light": self.normal("light", 3)}

    def likelihood(self, image, light):
        return dist.Laplace(image + 0.1 * light[..., None, None], self.scale).to_event(3)

    def node_latents(self, level, nodes):
        return {"part_step": self.normal("part_step", 1)} if level.name == "part" else {}

    def vary(self, level, nodes, part_step):
        return replace(nodes, frame=nodes.frame + 0.1 * part_step * torch.tensor([1.0, 0, 0, 0]))


class EverythingGuide(RICHGuide):
    def __init__(self, model):
        super().__init__(model)
        self.heads = nn.ModuleDict({"light": nn.Linear(3, 3), "part_step": nn.Linear(3, 1)})

    def posterior(self, name, prior, x, nodes):
        return dist.Normal(self.heads[name](x.mean((-1, -2))), 0.1).to_event(1)


def bound(model, guide, x):
    torch.manual_seed(0)
    return importance(model, guide, x, 2).log_weights


def own_weights(guide):
    unused = "shift.ratio" if guide.model.config.tiled else "?"  # tiles have no inner nodes
    named = guide.named_parameters()
    return {
        name: w for name, w in named if name.startswith(("heads", "model.shift", "model.scale")) and unused not in name
    }


@FORMS
@pytest.mark.figures
def test_every_override_is_trained_saved_and_weighed(config, x, tmp_path):
    guide = EverythingGuide(model := Everything(config))
    if not config.tiled:  # an untrained tree has no parts
        model.shift["pres"].data += 21
    before = {name: weight.clone() for name, weight in own_weights(guide).items()}
    probvc.fit(model, guide, x, steps=3, batch_size=2, out=tmp_path)
    unmoved = {name for name, weight in own_weights(guide).items() if torch.equal(weight, before[name])}
    assert not unmoved
    assert (tmp_path / "figures/parses.png").exists()

    loaded = probvc.load(tmp_path, guide=EverythingGuide(Everything(config)))
    torch.testing.assert_close(bound(loaded.model, loaded.guide, x), usual := bound(model, guide, x))
    for name, weight in own_weights(guide).items():
        weight.data -= (change := 20 if name.endswith("pres") else 1)
        assert not torch.allclose(bound(model, guide, x), usual, rtol=0, atol=1e-3), name
        weight.data += change


@FORMS
def test_parses_refinement_and_figures_follow_the_overrides(config, x):
    guide = EverythingGuide(model := Everything(replace(config, ascent=0))).eval()  # so that the guide decides
    # The learned tree's posterior over presence is its detector's alone.
    presence = model.shift["pres"].data if config != TREE else guide.encoder.parts.cell.bias.data[0]
    presence += 50

    def refined():
        torch.manual_seed(0)
        return likeliest(refine(model, guide, x, steps=2), x)["part_pose"]

    def places():
        return torch.tensor([part["x"] for item in parse(guide, x)[0]["objects"] for part in item["parts"]])

    poses, before, odd = refined(), places(), config.tiled and surprise(guide, x)[0]["surprise"]
    model.scale = torch.tensor(50.0)
    assert not torch.allclose(refined(), poses, atol=1e-3)
    assert not config.tiled or surprise(guide, x)[0]["surprise"] < odd
    guide.heads["part_step"].bias.data += 1
    assert (places() - before).median() == pytest.approx(0.1 if config.tiled else 0.1 * 32 / 2, abs=0.02)

    presence -= 100
    assert not len(places())
    dark, picture = reconstruct(model, guide, x), parse_grid(model, guide, x)
    guide.heads["light"].bias.data += 5
    assert reconstruct(model, guide, x).mean() > dark.mean() + 0.1 and parse_grid(model, guide, x) != picture


@pytest.mark.parametrize(
    ("kind", "guide", "config"),
    [
        (RICHModel, RICHGuide, TREE),
        (VAEModel, VAEGuide, VAE),
        (VCTModel, VCTGuide, JOINT),
        (MaskModel, MaskGuide, MASKS),
    ],
)
def test_an_overridden_likelihood_is_the_one_that_the_config_can_name(kind, guide, config, x):
    class Robust(kind):
        def likelihood(self, image):
            return dist.Laplace(image, 0.3).to_event(3)

    def losses(model):
        seen = []
        probvc.fit(model, guide(model), x, steps=2, batch_size=2, callbacks=[lambda _, terms, __: seen.append(terms)])
        return seen[-1]["loss"]

    found = []
    for each, family in (Robust, "gaussian"), (kind, "laplace"), (kind, "gaussian"):
        torch.manual_seed(0)
        found.append(losses(each(replace(config, sigma=0.3, likelihood=family))))
    assert found[0] == pytest.approx(found[1], rel=1e-5) and found[0] != pytest.approx(found[2], rel=1e-3)


@pytest.mark.parametrize(("family", "oracle"), [("laplace", stats.laplace()), ("student", stats.t(4))])
def test_the_named_families_have_scipys_densities_over_the_visible_pixels(family, oracle, x):
    model, visible = VAEModel(replace(VAE, likelihood=family)), torch.rand(32, 32) < 0.5
    sites = poutine.trace(model).get_trace(x.where(visible, torch.nan), pixel_mask=visible).nodes
    log_prob = sites["image"]["fn"].log_prob(sites["image"]["value"])
    errors = (x - sites["_RETURN"]["value"].detach())[..., visible]
    assert log_prob.tolist() == pytest.approx(
        (oracle.logpdf(errors / 0.3) - torch.tensor(0.3).log().item()).sum((1, 2)), rel=1e-4
    )
    assert all(each.isfinite().all() for each in torch.autograd.grad(log_prob.sum(), list(model.parameters())))


def test_correlated_heavy_tails_are_the_same_filter_as_the_gaussians():
    loc, value = torch.rand(2, 2, 3, 8, 16, dtype=torch.float64)
    ours = CorrelatedHeavyTails(loc, 0.3, "gaussian")
    torch.testing.assert_close(ours.log_prob(value), CorrelatedNormal(loc, 0.3).log_prob(value))
    heavy = RICHModel(replace(TILED, likelihood="student")).likelihood(loc)
    assert stats.kstest(heavy.whitened(heavy.sample()).flatten(), stats.t(4).cdf).pvalue > 0.01


def test_a_latent_that_the_guide_leaves_out_is_weighed_under_its_prior(x):
    class Idle(VAEModel):
        def likelihood(self, image):
            with torch.random.fork_rng():
                pyro.sample("idle", dist.Normal(0.0, 1.0))
            return super().likelihood(image)

    (idle := Idle(VAE)).load_state_dict((plain := VAEModel(VAE)).state_dict())
    (of_idle := VAEGuide(idle)).load_state_dict((guide := VAEGuide(plain)).state_dict())
    torch.testing.assert_close(bound(idle, of_idle, x), bound(plain, guide, x))


def test_a_tree_learns_from_an_encoder_of_ones_own(x):
    class Blind(nn.Module):
        def __init__(self):
            super().__init__()
            self.loc = nn.Parameter(torch.zeros(5))

        def guess(self, *shape):
            return Estimate(self.loc[: shape[-1]].expand(shape), torch.zeros(shape))

        def forward(self, x, visible, model):
            n = len(x)
            objects = NodeEvidence(torch.ones(n, 4, 1), self.guess(n, 4, 1, 5), *[self.guess(n, 4, 1, 2)] * 2)
            parts = NodeEvidence(torch.ones(n, 4, 4), self.guess(n, 4, 4, 5), self.guess(n, 4, 4, 3))
            return Evidence(self.guess(n, 1, 1, 2), [objects, parts._replace(addr_logits=torch.zeros(n, 4, 4, 2))])

        def locate(self, level, prior, seen, parent):
            return seen.placement

        def glimpse(self, model, evidence, seen, placed):
            return seen

    run = probvc.fit(model := RICHModel(TREE), RICHGuide(model, encoder := Blind()), x, steps=2, batch_size=2)
    assert encoder.loc.all() and len(parse(run.guide, x)) == 2


def lit(self):
    return {"light": dist.Normal(torch.zeros(1), 1.0).to_event(1)}


LIT = {"image_latents": lit, "likelihood": lambda self, image, light: dist.Normal(image, 1.0).to_event(3)}
WRONG = {
    "never call Mine.likelihood": (
        VCTModel,
        VCTConfig(tokenizer="vq", width=4, hidden=8),
        {"likelihood": lambda self, image: None},
        {},
    ),
    r"to_event\(3\)": (VAEModel, VAE, {"likelihood": lambda self, image: dist.Laplace(image, 1.0)}, {}),
    "must define posterior": (VAEModel, VAE, LIT, {}),
    "its plates are": (RICHModel, TREE, LIT, {"posterior": lambda self, name, prior, x, nodes: prior.expand([len(x)])}),
    "no rsample": (VAEModel, VAE, LIT, {"posterior": lambda *_: dist.Poisson(torch.ones(1)).to_event(1)}),
    "only the model samples 'z'": (
        VAEModel,
        VAE,
        {
            "likelihood": lambda self, image: dist.Normal(
                image, pyro.sample("z", dist.Gamma(9.0, 9.0)).mean()
            ).to_event(3)
        },
        {},
    ),
    "would not be trained": (
        VAEModel,
        VAE,
        {"likelihood": lambda self, image: dist.Normal(image, pyro.param("s", torch.ones(()))).to_event(3)},
        {},
    ),
}


@pytest.mark.parametrize("message", WRONG)
def test_an_override_that_could_not_take_effect_is_refused(message, x):
    kind, config, of_model, of_guide = WRONG[message]
    guide = {RICHModel: RICHGuide, VAEModel: VAEGuide, VCTModel: VCTGuide}[kind]
    model = type("Mine", (kind,), of_model)(config)
    with pytest.raises(InputError, match=message):
        probvc.fit(model, type("MyGuide", (guide,), of_guide)(model), x, steps=1)
