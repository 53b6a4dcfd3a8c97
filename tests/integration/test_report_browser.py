"""The report's tables, charts and roofline in a real browser."""

import pytest

from browsing import shown, texts
from simulation import Job
from support import SHARED, needs_shared
from synthetic import HOSTILE, Kineto, steady

NAMES = "#kernels td.name"


def products(path, sizes):
    """Each square product has a kernel of its own."""
    trace = Kineto(deviceProperties=[{"id": 0, "name": "NVIDIA H100 80GB HBM3"}])
    for step in range(2):
        trace.step(step, 10_000 * step + 10, 9000)
        for index, (size, duration) in enumerate(sizes.items()):
            begin = 10_000 * step + 3000 * index + 20
            inputs = {"Input Dims": [[size, size]] * 2, "Input type": ["c10::BFloat16"] * 2}
            trace.event("cpu_op", "aten::mm", begin, 50, **inputs)
            trace.kernel(f"nvjet_{size}", begin + 10, dur=duration)
        trace.kernel("add", 10_000 * step + 8000)
    return trace.write(path)


def tab_to(page, selector):
    """From the link in the navigation, as someone without a pointer does."""
    section = page.locator(selector).first.evaluate("element => element.closest('section').id")
    page.locator(f'nav a[href="#{section}"]').press("Enter")
    for _ in range(30):
        page.keyboard.press("Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    raise AssertionError(f"Tab does not reach {selector}")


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


def test_sorting_goes_back_to_the_top(show):
    page = show(steady([(f"kernel{index}", 5) for index in range(80)]).write())
    box = page.locator("#kernels .scroll")
    box.evaluate("box => box.scrollTop = 900")
    page.locator(".sortable th").first.click()
    assert box.evaluate("box => box.scrollTop") == 0


@pytest.mark.parametrize("query", ["matmul", "aten::mm"])
def test_search_finds_a_kernel_by_what_people_call_it(show, query):
    page = show(products("trace.json", {4096: 300}))
    page.locator("#search").fill(query)
    assert texts(page, NAMES) == ["nvjet_4096"]


def test_the_keyboard_opens_a_long_name(show):
    long = "x" * 400
    page = show(steady([("gemm", 100), (long, 20)]).write())
    tab_to(page, NAMES)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    assert texts(page, NAMES) == ["gemm", long]
    page.keyboard.press("Shift+Tab")
    assert page.evaluate("document.activeElement.matches('th button')")


def test_the_keyboard_reads_a_large_heat_map(show, cli):
    page = show(Job(tensor=1, pipeline=1, data=20, microbatches=1).write())
    shown(page, "#ranks .tabs button").nth(1).click()
    tab_to(page, ".panel:not([hidden]) .heat i")
    for key in ("ArrowDown", "ArrowDown", "ArrowRight"):
        page.keyboard.press(key)
    wall_ns = cli("steps", "job", "--json").json["ranks"][2]["steps"][1]["wall_ns"]
    assert texts(page, "#ranks .readout") == [f"rank 2, step 1: {wall_ns / 1e6:.2f} ms"]


def test_a_heat_map_that_scrolls_under_a_resting_pointer_keeps_the_keyboards_cell(show):
    page = show(Job(tensor=1, pipeline=1, data=20, microbatches=1).write())
    cells = page.locator(".panel:not([hidden]) .heat i")
    cells.nth(40).hover()
    assert texts(page, "#ranks .readout") == [cells.nth(40).get_attribute("title")]
    cells.nth(41).evaluate("cell => { cell.tabIndex = -1; cell.focus(); }")
    page.evaluate(
        """() => new Promise(done => {
            addEventListener("pointerover", done);
            scrollBy(0, -3 * document.activeElement.offsetHeight);
        })"""
    )
    assert texts(page, "#ranks .readout") == [cells.nth(41).get_attribute("title")]


def test_the_keyboard_names_a_roofline_point_and_finds_its_kernels(show, cli):
    page = show(products("trace.json", {4096: 300, 1024: 20}))
    tab_to(page, ".point")
    assert texts(page, "#roofline .readout")[0].startswith("mm 4096x4096")
    page.keyboard.press("ArrowRight")
    point = next(each for each in cli("roofline", "trace.json", "--json").json["points"] if "1024" in each["shapes"])
    (readout,) = texts(page, "#roofline .readout")
    assert readout.startswith("mm 1024x1024")
    assert f"{point['gflops'] / 1000:,.1f} TFLOP/s, {100 * point['fraction_of_roof']:.1f}% of its roof" in readout
    page.keyboard.press("Enter")
    assert texts(page, NAMES) == ["nvjet_1024"]
    page.keyboard.press("Enter")
    assert len(texts(page, NAMES)) == 3


def test_a_diffs_rooflines_share_their_markers_and_the_pointer_names_a_point(show):
    page = show(products("a.json", {4096: 300, 1024: 20}), products("b.json", {1024: 900, 2048: 50, 4096: 300}))
    markers = page.evaluate(
        """[...document.querySelectorAll('.plot')].map(plot => Object.fromEntries([...plot.querySelectorAll('.point')]
        .map(point => [point.ariaLabel.split(',')[0], [point.firstChild.outerHTML, point.style.left]])))"""
    )
    assert len({marker for marker, _ in markers[1].values()}) == 3
    assert markers[0].items() <= markers[1].items()
    page.locator('[data-side="new"] .point[aria-label^="mm 2048"]').hover()
    assert texts(page, '#roofline [data-side="new"] .readout')[0].startswith("mm 2048x2048")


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
