"""Headless Chromium, from PATH, that reaches nothing but 127.0.0.1."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

PATIENCE_MS = 120_000


@contextmanager
def browser_page(width=1440, height=1000):
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert chromium, "Chromium is not installed: see docs/development.md"
    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=flags) as browser:
        page = browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(PATIENCE_MS)
        yield page
