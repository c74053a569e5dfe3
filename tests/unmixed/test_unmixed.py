import os
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from pyro.infer import Trace_ELBO
from sklearn.decomposition import PCA

import probvc
from probvc import metrics
from probvc.config import PRESETS
from probvc.neighbours import communities
from probvc.training import train
from probvc.training.sizing import describe
from probvc.training.stepper import Stepper
from probvc.unmixed.grouping import CHANCE, dependence
from probvc.unmixed.ica import Mixing, Unmixing, binned_information, independent_rotation, unmix
from probvc.unmixed.model import UnmixedGuide, UnmixedModel
from probvc.unmixed.networks import PrincipalComponents, Projection, Sharpener
from probvc.unmixed.objective import UnmixedObjective

UNMIXED = PRESETS["vct"]["unmixed"]
TINY = replace(UNMIXED.model, image_size=16, grid=2, concepts=5, width=20, hidden=12, noise=0.05)
SHORT = replace(UNMIXED, model=TINY, steps=12, batch_size=7, log_every=1)


def test_the_projection_is_scikit_learns():
    rows, projection = torch.randn(200, 30) * 0.7 ** torch.arange(30) + 3, Projection(30, 4)
    projection.fit(rows)
    pca = PCA(4).fit(rows)
    expected = torch.as_tensor(pca.inverse_transform(pca.transform(rows))).float()
    torch.testing.assert_close(projection.restore(projection(rows)), expected, atol=1e-3, rtol=0)
    assert projection(rows).square().sum(1).mean().item() == pytest.approx(256, rel=1e-3)


@pytest.mark.parametrize("count", [2, 5])
def test_ica_undoes_a_rotation(count):
    sources = (torch.rand(1500, count) - 0.5) * 12**0.5
    mixing = torch.linalg.qr(torch.randn(count, count)).Q
    assert (independent_rotation(sources @ mixing.T) @ mixing).abs().amax(1).min() > 0.98


def test_unmixing_separates_factors_drops_spare_tokens_and_leaves_what_the_decoder_reads():
    factors = torch.randint(4, (1500, 3)).float()
    raw, unmixing, mixing = factors @ (torch.eye(3, 5) + 0.3 * torch.randn(3, 5)), Unmixing(5), Mixing(5)
    for _ in range(2):
        for layer in unmixing, mixing:
            layer.learned.data += 0.05 * torch.randn(5, 5)
        before = mixing(unmixing(raw))
        unmix(unmixing(raw), unmixing, mixing, 0.05)
        torch.testing.assert_close(mixing(codes := unmixing(raw)), before, atol=1e-3, rtol=0)
    assert not codes[:, 3:].any()
    assert torch.cat([codes[:, :3], factors], 1).T.corrcoef()[:3, 3:].abs().amax(0).min() > 0.99


def test_binned_information_is_the_entropy_of_well_separated_clusters():
    def information(clusters):
        concepts = 1.5 * torch.arange(240).remainder(clusters)[:, None, None].expand(-1, 2, 1) - 6
        return binned_information(concepts[:40], concepts[:40], concepts[40:], 0.2).item()

    assert [information(count) for count in (1, 4, 10)] == pytest.approx(2 * np.log([1, 4, 10]), abs=0.02)


