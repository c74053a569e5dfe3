"""Each shortcut that a parse takes, against the plain way."""

import json
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch.nn.functional import grid_sample, pad

import probvc
from probvc.guides import RICHGuide
from probvc.inference.batching import alike, as_tensor, read_ahead
from probvc.inference.latents import trace_likeliest
from probvc.inference.rich.finding import find
from probvc.inference.rich.parsing import outlines_of, parse_pixels
from probvc.inference.rich.selection import Selection
from probvc.inference.rich.tiled.mosaic import tiles_of
from probvc.machine import has_bfloat16
from probvc.nn.rich.backgrounds import Backgrounds
from probvc.nn.rich.contrast import _asinh
from probvc.nn.rich.lighting import _quantile
from probvc.nn.rich.windows import Boxes, windows
from probvc.runs.retired.voting.merging import _groups

SHAPES = [(96, 96)] * 3 + [(80, 120)] + [(96, 96)] * 7


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Soft discs of a nucleus's size, in images of two shapes."""
    home, rng = tmp_path_factory.mktemp("discs"), np.random.default_rng(0)
    for number, shape in enumerate(SHAPES):
        centres = np.array([(22, 24), (26, 68), (62, 46)])[: 1 + number % 3] + rng.uniform(-4, 4, 2)
        distance = np.linalg.norm(np.moveaxis(np.indices(shape), 0, 2)[:, :, None] - centres, axis=3).min(2)
        Image.fromarray(np.uint8(40 * (10 - distance).clip(0, 2) + rng.integers(8, 14, shape))).save(
            home / f"{number:02}.png"
        )
    return home


@pytest.fixture(scope="module")
def guide():
    return probvc.load("rich-nuclei").guide


def table(scene):
    return np.array([[each["x"], each["y"], *each["box"], each["probability"]] for each in scene["objects"]])


@pytest.mark.parametrize(("bfloat16", "tolerance"), [(False, 0.011), (True, [0.5, 0.5, 1.5, 1.5, 1.5, 1.5, 0.01])])
def test_batches_give_what_the_guide_does_for_one_image(folder, guide, monkeypatch, bfloat16, tolerance):
    monkeypatch.setattr("probvc.guides.rich.pixels.has_bfloat16", lambda _: bfloat16)
    images, types = probvc.data.load(folder), set()
    with guide.encoder.features.register_forward_hook(lambda *call: types.add(call[2].dtype)):
        parses = list(find(guide, images, range(len(images)), Selection()))
    assert types == {torch.bfloat16 if bfloat16 else torch.float32} and len(parses) == len(SHAPES)
    for index, found in enumerate(parses):
        x = as_tensor(images.pixels(index))
        outlines = outlines_of(guide, trace_likeliest(guide, x), x)
        (plain,) = outlines.records(x)
        assert len(plain["objects"]) == len(found.scene["objects"]) == 1 + index % 3
        assert (abs(table(plain) - table(found.scene)) <= tolerance).all()
        assert (outlines.labels()[0] != found.masks["objects"]).mean() < 0.005


def test_long_tiles_find_what_short_ones_do_under_uneven_light(folder, guide, monkeypatch):
    pixels = np.pad(probvc.data.load(folder).pixels(2), [(0, 288), (0, 1344), (0, 0)], "symmetric")
    discs, count = ndimage.label(pixels[..., 0] > 50)
    centres = np.add(ndimage.center_of_mass(discs > 0, discs, range(1, count + 1)), 0.5)[:, ::-1]
    pixels += np.uint8(30 + 30 * np.outer(np.cos(np.arange(384) / 150), np.sin(np.arange(1440) / 110)))[..., None]
    scene, labels = parse_pixels(guide, pixels)
    monkeypatch.setattr("probvc.inference.rich.tiled.mosaic.tiles_of", lambda *given: tiles_of(*given[:2]))
    plain, plain_labels = parse_pixels(guide, pixels)
    assert len(scene["objects"]) == len(plain["objects"]) == count == 180
    errors = [np.linalg.norm(table(each)[:, None, :2] - centres, axis=2).min(0) for each in (scene, plain)]
    wrong = [((each > 0) != (discs > 0)).mean() for each in (labels, plain_labels)]
    assert errors[0].mean() < errors[1].mean() + 0.05 < 0.5 and wrong[0] < 1.1 * wrong[1]


def test_a_subclass_reads_a_large_image_in_its_own_way(folder, guide):
    seen = []

    class Watching(RICHGuide):
        def read(self, x, **options):
            seen.append(self.model.known_background)  # one that is fitted beforehand would bypass any change to x
            return super().read(x, **options)

    pixels = np.pad(probvc.data.load(folder).pixels(2), [(0, 0), (0, 864), (0, 0)], "symmetric")
    assert len(parse_pixels(Watching(guide.model, guide.encoder).eval(), pixels)[0]["objects"]) == 30
    assert set(seen) == {None}


def test_tiles_give_together_what_they_give_singly(folder, guide, monkeypatch):
    monkeypatch.setenv("PROBVC_FLOAT32", "1")
    pixels = np.pad(probvc.data.load(folder).pixels(2), [(0, 0), (0, 4007), (0, 0)], "symmetric")
    scene, labels = parse_pixels(guide, pixels)
    monkeypatch.setattr("probvc.inference.rich.tiled.mosaic._PIXELS_AT_ONCE", 1)
    plain, plain_labels = parse_pixels(guide, pixels)
    assert len(tiles_of(pixels, guide.model.config, long=True)) > 3 and len(scene["objects"]) > 20
    assert abs(table(scene) - table(plain)).max() < 0.011 and (labels != plain_labels).mean() < 1e-4


