"""How surprising each image's objects are under the learned priors, and which part is to blame.

The guide has seen only sound objects, so its `object_what` for a faulty one cannot be trusted. Each object is
instead held against many draws of `object_what` from the prior, each a design: where its parts should be, and what
they should be. Positions here are complex numbers, x + iy.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from jaxtyping import Complex, Float
from pyro import poutine
from torch import Tensor
from torch.nn.functional import logsigmoid, one_hot

from probvc.distributions import logits_of
from probvc.errors import InputError
from probvc.guides.rich import TreeGuide
from probvc.guides.rich.evidence import Evidence
from probvc.inference.latents import exact_samples
from probvc.inference.rich.square.trees import Pixels
from probvc.inference.rich.traces import trace_evidence, tree_of
from probvc.machine import seeded
from probvc.models.rich import Primitive, RICHModel
from probvc.models.rich.scene import objects_and_parts
from probvc.nn.rich.frames import TURNS, turns, wrap

_DESIGNS = 256
_WORST = 15.0  # nats; no single fault costs more, so that the rest of the object still decides which design it is
_TAIL = 0.5  # the scale of sound objects' surprise, so the worst of n is higher by this times log n
_PAIRS = 6  # of an object's parts, by which a design is laid over it


class Designs(NamedTuple):
    """The prior over an object's parts, for each draw of `object_what`; each field is [designs, slots, ...]."""

    pres_logit: Tensor
    position: Complex[Tensor, "..."]
    log_size: Tensor
    angle: Tensor
    variance: Float[Tensor, "... 3"]
    """Of each coordinate of the position, of the log size, and of the angle."""
    addr_probs: Tensor
    scaling: Tensor
    """The most by which an object's own log size differs from the usual one: two deviations."""

    @classmethod
    @torch.no_grad()
    def of(cls, model: RICHModel) -> "Designs":
        if len(model.levels) < 2:
            raise InputError("surprise comes from how objects are assembled, and this model has parts but no objects")
        level, count = model.levels[-1], math.ceil(_DESIGNS / math.prod(len(each.cells) for each in model.levels[:-1]))
        assert isinstance(level.appearance, Primitive)
        device = next(model.parameters()).device  # seeded, since a score must not depend on when it was given
        with seeded(device), exact_samples(model), poutine.block(), model.images_plate(count):
            objects = model.sample_tree()["object"]
        prior, size = level.prior(objects.what), math.exp(objects.frame[..., 2].median())
        pose, logits = model.pose_prior(level, prior), logits_of(model.pres_prior(level, prior))
        full = prior.pres_logit.shape  # a subclass's priors need not depend on the parent
        frame, deviation = level.fixed_cells.frame(pose.mean.expand(*full, 5)), pose.stddev.expand(*full, 5)
        slope = level.fixed_cells.unconstrain(frame)[1].exp()
        spread = (size * slope * deviation[..., :4])[..., :2].square().mean(-1)
        least = (model.config.levels["part"].size / 20) ** 2  # a parse is no more exact than this
        variance = torch.stack([spread + least, deviation[..., 2] ** 2 + 0.05**2, deviation[..., 3] ** 2], -1)
        position = size * torch.complex(frame[..., 0], frame[..., 1])
        addr_probs = logits_of(model.addr_prior(level, prior)).softmax(-1).expand(*full, -1)
        fields = (logits.expand(full), position, frame[..., 2] + math.log(size), frame[..., 3], variance, addr_probs)
        # Slots that no design uses need not be tried.
        logits = fields[0].flatten(0, -2)
        slots = logits.topk(min(logits.shape[1], max(2, int((logits > -3).sum(1).max())))).indices
        rows = torch.arange(len(slots), device=slots.device)[:, None]
        scaling = 2 * objects.frame[..., 2].std()
        return cls(*[*(field.flatten(0, len(model.levels) - 1)[rows, slots] for field in fields), scaling])


class _Verdict(NamedTuple):
    nats: float
    part: int | None
    fault: str
    position: Tensor


def surprise_of(guide: TreeGuide, evidence: Evidence, sources: Sequence[Pixels]) -> list[dict[str, Any]]:
    """Each image's `surprise` and `blame`, for images that `guide.read` has already read."""
    designs, tree = Designs.of(guide.model), tree_of(trace_evidence(guide, evidence, cast(Tensor, evidence.pixels)))
    results: list[dict[str, Any]] = []
    (objects, parts), seen = objects_and_parts(tree), evidence.levels[-1]
    assert parts.addr is not None
    # A part's turn scores are counted from the angle at which it was seen.
    frames = torch.cat([parts.frame[..., :3], seen.placement.loc[..., 3:4].view(*parts.pres.shape, 1)], -1)
    turn_scores = frames.new_zeros(*parts.pres.shape, TURNS)  # without them, no angle is held against a part
    if seen.turn_scores is not None:
        turn_scores = seen.turn_scores.view_as(turn_scores)
    for image, pixels in enumerate(sources):
        verdicts = []
        for cell in objects.pres[image, :, 0].nonzero()[:, 0]:
            at = image, cell, parts.pres[image, cell] > 0
            centre = torch.view_as_complex(objects.frame[image, cell, 0, :2].clone())
            empty = _Verdict(0.0, None, "missing", centre)
            verdicts.append(_judge(designs, frames[at], parts.addr[at], turn_scores[at]) if at[2].any() else empty)
        if not verdicts:
            results.append({"surprise": 0.0, "blame": None})
            continue
        number, worst = max(enumerate(verdicts), key=lambda each: each[1].nats)
        left, top = pixels.point(torch.view_as_real(worst.position)).tolist()
        blame = {"object": number, "part": worst.part, "fault": worst.fault, "x": round(left, 2), "y": round(top, 2)}
        results.append({"surprise": round(worst.nats - _TAIL * math.log(len(verdicts)), 3), "blame": blame})
    return results


