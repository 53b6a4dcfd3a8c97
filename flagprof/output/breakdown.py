"""`flagprof steps --breakdown` for a terminal and the report: where a job's, a stage's or a rank's time goes."""

from __future__ import annotations

from flagprof.analysis.breakdown import Basis, Breakdown, Coverage, JobBreakdown, divided_steps
from flagprof.config.selection import abridged
from flagprof.model.summary import Rank
from flagprof.output.text import NO_FIGURE, Sheet, Style, counted, milliseconds, number

_MOST_GAPS = 5
_STAGES_PER_TABLE = 8
_TIME_HEADINGS = {Basis.STEP: "ms a step", Basis.RECORDING: "ms", Basis.KERNEL_TIME: "kernel ms"}
_WHAT_IS_DIVIDED = {
    Basis.STEP: "a step's wall time",
    Basis.RECORDING: "the whole recording, which marks no steps",
    Basis.KERNEL_TIME: "the kernel time, as there are only totals",
}
IDLE_CAUSES = {
    "launch": "the host is on its way to the next launch",
    "sync": "a blocking call has emptied the queue",
    "input": "the host loads data",
    "gc": "Python collects garbage",
    "host": "the host pauses for something else",
    "between_steps": "the host is between two steps",
    "between_kernels": "the GPU goes from one launched kernel to the next",
    "unknown": "work was launched and did not start",
}


def show_job_breakdown(page: Sheet, breakdown: JobBreakdown, is_one_job: bool) -> None:
    job = breakdown.job
    title = f"{'The job' if is_one_job else 'All traces'}: {_WHAT_IS_DIVIDED[job.basis]}"
    if len(job.ranks) > 1:
        title += f", as a mean of {counted(len(job.ranks), 'rank' if is_one_job else 'trace')}"
    page.line()
    page.line(title, Style.BOLD)
    _show_parts(page, job)
    show_subdivisions(page, breakdown)


def show_subdivisions(page: Sheet, breakdown: JobBreakdown) -> None:
    """What follows the job's parts."""
    job = breakdown.job
    _show_idle(page, job)
    for first in range(0, len(breakdown.stages), _STAGES_PER_TABLE):
        _show_stages(page, job, breakdown.stages[first : first + _STAGES_PER_TABLE])
    _show_phases(page, job)


def show_rank_breakdown(page: Sheet, breakdown: Breakdown) -> None:
    page.line()
    _show_parts(page, breakdown)
    _show_idle(page, breakdown)
    _show_phases(page, breakdown)


def show_gaps(page: Sheet, rank: Rank) -> None:
    gaps = [(gap, str(step.step) if rank.steps else NO_FIGURE) for step in divided_steps(rank) for gap in step.gaps]
    gaps.sort(key=lambda found: -found[0].duration_ns)
    rows = [
        [milliseconds(gap.duration_ns), step, milliseconds(gap.offset_ns), gap.host or "untraced code"]
        for gap, step in gaps[:_MOST_GAPS]
    ]
    if rows:
        page.line()
        page.table(["idle ms", "in step", "at ms", "the host was in"], rows)


def _show_parts(page: Sheet, breakdown: Breakdown) -> None:
    rows = [[milliseconds(part.time_ns), f"{part.share:.1%}", part.part] for part in breakdown.parts]
    page.table([_TIME_HEADINGS[breakdown.basis], "share", "part"], rows)


def _show_idle(page: Sheet, breakdown: Breakdown) -> None:
    if breakdown.idle:
        rows = [[milliseconds(each.time_ns), f"{each.share:.1%}", _described(each.part)] for each in breakdown.idle]
        page.line()
        page.table([_TIME_HEADINGS[breakdown.basis], "share", "idle, by cause"], rows)


def _described(cause: str) -> str:
    return f"{cause}: {IDLE_CAUSES[cause]}" if cause in IDLE_CAUSES else cause


def _show_stages(page: Sheet, job: Breakdown, stages: list[Breakdown]) -> None:
    times_ns = [{part.part: part.time_ns for part in stage.parts} for stage in stages]
    rows = [[*(milliseconds(own.get(part.part, 0)) for own in times_ns), part.part] for part in job.parts]
    rows.append([*(milliseconds(stage.time_ns) for stage in stages), "in all"])
    page.line()
    page.table([*(f"stage {stage.stage}" for stage in stages), f"part, in {_TIME_HEADINGS[job.basis]}"], rows)
    members = [f"{stage.stage}: {abridged(rank for rank in stage.ranks if rank is not None)}" for stage in stages]
    page.line(f"  Ranks by stage: {'; '.join(members)}.", Style.DIM)


def _show_phases(page: Sheet, breakdown: Breakdown) -> None:
    if breakdown.phase_coverage is None:
        return
    rows = [
        [milliseconds(phase.host_ns), number(phase.kernels), milliseconds(phase.kernel_ns), phase.phase]
        for phase in breakdown.phases
    ]
    page.line()
    page.table(["host ms", "kernels", "kernel ms", "phase"], rows)
    page.line(f"  {_coverage(breakdown.phase_coverage, breakdown.basis)}")


def _coverage(coverage: Coverage, basis: Basis) -> str:
    shares = {"time on the host": coverage.host, "kernel time": coverage.kernels}
    known = [f"{share:.0%} of the {basis}'s {what}" for what, share in shares.items() if share is not None]
    return f"These phases cover {' and '.join(known)}."
