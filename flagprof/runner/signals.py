"""Pass the signals that a job gets on to torchrun and its ranks."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from flagprof.errors import FlagprofError

STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
NOTICES = (signal.SIGUSR1, signal.SIGUSR2)
"""What a scheduler sends before a time limit, so that the trainer can save a checkpoint."""


def handled_by_torchrun(names: str | None) -> list[int]:
    """`names` is its `signals_to_handle`. It passes each of these on to its ranks, and kills them 30 s later."""
    given = [name.strip() for name in (names or "").split(",") if name.strip()]
    for name in given:
        if name not in signal.Signals.__members__ or name in ("SIGKILL", "SIGSTOP"):
            raise FlagprofError(f"signals_to_handle has {name!r}. Write signals as in SIGTERM,SIGINT,SIGUSR1.")
    return sorted({*STOPPING, *(signal.Signals[name] for name in given)})


@contextlib.contextmanager
def forwarding(stopping: Iterable[int], to: Callable[[int], None]) -> Iterator[None]:
    """Call `to` for each of `stopping` and each notice."""
    before = {
        number: signal.signal(number, lambda number, _: to(number))
        for number in {*stopping, *NOTICES}
        if signal.getsignal(number) != signal.SIG_IGN  # As under nohup.
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def notify_ranks(torchrun: subprocess.Popen[bytes], number: int) -> None:
    """For a signal that torchrun does not handle. It would die of it, and leave its ranks behind."""
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            pid = int(stat.parent.name)
            _state, parent, _group, session = stat.read_bytes().rpartition(b")")[2].split()[:4]
            # Each rank leads a session. Only its leader is told: its data loaders would die of the signal.
            if int(parent) == torchrun.pid and int(session) == pid:
                os.kill(pid, number)
