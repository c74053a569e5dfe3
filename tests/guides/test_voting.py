"""The vote between a taught run's views and detectors."""

import math

import numpy as np
import pytest
import torch

from probvc.config import RICHConfig
from probvc.guides import RICHGuide
from probvc.models import RICHModel
from probvc.nn.rich.tiles import Tiles
from probvc.runs.retired.voting import VotingEncoder
from probvc.runs.retired.voting.ballots import Ballot, into_cells, vote
from probvc.runs.retired.voting.merging import merge

SHAPE = 48, 80


def ballot(*rows):
    """From rows of (image, chance, x, y, half width, half height)."""
    table = np.array(rows, float).reshape(-1, 6)
    return Ballot(table[:, 0].astype(np.intp), table[:, 1], table[:, 2:])


def rows(ballot):
    table = np.column_stack(ballot)
    return table[np.lexsort((table[:, 3].round(2), table[:, 2].round(2), table[:, 0]))]


def test_an_object_has_the_weighted_mean_of_its_chances_and_boxes():
    tally = vote([ballot((0, 0.9, 20, 20, 8, 8)), ballot((0, 0.6, 23, 20, 8, 11)), ballot()], [1, 3, 1])
    assert rows(tally) == pytest.approx(np.array([[0, 2.7 / 5, 22, 20, 8, 10]]))


def test_the_second_of_a_pair_has_the_share_of_the_ballots_that_saw_two():
    one, two = ballot((0, 1, 22, 20, 12, 8)), ballot((0, 1, 18, 20, 6, 6), (0, 1, 30, 20, 6, 6))
    for ballots in [one, two, two], [two, one, two], [two, two, one]:
        assert rows(vote(ballots, [1, 1, 1]))[:, 1] == pytest.approx([1, 2 / 3])


@pytest.mark.parametrize("seed", range(5))
def test_a_vote_keeps_the_expected_count_of_each_image_and_treats_it_as_if_alone(seed):
    rng = np.random.default_rng(seed)
    ballots = [
        Ballot(rng.integers(3, size=n), rng.random(n), rng.uniform([0, 0, 3, 3], [80, 48, 12, 12], (n, 4)))
        for n in rng.integers(0, 40, 4)
    ]
    says = rng.dirichlet([2] * 4)
    tally = vote(ballots, says)
    assert tally.chance.max() <= 1
    for image in range(3):
        alone = [Ballot(*(field[each.image == image] for field in each)) for each in ballots]
        assert tally.chance[tally.image == image].sum() == pytest.approx(says @ [each.chance.sum() for each in alone])
        assert rows(tally)[rows(tally)[:, 0] == image] == pytest.approx(rows(vote(alone, says)))


def test_cells_that_point_at_one_place_are_pooled():
    cells = ballot((0, 0.2, 23, 20, 8, 8), (0, 0.4, 20, 20, 8, 8), (0, 0.9, 30, 20, 8, 8), (1, 0.7, 20, 20, 8, 8))
    assert rows(cells.pooled())[:, :3] == pytest.approx(np.array([[0, 0.6, 21], [0, 0.9, 30], [1, 0.7, 20]]))
    assert ballot(*[(0, 0.8, 20, 20, 8, 8)] * 2).pooled().chance.tolist() == [1]


def test_objects_that_crowd_one_cell_each_get_a_cell_and_keep_their_boxes():
    crowd = [(1, chance, x, y, 4, 5) for chance, x, y in [(0.9, 17, 17), (0.8, 23, 17), (0.7, 17, 23), (0.6, 23, 23)]]
    tally = ballot((0, 0.3, 79, 1, 9, 12), *crowd)
    logit, pose = into_cells(tally, torch.zeros(2, len(Tiles(SHAPE)), 5), SHAPE)
    assert rows(Ballot.of(logit, pose, SHAPE, SHAPE)) == pytest.approx(rows(tally), abs=1e-4)


def test_a_ballot_is_in_the_pixels_of_the_image_and_not_of_the_view():
    logit = torch.full((1, 6), -9.0).index_fill(1, torch.tensor([5]), 0)
    found = Ballot.of(logit, torch.zeros(1, 6, 5), (16, 24), (8, 8))
    assert rows(found) == pytest.approx(np.array([[0, 0.5, 20 / 3, 12 / 2, 9.5 / 3, 9.5 / 2]]))


