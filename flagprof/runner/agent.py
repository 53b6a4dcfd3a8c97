"""What runs on each node of a job: it checks the node, runs torchrun there, and hands over the node's files."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from flagprof.config.identity import file_name
from flagprof.errors import FlagprofError
from flagprof.runner import messages, signals
from flagprof.runner.node import Node, exit_status
from flagprof.version import __version__

_CHUNK = 1 << 18


class Agent:
    def __init__(self, index: int) -> None:
        self._index = index
        self._orders: SimpleQueue[dict[str, Any]] = SimpleQueue()
        self._torchrun: subprocess.Popen[bytes] | None = None
        self._stopped_by: int | None = None
        self._stopping_signals: list[int] = []

    def serve(self) -> None:
        brief = json.loads(sys.stdin.buffer.readline())
        try:
            if brief["version"] != __version__:
                raise FlagprofError(f"It has flagprof {__version__}. Install {brief['version']} there too.")
            node = Node(**brief["nodes"][str(self._index)])
            node.check()
            log = _open_log(Path(brief["log_folder"], f"node{self._index}-{file_name(node.host)}.log"))
        except FlagprofError as error:
            self._tell("refused", str(error).encode())
            return
        self._tell("ready")
        if "go" not in json.loads(sys.stdin.buffer.readline() or "{}"):
            return
        self._torchrun = torchrun = node.start(subprocess.PIPE, subprocess.STDOUT)
        self._stopping_signals = node.stopping_signals
        for number in (*node.stopping_signals, *signals.NOTICES):
            signal.signal(number, lambda number, _: self._pass_on(number))
        threading.Thread(target=self._listen, daemon=True).start()
        relay = threading.Thread(target=self._relay, args=(torchrun.stdout, log), daemon=True)
        relay.start()
        status = exit_status(torchrun.wait())
        relay.join(5)  # Something that the trainer left running may hold the pipe.
        run = Path(brief["log_folder"]).parent
        own = [*run.glob(f"rank*-attempt*-{file_name(os.uname().nodename)}-*"), Path(log.name)]
        self._tell(
            "ended", json.dumps({"status": status, "paths": [str(path.relative_to(run)) for path in own]}).encode()
        )
        while "bye" not in (order := self._orders.get()):
            if order.get("node") == self._index:
                self._send(run, order["send"])

    def _listen(self) -> None:
        for line in sys.stdin.buffer:
            order = json.loads(line)
            if "signal" in order:
                self._pass_on(order["signal"])
            else:
                self._orders.put(order)
        self._stop(signal.SIGTERM)  # The launcher is gone, and no one else could stop the job.
        self._orders.put({"bye": True})

    def _pass_on(self, number: int) -> None:
        if number in self._stopping_signals:
            self._stop(number)
        elif self._torchrun:
            signals.notify_ranks(self._torchrun, number)

    def _stop(self, number: int) -> None:
        """Once only: a second signal would cut short torchrun's wait for its ranks."""
        if self._torchrun and self._stopped_by is None:
            self._stopped_by = number
            self._torchrun.send_signal(number)

    def _relay(self, output: Any, log: Any) -> None:
        while line := output.readline(1 << 16):
            with contextlib.suppress(OSError):
                log.write(line)
            self._tell("log", line)

    def _send(self, run: Path, names: list[str]) -> None:
        for name in names:
            for path in sorted((run / name).rglob("*")) if (run / name).is_dir() else [run / name]:
                with contextlib.suppress(IsADirectoryError, FileNotFoundError), open(path, "rb") as file:
                    self._tell("file", os.fsencode(path.relative_to(run)))
                    while data := file.read(_CHUNK):
                        self._tell("data", data)
        self._tell("sent")

    _telling = threading.Lock()

    def _tell(self, kind: str, payload: bytes = b"") -> None:
        with self._telling, contextlib.suppress(OSError):
            for line in messages.encode(self._index, kind, payload):
                os.write(1, line)


def _open_log(path: Path) -> Any:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return open(path, "ab", buffering=0)
    except OSError as error:
        raise FlagprofError(f"{path} cannot be written: {error.strerror}. Set another profile_dir.") from None


if __name__ == "__main__":
    Agent(int(sys.argv[1])).serve()
    os._exit(0)  # The listening thread holds standard input's lock, which a normal exit would wait for.
