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
from probvc.training.rich.learned.teaching.calibration import Trial, calibrate, mistakes
from probvc.training.rich.learned.teaching.detector import cells_of
from probvc.training.rich.learned.teaching.examples import Example, draw
from sklearn.metrics import adjusted_rand_score

import probvc
from probvc.errors import InputError
from probvc.guides.rich.kinds import FEATURES
from probvc.guides.rich.lesson import Lesson
from probvc.inference import parse
from probvc.inference.rich.counts import count
from probvc.metrics import score_centres
from probvc.runs.retired.voting import VotingEncoder
from probvc.runs.retired.voting.merging import merge
from probvc.training import train
from probvc.training.rich.learned import kinds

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
    """The shipped run, as `teach` starts it."""
    guide = probvc.load("rich-nuclei").guide
    guide.model.config = replace(guide.model.config, voting=True, ascent=0)
    guide.encoder = VotingEncoder.of(guide.encoder, guide.model)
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
    assert cli("teach", "rich-nuclei", *labelled(tmp_path / "trays"), "--out", tmp_path / "run", "--steps", 80)[0] == 0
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
    assert run.config.model.object_size == 64 and run.guide.lesson.images == ("0.png",)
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


def test_a_run_that_finds_the_labelled_objects_keeps_its_scale(cli, tmp_path):
    (folder := tmp_path / "small").mkdir()
    image, rows = np.full((96, 128), 20, np.uint8), ["image,xmin,ymin,xmax,ymax"]
    for across, down in (20, 20), (60, 30), (100, 24), (30, 70), (84, 72):
        image[np.hypot(*np.mgrid[-down : 96 - down, -across : 128 - across] + 0.5) < 5] = 200
        rows.append(f"0.png,{across - 5},{down - 5},{across + 5},{down + 5}")
    Image.fromarray(image).save(folder / "0.png")
    (boxes := tmp_path / "boxes.csv").write_text("\n".join(rows))
    assert cli("teach", "rich-nuclei", folder, "--labels", boxes, "--out", tmp_path / "run", "--steps", 4)[0] == 0
    assert probvc.load(tmp_path / "run").config.model.object_size == 17.6  # over 1.6 times the labels' 10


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


def test_every_crop_keeps_its_labels_on_its_objects():
    contrast, centres = torch.zeros(3, 50, 120), torch.tensor([[20.0, 12], [70, 36], [104, 20]])
    for x, y in centres.long():
        contrast[:, y - 4 : y + 4, x - 6 : x + 6] = 2
    example = Example(contrast, 0 * contrast[:1], centres, torch.tensor([[7.0, 5]] * 3))
    checked = 0
    for crop in draw([example, *example.halves()], 60):
        x, y = crop.centre[~crop.is_ignored(crop.centre)].long().clamp(0, 63).T
        assert (crop.contrast[0, y, x] > 0.4).all()
        checked += len(x)
    assert checked > 60


def test_intervals_from_five_images_hold_a_biased_and_overdispersed_count():
    rng, held = np.random.default_rng(0), []

    def trial():
        true = int(rng.integers(10, 60))
        found = rng.binomial(true, rng.beta(24, 6))  # each image has its own recall, of about 0.8
        return Trial(np.full(found, 9.0), np.ones(found, bool), true)

    for _ in range(100):
        lesson, new = calibrate([trial() for _ in range(5)], []), [trial() for _ in range(10)]
        counts = [count([{"probability": 1}] * len(each.hit), lesson) for each in new]
        held += [ours["low"] <= each.true <= ours["high"] for ours, each in zip(counts, new, strict=True)]
    assert 0.75 < np.mean(held) < 0.95


def test_a_threshold_that_is_not_lenient_may_rise_but_not_fall():
    timid, rash = (Trial(np.full(50, odds), np.full(50, odds < 0), 50) for odds in (-1.0, 1.0))
    assert calibrate([timid] * 2, []).shift > 0 == calibrate([timid] * 2, [], lenient=False).shift
    assert calibrate([rash] * 2, []).shift == calibrate([rash] * 2, [], lenient=False).shift < 0


def test_the_gain_allows_for_what_is_found_in_ignored_regions():
    trial = Trial(np.full(100, 20.0), np.ones(100, bool), 100, unscored=np.full(100, 20.0))
    assert count([{"probability": 1}] * 200, calibrate([trial] * 5, []))["mean"] == pytest.approx(100, rel=0.02)


def test_an_object_that_is_labelled_in_an_ignored_region_belongs_to_both_counts():
    image, labels = tray(np.random.default_rng(0))
    region = {"x": 32, "y": 48, "box": [0, 0, 64, 96], "crowd": True}
    guide, x = probvc.load("rich-nuclei").guide, torch.tensor(image).permute(2, 0, 1)[None] / 255
    marked = [each | {"crowd": False} for each in labels]
    plain, ignoring = (Trial.of(guide, Example.of(guide, x, each)) for each in (marked, [*marked, region]))
    assert ignoring.excused == sum(each["x"] < 64 for each in labels) > 0
    assert ignoring.true + ignoring.excused == plain.true == 6
    assert sorted([*ignoring.logit, *ignoring.unscored]) == sorted(plain.logit)


def test_the_gain_follows_a_bias_of_all_images_but_not_that_of_one():
    def gain(trues):
        return calibrate([Trial(np.full(40, 20.0), np.ones(40, bool), true) for true in trues], []).gain

    assert gain([52] * 5) == pytest.approx(1.3, abs=0.02) and 1 < gain([40, 40, 40, 40, 100]) < 1.05


def test_an_interval_has_the_whole_numbers_within_its_spread_and_is_never_empty():
    def ends(dispersion, gain=1.0):
        found = count([{"probability": 1}] * 15, Lesson(gain=gain, dispersion=dispersion, seen=1e9, freedom=1e6))
        return found["low"], found["high"]

    assert ends(1) == (9, 21)  # 15 ± 1.645 · 4
    assert ends(1e-6, gain=1.02) == (15, 15) and ends(100)[0] == 0


def test_mistakes_count_what_was_missed_and_what_was_not_labelled():
    assert mistakes([Trial(np.full(5, 20.0), np.arange(5) < 3, 7)]) == pytest.approx(2 + 4, abs=0.01)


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
        chances = cells_of(guide, guide.read(x).contrast).logit.sigmoid().flatten()
    assert chances.topk(9).values.tolist() == pytest.approx([0.3] * 9, abs=0.02)


def test_a_run_is_stored_with_its_untaught_detector_and_an_older_lesson_has_none(cli, tmp_path):
    assert cli("teach", TINY, *labelled(tmp_path / "trays"), "--out", out := tmp_path / "run", "--steps", 4)[0] == 0
    taught, before = probvc.load(out).guide, probvc.load(TINY).guide.encoder.state_dict()
    assert taught.lesson.untaught_say > 0 and not taught.encoder.cell.weight.equal(before["cell.weight"])
    torch.testing.assert_close(taught.encoder.before.state_dict(), before, rtol=0, atol=0)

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


def test_an_excerpt_of_a_large_image_holds_labels_and_a_small_image_stays_whole():
    blank, centres = torch.zeros(3, 96, 2000), torch.tensor([[20.0, 40], [1900, 40], [1950, 50]])
    part = Example(blank, blank[:1], centres, 0 * centres + 9).excerpt()
    assert part.contrast.shape == (3, 96, 400) and part.centre.tolist() == [[300, 40], [350, 50]]
    assert part.excerpt().centre.equal(part.centre) and part.excerpt().ignored.equal(part.ignored)
