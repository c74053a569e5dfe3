"""The sleep term: on simulated scenes, whose trees are known, it teaches the guide where children lie.

The ELBO's gradient can hardly tell a guide which cell owns what, or when to be absent. These sleep samples can. At
first they say only that an object is a cluster of touching parts; later most of their objects are recalled from real
images. They show what the proposers see: an image less its background.
"""

import math
from typing import NamedTuple

import torch
from jaxtyping import Bool, Complex, Float
from torch import Tensor
from torch.nn.functional import pad

from probvc.config import RICHConfig, RICHTraining
from probvc.models.rich import RICHModel
from probvc.nn.rich.frames import relative
from probvc.nn.rich.matching.search import TopDownSearch
from probvc.nn.rich.render import paste
from probvc.training.rich.matching.layouts import Outlines, Parts, centre_of, choose, grow, scatter
from probvc.training.rich.matching.library import PartLibrary
from probvc.training.rich.matching.replay import Replay


class Places(NamedTuple):
    """The nodes of one level, with siblings side by side."""

    present: Bool[Tensor, "images nodes"]
    position: Complex[Tensor, "images nodes"]


class SleepSamples(NamedTuple):
    images: Float[Tensor, "images 3 size size"]
    levels: list[Places]
    """From the top down."""
    log_size: Float[Tensor, "images parts"]
    color: Float[Tensor, "images parts 3"]


