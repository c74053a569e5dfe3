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
from probvc.inference.batching import over_images
from probvc.metrics.disentanglement import explained_entropy, principal_components
from probvc.models import VCTModel
from probvc.nn.codebook import Quantiser
from probvc.nn.optimizer import Optimizer, orthogonalise
from probvc.nn.vct.attention import Attention
from probvc.training import train
from probvc.training.stepper import Stepper
from probvc.training.vct.disentangling import disentangling_loss, token_information
from probvc.training.vct.objective import VCTObjective
from probvc.training.vct.redundancy import find_groups, redundant_token

# Batch (5), concepts (6), token width (3), hidden width (20), channels (12) and codes (7) all differ.
TINY = VCTConfig(image_size=32, grid=2, concepts=6, token_width=3, hidden=20, width=12, codes=7)
SHORT = VCTTraining(model=TINY, steps=10, batch_size=5, pretraining_batch_size=4, swaps=4, log_every=1)
PAPER = PRESETS["vct"]["paper"]
SMALL_PAPER = replace(
    PAPER,
    model=replace(PAPER.model, image_size=16, grid=4, width=16, token_width=16, hidden=16, heads=2),
    steps=10,
    batch_size=5,
    pretraining=0.2,
    pretraining_batch_size=4,
)


def variant(**changes):
    return replace(SHORT, model=replace(TINY, **changes))


VARIANTS = {
    **{name: variant(tokenizer=name) for name in ("ae", "vq", "joint", "patch")},
    "self-attention": variant(concept_attention=True),
    "no positions": variant(concept_positions=False),
    "cnn": variant(detokenizer="cnn"),
    "transformer": variant(detokenizer="transformer"),
    "paper": SMALL_PAPER,
}


@pytest.fixture(scope="module")
def room():
    return probvc.data.load("room", "validation")


def batch_for(objective, count=5):
    images = probvc.data.load("room", "validation", objective.config.model.image_size)
    return objective.batch(lambda number, size: images.images(range(size)), objective.config.steps - 1, count)


def trained_by(loss, module):
    gradients = torch.autograd.grad(loss, list(module.parameters()), allow_unused=True, retain_graph=True)
    return [gradient is not None and bool(gradient.any()) for gradient in gradients]


@pytest.mark.parametrize("name", ["ae", "patch", "paper"])
def test_permuting_the_prototypes_permutes_the_tokens(name):
    objective = VCTObjective(VARIANTS[name])
    tokens, tokenizer = batch_for(objective), objective.guide.tokenizer
    streams, each, _ = tokenizer.prototypes.shape
    before, order = tokenizer(tokens).unflatten(1, (streams, each)), torch.arange(each).roll(1)
    tokenizer.prototypes.data = tokenizer.prototypes.data[:, order]
    torch.testing.assert_close(tokenizer(tokens), before[:, :, order].flatten(1, 2))
    assert not torch.allclose(before, before[:, :, order], atol=1e-2)


@pytest.mark.parametrize(("name", "alone"), [("ae", True), ("paper", True), ("self-attention", False)])
def test_a_token_depends_on_its_own_prototype_alone(name, alone):
    objective = VCTObjective(VARIANTS[name])
    tokenizer = objective.guide.tokenizer
    (gradient,) = torch.autograd.grad(tokenizer(batch_for(objective))[:, 1].square().sum(), tokenizer.prototypes)
    assert (gradient.flatten(0, 1).any(-1).nonzero().flatten().tolist() == [1]) == alone


def test_the_papers_detokenizer_takes_no_notice_of_the_concepts_order():
    model, concepts = VCTModel(SMALL_PAPER.model), torch.randn(3, 20, 16)
    torch.testing.assert_close(model.detokenizer(concepts), model.detokenizer(concepts.roll(3, 1)), atol=1e-5, rtol=0)


