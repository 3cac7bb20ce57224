"""Headless Chromium that reaches nothing but the loopback address."""

import shutil
from contextlib import contextmanager

import pytest

PATIENCE_MS = 120_000
_QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium():
    """Yields a function that opens a page, with the options of a browser context."""
    playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")

    def open_page(address, **options):
        page = browser.new_page(**{"viewport": {"width": 1800, "height": 900}} | options)
        page.set_default_timeout(PATIENCE_MS)
        page.route(_is_outside, lambda route: route.abort())
        page.complaints, page.requests_made = [], []
        page.on("console", lambda m: m.type == "error" and page.complaints.append(m.text))
        page.on("pageerror", lambda error: page.complaints.append(str(error)))
        page.on("request", lambda request: page.requests_made.append(request.url))
        page.goto(address)
        return page

    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=_QUIET)
        yield open_page
        browser.close()


def _is_outside(url):
    return url.startswith("http") and not url.startswith("http://127.0.0.1:")
