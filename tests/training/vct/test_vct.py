import json
import math
import os
import signal
from dataclasses import replace

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from PIL import Image
from pyro import poutine
from pyro.infer import SVI, Trace_ELBO

import probvc
from probvc import InputError, inference
from probvc.config import PRESETS, VCTConfig, VCTTraining
from probvc.guides import VCTGuide
from probvc.metrics.disentanglement import explained_entropy, principal_components
from probvc.models import VCTModel
from probvc.nn.vct.attention import Attention
from probvc.training import train
from probvc.training.stepper import Stepper
from probvc.training.vct.objective import VCTObjective

# Batch (5), concepts (6), token width (3), hidden width (20), channels (12) and codes (7) all differ.
TINY = VCTConfig(image_size=32, grid=2, concepts=6, token_width=3, hidden=20, width=12, codes=7)
SHORT = VCTTraining(model=TINY, steps=10, batch_size=5, pretraining_batch_size=4, swaps=4, log_every=1)
PAPER = PRESETS["vct"]["paper"]
SMALL_PAPER = replace(
    PAPER,
    model=replace(PAPER.model, image_size=16, grid=4, width=16, token_width=16, hidden=16, query_width=8, heads=2),
    steps=10,
    batch_size=5,
    pretraining=0.2,
    pretraining_batch_size=4,
)


def variant(**changes):
    return replace(SHORT, model=replace(TINY, **changes))


VARIANTS = {
    **{name: variant(tokenizer=name) for name in ("ae", "vq", "joint", "patch")},
    "self-attention": variant(concept_attention=True, encoder_layers=2),
    "no positions": variant(concept_positions=False),
    "cnn": variant(detokenizer="cnn"),
    "transformer": variant(detokenizer="transformer"),
    "paper": SMALL_PAPER,
}


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    monkeypatch.setenv("PROBVC_FLOAT32", "1")


@pytest.fixture(scope="module")
def room():
    return probvc.data.load("room", "validation")


def rooms(config, count=5):
    return probvc.data.load("room", "validation", config.model.image_size).images(range(count))


def built(config):
    """A guide, and the image tokens of five rooms."""
    guide = VCTObjective(config).guide
    return guide, guide.image_tokens(rooms(config))


def trained_by(loss, module):
    gradients = torch.autograd.grad(loss, list(module.parameters()), allow_unused=True, retain_graph=True)
    return [gradient is not None and bool(gradient.any()) for gradient in gradients]


@pytest.mark.parametrize("name", ["patch", "paper"])
def test_permuting_the_prototypes_permutes_the_tokens(name):
    guide, tokens = built(VARIANTS[name])
    tokenizer, before = guide.tokenizer, guide.tokenizer(tokens)
    readout = tokenizer.cross[-1].parameters() if guide.model.config.narrow else ()  # a part of each prototype
    for weight in tokenizer.prototypes, *readout:
        weight.data = weight.data.roll(1, 0)
    torch.testing.assert_close(tokenizer(tokens), before.roll(1, 1))
    assert not torch.allclose(before, before.roll(1, 1), atol=1e-2)


@pytest.mark.parametrize(("name", "alone"), [("patch", True), ("paper", True), ("self-attention", False)])
def test_a_token_depends_on_its_own_prototype_alone(name, alone):
    guide, tokens = built(VARIANTS[name])
    (gradient,) = torch.autograd.grad(guide.tokenizer(tokens)[:, 1].square().sum(), guide.tokenizer.prototypes)
    assert (gradient.any(-1).nonzero().flatten().tolist() == [1]) == alone


def test_the_papers_detokenizer_takes_no_notice_of_the_concepts_order():
    model, concepts = VCTModel(SMALL_PAPER.model), torch.randn(3, 20, 16)
    torch.testing.assert_close(model.detokenizer(concepts), model.detokenizer(concepts.roll(3, 1)), atol=1e-5, rtol=0)


