"""What `flagprof steps` shows first of a job with many ranks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from statistics import median_high

from flagprof.analysis.alike import Group, notable_steps
from flagprof.config.selection import abridged
from flagprof.model.step import Step
from flagprof.model.summary import Rank
from flagprof.output.text import NO_FIGURE, Page, Style, milliseconds, number

_MOST_UNUSUAL_RANKS = 10
_NOUNS = {"kernels": "kernels", "kernel_ns": "kernel time", "compute_ns": "compute", "step_ns": "step time"}


def show_overview(page: Page, ranks: Sequence[Rank], groups: Sequence[Group]) -> None:
    _show_steps(page, ranks)
    _show_groups(page, groups)


def _show_steps(page: Page, ranks: Sequence[Rank]) -> None:
    by_number: dict[int, list[Step]] = {}
    for rank in ranks:
        for step in rank.counted_steps:
            by_number.setdefault(step.step, []).append(step)
    if not by_number:
        return
    slowest = [max(steps, key=lambda step: step.wall_ns or 0) for _, steps in sorted(by_number.items())]
    rows = [_row_of_step(by_number[step.step]) for step in notable_steps(slowest)]
    which = "" if len(rows) == len(slowest) else f", in the last and the most unusual of {len(slowest)} steps"
    page.line(f"Least / median / most over the ranks{which}:")
    page.table(["step", "ranks", "kernels", "kernel ms", "wall ms"], rows)


def _row_of_step(steps: list[Step]) -> list[str]:
    return [
        str(steps[0].step),
        str(len(steps)),
        _spread([step.kernels for step in steps], number),
        _spread([step.kernel_ns for step in steps], milliseconds),
        _spread([step.wall_ns for step in steps], milliseconds),
    ]


def _spread(figures: list[int | None], write: Callable[[float], str]) -> str:
    known = [figure for figure in figures if figure is not None]
    if not known:
        return NO_FIGURE
    return f"{write(min(known))} / {write(median_high(known))} / {write(max(known))}"


def _show_groups(page: Page, groups: Sequence[Group]) -> None:
    unusual = sorted((group for group in groups if group.difference), key=lambda group: -abs(group.difference))
    hidden = unusual[_MOST_UNUSUAL_RANKS:]
    shown = unusual[:_MOST_UNUSUAL_RANKS] + [group for group in groups if not group.difference]
    header = ["stage", "kernels", "kernel ms", "compute ms", "step ms", "completeness", "ranks"]
    first_column = 0 if any(group.stage is not None for group in groups) else 1
    page.line("Medians of the ranks that are alike:")
    page.table(header[first_column:], [_row_of_group(group)[first_column:] for group in shown])
    if hidden:
        page.line(f"  Others that stand out: {_named([group.ranks[0] for group in hidden])}.", Style.DIM)
    if unusual:
        page.line("  A rank that stands out may be one that waits. `flagprof ranks` says who is late.", Style.DIM)


def _row_of_group(group: Group) -> list[str]:
    first = group.ranks[0]
    notes = []
    if group.stands_out_in:
        notes.append(f"stands out, {_NOUNS[group.stands_out_in]} {group.difference:+.0%}")
    if first.attempt:
        notes.append(f"attempt {first.attempt}")
    if first.is_stalled:
        notes.append("stalled")
    return [
        number(group.stage),
        number(group.figures.kernels),
        milliseconds(group.figures.kernel_ns),
        milliseconds(group.figures.compute_ns),
        milliseconds(group.figures.step_ns),
        first.completeness,
        "; ".join([_named(group.ranks), *notes]),
    ]


def _named(ranks: list[Rank]) -> str:
    """Those of one file may have no numbers."""
    names = [rank.source.place or rank.label for rank in ranks if rank.rank is None]
    numbers = abridged(rank.rank for rank in ranks if rank.rank is not None)
    return ", ".join(filter(None, [numbers, *names]))
