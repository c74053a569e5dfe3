"""How like the wanted things another thing looks, by its colours and by a frozen encoder's features."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from probvc.config import RICHTraining
from probvc.errors import InputError
from probvc.hub import HubEncoder
from probvc.nn.rich.figures import ZOOM
from probvc.training.rich.figures.regions import Array, Labels, is_inner, means
from probvc.training.rich.figures.views import View

_COMPONENTS = 32
_PLAIN = 10  # so many of a description's numbers come from the pixels
_SUREST = 30
_RIDGE = 0.4
_ROUNDS, _ANCHOR = 3, 0.2  # of EM, and the share of the template that stays with the examples
LIKE, UNLIKE = 0.6, 0.4  # a thing is wanted above the first likeness, and stuff below the second
_FURTHER_LOOKS, _FEWEST_OF_A_LOOK = 3, 5
_SURE_OF_A_LOOK, _PARTLY_LIKE = 0.6, 0.2
_BESIDE = 0.7  # how common a further look may be beside the known ones, as a share of how common it is elsewhere

log = logging.getLogger(__name__)


def encoder(name: str) -> HubEncoder | None:
    """The one that `--features` names. If the default cannot be had, the run goes on without."""
    try:
        return None if name.lower() == "none" else HubEncoder(name, grid=1)
    except InputError as error:
        if name != RICHTraining.features:
            raise
        log.warning(f"going on with pixels alone, which tell kinds apart less well: {error}")
        return None


def deep_features(encoder: HubEncoder | None, views: Sequence[View]) -> list[Float[Tensor, "1 features rows columns"]]:
    """The leading principal components of each view's features, half whitened. Without an encoder there are none."""
    if encoder is None:
        return [view.x[:, :0, :1, :1] for view in views]
    grids = [encoder.inner_features(view.x) for view in views]
    tokens = torch.cat([grid[0].flatten(1).T for grid in grids])
    variances, axes = (each[..., -_COMPONENTS:] for each in torch.linalg.eigh(tokens.T.cov(correction=0)))
    axes = axes / (variances + 0.01 * variances.mean() + 1e-9) ** 0.25
    return [torch.einsum("nchw,cd->ndhw", grid, axes) for grid in grids]


def planes_of(view: View, deep: Tensor) -> Float[np.ndarray, "3+features height width"]:
    """Each pixel's colour and features."""
    colors = avg_pool2d(view.x, ZOOM)
    features = [interpolate(deep, colors.shape[2:], mode="bilinear")] if deep.numel() else []
    return torch.cat([colors, *features], 1)[0].numpy()


def describe(planes: Array, labels: Labels) -> Float[np.ndarray, "things numbers"]:
    """Each thing's colour, its contrast with its surround and with its middle, its texture, and its mean features."""
    color = means(colors := planes[:3], labels, count := labels.max() + 1)
    surround = means(colors, ndimage.maximum_filter(labels, 7) * (labels == 0), count, color)
    middle = means(colors, labels * is_inner(labels, 5), count, color)
    texture = np.sqrt((means(colors**2, labels, count) - color**2).clip(0).sum(1))
    looks = color, color - surround, middle - color, np.log(texture + 0.01)
    return np.column_stack([*looks, means(planes, labels, count)[:, 3:]])[1:]


