"""The contrast of large pictures, against that of each patch by itself."""

import itertools

import pytest
import torch

from probvc.nn.rich.backgrounds import Backgrounds
from probvc.nn.rich.contrast import to_contrast
from probvc.nn.rich.flatfield import Patches, local_background

SCENERY = Backgrounds(0, (1, 1), "brighter", 0.3)


def local_contrast(backgrounds, x, side):
    return local_background(backgrounds, x, side).contrast_of(x[:, None])[:, 0]


def spots(height, width):
    """Equal discs on a grid, whose difference from the background is 0.3 long."""
    y, x = (torch.arange(side) % 40 - 19.5 for side in (height, width))
    return (8.5 - y[:, None].hypot(x)).clamp(0, 1).expand(1, 3, -1, -1) * 0.3 / 3**0.5


@pytest.mark.parametrize("extent", [8, 100, 250, 471, 1272])
def test_patches_cover_an_axis_and_their_shares_sum_to_one(extent):
    patches = Patches(extent, 250, torch.empty(0))
    assert patches.starts[0] == 0 and patches.starts[-1] + patches.length == extent and patches.length < 1.5 * 250
    torch.testing.assert_close(patches.shares.sum(1), torch.ones(extent))
    assert (patches.shares.gather(0, patches.points(4.3).T) > 0).all()


def test_a_light_that_no_one_polynomial_fits_is_taken_away():
    light = 0.2 + 0.1 * torch.outer(torch.cos(torch.arange(520) / 90), torch.sin(torch.arange(880) / 80))
    x, truth = spots(520, 880) + light, to_contrast(spots(520, 880) / 0.3)
    assert (local_contrast(SCENERY, x, 200) - truth).abs().max() < 0.04
    assert (SCENERY.standardise(SCENERY.separate(x).difference)[1] - truth).abs().max() > 0.3


def test_each_patch_has_its_own_unit_and_each_image_its_own_patches():
    gain = torch.stack(
        [torch.linspace(0.5, 2, 600).expand(400, -1), torch.linspace(2, 1, 400)[:, None].expand(-1, 600)]
    )
    x = 0.1 + gain[:, None] * spots(400, 600)
    contrast, (rows, columns) = local_contrast(SCENERY, x, 200), (Patches(side, 200, x) for side in (400, 600))
    for (row, top), (column, left) in itertools.product(enumerate(rows.starts), enumerate(columns.starts)):
        window = ..., slice(top, top + rows.length), slice(left, left + columns.length)
        alone = SCENERY.standardise(SCENERY.separate(x[window]).difference)[1]
        unshared = torch.outer(rows.shares[:, row], columns.shares[:, column])[window] == 1
        assert (contrast[window] - alone)[..., unshared].abs().max() < 0.02
