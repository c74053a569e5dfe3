"""The likeliest tree of an image, as latents, as a picture, and as the records of `scenes.jsonl`."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

from pyro.poutine.trace_struct import Trace
from torch import Tensor

from probvc.errors import need
from probvc.guides.rich import TreeGuide
from probvc.inference.latents import takes_any_shape, trace_likeliest
from probvc.inference.rich.display import Parse, Parses
from probvc.inference.rich.matching.trees import Pixels, masks_of, records
from probvc.inference.rich.outlines import Outlines
from probvc.inference.rich.traces import presence_of, tree_of
from probvc.models.images import Images, as_images


class Masks(NamedTuple):
    """[images, H, W] each: 0 for the background, and 1, 2, ... for an image's nodes as `parse` lists them."""

    objects: Tensor
    parts: Tensor


def parse(guide: Callable[..., Any], x: Images) -> list[dict[str, Any]]:
    """RICH's likeliest parse of each image, as in a line of `scenes.jsonl`, in the pixels of `x`.

    A notebook shows the list, or any one of its parses, as a picture.

    Args:
        guide: A RICH guide, or the result of `refine`.
        x: Images [n, 3, H, W] in [0, 1].

    Returns:
        For each image its `width`, `height`, `objects` and `count`: the `mean` number of objects, and the `low` and
        `high` ends of a 90% interval. An object has `x`, `y`, `size`, `angle`, `depth`, `probability`, `kind` and
        `parts`, and a part also its `template` and `color`.

    Example:
        >>> import probvc
        >>> run, x = probvc.load("rich-shapes2d"), probvc.data.load("shapes2d", "test").images(range(2))
        >>> sorted(parse(run.guide, x)[0])
        ['count', 'height', 'objects', 'width']
    """
    x = as_images(x, guide)
    trace = trace_likeliest(guide, x)
    if takes_any_shape(guide):
        return Parses(map(Parse, outlines_of(cast(TreeGuide, guide), trace, x).records(presence_of(trace), x), x))
    return Parses(map(Parse, records(trace, [Pixels(*x.shape[-2:])] * len(x)), x))


def outlines_of(guide: TreeGuide, trace: Trace, x: Images) -> Outlines:
    """The objects in a trace of a tiled model's guide on the images `x`."""
    return Outlines(guide.model, tree_of(trace)["part"], (x.shape[2], x.shape[3]), guide.lesson)


def masks(guide: TreeGuide, x: Images) -> Masks:
    """Which object, and which part, shows in each pixel of the likeliest parse.

    Args:
        guide: A RICH guide, or the result of `refine`.
        x: Images [n, 3, H, W] in [0, 1].

    Returns:
        `objects` and `parts`, each [n, H, W]: 0 for the background, and 1, 2, ... for nodes as `parse` lists
        them.
    """
    need(guide, TreeGuide, "masks needs the guide of a RICH run")
    trace = trace_likeliest(guide, x)
    if takes_any_shape(guide):
        return Masks(*[outlines_of(guide, trace, x).labels()] * 2)
    return Masks(*masks_of(guide.model, tree_of(trace)))
