"""Is the job moving? The fields of these records, in this order, are the JSON of `flagprof status`."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from statistics import median

from flagprof.analysis.hang import places
from flagprof.analysis.hang.blame import Blame, Reason, find_blame
from flagprof.config.selection import abridged
from flagprof.enums import StrEnum
from flagprof.model.parts import OTHER
from flagprof.model.pulse import Pulse
from flagprof.model.signs import JobSigns, Life, Signs


class State(StrEnum):
    RUNNING = "running"
    STALLED = "stalled"
    ENDED = "ended"
    UNKNOWN = "unknown"


@dataclass
class Wait:
    """The unfinished call that holds a rank."""

    operation: str
    group: str
    """Its description, or else its name."""
    number: int | None
    members: str
    """As in `0-3,8`."""
    waiting_for: str
    """The members that have not reached it, written in the same way."""


@dataclass
class RankStatus:
    rank: int
    host: str | None
    state: State
    process: Life
    step: int | None
    """The one that is running or comes next."""
    age_ns: int | None
    """The time since it finished a step."""
    timeout_ns: int | None
    stalls: int | None
    peak_host_bytes: int | None
    peak_device_bytes: int | None
    source: str
    activity: str | None = None
    is_waiting: bool | None = None
    wait: Wait | None = None
    line: str | None = None
    """The innermost entry of `stack` outside torch and the standard library."""
    stack: list[str] | None = None
    """The innermost comes first. In a folder of dumps, it is where the oldest unfinished call was made."""
    other_threads: list[list[str]] | None = None
    """Only under a held GIL, where any of them may be the holder."""


@dataclass
class Head:
    """A rank to which the waiting leads."""

    rank: int
    reason: Reason


@dataclass
class Status:
    state: State
    culprits: list[int] = field(default_factory=list)
    suspects: list[int] = field(default_factory=list)
    heads: list[Head] = field(default_factory=list)
    """The culprits, the suspects, and those that are waited for with a good reason."""
    activity: str | None = None
    """What a stalled job without a culprit is in, such as a checkpoint."""
    can_tell: bool = True
    """False where a stall could have gone unseen."""
    is_alive: bool | None = None
    run_id: str | None = None
    world_size: int = 0
    step: int | None = None
    """That of the rank which is furthest behind."""
    step_ns: int | None = None
    steps_per_s: float | None = None
    step_share: float | None = None
    """The share of the time since the first step began that has gone into steps."""
    outside_shares: dict[str, float] = field(default_factory=dict)
    """The rest, by activity."""
    missing_ranks: list[int] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    ranks: list[RankStatus] = field(default_factory=list)


def find_status(job: JobSigns) -> Status:
    status = Status(
        state=State.UNKNOWN,
        is_alive=_is_alive(job),
        run_id=job.run_id,
        world_size=job.world_size,
        step=_lowest_step(job),
        missing_ranks=job.missing_ranks,
        unreadable=job.unreadable,
        ranks=[_rank_status(signs) for signs in job.ranks],
    )
    if job.run_id is None:
        _judge_dumps(job, status)
    elif any(signs.is_stalled for signs in job.ranks):
        _add_stall(job, find_blame(job), status)
    else:
        _judge_unstalled(job, status)
    _add_pace(job, status)
    if job.stalled_attempts:
        earlier = job.stalled_attempts
        status.remarks.append(f"Attempt {abridged(earlier)} ended in a stall. See it with --attempt {earlier[-1]}.")
    return status


def _lowest_step(job: JobSigns) -> int | None:
    """A rank that has fallen silent may have got further than it has written, so those that report a stall go first."""
    reporting = [signs for signs in job.ranks if signs.pulse and signs.pulse.is_stalled]
    return min((signs.step for signs in reporting or job.ranks if signs.step is not None), default=None)


def _is_alive(job: JobSigns) -> bool | None:
    lives = {signs.life for signs in job.ranks}
    if lives & {Life.ALIVE, Life.SUSPENDED, Life.MUTE}:
        return True
    return False if all(life.has_ended for life in lives) else None


def _rank_status(signs: Signs) -> RankStatus:
    pulse = signs.pulse
    state = State.UNKNOWN
    if signs.is_stalled:
        state = State.STALLED
    elif signs.life.has_ended:
        state = State.ENDED
    elif signs.life is Life.ALIVE:
        state = State.RUNNING
    return RankStatus(
        rank=signs.rank,
        host=signs.host,
        state=state,
        process=signs.life,
        step=signs.step,
        age_ns=signs.age_ns,
        timeout_ns=pulse.timeout_ns if pulse else None,
        stalls=pulse.stalls if pulse else None,
        peak_host_bytes=pulse.peak_host_bytes if pulse else None,
        peak_device_bytes=pulse.peak_device_bytes if pulse else None,
        source=signs.source,
        activity=pulse.activity if pulse else None,
    )


def _judge_dumps(job: JobSigns, status: Status) -> None:
    """A dump does not say for how long a call has been unfinished. It is taken to be of a job that hung."""
    blame = find_blame(job)
    if blame.culprits or blame.suspects:
        _add_stall(job, blame, status)
        return
    status.can_tell = False
    if not blame.waits.recorded:
        status.remarks.append("The dumps are empty. Set TORCH_NCCL_TRACE_BUFFER_SIZE=2000 for the job.")
    else:
        status.remarks.append("No rank waits for another in these dumps. The job was healthy, or hung on the hosts.")


def _add_stall(job: JobSigns, blame: Blame, status: Status) -> None:
    status.state = State.STALLED
    status.culprits = sorted(blame.culprits)
    status.suspects = sorted(blame.suspects.keys() - blame.culprits.keys())
    reasons = blame.excused | blame.suspects | blame.culprits
    status.heads = [Head(rank, reasons[rank]) for rank in sorted(reasons)]
    for signs, rank in zip(job.ranks, status.ranks, strict=True):
        _add_place(signs, blame, rank)
    if not status.culprits:
        activities = {rank.activity for rank in status.ranks if rank.rank in blame.excused}
        activities = activities or {rank.activity for rank in status.ranks if rank.stack}
        status.activity = activities.pop() if len(activities) == 1 else None
    if blind := [signs.rank for signs in job.ranks if _lacks_dump(signs, blame)]:
        status.remarks.append(
            f"Rank(s) {abridged(blind)} saved no collectives, so for whom they wait is not known. "
            "The Flight Recorder may be off: set TORCH_NCCL_TRACE_BUFFER_SIZE=2000."
        )


def _lacks_dump(signs: Signs, blame: Blame) -> bool:
    """Without a GPU, its stack shows whether it waits."""
    is_distributed = any(len(ranks) > 1 for ranks in signs.saved.members.values())
    uses_gpu = signs.pulse is not None and signs.pulse.uses_gpu
    return is_distributed and uses_gpu and not signs.saved.is_communicating and signs.rank not in blame.waits.recorded


def _add_place(signs: Signs, blame: Blame, rank: RankStatus) -> None:
    place = signs.saved.place
    if meeting := blame.waits.meeting_of.get(signs.rank):
        call = blame.waits.call_of[signs.rank]
        group = call.description if call.description not in ("", "undefined") else f"group {call.group}"
        rank.wait = Wait(call.operation, group, call.number, *meeting.spelled)
        if place is None or not place.stack:
            place = places.place_of(call.frames)
    if signs.rank in blame.waiting or signs.rank in blame.waits.recorded:
        rank.is_waiting = signs.rank in blame.waiting
    if place:
        rank.stack = place.stack or None
        rank.line = place.line
        rank.other_threads = place.other_threads
    rank.activity = places.activity_of(signs)


def _judge_unstalled(job: JobSigns, status: Status) -> None:
    by_life: dict[Life, list[int]] = {}
    for signs in job.ranks:
        by_life.setdefault(signs.life, []).append(signs.rank)
    if status.is_alive is False:
        status.state = State.ENDED
    elif Life.ALIVE in by_life:
        status.state = State.RUNNING

    doubts = []
    unwatched = [signs.rank for signs in job.ranks if signs.age_ns is None and signs.life is not Life.EXITED]
    if unwatched and not job.is_watched:
        doubts.append("The job is not watched, so a stall would not show. Start it with `profile_watch: true`.")
    elif not job.is_watched:
        status.remarks.append("The job was not watched, so its last step and its pace are not known.")
    elif unwatched:
        doubts.append(
            f"Rank(s) {abridged(unwatched)} have no pulse, so a stall there would not show. "
            "They have begun no step, or ran under an older flagprof."
        )
    for life, ranks in by_life.items():
        if life in _DOUBTS and status.is_alive is not False:
            doubts.append(f"Rank(s) {abridged(ranks)} {_DOUBTS[life]}.")
        elif life in _ENDINGS:
            status.remarks.append(f"Rank(s) {abridged(ranks)} {_ENDINGS[life]}.")
    if killed := _stopped_before_the_failures(job):
        status.remarks.append(
            f"Rank(s) {abridged(killed)} stopped writing before any other failed. "
            "Look there first, for a crash or for a kill, as by the system when memory runs out."
        )
    if status.is_alive is False and job.is_watched and status.step is None:
        status.remarks.append("No step was seen. If the job failed as it started, its log says why.")
    status.remarks += doubts
    status.can_tell = not (doubts or job.unreadable or job.missing_ranks)


def _stopped_before_the_failures(job: JobSigns) -> list[int]:
    """The few that left no last word. Those that outlived a failure are left out, since a launcher kills them."""
    reached = {signs.rank: (signs.step or 0, signs.age_ns) for signs in job.ranks if signs.age_ns is not None}
    lives = {signs.rank: signs.life for signs in job.ranks}
    failures = [moment for rank, moment in reached.items() if lives[rank] is Life.FAILED]
    if not failures:
        return []
    first_failure = min(failures)
    wordless = [rank for rank in reached if lives[rank] in (Life.GONE, Life.SILENT)]
    early = [rank for rank in wordless if reached[rank] <= first_failure]
    return early if len(early) <= len(failures) else []


_ENDINGS = {Life.GONE: "ended without a word, by a kill or a crash", Life.FAILED: "ended with an error or by a signal"}
_DOUBTS = _ENDINGS | {
    Life.SUSPENDED: "are suspended",
    Life.MUTE: "have stopped writing their pulse: C code may hold the GIL, or the disk may hang",
    Life.SILENT: "write nothing: they have ended or are frozen, or this is a copy of their folders",
}


def _add_pace(job: JobSigns, status: Status) -> None:
    pulses: list[Pulse] = [signs.pulse for signs in job.ranks if signs.pulse and signs.pulse.step_ns is not None]
    if not pulses:
        return
    status.step_ns = round(median(pulse.step_ns or 0 for pulse in pulses))
    if status.state is State.RUNNING:
        status.steps_per_s = median(pulse.steps_per_s or 0 for pulse in pulses)
    elif status.state is not State.UNKNOWN:
        status.steps_per_s = 0
    # While one rank writes a checkpoint, the others wait for it unnamed, or in their next step.
    busiest = max(pulses, key=_weight_outside_steps)
    outside_ns = Counter(busiest.outside_ns)
    if (total_ns := busiest.training_ns + outside_ns.total()) > 0:
        status.step_share = busiest.training_ns / total_ns
        status.outside_shares = {name: time_ns / total_ns for name, time_ns in outside_ns.most_common()}


def _weight_outside_steps(pulse: Pulse) -> int:
    """Named time counts twice, so that the rank at work comes before one that waits for it as long."""
    return sum(time_ns if name == OTHER else 2 * time_ns for name, time_ns in pulse.outside_ns.items())
