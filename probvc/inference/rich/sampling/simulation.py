"""Exact draws of latents and noisy images from the model, against which any inference can be checked."""

from typing import Any

import torch
from pyro import poutine
from pyro.poutine.util import prune_subsample_sites
from torch import Tensor

from probvc.errors import InputError, need, whole_number
from probvc.inference.arguments import Callee, model_or_run, unwrapped
from probvc.inference.latents import latents
from probvc.models.rich import RICHModel

_BATCH, _PATIENCE = 32, 30  # scenes that are tried at once, and the batches that may go by with none accepted


@model_or_run
@torch.no_grad()
def simulate(model: Callee, count: int) -> tuple[dict[str, Tensor], Tensor]:
    """Scenes from RICH's joint p(x, z), exactly: each is kept with the probability that its factors give it.

    Args:
        model: A RICH model or a subclass.
        count: How many.

    Returns:
        Each latent site's value by its name, and the images [count, 3, H, W] with their pixel noise.

    Example:
        >>> import probvc
        >>> latents, x = simulate(probvc.load("rich-shapes2d"), 2)
        >>> latents["part_pres"].shape, x.shape
        (torch.Size([2, 4, 4]), torch.Size([2, 3, 128, 128]))
    """
    need(inner := unwrapped(model), RICHModel, "simulate needs the model of a RICH run")
    count, in_vain = whole_number(count, "count"), 0
    kept: list[dict[str, Tensor]] = []
    while sum(len(each["image"]) for each in kept) < count:
        with inner.using("hard"):
            trace = prune_subsample_sites(poutine.trace(model).get_trace(batch_size=_BATCH))
        trace.compute_log_prob(lambda _, site: site["is_observed"])
        sites: Any = trace.nodes
        log_factor = sum(sites[name]["log_prob"].reshape(_BATCH, -1).sum(1) for name in trace.observation_nodes)
        values = latents(trace) | {"image": sites["image"]["value"].flatten(0, -4)}
        accepted = torch.rand(_BATCH, device=values["image"].device).log() <= log_factor
        kept.append({name: value[accepted] for name, value in values.items()})
        in_vain = 0 if accepted.any() else in_vain + 1
        if in_vain > _PATIENCE:
            raise InputError(
                f"this model's factors rejected {_BATCH * _PATIENCE} scenes in a row; generate draws near ones"
            )
    values = {name: torch.cat([each[name] for each in kept])[:count] for name in kept[0]}
    return values, values.pop("image")
