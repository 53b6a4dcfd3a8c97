"""Run a job on its nodes. No node trains until all are ready, and when one fails, all stop."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from flagprof.errors import FlagprofError, say
from flagprof.runner import messages, signals, transports
from flagprof.runner.collection import Collection
from flagprof.runner.job import Job
from flagprof.runner.node import run_here
from flagprof.version import __version__

_READY_TIMEOUT_S = 600
_STOP_TIMEOUT_S = 120  # torchrun itself kills after 30 s.
_SILENCE_S = 120


def launch(job: Job, output: int) -> int:
    """Return torchrun's exit status, of the first node that failed. The trainers write to the descriptor `output`."""
    if job.obstacles:
        raise FlagprofError("\n".join(job.obstacles))
    if job.transport == "local" and not job.before_start:
        job.nodes[0].check()
        _announce(job)
        return run_here(job.nodes[0], output)
    launcher = _Launcher(job, output)
    try:
        with signals.forwarding(job.nodes[0].stopping_signals, launcher.on_signal):
            return launcher.run()
    finally:
        launcher.close()


def _announce(job: Job) -> None:
    if plan := job.plan:
        say(f"Run {job.run_id or 'starts'}: capturing {plan.window} on rank(s) {plan.ranks} with {plan.profiler}.")


class _Launcher:
    def __init__(self, job: Job, output: int) -> None:
        self._job, self._output = job, output
        self._all = set(range(len(job.nodes)))
        self._inbox: SimpleQueue[tuple[int | None, str, bytes]] = SimpleQueue()
        self._channels: list[tuple[subprocess.Popen[bytes], list[int]]] = []
        self._collection = Collection(Path(job.log_folder).parent)
        self._ready: set[int] = set()
        self._ended: dict[int, list[str]] = {}
        self._sent: set[int] = set()
        self._lost: dict[int, str] = {}
        self._training = False
        self._status = 0
        self._stopped_at = math.inf
        self._heard_at = time.monotonic()

    def run(self) -> int:
        for command, indexes in transports.commands(self._job):
            self._open(command, indexes)
        deadline = time.monotonic() + _READY_TIMEOUT_S
        self._await(self._ready, lambda: min(deadline, self._stopped_at))
        if self._stopped_at < math.inf:
            return self._status
        if self._lost or self._ready != self._all:
            silent = dict.fromkeys(self._all - self._ready, f"It did not answer in {_READY_TIMEOUT_S} s.")
            raise FlagprofError("No node was started.\n" + self._by_cause(silent | self._lost))
        _announce(self._job)
        self._training = True
        self._order({"go": True})
        self._await(self._ended, lambda: self._stopped_at + _STOP_TIMEOUT_S)
        for index, paths in self._ended.items():
            self._order({"node": index, "send": self._collection.missing(index, paths)}, index)
        self._sent |= self._all - set(self._ended)
        self._await(self._sent, lambda: self._heard_at + _SILENCE_S)
        return self._status

    def on_signal(self, number: int) -> None:
        if number in self._job.nodes[0].stopping_signals:
            self.stop(number)
        elif self._training:
            self._inbox.put((None, "signal", bytes([number])))

    def stop(self, number: int, status: int | None = None) -> None:
        self._status = self._status or status or 128 + number
        if self._stopped_at == math.inf:
            self._stopped_at = time.monotonic()
            self._inbox.put((None, "signal", bytes([number])))  # This may be a signal handler, which must not write.

    def close(self) -> None:
        self._order({"bye": True})
        self._collection.close()
        deadline = time.monotonic() + 10
        for process, _ in self._channels:
            with contextlib.suppress(OSError):
                assert process.stdin
                process.stdin.close()
        for process, _ in self._channels:
            try:
                process.wait(max(0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGTERM)

    def _open(self, command: list[str], indexes: list[int]) -> None:
        try:
            # In its own session, so that Ctrl-C does not cut the line over which the node is to be stopped.
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
            )
        except OSError as error:
            raise FlagprofError(f"{command[0]} cannot be run: {error.strerror}. Put it on the PATH.") from None
        self._channels.append((process, indexes))
        nodes = {index: dataclasses.asdict(self._job.nodes[index]) for index in indexes}
        brief = {"version": __version__, "log_folder": self._job.log_folder, "nodes": nodes}
        before_start = transports.before_start(self._job)
        threading.Thread(target=self._read, args=(process, indexes), daemon=True).start()
        # On a thread, since a silent host takes none of it.
        threading.Thread(target=_write, args=(process, brief, before_start), daemon=True).start()

    def _read(self, process: subprocess.Popen[bytes], indexes: list[int]) -> None:
        decoder, last = messages.Decoder(), b""
        for line in process.stdout or ():
            if message := decoder.feed(line):
                last = message[2] if message[0] is None else last
                self._inbox.put(message)
        cause = b"The connection ended with status %d: %b" % (process.wait(), last.strip() or b"no message")
        for index in indexes:
            self._inbox.put((index, "lost", cause))

    def _await(self, answered: Any, deadline: Callable[[], float]) -> None:
        self._heard_at = time.monotonic()
        while self._all - set(answered) - set(self._lost) and time.monotonic() < deadline():
            with contextlib.suppress(Empty):
                self._take(*self._inbox.get(timeout=0.2))
                self._heard_at = time.monotonic()

    def _take(self, index: int | None, kind: str, payload: bytes) -> None:
        if kind == "signal":
            self._order({"signal": payload[0]})
        elif kind == "log" or index is None:
            prefix = b"" if index is None or len(self._all) == 1 else f"[{self._job.nodes[index].host}] ".encode()
            with contextlib.suppress(OSError):
                os.write(self._output if index is not None else 2, prefix + payload)
        elif kind == "ready":
            self._ready.add(index)
        elif kind in ("refused", "lost"):
            self._lost.setdefault(index, payload.decode(errors="replace"))
            if self._training and index not in self._ended:
                self._fail(index, f"was lost. {self._lost[index]}", 255)
        elif kind == "ended":
            result = json.loads(payload)
            self._ended[index] = result["paths"]
            if result["status"]:
                self._fail(index, f"failed with status {result['status']}.", result["status"])
        else:
            self._collection.take(index, kind, payload)
            self._sent |= {index} if kind == "sent" else set()

    def _fail(self, index: int, what: str, status: int) -> None:
        if not self._status and len(self._all) > 1:
            say(f"{self._job.nodes[index].host} {what} Stopping the other nodes. Logs: {self._job.log_folder}")
        self.stop(signal.SIGTERM, status)

    def _order(self, order: dict[str, Any], index: int | None = None) -> None:
        for process, indexes in self._channels:
            if index in indexes if index is not None else self._ready.intersection(indexes):
                _write(process, order)

    def _by_cause(self, causes: dict[int, str]) -> str:
        hosts: dict[str, list[str]] = {}
        for index, cause in sorted(causes.items()):
            hosts.setdefault(cause, []).append(self._job.nodes[index].host)
        return "\n".join(f"  {', '.join(names)}: {cause}" for cause, names in hosts.items())


def _write(process: subprocess.Popen[bytes], order: dict[str, Any], preface: bytes = b"") -> None:
    assert process.stdin
    with contextlib.suppress(OSError, ValueError):
        process.stdin.write(preface + json.dumps(order).encode() + b"\n")
        process.stdin.flush()
