"""The manual's commands and snippets run as written, but that training is cut short."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
import tiny_hub

import probvc
from probvc import hub

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def offline_hub(tmp_path, monkeypatch):
    """Every hub id opens one random SigLIP, as wide as the real one so that the shipped weights fit."""
    folder = tiny_hub.save("siglip", tmp_path / "encoder", hidden_size=768)
    for name in "_load", "_words":
        monkeypatch.setattr(hub, name, lambda _, real=getattr(hub, name): real(folder))  # noqa: B008


# The commands of the results pages are the benchmarks, which take hours.
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "sh") and page.parent.name != "results"],
    ids=lambda page: page.stem,
)
def test_the_commands_run(page, cli, monkeypatch, request, few_images):
    monkeypatch.setattr("probvc.training.loop._draw", lambda *_: None)  # tested elsewhere, and slow
    if embeds := page.stem == "vct-encoders":
        request.getfixturevalue("offline_hub")
    for line in "".join(blocks(page, "sh")).splitlines():
        if line == "pip install .":  # .ci/run and test_packaging.py cover it
            continue
        program, *args = shlex.split(line.replace("python -m probvc.train", "probvc train"), comments=True)
        if args[0] == "train":
            args += ["--steps", 2, *["--embedded", 8] * embeds]
        status, _, message = cli(*args)
        assert (program, status) == ("probvc", 0), (line, message)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.stem)
def test_the_snippets_run(page, monkeypatch, few_images):
    train = probvc.training.train
    monkeypatch.setattr(probvc.training, "train", lambda config, out: train(replace(config, steps=2), out))
    fit = probvc.fit
    monkeypatch.setattr(probvc, "fit", lambda *args, **options: fit(*args, **options | {"steps": 2}), raising=False)
    monkeypatch.setattr("probvc.training.loop._draw", lambda *_: None)
    for code in blocks(page, "python"):
        exec(code, scope := {})
        assert scope["run"].guide(scope["x"][:2]) is not None


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_and_benchmarks_exist(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert (linked := page.parent / (target or page.name)).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}, anchor
    for module in re.findall(r"`([\w/]+/\w+\.py)`", page.read_text()):
        assert any((home / module).exists() for home in (ROOT, ROOT / "probvc")), module
    assert all((ROOT / script).exists() for script in re.findall(r"benchmarks/[\w.]+", page.read_text()))
