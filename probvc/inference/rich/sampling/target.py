"""The density that the chains sample: the model's own joint, or a step on the way to it from the guide."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import pyro
import torch
from jaxtyping import Bool, Float
from pyro import poutine
from pyro.distributions import Independent, Normal, StudentT
from pyro.distributions.util import scale_and_mask
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from probvc.guides.rich import TreeGuide
from probvc.inference.arguments import Callee, unwrapped
from probvc.inference.latents import mask_option
from probvc.models.images import visible_pixels
from probvc.models.program import overridden
from probvc.models.rich import Level, RICHModel

Sites = dict[str, Tensor]
"""A tensor [chains, images, ...] for each of some sites, in the shape of its plates."""
OfChains = Float[Tensor, "chains images"]

_STRAYS = 0.04  # the number of subtrees in an image that r is expected to take from the prior
_FREEDOM = 4.0  # of the tails that the guide's Gaussians are given


class State(NamedTuple):
    """The chains' latents, as the model or the guide scores them. An absent node's latents are kept, but not scored."""

    values: Sites
    log_probs: Sites
    """Of each latent, node by node, given those before it."""
    alive: Sites
    """Whether each latent is in the density."""
    log_density: OfChains

    def log_prob_of(self, nodes: Sites) -> Tensor:
        """The log density with which the program would draw these `nodes` of each site."""
        return sum(
            (total(self.log_probs[name] * chosen) for name, chosen in nodes.items()), torch.zeros_like(self.log_density)
        )


class Target:
    """π(z) ∝ p(x, z)^β r(z | x)^(1 - β), for each image's `chains`: at β = 1 the posterior, and at 0 nearly the guide.

    The model and the guide are called as they are, inside a plate over the chains, so they may be subclasses, and may
    be conditioned.
    """

    def __init__(self, model: Callee, guide: Callee, x: Tensor, pixel_mask: Tensor | None, chains: int) -> None:
        self.model: RICHModel = unwrapped(model)
        self.x, self.visible, self.chains = x, visible_pixels(pixel_mask, x), chains
        self.shape = self.model.seen_as((x.shape[2], x.shape[3]))
        self.beta, self._defence = 1.0, _STRAYS / len(self.model.levels[0].cells_over(self.shape))
        options: dict[str, Any] = mask_option(pixel_mask, model, guide)
        # Calling the module itself would also enter each of its weights in Pyro's store, which is slow.
        self._model = partial(self.model.forward if model is self.model else model, x, **options)
        self._guide: Callable[[], Any] = partial(guide, x, **options)
        if isinstance(guide, TreeGuide) and not overridden(guide, "forward"):
            self._guide = partial(guide.sample_tree, guide.read(x, **options))
        self._guide = _HeavyTails()(self._guide)

        with self.model.using("hard"):
            sites = self._sites(self._model, {}, {})
        self.free = {name: site for name, site in sites.items() if not site["is_observed"]}
        """The sites that the chains move, as in one trace of the model."""
        with self.model.using("hard"):
            self.guided = self._sites(self._guide, {}, {})
        """The sites of one trace of the guide."""
        held = (name for name, site in sites.items() if site["is_observed"] and name in self.guided)
        self.held = {name: sites[name]["value"].expand(sites[name]["fn"].shape()) for name in held}
        """The latents on which the model is conditioned."""

    @contextmanager
    def running(self) -> Iterator[None]:
        """The context in which to move the chains."""
        with ExitStack() as contexts:
            for each in poutine.block(), self.model.using("hard"), pyro.validation_enabled(False):
                contexts.enter_context(each)
            if not self.model.config.tiled:
                contexts.enter_context(self.model.memory.decoded_once())
            yield

    def __call__(self, values: Sites, redrawn: Sites | None = None) -> State:
        """The state at these `values`, but for the nodes that are `redrawn` from their priors."""
        sites = self._sites(self._model, values, redrawn or {})
        state = self._state(sites)
        observed = (site for site in sites.values() if site["is_observed"])
        log_joint = state.log_density + sum(
            total(_weighed(site["fn"].log_prob(site["value"]), site)) for site in observed
        )
        if self.beta == 1:
            return state._replace(log_density=log_joint)
        return state._replace(log_density=self.log_start(state).lerp(log_joint, self.beta))

    def guide(self, values: Sites, redrawn: Sites | None = None) -> State:
        """The same under the guide. It draws whatever has no value."""
        return self._state(self._sites(self._guide, values | self.held, redrawn or {}))

    def start(self) -> State:
        """A draw from r."""
        values, top = self.guide({}).values, self.model.levels[0]
        shape = self.chains, len(self.x), len(top.cells_over(self.shape)), *[1] * (-top.dim - 1)
        return self(values, dict.fromkeys(self.subtree(top), torch.rand(shape, device=self.x.device) < self._defence))

    def log_start(self, state: State) -> OfChains:
        """log r(z | x), where r is the guide, but that a top node's subtree is now and then the prior's.

        The guide knows only one of the many ways to describe an object, and would all but rule out the others.
        """
        guided, top = self.guide(state.values), self.model.levels[0]
        shape = self.chains, len(self.x), len(top.cells_over(self.shape))
        log_q, log_p = (guided.log_density.new_zeros(shape) for _ in range(2))
        for name in self.subtree(top):
            log_q = log_q + guided.log_probs[name].reshape(*shape, -1).sum(3)
            log_p = log_p + state.log_probs[name].reshape(*shape, -1).sum(3)
        mixture = (log_q + math.log(1 - self._defence)).logaddexp(log_p + math.log(self._defence))
        return guided.log_density + total(mixture - log_q)

    def subtree(self, level: Level) -> list[str]:
        """The free sites of this level's nodes and of all below them."""
        return [
            name for name, site in self.free.items() if any(level.dim == each.dim for each in site["cond_indep_stack"])
        ]

    def _sites(self, program: Callable[[], Any], values: Sites, redrawn: Sites) -> dict[str, Any]:
        with _Given(values, redrawn) as given, pyro.plate("chains", self.chains, dim=self.model.images_dim - 1):
            program()
        return given.sites

    def _state(self, sites: dict[str, Any]) -> State:
        free = {name: site for name, site in sites.items() if name in self.free}
        unscaled = {name: site["fn"].log_prob(site["value"]) for name, site in free.items()}
        weights = {name: _weighed(torch.ones_like(unscaled[name]), site) for name, site in free.items()}
        alive = {name: weight > 0 for name, weight in weights.items()}
        log_probs = {name: unscaled[name] * alive[name] for name in free}
        nothing = self.x.new_zeros(self.chains, len(self.x), dtype=torch.double)
        log_density = sum((total(unscaled[name] * weights[name]) for name in free), nothing)
        return State({name: site["value"] for name, site in free.items()}, log_probs, alive, log_density)


