"""The vote between a taught run's views and detectors."""

import numpy as np
import pytest
import torch

from probvc.nn.rich.tiles import Tiles
from probvc.nn.rich.voting import Ballot, into_cells, vote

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
