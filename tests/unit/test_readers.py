"""One suite over every vendor's reader."""

import random
import sys
from pathlib import Path

import pytest

from flagprof.errors import FlagprofError
from flagprof.model.summary import SummaryOptions
from flagprof.summarise.steps import summarise
from flagprof.traces import readers
from support import assert_refused, run
from synthetic import steady
from vendor_files import HEALTHY, SECRET, T0, WRITERS, Work, counts, database, only, summary

each_format = pytest.mark.parametrize("name", WRITERS)
each_database = pytest.mark.parametrize("name", ["hipprof db", "nsys", "rocprofv3 rocpd"])


@each_format
def test_a_kernel_belongs_to_the_step_that_launched_it(cli, name):
    path = WRITERS[name](Work())
    rank = only(cli, path)
    assert (counts(rank), rank["kernel_ns"], rank["format"]) == (HEALTHY, 505, name.split()[0])
    trace = readers.read(path)
    assert trace.kernels["start_ns"].min() == T0 + 150
    assert set(trace.kernels["process"]) == {4242}
    assert trace.info.clock == ("boot" if name.startswith("rocprof") else "epoch")
    assert SECRET not in repr((trace.strings, trace.info))


@each_format
def test_a_lost_kernel_makes_its_step_lossy(cli, name):
    work = Work()
    del work.kernels[3]
    assert counts(only(cli, WRITERS[name](work))) == {10: (2, "complete"), 11: (2, "lossy")}


@each_format
def test_an_end_before_the_start_is_untimed(cli, name):
    work = Work()
    kernel, start, _, link = work.kernels[0]
    work.kernels[0] = (kernel, start, start - 5, link)
    rank = only(cli, WRITERS[name](work))
    assert (counts(rank), rank["kernel_ns"]) == ({10: (2, "unknown"), 11: (3, "complete")}, 404)


@each_format
def test_nothing_is_written_beside_an_oddly_named_input(cli, name, monkeypatch):
    folder = Path("a b?c#d%20e").absolute()
    folder.mkdir()
    monkeypatch.chdir(folder)
    WRITERS[name](Work())
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert counts(only(cli, folder)) == HEALTHY
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@each_format
def test_a_recording_of_nothing_is_no_data(cli, name):
    work = Work()
    work.kernels, work.calls, work.ranges = [], [], []
    assert_refused(cli("steps", WRITERS[name](work)), "no data")


@each_database
def test_an_unfinished_database_is_no_data(cli, name):
    path = WRITERS[name](Work())
    assert only(cli, path)["kernels"] == 5
    Path(f"{path}-journal").touch()
    assert_refused(cli("steps", path), "no data", "killed")
    Path(f"{path}-journal").unlink()
    path.write_bytes(b"")
    assert_refused(cli("steps", path), "no data", "killed")


@pytest.mark.parametrize("name", [*WRITERS, "summary"])
def test_damage_ends_in_a_message_or_a_salvage(name):
    path = summary("s.csv", [("a", 2, 30), ("b", 3, 40)]) if name == "summary" else WRITERS[name](Work())
    whole = path.read_bytes()
    chance = random.Random(name)
    busy = [index for index, byte in enumerate(whole) if byte]  # A small database is mostly empty pages.
    outcomes = set()
    for attempt in range(120):
        data = bytearray(whole)
        is_cut = attempt % 3 == 0
        if is_cut:
            del data[chance.choice(busy) :]
        else:
            for _ in range(chance.choice([1, 3, 20])):
                data[chance.choice(busy)] = chance.randrange(256)
        path.write_bytes(data)
        try:
            ranks = summarise(readers.read(path), name, SummaryOptions())
        except FlagprofError:
            outcomes.add("message")
            continue
        outcomes.add("read")
        if is_cut and sum(rank.kernels for rank in ranks) != 5:
            assert all(rank.completeness != "complete" for rank in ranks), len(data)
    assert outcomes == {"message", "read"}


def test_the_legacy_rocprof_is_named(cli):
    assert_refused(cli("steps", database("results.db", A=["KernelName BeginNs EndNs"])), "legacy rocprof", "rocprofv3")


def test_the_legacy_rocprofs_summary_is_not_taken_for_a_cut_one_of_hipprofs(cli):
    (rank,) = cli("steps", summary("results.stats.csv", [("k", 2, 10)], total=False), "--json").json["ranks"]
    assert (rank["format"], rank["kernels"], len(rank["reasons"])) == ("rocprof", 2, 1)
    assert_refused(cli("steps", summary("results.hip_stats.csv", [("hipFree", 2, 10)], total=False)), "the .stats.csv")


def test_files_of_related_tools_are_named_and_not_called_damaged(cli):
    Path("a.json").write_text('{ "traceEvents":[{}\n,{"ph":"X","name":"k","ts":"1","dur":"2","args":{"BeginNs":"9"}}]}')
    assert_refused(cli("steps", "a.json"), "legacy rocprof")
    Path("b.json").write_text('[{"name": "add", "ph": "X", "ts": 1, "dur": 2, "pid": "CPU functions"}]')
    assert_refused(cli("steps", "b.json"), "legacy autograd")
    assert_refused(cli("steps", database("c.db", compute_dispatch=["id"])), "rocprof-compute", "roofline")


def test_kineto_needs_neither_protobuf_nor_sqlite():
    code = "import sys, pathlib; from flagprof.traces import readers; readers.read(pathlib.Path(sys.argv[1]))"
    result = run(sys.executable, "-c", f"{code}; print(*sys.modules)", steady().write())
    modules = {module.split(".")[0] for module in result.stdout.split()}
    assert "flagprof" in modules
    assert not modules & {"google", "perfetto", "sqlite3"}
