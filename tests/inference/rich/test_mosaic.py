"""Large images, with connected components standing in for the guide."""

from functools import partial

import numpy as np
import pytest
from scipy import ndimage

from probvc.config import RICHConfig
from probvc.inference.rich.tiled.joins import strips
from probvc.inference.rich.tiled.mosaic import parse_in_tiles, tiles_of

CONFIG = RICHConfig(tiles=True, object_size=8, scenes=0, image_shape=(80, 80))


def discs(rng, height, width, step=14):
    """Soft discs that never touch, some of them cut by the border."""
    y, x = np.mgrid[:height, :width]
    centres = step * (np.mgrid[-1 : height // step + 2, -1 : width // step + 2].reshape(2, -1).T + rng.random(2))
    centres = (centres + rng.uniform(-2, 2, centres.shape))[rng.random(len(centres)) < 0.7]
    seeds = np.ones((height + 80, width + 80))
    seeds[tuple((centres + 40).astype(int).T)] = 0
    distance = ndimage.distance_transform_edt(seeds)[y + 40, x + 40]
    return np.uint8(200 * (4.5 - distance).clip(0, 2) / 2)[..., None].repeat(3, 2)


def components(tile, jitter=lambda: 0):
    labels, count = ndimage.label(tile[..., 0] > tile.min() + 50)
    centres = ndimage.center_of_mass(labels > 0, labels, range(1, count + 1))
    return [{"x": x + 0.5 + jitter(), "y": y + 0.5 + jitter()} for y, x in centres], labels


def in_tiles(pixels, long, **options):
    return parse_in_tiles(pixels, CONFIG, partial(map, lambda tile: components(pixels[tile.seen], **options)), long)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("shape", "long", "tiles"), [((300, 410), False, 40), ((620, 700), True, 3)])
def test_nothing_is_lost_or_doubled_though_tiles_disagree_about_centres(seed, shape, long, tiles):
    pixels = discs(rng := np.random.default_rng(seed), *shape)
    objects, labels = in_tiles(pixels, long, jitter=lambda: rng.uniform(-1, 1))
    whole, true = components(pixels)
    assert len(tiles_of(pixels, CONFIG, long)) > tiles and len(objects) == len(whole) == labels.max()
    assert len(np.unique(labels * 10**4 + true)) == len(whole) + 1  # the same regions, under other numbers
    centres = np.add(ndimage.center_of_mass(labels > 0, labels, range(1, len(whole) + 1)), 0.5)
    assert abs(centres - [(each["y"], each["x"]) for each in objects]).max() < 1.01


@pytest.mark.parametrize("long", [False, True])
@pytest.mark.parametrize("gutter", [0, 3])
def test_a_montage_gives_what_its_pictures_do(gutter, long):
    rng, margins = np.random.default_rng(0), ((0, gutter), (0, gutter), (0, 0))
    pieces = [[discs(rng, 90, 100) + np.uint8(rng.integers(50)) for _ in range(4)] for _ in range(3)]
    rows = [np.hstack([np.pad(each, margins, constant_values=255) for each in row]) for row in pieces]
    objects, _ = in_tiles(np.vstack(rows), long)
    assert len(objects) == sum(len(components(each)[0]) for row in pieces for each in row)


@pytest.mark.parametrize("side", [241, 601, 1200, 2000])
def test_long_tiles_see_little_twice(side):
    tiles = tiles_of(pixels := np.zeros((side, side, 3), np.uint8) + np.arange(3, dtype=np.uint8), CONFIG, long=True)
    assert sum(pixels[tile.core].size for tile in tiles) == pixels.size
    assert sum(pixels[tile.seen].size for tile in tiles) < 1.12 * pixels.size


def test_neither_a_step_in_brightness_nor_a_straight_edge_is_a_join():
    pixels = discs(np.random.default_rng(0), 300, 300)
    pixels[150:] = pixels[150:] * 0.6 + 40
    square = np.zeros_like(pixels)
    square[100:116, 100:116] = 255
    assert strips(pixels, 8) == strips(square, 8) == strips(0 * square, 8) == [slice(0, 300)]
