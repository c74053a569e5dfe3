"""The pieces of the tiled model, each against an oracle."""

import math

import numpy as np
import pytest
import torch
from pyro import poutine
from scipy import fft, stats
from torch.nn.functional import grid_sample

from probvc.config import RICHConfig
from probvc.guides import RICHGuide
from probvc.inference import generate, importance, likeliest, reconstruct
from probvc.inference.latents import heeding_factors
from probvc.models import RICHModel
from probvc.models.rich.likelihood import CorrelatedNormal, OnBackground
from probvc.models.rich.overlap import overlap
from probvc.nn.rich.backgrounds import Backdrop, Backgrounds, Separation
from probvc.nn.rich.contrast import from_contrast, to_contrast
from probvc.nn.rich.filling import filled_in
from probvc.nn.rich.lighting import fit_light, light
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.windows import Boxes, composite, glimpses


def discs(shape, centres, radius):
    y, x = torch.meshgrid(*(torch.arange(side) + 0.5 for side in shape), indexing="ij")
    return torch.stack([(x - cx) ** 2 + (y - cy) ** 2 < radius**2 for cx, cy in centres]).any(0).float()


def test_correlated_noise_is_the_gaussian_with_its_covariance():
    loc, value = torch.randn(2, 3, 4, 6, dtype=torch.float64)
    noise = CorrelatedNormal(loc, 0.3)
    waves = np.kron(*(fft.dct(np.eye(side), axis=0, norm="ortho") for side in (4, 6)))
    covariance = waves.T @ np.diag(noise.spectrum.flatten().square()) @ waves
    expected = stats.multivariate_normal(cov=covariance).logpdf((value - loc).flatten(1)).sum()
    assert noise.log_prob(value).item() == pytest.approx(expected)
    assert covariance[0, 1] > 0.5 * covariance[0, 0]
    draws = (noise.sample([8000]) - loc).flatten(0, 1).flatten(1)
    np.testing.assert_allclose(np.cov(draws.T), covariance, atol=0.003)


@pytest.mark.parametrize("shape", [(1, 1), (8, 56), (256, 200)])
def test_in_single_precision_the_broad_waves_alone_give_the_density_of_all(shape):
    noise = CorrelatedNormal(torch.zeros(3, *shape), 0.3)
    waves = fft.dctn((value := noise.sample()).double().numpy(), axes=(1, 2), norm="ortho")
    expected = stats.norm.logpdf(waves, scale=noise.spectrum.double()).sum()
    assert noise.log_prob(value).item() == pytest.approx(expected, rel=1e-5, abs=1e-4)


@pytest.mark.parametrize("hidden", [1, 9])
def test_with_hidden_pixels_it_is_the_marginal_but_for_a_constant_that_keeps_it_a_bound(hidden):
    locs, value = torch.randn(4, 3, 4, 6, dtype=torch.float64), torch.randn(3, 4, 6, dtype=torch.float64)
    noise, seen = CorrelatedNormal(locs, 0.3), torch.randperm(24) >= hidden
    waves = np.kron(*(fft.dct(np.eye(side), axis=0, norm="ortho") for side in (4, 6)))
    covariance = (waves.T @ np.diag(noise.spectrum.flatten().square()) @ waves)[np.ix_(seen, seen)]
    exact = stats.multivariate_normal(cov=covariance).logpdf((value - locs).flatten(2)[..., seen]).sum(1)
    visible = seen.view(1, 4, 6)
    slack = exact - noise.marginal(visible).log_prob(value.where(visible, torch.nan)).numpy()
    assert np.ptp(slack) < 1e-6 and (abs(slack[0]) < 1e-6 if hidden == 1 else slack[0] > 0)


def test_hidden_pixels_are_filled_from_those_around_them():
    ramp, visible = torch.linspace(0, 1, 37).expand(1, 3, 21, 37), torch.rand(1, 1, 21, 37) < 0.4
    filled = filled_in(ramp.where(visible, torch.nan), visible)
    assert torch.equal(filled * visible, ramp * visible) and (filled - ramp).abs().max() < 0.1
    assert not filled_in(ramp, visible & False).any()


