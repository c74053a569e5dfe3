"""`fit`, `load` and `evaluate`: one contract for every model, and what they refuse."""

import gc
import json
from dataclasses import fields, replace

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from conftest import STORED
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import probvc
from probvc import InputError
from probvc.config import RICHConfig, VAEConfig
from probvc.config.registry import ROWS, row_of
from probvc.guides import RICHGuide, VAEGuide
from probvc.inference import nll, to_arviz
from probvc.models import RICHModel, VAEModel
from probvc.runs.folder import RunFolder

NAMES = [f"format-1/{name}" for name in ("rich", "spair", "vae", "vct-masks")]
NAMES += ["format-2/rich-learned", "format-2/rich-tree", "format-2/vae-beta"]
NAMES += ["format-5/vct", "format-5/vct-hub", "format-5/vct-text"]
RUNS = {name: RunFolder(STORED / name).read_config() for name in NAMES}
TINY = VAEConfig(image_size=16, width=4, latent_dim=2)


class Tint(nn.Module):
    """A model that knows nothing of probvc: each image is one colour. It could not take a plate of particles."""

    def __init__(self):
        super().__init__()
        self.mean, self.head = nn.Parameter(torch.randn(3)), nn.Linear(3, 3)

    def model(self, x):
        pyro.module("tint", self)
        with pyro.plate("data", len(x)):
            tint = pyro.sample("tint", dist.Normal(self.mean, 0.2).to_event(1))
            pyro.sample("obs", dist.Normal(tint.view(len(x), 3, 1, 1).expand_as(x), 0.5).to_event(3), obs=x)

    def guide(self, x):
        with pyro.plate("data", len(x)):
            pyro.sample("tint", dist.Normal(self.head(x.mean((2, 3))), 0.1).to_event(1))


def vae():
    return (model := VAEModel(TINY)), VAEGuide(model)


class Stop(Exception):
    pass


def stop_at_3(step, terms, run):
    if step == 3:
        raise Stop


def test_the_contract_covers_every_row():
    assert {row_of(config).guide for config in RUNS.values()} == {row.guide for row in ROWS}


@pytest.mark.parametrize("name", [*RUNS, "own"])
def test_every_model_fits_saves_loads_resumes_and_is_evaluated(name, tmp_path, monkeypatch):
    monkeypatch.chdir(STORED)  # the tiny encoder and the teacher are named by relative paths
    if name == "own":
        data, settings = torch.rand(6, 3, 8, 8), {"batch_size": 2}
    else:
        stored = RUNS[name]
        if getattr(stored.model, "retired", None):  # a fresh model of its sizes has today's guide
            stored = replace(stored, model=replace(stored.model, retired=None))
        stored = row_of(stored).objective.as_trained(stored)
        data = probvc.data.load(stored.data, "validation").images(range(8))
        settings = {item.name: getattr(stored, item.name) for item in fields(stored)}
        settings = {key: value for key, value in settings.items() if key not in ("model", "data")}
    settings |= {"steps": 4, "save_every": 2}

    def fresh(seed):
        torch.manual_seed(seed)
        if name == "own":
            return (tint := Tint()).model, tint.guide
        return (guide := row_of(stored).build(stored)).model, guide

    model, guide = fresh(0)
    before = [weight.clone() for weight in getattr(guide, "__self__", guide).parameters()]
    whole = probvc.fit(model, guide, data, **settings)
    assert whole.model == model and whole.guide == guide
    assert not all(map(torch.equal, before, whole.module.parameters()))

    with pytest.raises(Stop):
        probvc.fit(*fresh(0), data, out=tmp_path, callbacks=[stop_at_3], **settings)
    probvc.fit(*fresh(1), data, out=tmp_path, resume=True)
    model, guide = fresh(2)
    loaded = probvc.load(tmp_path, model=model, guide=guide)
    assert loaded.config == whole.config
    torch.testing.assert_close(loaded.module.state_dict(), whole.module.state_dict(), atol=0, rtol=0)

    options = {"limit": 2, "samples": 2}
    scores = probvc.evaluate(loaded, data, **options)
    assert scores == probvc.evaluate(whole, data, **options) and np.isfinite(list(scores.values())).all()
    if not loaded.module.point_mass:
        x = probvc.data.held(data, loaded.config.model.input_size, loaded.config).images([0, 1])
        assert ("concepts" if name.endswith("vae-beta") else "nll") in scores  # a baseline is scored as VCT is
        assert nll(model, guide, x, 2).isfinite().all()
        assert to_arviz(model, guide, x, 2)["log_likelihood"].sizes == {"chain": 1, "draw": 2, "scene": 2}


