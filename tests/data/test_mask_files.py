"""Masks that lie beside their images."""

import numpy as np
import pytest
import tifffile
from folders import LABELS, PICTURE, names, save
from PIL import Image

from probvc import InputError, data


def same_regions(found, true):
    pairs = set(zip(np.ravel(found).tolist(), true.ravel().tolist(), strict=True))
    return len(pairs) == len(np.unique(found)) == len(np.unique(true)) and (np.sign(found) == np.sign(true)).all()


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}.png", "masks/{}.png"),
        ("{}.jpg", "Masks/{}.png"),
        ("{}.png", "{}_mask.png"),
        ("img{}.png", "mask{}.tif"),
        ("cell_{}_img.tif", "cell_{}_masks.tif"),
        ("images/a/{}.png", "labels/a/{}_gt.png"),
        ("JPEGImages/{}.jpg", "SegmentationObject/{}.png"),
        ("{}/image.png", "{}/label.png"),
        ("seg_{}.png", "ground_truth/seg_{}.png"),
    ],
)
def test_masks_beside_images_are_labels(tmp_path, image, mask):
    for number in range(3):
        save(tmp_path / image.format(number), PICTURE)
        save(tmp_path / mask.format(number), np.roll(LABELS, number, 1))
    images = data.load(tmp_path)
    assert names(images) == [image.format(number) for number in range(3)]
    np.testing.assert_array_equal(images.masks, [np.roll(LABELS, number, 1) for number in range(3)])
    assert len(data.load(tmp_path, conventions=1)) == 6


@pytest.mark.parametrize(
    "table",
    [
        np.uint16([0, 301, 302, 40_000]),
        np.float32([0, 1, 2, 3]),
        np.uint8([0, 85, 170, 255]),
        np.uint8([0, 255, 255, 255]),
        np.array([False, True, True, True]),
        np.uint8([[0, 0, 0], [255, 0, 0], [0, 255, 0], [0, 0, 255]]),
        np.uint8([[68, 1, 84], [255, 0, 0], [0, 255, 0], [0, 0, 255]]),
        np.uint8([[9, 9, 9, 0], [0, 0, 0, 255], [0, 255, 0, 255], [0, 0, 255, 255]]),
    ],
)
def test_masks_in_any_numbers_or_colours(tmp_path, table):
    save(tmp_path / "images" / "a.png", PICTURE)
    save(tmp_path / "masks" / "a.tif", table[LABELS])
    assert same_regions(data.load(tmp_path).masks[0], LABELS)


@pytest.mark.parametrize("mask", ["{0}/masks/x{1}.png", "{0}/images/{0}_mask_{1}.png"])
def test_a_file_for_each_object(tmp_path, mask):
    for case in "ab":
        save(tmp_path / case / "images" / f"{case}.png", PICTURE)
        for number in 1, 2, 3:
            save(tmp_path / mask.format(case, number), number == LABELS)
    np.testing.assert_array_equal(data.load(tmp_path).masks, [LABELS] * 2)


def test_void_and_missing_and_smaller_masks_are_not_scored_and_survive_an_export(tmp_path, cli):
    voc = LABELS.copy()
    voc[0] = 255
    expected = np.full((3, *LABELS.shape), -1)
    expected[0, 1:], expected[1, :8, :9] = LABELS[1:], LABELS[:8, :9]
    for name, mask in ("a", voc), ("b", LABELS[:8, :9]), ("c", LABELS):
        save(tmp_path / "in" / "JPEGImages" / f"{name}.png", mask)
        if name != "c":
            (palette := Image.fromarray(mask)).putpalette(bytes(range(256)) * 3)
            save(tmp_path / "in" / "SegmentationObject" / f"{name}.png", palette)
            save(tmp_path / "in" / "SegmentationClass" / f"{name}.png", mask > 0)
    np.testing.assert_array_equal(data.load(tmp_path / "in").masks, expected)
    assert cli("data", "export", tmp_path / "in", "--out", tmp_path / "out")[0] == 0
    np.testing.assert_array_equal(data.load(tmp_path / "out").masks, expected)


def test_a_mask_of_another_size_is_refused_by_name(tmp_path):
    save(tmp_path / "a.png", PICTURE)
    save(tmp_path / "a_mask.png", LABELS[::2, ::2])
    with pytest.raises(InputError, match="a_mask.png has a mask of 8 x 6, but a.png is 16 x 12"):
        _ = data.load(tmp_path).masks
    np.savez(tmp_path / "masks.npz", names=["a.png"], masks=LABELS.T[None])
    with pytest.raises(InputError, match="masks.npz has a mask of 12 x 16, but a.png is 16 x 12"):
        _ = data.load(tmp_path).masks


