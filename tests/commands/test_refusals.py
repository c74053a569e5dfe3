"""Damaged runs, sizes beyond the memory and unusable devices are refused by name."""

import json
import shutil

import pytest
import torch
from conftest import FORMAT_1

import probvc
from probvc import InputError
from probvc.commands.train import _quoted
from probvc.config import VAEConfig, VAETraining
from probvc.runs.folder import RunFolder
from probvc.training.objective import Objective
from probvc.training.stepper import Stepper


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"max_angle": 180.0,', "", "config.model.max_angle is missing"),
        ('"format_version": 1', '"format_version": 2', "config.model.likelihood is missing"),
        ('"width": 4', '"width": 4.0', "config.model.width must be a whole number, not 4.0"),
        ('"grid": 2', '"grid": true', "config.model.objects.grid must be a whole number"),
        ('"textured": true', '"textured": "no"', "textured must be true or false or null"),
        ('"range": null', '"range": [1]', "config.range must be a list"),
        ('"seed"', '"sead"', "config.sead is not a setting"),
        ('"checksum"', '"sum"', "images.checksum is missing"),
        ('"width": 4', '"width": 1000000', "not enough memory"),
    ],
)
def test_a_wrong_key_is_named(tmp_path, old, new, cause):
    config = shutil.copytree(FORMAT_1 / "rich", tmp_path / "run") / "config.json"
    config.write_text(config.read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        probvc.load(config.parent)


def test_zeroed_weights_are_refused(tmp_path):
    weights = shutil.copytree(FORMAT_1 / "vae", tmp_path / "run") / "weights.pt"
    largest = max(torch.load(weights, weights_only=True).values(), key=torch.numel).flatten()
    weights.write_bytes(weights.read_bytes().replace(largest[:1].numpy().tobytes(), bytes(4)))
    with pytest.raises(InputError, match="weights.pt is damaged"):
        probvc.load(weights.parent)


def test_a_new_run_is_of_format_5_and_reads_back_as_it_was(tmp_path):
    config = VAETraining(model=VAEConfig(width=4), range=(0, 4095))
    RunFolder(tmp_path).write_config(config)
    assert json.loads((tmp_path / "config.json").read_text())["format_version"] == 5
    assert RunFolder(tmp_path).read_config() == config


def test_moments_of_format_1_lie_in_memory_as_their_weights_do():
    folder = RunFolder(FORMAT_1 / "vae")
    stepper = Stepper(objective := Objective(folder.read_config()), objective.config, None)
    stored = folder.read_checkpoint()["optimizer"]["state"]
    assert not all(state["exp_avg"].is_contiguous() for state in stored.values())
    folder.restore(folder.read_checkpoint(), objective, stepper.optimizer)
    for number, weight in enumerate(objective.parameters()):
        moment = stepper.optimizer.state[weight]["exp_avg"]
        assert torch.equal(moment.view(-1), stored[number]["exp_avg"].flatten())


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("train vae --data DATA --model.width 100000", "memory for training with --model.width 100000"),
        ("train vae --data DATA --model.image-size 16 --batch-size 100000000", "--batch-size 100000000: it needs"),
        ("sample rich-shapes2d --count 1000000000 --out a.png", "memory for --count"),
        ("evaluate rich-shapes2d --limit 1 --samples 10000000", "at most 100,000"),
        ("sample rich-shapes2d --device meta --out a.png", "'meta'"),
        ("train vae --device mps", "lacks float64"),
    ],
)
def test_what_cannot_run_is_refused_before_a_folder_is_made(cli, tmp_path, monkeypatch, args, cause):
    probvc.plots.image_grid([torch.rand(1, 3, 16, 16)]).save(image := tmp_path / "image.png")
    monkeypatch.chdir(tmp_path)
    status, _, message = cli(*args.replace("DATA", image.name).split())
    assert status == 2 and cause in message and list(tmp_path.iterdir()) == [image], message


def test_load_names_a_device_that_is_not_there():
    with pytest.raises(InputError, match="cuda:99"):
        probvc.load(FORMAT_1 / "vae", device="cuda:99")


def test_advice_is_quoted_for_the_systems_shell(monkeypatch):
    monkeypatch.setattr("sys.platform", "win32")
    assert _quoted(r"C:\my images", r"runs\rich") == r'"C:\my images" runs\rich'
