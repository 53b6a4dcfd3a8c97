"""Ask the ranks of a watched job for the same upcoming steps, through their folders, and see what comes of it."""

from __future__ import annotations

import itertools
import math
import time
from statistics import median

from flagprof.config.identity import mint_run_id
from flagprof.config.selection import Ranks, Window, compact
from flagprof.enums import StrEnum
from flagprof.errors import FlagprofError
from flagprof.live.tail import Tail
from flagprof.load.stalls import present_stall
from flagprof.model.manifest import CaptureState
from flagprof.model.records import CountsRecord, Record, Request, SkippedRecord, StepRecord, TriggerRecord

_POLL_S = 0.2
_SHORTEST_STEP_NS = 1000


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
        self._recorded: set[int] = set()
        self._counted: set[int] = set()
        self._skipped: set[int] = set()

    @property
    def has_landed(self) -> bool:
        return self.state in (ReplyState.COUNTED, ReplyState.CAPTURED)

    def update(self) -> None:
        running = self._tail.may_be_running()  # Asked first, so that the last records of a rank that ends are seen.
        for record in self._tail.read():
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

    def _take_answer(self, answer: TriggerRecord) -> None:
        if answer.accepted:
            self.reason = "it accepted, but has not delivered the steps yet"
        else:
            self._settle(ReplyState.FAILED, f"the request reached it only at step {answer.step}; raise --lead")

    def _judge(self, running: bool) -> None:
        manifest = self._tail.manifest
        owed = self._window.length - len(self._skipped)
        capture = None
        if manifest.captures and len(self._recorded) == owed:
            capture = manifest.captures[-1]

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
            raise FlagprofError(f"Rank(s) {compact(absent)} are not watched. Choose from: {compact(watched)}.")
        tails = [tail for tail in tails if tail.rank in numbers]
    if not job.plan.watch:
        raise FlagprofError("That job is not watched, so it takes no triggers. Start it with `profile_watch: true`.")
    if ended := [tail.rank for tail in tails if not tail.may_be_running()]:
        raise FlagprofError(f"Rank(s) {compact(ended)} have ended. A trigger needs a job that is running.")
    return tails


def stall_warning(tails: list[Tail]) -> str | None:
    if stalled := [tail.rank for tail in tails if present_stall(tail.folder.path)]:
        return f"Rank(s) {compact(stalled)} have stalled, and capture nothing until they move. See `flagprof status`."
    return None


def plan_window(tails: list[Tail], steps: int, lead_s: float) -> Window:
    """Far enough ahead that every rank hears of it first."""
    start = max(_earliest_start(tail, lead_s) for tail in tails)
    return Window(start, start + steps)


def send_request(tails: list[Tail], window: Window) -> Request:
    request = Request(mint_run_id(), window.start, window.end)
    for tail in tails:
        try:
            tail.folder.add_request(request)
        except OSError as error:
            raise FlagprofError(
                f"{tail.folder.path} cannot be written: {error.strerror}. Run as the job's owner."
            ) from None
    return request


def await_replies(tails: list[Tail], request: Request, timeout_s: float) -> list[Reply]:
    """One for each rank. Some are still waiting if the time runs out."""
    replies = [Reply(tail, request) for tail in tails]
    deadline = time.monotonic() + timeout_s
    waiting = replies
    while waiting and time.monotonic() < deadline:
        time.sleep(_POLL_S)
        for reply in waiting:
            reply.update()
        waiting = [reply for reply in waiting if reply.state is ReplyState.WAITING]
    return replies


def _earliest_start(tail: Tail, lead_s: float) -> int:
    finished = [record for record in tail.read() if isinstance(record, StepRecord)]
    if len(finished) < 2:
        raise FlagprofError(f"Rank {tail.rank} has not finished two steps yet. Try again when it has.")
    period_ns = median(later.start_ns - earlier.start_ns for earlier, later in itertools.pairwise(finished))
    steps_of_lead = math.ceil(lead_s * 1e9 / max(period_ns, _SHORTEST_STEP_NS))
    running_step = finished[-1].step + 1
    return running_step + 1 + steps_of_lead
