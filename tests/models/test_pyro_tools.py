"""A Pyro user's first hour: each of Pyro's tools, on the shipped model and guide."""

import copy
import subprocess
import sys

import pyro
import pytest
import torch
from pyro import poutine
from pyro.infer import (
    MCMC,
    NUTS,
    SVI,
    Predictive,
    RenyiELBO,
    ReweightedWakeSleep,
    Trace_ELBO,
    TraceGraph_ELBO,
    TraceMeanField_ELBO,
)
from pyro.infer.autoguide import AutoNormal, init_to_value
from pyro.infer.importance import psis_diagnostic

import probvc
from probvc.inference import importance, likeliest, reconstruct
from probvc.inference.latents import latents

DISCRETE = ("object_pres", "part_pres", "part_addr")


def shapes(images):
    return {
        "scene_what": (images, 1, 1, 8),
        "object_pres": (images, 4, 1),
        "object_pose": (images, 4, 1, 5),
        "object_what": (images, 4, 1, 8),
        "object_ratio": (images, 4, 1, 2),
        "part_pres": (images, 4, 4),
        "part_pose": (images, 4, 4, 5),
        "part_addr": (images, 4, 4, 8),
        "part_what": (images, 4, 4, 3),
    }


def weights(module):
    return torch.cat([each.detach().flatten() for each in module.parameters()])


@pytest.mark.parametrize("images", [1, 3, 4])
@pytest.mark.parametrize("mode", ["hard", "relaxed", "discrete"])
def test_sites_have_the_documented_names_plates_and_shapes(run, scenes, images, mode):
    run.model.mode = mode
    for program in (run.guide, run.model):
        trace = poutine.trace(program).get_trace(scenes.images(range(images)))
        assert {name: value.shape for name, value in latents(trace).items()} == shapes(images)
        plates = {plate.name: plate.dim for plate in trace.nodes["part_what"]["cond_indep_stack"]}
        assert plates == {"images": -3, "objects": -2, "parts": -1}
    assert trace.observation_nodes == ["overlap", "image"] and "part_addr dist" in trace.format_shapes()


def test_render_model(run, x):
    graph = pyro.render_model(run.model, (x[:1],)).source
    for edge in (
        "scene_what -> object_pose",
        "object_what -> part_addr",
        "part_addr -> part_what",
        "part_pose -> image",
    ):
        assert edge in graph


@pytest.mark.parametrize("parallel", [True, False])
def test_predictive(run, x, parallel):
    prior = Predictive(run.model, num_samples=2, parallel=parallel)(batch_size=4)
    del prior["overlap"]  # a factor has no value
    assert {name: value.shape[1:] for name, value in prior.items()} == shapes(4) | {"image": (4, 1, 1, 3, 128, 128)}
    posterior = Predictive(run.model, guide=run.guide, num_samples=2, parallel=parallel)(x)
    assert torch.equal(posterior["object_pres"][1], likeliest(run.guide, x)["object_pres"])


def test_plain_svi_trains_each_of_several_instances(run, x):
    run.model(x), run.guide(x)
    second, clone = probvc.load("rich-shapes2d"), copy.deepcopy(run)
    for each in (run, second, clone):
        before = [weights(module) for module in (each.model, each.guide.encoder)]
        others = weights(second.guide if each is run else run.guide)
        SVI(each.model, each.guide, pyro.optim.Adam({"lr": 1e-4}), Trace_ELBO()).step(x)
        for module, old in zip((each.model, each.guide.encoder), before, strict=True):
            assert (weights(module) != old).float().mean() > 0.3
        assert torch.equal(others, weights(second.guide if each is run else run.guide))


def test_the_elbo_module_gives_every_parameter_a_finite_gradient(run, scenes):
    run.model.mode = "relaxed"
    elbo = TraceMeanField_ELBO()(run.model, run.guide)
    elbo(scenes.images(range(8))).backward()
    for name, parameter in elbo.named_parameters():
        assert parameter.grad.isfinite().all() and parameter.grad.any(), name


