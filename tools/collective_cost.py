"""What labelling collectives adds to the cost of the torch and cupti backends, on one real GPU.

    python tools/collective_cost.py /path/to/Megatron-LM [--out DIR] [--only calls|busy|launch_bound]

One process stands for rank 0 of two. It uses torch's `fake` process group, whose collectives return at once, so no wait
for a peer hides the cost. Its windows go with and without labels in the order A B B A, and are compared in pairs.

calls: steps of nothing but all-reduces give the time that one label takes, under Megatron and under other trainers.
busy, launch_bound: Megatron as TP2 gives the points added to a step, and the time added to a window's stalls. A step's
time is noisy, so the time inside its collectives' calls and flagprof's ending of it is given too, which is exact.
"""

from __future__ import annotations

import atexit
import itertools
import json
import os
import runpy
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import NormalDist, median, stdev
from typing import Any, NamedTuple

from flagprof.config.selection import Window
from workloads import CONFIG, FLAGPROF, Bench, run_checks

PROFILERS = ("torch", "cupti")
WINDOW = Window(8, 11, every=5)
CALLS = 1000
STEADY_WINDOWS = 12
NOISY_WINDOWS = 32
UNPAIRED = 2
"""The first windows start the profiler's libraries, and are left out."""
_MEGATRON_LM = "pretrain_gpt"
_INSIDE = "COLLECTIVE_COST_FILE"
_TIMED_CALLS = ("all_reduce", "broadcast", "all_gather_into_tensor", "reduce_scatter_tensor")
_MEDIANS_ERROR = 1.253
"""The standard error of a median over that of a mean, for normal noise."""


class Timed(NamedTuple):
    """One window."""

    step_ms: float
    stall_ms: float
    """At its start and its end together."""


class Difference(NamedTuple):
    median: float
    margin: float
    """Half the width of a 95% interval."""

    def __str__(self) -> str:
        return f"{self.median:+.2f} +- {self.margin:.2f}"


def is_labelled(window: int) -> bool:
    return window % 4 in (0, 3)


def steps_for(windows: int) -> int:
    return WINDOW.start + (UNPAIRED + windows) * (WINDOW.every or 0)


def paired(values: Sequence[float], scale: float = 1) -> Difference:
    """With labels less without, over the pairs of neighbouring windows."""
    differences = []
    for first in range(UNPAIRED, len(values) - 1, 2):
        labelled, plain = (first, first + 1) if is_labelled(first) else (first + 1, first)
        differences.append((values[labelled] - values[plain]) * scale)
    error = _MEDIANS_ERROR * stdev(differences) / len(differences) ** 0.5
    return Difference(median(differences), NormalDist().inv_cdf(0.975) * error)


def timed_windows(bench: Bench, name: str) -> list[Timed]:
    """A window's first step is left out, since the profiler has only just started."""
    step_ms = step_times(bench, name)
    windows = []
    for index, capture in enumerate(bench.manifest(name)["captures"]):
        start = WINDOW.start + index * (WINDOW.every or 0)
        inside = [step_ms[step] for step in range(start + 1, start + WINDOW.length)]
        windows.append(Timed(median(inside), (capture["start_stall_ns"] + capture["stop_stall_ns"]) / 1e6))
    return windows


def step_times(bench: Bench, name: str) -> dict[int, float]:
    lines = max((bench.out / name / "profile").glob("*/*/steps.jsonl")).read_text().splitlines()
    return {each["step"]: each["host_ns"] / 1e6 for each in map(json.loads, lines) if each["record"] == "step"}


def time_inside_ms(bench: Bench, name: str, windows: int) -> list[float]:
    """For each window, as `timed_windows` has it."""
    by_step = json.loads((bench.out / f"{name}.json").read_text())
    starts = [WINDOW.start + index * (WINDOW.every or 0) for index in range(windows)]
    return [median(by_step[str(step)] / 1e6 for step in range(start + 1, start + WINDOW.length)) for start in starts]


def labels_in_a_step(bench: Bench, name: str, window: int) -> float:
    from flagprof.model.collectives import COLLECTIVE_PREFIX, parse_series
    from flagprof.store import digest

    start = WINDOW.start + window * (WINDOW.every or 0)
    trace = digest.read(max((bench.out / name / "profile").glob(f"*/*/rank0-step{start}.parquet")))
    names = [trace.strings[index] for index in trace.ranges["name"]]
    return sum(name.startswith(COLLECTIVE_PREFIX) + len(parse_series(name)) for name in names) / WINDOW.length


def measure(bench: Bench, name: str, profiler: str, role: str, *overrides: str) -> list[Timed]:
    """`role` is what this script does as the trainer: run Megatron-LM, or all-reduce under that step source."""
    settings = {"profile_step_start": WINDOW.start, "profile_step_end": WINDOW.end, "profile_every": WINDOW.every}
    command = [*FLAGPROF, "run", CONFIG, f"experiment.exp_dir={bench.out / name}", f"profiler={profiler}"]
    command += [f"{key}={value}" for key, value in settings.items()]
    command += ["profile_watch=true", f"experiment.task.entrypoint={Path(__file__).resolve()}", *overrides]
    bench.logged(name, command, {"COLLECTIVE_COST": role, _INSIDE: str(bench.out / f"{name}.json")})
    with_labels, without = labels_in_a_step(bench, name, 0), labels_in_a_step(bench, name, 1)
    bench.expect(with_labels > 0 == without, f"{name}: {with_labels:.0f} labels a step, and {without:.0f} without")
    return timed_windows(bench, name)


