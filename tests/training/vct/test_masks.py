import json
import math
from dataclasses import replace
from functools import partial

import numpy as np
import pyro
import pytest
import torch
from PIL import Image
from pyro import poutine
from scipy import ndimage, stats
from sklearn.metrics import adjusted_rand_score

import probvc
from probvc import InputError, inference
from probvc.config import MaskConfig, MaskTraining
from probvc.data.synthetic.tetris import PIECES
from probvc.guides import MaskGuide
from probvc.models import MaskModel
from probvc.nn.vct.rotary import spiral, turn
from probvc.training import train

TINY = MaskConfig(image_size=18, concepts=4, token_width=7, hidden=16, width=12, grid=6, starts=3)
SHORT = MaskTraining(model=TINY, steps=4, batch_size=5, pixels=40, save_every=2)


@pytest.fixture(scope="module")
def tetris():
    return probvc.data.load("tetris", "validation")


@pytest.fixture(scope="module")
def guide():
    return probvc.load("vct-tetris").guide


def test_tetris_has_three_whole_pieces_of_the_19_shapes(tetris):
    assert len({(piece.shape, piece.tobytes()) for piece in PIECES}) == 19
    touching = 0
    for index in range(100):
        pixels, mask = tetris.pixels(index), tetris.masks[index]
        assert np.bincount(mask.ravel()).tolist() == [35 * 35 - 300, 100, 100, 100]
        assert (pixels.any(-1) == (mask > 0)).all()
        touching += ndimage.label(mask)[1] < 3
    assert touching > 10


def test_the_real_tetrominoes_are_made_of_our_pieces(public_data, guide):
    real = probvc.data.load(public_data("tetrominoes_mini/tetrominoes_mini.tfrecords"))
    for index in range(len(real)):
        for number, box in enumerate(ndimage.find_objects(real.masks[index]), start=1):
            piece = (real.pixels(index).max(-1) * (real.masks[index] == number))[box]
            assert any(np.array_equal(piece, ours) for ours in PIECES)
    assert probvc.metrics.fg_ari(inference.segment(guide, real.images(range(10))), real.masks[:]) > 0.95


def test_an_objects_room_mask_covers_one_hue():
    scenes = probvc.data.load("objects-room", "validation")
    assert {scenes.masks[index].max() for index in range(30)} == {1, 2, 3}
    for index in range(10):
        pixels, mask = scenes.pixels(index).astype(float), scenes.masks[index]
        for number in set(mask.ravel()) - {0}:
            own = pixels[mask == number]
            assert np.ptp(own / own.sum(-1, keepdims=True), axis=0).max() < 0.02


def test_rotary_scores_depend_on_the_offset_alone():
    query, key, here, there, shift = *torch.randn(2, 8), *torch.randn(3, 2)
    waves = spiral(4, 3.0, still=1)

    def score(one, other):
        return turn(query, one @ waves) @ turn(key, other @ waves)

    torch.testing.assert_close(score(here + shift, there + shift), score(here, there))
    assert not torch.isclose(score(here + shift, there), score(here, there))


def test_the_likelihood_is_the_sum_over_owners_of_tokens_decoded_alone():
    model, concepts, x = MaskModel(TINY), torch.randn(2, 4, 7), torch.rand(2, 3, 18, 18)
    trace = poutine.trace(poutine.condition(model, {"concepts": concepts})).get_trace(x)
    trace.compute_log_prob()
    with torch.no_grad():
        alone = [model.detokenizer(concepts[:, [k]], model.places) for k in range(4)]
    weights = [np.ones((2, 324)), *(logit[..., 0].double().exp().numpy() for _, logit in alone)]
    colours = [model.backdrop.detach().numpy(), *(colour[:, :, 0].numpy() for colour, _ in alone)]
    densities = [stats.norm.pdf(x.flatten(2).mT.numpy(), colour, TINY.sigma).prod(-1) for colour in colours]
    expected = np.log(sum(map(np.multiply, weights, densities)) / sum(weights))
    np.testing.assert_allclose(trace.nodes["image"]["log_prob"].detach(), expected, atol=1e-3)
    np.testing.assert_allclose(trace.nodes["concepts"]["log_prob"], stats.norm.logpdf(concepts).sum(-1), atol=1e-4)


