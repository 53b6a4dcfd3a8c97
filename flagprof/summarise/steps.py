"""Count a trace, step by step."""

from __future__ import annotations

from collections.abc import Sequence

from flagprof.model.breakdown import Breakdown
from flagprof.model.categories import COMMUNICATION, Rules, computing_ns
from flagprof.model.devices import on_device
from flagprof.model.events import NONE, Trace
from flagprof.model.idle import idle_by_cause
from flagprof.model.impossible import ImpossibleTimes
from flagprof.model.intervals import self_times
from flagprof.model.kernel_kinds import KernelKinds
from flagprof.model.names import Names
from flagprof.model.step import Step
from flagprof.model.summary import STEPS_FROM_TRACE, Rank, Source, SummaryOptions, Unit
from flagprof.model.timeline import Mark, Timeline
from flagprof.model.whole import WholeTimeline
from flagprof.summarise.attribution import launched_by_operator, loading_times, phases_by_step
from flagprof.summarise.charges import add_charges
from flagprof.summarise.collectives.exchanges import add_communication
from flagprof.summarise.completeness import Audit
from flagprof.summarise.gaps import longest_gaps
from flagprof.summarise.marks import find_marks
from flagprof.summarise.sources import of_process, sources_in
from flagprof.summarise.usage import copies_by_step, usage_by_step


def summarise(trace: Trace, path: str, options: SummaryOptions, named_rank: int | None = None) -> list[Rank]:
    """Summarise anyone's trace. Each of its ranks, processes or devices gets a summary of its own.

    `named_rank` is the rank in the file's name. A trace of one process takes it, if it gives none itself.
    """
    marks = find_marks(trace, options.step_pattern)
    sources = sources_in(trace, path, marks)
    if trace.info.rank is None and sources[0].process is None:
        trace.info.rank = named_rank
    ranks = []
    for source in sources:
        own, own_marks = of_process(trace, marks, source)
        ranks.append(summarise_steps(own, source, own_marks, options))
    return ranks


def summarise_steps(
    trace: Trace, source: Source, marks: list[Mark], options: SummaryOptions, gpu_expected: bool | None = None
) -> Rank:
    """`gpu_expected` is whether the trainer was using a GPU, or None where that is not known."""
    timeline = Timeline(trace, marks)
    impossible = ImpossibleTimes.find(timeline)
    timeline = impossible.removed_from(timeline)
    # A launch does not name its device, so what a process lost may be any device's.
    audit = Audit(timeline, impossible, gpu_expected, devices_apart=source.device is not None)
    if source.device is not None:
        timeline = Timeline(on_device(timeline.trace, source.device), marks)
    has_host_work = len(trace.operators) or trace.is_call_tree
    is_on_gpu = audit.shows_gpu_use or gpu_expected or trace.info.counter_mode or not has_host_work

    rank = _describe(timeline, source, Unit.KERNELS if is_on_gpu else Unit.OPERATORS)
    _add_audit(rank, audit)
    _add_counts(rank, timeline)
    kinds = KernelKinds(timeline)
    if marks:
        _add_breakdown(rank.steps, rank.unit, timeline, kinds, options.categories)
        _add_phases(rank.steps, timeline)
    _add_usage(rank, timeline, kinds, options.operators)
    _add_copies(rank, timeline)
    if options.operators:
        add_charges(rank, timeline, options.categories)
    add_communication(rank, timeline, options.categories)
    if not marks:
        _add_whole(rank, timeline, kinds, options.categories)
    return rank


def _describe(timeline: Timeline, source: Source, unit: Unit) -> Rank:
    """What the trace says about itself, with a step for each mark."""
    trace = timeline.trace
    info = trace.info
    marks = timeline.marks
    rank = Rank(
        source=source,
        format=info.format,
        rank=info.rank,
        world_size=info.world_size,
        device=info.device,
        unit=unit,
        summary_only=bool(info.totals) and not len(trace.kernels),
        inclusive_ns={total.name: total.inclusive_ns for total in info.totals if total.inclusive_ns is not None},
        elapsed_ns=info.elapsed_ns,
        steps=[Step(mark.step, host_ns=mark.end_ns - mark.start_ns) for mark in marks],
        warnings=[*info.warnings, *info.repairs, *info.losses],
        versions=dict(info.versions),
        contents=trace.contents,
    )
    if marks:
        rank.step_source = STEPS_FROM_TRACE
        rank.step_marker = marks[0].kind or None
    if len({mark.step for mark in marks}) < len(marks):
        rank.warnings.append("Some step numbers are marked more than once. Each range is listed as a step of its own.")
    return rank


def _add_audit(rank: Rank, audit: Audit) -> None:
    rank.checks = list(audit.checks)
    rank.check_results = audit.checks
    rank.caveats = audit.for_every_step + audit.by_step[NONE]
    for index, step in enumerate(rank.steps):
        step.launches = int(audit.launched[index])
        step.caveats = audit.for_every_step + audit.by_step[index]


