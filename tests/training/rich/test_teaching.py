"""Kinds without labels, and `teach`."""

import copy
import json
import shutil
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from conftest import STORED
from PIL import Image
from sklearn.metrics import adjusted_rand_score

import probvc
from probvc.errors import InputError
from probvc.guides.rich.kinds import FEATURES
from probvc.guides.rich.lesson import Lesson
from probvc.inference import parse
from probvc.inference.latents import trace_modes
from probvc.inference.rich.counts import count
from probvc.metrics import score_centres
from probvc.runs.retired.voting import VotingEncoder
from probvc.runs.retired.voting.merging import merge
from probvc.training import train
from probvc.training.rich import kinds
from probvc.training.rich.figures.calibration import Trial, calibrate, looseness

COLORS = {"=red": (230, 70, 60), "bleu pâle": (120, 150, 250), "clutter": (70, 220, 70)}
TINY = STORED / "format-2/rich-learned"


def tray(rng, width=18):
    """Bright discs of three colours, and labels for two of them."""
    (y, x), image, labels = np.mgrid[:96, :128] + 0.5, np.full((96, 128, 3), 20, np.uint8), []
    for cell, kind in zip(rng.permutation(12), [*COLORS] * 3, strict=False):
        across, down = 32 * np.array(divmod(cell, 3)) + rng.uniform(11, 21, 2)
        image[np.hypot(x - across, y - down) < width / 2] = COLORS[kind]
        labels += [{"x": across, "y": down, "kind": kind}] * (kind != "clutter")
    return image, labels


def grey(image):
    return torch.tensor(image).float().mean(2).expand(1, 3, -1, -1) / 255


def voting():
    """The shipped run's weights, in the encoder of a taught run of format 2."""
    guide = probvc.load("rich-nuclei").guide
    model, weights = guide.model, guide.encoder.state_dict()
    model.config, guide.encoder = replace(model.config, voting=True, ascent=0), VotingEncoder(model.config).eval()
    weights["cell.bias"][0] += 1 + model.levels[0].prior(model.scene_prior().mean[None]).pres_logit.mean().item() / 2
    guide.encoder.load_state_dict(weights)
    return guide


def labelled(folder, images=2):
    folder.mkdir()
    rows = ["image,x,y,class"]
    for number in range(images):
        image, labels = tray(np.random.default_rng(number))
        Image.fromarray(image).save(folder / f"{number}.png")
        rows += [f"{number}.png,{each['x']},{each['y']},{each['kind']}" for each in labels]
    (path := folder.with_suffix(".csv")).write_text("\n".join(rows), "utf-8")
    return folder, "--labels", path


def test_points_teach_a_run_to_drop_clutter_and_to_name_the_rest(cli, tmp_path):
    status, _, said = cli(
        "teach", "rich-nuclei", *labelled(tmp_path / "trays"), "--out", tmp_path / "run", "--steps", 60
    )
    assert status == 0, said
    image, labels = tray(np.random.default_rng(9))
    x, taught = torch.tensor(image).permute(2, 0, 1)[None] / 255, probvc.load(tmp_path / "run").guide
    assert len(parse(probvc.load("rich-nuclei").guide, x)[0]["objects"]) >= 9
    (scene,) = parse(taught, x)
    for kind in "=red", "bleu pâle":
        found, true = ([each for each in side if each["kind"] == kind] for side in (scene["objects"], labels))
        assert score_centres([found], [true], radius=4).f1 == 1
    assert len(scene["objects"]) == 6 and scene["count"]["low"] <= 6 <= scene["count"]["high"]
    assert taught.lesson.images == ("0.png", "1.png")
    assert parse(taught, 0 * x)[0]["objects"] == []


