"""The site that `make docs` has built works in a browser, offline. pytest collects this file only when it is named."""

from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest
from playwright.sync_api import expect

SITE = Path(__file__).parents[1] / "build" / "site"
FAULTS = """width => [
    ...document.documentElement.scrollWidth > width ? ["it is wider than the window"] : [],
    ...[...document.images].filter(each => !each.naturalWidth).map(each => each.src),
    ...[...document.querySelectorAll(".math")]
        .filter(each => !each.querySelector("svg") || each.querySelector("[data-mjx-error], [fill=red]"))
        .map(each => each.textContent || "an equation"),
]"""


@pytest.fixture
def page(offline_page):
    assert SITE.is_dir(), "run `make docs` first"
    page, problems = offline_page, []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.url.startswith(("data:", SITE.as_uri())) or problems.append(request))
    yield page
    assert not problems


def test_every_page_fits_a_phone_and_a_laptop_with_its_pictures_equations_and_links(page):
    links = set()
    for path in sorted(set(SITE.rglob("*.html")) - set(SITE.glob("_*/**/*.html"))):
        page.goto(path.as_uri())
        page.evaluate("window.MathJax?.startup?.promise")
        for width in 375, 1280:
            page.set_viewport_size({"width": width, "height": 800})
            assert not page.evaluate(FAULTS, width), (path, width)
        links |= {*page.evaluate("[...document.querySelectorAll('a[href]')].map(each => each.href)")}
    files = {Path(url2pathname(urlparse(link).path)) for link in links if link.startswith("file:")}
    assert len(files) > 40 and not [file for file in files if not file.exists()]


@pytest.mark.parametrize(
    ("query", "title"),
    [
        ("torchrun", "Several cores or machines"),
        ("score_centres", "probvc.metrics"),
        ("overlap", "probvc train"),
    ],
)
def test_search_finds_pages_names_and_flags(page, query, title):
    page.goto((SITE / "index.html").as_uri())
    page.get_by_placeholder("Search").fill(query)
    page.keyboard.press("Enter")
    expect(page.locator("#search-results")).to_contain_text(title, timeout=30_000)


def test_search_tells_importance_from_import(page):
    page.goto((SITE / "search.html").as_uri() + "?q=importance")
    expect(page.locator("#search-results")).to_contain_text("Search finished", timeout=30_000)
    links = page.locator("#search-results li > a").evaluate_all("links => links.map(link => link.href)")
    texts = [Path(url2pathname(urlparse(link).path)).read_text().lower() for link in links]
    assert texts and all("importance" in text for text in texts)
