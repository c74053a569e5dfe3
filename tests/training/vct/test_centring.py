from dataclasses import replace

import pytest
import torch

import probvc
from probvc.config import PRESETS
from probvc.guides import VCTGuide
from probvc.models import VCTModel
from probvc.nn.vct.centring import Centring


def squares(corners, colours):
    x = torch.full((len(corners), 3, 16, 16), 0.2)
    for image, (left, top), colour in zip(x, corners, colours, strict=True):
        image[:, top : top + 4, left : left + 4] = colour[:, None, None]
    return x


def test_a_moving_subject_is_put_in_one_place_and_its_offset_is_its_move():
    corners, centring = torch.tensor([[2, 9], [10, 3], [6, 6]]), Centring()
    centring.fit(x := squares(corners, torch.ones(3, 3)))
    centred, offsets = centring(x)
    torch.testing.assert_close(centred, x[2:].expand_as(x), atol=1e-4, rtol=0)
    torch.testing.assert_close(offsets, corners - 6.0, atol=1e-4, rtol=0)  # a unit is a sixteenth of the side


@pytest.mark.parametrize("x", [torch.ones(4, 3, 16, 16), probvc.data.load("room", "test", 16).images(range(32))])
def test_blank_images_and_whole_scenes_are_left_where_they_are(x):
    (centring := Centring()).fit(x)
    assert torch.equal(centring(x)[0], x) and not centring(x)[1].any()


def test_a_run_swaps_x_and_y_each_alone_and_can_go_on(tmp_path):
    corners, colours = 2 + torch.randint(9, (120, 2)), torch.ones(120, 3)
    model = VCTModel(replace(PRESETS["vct"]["unmixed"].model, image_size=16, concepts=5, width=20, hidden=12))
    x, guide = squares(corners, colours), VCTGuide(model)
    for steps in 10, 20:
        probvc.fit(model, guide, x, steps=steps, batch_size=8, out=tmp_path, resume=steps > 10)
        for axis, slot in enumerate(guide.tokenizer.offset.slots.tolist()):
            swapped = probvc.inference.swap(guide, x, x.roll(1, 0), guide.groups().index([slot]))
            wanted = squares(corners.roll(1, 0).where(torch.arange(2) == axis, corners), colours)
            assert (swapped - wanted).square().mean().sqrt() < 0.3 * (x - wanted).square().mean().sqrt()
