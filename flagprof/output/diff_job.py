"""What a diff says of the job as a whole: the cause, the stages and the communication."""

from __future__ import annotations

from collections.abc import Callable

from flagprof.analysis.diff.cause import Holdup
from flagprof.analysis.diff.changes import Part
from flagprof.analysis.diff.communication import KindChange, Volume
from flagprof.analysis.diff.metrics import MetricName
from flagprof.analysis.diff.stages import StageChange
from flagprof.analysis.diff.verdicts import SideName
from flagprof.analysis.job.standings import Cause
from flagprof.config.selection import abridged
from flagprof.model.categories import COMMUNICATION, IDLE
from flagprof.model.summary import Unit
from flagprof.output.text import NO_FIGURE, Table, milliseconds, number

_WHERE = {Cause.COMPUTE: "computing", Cause.INPUT: "waiting for input", Cause.HOST: "on the host"}
_MOST_STAGES_NAMED = 3
_ALIKE_SHARE = 0.5
"""A stage changed like the one that changed most if its change is at least this share of that."""
_BYTES_PER_MB = 1e6


def cause_text(cause: Holdup, unit: Unit) -> str:
    """As in "rank 5 makes the others wait: it spends 590.00 ms a step more on the host"."""
    is_one = cause.stage is not None or len(cause.ranks) == 1
    makes, spends, runs = ("makes", "it spends", "runs") if is_one else ("make", "they spend", "run")
    who = _who(cause)
    if cause.stage is not None:
        who += f" ({_ranks(cause.ranks)})"
    late = f"{milliseconds(cause.late_ns)} ms a step"
    if cause.side is SideName.NEW:
        text = f"{who} {makes} the others wait: {spends} {late} more {_WHERE[cause.part]}"
    else:
        text = f"the others wait less for {who}: {spends} {late} less {_WHERE[cause.part]}"
    if cause.more_calls:
        text += f", and {runs} {number(cause.more_calls)} {'more' if cause.side is SideName.NEW else 'fewer'} {unit}"
    if cause.other_ranks:
        text += f"; the same holds for {_ranks(cause.other_ranks)}, in another part of the step"
    return text


def _who(cause: Holdup) -> str:
    return _ranks(cause.ranks) if cause.stage is None else f"stage {cause.stage}"


def _ranks(ranks: list[int]) -> str:
    return f"{'rank' if len(ranks) == 1 else 'ranks'} {abridged(ranks)}"


def part_name(part: Part, cause: Holdup | None) -> str:
    """For a headline or a bar, which tell a change and no total."""
    return "waiting" if _is_waiting(part, cause) else part.part


def part_description(part: Part, cause: Holdup | None) -> str:
    if cause is None or not _is_waiting(part, cause):
        return part.part
    return f"{part.part} (the change is mostly waiting for {_who(cause)})"


def _is_waiting(part: Part, cause: Holdup | None) -> bool:
    """Whether the cause accounts for most of the change in this part."""
    if cause is None or part.part != COMMUNICATION:
        return False
    growth_ns = part.delta_ns if cause.side is SideName.NEW else -part.delta_ns
    return 0 < growth_ns < 2 * cause.late_ns


def uneven_compute(stages: list[StageChange]) -> str | None:
    """The stages whose compute changed, unless the others' may have changed in the same way."""
    metrics = {stage.stage: stage.metrics[MetricName.COMPUTE_NS] for stage in stages}
    delta_ns = {stage: metric.delta or 0 for stage, metric in metrics.items()}
    changed = [stage for stage, metric in metrics.items() if metric.verdict.is_change]
    changed.sort(key=lambda stage: -abs(delta_ns[stage]))
    if not changed:
        return None
    largest_ns = delta_ns[changed[0]]
    alike = {stage for stage in metrics if delta_ns[stage] / largest_ns >= _ALIKE_SHARE}
    if len(alike) == len(metrics) or not alike.issubset(changed):
        return None
    named = [f"{milliseconds(delta_ns[stage], '+')} ms in stage {stage}" for stage in changed[:_MOST_STAGES_NAMED]]
    if len(changed) > len(named):
        named.append(f"and changes in {len(changed) - len(named)} more")
    return f"compute {', '.join(named)}"


def stage_table(stages: list[StageChange], unit: Unit) -> Table:
    """With no GPU there is no kernel time, and so no columns of compute."""
    compute_header = ["compute ms", "change ms", "noise"] if unit is Unit.KERNELS else []
    rows = []
    for stage in stages:
        count = stage.metrics[MetricName.count_of(unit)]
        row = [str(stage.stage), abridged(stage.ranks), f"{number(count.base)} -> {number(count.new)}"]
        if compute_header:
            compute = stage.metrics[MetricName.COMPUTE_NS]
            both = f"{milliseconds(compute.base)} -> {milliseconds(compute.new)}"
            row += [both, milliseconds(compute.delta, "+"), milliseconds(compute.noise)]
        rows.append([*row, _change_in(COMMUNICATION, stage), _change_in(IDLE, stage), stage.verdict])
    return Table(["stage", "ranks", unit, *compute_header, "collectives ms", "idle ms", "verdict"], rows)


def _change_in(name: str, stage: StageChange) -> str:
    if not stage.breakdown:
        return NO_FIGURE
    return milliseconds(sum(part.delta_ns for part in stage.breakdown if part.part == name), "+")


def communication_table(kinds: list[KindChange]) -> Table:
    """The last columns divide the change in exposed time, where both sides can."""
    has_split = any(map(_split_change, kinds))
    rows = []
    for kind in kinds:
        row = [
            _both(kind, lambda volume: number(volume.calls)),
            _both(kind, _megabytes),
            _both(kind, lambda volume: milliseconds(volume.exposed_ns)),
            milliseconds(kind.delta_ns, "+"),
        ]
        if has_split:
            row += _split_change(kind) or [NO_FIGURE, NO_FIGURE]
        rows.append([*row, kind.kind])
    split_header = ["in waiting", "in transfer"] if has_split else []
    return Table(["calls", "MB", "exposed ms", "change ms", *split_header, "kind"], rows)


def _both(kind: KindChange, write: Callable[[Volume], str]) -> str:
    return " -> ".join(NO_FIGURE if volume is None else write(volume) for volume in (kind.base, kind.new))


def _megabytes(volume: Volume) -> str:
    return NO_FIGURE if volume.bytes is None else f"{volume.bytes / _BYTES_PER_MB:,.2f}"


def _split_change(kind: KindChange) -> list[str]:
    """The change in waiting and that in transfer. The difference of two bounds is none, so then it is empty."""
    if kind.wait_delta_ns is None or kind.delta_ns is None:
        return []
    return [milliseconds(kind.wait_delta_ns, "+"), milliseconds(kind.delta_ns - kind.wait_delta_ns, "+")]