def _judge(designs: Designs, frame: Float[Tensor, "parts 4"], addr: Tensor, turn_scores: Tensor) -> _Verdict:
    """Lay every design over one object in every likely way. Tensors are [designs, ways, parts, slots]."""
    position, count = torch.complex(frame[:, 0], frame[:, 1]), len(frame)
    turn, expected = _alignments(designs, position, frame[:, 2])
    logit, log_size, angle = (field[:, None, None] for field in (designs.pres_logit, designs.log_size, designs.angle))
    log_size = log_size + turn.abs().log()[..., None, None]
    by_place, by_size, by_angle = designs.variance[:, None, None].unbind(-1)

    # What each further turn of a part would cost it, given that its symmetries come free.
    offsets = wrap(turns(frame)[:, None] - turns(frame))
    turning = (0.5 * (offsets / 0.2) ** 2 - turn_scores[:, None].clamp(max=0)).amin(-1).clamp(max=_WORST / 2)
    needed = ((angle + turn.angle()[..., None, None] - frame[:, 3:]) * TURNS / (2 * math.pi)).round().long() % TURNS
    turned = turning[torch.arange(count, device=frame.device)[:, None], needed] * (count > 1) / (1 + by_angle / 0.2**2)
    offset = torch.view_as_real(position[:, None] - expected[:, :, None]).square().sum(-1)
    faults = {
        "misplaced": 0.5 * offset / by_place + turned,
        "wrong": 0.5 * (frame[:, 2:3] - log_size) ** 2 / by_size - (addr @ designs.addr_probs.mT + 1e-9).log()[:, None],
        "extra": -logsigmoid(logit),
    }
    filling = (faults["misplaced"] + faults["wrong"] + faults["extra"]).clamp(max=_WORST)
    leaving = (-logsigmoid(-logit)).clamp(max=_WORST)

    # Each part takes the slot that suits it best. Of two that want one slot, the second is extra.
    slot = (filling + 1e-4 * faults["misplaced"].log1p() - 0.5 * leaving).min(-1).indices
    taken = one_hot(slot, logit.shape[-1])
    own, takers = (filling * taken).sum(-1), taken.sum(-2)
    missing = leaving[:, :, 0] * (takers == 0)
    nats = own.sum(-1) + missing.sum(-1) + _WORST * (takers - 1).clamp(min=0).sum(-1)
    # Every part adds a little misfit, even to a sound object.
    total = float(math.log(len(nats)) - (-nats.amin(1)).logsumexp(0)) - (count - 1)

    best = divmod(int(nats.argmin()), nats.shape[1])
    part, gap = int(own[best].argmax()), int(missing[best].argmax())
    if missing[best][gap] > own[best][part]:
        return _Verdict(total, None, "missing", expected[best][gap])
    costs = {name: float(cost.expand_as(filling)[best][part, slot[best][part]]) for name, cost in faults.items()}
    fault = "extra" if takers[best][slot[best][part]] > 1 else max(costs, key=costs.__getitem__)
    return _Verdict(total, part, fault, position[part])


def _alignments(
    designs: Designs, parts: Complex[Tensor, " parts"], log_size: Float[Tensor, " parts"]
) -> tuple[Complex[Tensor, "designs ways"], Complex[Tensor, "designs ways slots"]]:
    """The turns and scales that lay two of a design's slots over two of the parts, and where all its slots then lie."""
    slots = designs.position
    pairs = list(itertools.combinations(range(len(parts)), 2))[:_PAIRS]
    ways = [(*pair, *two) for pair in pairs for two in itertools.permutations(range(slots.shape[1]), 2)]
    i, j, a, b = torch.tensor(ways or [(0, 0, slot, slot) for slot in range(slots.shape[1])], device=parts.device).T
    larger = (log_size[i] + log_size[j] - designs.log_size[:, a] - designs.log_size[:, b]) / 2
    larger = larger.clamp(-designs.scaling, designs.scaling)
    turn = torch.exp(larger + 1j * ((parts[j] - parts[i]).angle() - (slots[:, b] - slots[:, a]).angle()))
    middle = (slots[:, a] + slots[:, b]) / 2
    return turn, ((parts[i] + parts[j]) / 2)[:, None] + turn[..., None] * (slots[:, None] - middle[..., None])
