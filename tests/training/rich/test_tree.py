"""The learned guide of the whole tree, which the ELBO alone trains."""

import itertools
import math

import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, TraceMeanField_ELBO
from pyro.optim import ClippedAdam
from torch.distributions import Normal, VonMises
from torch.utils.data import DataLoader

import probvc
from probvc.config import LevelConfig, RICHConfig
from probvc.evaluation.rich.square import DetectionTally
from probvc.guides import RICHGuide
from probvc.guides.rich.tree import grouping
from probvc.inference import parse
from probvc.inference.latents import latents
from probvc.inference.rich.generation import spread_out
from probvc.models import RICHModel
from probvc.models.rich.scene import flat_parts
from probvc.nn.rich.spacing import Spacing


def f1(guide, scenes):
    (tally := DetectionTally()).add(guide, scenes, range(32), samples=1)
    return {name: tally.levels[name].f1 for name in ("object", "part")}


@pytest.mark.full_budgets
def test_plain_pyro_trains_a_fresh_model_and_guide(scenes):
    guide = RICHGuide(model := RICHModel())
    before = f1(guide, scenes)
    svi = SVI(model, guide, ClippedAdam({"lr": 1e-3}), TraceMeanField_ELBO())
    for x in itertools.islice(DataLoader(probvc.data.load("shapes2d"), 4), 100):
        svi.step(x)
    after = f1(guide, scenes)
    assert all(1 - after[level] < min(0.06, (1 - before[level]) / 3) for level in ("object", "part"))


@pytest.mark.parametrize(("max_angle", "off_centre"), [(180, 0), (45, 0), (180, 0.06 - 0.08j)])
def test_a_familys_score_is_the_literal_integral_over_its_parents_frame(max_angle, off_centre):
    """Over x, y, log scale and angle on a grid, for every layout and every way to fill its cells."""
    config = RICHConfig(32, parts=LevelConfig(grid=1, slots=2), templates=2, components=2, max_angle=max_angle)
    scorer = grouping.LayoutScorer(RICHModel(config), 0, learning=False)
    scorer.precision, scorer.size_precision = (40 + 40 * torch.rand(2, 2, 1)).expand(2, 2, 2)
    # Unless children may be hidden, a parent stands at their mean.
    place, hidden = torch.tensor([[0.3, -0.3], [0.45j, -0.45j]]) + off_centre, torch.abs if off_centre else None
    scorer.place = torch.view_as_real(place)
    seen = place[1] * torch.tensor(0.05 + 0.3j).exp()
    log_size, addr = scorer.log_size[1] + 0.05, torch.tensor([[0.9, 0.1], [0.2, 0.8]])
    frames = torch.stack([scorer.half_side * seen.real, scorer.half_side * seen.imag, log_size, torch.zeros(2)], -1)

    axes = [*[torch.linspace(-0.4, 0.4, 11)] * 2, torch.linspace(-0.4, 0.4, 17), torch.arange(-30, 30) * math.pi / 30]
    x, y, log_scale, angle = torch.meshgrid(*axes, indexing="ij")
    parent = Normal(0, 0.1).log_prob(log_scale) + VonMises(0.0, scorer.uprightness).log_prob(angle)
    terms = []
    for layout, cells in itertools.product(range(2), itertools.permutations(range(2))):
        joint = parent + scorer.log_share[layout] + scorer.pres_logit[layout].sigmoid().log().sum()
        for child, at in enumerate((layout, cell) for cell in cells):
            miss = torch.complex(x, y) + torch.complex(log_scale, angle).exp() * place[at] - seen[child]
            joint = joint + Normal(0, scorer.precision[at] ** -0.5).log_prob(torch.view_as_real(miss)).sum(-1)
            size = Normal(scorer.log_size[at] + log_scale, scorer.size_precision[at] ** -0.5)
            joint = joint + size.log_prob(log_size[child]) + addr[child] @ scorer.log_addr[at]
        terms.append(joint.flatten().logsumexp(0))
    literal = torch.stack(terms).logsumexp(0) + sum((axis[1] - axis[0]).log() for axis in axes)
    assert scorer(frames[None], addr[None], hidden)[0].item() == pytest.approx(literal.item(), abs=0.1)


def test_more_children_than_the_guide_can_order_are_refused():
    with pytest.raises(probvc.InputError, match="up to 5 children"):
        RICHConfig(parts=LevelConfig(grid=3))


def test_touching_parts_of_one_colour_are_told_apart(run, scenes):
    indices = [index for index in range(40) if [len(each["parts"]) for each in scenes.objects(index)] == [2]]
    white = (scenes.images(indices).amax(1, keepdim=True) / 0.7).clamp(max=1).expand(-1, 3, -1, -1)
    assert indices and all([len(each["parts"]) for each in scene["objects"]] == [2] for scene in parse(run, white))


def test_spacing_charges_for_the_distances_that_the_images_avoid():
    def pairs(distance):
        """Two objects of one part each, whose half windows are 0.5."""
        frames = torch.tensor([0, 0, math.log(0.5), 0]).repeat(len(distance), 2, 1, 1)
        frames[:, :, 0, 0] = distance[:, None] * torch.tensor([-0.5, 0.5])
        return frames, torch.ones(len(distance), 2, 1)

    spacing, distance = Spacing(), 1.25 * torch.linspace(0, 1, 20_000).sqrt()  # as of points strewn over a plane
    frames, alive = pairs(distance[distance > 0.5])
    for _ in range(30):
        spacing.count(frames, alive > 0)
    frames, alive = pairs(torch.tensor([0.2, 0.8, 1.9, 2.1]))
    near, usual, far, outside = spacing.charge(frames, alive).tolist()
    assert near > 3 and 0 <= usual < 0.05 and far == 0 and outside > 6
    assert not spacing.charge(frames.transpose(1, 2), alive.mT)[:3].any()  # as siblings


def test_samples_of_digits_are_not_piled():
    model = probvc.load("rich-digits").model

    def piled(values):
        parts = flat_parts(poutine.condition(model, values)(batch_size=32).nodes)
        return (model.spacing.charge(parts.frame, parts.pres) > 4).sum()

    drawn = latents(poutine.trace(model).get_trace(batch_size=32))
    assert piled(spread_out(model, drawn)) <= 1 and piled(drawn) >= 5
