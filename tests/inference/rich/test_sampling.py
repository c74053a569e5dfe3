import itertools
import json
import math
from functools import partial

import pyro
import pyro.distributions as dist
import pytest
import torch
from PIL import Image, ImageDraw, ImageFilter
from pyro import poutine

import probvc
from probvc import InputError
from probvc.config import LevelConfig, RICHConfig
from probvc.guides import RICHGuide
from probvc.inference import annealed_nll, mcmc, simulate
from probvc.inference.latents import latents
from probvc.inference.rich.sampling import nodes
from probvc.inference.rich.sampling.hamiltonian import Hamiltonian
from probvc.inference.rich.sampling.regrouping import Regrouping
from probvc.inference.rich.sampling.target import Target
from probvc.models import RICHModel
from probvc.nn.rich.layouts import Layouts

DISCRETE = "object_pres", "part_pres", "part_addr"


def small(sigma, kind=RICHModel, parts=2, overlap=1.0, **options):
    """Two objects of up to so many `parts`. About half of the nodes are there."""
    levels = LevelConfig(0.7, grid=1, overlap=overlap, slots=2), LevelConfig(0.4, grid=1, slots=parts)
    model = kind(RICHConfig(16, sigma, 4, *levels, templates=2, components=3, **options))
    model.memory.embeddings.data *= 4
    for level in model.levels:
        outputs = level.net.table.data if isinstance(level.net, Layouts) else level.net[-1].bias.data
        outputs.view(-1, sum(level.sizes))[:, 0] = 0.16 if isinstance(level.net, Layouts) else 0.7
    model.spacing.counts[:] = torch.arange(10) ** 2 * 1e-3  # near parts of different objects pay a nat or two
    return model


def blind_guide(model):
    """Quick, and unlike the prior at every site: it is the prior of another such model."""
    other = type(model)(model.config)
    for level, own in zip(other.levels, model.levels, strict=True):
        for weight, near in zip(level.parameters(), own.parameters(), strict=True):
            weight.data = near.data + 0.02 * torch.randn_like(near)

    def guide(x, pixel_mask=None):
        with other.images_plate(len(x)):
            other.sample_tree(x.shape[2:])

    return guide


@pytest.fixture
def enumerable():
    """A model whose continuous latents are held, an image of it, and log p(x, structure) of every structure."""
    model = small(sigma=1.5)
    drawn = latents(poutine.trace(model).get_trace(batch_size=1))
    held = {name: value for name, value in drawn.items() if name not in DISCRETE}
    x = poutine.condition(model, held | {name: torch.ones_like(drawn[name]) for name in DISCRETE[:2]})(
        batch_size=1
    ).image
    given = poutine.block(poutine.condition(model, held), hide=list(held))
    bits = torch.tensor(list(itertools.product([0.0, 1.0], repeat=10)))[:, None]
    trees = {
        "object_pres": bits[..., :2, None],
        "part_pres": bits[..., 2:6].unflatten(-1, (2, 2)),
        "part_addr": torch.eye(2)[bits[..., 6:].long()].unflatten(-2, (2, 2)),
    }
    with model.using("discrete"), pyro.plate("trees", len(bits), dim=-4):  # nothing is masked: the plain joint
        joint = poutine.trace(poutine.condition(given, trees)).get_trace(x)
    joint.compute_log_prob()
    log_joint = sum(joint.nodes[name]["log_prob"].flatten(1).sum(1) for name in (*DISCRETE, "overlap", "image"))
    return (
        given,
        poutine.block(poutine.condition(blind_guide(model), held), hide=list(held)),
        x,
        trees,
        log_joint.double(),
    )


def structure(sites):
    """A number for each tree, which ignores the latents of absent nodes."""
    parts = sites["part_pres"] * (1 + sites["part_addr"].argmax(-1))
    objects = sites["object_pres"][..., 0] * (1 + parts[..., 0] + 3 * parts[..., 1])
    return (objects[:, 0, 0] + 10 * objects[:, 0, 1]).long()


def test_structures_are_drawn_as_often_as_enumeration_says(enumerable):
    model, guide, x, trees, log_joint = enumerable
    exact = structure(trees).bincount(log_joint.softmax(0), minlength=100)
    draws = mcmc(model, guide, x, samples=20_000, chains=1000, warmup=6)
    found = structure(draws).bincount(minlength=100) / 20_000
    assert (found - exact).abs().sum() / 2 < 0.03 and exact.max() < 0.5


def test_the_annealed_bounds_close_on_the_enumerated_likelihood(enumerable):
    model, guide, x, trees, log_joint = enumerable
    exact, copies = -log_joint.logsumexp(0), 200
    posterior = log_joint.softmax(0).multinomial(copies, replacement=True)
    truth, x = {name: values[posterior, 0] for name, values in trees.items()}, x.expand(copies, -1, -1, -1)
    upper, lower = (
        [annealed_nll(model, guide, x, steps, chains=1, latents=start).mean() - exact for steps in (1, 12)]
        for start in (None, truth)
    )
    assert upper[0] > upper[1] > 0 > lower[1] > lower[0] and upper[1] - lower[1] < (upper[0] - lower[0]) / 2


