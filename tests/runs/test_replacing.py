"""A finished run survives a mistake, a failure and a second command."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import FORMAT_1, STORED
from PIL import Image

import probvc
from probvc import InputError
from probvc.config import VAEConfig, VAETraining
from probvc.runs.folder import RunFolder
from probvc.training import loop, train

TINY = VAETraining(VAEConfig(image_size=16, width=4, latent_dim=2), "tetris", steps=4, batch_size=2, save_every=2)
FLAGS = "--model.image-size 16 --model.width 4 --model.latent-dim 2 --batch-size 2 --steps 4 --save-every 2"
VAE = "train", "vae", *FLAGS.split()
TILED = STORED / "format-2/rich-learned"


@pytest.fixture(autouse=True)
def blank(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("blank").mkdir()
    noise = np.random.default_rng(0).normal(20, 2, (32, 32))
    Image.fromarray(noise.astype(np.uint8)).save("blank/a.png")


@pytest.fixture
def stop(monkeypatch):
    """The next run is interrupted after its first checkpoint but one."""

    def once(*_):
        monkeypatch.setattr(loop, "_draw", lambda *_: None)
        raise KeyboardInterrupt

    return lambda: monkeypatch.setattr(loop, "_draw", once)


def files(folder="run"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


@pytest.mark.parametrize(
    "flags",
    [VAE, ("train", "rich", "--model.width", 4, "--steps", 1, "--batch-size", 1, "--object-size", 1e9)],
    ids=["vae", "rich"],
)
def test_a_replacement_that_found_nothing_is_set_aside(cli, flags):
    shutil.copytree(TILED, "run")
    status, _, message = cli(*flags, "--data", "blank", "--out", "run", "--overwrite")
    assert status == 2 and "found nothing" in message and str(Path("run/rejected-1")) in message
    assert files() == files(TILED) and RunFolder("run").latest().path == Path("run")
    assert probvc.load("run/rejected-1").config.data == str(Path("blank").absolute())


@pytest.mark.full_budgets
@pytest.mark.parametrize("name", ["vae", "vct", "vct-masks"])
def test_a_replacement_that_decodes_all_images_alike_is_set_aside(name, caplog):
    shutil.copytree(TILED, "run")
    config = probvc.load(FORMAT_1 / name).config
    if name == "vct":  # today's networks, at its sizes
        config = replace(config, model=replace(config.model, retired=None))
    with pytest.raises(InputError, match="found nothing"):
        train(config, "run", overwrite=True)
    assert "decode alike" in caplog.text and files() == files(TILED)


@pytest.mark.full_budgets
def test_a_replacement_that_tells_its_images_apart_takes_the_place():
    shutil.copytree(TILED, "run")
    trained = replace(probvc.load("vct-tetris").config, init="vct-tetris", steps=1, batch_size=2)
    train(trained, "run", overwrite=True)
    assert probvc.load("run").config == trained


def test_a_forgotten_data_flag_replaces_nothing_and_the_first_line_names_the_data(cli, caplog):
    assert cli(*VAE, "--data", "blank", "--out", "run")[0] == 0
    assert caplog.messages[0] == f"training vae on 1 image of {Path('blank').absolute()}"
    before = files()
    status, _, message = cli(*VAE, "--out", "run", "--overwrite")
    assert status == 2 and "--data" in message and files() == before


def test_a_stopped_replacement_leaves_the_old_run_and_resumes_exactly(cli, stop):
    whole = train(TINY, "whole")
    shutil.copytree(FORMAT_1 / "rich", "run")
    Path("run/figures").mkdir()
    Path("run/figures/parses.png").write_text("of the old run")
    stop()
    status, _, message = cli(*VAE, "--data", "tetris", "--out", "run", "--overwrite")
    assert status == 130 and "--resume --out run" in message and files() == files(FORMAT_1 / "rich")
    assert cli("train", "vae", "--resume", "--out", "run")[0] == 0
    torch.testing.assert_close(probvc.load("run").guide.state_dict(), whole.guide.state_dict(), atol=0, rtol=0)
    assert not Path("run/replacement").exists() and not Path("run/figures/parses.png").exists()


def test_a_stopped_replacement_of_several_seeds_goes_on_to_replace_them_all(cli, stop):
    assert cli(*VAE, "--data", "tetris", "--seeds", 0, 1, "--out", "run")[0] == 0
    stop()
    message = cli(*VAE, "--data", "tetris", "--lr", 0.01, "--seeds", 0, 1, "--out", "run", "--overwrite")[2]
    assert cli("train", *message.split("probvc.train")[-1].split())[0] == 0
    assert [probvc.load(f"run/seed-{seed}").config.lr for seed in (0, 1)] == [0.01, 0.01]


@pytest.mark.parametrize("moved", range(4))
def test_a_kill_while_the_files_are_moved_in_leaves_a_whole_run(monkeypatch, moved):
    shutil.copytree(FORMAT_1 / "rich", "run")
    move, left = Path.replace, iter(range(moved))

    def dying(path, target):
        if path.parent.name == ".probvc-incoming" and next(left, None) is None:
            raise SystemExit
        return move(path, target)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "replace", dying)
        train(TINY, "run", overwrite=True)
    assert probvc.load("run").config == TINY
    train(replace(TINY, steps=5), "run", resume=True)
    assert probvc.load("run").config.steps == 5 and not list(Path("run").glob(".*"))


def test_a_folder_of_the_users_is_not_taken_for_a_replacement():
    train(TINY, "run")
    train(TINY, "run/replacement")
    with pytest.raises(InputError, match="in the way"):
        train(TINY, "run", overwrite=True)
    assert probvc.load("run/replacement").config == TINY


def test_a_stopped_extension_leaves_the_finished_run_with_its_summaries(stop):
    shutil.copytree(TILED, "run")
    longer = replace(probvc.load("run").config, steps=3)
    stop()
    with pytest.raises(KeyboardInterrupt):
        train(longer, "run", resume=True)
    assert files() == files(TILED)
    train(longer, "run", resume=True)
    assert RunFolder("run").read_metrics()[-1]["step"] == probvc.load("run").config.steps == 3


@pytest.mark.parametrize("recorded", [True, False], ids=["today's format", "earlier formats"])
def test_an_unfinished_run_says_so(stop, caplog, recorded):
    stop()
    with pytest.raises(KeyboardInterrupt):
        train(TINY, "run")
    if not recorded:
        content = json.loads(Path("run/config.json").read_text())
        del content["progress"]
        Path("run/config.json").write_text(json.dumps(content))
    probvc.load("run")
    assert "step 2 of 4" in caplog.text and "probvc.train vae --resume --out run" in caplog.text
    train(TINY, "run", resume=True)
    caplog.clear()
    for finished in "run", FORMAT_1 / "vae", "rich-nuclei":
        probvc.load(finished)
    assert not caplog.messages


def test_a_run_of_other_processes_resumes_and_says_that_their_number_changed(stop, caplog):
    stop()
    with pytest.raises(KeyboardInterrupt):
        train(TINY, "run")
    content = json.loads(Path("run/config.json").read_text())
    content["progress"] |= {"processes": 2, "ranks": 3}
    Path("run/config.json").write_text(json.dumps(content))
    train(TINY, "run", resume=True)
    assert "was 3, and is now 1" in caplog.text and RunFolder("run").stopped_at() is None


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this limit")
@pytest.mark.parametrize("kilobytes", [100_000, 700_000])  # at the second, OpenBLAS would try for ever
def test_too_little_address_space_ends_with_a_message(kilobytes):
    script = f'ulimit -v {kilobytes}; exec "$0" -m probvc parse rich-nuclei "$1/blank" --out "$1/o"'
    command = ["bash", "-c", script, sys.executable, Path.cwd()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=STORED.parents[1])
    assert done.returncode == 2 and done.stderr.startswith("probvc: not enough memory for parse (ulimit -v")
