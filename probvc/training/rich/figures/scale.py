"""What the shipped tokenizer says about some images before any training: how large their things are."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from probvc.config.rich import SMALLEST_OBJECT
from probvc.data import Source
from probvc.data.source import Objects
from probvc.inference.batching import spread
from probvc.nn.rich.figures import FigureNet
from probvc.nn.rich.tiles import OBJECT_WIDTH
from probvc.training.rich.figures.proposals import proposals
from probvc.training.rich.figures.views import some_views

_VIEWS = 24
_SMALLEST = 8.0  # pixels
_ACROSS = 4  # a thing is at most this fraction of the image's side; a dish, a well or a pot is larger
_SURE = 0.5
_MOST_ENLARGED = 3.0  # how much larger than the examples' the size may be, to make room for other things
_FINER = 0.75  # small things are lost sooner than large ones, so the model's usual width is below theirs


class Sightings(NamedTuple):
    width: NDArray[np.float64]
    """In the images' pixels."""
    sureness: NDArray[np.float64]
    density: NDArray[np.float64]
    """One over the number of pixels that were searched for a thing of this width."""

    def usual_width(self) -> float | None:
        """The mean log width, in which the surest things count most. None if no thing is sure."""
        weights = (self.sureness - _SURE).clip(0) ** 4 * self.width * self.density
        return float(np.exp(np.average(np.log(self.width), weights=weights))) if weights.any() else None


def object_size(net: FigureNet, images: Source, marked: Objects, rng: np.random.Generator) -> float:
    """The width that the model takes as usual. Its nodes reach from a quarter of that to four times."""
    seen = sightings(net, images, rng).usual_width()
    if widths := [np.sqrt(np.prod(each["box"][2:])) for each in marked if "box" in each]:
        given = float(np.exp(np.log(np.clip(widths, 1, None)).mean()))
        seen = float(np.clip(seen or given, given, _MOST_ENLARGED * given))
    return round(max(_FINER * seen if seen else OBJECT_WIDTH, SMALLEST_OBJECT), 1)


def sightings(net: FigureNet, images: Source, rng: np.random.Generator) -> Sightings:
    """Each octave of sizes is searched at the scale that suits it."""
    side = np.median([np.sqrt(np.prod(images.shape(index))) for index in spread(len(images), _VIEWS)])
    rows = [np.zeros((0, 3))]
    for size in _SMALLEST * 2.0 ** np.arange(max(1, np.ceil(np.log2(side / _ACROSS / _SMALLEST)) + 1)):
        views = list(some_views(images, size, _VIEWS, rng))
        searched = sum(view.marked.size / view.zoom.prod() for view in views)
        for found in (proposals(net.read(view.x)) for view in views):
            width = np.sqrt((found.boxes[:, 2:] - found.boxes[:, :2]).prod(1)) * size / OBJECT_WIDTH
            kept = (abs(np.log2(width / size)) < 0.5) & (width < side / _ACROSS)
            rows.append(np.column_stack([width, found.sureness, np.full_like(width, 1 / searched)])[kept])
    return Sightings(*np.vstack(rows).T)
