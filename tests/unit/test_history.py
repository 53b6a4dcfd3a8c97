import pytest

from flagprof.capture.history import History
from flagprof.config.selection import NO_WINDOW, Window
from flagprof.model.manifest import Capture, CaptureState, Outcome, StepTimes


def history_of(window, trained):
    history = History(window)
    for step in trained:
        history.began(step)
        history.finished(step, host_ns=1, captured=step in window)
    return history


@pytest.mark.parametrize(
    ("window", "trained", "outcome", "phrase"),
    [
        (Window(2, 4), range(6), Outcome.CAPTURED, None),
        (Window(2, 4), [], Outcome.NO_STEPS, "No training step was seen"),
        (Window(2, 4), range(2), Outcome.WINDOW_NOT_REACHED, "the last step was 1"),
        (Window(2, 4), range(3), Outcome.PARTIAL, "was captured: 2. Training ran from step 0 to step 2."),
        (Window(2, 4), [0, 5], Outcome.PARTIAL, "was captured: no step."),
        (Window(2, 4), range(4, 6), Outcome.WINDOW_PASSED, "set profile_step_start to 4 or more"),
        (Window(2, 4, every=5), range(8, 13), Outcome.CAPTURED, None),
        (Window(2, 4, every=5), range(4, 7), Outcome.WINDOW_NOT_REACHED, "never reached"),
        (Window(2, 4, every=5), [2, 3, 8, 9], Outcome.PARTIAL, "was captured: 2-3,8."),
        (NO_WINDOW, range(3), Outcome.WATCHED, None),
    ],
)
def test_outcomes(window, trained, outcome, phrase):
    found, problem = history_of(window, trained).outcome([])
    assert found is outcome
    if phrase is None:
        assert problem is None
    else:
        assert phrase in problem


@pytest.mark.parametrize(
    "capture", [Capture("a", CaptureState.LOST), Capture("a", CaptureState.FINISHING, failed=True)]
)
def test_a_failed_capture_outweighs_a_whole_window(capture):
    outcome, _ = history_of(Window(2, 4), range(6)).outcome([capture])
    assert outcome is Outcome.FAILED


def test_a_skipped_number_is_not_owed():
    history = history_of(Window(2, 4), [2, 4])
    history.skipped(3)
    assert history.outcome([]) == (Outcome.CAPTURED, None)


def test_a_passed_window_is_said_at_the_first_step_alone():
    history = History(Window(2, 4))
    assert "already passed" in history.began(4)
    assert history.began(5) is None


@pytest.mark.parametrize(("step", "split"), [(1, False), (2, True)])
def test_a_step_that_is_marked_twice_matters_only_in_the_window(step, split):
    history = history_of(Window(2, 4), [step])
    assert (history.began(step) is not None, history.split) == (split, split)


def test_why_steps_ceased_is_added_only_to_a_problem():
    missed = history_of(Window(2, 4), range(2))
    whole = history_of(Window(2, 4), range(4))
    missed.why_steps_ceased = whole.why_steps_ceased = "The optimizer changed."
    assert missed.outcome([])[1].endswith("train for longer. The optimizer changed.")
    assert whole.outcome([]) == (Outcome.CAPTURED, None)


def test_forgotten_steps_do_not_count():
    history = history_of(Window(2, 4), range(6))
    history.forget_steps()
    assert (history.outcome([])[0], history.step_times()) == (Outcome.NO_STEPS, StepTimes())


def test_step_times_are_lower_medians_around_the_window():
    history = History(Window(3, 5))
    for step, host_ns in enumerate([900, 10, 11, 21, 20, 12]):
        history.finished(step, host_ns, captured=step in (3, 4))
    assert history.step_times() == StepTimes(before_ns=11, during_ns=20, after_ns=12)


def test_the_time_after_the_window_is_worth_saving_twice():
    history = history_of(Window(0, 1), [0])
    assert [step for step in range(1, 300) if history.finished(step, 1, captured=False)] == [10, 100]
