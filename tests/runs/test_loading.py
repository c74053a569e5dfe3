import subprocess
import sys

import pytest
import torch
from conftest import FORMAT_1, STORED

import probvc
from probvc.config.registry import row_of


def test_loading_a_run_does_not_import_the_trainer():
    program = "import sys, probvc; runs = [probvc.load(path) for path in sys.argv[1:]]; print(*sys.modules)"
    runs = [*(FORMAT_1 / name for name in ("rich", "vae", "vct", "vct-masks")), STORED / "format-2/rich-learned"]
    done = subprocess.run(
        [sys.executable, "-c", program, *runs], capture_output=True, check=True, cwd=STORED.parents[1]
    )
    assert b"probvc.guides.vct" in done.stdout and b"probvc.training" not in done.stdout


@pytest.mark.parametrize("name", ["rich", "vct"])
def test_a_released_state_dict_loads_into_fresh_modules_and_is_left_as_it_was(name):
    config, released = probvc.load(FORMAT_1 / name).config, torch.load(FORMAT_1 / name / "weights.pt")
    guide, keys = row_of(config).build(config), list(released)
    guide.load_state_dict(released)
    assert list(released) == keys
    for key in (key for key in keys if ".appearance.memory." not in key):  # that was a second copy
        found = guide
        for part in key.split("."):
            found = getattr(found, part)
        assert torch.equal(found, released[key]), key


def test_an_encoder_set_by_its_old_name_is_the_one_that_the_guide_uses(run):
    run.guide.reader = other = torch.nn.Identity()
    assert run.guide.encoder is other and not any(key.startswith("reader") for key in run.guide.state_dict())


@pytest.mark.parametrize("flag", ["--sleep-samples", "--dreams"])
def test_either_spelling_sets_the_stored_key_and_chooses_the_matching_guide(cli, monkeypatch, flag):
    configs = []
    monkeypatch.setattr("probvc.commands.train._train", lambda config, *_, **__: configs.append(config))
    cli("train", "rich", "--data", "photos", flag, 16)
    cli("train", "rich", "--data", "photos", flag, 3)
    assert [(config.dreams, config.model.guide) for config in configs] == [(16, "matching"), (3, "matching")]
