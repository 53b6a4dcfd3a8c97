"""The commands as functions. Each returns what its command prints under `--json`, and raises FlagprofError."""

from __future__ import annotations

import dataclasses
import json as plain_json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from flagprof.analysis.diff import compare as differences
from flagprof.analysis.flat import flat_profile
from flagprof.analysis.job.ranks import compare_ranks
from flagprof.analysis.narrowing import narrow
from flagprof.errors import FlagprofError, say
from flagprof.load.loader import load
from flagprof.load.options import LoadOptions
from flagprof.load.workers import Progress
from flagprof.model.summary import Run, SummaryOptions
from flagprof.output import json
from flagprof.output.steps import warnings
from flagprof.store import baseline

AnyPath = str | os.PathLike[str]
Numbers = int | str | Iterable[int] | None
"""One number, several, or text like `"0-3,8"`."""

_GROUPINGS = ("kernel", "category", "operator")


def steps(
    path: AnyPath, *, rank: Numbers = None, run: str | None = None, step_pattern: str | None = None
) -> dict[str, Any]:
    """Kernels and time for each rank and step, and whether they can be trusted."""
    result = narrow(_read(path, run, step_pattern)[-1], _text(rank), None)
    if not result.has_watched_steps:
        _require_data(result)
    return _document(json.steps(result))


def kernels(
    path: AnyPath,
    *,
    by: str = "kernel",
    rank: Numbers = None,
    step: Numbers = None,
    run: str | None = None,
    step_pattern: str | None = None,
) -> dict[str, Any]:
    """The flat profile, by `kernel`, `category` or `operator`."""
    if by not in _GROUPINGS:
        raise FlagprofError(f"Kernels cannot be grouped by {by!r}. Choose one of: {', '.join(_GROUPINGS)}.")
    result = narrow(_read(path, run, step_pattern, operators=by == "operator")[-1], _text(rank), _text(step))
    _require_data(result)
    return _document(json.kernels(result, flat_profile(result.ranks, by, ())))


def diff(base: AnyPath, new: AnyPath, *, step_pattern: str | None = None) -> dict[str, Any]:
    """What changed from `base` to `new`, by how much, and whether that is beyond the noise."""
    before, after = (_read(path, None, step_pattern, operators=True) for path in (base, new))
    return _document(json.diff(differences.diff(before, after, differences.Thresholds())))


def ranks(path: AnyPath, *, run: str | None = None, step_pattern: str | None = None) -> dict[str, Any]:
    """Which rank holds the others up, and why."""
    return _document(dataclasses.asdict(compare_ranks(_read(path, run, step_pattern)[-1])))


def _read(path: AnyPath, run_id: str | None, step_pattern: str | None, operators: bool = False) -> list[Run]:
    if not isinstance(path, (str, os.PathLike)):
        raise FlagprofError(f"{path!r} is no path. Give one run directory, folder or file, as a string or a Path.")
    return read_runs(Path(path), LoadOptions(run_id, SummaryOptions(step_pattern, (), operators)))


def read_runs(path: Path, options: LoadOptions, progress: Progress | None = None) -> list[Run]:
    """One run, unless the path is a baseline of repeats. Whatever is wrong with it is said on standard error."""
    if baseline.is_baseline(path):
        if options.summary.categories:
            raise FlagprofError(f"The baseline {path} holds the built-in categories. Leave out --categories.")
        return baseline.read(path)
    run = load(path, options, progress)
    if run.other_runs and not options.run:
        say(f"Reading run {run.run_id}. {path} also holds: {', '.join(run.other_runs)}. Choose with --run.")
    if run.step_pattern and not run.run_id and not any(rank.steps for rank in run.ranks):
        say(f"WARNING: The step pattern {run.step_pattern} matches no range in {path}.")
    for warning in warnings(run):
        say(f"WARNING: {warning}")
    return [run]


def _require_data(run: Run) -> None:
    if not run.has_data:
        raise FlagprofError(" ".join([f"{run.path} holds no data.", *warnings(run)]))


def _text(numbers: Numbers) -> str | None:
    if numbers is None or isinstance(numbers, str):
        return numbers
    return ",".join(map(str, numbers)) if isinstance(numbers, Iterable) else str(numbers)


def _document(result: dict[str, Any]) -> dict[str, Any]:
    document: dict[str, Any] = plain_json.loads(json.dumps(result))
    return document
