"""`flagprof steps --follow`."""

from __future__ import annotations

import json
import sys
from pathlib import Path

from flagprof.cli.writing import Output
from flagprof.errors import printable
from flagprof.live import follow as live
from flagprof.model.records import CountsRecord, Record, ResumedRecord, StallRecord, StepRecord
from flagprof.store.records import to_stored


def follow_job(path: Path, run_id: str | None, ranks: str | None, as_json: bool) -> None:
    """Print each record as it comes, until every rank has ended."""
    for news in live.follow(path, run_id, ranks):
        for rank, record in news:
            if as_json:
                print(json.dumps({"rank": rank, **to_stored(record)}), flush=True)
            elif text := _describe(record):
                print(printable(f"rank {rank} step {record.step}: {text}"), flush=True)
        if isinstance(sys.stdout, Output) and sys.stdout.unread:
            return


def _describe(record: Record) -> str | None:
    if isinstance(record, CountsRecord):
        return f"{record.kernels} kernels ({record.completeness})"
    if isinstance(record, StallRecord):
        return f"stalled for {record.age_ns / 1e9:.0f} s; see `flagprof status`"
    if isinstance(record, ResumedRecord):
        return f"moving again after {record.age_ns / 1e9:.0f} s"
    if not isinstance(record, StepRecord):
        return None
    text = f"{record.host_ns / 1e6:.2f} ms on the host"
    if record.capture:
        text += ", captured"
    return text