def test_a_sliver_is_dropped_from_its_own_image_only():
    contrast = torch.ones(2, 3, 8, 8)
    contrast[1, ..., 1:] = 0
    assert ballot((0, 1, 0.4, 4, 5, 5), (1, 1, 0.4, 4, 5, 5)).without_slivers(contrast).image.tolist() == [0]


def test_nothing_found_leaves_every_cell_empty():
    empty = ballot().without_slivers(torch.zeros(1, 3, *SHAPE)).pooled()
    logit, _ = into_cells(vote([empty, empty], [1, 1]), torch.zeros(1, len(Tiles(SHAPE)), 5), SHAPE)
    assert logit.sigmoid().sum() < 1e-3


def discs(shape, centres, radius):
    y, x = torch.meshgrid(*(torch.arange(side) + 0.5 for side in shape), indexing="ij")
    return torch.stack([(x - cx) ** 2 + (y - cy) ** 2 < radius**2 for cx, cy in centres]).any(0).float()


def merged(mask, nodes):
    """The boxes (x, y, half width, half height) that are left of `nodes`, each (cell, x, y, probability)."""
    tiles, logit, pose = Tiles((48, 48)), torch.full((36,), -12.0), torch.zeros(36, 5)
    for cell, x, y, probability in nodes:
        logit[cell] = math.log(probability / (1 - probability))
        pose[cell, :4] = tiles.poses(torch.tensor([x, y]), torch.tensor([10.0, 10.0]), torch.tensor([cell]))[0]
    (logit,), (pose,) = merge(logit[None], pose[None], mask.expand(1, 3, -1, -1))
    frame = tiles.frame(pose)
    return torch.cat([frame[:, :2], frame[:, 2:3].exp() * tiles.box(pose)], 1)[logit > 0]


def test_cells_that_share_an_object_merge_and_those_of_touching_objects_do_not():
    halves = [(14, 18.5, 24.0, 0.9), (15, 29.5, 24.0, 0.99)]
    bar = torch.zeros(48, 48)
    bar[17:31, 11:37] = 1
    torch.testing.assert_close(merged(bar, halves), torch.tensor([[24.0, 24, 52 / 3, 10]]))
    assert merged(discs((48, 48), [(17, 24), (31, 24)], 7.2), halves)[:, 0].tolist() == pytest.approx([18.5, 29.5])
    unsure = [(14, 23.5, 20.0, 0.35), (15, 24.5, 20.0, 0.4)]
    assert merged(discs((48, 48), [(24, 20)], 7), unsure)[:, 0].tolist() == pytest.approx([24.5])
    assert not len(merged(bar, unsure[:1]))


def test_a_sliver_at_the_edge_is_no_object_but_half_of_one_is():
    node = [(12, 1.0, 20.0, 0.99)]
    assert [len(merged(discs((48, 48), [(x, 20)], 8), node)) for x in (-6.5, 0)] == [0, 1]


@pytest.mark.parametrize(("dims", "scenes"), [((-1,), 1), ((-2, -1), 0)])
def test_the_other_view_of_an_image_has_the_mirrored_cells(dims, scenes, monkeypatch):
    monkeypatch.setattr("probvc.runs.retired.voting.encoder.merge", lambda logit, pose, *_, **__: (logit, pose))
    model = RICHModel(RICHConfig(tiles=True, width=8, scenes=scenes))
    guide = RICHGuide(model, VotingEncoder(model.config)).eval()
    x = torch.randn(1, 3, 24, 32)
    seen, mirrored = (guide.encoder.detect(each, guide.model).levels[0] for each in (x, x.flip(dims)))
    torch.testing.assert_close(mirrored.pres_logit.view(3, 4).flip(dims), seen.pres_logit.view(3, 4))
    pose = mirrored.placement.loc.view(3, 4, 5).flip([dim - 1 for dim in dims]).clone()
    pose[..., [-1 - dim for dim in dims]] *= -1
    torch.testing.assert_close(pose, seen.placement.loc.view(3, 4, 5))
