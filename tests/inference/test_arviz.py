"""CI runs this file twice: with ArviZ 0.x and with 1.x."""

import arviz as az
import numpy as np
import pytest
import torch

from probvc.inference import Importance, to_arviz
from probvc.plots import plot_importance


def test_draws_have_named_dimensions_and_arviz_can_summarise_them(run, x):
    draws = to_arviz(run.model, run.guide, x, samples=50)
    posterior = draws["posterior"]
    assert posterior["scene_what"].dims == ("chain", "draw", "scene", "scene_what_dim")
    assert posterior["object_pres"].dims == ("chain", "draw", "scene", "object")
    assert posterior["part_pose"].dims == ("chain", "draw", "scene", "object", "part", "pose")
    assert posterior["part_addr"].shape == (1, 50, 3, 4, 4, 8)
    assert draws["sample_stats"]["log_weight"].dims == ("chain", "draw", "scene")
    summary = az.summary(draws, var_names=["object_pose"], kind="stats")
    expected = posterior["object_pose"].sel(scene=1, object=2, pose="angle").mean().item()
    assert float(summary.loc["object_pose[1, 2, angle]", "mean"]) == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize("tail", [0.3, 0.9])
def test_pareto_k_agrees_with_arviz(tail):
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
