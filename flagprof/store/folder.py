"""One rank's folder in a run directory. The trainer writes it, so this needs only the standard library."""

from __future__ import annotations

import errno
import json
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flagprof.config.identity import Identity, file_name, find_run_id
from flagprof.config.plan import Plan
from flagprof.errors import FlagprofError
from flagprof.masking import mask_command
from flagprof.model.manifest import Manifest
from flagprof.model.pulse import Pulse, Snapshot
from flagprof.model.records import CountsRecord, Record, StepRecord
from flagprof.store import manifest as manifest_format
from flagprof.store import pulse as pulse_format
from flagprof.store import records as records_format
from flagprof.store.names import FOLDER_NAME, MANIFEST, RECORDS
from flagprof.store.publishing import publishing, refusing_unwritable
from flagprof.version import __version__

_MOST_CAPTURES_INDENTED = 100
"""Indenting takes several times as long, and a step waits for the manifest."""


class TornWriteError(OSError):
    """Only a part of what was appended is in the file."""


class RankFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def create(cls, run: Path, rank: int, restarts: int, host: str) -> tuple[RankFolder, int]:
        """A new folder and its attempt. torchrun does not count every restart, so earlier folders count too."""
        with refusing_unwritable(run.parent):
            run.mkdir(parents=True, exist_ok=True)
            attempt = restarts
            for name in os.listdir(run):
                earlier = FOLDER_NAME.match(name)
                if earlier and int(earlier["rank"]) == rank:
                    attempt = max(attempt, int(earlier["attempt"]) + 1)
            path = run / f"rank{rank}-attempt{attempt}-{file_name(host)}-{os.getpid()}"
            path.mkdir()
            (path / RECORDS).touch()
        return cls(path), attempt

    def write_manifest(self, manifest: Manifest) -> None:
        indent = 1 if len(manifest.captures) <= _MOST_CAPTURES_INDENTED else None
        text = json.dumps(manifest_format.to_stored(manifest), indent=indent) + "\n"
        self._publish(MANIFEST, text.encode())

    def read_manifest(self) -> Manifest:
        """What another process of this same rank wrote. Commands use `store.validation`, which trusts nothing."""
        return manifest_format.upgrade(self.read_manifest_json())

    def read_manifest_json(self) -> Any:
        """The manifest as it is stored, if this release can read its version."""
        path = self.path / MANIFEST
        try:
            stored = json.loads(path.read_bytes())
            version = int(stored["flagprof_format"])
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise FlagprofError(
                f"{path} cannot be read ({error}). Copy it again, or give the path of a trace file in that folder."
            ) from None
        if version > manifest_format.VERSION:
            raise FlagprofError(f"{path} has format {version}, from a newer flagprof. Upgrade flagprof to read it.")
        return stored

    def append(self, *records: Record, after_torn_line: bool = False) -> None:
        """Add lines in one write, so that the trainer and the counting process can share the file."""
        data = records_format.encode_lines(records)
        if after_torn_line:
            data = b"\n" + data
        with open(self.path / RECORDS, "ab", buffering=0) as file:
            if file.write(data) != len(data):
                raise TornWriteError(errno.ENOSPC, "the disk took only a part of them")

    def records_size(self) -> int:
        return (self.path / RECORDS).stat().st_size

    def counts_from(self, offset: int) -> list[CountsRecord]:
        """The counts from this byte on. A watched rank has millions of other records, which are not parsed."""
        with open(self.path / RECORDS, "rb") as file:
            file.seek(offset)
            lines = [line for line in file if line.startswith(records_format.COUNTS_LINE_START)]
        records, _ = records_format.decode_lines(lines)
        return [record for record in records if isinstance(record, CountsRecord)]

    def steps_of_capture(self, name: str) -> list[StepRecord]:
        """As in `counts_from`, only the lines that may be those are parsed."""
        quoted = json.dumps(name).encode()
        with open(self.path / RECORDS, "rb") as file:
            records, _ = records_format.decode_lines(line for line in file if quoted in line)
        return [record for record in records if isinstance(record, StepRecord) and record.capture == name]

    def write_pulse(self, pulse: Pulse) -> None:
        self._publish(pulse_format.PULSE, json.dumps(pulse_format.stored_pulse(pulse)).encode())

    def write_snapshot(self, snapshot: Snapshot, dumps: dict[str, bytes]) -> None:
        """It takes the place of the one before. `dumps` are those of its dumps that are not there yet."""
        for name, dump in dumps.items():
            self._publish(name, dump)
        self._publish(pulse_format.SNAPSHOT, json.dumps(pulse_format.stored_snapshot(snapshot)).encode())

    def _publish(self, name: str, data: bytes) -> None:
        with publishing(self.path / name) as partial:
            partial.write_bytes(data)


def open_rank(
    plan: Plan, identity: Identity, command: Sequence[str], attached: bool = True
) -> tuple[RankFolder, Manifest]:
    """Make this rank's folder, visible at once with a first manifest."""
    run_id, rendezvous = find_run_id(identity, os.environ)
    host = os.uname().nodename
    folder, attempt = RankFolder.create(Path(plan.directory, run_id), identity.rank, identity.restarts, host)
    manifest = Manifest(
        run_id=run_id,
        rank=identity.rank,
        attempt=attempt,
        world_size=identity.world_size,
        ranks_per_node=identity.per_node,
        host=host,
        pid=os.getpid(),
        started_ns=time.time_ns(),
        plan=plan.masked(),
        command=mask_command(command),
        versions={"flagprof": __version__, "python": sys.version.split()[0]},
        rendezvous=rendezvous,
        attached=attached,
    )
    try:
        folder.write_manifest(manifest)
    except OSError as error:
        raise FlagprofError(f"{folder.path} cannot be written: {error.strerror}. Set another profile_dir.") from None
    return folder, manifest
