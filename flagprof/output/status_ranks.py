"""The table of ranks in `flagprof status`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from statistics import median

from flagprof.analysis.hang.status import RankStatus, Status
from flagprof.config.selection import abridged
from flagprof.output.text import NO_FIGURE, Page, Style, first

_FIGURES = ["state", "process", "step", "age s", "stalls", "peak host GiB", "peak GPU GiB"]
_MUCH_MEMORY = 1.25
"""Times the median rank's peak."""
_LATE_SHARE = 0.5
"""Of the time-out."""


def show_ranks(page: Page, status: Status, top: int) -> None:
    """A row for each rank. Where `top` has no room for that, ranks that are alike share one."""
    if not 0 < top < len(status.ranks):
        rows = [[str(rank.rank), *_figures([rank]), rank.host or ""] for rank in status.ranks]
        page.table(["rank", *_FIGURES, "host"], rows)
        return
    folds = _fold(status)
    shown = first(folds, top)
    rows = [[str(len(ranks)), *_figures(ranks), _which(ranks)] for ranks in shown]
    page.table(["ranks", *_FIGURES, "which"], rows)
    hidden = sum(map(len, folds[len(shown) :]))
    note = f", and {hidden} more are left out" if hidden else ""
    page.line(f"  Ranks that are alike share a row{note}. --top 0 shows each.", Style.DIM)


def _fold(status: Status) -> list[list[RankStatus]]:
    """Those to which the waiting leads come first, and then the smallest folds."""
    heads = {head.rank for head in status.heads}
    much_on_host = _much_memory(rank.peak_host_bytes for rank in status.ranks)
    much_on_device = _much_memory(rank.peak_device_bytes for rank in status.ranks)
    folds: dict[Hashable, list[RankStatus]] = {}
    for rank in status.ranks:
        is_late = bool(rank.age_ns and rank.timeout_ns and rank.age_ns >= _LATE_SHARE * rank.timeout_ns)
        memory = (rank.peak_host_bytes or 0) > much_on_host, (rank.peak_device_bytes or 0) > much_on_device
        likeness = rank.rank in heads, rank.state, rank.process, rank.stalls, is_late, memory
        folds.setdefault(likeness, []).append(rank)
    return sorted(folds.values(), key=lambda ranks: (ranks[0].rank not in heads, len(ranks)))


def _much_memory(peaks: Iterable[int | None]) -> float:
    return _MUCH_MEMORY * median([peak for peak in peaks if peak is not None] or [0])


def _figures(ranks: list[RankStatus]) -> list[str]:
    return [
        ranks[0].state,
        ranks[0].process,
        _span((rank.step for rank in ranks), str),
        _span((rank.age_ns for rank in ranks), lambda age_ns: f"{age_ns / 1e9:.1f}"),
        _span((rank.stalls for rank in ranks), str),
        _span((rank.peak_host_bytes for rank in ranks), _gibibytes),
        _span((rank.peak_device_bytes for rank in ranks), _gibibytes),
    ]


def _span(values: Iterable[int | None], spell: Callable[[int], str]) -> str:
    known = [value for value in values if value is not None]
    if not known:
        return NO_FIGURE
    low, high = spell(min(known)), spell(max(known))
    return low if low == high else f"{low}-{high}"


def _which(ranks: list[RankStatus]) -> str:
    numbers = abridged(rank.rank for rank in ranks)
    hosts = {rank.host for rank in ranks}
    return f"{numbers} on {hosts.pop()}" if len(hosts) == 1 else f"{numbers} on {len(hosts)} hosts"


def _gibibytes(size: int) -> str:
    return f"{size / 2**30:.2f}"
