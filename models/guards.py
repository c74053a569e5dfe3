"""Refuse the uses of Pyro's tools that would give a wrong number without an error.

Every model and guide draws its sites inside the plate over images, so that plate does the checking.
"""

from typing import Any

import pyro
import torch
from pyro.distributions import MaskedDistribution
from pyro.infer.autoguide.effect import AutoMessenger
from pyro.infer.autoguide.initialization import InitMessenger
from pyro.poutine.indep_messenger import IndepMessenger
from pyro.poutine.replay_messenger import ReplayMessenger
from pyro.poutine.runtime import _PYRO_STACK
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from probvc.distributions import Address, Presence, weight
from probvc.errors import InputError

_USE_DISCRETE = 'run it inside `with model.using("discrete"):`'


def need_full_precision(like: Tensor) -> None:
    """Rounding an image's mean to 16 bits shifts its log-likelihood by hundreds of nats."""
    autocast = torch.amp.is_autocast_available(like.device.type) and torch.is_autocast_enabled(like.device.type)
    if autocast or like.element_size() < 4:
        cause = "under torch.autocast" if autocast else f"in {like.dtype}"
        raise InputError(f"a model or guide cannot run {cause}, since 16 bits ruin its densities; use float32")


class ImagesPlate(pyro.plate):
    """`pyro.plate("images", count, dim=dim)`, which checks the handlers around it and the sites inside it."""

    def __init__(self, count: int, dim: int) -> None:
        for outer in _PYRO_STACK:
            if isinstance(outer, IndepMessenger) and outer.dim is not None and outer.dim >= dim:
                raise InputError(
                    f"the plate {outer.name!r} is at dim {outer.dim}, but this model takes every dim from {dim}; "
                    f"leave max_plate_nesting unset, or give a plate of your own dim={dim - 1}"
                )
        super().__init__("images", count, dim=dim)
        # MCMC and the autoguides all begin by running the model under one of these.
        self._initialising = any(isinstance(outer, InitMessenger | AutoMessenger) for outer in _PYRO_STACK)
        self._replayed = [outer.trace for outer in _PYRO_STACK if isinstance(outer, ReplayMessenger) and outer.trace]

    def _postprocess_message(self, msg: Any) -> None:
        super()._postprocess_message(msg)
        if msg["type"] != "sample" or site_is_subsample(msg):
            return
        if msg["is_observed"]:
            self._check_shape(msg)
        else:
            self._check_enumeration(msg)
            self._check_mode(msg)

    def _check_shape(self, site: Any) -> None:
        """Pyro would broadcast a value along a plate that its site is not in, and count it several times."""
        if not isinstance(site["value"], Tensor) or site["infer"].keys() & {"is_auxiliary", "_deterministic"}:
            return
        if torch.jit.is_tracing():
            return
        given, wanted = site["value"].shape, site["fn"].shape()
        if any(size not in (1, room) for size, room in zip(given[::-1], wanted[::-1], strict=False)):
            raise InputError(f"{site['name']} is given a value of shape {list(given)}, but its own is {list(wanted)}")

    def _check_enumeration(self, site: Any) -> None:
        if site["infer"].get("enumerate") and any(plate.dim > self.dim for plate in site["cond_indep_stack"]):
            raise InputError(
                f"{site['name']} cannot be enumerated: Pyro takes the nodes to be independent, but the image couples "
                "them. Use Trace_ELBO or TraceGraph_ELBO; for NUTS, condition the discrete sites on `likeliest`"
            )

    def _check_mode(self, site: Any) -> None:
        """Hard and relaxed mode leave absent nodes out of the density, which whatever infers them must do too."""
        if not (self._initialising or self._replayed) or site["mask"] is False:  # `Predictive` scores nothing
            return
        left_out = any(isinstance(handler, weight) for handler in _PYRO_STACK)
        if self._initialising and (left_out or isinstance(site["fn"], Presence | Address)):
            raise InputError(
                f"MCMC and autoguides need discrete mode, or {site['name']} has no proper density; {_USE_DISCRETE}, "
                "with the discrete sites conditioned"
            )
        for drawn in (trace.nodes.get(site["name"]) for trace in self._replayed):
            if left_out and drawn is not None and drawn["value"] is site["value"] and not _is_masked(drawn):
                raise InputError(
                    f"the model leaves out {site['name']} of absent nodes, and this guide does not; {_USE_DISCRETE}"
                )


def _is_masked(site: Any) -> bool:
    return isinstance(site["scale"], Tensor) or site["mask"] is not None or isinstance(site["fn"], MaskedDistribution)
