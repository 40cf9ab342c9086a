"""report.html in a real browser."""

import shutil
from pathlib import Path

import pytest

from tests.support import build

sync_api = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")


@pytest.fixture
def page():
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1100, "height": 800})
        page.fetched = []
        page.on("request", lambda request: page.fetched.append(request.url))
        yield page
        browser.close()


def test_a_builds_report_shows_it_all_and_fetches_nothing(page):
    names = "head.classes=['<b id=injected>',square,triangle]"
    build("recipe=demo", names)
    built = build("recipe=demo", names, "precision=int8", "validation.max_drop=0.04")
    page.goto((built.directory / "report.html").as_uri())
    assert [url for url in page.fetched if not url.startswith("data:")] == [page.url]
    assert page.locator("svg circle").count() == 2
    assert page.locator("#layers tr").count() == 21
    assert page.locator("#layers .bar").count() == 20
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [128] * 8
    assert all(picture.locator(".box").count() for picture in page.locator(".picture").all())
    assert page.locator(".box").first.bounding_box()["width"] > 10
    assert "<b id=injected>" in page.inner_text("body")
    assert built.manifest.sources["model"] in page.inner_text("body")
    assert page.evaluate("document.documentElement.scrollWidth") <= 1100


def test_a_sweeps_report_leads_to_each_build(page, cli):
    cli("-m", "recipe=demo", "precision=fp32,fp16", "validation.samples=4")
    page.goto(next(Path.cwd().glob("outputs/sweeps/*/report.html")).as_uri())
    assert page.locator("svg circle").count() == 2
    page.locator("a").last.click()
    assert page.title() == "demo fp16"