@pytest.mark.figures
def test_the_nll_of_a_foreign_model_is_its_closed_form_and_it_gets_figures(tmp_path):
    x, tint = torch.rand(5, 3, 1, 1).mul(255).round() / 255, Tint()
    run = probvc.fit(tint.model, tint.guide, x, steps=100, lr=0.1, out=tmp_path)
    assert (tmp_path / "figures/reconstructions.png").exists()
    with torch.no_grad():
        share = 0.2**2 / (0.2**2 + 0.5**2)
        assert torch.allclose(tint.mean, x.mean((0, 2, 3)), atol=0.1)
        exact = -dist.Normal(tint.mean, (0.2**2 + 0.5**2) ** 0.5).log_prob(x.flatten(1)).sum(1)

    def posterior(x):
        with pyro.plate("data", len(x)):
            pyro.sample("tint", dist.Normal(tint.mean.lerp(x.flatten(1), share), 0.5 * share**0.5).to_event(1))

    torch.testing.assert_close(nll(tint.model, posterior, x, 2).float(), exact)
    assert probvc.evaluate(run, x, samples=5)["nll"] > exact.mean()


def test_functions_with_pyro_params_are_trained_and_loaded(tmp_path):
    def model(x):
        scale = pyro.param("scale", torch.tensor(1.0), constraint=dist.constraints.positive)
        pyro.sample("image", dist.Normal(0.5, scale).expand(x.shape).to_event(4), obs=x)

    x = torch.rand(4, 3, 4, 4)
    run = probvc.fit(model, lambda x: None, x, steps=80, lr=0.1, batch_size=4, out=tmp_path)
    assert (scale := pyro.param("scale").item()) == pytest.approx((x - 0.5).square().mean().item() ** 0.5, rel=0.05)
    assert set(probvc.evaluate(run, x)) == {"images", "loss"}  # without a plate, no image has a likelihood of its own
    pyro.clear_param_store()
    probvc.load(tmp_path, model=model, guide=lambda x: None)
    assert pyro.param("scale").item() == scale


