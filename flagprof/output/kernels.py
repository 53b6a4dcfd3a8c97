"""`flagprof kernels` for a terminal."""

from __future__ import annotations

from flagprof.analysis.flat import FlatProfile, Row
from flagprof.model.summary import Run
from flagprof.output.text import Page, counted, milliseconds, number, shorten


def show_kernels(page: Page, run: Run, profile: FlatProfile, top: int) -> None:
    over = f" over {counted(profile.steps, 'step')} of all ranks" if profile.steps else ""
    time = "self time, as there is no GPU activity" if profile.unit == "operators" else "kernel time"
    page.line(f"{profile.calls} {profile.unit}{over}, {milliseconds(profile.time_ns)} ms of {time}: {run.completeness}")
    heading = "operator, inputs and kernel" if any(row.kernel for row in profile.rows) else "name"
    _show_rows(page, profile.rows, heading, top)
    if profile.steps and profile.unassigned_calls:
        page.line(f"  {profile.unassigned_calls} are in no step. They count in the totals only.", "dim")
    if profile.copies:
        calls, time_ns = sum(row.calls for row in profile.copies), sum(row.time_ns for row in profile.copies)
        page.line()
        page.line(f"{calls} copies and fills, {milliseconds(time_ns)} ms, which is not kernel time")
        _show_rows(page, profile.copies, "name", top)


def _show_rows(page: Page, all_rows: list[Row], heading: str, top: int) -> None:
    rows = all_rows[: top or None]
    page.table(
        ["share", "total ms", "calls", "ms a step", "calls a step", "category", heading],
        (
            [
                f"{row.share:.1%}",
                milliseconds(row.time_ns),
                str(row.calls),
                milliseconds(row.time_ns_per_step),
                number(row.calls_per_step),
                row.category,
                _describe(row),
            ]
            for row in rows
        ),
    )
    if hidden := all_rows[len(rows) :]:
        page.line(f"  {len(hidden)} more take {sum(row.share for row in hidden):.1%}. --top 0 shows all.", "dim")


def _describe(row: Row) -> str:
    if not row.kernel:
        return row.name
    known = isinstance(row.shapes, list) and isinstance(row.dtypes, list)
    tensors = (
        [f"{dtype}{shape}" for shape, dtype in zip(row.shapes, row.dtypes, strict=False) if shape] if known else []
    )
    return f"{row.name}({', '.join(tensors).replace('c10::', '')}) -> {shorten(row.kernel, 50)}"