def test_the_paper_preset_has_the_authors_sizes():
    guide = VCTGuide(VCTModel(PAPER.model))
    images, encoder, decoder = guide.model.image_tokenizer, guide.tokenizer, guide.model.detokenizer
    assert images.quantiser.entries.shape == (128, 256) and images.grid == 16
    assert encoder.prototypes.shape == (20, 256) and encoder.fourier.shape == (256, 26)
    assert (len(encoder.cross), len(encoder.among_tokens), encoder.among_tokens[0].attention.heads) == (6, 5, 6)
    assert decoder.queries.shape == (256, 256) and decoder.lift is None
    assert {block.attention.key.out_features for block in (*encoder.cross, *decoder.blocks)} == {128}
    x = torch.linspace(-1, 1, 16)
    torch.testing.assert_close(
        encoder.fourier[:16, [0, 2, 7]].T, torch.stack([x, *(torch.outer(torch.tensor([1, 5]) * math.pi, x).sin())])
    )
    assert [len(layers) for layers in (decoder.blocks, decoder.among_queries, decoder.among_concepts)] == [4, 4, 3]


@pytest.mark.parametrize("name", ["ae", "vq", "joint", "patch", "paper"])
@pytest.mark.parametrize("stopped", [True, False])
def test_the_disentangling_loss_trains_the_concept_tokenizer_alone(name, stopped):
    config = VARIANTS[name]
    guide, tokens = built(replace(config, model=replace(config.model, noise=0.0), stop_gradient=stopped, swaps=5))
    if name in ("vq", "paper"):  # an untrained VQ-VAE gives every picture the same codes
        guide.model.image_tokenizer.quantiser.entries.data.normal_()
    sites = poutine.trace(guide.of_tokens).get_trace(tokens.detach() + torch.randn_like(tokens)).nodes
    loss = sites["disentangling"]["fn"].log_factor
    assert any(trained_by(loss, guide.tokenizer))
    assert any(trained_by(loss, guide.model.detokenizer)) != stopped
    assert not any(trained_by(loss, guide.model.image_tokenizer))


def test_the_prior_of_tokens_without_noise_learns_from_them_and_leaves_them_alone():
    guide, tokens = built(SMALL_PAPER)
    trace = poutine.trace(poutine.replay(guide.model.of_tokens, poutine.trace(guide.of_tokens).get_trace(tokens)))
    fit = trace.get_trace(tokens).log_prob_sum(lambda name, site: name in ("concepts", "prior"))
    assert all(trained_by(fit, guide.model.prior)) and not any(trained_by(fit, guide.tokenizer))


def test_the_papers_loss_is_the_mean_cross_entropy_plus_the_disentangling_loss():
    objective, x = VCTObjective(replace(SMALL_PAPER, rate_weight=0.0)), rooms(SMALL_PAPER)
    batch, vq = objective.batch(lambda number, size: x, 5, 5), objective.model.image_tokenizer
    terms = objective(batch, progress=0.5)
    logits = objective.model.detokenizer(objective.guide.tokenizer(batch.tokens))
    expected = torch.nn.functional.cross_entropy(logits.flatten(0, 1), vq.codes(batch.tokens).flatten())
    assert (terms["loss"] - terms["disentangling"]).item() == pytest.approx(expected.item(), abs=1e-5)


def test_the_loss_is_its_equation_in_pyros_elbo_and_in_the_trainer():
    objective, x = VCTObjective(config := replace(SHORT, rate_weight=0.3)), rooms(SHORT, 4)
    model, guide = objective.model, objective.guide
    guide.follow(torch.randn(50, 1, 1) + 0.1 * torch.randn(50, 6, 3))
    torch.manual_seed(1)
    q = poutine.trace(guide).get_trace(x).nodes
    noisy, tokens = q["concepts"]["value"], model.image_tokenizer.encode(x)
    prediction, prior = model.detokenizer(noisy), model.concept_prior()
    mixture = dist.MixtureSameFamily(
        dist.Categorical(logits=prior.logits), dist.Normal(prior.loc, prior.scale).to_event(1)
    )
    log_q = dist.Normal(guide.tokenizer(tokens), 0.2).log_prob(noisy).sum()
    errors = -dist.Normal(prediction, 0.5).log_prob(tokens)
    expected = (
        (errors[..., :192].mean() + errors[..., 192:].mean()) / 2  # colours and outlines count alike
        - dist.Normal(model.image_tokenizer.decode(prediction), 0.05).log_prob(x).mean()
        + 0.3 * (log_q - mixture.log_prob(noisy).sum()) / 4
        + sum(
            getattr(config, f"{name}_weight") * q[name]["fn"].log_factor
            for name in ("disentangling", "spread", "dependence")
        )
    )
    torch.manual_seed(1)
    assert Trace_ELBO().loss(model, guide, x) / 4 == pytest.approx(expected.item(), rel=1e-5)
    batch = objective.batch(lambda number, size: x, 9, 4)
    torch.manual_seed(1)
    assert objective(batch, progress=0.9)["loss"].item() == pytest.approx(expected.item(), rel=1e-5)


