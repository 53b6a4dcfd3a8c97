"""Every figure on the page is its command's, and what is in doubt is said beside the headline."""

import html
import re
import shutil
from pathlib import Path

import pytest

import flagprof
from simulation import Job
from support import DATA, SHARED, assert_refused, needs_shared
from synthetic import Kineto, steady

COUNTERS = "Dispatch_ID,Kernel_Name,SQ_WAVES\n1,first_kernel,8\n"


def report(cli, *words):
    result = cli("report", *words, "--force")
    assert result.returncode == 0, result.stderr
    return Path("report.html").read_text(encoding="utf-8")


def section(page, name):
    return re.search(f'<section id="{name}".*?</section>', page, re.DOTALL)[0]


def words_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).replace("→", "->").split())


def rows_of(markup):
    return [words_of(row) for row in re.findall("<tr.*?</tr>", markup, re.DOTALL)]


def printed(cli, *words):
    return " ".join(cli(*words, "--top", 0).stdout.split())


def assert_rows_are_printed(markup, output, least):
    rows = rows_of(markup)
    assert len(rows) >= least
    assert [row for row in rows if row not in output] == []


def shares_of(markup):
    pairs = re.findall(r"<span>([^<]*)</span><b>([^<]*)</b><small>([^<]*)</small>", markup)
    return [f"{time} {share} {name}" for name, time, share in pairs]


@pytest.mark.parametrize(
    "path",
    [
        "simulated",
        DATA / "pipeline",
        pytest.param(SHARED / "nccl/pp4_late", marks=needs_shared),
        pytest.param(SHARED / "pipelines/long_last_stage", marks=needs_shared),
    ],
)
def test_a_jobs_page_has_its_commands_figures(cli, path):
    Job(sleeps={5: 20_000}).write("simulated")
    page = report(cli, path)
    assert_rows_are_printed(section(page, "ranks"), printed(cli, "ranks", path), least=4)
    assert_rows_are_printed(section(page, "collectives"), printed(cli, "collectives", path), least=3)
    steps = printed(cli, "steps", path, "--breakdown")
    assert_rows_are_printed(section(page, "breakdown"), steps, least=5)
    shares = shares_of(section(page, "breakdown"))
    assert len(shares) > 2
    assert [share for share in shares if share not in steps] == []

    explained = printed(cli, "explain", path)
    findings = re.findall(r'<div class="gain"><b>(.*?)</b>.*?<div>(.*?)</div>', section(page, "answer"), re.DOTALL)
    assert len(findings) == len(flagprof.explain(path)["findings"]) > 0
    for position, (gain, text) in enumerate(findings, 1):
        assert f"{position}. {gain} {words_of(text)}" in explained

    kernels = flagprof.kernels(path)["rows"]
    cells = [
        re.findall(r'data-value="(.*?)"', row) for row in re.findall("<tr data.*?</tr>", section(page, "kernels"), re.S)
    ]
    wanted = [row[name] for row in kernels for name in ("calls_per_step", "time_ns_per_step", "calls", "time_ns")]
    rounding = 0.51  # The JSON has whole nanoseconds.
    assert [float(value) for row in cells for value in row[:4]] == pytest.approx(wanted, rel=1e-8, abs=rounding)

    walls = {
        (rank["rank"], step["step"]): step["wall_ns"]
        for rank in flagprof.steps(path)["ranks"]
        for step in rank["steps"]
    }
    by_step = section(page, "ranks").split('aria-label="Step time.')[1].split("</div>")[0]
    shown = re.findall(r'title="rank (\d+), step (\d+): ([\d,.]+) ms"', by_step)
    assert {(int(rank), int(step)): text for rank, step, text in shown} == {
        place: f"{wall_ns / 1e6:,.2f}" for place, wall_ns in walls.items()
    }


def test_a_diffs_page_has_the_figures_of_its_repeats_and_thresholds(cli):
    for name, wall in (("a", 1000), ("b", 1002), ("c", 1030), ("d", 1032)):
        steady(wall=wall).write(f"{name}.json")
    options = ["a.json", "c.json", "--base", "b.json", "--new", "d.json"]
    assert '<section id="answer" class="no_change">' in report(cli, *options)
    options += ["--wall-threshold", 1]
    page = report(cli, *options)
    output = printed(cli, "diff", *options)
    assert '<section id="answer" class="regression">' in page
    assert output.startswith(f"regression: {words_of(re.search('<h1>(.*)</h1>', page)[1])}")
    assert_rows_are_printed(section(page, "diff"), output, least=6)


