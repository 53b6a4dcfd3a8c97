"""Questions about run directories of our own, and what no command may do to their files."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import vendor_files as files
from flagprof.config.identity import Identity, find_run_id
from flagprof.live.tail import open_tails
from support import DATA, FLAGPROF, assert_refused, run
from synthetic import steady


def copy_run(name="run", **changes):
    shutil.copytree(next((DATA / "format1" / "run").iterdir()), Path(name, changes.get("run_id", "only")))
    (path,) = Path(name, changes.get("run_id", "only")).glob("*/manifest.json")
    manifest = json.loads(path.read_text())
    manifest["plan"] |= changes.pop("plan", {})
    path.write_text(json.dumps(manifest | changes))
    return path.parent


def test_a_step_pattern_cuts_a_run_directory(cli):
    copy_run()
    (recorded,) = cli("steps", "run", "--json").json["ranks"]
    pattern = ["--step-pattern", "#(3)"]
    (rank,) = cli("steps", "run", *pattern, "--json").json["ranks"]
    assert ([(step["step"], step["kernels"]) for step in rank["steps"]], rank["unassigned_kernels"]) == ([(3, 11)], 22)
    assert rank["kernels"] == recorded["kernels"]
    assert cli("export", "run", *pattern, "-o", "cut.json").returncode == 0
    (exported,) = cli("steps", "cut.json", "--json").json["ranks"]
    assert [step["kernels"] for step in exported["steps"]] == [step["kernels"] for step in rank["steps"]]

    unmatched = cli("steps", "run", "--step-pattern", "nothing", "--json")
    assert (unmatched.json["ranks"][0]["steps"], "matches no range" in unmatched.stderr) == (recorded["steps"], True)


def test_a_baseline_keeps_the_warning_about_shapes(cli):
    copy_run("with", plan={"shapes": True})
    copy_run("without", plan={"shapes": False})
    cli("baseline", "with", "-o", "base.json")
    assert "their shapes" in cli("diff", "base.json", "without").stderr
    assert "their shapes" not in cli("diff", "base.json", "with").stderr


@pytest.mark.parametrize("command", ["export", "report", "baseline"])
@pytest.mark.parametrize("name", ["manifest.json", "rank0-step2.pt.trace.json.gz", "rank0-step2.parquet"])
def test_force_replaces_no_file_of_a_run(cli, command, name):
    path = copy_run() / name
    before = path.read_bytes()
    assert_refused(cli(command, "run", "-o", path, "--force"), "cannot be replaced")
    assert path.read_bytes() == before


def test_force_replaces_no_part_of_a_recording_but_does_an_earlier_output(cli):
    Path("csv").mkdir()
    files.rocprof_csv(files.Work(), "csv/p_")
    assert_refused(cli("export", "csv", "-o", "csv/p_hip_api_trace.csv", "--force"), "being read")
    steady(rank=0).write("job/0.json")
    steady(rank=1).write("job/1.json")
    assert_refused(cli("report", "job", "--rank", 0, "-o", "job/1.json", "--force"), "being read")
    for output in ("job/copy.json", "job/steps.csv"):
        assert [cli("export", "job", "-o", output, "--force").returncode for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("host", [os.uname().nodename, "elsewhere"])
def test_a_live_run_is_followed_before_a_newer_one_that_has_ended(host):
    live = copy_run(run_id="live", started_ns=1, outcome="running", host=host, pid=os.getpid())
    (live / "steps.jsonl").touch()
    killed = copy_run(run_id="killed", started_ns=2, outcome="running", host="elsewhere")
    for path in killed.iterdir():
        os.utime(path, (0, 0))
    copy_run(run_id="ended", started_ns=3)
    assert [tail.manifest.run_id for tail in open_tails(Path("run"), None)] == ["live"]
    assert [tail.manifest.run_id for tail in open_tails(Path("run"), "ended")] == ["ended"]
    shutil.rmtree(live)
    assert [tail.manifest.run_id for tail in open_tails(Path("run"), None)] == ["ended"]


@pytest.mark.parametrize("job", ["PBS_JOBID", "LSB_JOBID", "SLURM_JOB_ID"])
def test_two_launches_in_one_allocation_are_two_runs(cli, job):
    env = {job: "77", "MASTER_ADDR": "node0", "MASTER_PORT": "29500"}
    for launch in range(2):
        for rank in range(2):
            run_id, rendezvous = find_run_id(Identity(rank, 2), env)
            facts = {"rank": rank, "world_size": 2, "started_ns": (10 * launch + rank) * 10**9}
            folder = copy_run(f"staging/{launch}{rank}", run_id=run_id, rendezvous=rendezvous, **facts)
            shutil.move(folder, Path("profile", run_id, f"rank{rank}-attempt0-node{rank}-{launch}"))
    found = cli("steps", "profile", "--json").json
    assert ([rank["rank"] for rank in found["ranks"]], len(found["other_runs"])) == ([0, 1], 1)


@pytest.mark.parametrize("closing", [">&-", "2>&-"])
def test_a_closed_stream_leaves_the_exit_code_alone(closing):
    command = ["bash", "-c", f'"$@" {closing}', "-", *FLAGPROF, "diff", steady().write(), "trace.json", "--check"]
    result = run(*command)
    assert (result.returncode, "Traceback" in result.stderr) == (0, False)


def test_running_out_of_memory_is_no_regression():
    program = """
import resource, sys
import flagprof.api, flagprof.cli, flagprof.output.diff, flagprof.traces.readers.kineto.reader
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (8 << 20), -1))
sys.exit(flagprof.cli.main(sys.argv[1:]))
"""
    path = steady().write()
    assert_refused(run(sys.executable, "-c", program, "diff", path, path, stdin=subprocess.DEVNULL), "Out of memory")


@pytest.mark.parametrize("limit_kb", [80_000, 120_000])
def test_too_little_memory_for_numpy_is_no_regression(limit_kb):
    command = ["bash", "-c", f'ulimit -v {limit_kb}; "$@"', "-", *FLAGPROF, "diff", steady().write(), "trace.json"]
    assert_refused(run(*command), "Out of memory")
