"""`flagprof diff` for a terminal. Markdown and the report use the same sentences and tables."""

from __future__ import annotations

from dataclasses import dataclass

from flagprof.analysis.diff.cause import Holdup
from flagprof.analysis.diff.changes import Change, Part, Status
from flagprof.analysis.diff.compare import Diff
from flagprof.analysis.diff.context import Difference
from flagprof.analysis.diff.means import Metric
from flagprof.analysis.diff.metrics import MetricName
from flagprof.analysis.diff.verdicts import SideName, Verdict
from flagprof.model.parts import OTHER
from flagprof.model.summary import Unit
from flagprof.output import diff_job, diff_modules
from flagprof.output.between import NAMES
from flagprof.output.text import NO_FIGURE, Page, Style, Table, counted, first, milliseconds, number

_LABELS = {
    MetricName.KERNELS: "kernels",
    MetricName.OPERATORS: "operators",
    MetricName.KERNEL_NS: "kernel ms",
    MetricName.COMPUTE_NS: "compute ms",
    MetricName.WALL_NS: "wall ms",
    MetricName.BETWEEN_NS: "between ms",
}
_WORK_NOUNS = {MetricName.KERNEL_NS: "kernel time", MetricName.COMPUTE_NS: "compute"}
_MOST_PARTS_IN_HEADLINE = 4
_NEGLIGIBLE_RATIO = 20
"""The headline leaves out a part whose change is so many times smaller than the largest."""
_NOTABLE_GAP_SHARE = 0.05
_UNSET = "(unset)"


@dataclass
class MetricText:
    """One metric's figures, as they are shown."""

    label: str
    base: str
    new: str
    change: str
    percent: str | None
    """None where the base is zero."""
    noise: str
    verdict: Verdict


@dataclass
class Section:
    """One of the tables that follow the answer."""

    title: str
    table: Table
    is_prominent: bool = False
    """Whether the report shows it unfolded."""


def show_diff(page: Page, result: Diff, top: int) -> None:
    opening, *others = answer(result)
    page.line(f"{result.verdict}: {opening}", result.verdict)
    for line in others:
        page.line(line)
    page.table(*metric_table(result))
    for line in (scope(result), *result.notes):
        page.line(line, Style.DIM)
    for section in sections(result, top, shared=False):
        page.line()
        page.line(section.title, Style.BOLD)
        page.table(*section.table)


def answer(result: Diff) -> list[str]:
    """The lines that every output opens with. The first follows the verdict, and is the cause where there is one."""
    lines = [_main_changes(result)]
    if result.cause:
        lines.insert(0, diff_job.cause_text(result.cause, result.unit))
    if by_module := diff_modules.sentence(result):
        lines.append(by_module)
    return lines


def _main_changes(result: Diff) -> str:
    """The change in time and in count, in one line that begins with what decided the verdict."""
    wall = result.metrics[MetricName.WALL_NS]
    work = result.metrics[result.work_metric]
    work_time = f"{milliseconds(work.delta, '+')} ms of {_WORK_NOUNS[result.work_metric]}"
    time = f"{work_time} in all" if wall.delta is None else _wall_change(wall, result)
    count = _count_change(result.metrics[MetricName.count_of(result.unit)], result.unit)
    in_stages = diff_job.uneven_compute(result.stages)
    between = result.metrics[MetricName.BETWEEN_NS]
    if _decides(between, result) and wall.verdict is not result.verdict:
        return f"{_between_change(between, result)}; wall {time}; {count}"
    if not result.verdict.is_change or wall.verdict is result.verdict:
        return f"{time}; {in_stages}; {count}" if in_stages else f"{time}; {count}"
    if work.verdict is result.verdict:
        return f"{in_stages or work_time}; {count}; wall {time}"
    return f"{count}; wall {time}"


def _decides(between: Metric, result: Diff) -> bool:
    is_large = abs(between.delta or 0) >= max(between.smallest_effect or 0, 1)
    return is_large and between.verdict is result.verdict


def _between_change(between: Metric, result: Diff) -> str:
    text = f"{milliseconds(between.delta, '+')} ms between steps"
    if any(each.part != OTHER for each in result.between):
        largest = result.between[:_MOST_PARTS_IN_HEADLINE]
        text += ": " + ", ".join(
            f"{NAMES.get(each.part, each.part)} {milliseconds(each.delta_ns, '+')}" for each in largest
        )
    return text


def _has_notable_gaps(result: Diff) -> bool:
    between = result.metrics[MetricName.BETWEEN_NS]
    longest_ns = max(between.base or 0, between.new or 0)
    return between.verdict.is_change or longest_ns > _NOTABLE_GAP_SHARE * (result.metrics[MetricName.WALL_NS].base or 0)


def _wall_change(wall: Metric, result: Diff) -> str:
    breakdown = result.breakdown
    text = f"{milliseconds(wall.delta, '+')} ms a step"
    if wall.noise is not None:
        text += f" (noise {milliseconds(wall.noise)})"
    largest_ns = max((abs(part.delta_ns) for part in breakdown), default=0)
    parts = [
        f"{diff_job.part_name(part, result.cause)} {milliseconds(part.delta_ns, '+')}"
        for part in breakdown[:_MOST_PARTS_IN_HEADLINE]
        if _NEGLIGIBLE_RATIO * abs(part.delta_ns) > largest_ns
    ]
    if parts:
        text += ": " + ", ".join(parts)
    return text


def _count_change(count: Metric, unit: Unit) -> str:
    if not count.delta:
        return f"as many {unit}"
    direction = "more" if count.delta > 0 else "fewer"
    return f"{number(abs(count.delta))} {direction} {unit}"


