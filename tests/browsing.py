"""Open a report in a real Chromium: the system's own, which Playwright drives."""

import contextlib
import os
import shutil

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
NO_NETWORK = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic"]


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        is_root = os.geteuid() == 0  # Chromium has no sandbox for root.
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=NO_NETWORK, chromium_sandbox=not is_root)
        yield browser
        browser.close()


def shown(page, selector):
    return page.locator(selector).filter(visible=True)


def texts(page, selector):
    return shown(page, selector).all_inner_texts()
