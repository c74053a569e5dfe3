import math
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import affine_grid, grid_sample

from benchmarks.speed.plain_render import render_plainly
from probvc.nn.networks import lattice
from probvc.nn.rich.cells import Cells
from probvc.nn.rich.frames import compose, glimpse, relative
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.render import owners, render
from probvc.nn.rich.templates import SIDE, SPREAD, TemplateMemory, to_mask

seeds = st.integers(0, 2**31)


def random_tree(degrees, templates=5, soft=False):
    levels, frame = [], torch.zeros(4, dtype=torch.float64)
    for depth in range(len(degrees)):
        shape = (2, *degrees[: depth + 1], *[1] * (len(degrees) - depth - 1))

        def randn(*event, shape=shape):
            return torch.randn(*shape, *event, dtype=torch.float64)

        frame = compose(frame, randn(4) * torch.tensor([0.5, 0.5, 0.3, 3]) - torch.tensor([0, 0, 0.6, 0]))
        pres = (randn() > -0.7) * (0.5 + 0.5 * randn().sigmoid() if soft else 1.0)
        extra = {"addr": randn(templates).softmax(-1)} if depth == len(degrees) - 1 else {"box": (0.3 * randn(2)).exp()}
        levels.append(Nodes(pres.double(), frame.detach().requires_grad_(), 2 * randn(), randn(5), **extra))
    return levels


@given(seeds, st.sampled_from([(3,), (2, 3), (4, 4), (2, 2, 3)]), st.booleans(), st.sampled_from([17, 32]))
def test_windows_give_the_same_pixels_and_gradients_as_full_canvases(seed, degrees, soft, size):
    torch.manual_seed(seed)
    memory, levels = TemplateMemory(5, 2, textured=size == 17).double(), random_tree(degrees, soft=soft)
    memory.deformation_weight.fill_(1)
    inputs = [*(level.frame for level in levels), levels[0].depth.requires_grad_(), memory.embeddings]
    target = torch.randn(2, 3, size, size, dtype=torch.float64)
    background = torch.rand_like(target).requires_grad_() if soft else None
    inputs, results = [*inputs, background] if soft else inputs, []
    for renderer in (render, render_plainly):
        image = renderer(levels, memory, size, background)
        results.append((image, torch.autograd.grad((image * target).sum(), inputs)))
    torch.testing.assert_close(*results, atol=1e-7, rtol=1e-6)


def discs(centres, depths, colors):
    """One level of opaque discs of radius 8 px, on a 64 px canvas."""
    frame = torch.tensor([[[x / 32 - 1, y / 32 - 1, math.log(0.5), 0] for x, y in centres]])
    nodes = Nodes(torch.ones(1, len(centres)), frame, torch.tensor([depths]), torch.tensor([colors]), addr=frame)
    logits = (0.5 - lattice(SIDE, frame).norm(dim=-1)).view(1, 1, SIDE, SIDE) * 100

    def decode(addr, what):
        return logits.expand(len(what), -1, -1, -1), what[..., None, None]

    return nodes, decode


@pytest.mark.parametrize(("depths", "front"), [([-4.0, 4.0], [1, 0, 0]), ([4.0, -4.0], [0, 0, 1])])
def test_the_nearer_part_covers_and_the_farther_shows_elsewhere(depths, front):
    nodes, decode = discs([(20, 40), (30, 40)], depths, [[1.0, 0, 0], [0, 0, 1.0]])
    image = render([nodes], decode, 64)[0]
    for (x, y), color in {(25, 40): front, (15, 40): [1, 0, 0], (35, 40): [0, 0, 1], (25, 20): [0, 0, 0]}.items():
        assert image[:, y, x].tolist() == pytest.approx(color, abs=0.003)


def test_a_pixel_belongs_to_the_part_that_shows_in_it():
    nodes, decode = discs([(20, 40), (30, 40)], [4.0, -4.0], [[1.0, 0, 0], [0, 0, 1.0]])
    y, x = torch.meshgrid(torch.arange(64) + 0.5, torch.arange(64) + 0.5, indexing="ij")
    behind, in_front = (torch.hypot(x - centre, y - 40) < 8 for centre in (20, 30))
    expected = torch.where(in_front, 1, torch.where(behind, 0, -1))
    assert (owners([nodes], decode, 64)[0] != expected).sum() < 0.06 * (behind | in_front).sum()


