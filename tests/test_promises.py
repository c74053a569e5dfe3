"""The public names are documented, and whatever a release stored keeps opening."""

import inspect
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import STORED
from pyro import poutine

import probvc
from probvc.config import MODELS
from probvc.inference import likeliest
from probvc.runs.folder import SHIPPED, RunFolder
from probvc.training import train


def test_the_api_page_lists_every_public_module():
    """The site then has a generated entry for each name in their `__all__`."""
    listed = set(re.findall(r"`([\w.]+)`", (STORED.parents[1] / "docs/api.md").read_text()))
    modules = filter(inspect.ismodule, (getattr(probvc, name) for name in probvc.__all__))
    assert not {module.__name__ for module in modules} - listed


FIRST = [min(STORED.glob(f"format-*/{model}")) for model in MODELS]  # from the first format that had each model


@pytest.mark.parametrize(
    "folder", [f"{each.parent.name}/{each.name}" for each in (*FIRST, *sorted(STORED.glob("format-5/*")))]
)
@pytest.mark.figures
def test_a_stored_run_of_each_model_opens_scores_the_same_and_trains_on(folder, tmp_path, monkeypatch):
    """expected.npz has the guide's first site, and some latents' log joint, as the code that wrote the run gave them.

    Never write a released format's folders again. For a new format, add new ones beside them.
    """
    monkeypatch.chdir(STORED)  # their tiny encoder is named by a relative path
    run, conventions = probvc.load(folder), min(int(folder[len("format-")]), 3)
    x = probvc.data.load(run.config.data, "test", run.config.model.image_size).images(range(4))
    latents = {name: torch.from_numpy(value) for name, value in np.load(f"{folder}/expected.npz").items()}
    top, log_joint = latents.pop("top"), latents.pop("log_joint")
    torch.testing.assert_close(next(iter(likeliest(run.guide, x).values())), top, atol=1e-4, rtol=1e-3)
    trace = poutine.trace(poutine.condition(run.model, latents)).get_trace(x)
    torch.testing.assert_close(trace.log_prob_sum(), log_joint, atol=0.05, rtol=1e-4)
    if getattr(run.config.model, "retired", None) in ("matching", "compact", "unmixed"):
        with pytest.raises(probvc.InputError, match="no longer trained"):
            train(replace(run.config, init=folder), tmp_path / "run")
        return

    shutil.copytree(folder, tmp_path / "run")
    later = train(replace(run.config, steps=run.config.steps + 1), tmp_path / "run", resume=True)
    assert RunFolder(tmp_path / "run").read_metrics()[-1]["step"] == run.config.steps + 1
    assert run.config.conventions == RunFolder(tmp_path / "run").read_config().conventions == conventions
    assert not all(map(torch.equal, later.guide.parameters(), run.guide.parameters()))


@pytest.mark.parametrize("guide", ["learned", "matching", "tree"])
def test_a_stored_run_of_format_2_scores_the_same_and_trains_on(guide, tmp_path):
    run = probvc.load(folder := STORED / "format-2" / f"rich-{guide}")
    x = probvc.data.load_for(run.config, run.config.data, "test").images(range(2))
    latents = {name: torch.from_numpy(value) for name, value in np.load(folder / "expected.npz").items()}
    log_joint = latents.pop("log_joint")
    torch.testing.assert_close(likeliest(run.guide, x)["scene_what"], latents["scene_what"], atol=1e-4, rtol=1e-3)
    trace = poutine.trace(poutine.condition(run.model, latents)).get_trace(x)
    torch.testing.assert_close(trace.log_prob_sum(), log_joint, atol=0.05, rtol=1e-4)
    if getattr(run.config.model, "retired", None) == "matching":  # which is no longer trained
        return

    shutil.copytree(folder, tmp_path / "run")
    later = train(replace(run.config, steps=run.config.steps + 1), tmp_path / "run", resume=True)
    assert (later.config.model.retired, later.config.model.tiled) == (None, guide == "learned")
    assert not all(map(torch.equal, later.guide.parameters(), run.guide.parameters()))


def test_the_shipped_weights_are_small():
    assert 0 < sum(file.stat().st_size for file in SHIPPED.glob("*/*")) < 21e6
