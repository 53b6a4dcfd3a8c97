"""How the launcher and the nodes' agents talk, over the standard streams of ssh or srun.

Orders go down as lines of JSON, which srun gives to every node alike. Messages come up in lines that name their node
and are short enough for srun to keep whole, since it mixes the lines of all nodes. Any other line is the output of a
login script. Files are not messages: they follow an `ARCHIVE` message as one stream, which `archive.py` describes.
"""

from __future__ import annotations

import base64
import dataclasses
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from flagprof.enums import StrEnum
from flagprof.version import __version__

MARK = "@flagprof"
VERSION = f"{__version__} (protocol 2)"
"""The launcher and its agents must have the same. Raise the number with any change to what they say."""
PIECE_BYTES = 600
"""How much of a payload one line carries. srun cuts a line of over 1,024 bytes."""

_LINE = re.compile(MARK.encode() + rb" (?P<node>\d+) (?P<kind>\w+)(?P<more>\+?) (?P<piece>[A-Za-z0-9+/=]*)\r?$")


class OrderKind(StrEnum):
    START = "start"
    """All nodes are ready, so torchrun may start."""
    SIGNAL = "signal"
    """Pass a signal on to torchrun or to its ranks."""
    SEND = "send"
    """One node is to send some of its folders and logs."""
    EXIT = "exit"


@dataclass(frozen=True)
class Order:
    """What the launcher tells the agents."""

    kind: OrderKind
    signal: int = 0
    """For `SIGNAL`: its number."""
    node: int = 0
    """For `SEND`: the index of the node that is meant."""
    names: list[str] = field(default_factory=list)
    """For `SEND`: paths inside the run's folder."""

    def encode(self) -> bytes:
        return json.dumps(dataclasses.asdict(self)).encode() + b"\n"

    @classmethod
    def decode(cls, line: bytes) -> Order:
        fields = json.loads(line)
        return cls(OrderKind(fields.pop("kind")), **fields)


class MessageKind(StrEnum):
    READY = "ready"
    """The node can run its part, and waits for the order to start."""
    REFUSED = "refused"
    """The node cannot run its part. The payload says why."""
    LOG = "log"
    """The payload is a line of torchrun's output."""
    ENDED = "ended"
    """torchrun has ended. The payload is an `Outcome`."""
    ARCHIVE = "archive"
    """An archive follows this line."""
    SENT = "sent"
    """The archive has ended. The payload is empty, or says why the archive lacks something."""


@dataclass(frozen=True)
class Message:
    """What an agent tells the launcher."""

    node: int
    kind: MessageKind
    payload: bytes = b""

    @property
    def text(self) -> str:
        return self.payload.decode(errors="replace")

    def lines(self) -> Iterator[bytes]:
        """A `+` after the kind says that the payload goes on in the node's next line."""
        for start in range(0, max(len(self.payload), 1), PIECE_BYTES):
            end = start + PIECE_BYTES
            more = "+" if end < len(self.payload) else ""
            piece = base64.b64encode(self.payload[start:end]).decode()
            yield f"{MARK} {self.node} {self.kind}{more} {piece}\n".encode()


@dataclass(frozen=True)
class Outcome:
    """How a node's torchrun ended."""

    status: int
    names: list[str]
    """The node's rank folders and its log, as paths inside the run's folder."""

    def encode(self) -> bytes:
        return json.dumps(dataclasses.asdict(self)).encode()

    @classmethod
    def decode(cls, payload: bytes) -> Outcome:
        return cls(**json.loads(payload))


@dataclass(frozen=True)
class OtherOutput:
    """A line that no agent wrote, such as a login banner."""

    line: bytes


class Decoder:
    """Joins lines into messages."""

    def __init__(self) -> None:
        self._pieces: dict[int, list[bytes]] = {}

    def feed(self, line: bytes) -> Message | OtherOutput | None:
        """None while a message is not yet whole."""
        match = _LINE.search(line)
        if not match:
            return OtherOutput(line)
        try:
            kind = MessageKind(match["kind"].decode())
            piece = base64.b64decode(match["piece"])
        except ValueError:
            return OtherOutput(line)
        node = int(match["node"])
        self._pieces.setdefault(node, []).append(piece)
        if match["more"]:
            return None
        return Message(node, kind, b"".join(self._pieces.pop(node)))
