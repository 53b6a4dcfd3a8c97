"""`flagprof kernels` for a terminal, and for the report."""

from __future__ import annotations

from flagprof.analysis.flat import FlatProfile, Row
from flagprof.model.choices import Grouping
from flagprof.model.summary import Run, Unit
from flagprof.output.text import Sheet, Style, counted, first, milliseconds, number, shorten

_KIND_OF_TIME = {Unit.KERNELS: "kernel time", Unit.OPERATORS: "self time, as there is no GPU activity"}
_LONGEST_KERNEL_BESIDE_OPERATOR = 50
_OUTSIDE_BACKWARD = {Grouping.MODULE: "forward ms", Grouping.RANGE: "other ms"}
"""A range may also hold work of neither pass, such as the optimizer's."""
_FIGURES = ["share", "total ms", "calls", "ms a step", "calls a step"]


def show_kernels(page: Sheet, run: Run, profile: FlatProfile, top: int) -> None:
    calls = f"{profile.calls} {profile.unit}"
    if profile.steps:
        calls += f" over {counted(profile.steps, 'step')} of all ranks"
    kind_of_time = _KIND_OF_TIME[profile.unit]
    if profile.unit is Unit.OPERATORS and any(rank.inclusive_ns for rank in run.ranks):
        calls, kind_of_time = counted(profile.calls, "call"), "self time on all threads"
    page.line(f"{calls}, {milliseconds(profile.time_ns)} ms of {kind_of_time}: {run.completeness}")
    if profile.by in _OUTSIDE_BACKWARD:
        _show_owners(page, profile, top)
    elif any(row.inclusive_ns is not None for row in profile.rows):
        _show_functions(page, profile.rows, top)
    else:
        _show_rows(page, profile.rows, top)
    if profile.steps and profile.unassigned_calls:
        page.line(f"  {profile.unassigned_calls} are in no step. They count in the totals only.", Style.DIM)
    if profile.copies:
        _show_copies(page, profile.copies, top)


def _show_copies(page: Sheet, copies: list[Row], top: int) -> None:
    calls = sum(row.calls for row in copies)
    time_ns = sum(row.time_ns for row in copies)
    page.line()
    page.line(f"{calls} copies and fills, {milliseconds(time_ns)} ms, which is not kernel time")
    _show_rows(page, copies, top)


def _show_rows(page: Sheet, rows: list[Row], top: int) -> None:
    heading = "operator, inputs and kernel" if any(row.kernel for row in rows) else "name"
    cells = [[*_figures(row), row.category or "", _name(row)] for row in first(rows, top)]
    page.table([*_FIGURES, "category", heading], cells)
    _show_hidden(page, rows[len(cells) :])


def _show_functions(page: Sheet, rows: list[Row], top: int) -> None:
    cells = [
        [f"{row.share:.1%}", milliseconds(row.time_ns), milliseconds(row.inclusive_ns), str(row.calls), row.name]
        for row in first(rows, top)
    ]
    page.table(["share", "self ms", "with callees ms", "calls", "function"], cells)
    _show_hidden(page, rows[len(cells) :])


def _show_owners(page: Sheet, profile: FlatProfile, top: int) -> None:
    cells = [
        [*_figures(row), milliseconds(row.forward_ns), milliseconds(row.backward_ns), row.name]
        for row in first(profile.rows, top)
    ]
    page.table([*_FIGURES, _OUTSIDE_BACKWARD[profile.by], "backward ms", profile.by], cells)
    _show_hidden(page, profile.rows[len(cells) :])
    if all(row.backward_ns is None for row in profile.rows):
        page.line("  The backward pass is told apart by operators: pytorch_profiler_collect_shapes=true.", Style.DIM)


def _show_hidden(page: Sheet, hidden: list[Row]) -> None:
    if hidden:
        page.line(f"  {len(hidden)} more take {sum(row.share for row in hidden):.1%}. --top 0 shows all.", Style.DIM)


def _figures(row: Row) -> list[str]:
    return [
        f"{row.share:.1%}",
        milliseconds(row.time_ns),
        str(row.calls),
        milliseconds(row.time_ns_per_step),
        number(row.calls_per_step),
    ]


def _name(row: Row) -> str:
    if not row.kernel:
        return row.name
    return f"{row.name}({_input_tensors(row)}) -> {shorten(row.kernel, _LONGEST_KERNEL_BESIDE_OPERATOR)}"


def _input_tensors(row: Row) -> str:
    """As in `BFloat16[8, 64], float[64]`. Inputs with no shape are scalars, and are left out."""
    if not isinstance(row.shapes, list) or not isinstance(row.dtypes, list):
        return ""
    tensors = [f"{dtype}{shape}" for shape, dtype in zip(row.shapes, row.dtypes, strict=False) if shape]
    return ", ".join(tensors).replace("c10::", "")