def _add_counts(rank: Rank, timeline: Timeline) -> None:
    trace = timeline.trace
    kernels = timeline.per_step(timeline.kernel_step)
    kernel_ns = timeline.per_step(timeline.kernel_step, trace.kernels["duration_ns"])
    untimed = timeline.per_step(timeline.kernel_step[trace.kernels["start_ns"] == NONE])
    operators = timeline.per_step(timeline.operator_step)
    # Kernels without any operator mean that operators were not recorded.
    lacks_operators = "operators" in trace.info.absent_tables or (len(trace.kernels) and not len(trace.operators))
    for index, step in enumerate(rank.steps):
        step.kernels = int(kernels[index])
        step.kernel_ns = int(kernel_ns[index])
        step.untimed_kernels = int(untimed[index])
        if not lacks_operators:
            step.operators = int(operators[index])

    totals = [] if trace.is_call_tree else trace.info.totals
    calls_in_totals = sum(total.calls for total in totals)
    rank.kernels = len(trace.kernels) + calls_in_totals
    rank.kernel_ns = int(kernel_ns.sum()) + sum(total.time_ns for total in totals)
    rank.unassigned_kernels = int(kernels[NONE]) + calls_in_totals


def _add_breakdown(
    steps: Sequence[Step], unit: Unit, timeline: Timeline, kinds: KernelKinds, categories: Rules
) -> None:
    breakdown = Breakdown(timeline, kinds, categories, unit)
    # A user's name for a collective changes where its time is shown, and not what it is.
    communication_rules = tuple((name, pattern) for name, pattern in categories if name == COMMUNICATION)
    has_own_names = communication_rules != categories
    built_in = Breakdown(timeline, kinds, communication_rules, unit) if has_own_names else breakdown
    for index, step in enumerate(steps):
        step.wall_ns = int(breakdown.ends[index] - breakdown.starts[index])
        step.parts = breakdown.parts[index]
        step.collective_ns = int(built_in.collective_ns[index])
        if has_own_names:
            step.computing_ns = computing_ns(built_in.parts[index])
        if index > 0 and steps[index - 1].step == step.step - 1:
            step.between_ns = max(int(breakdown.starts[index] - breakdown.ends[index - 1]), 0)
    gaps_by_step = longest_gaps(timeline, breakdown)
    for step, gaps, idle in zip(steps, gaps_by_step, idle_by_cause(timeline, breakdown), strict=True):
        step.gaps = gaps
        step.idle = idle


def _add_phases(steps: Sequence[Step], timeline: Timeline) -> None:
    for step, phases, input_ns in zip(steps, phases_by_step(timeline), loading_times(timeline), strict=True):
        step.phases = phases
        step.input_ns = input_ns


def _add_whole(rank: Rank, unmarked: Timeline, kinds: KernelKinds, categories: Rules) -> None:
    """Divide a trace without steps as if it were one."""
    trace = unmarked.trace
    timeline = WholeTimeline.of(unmarked)
    has_work = rank.unit is Unit.OPERATORS or len(trace.kernels) or len(trace.copies)
    if timeline is None or not has_work:  # A device whose work was not recorded is not known to be idle.
        return
    (mark,) = timeline.marks
    whole = rank.whole = rank.whole or Step(mark.step, host_ns=0)
    whole.host_ns = mark.end_ns - mark.start_ns
    whole.kernel_ns = int(trace.kernels["duration_ns"].sum())
    _add_breakdown([whole], rank.unit, timeline, kinds, categories)
    _add_phases([whole], timeline)


def _add_usage(rank: Rank, timeline: Timeline, kinds: KernelKinds, by_operator: bool) -> None:
    trace = timeline.trace
    names = Names()

    def index_of(kind: int) -> int:
        return names.index(*kinds.spelling(kind))

    if by_operator:
        rank.launched = launched_by_operator(timeline, names, kinds)
    if rank.unit is Unit.KERNELS:
        table = trace.kernels
        usages = usage_by_step(timeline, index_of, timeline.kernel_step, kinds.of_kernels, table["duration_ns"])
    else:
        table = trace.operators
        usages = usage_by_step(timeline, index_of, timeline.operator_step, table["name"], self_times(table))
    rank.unassigned = usages.pop()
    for step, usage in zip(rank.steps, usages, strict=True):
        step.usage = usage
    for total in trace.info.totals:
        rank.unassigned.add(names.index(total.name), total.calls, total.time_ns)
    rank.names = names.texts
    rank.operator_categories = names.operator_categories


def _add_copies(rank: Rank, timeline: Timeline) -> None:
    """They stay None where the trace cannot have recorded them."""
    info = timeline.trace.info
    if rank.unit is not Unit.KERNELS or info.totals or "copies" in info.absent_tables:
        return
    by_step = copies_by_step(timeline)
    rank.unassigned_copies = by_step.pop()
    for step, copies in zip(rank.steps, by_step, strict=True):
        step.copies = copies
