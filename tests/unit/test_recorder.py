"""The recorder in this process, with a backend that notes what it is asked and a clock that the tests move."""

import os
import signal
import sys
import threading
from types import SimpleNamespace

import pytest

from flagprof.capture import disk, recorder, steps
from flagprof.capture.backends.base import Backend
from flagprof.capture.backends.external import ExternalBackend
from flagprof.config.identity import Identity
from flagprof.config.plan import resolve
from flagprof.model.manifest import CaptureState, Outcome
from flagprof.model.records import Request, SkippedRecord, StepRecord, TriggerRecord
from flagprof.store.folder import open_rank
from flagprof.store.names import RECORDS
from flagprof.store.publishing import publishing
from flagprof.store.records import decode_lines
from flagprof.store.requests import SHARED_REQUESTS, encode_addressed

STEP_NS = 1_000_000


class Noting(Backend):
    failing = None
    """The name of the call that raises."""

    def prepare(self):
        self.calls = []

    def note(self, call, *details):
        self.calls.append(" ".join([call, *details]))
        if call == self.failing:
            raise RuntimeError(f"cannot {call}")

    def start(self, capture, first_step):
        self.note("start", capture.name)

    def open_range(self, name):
        self.note("open", name)
        return name

    def close_range(self, handle):
        self.note("close", handle)

    def stop(self, capture, hurried, final):
        self.note("stop", *[word for word, is_set in (("hurried", hurried), ("final", final)) if is_set])

    def have_counted(self, capture, counters):
        """No process is started."""


class Ringing(Noting):
    def start_ring(self):
        self.note("start_ring")
        return True

    def stop_ring(self, hurried):
        self.note("stop_ring")


class External(Noting, ExternalBackend):
    pass


class Job:
    """One rank's recorder, and what it leaves in its folder."""

    def __init__(self, monkeypatch, kind, settings):
        def make_backend(*arguments):
            self.backend = kind(*arguments)
            return self.backend

        self.now_ns = 0
        clock = SimpleNamespace(time_ns=lambda: self.now_ns, clock_gettime_ns=lambda _: self.now_ns)
        monkeypatch.setattr(steps, "time", clock)
        monkeypatch.setattr(disk, "POLL_S", 0.01)
        monkeypatch.setattr(disk.Disk.flush, "__defaults__", (60, False))  # A busy test machine is no stalled disk.
        monkeypatch.setattr(recorder, "make_backend", make_backend)
        self.folder, manifest = open_rank(resolve(settings, env={}), Identity(), [])
        self.recorder = recorder.Recorder(self.folder, manifest, sys.executable, trainers=())

    def train(self, numbers, step_ns=STEP_NS):
        for number in numbers:
            with self.recorder.step(number, "test"):
                self.now_ns += step_ns

    def trigger(self, name, start, end, ranks_by_attempt=None):
        """Leave a request, and wait until the disk's thread has looked for it."""
        shared = self.folder.path.parent / SHARED_REQUESTS
        shared.mkdir(exist_ok=True)
        with publishing(shared / f"{name}.json") as partial:
            partial.write_bytes(encode_addressed(Request(name, start, end), ranks_by_attempt or {0: [0]}))
        polls = threading.Semaphore(0)
        self.recorder.journal.disk.poll("signalling the test", polls.release)
        assert polls.acquire(timeout=60) and polls.acquire(timeout=60)  # The first round may have begun too early.

    def close(self, hurried=False):
        self.recorder.close(hurried)
        return self.folder.read_manifest()

    def records(self, kind):
        records, _ = decode_lines((self.folder.path / RECORDS).read_bytes().splitlines())
        return [record for record in records if isinstance(record, kind)]

    def captured(self):
        """The steps of each capture."""
        found = {}
        for record in self.records(StepRecord):
            if record.capture:
                found.setdefault(record.capture, []).append(record.step)
        return found


@pytest.fixture
def start_job(monkeypatch):
    jobs = []

    def start(kind=Noting, **settings):
        jobs.append(Job(monkeypatch, kind, settings))
        return jobs[-1]

    yield start
    for job in jobs:
        job.recorder.close()


def window(start, end, **more):
    return {"profile": True, "profile_step_start": start, "profile_step_end": end, **more}


def test_the_backend_sees_exactly_the_window(start_job):
    job = start_job(**window(2, 4))
    job.train(range(6))
    manifest = job.close()
    assert job.backend.calls == [
        "start rank0-step2",
        "open ProfilerStep#2",
        "close ProfilerStep#2",
        "open ProfilerStep#3",
        "close ProfilerStep#3",
        "stop",
    ]
    assert [record._replace(before_ns=None) for record in job.records(StepRecord)] == [
        StepRecord(step, step * STEP_NS, step * STEP_NS, STEP_NS, "rank0-step2") for step in (2, 3)
    ]
    assert [list(record.before_ns) for record in job.records(StepRecord)] == [["profiler"]] * 2
    assert (manifest.outcome, manifest.problems) == (Outcome.CAPTURED, [])
    assert (manifest.first_step, manifest.last_step, manifest.step_source) == (0, 5, "test")
    assert [capture.state for capture in manifest.captures] == [CaptureState.SAVED]


