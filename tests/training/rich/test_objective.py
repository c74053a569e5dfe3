import json
import os
import signal
from dataclasses import replace

import pytest
import torch
from pyro import poutine
from pyro.infer import TraceMeanField_ELBO

from probvc import InputError
from probvc.config import PRESETS, RICHConfig, RICHTraining, VAEConfig, VAETraining
from probvc.evaluation.scores import evaluate
from probvc.inference import likeliest
from probvc.models.rich import Scene
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.render import box_masks
from probvc.plots.grids import to_picture
from probvc.runs import replacing
from probvc.runs.folder import RunFolder
from probvc.training import train
from probvc.training.rich.square.objective import TreeObjective, boundary_loss
from probvc.training.stepper import Stepper

SMALL = RICHTraining(RICHConfig(image_size=32, width=8), steps=6, batch_size=2, log_every=1)


def weights(folder):
    return torch.load(folder / "weights.pt", weights_only=True)


def log(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def test_the_vae_learns(tmp_path):
    train(VAETraining(model=VAEConfig(image_size=32, width=8), steps=60, batch_size=16, lr=0.01), tmp_path)
    assert log(tmp_path)[-1]["loss"] < log(tmp_path)[0]["loss"] - 50


def test_the_loss_is_pyros_elbo(run, x):
    objective = TreeObjective(run.config)
    objective.guide.load_state_dict(run.guide.state_dict())
    torch.manual_seed(1)
    terms = objective(x, progress=1.0)
    run.model.mode = "relaxed"
    run.guide.train()
    torch.manual_seed(1)
    assert terms["loss"].item() == pytest.approx(TraceMeanField_ELBO().loss(run.model, run.guide, x) / len(x))


def test_the_elbo_alone_repairs_a_damaged_prior_and_keeps_the_detection(run, scenes, tmp_path):
    run.model.levels[0].net[-1].bias.data += 0.5 * torch.randn_like(run.model.levels[0].net[-1].bias)
    (tmp_path / "damaged").mkdir()
    RunFolder(tmp_path / "damaged").write_config(run.config)
    torch.save(run.guide.state_dict(), tmp_path / "damaged" / "weights.pt")
    config = replace(run.config, init=str(tmp_path / "damaged"), steps=20, batch_size=4, lr=4e-3)
    before, after = (
        evaluate(each, scenes, limit=32, likelihood_limit=8, samples=2)
        for each in (run, train(config, tmp_path / "repaired"))
    )
    assert after["elbo"] > before["elbo"] + 10
    assert min(after[f"{level}_{score}"] for level in ("object", "part") for score in ("precision", "recall")) > 0.97


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_and_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch, stop):
    config = replace(SMALL, model=RICHConfig(), init="rich-shapes2d")  # trained, so that the running counts move
    train(config, tmp_path / "whole")
    step = Stepper.step

    def interrupt(self, number):
        if number == 2:
            os.kill(os.getpid(), stop)
        return step(self, number)

    monkeypatch.setattr(Stepper, "step", interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(config, tmp_path / "broken")
    with (tmp_path / "broken" / "metrics.jsonl").open("a") as file:
        file.write('{"step": 4, "loss": 0}\n{"step": 5, "lo')  # as a killed process leaves it
    train(config, tmp_path / "broken", resume=True)
    torch.testing.assert_close(weights(tmp_path / "broken"), weights(tmp_path / "whole"), atol=0, rtol=0)
    assert log(tmp_path / "broken") == log(tmp_path / "whole")


def test_a_run_is_never_overwritten_or_resumed_with_other_settings(tmp_path):
    train(replace(SMALL, steps=2), tmp_path)
    with pytest.raises(InputError, match="already holds a run"):
        train(SMALL, tmp_path)
    with pytest.raises(InputError, match=r"--model.width was 8, not 12; --seed was 0, not 3"):
        train(replace(SMALL, seed=3, model=replace(SMALL.model, width=12)), tmp_path, resume=True)
    with replacing.locked(RunFolder(tmp_path)), pytest.raises(InputError, match="another process"):
        train(SMALL, tmp_path, resume=True)
    train(replace(SMALL, steps=3), tmp_path, resume=True)
    assert [line["step"] for line in log(tmp_path)] == [1, 2, 3]


@pytest.mark.filterwarnings("ignore:Encountered NaN")
def test_a_non_finite_step_is_skipped_and_many_stop_the_run(tmp_path, monkeypatch):
    forward, bad_steps = TreeObjective.forward, {2}

    def spoil(self, x, progress):
        terms = forward(self, x, progress)
        return (
            terms | {"loss": terms["loss"] * torch.nan} if round(progress * self.config.steps) in bad_steps else terms
        )

    monkeypatch.setattr(TreeObjective, "forward", spoil)
    train(SMALL, tmp_path / "once")
    assert log(tmp_path / "once")[-1]["skipped"] == 1
    bad_steps.update(range(30))
    with pytest.raises(InputError, match="not finite"):
        train(replace(SMALL, steps=30), tmp_path / "often")
    assert all(value.isfinite().all() for name in ("once", "often") for value in weights(tmp_path / name).values())


@pytest.mark.figures
def test_the_deformable_preset_trains_on_one_image(tmp_path, scenes):
    to_picture(scenes.images([1])[0]).save(tmp_path / "only.png")
    train(replace(PRESETS["rich"]["deformable"], data=str(tmp_path), steps=5, batch_size=1), tmp_path / "run")
    assert log(tmp_path / "run")[-1]["skipped"] == 0 and "boundary" in log(tmp_path / "run")[-1]


def test_the_boundary_loss_counts_only_the_parts_own_colour():
    def loss(log_size, z_color):
        x = torch.zeros(1, 3, 64, 64)
        x[:, 0, 16:48, 16:48] = 0.8
        one = torch.ones(1, 1, 1)
        part = Nodes(one, torch.tensor([[[[0, 0, log_size, 0]]]]), one, torch.tensor([[[z_color]]]))
        return boundary_loss(x, Scene({"object": part, "part": part}, x)).item()

    red, green = [1.0, -2, -2], [-2.0, 1, -2]
    assert loss(-1.0, red) == pytest.approx(60, abs=1.5)  # the whole rim of a 16 x 16 glimpse
    assert loss(-0.3, red) == loss(-1.0, green) == 0


def test_the_cost_of_box_noise_is_what_drawing_that_noise_costs_on_average(run, x):
    model = poutine.trace(poutine.condition(run.model, likeliest(run.guide, x)))
    assert "box_noise" not in model.get_trace(x).nodes
    with run.model.using("relaxed", ratio_noise=0.3):
        sites = model.get_trace(x).nodes
    objects, exact = sites["_RETURN"]["value"].nodes["object"], sites["image"]["fn"].mean
    cover = (box_masks(objects, 128) * objects.pres[..., None, None]).sum(1, keepdim=True)[:, :, :, None]
    noisy = exact + 0.3 * cover * torch.randn(8, *exact.shape)
    drawn = -0.5 * (noisy - exact).square().sum((-1, -2, -3)).mean(0) / 0.3**2
    # The model measures its boxes on a coarse grid.
    torch.testing.assert_close(sites["box_noise"]["fn"].log_factor, drawn, rtol=0.12, atol=0)
