"""The report's timeline in a real browser."""

import re
import shlex
from pathlib import Path

import pytest

from browsing import shown, texts
from simulation import Job
from support import SHARED, needs_shared
from synthetic import HOSTILE, Kineto, steady

CANVAS = "#timeline canvas"


def view_ms(page):
    start, end = re.fullmatch(r"(\S+) to (\S+) ms", page.locator(".range").inner_text()).groups()
    return float(start.replace(",", "")), float(end.replace(",", ""))


def place(page, label, time_ms, nth=0):
    """Where the track with this label is at this time."""
    track = page.locator(".labels .track").filter(has_text=re.compile(f"^{label}$")).nth(nth)
    track.evaluate("label => label.scrollIntoView({block: 'center'})")
    row, canvas = track.bounding_box(), page.locator(CANVAS).bounding_box()
    start, end = view_ms(page)
    return canvas["x"] + canvas["width"] * (time_ms - start) / (end - start), row["y"] + row["height"] / 2


def named_at(page, label, time_ms, nth=0):
    page.mouse.move(*place(page, label, time_ms, nth))
    return texts(page, ".tip div")


def colour_at(page, label, time_ms):
    """Near the track's top, above any text."""
    x, y = place(page, label, time_ms)
    return page.locator(CANVAS).evaluate(
        """(canvas, [x, y]) => {
          const box = canvas.getBoundingClientRect();
          const copy = new OffscreenCanvas(1, 1).getContext("2d");
          copy.drawImage(canvas, -Math.round(x - box.x), -Math.round(y - box.y - 9));
          const [r, g, b] = copy.getImageData(0, 0, 1, 1).data;
          return `rgb(${r}, ${g}, ${b})`;
        }""",
        [x, y],
    )


def colour_of_key(page, title):
    swatch = page.locator(".keys button").filter(has_text=re.compile(f"^{title}$")).locator("i")
    return swatch.evaluate("swatch => getComputedStyle(swatch).backgroundColor")


def with_a_loader(loading_us=30_000):
    """Step n loads, then runs 2,000 short kernels. Step 2 is the slowest."""
    trace = Kineto(distributedInfo={"rank": 0, "world_size": 1})
    now = 1000
    for step in range(4):
        began = now
        trace.event("user_annotation", "phase:data", now, loading_us)
        now += loading_us
        for index in range(2000):
            trace.kernel(f"gemm_{index}", now, ts=now + 2, dur=48)
            now += 50
        now += 5000 if step == 2 else 10
        trace.step(step, began, now - began)
    return trace


def test_dragging_zooms_down_to_single_kernels(show):
    page = show(with_a_loader().write())
    assert view_ms(page) == (0, 130.01)
    page.mouse.move(*place(page, "rank 0", 79))
    page.mouse.down()
    page.mouse.move(*place(page, "rank 0", 81))
    page.mouse.up()
    assert view_ms(page) == pytest.approx((79, 81), abs=0.2)
    assert named_at(page, "stream 7", 80.025) == ["gemm_1000", "gemm", "0.048 ms, from 80.00 ms", "rank 0, stream 7"]
    page.get_by_role("button", name="All", exact=True).click()
    assert view_ms(page) == (0, 130.01)


