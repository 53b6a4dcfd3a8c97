"""A folder of anyone's Flight Recorder dumps."""

from __future__ import annotations

import re
from pathlib import Path

from flagprof.config.selection import MAX_RANKS
from flagprof.errors import FlagprofError
from flagprof.model.flight import Dump
from flagprof.model.signs import JobSigns, Life, Saved, Signs
from flagprof.model.workers import Workers
from flagprof.traces.flight_recorder import looks_like_dump, read_dump

_NUMBERED = re.compile(r"(?P<prefix>.*?)(?P<rank>\d{1,9})(?P<suffix>(?:\.(?:json|pkl|pickle|txt|bin|dump|gz))*)", re.I)
_RANK_INSIDE = re.compile(r"(?P<prefix>.*rank[-_]?)(?P<rank>\d{1,9})(?P<suffix>[-_.].*)", re.I)


def read_dumps(path: Path, files: list[Path], workers: Workers) -> JobSigns | None:
    """Of the files under `path`. None if none of them is a dump."""
    found = workers.map(_read_if_dump, [file.absolute() for file in files], "Reading dumps")
    dumps = {file: dump for file, dump in zip(files, found, strict=True) if dump}
    if not dumps:
        return None
    job = JobSigns([], world_size=0)
    by_rank = _by_rank(path, files, set(dumps), job.unreadable)
    for rank, file in sorted(by_rank.items()):
        dump = dumps.get(file) or _read(file.absolute())
        if isinstance(dump, str):
            job.unreadable.append(dump)
        else:
            saved = Saved(dumps=[dump], members=dump.members)
            job.ranks.append(Signs(rank=rank, life=Life.UNKNOWN, source=str(file), saved=saved))
    if not job.ranks:
        raise FlagprofError(job.unreadable[0])
    for signs in job.ranks:
        if any(signs.rank not in ranks for ranks in signs.saved.members.values()):
            raise FlagprofError(
                f"{signs.source} is named as rank {signs.rank}'s, but lists a group without that rank. "
                "End each dump's name with its global rank."
            )
    groups = {ranks for signs in job.ranks for ranks in signs.saved.members.values()}
    job.world_size = max([*by_rank, *map(max, groups)]) + 1
    job.missing_ranks = sorted(set(range(job.world_size)) - {signs.rank for signs in job.ranks})
    return job


def _read_if_dump(file: Path) -> Dump | str | None:
    return _read(file) if file.is_file() and looks_like_dump(file) else None


def _read(file: Path) -> Dump | str:
    """Or else what is wrong with it."""
    try:
        return read_dump(file)
    except FlagprofError as error:
        return str(error)


def _by_rank(path: Path, files: list[Path], dumps: set[Path], unreadable: list[str]) -> dict[int, Path]:
    """Only its name gives a dump's rank. A file that is named like the dumps is one, whatever is left of it."""
    names = {file: _RANK_INSIDE.fullmatch(file.name) or _NUMBERED.fullmatch(file.name) for file in files}
    patterns = {(name["prefix"], name["suffix"]) for file in dumps if (name := names[file])}
    by_rank: dict[int, Path] = {}
    for file, name in names.items():
        if name is None or int(name["rank"]) >= MAX_RANKS:
            if file in dumps:
                unreadable.append(f"The name of {file} gives no rank. End it with the rank, as in trace_5.")
        elif (name["prefix"], name["suffix"]) in patterns and (file in dumps or file.is_file()):
            rank = int(name["rank"])
            if rank in by_rank:
                raise FlagprofError(
                    f"{path} has two dumps of rank {rank}: {by_rank[rank]} and {file}. Give the folder of one hang."
                )
            by_rank[rank] = file
    return by_rank
