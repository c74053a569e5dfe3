"""Things among clutter: the tokenizer, the model that observes its figure, and training from examples."""

import logging

import numpy as np
import pytest
import skimage.data
import skimage.measure
import torch
from conftest import STORED
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pyro import poutine

import probvc
from probvc import hub
from probvc.config import RICHConfig
from probvc.data.readers.held import Held
from probvc.data.synthetic import clutter
from probvc.errors import InputError
from probvc.inference import masks, parse
from probvc.metrics import score_centres
from probvc.models import RICHModel
from probvc.nn.rich.figures import Figure, FigureNet
from probvc.nn.rich.tiles import DISC, Tiles
from probvc.training.rich.figures import likeness
from probvc.training.rich.figures.ground import among_clutter
from probvc.training.rich.figures.proposals import iou, proposals
from probvc.training.rich.figures.regions import trimmed
from probvc.training.rich.figures.scale import object_size
from probvc.training.rich.figures.tuning import VariedCrops, figure_loss
from probvc.training.rich.figures.views import marked_views

RED, GREEN = (220, 50, 50), (60, 200, 70)
ENCODER = likeness.encoder


def on_gravel(seed, radii=(8, 12)):
    """Red and green discs on a photograph of gravel, and the label image of the red ones."""
    rng, (y, x) = np.random.default_rng(seed), np.mgrid[:128, :160] + 0.5
    top, left = rng.integers(0, 300, 2)
    image, labels = skimage.data.gravel()[top : top + 128, left : left + 160, None].repeat(3, 2), np.zeros(x.shape, int)
    for number, cell in enumerate(rng.permutation(12)[:8]):
        across, down = 40 * np.array(divmod(cell, 3)) + rng.uniform(15, 25, 2)
        image[disc := np.hypot(x - across, y - down) < rng.uniform(*radii)] = GREEN if number % 2 else RED
        labels[disc] = 0 if number % 2 else 1 + number // 2
    return image, labels


def in_a_dish():
    y, x = np.mgrid[:400, :400] - 200
    image = np.where(np.hypot(x, y)[..., None] < 185, [200, 190, 170], [90, 100, 120]).astype(np.uint8)
    for across, down in np.ndindex(4, 4):
        image[np.hypot(x + 90 - 60 * across, y + 90 - 60 * down) < 7] = 170, 150, 120
    return image


def held(images):
    return Held(list(images), None)


def tensor(image):
    return torch.tensor(image).permute(2, 0, 1)[None] / 255


def true_figure(labels):
    """By scikit-image's boxes."""
    planes, (y, x) = np.zeros((5, *labels.shape), np.float32), np.indices(labels.shape) + 0.5
    for region in skimage.measure.regionprops(labels):
        (top, left, bottom, right), inside = region.bbox, labels == region.label
        place = (2 * x - left - right) / (right - left), (2 * y - top - bottom) / (bottom - top)
        planes[1:3, inside] = np.array(place)[:, inside]
        planes[3:, inside] = np.log([[(right - left) / 2], [(bottom - top) / 2]])
    planes[0] = np.where(labels > 0, 20, -20)
    return Figure(*torch.from_numpy(planes)[None].split([1, 2, 2], 1))


def touching_boxes(seed):
    labels, (width, height) = np.zeros((32, 48), int), np.random.default_rng(seed).integers(6, 18, 2)
    labels[4 : 4 + height, 3 : 3 + width], labels[8:30, 3 + width : 44] = 1, 2
    return labels


@given(st.integers(0, 99))
def test_a_true_figure_has_no_loss_and_gives_back_its_things(seed):
    figure = true_figure(labels := touching_boxes(seed))
    fine = torch.from_numpy(np.kron(labels, np.ones((2, 2), int)))[None]
    assert figure_loss(figure, fine) < 1e-5 < 0.05 < figure_loss(figure, fine.clamp(max=1))
    found = proposals(figure)
    assert len(set(zip(found.labels.flat, labels.flat, strict=True))) == 3 == len(np.unique(found.labels))
    assert found.sureness == pytest.approx([1, 1], abs=0.01)


