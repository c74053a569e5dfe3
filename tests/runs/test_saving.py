"""`probvc.save` makes a run of a pair that a caller's own loop has trained."""

import pyro
import pyro.distributions as dist
import pytest
import torch
from conftest import STORED
from pyro.infer import SVI, Trace_ELBO, TraceMeanField_ELBO
from pyro.optim import Adam
from torch import nn

import probvc
from probvc import InputError
from probvc.config import RICHConfig, VAEConfig
from probvc.guides import RICHGuide, VAEGuide
from probvc.models import RICHModel, VAEModel

TINY = VAEConfig(image_size=16, width=4, latent_dim=2)


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)


def test_a_tree_trained_by_svi_opens_in_a_verb_and_is_never_replaced_unasked(cli, tmp_path, scenes):
    guide = RICHGuide(model := RICHModel(RICHConfig(image_size=32, width=4, templates=2, components=2)))
    SVI(model, guide, Adam({}), TraceMeanField_ELBO()).step(torch.rand(2, 3, 32, 32))
    probvc.save(model, guide, run := tmp_path / "run")
    assert guide.training and model.training
    assert_same_weights(probvc.load(run).guide, guide)
    assert cli("parse", run, "shapes2d", "--limit", 1, "--out", tmp_path / "parsed")[0] == 0
    assert "name some with --data" in cli("evaluate", run)[2]
    assert "--init" in cli("train", "rich", "--resume", "--out", run)[2]

    other = VAEGuide(VAEModel(TINY))
    with pytest.raises(InputError, match="overwrite=True"):
        probvc.save(other.model, other, run)
    next(other.parameters()).data.fill_(torch.nan)
    with pytest.raises(InputError, match="NaN"):
        probvc.save(other.model, other, run, overwrite=True)
    assert_same_weights(probvc.load(run).guide, guide)
    next(other.parameters()).data.zero_()
    probvc.save(other.model, other, run, overwrite=True)
    assert_same_weights(probvc.load(run).guide, other)


@pytest.mark.parametrize(
    "name", ["format-2/rich-tree", "format-1/vct", "format-2/rich-learned", "format-2/vct-unmixed"]
)
def test_a_loaded_run_is_saved_whole(name, tmp_path):
    run = probvc.load(STORED / name)
    probvc.save(run.model, run.guide, tmp_path)
    again = probvc.load(tmp_path)
    assert_same_weights(again.guide, run.guide)
    assert again.config == run.config
    assert all(getattr(again.guide, name) == getattr(run.guide, name) for name in run.guide.summaries)


def test_kinds_are_fitted_on_the_given_images(tmp_path):
    run, rows, columns = probvc.load("rich-nuclei"), *torch.meshgrid(*[torch.arange(96)] * 2, indexing="ij")
    discs = ((rows % 32 - 16).float().hypot((columns % 32 - 16).float()) < 9).float().expand(1, 3, 96, 96)
    before = run.guide.kinds
    probvc.save(run.model, run.guide, tmp_path, data=0.05 + 0.5 * discs)
    assert len(probvc.load(tmp_path).guide.kinds.weights) == 1 < len(before.weights) and run.guide.kinds is before


def test_a_subclass_opens_only_with_its_class(tmp_path):
    class Mine(VAEModel):
        pass

    probvc.save(model := Mine(TINY), guide := VAEGuide(model), tmp_path)
    assert_same_weights(probvc.load(tmp_path, model=Mine(TINY)).guide, guide)
    with pytest.raises(InputError, match="the model Mine"):
        probvc.load(tmp_path)


def test_functions_are_saved_without_images_and_train_on(tmp_path):
    def functions():
        head = nn.Linear(3 * 28 * 28, 1)

        def model(x):
            scale = pyro.param("scale", torch.tensor(1.0), constraint=dist.constraints.positive)
            with pyro.plate("images", len(x)):
                grey = pyro.sample("grey", dist.Normal(0.5, 1.0))
                pyro.sample("image", dist.Normal(grey[:, None, None, None], scale).expand(x.shape).to_event(3), obs=x)

        def guide(x):
            with pyro.plate("images", len(x)):
                pyro.sample("grey", dist.Normal(pyro.module("head", head)(x.flatten(1))[:, 0], 0.1))

        return model, guide, head

    model, guide, head = functions()
    SVI(model, guide, Adam({"lr": 0.1}), Trace_ELBO()).step(torch.rand(2, 3, 28, 28))
    scale, stored = pyro.param("scale").item(), dict(pyro.get_param_store().named_parameters())
    probvc.save(model, guide, tmp_path)
    assert all(weight is stored[name] for name, weight in pyro.get_param_store().named_parameters())
    pyro.clear_param_store()
    model, guide, fresh = functions()
    probvc.load(tmp_path, model=model, guide=guide)
    assert pyro.param("scale").item() == scale != 1
    assert_same_weights(fresh, head)
