import subprocess
import sys

import pytest
import torch
from conftest import FORMAT_1, STORED

import probvc
from probvc.config import RICHConfig
from probvc.inference import parse
from probvc.models import RICHModel


def test_loading_a_run_does_not_import_the_trainer():
    program = "import sys, probvc; runs = [probvc.load(path) for path in sys.argv[1:]]; print(*sys.modules)"
    runs = [*(FORMAT_1 / name for name in ("rich", "vae", "vct", "vct-masks")), STORED / "format-2/rich-learned"]
    done = subprocess.run(
        [sys.executable, "-c", program, *runs], capture_output=True, check=True, cwd=STORED.parents[1]
    )
    assert b"probvc.guides.vct" in done.stdout and b"probvc.training" not in done.stdout


@pytest.mark.parametrize(("name", "old", "new"), [("rich", "reader.", "encoder."), ("vct", ".volume", ".gain")])
def test_weights_stored_under_old_names_reach_todays_modules(name, old, new):
    stored, loaded = torch.load(FORMAT_1 / name / "weights.pt"), probvc.load(FORMAT_1 / name).guide.state_dict()
    assert (keys := [key for key in stored if old in key])
    assert all(torch.equal(loaded[key.replace(old, new)], stored[key]) for key in keys)


def test_a_given_model_must_be_made_for_the_runs_guide(run, x):
    with pytest.raises(probvc.InputError, match='RICHConfig\\(guide="matching"'):
        probvc.load("rich-shapes2d", model=RICHModel())
    given = probvc.load("rich-shapes2d", model=RICHModel(RICHConfig(guide="matching")))
    assert parse(given, x) == parse(run, x)


def test_sleep_samples_sets_the_stored_key_and_chooses_the_matching_guide(cli, monkeypatch):
    configs = []
    monkeypatch.setattr("probvc.commands.train._train", lambda config, *_, **__: configs.append(config))
    cli("train", "rich", "--data", "photos", "--sleep-samples", 16)
    cli("train", "rich", "--data", "photos", "--sleep-samples", 3)
    assert [(config.dreams, config.model.guide) for config in configs] == [(16, "matching"), (3, "matching")]
