"""Pictures of the kinds of thing that the tokenizer sees, from which a user can tell what to give examples of."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from scipy.cluster.hierarchy import fcluster, ward
from torch import Tensor

from probvc.nn.rich.figures import ZOOM
from probvc.nn.rich.tiles import resample
from probvc.training.rich.figures.likeness import Population
from probvc.training.rich.figures.proposals import Proposals
from probvc.training.rich.figures.views import View

_CLUSTERED, _KINDS, _SHOWN, _SIDE = 200, 6, 12, 64


def kinds_seen(
    found: Sequence[Proposals], views: Sequence[View], population: Population
) -> list[Float[Tensor, "things 3 side side"]]:
    """Ward's clusters of the surest things, from that of the very surest."""
    places = [(view, box) for view, each in zip(views, found, strict=True) for box in each.boxes]
    if len(surest := np.argsort(-population.sureness)[:_CLUSTERED]) < 2:
        return []
    looks = population.things[surest]
    kinds = fcluster(ward(looks / (looks.std(0) + 0.01)), _KINDS, "maxclust")
    members = (surest[kinds == kind][:_SHOWN] for kind in dict.fromkeys(kinds))
    return [torch.cat([_picture(*places[at]) for at in each]) for each in members]


def _picture(view: View, box: np.ndarray) -> Float[Tensor, "1 3 side side"]:
    centre, reach = ZOOM * (box[:2] + box[2:]) / 2, 0.7 * ZOOM * (box[2:] - box[:2]).max()
    (left, top), (right, bottom) = np.clip([centre - reach, centre + reach + 1], 0, None).astype(int)
    return resample(view.x[..., top:bottom, left:right], (_SIDE, _SIDE))
