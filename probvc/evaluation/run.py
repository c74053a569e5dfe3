"""`probvc.evaluate`, whose result the command prints."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import pyro

from probvc import data as sources
from probvc.config.base import Projection, Reading
from probvc.config.registry import model_name, row_of
from probvc.data.labels.region import Region
from probvc.data.synthetic.generated import GeneratedSource
from probvc.errors import InputError, finite_number, need, whole_number
from probvc.evaluation import scores
from probvc.evaluation.factors import is_full_grid
from probvc.evaluation.rich.labelled import labelled_scores
from probvc.guides import RICHGuide
from probvc.inference.likelihood import MOST_SAMPLES
from probvc.inference.rich.selection import Selection
from probvc.machine import seeded
from probvc.runs.run import Run

# By default an evaluation takes less time than the training that it judges.
_GENERATED_SCENES, _WEIGHED_IMAGES, _WEIGHED_PIXELS = 2000, 200, 2**21


def evaluate(
    run: Run[Any, Any],
    data: Any = None,
    *,
    split: str | None = None,
    limit: int | None = None,
    likelihood_limit: int | None = None,
    samples: int = 50,
    seed: int = 0,
    quick: bool = False,
    labels: str | os.PathLike[str] | None = None,
    ignore: Sequence[str] = (),
    radius: float | None = None,
    threshold: float = 0.5,
    kinds: Sequence[str] = (),
    region: str | os.PathLike[str] | None = None,
    min_area: float = 0,
    max_area: float | None = None,
    exclude_edge: bool = False,
    key: str | None = None,
    layout: str | None = None,
    range: tuple[float, float] | None = None,
    channel: str | int | None = None,
    z: Projection | None = None,
) -> dict[str, Any]:
    """Score a run by every metric that the data's labels allow. The arguments are the flags of `probvc evaluate`.

    Args:
        run: From `load` or `fit`.
        data: Anything that `fit` takes; by default, the run's own data.
        split: Of a path or a name. By default the test split of the run's own data or of a built-in set, and all of
            any other. Concepts are scored on the whole of a full grid of factors, as the papers do.
        limit: Score only so many images. By default all; but 2,000 of a built-in set's scenes, and 750 if a pretrained
            encoder must embed them.
        likelihood_limit: The ELBO, the NLL and a tree's masks use only the first so many. By default 200, or for a
            tiled model as many as hold two million pixels.
        samples: Posterior samples for each image.
        seed: Seeds the samples. The caller's random numbers stay as they were.
        quick: Rougher estimates will do.
        labels: Score RICH's objects against these instead: any file or folder that `data.read_labels` takes.
        ignore: Classes of the labels that need not be found.
        radius: How near to a label, in pixels, an object must be found.
        threshold: With `labels`, score only objects that are at least this probable.
        kinds: With `labels`, score only objects of these kinds.
        region: With `labels`, score only what lies in this mask or polygon, or in those of this folder.
        min_area: With `labels`, drop found objects of fewer pixels.
        max_area: With `labels`, drop found objects of more pixels.
        exclude_edge: With `labels`, score no object that touches the image's edge, whether found or labelled.
        key: As for `probvc.data.load`.
        layout: Likewise.
        range: Likewise.
        channel: Likewise.
        z: Likewise.

    Returns:
        Each score by its name.
    """
    need(run, Run, "evaluate needs a run, as probvc.load gives it")
    limit = None if limit is None else whole_number(limit, "limit")
    if likelihood_limit is not None:
        likelihood_limit = whole_number(likelihood_limit, "likelihood_limit", least=0)
    samples = whole_number(samples, "samples", most=MOST_SAMPLES)
    seed = whole_number(seed, "seed", least=0, most=2**31)
    threshold = finite_number(threshold, "threshold")
    radius = None if radius is None else finite_number(radius, "--radius")
    kinds = tuple(map(str, [kinds] if isinstance(kinds, str) else kinds))
    wanted = Selection(threshold, kinds, min_area, max_area, exclude_edge)
    if labels is None and (ignore or radius is not None or region is not None or wanted != Selection()):
        raise InputError("--ignore, --radius, --threshold, --kinds, --region and limits on objects need --labels")
    if radius is not None and radius <= 0:
        raise InputError(f"--radius must be a positive number of pixels, not {radius:g}")
    if labels is not None and not isinstance(run.guide, RICHGuide):
        raise InputError(f"--labels needs a rich run, but this is a {model_name(run.config)} run")
    reading = Reading(key=key, layout=layout, range=range, channel=None if channel is None else str(channel), z=z)
    source, unseen = sources.held_out(run.config, data, split, reading), None
    if split is None and (split := sources.usual_split(data)) and row_of(run.config).whole_grids:
        whole = (
            source if source.factors is None else sources.load_for(run.config, data or run.config.data, None, reading)
        )
        if is_full_grid(whole.factors):
            source, unseen, split = whole, source, None
    found: dict[str, Any]
    with seeded(run.device, seed), pyro.validation_enabled(False):
        if labels is None:
            found = scores.evaluate(
                run,
                source,
                limit=limit or _scored(run, source),
                likelihood_limit=_weighed(run, source) if likelihood_limit is None else likelihood_limit,
                samples=samples,
                quick=quick,
                split=split,
                unseen=unseen,
            )
        else:
            true = sources.read_labels(labels, source, ignore=ignore)
            wanted = replace(wanted, region=None if region is None else Region(region, source))
            found = labelled_scores(run.guide, source, true, wanted, radius, limit)
    if isinstance(run.guide, RICHGuide) and (labels is not None or run.guide.lesson):
        found["used_labels"] = run.guide.lesson is not None
    return found


def _scored(run: Run[Any, Any], source: sources.Source) -> int | None:
    return row_of(run.config).scored_images or (_GENERATED_SCENES if isinstance(source, GeneratedSource) else None)


def _weighed(run: Run[Any, Any], source: sources.Source) -> int:
    if not (isinstance(run.guide, RICHGuide) and run.guide.model.config.tiled):
        return _WEIGHED_IMAGES
    pixels = (math.prod(run.guide.model.seen_as(source.shape(index))) for index in range(len(source))[:_WEIGHED_IMAGES])
    return sum(total <= _WEIGHED_PIXELS for total in accumulate(pixels))
