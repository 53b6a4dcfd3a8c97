"""What one range around a blocking call, a garbage collection or a module adds inside a window, on one real GPU.

    python tools/annotation_cost.py [--profiler torch|cupti]

Each piece of work runs with and without its range, in turns, while the profiler is on. A method that is read from its
class is torch's own, and so has no range. With torch, the cost of Kineto's synchronisation records is given too.
"""

from __future__ import annotations

import argparse
import gc
import tempfile
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import torch

from flagprof import StepProfiler

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ROUNDS = 15
CALLS = 200
LAYERS = 100
SESSIONS = (False, True, True, False, False, True, True, False)
"""Whether each of torch.profiler's sessions records synchronisations."""

Work = Callable[[], object]


class Times(NamedTuple):
    plain_us: float
    marked_us: float


def time_us(work: Work, calls: int = CALLS) -> float:
    started_ns = time.perf_counter_ns()
    for _ in range(calls):
        work()
    return (time.perf_counter_ns() - started_ns) / calls / 1000


def time_unmarked_collection_us() -> float:
    callbacks = gc.callbacks.copy()
    gc.callbacks.clear()
    try:
        return time_us(partial(gc.collect, 0))
    finally:
        gc.callbacks.extend(callbacks)


def time_layer_us(layers: list[Any], call: Callable[[Any, Any], Any]) -> float:
    def forward_and_backward() -> None:
        hidden = torch.ones(8, 8, device=DEVICE)
        for layer in layers:
            hidden = call(layer, hidden)
        hidden.sum().backward()

    return time_us(forward_and_backward, calls=1) / len(layers)


def one_round(one: Any, layers: list[Any]) -> dict[str, Times]:
    return {
        "a blocking call": Times(time_us(lambda: torch.Tensor.item(one)), time_us(lambda: one.item())),
        "a `to` that does not block": Times(
            time_us(lambda: torch.Tensor.to(one, torch.float32)), time_us(lambda: one.to(torch.float32))
        ),
        "a garbage collection": Times(time_unmarked_collection_us(), time_us(partial(gc.collect, 0))),
        "a Linear's forward and backward": Times(
            time_layer_us(layers, torch.nn.Module._call_impl), time_layer_us(layers, torch.nn.Module.__call__)
        ),
    }


def measure_ranges(profiler_name: str) -> None:
    one = torch.ones(1, device=DEVICE)
    layers = [torch.nn.Linear(8, 8, device=DEVICE) for _ in range(LAYERS)]
    settings = {"profile": True, "profiler": profiler_name, "profile_modules": True}
    settings |= {"profile_step_start": 1, "profile_step_end": 1 + ROUNDS}
    rounds = []
    with tempfile.TemporaryDirectory() as folder, StepProfiler.from_config(settings | {"profile_dir": folder}) as ours:
        for step in range(1 + ROUNDS):
            with ours.step(step):
                rounds.append(one_round(one, layers))
    for title in rounds[0]:
        report(f"{profiler_name}, {title}", [each[title] for each in rounds[1:]])


def time_session_us(works: dict[str, Work], records_syncs: bool) -> dict[str, float]:
    options = torch._C._profiler._ExperimentalConfig(enable_cuda_sync_events=records_syncs)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA], experimental_config=options):
        return {title: median(time_us(work) for _ in range(ROUNDS)) for title, work in works.items()}


def measure_sync_records() -> None:
    one = torch.ones(1, device=DEVICE)
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    works: dict[str, Work] = {
        "a launch": partial(one.add_, 1),
        "a stream's synchronize": main.synchronize,
        "a wait for another stream": partial(side.wait_stream, main),
    }
    sessions: dict[bool, list[dict[str, float]]] = {False: [], True: []}
    for records_syncs in SESSIONS:
        sessions[records_syncs].append(time_session_us(works, records_syncs))
    for title in works:
        pairs = zip(sessions[False], sessions[True], strict=True)
        report(f"synchronisation records, {title}", [Times(plain[title], marked[title]) for plain, marked in pairs])


def report(title: str, times: list[Times]) -> None:
    added = [each.marked_us - each.plain_us for each in times]
    plain_us = median(each.plain_us for each in times)
    print(f"{title}: {median(added):+.1f} microseconds ({min(added):+.1f} to {max(added):+.1f}) on {plain_us:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--profiler", choices=["torch", "cupti"], default="torch")
    args = parser.parse_args()
    measure_ranges(args.profiler)
    if args.profiler == "torch" and DEVICE == "cuda":
        measure_sync_records()


if __name__ == "__main__":
    main()
