"""Model FLOPs utilisation: a step's FLOPs on one GPU, over what that GPU could do in the step's time."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from flagprof.analysis.roofline import devices, matrix_work
from flagprof.analysis.roofline.matrix_work import MatrixWork
from flagprof.analysis.roofline.model import Arithmetic
from flagprof.analysis.roofline.question import check_peak
from flagprof.enums import StrEnum
from flagprof.errors import FlagprofError
from flagprof.model.counters import Machine
from flagprof.model.groups import Kind
from flagprof.model.summary import Rank, Unit

_MOST_UNMODELLED = 0.1
"""The share of the matrix kernels' time that may lack shapes before there is no count."""
_NOTABLE_UNMODELLED = 0.01
_NOTABLE_UNKNOWN = 0.1
"""The share of computing time in kernels of no known category from which the count is called a lower bound."""
_GIVE_FLOPS = "give --flops, the whole job's model FLOPs in a step"
_GIVE_PEAK = "Give --device or --peak-tflops."


class FlopsSource(StrEnum):
    MEGATRON = "megatron"
    """The trainer's own count of the model's FLOPs."""
    SHAPES = "shapes"
    """The FLOPs that were executed, by the operators' recorded shapes."""
    FLAG = "flag"


@dataclass
class Utilisation:
    mfu: float | None
    flops: float | None
    """For one GPU and step."""
    source: FlopsSource | None
    peak_tflops: float | None
    peak_source: str | None
    """Which peak that is, for the user to read."""
    note: str | None
    """Why there is no MFU and what would give one, or else the assumptions behind it. In whole sentences."""


@dataclass
class _Count:
    """The FLOPs of one GPU in a step. Where they are not known, the notes say why."""

    flops: float | None = None
    source: FlopsSource | None = None
    arithmetic: Arithmetic | None = None
    """That of most of them, where the source tells."""
    notes: list[str] = field(default_factory=list)


@dataclass
class _Peak:
    """Where it is not known, the notes say why."""

    tflops: float | None = None
    source: str | None = None
    notes: list[str] = field(default_factory=list)


def utilisation(
    ranks: Sequence[Rank], step_ns: float, flops: float | None, device: str | None, peak_tflops: float | None
) -> Utilisation:
    """`flops`, `device` and `peak_tflops` are the user's flags, and win over what was recorded.

    Shapes are seen only in ranks that were summarised with their operators. Raises FlagprofError for a bad flag.
    """
    if flops is not None and not 0 < flops < math.inf:
        raise FlagprofError(f"--flops {flops:g} is no count of FLOPs. Give the whole job's in one step, as in 3.2e15.")
    check_peak("--peak-tflops", peak_tflops)
    model = None if device is None else devices.model_called(device, instead="--peak-tflops")
    ranks = [rank for rank in ranks if rank.kernels is not None]
    if not any(rank.unit is Unit.KERNELS for rank in ranks) and not (flops and peak_tflops):
        return Utilisation(None, None, None, None, None, "No GPU was recorded. Give --flops and --peak-tflops.")

    count = _count(ranks, flops)
    peak = _Peak(peak_tflops, "--peak-tflops") if peak_tflops else _makers_peak(ranks, model, count.arithmetic)
    mfu, notes = _share_of_peak(count, peak, step_ns)
    return Utilisation(mfu, count.flops, count.source, peak.tflops, peak.source, " ".join(notes) or None)


def _share_of_peak(count: _Count, peak: _Peak, step_ns: float) -> tuple[float | None, list[str]]:
    if count.flops is None or peak.tflops is None:
        reasons = []
        if count.flops is None:
            reasons += count.notes
        if peak.tflops is None:
            reasons += peak.notes
        return None, reasons
    if not step_ns > 0:
        return None, ["No step was timed."]
    tflops = count.flops / step_ns / 1000
    if tflops > peak.tflops:
        reason = (
            f"{tflops:.4g} TFLOP/s a GPU would be above the peak of {peak.tflops:.4g}, so the FLOPs or the peak are "
            "wrong. Give --flops for the whole job's step, or --peak-tflops for one GPU."
        )
        return None, [reason, *count.notes, *peak.notes]
    return tflops / peak.tflops, count.notes + peak.notes


def _count(ranks: Sequence[Rank], given: float | None) -> _Count:
    if given is not None:
        return _share_of_job(ranks, given, FlopsSource.FLAG)
    reported = [rank.manifest.flops_per_step for rank in ranks if rank.manifest and rank.manifest.flops_per_step]
    if reported:
        return _share_of_job(ranks, fmean(reported), FlopsSource.MEGATRON)
    return _from_shapes(ranks)


def _share_of_job(ranks: Sequence[Rank], flops: float, source: FlopsSource) -> _Count:
    if any(rank.source.device is not None for rank in ranks):
        return _Count(notes=["A process drives several GPUs, so the number that share the job's FLOPs is not known."])
    sizes = _world_sizes(ranks)
    if len(sizes) > 1:
        return _Count(notes=["The ranks come from jobs of different sizes. Give one job's traces."])
    if sizes:
        return _Count(flops / sizes.pop(), source)
    gpus = max(len(ranks), 1)
    note = f"The job's size was not recorded, so the FLOPs are divided by the number of ranks that were read, {gpus}."
    return _Count(flops / gpus, source, notes=[note])


