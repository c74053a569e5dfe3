import pytest
import torch

from probvc.nn.vct.pose import PoseSurface
from probvc.training.vct.pose import find_pose

pytestmark = pytest.mark.full_budgets

THINGS, VIEWS = 40, 30


def mates_of_one_thing():
    rows = torch.arange(THINGS * VIEWS)[:, None]
    return rows // VIEWS * VIEWS + torch.randint(VIEWS, (len(rows), 16))


def within_things(codes):
    return codes.view(THINGS, VIEWS, -1).var(1).mean(0).sum()


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr("probvc.training.vct.pose._STEPS", 200)


def test_a_turn_is_taken_out_of_the_tokens_and_can_be_swapped():
    things, angle = torch.randn(THINGS, 12).repeat_interleave(VIEWS, 0), 2 * torch.pi * torch.rand(THINGS * VIEWS, 1)
    axes = torch.linalg.qr(torch.randn(12, 4)).Q.T

    def tokens(angle):
        waves = torch.cat([8 * angle.cos(), 8 * angle.sin(), 2 * (3 * angle).cos(), 2 * (3 * angle).sin()], 1)
        return torch.nn.functional.pad(things + waves @ axes, (0, 3))

    codes = torch.cat([tokens(angle), other := torch.randn(len(angle), 1)], 1)
    reader, surface = find_pose(codes, mates_of_one_thing(), list(range(12)), [12, 13, 14])
    separate = surface.separate(codes, reader(codes))
    assert surface.slots.tolist() == [12, 13, 14] and torch.equal(separate[:, 15:], other)
    torch.testing.assert_close(surface.combine(separate), codes, atol=1e-4, rtol=0)
    assert within_things(separate[:, :12]) < 0.02 * within_things(codes[:, :12])
    # The angle is the true one, but for where it starts and which way it runs.
    assert max(torch.exp(1j * (separate[:, 12:13] + way * angle)).mean().abs() for way in (1, -1)) > 0.97

    separate[:, 12:15] = separate[:, 12:15].roll(VIEWS, 0)
    misses = surface.combine(separate)[:, :15] - tokens(angle.roll(VIEWS, 0))
    assert misses.square().sum(1).mean() < 0.05 * within_things(codes[:, :12])


def test_mates_that_differ_in_every_way_have_no_pose():
    assert find_pose(torch.randn(THINGS * VIEWS, 24), mates_of_one_thing(), list(range(24)), []) is None


def test_mates_that_do_not_differ_have_no_pose():
    codes = torch.randn(THINGS, 8).repeat_interleave(VIEWS, 0)
    assert find_pose(codes, mates_of_one_thing(), list(range(8)), []) is None


def test_a_fresh_surface_changes_nothing():
    assert torch.equal(PoseSurface(5).combine(codes := torch.randn(3, 5)), codes)