def test_float32_can_be_asked_for(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True, raising=False)
    monkeypatch.delenv("PROBVC_FLOAT32", raising=False)
    assert has_bfloat16(torch.device("cpu")) and not has_bfloat16(torch.device("cuda"))
    monkeypatch.setenv("PROBVC_FLOAT32", "1")
    assert not has_bfloat16(torch.device("cpu"))


def test_a_folder_is_decoded_on_another_thread_in_order_and_its_errors_arrive(folder, monkeypatch):
    images, order, threads = probvc.data.load(folder), [10, 3, *range(9)], set()
    plain, pixels = [images.pixels(index) for index in order], images.pixels

    def watched(index):
        threads.add(threading.current_thread())
        if index == 9:
            raise probvc.InputError("gone")
        return pixels(index)

    monkeypatch.setattr(images, "full_depth", watched)
    assert all(np.array_equal(*pair) for pair in zip(read_ahead(images, order), plain, strict=True))
    assert threading.current_thread() not in threads
    assert list(map(len, alike(plain, lambda _: 4))) == [1, 1, 3, 1, 4, 1]
    with pytest.raises(probvc.InputError, match="gone"):
        list(read_ahead(images, range(11)))


def test_a_background_without_scenes_is_that_of_a_blank_scene():
    backgrounds, x = Backgrounds(0, (1, 1), "brighter", 0.3), torch.rand(2, 3, 24, 40)
    torch.testing.assert_close(backgrounds.separate(x), backgrounds._separate_from_scenes(x))


@pytest.mark.parametrize("count", [1, 6, 101])
def test_the_quantile_is_torchs(count):
    values = torch.randn(3, 1, count)
    torch.testing.assert_close(_quantile(values, 0.4), values.quantile(0.4, 2, keepdim=True))


def test_asinh_is_torchs():
    values = torch.logspace(-6, 4, 50)
    torch.testing.assert_close(_asinh(values), values.asinh(), atol=0, rtol=1e-6)


def test_groups_are_scipys_components():
    a, b = torch.randint(60, (2, 30), generator=torch.Generator().manual_seed(0))
    labels = connected_components(coo_array((np.ones(30), (a.numpy(), b.numpy())), (60, 60)), directed=False)[1]
    expected = [np.flatnonzero(labels == label).tolist() for label in np.unique(labels[a])]
    assert sorted(group.unique().tolist() for group in _groups(a, b)) == sorted(expected)


def test_a_window_is_cut_where_its_pixels_are():
    images = torch.rand(3, 2, 30, 44)
    boxes = Boxes(torch.arange(12) % 3, 44 * torch.rand(12, 2), 2 + 20 * torch.rand(12, 2))
    for each in windows(boxes, (30, 44), 14):
        assert torch.equal(
            each.cut(images), images.transpose(0, 1).flatten(1)[:, each.pixels((30, 44))].transpose(0, 1)
        )


def test_labels_are_the_strongest_of_full_canvases_however_windows_are_split(folder, guide, monkeypatch):
    x = probvc.data.load(folder).images([2, 5])
    x = x.maximum(x.roll(15, 3))  # so that outlines meet
    whole = outlines_of(guide, trace := trace_likeliest(guide, x), x)
    monkeypatch.setattr("probvc.nn.rich.windows._PIXELS_AT_ONCE", 1)
    outlines = outlines_of(guide, trace, x)
    image, centre, half = outlines.boxes
    grid = torch.stack(torch.meshgrid(*[torch.arange(x.shape[3]) + 0.5] * 2, indexing="xy"), 2)
    drawn = grid_sample(outlines.strength, (grid - centre[:, None, None]) / half[:, None, None], align_corners=False)
    for row, labels in enumerate(outlines.labels()):
        canvases = pad(drawn[image == row, 0], (0, 0, 0, 0, 1, 0), value=0.45)
        assert len(canvases) > 4 and np.array_equal(labels, canvases.argmax(0))
    np.testing.assert_allclose(outlines.features(x), whole.features(x), atol=1e-5)


def test_a_parse_without_overlays_gives_the_same_scenes(folder, cli, tmp_path):
    assert cli("parse", "rich-nuclei", folder, "--out", tmp_path, "--csv")[0] == 0
    scenes = (tmp_path / "scenes.jsonl").read_text()
    assert len(list(tmp_path.glob("*.png"))) == len(SHAPES)
    status, printed, _ = cli("parse", "rich-nuclei", folder, "--out", tmp_path, "--no-overlays", "--overwrite")
    assert status == 0 and "overlay" not in printed.replace(str(tmp_path), "") and not list(tmp_path.glob("*.png"))
    assert (tmp_path / "scenes.jsonl").read_text() == scenes


def test_a_parse_waits_for_no_library_that_it_does_not_use(folder, tmp_path):
    script = "import json, sys, probvc.commands as c; c.main(); print(json.dumps(list(sys.modules)))"
    command = sys.executable, "-c", script, "parse", "rich-nuclei", folder / "00.png", "--out", tmp_path
    modules = json.loads(subprocess.run(command, check=True, capture_output=True).stdout.splitlines()[-1])
    assert not {"sympy", "matplotlib", "sklearn", "scipy.stats", "scipy.optimize", "torch._dynamo"} & set(modules)