@pytest.mark.parametrize("kind", [Trace_ELBO, TraceMeanField_ELBO])
@pytest.mark.parametrize("particles", [3, 4, 40])
def test_vectorised_particles_agree_with_our_elbo(run, x, kind, particles):
    elbo = importance(run.model, run.guide, x, 40).elbo.sum().item()
    loss = kind(num_particles=particles, vectorize_particles=True).loss(run.model, run.guide, x)
    # Each estimator has its own noise: in a sampled weight, that of the likelihood and of the guide largely cancel.
    noise = torch.tensor([kind().loss(run.model, run.guide, x) for _ in range(10)]).std().item()
    assert -loss == pytest.approx(elbo, abs=4 * noise * (1 / particles + 1 / 40) ** 0.5)


def test_renyi_elbo_is_our_nll_on_the_same_draws(run, x):
    pyro.set_rng_seed(1)
    renyi = RenyiELBO(alpha=0, num_particles=40, vectorize_particles=True, max_plate_nesting=4)
    loss = renyi.loss(run.model, run.guide, x)
    pyro.set_rng_seed(1)
    assert probvc.inference.nll(run.model, run.guide, x, 40).sum().item() == pytest.approx(loss, abs=0.05)


def test_psis_diagnostic_is_our_pareto_k_on_the_same_draws(run, x):
    pyro.set_rng_seed(1)
    k = psis_diagnostic(run.model, run.guide, x[:1], num_particles=100, max_plate_nesting=3)
    pyro.set_rng_seed(1)
    assert importance(run.model, run.guide, x[:1], 100).pareto_k.item() == pytest.approx(k, rel=0.02)


def test_replay_reconstructs(run, x):
    scene = poutine.replay(run.model, poutine.trace(run.guide).get_trace(x))(x)
    assert (scene.image - x).square().sum() < 0.02 * x.square().sum()


def test_do_deletes_every_object(run):
    assert run.model(batch_size=4).image.any()
    assert not poutine.do(run.model, {"object_pres": torch.zeros(4, 4, 1)})(batch_size=4).image.any()


def test_conditioning_on_an_object_generates_its_parts(run, scenes):
    found = likeliest(run.guide, scenes.images(range(8)))
    scene = poutine.condition(run.model, {"object_what": found["object_what"]})(batch_size=8)
    same = (scene.nodes["part"].pres == found["part_pres"]).all(-1)
    assert same[found["object_pres"][..., 0] > 0].float().mean() > 0.8


@pytest.fixture
def conditioned(run, x):
    found = likeliest(run.guide, x[:1])
    run.model.mode = "discrete"
    run.model.requires_grad_(False)
    return poutine.condition(run.model, {name: found.pop(name) for name in DISCRETE}), found


def test_nuts_moves_and_stays_on_the_image(conditioned, x):
    model, start = conditioned
    kernel = NUTS(
        model, step_size=3e-4, adapt_step_size=False, max_tree_depth=3, init_strategy=init_to_value(values=start)
    )
    mcmc = MCMC(kernel, num_samples=5, warmup_steps=0, disable_progbar=True)
    mcmc.run(x[:1])
    last = {name: draws[-1] for name, draws in mcmc.get_samples().items()}
    assert last.keys() == start.keys() and not torch.equal(last["part_pose"], start["part_pose"])
    assert (poutine.condition(model, last)(x[:1]).image - x[:1]).square().sum() < 0.02 * x[:1].square().sum()


def test_autonormal_fits_one_image_and_leaves_frozen_networks_alone(run, conditioned, x):
    model, start = conditioned
    before = weights(run.model)
    guide = AutoNormal(model, init_loc_fn=init_to_value(values=copy.deepcopy(start)), init_scale=0.01)
    svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.003}), Trace_ELBO())
    first = svi.evaluate_loss(x[:1])
    losses = [svi.step(x[:1]) for _ in range(10)]
    assert torch.tensor([first, *losses]).isfinite().all() and not torch.equal(
        guide.median()["part_pose"], start["part_pose"]
    )
    assert torch.equal(weights(run.model), before)