def test_a_captured_step_is_on_disk_before_the_next_begins(start_job):
    job = start_job(**window(0, 5))
    job.train([0])
    assert job.captured() == {"rank0-step0": [0]}
    assert job.folder.read_manifest().captures[0].state is CaptureState.RECORDING


def test_each_repeated_window_is_a_capture(start_job):
    job = start_job(**window(1, 3, profile_every=4))
    job.train(range(10))
    assert job.close().outcome is Outcome.CAPTURED
    assert job.captured() == {"rank0-step1": [1, 2], "rank0-step5": [5, 6], "rank0-step9": [9]}
    assert job.backend.calls[-1] == "stop final"


def test_an_external_profilers_windows_share_one_capture(start_job):
    job = start_job(External, **window(1, 2, profile_every=2))
    job.train(range(5))
    assert [capture.state for capture in job.close().captures] == [CaptureState.FINISHING]
    assert job.captured() == {"rank0-step1": [1, 3]}


@pytest.mark.parametrize(
    ("trained", "outcome", "captured"),
    [
        (range(9, 14), Outcome.CAPTURED, {"rank0-step10": [10, 11]}),
        (range(11, 14), Outcome.PARTIAL, {"rank0-step11": [11]}),
        (range(11), Outcome.PARTIAL, {"rank0-step10": [10]}),
        (range(12, 14), Outcome.WINDOW_PASSED, {}),
        (range(5), Outcome.WINDOW_NOT_REACHED, {}),
        ([], Outcome.NO_STEPS, {}),
    ],
)
def test_a_run_may_resume_and_end_anywhere(start_job, trained, outcome, captured):
    job = start_job(**window(10, 12))
    job.train(trained)
    manifest = job.close()
    assert (manifest.outcome, job.captured()) == (outcome, captured)
    assert len(manifest.problems) == (0 if outcome is Outcome.CAPTURED else 1)


def test_steps_that_are_numbered_anew_get_no_second_capture(start_job):
    job = start_job(**window(1, 2))
    job.train([0, 1, 2, 0, 1, 2])
    assert len(job.close().captures) == 1


def test_numbers_that_the_trainer_passes_over_are_not_missed(start_job):
    job = start_job(**window(0, 4))
    for number in (0, 2):
        job.recorder.begin(number, "test")
        job.recorder.end(numbers=2)
    assert job.backend.calls[-1] == "stop"
    assert job.close().outcome is Outcome.CAPTURED
    assert job.records(SkippedRecord) == [SkippedRecord(1), SkippedRecord(3)]


def test_a_step_that_raises_closes_its_ranges_and_has_no_record(start_job):
    job = start_job(**window(0, 2))
    with pytest.raises(ZeroDivisionError), job.recorder.step(0, "test"):
        job.recorder.phases.begin("forward")
        raise ZeroDivisionError
    job.close(hurried=True)
    assert job.backend.calls[-3:] == ["close phase:forward", "close ProfilerStep#0", "stop hurried final"]
    assert job.captured() == {}


def test_the_first_claim_holds_unless_it_is_overruled(start_job):
    job = start_job(**window(10, 12))
    job.train([0, 1])
    assert [job.recorder.claim("first"), job.recorder.claim("second")] == [True, False]
    assert job.recorder.claim("second", overrule=True)
    job.train([10, 11])
    assert job.close().first_step == 10


def test_a_window_that_fails_to_start_keeps_its_steps_and_the_next_is_tried(start_job):
    job = start_job(**window(0, 2, profile_every=3))
    job.backend.failing = "start"
    job.train(range(3))
    assert job.backend.calls == ["start rank0-step0"]
    job.backend.failing = None
    job.train(range(3, 6))
    manifest = job.close()
    assert [capture.state for capture in manifest.captures] == [CaptureState.LOST, CaptureState.SAVED]
    assert job.captured() == {"rank0-step0": [0, 1], "rank0-step3": [3, 4]}
    assert manifest.outcome is Outcome.FAILED
    assert "starting the profiler: RuntimeError: cannot start" in manifest.problems[0]


@pytest.mark.parametrize(("kind", "state"), [(Noting, CaptureState.LOST), (External, CaptureState.FINISHING)])
def test_a_failure_to_stop_is_recorded(start_job, kind, state):
    job = start_job(kind, **window(0, 1))
    job.backend.failing = "stop"
    job.train(range(2))
    manifest = job.close()
    (capture,) = manifest.captures
    assert (capture.state, capture.failed, manifest.outcome) == (state, True, Outcome.FAILED)


@pytest.mark.parametrize("call", ["open", "close"])
def test_a_failing_marker_is_said_once(start_job, capsys, call):
    job = start_job(**window(0, 3))
    job.backend.failing = call
    job.train(range(3))
    assert (len(job.close().problems), job.captured()) == (1, {"rank0-step0": [0, 1, 2]})
    assert capsys.readouterr().err.count("marking a step") == 1