def test_the_paper_preset_has_the_authors_sizes():
    guide = VCTGuide(VCTModel(PAPER.model))
    images, encoder, decoder = guide.model.image_tokenizer, guide.tokenizer, guide.model.detokenizer
    assert images.quantiser.entries.shape == (128, 256) and images.grid == 16
    assert encoder.prototypes.shape == (1, 20, 256) and encoder.fourier.shape == (256, 26)
    assert (len(encoder.cross), len(encoder.among_tokens), encoder.among_tokens[0].attention.heads) == (6, 5, 6)
    assert decoder.queries.shape == (256, 256) and decoder.lift is None
    assert torch.linalg.svdvals(decoder.queries)[:2].square().sum() < 0.05 * decoder.queries.square().sum()
    assert {block.attention.key.out_features for block in (*encoder.cross, *decoder.blocks)} == {128}
    x = torch.linspace(-1, 1, 16)
    torch.testing.assert_close(
        encoder.fourier[:16, [0, 2, 7]].T, torch.stack([x, *(torch.outer(torch.tensor([1, 5]) * math.pi, x).sin())])
    )
    assert [len(layers) for layers in (decoder.blocks, decoder.among_queries, decoder.among_concepts)] == [4, 4, 3]


def test_the_paper_preset_trains_as_its_authors_do():
    objective, asked = VCTObjective(replace(SMALL_PAPER, steps=1000)), []
    for step in 300, 364:
        objective.batch(lambda number, size: asked.append(number) or torch.rand(size, 3, 16, 16), step, 2)
    assert asked == [300, 364]
    assert [objective.schedule(step, 1000) for step in (0, 199, 200, 999)] == [2, 2, 1, 1]
    assert [group[1:] for group in objective.parameter_groups()] == [(1, 0, False, (0.9, 0.999), math.inf, False)]

    norm = objective.train().model.image_tokenizer.encoder[1]
    objective(torch.rand(4, 3, 16, 16), progress=0)
    objective(batch_for(objective), progress=0.5)
    assert norm.num_batches_tracked == 1  # it followed the pretraining alone
    objective.recent.copy_(torch.randn(1024, 1, 16))  # all the tokens move together
    objective.after_step(999, 1.0)
    assert len(objective.guide.groups()) == 20


@pytest.mark.parametrize("name", ["ae", "vq", "joint", "patch", "paper"])
@pytest.mark.parametrize("stopped", [True, False])
def test_the_disentangling_loss_trains_the_concept_tokenizer_alone(name, stopped):
    objective = VCTObjective(replace(VARIANTS[name], stop_gradient=stopped, swaps=5))
    objective.guide.tokenizer.prototypes.data *= 0.01  # so that the tokens differ between images
    if name == "paper":  # an untrained VQ-VAE gives every picture the same codes
        vq = objective.model.image_tokenizer
        for layer in vq.modules():
            layer.momentum = 1.0  # so that one batch sets the batch norms
        vq.pretraining_loss(torch.rand(8, 3, 16, 16))
    batch = batch_for(objective)
    varied = torch.rand_like(batch) if name == "joint" else batch + 3 * torch.randn_like(batch)  # images, or tokens
    loss = objective(varied, progress=0.9)["disentangling"]
    assert any(trained_by(loss, objective.guide.tokenizer))
    assert any(trained_by(loss, objective.model)) != stopped


def test_the_disentangling_loss_is_its_equation():
    concepts, donors, slots = torch.randn(4, 20, 3), torch.randn(4, 20, 3), torch.tensor([0, 7, 7, 19])
    donors[3] = concepts[3] + 1e-4
    mixing = torch.eye(60) + 0.1 * torch.randn(60, 60)

    def loss(tokenizer, **more):
        options = {"redraw": lambda c: c, "tokenizer": tokenizer, "sharpness": 1.0, "least_move": 1e-3}
        return disentangling_loss(concepts, donors, slots, **options, **more).item()

    expected = 0
    for image in range(3):  # the fourth swap moves its token too little
        change = torch.zeros(20, 3)
        change[slots[image]] = (donors - concepts)[image, slots[image]]
        norms = (change.flatten() @ mixing).view(20, 3).norm(dim=1)
        expected -= (norms / norms.norm()).log_softmax(0)[slots[image]].item() / 4
    assert loss(lambda c: (c.flatten(1) @ mixing).view_as(c)) == pytest.approx(expected, abs=1e-5)
    assert loss(lambda c: c) == pytest.approx(0.75 * 2.078, abs=1e-3)  # the best that 20 slots allow
    assert loss(lambda c: c, mean_of_kept=True) == pytest.approx(2.078, abs=1e-3)
    assert loss(torch.zeros_like) == pytest.approx(0.75 * math.log(20), abs=1e-5)


