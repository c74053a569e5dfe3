"""Folders as people keep them: deep images, stacks, transparency, masks and splits."""

import dataclasses
import json

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from probvc import InputError, data, outputs
from probvc.config import VAETraining

SHADES = np.arange(0, 256, 5).repeat(2).reshape(8, 13)  # from 0 to 255
COLOURS = np.stack([SHADES, 255 - SHADES, SHADES // 3], -1)
LABELS = np.zeros((12, 16), np.uint8)
LABELS[1:4, 1:4], LABELS[6:9, 2:6], LABELS[3:7, 9:13] = 1, 2, 3
PICTURE = np.uint8(20 + 70 * LABELS)


def save(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (array if isinstance(array, Image.Image) else Image.fromarray(array)).save(path, **options)


def names(source):
    return [source.name(index) for index in range(len(source))]


def same_regions(found, true):
    pairs = set(zip(np.ravel(found).tolist(), true.ravel().tolist(), strict=True))
    return len(pairs) == len(np.unique(found)) == len(np.unique(true)) and (np.sign(found) == np.sign(true)).all()


WRITERS = {
    "a.tif": lambda path, values: tifffile.imwrite(path, values, compression="lzw"),
    "big.tif": lambda path, values: tifffile.imwrite(path, values, bigtiff=True, byteorder=">"),
    "a.png": lambda path, values: path.write_bytes(imagecodecs.png_encode(values)),
    "a.ppm": lambda path, values: path.write_bytes(
        b"P%d 13 8 65535\n" % (3 + values.ndim) + values.astype(">u2").tobytes()
    ),
    "a.npy": lambda path, values: np.save(path, values[None]),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("white", [255, 1023, 4095, 16383, 65535])
def test_a_cameras_bits_fill_the_range(tmp_path, name, white):
    for shades in SHADES, COLOURS:
        WRITERS[name](tmp_path / name, (shades * white / 255).round().astype(np.uint16))
        images = data.load(tmp_path / name)
        assert images.value_range == (0, white) and (images.pixels(0) == np.atleast_3d(shades)).all()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("black", "white"), [(0, 1), (-1, 1), (0, 255), (0, 3000), (-1000, 2000), (0, 0.01)])
def test_float_files_of_any_range(tmp_path, dtype, black, white):
    tifffile.imwrite(tmp_path / "a.tif", (black + COLOURS / 255 * (white - black)).astype(dtype), photometric="rgb")
    np.testing.assert_array_equal(data.load(tmp_path).pixels(0), COLOURS)


def test_a_folder_has_one_scale_which_a_hot_pixel_does_not_set_and_range_does(tmp_path):
    bright = np.full((4, 4), 4095, np.uint16)
    bright[0, 0] = 65535
    save(tmp_path / "bright.tif", bright)
    save(tmp_path / "dim.tif", np.full((4, 4), 819, np.uint16))
    save(tmp_path / "eight.png", np.full((4, 4), 100, np.uint8))
    save(tmp_path / "float.tif", np.full((4, 4), 0.4, np.float32))

    def shades(source=tmp_path, **options):
        return (255 * data.load(source, size=4, **options).images(range(4))[:, 0, 3, 3]).round().tolist()

    assert shades() == [255, 51, 100, 102]
    assert shades(range=(0, 1365)) == [255, 153, 100, 102]
    assert shades(conventions=1) == [16, 3, 100, 102]
    assert data.load(tmp_path / "eight.png", range=(50, 175)).pixels(0).max() == 102


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_images_are_turned_as_pillow_turns_bytes(tmp_path, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    save(tmp_path / "a.png", SHADES.astype(np.uint8), exif=exif)
    save(tmp_path / "b.png", SHADES.astype(np.uint16) * 257, exif=exif)
    tifffile.imwrite(tmp_path / "c.tif", SHADES.astype(np.uint16) * 257, extratags=[(0x0112, "H", 1, orientation)])
    images = data.load(tmp_path)
    assert images.pixels(0).tolist() == images.pixels(1).tolist() == images.pixels(2).tolist()


def test_a_run_keeps_its_scale_for_images_like_its_own(tmp_path, cli):
    save(tmp_path / "own" / "a.tif", np.full((16, 16), 4000, np.uint16))
    save(tmp_path / "dim" / "a.tif", np.full((16, 16), 819, np.uint16))
    np.save(tmp_path / "dim.npy", np.full((1, 16, 16), 819, np.uint16))
    save(tmp_path / "bytes" / "a.png", np.full((16, 16), 51, np.uint8))
    save(tmp_path / "floats" / "a.tif", np.full((16, 16), 0.2, np.float32))
    small = ["--model.image-size", 16, "--model.width", 4, "--steps", 1]
    assert cli("train", "vae", "--data", tmp_path / "own", "--out", tmp_path / "run", *small)[0] == 0
    assert "4095.0" in (tmp_path / "run" / "config.json").read_text()
    config = VAETraining(data=str(tmp_path / "own"), range=(0, 4095))
    for other in "dim", "dim.npy", "bytes", "floats":
        assert data.load_for(config, tmp_path / other).pixels(0).max() == 51
        tuned, images = data.load_to_train(dataclasses.replace(config, data=str(tmp_path / other)), config)
        assert images.pixels(0).max() == 51 == data.load(tuned.data, **tuned.reading()).pixels(0).max()
    old = VAETraining(data=str(tmp_path / "own"), conventions=1)
    assert [data.load_for(old, tmp_path / each).pixels(0).max() for each in ("own", "dim")] == [16, 204]


@pytest.mark.parametrize("name", ["a.tif", "a.gif", "a.png", "a.webp"])
def test_every_page_is_an_image(tmp_path, name):
    first, *rest = (Image.new("RGB", (4, 4), (shade,) * 3) for shade in range(0, 200, 10))
    first.save(tmp_path / name, save_all=True, append_images=rest, lossless=True)
    images = data.load(tmp_path, size=4)
    assert names(images) == [f"{name}#{page:02}" for page in range(1, 21)]
    assert [images.pixels(index).max() for index in (19, 0, 16, 3)] == [190, 0, 160, 30]
    assert [images.resized(index).max() for index in range(20)] == list(range(0, 200, 10))
    assert names(data.load(tmp_path, conventions=1)) == [name]


def test_a_stack_that_is_cut_short_is_refused(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", np.stack([PICTURE] * 5))
    path.write_bytes(path.read_bytes()[:-400])
    with pytest.raises(InputError, match="a.tif"):
        data.load(path)


def test_previews_are_not_pages(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(PICTURE)
        file.write(PICTURE[::2, ::2], subfiletype=1)
    save(tmp_path / "b.jpg", PICTURE, format="MPO", save_all=True, append_images=[Image.fromarray(LABELS)])
    assert names(data.load(tmp_path)) == ["a.tif", "b.jpg"]


@pytest.mark.parametrize(
    ("inks", "backdrop"), [((0, 0, 0), 255), ((255, 90, 200), 0), ((0, 128, 128), 255), ((0, 255, 255), 128)]
)
def test_ink_of_any_colour_shows_on_transparency(tmp_path, inks, backdrop):
    grey, alpha = np.uint8([7, *inks])[LABELS], np.uint8(255 * (LABELS > 0))
    rgba = np.dstack([grey, grey, grey, alpha])
    palette = Image.fromarray(LABELS)
    palette.putpalette(np.uint8([7, *inks]).repeat(3).tobytes())
    save(tmp_path / "rgba.png", rgba)
    save(tmp_path / "rgba.webp", rgba, lossless=True)
    save(tmp_path / "la.tif", rgba[..., 2:])
    save(tmp_path / "keyed.png", grey, transparency=7)
    save(tmp_path / "palette.gif", palette, transparency=0)
    tifffile.imwrite(tmp_path / "deep.tif", rgba.astype(np.uint16) * 257, photometric="rgb", extrasamples=[2])
    (tmp_path / "deep.png").write_bytes(imagecodecs.png_encode(rgba.astype(np.uint16) * 257))
    np.save(tmp_path / "array.npy", rgba[None])
    for path in tmp_path.iterdir():
        assert (data.load(path).pixels(0)[..., 0] == np.uint8([backdrop, *inks])[LABELS]).all(), path.name
        assert data.load(path, conventions=1).pixels(0)[0, 0, 0] == 0


def test_a_dark_picture_with_a_transparent_corner_stays_dark(tmp_path):
    rgba = np.dstack([np.uint8(255 * (LABELS == 1))] * 3 + [np.full(LABELS.shape, 255, np.uint8)])
    rgba[-1, -1] = 0
    save(tmp_path / "a.png", rgba)
    np.testing.assert_array_equal(data.load(tmp_path).pixels(0), rgba[..., :3])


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


SPLIT_NAMES = [
    ("train/{}.png", "val/{}.png", "test/{}.png"),
    ("Training/cat/{}.png", "valid/cat/{}.png", "Testing/train/{}.png"),
    ("images/train2017/{}.png", "images/val2017/{}.png", "images/test2017/{}.png"),
    ("seg_train/{}.png", "seg_val/{}.png", "seg_test/{}.png"),
    ("test_tubes/{}.png", "validation/{}.png", "test/{}.png"),
]


def splits_of(folder, **options):
    return [names(data.load(folder, split, **options)) for split in data.SPLITS]


@pytest.mark.parametrize("patterns", SPLIT_NAMES)
def test_a_folders_own_splits(tmp_path, patterns):
    expected = [[pattern.format(number) for number in range(4 - at)] for at, pattern in enumerate(patterns)]
    for name in (name for split in expected for name in split):
        save(tmp_path / name, PICTURE)
    assert splits_of(tmp_path) == expected and len(data.load(tmp_path)) == 9


def test_splits_from_lists_or_a_column(tmp_path):
    for name in "abcd":
        save(tmp_path / "images" / f"{name}.png", PICTURE)
    expected = [["images/a.png", "images/d.png"], ["images/b.png"], ["images/c.png"]]
    (tmp_path / "labels.csv").write_text("file,hue,Split\na,1,train\nb,2,Val\nc,1,test\nd,2,train")
    assert splits_of(tmp_path) == expected and data.load(tmp_path).factor_names == ("hue",)
    (tmp_path / "labels.csv").unlink()
    for split, lines in ("train", "a\r\n./images/d.png 7\r\n"), ("val", "b.jpg"), ("test", "c"):
        (tmp_path / f"{split}.txt").write_text(lines)
    assert splits_of(tmp_path) == expected


def test_a_missing_split_comes_from_training_and_a_lone_split_folder_is_just_images(tmp_path):
    for name in [f"train/{number}.png" for number in range(40)] + ["test/0.png"]:
        save(tmp_path / name, LABELS[:1])
    train, validation, test = splits_of(tmp_path)
    assert (len({*train}), len({*train, *validation}), test) == (38, 40, ["test/0.png"])
    assert list(map(len, splits_of(tmp_path / "train"))) == [36, 2, 2]
    assert list(map(len, splits_of(tmp_path, conventions=1))) == [37, 2, 2]


def test_results_inside_a_source_are_not_read_and_info_says_what_was_left_out(tmp_path, cli):
    save(tmp_path / "a.png", PICTURE)
    (tmp_path / "a.xml").write_text("<annotation/>")
    with outputs.writing(tmp_path / "parsed", "parse") as output:
        output.save(Image.fromarray(PICTURE), "a.png")
    facts = json.loads(cli("data", "info", tmp_path, "--json")[1])
    assert facts["count"] == 1
    assert facts["left_out"] == ["1 file that probvc wrote: parsed/a.png", "1 other file: a.xml"]
    with pytest.raises(InputError, match="probvc's own results"):
        data.load(tmp_path / "parsed")


def test_an_export_may_be_repeated_but_replaces_nothing_else(tmp_path, cli):
    def export(split, limit, *flags):
        return cli("data", "export", "tetris", "--split", split, "--limit", limit, "--out", tmp_path, *flags)[0]

    assert [export("test", 3), export("test", 2), export("train", 1)] == [0, 0, 2]
    assert names(data.load(tmp_path)) == ["test-00000.png", "test-00001.png"]
    save(tmp_path / "test-00001.png", PICTURE)
    assert export("test", 2) == 2 and data.load(tmp_path).shape(1) == PICTURE.shape
    assert export("test", 2, "--overwrite") == 0 and data.load(tmp_path).shape(1) == (35, 35)


def test_values_below_a_run_s_black_do_not_vanish_in_silence(tmp_path, caplog):
    config = VAETraining(data=str(tmp_path / "own"), range=(0, 4095))
    save(tmp_path / "under" / "a.tif", np.tile(np.float32([-900, -200]), (2, 1)))
    assert data.load_for(config, tmp_path / "under").pixels(0)[0, :, 0].tolist() == [0, 255]
    save(tmp_path / "across" / "a.tif", np.tile(np.float32([-1000, 819]), (2, 1)))
    assert data.load_for(config, tmp_path / "across").pixels(0)[0, :, 0].tolist() == [0, 51]
    assert "read on its own" in caplog.text and "falls to -1000, but the run's black is 0" in caplog.text


def test_masks_of_classes_are_not_taken_for_objects_in_silence(tmp_path):
    mask = np.zeros((16, 16), np.uint8)
    save(tmp_path / "a.png", mask)
    for numbers, warned in ((1, 2), True), (np.arange(1, 9).reshape(4, 2), False):
        mask[::4, ::8] = numbers
        save(tmp_path / "a_mask.png", mask)
        assert any("number classes" in line for line in data.load(tmp_path).describe().left_out) == warned
