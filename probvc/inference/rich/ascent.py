"""RICH's likeliest tree: the guide's mode, and then ascent on the model's own joint density.

Each node that the guide thought possible is first made present just if that raises the joint. The nodes' continuous
latents then take a few gradient steps, and among tiles, one node is tried in the place of several that overlap.
Addresses, and the latents of whole images, stay at their modes. Only the model's `forward` gives the density, so this
serves any subclass.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from pyro import poutine
from pyro.distributions import Normal
from pyro.poutine.messenger import Messenger
from pyro.poutine.trace_struct import Trace
from pyro.poutine.util import prune_subsample_sites
from torch import Tensor
from torch.distributions import constraints
from torch.nn.functional import pad

from probvc.distributions import logits_of
from probvc.guides.rich import TreeGuide
from probvc.inference.latents import likeliest_of, mask_option, trace_modes
from probvc.models.images import visible_pixels
from probvc.models.rich import RICHModel
from probvc.models.rich.canvas import Tiled
from probvc.models.rich.likelihood import OnBackground
from probvc.nn.rich.backgrounds import Backdrop
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.tiles import Shape, Tiles
from probvc.nn.rich.unions import unions

_POSSIBLE = 0.03  # the least probability, under the guide, of a node that is tried
_RATE = 3.0  # the length of the first step, in the guide's standard deviations
_GENTLE = 0.3  # nats for each of those deviations: a gentler slope gives a shorter step
_UNION_SPREAD = 0.04, 0.04, 0.015, 0.015, 0.1  # of a union's pose, of which the guide knows nothing
_TEMPER = 5.0  # nats for each unit of log odds: real errors are less independent than any likelihood here knows
_SURE = 12.0  # log odds beyond which nothing is told apart


def background_in(model: RICHModel, trace: Trace, shape: Shape) -> Backdrop | None:
    """What lies behind the nodes of a guide's trace, in images of `shape` at the model's scale."""
    return model.known_background or poutine.replay(model.canvas.sample_background, trace)(model, shape)


class Joint:
    """log p(x, z) for each image, up to a constant. The latents' `values` start as those in a trace of the guide."""

    def __init__(self, model: RICHModel, start: Trace, x: Tensor, pixel_mask: Tensor | None) -> None:
        self.model, self.values = model, {name: site["value"] for name, site in _samples(start).items()}
        self.x, self.visible = model.observed(x, visible_pixels(pixel_mask, x))
        self.shape = self.x.shape[2], self.x.shape[3]
        self.behind = background_in(model, start, self.shape)  # it is held, so it is drawn only once
        self.in_contrast = _InContrast(self.behind)

    def tree(self) -> dict[str, Nodes]:
        with self.model.images_plate(len(self.x)), poutine.condition(data=self.values), self.model.using("hard"):
            return self.model.sample_tree(self.shape)

    def __call__(self, **changed: Tensor) -> Tensor:
        """The joint with some values `changed`."""
        with self.model.given(self.behind), self.model.using("hard"):
            program = poutine.trace(self.in_contrast(poutine.condition(self.model.forward, self.values | changed)))
            trace = program.get_trace(self.x, **mask_option(self.visible))
            trace.compute_log_prob()
        of_images = (site["log_prob"] for site in _samples(trace).values() if site["cond_indep_stack"])
        return torch.stack([each.reshape(len(self.x), -1).sum(1) for each in of_images]).sum(0)

    @torch.enable_grad()
    def with_slopes(self, **changed: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """That, and its gradient for each of those values."""
        free = {name: value.detach().requires_grad_() for name, value in changed.items()}
        slopes = torch.autograd.grad((joint := self(**free)).sum(), list(free.values()), materialize_grads=True)
        return joint.detach(), dict(zip(free, slopes, strict=True))


class _InContrast(Messenger):
    """Score images by their contrast with a background that is held. It is found once, and its Jacobian is constant."""

    def __init__(self, behind: Backdrop | None) -> None:
        super().__init__()
        self.behind = behind
        self.contrast: Tensor | None = None

    def _pyro_sample(self, msg: Any) -> None:
        if msg["name"] == "image" and type(image := msg["fn"]) is OnBackground and image.behind is self.behind:
            self.contrast = image.behind.contrast_of(msg["value"]) if self.contrast is None else self.contrast
            msg["fn"], msg["value"] = image.contrast, self.contrast


@likeliest_of.register
@torch.no_grad()
def ascend(
    model: RICHModel,
    guide: Callable[[], Any],
    x: Tensor,
    pixel_mask: Tensor | None = None,
    threshold: float = 0.5,
    steps: int | None = None,
) -> Trace:
    """The trace of `guide`, which has its images already, at the latents to which the ascent leads.

    A presence's distribution there is its tempered conditional given the other latents, and it is 1 above `threshold`.
    `steps` replaces the config's number of gradient steps.
    """
    presences = [f"{level.name}_pres" for level in model.levels]
    if not model.config.ascent:
        return trace_modes(_PresentAbove(presences, threshold)(guide))
    trace = trace_modes(_PresentAbove(presences, _POSSIBLE)(guide))
    sites = {name: site for name, site in _samples(trace).items() if not site["is_observed"]}
    with poutine.block():
        joint = Joint(model, trace, x, pixel_mask)
        logits = _choose_presences(joint, {name: logits_of(sites[name]["fn"]) for name in presences if name in sites})
        spreads = {name: site["fn"].stddev for name, site in sites.items() if _is_continuous(site)}
        _climb(joint, spreads, steps or model.config.ascent)
        if type(model.canvas) is Tiled and {"part_pres", "part_pose"} <= sites.keys():
            likely = sites["part_pres"]["fn"].probs > 0.5
            logits["part_pres"] = _try_unions(joint, guide, spreads, likely, logits["part_pres"])
        joint.values |= {name: (each.sigmoid() > threshold).to(x) for name, each in logits.items()}
        trace.nodes["_RETURN"]["value"] = joint.tree()
    for name, site in sites.items():
        site["value"], site["fn"] = joint.values[name], model.presence(logits[name]) if name in logits else site["fn"]
    return trace


def _choose_presences(joint: Joint, logits: dict[str, Tensor]) -> dict[str, Tensor]:
    """From the guide's log odds for the presences, the joint's. Nodes are tried a few at a time, from the leaves up.

    The joint is nearly quadratic in a presence, so its slope at one half is what the node gains by being there.
    """
    levels, values, logits = joint.model.levels, joint.values, dict(logits)
    possible = {name: values[name] > 0 for name in logits}
    values |= {name: (each > 0).to(joint.x) for name, each in logits.items()}
    for depth in reversed(range(len(levels))):
        *above, name = (f"{level.name}_pres" for level in levels[: depth + 1])
        if name not in logits:  # the caller holds it fixed
            continue
        candidates = possible[name] & (math.prod(values[each] for each in above) > 0)
        for cells in levels[depth].cells_over(joint.shape).apart(joint.x):
            if (tried := cells & candidates).any():
                gain = joint.with_slopes(**{name: values[name].masked_fill(tried, 0.5)})[1][name]
                logits[name] = (gain / _TEMPER).clamp(-_SURE, _SURE).where(tried, logits[name])
                values[name] = (logits[name] > 0).to(gain)
    return logits


def _try_unions(
    joint: Joint, guide: Callable[[], Any], spreads: dict[str, Tensor], likely: Tensor, logits: Tensor
) -> Tensor:
    """Put one node in the place of several that overlap, wherever that raises the joint. Returns the new log odds.

    Nodes that the guide found `likely` count among the several, since the joint may have dropped half of an object.
    The unions climb in a copy of the scene. Each is then faded in as its members fade out, and judged half-way.
    """
    pres, poses = joint.values["part_pres"], joint.values["part_pose"].clone()
    nodes = replace(joint.tree()["part"], pres=pres.masked_fill(likely, 1))
    members, cluster, place, pose = unions(nodes, Tiles(joint.shape))
    if not len(place):
        return logits
    is_new = torch.zeros_like(pres, dtype=torch.bool).put_(place, torch.ones_like(place, dtype=torch.bool))
    poses.view(-1, 5)[place] = pad(pose, (0, 1))
    given = {"part_pres": pres.flatten().index_fill(0, members, 0).view_as(pres) + is_new, "part_pose": poses}
    proposed = _samples(trace_modes(poutine.condition(guide, given)))  # the guide describes what lies in each box

    def with_new(values: dict[str, Tensor], new: dict[str, Tensor]) -> dict[str, Tensor]:
        of_nodes = (name for name in values if len(proposed[name]["cond_indep_stack"]) > 1 and name != "part_pres")
        return values | {name: new[name].where(_like(is_new, values[name]), values[name]) for name in of_nodes}

    other = copy.copy(joint)
    other.values = with_new(joint.values, {name: site["value"] for name, site in proposed.items()}) | given
    own = {name: proposed[name]["fn"].stddev for name in spreads} | {"part_pose": poses.new_tensor(_UNION_SPREAD)}
    _climb(other, with_new(spreads, own), joint.model.config.ascent)
    joint.values = with_new(joint.values, other.values)

    slope = joint.with_slopes(part_pres=(pres + given["part_pres"]) / 2)[1]["part_pres"].flatten()
    gain = slope[place].index_add(0, cluster, -(slope * pres.flatten())[members])
    joined, logits = gain > 0, logits.flatten().clone()
    logits[place[joined]], logits[members[joined[cluster]]] = _SURE, -_SURE
    return logits.view_as(pres)


def _like(chosen: Tensor, value: Tensor) -> Tensor:
    """`chosen`, with a further dimension of 1 for each that `value` has beyond it."""
    return chosen.view(*chosen.shape, *[1] * (value.dim() - chosen.dim()))


def _climb(joint: Joint, spreads: dict[str, Tensor], steps: int) -> None:
    """Adam, in units of the guide's `spreads`. Each image keeps the best point that it has visited.

    torch's own optimisers would import its compiler, which takes longer than a small parse.
    """
    if not spreads:
        return
    start = {name: joint.values[name] for name in spreads}
    offsets, speeds, powers = ({name: torch.zeros_like(each) for name, each in start.items()} for _ in range(3))
    best = joint.x.new_full((len(joint.x),), -math.inf)
    for step in range(steps):
        values = {name: start[name] + spreads[name] * offsets[name] for name in start}
        density, slopes = joint.with_slopes(**values) if step < steps - 1 else (joint(**values), {})
        better, best = density > best, best.fmax(density)
        joint.values |= {name: value.where(_like(better, value), joint.values[name]) for name, value in values.items()}
        for name in slopes:
            slope = spreads[name] * slopes[name]
            speed = speeds[name].lerp_(slope, 0.5) / (1 - 0.5 ** (step + 1))
            power = powers[name].lerp_(slope**2, 0.1) / (1 - 0.9 ** (step + 1))
            offsets[name] += _RATE * (1 - step / steps) * speed / (power.sqrt() + _GENTLE)


def _samples(trace: Trace) -> dict[str, Any]:
    sites: Any = trace.nodes
    return {name: sites[name] for name, site in prune_subsample_sites(trace).nodes.items() if site["type"] == "sample"}


def _is_continuous(site: Any) -> bool:
    """Whether this is a node's latent that may take any real values."""
    support = site["fn"].support
    return len(site["cond_indep_stack"]) > 1 and getattr(support, "base_constraint", support) is constraints.real


class _PresentAbove(Messenger):
    """Take a node to be present if it is more probable than `threshold`. At one half, that is its mode."""

    def __init__(self, sites: list[str], threshold: float) -> None:
        super().__init__()
        self.sites, self.threshold = sites, threshold

    def _pyro_sample(self, msg: Any) -> None:
        if msg["name"] in self.sites and msg["value"] is None:
            msg["value"] = (msg["fn"].probs > self.threshold).to(msg["fn"].probs)


def recentred(guide: TreeGuide, x: Tensor, steps: int | None = None) -> Callable[..., Any]:
    """A guide for the images `x` alone: `guide`, with each latent's distribution moved to where the ascent led."""
    found = _samples(ascend(guide.model, partial(guide, x), x, steps=steps))
    values = {name: site["value"] for name, site in found.items()}
    with torch.no_grad():  # where the guide would put each latent, given the ascent's values of those before it
        own = _samples(poutine.trace(poutine.condition(guide.forward, values)).get_trace(x))
    shifts = {name: values[name] - site["fn"].mean for name, site in own.items() if _is_continuous(site)}
    presences = {name: found[name]["fn"] for name in (f"{level.name}_pres" for level in guide.model.levels)}
    return _Moved(shifts, presences)(guide.forward)


class _Moved(Messenger):
    """Shift the means of continuous sites, and replace the distributions of presences."""

    def __init__(self, shifts: dict[str, Tensor], presences: dict[str, Any]) -> None:
        super().__init__()
        self.shifts, self.presences = shifts, presences

    def _pyro_sample(self, msg: Any) -> None:
        name, before = msg["name"], msg["fn"]
        if name in self.shifts:
            msg["fn"] = Normal(before.mean + self.shifts[name], before.stddev).to_event(before.event_dim)
        elif name in self.presences:
            msg["fn"] = self.presences[name].expand(before.batch_shape)
