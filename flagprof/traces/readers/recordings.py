"""Which files are one recording, saved in several parts or formats, and which of them to read."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.model.events import Trace
from flagprof.traces.problems import NoDataError, OtherOutputError
from flagprof.traces.readers import catalogue, formats, packed
from flagprof.traces.readers.declaration import Format
from flagprof.traces.readers.vendor import Candidate, GroupName, Groups


@dataclass(frozen=True)
class Recording:
    choices: tuple[Path, ...]
    """A file for each format that it was saved in, the best first."""
    files: tuple[Path, ...]
    """Every file that reading it may look at."""

    @property
    def path(self) -> Path:
        return self.choices[0]

    def read(self, program: str | None = None) -> tuple[Path, Trace]:
        """The file of the best format that can be read, and its trace. `program` is the profiler that made it."""
        errors: list[FlagprofError] = []
        without_kernels = []
        for path in self.choices:
            try:
                trace = formats.read(path, program)
            except FlagprofError as error:
                errors.append(error)
                continue
            # This file may be what an earlier run left under the same name.
            trace.info.doubts += [
                f"{path.name} was read in place of a better file: {str(error).rstrip('.')}"
                for error in errors
                if not isinstance(error, OtherOutputError)
            ]
            if trace.has_gpu_work or ".csv" not in path.suffixes:
                return path, trace
            without_kernels.append((path, trace))  # A set of CSVs may lack just its kernels' file, so try the next.
        if without_kernels:
            return without_kernels[0]
        raise _most_serious(errors)


def recording_of(path: Path) -> Recording:
    """A file that was asked for by name is read in its own format."""
    return _recording([Candidate(path, _detect(path))])


def recordings(files: Iterable[Path]) -> list[Recording]:
    """The recordings that these files make up. Files in different folders are different recordings."""
    folders: defaultdict[Path, Groups] = defaultdict(dict)
    wanted = list(files)
    for vendor in catalogue.VENDORS:
        if vendor.sift:
            wanted = vendor.sift(wanted)
    for path in wanted:
        if candidate := _candidate(path):
            folders[path.parent].setdefault(_group_name(candidate), []).append(candidate)
    found = [recording for groups in folders.values() for recording in _recordings_in_folder(groups)]
    return sorted(found, key=lambda recording: recording.path)


def _most_serious(errors: list[FlagprofError]) -> FlagprofError:
    """Damage explains the most, then an empty recording, and a file of another kind the least."""
    damaged = [error for error in errors if not isinstance(error, (NoDataError, OtherOutputError))]
    empty = [error for error in errors if isinstance(error, NoDataError)]
    return (damaged or empty or errors)[0]


def _candidate(path: Path) -> Candidate | None:
    """A file that is named like a trace counts even if it cannot be read, so that it gets reported."""
    if packed.may_stand_for_a_trace(path):
        return Candidate(path, None)
    if not path.is_file():
        return None
    found = _detect(path)
    if found or catalogue.is_named_like_a_trace(path.name) or packed.is_named_as_a_packed_recording(path):
        return Candidate(path, found)
    return None


def _detect(path: Path) -> Format | None:
    try:
        return formats.detect(path)
    except (OSError, FlagprofError):
        return None


def _group_name(candidate: Candidate) -> GroupName:
    file_name = packed.unpacked_name(candidate.path)
    tool = candidate.format.tool if candidate.format else None
    if tool is None:
        tool = catalogue.tool_by_name(file_name)
    return GroupName(tool.name, tool.stem(file_name))


def _recordings_in_folder(groups: Groups) -> list[Recording]:
    for vendor in reversed(catalogue.VENDORS):  # hipprof takes its Perfetto files before ROCm's copies are dropped.
        if vendor.regroup:
            vendor.regroup(groups)
    largest_first = sorted(map(_recording, groups.values()), key=lambda recording: -len(recording.files))
    kept = []
    taken: set[Path] = set()
    for recording in largest_first:
        if recording.path not in taken:  # Else it is a segment or a sibling of another.
            kept.append(recording)
            taken.update(recording.files)
    return kept


def _recording(group: list[Candidate]) -> Recording:
    choices: list[Path] = []
    files: list[Path] = []
    known_sets: set[tuple[Path, ...]] = set()
    for candidate in sorted(group, key=_order_of_choice):
        members = _members(candidate)
        if members not in known_sets:
            known_sets.add(members)
            choices.append(members[0])
            files += members
        files.append(candidate.path)
    return Recording(tuple(choices), tuple(dict.fromkeys(files)))


def _order_of_choice(candidate: Candidate) -> tuple[float, str]:
    """A file that no format recognises comes last."""
    choice = candidate.format.choice if candidate.format else math.inf
    return choice, candidate.path.name


def _members(candidate: Candidate) -> tuple[Path, ...]:
    if candidate.format is None:
        return (candidate.path,)
    try:
        return tuple(candidate.format.members(candidate.path))
    except (OSError, FlagprofError):  # Reading it will give the message.
        return (candidate.path,)