def test_the_wheel_and_the_keyboard_zoom_too(show):
    page = show(with_a_loader().write())
    page.mouse.move(*place(page, "rank 0", 100))
    page.keyboard.down("Control")
    page.mouse.wheel(0, -500)
    page.keyboard.up("Control")
    page.wait_for_function("!document.querySelector('.range').textContent.startsWith('0.00')")
    start, end = view_ms(page)
    assert start < 100 < end < start + 20

    page.locator(CANVAS).focus()
    for key in ("0", "ArrowRight"):
        page.keyboard.press(key)
    assert texts(page, ".tip div")[0].startswith("idle: input, the host loads data")
    for key in ("ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert texts(page, ".tip div")[0] == "gemm_1"
    start, end = view_ms(page)
    assert start < 30.052 < 30.1 < end < start + 0.2


def test_a_finding_leads_to_its_place(show):
    page = show(with_a_loader().write())
    assert "data loader" in texts(page, ".findings li")[0]
    page.locator(".findings a").first.click()
    assert view_ms(page) == pytest.approx((0, 45), abs=0.1)
    assert "finding 1" in texts(page, ".caption")[0]
    assert 0 <= page.locator(CANVAS).bounding_box()["y"] < 900
    cause, length, where = named_at(page, "rank 0", 15)
    assert (cause[:11], length, where) == ("idle: input", "30.00 ms, from 0.00 ms", "rank 0, on the critical path")


def test_a_bar_and_a_cell_lead_to_their_step_and_rank(show):
    page = show(Job(sleeps={5: 20_000}, pauses={(2, 5): 50_000}).write())
    menu = page.locator(".steps select")
    page.get_by_role("button", name="Slowest step").click()
    assert menu.input_value() == "2"
    page.locator('#steps .column[data-step="3"]').first.click()
    assert menu.input_value() == "3"
    shown(page, '.heat [title^="rank 6, step 1:"]').click()
    assert (menu.input_value(), texts(page, ".labels .side")) == ("1", ["Inside rank 6"])
    assert texts(page, ".caption")[0].startswith("rank 6, step 1: ")


def test_a_step_that_is_left_out_gives_an_export_command_that_works(show, cli):
    page = show(steady(steps=40).write("my trace; x.json"))
    assert "Step(s) 32-39 are not drawn." in page.locator("#timeline").inner_text()
    page.locator('#steps .column[data-step="39"]').click()
    program, *words = shlex.split(texts(page, ".caption")[0].partition("Run: ")[2])
    assert (program, cli(*words).returncode) == ("flagprof", 0)
    assert [step["step"] for step in cli("steps", "step.json", "--json").json["ranks"][0]["steps"]] == [39]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_pipelines_bubble_is_drawn_in_its_own_colour(show, scheme):
    page = show(Job(tensor=1, pipeline=4, data=1).write())
    page.emulate_media(color_scheme=scheme)
    page.evaluate("new Promise(requestAnimationFrame)")
    assert texts(page, ".labels .stage") == [f"stage {stage}" for stage in range(4)]
    assert colour_at(page, "rank 3", 15) == colour_of_key(page, "bubble")
    assert colour_at(page, "rank 0", 12) == colour_of_key(page, "gemm")
    assert named_at(page, "rank 3", 15)[0] == "bubble: waiting for another stage (for rank 2, in pipeline recv)"
    assert named_at(page, "rank 0", 12)[-1].startswith("rank 0, forward pass 1")

    page.locator(".findings li").filter(has_text="Stages wait").get_by_role("link").click()
    assert colour_at(page, "rank 3", 15) == colour_of_key(page, "bubble")
    assert colour_at(page, "rank 0", 12) != colour_of_key(page, "gemm")


def test_a_diff_has_both_sides_on_one_axis(show):
    page = show(with_a_loader(1000).write("a.json"), with_a_loader().write("b.json"))
    assert view_ms(page) == (0, 130.01)
    assert named_at(page, "rank 0", 15, nth=0)[0].startswith("gemm")
    assert named_at(page, "rank 0", 15, nth=1)[0].startswith("idle: input")
    assert named_at(page, "rank 0", 120, nth=0) == []


def test_a_longer_gap_between_steps_is_in_view(show):
    for name, period in (("a.json", 1010), ("b.json", 2500)):
        trace = Kineto()
        for step in range(4):
            trace.step(step, 1000 + period * step, 1000)
            trace.kernel("gemm", 1001 + period * step, dur=900)
        trace.write(name)
    page = show("a.json", "b.json")
    assert "changed by +1.49 ms" in page.locator("#diff").inner_text()
    assert view_ms(page) == (-1.5, 1)
    assert named_at(page, "rank 0", -1, nth=0) == []
    assert named_at(page, "rank 0", -1, nth=1)[:2] == ["between steps", "1.50 ms, from -1.50 ms"]


def test_names_stay_text_in_the_tooltips_and_the_legend(show):
    Path("mine.yaml").write_text(f"'{HOSTILE[0]}': onerror\n")
    trace = steady([(name, 150) for name in HOSTILE])
    page = show(trace.write("<img src=y>.json"), "--categories", "mine.yaml")
    for index, name in enumerate(HOSTILE):
        assert named_at(page, "stream 7", 0.075 + 0.153 * index)[0].split() == name.split()
    assert HOSTILE[0] in texts(page, ".keys button")
    assert page.locator("img").count() == 0


@needs_shared
def test_a_real_late_rank_is_where_its_finding_leads(show):
    page = show(SHARED / "nccl/tp2_pp2_dp2_late")
    page.locator(".findings li").filter(has_text="for rank 5").get_by_role("link").click()
    assert texts(page, ".labels .side") == ["Inside rank 5"]
    start, end = view_ms(page)
    causes = [named_at(page, "rank 5", start + (end - start) * share / 40)[0] for share in range(1, 39)]
    assert sum(cause.startswith("idle: host") for cause in causes) >= 5
