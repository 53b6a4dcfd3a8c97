"""What watching adds to each step with no GPU, the other threads' time included, and what it writes for one."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import flagprof

STEPS = 50_000
RUNS = 5
LATE_STEP = 1_000_000
"""Steps are numbered from here, so that their numbers are as long as a long job's."""
PHASES = ("data", "forward", "backward", "optimizer")


def measure(settings: dict[str, object], phases: Sequence[str]) -> tuple[float, float]:
    """The microseconds and the bytes of a step."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        with flagprof.StepProfiler.from_config({**settings, "profile_dir": folder}) as profiler:
            for step in range(LATE_STEP, LATE_STEP + STEPS):
                with profiler.step(step):
                    for name in phases:
                        with profiler.phase(name):
                            pass
        took_s = time.perf_counter() - started
        written = sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())
    return 1e6 * took_s / STEPS, written / STEPS


def main() -> None:
    cases: dict[str, tuple[dict[str, object], Sequence[str]]] = {
        "profile_watch": ({"profile_watch": True}, ()),
        "profile_slow_step": ({"profile_slow_step": 1e9}, ()),
        "profile_watch, with four phases": ({"profile_watch": True}, PHASES),
        "the same calls with profiling off": ({}, PHASES),
    }
    for name, case in cases.items():
        times_us, sizes = zip(*(measure(*case) for _ in range(RUNS)), strict=True)
        print(f"{name}: {median(times_us):.1f} microseconds and {median(sizes):.0f} bytes a step")


if __name__ == "__main__":
    main()
