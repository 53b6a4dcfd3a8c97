"""One rank's folder in a run directory. Standard library only: this is written from inside the trainer."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flagprof.config.identity import file_name
from flagprof.errors import FlagprofError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
RECORDS = "steps.jsonl"
REQUESTS = "requests"
PARTIAL = ".partial"


class TornWriteError(OSError):
    """Only a part of what was appended is in the file."""


class RankFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def create(cls, run: Path, rank: int, restarts: int, host: str) -> tuple[RankFolder, int]:
        """A new folder and its attempt. torchrun does not count every restart, so earlier folders count too."""
        with _refusing_unwritable(run.parent):
            run.mkdir(parents=True, exist_ok=True)
            earlier = (re.match(rf"rank{rank}-attempt(\d+)-", name) for name in os.listdir(run))
            attempt = max([restarts, *(int(match[1]) + 1 for match in earlier if match)])
            path = run / f"rank{rank}-attempt{attempt}-{file_name(host)}-{os.getpid()}"
            path.mkdir()
            (path / RECORDS).touch()
        return cls(path), attempt

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        with publishing(self.path / MANIFEST) as partial:
            partial.write_text(json.dumps(manifest, indent=1) + "\n")

    def read_manifest(self) -> dict[str, Any]:
        path = self.path / MANIFEST
        try:
            manifest: dict[str, Any] = json.loads(path.read_bytes())
            version = int(manifest["flagprof_format"])
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise FlagprofError(
                f"{path} cannot be read ({error}). Copy it again, or give the path of a trace file in that folder."
            ) from None
        if version > FORMAT_VERSION:
            raise FlagprofError(f"{path} has format {version}, from a newer flagprof. Upgrade flagprof to read it.")
        return manifest

    def append(self, *records: dict[str, Any], after_torn_line: bool = False) -> None:
        """Add lines in one write, so that the trainer and the counting process can share the file."""
        data = "".join(json.dumps(record) + "\n" for record in records).encode()
        if after_torn_line:
            data = b"\n" + data
        with open(self.path / RECORDS, "ab", buffering=0) as file:
            if file.write(data) != len(data):
                raise TornWriteError(errno.ENOSPC, "the disk took only a part of them")

    def records_size(self) -> int:
        return (self.path / RECORDS).stat().st_size

    def counts_from(self, offset: int) -> list[dict[str, Any]]:
        """The `counts` records from this byte on. A watched rank has millions of others, which are not parsed."""
        with open(self.path / RECORDS, "rb") as file:
            file.seek(offset)
            return parse_records([line for line in file if line.startswith(b'{"record": "counts"')])

    def read_records(self) -> tuple[list[dict[str, Any]], int]:
        """The records, and the number of lines that a crash or a full disk left unreadable."""
        try:
            lines = (self.path / RECORDS).read_bytes().splitlines()
        except OSError:
            return [], 1
        records = parse_records(lines)
        return records, len(lines) - len(records)

    def add_request(self, name: str, start: int, end: int) -> None:
        (self.path / REQUESTS).mkdir(exist_ok=True)
        with publishing(self.path / REQUESTS / f"{name}.json") as partial:
            partial.write_text(json.dumps({"request": name, "start": start, "end": end}))

    def new_requests(self, seen: set[str]) -> Iterator[dict[str, Any]]:
        for name in sorted(set(os.listdir(self.path / REQUESTS)) - seen):
            if not name.endswith(PARTIAL):
                text = (self.path / REQUESTS / name).read_bytes()
                seen.add(name)
                with contextlib.suppress(ValueError, RecursionError):
                    yield json.loads(text)


def parse_records(lines: list[bytes]) -> list[dict[str, Any]]:
    records = []
    for line in lines:
        with contextlib.suppress(ValueError, RecursionError):
            record = json.loads(line)
            if isinstance(record, dict) and all(type(record.get(key)) is int for key in _needed(record)):
                records.append(record)
    return records


def _needed(record: dict[str, Any]) -> tuple[str, ...]:
    return ("step", "start_ns", "host_ns") if record.get("record") == "step" else ("step",)


@contextlib.contextmanager
def publishing(path: Path) -> Iterator[Path]:
    """Yield a name to write to, which becomes `path` only once the file is whole."""
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_writable(directory: Path, key: str = "profile_dir") -> None:
    """Refuse a run directory that cannot be written, and leave nothing behind."""
    with _refusing_unwritable(directory, key):
        existing = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
        with tempfile.TemporaryFile(dir=existing, buffering=0) as file:
            file.write(b"\n")


@contextlib.contextmanager
def _refusing_unwritable(directory: Path, key: str = "profile_dir") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FlagprofError(
            f"Profiles cannot be written to {directory}: {error.strerror}. Set {key} to a folder that you can write to."
        ) from None
