"""Every public function of images takes any floating-point array, and refuses what is not images in [0, 1]."""

import numpy as np
import pytest
import torch
from conftest import FORMAT_1
from pyro import poutine

import probvc
from probvc import InputError, inference, metrics, plots
from probvc.guides import RICHGuide

CALLS = [
    *((name, lambda run, x: run.guide(x)) for name in ("rich", "vae", "vct", "vct-masks")),
    *((name, lambda run, x: run.model(x)) for name in ("rich", "vae", "vct", "vct-masks")),
    ("rich", lambda run, x: inference.parse(run.guide, x)),
    ("rich", lambda run, x: inference.masks(run.guide, x)),
    ("rich", lambda run, x: inference.surprise(run.guide, x)),
    ("rich", lambda run, x: inference.refine(run.model, run.guide, x, 0)(x)),
    ("rich", lambda run, x: plots.parse_grid(run.model, run.guide, x)),
    ("vae", lambda run, x: inference.nll(run.model, run.guide, x, 2)),
    ("vae", lambda run, x: inference.reconstruct(run.model, poutine.scale(run.guide, 1.0), x)),
    ("vct", lambda run, x: inference.swap(run.guide, x, x, [])),
    ("vct", lambda run, x: plots.swap_grid(run.guide, x, x)),
    ("vct", lambda run, x: plots.attention_grid(run.guide, x)),
    ("vct-masks", lambda run, x: inference.segment(run.guide, x)),
    ("vct-masks", lambda run, x: plots.token_grid(run.guide, x)),
]


def opened(name):
    run = probvc.load(FORMAT_1 / name)
    x = probvc.data.load("shapes2d", "test", run.config.model.image_size).images([0])
    return run, (x * 64).round() / 64  # exact in every type


@pytest.mark.parametrize(("name", "call"), CALLS)
def test_any_float_type_gives_one_result_and_wrong_values_are_refused(name, call):
    run, x = opened(name)
    results = set()
    for images in x, x.half(), x.flip(-1).double().numpy()[..., ::-1]:
        torch.manual_seed(0)
        result = call(run, images)
        results.add(result.tobytes() if hasattr(result, "tobytes") else repr(result))
    assert len(results) == 1
    for images, cause in [
        (255 * x, r"in \[0, 1\]"),
        (2 * x - 1, r"in \[0, 1\]"),
        (x.where(x < x.max(), torch.nan), "NaN"),
        (x[:0], "no images"),
        ((255 * x).byte().numpy(), "uint8"),
    ]:
        with pytest.raises(InputError, match=cause):
            call(run, images)


def test_a_models_own_noisy_samples_and_hidden_holes_are_images():
    run, x = opened("vae")
    noisy = poutine.trace(run.model).get_trace(batch_size=8).nodes["image"]["value"].detach()
    assert noisy.min() < -0.5 and run.guide(noisy).isfinite().all()
    visible = np.tri(16, dtype=bool)
    holed = np.where(visible, x, np.nan)
    assert inference.nll(run.model, run.guide, holed, 2, pixel_mask=visible).isfinite().all()


def test_a_grid_clips_a_models_drawings_but_refuses_another_scale():
    x = np.array([-3, 0.2, 4]).reshape(1, 3, 1, 1)
    assert plots.image_grid([x]).getpixel((0, 0)) == (0, 51, 255)
    for images in 255 * x, np.nan * x, x[:0]:
        with pytest.raises(InputError):
            plots.image_grid([images])


def test_a_refined_guide_stands_in_for_its_guide(run, x):
    refined = inference.refine(run.model, run.guide, x := x[:1], steps=0)
    assert inference.surprise(refined, x) == inference.surprise(run.guide, x)
    assert torch.equal(inference.masks(refined, x).parts, inference.masks(run.guide, x).parts)


def test_a_guide_of_another_kind_is_named():
    run, x = opened("vct")
    for call in inference.parse, inference.masks, inference.surprise, lambda *args: inference.refine(run.model, *args):
        with pytest.raises(InputError, match="guide of a RICH run"):
            call(run.guide, x)


def test_a_point_mass_gives_no_likelihood():
    run, x = opened("vct-masks")
    for guide in run.guide, poutine.scale(run.guide, 1.0):
        with pytest.raises(InputError, match="point mass"):
            inference.nll(run.model, guide, x)


@pytest.mark.parametrize("score", [metrics.miou, metrics.msc, metrics.fg_ari])
def test_no_masks_have_no_score(score):
    with pytest.raises(InputError, match="no masks"):
        score(np.zeros((0, 4, 4), int), np.zeros((0, 4, 4), int))


def test_factorvae_warns_of_codes_that_are_only_small():
    factors = np.random.default_rng(0).integers(5, size=(60, 2))
    with pytest.warns(UserWarning, match="scale the codes"):
        metrics.factorvae(0.003 * factors, factors)


def test_parse_and_score_search_each_image_once_and_warn_of_crowding(cli, tmp_path, monkeypatch, caplog):
    read, calls = RICHGuide.read, []

    def crowded(self, x):
        calls.append(len(x))
        return read(self, x)._replace(crowded=torch.ones(len(x), 2, dtype=torch.bool))

    monkeypatch.setattr(RICHGuide, "read", crowded)
    for verb in "parse", "score":
        caplog.clear()
        assert cli(verb, FORMAT_1 / "rich", "shapes2d", "--limit", 2, "--out", tmp_path)[0] == 0
        assert "2 of 2 images seem to need more" in caplog.text
    assert calls == [2, 2]


@pytest.mark.parametrize(("spacing", "crowded"), [(64, False), (42, True), (26, True)])
def test_a_real_crowd_is_noticed(run, spacing, crowded):
    offsets = (torch.arange(128) % spacing - spacing // 2).square()
    x = torch.zeros(1, 3, 128, 128)
    x[0, 0] = offsets[:, None] + offsets < 81  # 4, 9 or 25 discs, for four slots
    assert run.guide.read(x).crowded[0].tolist() == [crowded, False]
