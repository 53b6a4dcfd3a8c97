"""`status` on the run directory of a real gloo job of four ranks that was killed while rank 2 hung in its loader."""

import json
import shutil
import threading
import time
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import flagprof
from flagprof.live import signs
from support import DATA, assert_refused

MINUTE_NS = 60 * 10**9


@pytest.fixture(autouse=True)
def folders(monkeypatch):
    monkeypatch.setattr(signs, "_QUIET_S", 0.3)
    shutil.copytree(DATA / "stalled", "run")
    return sorted(Path("run").glob("*/rank*"))


def edit(file, **fields):
    partial = file.with_name(".edited")
    partial.write_text(json.dumps(json.loads(file.read_text()) | fields))
    partial.replace(file)


def make_healthy(folder, skew_ns=0):
    edit(folder / "pulse.json", age_ns=10**8, has_snapshot=False, stalls=0, time_ns=time.time_ns() + skew_ns)


def answer():
    status = flagprof.status("run")
    return status["state"], status["culprits"], status["suspects"]


def test_the_stored_stall_gives_its_culprit_and_its_line(cli):
    result = cli("status", "run", "--json", "--check")
    assert (result.returncode, result.json["state"], result.json["culprits"]) == (1, "stalled", [2])
    assert result.json == flagprof.status("run")
    assert result.json["ranks"][2]["stack"][0].endswith(" pause")
    assert "In the data loader." in cli("status", "run").stdout


@pytest.mark.parametrize("skews", [(-10, -10, -10, -10), (10, -10, 0, 5)])
def test_hosts_whose_clocks_are_minutes_off_are_running_while_they_write(cli, folders, monkeypatch, skews):
    monkeypatch.setattr(signs, "_QUIET_S", 60)
    done = threading.Event()

    def beat():
        for folder, minutes in zip(folders, skews, strict=True):
            make_healthy(folder, minutes * MINUTE_NS)

    def keep_beating():
        while not done.wait(0.05):
            beat()

    beat()
    thread = threading.Thread(target=keep_beating)
    thread.start()
    try:
        result = cli("status", "run", "--json", "--check")
    finally:
        done.set()
        thread.join()
    assert (result.returncode, result.json["state"]) == (0, "running")
    assert {rank["age_ns"] for rank in result.json["ranks"]} == {10**8}


@pytest.mark.parametrize(("minutes", "state", "status"), [(-10, "unknown", 3), (10, "unknown", 3), (-600, "ended", 0)])
def test_a_job_on_other_hosts_that_writes_nothing_is_not_called_stalled(cli, folders, minutes, state, status):
    for folder in folders:
        make_healthy(folder, minutes * MINUTE_NS)
    result = cli("status", "run", "--json", "--check")
    assert (result.returncode, result.json["state"], result.json["culprits"]) == (status, state, [])


def test_a_rank_that_fell_silent_before_the_others_stalled_is_the_culprit(folders):
    make_healthy(folders[2], 5 * MINUTE_NS)
    assert flagprof.status("run")["heads"] == [{"rank": 2, "reason": "silent"}]
    assert answer() == ("stalled", [2], [])


def test_a_rank_that_wrote_nothing_is_evidence(folders):
    shutil.rmtree(folders[2])
    assert answer() == ("stalled", [2], [])
    assert flagprof.status("run")["missing_ranks"] == [2]
    shutil.rmtree(folders[3])
    assert answer() == ("stalled", [], [2, 3])


@pytest.mark.parametrize("name", ["pulse.json", "stall.json", "stall.gloo.json", "manifest.json"])
@pytest.mark.parametrize("content", [b"", b'{"step": ', b"[]", b"\xff\xfe\x00", b"[" * 100_000])
def test_a_waiting_ranks_damaged_file_is_named_and_does_not_make_it_a_culprit(cli, folders, name, content):
    (folders[3] / name).write_bytes(content)
    assert answer()[:2] == ("stalled", [2])
    assert name in cli("status", "run").stdout


def test_a_run_of_the_first_release_cannot_tell(cli):
    result = cli("status", DATA / "format1" / "watched_and_killed", "--json", "--check")
    assert (result.returncode, result.json["culprits"]) == (3, [])
    assert [(rank["step"], rank["age_ns"]) for rank in result.json["ranks"]] == [(step, None) for step in (7, 7, 6, 7)]
    assert cli("status", DATA / "format1" / "run", "--check").returncode == 0


def test_the_share_of_steps_is_that_of_the_rank_which_writes_the_checkpoints(folders):
    edit(folders[0] / "pulse.json", training_ns=100, outside_ns={"other": 0})
    edit(folders[1] / "pulse.json", training_ns=39, outside_ns={"other": 61})
    edit(folders[2] / "pulse.json", training_ns=40, outside_ns={"checkpoint": 60})
    edit(folders[3] / "pulse.json", training_ns=100, outside_ns={"other": 0})
    status = flagprof.status("run")
    assert (status["step_share"], status["outside_shares"]) == (0.4, {"checkpoint": 0.6})


def test_a_stall_before_a_restart_is_mentioned_and_can_be_asked_for(cli, folders):
    for folder in folders:
        later = Path(shutil.copytree(folder, str(folder).replace("attempt0", "attempt1")))
        edit(later / "manifest.json", attempt=1)
        make_healthy(later)
        edit(later / "pulse.json", ending="finished")
    assert answer() == ("ended", [], [])
    assert "Attempt 0 ended in a stall. See it with --attempt 0." in cli("status", "run").stdout
    assert "Stalled:" not in cli("steps", "run").stdout
    assert flagprof.status("run", attempt=0)["culprits"] == [2]
    assert_refused(cli("status", "run", "--attempt", 2), "no attempt 2", "0-1")


def test_prometheus_gets_the_same_figures_and_a_hosts_name_stays_text(cli, folders):
    host = 'node"} 1\nflagprof_step 9 \\'
    edit(folders[2] / "manifest.json", host=host)
    status = flagprof.status("run")
    text = cli("status", "run", "--prometheus").stdout
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def values(name, label):
        return {sample.labels[label]: sample.value for sample in samples if sample.name == f"flagprof_{name}"}

    assert values("state", "state") == {"running": 0, "stalled": 1, "ended": 0, "unknown": 0}
    assert values("step", "run") == {status["run_id"]: status["step"]}
    assert values("rank_culprit", "host") == {"node0": 0, host: 1}
    assert values("rank_age_seconds", "rank") == {str(rank["rank"]): rank["age_ns"] / 1e9 for rank in status["ranks"]}
    assert values("time_ratio", "part")["steps"] == status["step_share"]
    assert values("rank_peak_device_bytes", "rank") == {}
    assert_refused(cli("status", "run", "--prometheus", "--json"), "Leave out")
