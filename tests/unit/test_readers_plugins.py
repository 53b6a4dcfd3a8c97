"""Formats that another package offers through the entry point group `flagprof.formats`."""

import sys
from pathlib import Path

import pytest

from flagprof import plugins
from flagprof.traces import readers
from flagprof.traces.readers import catalogue, formats
from support import assert_refused
from synthetic import steady
from vendor_files import only

MODULE = """
import dataclasses, re
from flagprof.extend import Format, Info, Strings, Tool, Trace, events
from flagprof.model.events import Total

def recognises(path, head):
    return head.startswith(b"TALLY")

def read(path):
    _magic, *names = path.read_text().split()
    return Trace(Info("tally", gpu_traced=True, totals=[Total(name, 1, 10) for name in names]), [])

def fail(*arguments):
    raise RuntimeError("a bug")

TALLY = Format("tally", 3, recognises, read)
"""


@pytest.fixture
def offer(tmp_path_factory, monkeypatch):
    """Install a package with one format for each Python expression, in place of the one installed before."""

    def forget():
        sys.modules.pop("tally_formats", None)
        plugins._entry_points.cache_clear()
        catalogue.all_formats.cache_clear()

    def install(*expressions):
        site = tmp_path_factory.mktemp("site")
        declarations = [f"F{number} = {expression}" for number, expression in enumerate(expressions)]
        (site / "tally_formats.py").write_text("\n".join([MODULE, *declarations]))
        metadata = site / "tally-1.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text("Name: tally\nVersion: 1\n")
        entries = [f"f{number} = tally_formats:F{number}" for number in range(len(expressions))]
        (metadata / "entry_points.txt").write_text("\n".join(["[flagprof.formats]", *entries]))
        monkeypatch.syspath_prepend(site)
        forget()

    yield install
    forget()


def tally(name, *kernels):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_text(" ".join(["TALLY", *kernels]))
    return path


def test_a_format_is_told_by_content_and_recorded_with_its_version(cli, offer):
    offer("TALLY")
    path = tally("anything.bin", "a", "b")
    rank = only(cli, path)
    assert (rank["format"], rank["kernels"]) == ("tally", 2)
    assert readers.read(path).info.read_by == {"tally": 3}
    assert {"tally": 3, "kineto": 5}.items() <= formats.reader_versions().items()


def test_each_file_in_a_folder_is_a_recording(cli, offer):
    offer("TALLY")
    tally("out/x.a.csv", "a")  # By their names alone, these would be two summaries of one of hipprof's recordings.
    tally("out/x.b.csv", "a", "b")
    assert [rank["kernels"] for rank in cli("steps", "out", "--json").json["ranks"]] == [1, 2]
    merged = readers.read_folder(Path("out"), "tally-profiler")
    assert (len(merged.info.totals), merged.info.read_by) == (3, {"tally": 3})


def test_a_new_version_dates_the_cache(cli, offer):
    path = tally("t", "a")
    twice = "lambda path: Trace(Info('tally', totals=[Total('a', 2, 20)]), [])"
    offer("TALLY")
    assert only(cli, path)["kernels"] == 1
    offer(f"dataclasses.replace(TALLY, read={twice})")
    assert only(cli, path)["kernels"] == 1
    offer(f"dataclasses.replace(TALLY, read={twice}, version=4)")
    assert only(cli, path)["kernels"] == 2


def test_the_best_file_of_a_recording_is_read_and_a_spoilt_one_is_reported(cli, offer):
    tool = "Tool('tally', lambda name: name.partition('.')[0], re.compile('[.]full$'))"
    is_full = "lambda path, head: recognises(path, head) and path.suffix == '.full'"
    offer(f"Format('full', 1, {is_full}, read, tool={tool})", f"dataclasses.replace(TALLY, tool={tool}, choice=1)")
    tally("one.brief", "a")
    tally("one.full", "a", "b")
    Path("two.full").write_text("junk")
    result = cli("steps", ".", "--json").json
    assert [rank["source"] for rank in result["ranks"]] == ["one.full"]
    assert result["unreadable"][0].startswith("two.full")


def test_files_that_belong_together_are_read_once(offer):
    offer("dataclasses.replace(TALLY, members=lambda path: sorted(path.parent.glob('part*')))")
    parts = [tally("part1", "a"), tally("part2", "b")]
    assert readers.recordings(parts) == [readers.Recording((parts[0],), tuple(parts))]


def test_a_dialect_of_a_built_in_format_is_tried_first(cli, offer):
    offer("dataclasses.replace(TALLY, recognises=lambda path, head: b'traceEvents' in head)")
    assert only(cli, steady().write())["format"] == "tally"


@pytest.mark.parametrize(
    ("expression", "phrase"),
    [
        ("fail()", "cannot be loaded"),
        ("'text'", "is no Format"),
        ("dataclasses.replace(TALLY, name='kineto')", "named kineto too"),
        ("dataclasses.replace(TALLY, recognises=fail)", "a bug"),
        ("Format('tally', 1, recognises, read, tool=Tool('tally', fail))", "a bug"),
    ],
)
def test_a_broken_plugin_is_one_warning(cli, offer, expression, phrase):
    offer(expression)
    steady(rank=0).write("job/rank0.json")
    tally("job/other", "a")
    result = cli("steps", "job", "--json")
    assert (result.returncode, result.json["ranks"][0]["format"]) == (0, "kineto")
    assert result.stderr.count(phrase) == 1


@pytest.mark.parametrize("read", ["fail", "lambda path: None"])
def test_a_reader_that_fails_is_named(cli, offer, read):
    offer(f"dataclasses.replace(TALLY, read={read})")
    assert_refused(cli("steps", tally("t", "a")), "format tally failed on t")


@pytest.mark.parametrize(
    ("trace", "phrase"),
    [
        ("Trace(Info('tally'), [], kernels=events(1))", "take list(strings) last"),
        ("Trace(Info('tally'), Strings(gemm=0), kernels=events(1))", "give list(strings)"),
        ("Trace(Info('tally'), ['gemm'], kernels=[])", "events()"),
        ("Trace(Info('tally', clock='gps'), ['gemm'], kernels=events(1))", "Clock"),
    ],
)
def test_a_trace_that_does_not_fit_together_names_its_plugin(cli, offer, trace, phrase):
    offer(f"dataclasses.replace(TALLY, read=lambda path: {trace})")
    assert_refused(cli("steps", tally("a.tally", "gemm")), "The plugin's format tally", phrase)
