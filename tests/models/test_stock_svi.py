"""Pyro's own `SVI` and parameter store, on every model and guide."""

import gc
from dataclasses import replace

import pyro
import pytest
import torch
from conftest import STORED
from pyro import poutine
from pyro.infer import SVI, JitTrace_ELBO, Trace_ELBO

import probvc
from probvc import InputError
from probvc.config import MODELS
from probvc.guides import RICHGuide
from probvc.models import RICHModel


def opened(name):
    run = probvc.load(min(STORED.glob(f"format-*/{name}")))  # the first format that had this model
    return run, probvc.data.load(run.config.data, "test", run.config.model.image_size).images(range(2))


def step(model, guide, x, lr=1e-2):
    return SVI(model, guide, pyro.optim.Adam({"lr": lr}), Trace_ELBO()).step(x)


@pytest.mark.parametrize("name", MODELS)
def test_every_weight_with_a_gradient_moves(name, monkeypatch):
    monkeypatch.chdir(STORED)
    run, x = opened(name)
    before, gradients = {key: weight.clone() for key, weight in run.guide.named_parameters()}, {}
    for key, weight in run.guide.named_parameters():
        weight.register_hook(lambda gradient, key=key: gradients.update({key: gradient.clone()}))
    step(run.model, run.guide, x)
    assert len(gradients) > len(before) / 2
    for key, gradient in gradients.items():  # Adam's first step is the learning rate, against the gradient's sign
        moved, clear = run.guide.get_parameter(key) - before[key], gradient.abs() > 1e-5
        torch.testing.assert_close(moved[clear], -1e-2 * gradient[clear].sign(), atol=1e-4, rtol=0, msg=key)


def test_a_fresh_rich_deforms_its_parts_and_counts_its_templates():
    run, x = opened("rich")
    guide = RICHGuide(model := RICHModel(replace(run.config.model, shape_dim=2)))
    plain, deformed = (model.memory(torch.eye(2), torch.tensor([[0, 0, 0, z, z]] * 2))[0] for z in (0.0, 2.0))
    assert (plain - deformed).abs().max() > 0.01

    first = torch.eye(2)[0].expand(2, 4, 4, 2)
    given = {"object_pres": torch.ones(2, 4, 1), "part_pres": torch.ones(2, 4, 4), "part_addr": first}
    log_joint = poutine.trace(poutine.condition(model, given)).get_trace(x).log_prob_sum()
    torch.autograd.grad(log_joint, model.memory.embeddings, retain_graph=True)  # as MCMC takes gradients
    assert model.memory.usage.tolist() == [0.5, 0.5]
    log_joint.backward()
    assert model.memory.usage.tolist() == pytest.approx([0.515, 0.485])
    assert model.levels[0].appearance.components.usage[0] != 0.5
    step(model, guide.eval(), x)
    assert model.memory.usage.tolist() == pytest.approx([0.515, 0.485])


def test_loading_the_store_reaches_the_weights_and_a_freed_run_leaves_it(tmp_path):
    (run, x), store = opened("rich"), pyro.get_param_store()
    step(run.model, run.guide, x)
    store.save(tmp_path / "store.pt")
    saved = {key: weight.clone() for key, weight in run.guide.state_dict().items()}
    step(run.model, run.guide, x)
    store.load(tmp_path / "store.pt")
    torch.testing.assert_close(run.guide.state_dict(), saved, atol=0, rtol=0)
    step(run.model, run.guide, x)
    assert not torch.equal(run.guide.encoder.scene[0].bias, saved["encoder.scene.0.bias"])
    del run
    gc.collect()
    assert not list(store.keys())


@pytest.mark.filterwarnings("ignore")
def test_the_jit_is_refused_for_rich():
    run, x = opened("rich")
    with pytest.raises(InputError, match="use Trace_ELBO"):
        SVI(run.model, run.guide, pyro.optim.Adam({}), JitTrace_ELBO()).step(x)