def test_every_kind_of_data_trains_alike(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(5, 12, 20, 3), dtype=np.uint8)
    x = torch.tensor(pixels).permute(0, 3, 1, 2) / 255
    np.save(path := tmp_path / "images.npy", pixels)
    kinds = [path, str(path), probvc.data.load(path), probvc.data.load(path, size=7), pixels, pixels / 255, x]
    kinds += [x.double(), TensorDataset(x, torch.arange(5)), [(Image.fromarray(each), "a") for each in pixels]]
    weights = []
    for data in kinds:
        torch.manual_seed(0)
        weights.append(probvc.fit(*vae(), data, steps=2, batch_size=2).guide.state_dict())
        torch.testing.assert_close(weights[-1], weights[0], atol=0, rtol=0)
    assert torch.equal(torch.cat(list(DataLoader(probvc.data.load(path), batch_size=2))), x)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (255 * torch.rand(2, 3, 8, 8), {}, "range="),
        (torch.full((2, 3, 8, 8), torch.nan), {}, "NaN"),
        (torch.rand(3, 8, 8), {}, "must have shape"),
        (torch.rand(2, 5, 8, 8), {}, "not an image's"),
        (torch.rand(0, 3, 8, 8), {}, "empty"),
        (["a.png"], {}, "is a str"),
        (DataLoader([torch.rand(3, 8, 8)]), {}, "pass its .dataset"),
        ("tetris", {"learning_rate": 1}, "not a setting"),
        ("tetris", {"sigma": 1}, "the model's config sets it"),
        ("tetris", {"resume": True}, "pass out="),
        ("tetris", {"size": 32}, "image_size of its config"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises(InputError, match=message):
        probvc.fit(*vae(), data, steps=1, **options)


def test_a_run_of_a_subclass_never_opens_or_resumes_as_the_plain_model(cli, tmp_path):
    class Mine(VAEModel):
        pass

    probvc.fit(model := Mine(TINY), VAEGuide(model), "tetris", steps=1, batch_size=1, out=tmp_path)
    assert "the model Mine" in cli("evaluate", tmp_path)[2]
    assert "the model Mine" in cli("train", "vae", "--resume", "--steps", 2, "--out", tmp_path)[2]
    assert type(probvc.load(tmp_path, model=Mine(TINY)).guide) is VAEGuide
    with pytest.raises(InputError, match="latent-dim was 2, not 3"):
        probvc.load(tmp_path, model=Mine(replace(TINY, latent_dim=3)))
    with pytest.raises(InputError, match="needs a VAEModel"):
        probvc.load(tmp_path, model=RICHModel())
    with pytest.raises(InputError, match="another model"):
        probvc.fit(Mine(TINY), VAEGuide(model), "tetris")


@pytest.mark.filterwarnings("ignore:.*requires_grad=False")
def test_what_the_images_settle_reaches_a_given_model_and_the_command_line_opens_its_run(cli, tmp_path):
    config = RICHConfig(image_size=32, width=4, templates=2, components=2)
    x = 0.3 + 0.7 * probvc.data.load("shapes2d", size=32).images(range(8))
    np.save(data := tmp_path / "grey.npy", x.numpy())
    (model := RICHModel(config)).levels.requires_grad_(False)
    priors = [weight.clone() for weight in model.levels.parameters()]
    run = probvc.fit(model, RICHGuide(model), data, steps=2, batch_size=1, out=tmp_path / "run")
    assert model.config == run.config.model and model.background is not None and model.config.parts.size
    assert all(map(torch.equal, priors, model.levels.parameters()))

    printed = json.loads(cli("evaluate", tmp_path / "run", "--limit", 2, "--samples", 2, "--seed", 3, "--json")[1])
    assert probvc.evaluate(run, limit=2, samples=2, seed=3) == pytest.approx(printed)
    given = probvc.load(tmp_path / "run", model=RICHModel(config))
    assert probvc.evaluate(given, limit=2, samples=2, seed=3) == pytest.approx(printed)


def test_a_trained_model_goes_on_from_its_weights():
    run = probvc.load(STORED / "format-1/vct-masks")
    before = run.model.backdrop.clone()
    probvc.fit(run.model, run.guide, torch.ones(2, 3, 8, 8), steps=1, lr=0)
    assert torch.equal(run.model.backdrop, before)  # a fresh one starts as the images' commonest colour

    run = probvc.load(STORED / "format-2/rich-learned")
    before = run.guide.encoder.cell.weight.clone()
    later = probvc.fit(run.model, run.guide, torch.rand(2, 3, 24, 40), steps=1, lr=0)
    assert torch.equal(later.guide.encoder.cell.weight, before) and later.model.config.image_shape == (24, 40)


def test_a_guide_keeps_no_finding_of_an_earlier_run():
    guide = probvc.load(STORED / "format-1/rich").guide
    guide.kinds = "of other weights"
    assert probvc.load(STORED / "format-1/rich", guide=guide).guide.kinds is None


@pytest.mark.figures
def test_callbacks_and_tensorboard_see_what_the_log_holds(cli, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    seen = []
    callbacks = [lambda step, terms, run: seen.append((step, terms["loss"]))]
    probvc.fit(*vae(), "tetris", steps=2, log_every=1, out=tmp_path, callbacks=callbacks, tensorboard=True)
    logged = [(line["step"], line["loss"]) for line in RunFolder(tmp_path).read_metrics()]
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [(step, round(loss, 4)) for step, loss in seen] == logged  # the log keeps four decimals
    assert np.allclose([(event.step, event.value) for event in events.Scalars("loss")], seen)
    assert set(events.Tags()["images"]) == {"curves", "reconstructions", "samples"}


def test_nothing_is_left_in_pyros_store(tmp_path):
    x, tint = torch.rand(2, 3, 16, 16), Tint()
    run = probvc.fit(*vae(), x, steps=1, out=tmp_path)
    model = VAEModel(TINY)
    for _ in range(2):  # the second time, with a model that has run under another guide
        loaded = probvc.load(tmp_path, model=model, guide=VAEGuide(model))
        probvc.evaluate(loaded, x, samples=2)
    own = probvc.fit(tint.model, tint.guide, x, steps=1)
    probvc.evaluate(own, x, samples=1)
    assert list(pyro.get_param_store())
    del run, loaded, model
    gc.collect()
    assert not list(pyro.get_param_store())
