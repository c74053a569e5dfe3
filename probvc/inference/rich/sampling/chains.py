"""The posterior over whole trees, by Markov chains that start from the guide."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from probvc import memory
from probvc.errors import need, whole_number
from probvc.guides.rich import RICHGuide
from probvc.inference.arguments import Callee, pair_or_run, unwrapped
from probvc.inference.likelihood import check_samples, renders_at_once
from probvc.inference.rich.sampling.draws import Draws
from probvc.inference.rich.sampling.kernel import Kernel
from probvc.inference.rich.sampling.target import Target
from probvc.models.images import Images, as_images, visible_pixels
from probvc.models.rich import RICHModel

_BYTES = 200  # the least that a chain's gradient takes, for each of the model's pixels


@pair_or_run
@torch.no_grad()
def mcmc(
    model: Callee,
    guide: Callee,
    x: Images,
    samples: int = 200,
    *,
    pixel_mask: Tensor | None = None,
    chains: int = 10,
    warmup: int = 15,
) -> Draws:
    """Draw whole trees from RICH's posterior p(z | x): which nodes there are, under which parents, and where.

    Every move is accepted or rejected by the model's own joint. The guide only starts the chains, and proposes.

    Args:
        model: A RICH model or a subclass. To hold some sites fixed, pass `pyro.condition(model, values)`.
        guide: Its guide.
        x: Images [n, 3, H, W] in [0, 1].
        samples: Draws for each image, which its chains share equally. Each costs a chain one sweep of the moves.
        pixel_mask: [H, W] or [n, H, W], true where a pixel is seen.
        chains: For each image. They run as a batch.
        warmup: The sweeps that each chain takes before its first draw. They tune its step sizes.

    Returns:
        Each site's values by its name, draws first, such as `part_pose` [samples, n, objects, parts, 5].

    Example:
        >>> import probvc
        >>> run, x = probvc.load("rich-shapes2d"), probvc.data.load("shapes2d", "test").images([0])
        >>> mcmc(run, x, samples=2, warmup=0)["part_pres"].shape
        torch.Size([2, 1, 4, 4])
    """
    x = as_images(x, unwrapped(model), pixel_mask)
    samples, warmup = check_samples(samples, len(x)), whole_number(warmup, "warmup", least=0)
    chains = min(whole_number(chains, "chains"), samples)
    groups = []
    for target in targets(model, guide, x, pixel_mask, chains):
        with target.running():
            kernel, state, kept = Kernel(target), target(target.guide({}).values), []
            size = sum(value.nbytes for value in state.values.values()) * len(x) / len(target.x)
            memory.require(2 * size * samples / chains, f"{samples} samples of {len(x)} images", x.device)
            for _ in range(warmup):
                state = kernel(state, adapt=True)
            for _ in range(math.ceil(samples / chains)):
                state = kernel(state)
                kept.append(state.values | target.held | {"log_joint": state.log_density})
        groups.append({name: torch.stack([each[name] for each in kept]) for name in kept[0]})
    sites = {name: torch.cat([group[name] for group in groups], 2) for name in groups[0]}
    return Draws(sites, samples, model, guide, x, pixel_mask, target.free)


def targets(model: Callee, guide: Callee, x: Tensor, pixel_mask: Tensor | None, chains: int) -> Iterator[Target]:
    """The images, a few at a time. A conditioned model, or a guide for just these images, must see them all at once."""
    need(inner := unwrapped(model), RICHModel, "sampling trees needs the model of a RICH run")
    visible = visible_pixels(pixel_mask, x)
    step = max(1, renders_at_once(model, x) // chains) if model is inner and isinstance(guide, RICHGuide) else len(x)
    pixels = math.prod(inner.seen_as((x.shape[2], x.shape[3])))
    memory.require(
        _BYTES * pixels * chains * min(step, len(x)), f"{chains} chains on images of {list(x.shape)}", x.device
    )
    for start in range(0, len(x), step):
        own = slice(start, start + step)
        yield Target(model, guide, x[own], None if visible is None else visible[own], chains)
