"""Find the database behind an export. hipprof exports one under any name, in segments, and as Perfetto files."""

from __future__ import annotations

import contextlib
import re

from flagprof.errors import FlagprofError
from flagprof.traces.io.compression import plain_name
from flagprof.traces.readers.hipprof import DATABASE, TIMELINE, TOOL, database, segments
from flagprof.traces.readers.rocm import PERFETTO
from flagprof.traces.readers.vendor import Candidate, GroupName, Groups, has_format

_SEGMENT_ENDING = re.compile(r"(?:_stream)?(?:_\d+)?$")

_Origins = dict[GroupName, int | None]
"""For each group, the instant from which its timelines count, in nanoseconds."""


def join_exports(groups: Groups) -> None:
    """Move each group of exports into the group of what it was exported from."""
    databases = {
        name: _origin_ns(group)
        for name, group in groups.items()
        if name.tool == TOOL.name and any(plain_name(candidate.path.name).endswith(".db") for candidate in group)
    }
    for name in [name for name in groups if name not in databases]:
        if sources := _possible_sources(name, groups, databases):
            groups[sources[0]] += groups.pop(name)


def _possible_sources(name: GroupName, groups: Groups, databases: _Origins) -> list[GroupName]:
    """The likeliest comes first."""
    if has_format(groups[name], TIMELINE) or has_format(groups[name], PERFETTO):
        return _sources_by_time(name, groups, databases) + _sources_by_name(name, groups, databases)
    if name.tool == TOOL.name and name.stem.endswith(".db"):
        return _sources_of_summary(name, groups, databases)
    return []


def _sources_by_time(name: GroupName, groups: Groups, databases: _Origins) -> list[GroupName]:
    own_ns = _origin_ns(groups[name])
    if own_ns is None:
        return []
    origins = dict(databases)
    whole = _without_segment(name)
    if whole in groups and whole != name:
        origins[whole] = _origin_ns(groups[whole])
    return [other for other, other_ns in origins.items() if other_ns and segments.is_same_instant(other_ns, own_ns)]


def _sources_by_name(name: GroupName, groups: Groups, databases: _Origins) -> list[GroupName]:
    """Names count only where times cannot be compared, since separate runs may be named `run` and `run_1` too."""
    whole = _without_segment(name)
    whole_has_times = whole in databases or has_format(groups.get(whole, []), TIMELINE)
    if whole_has_times and not has_format(groups[name], PERFETTO):
        return []
    namesake = GroupName(TOOL.name, name.stem)
    return [other for other in (namesake, whole) if other in groups and other != name]


def _sources_of_summary(name: GroupName, groups: Groups, databases: _Origins) -> list[GroupName]:
    """`hipprof --db X.db -o Q` writes `Q-X.db.hipkernel.csv`, which belongs with X or else with Q."""
    inputs = [other for other in databases if name.stem.endswith(f"-{other.stem}.db")]
    outputs = [other for other in groups if other.tool == TOOL.name and name.stem.startswith(f"{other.stem}-")]
    return inputs + outputs


def _without_segment(name: GroupName) -> GroupName:
    return GroupName(TOOL.name, _SEGMENT_ENDING.sub("", name.stem))


def _origin_ns(group: list[Candidate]) -> int | None:
    for candidate in group:
        with contextlib.suppress(OSError, FlagprofError):
            if candidate.format is DATABASE:
                return database.origin_ns(candidate.path)
            if candidate.format is TIMELINE:
                return segments.origin_ns(candidate.path)
    return None