def calls(bench: Bench) -> None:
    for profiler, source in itertools.product(PROFILERS, ("megatron", "explicit")):
        windows = measure(bench, f"{source}-{profiler}", profiler, source)
        to_microseconds = 1000 / CALLS
        in_step = paired([each.step_ms for each in windows], to_microseconds)
        in_stall = paired([each.stall_ms for each in windows], to_microseconds / WINDOW.length)
        print(f"{profiler}, {source}: a label takes {in_step} microseconds in its step, and {in_stall} in the stalls")


def compare_steps(bench: Bench, workload: str, window_count: int, *overrides: str) -> None:
    as_one_of_two = ["+train.system.tensor_model_parallel_size=2", "+train.system.fake_process_group=true"]
    length = f"train.model.train_iters={steps_for(window_count)}"
    for profiler in PROFILERS:
        name = f"{workload}-{profiler}"
        windows = measure(bench, name, profiler, _MEGATRON_LM, *overrides, *as_one_of_two, length)
        untraced_ms = median(ms for step, ms in step_times(bench, name).items() if step not in WINDOW)
        plain = [each for index, each in enumerate(windows) if not is_labelled(index)]
        print(
            f"{name}: {untraced_ms:.1f} ms a step between windows. Without labels, "
            f"{median(each.step_ms for each in plain):.1f} ms in them, "
            f"and {median(each.stall_ms for each in plain):.0f} ms of stalls"
        )
        points = paired([each.step_ms for each in windows], 100 / untraced_ms)
        stall = paired([each.stall_ms for each in windows])
        inside = paired(time_inside_ms(bench, name, len(windows)), 100 / untraced_ms)
        bench.expect(inside.median <= 2, f"{name}: labels take {inside} points in the calls, against a limit of 2")
        bench.expect(points.median - points.margin <= 2, f"{name}: the whole step differs by {points} points")
        bench.expect(stall.median <= 50, f"{name}: labels add {stall} ms to the stalls, against a limit of 50")


def launch_bound(bench: Bench) -> None:
    compare_steps(bench, "launch_bound", NOISY_WINDOWS, "train=launch_bound")


def busy(bench: Bench) -> None:
    compare_steps(bench, "busy", STEADY_WINDOWS, "train.model.hidden_size=4096", "train.model.num_attention_heads=32")


def _label_every_other_window() -> None:
    """No setting turns the labels off."""
    from flagprof.capture.steps import OpenStep

    begin = OpenStep.begin

    def begin_by_turns(step: OpenStep, number: int, in_window: bool, in_ring: bool) -> None:
        vars(step.labels).pop("prepare", None)
        if not is_labelled((number - WINDOW.start) // (WINDOW.every or 1)):
            vars(step.labels)["prepare"] = step.labels.stand_down
        begin(step, number, in_window, in_ring)

    OpenStep.begin = begin_by_turns  # type: ignore[method-assign, assignment]


def _train_on_all_reduces(source: str) -> None:
    """`source` is the trainer for which this passes, which decides where its calls are caught."""
    import torch
    from torch.testing._internal.distributed.fake_pg import FakeStore

    from flagprof.capture.recorder import Recorder

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    tensor = torch.zeros(1024, device="cuda" if torch.cuda.is_available() else "cpu")
    recorder = Recorder.attached()
    assert recorder and recorder.claim(source)
    for step in range(steps_for(STEADY_WINDOWS)):
        with recorder.step(step, source):
            tensor.add_(1)
            for _ in range(CALLS):
                torch.distributed.all_reduce(tensor)


def _time_the_calls() -> None:
    """Add up each step's time inside the collectives and inside its ending, and write that as the process exits."""
    import torch

    from flagprof.capture.recorder import Recorder
    from flagprof.capture.steps import OpenStep

    recorder = Recorder.attached()
    assert recorder
    inside_ns: Counter[int | None] = Counter()

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            step = recorder._step.number
            started_ns = time.perf_counter_ns()
            result = function(*args, **kwargs)
            inside_ns[step] += time.perf_counter_ns() - started_ns
            return result

        return call

    for name in _TIMED_CALLS:
        setattr(torch.distributed, name, timed(getattr(torch.distributed, name)))
    OpenStep.end = timed(OpenStep.end)  # type: ignore[method-assign]
    atexit.register(lambda: Path(os.environ[_INSIDE]).write_text(json.dumps(inside_ns)))


def _train_megatron() -> None:
    _time_the_calls()
    os.environ["WORLD_SIZE"] = "2"
    sys.path[0] = os.environ["MEGATRON_LM"]
    runpy.run_path(os.path.join(sys.path[0], "pretrain_gpt.py"), run_name="__main__")


if __name__ == "__main__":
    if role := os.environ.get("COLLECTIVE_COST"):
        _label_every_other_window()
        if role == _MEGATRON_LM:
            _train_megatron()
        else:
            _train_on_all_reduces(source=role)
    else:
        sys.exit(run_checks(__doc__, calls, busy, launch_bound))
