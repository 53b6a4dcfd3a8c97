"""What `status` reads of one rank's folder. This may run on another host, so it asks for no clock and no process."""

from __future__ import annotations

import contextlib
import functools
from pathlib import Path
from typing import NamedTuple

from flagprof.analysis.hang.places import locate
from flagprof.config.selection import expand
from flagprof.errors import FlagprofError
from flagprof.live.tail import last_steps
from flagprof.load import stalls
from flagprof.model.flight import Members, as_members
from flagprof.model.manifest import Outcome
from flagprof.model.pulse import Pulse
from flagprof.model.signs import Place, Saved
from flagprof.store.validation import read_checked_manifest
from flagprof.traces.flight_recorder import read_dump


class LastStep(NamedTuple):
    step: int
    start_ns: int


class Glance(NamedTuple):
    """At the files that change while a rank lives."""

    pulse: Pulse | None = None
    last_step: LastStep | None = None
    under_gil: Place | None = None
    """Set where C code has held the GIL since the pulse."""
    has_exited: bool = False
    """By the manifest of a rank that has no pulse."""
    damage: str | None = None


def glance_at(folder: Path) -> Glance:
    pulse = damage = under_gil = None
    try:
        pulse = stalls.read_pulse(folder)
    except FlagprofError as error:
        damage = str(error)
    if pulse and (threads := stalls.read_gil_stacks(folder, pulse)):
        under_gil = locate(threads, with_others=True)
    last_step = next((LastStep(record.step, record.start_ns) for record in last_steps(folder, 1)), None)
    return Glance(pulse, last_step, under_gil, pulse is None and _has_exited(folder), damage)


def _has_exited(folder: Path) -> bool:
    with contextlib.suppress(FlagprofError):
        return read_checked_manifest(folder).outcome is not Outcome.RUNNING
    return False


class SnapshotOf(NamedTuple):
    folder: Path
    pulse: Pulse
    has_moved_on: bool
    """The rank lives, and its collectives have moved since the snapshot."""


def read_saved(wanted: SnapshotOf) -> tuple[Saved, str | None]:
    """As much as can be read, and what is wrong with the rest."""
    saved = Saved()
    try:
        if snapshot := stalls.read_snapshot(wanted.folder, wanted.pulse):
            saved.place = locate(snapshot.threads)
            saved.is_communicating = snapshot.is_communicating or wanted.has_moved_on
            saved.members = {name: _members(ranks) for name, ranks in snapshot.groups.items()}
            if not saved.is_communicating:
                saved.dumps = [read_dump(wanted.folder / Path(name).name) for name in snapshot.dumps]
    except FlagprofError as error:
        return saved, str(error)
    return saved, None


@functools.lru_cache(maxsize=1024)
def _members(text: str) -> Members:
    """Every member lists its groups, and they share the result."""
    return as_members(expand(text))