def test_score_function_estimators_run_on_real_discrete_sites(run, x):
    hard = importance(run.model, run.guide, x, 20).log_weights.sum(1)
    run.model.mode = "discrete"
    assert type(poutine.trace(run.guide).get_trace(x).nodes["part_pres"]["fn"]) is pyro.distributions.Bernoulli
    assert importance(run.model, run.guide, x, 20).elbo.sum().item() == pytest.approx(hard.mean().item(), abs=20)
    loss = TraceGraph_ELBO(num_particles=4).loss_and_grads(run.model, run.guide, x)
    assert -loss == pytest.approx(hard.mean().item(), abs=60)
    assert all(each.grad.isfinite().all() for each in run.guide.parameters())


@pytest.mark.parametrize("insomnia", [1.0, 0.5])
def test_reweighted_wake_sleep_trains_the_guide(run, x, insomnia):
    run.model.mode = "discrete"
    before = weights(run.guide.encoder)
    rws = ReweightedWakeSleep(num_particles=4, insomnia=insomnia, num_sleep_particles=2)
    losses = SVI(run.model, run.guide, pyro.optim.Adam({"lr": 1e-4}), rws).step(x)
    assert torch.tensor(losses).isfinite().all()
    assert weights(run.guide).isfinite().all() and not torch.equal(weights(run.guide.encoder), before)


def test_scaling_both_programs_scales_the_loss(run, x):
    losses = []
    for factor in (1.0, 1 / len(x)):
        pyro.set_rng_seed(1)
        losses.append(TraceMeanField_ELBO().loss(*(poutine.scale(each, factor) for each in (run.model, run.guide)), x))
    assert losses[1] == pytest.approx(losses[0] / len(x), rel=1e-5)


def test_inpainting_ignores_the_hidden_pixels_and_fills_them_in(run, scenes):
    indices = [i for i in range(200) if [len(item["parts"]) for item in scenes.objects(i)] == [1]][:6]
    x, visible = scenes.images(indices), torch.ones(6, 128, 128, dtype=torch.bool)
    for mask, index in zip(visible, indices, strict=True):
        left = round(scenes.objects(index)[0]["x"]) + 2
        mask[:, left : left + 5] = False
    spoiled = x.where(visible[:, None], torch.rand_like(x))
    bounds = []
    for images in (x, spoiled):
        pyro.set_rng_seed(1)
        bounds.append(probvc.inference.nll(run.model, run.guide, images, 3, pixel_mask=visible))
    assert torch.equal(*bounds)
    filled, hidden = reconstruct(run.model, run.guide, spoiled, pixel_mask=visible), ~visible[:, None]
    assert ((filled - x) * hidden).square().sum() < 0.2 * (x * hidden).square().sum()


def test_double_precision_agrees_and_weights_load_without_pickle(run, x, tmp_path):
    single = reconstruct(run.model, run.guide, x)
    torch.save(run.guide.state_dict(), tmp_path / "weights.pt")
    guide = probvc.guides.RICHGuide(probvc.models.RICHModel(run.config.model))
    guide.load_state_dict(torch.load(tmp_path / "weights.pt", weights_only=True))
    assert torch.equal(reconstruct(guide.model, guide, x), single)
    guide.double()
    assert (reconstruct(guide.model, guide, x.double()) - single).abs().mean() < 1e-4
    assert guide.model(batch_size=2).image.dtype == torch.float64


def test_importing_and_loading_change_no_global_setting():
    code = """
import matplotlib, pyro, torch
def settings():
    flags = torch.get_default_dtype(), torch.get_num_threads(), torch.distributions.Distribution._validate_args
    return pyro.settings.get(), flags, dict.copy(matplotlib.rcParams), torch.get_rng_state().tolist()
before = settings()
from probvc import *
load("rich-shapes2d")
assert settings() == before and not pyro.get_param_store().keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
