"""Chromium for the tests of the pages."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

TIMEOUT_MS = 200_000


def launch_browser():
    """Yield Chromium, or skip the test. Use as `browser = pytest.fixture(scope="module")(launch_browser)`."""
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@contextmanager
def open_page(browser, url, width=1400, height=900, mock_clock=False, **options):
    """Yield the page at `url`; fail on a script error, CSP violation, external request, image or overflow."""
    page = browser.new_page(viewport={"width": width, "height": height}, **options)
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
    page.on("request", lambda request: request.url.startswith(url) or errors.append(request.url))
    page.set_default_timeout(TIMEOUT_MS)
    with page:
        if mock_clock:  # it runs normally, and `page.clock` can advance it
            page.clock.install()
        page.goto(url)
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert not errors and not page.locator("img").count()


def expect_text(page, selector, text):
    """Wait until the first element that matches `selector` contains `text`."""
    expect(page.locator(selector).first).to_contain_text(text, timeout=TIMEOUT_MS)
