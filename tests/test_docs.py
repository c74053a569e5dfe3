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
PAGES = [ROOT / "README.md", *sorted({ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md"), *ROOT.glob("docs/results/*.md")})]
COUNTING = ROOT / "docs" / "counting.md"
SEQUELS = [ROOT / "docs" / "examples.md", ROOT / "docs" / "teach.md"]


def blocks(page):
    return re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def offline_hub(tmp_path, monkeypatch):
    """Every hub id opens one random SigLIP, as wide as the real one so that the shipped weights fit."""
    folder = tiny_hub.save("siglip", tmp_path / "encoder", hidden_size=768)
    monkeypatch.setattr("probvc.inference.vct.text._LEAST_FIT", -1)  # a random encoder grounds nothing
    for name in "_load", "_words":
        monkeypatch.setattr(hub, name, lambda _, real=getattr(hub, name): real(folder))  # noqa: B008


@pytest.fixture
def briefly(monkeypatch):
    train, fit = probvc.training.train, probvc.fit
    monkeypatch.setattr(probvc, "fit", lambda *args, **options: fit(*args, **options | {"steps": 2}), raising=False)
    monkeypatch.setattr(
        probvc.training, "train", lambda config, *args, **options: train(replace(config, steps=2), *args, **options)
    )


def run_commands(block, cli):
    for line in block.replace("\\\n", "").replace("--seeds 0 1 2", "--seeds 0").splitlines():
        program, *args = shlex.split(re.sub(r"python -m probvc[. ]", "probvc ", line), comments=True)
        if program in ("pip", "make", "torchrun"):  # .ci/run, test_packaging.py and test_ranks.py cover these
            continue
        if args[0] == "train":
            args += ["--steps", 2, *["--embedded", 8] * bool({"text", "--model.encoder"} & {*args})]
        args += {"teach": ["--steps", 4], "evaluate": ["--samples", 2]}.get(args[0], [])
        if "--limit" in args:
            args += ["--limit", min(60, int(args[args.index("--limit") + 1]))]
        status, _, message = cli(*args)
        assert (program, status) == ("probvc", 0), (line, message)


def run_snippet(code):
    exec(re.sub(r"range\([48]000\)", "range(16)", code), scope := {})
    if "run" in scope and "x" in scope:
        assert scope["run"].guide(scope["x"][:2]) is not None


# The commands of the results pages are the benchmarks, which take hours.
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page) and page.parent.name != "results" and page not in SEQUELS],
    ids=lambda page: page.stem,
)
def test_the_examples_run(page, cli, briefly, request):
    if page.stem == "vct":
        request.getfixturevalue("offline_hub")
    if page.stem == "README":
        run_snippet(next(code for language, code in blocks(COUNTING) if language == "python"))  # makes `photos`
    for language, code in sum(map(blocks, SEQUELS * (page == COUNTING)), blocks(page)):
        run_commands(code, cli) if language == "sh" else run_snippet(code)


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