def describe_stuff(planes: Array, taken: NDArray[np.bool_]) -> Float[np.ndarray, "places numbers"]:
    """Likewise for discs on a grid, but for those that lie on the `taken` pixels."""
    down, across = np.indices(taken.shape)
    discs = (1 + down // 24 * 99 + across // 24) * (np.hypot(down % 24 - 8, across % 24 - 8) < 7.5)
    discs = np.unique(discs, return_inverse=True)[1].reshape(taken.shape).astype(np.int32)
    return describe(planes, discs)[(np.bincount(discs.ravel(), taken.ravel()) / np.bincount(discs.ravel()))[1:] < 0.3]


class Population(NamedTuple):
    """The things that the tokenizer proposes in some views, and places that are not things."""

    things: Float[np.ndarray, "things numbers"]
    sureness: Float[np.ndarray, " things"]
    stuff: Float[np.ndarray, "places numbers"]
    view: Int[np.ndarray, " things"]
    image: Int[np.ndarray, " views"]
    """As in `View`."""

    def surest(self, among: NDArray[np.bool_] | bool = True) -> Float[np.ndarray, "examples numbers"]:
        """The things that stand for examples where the user has given none."""
        sureness = self.sureness * among
        return self.things[np.argsort(-sureness)[: min(_SUREST, 1 + (sureness > 0.5).sum() // 4)]]

    def likeness(self, looks: Sequence[Array]) -> Float[np.ndarray, " things"]:
        """Near 1 for a thing that has one of these `looks`, and near 0 for stuff and for other kinds."""
        return np.max([self._likeness_to(examples) for examples in looks], 0)

    def looks(self, examples: Float[np.ndarray, "examples numbers"]) -> list[Array]:
        """The `examples`, and some of each further look that their kind has.

        Three examples cannot show every stain, light or species. So what stands out in images that lack the wanted
        things is another look of theirs if it is partly like them, about as sure, and seldom seen beside them.
        """
        looks, likeness, sure = [examples], self._likeness_to(examples), self.sureness > _SURE_OF_A_LOOK
        known, same_image = sure & (likeness > LIKE), self.image[:, None] == self.image
        rejected = sure & ~known
        for _ in range(_FURTHER_LOOKS if known.any() else 0):
            wanted = likeness > LIKE
            ours, others = (same_image @ self._in_views(each * self.sureness**3) for each in (wanted, rejected))
            lacks = (ours < others / 2) & (self.image >= 0)
            further = self._likeness_to(look := self.surest(rejected & lacks[self.view]))
            gained, beside = rejected & (further > LIKE), ~lacks & (ours > 0)
            if (gained & lacks[self.view]).sum() < _FEWEST_OF_A_LOOK or not beside.any():
                break
            surer = np.quantile(self.sureness[gained], 0.9) / np.quantile(self.sureness[known], 0.9) - 1
            apart = self._in_views(gained)[beside].mean() < _BESIDE * self._in_views(gained)[lacks].mean()
            if apart and np.median(likeness[gained]) + surer > _PARTLY_LIKE:
                looks, likeness = [*looks, look], np.maximum(likeness, further)
            rejected &= ~gained
        return looks

    def _in_views(self, of_things: NDArray[Any]) -> Float[np.ndarray, " views"]:
        return np.bincount(self.view, of_things, len(self.image))

    def _likeness_to(self, examples: Float[np.ndarray, "examples numbers"]) -> Float[np.ndarray, " things"]:
        """A linear discriminant that is 0 for the usual stuff, and 1 for the usual thing of the `examples`' look.

        That usual thing is found by EM, among the things that are sure.
        """
        if not len(self.things):
            return self.sureness
        seen = np.vstack([self.things[self.sureness > 0.25], self.stuff, examples])
        unit = seen.std(0) + 0.01
        unit[_PLAIN:] = unit[_PLAIN:].sum() / max(1, len(unit) - _PLAIN)
        origin = self.stuff.mean(0) if len(self.stuff) else 0 * unit
        things, examples = (self.things - origin) / unit, (examples - origin) / unit
        covariance = np.cov((seen / unit).T, bias=True) + _RIDGE * np.eye(len(unit))
        template = given = examples.mean(0)
        for least in 0.3, *[0.5] * _ROUNDS:
            axis = np.linalg.solve(covariance, template)
            likeness = things @ axis / (template @ axis + 1e-9)
            weights = (likeness > least) * (self.sureness > 0.3) * self.sureness**3
            template = _ANCHOR * given + (1 - _ANCHOR) * (weights @ things + 0.3 * given) / (weights.sum() + 0.3)
        return likeness
