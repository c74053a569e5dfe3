import itertools

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from probvc.neighbours import short_path
from probvc.unmixed import palettes
from probvc.unmixed.curves import Curves
from probvc.unmixed.tracing import find_curves


def straightened(tokens, spare=2):
    """The tokens, and then some spare ones, before and after the change of coordinates; and the curves."""
    codes = torch.nn.functional.pad(tokens, (0, spare))
    count, width = codes.shape[1], tokens.shape[1]
    found = find_curves(codes, [list(range(width))], list(range(width, count)), lambda rows: rows, 0.1)
    (curves := Curves(count)).keep(found)
    return codes, curves.straighten(codes), curves


def follows(place, factor):
    """The share of the place's variance that the factor accounts for."""
    return (
        1 - sum(place[factor == each].var() * (factor == each).float().mean() for each in factor.unique()) / place.var()
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_short_path_is_the_shortest_of_all(seed):
    distances = cdist(points := np.random.default_rng(seed).random((7, 2)), points)

    def length(path):
        return distances[path[:-1], path[1:]].sum()

    assert sorted(path := short_path(distances)) == list(range(7))
    assert length(path) == pytest.approx(min(map(length, itertools.permutations(range(7)))))


def test_a_circle_becomes_one_number_that_goes_round_it_and_nothing_is_lost():
    hue = torch.randint(12, (1200,))
    circle = 3 * torch.stack([(hue * torch.pi / 6).cos(), (hue * torch.pi / 6).sin()], 1)
    codes, straight, curves = straightened(circle + 0.02 * torch.randn(1200, 2))
    assert straight[:, :2].std(0).max() < 0.03 and not straight[:, 3].any() and follows(straight[:, 2], hue) > 0.999
    order = torch.stack([straight[hue == each, 2].mean() for each in range(12)]).argsort()
    assert set((order.diff() % 12).tolist()) in ({1}, {11})
    torch.testing.assert_close(curves.bend(straight), codes, atol=1e-4, rtol=0)


@pytest.mark.parametrize("shapes, sizes", [(4, 8), (2, 12), (3, 6)])
def test_parallel_curves_become_which_and_how_far_along_even_where_they_are_sheared(shapes, sizes):
    shape, size = torch.randint(shapes, (4000,)), torch.randint(sizes, (4000,))

    def tokens(shape, size):
        along = size + 1.5 * shape  # one shape looks larger than another of its size
        return torch.cat([along[:, None], 1.3 * torch.nn.functional.one_hot(shape, shapes), along[:, None] / 4], 1)

    codes, straight, curves = straightened(tokens(shape, size) + 0.02 * torch.randn(4000, shapes + 2))
    assert follows(straight[:, -2], size) > 0.99 and follows(straight[:, -1], shape) > 0.999
    straight[:, -2] = straight[:, -2].roll(1)
    misses = (curves.bend(straight)[:, :-2] - tokens(shape, size.roll(1))).norm(dim=1)
    assert misses.quantile(0.99) < 0.5  # which is half a step


@pytest.mark.parametrize("seed", range(6))
def test_one_curve_with_uneven_steps_stays_whole(seed):
    torch.manual_seed(seed)
    steps = torch.nn.functional.normalize(torch.randn(20, 12)) * (2 + torch.rand(20, 1))
    _, straight, curves = straightened(steps.cumsum(0)[torch.randint(20, (2000,))] + 0.02 * torch.randn(2000, 12))
    assert len(curves) == 1 and not straight[:, -1].any()


def test_a_circle_with_two_gaps_stays_whole():
    angle = torch.pi * (torch.randint(2, (1200,)) + torch.randint(6, (1200,)) / 7)
    _, straight, curves = straightened(4 * torch.stack([angle.cos(), angle.sin()], 1) + 0.02 * torch.randn(1200, 2))
    assert len(curves) == 1 and not straight[:, -1].any()


def test_tokens_that_fill_their_space_have_no_curve():
    codes, straight, curves = straightened(6 * torch.rand(3000, 2))
    assert len(curves) == 0 and torch.equal(codes, straight) and torch.equal(curves.bend(codes), codes)


def test_a_cloud_round_a_curve_is_left_alone():
    angle = 2 * torch.pi * torch.rand(3000, 1)
    waves = 3 * torch.cat([wave(turns * angle) for turns in (1, 2, 3) for wave in (torch.sin, torch.cos)], 1)
    assert [len(straightened(waves + noise * torch.randn(3000, 6))[2]) for noise in (0.05, 0.7)] == [1, 0]


def test_without_spare_tokens_a_curve_takes_its_faintest():
    turn = torch.randint(9, (900,)) * 0.6
    codes, straight, curves = straightened(torch.stack([4 * turn.cos(), 2 * turn.sin(), 3 * turn], 1), spare=0)
    assert curves.curve_of_slot.tolist() == [-1, 0, -1]
    torch.testing.assert_close(curves.bend(straight), codes, atol=1e-3, rtol=0)


def test_mates_are_the_same_pixels_in_other_places():
    things = torch.rand(5, 3, 6).repeat_interleave(6, 2)
    x = torch.stack([thing[:, torch.randperm(36)].view(3, 6, 6) for thing in things for _ in range(17)])
    mates, rows = palettes.mates(palettes.palettes(x)), torch.arange(85)[:, None]
    assert mates.shape == (85, 16) and (mates // 17 == rows // 17).all() and (mates != rows).all()
    assert palettes.mates(palettes.palettes(x[:1])).tolist() == [[0]]


def test_one_large_change_costs_less_than_the_same_spread_over_two_tokens():
    def cost(*change):
        return palettes.changes(torch.tensor(change)[None, :, None], torch.zeros(1, 2, 1), 0.5).item()

    assert cost(4.0, 0.0) == pytest.approx(np.log(9) + np.log(17 / 16), abs=1e-3)
    assert cost(4.0, 0.0) < cost(8**0.5, 8**0.5)
