"""`flagprof steps` for a terminal, and the warnings that every command gives about a run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from flagprof.analysis import alike
from flagprof.analysis.breakdown import JobBreakdown, of_ranks
from flagprof.config.selection import abridged
from flagprof.model.categories import Rules
from flagprof.model.step import Step
from flagprof.model.summary import Rank, Run, Unit
from flagprof.model.verdicts import Caveat, Completeness
from flagprof.output.between import gap_lines
from flagprof.output.breakdown import show_gaps, show_job_breakdown, show_rank_breakdown
from flagprof.output.overview import show_overview
from flagprof.output.text import NO_FIGURE, Page, Style, capitalised, counted, milliseconds, number
from flagprof.output.watched import parts_lines, stall_lines

if TYPE_CHECKING:
    from flagprof.model.manifest import Manifest

_MOST_RANKS = 8
_MOST_WATCHED_STEPS = 10
_COLUMNS: dict[str, Callable[[Step], str]] = {
    "step": lambda step: str(step.step),
    "kernels": lambda step: number(step.kernels),
    "kernel ms": lambda step: milliseconds(step.kernel_ns),
    "operators": lambda step: number(step.operators),
    "host ms": lambda step: milliseconds(step.host_ns),
    "wall ms": lambda step: milliseconds(step.wall_ns),
    "between ms": lambda step: milliseconds(step.gap_ns),
    "completeness": lambda step: "watched" if step.only_watched else step.completeness,
}


def warnings(run: Run) -> list[str]:
    """What the user must hear whichever command read the run. Ranks that say the same share a line."""
    lines = [f"Skipped: {message}" for message in (*run.unreadable, *run.ignored)]
    if run.missing_ranks:
        lines.append(f"Rank(s) {abridged(run.missing_ranks)} were requested but never reported to {run.path}.")
    ranks_by_warning: dict[str, list[Rank]] = {}
    for rank in run.ranks:
        for warning in dict.fromkeys(rank.warnings):
            ranks_by_warning.setdefault(warning, []).append(rank)
    for warning, ranks in ranks_by_warning.items():
        lines.append(f"{list_ranks(ranks)}: {warning}")
    return lines


def list_ranks(ranks: list[Rank]) -> str:
    """As in `ranks 0-3, rank 5 (attempt 1)`. Other people's traces go by their files."""
    numbers = []
    names = []
    for rank in ranks:
        if rank.manifest is None:
            names.append(str(rank.source))
        elif rank.attempt or rank.rank is None:
            names.append(rank.label)
        else:
            numbers.append(rank.rank)
    if numbers:
        noun = "rank" if len(numbers) == 1 else "ranks"
        names.insert(0, f"{noun} {abridged(numbers)}")
    return ", ".join(names)


def show_steps(
    page: Page, run: Run, top: int | None, breakdown: JobBreakdown | None, rules: Rules, stages: Mapping[int, int]
) -> None:
    """Show `top` ranks, after an overview where there are more. 0 is every rank and step, and None one of each kind."""
    title = run.path
    if run.run_id:
        title += f", run {run.run_id}"
    page.line(f"{title}: {run.completeness}", Style.BOLD)
    last_attempts = {rank.rank: rank for rank in run.ranks}.values()
    if stalled := [rank for rank in last_attempts if rank.is_stalled]:
        page.line(f"Stalled: {list_ranks(stalled)}. `flagprof status` shows who holds the job.", Style.BAD)
    if breakdown:
        show_job_breakdown(page, breakdown, _is_one_job(run))
    shown = run.ranks
    most = _MOST_RANKS if top is None else top
    if 0 < most < len(run.ranks):
        if breakdown:
            page.line()
        if _is_one_job(run):
            groups = alike.fold(run.ranks, stages)
            show_overview(page, run.ranks, groups)
            shown = [group.ranks[0] for group in groups[:most]]
            if top is not None:
                shown += [rank for group in groups for rank in group.ranks[1:]][: top - len(shown)]
            order = "the least complete and the most unusual first"
        else:
            _show_files(page, run)
            shown = sorted(run.ranks, key=lambda rank: rank.completeness is Completeness.COMPLETE)[:most]
            order = "the least complete first"
        page.line(f"  {len(shown)} of {len(run.ranks)} ranks in full, {order}. --top 0 shows all.", Style.DIM)
    for rank in shown:
        page.line()
        page.line(f"{_title_of_rank(rank, run)}: {rank.completeness}")
        _show_steps_of_rank(page, rank, every_step=top == 0)
        for line in _footnotes(rank):
            page.line(f"  {line}")
        if breakdown:
            if len(run.ranks) > 1 and (own := of_ranks([rank], rules)):
                show_rank_breakdown(page, own)
            show_gaps(page, rank)
    checks = [[result, check] for check, result in run.check_results.items()]
    if checks:
        page.line()
        page.table(["result", "check"], checks)


