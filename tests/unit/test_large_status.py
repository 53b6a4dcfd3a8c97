"""`status` and `steps --follow` on jobs of more ranks than a page has room for."""

import json
import os
import time
from pathlib import Path

import pytest
from hung_job import Job, write
from large_live_jobs import RunningJob, write_dumps, write_ended_job, write_stalled_job

import flagprof
from flagprof.analysis.hang.status import find_status
from flagprof.live import signs
from support import FLAGPROF, assert_refused, finish, start


@pytest.fixture(autouse=True)
def _short_silence(monkeypatch):
    monkeypatch.setattr(signs, "_QUIET_S", 0.3)


def edit(rank, name, **fields):
    (file,) = Path("job").glob(f"*/rank{rank}-*/{name}")
    partial = file.with_name(".edited")
    partial.write_text(json.dumps(json.loads(file.read_text()) | fields))
    partial.replace(file)


@pytest.mark.parametrize("write_hang", [write_stalled_job, write_dumps])
def test_a_large_hang_gives_its_culprit_on_one_screen(cli, write_hang):
    culprit = write_hang(Path("job"), 640, entries=30)
    status = flagprof.status("job")
    assert (status["culprits"], status["suspects"]) == ([culprit], [])
    assert status["ranks"][culprit + 1]["wait"]["waiting_for"] == str(culprit)
    lines = cli("status", "job").stdout.splitlines()
    assert f"held by rank {culprit}." in lines[0]
    assert len(lines) < 30 and max(map(len, lines)) < 400


def test_ranks_that_are_alike_share_a_row_and_those_that_stand_out_come_first(cli):
    write_ended_job(Path("job"), 64)

    def rows():
        return [line.split() for line in cli("status", "job").stdout.splitlines() if " on " in line and "ended" in line]

    assert [(row[0], row[8]) for row in rows()] == [("64", "0-63")]
    edit(40, "pulse.json", peak_device_bytes=90 << 30)
    edit(50, "pulse.json", stalls=2)
    assert [row[8] for row in rows()] == ["40", "50", "0-39,41-49,51-63"]
    assert cli("status", "job", "--top", 0).stdout.count("exited") == 64


class SlowWorkers:
    """They read each rank just after its pulse, and take long to hand the results over."""

    def map(self, work, items, doing):
        for rank in range(4):
            edit(rank, "pulse.json", time_ns=time.time_ns())
        results = [work(item) for item in items]
        time.sleep(2 * signs._QUIET_S)
        return iter(results)


def test_a_slow_read_does_not_make_running_ranks_look_quiet_or_stalled():
    RunningJob(Path("job"), 4)
    for rank in range(4):
        edit(rank, "manifest.json", host=os.uname().nodename, pid=os.getpid())
        edit(rank, "pulse.json", timeout_ns=4 * 10**8)
    status = find_status(signs.look_at(Path("job"), None, None, SlowWorkers()))
    assert (status.state, status.can_tell) == ("running", True)
    assert {(rank.process, rank.age_ns) for rank in status.ranks} == {("alive", 5 * 10**7)}


def test_a_dask_cluster_gives_the_same_answers(cli):
    from distributed import LocalCluster

    options = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster:
        Path("elsewhere").mkdir()
        os.chdir("elsewhere")
        write_stalled_job(Path("job"), 32)
        write_dumps(Path("dumps"), 32)
        next(Path("job").glob("*/rank3-*/stall.json")).write_text("{")
        for path in ("job", "dumps"):
            tasks_before = cluster.scheduler.n_tasks
            remote = cli("status", path, "--json", "--scheduler", cluster.scheduler_address).json
            assert cluster.scheduler.n_tasks > tasks_before
            assert remote == cli("status", path, "--json").json
            assert remote["culprits"] == [20]
    assert_refused(cli("status", "job", "--scheduler", "no address://"), "Dask cluster")


def test_ranks_that_wait_for_each_other_are_shown_with_those_they_wait_for(cli):
    stalled = Job(1, 2, 1)
    stalled.calls[0] = [call for call in stalled.calls[0] if not call.name.startswith("send")]
    dumps = stalled.dumps(only_unfinished=True)
    shown = cli("status", write(dumps)).stdout
    assert "waiting for each other in a circle" in shown
    assert "Unfinished: all_reduce 1 of default_pg, waiting for 1." in shown
    assert "Unfinished: send of PIPELINE_MODEL_PARALLEL_GROUP, waiting for 0." in shown


@pytest.mark.parametrize(("age_s", "is_named"), [(0.01, True), (25, False)], ids=["first", "after the failure"])
def test_a_rank_that_was_killed_is_singled_out_only_if_it_stopped_first(age_s, is_named):
    RunningJob(Path("job"), 4)
    for rank in (0, 1, 3):
        edit(rank, "pulse.json", ending="failed", age_ns=10**9)
    edit(2, "pulse.json", age_ns=int(age_s * 1e9))
    remarks = flagprof.status("job")["remarks"]
    assert any(remark.startswith("Rank(s) 2 stopped writing before") for remark in remarks) == is_named


def test_following_many_ranks_gives_a_line_for_each_step_that_names_the_slowest(cli):
    write_ended_job(Path("job"), 40)
    for file in Path("job").glob("*/*/steps.jsonl"):
        record = {"record": "step", "step": 100, "start_ns": 0, "host_ns": 10**9 if "rank7-" in str(file) else 10**8}
        file.write_text(f"{file.read_text()}{json.dumps(record)}\n")
    lines = cli("steps", "job", "--follow").stdout.splitlines()
    assert len(lines) == len({line.partition(":")[0] for line in lines}) <= 101
    assert lines[-1] == "ranks 0-39 step 100: 100.00 ms on the host at the median, and 1000.00 on the slowest, rank 7"
    few = cli("steps", "job", "--follow", "--rank", "6-7").stdout.splitlines()
    assert few[-2:] == ["rank 6 step 100: 100.00 ms on the host", "rank 7 step 100: 1000.00 ms on the host"]


@pytest.mark.parametrize(("verb", "expected"), [("steps", "rank 1 step 99"), ("status", "ended at step 100")])
def test_following_waits_for_a_directory_that_is_not_there_yet(verb, expected):
    follower = start(*FLAGPROF, verb, "job", "--follow")
    assert "Waiting for a job" in follower.stderr.readline()
    write_ended_job(Path("written"), 2)
    Path("written").rename("job")
    result = finish(follower)
    assert (result.returncode, expected in result.stdout) == (0, True)


@pytest.mark.parametrize("verb", ["status", "trigger"])
def test_a_job_that_has_not_started_is_refused_with_the_way_to_wait(cli, verb):
    assert_refused(cli(verb, "job"), "`flagprof status --follow` waits for one")
