"""A run stands in for its model and guide, and a mistaken argument raises `InputError`, which names the cause."""

import inspect
from functools import cache

import numpy as np
import pyro
import pytest
import torch
from conftest import STORED
from pyro import poutine
from pyro.distributions import Normal

import probvc
from probvc import InputError, config, guides, inference, metrics, models, plots
from probvc.inference import Edit, compare, generate, likeliest, masks, nll, parse, refine, swap

load = cache(probvc.load)  # no test here changes a run
TILED = STORED / "format-2/rich-learned"


@pytest.fixture
def run():
    return load("rich-shapes2d")


@pytest.fixture
def vct():
    return load("vct-room")


def images(run, count=2):
    return probvc.data.load(run.config.data, "test", run.config.model.image_size).images(range(count))


@pytest.mark.parametrize(
    ("function", "name", "arguments", "result"),
    [
        (nll, "rich-shapes2d", lambda x: (x, 2), None),
        (inference.importance, "rich-shapes2d", lambda x: (x, 2), lambda found: found.log_weights),
        (inference.reconstruct, "rich-shapes2d", lambda x: (x,), None),
        (refine, "rich-shapes2d", lambda x: (x, 1), lambda found: list(found.parameters())),
        (Edit.of, "rich-shapes2d", lambda x: (x[0],), Edit.image),
        (likeliest, "rich-shapes2d", lambda x: (x,), None),
        (parse, "rich-shapes2d", lambda x: (x,), lambda found: [each["x"] for each in found[0]["objects"]]),
        (masks, "rich-shapes2d", lambda x: (x,), None),
        (inference.surprise, "rich-shapes2d", lambda x: (x,), lambda found: found[0]["surprise"]),
        (generate, "rich-shapes2d", lambda x: (2,), None),
        (inference.generate_objects, "rich-shapes2d", lambda x: (2,), lambda found: found.image),
        (swap, "vct-room", lambda x: (x, x.flip(0), 0), None),
        (inference.traverse, "vct-room", lambda x: (x[:1], x, 2), None),
        (inference.segment, "vct-tetris", lambda x: (x,), None),
        (plots.object_grid, "rich-shapes2d", lambda x: (x,), np.array),
        (plots.parse_grid, "rich-shapes2d", lambda x: (x,), np.array),
    ],
)
def test_a_run_gives_what_its_model_and_guide_do(function, name, arguments, result):
    run, results = load(name), []
    roles = [role for role in ("model", "guide") if role in inspect.signature(function).parameters]
    for programs in [run], [getattr(run, role) for role in roles]:
        pyro.set_rng_seed(0)
        found = function(*programs, *arguments(images(run)))
        results.append(result(found) if result else found)
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_every_function_of_a_model_or_guide_takes_a_run_and_says_so():
    for name in inference.__all__:
        function = getattr(inference, name)
        if inspect.isfunction(function) and function is not compare:
            assert f"`{name}(run, " in function.__doc__
            with pytest.raises(InputError, match="probvc.load opens a run"):
                function("rich-shapes2d")


def test_arguments_may_be_named(run, x):
    assert parse(run=run, x=x) == parse(guide=run, x=x) == parse(guide=run.guide, x=x)
    assert nll(guide=run.guide, model=run.model, x=x, samples=np.int64(1)).shape == (3,)


def held(run, x):
    return {"part_what": likeliest(run, x)["part_what"]}


