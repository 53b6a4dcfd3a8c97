"""Count a trace, step by step."""

from __future__ import annotations

import numpy as np

from flagprof.model.categories import COMMUNICATION, computing_ns
from flagprof.model.events import NONE, Integers, Strings, Trace
from flagprof.model.intervals import self_times
from flagprof.model.summary import STEPS_FROM_TRACE, Copies, Rank, Source, Step, SummaryOptions, Unit, Usage
from flagprof.model.timeline import Mark, Timeline
from flagprof.summarise import attribution
from flagprof.summarise.breakdown import Breakdown
from flagprof.summarise.completeness import Audit
from flagprof.summarise.impossible import ImpossibleTimes
from flagprof.summarise.marks import find_marks


def summarise(trace: Trace, path: str, options: SummaryOptions) -> list[Rank]:
    """Summarise anyone's trace. Where several processes mark steps or are ranks, each gets a summary of its own."""
    marks = find_marks(trace, options.step_pattern)
    if len({mark.process for mark in marks}) <= 1 and not trace.info.process_ranks:
        return [summarise_steps(trace, Source(path), marks, options)]
    processes = sorted(
        {mark.process for mark in marks} | {*trace.kernels["process"].tolist(), *trace.info.process_ranks}
    )
    return [
        summarise_steps(trace.only(process), Source(path, process), [m for m in marks if m.process == process], options)
        for process in processes
    ]


def summarise_steps(
    trace: Trace, source: Source, marks: list[Mark], options: SummaryOptions, gpu_expected: bool | None = None
) -> Rank:
    """`gpu_expected` is whether the trainer was using a GPU, or None where that is not known."""
    timeline = Timeline(trace, marks)
    impossible = ImpossibleTimes.find(timeline)
    if impossible.any():
        trace = impossible.removed_from(trace)
        timeline = Timeline(trace, marks)
    checked = Audit(timeline, impossible, gpu_expected)
    kernels, info = trace.kernels, trace.info
    counts = timeline.per_step(timeline.kernel_step)
    times = timeline.per_step(timeline.kernel_step, kernels["duration_ns"])
    untimed = timeline.per_step(timeline.kernel_step[kernels["start_ns"] == NONE])
    operators = timeline.per_step(timeline.operator_step)
    on_gpu = bool(checked.shows_gpu_use or gpu_expected or info.counter_mode or not len(trace.operators))
    breakdown = Breakdown(timeline, options.categories, on_gpu)
    # A user's name for a collective changes where its time is shown, and not what it is.
    communication_rules = tuple(rule for rule in options.categories if rule[0] == COMMUNICATION)
    plain = breakdown if communication_rules == options.categories else Breakdown(timeline, communication_rules, on_gpu)
    gaps = breakdown.gaps()
    records_copies = on_gpu and not info.totals and "copies" not in info.absent_tables
    records_operators = (len(trace.operators) or not len(kernels)) and "operators" not in info.absent_tables
    copies = _copies(timeline) if records_copies else [None] * (len(marks) + 1)
    phases, input_ns = attribution.phases(timeline)
    names = Strings()
    launched = attribution.by_operator(timeline, names) if options.operators else []
    if on_gpu:
        usage = _usage(timeline, names, timeline.kernel_step, kernels["name"], kernels["duration_ns"])
    else:
        usage = _usage(timeline, names, timeline.operator_step, trace.operators["name"], self_times(trace.operators))
    for total in info.totals:
        usage[NONE].name.append(names[total.name])
        usage[NONE].calls.append(total.calls)
        usage[NONE].time_ns.append(total.time_ns)
    summed = sum(total.calls for total in info.totals)
    steps = [
        Step(
            step=mark.step,
            host_ns=mark.end_ns - mark.start_ns,
            wall_ns=int(breakdown.ends[index] - breakdown.starts[index]),
            kernels=int(counts[index]),
            kernel_ns=int(times[index]),
            operators=int(operators[index]) if records_operators else None,
            launches=int(checked.launched[index]),
            untimed_kernels=int(untimed[index]),
            caveats=checked.whole + checked.by_step[index],
            usage=usage[index],
            parts=breakdown.parts[index],
            phases=phases[index],
            gaps=gaps[index],
            collective_ns=int(plain.collective_ns[index]),
            input_ns=int(input_ns[index]),
            between_ns=_between_ns(marks, breakdown, index),
            computing_ns=None if plain is breakdown else computing_ns(plain.parts[index]),
            copies=copies[index],
        )
        for index, mark in enumerate(marks)
    ]
    warnings = [*info.warnings, *info.repairs, *info.losses]
    if len({mark.step for mark in marks}) < len(marks):
        warnings.append("Some step numbers are marked more than once. Each range is listed as a step of its own.")
    return Rank(
        source=source,
        format=info.format,
        rank=info.rank,
        world_size=info.world_size,
        device=info.device,
        step_source=STEPS_FROM_TRACE if marks else None,
        step_marker=(marks[0].kind or None) if marks else None,
        unit=Unit.KERNELS if on_gpu else Unit.OPERATORS,
        kernels=len(kernels) + summed,
        kernel_ns=int(times.sum()) + sum(total.time_ns for total in info.totals),
        unassigned_kernels=int(counts[NONE]) + summed,
        summary_only=bool(info.totals) and not len(kernels),
        steps=steps,
        names=list(names),
        unassigned=usage[NONE],
        launched=launched,
        unassigned_copies=copies[NONE],
        checks=list(checked.checks),
        check_results=checked.checks,
        caveats=checked.whole + checked.by_step[NONE],
        warnings=warnings,
        versions=dict(info.versions),
        contents=trace.contents,
    )


def _between_ns(marks: list[Mark], breakdown: Breakdown, index: int) -> int | None:
    if index == 0 or marks[index - 1].step != marks[index].step - 1:
        return None
    return max(int(breakdown.starts[index] - breakdown.ends[index - 1]), 0)


def _copies(timeline: Timeline) -> list[Copies]:
    """One for each step, and last the one for what belongs to no step."""
    names, table = Strings(), timeline.trace.copies
    usages = _usage(timeline, names, timeline.copy_step, table["name"], table["duration_ns"])
    texts = list(names)
    return [
        {texts[name]: (calls, ns) for name, calls, ns in zip(each.name, each.calls, each.time_ns, strict=True)}
        for each in usages
    ]


def _usage(timeline: Timeline, names: Strings, steps: Integers, name: Integers, time_ns: Integers) -> list[Usage]:
    """One for each step, and last the one for what belongs to no step."""
    strings = timeline.trace.strings
    keys, inverse, calls = np.unique(steps * len(strings) + name, return_inverse=True, return_counts=True)
    sums = np.zeros(len(keys), np.int64)
    np.add.at(sums, inverse, time_ns)
    result = [Usage() for _ in range(len(timeline.marks) + 1)]
    for key, count, total in zip(keys.tolist(), calls.tolist(), sums.tolist(), strict=True):
        step, index = divmod(key, len(strings))
        result[step].name.append(names[strings[index]])
        result[step].calls.append(count)
        result[step].time_ns.append(total)
    return result