@pytest.mark.parametrize("classes", [("with_mask", "without_mask"), ("mask", "no_mask"), ("mask", "hat")])
def test_photographs_of_masks_are_images(tmp_path, classes):
    for name in classes:
        save(tmp_path / name / "0.png", np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8))
    assert len(images := data.load(tmp_path)) == 2 and images.masks is None


PLANES = np.arange(4)[:, None, None] == LABELS


@pytest.mark.parametrize(
    "masks",
    [
        PLANES,
        PLANES[1:],
        np.moveaxis(PLANES[1:], 0, -1) * np.uint8(255),
        PLANES[1:] * 0.9 + 0.01,
        np.concatenate([PLANES[1:], np.zeros_like(PLANES)]),
        np.concatenate([np.ones_like(PLANES[:1]), PLANES[1:]]),
        np.roll(PLANES, -1, 0),
        np.int32([0, 300, 301, 70_000])[LABELS],
    ],
)
def test_arrays_of_masks_with_or_without_a_background_plane(tmp_path, masks):
    np.savez(tmp_path / "a.npz", images=PICTURE[None], masks=masks[None])
    save(tmp_path / "a.png", PICTURE)
    np.savez(tmp_path / "masks.npz", names=["a.jpg"], masks=masks[None])
    for source in tmp_path / "a.npz", tmp_path:
        np.testing.assert_array_equal(data.load(source).masks, [LABELS])


def test_each_region_in_a_mask_of_classes_is_an_object(tmp_path):
    mask, objects = np.zeros((2, 16, 16), np.uint8)
    mask[::4, ::8], objects[::4, ::8] = (1, 2), np.arange(1, 9).reshape(4, 2)
    save(tmp_path / "a.png", mask)
    save(tmp_path / "a_mask.png", mask)
    assert same_regions(data.load(tmp_path).masks[0], objects)


@pytest.mark.parametrize(
    ("stored", "photometric"),
    [
        (np.uint8([0, 255, 255, 255]), "miniswhite"),  # ImageJ, unless "Black background" is on
        (np.uint16([0, 301, 302, 303]), "miniswhite"),
        (np.array([False, True, True, True]), "miniswhite"),
        (np.uint8([255, 0, 0, 0]), "miniswhite"),
        (np.uint8([255, 0, 0, 0]), "minisblack"),
    ],
)
def test_the_background_of_an_inverted_mask_is_no_object(tmp_path, stored, photometric):
    for name, labels in ("a", LABELS), ("blank", 0 * LABELS):
        save(tmp_path / f"{name}.png", PICTURE)
        tifffile.imwrite(tmp_path / f"{name}_mask.tif", stored[labels], photometric=photometric)
    source = data.load(tmp_path)
    assert same_regions(source.masks[0], LABELS) and not source.masks[1].any()
    objects = data.read_labels(tmp_path, source).objects
    assert sorted(each["box"] for each in objects[0]) == [[1, 1, 3, 3], [2, 6, 4, 3], [9, 3, 4, 4]] and not objects[1]


def test_a_black_and_white_mask_among_numbered_ones(tmp_path):
    for name, mask in ("a", np.uint8([0, 255, 255, 255])[LABELS]), ("b", LABELS):
        save(tmp_path / f"{name}.png", PICTURE)
        save(tmp_path / f"{name}_mask.png", mask)
    assert all(same_regions(mask, LABELS) for mask in np.asarray(data.load(tmp_path).masks))


def test_a_mask_has_a_page_for_each_image_of_a_hyperstack(tmp_path):
    stack = np.broadcast_to(PICTURE, (2, 3, 2, *PICTURE.shape))
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "TZCYX"})
    masks = np.stack([LABELS, LABELS[::-1]] * 3)
    tifffile.imwrite(tmp_path / "a_mask.tif", masks[:2], photometric="minisblack")
    np.testing.assert_array_equal(data.load(tmp_path, channel=2, z="max").masks, masks[:2])
    tifffile.imwrite(tmp_path / "a_mask.tif", masks, photometric="minisblack")
    np.testing.assert_array_equal(data.load(tmp_path, channel=2, z="each").masks, masks)

    tifffile.imwrite(tmp_path / "a.tif", stack[0], imagej=True, metadata={"axes": "ZCYX"})
    with pytest.raises(InputError, match="has 6 pages, but a.tif is read as 1 image"):
        _ = data.load(tmp_path, channel=2, z="max").masks
