"""The ranks of one run of a run directory."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.load.attempts import read_each
from flagprof.load.few_ranks import select_few
from flagprof.load.options import LoadOptions
from flagprof.load.rank_folder import FolderEvents, read_rank
from flagprof.load.runs import Selection, select_run
from flagprof.load.workers import Pool
from flagprof.model.summary import Run


def add_few_ranks(run: Run, options: LoadOptions, pool: Pool) -> bool:
    """Whether the chosen ranks could be found by their folders' names."""
    few = select_few(Path(run.path), options)
    if few:
        _add_selection(run, few, options, pool)
    return few is not None


def add_rank_folders(run: Run, folders: list[Path], options: LoadOptions, pool: Pool) -> None:
    _add_selection(run, select_run(Path(run.path), folders, options.run), options, pool)


def _add_selection(run: Run, selection: Selection, options: LoadOptions, pool: Pool) -> None:
    run.unreadable += selection.unreadable
    stored = selection.run
    if stored is None:
        return
    run.run_id = stored.run_id
    run.other_runs = selection.other_ids
    if stored.ranks[0].folder != Path(run.path):  # Where one rank's folder was asked for, the others are not missed.
        run.missing_ranks = stored.missing_ranks()
    chosen = [each for each in stored.ranks if options.wants(each.manifest.rank)]
    run.unread_ranks = stored.unopened | {each.rank for each in stored.manifests if not options.wants(each.rank)}
    is_alone = len(chosen) == 1 and not pool.scheduler
    for result in read_each(partial(read_rank, workers=pool if is_alone else None), chosen, options, pool):
        if isinstance(result, FlagprofError):
            run.unreadable.append(str(result))
        else:
            rank, captures = result
            if captures is not None:
                rank.events = FolderEvents(captures, options)
            run.ranks.append(rank)
