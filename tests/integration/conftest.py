from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def browser():
    import browsing  # Not at the top: a machine that runs only the GPU tests need not have Playwright.

    if not browsing.CHROMIUM:
        pytest.skip("no chromium is on the PATH (apt-get install chromium)")
    with browsing.chromium() as chromium:
        yield chromium


@pytest.fixture
def show(browser, cli):
    """Write a report and open it. Afterwards, check that it fitted, was quiet and loaded nothing but itself."""
    address = Path("report.html").resolve().as_uri()
    page = browser.new_page()
    trouble, requests = [], []

    def on_dialog(dialog):
        trouble.append(f"a dialog: {dialog.message}")
        dialog.dismiss()

    page.on("dialog", on_dialog)
    page.on("pageerror", lambda error: trouble.append(f"an exception: {error.message}"))
    page.on("console", lambda message: trouble.append(f"on the console: {message.text}"))
    page.on("request", lambda request: requests.append(request.url))

    def open_report(*words, width=1200):
        assert cli("report", *words).returncode == 0
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(address)
        return page

    with page:
        yield open_report
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert trouble == []
    assert [url for url in requests if not url.startswith("data:")] == [address]
