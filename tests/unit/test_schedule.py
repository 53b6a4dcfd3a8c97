import pytest

from flagprof.capture.schedule import SLOW_STEP_CAPTURES, SLOW_STEP_GAP, Schedule
from flagprof.config.plan import Plan
from flagprof.config.selection import NO_WINDOW, Ranks, Window


def schedule_of(window=NO_WINDOW, slow_step=None):
    return Schedule(Plan(window, Ranks(), "torch", "/profile", slow_step=slow_step))


def wanted(schedule, end=16):
    return [step for step in range(end) if schedule.wants(step)]


def slow_steps(schedule, times_ns):
    return [step for step, host_ns in enumerate(times_ns) if schedule.is_slow(step, host_ns)]


@pytest.mark.parametrize(
    ("window", "expected"),
    [(Window(2, 4), [2, 3]), (Window(2, 4, every=6), [2, 3, 8, 9, 14, 15]), (NO_WINDOW, [])],
)
def test_the_planned_window(window, expected):
    assert wanted(schedule_of(window)) == expected


def test_added_windows_join_the_planned_one():
    schedule = schedule_of(Window(2, 4))
    schedule.add(Window(3, 6))
    schedule.add(Window(9, 10))
    assert wanted(schedule) == [2, 3, 4, 5, 9]


def test_nothing_up_to_a_spent_step_is_wanted_again():
    schedule = schedule_of(Window(2, 4, every=6))
    schedule.add(Window(7, 11))
    schedule.spend(8)
    schedule.spend(3)
    assert wanted(schedule) == [9, 10, 14, 15]


@pytest.mark.parametrize(
    ("step", "expected"), [(2, [8, 9, 10, 11, 14, 15]), (9, [14, 15]), (7, [8, 9, 10, 11, 14, 15])]
)
def test_giving_up_drops_every_window_that_holds_the_step(step, expected):
    schedule = schedule_of(Window(2, 5, every=6))
    schedule.add(Window(9, 12))
    schedule.give_up(step)
    assert wanted(schedule) == expected


def test_no_step_is_slow_without_the_setting():
    assert slow_steps(schedule_of(), [10] * 20 + [1000]) == []


@pytest.mark.parametrize(("host_ns", "expected"), [(20, []), (21, [21, 22])])
def test_the_steps_after_one_over_the_limit_are_wanted(host_ns, expected):
    schedule = schedule_of(slow_step=2)
    slow_steps(schedule, [10] * 20 + [host_ns])
    assert wanted(schedule, 30) == expected


def test_the_first_steps_are_never_slow():
    assert slow_steps(schedule_of(slow_step=2), [10] * 7 + [1000, 1000]) == [8]


def test_the_median_follows_a_lasting_change():
    assert slow_steps(schedule_of(slow_step=2), [10] * 50 + [50] * 300) == [50]


def test_slow_steps_are_spaced_and_capped():
    every_tenth_is_slow = ([10] * 9 + [100]) * 200
    expected = [9 + index * SLOW_STEP_GAP for index in range(SLOW_STEP_CAPTURES)]
    assert slow_steps(schedule_of(slow_step=2), every_tenth_is_slow) == expected
