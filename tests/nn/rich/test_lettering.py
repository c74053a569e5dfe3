"""Burnt-in lettering and scale bars are no objects."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont
from wells import camera, discs

import probvc
from probvc.config import RICHConfig
from probvc.data.readers.held import Held
from probvc.inference import parse
from probvc.nn.rich.lettering import without_lettering
from probvc.training.rich.pixels.statistics import estimate


def well(seed, text=None, size=16, ink=255, gain=120, count=20):
    """Discs above, and below them any text with its bar."""
    light = np.vstack([discs(seed, count, shape=(200, 256))[0], np.zeros((56, 256))])
    picture = Image.fromarray(camera(light, gain=gain))
    if text is not None:
        (pen := ImageDraw.Draw(picture)).rectangle((20 + 30 * seed, 243, 90 + 30 * seed, 247), fill=ink)
        pen.text((25 + 30 * seed, 236 - size), text, fill=ink, font=ImageFont.load_default(size))
    return np.array(picture.convert("RGB"))


def tensor(image):
    return torch.tensor(image).permute(2, 0, 1)[None] / 255


@pytest.mark.parametrize(
    "annotation", [("50 um", 16), ("100 nm", 26, 255, 40), ("t = 06:30", 11), ("DAPI 80", 18, 140), ("", 16)], ids=str
)
def test_the_count_is_that_of_the_clean_image(annotation):
    (scene,) = parse(probvc.load("rich-nuclei"), tensor(well(1, *annotation)))
    assert len(scene["objects"]) == 20 and "problem" not in scene


@pytest.mark.parametrize("width", range(253, 257))
def test_an_image_without_lettering_is_left_as_it_is(width):
    x = torch.cat([tensor(well(0)), tensor(well(1, "5 mm"))])[..., :width]
    cleaned = without_lettering(x)
    assert cleaned[0].equal(x[0]) and cleaned[1, :, :200].equal(x[1, :, :200]) and cleaned[1, :, 200:].max() < 0.1


@pytest.mark.parametrize("gaps", [(20, 20), (20, 48), (32, 96), (24, 192)], ids=str)
def test_crisp_things_in_rows_are_no_lettering(gaps):
    x, y = (abs(at % gap - gap / 2) for at, gap in zip(np.mgrid[:192, :192][::-1] + 0.5, gaps, strict=True))
    for shape in np.hypot(x, y) < 8, np.maximum(x, y) < 7, np.hypot((x - 5).clip(0), y) < 3:
        image = tensor(camera(shape * 1.0, gain=200)[..., None].repeat(3, 2))
        assert without_lettering(image).equal(image)


def test_lettering_sets_no_estimate_unless_it_is_all_that_there_is():
    def estimated(*annotation, **more):
        images = [well(seed, *annotation, gain=40, **more) for seed in range(3)]
        return estimate(Held(images, None), RICHConfig(tiles=True))[0]

    clean, lettered = estimated(), estimated("100 um", 20)
    assert lettered.lettering and not estimated("100 um", 20, count=0).lettering
    assert (lettered.object_size, lettered.contrast) == pytest.approx((clean.object_size, clean.contrast), rel=0.03)