def _world_sizes(ranks: Sequence[Rank]) -> set[int]:
    return {rank.world_size for rank in ranks if rank.world_size}


def _from_shapes(ranks: Sequence[Rank]) -> _Count:
    on_gpus = [rank for rank in ranks if rank.unit is Unit.KERNELS]
    counted = [(rank, work) for rank in on_gpus if (work := matrix_work.by_shapes(rank))]
    if not counted:
        return _Count(notes=[f"No whole step was captured. Record again, or {_GIVE_FLOPS}."])
    works = [work for _, work in counted]
    if not any(work.flops for work in works):
        record = "Record with pytorch_profiler_collect_shapes: true"
        return _Count(notes=[f"No matrix product has recorded shapes. {record}, or {_GIVE_FLOPS}."])
    unmodelled = max(work.unmodelled_share for work in works)
    if unmodelled > _MOST_UNMODELLED:
        cause = f"{unmodelled:.0%} of the time in matrix kernels has no shapes that give its FLOPs"
        return _Count(notes=[f"{cause}, as under Transformer Engine or in a CUDA graph. So {_GIVE_FLOPS}."])
    if _lacks_stages([rank for rank, _ in counted]):
        cause = "Stages differ in their FLOPs, and not every stage of the pipeline has a whole step here"
        return _Count(notes=[f"{cause}. Record with profile_ranks: all, or {_GIVE_FLOPS}."])

    by_stage: dict[int | None, list[float]] = defaultdict(list)
    by_arithmetic: dict[Arithmetic, float] = defaultdict(float)
    for rank, work in counted:
        by_stage[rank.pipeline_stage].append(sum(work.flops.values()))
        for arithmetic, flops in work.flops.items():
            by_arithmetic[arithmetic] += flops
    mean = fmean(fmean(of_ranks) for of_ranks in by_stage.values())  # Stages have equally many ranks, recorded or not.
    commonest = max(by_arithmetic, key=lambda arithmetic: by_arithmetic[arithmetic])
    return _Count(mean, FlopsSource.SHAPES, commonest, _notes_on_shapes(works))


def _lacks_stages(ranks: Sequence[Rank]) -> bool:
    stages = max(rank.place.layout.get(Kind.PIPELINE, 0) for rank in ranks)
    if stages > 1:
        return len({rank.pipeline_stage for rank in ranks} - {None}) < stages
    sends = any(Kind.PIPELINE in (step.traffic or {}) for rank in ranks for step in rank.counted_steps)
    if stages == 1 or not sends:
        return False
    # A pipeline whose layout is not known is whole only with every rank.
    return _world_sizes(ranks) != {len({rank.rank for rank in ranks})}


def _notes_on_shapes(works: Sequence[MatrixWork]) -> list[str]:
    notes = ["Shapes give the FLOPs that were executed, so any recomputation is counted."]
    unmodelled = max(work.unmodelled_share for work in works)
    if unmodelled >= _NOTABLE_UNMODELLED:
        notes.append(f"They are a lower bound: {unmodelled:.0%} of the time in matrix kernels has no shapes.")
    unknown = max(work.unknown_share for work in works)
    if unknown >= _NOTABLE_UNKNOWN:
        notes.append(f"They may be a lower bound: {unknown:.0%} of the computing is in kernels of no known kind.")
    # What an assumption has in brackets is advice on the flags of `roofline`.
    assumed = dict.fromkeys(each.partition(" (")[0] for work in works for each in work.assumptions)
    return notes + [f"Assumed: {each}." for each in assumed]


def _makers_peak(ranks: Sequence[Rank], model: str | None, arithmetic: Arithmetic | None) -> _Peak:
    if model is None:
        names = sorted({rank.device for rank in ranks if rank.device})
        if not names:
            return _Peak(notes=[f"The GPU's name was not recorded. {_GIVE_PEAK}"])
        if len(names) > 1:
            return _Peak(notes=[f"The ranks ran on different GPUs: {', '.join(names)}. {_GIVE_PEAK}"])
        model = devices.model_of(Machine(name=names[0]))
        if model is None:
            return _Peak(notes=[f"No peak is known for the {names[0]}. {_GIVE_PEAK}"])

    roofs = devices.named(model)
    notes = []
    arithmetic = arithmetic or matrix_work.arithmetic_in_names(ranks)
    if arithmetic is None:
        arithmetic = roofs.peak_for(Arithmetic.MATRIX_BF16) or Arithmetic.MATRIX_FP16
        notes.append(f"Assumed: the products are in {arithmetic.number_type}. If they are not, give --peak-tflops.")
    unit = roofs.peak_for(arithmetic)
    if unit is None:
        return _Peak(notes=[f"No {arithmetic.number_type} peak is known for the {model}. Give --peak-tflops."])
    return _Peak(roofs.gflops[unit] / 1000, f"the maker's dense {unit.number_type} peak for the {model}", notes)
