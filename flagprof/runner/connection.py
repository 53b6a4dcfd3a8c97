"""The launcher's end of one ssh, srun or local shell, behind which are the agents of one or more nodes."""

from __future__ import annotations

import contextlib
import io
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from flagprof.errors import FlagprofError
from flagprof.runner.archive import DamagedArchive
from flagprof.runner.collection import Collection
from flagprof.runner.messages import Decoder, Message, MessageKind, Order, OtherOutput
from flagprof.runner.transports import AgentCommand

_STANDARD_ERROR = 2
_EXIT_TIMEOUT_S = 10
_LAST_ERRORS_TIMEOUT_S = 1
"""How long to wait for the end of standard error, which a process that `before_start` left running may hold open."""


@dataclass(frozen=True)
class Lost:
    """The connection to a node has ended."""

    node: int
    cause: str


class Connection:
    """Reads on threads of its own, and hands each message to `deliver`."""

    def __init__(
        self, command: AgentCommand, collection: Collection, deliver: Callable[[Message | Lost], None]
    ) -> None:
        self.nodes = command.nodes
        self.active_at = time.monotonic()
        """When files were last requested, or a part of them arrived."""
        self._collection = collection
        self._deliver = deliver
        self._last_other_line = b""
        # With this variable, srun puts a label before each line, which would corrupt the archives.
        env = {name: value for name, value in os.environ.items() if name != "SLURM_LABELIO"}
        try:
            self._process = subprocess.Popen(
                command.words,
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,  # Apart from the messages, so that nothing is written into an archive.
                start_new_session=True,  # So that Ctrl-C does not cut the line over which the node is to be stopped.
            )
        except OSError as error:
            raise FlagprofError(f"{command.words[0]} cannot be run: {error.strerror}. Put it on the PATH.") from None
        self._error_reader = threading.Thread(target=self._read_errors, daemon=True)
        self._error_reader.start()
        threading.Thread(target=self._read_messages, daemon=True).start()
        # On a thread, since a silent host takes none of it.
        threading.Thread(target=self._write, args=(command.first_input,), daemon=True).start()

    def send(self, order: Order) -> None:
        self._write(order.encode())

    def request_files(self, order: Order) -> None:
        self._note_progress()
        self.send(order)

    @staticmethod
    def close_all(connections: list[Connection]) -> None:
        """Hang up, end the commands that do not end by themselves, and show what they last wrote."""
        for connection in connections:
            assert connection._process.stdin
            with contextlib.suppress(OSError):
                connection._process.stdin.close()
        deadline = time.monotonic() + _EXIT_TIMEOUT_S
        for connection in connections:
            try:
                connection._process.wait(_seconds_until(deadline))
            except subprocess.TimeoutExpired:
                os.killpg(connection._process.pid, signal.SIGTERM)
        deadline = time.monotonic() + _LAST_ERRORS_TIMEOUT_S
        for connection in connections:
            connection._error_reader.join(_seconds_until(deadline))

    def _write(self, data: bytes) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError, ValueError):
            self._process.stdin.write(data)
            self._process.stdin.flush()

    def _read_errors(self) -> None:
        assert self._process.stderr
        for line in self._process.stderr:
            self._show(line)

    def _read_messages(self) -> None:
        output = self._process.stdout
        assert isinstance(output, io.BufferedReader)
        decoder = Decoder()
        for line in output:
            decoded = decoder.feed(line)
            if isinstance(decoded, OtherOutput):
                self._show(decoded.line)
            elif decoded is None:
                continue
            elif decoded.kind is MessageKind.ARCHIVE:
                self._receive_archive(decoded.node, output)
            else:
                self._deliver(decoded)
        status = self._process.wait()
        self._error_reader.join(_LAST_ERRORS_TIMEOUT_S)
        last_words = self._last_other_line.strip().decode(errors="replace") or "no message"
        for node in self.nodes:
            self._deliver(Lost(node, f"The connection ended with status {status}: {last_words}"))

    def _receive_archive(self, node: int, output: io.BufferedReader) -> None:
        try:
            self._collection.receive(node, output, self._note_progress)
        except (OSError, DamagedArchive) as error:
            if sent := self._skip_rest_of_archive(node, output):
                problem = sent.payload or str(error).encode(errors="replace")
                self._deliver(Message(node, MessageKind.SENT, problem))

    def _skip_rest_of_archive(self, node: int, output: io.BufferedReader) -> Message | None:
        """The message that ends the archive, or None if the connection ends first."""
        decoder = Decoder()
        for line in output:
            self._note_progress()
            decoded = decoder.feed(line)
            if isinstance(decoded, Message) and decoded.kind is MessageKind.SENT and decoded.node == node:
                return decoded
        return None

    def _note_progress(self) -> None:
        self.active_at = time.monotonic()

    def _show(self, line: bytes) -> None:
        self._last_other_line = line
        with contextlib.suppress(OSError):
            os.write(_STANDARD_ERROR, line)


def _seconds_until(deadline: float) -> float:
    return max(0, deadline - time.monotonic())
