"""A baseline: what a diff needs of one or more runs, as one small JSON file."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

import msgspec
from msgspec import Struct

from flagprof.errors import FlagprofError
from flagprof.model.names import Names
from flagprof.model.step import Usage
from flagprof.model.summary import Launched, Rank, Run
from flagprof.store import summary as summary_format
from flagprof.store.summary import RankV1

VERSION = 1
_VERSION_KEY = b'"flagprof_baseline"'


class AnyVersion(Struct, frozen=True):
    flagprof_baseline: int


class RunV1(Struct, frozen=True):
    path: str
    ranks: list[RankV1]
    run_id: str | None = None
    other_runs: list[str] = []
    missing_ranks: list[int] = []
    unreadable: list[str] = []
    ignored: list[str] = []
    step_pattern: str | None = None


class BaselineV1(AnyVersion, frozen=True):
    runs: list[RunV1]


def is_baseline(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with open(path, "rb") as file:
            return _VERSION_KEY in file.read(256)
    except OSError:
        return False


def encode(runs: list[Run]) -> bytes:
    """Without paths, hosts or kernels' shapes: the file is meant to be committed."""
    stored = []
    for index, run in enumerate(runs):
        ranks = [summary_format.to_stored(_trimmed(rank)) for rank in run.ranks]
        stored.append(RunV1(f"run {index}", ranks, step_pattern=run.step_pattern))
    return msgspec.json.encode(BaselineV1(VERSION, stored)) + b"\n"


def read(path: Path) -> list[Run]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if msgspec.json.decode(text, type=AnyVersion).flagprof_baseline > VERSION:
            raise FlagprofError(f"{path} is a baseline from a newer flagprof. Upgrade flagprof to read it.")
        return _upgrade(msgspec.json.decode(text, type=BaselineV1), path)
    except (OSError, ValueError, RecursionError) as error:
        raise FlagprofError(f"The baseline {path} cannot be read ({error}). Save it again.") from None


def _upgrade(stored: BaselineV1, path: Path) -> list[Run]:
    runs = [
        Run(
            path=str(path),
            ranks=[summary_format.upgrade(rank) for rank in run.ranks],
            run_id=run.run_id,
            other_runs=run.other_runs,
            missing_ranks=run.missing_ranks,
            unreadable=run.unreadable,
            ignored=run.ignored,
            step_pattern=run.step_pattern,
            is_baseline=True,
        )
        for run in stored.runs
    ]
    if not runs or not all(run.ranks for run in runs):
        raise ValueError("its tables do not fit together")
    return runs


def _trimmed(rank: Rank) -> Rank:
    """Only what a diff uses, with only the names that it needs."""
    names = Names()

    def renamed(usage: Usage) -> Usage:
        indexes = [names.index(rank.names[index], rank.operator_categories.get(index)) for index in usage.name]
        return replace(usage, name=indexes)

    launched = _merged_by_operator(rank, names)
    steps = [
        replace(step, usage=renamed(step.usage), gaps=[], copies=None, exchanges=None, ranges=None)
        for step in rank.steps
    ]
    unassigned = renamed(rank.unassigned)
    label = f"rank {rank.rank}" if rank.manifest else os.path.basename(rank.source.path)
    return replace(
        rank,
        source=replace(rank.source, path=label),
        host=None,
        warnings=[],
        steps=steps,
        unassigned=unassigned,
        unassigned_copies=None,
        unassigned_ranges=None,
        launched=launched,
        names=names.texts,
        operator_categories=names.operator_categories,
        contents=None,
        whole=None,
    )


def _merged_by_operator(rank: Rank, names: Names) -> list[Launched]:
    """One row for each operator, over all its shapes and kernels. The indexes are into `names`."""
    rows: dict[int, Launched] = {}
    for launched in rank.launched:
        operator = names.index(rank.names[launched.operator])
        if operator not in rows:
            rows[operator] = Launched(operator, shapes=names.index(""), kernel=names.index(""))
        merged = rows[operator].steps
        for step, (calls, time_ns) in launched.steps.items():
            calls_so_far, time_so_far_ns = merged.get(step, (0, 0))
            merged[step] = calls_so_far + calls, time_so_far_ns + time_ns
    return list(rows.values())
