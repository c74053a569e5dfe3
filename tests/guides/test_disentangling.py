import math

import pytest
import torch
from sklearn.metrics import mutual_info_score

from probvc.guides.vct.disentangling import Dependence, disentangling_loss, spread


def standard(*values):
    values = torch.stack(values, 1)
    return (values - values.mean(0)) / values.std(0)


def following(values):
    dependence = Dependence(values.shape[1])
    for _ in range(200):
        dependence.follow(values)
    return dependence


def test_the_disentangling_loss_is_its_equation():
    concepts, donors, slots = torch.randn(4, 20, 3), torch.randn(4, 20, 3), torch.tensor([0, 7, 7, 19])
    donors[3] = concepts[3] + 1e-4
    mixing = torch.eye(60) + 0.1 * torch.randn(60, 60)

    def loss(tokenizer):
        options = {"redraw": lambda c: c, "tokenizer": tokenizer, "sharpness": 1.0, "least_move": 1e-3}
        return disentangling_loss(concepts, donors, slots, **options).item()

    expected = 0
    for image in range(3):  # the fourth swap moves its token too little
        change = torch.zeros(20, 3)
        change[slots[image]] = (donors - concepts)[image, slots[image]]
        norms = (change.flatten() @ mixing).view(20, 3).norm(dim=1)
        expected -= (norms / norms.norm()).log_softmax(0)[slots[image]].item() / 3
    assert loss(lambda c: (c.flatten(1) @ mixing).view_as(c)) == pytest.approx(expected, abs=1e-5)
    assert loss(lambda c: c) == pytest.approx(2.078, abs=1e-3)  # the best that 20 slots allow
    assert loss(torch.zeros_like) == pytest.approx(math.log(20), abs=1e-5)


def test_the_spread_is_the_log_of_the_range_and_is_least_for_unblended_factors():
    factors = 2 * torch.rand(20_000, 2, 1) - 1
    assert spread(50 * factors, 0.1).sum().item() == pytest.approx(2 * math.log(500 * 7 ** (-1 / 6)), abs=0.01)
    assert spread(0 * factors + 3, 0.1).sum().item() == pytest.approx(0, abs=1e-3)
    blended = torch.tensor([[1.0, 1], [1, -1]]) / 2**0.5 @ factors  # with the same variances
    assert spread(50 * blended, 0.1).sum() - spread(50 * factors, 0.1).sum() == pytest.approx(math.log(2) / 3, abs=0.02)


def test_a_token_that_follows_from_another_is_charged_but_the_sides_of_a_circle_are_not():
    angle, other = 2 * math.pi * torch.rand(2, 4000)

    def charge(*values):
        return following(values := standard(*values))(values).item()

    assert charge(angle, other) < 0.01 and charge(angle.cos(), angle.sin()) < 0.01
    assert 0.7 < charge(angle, (angle - math.pi).abs()) < 1  # one is all predicted, and the other not at all
    assert 1.5 < charge(angle, -angle) < 2


def test_dependent_tokens_are_one_concept():
    hue, size, other = torch.rand(3, 4000)
    angle = 2 * math.pi * hue
    values = standard(angle.cos(), size, angle.sin(), (6 * size).sin(), other, size)
    assert following(values).labels(torch.tensor([True] * 5 + [False])) == [0, 1, 0, 1, 4, 5]


def test_the_information_of_distant_clusters_is_scikit_learns():
    first = torch.randint(2, (4000,))
    second = first.where(torch.rand(4000) < 0.8, 1 - first)
    information = following(standard(first.float(), second.float())).information()
    assert information[0, 1].item() == pytest.approx(mutual_info_score(first, second), abs=0.005)
