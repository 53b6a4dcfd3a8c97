"""Where `trigger` leaves its request, and how far ahead it asks, on stand-ins for a job's ranks."""

import json
import time
from pathlib import Path

import pytest
from large_live_jobs import STEPS, RunningJob, trigger_running_job

from flagprof.live import sending
from flagprof.live.tail import open_tails
from flagprof.load.workers import Pool
from support import assert_refused


def requests():
    return {str(file.parent.relative_to("job")): json.loads(file.read_text()) for file in request_files()}


def request_files():
    return list(Path("job").rglob("*requests/*"))


def edit(file, **fields):
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


def folder_of(rank):
    return next(Path("job").glob(f"*/rank{rank}-*"))


@pytest.mark.parametrize(("earlier_release", "files"), [(False, 1), (True, 64)])
def test_every_rank_of_a_job_with_short_steps_sees_the_request_in_time(earlier_release, files):
    assert trigger_running_job(Path("job"), 64, 10**6, earlier_release).ranks_in_time == 64
    assert len(request_files()) == files


def test_what_the_ranks_wrote_before_the_request_is_not_read_for_replies():
    RunningJob(Path("job"), 2)
    tails = open_tails(Path("job"), None)

    def finish_step(step):
        with open(folder_of(1) / "steps.jsonl", "a") as records:
            print(json.dumps({"record": "step", "step": step, "start_ns": step * 10**8, "host_ns": 1}), file=records)

    finish_step(STEPS)
    sending.send_request(tails, steps=2, lead_s=0, workers=Pool())
    finish_step(STEPS + 1)
    assert [record.step for record in tails[1].read()] == [STEPS + 1]


def test_each_rank_is_asked_where_it_looks_and_all_for_the_same_steps(cli):
    RunningJob(Path("job"), 6)
    edit(folder_of(1) / "manifest.json", attempt=2)
    edit(folder_of(2) / "pulse.json", reads_shared_requests=False)
    (folder_of(3) / "pulse.json").unlink()
    answer = cli("trigger", "job", "--ranks", "0-4", "--timeout", 0, "--json").json
    found = requests()
    assert found.pop("run/.requests")["ranks"] == {"0": "0,4", "2": "1"}
    assert sorted(found) == [f"run/{folder_of(rank).name}/requests" for rank in (2, 3)]
    assert {(each["start"], each["end"]) for each in requests().values()} == {(answer["start"], answer["end"])}


def test_a_slow_disk_moves_the_window_back_by_the_time_that_writing_takes(cli, monkeypatch):
    RunningJob(Path("job"), 48, earlier_release=True)
    write_bytes = Path.write_bytes

    def write_slowly(path, data):
        time.sleep(0.3)
        return write_bytes(path, data)

    monkeypatch.setattr(Path, "write_bytes", write_slowly)
    start = cli("trigger", "job", "--lead", 0, "--timeout", 0, "--json").json["start"]
    least_writing_s = 0.3 * 48 / sending._WRITERS
    assert (start - STEPS) * 0.1 > least_writing_s + sending._RANKS_DELAY_S


def test_the_window_is_ahead_of_the_rank_that_is_furthest(cli):
    RunningJob(Path("job"), 40)
    lines = [{"record": "step", "step": step, "start_ns": step * 10**8, "host_ns": 1} for step in range(5000, 5200)]
    (folder_of(17) / "steps.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    assert cli("trigger", "job", "--timeout", 0, "--json").json["start"] > 5200 + 3 / 0.1


def test_no_rank_is_asked_if_one_cannot_be(cli):
    RunningJob(Path("job"), 4, earlier_release=True)
    (folder_of(3) / "requests").touch()
    assert_refused(cli("trigger", "job"), "rank3", "cannot be written")
    assert request_files() == []
