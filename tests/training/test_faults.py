"""A run survives being killed and a full disk, and refuses to go on with other data."""

import json
import os
import random
import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from processes import command, start, status

import probvc
from probvc import InputError, inference
from probvc.config import VAEConfig, VAETraining
from probvc.evaluation.scores import evaluate
from probvc.training import train

KILLS = int(os.environ.get("PROBVC_KILLS", 2))
TINY = VAETraining(model=VAEConfig(image_size=16, width=4, latent_dim=2), steps=4, batch_size=2, log_every=1)
FLAGS = {
    "rich": "--init rich-shapes2d --batch-size 2",
    "vct": "--model.image-size 32 --model.grid 2 --model.hidden 16 --model.width 8 --model.concepts 6 --batch-size 4",
}
posix = pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX signals and limits")


def logged(folder):
    path = folder / "metrics.jsonl"
    return path.read_bytes().count(b"\n") if path.exists() else 0


def state(folder):
    content = torch.load(folder / "state.pt", weights_only=True)
    return content["objective"], content["optimizer"]["state"], content["counts"]


@posix
@pytest.mark.parametrize("model", FLAGS)
def test_sigkills_at_random_moments_lose_only_the_steps_since_the_last_checkpoint(tmp_path, model):
    for number in range(8):
        Image.fromarray(probvc.data.load("shapes2d").pixels(number)).save(tmp_path / f"{number}.png")
    (runs := tmp_path / ".runs").mkdir()
    flags = [*FLAGS[model].split(), "--data", tmp_path, "--steps", 4 * KILLS + 4, "--save-every", 2, "--log-every", 1]
    trainer = partial(start, command, "train", model, output=runs / "output")
    assert status(trainer(*flags, "--out", runs / "whole")) == 0
    folder, rng, saved = runs / "killed", random.Random(0), 0
    for kill in range(KILLS):
        process = trainer(*(["--resume"] if kill else flags), "--out", folder)
        target = logged(folder) + 1
        while logged(folder) < target and process.is_alive():
            time.sleep(0.002)
        time.sleep(0.3 * rng.random() ** 3)  # often inside the checkpoint that follows a line of the log
        process.kill()
        process.join()
        assert state(folder)[2]["step"] >= max(saved, logged(folder) - 2)
        saved = state(folder)[2]["step"]
        probvc.load(folder)
    assert status(trainer("--resume", "--out", folder)) == 0
    torch.testing.assert_close(state(folder), state(runs / "whole"), atol=0, rtol=0)
    assert (folder / "metrics.jsonl").read_bytes() == (runs / "whole" / "metrics.jsonl").read_bytes()


@posix
def test_a_disk_that_fills_during_a_checkpoint_leaves_the_one_before(tmp_path):
    config = replace(TINY, save_every=2)
    whole = train(config, tmp_path / "whole")
    flags = "--model.image-size 16 --model.width 4 --model.latent-dim 2 --steps 4 --batch-size 2 --log-every 1"
    room = 2 * (tmp_path / "whole" / "weights.pt").stat().st_size  # enough until the optimiser has state to save
    args = *f"train vae {flags} --save-every 2 --out".split(), tmp_path / "full"
    assert status(start(command, *args, output=tmp_path / "output", largest_file=room)) == 2
    message = (tmp_path / "output.err").read_text()
    assert "state.pt" in message and "--resume" in message and "Traceback" not in message
    assert state(tmp_path / "full")[2]["step"] == 0 and logged(tmp_path / "full") == 2
    resumed = train(config, tmp_path / "full", resume=True)
    torch.testing.assert_close(resumed.guide.state_dict(), whole.guide.state_dict(), atol=0, rtol=0)
    assert logged(tmp_path / "full") == 4


def test_resuming_with_other_data_names_the_difference(tmp_path):
    images, config = np.zeros((30, 8, 8), np.uint8), replace(TINY, data=str(tmp_path / "a.npy"))
    np.save(config.data, images)
    train(config, tmp_path / "run")
    np.save(config.data, images[:20])
    with pytest.raises(InputError, match="had 30 training images, and it now has 20"):
        train(config, tmp_path / "run", resume=True)
    images[29, 3, 3] = 200
    np.save(config.data, images)
    with pytest.raises(InputError, match="pixels have changed"):
        train(config, tmp_path / "run", resume=True)
    with pytest.raises(InputError, match="--data was .*a.npy, not room"):
        train(replace(config, data="room"), tmp_path / "run", resume=True)


@pytest.mark.parametrize("name", ["rich-shapes2d", "vct-room"])
def test_evaluation_repeats_in_a_fresh_process_and_changes_no_buffer(name, cli, tmp_path):
    flags = ["evaluate", name, "--limit", "60", "--likelihood-limit", "2", "--samples", "2", "--quick", "--json"]
    assert status(start(command, *flags, output=(fresh := tmp_path / "output"))) == 0
    assert json.loads(fresh.read_text()) == json.loads(cli(*flags)[1]) == json.loads(cli(*flags)[1])
    run = probvc.load(name)
    evaluate(run, probvc.data.load(run.config.data), limit=60, likelihood_limit=2, samples=2, quick=True)
    torch.testing.assert_close(run.guide.state_dict(), probvc.load(name).guide.state_dict(), atol=0, rtol=0)


def test_scenes_of_no_one_and_two_objects_get_those_counts(run, scenes):
    chosen = [next(index for index in range(99) if len(scenes.objects(index)) == count) for count in (1, 2)]
    x = torch.cat([torch.zeros(1, 3, 128, 128), scenes.images(chosen)])
    assert [len(scene["objects"]) for scene in inference.parse(run.guide, x)] == [0, 1, 2]


@pytest.mark.parametrize("shade", [0.0, 0.5, 1.0])
def test_a_blank_image_counts_no_object_and_has_a_finite_likelihood(run, shade):
    x = torch.full((1, 3, 128, 128), shade)
    (scene,) = inference.parse(run.guide, x)
    assert scene["count"]["mean"] == (None if shade else 0)  # the run knows only a black background
    assert inference.nll(run.model, run.guide, x, samples=2).isfinite().all()


def test_objects_are_grouped_by_layout_and_not_by_colour(run, scenes):
    chosen = [index for index in range(40) if len(scenes.objects(index)) > 1][:8]
    many_colours = scenes.images(chosen)
    one_colour = (many_colours.amax(1, keepdim=True) > 0.3) * torch.tensor([0.9, 0.5, 0.1])[:, None, None]
    truth = [sorted(len(item["parts"]) for item in scenes.objects(index)) for index in chosen]
    several, single = (inference.parse(run.guide, x) for x in (many_colours, one_colour))
    assert [sorted(len(item["parts"]) for item in scene["objects"]) for scene in several] == truth
    assert [len(scene["objects"]) for scene in single] == list(map(len, truth))
