"""Count a timeline that flagprof exported.

The source's caveats stand in for a new audit, which would see less: a slice has fewer graph replays to compare, and
no manifest. A step whose count differs from the one that was exported is lossy.
"""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from flagprof.config.selection import compact
from flagprof.model.events import Events, Trace, events, joined
from flagprof.model.exported import STEP_LANE, STEP_NAME, ExportedRank, ExportInfo
from flagprof.model.step import Step
from flagprof.model.summary import Rank, SummaryOptions
from flagprof.model.timeline import Mark
from flagprof.model.verdicts import Caveat, CheckResult, Level
from flagprof.summarise.completeness import WHOLE_FILE
from flagprof.summarise.marks import find_marks
from flagprof.summarise.steps import summarise_steps

_STEP_RANGE = re.compile("^" + STEP_NAME.format(r"(\d+)") + "$")
_EARLIER_WORK = "[the end of earlier steps' work]"
_BEFORE_ANY_LINK = -2


def summarise_export(trace: Trace, info: ExportInfo, options: SummaryOptions) -> list[Rank]:
    damage = [Caveat(Level.LOSSY, reason) for reason in info.losses]
    damage += [Caveat(Level.BLIND, reason) for reason in info.repairs]
    ranks = []
    for exported in info.ranks:
        rank = _count(trace, exported, options)
        _restore_identity(rank, exported.summary)
        if options.step_pattern:
            _spread_caveats(rank, exported.summary)
        else:
            _restore_steps(rank, exported.summary, damage)
        for caveat in damage:
            rank.note_check(WHOLE_FILE, CheckResult.for_level(caveat.level))
        ranks.append(rank)
    return ranks


def events_of(trace: Trace, exported: ExportedRank, step_pattern: str | None) -> tuple[Trace, list[Mark]]:
    """One rank's part of the timeline, and its steps."""
    tables = {name: table[np.isin(table["process"], exported.pids)] for name, table in trace.tables.items()}
    is_step = tables["ranges"]["lane"] == STEP_LANE
    step_ranges = tables["ranges"][is_step]
    tables["ranges"] = tables["ranges"][~is_step]
    own = Trace(replace(trace.info, rank=exported.summary.rank, totals=exported.totals), trace.strings, **tables)
    if step_pattern:
        return own, find_marks(own.only(exported.pids[0]), step_pattern)
    return own, _marks(step_ranges, trace.strings)


def _marks(step_ranges: Events, strings: list[str]) -> list[Mark]:
    marks = []
    for row in np.sort(step_ranges, order="start_ns"):
        if match := _STEP_RANGE.match(strings[row["name"]]):
            start_ns = int(row["start_ns"])
            marks.append(Mark(int(match[1]), start_ns, start_ns + int(row["duration_ns"]), int(row["process"])))
    return marks


def _count(trace: Trace, exported: ExportedRank, options: SummaryOptions) -> Rank:
    source = exported.summary.source
    if not exported.has_data:
        return Rank(source, trace.info.format, exported.summary.rank)
    own, marks = events_of(trace, exported, options.step_pattern)
    contents = own.contents
    if marks and exported.lag_ns and not options.step_pattern:
        # An event of no length stands for the work that was left out, so that the first step begins where it did.
        earlier_work = events(
            1,
            start_ns=marks[0].start_ns + exported.lag_ns,
            process=exported.pids[0],
            link=_BEFORE_ANY_LINK,
            name=len(own.strings),
        )
        own = replace(own, strings=[*own.strings, _EARLIER_WORK], copies=joined([own.copies, earlier_work]))
    rank = summarise_steps(own, source, marks, options)
    rank.contents = contents
    if rank.unassigned_copies:
        rank.unassigned_copies.pop(_EARLIER_WORK, None)
    return rank


def _restore_identity(rank: Rank, original: Rank) -> None:
    rank.attempt = original.attempt
    rank.world_size = original.world_size
    rank.host = original.host
    rank.device = original.device
    rank.versions = original.versions
    rank.checks = list(original.checks)
    rank.check_results = dict(original.check_results)


def _spread_caveats(rank: Rank, original: Rank) -> None:
    """A pattern has cut other steps than the source's, so what held for any of those may hold for each of these."""
    carried = [caveat for step in original.steps for caveat in step.caveats]
    rank.caveats += original.caveats + carried
    for step in rank.steps:
        step.caveats = list(dict.fromkeys(step.caveats + carried))


def _restore_steps(rank: Rank, original: Rank, damage: list[Caveat]) -> None:
    """Give the rank its source's steps, each with what was counted for it here."""
    counted: dict[int, list[Step]] = {}
    for step in rank.steps:
        counted.setdefault(step.step, []).append(step)
    rank.step_source = original.step_source
    rank.caveats = original.caveats + damage
    rank.steps = []
    with_other_wall = set()
    for source in original.steps:
        step = counted[source.step].pop(0) if counted.get(source.step) else Step(source.step, source.host_ns)
        step.caveats = list(source.caveats)
        step.before_ns = source.before_ns
        if step.untimed_kernels and not step.caveats:  # The release that exported it did not check the times.
            step.caveats.append(Caveat(Level.SUSPECT, "kernels with impossible times stay out of every duration"))
        if source.kernels is not None:
            step.caveats += damage
        if step.kernels != source.kernels:
            reason = f"its source counted {source.kernels or 0} kernel(s), and this file has {step.kernels or 'none'}"
            step.caveats.append(Caveat(Level.LOSSY, reason))
            rank.note_check(WHOLE_FILE, CheckResult.FAILED)
        elif step.wall_ns != source.wall_ns:
            with_other_wall.add(step.step)
        rank.add_steps([step])
    if with_other_wall:
        rank.warnings.append(
            f"The wall time of step(s) {compact(with_other_wall)} differs from the source's, because the GPU lagged "
            "behind a step that was left out. Export adjacent steps."
        )