def test_one_image_of_boxes_sets_the_scale_and_a_taught_run_is_not_trained_or_taught_again(cli, tmp_path, caplog):
    folder, _, points = labelled(tmp_path / "trays", 1)
    (boxes := tmp_path / "boxes.csv").write_text("image,xmin,ymin,xmax,ymax\n0.png,4,4,68,68\nlost.png,1,1,9,9")
    out = tmp_path / "run"
    status, _, message = cli("teach", TINY, folder, "--labels", boxes, "--out", out, "--steps", 4)
    assert status == 0 and (message + caplog.text).count("lost.png") == 1
    run = probvc.load(out)
    assert (
        run.config.model.object_size == 0.75 * 64 and run.config.model.figure and run.guide.lesson.images == ("0.png",)
    )
    assert cli("parse", out, folder, "--out", tmp_path / "parsed")[0] == 0
    for start, target, more, cause in [
        (out, tmp_path / "other", [], "taught already"),
        (TINY, out, [], "already holds a run"),
        (TINY, TINY, ["--overwrite"], "itself"),
        ("rich-shapes2d", tmp_path / "other", [], "needs a tiled model"),
        (TINY, tmp_path / "other", ["--ignore", *COLORS], "no object to count"),
    ]:
        status, _, message = cli("teach", start, folder, "--labels", points, "--out", target, *more)
        assert status == 2 and cause in message and not (tmp_path / "other").exists()
    with pytest.raises(InputError, match="taught with labels"):
        train(run.config, out, resume=True)
    with pytest.raises(InputError, match="taught with labels"):
        train(replace(run.config, init=str(out)), tmp_path / "other")


