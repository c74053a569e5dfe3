"""Sort a run's objects into kinds: by clustering, or by the names in some labels."""

import math
import warnings
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture

from probvc.data import Source
from probvc.guides.rich import RICHGuide
from probvc.guides.rich.kinds import FEATURES, TERMS, BatchEffects, Kinds, Table
from probvc.inference.batching import as_tensor, read_ahead, spread
from probvc.inference.latents import trace_likeliest
from probvc.inference.rich.parsing import outlines_of
from probvc.inference.rich.tiled.mosaic import in_groups

_MOST_IMAGES, _MOST_OBJECTS, _MOST_PIXELS = 128, 2500, 2**21  # pixels at the model's scale
_OBJECTS_PER_KIND = 10
_CLUSTERED = 5  # the first features: size, elongation and colour
_FINEST = 0.05  # a smaller difference in any feature is noise, however alike the objects are


def find_kinds(guide: RICHGuide, images: Source) -> Kinds | None:
    """The kinds of the objects that `guide` finds in a sample of `images`."""
    tables: list[Table] = []
    order = np.random.default_rng(0).permutation(spread(len(images), _MOST_IMAGES)).tolist()
    pixels = np.cumsum([math.prod(guide.model.seen_as(images.shape(index))) for index in order])
    chosen = read_ahead(images, order[: max(1, sum(pixels <= _MOST_PIXELS))])
    for table in in_groups(partial(_features, guide), chosen, guide):
        tables.append(table)
        if sum(map(len, tables)) > _MOST_OBJECTS:
            break
    return cluster(tables, guide.model.config.templates)


def _features(guide: RICHGuide, images: list[NDArray[Any]]) -> list[Table]:
    x = as_tensor(np.stack(images), next(guide.parameters()).device)
    outlines = outlines_of(guide, trace_likeliest(guide.forward, x), x)
    features, owners = outlines.features(x), outlines.boxes.image.cpu().numpy()
    return [features[owners == row] for row in range(len(x))]


def cluster(tables: Sequence[Table], most: int) -> Kinds | None:
    """A Gaussian mixture with diagonal covariances, and as many components, up to `most`, as the BIC wants."""
    if sum(map(len, tables)) < 2:
        return None
    tables = [table for table in tables if len(table)]
    batch_effects = batch_effects_of(tables)
    features = np.concatenate([batch_effects.relative(table) for table in tables])[:, :_CLUSTERED]
    scale = np.hypot(features.std(0), _FINEST)
    features, counts = features / scale, range(1, max(1, min(most, len(features) // _OBJECTS_PER_KIND)) + 1)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # as when sprites repeat exactly
        options = {"covariance_type": "diag", "reg_covar": 0.05, "n_init": 2, "random_state": 0}
        mixtures = [GaussianMixture(count, **options).fit(features) for count in counts]
    mixture = min(mixtures, key=lambda each: each.bic(features))
    mean, precision = mixture.means_ * scale, mixture.precisions_ / scale**2
    weights = np.zeros((len(mean), TERMS))  # of each component's log density, multiplied out
    weights[:, :_CLUSTERED], weights[:, 2 * FEATURES : 2 * FEATURES + _CLUSTERED] = precision * mean, -precision / 2
    weights[:, -1] = np.log(mixture.weights_) + (np.log(precision) - precision * mean**2).sum(1) / 2
    return Kinds(batch_effects, tuple(map(_stored, weights[np.argsort(-mixture.weights_)])))


def name(tables: Sequence[Table], names: Sequence[Sequence[str]], batch_effects: BatchEffects | None) -> Kinds:
    """Logistic regression from each image's features to its objects' `names`, of which "" is unknown."""
    batch_effects = batch_effects or batch_effects_of([table for table in tables if len(table)])
    terms = np.concatenate([np.hstack([batch_effects.relative(table), table]) for table in tables if len(table)])
    classes = np.array([each for image in names for each in image], object)
    terms, classes = terms[classes != ""], classes[classes != ""]
    weights = np.zeros((len(known := sorted(set(classes))), TERMS))
    if len(known) > 1:
        mean, scale = terms.mean(0), np.hypot(terms.std(0), _FINEST)
        fitted = LogisticRegression(C=0.1, class_weight="balanced", max_iter=1000).fit((terms - mean) / scale, classes)
        slopes = fitted.coef_ / scale  # of two classes, only the second has a row
        weights[-len(slopes) :, : 2 * FEATURES] = slopes
        weights[-len(slopes) :, -1] = fitted.intercept_ - slopes @ mean
    return Kinds(batch_effects, tuple(map(_stored, weights)), tuple(known))


def batch_effects_of(tables: Sequence[Table]) -> BatchEffects:
    """By the method of moments: the images' medians vary by chance, and by more if their stain or light differs."""
    medians, counts = np.array([np.median(table, axis=0) for table in tables]), np.array(list(map(len, tables)))
    squares = sum(table.var(0) * len(table) for table in tables)
    chance = np.pi / 2 * squares / max(1, (counts - 1).sum()) + _FINEST**2  # a median's variance, times its count
    between = (medians.var(0) - chance * (1 / counts).mean()).clip(1e-3 * chance)
    return BatchEffects(_stored(np.median(medians, axis=0)), _stored(chance / between))


def _stored(numbers: Iterable[float]) -> tuple[float, ...]:
    return tuple(float(f"{each:.5g}") for each in numbers)
