"""Everything runs on a GPU, and agrees with the CPU. Where there is none, a mock still checks each tensor's device."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import STORED
from mock_gpu import mock_gpu
from PIL import Image
from pyro import infer, optim, poutine

import probvc
from probvc import inference, plots
from probvc.runs.folder import RunFolder
from probvc.training import train

TINY = sorted(str(path.relative_to(STORED)) for path in STORED.glob("format-*/*"))
SHIPPED = "rich-shapes2d", "rich-digits", "rich-nuclei", "vct-room", "vct-tetris"


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.chdir(STORED)  # the tiny encoder and the teacher are named by relative paths
    monkeypatch.setenv("PROBVC_FLOAT32", "1")
    if torch.cuda.is_available():
        yield torch.device("cuda:0")
    else:
        with mock_gpu() as device:
            yield device


def discs(side=96):
    y, x = np.mgrid[:side, :side] % 32 - 15.5
    return np.where(np.hypot(x, y) < 9, 200, 20).astype(np.uint8)


def images_for(name, count=2):
    if name == "rich-nuclei":
        return torch.tensor(discs() / 255).float().expand(count, 3, -1, -1)
    config = RunFolder.find(name).read_config()
    return probvc.data.load_for(config, config.data, "test").images(range(count))


def test_tensors_of_two_devices_do_not_mix(gpu):
    here, there = torch.ones(2), torch.ones(2, device=gpu)
    for mistake in lambda: here + there, there.numpy, lambda: here[there.long()], lambda: torch.cat([here, there]):
        with pytest.raises((RuntimeError, TypeError)):
            mistake()
    assert (there[here.long()] * here.sum()).device == gpu and there.cpu().numpy().tolist() == [1, 1]


@pytest.mark.parametrize("name", [*SHIPPED, *TINY])
def test_latents_have_the_density_and_the_picture_that_they_have_on_the_cpu(gpu, name):
    x, here, there = images_for(name), probvc.load(name), probvc.load(name, device=gpu)
    found = inference.likeliest(there.guide, x)

    def log_joint(run, device):
        model = poutine.condition(run.model, {site: value.to(device) for site, value in found.items()})
        return poutine.trace(model).get_trace(x.to(device)).log_prob_sum().item()

    assert log_joint(there, gpu) == pytest.approx(log_joint(here, "cpu"), rel=1e-4, abs=0.5)
    pictures = [inference.reconstruct(run.model, run.guide, x).cpu() for run in (here, there)]
    assert (pictures[0] - pictures[1]).abs().mean() < 1e-3


@pytest.mark.figures
@pytest.mark.parametrize("name", TINY)
def test_a_run_moves_between_devices_and_leaves_the_callers_random_numbers(gpu, name, tmp_path):
    config, before = replace(RunFolder(name).read_config(), steps=3), torch.cuda.get_rng_state(gpu)
    if getattr(config.model, "retired", None):  # a fresh model of its sizes has today's guide
        config = replace(config, model=replace(config.model, retired=None))
    if hasattr(config, "teacher"):
        config = replace(config, teacher="format-5/vct")
    assert train(config, tmp_path, device=gpu).device == gpu
    first = train(replace(config, steps=4), tmp_path, resume=True)
    last = train(replace(config, steps=5), tmp_path, resume=True, device=gpu)
    assert not all(map(torch.equal, first.guide.parameters(), probvc.load(tmp_path).guide.parameters()))
    assert np.isfinite(list(probvc.evaluate(last, images_for(name), samples=2).values())).all()
    assert torch.equal(torch.cuda.get_rng_state(gpu), before)


@pytest.mark.parametrize("name", ["rich-shapes2d", "rich-nuclei", "format-2/rich-tree"])
def test_richs_functions_take_images_from_the_cpu(gpu, name):
    guide, x = probvc.load(name, device=gpu).guide, images_for(name)
    model = guide.model
    refined = inference.refine(model, guide, x, steps=2)
    assert inference.importance(model, refined, x, 30).pareto_k.shape == (2,)
    assert inference.to_arviz(model, guide, x, 2)["log_likelihood"].sizes["scene"] == 2
    assert len(inference.surprise(guide, x)) == len(inference.masks(guide, x).objects) == 2
    assert plots.image_grid([inference.generate(model, 2)]).width
    infer.SVI(model, guide, optim.Adam({}), infer.TraceMeanField_ELBO()).step(x.to(gpu))


@pytest.mark.parametrize(
    "command",
    [
        "parse rich-shapes2d shapes2d --limit 2 --masks --csv --coco --refine --out {0}/out",
        "parse rich-nuclei {0}/discs --masks --csv --coco --out {0}/out",
        "score rich-shapes2d shapes2d --limit 2 --out {0}/out",
        "score rich-nuclei {0}/discs --out {0}/out",
        "teach rich-nuclei {0}/discs --labels {0}/discs.csv --steps 4 --out {0}/out",
        "edit rich-nuclei {0}/discs/a.png --object 0 --move 3 2 --color 1 0 0 --out {0}/out.png",
        "edit rich-shapes2d {0}/shapes2d.png --object 0 --transplant {0}/shapes2d.png --out {0}/out.png",
        "edit vct-room {0}/room.png --donor {0}/room.png --out {0}/out.png",
        "edit vct-tetris {0}/tetris.png --object 0 --move 3 2 --out {0}/out.png",
        "encode vct-room {0}/room.png --out {0}/out.npz",
        "sample rich-shapes2d --objects --out {0}/out.png",
        "report rich-shapes2d --limit 2 --out {0}/out.html",
        "report vct-room --limit 50 --out {0}/out.html",
    ],
    ids=lambda command: "-".join(command.split()[:2]),
)
def test_each_verb_writes_its_result(gpu, cli, tmp_path, command):
    (tmp_path / "discs").mkdir()
    Image.fromarray(discs()).save(tmp_path / "discs/a.png")
    rows = (f"a.png,{x},{y}" for x in (16, 48, 80) for y in (16, 48, 80))
    (tmp_path / "discs.csv").write_text("\n".join(["image,x,y", *rows]))
    for name in "shapes2d", "room", "tetris":
        Image.fromarray(probvc.data.load(name, "test").pixels(0)).save(tmp_path / f"{name}.png")
    status, _, message = cli(*(word.format(tmp_path) for word in command.split()), "--device", gpu)
    assert status == 0 and list(tmp_path.glob("out*")), message
    if command.startswith("parse rich-nuclei"):
        assert len(json.loads((tmp_path / "out/scenes.jsonl").read_text())["objects"]) == 9
