import gzip
import json
import struct
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from scipy.spatial.distance import cdist

from probvc import InputError, data
from probvc.data.synthetic import mnist


@pytest.mark.parametrize(("name", "types"), [("shapes2d", {1: 3, 2: 3, 3: 4}), ("digits", {1: 9, 2: 6, 3: 4})])
def test_built_in_sets_follow_their_rules(name, types):
    assert [len(data.load(name, split)) for split in ("train", "validation", "test")] == [64_000, 12_800, 12_800]
    scenes = [data.load(name, "test").objects(0), *map(data.load(name, "train").objects, range(800))]
    counts = Counter(map(len, scenes))
    assert sorted(counts) == [1, 2, 3, 4] and min(counts.values()) > 160
    assert Counter({item["type"]: len(item["parts"]) for scene in scenes for item in scene}.values()) == types
    for scene in scenes:
        assert len({(item["x"] // 64, item["y"] // 64) for item in scene}) == len(scene)
        for item in scene:
            assert np.mean([part["x"] for part in item["parts"]]) == pytest.approx(item["x"], abs=0.02)


def test_labels_sit_on_the_foreground_and_objects_keep_four_pixels_apart(scenes):
    gaps = []
    for index in range(150):
        ink, objects = scenes.pixels(index).max(-1) > 90, scenes.objects(index)
        blobs, _ = ndimage.label(ink, np.ones((3, 3)))
        owned = [{blobs[int(part["y"]), int(part["x"])] for part in item["parts"]} for item in objects]
        assert 0 not in set().union(*owned)
        pixels = [np.argwhere(np.isin(blobs, list(each))) for each in owned]
        gaps += [cdist(a, b).min() for i, a in enumerate(pixels) for b in pixels[:i]]
        if len(objects) == 1 == len(objects[0]["parts"]):
            assert np.argwhere(ink).mean(0) + 0.5 == pytest.approx([objects[0]["y"], objects[0]["x"]], abs=0.3)
    assert 4 < min(gaps) < 4.5


def test_in_gaps_parts_stand_apart_and_each_object_touches_another():
    scenes, apart = data.load("gaps", "validation"), []
    for index in range(40):
        masks = [scenes.masks[index] == number for number in range(1, len(scenes.objects(index)) + 1)]
        for mask, item in zip(masks, scenes.objects(index), strict=True):
            apart += [ndimage.label(mask)[1] == len(item["parts"])] * (len(item["parts"]) > 1)
            others = (scenes.masks[index] > 0) & ~mask
            assert len(masks) == 1 or (ndimage.binary_dilation(mask, iterations=2) & others).any()
    assert np.mean(apart) > 0.9


def test_scenes_are_repeatable_and_splits_differ(scenes):
    x = scenes.images([5, 5, -1])
    assert x.dtype == torch.float32 and x.min() == 0 and 0.7 < x.max() <= 1
    assert torch.equal(x[0], x[1]) and torch.equal(x[0], data.load("shapes2d").images([64_005])[0])
    assert not torch.equal(x[0], data.load("shapes2d", "test").images([5])[0])
    with pytest.raises(IndexError):
        scenes.images([12_800])


def test_no_handwritten_digit_serves_two_splits():
    samples = [sample.tobytes() for pool in data.load("digits").pools.values() for sample in pool]
    assert len(samples) == len(set(samples)) == 4500


def test_digits_from_real_idx_files(public_data):
    digits = data.load(f"digits:{public_data('mnist_test')}", "test")
    assert sum(map(len, digits.pools.values())) == 10_000 - 1135  # all but the ones
    assert digits.images([0]).max() > 0.9


def test_idx_files_are_read_once_and_refused_when_truncated(tmp_path):
    images = struct.pack(">4I", 2051, 100, 28, 28) + bytes(100 * 28 * 28)
    (tmp_path / "a-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    (tmp_path / "a-images-idx3-ubyte").write_bytes(images)
    (tmp_path / "a-labels-idx1-ubyte.gz").write_bytes(
        gzip.compress(struct.pack(">2I", 2049, 100) + bytes(range(10)) * 10)
    )
    assert mnist.read_mnist(tmp_path)[0].shape == (100, 28, 28)
    (tmp_path / "a-images-idx3-ubyte.gz").write_bytes(gzip.compress(images[:-1]))
    with pytest.raises(InputError, match=r"a-images-idx3-ubyte.gz.*truncated"):
        data.load(f"digits:{tmp_path}")


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlxtend", None)
    mnist._from_extra.cache_clear()
    with pytest.raises(InputError, match="pip install"):
        data.load("digits")


def test_a_folder_keeps_sizes_and_order_and_skips_litter(tmp_path, caplog):
    (tmp_path / "sub").mkdir()
    Image.new("RGB", (40, 20), "red").save(tmp_path / "b é.PNG")
    Image.new("RGBA", (8, 8), (255, 255, 255, 51)).save(tmp_path / "sub" / "a.png")
    Image.fromarray(np.full((8, 8), 257 * 102, np.uint16)).save(tmp_path / "a.png")
    for litter in ("._a.png", "notes.txt", "broken.jpg"):
        (tmp_path / litter).write_text("not an image")
    folder = data.load(tmp_path)
    assert [folder.name(i) for i in range(len(folder))] == ["a.png", "b é.PNG", "sub/a.png"]
    assert "broken.jpg" in caplog.text and "._a" not in caplog.text
    assert folder.images([0, 2]).mean((1, 2, 3)).tolist() == pytest.approx([0.4, 0.2])
    assert folder.images([1]).shape == (1, 3, 20, 40)
    with pytest.raises(InputError, match="differ in size"):
        folder.images([0, 1])


@pytest.mark.parametrize("tall", [False, True])
def test_an_image_is_not_stretched_and_its_margins_continue_its_edges(tmp_path, tall):
    pixels = np.zeros((20, 40), np.uint8)
    pixels[:10], pixels[10:], pixels[5:15, 15:25] = 51, 102, 255
    Image.fromarray(pixels.T if tall else pixels).save(tmp_path / "a.png")
    boxed = (255 * data.load(tmp_path, size=40).images([0])[0, 0]).round().numpy()
    assert np.array_equal(boxed.T if tall else boxed, np.pad(pixels, ((10, 10), (0, 0)), "edge"))


def test_folder_splits_are_disjoint_and_cover_it(tmp_path):
    for number in range(60):
        Image.new("RGB", (2, 2)).save(tmp_path / f"{number}.png")
    splits = [data.load(tmp_path, split) for split in ("train", "validation", "test")]
    assert [len(split) for split in splits] == [54, 3, 3]
    assert len({split.name(i) for split in splits for i in range(len(split))}) == 60


def test_real_photos_come_out_upright(public_data):
    photos = data.load(public_data("exif_orientation"), size=32).images(range(9))
    assert (photos - photos[1]).abs().mean((1, 2, 3)).max() < 0.01


def test_bad_labels_name_their_line(tmp_path):
    Image.new("RGB", (2, 2)).save(tmp_path / "a.png")
    (tmp_path / "labels.jsonl").write_text("\n" + json.dumps({"image": "a.png", "objects": [{"x": 1, "parts": []}]}))
    with pytest.raises(InputError, match=r"line 2.*'y' is missing"):
        data.load(tmp_path).objects(0)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: data.load(None), "must be a path"),
        (lambda: data.load(np.zeros((2, 8, 8))), "must be a path"),
        (lambda: data.load("shapes2d", size=2.5), "whole number"),
        (lambda: data.load("shapes2d", range=255), "two finite numbers"),
        (lambda: data.load("shapes2d").images(0), "several indices"),
        (lambda: data.load("shapes2d").images(np.array(0)), "several indices"),
        (lambda: data.load("shapes2d").images([0.5]), "whole number"),
    ],
)
def test_misuse_from_python_is_named(misuse, message):
    with pytest.raises(InputError, match=message):
        misuse()
