"""`flagprof diff` for a terminal."""

from __future__ import annotations

from flagprof.analysis.diff.changes import Change
from flagprof.analysis.diff.compare import COUNTS, Diff, Metric
from flagprof.analysis.statistics import IMPROVEMENT, REGRESSION
from flagprof.output.text import Page, counted, milliseconds, number

_LABELS = {"kernels": "kernels", "operators": "operators", "kernel_ns": "kernel ms", "wall_ns": "wall ms"}


def headline(result: Diff) -> str:
    count, wall, kernel = (result.metrics[name] for name in (result.unit, "wall_ns", "kernel_ns"))
    if wall.delta is None:
        time = f"{milliseconds(kernel.delta, '+')} ms of kernel time in all"
    else:
        noise = f" (noise {milliseconds(_noise(wall))})" if wall.interval else ""
        time = f"{milliseconds(wall.delta, '+')} ms a step{noise}"
        largest = max((abs(part.delta_ns) for part in result.breakdown), default=0)
        if named := [part for part in result.breakdown[:4] if 20 * abs(part.delta_ns) > largest]:
            time += ": " + ", ".join(f"{part.part} {milliseconds(part.delta_ns, '+')}" for part in named)
    more = f"{number(abs(count.delta))} {'more' if count.delta > 0 else 'fewer'}" if count.delta else "as many"
    clauses = [time, f"{more} {result.unit}"]
    if result.verdict in (REGRESSION, IMPROVEMENT) and wall.verdict != result.verdict:  # Lead with what decided.
        decisive = kernel.verdict == result.verdict
        clauses = [f"{milliseconds(kernel.delta, '+')} ms of kernel time"] * decisive + [clauses[1], f"wall {time}"]
    return f"{result.verdict}: {'; '.join(clauses)}"


def metric_rows(result: Diff) -> tuple[list[str], list[list[str]]]:
    rows = []
    for name in (result.unit, "kernel_ns", "wall_ns"):
        metric = result.metrics[name]
        if metric.delta is None or (name == "kernel_ns" and result.unit == "operators"):
            continue
        write = number if name in COUNTS else milliseconds
        percent = f"{metric.delta / metric.base:+.1%}" if metric.base else "-"
        figures = [write(metric.base), write(metric.new), write(metric.delta, "+"), percent, write(_noise(metric))]
        rows.append([_LABELS[name], *figures, metric.verdict])
    return ["per step" if result.by_step else "in all", "base", "new", "change", "", "noise", "verdict"], rows


def sections(result: Diff, top: int, shared: bool) -> list[tuple[str, list[str], list[list[str]]]]:
    """What follows the answer, as tables with a title and a header. `shared` output is meant for other people."""
    found = []
    differences = [each.fit_to_share() if shared else each for each in result.differences]
    if differing := [[each.name, each.base or "(unset)", each.new or "(unset)"] for each in differences]:
        found.append(
            ("Settings and versions that differ", ["setting"], [[f"{n}: {a} -> {b}"] for n, a, b in differing])
        )
    if parts := result.breakdown:
        rows = [
            [
                f"{milliseconds(each.base_ns)} -> {milliseconds(each.new_ns)}",
                milliseconds(each.delta_ns, "+"),
                each.part,
            ]
            for each in parts[: top or None]
        ]
        if rest := parts[len(rows) :]:
            rows.append(["", milliseconds(sum(each.delta_ns for each in rest), "+"), f"{len(rest)} more"])
        found.append(("Wall time by part", ["ms", "change ms", "part"], rows))
    changed = [change for change in result.changes if change.status == "changed"]
    unit = result.unit.capitalize()
    by_name = {
        f"{unit} added": [change for change in result.changes if change.status == "added"],
        f"{unit} gone": [change for change in result.changes if change.status == "gone"],
        f"{unit} changed in calls": [change for change in changed if change.base_calls != change.new_calls],
        f"{unit} changed in time only": [change for change in changed if change.base_calls == change.new_calls],
    }
    groups = {"Phases": result.phases, "Kernels by operator": result.operators} | (
        by_name if result.same_vendor else {}
    )
    for title, changes in groups.items():
        if shown := changes[: top or None]:
            found.append((title + f" (the largest {top} of {len(changes)})" * (shown != changes), *change_rows(shown)))
    return found


def change_rows(changes: list[Change]) -> tuple[list[str], list[list[str]]]:
    return ["calls", "ms", "change ms", "name"], [
        [
            f"{number(change.base_calls)} -> {number(change.new_calls)}",
            f"{milliseconds(change.base_ns)} -> {milliseconds(change.new_ns)}",
            milliseconds(change.new_ns - change.base_ns, "+"),
            change.name,
        ]
        for change in changes
    ]


def scope(result: Diff) -> str:
    noun = "step" if result.by_step else "recording"
    sides = [
        f"{counted(result.steps[side], noun)} of {counted(result.runs[side], 'run')} ({result.completeness[side]})"
        for side in ("base", "new")
    ]
    ranks = f", as means over {len(result.ranks)} ranks" if len(result.ranks) > 1 else ""
    return f"Compared {sides[0]} with {sides[1]}{ranks}. Noise is half the 95% interval."


def show_diff(page: Page, result: Diff, top: int) -> None:
    page.line(headline(result), result.verdict)
    page.table(*metric_rows(result))
    for line in (scope(result), *result.notes):
        page.line(line, "dim")
    for title, header, rows in sections(result, top, shared=False):
        page.line()
        page.line(title, "bold")
        page.table(header, rows)


def _noise(metric: Metric) -> float | None:
    return (metric.interval[1] - metric.interval[0]) / 2 if metric.interval else None