def test_the_density_of_an_image_has_the_jacobian_of_its_contrast():
    loc, background, image = torch.rand(3, 3, 2, 3, dtype=torch.float64)
    unit, noise = torch.tensor([[[0.2]]], dtype=torch.float64), CorrelatedNormal(loc, 0.3)

    def contrast(image):
        return to_contrast((image - background) / unit)

    jacobian = torch.autograd.functional.jacobian(contrast, image).view(18, 18)
    expected = noise.log_prob(contrast(image)) + jacobian.slogdet().logabsdet
    torch.testing.assert_close(OnBackground(noise, Backdrop(background, unit)).log_prob(image), expected)
    torch.testing.assert_close(background + unit * from_contrast(contrast(image)), image)


@pytest.mark.parametrize("shape", [(8, 16), (40, 72)])
def test_windows_draw_what_full_canvases_do(shape):
    size, depth = torch.tensor(shape[::-1]), torch.randn(12)
    boxes = Boxes(torch.randint(2, [12]), size * (1.2 * torch.rand(12, 2) - 0.1), 2 + 20 * torch.rand(12, 2) ** 2)
    patches = torch.rand(12, 4, 14, 14)
    pixels = torch.stack(torch.meshgrid(*(torch.arange(side) + 0.5 for side in size), indexing="xy"), -1)
    grid = (pixels - boxes.centre[:, None, None]) / boxes.half[:, None, None]
    layers = grid_sample(patches, grid, align_corners=False)
    for image, drawn in enumerate(composite(patches, depth, boxes, 2, shape)):
        own, nearness = layers[boxes.image == image], (-depth[boxes.image == image, None, None, None]).exp()
        blend = (own[:, :3] * nearness).sum(0) / ((own[:, 3:] * nearness).sum(0) + 1e-4)
        torch.testing.assert_close(drawn, (1 - (1 - 0.999 * own[:, 3:]).prod(0)) * blend, atol=1e-3, rtol=1e-3)


def test_a_glimpse_of_whole_pixels_is_those_pixels():
    images = torch.rand(2, 3, 24, 40)
    seen = glimpses(images, Boxes(torch.tensor([1]), torch.tensor([[27.0, 10.0]]), torch.full((1, 2), 7.0)), 14)
    torch.testing.assert_close(seen[0], images[1, :, 3:17, 20:34], atol=2e-3, rtol=0)


@pytest.mark.parametrize(("polarity", "sign"), [("darker", -1), ("brighter", 1)])
def test_the_light_is_found_behind_objects_that_cover_most_of_it(polarity, sign):
    ramp = (0.45 + torch.linspace(0, 0.1, 96)).expand(1, 3, 64, 96)
    cover = discs((64, 96), [(x, y) for x in range(8, 96, 16) for y in range(8, 64, 16)], 7.3)
    assert cover.mean() > 0.6
    found = light(fit_light(ramp + sign * 0.3 * cover + 0.005 * torch.randn_like(ramp), polarity), (64, 96))
    assert (found - ramp).abs().max() < 0.03


def test_overlap_is_charged_by_its_depth_the_nodes_size_and_their_likeness():
    def charge(gap, pres=(1.0, 1.0), half=9.5, hue=(2, 0, 0), left=40):
        frame = torch.tensor([[[left, 40, math.log(half), 0], [left + gap, 40, math.log(half), 0]]])
        what = torch.tensor([[(2.0, 0, 0), hue]])
        nodes = Nodes(torch.tensor([pres]), frame, torch.zeros(1, 2), what, torch.ones(1, 2, 2))
        return overlap(nodes, (80, 120)).sum().item()

    touching = 2 * 0.75 * 9.5
    assert [charge(0), charge(0, (1, 0.5)), charge(0, (1.0, 0)), charge(touching)] == pytest.approx([1.1, 0.55, 0, 0])
    assert 0 < charge(0.7 * touching) < charge(0.6 * touching) < charge(0)
    assert charge(0, hue=(0, 2, 0)) == pytest.approx(0.1) and charge(0, half=19) > 2 * charge(0)
    half_inside, sliver = (charge(50, (1.0, 0), left=x) for x in (0, -7))
    assert half_inside < 0.05 and sliver > 0.9


