"""Choose steps that every rank can still capture, and leave the request where the ranks look for it.

The job moves on while its ranks are read. So each reading has its time, on this host's steady clock.
"""

from __future__ import annotations

import contextlib
import heapq
import itertools
import math
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple

from flagprof.capture.disk import POLL_S
from flagprof.config.identity import mint_run_id
from flagprof.errors import FlagprofError
from flagprof.live.tail import Tail, last_steps
from flagprof.load.stalls import read_pulse
from flagprof.model.records import Request
from flagprof.model.workers import Workers
from flagprof.store.publishing import PARTIAL, publishing
from flagprof.store.records import encode_request
from flagprof.store.requests import OWN_REQUESTS, SHARED_REQUESTS, encode_addressed

_RANKS_DELAY_S = 2 * POLL_S
"""A rank's last record may be one round old, and it looks for requests only once a round."""
_STEPS_OF_EACH = 9
_LEADERS = 8
_STEPS_OF_LEADERS = 100
_SHORTEST_STEP_S = 1e-6
_WRITERS = 16
"""They wait for a shared disk side by side."""
_WRITING_MARGIN = 2
"""Writing may take this many times as long as it did on trial."""


class _Pace(NamedTuple):
    """How far a rank was at some time."""

    running_step: int
    seen_at_s: float
    period_s: float

    def first_step_after(self, time_s: float) -> int:
        return self.running_step + 1 + math.ceil((time_s - self.seen_at_s) / self.period_s)


def send_request(tails: list[Tail], steps: int, lead_s: float, workers: Workers) -> Request:
    """For steps so far ahead that every rank hears of it first, if the disk shows a new file within `lead_s`."""
    found = list(workers.map(_survey, tails, "Reading"))
    paces = [pace for pace, _ in found]
    addressees: dict[Path, dict[int, list[int]]] = {}
    for tail, (_, folder) in zip(tails, found, strict=True):
        addressees.setdefault(folder, {}).setdefault(tail.manifest.attempt, []).append(tail.rank)

    name = mint_run_id()
    writing_s = _write_in_each(addressees, lambda folder: _try_writing(folder, name))
    for tail in tails:  # No reply is in what a large job has written meanwhile, and reading it all would take long.
        tail.skip_to_end()
    start = _first_safe_step(tails, paces, lead_s + _RANKS_DELAY_S + _WRITING_MARGIN * writing_s)
    request = Request(name, start, start + steps)
    _write_in_each(addressees, lambda folder: _publish(folder / f"{name}.json", request, addressees[folder]))
    return request


def _survey(tail: Tail) -> tuple[_Pace, Path]:
    """The rank's pace, and the folder in which it looks for requests."""
    folder = tail.folder.path
    requests = folder / OWN_REQUESTS
    with contextlib.suppress(FlagprofError):
        pulse = read_pulse(folder)
        if pulse and pulse.reads_shared_requests:
            requests = folder.resolve().parent / SHARED_REQUESTS
    return _read_pace(tail, _STEPS_OF_EACH), requests


def _read_pace(tail: Tail, steps: int) -> _Pace:
    seen_at_s = time.monotonic()
    finished = last_steps(tail.folder.path, steps)
    if len(finished) < 2:
        raise FlagprofError(f"Rank {tail.rank} has not finished two steps yet. Try again when it has.")
    periods_ns = [later.start_ns - earlier.start_ns for earlier, later in itertools.pairwise(finished)]
    period_s = min(median(periods_ns), sum(periods_ns) / len(periods_ns)) / 1e9
    return _Pace(finished[-1].step + 1, seen_at_s, max(period_s, _SHORTEST_STEP_S))


def _first_safe_step(tails: list[Tail], paces: list[_Pace], ahead_s: float) -> int:
    """The ranks that seem to get furthest are read again, since a reading says less as it gets older."""
    due_s = time.monotonic() + ahead_s
    leaders = heapq.nlargest(_LEADERS, range(len(tails)), key=lambda index: paces[index].first_step_after(due_s))
    fresh = [_read_pace(tails[index], _STEPS_OF_LEADERS) for index in leaders]
    due_s = time.monotonic() + ahead_s
    return max(pace.first_step_after(due_s) for pace in fresh)


def _write_in_each(folders: Iterable[Path], write: Callable[[Path], None]) -> float:
    """Returns the seconds that it took."""

    def write_or_explain(folder: Path) -> None:
        try:
            write(folder)
        except OSError as error:
            raise FlagprofError(f"{folder} cannot be written: {error.strerror}. Run as the job's owner.") from None

    began_s = time.monotonic()
    with ThreadPoolExecutor(_WRITERS) as writers:
        list(writers.map(write_or_explain, folders))
    return time.monotonic() - began_s


def _try_writing(folder: Path, name: str) -> None:
    """As much work for the disk as a request, but no rank heeds it."""
    folder.mkdir(exist_ok=True)
    trial = folder / f".{name}{PARTIAL}"
    trial.write_bytes(b"\n")
    trial.unlink()


def _publish(path: Path, request: Request, ranks_by_attempt: dict[int, list[int]]) -> None:
    is_shared = path.parent.name == SHARED_REQUESTS
    with publishing(path) as partial:
        partial.write_bytes(encode_addressed(request, ranks_by_attempt) if is_shared else encode_request(request))
