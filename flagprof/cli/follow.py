"""`flagprof steps --follow`."""

from __future__ import annotations

import json
import sys
from pathlib import Path

from flagprof.cli.writing import Output
from flagprof.errors import printable
from flagprof.live import follow as live
from flagprof.live.tail import await_job
from flagprof.output.followed import describe
from flagprof.store.records import to_stored


def follow_job(path: Path, run_id: str | None, ranks: str | None, as_json: bool) -> None:
    """Print each record as it comes, until every rank has ended."""
    await_job(path)
    for news in live.follow(path, run_id, ranks):
        if as_json:
            lines = [json.dumps({"rank": rank, **to_stored(record)}) for rank, record in news]
        else:
            lines = [printable(line) for line in describe(news)]
        if lines:
            print("\n".join(lines), flush=True)
        if isinstance(sys.stdout, Output) and sys.stdout.unread:
            return
