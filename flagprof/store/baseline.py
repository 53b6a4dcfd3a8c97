"""A baseline: what a diff needs of one or more runs, as one small JSON file."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from flagprof.analysis.summary import Launched, Rank, Run, Usage
from flagprof.errors import FlagprofError
from flagprof.traces.model import Strings

FORMAT_VERSION = 1
_MARK = b'"flagprof_baseline"'


@dataclass
class _Version:
    flagprof_baseline: int


@dataclass
class _File(_Version):
    runs: list[Run]


def is_baseline(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with open(path, "rb") as file:
            return _MARK in file.read(256)
    except OSError:
        return False


def encode(runs: list[Run]) -> bytes:
    """Without paths, hosts or kernels' shapes: the file is meant to be committed."""
    kept = [
        Run(f"run {index}", [_trimmed(rank) for rank in run.ranks], step_pattern=run.step_pattern)
        for index, run in enumerate(runs)
    ]
    return msgspec.json.encode(_File(FORMAT_VERSION, kept)) + b"\n"


def read(path: Path) -> list[Run]:
    try:
        data = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        if msgspec.json.decode(data, type=_Version).flagprof_baseline > FORMAT_VERSION:
            raise FlagprofError(f"{path} is a baseline from a newer flagprof. Upgrade flagprof to read it.")
        runs = msgspec.json.decode(data, type=_File).runs
        if not runs or not all(run.ranks and all(map(_is_consistent, run.ranks)) for run in runs):
            raise ValueError("its tables do not fit together")
    except (OSError, ValueError, RecursionError) as error:
        raise FlagprofError(f"The baseline {path} cannot be read ({error}). Save it again.") from None
    return [replace(run, path=str(path)) for run in runs]


def _trimmed(rank: Rank) -> Rank:
    names = Strings()

    def renamed(usage: Usage) -> Usage:
        return replace(usage, name=[names[rank.names[index]] for index in usage.name])

    by_operator: dict[int, Launched] = {}
    for launched in rank.launched:
        operator = names[rank.names[launched.operator]]
        merged = by_operator.setdefault(operator, Launched(operator, names[""], names[""])).steps
        for step, (calls, time_ns) in launched.steps.items():
            before = merged.get(step, (0, 0))
            merged[step] = before[0] + calls, before[1] + time_ns
    steps = [replace(step, usage=renamed(step.usage), gaps=[], copies=None) for step in rank.steps]
    unassigned = renamed(rank.unassigned)
    return replace(
        rank,
        source=f"rank {rank.rank}" if rank.manifest else os.path.basename(rank.source),
        host=None,
        manifest={},
        warnings=[],
        steps=steps,
        unassigned=unassigned,
        unassigned_copies=None,
        launched=list(by_operator.values()),
        names=list(names),
    )


def _is_consistent(rank: Rank) -> bool:
    usages = [rank.unassigned, *(step.usage for step in rank.steps)]
    indexes = [index for usage in usages for index in usage.name]
    indexes += [index for each in rank.launched for index in (each.operator, each.shapes, each.kernel)]
    return (
        not rank.manifest
        and all(len(usage.name) == len(usage.calls) == len(usage.time_ns) for usage in usages)
        and all(0 <= index < len(rank.names) for index in indexes)
    )
