"""The timing of a GPU by events, against a stand-in that enforces what CUDA documents for them."""

import sys
from types import SimpleNamespace

import pytest

import flagprof
from support import ask, manifests


class Gpu:
    """Its stream gets through events only when the test lets it."""

    def __init__(self):
        self.now_ms = 0
        self.passed_ms = 0
        self.is_capturing = False
        self.has_context = True
        self.recorded = 0

    def event(self, enable_timing):
        gpu = self

        class Event:
            def record(self, stream):
                assert not gpu.is_capturing
                assert gpu.has_context
                gpu.recorded += 1
                self.time_ms = gpu.now_ms

            def query(self):
                assert not gpu.is_capturing
                return self.time_ms <= gpu.passed_ms

            def elapsed_time(self, end):
                assert self.query() and end.query(), "cudaErrorNotReady"
                return end.time_ms - self.time_ms

        return Event()


@pytest.fixture
def gpu(monkeypatch):
    gpu = Gpu()
    cuda = SimpleNamespace(
        is_initialized=lambda: True,
        current_device=lambda: 0,
        current_stream=lambda device: object(),
        is_current_stream_capturing=lambda: gpu.is_capturing,
        memory_stats_as_nested_dict=lambda device: {"allocated_bytes": {"all": {"peak": 4096}}},
        Event=gpu.event,
    )
    bindings = SimpleNamespace(
        _cuda_hasPrimaryContext=lambda device: gpu.has_context,
        _cuda_getCurrentRawStream=lambda device: int(gpu.is_capturing),
    )
    for name in [name for name in sys.modules if name.startswith(("torch.", "megatron."))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(_C=bindings))
    monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
    monkeypatch.setattr("flagprof.capture.patching._waiting", {})
    return gpu


def train(gpu, steps, in_forward=lambda step: None, unit_ms=1000):
    """The GPU stays one step behind the host. Returns each step's times on it."""
    with flagprof.StepProfiler.from_config({"profile_watch": True}) as profiler:
        for step in range(steps):
            gpu.passed_ms = gpu.now_ms
            with profiler.step(step):
                with profiler.phase("forward"):
                    gpu.now_ms += (10 + step) * unit_ms
                    in_forward(step)
                with profiler.phase("backward"):
                    gpu.now_ms += 20 * unit_ms
                gpu.is_capturing = False
    assert manifests()[0]["problems"] == []
    return [step["watched"]["device_ns"] for step in ask("steps", "profile")["ranks"][0]["steps"]]


def test_a_step_is_read_once_the_gpu_has_got_through_it(gpu):
    first, second, last = train(gpu, 3)
    assert (first["forward"], second["forward"], second["backward"], second["optimizer"]) == (10e9, 11e9, 20e9, None)
    assert last is None, "nothing waits for the GPU, even at the end"


def test_steps_too_short_to_be_worth_their_events_are_timed_seldom(gpu):
    timed = [step for step, times in enumerate(train(gpu, 200, unit_ms=0.001)) if times]
    assert timed[:3] == [0, 1, 2]
    assert all(step % 8 == 0 for step in timed if step > 4)


def test_long_steps_are_all_timed(gpu):
    assert all(train(gpu, 20, unit_ms=1e6)[:-1])


def test_a_step_that_records_a_graph_gets_no_event_in_it(gpu):
    def capture(step):
        gpu.is_capturing = step == 1

    assert [times is not None for times in train(gpu, 4, capture)] == [True, False, True, False]


def test_a_gpu_that_the_trainer_does_not_use_is_left_alone(gpu):
    gpu.has_context = False
    assert (train(gpu, 3), gpu.recorded) == ([None] * 3, 0)
