"""Choose the ranks of a watched job that a request is for, and see what comes of it."""

from __future__ import annotations

import time

from flagprof.config.selection import Ranks, Window, abridged, compact
from flagprof.enums import StrEnum
from flagprof.errors import FlagprofError
from flagprof.live.tail import Tail
from flagprof.load.runs import is_alive
from flagprof.load.stalls import present_stall
from flagprof.model.manifest import CaptureState
from flagprof.model.records import CountsRecord, Record, Request, SkippedRecord, StepRecord, TriggerRecord
from flagprof.model.workers import Workers

_POLL_S = 0.2


class ReplyState(StrEnum):
    WAITING = "waiting"
    CAPTURED = "captured"
    """The steps were traced, and the profiler gives their counts only as the trainer ends."""
    COUNTED = "counted"
    FAILED = "failed"


class Reply:
    """What has come of a request on one rank."""

    def __init__(self, tail: Tail, request: Request) -> None:
        self.rank = tail.rank
        self.state = ReplyState.WAITING
        self.reason = "it has not seen the request: it is between steps or stuck, or the disk is slow to show new files"
        self._tail = tail
        self._request_name = request.name
        self._window = Window(request.start, request.end)
        self._capture_name: str | None = None
        self._recorded: set[int] = set()
        self._counted: set[int] = set()
        self._skipped: set[int] = set()

    @property
    def has_landed(self) -> bool:
        return self.state in (ReplyState.COUNTED, ReplyState.CAPTURED)

    def update(self) -> None:
        running = self._tail.may_be_running()  # Asked first, so that the last records of a rank that ends are seen.
        for record in self._tail.read_unusual():
            self._take(record)
        if self.state is ReplyState.WAITING:
            self._judge(running)

    def _take(self, record: Record) -> None:
        if isinstance(record, TriggerRecord):
            if record.request == self._request_name:
                self._take_answer(record)
        elif record.step not in self._window:
            return
        elif isinstance(record, SkippedRecord):
            self._skipped.add(record.step)
        elif isinstance(record, CountsRecord):
            self._counted.add(record.step)
        elif isinstance(record, StepRecord) and record.capture:
            self._recorded.add(record.step)
            self._capture_name = record.capture

    def _take_answer(self, answer: TriggerRecord) -> None:
        if answer.accepted:
            self.reason = "it accepted, but has not delivered the steps yet"
        else:
            self._settle(ReplyState.FAILED, f"the request reached it only at step {answer.step}; raise --lead")

    def _judge(self, running: bool) -> None:
        manifest = self._tail.manifest
        owed = self._window.length - len(self._skipped)
        capture = None
        if len(self._recorded) == owed:
            capture = next((each for each in reversed(manifest.captures) if each.name == self._capture_name), None)

        if not owed:
            self._settle(ReplyState.FAILED, "the trainer passed over those step numbers; ask for more steps")
        elif len(self._counted) == owed:
            self._settle(ReplyState.COUNTED, "")
        elif capture and capture.failed and capture.state is not CaptureState.RECORDING:
            self._settle(ReplyState.FAILED, manifest.problems[-1] if manifest.problems else "")
        elif capture and capture.state in (CaptureState.FINISHING, CaptureState.ELSEWHERE):
            self._settle(ReplyState.CAPTURED, "its profiler gives the counts when the trainer ends")
        elif capture and capture.state is CaptureState.SAVED:
            return  # It is being counted, which goes on after the trainer has ended.
        elif not running:
            reason = f"it ended at step {manifest.last_step}"
            if self._recorded:
                reason += f", and only step(s) {compact(self._recorded)} were captured"
            self._settle(ReplyState.FAILED, reason)

    def _settle(self, state: ReplyState, reason: str) -> None:
        self.state = state
        self.reason = reason


def choose(tails: list[Tail], ranks: str | None) -> list[Tail]:
    """The tails of these ranks, or all. Refuses a job that cannot take a request."""
    job = tails[0].manifest
    if ranks is not None:
        wanted = Ranks.parse(ranks)
        wanted.check(job.world_size)
        numbers = set(wanted.expand(job.world_size, job.ranks_per_node))
        watched = {tail.rank for tail in tails}
        if absent := numbers - watched:
            raise FlagprofError(f"Rank(s) {abridged(absent)} are not watched. Choose from: {abridged(watched)}.")
        tails = [tail for tail in tails if tail.rank in numbers]
    if not job.plan.watch:
        raise FlagprofError("That job is not watched, so it takes no triggers. Start it with `profile_watch: true`.")
    if ended := [tail.rank for tail in tails if is_alive(tail.manifest) is False]:
        raise FlagprofError(f"Rank(s) {abridged(ended)} have ended. A trigger needs a job that is running.")
    return tails


def stall_warning(tails: list[Tail], workers: Workers) -> str | None:
    stalls = workers.map(present_stall, [tail.folder.path for tail in tails], "Looking for stalls")
    if stalled := [tail.rank for tail, stall in zip(tails, stalls, strict=True) if stall]:
        return f"Rank(s) {abridged(stalled)} have stalled, and capture nothing until they move. See `flagprof status`."
    return None


def await_replies(tails: list[Tail], request: Request, timeout_s: float) -> list[Reply]:
    """One for each rank. Some are still waiting if the time runs out.

    It waits for one rank at a time, which spares the disk. The others have mostly answered by their turn.
    """
    replies = [Reply(tail, request) for tail in tails]
    deadline = time.monotonic() + timeout_s
    for reply in replies:
        reply.update()
        while reply.state is ReplyState.WAITING and time.monotonic() < deadline:
            time.sleep(_POLL_S)
            reply.update()
    return replies
