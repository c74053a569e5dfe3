"""Stacks, animations and transparency."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from folders import LABELS, PICTURE, names, save
from PIL import Image

from probvc import InputError, data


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