def test_generated_nodes_keep_apart():
    torch.manual_seed(0)
    model = RICHModel(RICHConfig(tiles=True, image_shape=(64, 64)))

    def charge(program):
        return -poutine.trace(program).get_trace(batch_size=16).nodes["overlap"]["fn"].log_factor.mean()

    assert charge(heeding_factors(model, model, 16)) < 0.2 * charge(model)


def test_the_light_of_grey_images_is_grey():
    backgrounds, weights = Backgrounds(0, (1, 1), "brighter", 0.3), 0.1 * torch.randn(40, 1, 15).expand(-1, 3, -1)
    backgrounds.learn_prior(torch.zeros(40, dtype=torch.long), weights)
    drawn = backgrounds(torch.ones(50, 1), None, torch.randn(50, 45), (8, 8))
    assert drawn.std(1).max() < 0.01 and drawn.std(0).mean() > 0.1
    z = backgrounds.z_light(Separation(torch.zeros(40, dtype=torch.long), None, weights, None))
    torch.testing.assert_close(
        backgrounds(torch.ones(40, 1), None, z, (8, 8)), light(weights, (8, 8)), atol=1e-4, rtol=0
    )


@pytest.fixture
def guide():
    config = RICHConfig(tiles=True, width=8, object_size=10, scenes=2, image_shape=(20, 30))
    return RICHGuide(RICHModel(config))


@pytest.mark.parametrize("shape", [(1, 1), (20, 30), (7, 150)])
def test_one_model_takes_images_of_any_shape(guide, shape):
    x = torch.rand(2, 3, *shape)
    rows, columns = (max(1, round(side * 1.7 / 8)) for side in shape)
    assert likeliest(guide, x)["part_pres"].shape == (2, rows * columns)
    assert reconstruct(guide.model, guide, x).shape == x.shape
    assert generate(guide.model, 1).shape == (1, 3, 20, 30)


def test_an_absent_nodes_latents_change_no_pixel(guide):
    """This is what lets them be left out of a bound."""
    first, second = (poutine.trace(guide.model).get_trace(batch_size=2).nodes for _ in range(2))
    absent = first["part_pres"]["value"][..., None] == 0
    latents = {name: site["value"] for name, site in first.items() if name.startswith(("part_", "scene", "back"))}
    latents |= {name: second[name]["value"].where(absent, latents[name]) for name in ("part_pose", "part_what")}
    assert 0 < absent.float().mean() < 1
    assert torch.equal(poutine.condition(guide.model, latents)(batch_size=2).image, first["_RETURN"]["value"].image)


@torch.no_grad()
def test_importance_weights_are_the_densities_of_model_and_guide_and_nothing_else(guide):
    x = torch.rand(1, 3, 20, 30)
    torch.manual_seed(1)
    weight = importance(guide.model, guide, x, samples=1).log_weights.item()
    torch.manual_seed(1)
    q = poutine.trace(guide).get_trace(x)
    p = poutine.trace(poutine.replay(guide.model, q)).get_trace(x)
    assert weight == pytest.approx((p.log_prob_sum() - q.log_prob_sum()).item(), rel=1e-5)
    assert p.observation_nodes == ["overlap", "image"]


def test_a_known_background_gives_the_joint_of_the_latent_one_less_its_prior(guide):
    model, x = guide.model, torch.rand(2, 3, 20, 30)
    found, seen = likeliest(guide, x), model.observed(x).x
    whole = poutine.trace(poutine.condition(model, found)).get_trace(x)
    with model.given(poutine.condition(model.canvas.sample_background, found)(model, seen.shape[2:])):
        given = poutine.trace(poutine.condition(model, found)).get_trace(seen)
    assert not [name for name in given.nodes if name.startswith("background")]
    torch.testing.assert_close(given.log_prob_sum(), whole.log_prob_sum(lambda name, _: "background" not in name))