class _Given(Messenger):
    """Give latents their `values`, but draw the nodes that are `redrawn` afresh. Keeps the `sites` that it sees."""

    def __init__(self, values: Sites, redrawn: Sites) -> None:
        super().__init__()
        self.values, self.redrawn = values, redrawn
        self.sites: dict[str, Any] = {}

    def __enter__(self) -> "_Given":
        super().__enter__()
        return self

    def _pyro_sample(self, msg: Any) -> None:
        if msg["value"] is None and (name := msg["name"]) in self.values:
            kept = self.values[name]
            msg["value"] = where(self.redrawn[name], msg["fn"].sample(), kept) if name in self.redrawn else kept

    def _pyro_post_sample(self, msg: Any) -> None:
        if not site_is_subsample(msg) and not msg["infer"].get("_deterministic"):
            self.sites[msg["name"]] = msg.copy()


class _HeavyTails(Messenger):
    """Put a Student's t in each Gaussian's place. A chain cannot leave a point that its proposal could hardly reach."""

    def _pyro_sample(self, msg: Any) -> None:
        if isinstance(normal := getattr(msg["fn"], "base_dist", None), Normal) and isinstance(msg["fn"], Independent):
            msg["fn"] = StudentT(_FREEDOM, normal.loc, normal.scale).to_event(msg["fn"].event_dim)


def _weighed(log_prob: Tensor, site: Mapping[str, Any]) -> Tensor:
    return scale_and_mask(log_prob, site["scale"], site["mask"])


def metropolis(state: State, proposed: State, log_odds: Tensor | float = 0.0) -> State:
    """Accept or reject, chain by chain. `log_odds` is log q(state | proposed) - log q(proposed | state)."""
    accepted = torch.rand_like(state.log_density) < acceptance(state, proposed, log_odds)

    def merged(new: Sites, old: Sites) -> Sites:
        return {name: where(accepted, new[name], old[name]) for name in old}

    return State(
        merged(proposed.values, state.values),
        merged(proposed.log_probs, state.log_probs),
        merged(proposed.alive, state.alive),
        proposed.log_density.where(accepted, state.log_density),
    )


def acceptance(state: State, proposed: State, log_odds: Tensor | float) -> OfChains:
    return (proposed.log_density - state.log_density + log_odds).nan_to_num(-math.inf).clamp(max=0).exp()


def total(of_nodes: Tensor) -> OfChains:
    """The sum for each chain of each image."""
    return of_nodes.flatten(2).sum(2, dtype=torch.double)


def where(chosen: Bool[Tensor, "..."], new: Tensor, old: Tensor) -> Tensor:
    """`new` for the `chosen` chains or nodes, and `old` for the others."""
    return new.where(padded(chosen, new), old)


def padded(leading: Tensor, like: Tensor) -> Tensor:
    """`leading`, with a further dimension of 1 for each that `like` has beyond it."""
    return leading[(..., *[None] * (like.dim() - leading.dim()))]
