"""Each use of Pyro's tools is right, or raises `InputError`."""

import pyro
import pyro.distributions as dist
import pytest
import torch
from conftest import FORMAT_1, STORED
from pyro import poutine
from pyro.infer import MCMC, NUTS, RenyiELBO, Trace_ELBO, TraceEnum_ELBO, TraceMeanField_ELBO, config_enumerate
from pyro.infer.autoguide import AutoDelta, AutoNormal, AutoNormalMessenger, init_to_value

import probvc
from probvc import InputError
from probvc.inference import likeliest, nll

DISCRETE = ("object_pres", "part_pres", "part_addr")


def nuts(model, x):
    MCMC(NUTS(model, max_tree_depth=1), num_samples=1, warmup_steps=0, disable_progbar=True).run(x)


@pytest.mark.parametrize("name", ["rich-shapes2d", STORED / "format-2/rich-learned", FORMAT_1 / "vae"])
@pytest.mark.parametrize("kind", [Trace_ELBO, TraceMeanField_ELBO, RenyiELBO])
def test_any_nesting_that_covers_the_plates_gives_one_loss_and_a_smaller_one_is_refused(name, kind):
    run = probvc.load(name)
    x, plates = probvc.data.load("shapes2d", size=run.config.model.image_size).images(range(2)), -run.model.images_dim

    def loss(nesting):
        pyro.set_rng_seed(0)
        return kind(num_particles=3, vectorize_particles=True, max_plate_nesting=nesting).loss(run.model, run.guide, x)

    assert loss(plates) == pytest.approx(loss(plates + 1), rel=1e-5)
    with pytest.raises(InputError, match="max_plate_nesting"):
        loss(plates - 1)


def test_enumeration_over_nodes_is_refused(run, x):
    run.model.mode = "discrete"
    elbo = TraceEnum_ELBO(max_plate_nesting=3)
    continuous = poutine.block(run.guide, hide=list(DISCRETE))
    for attempt in (
        lambda: elbo.loss(run.model, config_enumerate(run.guide), x[:1]),
        lambda: elbo.loss(run.model, config_enumerate(run.guide, "sequential"), x[:1]),
        lambda: elbo.loss(config_enumerate(run.model), continuous, x[:1]),
        lambda: nuts(run.model, x[:1]),
    ):
        with pytest.raises(InputError, match="object_pres cannot be enumerated"):
            attempt()


@pytest.mark.parametrize("mode", ["hard", "relaxed"])
@pytest.mark.parametrize("conditioned", [False, True])
def test_mcmc_and_autoguides_need_discrete_mode(run, x, mode, conditioned):
    found = likeliest(run, x[:1])
    model = pyro.condition(run.model, {name: found[name] for name in DISCRETE}) if conditioned else run.model
    run.model.mode = mode
    with pytest.raises(InputError, match="need discrete mode"):
        nuts(model, x[:1])
    for kind in AutoNormal, AutoDelta, AutoNormalMessenger:
        with pytest.raises(InputError, match="need discrete mode"):
            Trace_ELBO().loss(model, kind(model), x[:1])


def test_a_guide_that_keeps_absent_nodes_is_refused_outside_discrete_mode(run, x):
    found = likeliest(run, x[:1])
    model = pyro.condition(run.model, {name: found.pop(name) for name in DISCRETE})
    guide = AutoNormal(model, init_loc_fn=init_to_value(values=found))
    with run.model.using("discrete"):
        assert Trace_ELBO().loss(model, guide, x[:1]) < 0
    with pytest.raises(InputError, match="this guide does not"):
        Trace_ELBO().loss(model, guide, x[:1])


def test_a_latent_of_the_whole_image_may_be_enumerated(x):
    class Dimmed(probvc.models.VAEModel):
        def image_latents(self):
            return {"dim": dist.Bernoulli(0.3)}

        def likelihood(self, image, dim):
            return super().likelihood(image * (1 - 0.01 * dim[..., None, None, None]))

    model = pyro.condition(dimmed := Dimmed(), {"scene_what": torch.zeros(1, dimmed.config.latent_dim)})
    each = [poutine.trace(pyro.condition(model, {"dim": torch.tensor([dim])})).get_trace(x[:1]) for dim in (0.0, 1.0)]
    exact = torch.stack([trace.log_prob_sum() for trace in each]).logsumexp(0).item()
    loss = TraceEnum_ELBO(max_plate_nesting=1).loss(config_enumerate(model), lambda x: None, x[:1])
    assert -loss == pytest.approx(exact, rel=1e-5)


def test_a_value_that_would_broadcast_along_the_wrong_plate_is_refused(run):
    with pytest.raises(InputError, match=r"object_pres is given a value of shape \[4, 4\]"):
        pyro.condition(run.model, {"object_pres": torch.ones(4, 4)})(batch_size=4)


def test_sixteen_bits_are_refused(run, x):
    with torch.autocast("cpu", torch.bfloat16):
        for attempt in lambda: run.model(x), lambda: run.model(batch_size=1), lambda: nll(run, x):
            with pytest.raises(InputError, match="autocast"):
                attempt()
    with pytest.raises(InputError, match="bfloat16"):
        run.guide.bfloat16()(x)
