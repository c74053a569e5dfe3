import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from conftest import FORMAT_1, STORED

import probvc
from probvc.inference import likeliest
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


@pytest.mark.parametrize("name", ["rich-matching", "rich-tree"])
def test_a_given_model_takes_a_run_whose_guide_is_retired(name):
    run = probvc.load(STORED / "format-2" / name)
    given = probvc.load(STORED / "format-2" / name, model=RICHModel(replace(run.config.model, retired=None)))
    x = probvc.data.load("shapes2d", "test", run.config.model.image_size).images(range(2))
    torch.testing.assert_close(likeliest(given, x), likeliest(run, x))


def test_a_run_of_the_matching_guide_is_not_trained_or_saved_again(cli, tmp_path):
    run = probvc.load(folder := shutil.copytree(FORMAT_1 / "rich", tmp_path / "run"))
    for flags in ("--init", folder, "--out", tmp_path / "new"), ("--resume", "--steps", 20, "--out", folder):
        status, _, message = cli("train", "rich", *flags)
        assert status == 2 and "no longer trained" in message
    with pytest.raises(probvc.InputError, match="no longer trained"):
        probvc.fit(run.model, run.guide, "shapes2d", steps=1)
    with pytest.raises(probvc.InputError, match="no longer trained"):
        probvc.save(run.model, run.guide, tmp_path / "saved")
