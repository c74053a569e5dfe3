import shutil
from pathlib import Path

import pyro
import pytest
import torch
from hypothesis import settings
from matplotlib.figure import Figure

import probvc
from probvc.config.registry import ROWS

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

STORED = Path(__file__).parent / "stored"
FORMAT_1 = STORED / "format-1"
PUBLIC_DATA = Path(__file__).parents[2] / "shared" / "data"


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
def blank_curves(monkeypatch):
    """They take longer than a tiny run does. Reports, and the trainers that run as processes, draw real ones."""
    monkeypatch.setattr("probvc.training.loop.plot_curves", lambda lines: Figure((0.1, 0.1)))


@pytest.fixture
def few_images(monkeypatch):
    """Cut down how many images the learned guide prepares, and how many are scored after training."""
    monkeypatch.setattr("probvc.training.rich.learned.crops._MOST_IMAGES", 16)
    monkeypatch.setattr("probvc.training.rich.learned.kinds._MOST_IMAGES", 4)
    monkeypatch.setattr("probvc.commands.train._QUICK_LIKELIHOODS", 2)
    for row in ROWS:
        monkeypatch.setitem(vars(row), "quick_images", 2)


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
def cli(capsys):
    """Run the command line in this process; returns (exit status, stdout, stderr)."""
    from probvc.commands import main

    def call(*args):
        status = 0
        try:
            main([str(arg) for arg in args])
        except SystemExit as stop:
            status = stop.code
        finally:
            torch.set_flush_denormal(False)
        return status, *capsys.readouterr()

    return call
