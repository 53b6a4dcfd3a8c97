"""The report in a narrow window, in print and in both themes."""

import shutil
import subprocess

import pytest

from simulation import Job
from support import DATA, SHARED, needs_shared
from synthetic import steady

SHEET_WIDTH = 718
"""A4 with margins of a centimetre."""

# Names are shortened on purpose, and paths may break anywhere.
CLIPPED_NUMBERS = r"""() => {
  const found = [];
  const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode, parent = node.parentElement;
    if (!parent.checkVisibility() || getComputedStyle(parent).fontSize === "0px") continue;
    if (parent.closest("td.name, .longest span, option")) continue;
    for (const match of node.data.matchAll(/(?<![^\s(<>+])-?\d[\d,]*(\.\d+)?(?![\w-])/g)) {
      const range = new Range();
      range.setStart(node, match.index);
      range.setEnd(node, match.index + match[0].length);
      const box = range.getBoundingClientRect();
      let isClipped = range.getClientRects().length > 1 || box.left < 0 || box.right > innerWidth;
      for (let around = parent; around; around = around.parentElement) {
        if (getComputedStyle(around).overflowX === "visible" && !around.matches("td, .heat i, section")) continue;
        const room = around.getBoundingClientRect();
        isClipped ||= box.left < room.left - 0.5 || box.right > room.right + 0.5;
      }
      if (isClipped) found.push(`${match[0]} in #${parent.closest("section")?.id} ${parent.tagName}`);
    }
  }
  return found;
}"""
OVERLAPPING_LABELS = """() => [...document.querySelectorAll(".chart, .heat, .plot, .axis")].flatMap(chart => {
  const labels = [...chart.querySelectorAll("span, .fitted")].filter(each => each.textContent).map(label => {
    const range = new Range();
    range.selectNodeContents(label);
    return [label.textContent, range.getBoundingClientRect()];
  });
  const meet = (a, b) => a.left < b.right && b.left < a.right && a.top + 2 < b.bottom && b.top + 2 < a.bottom;
  return labels.flatMap(([text, box], index) =>
    labels.slice(0, index).filter(([, other]) => meet(box, other)).map(([other]) => `${other} and ${text}`));
})"""
LEAST_CONTRAST = """selector => {
  const context = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
  const luminance = colour => {
    context.fillStyle = colour;
    context.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...context.getImageData(0, 0, 1, 1).data].map(each => each / 255)
      .map(each => each <= 0.04045 ? each / 12.92 : ((each + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  return Math.min(...[...document.querySelectorAll(selector)].map(each => {
    const ratio = luminance(getComputedStyle(each).color) / luminance(getComputedStyle(each).backgroundColor);
    return Math.max(ratio, 1 / ratio);
  }));
}"""


def long_steps(path, wall):
    """Ten steps with wide figures, and a long name."""
    return steady([("gemm" + "_long" * 60, wall // 2), ("add", 20)], steps=10, wall=wall).write(path)


@pytest.fixture(
    params=[
        lambda: [long_steps("a.json", 454_170), long_steps("b.json", 46_410_000)],
        lambda: [Job().write("a"), Job(sleeps={5: 20_000}).write("b")],
        lambda: [DATA / "watched_megatron"],
        pytest.param(lambda: [SHARED / "megatron/base_a", SHARED / "megatron/recompute"], marks=needs_shared),
        pytest.param(lambda: [SHARED / "pipelines/slow_rank"], marks=needs_shared),
        pytest.param(lambda: [SHARED / "rocm/compute_gfx942_gemm"], marks=needs_shared),
    ],
    ids=["wide figures", "pipeline", "watched", "megatron", "slow rank", "counters"],
)
def paths(request):
    return request.param()


def test_no_number_is_clipped_in_a_narrow_window_or_in_print(show, paths):
    page = show(*paths)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    page.evaluate("document.querySelectorAll('.panel').forEach(each => each.hidden = false)")
    for media, width in (("screen", 390), ("screen", 910), ("print", SHEET_WIDTH)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 900})
        page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        assert page.evaluate(CLIPPED_NUMBERS) == [], (media, width)
        assert page.evaluate(OVERLAPPING_LABELS) == [], (media, width)


def test_the_check_sees_a_clipped_number(show):
    page = show(long_steps("a.json", 454_170), width=390)
    page.evaluate("document.querySelectorAll('.fitted').forEach(each => each.style.fontSize = '12px')")
    assert "454.17 in #ranks B" in page.evaluate(CLIPPED_NUMBERS)
    assert page.evaluate(OVERLAPPING_LABELS) != []


def test_a_narrow_window_keeps_the_kernels_names_in_view(show):
    page = show(long_steps("a.json", 1000), width=390)
    assert page.evaluate("[...document.querySelectorAll('.scroll')].every(box => box.scrollWidth <= box.clientWidth)")


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="no pdftotext is on the PATH (apt-get install poppler-utils)")
def test_every_printed_sheet_has_its_headings_and_the_diffs_tables_are_open(show):
    base, new = (steady([(f"kernel{n}", time) for n in range(150)], wall=9000) for time in (5, 50))
    page = show(base.write("a.json"), new.write("b.json"))
    page.pdf(path="report.pdf", format="A4")
    text = subprocess.run(
        ["pdftotext", "-layout", "report.pdf", "-"], capture_output=True, text=True, check=True
    ).stdout
    assert "+0.045" in text.partition("Kernels changed in time only")[2][:600]
    sheets = [sheet for sheet in text.split("\f") if sheet.count("+0.045") > 20]
    assert len(sheets) > 1
    assert all("change ms" in sheet for sheet in sheets)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_badges_and_cells_have_a_contrast_of_4_5(show, scheme):
    page = show(steady().write())
    page.emulate_media(color_scheme=scheme)
    classes = [f"badge {each}" for each in ("complete", "lossy", "unknown", "counters")]
    classes += [f"h{shade}" for shade in range(-5, 6)]
    page.evaluate(
        "names => names.forEach(name => document.querySelector('section').append(element('b', `${name} sample`)))",
        classes,
    )
    assert page.evaluate(LEAST_CONTRAST, ".sample, .badge") >= 4.5
