"""Tune the detector of a learned guide on labelled crops."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid, pad

from probvc.distributions import ladder
from probvc.guides.rich import RICHGuide
from probvc.guides.rich.learned import LearnedEncoder
from probvc.nn.optimizer import Optimizer, split_for_muon
from probvc.nn.rich.tiles import Tiles
from probvc.training.rich.learned.teaching.examples import Example, draw

_CROPS, _RATE, _WARM_UP = 12, 2e-3, 10
_UNSEEN = -7.0  # the log chance that a label marks nothing that shows, as when its object is hidden
_ASTRAY, _LEAST_ASTRAY = 0.3, 1.5  # how far a node may lie from its label: a share of its half side, and pixels
_MISSIZED = 0.3  # likewise for its log sides


class Cells(NamedTuple):
    """The log odds of each cell's node, and its likeliest box."""

    logit: Float[Tensor, "images cells"]
    centre: Float[Tensor, "images cells 2"]
    half: Float[Tensor, "images cells 2"]


def cells_of(guide: RICHGuide, contrast: Tensor) -> Cells:
    """As the guide would have them, without the cost of glimpses."""
    evidence = cast(LearnedEncoder, guide.encoder).detect(contrast.to(guide.model.scenery.mean.device), guide.model)
    prior = guide.model.levels[0].prior(ladder(guide.model.scene_prior(), evidence.scene_what).mean)
    seen, tiles = evidence.levels[0], Tiles((contrast.shape[2], contrast.shape[3]))
    frame = tiles.frame(pose := ladder(prior.pose, seen.placement).mean)
    half = frame[..., 2:3].exp() * tiles.box(pose)
    return Cells((prior.pres_logit + seen.pres_logit).cpu(), frame[..., :2].cpu(), half.cpu())


def label_loss(cells: Cells, crops: Sequence[Example]) -> Tensor:
    """A step of EM, in which the cell that holds each label is the latent.

        E: share[label, cell] ∝ q(pres_cell = 1) · fit(the cell's box, the label's)
        M: each cell's presence follows the sum of its shares, and its box follows the labels that it shares in

    So cells keep the objects that the ELBO gave them, and several may share one, since the vote pools them.
    """
    image = torch.cat([torch.full((len(crop.centre),), number) for number, crop in enumerate(crops)])
    centre, half = torch.cat([crop.centre for crop in crops]), torch.cat([crop.half for crop in crops])
    wanted = ~torch.cat([crop.is_ignored(crop.centre) for crop in crops])[:, None]
    astray = (_ASTRAY * half.mean(1)).clamp(min=_LEAST_ASTRAY)[:, None]
    nearness = -0.5 * (cells.centre[image] - centre[:, None]).square().sum(2) / astray**2
    fit = nearness - ((cells.half[image] / half[:, None]).log() / _MISSIZED).square().sum(2).log1p()
    with torch.no_grad():
        share = pad(logsigmoid(cells.logit)[image] + fit, (0, 1), value=_UNSEEN).softmax(1)[:, :-1] * wanted
        presence = torch.zeros_like(cells.logit).index_add(0, image, share).clamp(max=1)
        excused = torch.stack([crop.is_ignored(each) for crop, each in zip(crops, cells.centre, strict=True)])
        excused = excused.float().index_add(0, image, ((nearness > -3) & ~wanted).float()) > 0
    mistakes = binary_cross_entropy_with_logits(cells.logit, presence, reduction="none")
    return (mistakes[~excused | (presence > 0.1)].sum() - (share * fit).sum()) / len(crops)


def tune(guide: RICHGuide, examples: Sequence[Example], steps: int, stepped: Callable[[], object]) -> None:
    encoder = cast(LearnedEncoder, guide.encoder).train()
    matrices, rest = split_for_muon(encoder.features)
    rest += encoder.cell.parameters()
    optimizer = Optimizer([{"params": matrices, "muon": True}, {"params": rest}])
    for step in range(steps):
        for group in optimizer.param_groups:
            group["lr"] = _RATE * min((step + 1) / _WARM_UP, 1 - step / steps)
        crops = draw(examples, _CROPS)
        label_loss(cells_of(guide, torch.stack([crop.contrast for crop in crops])), crops).backward()
        torch.nn.utils.clip_grad_norm_(matrices + rest, 5.0)
        optimizer.step()
        guide.zero_grad()
        stepped()
    encoder.eval()