def test_the_bits_of_a_class_are_one_concept_and_so_are_the_two_sides_of_a_circle():
    rng = np.random.default_rng(0)
    kind, angle, alone = rng.integers(6, size=2000), rng.uniform(0, 7, 2000), rng.random(2000)
    codes = np.stack([kind % 2, np.cos(angle), kind // 2 % 2, alone, kind // 3, np.sin(angle)], 1)
    assert communities(dependence(codes + 0.03 * rng.normal(size=codes.shape)), CHANCE).tolist() == [0, 1, 0, 3, 0, 1]
    assert communities(dependence(codes[:, :1]), CHANCE).tolist() == [0]


def test_large_images_are_read_at_128_pixels_and_drawn_at_their_own_size():
    components = PrincipalComponents(160)
    components.calibrate(x := torch.rand(4, 3, 1, 1).expand(-1, -1, 160, 160))
    assert len(components.pixels.axes) == 3 * 128**2
    torch.testing.assert_close(components.decode(components.encode(x)), x, atol=1e-3, rtol=0)


def test_its_own_sizes_are_not_taken_for_large_ones():
    assert describe(UNMIXED) == "training with these settings"
    assert describe(replace(UNMIXED, batch_size=9999)) == "training with --batch-size 9999"


def test_a_run_resumes_exactly_across_an_unmixing_and_is_a_pyro_program(tmp_path, monkeypatch):
    whole, step = train(SHORT, tmp_path / "whole"), Stepper.step

    def interrupt(*args):
        if args[-1] == 4:
            os.kill(os.getpid(), signal.SIGINT)
        return step(*args)

    monkeypatch.setattr(Stepper, "step", interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(SHORT, tmp_path / "broken")
    train(SHORT, tmp_path / "broken", resume=True)
    run, x = probvc.load(tmp_path / "broken"), probvc.data.load("room", "test", 16).images(range(3))
    torch.testing.assert_close(run.guide.state_dict(), whole.guide.state_dict(), atol=0, rtol=0)
    assert np.isfinite(Trace_ELBO(num_particles=2, vectorize_particles=True).loss(run.model, run.guide, x))
    assert run.model(batch_size=2).shape == (2, 3, 16, 16) and run.guide(x).shape == (3, 5, 1)


@pytest.mark.parametrize("images", [torch.ones(1, 3, 16, 16), torch.eye(16).expand(3, 16, 16)[None].repeat(3, 1, 1, 1)])
def test_fit_takes_its_settings_and_survives_images_that_do_not_vary(images):
    run = probvc.fit(model := UnmixedModel(TINY), UnmixedGuide(model), images, steps=6)
    assert run.config.batch_size == UNMIXED.batch_size
    torch.testing.assert_close(model.decode(run.guide(images)), images)


def test_the_sharpener_starts_as_the_identity_and_is_all_that_the_last_stage_trains():
    x = torch.rand(2, 3, 18, 18)
    torch.testing.assert_close(Sharpener()(x), x)
    objective = UnmixedObjective(SHORT)
    objective(x[..., :16, :16], progress=11 / 12)["loss"].backward()
    trained = [name for name, weight in objective.named_parameters() if weight.grad is not None]
    assert trained and all("sharpener" in name for name in trained)


@pytest.mark.full_budgets
def test_a_short_run_finds_three_hues_and_swaps_each_alone(tmp_path):

    def pictures(hues):
        colours = 0.5 + 0.5 * (2 * torch.pi * (hues[:, None] / 10 + torch.arange(3)[:, None] / 3)).cos()
        x = torch.zeros(len(hues), 3, 16, 16)
        for band in range(3):
            x[:, :, 6 * band : 6 * band + 3] = colours[..., band, None, None]
        return (255 * x).round() / 255  # as training stores them

    x = pictures(hues := torch.randint(10, (1500, 3)))
    model = UnmixedModel(replace(TINY, concepts=12, noise=0.3, width=64, hidden=16))
    settings = {"batch_size": 96, "out": tmp_path}
    guide = probvc.fit(model, UnmixedGuide(model), x, steps=800, **settings).guide
    assert metrics.mig(guide(x).detach()[..., 0], hues) > 0.8
    swaps = [probvc.inference.swap(guide, x, x.roll(1, 0), concept) for concept in range(len(guide.groups()))]
    for taken in torch.eye(3, dtype=torch.bool):
        wanted = pictures(hues.roll(1, 0).where(taken, hues))
        assert min((swapped - wanted).square().mean().sqrt() for swapped in swaps) < 0.03

    # A longer run goes back to its networks' own tokens, and then finds the curves again.
    counts = []
    settings["callbacks"] = [lambda step, terms, run: counts.append(len(run.guide.tokenizer.curves))]
    probvc.fit(model, guide, x, steps=1100, resume=True, **settings)
    assert counts[0] == 0 and counts[-1] == 3
