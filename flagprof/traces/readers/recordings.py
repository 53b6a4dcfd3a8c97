"""Which files are one recording, saved in several parts or formats, and which of them to read."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from flagprof.errors import FlagprofError
from flagprof.model.events import Trace
from flagprof.traces.problems import NoDataError, OtherOutputError
from flagprof.traces.readers import formats, packed
from flagprof.traces.readers.declaration import Format
from flagprof.traces.readers.names import is_named_like_a_trace

_ENDINGS = {
    "hipprof": re.compile(r"(?:_stream)?\.json$|(?:\.\w+)?\.csv$|\.db$"),
    "nsys": re.compile(r"\.(?:nsys-rep|qdrep|qdstrm|sqlite3?|db)$"),
    "rocm": re.compile(
        r"_?(?:kernel|(?:hip|hsa|marker|rccl|rocdecode|rocjpeg)(?:_api)?|memory_copy|memory_allocation|scratch_memory"
        r"|regions|domain)_(?:trace|stats)\.csv$|_?(?:agent_info|counter_collection)\.csv$|(?:_?results)?\.\w+$"
    ),
}
_SYSTEMS = re.compile(r"rocpd|perfetto-trace")
_HIPPROF_PART = re.compile(r"(?:_stream)?(?:_\d+)?$")
_SAME_INSTANT_NS = 1000


class _Name(NamedTuple):
    folder: Path
    tool: str
    stem: str


_Groups = dict[_Name, list[tuple[Path, Format | None]]]


@dataclass(frozen=True)
class Recording:
    choices: tuple[Path, ...]
    """A file for each format that it was saved in, the best first."""
    files: tuple[Path, ...]
    """Every file that reading it may look at."""

    @property
    def path(self) -> Path:
        return self.choices[0]

    def read(self, nsys: str | None = None) -> tuple[Path, Trace]:
        """The best format that can be read, and its file."""
        errors: list[FlagprofError] = []
        without_kernels = None
        for path in self.choices:
            try:
                trace = formats.read(path, nsys)
            except FlagprofError as error:
                errors.append(error)
                continue
            # The other file may be what an earlier run left under the same name.
            trace.info.doubts += [
                f"{path.name} was read in place of a better file: {str(error).rstrip('.')}"
                for error in errors
                if not isinstance(error, OtherOutputError)
            ]
            if trace.has_gpu_work or ".csv" not in path.suffixes:  # A set of CSVs may lack just its kernels' file.
                return path, trace
            without_kernels = without_kernels or (path, trace)
        if without_kernels:
            return without_kernels
        raise min(errors, key=lambda error: (isinstance(error, OtherOutputError), isinstance(error, NoDataError)))


def recording_of(path: Path) -> Recording:
    """A file that was asked for by name is read in its own format."""
    return _recording([(path, _detect(path))])


def recordings(files: Iterable[Path]) -> list[Recording]:
    """A file that is named like a trace counts even if it cannot be read, so that it gets reported."""
    groups: _Groups = {}
    for path in files:
        if packed.may_stand_for_a_trace(path):
            groups.setdefault(_name(path, None), []).append((path, None))
        elif path.is_file() and ((found := _detect(path)) or is_named_like_a_trace(path.name)):
            groups.setdefault(_name(path, found), []).append((path, found))
    folders: dict[Path, _Groups] = {}
    for name, group in groups.items():
        folders.setdefault(name.folder, {})[name] = group
    result = []
    for folder in folders.values():
        _join_hipprof_exports(folder)
        _drop_second_timelines(folder)
        taken: set[Path] = set()
        for recording in sorted(map(_recording, folder.values()), key=lambda each: -len(each.files)):
            if recording.path not in taken:  # Else it is a segment or a sibling of another.
                result.append(recording)
                taken.update(recording.files)
    return sorted(result, key=lambda recording: recording.path)


def _detect(path: Path) -> Format | None:
    try:
        return formats.detect(path)
    except (OSError, FlagprofError):
        return None


def _name(path: Path, found: Format | None) -> _Name:
    name = packed.unpacked_name(path).removesuffix(".gz")
    if found and found.tool and found not in formats.BUILT_IN:
        return _Name(path.parent, f"plugin {found.tool.name}", found.tool.stem(name))
    tool = found.tool.name if found and found.tool else ""
    if not tool:  # The content does not tell.
        by_name = (("rocm", r"_(trace|stats|results)\.(csv|db|pftrace)$|rocpd|perfetto"), ("hipprof", r"\.(csv|db)$"))
        tool = next(
            (tool for tool, pattern in (*by_name, ("nsys", r"\.sqlite$")) if re.search(pattern, name)), "kineto"
        )
    stem = _ENDINGS[tool].sub("", name) if tool in _ENDINGS else name
    if tool == "hipprof":  # With no -o, the database and the exports are named differently.
        stem = re.sub(r"^hip-prof-(?=\d+$)", "result_", stem)
    return _Name(path.parent, tool, _SYSTEMS.sub("rocpd", stem) if tool == "rocm" else stem)


def _recording(group: list[tuple[Path, Format | None]]) -> Recording:
    choices: list[Path] = []
    files: dict[Path, None] = {}
    sets: set[tuple[Path, ...]] = set()
    for path, found in sorted(group, key=lambda each: (_choice(*each), each[0].name)):
        members = [path]
        with contextlib.suppress(OSError, FlagprofError):  # Reading it will give the message.
            members = list(found.members(path)) if found else members
        if tuple(members) not in sets:
            sets.add(tuple(members))
            choices.append(members[0])
        files |= dict.fromkeys([*members, path])
    return Recording(tuple(choices), tuple(files))


def _choice(path: Path, found: Format | None) -> int:
    """An unrecognised file comes last, and a raw stream after the report that was made from it."""
    return found.choice + (path.suffix == ".qdstrm") if found else sys.maxsize


def _join_hipprof_exports(groups: _Groups) -> None:
    """hipprof exports one database under any name, in segments, and as Perfetto files."""

    def began_ns(name: _Name) -> int | None:
        for path, found in groups[name]:
            if found and found.name in ("hipprof_json", "hipprof_db"):
                with contextlib.suppress(OSError, FlagprofError):
                    result: int | None = import_module(f"{__package__}.{found.name}").origin_ns(path)
                    return result
        return None

    hipprof = [name for name in groups if name.tool == "hipprof"]
    databases = {name: began_ns(name) for name in hipprof if any(path.suffix == ".db" for path, _ in groups[name])}
    for name in [name for name in groups if hipprof and name not in databases]:
        kinds = {found.name if found else None for _, found in groups[name]}
        homes = []
        if kinds & {"hipprof_json", "pftrace"}:
            whole = name._replace(tool="hipprof", stem=_HIPPROF_PART.sub("", name.stem))
            if (began := began_ns(name)) is not None:
                origins = databases | ({whole: began_ns(whole)} if whole in groups and whole != name else {})
                homes = [each for each, at in origins.items() if at and abs(at - began) < _SAME_INSTANT_NS]
            if "pftrace" in kinds or (whole not in databases and not _has(groups.get(whole, []), "hipprof_json")):
                homes += [each for each in (name._replace(tool="hipprof"), whole) if each in groups and each != name]
        elif name.tool == "hipprof" and name.stem.endswith(".db"):  # `--db X.db -o Q` writes Q-X.db.hipkernel.csv.
            homes = [each for each in databases if name.stem.endswith(f"-{each.stem}.db")]
            homes += [each for each in hipprof if each in groups and name.stem.startswith(f"{each.stem}-")]
        if homes:
            groups[homes[0]] += groups.pop(name)


def _has(group: list[tuple[Path, Format | None]], module: str) -> bool:
    return any(found and found.name == module for _, found in group)


def _drop_second_timelines(groups: _Groups) -> None:
    """rocprof-sys may number its Perfetto files by rank and its databases by pid, and adds a merged copy."""
    systems = [name for name in groups if name.tool == "rocm" and "rocpd" in name.stem]
    databases = [name for name in systems if _has(groups[name], "rocpd")]
    timelines = [name for name in systems if _has(groups[name], "pftrace")]
    copies = [name for name in groups if timelines and name.stem == "merged" and _has(groups[name], "pftrace")]
    if len(timelines) <= len(databases):
        copies += [name for name in timelines if name not in databases]
    for name in copies:
        del groups[name]