MISTAKES = [
    ("in that order", lambda run, vct, x: nll(run.guide, run.model, x)),
    ("in that order", lambda run, vct, x: nll(poutine.scale(run.guide, 2.0), run.model.forward, x)),
    ("the guide observes 'image'", lambda run, vct, x: nll(lambda x: run.guide(x), lambda x: run.model(x), x, 1)),
    ("pass the model first", lambda run, vct, x: probvc.fit(run.guide, run.model, x, steps=1)),
    ("the guide is a Tensor", lambda run, vct, x: nll(run.model, x)),
    ("the guide is a RICHModel", lambda run, vct, x: parse(run.model, x)),
    ("as a model does", lambda run, vct, x: likeliest(lambda x: vct.model(x), images(vct))),
    ("the model is a RICHGuide", lambda run, vct, x: generate(run.guide, 2)),
    (r"call generate\(run, count\)", lambda run, vct, x: generate(run.model, run.guide, 2)),
    ("another model", lambda run, vct, x: nll(run.model, load("rich-digits").guide, x)),
    ("another model", lambda run, vct, x: Edit.of(load("rich-digits").model, run.guide, x[0])),
    ("another model", lambda run, vct, x: nll(lambda x: run.model(x), lambda x: pyro.sample("z", Normal(0, 1)), x, 1)),
    ("holds 'part_what' fixed", lambda run, vct, x: nll(pyro.condition(run.model, held(run, x)), run.guide, x, 1)),
    ("guide of a RICH run", lambda run, vct, x: parse(vct, x)),
    ("model of a RICH run", lambda run, vct, x: inference.generate_objects(vct, 2)),
    ("guide of a VCT run", lambda run, vct, x: swap(run, x, x, 0)),
    ("takes no pixel_mask", lambda run, vct, x: likeliest(vct, images(vct), pixel_mask=torch.ones(64, 64))),
    ("takes no batch_size", lambda run, vct, x: generate(lambda x: None, 2)),
    ("the class RICHModel itself", lambda run, vct, x: generate(models.RICHModel, 2)),
    ("the class RICHModel itself", lambda run, vct, x: guides.RICHGuide(models.RICHModel)),
    ("needs a VCTModel", lambda run, vct, x: guides.VCTGuide(run.model)),
    ("must be a RICHConfig", lambda run, vct, x: models.RICHModel(run.config)),
    ("probvc.data.load", lambda run, vct, x: parse(run, "cells.png")),
    ("count must be at least 1", lambda run, vct, x: generate(run, 0)),
    ("count must be a whole number", lambda run, vct, x: generate(run, 2.5)),
    ("not enough memory", lambda run, vct, x: run.model(batch_size=10**9)),
    ("samples must be at most", lambda run, vct, x: nll(run, x[:1], samples=10_000_000)),
    ("samples must be a whole number", lambda run, vct, x: inference.to_arviz(run, x, samples=True)),
    ("steps must be at least 0", lambda run, vct, x: refine(run, x, -1)),
    ("a concept must be a whole number", lambda run, vct, x: swap(vct, images(vct), images(vct), "floor")),
    ("amount must be a finite", lambda run, vct, x: swap(vct, images(vct), images(vct), 0, float("nan"))),
    ("concepts must have shape", lambda run, vct, x: vct.model.decode(images(vct))),
    ("object must be a whole number", lambda run, vct, x: Edit.of(run, x[0]).delete(0.5)),
    ("a move is two numbers", lambda run, vct, x: Edit.of(run, x[0]).move(0, by=3)),
    ("pixel_mask must have shape", lambda run, vct, x: parse(run, x, pixel_mask=torch.ones(128))),
    ("nothing in between", lambda run, vct, x: parse(run, x, pixel_mask=torch.rand(128, 128))),
    ("was refined with", lambda run, vct, x: parse(refine(run, x, 0), x, pixel_mask=torch.eye(128))),
    ("finite NLLs", lambda run, vct, x: compare([1, float("nan")], [1, 2])),
    ("results of nll", lambda run, vct, x: compare(run, vct)),
    ("array of numbers", lambda run, vct, x: metrics.mig("codes.npy", [[0]])),
    ("rows of images", lambda run, vct, x: plots.image_grid(run)),
    ("templates must be a whole number", lambda run, vct, x: config.RICHConfig(templates=2.5)),
    ("one of brighter, darker", lambda run, vct, x: config.RICHConfig(polarity="bright")),
    ("model must be a VCTConfig", lambda run, vct, x: config.VCTTraining(model=config.RICHConfig())),
    ("temperature must be positive", lambda run, vct, x: probvc.distributions.Presence(x, 0)),
]


@pytest.mark.parametrize(("cause", "mistake"), MISTAKES, ids=[cause for cause, _ in MISTAKES])
def test_a_mistake_is_named(run, vct, x, cause, mistake):
    with pytest.raises(InputError, match=cause):
        mistake(run, vct, x)


def test_a_latent_that_is_held_in_both_and_hidden_in_the_guide_has_a_bound(run, x):
    values = {"scene_what": likeliest(run, x)["scene_what"]}
    guide = poutine.block(pyro.condition(run.guide, values), hide=list(values))
    assert (nll(pyro.condition(run.model, values), guide, x, 8) - nll(run, x, 8)).abs().max() < 30


def test_parse_and_masks_ignore_hidden_pixels(run, x):
    visible = torch.ones(128, 128, dtype=torch.bool)
    visible[:, 60:64] = False
    spoiled = x.where(visible, torch.nan)
    scenes = parse(run, spoiled, pixel_mask=visible)
    assert scenes == parse(run, x, pixel_mask=visible.numpy()) and scenes._repr_png_()
    assert [len(each["objects"]) for each in scenes] == [len(each["objects"]) for each in parse(run, x)]
    assert (masks(run, spoiled, pixel_mask=visible).objects == masks(run, x).objects).float().mean() > 0.99


def test_a_loaded_runs_results_convert_to_numpy(run, vct, x):
    for each in vct, load("vct-tetris"), load(STORED / "format-2/vae-beta"):
        assert each.model.decode(each.guide.encode(images(each)).numpy()).numpy().shape == images(each).shape
    for result in vct.guide(images(vct)), run.guide(x)["part"].frame, run.model(batch_size=1).image:
        assert np.isfinite(result.numpy()).all()


def test_gradients_stay_in_training_under_handlers_and_for_an_input_that_needs_them():
    run = probvc.load("vct-room")
    x = images(run)
    assert poutine.trace(run.guide).get_trace(x).nodes["concepts"]["value"].requires_grad
    assert run.model.decode(run.guide.encode(x.clone().requires_grad_())).requires_grad
    assert run.guide.train().encode(x).requires_grad


def test_dir_lists_the_public_names():
    assert {name for name in dir(probvc) if not name.startswith("_")} == set(probvc.__all__)