def scope(result: Diff) -> str:
    """A sentence on what was compared with what."""
    text = f"Compared {_side_scope(result, SideName.BASE)} with {_side_scope(result, SideName.NEW)}"
    if len(result.ranks) > 1:
        text += f", as means over {len(result.ranks)} ranks"
    return f"{text}. Noise is half the 95% interval."


def _side_scope(result: Diff, side: SideName) -> str:
    noun = "step" if result.by_step else "recording"
    return f"{counted(result.steps[side], noun)} of {counted(result.runs[side], 'run')} ({result.completeness[side]})"


def metric_texts(result: Diff) -> list[MetricText]:
    """The metrics that have figures, the count first and the wall time last."""
    if result.unit is Unit.KERNELS:
        names = [MetricName.KERNELS, result.work_metric, MetricName.WALL_NS]
    else:
        names = [MetricName.OPERATORS, MetricName.WALL_NS]
    if _has_notable_gaps(result):
        names.insert(-1, MetricName.BETWEEN_NS)
    texts = []
    for name in names:
        metric = result.metrics[name]
        if metric.delta is None:
            continue
        write = number if name.is_count else milliseconds
        texts.append(
            MetricText(
                label=_LABELS[name],
                base=write(metric.base),
                new=write(metric.new),
                change=write(metric.delta, "+"),
                percent=f"{metric.delta / metric.base:+.1%}" if metric.base else None,
                noise=write(metric.noise),
                verdict=metric.verdict,
            )
        )
    return texts


def metric_table(result: Diff) -> Table:
    extent = "per step" if result.by_step else "in all"
    rows = [
        [
            metric.label,
            metric.base,
            metric.new,
            metric.change,
            metric.percent or NO_FIGURE,
            metric.noise,
            metric.verdict,
        ]
        for metric in metric_texts(result)
    ]
    return Table([extent, "base", "new", "change", "", "noise", "verdict"], rows)


def sections(result: Diff, top: int, shared: bool) -> list[Section]:
    """What follows the answer. `shared` output is meant for other people, so it shows nothing that may be secret."""
    found = []
    differences = result.differences
    if shared:
        differences = [difference.fit_to_share() for difference in differences]
    if differences:
        found.append(_section_of_differences(differences))
    if result.breakdown:
        found.append(_section_of_parts(result.breakdown, result.cause, top))
    if result.stages:
        found.append(Section("By stage", diff_job.stage_table(result.stages, result.unit), is_prominent=True))
    if result.communication:
        found.append(Section("Communication by kind of group", diff_job.communication_table(result.communication)))
    if modules := diff_modules.changed(result):
        title = _with_count("Modules changed beyond their noise", len(modules), top)
        found.append(Section(title, diff_modules.table(first(modules, top)), is_prominent=True))
    caveat = ", with the time in collectives" if result.work_metric is MetricName.COMPUTE_NS else ""
    changes_by_title = {f"Phases{caveat}": result.phases, f"Kernels by operator{caveat}": result.operators}
    if result.same_vendor:
        changes_by_title |= _by_kind_of_change(result.changes, result.unit)
    for title, changes in changes_by_title.items():
        if changes:
            found.append(_section_of_changes(title, changes, top))
    return found


def difference_text(difference: Difference) -> str:
    return f"{difference.name}: {difference.base or _UNSET} -> {difference.new or _UNSET}"


def _section_of_differences(differences: list[Difference]) -> Section:
    rows = [[difference_text(each)] for each in differences]
    return Section("Settings and versions that differ", Table(["setting"], rows))


def _section_of_parts(parts: list[Part], cause: Holdup | None, top: int) -> Section:
    shown = first(parts, top)
    hidden = parts[len(shown) :]
    rows = [
        [
            f"{milliseconds(part.base_ns)} -> {milliseconds(part.new_ns)}",
            milliseconds(part.delta_ns, "+"),
            diff_job.part_description(part, cause),
        ]
        for part in shown
    ]
    if hidden:
        rows.append(["", milliseconds(sum(part.delta_ns for part in hidden), "+"), f"{len(hidden)} more"])
    return Section("Wall time by part", Table(["ms", "change ms", "part"], rows))


def _by_kind_of_change(changes: list[Change], unit: Unit) -> dict[str, list[Change]]:
    noun = unit.capitalize()
    on_both_sides = [change for change in changes if change.status is Status.CHANGED]
    in_time_only = [change for change in on_both_sides if change.base_calls == change.new_calls]
    return {
        f"{noun} added": [change for change in changes if change.status is Status.ADDED],
        f"{noun} gone": [change for change in changes if change.status is Status.GONE],
        f"{noun} changed in calls": [change for change in on_both_sides if change.base_calls != change.new_calls],
        f"{noun} changed in time only": [change for change in in_time_only if not change.is_collective],
        "Collectives changed in time only, waiting included": [
            change for change in in_time_only if change.is_collective
        ],
    }


def _with_count(title: str, rows: int, top: int) -> str:
    return f"{title} (the largest {top} of {rows})" if 0 < top < rows else title


def _section_of_changes(title: str, changes: list[Change], top: int) -> Section:
    rows = [
        [
            f"{number(change.base_calls)} -> {number(change.new_calls)}",
            f"{milliseconds(change.base_ns)} -> {milliseconds(change.new_ns)}",
            milliseconds(change.delta_ns, "+"),
            change.name,
        ]
        for change in first(changes, top)
    ]
    return Section(_with_count(title, len(changes), top), Table(["calls", "ms", "change ms", "name"], rows))