def test_a_box_cuts_off_what_lies_outside_it():
    part, decode = discs([(32, 32)], [0.0], [[1.0, 1, 1]])
    part = Nodes(*(field if field is None else field[:, None] for field in vars(part).values()))
    whole = replace(part, box=torch.tensor([[[[1.0, 1.0]]]]), addr=None)
    assert render([whole, part], decode, 64)[0, 0].sum().item() == pytest.approx(math.pi * 64, rel=0.02)
    slit = render([replace(whole, box=torch.tensor([[[[1.0, 0.125]]]])), part], decode, 64)[0, 0]
    assert (slit.sum(1) > 1e-3).nonzero().flatten().tolist() == [30, 31, 32, 33]


@given(seeds)
def test_glimpses_match_torchs_spatial_transformer(seed):
    torch.manual_seed(seed)
    images, frame, index = torch.rand(3, 3, 20, 20), 0.5 * torch.randn(4, 4), torch.tensor([0, 0, 2, 2])
    x, y, size, angle = frame[:, 0], frame[:, 1], frame[:, 2].exp(), frame[:, 3]
    matrix = torch.stack([size * angle.cos(), -size * angle.sin(), x, size * angle.sin(), size * angle.cos(), y], -1)
    expected = grid_sample(images[index], affine_grid(matrix.view(4, 2, 3), (4, 3, 7, 7), False), align_corners=False)
    torch.testing.assert_close(glimpse(images, index, frame, 7)[0], expected, atol=1e-4, rtol=0)


@given(seeds)
def test_relative_undoes_compose_and_unconstrain_undoes_frame(seed):
    torch.manual_seed(seed)
    parent, child = torch.randn(2, 6, 4, dtype=torch.float64)
    torch.testing.assert_close(relative(parent, compose(parent, child)), child)
    cells, pose = Cells(3, 0.5, 0.4, dim=-1).double(), (2 * torch.rand(9, 5, dtype=torch.float64) - 1).requires_grad_()
    recovered, log_slope = cells.unconstrain(cells.frame(pose))
    torch.testing.assert_close(recovered, pose[:, :4])
    torch.testing.assert_close(log_slope.exp(), torch.autograd.grad(cells.frame(pose).sum(), pose)[0][:, :4])


def test_children_are_grounded_in_overlapping_cells():
    cells = Cells(2, overlap=0.5, scale=0.5, dim=-1)
    assert cells.frame(torch.full((4, 5), 50.0))[:, 0].tolist() == [0.25, 1.25, 0.25, 1.25]
    position = torch.tensor([[[0.6, 0.6], [0.0, 0.0], [0.9, -0.4], [-0.7, -0.2]]])
    assert cells.assign(position, torch.tensor([[1.0, 0, 1, 1]])).tolist() == [[3, 2, 1, 0]]


@given(seeds)
def test_trying_every_matching_agrees_with_the_hungarian_method(seed):
    torch.manual_seed(seed)
    cells, position, weight = Cells(2, 1.0, 0.5, dim=-1), torch.randn(6, 4, 2), torch.rand(6, 4)
    with patch("probvc.nn.rich.cells._FEW", 0):
        expected = cells.assign(position, weight)
    assert torch.equal(cells.assign(position, weight), expected)


def test_one_decoding_gives_the_same_gradient_as_several():
    memory, addr, what = TemplateMemory(3, shape_dim=0), torch.rand(4, 3), torch.randn(4, 3)

    def gradient():
        return torch.autograd.grad(memory(addr, what)[0].sin().sum() + memory.templates().mean(), memory.embeddings)

    with memory.decoded_once():
        shared = gradient()
    torch.testing.assert_close(shared, gradient(), rtol=1e-4, atol=1e-2)


def test_every_template_is_centred_and_of_the_standard_spread():
    memory = TemplateMemory(6, shape_dim=0)
    memory.embeddings.data *= 2
    ink = to_mask(memory.templates()[:, 0]).flatten(1)
    ink = ink / ink.sum(1, keepdim=True)
    assert (ink @ memory.points).abs().max() < 0.02
    assert (ink @ memory.points.square().sum(-1)).sqrt().tolist() == pytest.approx([SPREAD] * 6, abs=0.02)


def test_an_idle_template_is_reseeded_from_a_busy_one():
    memory = TemplateMemory(3, shape_dim=0)
    before = memory.embeddings.detach().clone()
    memory.reseed()
    assert torch.equal(memory.embeddings, before)
    for _ in range(300):
        memory.count(torch.tensor([0.0, 30, 0]))
    memory.reseed()
    assert torch.cdist(memory.embeddings, before).argmin(1).tolist() == [1, 1, 2]
    assert memory.usage.tolist() == pytest.approx([0.5, 0.5, 0], abs=1e-3)
