"""Follow all the ranks of a running job."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from flagprof.config.selection import Ranks
from flagprof.live.tail import RECENT_BYTES, Tail, live_ranks
from flagprof.model.records import Record

_POLL_S = 0.5
_POLLS_BETWEEN_SCANS = 10


class RankRecord(NamedTuple):
    rank: int
    record: Record


def follow(path: Path, run_id: str | None, ranks: str | None) -> Iterator[list[RankRecord]]:
    """Twice a second, the records that are new, in the order of their steps. It ends when every rank has."""
    wanted = Ranks(tuple(Ranks.spans_of(ranks, "rank"))) if ranks else Ranks()
    tails: dict[Path, Tail] = {}
    running = True
    for poll in itertools.count():
        if poll % _POLLS_BETWEEN_SCANS == 0 or not running:  # Ranks start late, and restart.
            found = live_ranks(path, run_id)
            run_id = run_id or found[0].manifest.run_id
            for stored in found:
                if stored.folder not in tails and wanted.selects(stored.manifest.rank, 0, first_on_node=False):
                    tails[stored.folder] = Tail(stored, RECENT_BYTES)
        was_running = running
        running = any(tail.may_be_running() for tail in tails.values())
        news = [RankRecord(tail.rank, record) for tail in tails.values() for record in tail.read()]
        yield sorted(news, key=lambda each: (each.record.step, each.rank))
        if not running and not was_running:  # The poll between gave a restarted rank the time to show.
            return
        time.sleep(_POLL_S)