class Lit(RICHModel):
    """With a positive latent for each image, and a real one for each part."""

    def image_latents(self):
        return {"gain": dist.Gamma(torch.tensor([4.0]), 4.0).to_event(1)}

    def likelihood(self, image, gain):
        return super().likelihood(image * gain[..., None, None])

    def node_latents(self, level, nodes):
        return {"tint": self.standard_normal(3)} if level.name == "part" else {}

    def vary(self, level, nodes, tint):
        return type(nodes)(**vars(nodes) | {"what": nodes.what + 0.5 * tint})


def statistics(state):
    """Of each chain: what any move might bias."""
    values, found = state.values, {"log_joint": state.log_density}
    for name, value in values.items():
        alive = state.alive[name].view(*state.alive[name].shape, *[1] * (value.dim() - state.alive[name].dim()))
        for power in 1, 2:
            sums = (alive * value**power).flatten(2, state.alive[name].dim() - 1).sum(2)
            found |= {f"{name}[{at}]^{power}": each for at, each in enumerate(sums.reshape(sums.shape[1], -1).T[:5])}
    return {name: each.flatten().double() for name, each in found.items()}


def assert_invariant(model, moves, count, repeats, pixel_mask=None, least=0.2):
    """The latents that drew an image are an exact draw from its posterior, and must stay so (Geweke, 2004)."""
    truth, x = simulate(model, count)
    with torch.no_grad():
        target = Target(model, blind_guide(model), x, pixel_mask, 1)
        with target.running():
            start = state = target({name: value[None] for name, value in truth.items()})
            for move in moves(target) * repeats:
                state = move(state)
    before, after = (statistics(each) for each in (start, state))
    changes = {name: after[name] - before[name] for name in before}
    errors = {name: float(each.mean() / (each.std() + 1e-9) * math.sqrt(count)) for name, each in changes.items()}
    assert {name: error for name, error in errors.items() if abs(error) > 4} == {}
    assert (changes["log_joint"].abs() > 1e-2).float().mean() > least
    return start, state


@pytest.fixture
def any_range(monkeypatch):
    monkeypatch.setattr("probvc.models.images._check_values", lambda x: None)  # strong noise leaves [0, 1] far behind


@pytest.mark.parametrize("depth", [2, 3])
def test_regrouping_keeps_the_posterior(depth, any_range):
    """Objects lie close and layouts are loose, so they often split and merge. Wide cells give a large Jacobian."""
    model = small(sigma=10.0, parts=3, overlap=4.0, depth=depth, groups=LevelConfig(0.9, grid=1))
    model.spacing.counts.zero_()
    model.levels[-2].pose_spread[:3] = torch.tensor([0.08, 0.08, 0.1])
    model.levels[-1].pose_spread[:4] = torch.tensor([0.8, 0.8, 0.1, 3.0])
    visible = torch.arange(16).expand(16, 16) < 14
    count, repeats, least = (1000, 16, 0.3) if depth == 2 else (500, 8, 0.01)
    start, end = assert_invariant(model, lambda target: [Regrouping(target)], count, repeats, visible, least)
    objects = [each.alive["object_pose"].flatten(2).sum(2) for each in (start, end)]
    splits, merges = (objects[1] > objects[0]).sum(), (objects[1] < objects[0]).sum()
    assert depth == 3 or min(splits, merges) > 10


def tuned(target):
    """On another chain, since one that tunes its own steps is not exact."""
    hamiltonian = Hamiltonian(target)
    hamiltonian(target(target({}).values), adapt=True)
    hamiltonian.step.fill_(0.4)
    return hamiltonian


def test_a_subclass_keeps_its_posterior_under_hamiltonian_steps(any_range):
    assert_invariant(small(sigma=0.7, kind=Lit), lambda target: [tuned(target)], 300, 3)


def node_moves(target, guided):
    levels = target.model.levels
    moves = [
        partial(move, target, level=each, guided=guided)
        for move in (nodes.birth_or_death, nodes.regrow)
        for each in levels
    ]
    moves += [partial(nodes.replace, target, name=name, guided=guided) for name in ("part_addr", "part_what")]
    return [*moves, partial(nodes.turn, target, level=levels[-1])]


@pytest.mark.parametrize("guided", [False, True])
def test_a_subclass_keeps_its_posterior_under_moves_on_nodes(guided, any_range):
    assert_invariant(small(sigma=1.0, kind=Lit), partial(node_moves, guided=guided), 500, 2)