def test_exits_are_guarded_only_inside_a_window(start_job):
    real_exit = os._exit
    job = start_job(**window(1, 3))
    guarded = []
    for number in range(4):
        with job.recorder.step(number, "test"):
            guarded.append(os._exit != real_exit)
    assert guarded == [False, True, True, False]


def test_a_signal_waits_until_the_trace_is_saved(start_job):
    class Signalled(Noting):
        def stop(self, capture, hurried, final):
            signal.raise_signal(signal.SIGUSR1)
            self.note("saved")

    job = start_job(Signalled, **window(0, 1))
    before = signal.signal(signal.SIGUSR1, lambda *_: job.backend.note("handled"))
    try:
        job.train([0])
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert job.backend.calls[-2:] == ["saved", "handled"]


def test_the_trainers_own_profiler_ends_the_window_but_not_the_next(start_job):
    job = start_job(**window(0, 3, profile_every=4))
    job.train([0])
    with job.recorder.step(1, "test"):
        job.backend.make_way()
        assert job.backend.calls[-1] == "stop final"
    job.train(range(2, 8))
    assert "its own torch.profiler" in job.close().problems[0]
    assert job.captured() == {"rank0-step0": [0], "rank0-step4": [4, 5, 6]}


def test_a_watched_job_records_every_step_and_traces_none(start_job):
    job = start_job(profile_watch=True)
    job.train(range(20))
    assert (job.close().outcome, job.backend.calls) == (Outcome.WATCHED, [])
    assert [record.step for record in job.records(StepRecord)] == list(range(20))


def test_a_trigger_is_accepted_in_time_and_refused_late(start_job):
    job = start_job(profile_watch=True)
    job.train(range(3))
    job.trigger("late", 2, 5)
    job.trigger("timely", 3, 5)
    job.train(range(3, 7))
    job.close()
    assert job.records(TriggerRecord) == [TriggerRecord(3, "late", 2, 5, False), TriggerRecord(3, "timely", 3, 5, True)]
    assert job.captured() == {"rank0-step3": [3, 4]}


def test_a_trigger_for_other_ranks_or_another_attempt_is_passed_over(start_job):
    job = start_job(profile_watch=True)
    job.train(range(3))
    job.trigger("others", 4, 6, {0: [1, 2], 1: [0]})
    job.train(range(3, 7))
    assert (job.close().problems, job.records(TriggerRecord), job.captured()) == ([], [], {})


@pytest.mark.parametrize(
    ("kind", "captured", "from_ring"),
    [(Noting, {"rank0-step21": [21, 22]}, 0), (Ringing, {"rank0-step17": [17, 18, 19, 20, 21, 22]}, 4)],
)
def test_a_slow_step_sets_off_a_capture(start_job, kind, captured, from_ring):
    job = start_job(kind, profile_slow_step=2)
    job.train(range(20))
    job.train([20], step_ns=3 * STEP_NS)
    job.train(range(21, 30))
    manifest = job.close()
    assert (manifest.slow_steps, job.captured()) == ([20], captured)
    assert manifest.captures[0].steps_from_ring == from_ring


@pytest.mark.parametrize(("gap_ns", "slow_steps"), [(0, []), (STEP_NS // 2, []), (3 * STEP_NS, [20])])
def test_a_long_gap_before_a_step_sets_off_a_capture(start_job, gap_ns, slow_steps):
    job = start_job(profile_slow_step=2)
    job.train(range(20))
    job.now_ns += gap_ns
    job.train(range(20, 30))
    assert job.close().slow_steps == slow_steps


def test_a_slow_step_is_caught_although_the_usual_gap_is_longer(start_job):
    job = start_job(profile_slow_step=2)
    for step in range(30):
        job.now_ns += 10 * STEP_NS
        job.train([step], step_ns=3 * STEP_NS if step == 20 else STEP_NS)
    assert job.close().slow_steps == [20]


@pytest.mark.parametrize(("hurried", "captured"), [(False, {}), (True, {"rank0-step2": [2, 3, 4, 5]})])
def test_the_ring_is_saved_only_when_the_job_fails(start_job, hurried, captured):
    job = start_job(Ringing, profile_slow_step=2)
    job.train(range(6))
    job.close(hurried)
    assert job.captured() == captured
    assert job.backend.calls[:2] == ["start_ring", "open ProfilerStep#0"]
    assert job.backend.calls[-1] == "stop_ring"


def test_the_ring_holds_no_step_from_before_a_window(start_job):
    job = start_job(Ringing, **window(2, 4, profile_slow_step=2))
    job.train(range(5))
    job.close(hurried=True)
    assert job.captured() == {"rank0-step2": [2, 3], "rank0-step4": [4]}


def test_a_ring_that_fails_to_start_marks_nothing(start_job):
    job = start_job(Ringing, profile_slow_step=2)
    job.backend.failing = "start_ring"
    job.train(range(3))
    assert "preparing the profiler" in job.close().problems[0]
    assert job.backend.calls == ["start_ring"]


def test_a_closed_recorder_does_nothing(start_job):
    job = start_job(**window(0, 2))
    job.close()
    job.train(range(2))
    assert (job.backend.calls, job.captured()) == ([], {})