def test_stock_svi_steps_both_transformers_from_image_tokens():
    guide, tokens = built(SHORT)
    watched = guide.tokenizer.prototypes, guide.model.detokenizer.queries, guide.model.prior.centre
    before = [each.clone() for each in watched]
    SVI(guide.model.of_tokens, guide.of_tokens, pyro.optim.Adam({}), Trace_ELBO()).step(tokens)
    assert not any(map(torch.equal, watched, before))


def test_the_pixels_teach_only_the_image_detokenizer():
    model, x = VCTModel(TINY), rooms(SHORT)
    site = poutine.trace(model).get_trace(x).nodes["image"]
    loss = site["fn"].log_prob(site["value"]).sum()
    assert any(trained_by(loss, model.image_tokenizer)) and not any(trained_by(loss, model.detokenizer))


@pytest.mark.parametrize(("rows", "keys"), [(3, 7), (7, 3)])
def test_one_head_equals_torchs_attention(rows, keys):
    attention, x, context = Attention(8, 1, 12), torch.randn(2, rows, 8), torch.randn(2, keys, 12)
    keys, values = context @ attention.match.weight, attention.carry(context)
    torch.testing.assert_close(attention(x, context), torch.nn.functional.scaled_dot_product_attention(x, keys, values))


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.figures
def test_every_variant_is_a_pyro_program_that_trains_and_reloads(name, tmp_path):
    config = VARIANTS[name]
    run = train(config, tmp_path)
    side, shape = config.model.image_size, (5, config.model.concepts, config.model.token_width)
    x = probvc.data.load("room", "test", side).images(range(5))
    guide = poutine.trace(run.guide).get_trace(x)
    model = poutine.trace(poutine.replay(run.model, guide)).get_trace(x)
    model.compute_log_prob()
    sites = {"vq": ["codes"], "joint": ["image"], "ae": ["tokens", "image"], "patch": ["colours", "outlines", "image"]}
    assert model.observation_nodes == (observed := sites[config.model.tokenizer])
    assert isinstance(guide.nodes["concepts"]["fn"], dist.Delta) and guide.nodes["concepts"]["value"].shape == shape
    assert all(model.nodes[name]["log_prob"].shape == (5, 1) for name in observed)
    assert model.nodes["concepts"]["log_prob"].shape == shape[:2] and model.log_prob_sum().isfinite()
    assert run.model(batch_size=2).shape == inference.generate(run.model, 2).shape == (2, 3, side, side)
    torch.testing.assert_close(inference.reconstruct(run.model, run.guide, x), run.model.decode(run.guide(x)))
    torch.testing.assert_close(run.guide(x[:1]), run.guide(x)[:1])
    assert math.isfinite(Trace_ELBO(num_particles=2, vectorize_particles=True).loss(run.model, run.guide, x))
    assert json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])["skipped"] == 0
    figures = {path.stem for path in (tmp_path / "figures").iterdir()}
    assert figures == {"swaps", "attention", "reconstructions", "factors", "curves"}


