"""The report in a real Chromium: the system's own, which Playwright drives."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from support import SHARED, needs_shared
from synthetic import steady

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="no chromium is on the PATH (apt-get install chromium)")

HOSTILE = ["</script><img src=x onerror=alert(1)>", "=1+1", "[/red]", "$x^$", '{{ 7 * 7 }} "a"  &amp; <!--']
NAMES = "#kernels td.name"
NO_NETWORK = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        is_root = os.geteuid() == 0  # Chromium has no sandbox for root.
        chromium = playwright.chromium.launch(executable_path=CHROMIUM, args=NO_NETWORK, chromium_sandbox=not is_root)
        yield chromium
        chromium.close()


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
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert trouble == []
    assert [url for url in requests if not url.startswith("data:")] == [address]


def shown(page, selector):
    return page.locator(selector).filter(visible=True)


def texts(page, selector):
    return shown(page, selector).all_inner_texts()


def test_names_show_as_they_are(show):
    page = show(steady([(name, 50 - index) for index, name in enumerate(HOSTILE)]).write())
    assert texts(page, NAMES) == HOSTILE


def test_names_show_as_they_are_in_a_diff(show):
    new = steady([("gemm", 100), ("add", 20), (HOSTILE[0], 50)]).write("<img src=y>.json")
    page = show(steady().write(), new)
    assert texts(page, NAMES) == HOSTILE[:1]
    assert texts(page, ".subject span")[-1] == "trace.json → <img src=y>.json"
    shown(page, "#kernels .tabs button").last.click()
    assert texts(page, NAMES) == ["gemm", HOSTILE[0], "add"]


def test_sorting(show):
    page = show(steady([("b", 9), ("c", 2_000_000), ("a", 100_000)], wall=3_000_000).write())
    for column, order in [(1, "abc"), (1, "cba"), (7, "cab"), (7, "bac")]:
        shown(page, f".sortable th:nth-child({column})").first.click()
        assert texts(page, NAMES) == list(order)


def test_search_sees_whole_names(show):
    long = f"void at::native::{'x' * 200}Needle{'y' * 200}"
    page = show(steady([("gemm", 100), (long, 20)]).write())
    page.locator("#search").fill("needle")
    assert texts(page, ".matches") == ["1 of 2 match."]
    shown(page, NAMES).click()
    assert texts(page, NAMES) == [long]


def test_a_narrow_window(show):
    page = show(steady().write("a.json"), steady(wall=1200).write("b.json"), width=420)
    assert page.evaluate("document.documentElement.scrollWidth") <= 420


@needs_shared
@pytest.mark.parametrize(
    ("paths", "answer"),
    [
        (["megatron/base_a"], "A step takes 86.38 ms"),
        (["megatron/base_a", "megatron/recompute"], "72 more kernels"),
        (["straggler"], "Rank 2 is late"),
    ],
)
def test_real_traces(show, paths, answer):
    page = show(*(SHARED / path for path in paths))
    assert answer in texts(page, "h1")[0]
