"""Carry a rank's verdicts into an exported timeline, and count that timeline when it is read back.

The source's findings stand in for a new audit, which would see less: a slice has fewer graph replays to compare, and
no manifest. A step whose count differs from the one that was exported is lossy.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from flagprof.analysis.completeness import FAILED, WHOLE_FILE, Finding, Level, result_for
from flagprof.analysis.slices import Survey
from flagprof.analysis.steps import summarise_steps
from flagprof.analysis.summary import Lens, Rank, Run, Step
from flagprof.analysis.timeline import Mark, find_marks
from flagprof.config.selection import compact
from flagprof.traces.exported import STEP_LANE, STEP_NAME, ExportedRank, ExportedStep, ExportInfo, Findings
from flagprof.traces.model import TABLES, Trace, events, joined

_STEP = "^" + STEP_NAME.format(r"(\d+)") + "$"
_EARLIER_WORK = "[the end of earlier steps' work]"
_BEFORE_ANY_LINK = -2


def describe(run: Run, survey: Survey, pids: list[int]) -> ExportedRank:
    rank = survey.rank
    findings = list(rank.findings)
    if run.unreadable or (run.missing_ranks and run.run_id):
        findings.append(Finding(Level.LOSSY, "it was exported from a run in which ranks are missing"))
    return ExportedRank(
        pids=pids,
        rank=rank.rank,
        attempt=rank.attempt,
        world_size=rank.world_size,
        host=rank.host,
        device=rank.device,
        step_source=rank.step_source,
        versions=rank.versions,
        unit=rank.unit,
        has_data=survey.first_ns is not None or bool(survey.totals),
        lag_ns=survey.lag_ns,
        totals=survey.totals,
        checks=rank.checks,
        check_results=rank.check_results,
        findings=_pairs(findings),
        steps=[
            ExportedStep(s.step, s.host_ns, s.wall_ns, s.before_ns, s.kernels, _pairs(s.findings)) for s in rank.steps
        ],
    )


def split(
    trace: Trace, info: ExportInfo, source: str, pattern: str | None
) -> Iterator[tuple[str, ExportedRank, Trace, list[Mark]]]:
    """Each rank's source, description, events and steps."""
    for entry in info.ranks:
        tables = {name: (table := getattr(trace, name))[np.isin(table["process"], entry.pids)] for name in TABLES}
        is_step = tables["ranges"]["lane"] == STEP_LANE
        steps = Trace(info, trace.strings, ranges=tables["ranges"][is_step])
        tables["ranges"] = tables["ranges"][~is_step]
        own = Trace(replace(info, rank=entry.rank, totals=entry.totals), trace.strings, **tables)
        marks = find_marks(own.only(entry.pids[0]), pattern) if pattern else _marks(steps)
        yield f"{source} (process {entry.pids[0]})", entry, own, marks


def summarise_export(trace: Trace, info: ExportInfo, source: str, lens: Lens) -> list[Rank]:
    damage = [Finding(Level.LOSSY, reason) for reason in info.losses]
    damage += [Finding(Level.BLIND, reason) for reason in info.repairs]
    trace.strings.append(_EARLIER_WORK)
    ranks = []
    for name, entry, own, marks in split(trace, info, source, lens.step_pattern):
        if marks and entry.lag_ns and not lens.step_pattern:
            where = {"process": entry.pids[0], "link": _BEFORE_ANY_LINK, "name": len(trace.strings) - 1}
            own.copies = joined([own.copies, events(1, start_ns=marks[0].start_ns + entry.lag_ns, **where)])
        rank = summarise_steps(own, name, marks, lens) if entry.has_data else Rank(name, info.format, entry.rank)
        for key in ("attempt", "world_size", "host", "device", "versions", "checks", "check_results"):
            setattr(rank, key, getattr(entry, key))
        (rank.unassigned_copies or {}).pop(_EARLIER_WORK, None)
        if lens.step_pattern:  # Other steps than the source's, so what held for any of those may hold for each.
            carried = [finding for step in entry.steps for finding in _findings(step.findings)]
            rank.findings += _findings(entry.findings) + carried
            for step in rank.steps:
                step.findings = list(dict.fromkeys(step.findings + carried))
        else:
            rank.step_source, rank.findings = entry.step_source, _findings(entry.findings) + damage
            _restore_steps(rank, entry, damage)
        for finding in damage:
            rank.note_check(WHOLE_FILE, result_for(finding.level))
        ranks.append(rank)
    return ranks


def _marks(steps: Trace) -> list[Mark]:
    marks = []
    for row in np.sort(steps.ranges, order="start_ns"):
        if match := re.match(_STEP, steps.strings[row["name"]]):
            start = int(row["start_ns"])
            marks.append(Mark(int(match[1]), start, start + int(row["duration_ns"]), int(row["process"])))
    return marks


def _restore_steps(rank: Rank, entry: ExportedRank, damage: list[Finding]) -> None:
    counted: dict[int, list[Step]] = {}
    for step in rank.steps:
        counted.setdefault(step.step, []).append(step)
    rank.steps, other_wall = [], set()
    for source in entry.steps:
        step = counted[source.step].pop(0) if counted.get(source.step) else Step(source.step, source.host_ns)
        step.findings, step.before_ns = _findings(source.findings), source.before_ns
        if step.untimed_kernels and not step.findings:  # The release that exported it did not check the times.
            step.findings.append(Finding(Level.SUSPECT, "kernels with impossible times stay out of every duration"))
        if source.kernels is not None:
            step.findings += damage
        if step.kernels != source.kernels:
            reason = f"its source counted {source.kernels or 0} kernel(s), and this file has {step.kernels or 'none'}"
            step.findings.append(Finding(Level.LOSSY, reason))
            rank.note_check(WHOLE_FILE, FAILED)
        elif step.wall_ns != source.wall_ns:
            other_wall.add(step.step)
        rank.steps.append(step)
    if other_wall:
        rank.warnings.append(
            f"The wall time of step(s) {compact(other_wall)} differs from the source's, because the GPU lagged behind "
            "a step that was left out. Export adjacent steps."
        )


def _pairs(findings: Iterable[Finding]) -> Findings:
    return [(int(finding.level), finding.reason) for finding in findings]


def _findings(pairs: Findings) -> list[Finding]:
    return [Finding(Level(level), reason) for level, reason in pairs]
