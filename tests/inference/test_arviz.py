"""CI runs this file twice: with ArviZ 0.x and with 1.x."""

import importlib

import numpy as np
import pytest
import torch
from conftest import STORED
from pyro import poutine
from scipy import stats

import probvc
from probvc.inference import Importance, compare, to_arviz
from probvc.plots import plot_importance


@pytest.fixture
def az():
    """Not at the top: workers that collect this file at the same moment would race for a file that ArviZ 0.x writes."""
    return importlib.import_module("arviz")


def test_draws_have_named_dimensions_and_arviz_can_summarise_them(az, run, x):
    draws = to_arviz(run.model, run.guide, x, samples=50)
    posterior = draws["posterior"]
    assert posterior["scene_what"].dims == ("chain", "draw", "scene", "scene_what_dim")
    assert posterior["object_pres"].dims == ("chain", "draw", "scene", "object")
    assert posterior["part_pose"].dims == ("chain", "draw", "scene", "object", "part", "pose")
    assert posterior["part_addr"].shape == (1, 50, 3, 4, 4, 8)
    assert draws["sample_stats"]["log_weight"].dims == ("chain", "draw", "scene")
    assert draws["prior"]["part_pose"].sizes == posterior["part_pose"].sizes

    present = posterior["object_pres"] > 0
    assert present.any() and not present.all()
    for group in draws["prior"], posterior:
        shown = (group["object_pres"] > 0) & (group["part_pres"] > 0)
        assert (group["part_pose"].notnull() == shown).all()
        assert (group["part_pres"].notnull() == (group["object_pres"] > 0)).all()
    summary = az.summary(draws, var_names=["object_pose"], kind="stats", skipna=True)
    for cell, always in enumerate(present.sel(scene=1).all(("chain", "draw")).values):
        expected = posterior["object_pose"].sel(scene=1, object=cell, pose="angle").mean().item()
        found = float(summary.loc[f"object_pose[1, {cell}, angle]", "mean"])
        assert found == pytest.approx(expected, abs=0.06, nan_ok=not always)


@pytest.mark.parametrize("name", ["format-1/vae", "format-2/rich-learned"])
def test_predictions_and_log_likelihoods_are_the_models(az, name):
    run = probvc.load(STORED / name)
    x = probvc.data.load("tetris", "test", run.config.model.input_size or 24).images(range(2))
    draws = to_arviz(run.model, run.guide, x, samples=3, predictions=2)
    data, predicted = draws["observed_data"]["image"], draws["posterior_predictive"]["image"]
    assert data.dims == ("scene", "channel", "row", "column") and predicted.shape == (1, 2, *data.shape)
    assert draws["log_likelihood"]["image"].dims == ("chain", "draw", "scene")
    if az.__version__.startswith("0."):
        assert az.plot_ppc(draws).lines
    else:
        assert az.plot_ppc_dist(draws, num_samples=2, backend="matplotlib").viz
    if name.endswith("vae"):
        what, sigma = torch.tensor(draws["posterior"]["scene_what"].values[0, 1]), run.config.model.sigma
        mean = poutine.condition(run.model, {"scene_what": what})(x).detach().numpy()
        assert np.array_equal(data, x) and (predicted[0, 1] - mean).std() == pytest.approx(sigma, rel=0.05)
        assert np.allclose(
            draws["log_likelihood"]["image"][0, 1], stats.norm(mean, sigma).logpdf(x).sum((1, 2, 3)), rtol=1e-4
        )


def test_a_comparison_is_the_paired_t_tests():
    first, second = 100 * torch.randn(12) + torch.randn(2, 12)
    difference, error = compare(first, second)
    assert difference / error == pytest.approx(stats.ttest_rel(first, second).statistic, rel=1e-3)


@pytest.mark.parametrize("tail", [0.3, 0.9])
def test_pareto_k_agrees_with_arviz(az, tail):
    log_weights = -tail * np.log(np.random.default_rng(0).random(2000))
    if az.__version__.startswith("0."):
        _, k = az.psislw(log_weights)
    else:  # 1.x negates its input
        from arviz_stats.base import array_stats

        _, k = array_stats.psislw(-log_weights)
    assert Importance(torch.tensor(log_weights)[:, None]).pareto_k.item() == pytest.approx(float(k), abs=0.02)


def test_the_diagnostics_plot_runs_from_the_elbo_to_the_nll():
    weights = Importance(torch.randn(64, 5, dtype=torch.float64))
    curve = plot_importance(weights).axes[0].lines[0].get_ydata()
    assert (curve[0], curve[-1]) == pytest.approx((-weights.elbo.mean().item(), weights.nll.mean().item()))
    assert (np.diff(curve) < 0).all()
