"""Teach a learned guide, from a few labelled images, which objects count and what they are called."""

import copy
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from probvc.config.rich import SMALLEST_OBJECT
from probvc.data import Labels, Source
from probvc.data.notes import examples as some_of
from probvc.data.source import Objects
from probvc.errors import InputError
from probvc.guides.rich import RICHGuide
from probvc.guides.rich.kinds import Kinds
from probvc.guides.rich.learned import LearnedEncoder
from probvc.guides.rich.lesson import Lesson
from probvc.runs.retired.voting import VotingEncoder
from probvc.inference.batching import whole_image
from probvc.inference.latents import trace_likeliest
from probvc.inference.rich.parsing import outlines_of
from probvc.models.rich import RICHModel
from probvc.nn.rich.tiles import STRIDE, resample
from probvc.training.rich.learned import kinds
from probvc.training.rich.learned.teaching.calibration import Trial, calibrate, held_out_f1, mistakes
from probvc.training.rich.learned.teaching.detector import tune
from probvc.training.rich.learned.teaching.examples import Example, matches
from probvc.training.rich.typical import typical_fit

_OTHER_SIZE = 1.6  # labelled boxes that are so many times wider or narrower than the run's objects set a new scale ...
_SUITED = 0.8  # ... unless it finds them with this F1: a few images may all be of unusually small or large objects
_WAY_BACK = 0.4  # the share of the untaught weights, where labels show them to be no worse ...
_UNTAUGHT_SAY = 0.45  # ... and of the vote: too little to carry an object that the taught detector rejects
_WORTH_ASKING = 0.5  # if that is less likely, as among clutter, the untaught detector has no say
_CLEARLY_FEWER = 1.0  # mistakes; a few images may hold no sliver, and then they stay dropped

log = logging.getLogger(__name__)


