"""Real Chromium, from the PATH or from CHROMIUM, driven by Playwright."""

import os
import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

# Playwright passes the flags that keep Chromium from calling its makers, all but this one.
QUIET = ["--disable-quic"]
# No page needs WebGL, and an emulated GPU takes a sixth of the time of each visit.
NO_GPU = ["--disable-gpu", "--disable-software-rasterizer"]


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is neither on the PATH nor named by CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET + NO_GPU)


@contextmanager
def visit(browser, url, **options):
    """A page that may ask for nothing beyond loopback. `page.trouble` lists such requests, errors and dialogs."""

    def refuse(route):
        page.trouble.append(route.request.url)
        route.abort()

    with browser.new_context(**options) as context:
        page = context.new_page()
        page.trouble = []
        page.set_default_timeout(60_000)
        context.route(lambda url: urlsplit(url).hostname not in (None, "127.0.0.1"), refuse)
        page.on("pageerror", lambda error: page.trouble.append(str(error)))
        page.on("dialog", lambda dialog: (page.trouble.append(dialog.message), dialog.dismiss()))
        page.goto(url)
        yield page
