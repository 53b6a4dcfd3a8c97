"""A command finds and reads each input once. The calls are counted on one core, where no worker is forked."""

import os
import shutil
from collections import Counter
from pathlib import Path

import pytest

from flagprof.store import digest
from flagprof.traces import readers
from flagprof.traces.readers import formats
from support import DATA
from synthetic import Kineto, steady


@pytest.fixture
def count(cli, monkeypatch):
    """Runs a command, and returns how often it parsed each file and how often it listed each folder of its input."""
    parsed = Counter()
    listed = Counter()

    def counting(function, counter):
        def counted(path, *arguments):
            if not isinstance(path, int) and Path(path).absolute().is_relative_to(Path("input").absolute()):
                counter[Path(path)] += 1
            return function(path, *arguments)

        return counted

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    monkeypatch.setattr(os, "scandir", counting(os.scandir, listed))
    for module in (formats, readers, digest):
        monkeypatch.setattr(module, "read", counting(module.read, parsed))

    def call(*words):
        parsed.clear()
        listed.clear()
        result = cli(*words)
        assert result.returncode == 0, result.stderr
        return dict(parsed), dict(listed)

    return call


def write_traces(folder):
    return [steady(rank=rank).write(f"{folder}/node{rank // 2}/rank-{rank}.json") for rank in range(3)]


@pytest.fixture(params=["cold cache", "warm cache"])
def prepare_cache(request, cli):
    def prepare(path):
        if request.param == "warm cache":
            assert cli("steps", path).returncode == 0

    return prepare


EVENTS = pytest.mark.parametrize("output", ["-o out.json", "-o out.parquet --table events"])


@EVENTS
def test_export_of_a_folder_of_traces(count, prepare_cache, output):
    files = write_traces("input")
    prepare_cache("input")
    parsed, listed = count("export", "input", *output.split())
    assert parsed == dict.fromkeys(files, 1)
    assert listed == dict.fromkeys(map(Path, ["input", "input/node0", "input/node1"]), 1)


@EVENTS
def test_export_of_a_file_with_several_ranks(cli, count, prepare_cache, output):
    write_traces("job")
    file = Path("input/all.json")
    assert len(cli("export", "job", "-o", file, "--json").json["alignment"]["ranks"]) == 3
    prepare_cache(file)
    parsed, listed = count("export", file, *output.split())
    assert (parsed, listed) == ({file: 1}, {})


@EVENTS
@pytest.mark.parametrize("run", ["run", "cupti", "external"])
def test_export_of_a_run_directory(count, prepare_cache, run, output):
    shutil.copytree(DATA / "format1" / run, "input")
    prepare_cache("input")
    parsed, listed = count("export", "input", *output.split())
    assert set(Path("input").rglob("*.parquet")) <= set(parsed)
    assert set(parsed.values()) == {1}
    assert {listed[folder] for folder in [Path("input"), *Path("input").iterdir()] if folder.is_dir()} == {1}


def test_export_of_one_rank_reads_no_other_that_is_cached(cli, count):
    files = write_traces("input")
    cli("steps", "input")
    parsed, _ = count("export", "input", "--rank", 1, "-o", "out.json")
    assert parsed == {files[1]: 1}


def test_a_report_draws_its_roofline_from_the_run_that_it_has_loaded(count):
    files = write_traces("input")
    parsed, listed = count("report", "input", "--no-cache")
    assert set(listed.values()) == {1}
    assert parsed == dict.fromkeys(files, 1)


def test_a_report_finds_a_runs_ranks_once(count):
    shutil.copytree(DATA / "format1" / "run", "input")
    parsed, listed = count("report", "input", "--no-cache")
    assert set(parsed.values()) == {1}
    assert listed[Path("input")] == 1


def test_a_roofline_finds_counters_in_one_walk(count):
    Path("input/node0").mkdir(parents=True)
    Path("input/node0/counters.csv").write_text("Dispatch_ID,Kernel_Name,SQ_WAVES\n1,k,8\n")
    _, listed = count("roofline", "input")
    assert listed[Path("input")] == 1


def test_a_roofline_finds_traces_in_one_walk(count):
    trace = Kineto()
    trace.event("cpu_op", "aten::mm", 10, 50, **{"Input Dims": [[2, 2], [2, 2]], "Input type": ["float", "float"]})
    trace.kernel("gemm", 20)
    file = trace.write("input/trace.json")
    assert count("roofline", "input") == ({file: 1}, {Path("input"): 1})