def teach(untaught: RICHGuide, images: Source, labels: Labels, steps: int) -> tuple[RICHGuide, float]:
    """A taught copy of a guide, and the F1 that was measured on held-out labels along the way.

    Two copies each learn from half of the images, and are tried on the other half. Their mean then learns from all.
    """
    objects = [each for scene in labels.objects.values() for each in scene if not each["crowd"]]
    if not objects:
        raise InputError("the labels mark no object to count")
    guide = copy.deepcopy(untaught).eval()
    guide.model.config = replace(guide.model.config, voting=True, ascent=0)  # the joint knows nothing of the labels
    guide.encoder = VotingEncoder.of(cast(LearnedEncoder, guide.encoder), guide.model)
    pictures = [whole_image(images, index).to(guide.model.scenery.mean.device) for index in labels.objects]
    labelled = list(zip(pictures, labels.objects.values(), strict=True))
    examples = [Example.of(guide, *pair) for pair in labelled]
    if width := _other_size(objects, guide, examples):
        guide = _at_the_scale(width, guide)
        examples = [Example.of(guide, *pair) for pair in labelled]
    guide.siblings = None  # the labels now say what one object is
    if len(examples) == 1 and max(examples[0].contrast.shape) < 2 * STRIDE:
        raise InputError("one image of a single object's size is too little to learn from; label more")
    units = sorted(examples if len(examples) > 1 else examples[0].halves(), key=lambda each: len(each.centre))

    halves = units[::2], units[1::2]
    start, *pupils = (copy.deepcopy(guide) for _ in range(3))
    with tqdm(desc="teaching", total=steps, unit="step", mininterval=1, delay=2, leave=False) as bar:
        for pupil, half in zip(pupils, halves, strict=True):
            tune(pupil, half, steps // 4, bar.update)
        _mix(guide, pupils[0], 1)
        _mix(guide, pupils[1], 0.5)
        tune(guide, examples, steps - 2 * (steps // 4), bar.update)

    excerpts = [[each.excerpt() for each in half] for half in halves]  # enough to choose by, and quick
    before, after = (mistakes(_trials(pair, excerpts, Lesson())) for pair in ([start, start], pupils))
    # A few images make a detector forget what others look like, so it goes part of the way back if that does no harm.
    no_worse = math.exp(-0.5 * max(0, before - after) ** 2 / (before + after + 1))  # a likelihood ratio
    for each in guide, *pupils:
        _mix(each, start, _WAY_BACK * no_worse)
    say = _UNTAUGHT_SAY if no_worse > _WORTH_ASKING else 0.0
    for each in guide, *pupils:
        cast(VotingEncoder, each.encoder).before = cast(VotingEncoder, start.encoder) if say else None

    choices = [Lesson(drop_slivers=drop, untaught_say=say) for drop in (False, True)]
    keeping, dropping = (mistakes(_trials(pupils, excerpts, lesson)) for lesson in choices)
    chosen = choices[keeping > dropping - _CLEARLY_FEWER]
    trials, names = _trials(pupils, halves, chosen), [images.name(index) for index in labels.objects]
    # Under a lower threshold, the untaught detector's vote alone would carry its clutter.
    lesson = calibrate(trials, names, lenient=not say)
    guide.lesson = lesson = replace(lesson, drop_slivers=chosen.drop_slivers, untaught_say=say)
    if labels.kinds:
        guide.kinds = _named(guide, pictures, examples, labels) or guide.kinds
    guide.typical_fit = typical_fit(guide, images)  # it now leaves the clutter unexplained
    return guide, held_out_f1(trials, lesson)


def _trials(pupils: Sequence[RICHGuide], halves: Sequence[list[Example]], lesson: Lesson) -> list[Trial]:
    """Try each of two guides on the half that the other learned from."""
    for pupil in pupils:
        pupil.lesson = lesson
    return [Trial.of(pupil, each) for pupil, half in zip(pupils, halves[::-1], strict=True) for each in half]


@torch.no_grad()
def _mix(guide: RICHGuide, other: RICHGuide, share: float) -> None:
    """Move `guide`'s weights a share of the way to `other`'s."""
    for weight, target in zip(guide.parameters(), other.parameters(), strict=True):
        weight.lerp_(target, share)


def _other_size(objects: Objects, guide: RICHGuide, examples: list[Example]) -> float | None:
    """The width of the labelled boxes, if they show that clutter has set the run's object size."""
    size, widths = guide.model.config.object_size, [np.sqrt(np.prod(one["box"][2:])) for one in objects if "box" in one]
    width = max(SMALLEST_OBJECT, round(float(np.median(widths)), 1)) if widths else size
    if 1 / _OTHER_SIZE <= width / size <= _OTHER_SIZE:
        return None
    return width if held_out_f1([Trial.of(guide, each.excerpt()) for each in examples], Lesson()) < _SUITED else None


def _at_the_scale(width: float, guide: RICHGuide) -> RICHGuide:
    """A copy of `guide`, whose weights suit objects of any size."""
    config = guide.model.config
    log.info(
        f"the labelled objects are about {width:g} pixels wide, not {config.object_size:g}, so that is the new size"
    )
    scaled = RICHGuide(RICHModel(replace(config, object_size=width)), VotingEncoder(config))
    weights = guide.state_dict()
    for name in "scenes", "switch_probs":
        shape = getattr(scaled.model.scenery, name).shape[-2:]
        weights[f"model.scenery.{name}"] = resample(getattr(guide.model.scenery, name), shape)
    scaled.load_state_dict(weights)
    scaled.kinds = guide.kinds
    return scaled.to(guide.model.scenery.mean.device).eval()


def _named(guide: RICHGuide, pictures: list[Tensor], examples: list[Example], labels: Labels) -> Kinds | None:
    """Learn the labels' classes from the objects that `guide` finds at them."""
    tables, names = [], []
    for x, example, scene in zip(pictures, examples, labels.objects.values(), strict=True):
        outlines = outlines_of(guide, trace_likeliest(guide, x), x)
        centres = outlines.present.boxes(outlines.nodes).centre.cpu()
        classes = [each["kind"] for each in scene if not each["crowd"]] + [""]
        tables.append(outlines.features(x))
        names.append([cast(str, classes[label]) for label in matches(centres, example.centre, example.half)])
    if lost := sorted(set(labels.kinds).difference(*names)):
        log.warning(f"nothing that is labelled {some_of(lost)} was found, so no object will have that name")
    return None if lost == labels.kinds else kinds.name(tables, names, guide.kinds.sittings if guide.kinds else None)
