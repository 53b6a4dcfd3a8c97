"""Read a dump of torch's Flight Recorder, pickled or as JSON."""

from __future__ import annotations

import functools
import json
import re
from pathlib import Path

import msgspec
from msgspec import Struct

from flagprof.config.selection import MAX_RANKS
from flagprof.errors import FlagprofError
from flagprof.model.flight import Call, Dump
from flagprof.model.pulse import Frame
from flagprof.traces.io.pickles import load_plain
from flagprof.traces.io.stream import Stream

MAX_MIB = 64
_PICKLE_START = b"\x80"
_KEYS = re.compile(rb"pg_config|pg_status|collective_seq_id|profiling_name|nccl_comm_state")
_NAME = re.compile(r"(?:(?P<backend>\w+):)?(?P<operation>\S*)(?: \d+(?:->|<-)(?P<peer>\d{1,9}))?")
_BATCH_END = "coalesced"


class _Frame(Struct):
    name: str = ""
    filename: str = ""
    line: int = 0


class _Entry(Struct):
    process_group: tuple[str, str]
    profiling_name: str
    collective_seq_id: int
    p2p_seq_id: int = 0
    pg_id: int | None = None
    is_p2p: bool = False
    input_sizes: list[list[int]] = []
    input_dtypes: list[str] = []
    state: str = ""
    retired: bool = False
    frames: list[_Frame] = []


class _Group(Struct):
    ranks: str | list[int] = ""


class _Status(Struct):
    last_enqueued_collective: int
    last_completed_collective: int


class _Dump(Struct):
    version: str
    entries: list[_Entry] = []
    pg_config: dict[str, _Group] = {}
    pg_status: dict[int, _Status] = {}


def looks_like_dump(path: Path) -> bool:
    try:
        head = Stream(path).head().replace(b"\0", b"")
    except (OSError, FlagprofError):
        return False
    is_data = head.startswith(_PICKLE_START) or b"{" in head[:64]
    return is_data and b"traceEvents" not in head and bool(_KEYS.search(head))


def read_dump(path: Path) -> Dump:
    try:
        data = _read_bytes(path)
        plain = load_plain(data) if data.startswith(_PICKLE_START) else json.loads(data)
        return _to_model(msgspec.convert(plain, _Dump, strict=False))
    except OSError as error:
        raise FlagprofError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from None
    except (ValueError, RecursionError) as error:
        raise FlagprofError(f"{path} is no whole dump of the Flight Recorder ({error}). Copy it again.") from None


def _read_bytes(path: Path) -> bytes:
    stream = Stream(path)
    data = stream.head((MAX_MIB << 20) + 1)
    if len(data) > MAX_MIB << 20:
        raise ValueError(f"it is over the limit of {MAX_MIB} MiB")
    if stream.damage or not data:
        raise ValueError(stream.damage or "it is empty")
    return data


def _to_model(stored: _Dump) -> Dump:
    finished = _Finished(stored)
    calls = []
    for entry in stored.entries:
        backend, operation, peer = _parse_name(entry.profiling_name)
        is_message = entry.is_p2p or peer is not None
        if operation == _BATCH_END and finished.is_batch_of_messages(entry):
            continue
        on_host = backend == "gloo"
        is_finished = entry.retired if on_host else finished.on_device(entry, is_message)
        frames = () if is_finished else tuple(Frame(each.filename, each.line, each.name) for each in entry.frames)
        calls.append(
            Call(
                group=entry.process_group[0],
                description=entry.process_group[1],
                operation=operation,
                number=None if is_message else entry.collective_seq_id,
                peer=peer,
                inputs=f"{entry.input_sizes} {' '.join(entry.input_dtypes)}".strip(),
                is_finished=is_finished,
                on_host=on_host,
                local_id=entry.pg_id,
                frames=frames,
            )
        )
    members = {name: _parse_ranks(str(group.ranks)) for name, group in stored.pg_config.items()}
    return Dump(
        calls=calls,
        members={name: ranks for name, ranks in members.items() if ranks},
        last_finished={number: status.last_completed_collective for number, status in stored.pg_status.items()},
    )


class _Finished:
    """Which of a GPU's calls have finished. Of a batch, only the entry that closes it is ever marked so."""

    def __init__(self, stored: _Dump) -> None:
        self._status = stored.pg_status
        self._batch_is_finished: dict[tuple[str, int], bool] = {}
        self._last_collective: dict[str, int] = {}
        previous: dict[str, _Entry] = {}
        self._ends_of_message_batches: set[int] = set()
        for entry in stored.entries:
            group = entry.process_group[0]
            is_completed = entry.state == "completed"
            before = previous.get(group)
            if entry.profiling_name.endswith(f":{_BATCH_END}") and (before is None or before.is_p2p):
                self._ends_of_message_batches.add(id(entry))
                self._batch_is_finished[group, entry.p2p_seq_id] = is_completed
            elif is_completed and not entry.is_p2p:
                self._last_collective[group] = entry.collective_seq_id
            previous[group] = entry

    def is_batch_of_messages(self, entry: _Entry) -> bool:
        return id(entry) in self._ends_of_message_batches

    def on_device(self, entry: _Entry, is_message: bool) -> bool:
        group = entry.process_group[0]
        if entry.state == "completed":
            return True
        if not is_message:
            return entry.collective_seq_id <= self._last_collective.get(group, -1)
        if (group, entry.p2p_seq_id) in self._batch_is_finished:
            return self._batch_is_finished[group, entry.p2p_seq_id]
        # A dump of only the unfinished entries lacks the end of each batch that has finished.
        status = self._status.get(-1 if entry.pg_id is None else entry.pg_id)
        if status is None:
            return False
        return not status.last_completed_collective < entry.p2p_seq_id <= status.last_enqueued_collective


@functools.lru_cache(maxsize=1024)
def _parse_name(name: str) -> tuple[str | None, str, int | None]:
    """The backend, the operation and the peer, from a name such as `nccl:recv 0<-3`."""
    match = _NAME.match(name)
    assert match
    peer = match["peer"]
    return match["backend"], match["operation"], None if peer is None else int(peer)


@functools.lru_cache(maxsize=64)
def _parse_ranks(text: str) -> tuple[int, ...]:
    """All ranks' dumps list the whole job, and share the result."""
    ranks = tuple(map(int, re.findall(r"\d+", text)))
    if any(rank >= MAX_RANKS for rank in ranks):
        raise ValueError("it lists a rank that no job has")
    return ranks
