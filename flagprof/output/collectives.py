"""`flagprof collectives` for a terminal, and for the report."""

from __future__ import annotations

from flagprof.analysis.job.collectives import Collectives, Row
from flagprof.analysis.job.slow_links import SlowLink
from flagprof.config.selection import abridged
from flagprof.output.text import NO_FIGURE, Sheet, Style, counted, first, milliseconds, number

_HEADER = ["group", "operation", "size", "calls", "MB", "ms", "waiting ms", "transfer ms", "exposed ms", "bus GB/s"]


def show_collectives(page: Sheet, result: Collectives, top: int) -> None:
    if not result.collectives:
        page.line("No step that is whole has a collective." if result.warnings else "It has no collectives.")
        return
    show_findings(page, [_slow_link(link) for link in result.slow_links], Style.BAD, top)
    if result.layout:
        page.line(layout_sentence(result.layout))
    if result.steps is None:
        page.line("The trace has no steps, so these are its totals for each rank:")
    else:
        page.line(f"For each step and rank, over {counted(result.steps, 'step')}:")
    shown = first(result.collectives, top)
    page.table(_HEADER, map(_cells, shown))
    if len(shown) < len(result.collectives):
        page.line(f"  The {len(shown)} most exposed of {len(result.collectives)} rows. --top 0 shows all.", Style.DIM)
    if any(row.is_bound for row in shown):
        page.line(_why_bounds(result), Style.DOUBTFUL)


def show_findings(page: Sheet, sentences: list[str], style: Style, top: int) -> None:
    shown = first(sentences, top)
    for sentence in shown:
        page.line(sentence, style)
    if len(shown) < len(sentences):
        page.line(f"  There are {len(sentences) - len(shown)} more. --top 0 shows all.", Style.DIM)


def layout_sentence(layout: dict[str, int | None]) -> str:
    return "Layout: " + " x ".join(f"{axis} {size}" for axis, size in layout.items() if size is not None) + "."


def _slow_link(link: SlowLink) -> str:
    who = f"The {link.kind} group of ranks {abridged(link.ranks)}"
    if len(link.hosts) == 2:
        who = f"The link between {link.hosts[0]} and {link.hosts[1]} ({link.kind}, ranks {abridged(link.ranks)})"
    elif len(link.hosts) == 1:
        who += f" on {link.hosts[0]}"
    return f"{who} is {link.times_slower:.1f} times as slow as its like: {milliseconds(link.lost_ns)} ms more a step."


def _why_bounds(result: Collectives) -> str:
    if not result.unrecorded_ranks:
        return "Figures with > or < are bounds: some calls could not be matched with all their members."
    return (
        f"Figures with > or < are bounds: rank(s) {abridged(result.unrecorded_ranks)} were not recorded, or not "
        "whole, and a wait for them looks like transfer. Check that profile_ranks has them."
    )


def _cells(row: Row) -> list[str]:
    at_least, at_most = (">", "<") if row.is_bound else ("", "")
    return [
        row.kind.value,
        row.operation.value,
        number(row.group_size),
        number(row.calls),
        _in_units(row.bytes, 1e6),
        milliseconds(row.time_ns),
        _marked(at_least, milliseconds(row.wait_ns)),
        _marked(at_most, milliseconds(row.transfer_ns)),
        milliseconds(row.exposed_ns),
        _marked(at_least, _in_units(row.bus_bytes_per_s, 1e9)),
    ]


def _in_units(value: float | None, unit: float) -> str:
    if value is None:
        return NO_FIGURE
    return f"{value / unit:,.2f}"


def _marked(sign: str, figure: str) -> str:
    return figure if figure == NO_FIGURE else sign + figure
