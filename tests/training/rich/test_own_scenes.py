"""Scenes unlike the built-in ones: backgrounds, textures, other sizes and other trees."""

import json
import logging
from dataclasses import replace

import numpy as np
import pyro
import pytest
import torch
from PIL import Image
from pyro import poutine
from pyro.infer import TraceMeanField_ELBO

import probvc
from probvc.config import LevelConfig, RICHConfig, RICHTraining, SPAIRTraining
from probvc.evaluation.scores import evaluate
from probvc.guides import RICHGuide
from probvc.inference import Edit, importance, masks, parse, refine
from probvc.inference.rich.square.diagnosis import diagnose
from probvc.models import RICHModel
from probvc.nn.networks import lattice
from probvc.nn.rich.background import Background
from probvc.nn.rich.templates import SPREAD
from probvc.plots.grids import to_picture
from probvc.training import train
from probvc.training.rich.square.statistics import measure


def lit(count, side=128):
    """Light, tinted backgrounds with a slope and a vignette."""
    x, y = lattice(side, torch.empty(0)).T.view(2, side, side)
    across, down, vignette = 0.08 * torch.randn(3, count, 1, 1, 1)
    return (0.8 + 0.1 * torch.rand(count, 3, 1, 1)) * (1 + across * x + down * y - vignette.abs() * (x * x + y * y))


def on_paper(x, background):
    """The parts of scenes on black, darkened and laid over `background`."""
    return 0.4 * x + (1 - (x.amax(1, keepdim=True) / 0.7).clamp(max=1)) * background


def discs(radius, count=24):
    """Scenes of three lone discs."""
    points, centres = 64 * (1 + lattice(128, torch.empty(0))), torch.tensor([[32.0, 32], [96, 40], [60, 96]])
    distance = torch.cdist(centres + torch.randn(count, 3, 2), points[None]).amin(1).view(count, 1, 128, 128)
    return (radius + 0.5 - distance).clamp(0, 1) * (0.5 + 0.5 * torch.rand(count, 3, 1, 1))


def test_the_background_is_found_behind_the_parts_and_swallows_none(scenes):
    true, vague = lit(16), Background.vague()
    x = on_paper(scenes.images(range(16)), true)
    assert (vague(vague.fit(x, 0.3)[0], 128) - true).abs().flatten(1).quantile(0.99, 1).max() < 0.02


def test_a_bare_backgrounds_posterior_is_that_of_linear_regression():
    background, z = Background(4).double(), torch.randn(1, 4, dtype=torch.float64)
    background.components.data *= 0.1
    x = background(z, 64).detach()
    design = background(torch.eye(4, dtype=torch.float64), 64).flatten(1) / 0.3
    exact = design @ design.T + torch.eye(4)
    found, curvature = background.fit(x, 0.3)
    torch.testing.assert_close(found[0], torch.linalg.solve(exact, design @ x.flatten() / 0.3), rtol=0.05, atol=0.02)
    torch.testing.assert_close(curvature[0] + 1, exact.diag(), rtol=0.05, atol=0)


@pytest.mark.parametrize("radius", [4, 10, 22])
@pytest.mark.parametrize("light", [False, True])
def test_the_statistics_measure_the_parts_and_notice_a_background(radius, light):
    x = discs(radius)
    config = measure(on_paper(x, lit(len(x))) if light else x, RICHConfig()).config
    exact = radius / 2**0.5 / SPREAD / 64
    assert 0.75 * exact < config.parts.size < exact and (config.background, config.textured) == (light, False)


