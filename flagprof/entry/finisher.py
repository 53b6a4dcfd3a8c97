"""The external profiler's parent. It alone may outlive the rank, for a bounded time, to see the report finished."""

from __future__ import annotations

import contextlib
import json
import os
import select
import shutil
import signal
import socket
import subprocess
from pathlib import Path

from flagprof.errors import say
from flagprof.model.manifest import CaptureState, Outcome
from flagprof.sidecar import count
from flagprof.store.folder import RankFolder

PROFILER_ENDED = b"\0"
"""The finisher sends this among its log lines once the profiler has ended."""
LOG = "profiler.log"
_SUPERVISOR = 2
"""The finisher's standard error is its socket to the supervisor."""
_NEVER_STARTED = b"null"
"""The status of a trainer that never started."""
_UNSTARTED_WAIT_S = 5
_POLL_S = 0.2
_TAIL_BYTES = 1000
_HIGHEST_DESCRIPTOR = 1024


def start(
    command: list[str], env: dict[str, str], folder: RankFolder, control: Path, timeout_s: float
) -> tuple[socket.socket, int]:
    """Fork the finisher. Its log comes over the socket, and the trainer's status goes back the same way."""
    ours, theirs = socket.socketpair()
    if pid := os.fork():
        theirs.close()
        return ours, pid
    try:
        os.setsid()
        # Holding the job's own streams would make whoever reads them wait for us.
        nothing = os.open(os.devnull, os.O_RDWR)
        for number, source in enumerate((nothing, nothing, theirs.fileno())):
            os.dup2(source, number)
        os.closerange(3, _HIGHEST_DESCRIPTOR)
        try:
            _finish(command, env, folder, timeout_s)
        finally:
            shutil.rmtree(control, ignore_errors=True)
    except Exception as error:
        say(f"WARNING: the profiler's report could not be finished: {error}")
    finally:
        os._exit(0)


def log_tail(folder: RankFolder) -> str:
    try:
        with open(folder.path / LOG, "rb") as log:
            size = log.seek(0, os.SEEK_END)
            log.seek(max(0, size - _TAIL_BYTES))
            return log.read().decode(errors="replace").strip()
    except OSError:
        return ""


def _finish(command: list[str], env: dict[str, str], folder: RankFolder, timeout_s: float) -> None:
    with open(folder.path / LOG, "ab") as log:
        profiler = subprocess.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True)
    with contextlib.suppress(OSError):
        (folder.path / "finisher.json").write_text(json.dumps({"pid": os.getpid(), "time_limit_s": timeout_s}) + "\n")
    trainer_status = _await_trainer(profiler)
    never_started = trainer_status == _NEVER_STARTED
    problem = None
    try:
        profiler.wait(_UNSTARTED_WAIT_S if never_started else timeout_s + 1)
    except subprocess.TimeoutExpired:
        os.killpg(profiler.pid, signal.SIGKILL)
        profiler.wait()
        problem = (
            f"The profiler had not finished {timeout_s:g} s after the trainer ended, and was killed. "
            "Raise profile_finish_timeout, or capture fewer steps."
        )
    manifest = folder.read_manifest()
    assert manifest.tool
    manifest.tool.exit_status = profiler.returncode
    manifest.tool.trainer_status = json.loads(trainer_status) if trainer_status else None
    if never_started:
        manifest.outcome = Outcome.FAILED
        problem = f"The profiler did not start the trainer. See {LOG}."
    elif profiler.returncode and not problem:
        problem = f"The profiler ended with status {profiler.returncode}. See {LOG}."
    if problem:
        manifest.problems.append(problem)
        say(f"WARNING: rank {manifest.rank}: {problem}")
    traces = [capture for capture in manifest.captures if capture.state is not CaptureState.COUNTERS]
    for capture in traces:
        capture.state = CaptureState.SAVED  # As far as the profiler goes: what its files hold is for the reader to say.
    folder.write_manifest(manifest)
    for capture in traces:
        count.main(str(folder.path), capture.name)


def _await_trainer(profiler: subprocess.Popen[bytes]) -> bytes:
    """The trainer's status as JSON, or nothing where the supervisor was killed."""
    told = False
    while not _supervisor_has_spoken():
        if not told and profiler.poll() is not None:
            told = True
            os.write(_SUPERVISOR, PROFILER_ENDED)
    try:
        return os.read(_SUPERVISOR, 64)
    except OSError:
        return b""


def _supervisor_has_spoken() -> bool:
    readable, _, _ = select.select([_SUPERVISOR], [], [], _POLL_S)
    return bool(readable)