@torch.no_grad()
def test_subsampling_pixels_is_unbiased():
    model, x = MaskModel(TINY), torch.rand(1, 3, 18, 18)
    fixed = poutine.trace(poutine.condition(model.of_pixels, {"concepts": torch.randn(1, 4, 7)}))
    whole = fixed.get_trace(x, subsample_size=None, sigma=0.3).log_prob_sum()
    parts = torch.stack([fixed.get_trace(x, subsample_size=30, sigma=0.3).log_prob_sum() for _ in range(200)])
    assert 0 < abs(parts.mean() - whole) < 4 * parts.std() / math.sqrt(200)


def test_pixels_drawn_in_runs_and_an_empty_scene(monkeypatch):
    model, concepts = MaskModel(TINY), torch.randn(2, 4, 7)
    whole = model.decode(concepts)
    monkeypatch.setattr("probvc.nn.vct.masks._ACTIVATIONS", 5000)
    torch.testing.assert_close(model.decode(concepts), whole)
    torch.testing.assert_close(model.decode(concepts[:, :0]), model.backdrop[:, None, None].expand_as(whole))


@torch.no_grad()
def test_a_pixel_belongs_to_a_layer_by_bayes_rule():
    model, concepts, x = MaskModel(TINY), 0.2 * torch.randn(2, 4, 7), 0.3 * torch.rand(2, 3, 18, 18)
    colours, alphas = model.layers(concepts)
    assert colours[:, 1:].min() > 0 and colours.max() < 1  # so that none was clipped
    joint = alphas.numpy() * stats.norm.pdf(x[:, None], colours, TINY.sigma).prod(2)
    np.testing.assert_allclose(model.owners(concepts, x), joint / joint.sum(1, keepdims=True), atol=1e-4)


@pytest.mark.parametrize("competition", [True, False])
def test_stock_svi_lowers_the_loss_with_and_without_competition(competition):
    guide, x = MaskGuide(model := MaskModel(replace(TINY, competition=competition))), torch.rand(4, 3, 1, 1)
    svi = pyro.infer.SVI(model, guide, pyro.optim.Adam({"lr": 0.01}), pyro.infer.Trace_ELBO())
    losses = [svi.step(x.expand(4, 3, 18, 18)) for _ in range(40)]
    assert losses[0] > 0 > losses[-1]


def test_stock_svi_steps_the_decoder_on_a_subsample_of_pixels():
    guide = MaskGuide(model := MaskModel(TINY))
    some, before = partial(model.of_pixels, subsample_size=30, sigma=0.3), model.detokenizer.waves.clone()
    pyro.infer.SVI(some, guide, pyro.optim.Adam({}), pyro.infer.Trace_ELBO()).step(torch.rand(2, 3, 18, 18))
    assert not torch.equal(model.detokenizer.waves, before)


def test_the_disentangling_loss_trains_prototypes_and_not_the_decoder():
    with pytest.raises(InputError, match="no-competition"):
        replace(SHORT, disentangling_weight=1.0)
    config = replace(SHORT, model=replace(TINY, competition=False), disentangling_weight=1.0)
    (model := MaskModel(config.model)).configure(config)
    guide = MaskGuide(model)
    poutine.trace(guide).get_trace(torch.rand(5, 3, 18, 18)).nodes["disentangling"]["fn"].log_factor.backward()
    assert guide.tokenizer.prototypes.grad.any() and all(weight.grad is None for weight in model.parameters())


def test_model_and_guide_work_with_pyros_tools():
    guide, x = MaskGuide(model := MaskModel(TINY)), torch.rand(5, 3, 18, 18)
    pyro.infer.Trace_ELBO().differentiable_loss(model, guide, x).backward()
    assert all(weight.grad.abs().sum() > 0 for weight in guide.parameters())
    guide.eval()
    assert inference.generate(model, 2).shape == (2, 3, 18, 18)
    with pyro.plate("particles", 2, dim=-3):
        assert model(batch_size=5).shape == (2, 5, 3, 18, 18)
    torch.testing.assert_close(guide(x)[2:3], guide(x[2:3]), atol=1e-4, rtol=0)
    torch.testing.assert_close(inference.reconstruct(model, guide, x), model.decode(guide(x)))