def test_the_loss_is_the_mean_cross_entropy_plus_the_disentangling_loss():
    objective = VCTObjective(SMALL_PAPER)
    tokens, vq = batch_for(objective), objective.model.image_tokenizer
    terms = objective(tokens, progress=0.5)
    logits = objective.model.detokenizer(objective.guide.tokenizer(tokens))
    expected = torch.nn.functional.cross_entropy(logits.flatten(0, 1), vq.codes(tokens).flatten())
    assert (terms["loss"] - terms["disentangling"]).item() == pytest.approx(expected.item(), abs=1e-5)


def test_the_compact_loss_is_a_gaussian_likelihood_plus_a_weighted_kl():
    objective = VCTObjective(replace(SHORT, steps=10**4, disentangling_weight=0, information_weight=0, rate_weight=0.3))
    tokens, model = batch_for(objective), objective.model
    concepts = objective.guide.tokenizer(tokens)
    torch.manual_seed(1)
    loss = objective(tokens, progress=0.9)["loss"]
    torch.manual_seed(1)
    prediction = model.detokenizer(concepts + 0.1 * torch.randn_like(concepts))
    kl = torch.distributions.kl_divergence(dist.Normal(concepts, 0.1), dist.Normal(0.0, 1.01**0.5)).sum() / 5
    assert loss.item() == pytest.approx((-dist.Normal(prediction, 1.0).log_prob(tokens).mean() + 0.3 * kl).item(), 1e-5)


def test_token_information_is_the_entropy_of_well_separated_clusters():
    def information(clusters):
        concepts = 3.0 * torch.arange(240).remainder(clusters)[:, None, None]
        return token_information(concepts[:40], concepts[:40], concepts[40:], 0.1).item()

    assert [information(count) for count in (1, 4, 10)] == pytest.approx(np.log([1, 4, 10]), abs=0.02)


def test_dependent_tokens_are_grouped_and_only_a_copy_is_redundant():
    hue, size, other = torch.rand(3, 1024)
    ring = (2 * math.pi * hue).cos(), (2 * math.pi * hue).sin()
    concepts = torch.stack([ring[0], 4 * size, ring[1], (6 * size).sin(), other, 0 * hue], 1)[..., None]
    noisy = concepts + 0.02 * torch.randn_like(concepts)
    assert find_groups(noisy).tolist() == [0, 1, 0, 1, 2, 3]
    assert [redundant_token(concepts, noisy, group) for group in ([0, 2], [1, 3], [4])] == [None, 3, None]


@pytest.mark.parametrize(("rows", "keys"), [(3, 7), (7, 3)])
def test_one_head_equals_torchs_attention(rows, keys):
    attention, x, context = Attention(8, 1, 12), torch.randn(2, rows, 8), torch.randn(2, keys, 12)
    keys, values = context @ attention.match.weight, attention.carry(context)
    torch.testing.assert_close(attention(x, context), torch.nn.functional.scaled_dot_product_attention(x, keys, values))


def test_muon_steps_along_the_orthogonalised_gradient_and_leaves_the_rest_to_adam():
    gradient = torch.randn(20, 50)
    left, _, right = torch.linalg.svd(gradient, full_matrices=False)
    assert (left.T @ orthogonalise(gradient[None])[0] @ right.T - torch.eye(20)).abs().max() < 0.35

    wide, tall, ours, theirs = (torch.nn.Parameter(torch.zeros(shape)) for shape in [(20, 50), (50, 5, 2, 2), 3, 3])
    wide.grad, tall.grad, ours.grad, theirs.grad = gradient, gradient.T.reshape(tall.shape), *torch.ones(2, 3)
    Optimizer([{"params": [wide, tall], "muon": True}, {"params": [ours]}]).step()
    torch.optim.Adam([theirs]).step()
    torch.testing.assert_close(wide.data, -2e-4 * 50**0.5 * orthogonalise(gradient[None])[0])
    torch.testing.assert_close(tall.data.flatten(1).T, wide.data)
    torch.testing.assert_close(ours, theirs)


def test_dead_codes_restart_and_stay_bounded_with_fewer_vectors_than_codes():
    quantiser, vectors = Quantiser(16, 4, 0.5), (5 + torch.eye(4)[:3]).repeat(10, 1)
    assert len(quantiser.nearest(vectors).unique()) < 3
    for _ in range(400):
        quantiser.restart_idle(vectors)
    torch.testing.assert_close(quantiser(vectors), vectors)
    assert quantiser.entries.abs().max() <= 6


