"""Trees among clutter: things that have parts, and things that are parts."""

import json

import numpy as np
import pytest
import skimage.data
import skimage.measure
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pyro import poutine
from wells import table

import probvc
from probvc.config import RICHConfig
from probvc.guides import RICHGuide
from probvc.inference import Edit, generate, generate_objects, masks, mcmc, parse
from probvc.inference.rich.tiled import mosaic
from probvc.models import RICHModel
from probvc.nn.rich.frames import compose
from probvc.nn.rich.silhouettes import RADIANS, Silhouettes
from probvc.nn.rich.slots import Slots

Y, X = np.mgrid[:128, :192] + 0.5


def ground(rng):
    top, left = rng.integers(0, 300, 2)
    return (60 + skimage.data.brick()[top : top + 128, left : left + 192, None] // 4).repeat(3, 2)


def eggs(seed):
    """Six pale discs, of which the first five have a yolk; and the labels of both."""
    rng = np.random.default_rng(seed)
    image, whole, yolks = ground(rng), np.zeros(X.shape, int), np.zeros(X.shape, int)
    for number, cell in enumerate(rng.permutation(12)[:6], start=1):
        x, y = np.array([48, 42]) * divmod(cell, 3) + rng.uniform(19, 25, 2)
        image[inside := np.hypot(X - x, Y - y) < 13], whole[inside] = (240, 235, 220), number
        if number < 6:
            (across, down), radius = rng.uniform(-2, 2, 2), rng.uniform(6, 8)
            image[inside := np.hypot(X - x - across, Y - y - down) < radius], yolks[inside] = (200, 90, 10), number
    return image, whole, yolks


def rosettes(seed):
    """Two rings of five and of six discs; and the labels of the rings and of the discs."""
    rng = np.random.default_rng(seed)
    image, whole, discs = ground(rng), np.zeros(X.shape, int), np.zeros(X.shape, int)
    for number, count in (1, 5), (2, 6):
        x, y = 96 * number - 48 + rng.uniform(-4, 4), rng.uniform(45, 83)
        for angle in rng.uniform(0, 7) + 2 * np.pi * np.arange(count) / count:
            inside = np.hypot(X - x - 19 * np.cos(angle), Y - y - 19 * np.sin(angle)) < 8.5
            image[inside], whole[inside], discs[inside] = (60, 220, 70), number, discs.max() + 1
    return image, whole, discs


def tensor(image):
    return torch.tensor(image).permute(2, 0, 1)[None] / 255


def matches(found, true):
    """For each true label, the found one that has an IoU over one half with it, or 0."""
    overlaps = [
        [((found == a) & (true == b)).sum() / ((found == a) | (true == b)).sum() for a in range(1, found.max() + 1)]
        for b in range(1, true.max() + 1)
    ]
    return [1 + int(np.argmax(row)) if max(row, default=0) > 0.5 else 0 for row in overlaps]


@pytest.mark.figures
@pytest.mark.parametrize(("draw", "things", "counts"), [(eggs, "objects", [0, *[1] * 5]), (rosettes, "parts", [5, 6])])
def test_two_levels_are_learned_from_three_examples_and_every_verb_has_them(
    cli, tmp_path, monkeypatch, draw, things, counts
):
    (photos := tmp_path / "photos").mkdir()
    for seed in range(6):
        Image.fromarray(draw(seed)[0]).save(photos / f"{seed}.png")
    boxes = [each.bbox for each in skimage.measure.regionprops(draw(0)[1 + (things == "parts")])][:3]
    rows = [f"0.png,{left},{top},{right},{bottom}" for top, left, bottom, right in boxes]
    (examples := tmp_path / "examples.csv").write_text("\n".join(["image,xmin,ymin,xmax,ymax", *rows]))
    monkeypatch.setattr("probvc.training.rich.figures.adaptation._STEPS", 6)
    flags = "--data", photos, "--examples", examples, "--model.depth", 2, "--steps", 60, "--batch-size", 4
    assert cli("train", "rich", *flags, "--out", out := tmp_path / "run")[0] == 0
    run, (image, wholes, parts) = probvc.load(out), draw(20)
    assert run.model.config.things == things

    (scene,), (of_objects, of_parts) = parse(run, x := tensor(image)), (each[0].numpy() for each in masks(run, x))
    assert sorted(len(each["parts"]) for each in scene["objects"]) == counts
    assert sorted(matches(of_objects, wholes)) == list(range(1, 1 + len(counts)))
    assert sorted(matches(of_parts, parts)) == list(range(1, 1 + sum(counts)))
    listed = [(number, part) for number, each in enumerate(scene["objects"], start=1) for part in each["parts"]]
    for label, (number, part) in enumerate(listed, start=1):
        assert (of_objects[at := (int(part["y"]), int(part["x"]))], of_parts[at]) == (number, label)

    edit, full = Edit.of(run, x[0]), next(at for at, each in enumerate(scene["objects"]) if each["parts"])
    part = scene["objects"][full]["parts"][0]
    changed = (edit.delete(full, 0).image() - edit.image()).abs().sum(0) > 0.1
    assert changed[int(part["y"]), int(part["x"])] and changed.sum() < 400
    moved = edit.move(full, by=(3, 2))
    before, after = (each.scene().nodes["part"] for each in (edit, moved))
    shift = after.frame[moved._at(full, 0)][:2] - before.frame[edit._at(full, 0)][:2]
    torch.testing.assert_close(shift / edit._zoom, torch.tensor([3.0, 2.0]), atol=0.01, rtol=0)
    assert not edit.transplant(full, donor=edit, donor_object=(full + 1) % 2).image().equal(edit.image())
    assert generate(run, 2).shape == (2, 3, 128, 192) and generate_objects(run, 3).nodes["object"].pres.sum() == 3
    draws = mcmc(run, x, samples=2, chains=2, warmup=2)
    assert sum(len(each["parts"]) for each in draws.parse(1)[0]["objects"]) == draws.counts["part"][1, 0] > 0

    assert (
        cli("parse", out, one := photos / "1.png", "--csv", "--masks", "--coco", "--out", tmp_path / "parsed")[0] == 0
    )
    assert sorted(int(row["part_count"]) for row in table(tmp_path / "parsed" / "objects.csv")) == counts
    assert "parent" not in json.dumps(scene)
    for verb, *more in [
        ("score", one, "--out", tmp_path / "scored"),
        ("report", "--data", one, "--out", tmp_path / "report.html"),
        ("evaluate", "--data", one, "--samples", 2),
    ]:
        assert cli(verb, out, *more)[0] == 0, verb

    monkeypatch.setattr(mosaic, "_WHOLE", 1), monkeypatch.setattr(mosaic, "_LONG", 20)
    wide = torch.cat([x, x.flip(3)] * 2, 3)
    monkeypatch.setattr(mosaic, "strips", lambda pixels, size: [slice(0, len(pixels))])
    assert len(mosaic.tiles_of(np.zeros((128, 768, 3)), run.model.config, long=True)) > 1
    (scene,), of_parts = parse(run, wide), masks(run, wide).parts[0].numpy()
    assert sorted(len(each["parts"]) for each in scene["objects"]) == sorted(4 * counts)
    listed = [part for each in scene["objects"] for part in each["parts"]]
    assert [of_parts[int(each["y"]), int(each["x"])] for each in listed] == list(range(1, 1 + len(listed)))


@pytest.mark.parametrize("things", ["objects", "parts"])
def test_the_guide_has_the_models_sites_and_the_elbo_reaches_both_levels(things):
    guide = RICHGuide(model := RICHModel(RICHConfig(things=things, turning=True)))
    x = tensor(eggs(0)[0])[..., :64, :96]
    guided = poutine.trace(guide).get_trace(x)
    scored = poutine.trace(poutine.replay(model, guided)).get_trace(x)
    assert set(guided.stochastic_nodes) == set(scored.stochastic_nodes) > {"object_pres", "object_what", "part_pose"}
    (guided.log_prob_sum() - scored.log_prob_sum()).backward()
    for module in *model.levels, model.patches, guide.encoder:
        slopes = [each.grad for each in module.parameters() if each.grad is not None]
        assert any(each.any() for each in slopes) and all(each.isfinite().all() for each in slopes)


def test_a_family_with_more_things_than_slots_loses_none():
    guide = RICHGuide(RICHModel(RICHConfig(things="parts", part_size=0.3, most_parts=4, ascent=0))).eval()
    image, _, discs = rosettes(0)
    scenes = parse(guide, tensor(image * (discs > 0)[..., None]))
    assert sorted(len(each["parts"]) for each in scenes[0]["objects"]) == [1, 2, 4, 4]


@given(st.integers(0, 99))
def test_a_slots_pose_puts_its_part_where_it_was_seen(seed):
    slots, (parent, placement) = Slots(3, 0.5, 1), torch.rand(2, 5, generator=torch.Generator().manual_seed(seed))
    parent = torch.cat([parent[:3], torch.zeros(1)])
    torch.testing.assert_close(compose(parent, slots.frame(slots.pose(placement / 2, parent)))[:3], placement[:3] / 2)


def test_an_outline_turns_with_its_latent():
    memory, what = Silhouettes(1, 8, turns=True), torch.zeros(2, 11)
    memory.decoder[-1].weight.data.zero_(), memory.templates.data.normal_(std=5)
    what[1, 4] = torch.pi / 2 / RADIANS
    upright, turned = memory(torch.ones(2, 1), what)
    torch.testing.assert_close(turned, upright.rot90(-1, (1, 2)), atol=1e-3, rtol=0)
