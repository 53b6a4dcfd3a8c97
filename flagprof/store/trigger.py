"""Ask the ranks of a watched job for the same upcoming steps, through their folders, and see what comes of it."""

from __future__ import annotations

import itertools
import math
import time
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from flagprof.config.identity import mint_run_id
from flagprof.config.selection import Ranks, Window, compact
from flagprof.errors import FlagprofError
from flagprof.store.tail import Tail

_POLL_S = 0.2
LANDED = ("counted", "captured")


@dataclass
class Outcome:
    rank: int
    state: str = "waiting"
    """`counted`; `captured`, where counts come only as the trainer ends; `failed`; or `waiting` at the time-out."""
    reason: str = "it has not seen the request: it is between steps or stuck, or the disk is slow to show new files"
    recorded: set[int] = field(default_factory=set)
    counted: set[int] = field(default_factory=set)
    skipped: set[int] = field(default_factory=set)
    """The numbers that the trainer passed over."""


def choose(tails: list[Tail], ranks: str | None) -> list[Tail]:
    if ranks is not None:
        job = tails[0].manifest
        (wanted := Ranks.parse(ranks)).check(job["world_size"])
        numbers = set(wanted.expand(job["world_size"], job["ranks_per_node"]))
        if absent := numbers - {tail.rank for tail in tails}:
            raise FlagprofError(
                f"Rank(s) {compact(absent)} are not watched. Choose from: {compact(t.rank for t in tails)}."
            )
        tails = [tail for tail in tails if tail.rank in numbers]
    if not tails[0].manifest["plan"]["watch"]:
        raise FlagprofError("That job is not watched, so it takes no triggers. Start it with `profile_watch: true`.")
    if ended := [tail.rank for tail in tails if not tail.running()]:
        raise FlagprofError(f"Rank(s) {compact(ended)} have ended. A trigger needs a job that is running.")
    return tails


def plan_window(tails: list[Tail], steps: int, lead_s: float) -> Window:
    """Far enough ahead that every rank hears of it first."""
    starts = []
    for tail in tails:
        records = [record for record in tail.read() if record.get("record") == "step"]
        if len(records) < 2:
            raise FlagprofError(f"Rank {tail.rank} has not finished two steps yet. Try again when it has.")
        pairs = itertools.pairwise(records)
        period_ns = max(median(later["start_ns"] - earlier["start_ns"] for earlier, later in pairs), 1000)
        starts.append(records[-1]["step"] + 2 + math.ceil(lead_s * 1e9 / period_ns))
    return Window(max(starts), max(starts) + steps)


def request(tails: list[Tail], window: Window) -> str:
    name = mint_run_id()
    for tail in tails:
        try:
            tail.folder.add_request(name, window.start, window.end)
        except OSError as error:
            raise FlagprofError(
                f"{tail.folder.path} cannot be written: {error.strerror}. Run as the job's owner."
            ) from None
    return name


def await_outcomes(tails: list[Tail], name: str, window: Window, timeout_s: float) -> list[Outcome]:
    outcomes = {tail: Outcome(tail.rank) for tail in tails}
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline and (waiting := [t for t, each in outcomes.items() if each.state == "waiting"]):
        time.sleep(_POLL_S)
        for tail in waiting:
            running = tail.running()
            for record in tail.read():
                _take(outcomes[tail], record, name, window)
            _judge(outcomes[tail], tail, window, running)
    return list(outcomes.values())


def _take(outcome: Outcome, record: dict[str, Any], name: str, window: Window) -> None:
    if record.get("request") == name:
        outcome.reason = "it accepted, but has not delivered the steps yet"
        if not record.get("accepted"):
            outcome.state = "failed"
            outcome.reason = f"the request reached it only at step {record['step']}; raise --lead"
    elif record["step"] in window and record.get("record") == "skipped":
        outcome.skipped.add(record["step"])
    elif record["step"] in window and record.get("capture"):
        (outcome.counted if record.get("record") == "counts" else outcome.recorded).add(record["step"])


def _judge(outcome: Outcome, tail: Tail, window: Window, running: bool) -> None:
    captures = tail.manifest["captures"]
    owed = window.length - len(outcome.skipped)
    state = captures[-1]["state"] if captures and len(outcome.recorded) == owed else None
    if outcome.state != "waiting":
        return
    if not owed:
        outcome.state, outcome.reason = "failed", "the trainer passed over those step numbers; ask for more steps"
    elif len(outcome.counted) == owed:
        outcome.state, outcome.reason = "counted", ""
    elif state not in (None, "recording") and captures[-1]["failed"]:
        outcome.state, outcome.reason = "failed", "".join(tail.manifest["problems"][-1:])
    elif state in ("finishing", "elsewhere"):
        outcome.state, outcome.reason = "captured", "its profiler gives the counts when the trainer ends"
    elif not running and state != "saved":
        outcome.state, outcome.reason = "failed", f"it ended at step {tail.manifest['last_step']}"
        if outcome.recorded:
            outcome.reason += f", and only step(s) {compact(outcome.recorded)} were captured"