def test_a_short_loop_of_stock_pyro_gives_the_floor_and_the_wall_tokens_of_their_own():
    room = probvc.data.load("room", "validation", 16)
    x, guide = room.images(range(1000)), VCTGuide(model := VCTModel(VCTConfig(16, width=8, concepts=8, hidden=32)))
    svi = SVI(model, guide, pyro.optim.ClippedAdam({"lr": 5e-3}), Trace_ELBO())
    for step in range(600):
        svi.step(x[torch.randint(len(x), (32,))], progress=step / 600)
    shares = explained_entropy(principal_components(guide.eval()(x)), room.factors[:1000])
    assert shares[:, :2].max(0).min() > 0.45 and shares[:, 0].argmax() != shares[:, 1].argmax()
    torch.testing.assert_close(model.prior.centre, guide(x).mean(0), atol=0.2 * guide(x).std(0).max(), rtol=0)
    with pytest.raises(InputError, match="no bound"):
        inference.nll(model, guide, x[:2])


@pytest.mark.parametrize(("name", "stop"), [("ae", 1), ("ae", 70), ("vq", 1), ("vq", 6)])
def test_a_run_resumes_exactly_in_either_stage_and_keeps_its_image_tokenizer_frozen(tmp_path, monkeypatch, name, stop):
    config = replace(VARIANTS[name], steps=stop + 8, pretraining=4 / (stop + 8))
    whole, step = train(config, tmp_path / "whole"), Stepper.step

    def interrupt(*args):
        if args[-1] == stop:
            os.kill(os.getpid(), signal.SIGINT)
        return step(*args)

    monkeypatch.setattr(Stepper, "step", interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(config, tmp_path / "broken")
    earlier = probvc.load(tmp_path / "broken").model.image_tokenizer.encoder.state_dict()
    resumed = train(config, tmp_path / "broken", resume=True)
    torch.testing.assert_close(resumed.guide.state_dict(), whole.guide.state_dict(), atol=0, rtol=0)
    later = resumed.model.image_tokenizer.encoder.state_dict()
    assert all(torch.equal(earlier[key], later[key]) for key in later) == (stop > 4)


def test_labels_do_not_reach_training(tmp_path, room):
    images = np.stack([room.pixels(index) for index in range(80)])
    np.savez(tmp_path / "labelled.npz", images=images, factors=room.factors[:80])
    np.savez(tmp_path / "bare.npz", images=images)
    runs = [
        train(replace(SHORT, data=str(tmp_path / f"{name}.npz"), save_every=3), tmp_path / name)
        for name in ("labelled", "bare")
    ]
    torch.testing.assert_close(*(run.guide.state_dict() for run in runs), atol=0, rtol=0)


def test_a_batch_of_one_is_refused_unless_nothing_is_swapped(tmp_path):
    with pytest.raises(InputError, match="two images"):
        replace(SHORT, batch_size=1)
    Image.new("RGB", (9, 5), "white").save(tmp_path / "only.png")
    for name, changes in {"one": {"batch_size": 1, "disentangling_weight": 0}, "repeated": {}}.items():
        run = train(replace(SHORT, data=str(tmp_path / "only.png"), **changes), tmp_path / name)
        assert all(value.isfinite().all() for value in run.guide.state_dict().values())


def test_the_shipped_weights_swap_each_hue_and_nothing_else(room):
    guide = probvc.load("vct-room").guide
    everything, sizes = probvc.data.load("room"), (10, 10, 10, 8, 4, 15)
    x, donors = room.images(range(40)), room.images(range(40, 80))
    swapped = torch.stack([inference.swap(guide, x, donors, concept) for concept in range(len(guide.groups()))])
    for hue in range(3):
        wanted = room.factors[:40].copy()
        wanted[:, hue] = room.factors[40:80, hue]
        errors = (swapped - everything.images(np.ravel_multi_index(wanted.T, sizes))).square().mean((1, 2, 3, 4)).sqrt()
        assert errors.sort().values[0] < 0.05 and errors.sort().values[1] > 0.08
    torch.testing.assert_close(inference.swap(guide, x, donors, 0, amount=0), guide.model.decode(guide(x)))
    with pytest.raises(InputError, match="no concept 99"):
        inference.swap(guide, x, donors, 99)