@torch.no_grad()
def simulate(
    model: RICHModel, library: PartLibrary, replay: Replay, training: RICHTraining, size: int, maturity: float
) -> SleepSamples:
    """Scenes of side `size`. As `maturity` goes from 0 to 1, they come to look like the data."""
    config, count, occlusion = model.config, training.dreams, training.occlusion
    outline = library.outlines(model.memory)
    degrees, part_size = [level.degree for level in config.levels.values()], config.levels["part"].size
    per_parent = degrees[-2] if len(degrees) > 1 else math.ceil(degrees[0] / replay.slots)
    parents = count * math.prod(degrees[:-2])
    parts = _objects(config, library, outline, replay.recall(parents, per_parent), maturity, occlusion)

    gap = part_size * (1 / 8 - occlusion)
    if len(degrees) < 3:
        centres, placed = scatter(parts, outline, gap)
        levels = [Places(placed, centres)]
    else:  # the objects of a group lie nearer to each other than any two groups do
        centres, placed = scatter(parts, outline, gap, part_size / 2, span=config.levels["group"].size)
        centres = centres - centre_of(centres, placed)
        homes, housed = scatter(_regrouped(_moved(parts, centres, placed), count, degrees[0]), outline, part_size)
        centres, placed = centres + homes.view(-1, 1), placed & housed.view(-1, 1)
        levels = [Places(housed, homes), Places(placed.view(count, -1), centres.view(count, -1))]
    parts = _regrouped(_moved(parts, centres, placed), count, placed.numel() // count)

    images = _draw(model, library, parts, size, overlapping=occlusion > 0)
    present, position, log_size, _, _, _, color, _ = (field.flatten(1, 2) for field in parts)
    return SleepSamples(images, [*levels, Places(present, position)][-len(degrees) :], log_size, color)


def _objects(
    config: RICHConfig, library: PartLibrary, outline: Outlines, recalled: Parts, maturity: float, occlusion: float
) -> Parts:
    """Some recalled objects and some invented ones, each centred on the mean of its parts."""

    def chance(share: float) -> Tensor:
        return torch.rand_like(recalled.angle[..., :1]) < share

    # Rigid templates of one colour end up as good as real parts. Others never do.
    real = 0.7 - maturity * (0.2 if config.textured or config.shape_dim else 0.6)
    max_angle = math.radians(config.max_angle)
    recalled = _vary(recalled, max_angle)
    invented = _shuffle(recalled, max_angle)
    invented = invented._replace(kind=library.substitute(invented.kind, chance(real)))
    invented = grow(invented, outline, any_angle=max_angle >= math.pi, deepest=0.4 + 0.25 * occlusion)
    if len(config.levels) > 1:
        within = invented.position.abs() < 2.2 * config.levels["object"].size
        invented = invented._replace(present=invented.present & within.cummin(-1).values)
    recall = chance(0.8 * maturity * (len(config.levels) > 1)) & recalled.present.any(-1, keepdim=True)
    parts = choose(recall, recalled._replace(kind=library.substitute(recalled.kind, chance(real / 2))), invented)

    # With nearly one colour throughout, shape alone tells parts apart. Too early, that would teach splitting.
    color = library.colors(parts.kind)
    alike = color[..., :1, :].lerp(color, 0.3 * torch.rand_like(color[..., :1, :1]))
    color = torch.where(chance(0.3 * maturity)[..., None], alike, color)
    unchanged = recall & chance(0.4) & (parts.kind < library.templates)
    color = torch.where(unchanged[..., None], parts.color, color)
    return parts._replace(position=parts.position - centre_of(parts.position, parts.present), color=color)


def _vary(parts: Parts, max_angle: float) -> Parts:
    """Turn each recalled object, by a little if parts have an up, and jitter it."""
    widest = math.pi if max_angle >= math.pi else min(0.2, max_angle / 4)
    turn = widest * (2 * torch.rand_like(parts.angle[..., :1]) - 1)
    growth = 0.04 * torch.randn_like(turn)
    jitter = 0.04 * parts.log_size.exp() * torch.randn_like(parts.position)
    position = parts.position * torch.polar(growth.exp(), turn) + jitter
    return parts._replace(position=position, log_size=parts.log_size + growth, angle=parts.angle + turn)


def _shuffle(recalled: Parts, max_angle: float) -> Parts:
    """Deal the recalled parts out again, a random number to each object, at new sizes and angles."""
    like = recalled.angle
    donor = torch.multinomial(recalled.present.flatten() + 1e-6, like.numel(), replacement=True).view_as(like)
    parts = Parts(*(field.flatten(0, 2)[donor] for field in recalled))
    # Sizes vary about the usual one, and no more: a few wrongly split parts must not teach the guide to split.
    usual = parts.log_size.median()
    slots = torch.arange(like.shape[-1], device=like.device)
    return parts._replace(
        present=slots <= torch.rand_like(like[..., :1]) * (len(slots) - 0.5),
        log_size=usual + 0.5 * (parts.log_size - usual).clamp(-0.4, 0.4) + 0.28 * (2 * torch.rand_like(like) - 1),
        angle=max_angle * (2 * torch.rand_like(like) - 1),
        depth=torch.randn_like(like),
    )


def _moved(parts: Parts, centres: Tensor, placed: Tensor) -> Parts:
    return parts._replace(present=parts.present & placed[..., None], position=parts.position + centres[..., None])


def _regrouped(parts: Parts, scenes: int, sets: int) -> Parts:
    """The same parts, in the same order, as so many scenes of so many sets."""
    shape = scenes, sets, parts.present.numel() // (scenes * sets)
    return Parts(*(field.flatten(0, 2).unflatten(0, shape) for field in parts))


def _draw(model: RICHModel, library: PartLibrary, parts: Parts, size: int, overlapping: bool) -> Tensor:
    """Paint from the back to the front. Objects that cannot overlap are painted together."""
    layer = (-parts.depth).argsort(-1).argsort(-1)
    if overlapping:  # as on a floor, the object that stands lower in the picture is in front
        foot = parts.position.imag.where(parts.present, -2).amax(-1, keepdim=True)
        layer = layer + layer.shape[-1] * foot.argsort(1).argsort(1)
    drawn = parts.present.nonzero()
    layer, order = layer[drawn.unbind(1)].sort()
    at, canvas = drawn[order].unbind(1), library.backdrop(len(parts.present), size)
    _, position, log_size, angle, _, kind, color, shape = (field[at] for field in parts)
    frame = torch.stack([position.real, position.imag, log_size, angle], -1)
    paste(canvas, at[0], frame, *library.draw(model.memory, kind, color, shape), layer.bincount(minlength=1).tolist())
    return canvas


def sleep_loss(search: TopDownSearch, samples: SleepSamples) -> Tensor:
    """Per sample. Each level's proposer looks through the window of every true node of the level above."""
    count = len(samples.images)
    # Of `slots` possible parents, numbered through all of the images, `parent` are present, and seen through `frame`.
    slots, parent, frame = count, torch.arange(count, device=samples.images.device), samples.images.new_zeros(count, 4)
    loss = frame.new_zeros(())
    for level, (places, size) in enumerate(zip(samples.levels, search.sizes, strict=True)):
        present, position = places.present.view(slots, -1), torch.view_as_real(places.position.view(slots, -1))
        dense = search.look(level, samples.images, parent // (slots // count), frame)
        children = present[parent], relative(frame[:, None], pad(position[parent], (0, 2)))[..., :2]
        if level == len(search.sizes) - 1:
            looks = samples.log_size.view(slots, -1)[parent] - math.log(size), samples.color.view(slots, -1, 3)[parent]
            loss = loss + search.proposers[level].loss(dense, *children, looks)
        else:
            loss = loss + search.proposers[level].loss(dense, *children)
            slots, parent = present.numel(), present.flatten().nonzero()[:, 0]
            centre = position.flatten(0, 1)[parent]
            centre = centre + 0.06 * size * torch.randn_like(centre)  # as real glimpses are a little off centre
            frame = pad(pad(centre, (0, 1), value=math.log(size)), (0, 1))
    return loss / count
