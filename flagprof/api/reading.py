"""Load the paths that a question names, and say on standard error whatever is wrong with them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from flagprof.api import arguments
from flagprof.config.selection import Ranks
from flagprof.errors import FlagprofError, say
from flagprof.load.archives import discover_unpacked
from flagprof.load.discover import Found
from flagprof.load.loader import load
from flagprof.load.options import LoadOptions
from flagprof.load.shelf import TraceShelf
from flagprof.load.workers import Pool
from flagprof.model.categories import Rules
from flagprof.model.summary import Detail, Run, SummaryOptions
from flagprof.output.progress import progress_bar
from flagprof.output.steps import warnings
from flagprof.store import baseline


class EmptyRunError(FlagprofError):
    """A run has no counts. The warnings that were said as it was read give the cause."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)  # Unpickling passes `args` back to this method.
        self.run = run

    def __str__(self) -> str:
        return f"{self.run.path} holds no data. The warnings above give the cause."

    def with_causes(self) -> str:
        return " ".join([f"{self.run.path} holds no data.", *warnings(self.run)])


@dataclass(frozen=True)
class Reader:
    options: LoadOptions
    pool: Pool
    find: Callable[[Path], Found]
    """As `discover_unpacked`, but it walks each path only once."""

    @classmethod
    def of(
        cls,
        *,
        step_pattern: str | None,
        no_cache: bool,
        categories: arguments.AnyPath | None = None,
        scheduler: str | None = None,
        operators: bool = False,
        detail: Detail = Detail.EVERYTHING,
    ) -> Reader:
        """Checks the options that the questions share. `operators` is as in `SummaryOptions`."""
        summary = SummaryOptions(
            step_pattern=arguments.optional_pattern("step_pattern", step_pattern),
            categories=_read_rules(arguments.optional_path("categories", categories)),
            operators=operators,
        )
        options = LoadOptions(summary=summary, detail=detail, use_cache=not arguments.switch("no_cache", no_cache))
        return cls(options, pool_of(scheduler), functools.cache(discover_unpacked))

    @property
    def rules(self) -> Rules:
        """The user's own categories."""
        return self.options.summary.categories

    def with_shelf(self, shelf: TraceShelf) -> Reader:
        return replace(self, options=replace(self.options, shelf=shelf))

    def for_ranks(self, ranks: str | None) -> Reader:
        """One that may leave the other ranks unread. `narrow` still has to follow."""
        spans = None if ranks is None else Ranks.spans_of(ranks, "rank")
        return replace(self, options=replace(self.options, ranks=spans))

    def load(self, path: Path, run_id: str | None = None) -> Run:
        """A run directory or traces, with no warnings."""
        return load(path, replace(self.options, run=run_id), self.pool, self.find)

    def runs(self, path: Path, run_id: str | None = None) -> list[Run]:
        """One run, unless the path is a baseline of repeats."""
        if baseline.is_baseline(path):
            if self.rules:
                raise FlagprofError(f"The baseline {path} holds the built-in categories. Leave out --categories.")
            return baseline.read(path)
        run = self.load(path, run_id)
        if run.other_runs and not run_id:
            say(f"Reading run {run.run_id}. {path} also holds: {', '.join(run.other_runs)}. Choose with --run.")
        if run.step_pattern and not run.run_id and not any(rank.steps for rank in run.ranks):
            warn([f"The step pattern {run.step_pattern} matches no range in {path}."])
        warn(warnings(run))
        return [run]

    def run(self, path: Path, run_id: str | None = None) -> Run:
        """The path's run, or the last of a baseline's repeats."""
        runs = self.runs(path, run_id)
        if len(runs) > 1:
            say(f"{path} holds {len(runs)} runs. This is the last.")
        return runs[-1]


def pool_of(scheduler: str | None) -> Pool:
    return Pool(arguments.optional_text("scheduler", scheduler), progress_bar)


def require_data(run: Run) -> None:
    if not run.has_data:
        raise EmptyRunError(run)


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        say(f"WARNING: {message}")


def _read_rules(file: Path | None) -> tuple[tuple[str, str], ...]:
    if file is None:
        return ()
    from flagprof.config.categories import read_rules  # YAML is slow to import.

    return read_rules(file)
