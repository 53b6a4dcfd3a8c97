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
from typing import IO, Any

from flagprof.config.identity import file_name
from flagprof.errors import FlagprofError
from flagprof.runner import signals
from flagprof.runner.archive import write_archive
from flagprof.runner.messages import VERSION, Message, MessageKind, Order, OrderKind, Outcome
from flagprof.runner.node import Node, exit_status

_LONGEST_LOG_LINE = 64 * 1024
_LAST_OUTPUT_TIMEOUT_S = 5
"""How long to wait for the end of torchrun's output. Something that the trainer left running may hold the pipe."""


class _Uplink:
    """The agent's standard output. A write to a launcher that is gone is no error."""

    def __init__(self, node: int) -> None:
        self._node = node
        self._lock = threading.Lock()
        self._relays_log = True

    def tell(self, kind: MessageKind, payload: bytes = b"") -> None:
        with self._lock:
            self._write(kind, payload)

    def relay(self, line: bytes) -> None:
        with self._lock:
            if self._relays_log:
                self._write(MessageKind.LOG, line)

    def stop_relaying(self) -> None:
        """Under srun all nodes share one stream, so a late line would land inside another node's archive."""
        self._relays_log = False

    def send_files(self, run: Path, names: list[str]) -> None:
        with self._lock:
            self._write(MessageKind.ARCHIVE)
            problem = ""
            try:
                with open(sys.stdout.fileno(), "wb", closefd=False) as output:
                    write_archive(output, run, names)
            except OSError as error:
                problem = str(error)
            self._write(MessageKind.SENT, problem.encode(errors="replace"))

    def _write(self, kind: MessageKind, payload: bytes = b"") -> None:
        with contextlib.suppress(OSError):
            for line in Message(self._node, kind, payload).lines():
                os.write(sys.stdout.fileno(), line)


class _Training:
    """torchrun on this node, with the threads that relay its output and that take the launcher's orders."""

    def __init__(self, node: Node, uplink: _Uplink, log: IO[bytes]) -> None:
        self._uplink = uplink
        self._log = log
        self._stopping_signals = node.stopping_signals
        self._is_stopping = False
        self._torchrun = node.start(subprocess.PIPE, subprocess.STDOUT)
        self.later_orders: SimpleQueue[Order] = SimpleQueue()
        """The orders that are carried out once torchrun has ended."""

    def wait(self) -> int:
        for number in (*self._stopping_signals, *signals.NOTICES):
            signal.signal(number, lambda received, _frame: self._pass_on(received))
        threading.Thread(target=self._listen, daemon=True).start()
        relay = threading.Thread(target=self._relay_output, daemon=True)
        relay.start()
        status = exit_status(self._torchrun.wait())
        relay.join(_LAST_OUTPUT_TIMEOUT_S)
        self._uplink.stop_relaying()
        return status

    def _listen(self) -> None:
        for line in sys.stdin.buffer:
            order = Order.decode(line)
            if order.kind is OrderKind.SIGNAL:
                self._pass_on(order.signal)
                continue
            if order.kind is OrderKind.SEND:  # The launcher collects from the others if this node does not stop.
                self._uplink.stop_relaying()
            self.later_orders.put(order)
        self._stop(signal.SIGTERM)  # The launcher is gone, and no one else could stop the job.
        self.later_orders.put(Order(OrderKind.EXIT))

    def _pass_on(self, number: int) -> None:
        if number in self._stopping_signals:
            self._stop(number)
        else:
            signals.notify_ranks(self._torchrun, number)

    def _stop(self, number: int) -> None:
        """Once only: a second signal would cut short torchrun's wait for its ranks."""
        if not self._is_stopping:
            self._is_stopping = True
            self._torchrun.send_signal(number)

    def _relay_output(self) -> None:
        assert self._torchrun.stdout
        while line := self._torchrun.stdout.readline(_LONGEST_LOG_LINE):
            with contextlib.suppress(OSError):
                self._log.write(line)
            self._uplink.relay(line)


def serve(index: int) -> None:
    """Be the agent of the job's node of this index, until the launcher is done with it."""
    uplink = _Uplink(index)
    briefing = json.loads(sys.stdin.buffer.readline())
    try:
        node = _checked_node(briefing, index)
        log_path = Path(briefing["log_folder"], f"node{index}-{file_name(node.host)}.log")
        log = _open_log(log_path)
    except FlagprofError as error:
        uplink.tell(MessageKind.REFUSED, str(error).encode())
        return
    uplink.tell(MessageKind.READY)
    line = sys.stdin.buffer.readline()
    if not line or Order.decode(line).kind is not OrderKind.START:
        return

    training = _Training(node, uplink, log)
    status = training.wait()

    run = Path(briefing["log_folder"]).parent
    rank_folders = run.glob(f"rank*-attempt*-{file_name(os.uname().nodename)}-*")
    names = [str(path.relative_to(run)) for path in (*rank_folders, log_path)]
    uplink.tell(MessageKind.ENDED, Outcome(status, names).encode())
    while True:
        order = training.later_orders.get()
        if order.kind is OrderKind.EXIT:
            return
        if order.kind is OrderKind.SEND and order.node == index:
            uplink.send_files(run, order.names)


def _checked_node(briefing: dict[str, Any], index: int) -> Node:
    if briefing["version"] != VERSION:  # First, because the rest may have another form in another version.
        raise FlagprofError(f"It has flagprof {VERSION}. Install {briefing['version']} there too.")
    node = Node(**briefing["nodes"][str(index)])
    node.check()
    return node


def _open_log(path: Path) -> IO[bytes]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return open(path, "ab", buffering=0)
    except OSError as error:
        raise FlagprofError(f"{path} cannot be written: {error.strerror}. Set another profile_dir.") from None


if __name__ == "__main__":
    serve(int(sys.argv[1]))
    os._exit(0)  # The listening thread holds standard input's lock, which a normal exit would wait for.
