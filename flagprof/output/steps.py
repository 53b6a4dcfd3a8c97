"""`flagprof steps` for a terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from statistics import median

from flagprof.config.selection import compact
from flagprof.model.summary import Rank, Run, Step
from flagprof.output.text import Page, counted, milliseconds, number

_WATCHED_SHOWN = 10


def warnings(run: Run) -> list[str]:
    """What the user must hear whichever command read the run. Ranks that say the same share a line."""
    lines = [f"Skipped: {message}" for message in (*run.unreadable, *run.ignored)]
    if run.missing_ranks:
        lines.append(f"Rank(s) {compact(run.missing_ranks)} were requested but never reported to {run.path}.")
    speakers: dict[str, list[Rank]] = {}
    for rank in run.ranks:
        for warning in dict.fromkeys(rank.warnings):
            speakers.setdefault(warning, []).append(rank)
    for warning, ranks in speakers.items():
        plain = [rank.rank for rank in ranks if rank.rank is not None and rank.manifest and not rank.attempt]
        named = [
            rank.label if rank.manifest else str(rank.source) for rank in ranks if not rank.manifest or rank.attempt
        ]
        who = [f"rank{'s' * (len(plain) > 1)} {compact(plain)}"] * bool(plain) + named
        lines.append(f"{', '.join(who)}: {warning}")
    return lines


def show_steps(page: Page, run: Run, top: int, breakdown: bool) -> None:
    page.line(f"{run.path}{f', run {run.run_id}' if run.run_id else ''}: {run.completeness}", "bold")
    shown = run.ranks
    if 0 < top < len(shown):
        one_job = run.run_id or len({rank.rank for rank in shown} - {None}) == len(shown)
        (_show_overview if one_job else _show_files)(page, run)
        shown = sorted(shown, key=lambda rank: rank.completeness == "complete")[:top]
        page.line(f"  {top} of {len(run.ranks)} ranks follow, the least complete first. --top 0 shows all.", "dim")
    for rank in shown:
        page.line()
        file = (
            str(rank.source) if rank.rank is not None and not rank.manifest and str(rank.source) != run.path else None
        )
        page.line(", ".join(filter(None, [rank.label, rank.host, rank.device, file])) + f": {rank.completeness}")
        watched = [step for step in rank.steps if step.only_watched]
        hidden = {step.step for step in watched[:-_WATCHED_SHOWN]} if top else set()
        if rank.steps:
            page.table(
                ["step", "kernels", "kernel ms", "operators", "host ms", "wall ms", "completeness"],
                (
                    [
                        str(step.step),
                        number(step.kernels),
                        milliseconds(step.kernel_ns),
                        number(step.operators),
                        milliseconds(step.host_ns),
                        milliseconds(step.wall_ns),
                        step.completeness,
                    ]
                    for step in rank.steps
                    if step.step not in hidden
                ),
            )
        if watched:
            slowest, usual = max(watched, key=lambda step: step.host_ns), median(step.host_ns for step in watched)
            page.line(
                f"  {len(watched)} steps were only watched ({len(hidden)} not shown): median {milliseconds(usual)} ms, "
                f"slowest {milliseconds(slowest.host_ns)} ms at step {slowest.step}."
            )
        for line in _footnotes(rank):
            page.line(f"  {line}")
        if breakdown and rank.counted_steps:
            _show_breakdown(page, rank.counted_steps)
    if checks := run.check_results:
        page.line()
        page.table(["result", "check"], ([result, check] for check, result in checks.items()))


def _show_files(page: Page, run: Run) -> None:
    page.table(
        ["rank", "steps", "kernels", "kernel ms", "completeness", "file"],
        (
            [
                number(rank.rank),
                compact(step.step for step in rank.steps) or "-",
                number(rank.kernels),
                milliseconds(rank.kernel_ns),
                rank.completeness,
                str(rank.source),
            ]
            for rank in run.ranks
        ),
    )


def _show_overview(page: Page, run: Run) -> None:
    by_number: dict[int, list[Step]] = {}
    for rank in run.ranks:
        for step in rank.counted_steps:
            by_number.setdefault(step.step, []).append(step)

    def spread(steps: list[Step], name: str, write: Callable[[float], str]) -> str:
        values = sorted(getattr(step, name) for step in steps)
        return " / ".join(write(values[index]) for index in (0, len(values) // 2, -1))

    page.line("Least / median / most over the ranks:")
    page.table(
        ["step", "ranks", "kernels", "kernel ms", "wall ms"],
        (
            [str(key), str(len(steps)), spread(steps, "kernels", number)]
            + [spread(steps, name, milliseconds) for name in ("kernel_ns", "wall_ns")]
            for key, steps in sorted(by_number.items())
        ),
    )


def _show_breakdown(page: Page, steps: list[Step]) -> None:
    wall_ns = sum(step.wall_ns or 0 for step in steps)
    parts = sum((Counter(step.parts) for step in steps), Counter[str]())
    page.line()
    page.table(
        ["ms a step", "share", "part"],
        ([milliseconds(ns / len(steps)), f"{ns / wall_ns:.1%}", name] for name, ns in parts.most_common()),
    )
    if names := list(dict.fromkeys(name for step in steps for name in step.phases)):
        host_ns, kernels, kernel_ns = (
            [sum(getattr(step.phases.get(name), key, 0) for step in steps) / len(steps) for name in names]
            for key in ("host_ns", "kernels", "kernel_ns")
        )
        page.line()
        columns = map(milliseconds, host_ns), map(number, kernels), map(milliseconds, kernel_ns), names
        page.table(["host ms", "kernels", "kernel ms", "phase"], zip(*columns, strict=True))
    if gaps := sorted(((gap, step.step) for step in steps for gap in step.gaps), key=lambda each: -each[0].duration_ns):
        page.line()
        page.table(
            ["idle ms", "in step", "at ms", "the host was in"],
            (
                [milliseconds(gap.duration_ns), str(key), milliseconds(gap.offset_ns), gap.host or "untraced code"]
                for gap, key in gaps[:5]
            ),
        )


def _footnotes(rank: Rank) -> list[str]:
    lines = []
    if rank.kernels is None:
        lines.append("No counts." if rank.steps else "No data.")
    elif rank.unit == "operators":
        lines.append("No GPU activity, so operators stand in for kernels.")
    else:
        totals = f"{counted(rank.kernels, 'kernel')} in {milliseconds(rank.kernel_ns)} ms"
        lines.append(f"{totals}, {rank.unassigned_kernels} of them in no step.")
    if rank.summary_only:
        lines.append("It is a summary with no timestamps, so it has no steps.")
    elif not rank.steps and not rank.manifest:
        lines.append("It has no steps. If its ranges mark them under other names, give --step-pattern.")
    for caveat in rank.all_caveats:
        steps = [step.step for step in rank.steps if caveat in step.caveats]
        where = f"Step {compact(steps)}: " if steps and caveat not in rank.caveats else ""
        lines.append(f"{where}{caveat.reason}." if where else f"{caveat.reason[0].upper()}{caveat.reason[1:]}.")
    if rank.manifest is None:
        return lines
    if rank.manifest.slow_steps:
        lines.append(f"Slow step(s) that set off a capture: {compact(rank.manifest.slow_steps)}.")
    times = rank.manifest.step_times
    if times and times.during_ns:
        medians = {"before": times.before_ns, "during": times.during_ns, "after": times.after_ns}
        shown = ", ".join(f"{milliseconds(time_ns)} {when}" for when, time_ns in medians.items() if time_ns)
        stall = rank.manifest.longest_stop_stall_ns or 0
        lines.append(f"Median step in ms: {shown} the window. Saving stalled training for {stall / 1e9:.2f} s.")
    return lines
