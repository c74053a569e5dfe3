"""RICH's model and guide, as probabilistic programs."""

import pyro
import pytest
import torch
from pyro import poutine
from pyro.infer import TraceMeanField_ELBO
from torch.distributions import kl_divergence

from probvc import InputError
from probvc.guides.rich.tree.fitting import fit_frames
from probvc.inference import likeliest, parse, reconstruct
from probvc.inference.latents import latents
from probvc.nn.rich.frames import wrap
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.render import render


def test_an_absent_nodes_latents_change_no_pixel(run, x):
    found = latents(poutine.trace(run.guide).get_trace(x))
    fresh = latents(poutine.trace(run.model).get_trace(batch_size=len(x)))
    alive = {"object": found["object_pres"] > 0, "part": found["object_pres"] * found["part_pres"] > 0}
    assert not alive["object"].all() and not alive["part"][alive["object"][..., 0]].all()
    mixed = dict(found, part_pres=found["part_pres"].where(alive["object"], 1))
    for name, value in found.items():
        level, _, kind = name.partition("_")
        if level != "scene" and kind != "pres":
            mixed[name] = value.where(alive[level][..., None], fresh[name] * (1 if kind == "addr" else 5))
    before, after = (poutine.condition(run.model, values)(x).image for values in (found, mixed))
    assert before.max() > 0.5 and torch.equal(before, after)


def test_an_absent_subtree_is_left_out_of_both_densities(run, x):
    q = poutine.trace(run.guide).get_trace(x)
    for trace in (q, poutine.trace(poutine.replay(run.model, q)).get_trace(x)):
        trace.compute_log_prob()
        objects, parts = (trace.nodes[f"{level}_pres"]["value"] for level in ("object", "part"))
        assert torch.equal(trace.nodes["object_pose"]["log_prob"] != 0, objects > 0)
        assert torch.equal(trace.nodes["part_what"]["log_prob"] != 0, objects * parts > 0)
        assert not trace.nodes["part_pres"]["log_prob"][objects[..., 0] == 0].any()


def test_every_site_but_the_mixture_has_a_closed_form_kl_and_the_same_order(run, x):
    q = poutine.trace(run.guide).get_trace(x)
    p = poutine.trace(poutine.replay(run.model, q)).get_trace(x)
    assert list(latents(q)) == list(latents(p))
    for name in latents(q).keys() - {"object_what"}:
        assert kl_divergence(q.nodes[name]["fn"], p.nodes[name]["fn"]).min() > -1e-4


def test_an_objects_appearance_tells_the_prior_where_its_parts_are(run, scenes):
    x = scenes.images(range(32))
    found = likeliest(run.guide, x)
    alive = found["object_pres"] * found["part_pres"] > 0

    def surprise(what):
        site = (
            poutine.trace(poutine.condition(run.model, found | {"object_what": what})).get_trace(x).nodes["part_pose"]
        )
        return -site["fn"].log_prob(site["value"])[alive].median()

    assert surprise(found["object_what"]) + 5 < surprise(found["object_what"].roll(1, 0))


def test_parts_stay_on_their_pixels_whatever_their_objects_pose(run, x):
    with pyro.plate("particles", 30, dim=-4):
        tree = run.guide(x)
    alive = (tree["object"].pres * tree["part"].pres).bool().all(0)
    assert 64 * tree["part"].frame[..., :2].std(0)[alive].max() < 0.3


@torch.no_grad()
def test_the_fit_recovers_a_rendered_part_its_curvature_and_its_gain(run):
    memory, truth = run.model.memory, torch.tensor([[[0.113, -0.207, -1.3, 0.4]]])
    addr, color = torch.eye(len(memory.usage))[memory.usage.argmax()], torch.tensor([0.8, 0.5, 0.2])

    def draw(frame):
        return render([Nodes(torch.ones(1, 1), frame, torch.zeros(1, 1), (color - 0.5) / 0.3, addr=addr)], memory, 128)

    x, start, found = draw(truth), truth + torch.tensor([0.01, -0.01, 0.04, 0]), torch.ones(1, 1, dtype=torch.bool)
    fit = fit_frames(
        run.model, run.guide.encoder.parts.colors, x, found, start, color.view(1, 1, 3, 1), addr[None, None]
    )
    assert 64 * (fit.frame - truth)[..., :2].norm() < 0.15 and abs(fit.frame - truth)[..., 2] < 0.015
    curvature = (draw(truth + torch.tensor([0, 0, 1e-3, 0])) - x).square().sum() / (0.3 * 1e-3) ** 2
    assert 0.25 < fit.curvature[..., 2] / curvature < 1.5
    assert 0.6 < fit.nats / (x.square().sum() / (2 * 0.3**2)) < 1.1 and fit.misfit < 0.05 * fit.nats


def test_parses_agree_with_the_labels_and_redraw_the_image(run, scenes):
    x = scenes.images(range(12))
    for index, scene in enumerate(parse(run.guide, x)):
        for item in scenes.objects(index):
            found = min(scene["objects"], key=lambda each: abs(each["x"] - item["x"]) + abs(each["y"] - item["y"]))
            assert sorted(part["x"] for part in found["parts"]) == pytest.approx(
                sorted(part["x"] for part in item["parts"]), abs=1.5
            )
            assert all(abs(wrap(part["angle"]) - part["angle"]) < 1e-2 for part in found["parts"])
    assert (reconstruct(run.model, run.guide, x) - x).square().sum() < 0.01 * x.square().sum()


def test_grouping_goes_by_layout_and_not_by_colour(run, scenes):
    indices = [i for i in range(60) if len(scenes.objects(i)) == 2]
    white = (scenes.images(indices).amax(1, keepdim=True) / 0.7).clamp(max=1).expand(-1, 3, -1, -1)
    assert [len(scene["objects"]) for scene in parse(run.guide, white)] == [2] * len(indices)


@pytest.mark.parametrize("brightness", [0.0, 1.0])
def test_a_blank_image_has_finite_gradients_and_a_black_one_no_objects(run, brightness):
    x = torch.full((1, 3, 128, 128), brightness)
    assert brightness or parse(run.guide, x)[0]["objects"] == []
    loss = TraceMeanField_ELBO().differentiable_loss(run.model, run.guide, x)
    loss.backward()
    assert loss.isfinite() and all(
        each.grad.isfinite().all() for each in run.guide.parameters() if each.grad is not None
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: (255 * x).byte(), "floating-point"),
        (lambda x: x.tolist(), "floating-point"),
        (lambda x: x.permute(0, 2, 3, 1), "channels first"),
        (lambda x: x[0], "shape"),
        (lambda x: None, "images x"),
    ],
)
def test_wrong_images_get_a_clear_error(run, x, change, message):
    for program in (run.model, run.guide):
        with pytest.raises(InputError, match=message):
            program(change(x))
