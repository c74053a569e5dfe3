"""Deep and float images, and the scale on which models take them."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from folders import COLOURS, SHADES, save
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from wells import camera, discs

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
        assert (images.pixels(0) == np.atleast_3d(shades)).all()
        np.testing.assert_allclose(images.values(0)[..., 0], np.atleast_3d(shades)[..., 0] * white / 255, atol=0.51)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("black", "white"), [(0, 1), (-1, 1), (0, 255), (0, 3000), (-1000, 2000), (0, 0.01)])
def test_float_files_of_any_range(tmp_path, dtype, black, white):
    tifffile.imwrite(tmp_path / "a.tif", (black + COLOURS / 255 * (white - black)).astype(dtype), photometric="rgb")
    np.testing.assert_array_equal(data.load(tmp_path).pixels(0), COLOURS)


def loaded(folder, values, **options):
    tifffile.imwrite(path := folder / "a.tif", values)
    return data.load(path, **options).images([0])[0, 0].numpy()


@given(st.floats(100, 30000), st.floats(0, 20000), st.sampled_from([np.uint16, np.int32, np.float32]))
def test_exposure_and_offset_do_not_change_what_a_model_sees(tmp_path_factory, gain, offset, dtype):
    folder = tmp_path_factory.mktemp("exposure")
    usual = loaded(folder, camera(discs()[0], 100, 1000, 20, np.uint16))
    exposed = loaded(folder, camera(discs()[0], offset + gain / 10, gain, gain / 50, np.uint16).astype(dtype))
    assert abs(exposed - usual).max() < 0.02 and usual[discs()[0] > 0.8].mean() > 0.15


@pytest.mark.parametrize("speck", [np.s_[3, 3], np.s_[3, 3:5], np.s_[3:7, 3:7], np.s_[:12, :12]])
def test_a_saturated_speck_does_not_dim_its_image(tmp_path, speck):
    values = camera(discs()[0], 100, 300, 6, np.uint16)
    clean, values[speck] = loaded(tmp_path, values), 65535
    assert abs(loaded(tmp_path, values) - clean)[14:, 14:].max() < 0.02


@pytest.mark.parametrize(("dark", "noise"), [(100, 6), (100, 30), (3000, 200), (5, 1), (500, 0)])
def test_a_blank_well_stays_blank_even_with_hot_pixels(tmp_path, dark, noise):
    values = camera(np.zeros((128, 128)), dark, 0, noise, np.uint16)
    values[[5, 60, 90], [7, 30, 100]] = 65535
    seen = loaded(tmp_path, values)
    assert seen.std() < 0.012 and np.ptp(seen) < 0.1


def test_an_image_is_read_alike_whatever_lies_beside_it(tmp_path):
    dim = camera(discs()[0], 100, 300, 6, np.uint16)
    alone = loaded(tmp_path, dim)
    tifffile.imwrite(tmp_path / "b.tif", np.stack([dim * 100, dim]), photometric="minisblack")
    tifffile.imwrite(tmp_path / "c.tif", dim.astype(np.float32) * 1e6)
    save(tmp_path / "d.png", np.full(dim.shape, 100, np.uint8))
    images = data.load(tmp_path).images(range(5))[:, 0].numpy()
    assert (images[[0, 2]] == alone).all() and abs(images[[1, 3]] - alone).max() < 1e-3
    assert (images[4] == np.float32(100) / 255).all()
    np.save(tmp_path / "rows.npy", np.stack([dim * 100, dim]))
    rows = data.load(tmp_path / "rows.npy")
    assert abs(rows.images([0, 1])[:, 0].numpy() - alone).max() < 3e-3 and (rows.values(1)[..., 0] == dim).all()


def test_a_deep_image_keeps_its_depth(tmp_path):
    values = camera(discs()[0], 1000, 20000, 300, np.uint16)
    assert len(np.unique(loaded(tmp_path, values))) > 0.9 * len(np.unique(values)) > 2000


def test_bytes_that_were_saved_with_more_bits_are_read_as_bytes(tmp_path):
    shades = camera(discs()[0], 10, 40)
    for values in shades * np.uint16(257), shades / np.float32(255):
        np.testing.assert_allclose(255 * loaded(tmp_path, values), shades, atol=1e-3)


def test_a_given_range_is_kept_to(tmp_path):
    save(tmp_path / "deep.tif", np.full((4, 4), 819, np.uint16))
    save(tmp_path / "eight.png", np.full((4, 4), 100, np.uint8))
    assert [data.load(tmp_path, range=(0, 1365)).pixels(at).max() for at in (0, 1)] == [153, 100]
    assert [data.load(tmp_path, range=(50, 175)).pixels(at).max() for at in (0, 1)] == [255, 102]
    assert [data.load(tmp_path, conventions=1).pixels(at).max() for at in (0, 1)] == [3, 100]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_images_are_turned_as_pillow_turns_bytes(tmp_path, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    save(tmp_path / "a.png", SHADES.astype(np.uint8), exif=exif)
    save(tmp_path / "b.png", SHADES.astype(np.uint16) * 257, exif=exif)
    tifffile.imwrite(tmp_path / "c.tif", SHADES.astype(np.uint16) * 257, extratags=[(0x0112, "H", 1, orientation)])
    images = data.load(tmp_path)
    assert images.pixels(0).tolist() == images.pixels(1).tolist() == images.pixels(2).tolist()


def test_a_run_with_a_range_keeps_it_for_images_like_its_own_and_for_no_others(tmp_path):
    config = VAETraining(data=str(tmp_path / "own"), range=(0, 4095), conventions=2)
    save(tmp_path / "own" / "a.tif", np.full((16, 16), 4000, np.uint16))
    save(tmp_path / "dim" / "a.tif", np.full((16, 16), 819, np.uint16))
    np.save(tmp_path / "dim.npy", np.full((1, 16, 16), 819, np.uint16))
    save(tmp_path / "bytes" / "a.png", np.full((16, 16), 51, np.uint8))
    save(tmp_path / "floats" / "a.tif", np.full((16, 16), 0.2, np.float32))
    for other in "dim", "dim.npy", "bytes", "floats":
        assert data.load_for(config, tmp_path / other).pixels(0).max() == 51
    for dark, gain in (10, 100), (100, 30000):  # lost in the run's black, and cut off by its white
        save(path := tmp_path / "other.tif", camera(discs()[0], dark, gain, 2, np.uint16))
        assert (data.load_for(config, path).pixels(0) == data.load(path).pixels(0)).all()
    old = VAETraining(data=str(tmp_path / "own"), conventions=1)
    assert [data.load_for(old, tmp_path / each).pixels(0).max() for each in ("own", "dim")] == [16, 204]