def _is_one_job(run: Run) -> bool:
    """Other people's traces are taken for one job where each has a rank of its own, or all are in one file."""
    if run.run_id or len({rank.source.path for rank in run.ranks}) == 1:
        return True
    numbers = {(rank.rank, rank.source.device) for rank in run.ranks if rank.rank is not None}
    return len(numbers) == len(run.ranks)


def _show_files(page: Page, run: Run) -> None:
    rows = [
        [
            number(rank.rank),
            abridged(step.step for step in rank.steps) or NO_FIGURE,
            number(rank.kernels),
            milliseconds(rank.kernel_ns),
            rank.completeness,
            str(rank.source),
        ]
        for rank in run.ranks
    ]
    page.table(["rank", "steps", "kernels", "kernel ms", "completeness", "file"], rows)


def _title_of_rank(rank: Rank, run: Run) -> str:
    facts = [rank.label, rank.host, rank.device]
    # The label of a rank with no number is its file, and a run of one file has that as its title.
    if rank.manifest is None and rank.rank is not None and str(rank.source) != run.path:
        facts.append(str(rank.source))
    return ", ".join(fact for fact in facts if fact)


def _show_steps_of_rank(page: Page, rank: Rank, every_step: bool) -> None:
    watched = rank.watched_steps
    captured = rank.captured_steps
    on_gaps = gap_lines(rank)
    shown = rank.steps
    if not every_step:
        latest = list(watched.only(slice(-_MOST_WATCHED_STEPS, None))) if watched else []
        shown = sorted([*alike.notable_steps(captured), *latest], key=lambda step: step.step)
    if shown:
        header = [heading for heading in _COLUMNS if on_gaps or heading != "between ms"]
        page.table(header, [[_COLUMNS[heading](step) for heading in header] for step in shown])
    shown_watched = sum(step.only_watched for step in shown)
    lines = []
    if len(shown) - shown_watched < len(captured):
        lines.append(f"Of {len(captured)} captured steps, these are the last and the most unusual. --top 0 shows all.")
    if watched:
        host_ns = watched.host_ns
        lines.append(
            f"{len(watched)} steps were only watched ({len(watched) - shown_watched} not shown): "
            f"median {milliseconds(float(np.median(host_ns)))} ms, slowest {milliseconds(host_ns.max())} ms "
            f"at step {watched.numbers[host_ns.argmax()]}."
        )
        lines += parts_lines(rank)
    for line in (*lines, *on_gaps, *stall_lines(rank.stalls)):
        page.line(f"  {line}")


def _footnotes(rank: Rank) -> list[str]:
    lines = [_totals(rank)]
    if rank.summary_only:
        lines.append("It is a summary with no timestamps, so it has no steps.")
    elif not rank.steps and rank.manifest is None:
        lines.append("It has no steps. If its ranges mark them under other names, give --step-pattern.")
    lines += [_caveat_line(caveat, rank) for caveat in rank.all_caveats]
    if rank.manifest is not None:
        lines += _footnotes_of_capture(rank.manifest)
    return lines


def _totals(rank: Rank) -> str:
    if rank.kernels is None:
        return "No counts." if rank.steps else "No data."
    if rank.inclusive_ns:
        return "Its functions stand in for kernels. `flagprof kernels` lists them."
    if rank.unit is Unit.OPERATORS:
        return "No GPU activity, so operators stand in for kernels."
    totals = f"{counted(rank.kernels, 'kernel')} in {milliseconds(rank.kernel_ns)} ms"
    return f"{totals}, {rank.unassigned_kernels} of them in no step."


def _caveat_line(caveat: Caveat, rank: Rank) -> str:
    if caveat in rank.caveats:
        return f"{capitalised(caveat.reason)}."
    steps = [step.step for step in rank.captured_steps if caveat in step.caveats]
    return f"Step {abridged(steps)}: {caveat.reason}."


def _footnotes_of_capture(manifest: Manifest) -> list[str]:
    """What set off the capture, and what it cost."""
    lines = []
    if manifest.slow_steps:
        lines.append(f"Slow step(s) that set off a capture: {abridged(manifest.slow_steps)}.")
    times = manifest.step_times
    if times and times.during_ns:
        medians_ns = {"before": times.before_ns, "during": times.during_ns, "after": times.after_ns}
        medians = ", ".join(f"{milliseconds(time_ns)} {when}" for when, time_ns in medians_ns.items() if time_ns)
        stall_ns = manifest.longest_stop_stall_ns or 0
        lines.append(f"Median step in ms: {medians} the window. Saving stalled training for {stall_ns / 1e9:.2f} s.")
    return lines
