"""From counters or from a run's shapes to the roofline that was asked for, with its notes."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from flagprof.analysis.narrowing import narrow
from flagprof.analysis.roofline import counters, selection, shapes
from flagprof.analysis.roofline.model import Point, Roofline, Roofs
from flagprof.analysis.roofline.question import RooflineQuestion
from flagprof.analysis.roofline.roofs import own_roofs, with_given_peaks
from flagprof.errors import FlagprofError
from flagprof.model.counters import Machine
from flagprof.model.summary import Run
from flagprof.model.verdicts import Completeness
from flagprof.model.workloads import CounterRecording, KernelTrace, Workload

_RECORDINGS_NAMED = 5
_RANKS_NAMED = 8


def from_counters(path: str, recording: CounterRecording, question: RooflineQuestion) -> Roofline:
    """A point for every dispatch, under the roofs of the GPU that was recorded."""
    machine = _common_machine(path, recording.workloads)
    if question.arch:
        machine = replace(machine, arch=question.arch)
    points = [point for workload in recording.workloads for point in counters.points(workload, machine)]
    notes = []
    if recording.kernel_trace:
        if len(recording.workloads) > 1:
            raise FlagprofError(f"{path} holds several processes, and a kernel trace has one. Give one's counters.")
        notes.append(_take_durations(points, recording.kernel_trace))
    if machine.arch not in counters.LINE_BYTES:
        notes.append(
            f"There are formulas for gfx90a, gfx942 and gfx950, and this GPU is {machine.arch or 'not named'}"
            ". If it is one of them, give --arch."
        )
    notes += [f"{loss}." for loss in recording.losses]
    device = " ".join(word for word in (machine.name, machine.arch) if word)
    roofs = own_roofs(machine, recording.benchmarks)
    return Roofline(path, modelled=False, device=device or None, roofs=roofs, points=points, notes=notes)


def from_shapes(path: str, run: Run, question: RooflineQuestion) -> Roofline:
    """A point for every operator and set of shapes in the chosen ranks and steps, on the run's commonest GPU."""
    run = narrow(run, question.ranks, question.steps)
    question.check_for_shapes(path)
    devices = Counter(rank.device for rank in run.ranks if rank.launched)
    device = max(devices, key=lambda name: devices[name], default=None)
    ranks = [rank for rank in run.ranks if rank.device == device]
    if question.steps is not None:  # A rank with none of the chosen steps has nothing to add.
        ranks = [rank for rank in ranks if rank.steps]
    points = shapes.points(ranks, question.causal)
    if not points:
        raise FlagprofError(
            f"{path} has no counters, and no matrix product, attention or convolution with shapes on a GPU. "
            "Record with profiler: torch and pytorch_profiler_collect_shapes: true, or with rocprof-compute."
        )
    notes = list(run.unreadable)
    if others := [rank.label for rank in run.ranks if rank.launched and rank.device != device]:
        named = ", ".join(others[:_RANKS_NAMED])
        notes.append(f"Left out, for running on another kind of GPU: {named}. Choose with --rank.")
    if run.completeness is Completeness.LOSSY:
        notes.append("The recording is lossy, so a time may be too short. `flagprof steps` gives the cause.")
    roofs = own_roofs(Machine(name=device), None)
    return Roofline(path, modelled=True, device=device, roofs=roofs, points=points, notes=notes)


def answer(everything: Roofline, question: RooflineQuestion, given_roofs: Roofs | None) -> Roofline:
    """The chosen points of `everything`, at the chosen memory level, under the user's roofs where there are any."""
    points = everything.points
    if question.dispatches is not None:
        points = selection.with_dispatches(points, question.dispatches, everything.path)
    if question.kernel is not None:
        points = selection.with_name(points, question.kernel)
    if question.by_kernel and not everything.modelled:
        points = selection.by_kernel(points)
    roofs = with_given_peaks(given_roofs or everything.roofs, question)
    result = replace(everything, points=points, roofs=roofs, level=question.level)
    result.notes = [*everything.notes, *_notes_on_counts(result), *_notes_on_roofs(result)]
    return result


def _common_machine(path: str, workloads: list[Workload]) -> Machine:
    if not workloads:
        cause = "no kernel matched the profiler's filter, or the program did not exit normally"
        raise FlagprofError(f"{path} holds no dispatch: {cause}. Record again.")
    if len({(each.machine.arch, each.machine.name) for each in workloads}) > 1:
        named = ", ".join(str(each.source) for each in workloads[:_RECORDINGS_NAMED])
        raise FlagprofError(f"{path} holds counters from different kinds of GPU. Give one recording, such as: {named}")
    return workloads[0].machine


def _take_durations(points: list[Point], trace: KernelTrace) -> str:
    """Replace the points' durations with the trace's, and return the note that says so."""

    def durations_ns(id_shift: int) -> list[int | None]:
        return [trace.durations_ns.get(((point.dispatch or 0) + id_shift, point.name)) for point in points]

    # A trace's ids start at 1, and some releases of rocprof-compute start at 0.
    best = min(durations_ns(0), durations_ns(1), key=lambda found: found.count(None))
    missing = best.count(None)
    if missing == len(points):
        raise FlagprofError(f"{trace.source} has none of these dispatches, by id and name. Trace the same command.")
    for point, duration_ns in zip(points, best, strict=True):
        point.duration_ns = duration_ns
    if missing:
        return f"Durations are from {trace.source}, which lacks {missing} of the dispatches."
    return f"Durations are from {trace.source}."


def _notes_on_counts(roofline: Roofline) -> list[str]:
    points = roofline.points
    assumptions = dict.fromkeys(point.assumption for point in points if point.assumption)
    notes = [f"Assumed: {assumption}." for assumption in assumptions]
    counted = [point for point in points if point.flops is not None]
    unmeasured = {kind for point in counted for kind, flops in point.flops_by_type.items() if flops is None}
    if unmeasured:
        notes.append(f"Not measured, and so not in the FLOPs: {', '.join(sorted(unmeasured))}.")
    if counted and any(point.traffic.get(roofline.level) is None for point in points):
        notes.append(f"{roofline.level} bytes are not measured where a counter for them was not collected.")
    return notes


def _notes_on_roofs(roofline: Roofline) -> list[str]:
    points = roofline.points
    roofs = roofline.roofs
    notes = []
    kinds = {point.dominant_type for point in points}
    lacking: list[str] = [kind for kind in kinds if kind and not roofs.peak_for(kind)]
    if roofline.level not in roofs.gbps and any(point.flops is not None for point in points):
        lacking.append(roofline.level)
    if lacking:
        notes.append(
            f"No roof is known for {', '.join(sorted(lacking))}. Give --roofs, --device, --peak-tflops or --peak-gbps."
        )
    if above := [point for point in points if roofline.place(point).above_roof]:
        why = "A cache served the data, or the duration, the count or the roof is off."
        if roofs.benchmarked:
            why += " A kernel can beat a benchmark's roof by a few percent."
        notes.append(f"Above the roof: {len(above)} of {len(points)}. {why}")
    return notes