def test_kinds_are_added_to_a_run_stored_with_it_and_checked(tmp_path):
    shipped = probvc.load("rich-nuclei")
    probvc.save(shipped.model, shipped.guide, run := tmp_path / "run", data=labelled(tmp_path / "trays", 6)[0])
    x = torch.tensor(tray(np.random.default_rng(9))[0]).permute(2, 0, 1)[None] / 255
    objects = parse(probvc.load(run).guide, x)[0]["objects"]
    hues = [np.argmax(each["parts"][0]["color"]) for each in objects]
    assert (
        len({(each["kind"], hue) for each, hue in zip(objects, hues, strict=True)})
        == len({o["kind"] for o in objects})
        >= 3
    )
    content = json.loads((run / "config.json").read_text())
    content["kinds"]["weights"][0].pop()
    (run / "config.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match="config.json.*wrong lengths"):
        probvc.load(run)


def test_kinds_are_the_same_under_any_stain_and_the_commonest_comes_first():
    rng, means = np.random.default_rng(0), np.zeros((3, FEATURES))
    means[1, 0], means[2, 3] = -1, 1
    true = rng.choice(3, (40, 30), p=[0.8, 0.14, 0.06])
    tables = means[true] + rng.normal(0, 0.1, (40, 30, FEATURES)) + rng.normal(0, 2, (40, 1, FEATURES))
    found = kinds.cluster(list(tables[:30]), 8)
    numbers = np.ravel([found.of(table) for table in tables[30:]])
    assert adjusted_rand_score(true[30:].ravel(), numbers) > 0.95 and np.mean(numbers == true[30:].ravel()) > 0.98
    assert kinds.cluster([tables[0, :0], tables[0, :1]], 8) is None


def test_intervals_from_five_images_hold_a_biased_and_overdispersed_count():
    rng, held = np.random.default_rng(0), []

    def trial():
        true = int(rng.integers(10, 60))
        found = rng.binomial(true, rng.beta(24, 6))  # each image has its own recall, of about 0.8
        return Trial(found, true, found, true - found)

    for _ in range(100):
        lesson, new = calibrate([trial() for _ in range(5)], []), [trial() for _ in range(10)]
        counts = [count([{"probability": 1}] * each.found, lesson) for each in new]
        held += [ours["low"] <= each.true <= ours["high"] for ours, each in zip(counts, new, strict=True)]
    assert 0.75 < np.mean(held) < 0.95


def test_what_is_found_in_an_ignored_region_is_counted_but_is_no_mistake():
    found = [{"x": x, "y": 10, "probability": 1.0} for x in (10, 30, 50, 70, 200)]
    labels = [{"x": x, "y": 11, "crowd": False} for x in (10, 30, 110)]
    region, window = {"x": 50, "y": 10, "box": [40, 0, 20, 20], "crowd": True}, np.array([0, 0, 150, 20])
    assert Trial.of(found, labels, window, 10) == (4, 3, 2, 3)
    assert Trial.of(found, [*labels, region], window, 10) == (4, 3, 2, 2)
    assert count([{"probability": 1}] * 200, calibrate([Trial(200, 100, 100, 0)] * 5, []))["mean"] < 102


def test_boxes_are_made_as_wide_as_their_labels_whatever_strays():
    found = [{"box": [30 * at + 2, 2, 16, 16]} for at in range(10)]
    labels = [{"box": [30 * at, 0, 20, 20]} for at in range(9)] + [{"box": [0, 50, 90, 90]}, {"x": 3, "y": 3}]
    assert looseness([(found, labels), ([], labels), (found, [])]) == pytest.approx(0.9 * np.log(20 / 16))
    assert looseness([(found, labels[-1:])]) == 0


def test_the_gain_follows_a_bias_of_all_images_but_not_that_of_one():
    def gain(trues):
        return calibrate([Trial(40, true, 40, true - 40) for true in trues], []).gain

    assert gain([52] * 5) == pytest.approx(1.3, abs=0.02) and 1 < gain([40, 40, 40, 40, 100]) < 1.05


def test_an_interval_has_the_whole_numbers_within_its_spread_and_is_never_empty():
    def ends(dispersion, gain=1.0):
        found = count([{"probability": 1}] * 15, Lesson(gain=gain, dispersion=dispersion, seen=1e9, freedom=1e6))
        return found["low"], found["high"]

    assert ends(1) == (9, 21)  # 15 ± 1.645 · 4
    assert ends(1e-6, gain=1.02) == (15, 15) and ends(100)[0] == 0


@pytest.mark.parametrize("say", [0, 0.45])
def test_all_views_of_a_taught_run_agree_on_clear_objects(say):
    guide, (image, labels) = voting(), tray(np.random.default_rng(0), width=12)
    guide.lesson, guide.encoder.before = Lesson(untaught_say=say), copy.deepcopy(guide.encoder) if say else None
    (scene,) = parse(guide, grey(image))
    assert len(scene["objects"]) == 9 and min(each["probability"] for each in scene["objects"]) > 0.9
    assert score_centres([scene["objects"]], [labels], radius=1.5).recall == 1


def test_the_untaught_detector_has_its_say_and_no_more():
    guide, x = voting(), grey(tray(np.random.default_rng(0))[0])
    guide.lesson, guide.encoder.before = Lesson(untaught_say=0.3), copy.deepcopy(guide.encoder)
    with torch.no_grad():
        guide.encoder.cell.bias[0] = -1e3  # the taught detector rejects everything
        chances = trace_modes(lambda: guide.forward(x)).nodes["part_pres"]["fn"].probs.flatten()
    assert chances.topk(9).values.tolist() == pytest.approx([0.3] * 9, abs=0.02)


def test_a_taught_run_of_format_2_opens_with_its_untaught_detector_and_an_older_lesson_has_none(tmp_path):
    shutil.copytree(TINY, out := tmp_path / "run")
    weights, before = torch.load(TINY / "weights.pt"), probvc.load(TINY).guide.encoder.state_dict()
    (prefix,) = {key.split(".")[0] for key in weights} - {"model"}
    torch.save(weights | {f"{prefix}.untaught.{key}": 2 * value for key, value in before.items()}, out / "weights.pt")
    assert probvc.load(out).guide.encoder.before.cell.weight.equal(2 * before["cell.weight"])

    shutil.copytree(TINY, older := tmp_path / "older")
    lesson = {key: value for key, value in asdict(Lesson(shift=0.5)).items() if key != "untaught_say"}
    (older / "config.json").write_text(json.dumps(json.loads((TINY / "config.json").read_text()) | {"lesson": lesson}))
    guide = probvc.load(older).guide
    assert guide.lesson == Lesson(shift=0.5, untaught_say=0) and guide.encoder.before is None


@pytest.mark.parametrize("drop_slivers", [False, True])
def test_a_lesson_says_whether_slivers_count(drop_slivers):
    contrast, pose = torch.zeros(3, 8, 8), torch.tensor([[-0.45, 0, 0, 0, 0]])
    contrast[..., :1] = 1
    logit, _ = merge(torch.tensor([[5.0]]), pose[None], contrast[None], drop_slivers=drop_slivers)
    assert (logit < 0).item() == drop_slivers
