"""Follow all the ranks of a running job."""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from flagprof.config.selection import Ranks
from flagprof.live.tail import RECENT_BYTES, Tail, live_ranks
from flagprof.load.runs import StoredRank
from flagprof.model.records import Record

_POLL_S = 0.5
_SCAN_S = 5
_MOST_SCANNING = 0.1
"""The share of the time that may go into looking for new ranks, which reads every manifest."""
_RECENT_BYTES_OF_ALL = 4 << 20
_LEAST_RECENT_BYTES = 1 << 10


class RankRecord(NamedTuple):
    rank: int
    record: Record


def follow(path: Path, run_id: str | None, ranks: str | None) -> Iterator[list[RankRecord]]:
    """Twice a second, the records that are new, in the order of their steps. It ends when every rank has."""
    wanted = Ranks(tuple(Ranks.spans_of(ranks, "rank"))) if ranks else Ranks()
    tails: dict[Path, Tail] = {}
    running = True
    next_scan_s = 0.0
    while True:
        began_s = time.monotonic()
        if began_s >= next_scan_s or not running:  # Ranks start late, and restart.
            found = live_ranks(path, run_id)
            run_id = run_id or found[0].manifest.run_id
            _add_tails(tails, [stored for stored in found if wanted.selects(stored.manifest.rank, 0, False)])
            next_scan_s = began_s + max(_SCAN_S, (time.monotonic() - began_s) / _MOST_SCANNING)
        was_running = running
        running = any(tail.may_be_running() for tail in tails.values())
        news = [RankRecord(tail.rank, record) for tail in tails.values() for record in tail.read()]
        yield sorted(news, key=lambda each: (each.record.step, each.rank))
        if not running and not was_running:  # The poll between gave a restarted rank the time to show.
            return
        time.sleep(_POLL_S)


def _add_tails(tails: dict[Path, Tail], ranks: list[StoredRank]) -> None:
    """The more ranks there are, the less of each one's past is shown."""
    for stored in ranks:
        if stored.folder not in tails:
            share = max(_RECENT_BYTES_OF_ALL // len(ranks), _LEAST_RECENT_BYTES)
            tails[stored.folder] = Tail(stored, min(share, RECENT_BYTES))