@needs_shared
@pytest.mark.parametrize("name", ["megatron/base_a", "rocm/compute_gfx942_gemm"])
def test_the_rooflines_rows_are_its_commands(cli, name):
    rows = rows_of(section(report(cli, SHARED / name), "roofline"))
    lines = cli("roofline", SHARED / name, "--top", 0).stdout.splitlines()
    lines = [line.split() for line in lines if line.startswith("  ")]
    assert len(rows) == len(lines) > 10
    assert [row.split()[:8] for row in rows] == [line[:8] for line in lines]


def test_the_breakdown_leaves_out_the_ranks_that_the_diff_does(cli):
    steady(rank=0).write("job/rank-0.json")
    steady([("gemm", 900)], rank=1).write("job/rank-1.json")
    shares = shares_of(section(report(cli, "job/rank-0.json", "job"), "breakdown"))
    assert shares[: len(shares) // 2] == shares[len(shares) // 2 :] != []


@needs_shared
def test_the_first_heat_map_of_one_step_has_the_late_rank_red(cli):
    first = section(report(cli, SHARED / "kineto/dlrm_8rank"), "ranks").split('class="panel"')[1]
    shades = {int(rank): int(shade) for shade, rank in re.findall(r'class="h(-?\d)" title="rank (\d)', first)}
    assert max(shades, key=shades.get) == 7
    assert shades[7] > 0 > shades[1]


def test_an_inconclusive_change_is_neither_green_nor_red(cli):
    page = report(cli, steady(steps=1).write("a.json"), steady(steps=1, wall=500).write("b.json"))
    assert set(re.findall(r'<div class="(\w+)"><span>', section(page, "diff"))) == {"unknown"}
    page = report(cli, steady().write("a.json"), steady(wall=500).write("b.json"))
    assert set(re.findall(r'<div class="(\w+)"><span>', section(page, "diff"))) == {"down"}


@pytest.mark.parametrize(("gemm_us", "tone"), [(299, "level"), (100, "down")])
def test_a_gain_inside_a_regression_is_green_only_beyond_the_noise(cli, gemm_us, tone):
    for name, wall_us, duration_us in (("a.json", 1000, 300), ("b.json", 2000, gemm_us)):
        trace = Kineto()
        for step in range(6):
            trace.step(step, 1000 + 3000 * step, wall_us + 20 * step)
            trace.kernel("gemm", 1010 + 3000 * step, dur=duration_us)
        trace.write(name)
    tones = re.findall(r'<div class="(\w+)"><span>(\w+)', section(report(cli, "a.json", "b.json"), "diff"))
    assert tones == [("up", "idle"), (tone, "gemm"), ("up", "total")]


def doubts(page):
    found = re.search(r'</h1>\n<ul class="problems doubts">(.*?)</ul>', page, re.DOTALL)
    return words_of(found[1]) if found else ""


def test_doubts_stand_beside_the_headline(cli):
    assert doubts(report(cli, steady(distributedInfo={"rank": 0, "world_size": 1}).write("whole.json"))) == ""
    lossy = steady()
    lossy.events.remove(next(each for each in lossy.events if each["cat"] == "kernel"))
    assert "may be too low, and idle time too high" in doubts(report(cli, lossy.write("lossy.json")))
    assert "The new side is lossy" in doubts(report(cli, "whole.json", "lossy.json"))
    blind = steady()
    blind.events = [each for each in blind.events if each["cat"] != "cuda_runtime"]
    assert "unknown whether the recording is complete" in doubts(report(cli, blind.write("blind.json")))
    for name in ("A100", "H100"):
        steady(deviceProperties=[{"id": 0, "name": name}]).write(f"{name}.json")
    page = report(cli, "A100.json", "H100.json")
    assert "ran on different devices (A100 and H100)" in doubts(page)
    assert "<li>device: A100 → H100</li>" in section(page, "answer")


def test_ranks_that_are_left_out_are_named_beside_the_headline(cli):
    assert "There are no counts of ranks 0-1,3" in doubts(report(cli, DATA / "format1/watched_and_killed"))
    assert "no counts of" not in doubts(report(cli, DATA / "watched_megatron"))
    steady(rank=0).write("job/rank-0.json")
    stepless = Kineto(rank=1)
    stepless.kernel("gemm", 10)
    stepless.write("job/rank-1.json")
    page = report(cli, "job")
    assert "The findings and the timeline leave out job/rank-1.json." in doubts(page)
    assert "There is no lane for job/rank-1.json." in section(page, "timeline")


def test_a_wait_for_gloo_in_a_trace_without_steps_is_no_finding(cli):
    trace = Kineto()
    trace.kernel("gemm", 10, dur=100)
    trace.event("user_annotation", "gloo:all_reduce", 200, 50_000, tid=2)
    trace.kernel("adam", 50_300, dur=100)
    assert flagprof.explain(trace.write())["findings"] == []
    assert "cannot be told from a pause" in section(report(cli, "trace.json"), "answer")


def test_the_steps_and_the_device_that_the_page_advises_can_be_given(cli):
    trace = steady([("gemm", 100)], wall=9000)
    trace.events.remove(next(each for each in trace.events if each["cat"] == "kernel"))
    assert "--step 1-3" in section(report(cli, trace.write()), "answer")
    assert 'class="gain"' in section(report(cli, "trace.json", "--step", "1-3"), "answer")
    assert_refused(cli("report", "trace.json", "--device", "abacus", "--force"), "abacus")


@needs_shared
def test_the_device_gives_a_workload_its_roofs(cli):
    assert "The slope is HBM: 5,300 GB/s" in report(cli, SHARED / "rocm/compute_gfx942_gemm", "--device", "MI300X")


def test_a_watched_jobs_first_heat_map_shows_a_rank_that_it_blames(cli):
    first = section(report(cli, DATA / "watched_megatron"), "ranks").split('class="panel"')[1]
    red = re.findall(r'class="h[345]" title="rank (\d), step (\d+)', first)
    blamed = flagprof.ranks(DATA / "watched_megatron")["stragglers"]
    red = {(int(rank), int(step)) for rank, step in red}
    stalled = {(6, 47), (7, 47)}  # They stood still for 11 s.
    assert stalled <= red
    late = {(each["rank"], step) for each in blamed for step in range(each["since_step"], each["until_step"] + 1)}
    partners = {(rank ^ 1, step) for rank, step in late}
    assert red - stalled == late | partners


def test_a_watched_job_shows_its_parts_its_gaps_and_its_stall(cli):
    steps = words_of(section(report(cli, DATA / "watched_megatron"), "steps"))
    output = printed(cli, "steps", DATA / "watched_megatron")
    for pattern in (r"[\d.]+% of the time went into steps", r"Mean ms on the GPU.*?GiB\."):
        assert re.search(pattern, steps)[0] in output
    assert "the time before each step" in steps
    page = report(cli, DATA / "stalled")
    assert "`flagprof status` says who holds it" in doubts(page)
    assert "It stalled at step" in section(page, "steps")


def test_modules_are_listed_where_they_were_recorded(cli):
    trace = Kineto()
    for step in range(2):
        trace.step(step, 1000 * step + 10, 900)
        trace.event("user_annotation", "module:decoder.mlp", 1000 * step + 20, 50)
        trace.kernel("gemm", 1000 * step + 30, dur=400)
    page = report(cli, trace.write())
    assert_rows_are_printed(section(page, "modules"), printed(cli, "kernels", "trace.json", "--by", "module"), least=2)
    assert 'id="modules"' not in report(cli, steady().write("plain.json"))


def test_counters_that_give_no_point_get_a_page_too(cli):
    Path("counters.csv").write_text(COUNTERS)
    page = report(cli, "counters.csv")
    assert "8 SQ_WAVES" in rows_of(section(page, "roofline"))
    shutil.copy("counters.csv", "other.csv")
    assert "there is no verdict" in report(cli, "counters.csv", "other.csv")
    assert_refused(cli("report", "counters.csv", steady().write(), "--force"), "holds only counters", "Give it alone")
    assert_refused(cli("report", "counters.csv", "-o", "counters.csv", "--force"), "being read")
    assert Path("counters.csv").read_text() == COUNTERS


def test_a_baseline_says_why_it_has_no_timeline(cli):
    cli("baseline", steady().write(), "-o", "base.json")
    assert "a timeline needs the events" in section(report(cli, "base.json"), "timeline")
    timeline = section(report(cli, "base.json", "trace.json"), "timeline")
    assert "<canvas" in timeline
    assert "base: Only summaries are here" in timeline