@pytest.mark.parametrize("commitment", [0.0, 0.5])
def test_only_the_commitment_pulls_the_encoder(commitment):
    quantiser, vectors = Quantiser(5, 3, commitment), torch.randn(8, 3, requires_grad=True)
    quantiser.loss(vectors).backward()
    nearest = quantiser.entries[torch.cdist(vectors, quantiser.entries).argmin(1)]
    torch.testing.assert_close(vectors.grad, commitment * 2 * (vectors - nearest).detach() / 24)
    assert quantiser.entries.grad.any()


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
    observed = "codes" if config.model.tokenizer == "vq" else "image"
    assert isinstance(guide.nodes["concepts"]["fn"], dist.Delta) and guide.nodes["concepts"]["value"].shape == shape
    assert model.observation_nodes == [observed] and model.nodes[observed]["log_prob"].shape == (5, 1)
    assert model.nodes["concepts"]["log_prob"].shape == shape[:2] and model.log_prob_sum().isfinite()
    assert run.model(batch_size=2).shape == inference.generate(run.model, 2).shape == (2, 3, side, side)
    torch.testing.assert_close(inference.reconstruct(run.model, run.guide, x), run.model.decode(run.guide(x)))
    torch.testing.assert_close(run.guide(x[:1]), run.guide(x)[:1])
    assert math.isfinite(Trace_ELBO(num_particles=2, vectorize_particles=True).loss(run.model, run.guide, x))
    assert json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])["skipped"] == 0
    figures = {path.stem for path in (tmp_path / "figures").iterdir()}
    assert figures == {"swaps", "attention", "reconstructions", "factors", "curves"}


def test_pyros_svi_trains_model_and_guide():
    guide = VCTGuide(model := VCTModel(TINY))
    x, svi = torch.rand(4, 3, 32, 32), SVI(model, guide, pyro.optim.Adam({"lr": 1e-2}), Trace_ELBO())
    before = guide.tokenizer.prototypes.clone(), model.detokenizer.queries.clone()
    losses = [svi.step(x) for _ in range(8)]
    assert losses[-1] < losses[0]
    assert not any(map(torch.equal, before, (guide.tokenizer.prototypes, model.detokenizer.queries)))
    with pytest.raises(InputError, match="no bound"):
        inference.nll(model, guide, x)


@pytest.mark.parametrize(("name", "stop"), [("ae", 1), ("ae", 70), ("vq", 1)])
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
    earlier = probvc.load(tmp_path / "broken").model.image_tokenizer.state_dict()
    resumed = train(config, tmp_path / "broken", resume=True)
    torch.testing.assert_close(resumed.guide.state_dict(), whole.guide.state_dict(), atol=0, rtol=0)
    later = resumed.model.image_tokenizer.state_dict()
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


@pytest.mark.full_budgets
def test_a_short_run_gives_the_floor_and_the_wall_tokens_of_their_own(tmp_path, room):
    run = train(VCTTraining(steps=450, batch_size=16, pretraining_batch_size=8), tmp_path)
    tokens = over_images(run.guide.encode, room, range(1000), "cpu", "")
    shares = explained_entropy(principal_components(tokens), room.factors[:1000])
    assert shares[:, :2].max(0).min() > 0.45 and shares[:, 0].argmax() != shares[:, 1].argmax()


def test_the_shipped_weights_swap_each_hue_and_nothing_else(room):
    guide = probvc.load("vct-room").guide
    everything, sizes = probvc.data.load("room"), (10, 10, 10, 8, 4, 15)
    x, donors = room.images(range(40)), room.images(range(40, 80))
    swapped = torch.stack([inference.swap(guide, x, donors, concept) for concept in range(len(guide.groups()))])
    for hue in range(3):
        wanted = room.factors[:40].copy()
        wanted[:, hue] = room.factors[40:80, hue]
        errors = (swapped - everything.images(np.ravel_multi_index(wanted.T, sizes))).square().mean((1, 2, 3, 4)).sqrt()
        assert errors.sort().values[0] < 0.04 and errors.sort().values[1] > 0.08
    torch.testing.assert_close(inference.swap(guide, x, donors, 0, amount=0), guide.model.decode(guide(x)))
    with pytest.raises(InputError, match="no concept 99"):
        inference.swap(guide, x, donors, 99)
