"""Deep and float images, and the scale that brings them to bytes."""

import dataclasses

import imagecodecs
import numpy as np
import pytest
import tifffile
from folders import COLOURS, SHADES, save
from PIL import Image

from probvc import data
from probvc.config import VAETraining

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


def test_values_below_a_run_s_black_do_not_vanish_in_silence(tmp_path, caplog):
    config = VAETraining(data=str(tmp_path / "own"), range=(0, 4095))
    save(tmp_path / "under" / "a.tif", np.tile(np.float32([-900, -200]), (2, 1)))
    assert data.load_for(config, tmp_path / "under").pixels(0)[0, :, 0].tolist() == [0, 255]
    save(tmp_path / "across" / "a.tif", np.tile(np.float32([-1000, 819]), (2, 1)))
    assert data.load_for(config, tmp_path / "across").pixels(0)[0, :, 0].tolist() == [0, 51]
    assert "read on its own" in caplog.text and "falls to -1000, but the run's black is 0" in caplog.text
