import gc
import shutil
from pathlib import Path

import budgets
import pyro
import pytest
import torch
from hypothesis import settings
from matplotlib.figure import Figure

import probvc
from probvc.machine import tune_process

torch.set_num_threads(1)  # with more, the work would go to other processes, where no test could watch it
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

STORED = Path(__file__).parent / "stored"
FORMAT_1 = STORED / "format-1"
PUBLIC_DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk through all that has been imported


@pytest.fixture(autouse=True)
def fresh_pyro():
    pyro.clear_param_store()
    pyro.set_rng_seed(0)
    with pyro.validation_enabled(True):
        yield


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Every test has a cache of its own, and none touches the user's."""
    monkeypatch.setenv("PROBVC_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


@pytest.fixture(autouse=True)
def few_figures(request, monkeypatch):
    """Real curves are drawn by reports, and by the command that `test_ranks.py` runs."""
    monkeypatch.setattr("probvc.training.loop.plot_curves", lambda lines: Figure((0.1, 0.1)))
    if not request.node.get_closest_marker("figures"):
        monkeypatch.setattr("probvc.training.loop._draw", lambda *_: None)


@pytest.fixture(autouse=True)
def tuned_process(request):
    """As the command line has it. Hypothesis refuses to draw floats while denormals are flushed."""
    if not request.node.get_closest_marker("hypothesis"):
        tune_process()
    yield
    torch.set_flush_denormal(False)


@pytest.fixture(autouse=True)
def small_budgets(request, monkeypatch):
    if not request.node.get_closest_marker("full_budgets"):
        budgets.cut(monkeypatch)


@pytest.fixture
def run():
    """The shipped shapes2d run, loaded afresh because tests train and convert it."""
    return probvc.load("rich-shapes2d")


@pytest.fixture(scope="session")
def scenes():
    return probvc.data.load("shapes2d", split="validation")


@pytest.fixture
def x(scenes):
    return scenes.images(range(3))


@pytest.fixture
def public_data():
    def find(name):
        if not (PUBLIC_DATA / name).exists():
            pytest.skip(f"the public test files ({name}) are not beside this checkout")
        return PUBLIC_DATA / name

    return find


@pytest.fixture
def offline_page():
    """A tab of Chromium with no network."""
    from playwright.sync_api import sync_playwright  # the wheel's environment lacks it

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_context(offline=True).new_page()


@pytest.fixture
def visit(tmp_path, offline_page):
    """Open a page offline. At the end it must have had no error, and have asked for nothing but itself."""
    page, problems = offline_page, []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: request.url.startswith(("data:", tmp_path.as_uri())) or problems.append(request))

    def open_page(path):
        page.goto(path.as_uri())
        return page

    yield open_page
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert not problems


@pytest.fixture
def cli(capsys):
    """Run the command line in this process; returns (exit status, stdout, stderr)."""
    from probvc.commands import main

    def call(*args):
        status = 0
        try:
            main([str(arg) for arg in args])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return call
