"""Run a rank under an external profiler, so that torchrun sees the trainer and nothing else.

    torchrun -> supervisor -> finisher -> profiler -> shim -> trainer      (hipprof, nsys)
    torchrun -> supervisor -> finisher -> shim -> profiler, then trainer   (those that exec)

Each of them has a session of its own. torchrun's signals reach the supervisor alone, which has the shim deliver them.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import resource
import select
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path
from typing import NoReturn

from flagprof.attach import finisher
from flagprof.capture.backends.external import Launch, Setting
from flagprof.errors import FlagprofError, say
from flagprof.masking import mask_command
from flagprof.model.manifest import Manifest, ToolRun
from flagprof.store.folder import RankFolder

_FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_ENDING = _FORWARDED[:4]
_LAUNCH_TIMEOUT_S = 300
_FAILING_WAIT_S = 25  # torchrun kills 30 s after its SIGTERM, and peers hang until it hears of a failure.
_MAX_SOCKET_FOLDER = 70


def supervise(
    setting: Setting, launch: Launch, execs: bool, manifest: Manifest, trainer: list[str], env: dict[str, str]
) -> NoReturn:
    """`execs` means that the profiler becomes the trainer, where others start it as a child."""
    folder = RankFolder(setting.folder)
    try:
        launch.output.mkdir(parents=True, exist_ok=True)
        short = len(os.fsencode(tempfile.gettempdir())) < _MAX_SOCKET_FOLDER
        control = Path(tempfile.mkdtemp(prefix="flagprof-", dir=None if short else "/tmp"))
        os.umask(umask := os.umask(0o077))  # nsys clears it for its children.
        order = {"command": launch.command * execs + trainer, "leaving": str(control / "leaving"), "umask": umask}
        (control / "order.json").write_text(json.dumps(order | {"finish_timeout_s": setting.tool.finish_timeout_s}))
        output = launch.output.relative_to(folder.path) if launch.output.is_relative_to(folder.path) else launch.output
        manifest.tool = ToolRun(
            binary=setting.binary,
            output=str(output),
            command=mask_command(launch.command),
            leaving_file=str(control / "leaving"),
            notes=launch.facts,
        )
        folder.write_manifest(manifest)
    except OSError as error:
        raise FlagprofError(f"{error.filename} cannot be written: {error.strerror}. Choose another folder.") from None
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(control / "socket"))
    listener.listen(1)
    shim = [sys.executable, "-I", "-S", str(Path(__file__).with_name("shim.py")), str(control / "socket")]
    supervisor = _Supervisor(listener)
    supervisor.finisher, finisher_pid = finisher.start(
        launch.command * (not execs) + shim, env | launch.env, folder, control, setting.tool.finish_timeout_s
    )
    supervisor.catch_signals()
    status = supervisor.run_trainer()
    if not supervisor.await_report(status, setting.tool.finish_timeout_s):
        say(f"rank {manifest.rank}: process {finisher_pid} goes on finishing the report in {launch.output}")
    if status is None and not supervisor.signals:
        raise FlagprofError(
            f"{setting.binary} did not start the trainer, or lost it. Check its arguments. The end of its output:\n"
            + finisher.log_tail(folder)
        )
    _leave(-supervisor.signals[0] if status is None else status)


class _Supervisor:
    finisher: socket.socket

    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener
        self.signals: list[int] = []
        self._forwarded = 0
        self._ending_since = math.inf
        self._profiler_ended = self._finisher_ended = False

    def catch_signals(self) -> None:
        for number in _FORWARDED:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._on_signal)

    def run_trainer(self) -> int | None:
        """The trainer's exit status, negative for a signal. None where it never started."""
        deadline = time.monotonic() + _LAUNCH_TIMEOUT_S
        with self._listener:
            while not self._wait(self._listener):
                if self._profiler_ended or time.monotonic() > min(deadline, self._ending_since + 2):
                    return None
            shim, _ = self._listener.accept()
        with shim, contextlib.suppress(OSError, ValueError):
            socket.send_fds(shim, [b"."], [0, 1, 2])
            while not self._wait(shim):
                pending = self.signals[self._forwarded :]
                self._forwarded += len(pending)
                with contextlib.suppress(OSError):
                    shim.sendall(bytes(pending))
            return int(shim.makefile().readline())
        return None

    def await_report(self, status: int | None, timeout_s: float) -> bool:
        """Tell the finisher that the trainer has ended, and wait for it as long as the job allows."""
        with contextlib.suppress(OSError):
            self.finisher.sendall(json.dumps(status).encode())
            self.finisher.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + (2 * timeout_s + 60 if status == 0 else _FAILING_WAIT_S)
        while not self._finisher_ended and time.monotonic() < min(deadline, self._ending_since + _FAILING_WAIT_S):
            self._wait()
        return self._finisher_ended

    def _wait(self, *watched: socket.socket) -> bool:
        """Whether `watched` has something to read. Meanwhile, pass on what the finisher says."""
        readable, _, _ = select.select([*watched, *[self.finisher] * (not self._finisher_ended)], [], [], 0.05)
        if self.finisher in readable:
            readable.remove(self.finisher)
            said = b""
            with contextlib.suppress(OSError):
                said = self.finisher.recv(1 << 16)
                os.write(2, said.replace(finisher.PROFILER_ENDED, b""))
            self._finisher_ended = not said
            self._profiler_ended |= finisher.PROFILER_ENDED in said or not said
        return bool(readable)

    def _on_signal(self, number: int, frame: object) -> None:
        self.signals.append(number)
        if number in _ENDING:
            self._ending_since = min(self._ending_since, time.monotonic())


def _leave(status: int) -> NoReturn:
    """End as the trainer did."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # The trainer's core is the one to keep.
        with contextlib.suppress(OSError, ValueError):
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)
