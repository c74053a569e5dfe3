"""The ascent from the guide's mode, against the joint as Pyro sums it."""

from dataclasses import replace

import pyro
import pytest
import torch
from pyro import poutine

import probvc
from probvc.guides import RICHGuide
from probvc.inference import likeliest, parse
from probvc.inference.latents import trace_modes
from probvc.inference.rich.ascent import Joint
from probvc.models import RICHModel

CENTRES = [(20.0, 22), (58, 18), (41, 50), (76, 46)]


def discs(radius=8):
    y, x = torch.meshgrid(torch.arange(72) + 0.5, torch.arange(96) + 0.5, indexing="ij")
    cover = sum((radius + 0.5 - (x - across).hypot(y - down)).clamp(0, 1) for across, down in CENTRES)
    return (0.05 + 0.3 * cover).expand(1, 3, -1, -1)


def joint(model, values, x):
    return poutine.trace(poutine.condition(model, values)).get_trace(x).log_prob_sum().item()


def without_ascent(run, x):
    config = run.model.config
    run.model.config = replace(config, ascent=0)
    found, run.model.config = likeliest(run, x), config
    return found


@pytest.mark.parametrize("name", ["rich-nuclei", "rich-shapes2d"])
def test_it_raises_the_joint_and_leaves_no_gradient_behind(name, x):
    run, x = probvc.load(name), discs() if name == "rich-nuclei" else x
    run.model.config = replace(run.model.config, ascent=16)
    assert joint(run.model, likeliest(run, x), x) > joint(run.model, without_ascent(run, x), x)
    assert all(weight.grad is None for weight in run.guide.parameters())


@pytest.mark.parametrize("bias", [-3, 6])
def test_it_mends_a_guide_that_is_too_timid_or_too_eager(bias):
    run, x = probvc.load("rich-nuclei"), discs()
    detect = run.guide.encoder.detect

    def biased(contrast, model):
        evidence = detect(contrast, model)
        logit = evidence.levels[0].pres_logit
        logit = logit + bias if bias > 0 else logit.clamp(max=bias + 4)
        return evidence._replace(levels=[evidence.levels[0]._replace(pres_logit=logit)])

    run.guide.encoder.detect = biased
    assert without_ascent(run, x)["part_pres"].sum() != 4 == likeliest(run, x)["part_pres"].sum()


def test_a_subclass_s_own_factor_decides_the_parse():
    class NothingOnTheLeft(RICHModel):
        def forward(self, x=None):
            scene = super().forward(x)
            nodes = scene.nodes["part"]
            with pyro.plate("again", len(x), dim=-2):
                pyro.factor("left", -1e5 * (nodes.pres * (nodes.frame[..., 0] < 30)).sum(-1, keepdim=True))
            return scene

    model = NothingOnTheLeft(probvc.load("rich-nuclei").model.config)
    run = probvc.load("rich-nuclei", model=model, guide=RICHGuide(model))
    found = sorted(each["x"] for each in parse(run, discs())[0]["objects"])
    assert found == pytest.approx([41, 58, 76], abs=1)


def test_its_joint_differs_from_pyro_s_by_a_constant():
    run, x = probvc.load("rich-nuclei"), discs()
    ours = Joint(run.model, trace_modes(lambda: run.guide(x)), x, None)
    poses = [ours.values["part_pose"] + shift for shift in (0, 0.1)]
    plain = [joint(run.model, ours.values | {"part_pose": pose}, x) for pose in poses]
    assert abs(plain[0] - plain[1]) > 10
    assert (ours(part_pose=poses[0]) - ours(part_pose=poses[1])).item() == pytest.approx(plain[0] - plain[1], abs=0.1)


def test_only_the_very_images_that_are_held_are_observed_once():
    model, x, other = probvc.load("rich-nuclei").model, discs(), discs(11)
    plain = [model.observed(each).x for each in (x, other)]
    with model.observing(x):
        assert model.observed(x).x is model.observed(x).x
        torch.testing.assert_close([model.observed(each).x for each in (x, other)], plain, atol=0, rtol=0)


def test_an_image_s_parse_is_the_same_in_any_batch():
    run, x = probvc.load("rich-nuclei"), discs()
    alone, among = likeliest(run, x), likeliest(run, torch.cat([discs(11), x]))
    assert torch.equal(alone["part_pres"], among["part_pres"][1:])
    present = alone["part_pres"] > 0
    torch.testing.assert_close(alone["part_pose"][present], among["part_pose"][1:][present], atol=0.01, rtol=0)


@pytest.mark.parametrize("radius", [5, 8, 11])
def test_outlines_have_the_areas_of_drawn_discs(radius):
    labels = probvc.inference.masks(probvc.load("rich-nuclei"), discs(radius)).objects
    assert labels.flatten().bincount()[1:].tolist() == pytest.approx([torch.pi * radius**2] * 4, rel=0.1)


def test_a_latent_that_the_caller_holds_stays_where_it_is(run, x):
    held = without_ascent(run, x)["part_pose"] + 0.05
    trace = probvc.inference.latents.trace_likeliest(poutine.condition(run.guide, {"part_pose": held}), x)
    assert torch.equal(trace.nodes["part_pose"]["value"], held)
