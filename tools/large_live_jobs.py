"""Run directories of large watched jobs, for timing `status` and `trigger`.

    python tools/large_live_jobs.py stalled|dumps|ended|trigger DIRECTORY [--ranks N] [--entries N]

stalled: a job in which one rank is stuck in its forward pass, with every rank's stacks and Flight Recorder dump.
dumps:   the same hang as a folder of pickled dumps, as torch writes them.
ended:   a job that has finished in order.
trigger: keep a job's files moving, run `flagprof trigger` on it, and say how many ranks saw the request in time.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import functools
import json
import math
import pickle
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from large_hang import Hang

from flagprof.capture.disk import POLL_S
from flagprof.config.plan import Plan
from flagprof.config.selection import NO_WINDOW, Ranks, compact
from flagprof.model.manifest import Manifest, Outcome
from flagprof.model.pulse import Ending, Frame, Pulse, Snapshot, Thread
from flagprof.model.records import StepRecord
from flagprof.store.folder import RankFolder
from flagprof.store.names import RECORDS
from flagprof.store.records import encode_lines
from flagprof.store.requests import OWN_REQUESTS, SHARED_REQUESTS, Inbox

STEPS = 100
STEP_NS = 10**8
ENTRIES = 100
"""Of each dump. A full ring has 2,000, which is 16 GB for 16,384 ranks."""
_RANKS_OF_A_FILE = 1024
_compact = functools.cache(compact)


def write_stalled_job(directory: Path, ranks: int, entries: int = ENTRIES) -> int:
    """Returns the culprit."""
    hang = Hang(ranks)
    pulse = _pulse(age_ns=90 * 10**9, stalls=1, has_snapshot=True)
    for rank, folder in enumerate(_write_folders(directory, ranks, pulse)):
        names = hang.names(rank)
        snapshot = Snapshot(
            last_step=STEPS - 1,
            threads=_threads("attention" if rank == hang.culprit else "reduce_losses"),
            is_communicating=False,
            groups={names[kind]: _compact(members) for kind, members in hang.groups(rank).items()},
            dumps=["stall.nccl.json"],
        )
        dump = json.dumps(hang.dump(rank, entries), separators=(",", ":"))
        folder.write_snapshot(snapshot, {"stall.nccl.json": dump.encode()})
    return hang.culprit


def write_dumps(directory: Path, ranks: int, entries: int = ENTRIES) -> int:
    """Returns the culprit."""
    hang = Hang(ranks)
    directory.mkdir(parents=True)
    for rank in range(ranks):
        (directory / f"nccl_trace_rank_{rank}").write_bytes(pickle.dumps(hang.dump(rank, entries), protocol=2))
    return hang.culprit


def write_ended_job(directory: Path, ranks: int) -> None:
    _write_folders(directory, ranks, _pulse(ending=Ending.FINISHED), Outcome.WATCHED)


def _write_folders(directory: Path, ranks: int, pulse: Pulse, outcome: Outcome = Outcome.RUNNING) -> list[RankFolder]:
    plan = Plan(NO_WINDOW, Ranks(), "torch", str(directory.absolute()), watch=True)
    records = _records(range(STEPS), STEP_NS)
    folders = []
    for rank in range(ranks):
        host, pid = f"node{rank // 8}", 1000 + rank % 8
        folder = RankFolder(directory / "run" / f"rank{rank}-attempt0-{host}-{pid}")
        folder.path.mkdir(parents=True)
        manifest = Manifest("run", rank, 0, ranks, 8, host, pid, time.time_ns(), plan, ["train.py"], versions={})
        manifest.outcome = outcome
        folder.write_manifest(manifest)
        folder.write_pulse(pulse)
        (folder.path / RECORDS).write_bytes(records)
        folders.append(folder)
    return folders


def _records(steps: range, step_ns: int) -> bytes:
    parts = {"forward": step_ns // 4, "backward": step_ns // 2}
    return encode_lines(StepRecord(step, step * step_ns, step * step_ns, step_ns, inside_ns=parts) for step in steps)


def _pulse(**changes: Any) -> Pulse:
    healthy = Pulse(
        time_ns=time.time_ns(),
        step=STEPS,
        last_step=STEPS - 1,
        age_ns=STEP_NS // 2,
        timeout_ns=30 * 10**9,
        activity=None,
        step_ns=STEP_NS,
        steps_per_s=1e9 / STEP_NS,
        training_ns=STEPS * STEP_NS,
        outside_ns={"other": STEP_NS},
        stalls=0,
        has_snapshot=False,
        snapshot_is_stale=False,
        gil_offset=0,
        uses_gpu=True,
        peak_host_bytes=9 << 30,
        peak_device_bytes=70 << 30,
        ending=None,
    )
    return dataclasses.replace(healthy, **changes)


@functools.cache
def _threads(innermost: str) -> list[Thread]:
    calls = [Frame(f"/job/megatron/core/level_{depth}.py", 100 + depth, "forward") for depth in range(30)]
    idle = [Frame("/usr/lib/python3.11/threading.py", 320, name) for name in ("wait", "run", "_bootstrap")]
    training = Thread("MainThread", [Frame("/job/model.py", 31, innermost), *calls])
    return [training, *(Thread(f"Thread-{index}", idle) for index in range(4))]


class Reach(NamedTuple):
    ranks_in_time: int
    spare_s: float
    """Of the rank that saw the request last."""
    command_s: float


class RunningJob:
    """Ranks in lockstep, which this process stands in for.

    Real ranks each write and look for requests once a round, side by side. Doing that in turns would take many rounds.
    So many ranks' records are links to one file, and a rank has a request one round after it was published.
    """

    def __init__(self, directory: Path, ranks: int, step_ns: int = STEP_NS, earlier_release: bool = False) -> None:
        """Ranks of an `earlier_release` look only in their own folders."""
        self._step_ns = step_ns
        self._folders = _write_folders(directory, ranks, _pulse(reads_shared_requests=not earlier_release))
        shared = directory / "run" / SHARED_REQUESTS
        self._inboxes = [
            Inbox(folder.path / OWN_REQUESTS if earlier_release else shared, rank, attempt=0)
            for rank, folder in enumerate(self._folders)
        ]
        self._began_s = time.time()
        self._written_steps = STEPS

    def run_beside(self, command: list[str]) -> Reach:
        """Keep the job moving while a command sends it a request."""
        files = self._share_records()
        for _ in range(2):  # So that the recent records have the job's pace.
            time.sleep(POLL_S)
            self._write_records(files)
        started_s = time.monotonic()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.returncode is None:
            self._write_records(files)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(POLL_S)
        command_s = time.monotonic() - started_s
        spare_s = [self._spare_s(inbox) for inbox in self._inboxes]
        return Reach(sum(each > 0 for each in spare_s), min(spare_s), command_s)

    def _share_records(self) -> list[Path]:
        """Returns the files that are left."""
        paths = [folder.path / RECORDS for folder in self._folders]
        for rank, path in enumerate(paths):
            if rank % _RANKS_OF_A_FILE:
                path.unlink()
                path.hardlink_to(paths[rank - rank % _RANKS_OF_A_FILE])
        return paths[::_RANKS_OF_A_FILE]

    def _write_records(self, files: list[Path]) -> None:
        finished = STEPS + int((time.time() - self._began_s) * 1e9 / self._step_ns)
        lines = _records(range(self._written_steps, finished), self._step_ns)
        self._written_steps = finished
        for path in files:
            with open(path, "ab", buffering=0) as file:
                file.write(lines)

    def _spare_s(self, inbox: Inbox) -> float:
        """How long before its window the rank had the request, which it reads with flagprof's own code."""
        request = next(inbox.new_requests(), None) if inbox.path.exists() else None
        if request is None:
            return -math.inf
        window_begins_s = self._began_s + (request.start - STEPS) * self._step_ns / 1e9
        return window_begins_s - (inbox.path.stat().st_mtime + POLL_S)


def trigger_running_job(directory: Path, ranks: int, step_ns: int = STEP_NS, earlier_release: bool = False) -> Reach:
    """With the default lead. No rank captures anything, so the command is told not to wait for that."""
    job = RunningJob(directory, ranks, step_ns, earlier_release)
    return job.run_beside([sys.executable, "-m", "flagprof", "trigger", str(directory), "--timeout", "0"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["stalled", "dumps", "ended", "trigger"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--ranks", type=int, default=16_384)
    parser.add_argument("--entries", type=int, default=ENTRIES)
    options = parser.parse_args()
    if options.job == "trigger":
        reach = trigger_running_job(options.directory, options.ranks)
        print(f"{reach.ranks_in_time} of {options.ranks} ranks saw it in time, with {reach.spare_s:.1f} s to spare.")
    elif options.job == "ended":
        write_ended_job(options.directory, options.ranks)
    else:
        write = write_stalled_job if options.job == "stalled" else write_dumps
        print(f"The culprit is rank {write(options.directory, options.ranks, options.entries)}.")


if __name__ == "__main__":
    main()
