"""One row is all that a new model needs."""

import dataclasses
import json
import math
from dataclasses import dataclass

import pyro
import pyro.distributions as dist
import pytest
import torch
from torch import nn

import probvc
from probvc.config import registry
from probvc.config.base import ImageConfig, TrainingConfig
from probvc.guides.base import Guide
from probvc.models.program import Model


@dataclass(frozen=True)
class TintTraining(TrainingConfig):
    model: ImageConfig = ImageConfig(image_size=16, sigma=0.5)


class TintModel(Model):
    """Each image is one colour, about a learned mean."""

    def __init__(self, config):
        super().__init__()
        self.config, self.mean = config, nn.Parameter(torch.ones(3))

    def forward(self, x=None, *, batch_size=None):
        x, count, _ = self.scored_images(x, batch_size)
        with self.images_plate(count):
            tint = pyro.sample("tint", dist.Normal(self.mean, 0.01).to_event(1))
            image = tint[..., None, None] + torch.zeros(self.config.usual_shape)
            pyro.sample("image", dist.Normal(image, self.config.sigma).to_event(3), obs=x)


class TintGuide(Guide):
    def forward(self, x=None, *, batch_size=None):
        with self.model.images_plate(len(self.observed_images(x, batch_size))):
            pyro.sample("tint", dist.Normal(self.model.mean, 0.01).to_event(1))


@pytest.mark.figures
def test_a_model_with_one_row_trains_loads_and_is_evaluated(cli, tmp_path, monkeypatch):
    row = registry.Row(name="tint", config=TintTraining, model=TintModel, guide=TintGuide)
    monkeypatch.setattr(registry, "ROWS", [*registry.ROWS, row])
    assert cli("train", "tint", "--steps", 80, "--lr", 0.05, "--batch-size", 4, "--out", tmp_path / "run")[0] == 0
    assert (tmp_path / "run/figures/reconstructions.png").exists()

    run = probvc.load(tmp_path / "run")
    x = probvc.data.load("shapes2d", "test", 16).images(range(8))
    assert type(run.guide) is TintGuide and run.config.steps == 80
    torch.testing.assert_close(run.model.mean.data, x.mean((0, 2, 3)), atol=0.05, rtol=0)

    # The guide is the prior, so the ELBO is the Gaussian's expected log-density.
    squares = (x - run.model.mean[:, None, None]).square() + 0.01**2
    elbo = -(squares / (2 * 0.5**2) + math.log(0.5 * math.sqrt(2 * math.pi))).sum().item() / len(x)
    scores = json.loads(cli("evaluate", tmp_path / "run", "--limit", 8, "--json")[1])
    assert scores["elbo"] == pytest.approx(elbo, abs=0.1)
    assert "is a tint run" in cli("parse", tmp_path / "run", "shapes2d", "--out", tmp_path / "parsed")[2]


@pytest.mark.parametrize("row", registry.ROWS, ids=lambda row: row.name)
def test_all_that_a_row_names_exists(row):
    named = [item.name for item in dataclasses.fields(row) if isinstance(vars(type(row)).get(item.name), registry.Lazy)]
    assert row.model and row.guide and "parse" in named
    assert all(getattr(row, name) is None or callable(getattr(row, name)) for name in named)
    assert set(row.suited.values()) <= set(row.presets)
