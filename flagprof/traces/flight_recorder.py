"""Read a dump of torch's Flight Recorder, pickled or as JSON."""

from __future__ import annotations

import contextlib
import functools
import json
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from flagprof.config.selection import MAX_RANKS
from flagprof.errors import FlagprofError
from flagprof.model.flight import Call, Dump, History, Members, Numbers, as_members
from flagprof.model.pulse import Frame
from flagprof.traces.io.pickles import load_plain
from flagprof.traces.io.stream import Stream

MAX_MIB = 64
_PICKLE_START = b"\x80"
_KEYS = re.compile(rb"pg_config|pg_status|collective_seq_id|profiling_name|nccl_comm_state")
_NAME = re.compile(r"(?:(?P<backend>\w+):)?(?P<operation>\S*)(?: \d+(?:->|<-)(?P<peer>\d{1,9}))?")
_BATCH_END = ":coalesced"
_KIND = attrgetter("process_group", "profiling_name", "input_sizes", "input_dtypes")


class _Frame(Struct):
    name: str = ""
    filename: str = ""
    line: int = 0


class _Entry(Struct, gc=False):
    process_group: tuple[str, str]
    profiling_name: str
    collective_seq_id: int
    p2p_seq_id: int = 0
    pg_id: int | None = None
    is_p2p: bool = False
    input_sizes: tuple[tuple[int, ...], ...] = ()
    input_dtypes: tuple[str, ...] = ()
    state: str = ""
    retired: bool = False
    frames: Any = ()
    """They are checked only for the few entries whose frames are kept."""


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


class _Name(NamedTuple):
    on_host: bool
    operation: str
    peer: int | None


def looks_like_dump(path: Path) -> bool:
    try:
        head = Stream(path).head().replace(b"\0", b"")
    except (OSError, FlagprofError):
        return False
    is_data = head.startswith(_PICKLE_START) or b"{" in head[:64]
    return is_data and b"traceEvents" not in head and bool(_KEYS.search(head))


def read_dump(path: Path) -> Dump:
    try:
        return _to_model(_decode(_read_bytes(path)))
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


def _decode(data: bytes) -> _Dump:
    if data.startswith(_PICKLE_START):
        return msgspec.convert(load_plain(data), _Dump, strict=False)
    with contextlib.suppress(ValueError):
        return msgspec.json.decode(data, type=_Dump, strict=False)
    return msgspec.convert(json.loads(data), _Dump, strict=False)  # It is slower, but knows other encodings.


def _to_model(stored: _Dump) -> Dump:
    finished = _Finished(stored)
    entries = finished.calls
    dump = Dump(used_groups={entry.process_group[0] for entry in entries})
    oldest: dict[tuple[str, bool, str, bool], _Entry] = {}
    made: dict[tuple[str, bool], list[int]] = defaultdict(list)
    unfinished: dict[tuple[str, bool], set[int]] = defaultdict(set)
    for index, entry in enumerate(entries):
        on_host, operation, peer = _parse_name(entry.profiling_name)
        group = entry.process_group[0]
        is_message = entry.is_p2p or peer is not None
        if not is_message:
            made[group, on_host].append(entry.collective_seq_id)
        if entry.retired if on_host else finished.on_device(entry, is_message):
            dump.has_finished_collectives |= not is_message
            continue
        if not oldest:
            dump.history = _history(entries[: index + 1])
        oldest.setdefault((group, on_host, operation, is_message), entry)
        if not is_message:
            unfinished[group, on_host].add(entry.collective_seq_id)

    dump.unfinished = [_call(entry) for entry in oldest.values()]
    dump.numbers = {key: Numbers(max(numbers), _runs(unfinished[key])) for key, numbers in made.items()}
    members = {name: _parse_ranks(str(group.ranks)) for name, group in stored.pg_config.items()}
    dump.members = {name: ranks for name, ranks in members.items() if ranks}
    dump.last_finished = {number: status.last_completed_collective for number, status in stored.pg_status.items()}
    return dump


def _call(entry: _Entry) -> Call:
    name = _parse_name(entry.profiling_name)
    is_message = entry.is_p2p or name.peer is not None
    frames = msgspec.convert(entry.frames, list[_Frame], strict=False)
    return Call(
        group=entry.process_group[0],
        description=entry.process_group[1],
        operation=name.operation,
        number=None if is_message else entry.collective_seq_id,
        peer=name.peer,
        inputs=f"{entry.input_sizes} {entry.input_dtypes}",
        on_host=name.on_host,
        local_id=entry.pg_id,
        frames=tuple(_shared_frame(each.filename, each.line, each.name) for each in frames),
    )


_shared_frame = functools.lru_cache(maxsize=4096)(Frame)
"""Thousands of ranks have the same frames."""


def _history(entries: list[_Entry]) -> History:
    """The calls are written as a text, with a letter for each kind."""
    letters: dict[Any, str] = {}
    text = "".join([letters.get(kind) or letters.setdefault(kind, chr(len(letters))) for kind in map(_KIND, entries)])
    operations = [(group[0], _parse_name(name).operation) for group, name, _, _ in letters]
    with_inputs = [(operation, *kind[2:]) for operation, kind in zip(operations, letters, strict=True)]
    return History(len(entries), _longest_repeat(text, operations), _longest_repeat(text, with_inputs))


def _longest_repeat(text: str, meanings: Sequence[Hashable]) -> int:
    """The length of the longest ending that also ends earlier. Letters whose meanings are equal count as one."""
    letter_of = {meaning: letter for letter, meaning in enumerate(meanings)}
    text = text.translate([letter_of[meaning] for meaning in meanings])
    low, high = 0, len(text) - 1
    while low < high:
        length = (low + high + 1) // 2
        if text[-length:] in text[:-1]:
            low = length
        else:
            high = length - 1
    return low


def _runs(numbers: set[int]) -> list[range]:
    starts = sorted(number for number in numbers if number - 1 not in numbers)
    ends = sorted(number + 1 for number in numbers if number + 1 not in numbers)
    return list(map(range, starts, ends))


class _Finished:
    """Which of a GPU's calls have finished. Of a batch, only the entry that closes it is ever marked so."""

    def __init__(self, stored: _Dump) -> None:
        self._status = stored.pg_status
        self._batch_is_finished: dict[tuple[str, int], bool] = {}
        self._last_collective: dict[str, int] = {}
        previous: dict[str, _Entry] = {}
        self.calls: list[_Entry] = []
        """The entries, without those that only close a batch of messages."""
        for entry in stored.entries:
            group = entry.process_group[0]
            is_completed = entry.state == "completed"
            before = previous.get(group)
            previous[group] = entry
            if entry.profiling_name.endswith(_BATCH_END) and (before is None or before.is_p2p):
                self._batch_is_finished[group, entry.p2p_seq_id] = is_completed
                continue
            self.calls.append(entry)
            if is_completed and not entry.is_p2p:
                self._last_collective[group] = entry.collective_seq_id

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
def _parse_name(name: str) -> _Name:
    """One such as `nccl:recv 0<-3`."""
    match = _NAME.match(name)
    assert match
    peer = match["peer"]
    return _Name(match["backend"] == "gloo", match["operation"], None if peer is None else int(peer))


@functools.lru_cache(maxsize=1024)
def _parse_ranks(text: str) -> Members:
    """All ranks' dumps list the whole job, and share the result."""
    ranks = tuple(map(int, re.findall(r"\d+", text)))
    if any(rank >= MAX_RANKS for rank in ranks):
        raise ValueError("it lists a rank that no job has")
    return as_members(ranks)
