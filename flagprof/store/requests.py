"""The requests that all ranks of a run share, of a run directory of format 1. Standard library only."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from pathlib import Path

from flagprof.config.selection import Ranks, compact
from flagprof.model.records import Request
from flagprof.store.publishing import PARTIAL
from flagprof.store.records import RequestV1, decode_request

OWN_REQUESTS = "requests"
"""A folder in a rank's folder. Its requests are for that rank."""
SHARED_REQUESTS = ".requests"
"""A folder beside the ranks' folders. Its requests name their ranks, so one file reaches any number of them."""


class AddressedRequestV1(RequestV1):
    ranks: dict[str, str]
    """For each attempt, as in `0-3,8`. So a rank that restarts passes over the requests from before."""


def encode_addressed(request: Request, ranks_by_attempt: dict[int, list[int]]) -> bytes:
    ranks = {str(attempt): compact(numbers) for attempt, numbers in ranks_by_attempt.items()}
    stored = AddressedRequestV1(request=request.name, start=request.start, end=request.end, ranks=ranks)
    return json.dumps(stored).encode()


class Inbox:
    """One rank's view of a folder of requests."""

    def __init__(self, path: Path, rank: int, attempt: int) -> None:
        self.path = path
        self._rank = rank
        self._attempt = attempt
        self._seen: set[str] = set()

    def new_requests(self) -> Iterator[Request]:
        """Those for this rank that it has not had yet. Other files are passed over."""
        for name in sorted(set(os.listdir(self.path)) - self._seen):
            if name.endswith(PARTIAL):
                continue
            data = (self.path / name).read_bytes()
            self._seen.add(name)
            request = decode_request(data)
            if request and self._is_named(json.loads(data).get("ranks")):
                yield request

    def _is_named(self, ranks_by_attempt: dict[str, str] | None) -> bool:
        if ranks_by_attempt is None:
            return True
        ranks = ranks_by_attempt.get(str(self._attempt))
        return ranks is not None and any(low <= self._rank <= high for low, high in Ranks.spans_of(ranks, "rank"))
