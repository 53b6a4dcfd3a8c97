"""From a path to its roofline: by counters where it holds any, else by shapes."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from flagprof.analysis.narrowing import narrow
from flagprof.analysis.roofline import counters, devices, shapes
from flagprof.analysis.roofline.model import ANY_TYPE, Point, Roofline, Roofs, by_kernel, choose
from flagprof.errors import FlagprofError
from flagprof.load.discover import discover
from flagprof.load.loader import load
from flagprof.load.options import LoadOptions
from flagprof.load.runs import select_run
from flagprof.load.workloads import counter_files, read_workloads
from flagprof.model.counters import Machine
from flagprof.model.events import Info
from flagprof.traces.readers.rocm.counters import read_durations
from flagprof.traces.readers.rocm.machines import read_benchmarks


@dataclass(frozen=True)
class Question:
    """The fields are the flags of `flagprof roofline`."""

    dispatches: tuple[str, ...] = ()
    kernel: str | None = None
    steps: str | None = None
    ranks: str | None = None
    level: str = "HBM"
    by_kernel: bool = False
    causal: bool = False
    kernel_trace: Path | None = None
    arch: str | None = None
    device: str | None = None
    roofs: Path | None = None
    peak_tflops: float | None = None
    peak_gbps: float | None = None
    options: LoadOptions = field(default_factory=LoadOptions)


def load_roofline(path: Path, question: Question | None = None) -> Roofline:
    """Raises FlagprofError where the path has nothing for a roofline."""
    question = question or Question()
    try:
        roofs = _asked_roofs(question)
        files = [file for place in _places(path, question.options.run) for file in counter_files(place)]
        result = _from_counters(path, files, question) if files else _from_shapes(path, question)
    except OSError as error:
        raise FlagprofError(f"{error.filename or path} cannot be read: {error.strerror}. Check the path.") from None
    result.level, result.roofs = question.level, _with_peaks(roofs or result.roofs, question)
    result.points = choose(result.points, question.dispatches, question.kernel, str(path))
    if question.by_kernel and not result.modelled:
        result.points = by_kernel(result.points)
    result.notes += _notes(result)
    return result


def _places(path: Path, run_id: str | None) -> list[Path]:
    """In a run directory only one run counts."""
    if not path.is_dir() or not (folders := discover(path).rank_folders):
        return [path]
    run = select_run(path, folders, run_id).run
    return [rank.folder for rank in run.ranks] if run else []


def _from_counters(path: Path, files: list[Path], question: Question) -> Roofline:
    if question.steps is not None or question.ranks is not None:
        raise FlagprofError(
            f"{path} holds counters, which have no steps or ranks. Choose with --dispatch or --kernel, or give one "
            "rank's folder."
        )
    if question.arch and question.arch not in counters.LINE_BYTES:
        raise FlagprofError(f"--arch {question.arch} has no formulas. Choose from {', '.join(counters.LINE_BYTES)}.")
    info = Info("counters")
    workloads = [each for each in read_workloads(files, info, counters.NEEDED) if each.dispatches]
    if not workloads:
        cause = "no kernel matched the profiler's filter, or the program did not exit normally"
        raise FlagprofError(f"{path} holds no dispatch: {cause}. Record again.")
    if len({(each.machine.arch, each.machine.name) for each in workloads}) > 1:
        listed = ", ".join(str(each.source) for each in workloads[:5])
        raise FlagprofError(f"{path} holds counters from different kinds of GPU. Give one recording, such as: {listed}")
    machine = replace(workloads[0].machine, arch=question.arch or workloads[0].machine.arch)
    points = [
        point
        for each in workloads
        for point in counters.points(list(each.dispatches.values()), machine, str(each.source), each.multiplexed)
    ]
    notes = []
    if question.kernel_trace:
        if len(workloads) > 1:
            raise FlagprofError(f"{path} holds several processes, and a kernel trace has one. Give one's counters.")
        notes += _retime(points, question.kernel_trace, info)
    if machine.arch not in counters.LINE_BYTES:
        notes.append(
            f"There are formulas for gfx90a, gfx942 and gfx950, and this GPU is {machine.arch or 'not named'}"
            ". If it is one of them, give --arch."
        )
    benchmarks = next((each.benchmarks for each in workloads if each.benchmarks), None)
    roofs = devices.measured(read_benchmarks(benchmarks), str(benchmarks)) if benchmarks else Roofs()
    roofs = roofs if roofs.source else devices.recognised(machine)
    device = " ".join(filter(None, (machine.name, machine.arch))) or None
    return Roofline(str(path), False, device, roofs, points, notes=notes + [f"{loss}." for loss in info.losses])


def _retime(points: list[Point], trace: Path, info: Info) -> list[str]:
    durations = read_durations(trace, info)
    # A trace's ids start at 1, and some releases of rocprof-compute start at 0.
    shift = max((0, 1), key=lambda by: sum(((point.dispatch or 0) + by, point.name) in durations for point in points))
    for point in points:
        point.duration_ns = durations.get(((point.dispatch or 0) + shift, point.name))
    missing = sum(point.duration_ns is None for point in points)
    if missing == len(points):
        raise FlagprofError(f"{trace} has none of these dispatches, by id and name. Trace the same command.")
    return [f"Durations are from {trace}" + (f", which lacks {missing} of the dispatches." if missing else ".")]


def _from_shapes(path: Path, question: Question) -> Roofline:
    options = question.options
    run = narrow(
        load(path, replace(options, summary=replace(options.summary, operators=True))), question.ranks, question.steps
    )
    for flag, given in {
        "--dispatch": question.dispatches,
        "--kernel-trace": question.kernel_trace,
        "--arch": question.arch,
        f"--mem-level {question.level}": question.level != "HBM",
    }.items():
        if given:
            raise FlagprofError(f"{flag} needs counters, and {path} holds none. Choose with --kernel or --step.")
    device = Counter(rank.device for rank in run.ranks if rank.launched).most_common(1)
    name = device[0][0] if device else None
    ranks = [rank for rank in run.ranks if rank.device == name]
    # A rank that has steps, but none of the chosen ones, has nothing to add.
    points = shapes.points([rank for rank in ranks if rank.steps or question.steps is None], question.causal)
    if not points:
        raise FlagprofError(
            f"{path} has no counters, and no matrix product, attention or convolution with shapes on a GPU. "
            "Record with profiler: torch and pytorch_profiler_collect_shapes: true, or with rocprof-compute."
        )
    notes = list(run.unreadable)
    if others := [rank.label for rank in run.ranks if rank.launched and rank.device != name]:
        notes.append(f"Left out, for running on another kind of GPU: {', '.join(others[:8])}. Choose with --rank.")
    if run.completeness == "lossy":
        notes.append("The recording is lossy, so a time may be too short. `flagprof steps` gives the cause.")
    return Roofline(str(path), True, name, devices.recognised(Machine(name=name)), points, notes=notes)


def _asked_roofs(question: Question) -> Roofs | None:
    for flag, value in ("--peak-tflops", question.peak_tflops), ("--peak-gbps", question.peak_gbps):
        if value is not None and not (math.isfinite(value) and 1e-6 <= value <= 1e9):
            raise FlagprofError(f"{flag} {value:g} is no GPU's peak. Give a positive number in that unit.")
    if question.roofs and question.device:
        raise FlagprofError("--roofs and --device each give all the roofs. Leave one out.")
    if not question.roofs:
        return devices.named(question.device) if question.device else None
    roofs = devices.measured(read_benchmarks(question.roofs), str(question.roofs))
    if not roofs.source:
        raise FlagprofError(f"{question.roofs} holds no roof. Give the roofline.csv that rocprof-compute wrote.")
    return roofs


def _with_peaks(roofs: Roofs, question: Question) -> Roofs:
    sources = [roofs.source]
    if question.peak_tflops:
        roofs.gflops = {ANY_TYPE: question.peak_tflops * 1000}
        sources.append("--peak-tflops")
    if question.peak_gbps:
        roofs.gbps[question.level] = question.peak_gbps
        sources.append("--peak-gbps")
    return replace(roofs, source="; ".join(filter(None, sources)))


def _notes(result: Roofline) -> list[str]:
    points, roofs = result.points, result.roofs
    notes = [f"Assumed: {text}." for text in dict.fromkeys(point.assumption for point in points) if text]
    counted = [point for point in points if point.flops is not None]
    if unmeasured := sorted({kind for p in counted for kind, flops in p.flops_by_type.items() if flops is None}):
        notes.append(f"Not measured, and so not in the FLOPs: {', '.join(unmeasured)}.")
    if counted and any(point.traffic.get(result.level) is None for point in points):
        notes.append(f"{result.level} bytes are not measured where a counter for them was not collected.")
    lacking = {kind for point in points if (kind := point.dominant_type) and not roofs.peak_for(kind)}
    if counted and result.level not in roofs.gbps:
        lacking.add(result.level)
    if lacking:
        notes.append(
            f"No roof is known for {', '.join(sorted(lacking))}. Give --roofs, --device, --peak-tflops or --peak-gbps."
        )
    if above := sum(result.place(point).above_roof for point in points):
        why = "A cache served the data, or the duration, the count or the roof is off."
        why += " A kernel can beat a benchmark's roof by a few percent." * roofs.source.startswith("measured")
        notes.append(f"Above the roof: {above} of {len(points)}. {why}")
    return notes
