"""The search for siblings, against enumeration."""

import itertools

import pytest
import torch

from probvc.nn.rich.partition import best_disjoint, membership, nearby_sets


@pytest.mark.parametrize("seed", range(5))
def test_nearby_sets_are_all_those_that_fit_the_radius(seed):
    torch.manual_seed(seed)
    position, found = torch.rand(2, 7, 2), torch.rand(2, 7) < 0.8
    for size, (images, members) in enumerate(nearby_sets(position, found, 0.3, 4), 1):
        expected = {
            (image, *nodes)
            for image in range(2)
            for nodes in map(list, itertools.combinations(range(7), size))
            if found[image, nodes].all()
            and (position[image, nodes] - position[image, nodes].mean(0)).norm(dim=-1).max() < 0.3
        }
        assert sorted(map(tuple, torch.cat([images[:, None], members], 1).tolist())) == sorted(expected)


@pytest.mark.parametrize("most", [1, 2, 4])
def test_the_beam_finds_the_best_choice_of_disjoint_sets(most):
    members = torch.randint(-3, 7, (12, 14, 3)).clamp(min=-1)
    holds = membership(members, 7)
    gains = holds.sum(2) * (torch.randn(12, 14) + 0.5)
    for sets, gain, chosen in zip(holds, gains, best_disjoint(holds, gains, most), strict=True):
        choices = (list(each) for size in range(most + 1) for each in itertools.combinations(range(14), size))
        best = max(gain[each].sum().item() for each in choices if sets[each].sum(0).max() <= 1)
        chosen = chosen[chosen >= 0]
        assert sets[chosen].sum(0).max() <= 1 and gain[chosen].sum().item() == pytest.approx(best, abs=1e-5)
