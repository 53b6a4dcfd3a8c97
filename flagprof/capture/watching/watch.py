"""All that a watched rank does as a step begins and ends."""

from __future__ import annotations

from flagprof.capture.journal import Journal
from flagprof.capture.schedule import Schedule
from flagprof.capture.stopwatch import Follower, Stopwatch
from flagprof.capture.watching import unmarked
from flagprof.capture.watching.device import DeviceClock
from flagprof.capture.watching.garbage import CollectionClock
from flagprof.capture.watching.partners import Survey
from flagprof.capture.watching.progress import Progress
from flagprof.capture.watching.requests import Requests
from flagprof.capture.watching.watchdog import Watchdog
from flagprof.model.pulse import Ending
from flagprof.model.records import StepRecord

_STEPS_WITH_A_BEAT = 3
"""The time-out is learnt from the first steps, so each of them renews the pulse at once."""
_FIRST_SURVEY = 1
_SURVEY_GROWTH = 4
"""Partners are surveyed after 1, 4, 16 and so on finished steps."""


class Watch:
    def __init__(self, journal: Journal, schedule: Schedule, stopwatch: Stopwatch, may_start_threads: bool) -> None:
        """The first step is about to begin. `may_start_threads` allows one each second, for stacks under a held GIL."""
        self._journal = journal
        self._stopwatch = stopwatch
        self.requests = Requests(journal, schedule)
        self.progress = Progress(journal.manifest.plan.stall_timeout_s)
        self.collections = CollectionClock()
        self._device = DeviceClock(journal)
        self._survey: Survey | None = None
        self._next_survey = _FIRST_SURVEY
        self._has_started = False
        self._watchdog = Watchdog(journal, self.progress, stopwatch, self._device)
        stopwatch.time_phases()
        with journal.tolerating("timing backward passes and checkpoints"):
            unmarked.time_backward(stopwatch)
            unmarked.time_checkpoints(stopwatch)
        if may_start_threads:
            with journal.tolerating("preparing for stacks under a held GIL"):
                self._watchdog.prepare_for_held_gil()

    def step_begins(self, step: int, is_captured: bool) -> None:
        """A captured step gets no events of ours, and begins no survey."""
        self.progress.step_begins(step)
        if not self._has_started:
            self._has_started = True
            with self._journal.tolerating("watching for a stall"):
                self._watchdog.start()
        if self._survey or (self.progress.finished_steps >= self._next_survey and not is_captured):
            with self._journal.tolerating("finding out for whom it waits"):
                self._advance_survey()
        followers: list[Follower] = [self._survey] if self._survey else []
        if is_captured:
            self._device.step_abandoned()
        elif self._device.step_begins(step):
            followers.append(self._device)
        self._stopwatch.followers = followers

    def step_ended(self, record: StepRecord, next_step: int) -> None:
        self.progress.step_ended(record, next_step)
        self._device.step_ended(record.step)
        if self.progress.finished_steps <= _STEPS_WITH_A_BEAT:
            self._watchdog.beat()

    def close(self, hurried: bool) -> None:
        self.collections.close()
        if self._survey:
            self._survey.close()
        if not hurried:
            self._device.read_passed()
        self._watchdog.close(Ending.FAILED if hurried else Ending.FINISHED)

    def _advance_survey(self) -> None:
        survey = self._survey
        if survey is None:
            self._next_survey *= _SURVEY_GROWTH
            self._survey = Survey()
        elif not survey.has_seen_a_step:
            survey.second_step_begins()
        else:
            self._survey = None
            partners = survey.finish()
            if partners != self._journal.manifest.partners:
                self._journal.manifest.partners = partners
                self._journal.save_soon()