def test_tiles_keep_their_posterior(any_range):
    config = RICHConfig(tiles=True, width=4, object_size=17, image_shape=(16, 24), sigma=3.0, overlap=2.0, scenes=0)
    model = RICHModel(config)
    moves = lambda target: [*node_moves(target, True), *node_moves(target, False), tuned(target)]  # noqa: E731
    assert_invariant(model, moves, 400, 2)


def test_with_every_pixel_hidden_it_draws_from_the_prior():
    model = small(sigma=0.3)
    draws = mcmc(
        model, RICHGuide(model), torch.ones(1, 3, 16, 16), 1200, pixel_mask=torch.zeros(16, 16), chains=200, warmup=4
    )
    prior, _ = simulate(model, 1000)
    parts = (prior["object_pres"] * prior["part_pres"]).sum((1, 2)).long()
    shares = [each.flatten().bincount(minlength=5) / len(each) for each in (draws.counts["part"], parts)]
    assert (shares[0] - shares[1]).abs().sum() / 2 < 0.08 and shares[1].max() < 0.6


def test_held_sites_stay_and_the_chains_go_into_arviz(run, x):
    arviz = pytest.importorskip("arviz")
    held = {"object_pres": torch.tensor([[1.0], [0], [0], [1]])}
    draws = mcmc(pyro.condition(run.model, held), run.guide, x[:2], samples=7, chains=2, warmup=1)
    assert draws["part_pose"].shape == (7, 2, 4, 4, 5) and (draws["object_pres"] == held["object_pres"]).all()
    assert (draws.counts["object"] == 2).all()

    last = {name: values[6] for name, values in draws.items()}
    joint = poutine.trace(pyro.condition(run.model, last)).get_trace(x[:2]).log_prob_sum()
    assert draws.log_joint[6].sum() == pytest.approx(joint.item(), abs=0.05)
    assert [sum(len(each["parts"]) for each in scene["objects"]) for scene in draws.parse(6)] == draws.counts["part"][
        6
    ].tolist()

    posterior = (data := draws.to_arviz())["posterior"]
    assert dict(posterior["object_pose"].sizes) == {"chain": 2, "draw": 4, "scene": 2, "object": 4, "pose": 5}
    assert posterior["object_pose"][1, 2, 1, 3].values.tolist() == draws["object_pose"][5, 1, 3, 0].tolist()
    assert posterior["object_pose"][:, :, :, 1].isnull().all()
    summary = arviz.summary(data, var_names=["log_joint"])
    assert summary[["r_hat", "ess_bulk"]].notna().all(axis=None)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("model of a RICH run", lambda run, x: mcmc(probvc.load("vct-tetris"), x)),
        ("chains must be at least 1", lambda run, x: mcmc(run, x, chains=0)),
        ("warmup must be a whole number", lambda run, x: mcmc(run, x, warmup=0.5)),
        ("not enough memory", lambda run, x: annealed_nll(run, x, chains=10**9)),
        ("latents must hold scene_what", lambda run, x: annealed_nll(run, x, latents={})),
        ("draw must be at most 0", lambda run, x: mcmc(run, x[:1], 1, warmup=0).scene(1)),
    ],
)
def test_mistakes_are_named(run, x, message, call):
    with pytest.raises(InputError, match=message):
        call(run, x)


@pytest.mark.parametrize("weights", ["rich-shapes2d", "rich-nuclei"])
def test_parse_writes_draws_in_the_images_own_pixels(weights, scenes, cli, tmp_path, monkeypatch):
    monkeypatch.setitem(mcmc.__wrapped__.__wrapped__.__kwdefaults__, "warmup", 2)
    if weights == "rich-nuclei":
        size, picture = probvc.load(weights).model.config.object_size, Image.new("RGB", (96, 64), (10, 10, 10))
        for centre in (24, 30), (70, 36):
            ImageDraw.Draw(picture).circle(centre, size / 2, (120, 120, 120))
        picture = picture.filter(ImageFilter.GaussianBlur(1))
    else:
        picture = Image.fromarray(scenes.pixels(1)).resize((256, 256))
    picture.save(tmp_path / "image.png")
    status, said, _ = cli("parse", weights, tmp_path / "image.png", "--samples", 3, "--out", tmp_path / "out")
    assert status == 0 and "samples.jsonl" in said
    (likeliest,), draws = (
        [json.loads(line) for line in (tmp_path / "out" / f"{name}.jsonl").read_text().splitlines()]
        for name in ("scenes", "samples")
    )
    assert [(each["image"], each["draw"]) for each in draws] == [("image.png", 0), ("image.png", 1), ("image.png", 2)]
    assert len({each["log_joint"] for each in draws}) == 3 and len(likeliest["objects"]) > 1
    for item, draw in itertools.product(likeliest["objects"], draws):
        assert min(math.dist(item["box"], each["box"]) for each in draw["objects"]) < 5

    status, _, message = cli(
        "parse", weights, tmp_path / "image.png", "--samples", 3, "--exclude-edge", "--out", tmp_path
    )
    assert status and "no choice of objects" in message
