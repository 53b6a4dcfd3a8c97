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

from flagprof.capture.backends.launcher import Launch, Setting
from flagprof.entry import finisher
from flagprof.errors import FlagprofError, say
from flagprof.masking import mask_command
from flagprof.model.manifest import Manifest, ToolRun
from flagprof.store.folder import RankFolder

_ENDING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_FORWARDED = (*_ENDING, signal.SIGUSR1, signal.SIGUSR2)
_LAUNCH_TIMEOUT_S = 300
_SIGNALLED_LAUNCH_TIMEOUT_S = 2
_FAILING_WAIT_S = 25  # torchrun kills 30 s after its SIGTERM, and peers hang until it hears of a failure.
_SPARE_S = 60
_POLL_S = 0.05
_MAX_SOCKET_FOLDER = 70
"""The path of a socket has a small limit, so a temporary folder with a longer name than this is not used."""
_STANDARD_STREAMS = [0, 1, 2]


def supervise(
    setting: Setting, launch: Launch, execs: bool, manifest: Manifest, trainer: list[str], env: dict[str, str]
) -> NoReturn:
    """`execs` means that the profiler becomes the trainer, where others start it as a child."""
    folder = RankFolder(setting.folder)
    timeout_s = setting.tool.finish_timeout_s
    shims_child = [*launch.command, *trainer] if execs else trainer
    try:
        launch.output.mkdir(parents=True, exist_ok=True)
        control = _make_control_folder(shims_child, timeout_s)
        manifest.tool = _tool_run(setting, launch, control)
        folder.write_manifest(manifest)
    except OSError as error:
        raise FlagprofError(f"{error.filename} cannot be written: {error.strerror}. Choose another folder.") from None
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(control / "socket"))
    listener.listen(1)
    shim = [sys.executable, "-I", "-S", str(Path(__file__).with_name("shim.py")), str(control / "socket")]
    finishers_child = shim if execs else [*launch.command, *shim]
    to_finisher, finisher_pid = finisher.start(finishers_child, env | launch.env, folder, control, timeout_s)

    supervisor = _Supervisor(listener, to_finisher)
    supervisor.catch_signals()
    status = supervisor.run_trainer()
    if not supervisor.await_report(status, timeout_s):
        say(f"rank {manifest.rank}: process {finisher_pid} goes on finishing the report in {launch.output}")
    if status is not None:
        _leave(status)
    if supervisor.signals:
        _leave(-supervisor.signals[0])
    raise FlagprofError(
        f"{setting.binary} did not start the trainer, or lost it. Check its arguments. The end of its output:\n"
        + finisher.log_tail(folder)
    )


def _make_control_folder(command: list[str], finish_timeout_s: float) -> Path:
    """A private folder for the shim's socket, with the order that the shim reads."""
    parent = tempfile.gettempdir()
    if len(os.fsencode(parent)) >= _MAX_SOCKET_FOLDER:
        parent = "/tmp"
    control = Path(tempfile.mkdtemp(prefix="flagprof-", dir=parent))
    order = {
        "command": command,
        "leaving": str(control / "leaving"),
        "umask": _umask(),  # nsys clears it for its children.
        "finish_timeout_s": finish_timeout_s,
    }
    (control / "order.json").write_text(json.dumps(order))
    return control


def _umask() -> int:
    """It can be read only by setting it."""
    umask = os.umask(0o077)
    os.umask(umask)
    return umask


def _tool_run(setting: Setting, launch: Launch, control: Path) -> ToolRun:
    output = launch.output
    if output.is_relative_to(setting.folder):
        output = output.relative_to(setting.folder)
    return ToolRun(
        binary=setting.binary,
        output=str(output),
        command=mask_command(launch.command),
        leaving_file=str(control / "leaving"),
        notes=launch.notes,
    )


class _Supervisor:
    def __init__(self, listener: socket.socket, to_finisher: socket.socket) -> None:
        self._listener = listener
        self._finisher = to_finisher
        self.signals: list[int] = []
        """Every signal that has arrived."""
        self._forwarded = 0
        """How many of them have been sent to the shim."""
        self._ending_since = math.inf
        """When the first signal came that ends a job."""
        self._profiler_ended = False
        self._finisher_ended = False

    def catch_signals(self) -> None:
        for number in _FORWARDED:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._on_signal)

    def run_trainer(self) -> int | None:
        """The trainer's exit status, negative for a signal. None where it never started."""
        deadline = time.monotonic() + _LAUNCH_TIMEOUT_S
        with self._listener:
            while not self._wait(self._listener):
                deadline = min(deadline, self._ending_since + _SIGNALLED_LAUNCH_TIMEOUT_S)
                if self._profiler_ended or time.monotonic() > deadline:
                    return None
            shim, _ = self._listener.accept()
        with shim, contextlib.suppress(OSError, ValueError):
            socket.send_fds(shim, [b"."], _STANDARD_STREAMS)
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
            self._finisher.sendall(json.dumps(status).encode())
            self._finisher.shutdown(socket.SHUT_WR)
        patience_s: float = _FAILING_WAIT_S
        if status == 0:
            patience_s = 2 * timeout_s + _SPARE_S  # The profiler gets one time-out, and the counting another.
        deadline = time.monotonic() + patience_s
        while not self._finisher_ended and time.monotonic() < min(deadline, self._ending_since + _FAILING_WAIT_S):
            self._wait()
        return self._finisher_ended

    def _wait(self, *watched: socket.socket) -> bool:
        """Whether `watched` has something to read. Meanwhile, pass on what the finisher says."""
        sockets = list(watched)
        if not self._finisher_ended:
            sockets.append(self._finisher)
        readable, _, _ = select.select(sockets, [], [], _POLL_S)
        if self._finisher in readable:
            readable.remove(self._finisher)
            self._hear_finisher()
        return bool(readable)

    def _hear_finisher(self) -> None:
        said = b""
        with contextlib.suppress(OSError):
            said = self._finisher.recv(1 << 16)
            os.write(2, said.replace(finisher.PROFILER_ENDED, b""))
        self._finisher_ended = not said
        if self._finisher_ended or finisher.PROFILER_ENDED in said:
            self._profiler_ended = True

    def _on_signal(self, number: int, frame: object) -> None:
        self.signals.append(number)
        if number in _ENDING:
            self._ending_since = min(self._ending_since, time.monotonic())


def _leave(status: int) -> NoReturn:
    """End as the trainer did. A negative status is a signal."""
    if status >= 0:
        sys.exit(status)
    number = -status
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # The trainer's core is the one to keep.
    with contextlib.suppress(OSError, ValueError):
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    sys.exit(128 + number)  # As a shell would report it, where the signal has not ended this process.
