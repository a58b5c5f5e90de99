"""Drives the viewer's page in Chromium. Import the fixtures `chromium` and `page` from here."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


def launch(playwright):
    """The one that CHROMIUM names, else one on PATH, else the one that Playwright installed."""
    names = os.environ.get("CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome"
    found = next(filter(None, map(shutil.which, names)), None)
    return playwright.chromium.launch(executable_path=found, args=QUIET)


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        browser = launch(playwright)
        yield browser
        browser.close()


@pytest.fixture
def page(chromium):
    """Fails the test on any console error, and on any request outside the page's own address.
    A page that outlives its server logs failed requests, so close it first: `with run, page:`."""
    page = chromium.new_page(viewport={"width": 1280, "height": 800})
    page.set_default_timeout(30_000)
    errors, urls = [], []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on("request", lambda request: urls.append(request.url))
    yield page
    page.close()
    assert errors == [], errors
    assert [
        url for url in urls if not url.startswith(("http://127.0.0.1:", "file:", "data:"))
    ] == []


def ready(page):
    """Waits until the frame shown is complete."""
    page.evaluate("new Promise(requestAnimationFrame)")
    page.wait_for_selector("body[data-state=ready]")
    return page


def visit(page, url):
    page.goto(url)
    return ready(page)
