"""The trainer's parent under an external profiler. It runs as a script, with the standard library alone.

A profiler may hide the trainer's exit status, and may lose its report to a signal that was meant for the trainer. So
the supervisor talks to this process instead, over a socket: it sends the command, the rank's own standard streams and
each signal as one byte, and gets the exit status back.
"""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

_POLL_S = 0.05


def main(address: str) -> None:
    supervisor = socket.socket(socket.AF_UNIX)
    supervisor.connect(address)
    _, streams, _, _ = socket.recv_fds(supervisor, bufsize=1, maxfds=3)
    order = json.loads(Path(address).with_name("order.json").read_text())
    leaving = Path(order["leaving"])
    os.umask(order["umask"])
    try:
        stdin, stdout, stderr = streams
        trainer = subprocess.Popen(order["command"], stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True)
    finally:
        for stream in streams:
            os.close(stream)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Only the supervisor may signal the trainer.

    def send(number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            if number in (signal.SIGUSR1, signal.SIGUSR2):  # A notice to the trainer would kill its data loaders.
                os.kill(trainer.pid, number)
            else:
                os.killpg(trainer.pid, number)

    watched = [supervisor]
    deadline = None
    while trainer.poll() is None:
        readable, _, _ = select.select(watched, [], [], _POLL_S)
        if deadline is None and leaving.exists():  # From now on, the trainer's process is writing the report.
            deadline = time.monotonic() + order["finish_timeout_s"]
        if deadline and time.monotonic() > deadline:
            send(signal.SIGKILL)
        if readable:
            try:
                numbers = supervisor.recv(64)
            except OSError:
                numbers = b""
            if not numbers:  # The supervisor was killed, and so the rank must be.
                watched = []
                numbers = bytes([signal.SIGKILL])
            if deadline is None:
                for number in numbers:
                    send(number)
    status = trainer.returncode
    with contextlib.suppress(OSError, ValueError):
        status = -int(leaving.read_text())  # It took a signal, and exited in good order only to write the report.
    if status:
        send(signal.SIGKILL)  # Its data loaders would keep the profiler waiting.
    with contextlib.suppress(OSError):
        supervisor.sendall(b"%d\n" % status)


if __name__ == "__main__":
    main(sys.argv[1])