def test_the_statistics_keep_what_the_user_set_and_notice_textures():
    x = discs(10) * (0.4 + 0.6 * (torch.arange(128) // 3 % 2))
    assert measure(x, RICHConfig()).config.textured
    given = RICHConfig(
        parts=LevelConfig(0.4), objects=LevelConfig(0.45), groups=LevelConfig(0.9), background=True, textured=False
    )
    assert measure(x, given).config == given


def test_no_pair_of_parts_is_cut_out_as_one():
    pairs = torch.maximum(
        discs(8).mean(1, keepdim=True) * torch.eye(3)[0, :, None, None],
        discs(8).roll(15, -1) * torch.eye(3)[2, :, None, None],
    )
    found = measure(pairs, RICHConfig())
    assert len(found.cutouts.mask) == 0 and found.config.parts.size < 8 / 2**0.5 / SPREAD / 64


@pytest.mark.full_budgets
def test_dark_jpegs_on_light_paper_are_learned_with_no_flags(tmp_path, scenes):
    (folder := tmp_path / "images").mkdir()
    with (folder / "labels.jsonl").open("w") as labels:
        for index, image in enumerate(on_paper(scenes.images(range(200)), lit(200))):
            to_picture(image.clamp(0, 1)).save(folder / f"{index}.jpg")
            labels.write(json.dumps({"image": f"{index}.jpg", "objects": scenes.objects(index)}) + "\n")
    run = train(RICHTraining(data=str(folder), steps=110, batch_size=4), tmp_path / "run")
    images = probvc.data.load(folder, size=128)
    scores = evaluate(run, images, limit=64, likelihood_limit=0, samples=2)
    assert min(scores[f"{level}_{name}"] for level in ("object", "part") for name in ("precision", "recall")) > 0.8

    x, loaded = images.images(range(2)), probvc.load(tmp_path / "run")
    assert loaded.config.model.background and parse(loaded.guide, x) == parse(run.guide, x)
    bare = Edit.of(run.model, run.guide, x[0])
    for number in range(len(bare.cells)):
        bare = bare.delete(number)
    assert bare.image().min() > 0.5 > x[0].min()
    assert importance(run.model, refine(run.model, run.guide, x, steps=2), x, 3).nll.isfinite().all()


TREES = {
    "background": RICHConfig(image_size=40, width=8, background=True, textured=True, shape_dim=1),
    "parts alone": replace(SPAIRTraining().model, image_size=32, width=8),
    "groups": RICHConfig(image_size=48, width=8, depth=3, objects=LevelConfig(grid=1, slots=3), background=True),
    "wide": RICHConfig(
        image_size=50, width=8, objects=LevelConfig(0.3, grid=3), parts=LevelConfig(0.1, grid=1, slots=5)
    ),
}


@pytest.mark.parametrize("name", TREES)
def test_any_tree_is_a_pyro_program_whose_parses_and_masks_agree(name):
    model, side = RICHModel(replace(TREES[name], sigma=0.01)), TREES[name].image_size
    guide, x = RICHGuide(model), torch.rand(2, 3, side, side)
    guide.encoder.parts.cell.bias.data[0] = 4  # every cell present
    loss = TraceMeanField_ELBO(2, vectorize_particles=True).differentiable_loss(model, guide, x)
    loss.backward()
    assert loss.isfinite() and all(each.grad.isfinite().all() for each in guide.parameters() if each.grad is not None)
    assert ("background_what" in poutine.trace(model).get_trace(batch_size=1).nodes) == bool(model.config.background)
    with pyro.plate("particles", 3, dim=-2 - len(model.levels)):
        assert model(x).image.shape == (3, *x.shape)
    for scene, objects, parts in zip(parse(guide, x), *masks(guide, x), strict=True):
        owner = torch.tensor([0, *(number for number, item in enumerate(scene["objects"], 1) for _ in item["parts"])])
        assert parts.any() and torch.equal(owner[parts], objects)
        assert ("groups" in scene) == (name == "groups") == all("group" in item for item in scene["objects"])


@pytest.mark.parametrize(
    "flags", [["spair"], ["rich", "--model.depth", 3, "--model.objects.grid", 1, "--model.objects.slots", 3]]
)
@pytest.mark.figures
def test_other_depths_train_resume_and_parse(cli, tmp_path, flags):
    small = ["--model.image-size", 64, "--model.width", 8, "--batch-size", 2, "--out", tmp_path / "run"]
    assert cli("train", *flags, *small, "--steps", 3)[0] == 0
    assert cli("train", flags[0], "--resume", "--steps", 4, "--out", tmp_path / "run")[0] == 0
    assert cli("parse", tmp_path / "run", "shapes2d", "--limit", 1, "--masks", "--out", tmp_path / "parsed")[0] == 0
    status, _, error = cli(
        "edit",
        tmp_path / "run",
        tmp_path / "parsed/train-00000.png",
        "--delete",
        "--object",
        999,
        "--out",
        tmp_path / "e.png",
    )
    assert status == 2 and "there is no object 999" in error


def test_masks_are_in_the_sources_own_pixels(cli, tmp_path, scenes):
    index = next(index for index in range(99) if len(scenes.objects(index)) == 3 and not scenes.masks[index][:12].any())
    Image.fromarray(scenes.pixels(index)[12:]).resize((256, 232)).save(tmp_path / "wide.png")
    assert cli("parse", "rich-shapes2d", tmp_path / "wide.png", "--masks", "--out", tmp_path / "out")[0] == 0
    (scene,) = map(json.loads, (tmp_path / "out/scenes.jsonl").read_text().splitlines())
    objects, parts = (
        np.asarray(Image.open(tmp_path / f"out/masks/{level}/wide.png")) for level in ("objects", "parts")
    )
    assert probvc.metrics.miou(objects[None], scenes.masks[index][None, 12:].repeat(2, 1).repeat(2, 2)) > 0.85
    listed = [(number, part) for number, item in enumerate(scene["objects"], 1) for part in item["parts"]]
    for label, (number, part) in enumerate(listed, 1):
        assert (objects[int(part["y"]), int(part["x"])], parts[int(part["y"]), int(part["x"])]) == (number, label)


def test_two_objects_may_share_a_quadrant_and_a_fifth_gets_a_warning(run, cli, tmp_path, caplog):
    def scene(*centres):
        distance = (
            torch.cdist(torch.tensor(centres), 64 * (1 + lattice(128, torch.empty(0)))).amin(0).view(1, 1, 128, 128)
        )
        return (13.5 - distance).clamp(0, 1) * torch.tensor([0.9, 0.3, 0.2])[:, None, None]

    (found,) = parse(run.guide, scene((16.0, 16), (48, 18), (20, 50)))
    assert sorted(round(item["x"] / 4) for item in found["objects"]) == [4, 5, 12]
    corners = [(22.0, 22), (106, 22), (22, 106), (106, 106)]
    assert run.guide.read(torch.cat([scene(*corners), scene(*corners, (64, 64))])).crowded.tolist() == [
        [False, False],
        [True, False],
    ]
    to_picture(scene(*corners, (64, 64))[0]).save(tmp_path / "five.png")
    assert cli("parse", "rich-shapes2d", tmp_path / "five.png", "--out", tmp_path / "out")[0] == 0
    assert "--model.objects.grid" in caplog.text


def test_a_run_that_found_nothing_says_so(run, scenes, tmp_path, caplog):
    assert diagnose(run.guide, scenes.images(range(32))) == ([], True)
    with caplog.at_level(logging.WARNING):
        train(
            RICHTraining(model=RICHConfig(image_size=32, width=8, parts=LevelConfig(0.02)), steps=1, batch_size=2),
            tmp_path,
        )
    assert "found nothing" in caplog.text and "--model.parts.size" in caplog.text
