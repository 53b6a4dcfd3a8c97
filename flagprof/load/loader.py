"""From a path to the summaries of its ranks.

What only a run directory needs is imported once one is found, so that a command on a trace starts sooner.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.load.archives import discover_unpacked
from flagprof.load.attempts import read_each
from flagprof.load.discover import Found
from flagprof.load.options import LoadOptions
from flagprof.load.recordings import RecordingEvents, cached_ranks, read_ranks
from flagprof.load.workers import Pool
from flagprof.model.exported import EXPORT_FORMAT
from flagprof.model.summary import Rank, Run
from flagprof.summarise.marks import compile_pattern
from flagprof.traces import readers
from flagprof.traces.problems import NoDataError, OtherOutputError
from flagprof.traces.readers import Recording


def load(
    path: Path,
    options: LoadOptions,
    pool: Pool | None = None,
    find: Callable[[Path], Found] = discover_unpacked,
) -> Run:
    """Raises FlagprofError only where nothing at all can be read. Single failures are listed in the result.

    `find` may give what an earlier `discover_unpacked` found, which saves a walk.
    """
    if options.summary.step_pattern:
        compile_pattern(options.summary.step_pattern)  # A bad one is refused before any file is read.
    pool = pool or Pool()
    if pool.scheduler:  # Its workers are in other folders.
        path = path.absolute()
    run = Run(str(path), [], step_pattern=options.summary.step_pattern)
    if not _add_few_ranks(run, options, pool):
        _add_found(run, find(path), options, pool)
    if not run.ranks and (run.unreadable or not run.unread_ranks):
        nothing = (
            f"{path} holds no run directory and no trace that flagprof reads. Check the path. "
            "For dumps of the Flight Recorder, use `flagprof status`."
        )
        raise FlagprofError("\n".join(run.unreadable or run.ignored) or nothing)
    run.ranks.sort(key=_order)
    return run


def _order(rank: Rank) -> tuple[bool, int, int, str, int, int]:
    source = rank.source
    return rank.rank is None, rank.rank or 0, rank.attempt, source.path, source.process or 0, source.device or 0


def _add_few_ranks(run: Run, options: LoadOptions, pool: Pool) -> bool:
    """Whether ranks were chosen, and could be found by their folders' names."""
    if options.ranks is None:
        return False
    from flagprof.load.run_directory import add_few_ranks

    return add_few_ranks(run, options, pool)


def _add_found(run: Run, found: Found, options: LoadOptions, pool: Pool) -> None:
    if found.archives and pool.scheduler:
        raise FlagprofError(
            f"Dask's workers cannot see into {found.archives[0]}. Unpack it first, or leave out --scheduler."
        )
    path = Path(run.path)
    run.files += found.archives
    run.unreadable += found.unreadable
    run.ignored += found.ignored
    if found.rank_folders:
        from flagprof.load.run_directory import add_rank_folders

        add_rank_folders(run, found.rank_folders, options, pool)
    elif options.run:
        raise FlagprofError(f"{path} is no run directory of flagprof's, so it has no runs. Leave out --run.")
    else:
        _add_recordings(run, found.recordings, options, pool)


def _add_recordings(run: Run, recordings: list[Recording], options: LoadOptions, pool: Pool) -> None:
    def add(recording: Recording, ranks: list[Rank]) -> None:
        for rank in ranks:
            rank.events = RecordingEvents(recording, options)
        run.ranks += ranks

    run.files += [file for recording in recordings for file in recording.files]
    unread = []
    for recording in recordings:
        if cached := cached_ranks(recording, options):
            add(recording, cached)
        else:
            unread.append(recording)
    failures = {}
    for recording, result in zip(unread, read_each(read_ranks, unread, options, pool), strict=True):
        if isinstance(result, FlagprofError):
            failures[recording] = result
        else:
            add(recording, result)
    _pass_over_exports(run)
    _note_failures(run, failures)


def _pass_over_exports(run: Run) -> None:
    """A slice that was saved beside its source would count twice."""
    originals = {rank.rank for rank in run.ranks if rank.format != EXPORT_FORMAT}
    copies = {rank.source for rank in run.ranks if rank.format == EXPORT_FORMAT and rank.rank in originals}
    run.ranks = [rank for rank in run.ranks if rank.source not in copies]
    for source in sorted(copies, key=str):
        run.ignored.append(f"{source} is an export, and its rank's own trace is here too.")


def _note_failures(run: Run, failures: dict[Recording, FlagprofError]) -> None:
    """A file that could not be read is missed, unless it is no rank's trace."""
    present = {rank.rank for rank in run.ranks if rank.rank is not None}
    for recording, error in failures.items():
        # A rank's helper processes leave empty recordings beside its own.
        is_of_a_helper = isinstance(error, NoDataError) and readers.rank_in_name(recording.path) in present
        if is_of_a_helper or isinstance(error, OtherOutputError):
            run.ignored.append(str(error))
        else:
            run.unreadable.append(str(error))
