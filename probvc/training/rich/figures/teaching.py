"""Teach a run, from a few wholly labelled images, which things count, what they are called, and how far to trust it.

This is training from examples, but that whatever has no label in those images is stuff. Calibration follows.
"""

import copy
import logging
import math
from contextlib import closing
from typing import cast

import numpy as np
import pyro
import torch
from numpy.typing import NDArray
from tqdm import trange

from probvc.config import RICHConfig, RICHTraining
from probvc.data import Labels, Source
from probvc.data.notes import examples as some_of
from probvc.errors import InputError
from probvc.guides.rich import RICHGuide
from probvc.guides.rich.kinds import Kinds
from probvc.inference.batching import whole_image
from probvc.inference.latents import trace_likeliest
from probvc.inference.rich.parsing import outlines_of, parse_pixels
from probvc.nn.rich.figures import FigureNet
from probvc.training.rich import kinds
from probvc.training.rich.figures import adaptation, likeness, scale
from probvc.training.rich.figures.calibration import Trial, calibrate, held_out_f1, looseness, matches
from probvc.training.rich.figures.objective import FigureObjective
from probvc.training.rich.figures.views import UNKNOWN, View, marked_views, telling_views
from probvc.training.rich.typical import typical_fit
from probvc.training.stepper import Stepper

_MOST_VIEWS = 100
_KEPT = "sigma", "likelihood", "templates", "what_dim", "image_shape", "things", "most_parts", "part_size", "turning"

log = logging.getLogger(__name__)


def teach(config: RICHTraining, images: Source, labels: Labels, more: Source | None = None) -> tuple[RICHGuide, float]:
    """A new guide for the run of `config`, and the F1 that was measured on held-out labels along the way.

    Two tokenizers each learn from half of the labels, and are tried on the other half. A third learns from all.
    `more` images show them further looks, as those of `images` that have no labels do.
    """
    things = [each for objects in labels.objects.values() for each in objects if not each["crowd"]]
    if not things:
        raise InputError("the labels mark no object to count")
    net, rng = FigureNet.shipped(), np.random.default_rng(config.seed)
    has_boxes, larger = any("box" in each for each in things), max(images, more or images, key=len)
    size = scale.object_size(net, larger, things, rng) if has_boxes else config.model.object_size
    most = math.ceil(_MOST_VIEWS / len(labels.objects))
    marked = {at: marked_views(net, images.full_depth(at), own, size, True, most) for at, own in labels.objects.items()}
    others = telling_views(net, images, size, rng, labels.objects.keys(), more)
    views = [*others, *(view for own in marked.values() for view in own)]
    deep = likeness.deep_features(likeness.encoder(config.features), views)
    surveyed = adaptation.survey(net, views, deep)

    halves, pupils = _halves(images, labels), [copy.deepcopy(net), copy.deepcopy(net)]
    for pupil, half in zip(pupils, halves, strict=True):
        shown = [_within(view, half.get(at)) for at, own in marked.items() for view in own]
        adaptation.adapt(pupil, [*others, *shown], deep, surveyed, config.steps // 2, rounds=2)
    guessed, _ = adaptation.adapt(net, views, deep, surveyed, config.steps)

    model = RICHConfig(figure=True, object_size=size, **{name: getattr(config.model, name) for name in _KEPT})
    objective = FigureObjective(RICHTraining(model=model, steps=config.steps, seed=config.seed))
    objective.model.tokenizer, objective.crops = net, adaptation.crops_of(views, guessed)
    with closing(Stepper(objective, objective.config, images)) as stepper, pyro.validation_enabled(False):
        for step in trange(config.steps, desc="teaching", unit="step", mininterval=1, delay=2, leave=False):
            stepper.step(step)

    guide, trials = objective.guide.eval(), []
    for guide.model.tokenizer, half in zip(pupils, halves[::-1], strict=True):
        for at, window in half.items():
            trials.append(
                Trial.of(parse_pixels(guide, images.full_depth(at))[0]["objects"], labels.objects[at], window, size)
            )
    guide.model.tokenizer = net
    found = (parse_pixels(guide, images.full_depth(at))[0]["objects"] for at in labels.objects)
    net.widen(looseness(zip(found, labels.objects.values(), strict=True)))
    guide.lesson = calibrate(trials, [images.name(at) for at in labels.objects])
    guide.kinds = (labels.kinds and _named(guide, images, labels)) or kinds.find_kinds(guide, images)
    guide.typical_fit = typical_fit(guide, images)
    return guide, held_out_f1(trials)


def _halves(images: Source, labels: Labels) -> list[dict[int, NDArray[np.float64]]]:
    """Two sets of windows (left, top, right, bottom) by their images, with about as many labels in each."""
    order = sorted(labels.objects, key=lambda at: len(labels.objects[at]))
    whole = {at: np.array([0.0, 0, *images.shape(at)[::-1]]) for at in order}
    if len(order) > 1:
        return [{at: whole[at] for at in order[start::2]} for start in (0, 1)]
    (at,), first, second = order, *(whole[order[0]].copy() for _ in range(2))
    centres = np.array([(each["x"], each["y"]) for each in labels.objects[at]])
    axis = np.ptp(centres, 0).argmax()
    first[2 + axis] = second[axis] = np.median(centres[:, axis])
    return [{at: first}, {at: second}]


def _within(view: View, window: NDArray[np.float64] | None) -> View:
    """The view with only those of its marks that lie in a window of its image."""
    corners = np.zeros((2, 2)) if window is None else (window.reshape(2, 2) - view.corner) * view.zoom
    (left, top), (right, bottom) = corners.clip(0).round().astype(int)
    marked = np.full_like(view.marked, UNKNOWN)
    marked[top:bottom, left:right] = view.marked[top:bottom, left:right]
    cut = np.intersect1d(marked[marked > 0], view.marked[marked == UNKNOWN])
    return view._replace(marked=np.where(np.isin(marked, cut), UNKNOWN, marked))


@torch.no_grad()
def _named(guide: RICHGuide, images: Source, labels: Labels) -> Kinds | None:
    """Learn the labels' classes from the objects that `guide` finds at them."""
    tables, names = [], []
    for at, objects in labels.objects.items():
        x, things = whole_image(images, at), [each for each in objects if not each["crowd"]]
        outlines = outlines_of(guide, trace_likeliest(guide.forward, x), x)
        classes = [cast(str, each["kind"]) for each in things] + [""]
        tables.append(outlines.features(x))
        centres = outlines.boxes.centre.cpu().numpy()
        names.append([classes[label] for label in matches(centres, things, guide.model.config.object_size)])
    if lost := sorted(set(labels.kinds).difference(*names)):
        log.warning(f"nothing that is labelled {some_of(lost)} was found, so no object will have that name")
    return None if lost == labels.kinds else kinds.name(tables, names, None)