def test_the_joint_prefers_two_that_touch_to_their_union_and_one_to_its_halves():
    model, tiles = RICHModel(RICHConfig(figure=True)), Tiles((32, 48))
    y, x = np.mgrid[:32, :48] + 0.5
    pair = (np.hypot(x - 16, y - 16) < 8) + 2 * (np.hypot(x - 32, y - 16) < 8)
    whole = (np.hypot((x - 24) / 2, y - 16) < 8).astype(int)

    def joint(labels, boxes):
        pres, pose, cells = torch.zeros(1, 24), torch.zeros(1, 24, 5), torch.tensor([6 + x // 8 for x, _ in boxes])
        centre, half = torch.tensor([[(x, 16.0), (w / DISC, 8 / DISC)] for x, w in boxes]).unbind(1)
        pres[0, cells], pose[0, cells, :4] = 1, tiles.poses(centre, half, cells)
        values = {"part_pres": pres, "part_pose": pose, "part_what": torch.zeros(1, 24, 11)}
        torch.manual_seed(0)
        with model.given(model.canvas.sample_background(model, (32, 48))):
            program = poutine.trace(poutine.condition(model.forward, values))
            return program.get_trace(true_figure(labels).planes()).log_prob_sum()

    two, one = [(16, 8), (32, 8)], [(24, 16)]
    assert joint(pair, two) > joint(pair, one) + 50 and joint(whole, one) > joint(whole, two) + 50


def test_the_shipped_tokenizer_finds_the_things_of_drawn_scenes_that_it_never_saw():
    net, hits, total = FigureNet.shipped(), 0, 0
    for seed in range(10**6, 10**6 + 12):
        image, labels = clutter.scene(np.random.default_rng(seed))
        true = np.reshape([each.bbox for each in skimage.measure.regionprops(labels)], (-1, 4))[:, [1, 0, 3, 2]] / 2
        found = proposals(net.read(tensor(image)))
        boxes = found.boxes[found.sureness > 0.3]
        hits, total = hits + (iou(true[:, None], boxes) > 0.5).any(1).sum(), total + len(true) + len(boxes)
    assert 2 * hits / total > 0.5


def test_widening_keeps_the_centres_that_pixels_name():
    net, x = FigureNet.shipped().double(), tensor(on_gravel(0)[0]).double()
    before = net.read(x)
    net.widen(0.2)
    after = net.read(x)
    torch.testing.assert_close(after.log_half, before.log_half + 0.2)
    torch.testing.assert_close(after.place * after.log_half.exp(), before.place * before.log_half.exp())


def test_crops_keep_their_labels_on_their_things():
    image, labels = on_gravel(0)
    x, own = VariedCrops([tensor(image)], [labels[::2, ::2].astype(np.int32)], [1.0])(24, 96)
    is_red = x[:, 0] > x[:, 1] + 0.2
    assert (
        is_red[:18][own[:18] > 0].float().mean() > 0.85 > is_red[18:][own[18:] > 0].float().mean()
    )  # the last are partly hidden
    assert is_red[own == 0].float().mean() < 0.02


def test_a_label_is_marked_by_its_own_outline_where_a_view_cuts_it(tmp_path):
    labels = np.zeros((40, 400), np.uint8)
    labels[4:36, 100:240], labels[12:36, 110:230] = 1, 0
    Image.fromarray(200 * labels).save(tmp_path / "a.png")
    (tmp_path / "masks").mkdir()
    Image.fromarray(labels).save(tmp_path / "masks" / "a.png")
    images = probvc.data.load(tmp_path / "a.png", size=None)
    objects = probvc.data.read_labels(tmp_path / "masks", images).objects[0]
    for view in marked_views(FigureNet.shipped(), images.pixels(0), objects, 17, whole=True):
        assert (view.marked == labels[:, view.corner[0] :][:, :168]).all()


def test_a_halo_is_trimmed_and_a_thin_thing_is_not():
    distance = np.hypot(*np.mgrid[-20:20, -20:20])
    colors, labels = np.stack([distance < 8] * 3).astype(float), (distance < 9.5).astype(np.int32)
    labels[1, 5:30] = 2
    assert (trimmed(labels, colors) == np.where(labels == 2, 2, distance < 8)).all()


def test_gravel_and_a_dish_are_clutter_and_fool_no_size_and_plain_ground_is_not():
    config, plain = RICHConfig(tiles=True), [np.uint8(20 + 200 * (on_gravel(seed)[1] > 0)) for seed in range(3)]
    assert not among_clutter(held(each[..., None].repeat(3, 2) for each in plain), config)
    assert not among_clutter(probvc.data.load("tetris"), config)  # though the tokenizer does not know such things
    for images, width in (held(on_gravel(seed)[0] for seed in range(3)), 20), (held([in_a_dish()]), 14):
        assert among_clutter(images, config)
        assert object_size(FigureNet.shipped(), images, [], np.random.default_rng(0)) == pytest.approx(
            0.75 * width, rel=0.3
        )


@pytest.mark.parametrize(("apart", "second", "wanted"), [(True, 0.1, True), (False, 0.1, False), (True, -0.6, False)])
def test_a_look_that_is_partly_alike_and_never_beside_the_examples_is_of_their_kind(apart, second, wanted):
    rng, is_second = np.random.default_rng(0), np.arange(400) >= 200
    centres = np.zeros((2, 12))
    centres[0, 0], centres[1, :2] = 6, (6 * second, 6)
    things, views = centres[is_second * 1] + 0.1 * rng.normal(size=(400, 12)), np.arange(400) % 10
    views = views + 10 * (is_second if apart else np.arange(400) // 10 % 2)
    population = likeness.Population(
        things, rng.uniform(0.7, 0.8, 400), rng.normal(size=(400, 12)), views, np.arange(20)
    )
    alike = population.likeness(population.looks(things[:3])) > likeness.LIKE
    assert alike[~is_second].all() and (alike[is_second] == wanted).all()


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for seed in range(6):
        Image.fromarray(on_gravel(seed)[0]).save(folder / f"{seed}.png")
    boxes = [each.bbox for each in skimage.measure.regionprops(on_gravel(0)[1])][:3]
    rows = [f"0.png,{left},{top},{right},{bottom}" for top, left, bottom, right in boxes]
    (table := tmp_path / "examples.csv").write_text("\n".join(["image,xmin,ymin,xmax,ymax", *rows]))
    return "train", "rich", "--data", folder, "--examples", table, "--out", tmp_path / "run"


@pytest.mark.figures
def test_three_examples_choose_the_kind_and_every_verb_takes_the_run(cli, photos, tmp_path, caplog):
    assert cli(*photos, "--steps", 60)[0] == 0 and "WARNING" not in caplog.text
    run = probvc.load(out := tmp_path / "run")
    assert (out / "figures" / "things.png").exists()
    for image, labels in on_gravel(20), on_gravel(21, radii=(5, 15)):
        (scene,), drawn = parse(run, tensor(image)), masks(run, tensor(image)).objects[0].numpy()
        true = [{"x": each.centroid[1], "y": each.centroid[0]} for each in skimage.measure.regionprops(labels)]
        assert score_centres([scene["objects"]], [true], radius=3).f1 == 1
        assert ((drawn > 0) & (labels > 0)).sum() > 0.75 * ((drawn > 0) | (labels > 0)).sum()
        assert [drawn[int(each["y"]), int(each["x"])] for each in scene["objects"]] == [1, 2, 3, 4]

    hidden = torch.from_numpy(labels != 1)
    assert len(parse(run, tensor(image), pixel_mask=hidden)[0]["objects"]) == 3
    band = torch.arange(160).expand(128, -1) % 40 != 20
    first, second = (masks(run, tensor(image).where(band, shade), pixel_mask=band).objects for shade in (0.0, 1.0))
    assert first.any() and first.equal(second)  # whatever the hidden pixels hold
    one = photos[3] / "1.png"
    for verb, *more in [
        ("parse", one, "--csv", "--masks", "--coco", "--out", tmp_path / "parsed"),
        ("parse", one, "--refine", "--out", tmp_path / "refined"),
        ("score", one, "--out", tmp_path / "scored"),
        ("sample", "--out", tmp_path / "samples.png"),
        ("report", "--data", one, "--out", tmp_path / "report.html"),
        ("evaluate", "--data", one, "--samples", 2),
    ]:
        assert cli(verb, out, *more)[0] == 0, verb


def test_a_resumed_run_keeps_its_examples_and_its_tokenizer(cli, photos, tmp_path):
    assert cli(*photos, "--steps", 2)[0] == 0
    before = probvc.load(tmp_path / "run").model.tokenizer.state_dict()
    assert cli("train", "rich", "--resume", "--out", tmp_path / "run", "--steps", 8)[0] == 0
    torch.testing.assert_close(probvc.load(tmp_path / "run").model.tokenizer.state_dict(), before, rtol=0, atol=0)
    assert not before["out.weight"].equal(FigureNet.shipped().out.weight)


@pytest.mark.parametrize(
    ("table", "flags", "cause"),
    [
        ("image,x,y\n0.png,20,20", [], "say nothing of size"),
        ("image,xmin,ymin,xmax,ymax\n0.png,1,1,20,20\nlost.png,1,1,20,20", [], "lost.png"),
        (
            "image,xmin,ymin,xmax,ymax\n" + "".join(f"0.png,{x},1,{x + 9},9\n" for x in range(60)),
            [],
            "use probvc teach",
        ),
        ("image,xmin,ymin,xmax,ymax\n0.png,1,1,20,20", ["--model.tiles", "False"], "for a tiled model"),
        ("image,xmin,ymin,xmax,ymax\n0.png,1,1,20,20", ["--model.figure", "False"], "observes a figure"),
        ("image,xmin,ymin,xmax,ymax\n0.png,1,1,20,20", ["--model.scenes", 1], "plain ground"),
    ],
    ids=range(6),
)
def test_unusable_examples_are_refused(cli, photos, table, flags, cause):
    photos[5].write_text(table)
    status, _, message = cli(*photos, *flags)
    assert status == 2 and cause in message and not photos[-1].exists()


def test_a_run_that_sees_no_kind_of_thing_says_so_and_asks_for_examples(cli, tmp_path, caplog):
    Image.fromarray(skimage.data.grass()[:160, :160]).save(path := tmp_path / "grass.png")
    cli("train", "rich", "--data", path, "--model.figure", "True", "--steps", 8, "--out", tmp_path / "run")
    assert "probvc examples" in caplog.text and "things.png" in caplog.text


def test_only_the_default_encoder_may_be_missing(monkeypatch, caplog):
    features = ENCODER(str(STORED / "encoder")).inner_features(torch.rand(1, 3, 48, 80))
    assert features.shape[2] * 80 == features.shape[3] * 48 and ENCODER("none") is None

    def offline(name):
        raise InputError(f"cannot load {name}")

    monkeypatch.setattr(hub, "_load", offline)
    with caplog.at_level(logging.INFO):
        assert ENCODER("facebook/dinov2-small") is None and "pixels alone" in caplog.text
    with pytest.raises(InputError, match="cannot load mine"):
        ENCODER("mine")
