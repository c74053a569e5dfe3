"""The learned guide from a folder to its results, and what it estimates on the way."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyro
import pytest
import torch
from PIL import Image
from pyro.infer import SVI, TraceMeanField_ELBO

import probvc
from probvc.config import RICHConfig, RICHTraining
from probvc.guides import RICHGuide
from probvc.guides.rich.siblings import Siblings
from probvc.inference import Edit, masks, parse, to_arviz
from probvc.inference.batching import as_tensor
from probvc.inference.rich.finding import find
from probvc.inference.rich.selection import Selection
from probvc.inference.rich.tiled.mosaic import tiles_of
from probvc.metrics import Detection, match_centres, miou
from probvc.models import RICHModel
from probvc.training import loop, train
from probvc.training.rich.choice import with_form
from probvc.training.rich.pixels.components import usual_width
from probvc.training.rich.pixels.crops import Crops
from probvc.training.rich.pixels.scenes import fit_scene
from probvc.training.rich.pixels.statistics import estimate, read

TINY = RICHTraining(model=RICHConfig(tiles=True, width=8), steps=4, batch_size=2, save_every=2)


def tray(rng, shape, width, ground=0.8, color=(0.3, 0.2, 0.5), tries=40):
    """Discs that may touch, on `ground` under a slope of light: the image, the centres and a label image."""
    y, x = np.mgrid[: shape[0], : shape[1]] + 0.5
    image = np.ones((*shape, 3)) * ground + rng.uniform(-0.1, 0.1) * (x / shape[1] - 0.5)[..., None]
    centres, labels = [], np.zeros(shape, int)
    for centre in rng.uniform(width / 2, np.array(shape[::-1]) - width / 2, (tries, 2)):
        if all(np.hypot(*centre - other) > 1.1 * width for other in centres):
            centres.append(centre)
            labels[np.hypot(x - centre[0], y - centre[1]) < width / 2] = len(centres)
            image[labels == len(centres)] = np.multiply(color, rng.uniform(0.9, 1.1))
    return (255 * image.clip(0, 1)).round().astype(np.uint8), np.array(centres), labels


def saved(folder, images):
    folder.mkdir()
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{number:02}.png")
    return folder


def estimated(folder, images):
    return estimate(probvc.data.load(saved(folder, images)), RICHConfig(tiles=True))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    home, rng = tmp_path_factory.mktemp("learned"), np.random.default_rng(0)
    folder = saved(home / "images", [tray(rng, (120 + 10 * n, 160), 24, tries=12)[0] for n in range(6)])
    train(RICHTraining(RICHConfig(width=16), str(folder), steps=200, batch_size=5, save_every=999), home / "run")
    return home / "run"


@pytest.fixture
def strip(tmp_path):
    """A folder of one image, unlike any training image in its shape, with more objects than they have."""
    image, centres, labels = tray(np.random.default_rng(1), (90, 430), 24)
    return saved(tmp_path / "strip", [image]), centres, labels


@pytest.mark.full_budgets
def test_the_elbo_teaches_it_to_find_and_outline_objects(trained, strip, cli, tmp_path):
    (folder, centres, labels), config = strip, probvc.load(trained).config.model
    assert (config.tiles, config.polarity, config.scenes) == (True, "darker", 0)
    assert cli("parse", trained, folder, "--masks", "--out", tmp_path / "out")[0] == 0
    objects = json.loads((tmp_path / "out/scenes.jsonl").read_text())["objects"]
    found = np.array([(each["x"], each["y"]) for each in objects])
    counts = Detection.of(found, centres, match_centres(found, centres, 4))
    assert len(centres) > 12 and counts.precision > 0.9 and counts.recall > 0.9
    assert np.median([each["box"][2:] for each in objects]) == pytest.approx(24, abs=4)
    drawn = np.array(Image.open(tmp_path / "out/masks/objects/00.png"))
    assert miou(drawn[None], labels[None]) > 0.7
    assert [drawn[int(y), int(x)] for x, y in found] == list(range(1, len(found) + 1))


def test_edits_land_in_the_images_own_pixels(trained, strip):
    run, x = probvc.load(trained), probvc.data.load(strip[0]).images([0])
    edit, objects = Edit.of(run.model, run.guide, x[0]), parse(run.guide, x)[0]["objects"]
    here, there = ((int(each["y"]), int(each["x"])) for each in objects[:2])
    assert edit.image()[0, *here] < 0.55 and edit.delete(0).image()[0, *here] > 0.7
    red = edit.recolor(0, color=(0.9, 0.1, 0.1)).image()[:, *here]
    assert red[0] > 0.7 and red[1:].max() < 0.4
    moved = edit.delete(1).move(0, by=(there[1] - here[1], there[0] - here[0])).image()
    assert moved[0, *here] > 0.7 and moved[0, *there] < 0.55
    with pytest.raises(probvc.InputError, match="out of the image"):
        edit.move(0, by=(900, 0))
    assert to_arviz(run.model, run.guide, x, 2).posterior["part_pres"].shape == (1, 2, 1, 8 * 38)


def test_nodes_of_sibling_kinds_that_touch_are_one_object_in_parses_masks_and_edits(trained, tmp_path):
    y, x = np.mgrid[:64, :160] + 0.5
    image, centres = np.full((64, 160, 3), 204, np.uint8), [(30, 32), (53, 32), (120, 32)]
    for across, down in centres:
        image[np.hypot(x - across, y - down) < 13] = 77, 51, 128
    run, source = probvc.load(trained), probvc.data.load(saved(tmp_path / "pair", [image]))
    assert run.guide.siblings is None and len(parse(run.guide, x := source.images([0]))[0]["objects"]) == 3
    run.guide.kinds = replace(run.guide.kinds, weights=run.guide.kinds.weights[:1])
    run.guide.siblings = Siblings((0,))

    (scene,), (found,) = parse(run.guide, x), find(run.guide, source, [0], Selection())
    assert found.scene == scene and scene["count"]["mean"] == pytest.approx(2, abs=0.05)
    (number, pair), (other, _) = sorted(enumerate(scene["objects"]), key=lambda each: each[1]["x"])
    assert pair["x"] == pytest.approx(41.5, abs=2) and pair["box"] == pytest.approx([17, 19, 49, 26], abs=4)
    objects, parts = (each[0].numpy() for each in masks(run.guide, x))
    assert (objects == found.masks["objects"]).all() and (parts == found.masks["parts"]).all()
    assert objects[32, [30, 53, 120]].tolist() == [number + 1, number + 1, other + 1]
    assert [parts[32, int(part["x"])] for item in scene["objects"] for part in item["parts"]] == [1, 2, 3]

    edit = Edit.of(run.model, run.guide, x[0])
    assert (edit.delete(number).image()[0, 32, [30, 53, 120]] > 0.65).tolist() == [True, True, False]
    assert (edit.delete(number, 1).image()[0, 32, [int(part["x"]) for part in pair["parts"]]] > 0.65).tolist() == [0, 1]
    assert (edit.move(number, by=(0, 18)).image()[0, 50, [30, 53, 120]] > 0.65).tolist() == [False, False, True]
    with pytest.raises(probvc.InputError, match="one at a time"):
        edit.transplant(number, donor=edit, donor_object=other)


def test_every_verb_takes_the_run(trained, strip, cli, tmp_path):
    (folder, centres, _), out = strip, tmp_path / "out"
    line = {"image": "00.png", "objects": [{"x": x, "y": y} for x, y in centres.tolist()]}
    (folder / "labels.jsonl").write_text(json.dumps(line))
    scores = json.loads(cli("evaluate", trained, "--data", folder, "--samples", 2, "--json")[1])
    assert scores["object_recall"] > 0.9 and scores["nll"] <= -scores["elbo"]
    image = folder / "00.png"
    assert cli("edit", trained, image, "--transplant", image, "--from-object", 1, "--out", out / "e.png")[0] == 0
    assert Image.open(out / "e.png").size == (430, 90)
    assert cli("sample", trained, "--count", 2, "--out", out / "s.png")[0] == 0
    assert cli("sample", trained, "--count", 2, "--objects", "--out", out / "o.png")[0] == 0
    assert cli("report", trained, "--data", folder, "--out", out / "r.html")[0] == 0
    assert "00.png" in (out / "r.html").read_text()
    assert cli("score", trained, folder, "--out", out / "scored")[0] == 0
    assert {path.stem for path in (trained / "figures").iterdir()} == {"curves", "parses", "samples", "templates"}


def test_a_large_image_is_parsed_in_tiles_by_the_command_and_in_python(trained, cli, tmp_path):
    pixels, centres, _ = tray(np.random.default_rng(1), (70, 2000), 24, tries=150)
    assert (
        cli("parse", trained, saved(tmp_path / "wide", [pixels]), "--masks", "--out", out := tmp_path / "out")[0] == 0
    )
    guide, objects = probvc.load(trained).guide, json.loads((out / "scenes.jsonl").read_text())["objects"]
    found, labels = [(each["x"], each["y"]) for each in objects], np.asarray(Image.open(out / "masks/objects/00.png"))
    assert len(tiles_of(pixels, guide.model.config)) > 3 and len(tiles_of(pixels, guide.model.config, long=True)) > 1
    assert Detection.of(found, centres, match_centres(found, centres, 4)).f1 > 0.95
    assert [labels[int(y), int(x)] for x, y in found] == list(range(1, len(found) + 1))
    assert len(parse(guide, as_tensor(pixels))[0]["objects"]) == len(objects)


def test_a_lower_threshold_only_adds_objects(trained, tmp_path):
    rng, guide = np.random.default_rng(0), probvc.load(trained).guide
    fading = np.hstack([tray(rng, (80, 60), 24, color=[shade] * 3)[0] for shade in (0.3, 0.62, 0.68, 0.71, 0.73, 0.75)])
    images = probvc.data.load(saved(tmp_path / "fading", [fading]))
    low, usual, high = (next(find(guide, images, [0], Selection(each))) for each in (0, 0.5, 0.95))
    for found, least in (usual, 0.5), (high, 0.95):
        kept = [(each["x"], each["y"], each["kind"]) for each in low.scene["objects"] if each["probability"] >= least]
        assert np.allclose([(each["x"], each["y"], each["kind"]) for each in found.scene["objects"]], kept, atol=0.02)
        assert found.masks["objects"].max() == len(kept) < len(low.scene["objects"])


def test_a_scratch_is_surprising_and_blamed(trained):
    x = as_tensor(tray(np.random.default_rng(2), (64, 96), 24, tries=6)[0]).repeat(2, 1, 1, 1)
    x[1, :, 20:44, 70:72] = torch.tensor([0.1, 0.9, 0.1])[:, None, None]
    sound, scratched = probvc.inference.surprise(probvc.load(trained).guide, x)
    assert scratched["surprise"] > 1.5 * sound["surprise"]
    assert abs(scratched["blame"]["x"] - 71) < 4 and 20 < scratched["blame"]["y"] < 44


def test_mistakes_with_the_run_name_their_cause(trained, strip, cli, tmp_path):
    assert "no kind '99'; choose from 0" in cli("parse", trained, strip[0], "--kinds", 99, "--out", tmp_path / "o")[2]
    moved = shutil.copytree(trained, tmp_path / "moved")
    stored = json.loads((moved / "config.json").read_text())
    stored["config"]["data"] = str(tmp_path / "gone")
    (moved / "config.json").write_text(json.dumps(stored))
    assert "--data" in cli("evaluate", moved)[2] and "--data" in cli("report", moved, "--out", tmp_path / "r.html")[2]


def test_hidden_pixels_change_no_parse_and_a_half_hidden_object_is_drawn_whole(trained):
    pixels, centres, _ = tray(np.random.default_rng(2), (64, 96), 24, tries=6)
    run, x, (across, down) = probvc.load(trained), as_tensor(pixels), centres[0].round().astype(int)
    visible = torch.ones(64, 96, dtype=torch.bool)
    visible[:, across - 3 : across + 3] = False
    (spoilt,), (clean,) = (parse(run, each, pixel_mask=visible) for each in (x.where(visible, torch.nan), x))
    assert spoilt == clean and len(clean["objects"]) == len(centres)
    filled = probvc.inference.reconstruct(run, x * visible, pixel_mask=visible)
    assert filled[0, 1, down, across].item() == pytest.approx(0.2, abs=0.2)  # the disc's green; the ground has 0.8


def test_a_resumed_run_ends_where_an_unbroken_one_does_and_a_new_one_measures_its_own_images(
    trained, strip, tmp_path, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    config = replace(TINY, data=str(trained.parent / "images"))
    monkeypatch.setattr(loop, "_draw", interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(config, tmp_path / "broken")
    monkeypatch.setattr(loop, "_draw", lambda *_: None)
    whole, resumed = train(config, tmp_path / "whole"), train(config, tmp_path / "broken", resume=True)
    torch.testing.assert_close(resumed.guide.state_dict(), whole.guide.state_dict(), atol=0, rtol=0)

    dark = saved(tmp_path / "dark", [tray(np.random.default_rng(0), (60, 80), 12, 0.1, (0.7, 0.7, 0.7), 9)[0]])
    later = train(replace(whole.config, data=str(dark), init=str(tmp_path / "whole")), tmp_path / "later")
    assert later.config.model.object_size == pytest.approx(12, rel=0.15) and later.config.model.polarity == "brighter"
    assert later.model.backgrounds.mean[0, :, 0].tolist() == pytest.approx([0.1] * 3, abs=0.02)


def test_a_run_prints_its_estimates_and_says_when_it_found_nothing(cli, tmp_path, caplog):
    blank = saved(tmp_path / "blank", [np.full((40, 50, 3), 90, np.uint8)])
    flags = "--object-size", 9, "--steps", 1, "--model.width", 8
    assert cli("train", "rich", "--data", blank, *flags, "--out", tmp_path / "run")[0] == 0
    assert "tiles; object size 9 pixels" in caplog.text
    assert "found nothing" in caplog.text and "--object-size" in caplog.text


def test_stock_svi_teaches_a_fresh_model_to_find_objects():
    rng = np.random.default_rng(0)
    guide = RICHGuide(model := RICHModel(RICHConfig(tiles=True, width=16, object_size=17)))
    pixels, centres, _ = tray(rng, (96, 160), 15, 0.1, (0.5, 0.5, 0.5), 20)

    def f1():
        found = [(each["x"], each["y"]) for each in parse(guide, as_tensor(pixels))[0]["objects"]]
        return Detection.of(found, centres, match_centres(found, centres, 1.5)).f1

    untrained, before = f1(), {name: weight.clone() for name, weight in guide.named_parameters()}
    svi = SVI(model, guide, pyro.optim.ClippedAdam({"lr": 2e-3}), TraceMeanField_ELBO())
    for _ in range(150):
        svi.step(as_tensor(np.stack([tray(rng, (48, 48), 15, 0.1, (0.5, 0.5, 0.5), 3)[0] for _ in range(4)])))
    assert untrained < 0.6 and f1() > 0.9
    assert not [name for name, weight in guide.named_parameters() if torch.equal(weight, before[name])]


@pytest.mark.parametrize(("shape", "width"), [((60, 90), 8), ((500, 700), 90), ((900, 1200), 14)])
def test_the_objects_size_is_estimated_in_the_sources_pixels(shape, width, tmp_path):
    config, _ = estimated(tmp_path / "images", [tray(np.random.default_rng(0), shape, width, tries=15)[0]])
    assert config.object_size == pytest.approx(width, rel=0.15)


def test_a_long_object_counts_for_more_than_its_spread():
    difference = torch.zeros(3, 80, 80)
    difference[:, 15:63, 30:42] = 1
    assert usual_width([difference]) == pytest.approx(1.25 * np.sqrt(8 * (48**2 + 12**2) / 12), rel=0.03)


def test_a_frame_stays_in_the_scene_and_a_solid_thing_of_its_size_does_not():
    x = torch.zeros(10, 3, 120, 200)
    x[..., 40:70, 30:60], x[..., 43:, 33:57], x[..., 40:60, 140:160] = 1, 0, 1
    x[range(10), 0, 100, range(0, 200, 20)] = 1  # something must move, to give the unit of contrast
    scene = fit_scene(x, 14)[0][0]
    assert scene[:, 41, 45].tolist() == [1, 1, 1] and not scene[..., 140:160].any()


def test_scenes_are_remembered_with_what_comes_and_goes_but_without_objects(tmp_path):
    rng, images, grounds = np.random.default_rng(0), [], []
    for number in range(32):
        ground = np.full((64, 80, 3), [0.1, 0.1, 0.5])
        (ground if number % 2 else ground.swapaxes(0, 1))[np.arange(80 - number % 2 * 16) % 24 < 8] = 0.8, 0.4, 0.4
        ground[12:14, 10:14] = (0.8, 0.4, 0.4) if number % 8 < 5 else (0.1, 0.1, 0.5)  # a pill, until it is eaten
        image, _, labels = tray(rng, (64, 80), 8, ground, (0.9, 0.9, 0.1), 3)
        image[36:43, 60:67], labels[36:43, 60:67] = (0, 255, 0), 9  # an object that never moves
        images.append(image)
        grounds.append(labels == 0)
    config, backgrounds = estimated(tmp_path / "images", images)
    assert config.scenes == 2 and config.object_size == pytest.approx(8, rel=0.2)
    found = backgrounds.separate(torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255)
    assert (found.scene[::2] != found.scene[1::2]).all()
    assert ((found.difference.abs().amax(1) < 0.1).numpy() == np.stack(grounds)).mean() > 0.9995


def test_objects_that_keep_to_the_middle_are_not_taken_for_a_scene(tmp_path):
    rng, images = np.random.default_rng(0), []
    for _ in range(16):
        images.append(tray(rng, (64, 64), 12, tries=4)[0])
        top, left = rng.integers(17, 27, 2)
        images[-1][top : top + 20, left : left + 20] = 60, 30, 120
    config, backgrounds = estimated(tmp_path / "images", images)
    found = backgrounds.separate(torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255)
    assert found.difference[:, 1, 28:36, 28:36].max() < -0.5


def test_the_form_is_chosen_by_the_flags_or_else_by_the_images(trained, cli, tmp_path):
    def chosen(folder, **settings):
        config = RICHTraining(data=str(folder), **settings)
        return with_form(config, probvc.data.load(folder)).model.tiled

    trays, sprites = trained.parent / "images", tmp_path / "sprites"
    cli("data", "export", "shapes2d", "--limit", 12, "--out", sprites)
    assert [chosen(trays), chosen(sprites), chosen("room")] == [True, False, False]
    assert not chosen(trays, boundary_weight=1.0) and chosen(sprites, model=RICHConfig(object_size=20))
    flags = "--object-size", 9, "--model.shape-dim", 2
    status, _, message = cli("train", "rich", "--data", trays, *flags, "--out", tmp_path / "run")
    assert status == 2 and "is for a tiled model" in message and not (tmp_path / "run").exists()


def test_the_shipped_nuclei_run_counts_bright_blobs():
    image, centres, _ = tray(np.random.default_rng(0), (150, 200), 16, 0.05, (0.3, 0.3, 0.3), 25)
    scene = parse(probvc.load("rich-nuclei").guide, np.moveaxis(image, 2, 0)[None] / 255)[0]
    found = [(each["x"], each["y"]) for each in scene["objects"]]
    assert sorted(match_centres(found, centres, 3)) == list(range(len(centres)))


def test_crops_come_from_each_images_own_contrast_whatever_its_shape(trained):
    model, images = probvc.load(trained).model, probvc.data.load(trained.parent / "images")
    for index, kept in enumerate(Crops(images, model).contrasts):
        difference = model.backgrounds.separate(read(images, index, model.seen_as(images.shape(index)))).difference
        assert torch.equal(kept, model.backgrounds.standardise(difference)[1][0].half())
    assert index == 5


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs Linux's full device")
def test_a_full_temporary_folder_is_named(trained, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", lambda: Path("/dev/full").open("wb"))  # noqa: SIM115
    with pytest.raises(probvc.InputError, match=r"No space left.*TMPDIR"):
        Crops(probvc.data.load(trained.parent / "images"), probvc.load(trained).model)