@torch.no_grad()
def test_the_shipped_run_finds_each_piece_and_can_remove_it(guide, tetris):
    x, true = tetris.images(range(40)), tetris.masks[:40]
    found, tokens = inference.segment(guide, x).numpy(), guide(x)
    assert np.mean([adjusted_rand_score(t[t > 0], f[t > 0]) for t, f in zip(true, found, strict=True)]) > 0.95
    assert (tokens[..., 0].diff() >= 0).all()
    wanted = x * torch.from_numpy(found != 1)[:, None]
    assert ((guide.model.decode(tokens[:, 1:]) - wanted).abs().amax((1, 2, 3)) < 0.2).float().mean() > 0.8


def test_a_run_resumes_exactly_and_never_reads_the_masks(tmp_path, monkeypatch):
    monkeypatch.setattr("probvc.data.synthetic.objects_room.ObjectsRoom.mask", None)
    whole = train(SHORT, tmp_path / "whole").guide.state_dict()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("probvc.training.loop._draw", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        train(SHORT, tmp_path / "broken")
    train(SHORT, tmp_path / "broken", resume=True)
    torch.testing.assert_close(probvc.load(tmp_path / "broken").guide.state_dict(), whole, atol=0, rtol=0)
    np.testing.assert_allclose(whole["model.backdrop"], [0.6, 0.86, 0.98], atol=0.02)  # the sky


def test_the_data_chooses_the_mask_decoder_and_resume_keeps_it(cli, tmp_path):
    cli("data", "export", "tetris", "--limit", 4, "--out", tmp_path / "few")
    assert type(probvc.config.default_config("vct", "objects-room")) is MaskTraining
    flags = "train", "vct", "--out", tmp_path / "run"
    assert cli(*flags, "--preset", "tetris", "--data", tmp_path / "few", "--steps", 1)[0] == 0
    assert cli(*flags, "--resume", "--steps", 2)[0] == 0
    assert probvc.load(tmp_path / "run").config.model == probvc.config.default_config("vct", "tetris").model
    scores = json.loads(cli("evaluate", "vct-tetris", "--limit", 8, "--json")[1])
    assert scores["images"] == 8 and min(scores["fg_ari"], scores["miou"], scores["msc"]) > 0.9


def test_it_trains_on_wide_images_such_as_clevrs(tmp_path):
    np.save(tmp_path / "wide.npy", np.random.default_rng(0).integers(256, size=(3, 24, 32, 3), dtype=np.uint8))
    run = train(replace(SHORT, data=str(tmp_path / "wide.npy"), pixels=10**6), tmp_path / "run")
    assert run.guide(torch.rand(1, 3, 18, 18)).isfinite().all()


def test_parse_and_edit_agree_on_the_objects(cli, tmp_path):
    cli("data", "export", "tetris", "--split", "test", "--limit", 2, "--out", tmp_path / "in")
    one, other = sorted((tmp_path / "in").glob("test*.png"))
    assert cli("parse", "vct-tetris", tmp_path / "in", "--masks", "--out", tmp_path / "out")[0] == 0
    scene = json.loads((tmp_path / "out/scenes.jsonl").read_text().splitlines()[0])
    assert [item["area"] for item in scene["objects"]] == [100, 100, 100]
    own, given = (np.asarray(Image.open(tmp_path / "out/masks/objects" / path.name)) for path in (one, other))
    assert scene["objects"][1]["x"] == pytest.approx(np.nonzero(own == 2)[1].mean() + 0.5, abs=0.01)

    def check(wanted, *flags):
        assert cli("edit", "vct-tetris", one, "--out", tmp_path / "edit.png", "--overwrite", *flags)[0] == 0
        assert ((np.asarray(Image.open(tmp_path / "edit.png")).max(-1) > 30) != wanted).sum() <= 10

    check((own > 0) & (own != 2), "--delete", "--object", 1)
    check((own > 0) | (given == 3), "--add", other, "--from-object", 2)
    check((own > 1) | (given == 1), "--donor", other, "--swap", 0)
    check((own > 1) | np.roll(own == 1, 2, 1), "--move", 2, 0)
    for flags, cause in (["--delete", "--object", 3], "has 3 tokens"), (["--color", 1, 1, 1], "need a RICH run"):
        status, _, message = cli("edit", "vct-tetris", one, "--out", tmp_path / "other.png", *flags)
        assert status == 2 and cause in message


def test_segment_names_the_run_that_it_needs(run, x):
    with pytest.raises(InputError, match="vct-tetris"):
        inference.segment(run.guide, x)
