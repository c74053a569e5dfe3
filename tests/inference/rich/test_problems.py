"""An image that a run cannot read gets no count, and one that it can read in another guise gets the same count."""

import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

import probvc
from probvc.data.source import letterbox
from probvc.guides.rich.typical import Misfit, TypicalFit
from probvc.inference import parse


def well(gain=0.4):
    """Twelve soft discs on a dark, slightly noisy ground."""
    generator = torch.Generator().manual_seed(0)
    y, x = torch.meshgrid(torch.arange(112) + 0.5, torch.arange(144) + 0.5, indexing="ij")
    centres = torch.cartesian_prod(20 + 35 * torch.arange(4.0), 20 + 35 * torch.arange(3.0))
    centres += 8 * torch.rand(12, 2, generator=generator) - 4
    cover = sum((8 - (x - across).hypot(y - down)).sigmoid() for across, down in centres)
    return (0.04 + gain * cover + 0.003 * torch.randn(112, 144, generator=generator)).expand(1, 3, -1, -1)


@pytest.fixture(scope="module")
def nuclei():
    return probvc.load("rich-nuclei")


@pytest.mark.parametrize("tint", [(1, 1, 1), (0, 0, 1), (0.1, 1, 0.2)])
@pytest.mark.parametrize("gain", [0.06, 0.9])
def test_any_exposure_and_any_one_stain_give_the_count(nuclei, gain, tint):
    (scene,) = parse(nuclei, well(gain) * torch.tensor(tint)[:, None, None])
    assert "problem" not in scene and len(scene["objects"]) == 12


@pytest.mark.parametrize(
    ("altered", "cause"),
    [(1 - well(), "inverted"), (interpolate(well()[..., :72, :72], scale_factor=5, mode="bilinear"), "much larger")],
)
def test_an_image_unlike_the_run_s_has_no_count_but_a_cause(nuclei, altered, cause, caplog):
    (scene,) = parse(nuclei, altered)
    assert scene["count"] == {"mean": None, "low": None, "high": None}
    assert cause in scene["problem"] and scene["problem"] in caplog.text


def test_a_blank_image_counts_nothing(nuclei):
    (scene,) = parse(nuclei, well(0))
    assert "problem" not in scene and scene["count"]["mean"] == 0


def test_a_tree_refuses_another_background_and_more_objects_than_it_holds(run):
    full = probvc.data.load("shapes2d@4", "test").images(range(2))
    sound, inverted, doubled = parse(run, torch.cat([full[:1], 1 - full[:1], full.amax(0, keepdim=True)]))
    assert "problem" not in sound and inverted["problem"] and doubled["count"]["mean"] is None


def test_an_object_at_the_edge_does_not_run_on_into_the_margin():
    pixels = np.zeros((48, 64, 3), np.uint8)
    pixels[:10, 14:34] = 200, 200, 0
    assert not letterbox(pixels, 64)[:8].any()


def test_one_in_a_hundred_of_the_images_that_set_the_limit_passes_it():
    misfits = [Misfit(*row) for row in np.random.default_rng(0).standard_cauchy((2000, 6))]
    typical = TypicalFit.of(misfits[:1000], [20] * 1000)
    assert 2 < sum(typical.distance(each, 20) > typical.limit for each in misfits[1000:]) < 20
