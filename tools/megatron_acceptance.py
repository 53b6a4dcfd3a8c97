"""Check flagprof against Megatron-LM's unedited pretrain_gpt.py on one real GPU.

    python tools/megatron_acceptance.py /path/to/Megatron-LM [--only steps|cost] [--out DIR]

steps: the small workload gives exactly the steps asked for, also after a resume, and diff finds recomputation.
cost:  on the launch-bound workload, the stall and the after-effect of a window, beside Megatron's own profiler.
       Step time drifts by more than the after-effect, so each job is compared with an unprofiled one, in turns.
"""

from __future__ import annotations

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from in_turn import step_times
from workloads import Bench, run_checks

WINDOW = range(60, 70)
ITERATIONS = 130
WARM_UP = 10


def steps(bench: Bench) -> None:
    resumable = [f"+train.system.checkpoint.{key}" for key in ("save_interval=16", "ckpt_format=torch")]
    recompute = [f"+train.model.recompute_{key}" for key in ("granularity=full", "method=uniform", "num_layers=1")]
    # Only counts are checked here, so the runs can share the GPU.
    with ThreadPoolExecutor() as pool:
        other = pool.submit(bench.train, "recompute", *recompute)
        bench.train("base", *resumable, "train.model.train_iters=30", "+train.system.exit_interval=16")
        other.result()
    window = ["--profile-step-start=20", "--profile-step-end=24"]
    load = [f"+train.system.load={bench.out / 'base' / 'checkpoints'}", "+train.system.ckpt_format=torch"]
    log = bench.train("resumed", *load, "train.model.train_iters=30", *window)
    bench.expect(min(bench.iteration_ms(log)) == 16, "the second run resumed at step 16")

    counts = set()
    for name, wanted in (("base", range(10, 14)), ("resumed", range(20, 24))):
        (rank,) = bench.ask("steps", name)["ranks"]
        found = {step["step"]: step["kernels"] for step in rank["steps"]}
        counts |= set(found.values())
        bench.expect(list(found) == list(wanted), f"{name}: kernels by step are {found}")
        bench.expect(rank["completeness"] == "complete", f"{name} is {rank['completeness']} {rank['reasons']}")
    bench.expect(len(counts) == 1, "every step has the same count")
    diff = bench.ask("diff", "base", "recompute")
    kernels = diff["metrics"]["kernels"]
    more = [change for change in diff["changes"] if change["new_calls"] > change["base_calls"]]
    bench.expect(
        kernels["verdict"] == "regression" and bool(more),
        f"recomputation: {kernels['base']} -> {kernels['new']} kernels, with more calls of {len(more)} names",
    )


def window_cost(name: str, times: dict[int, float], unprofiled: dict[int, float]) -> tuple[float, float]:
    """The stall in ms, and the share by which later steps are slower."""
    parts = range(WARM_UP, WINDOW.start - 2), WINDOW[1:-2], range(WINDOW.stop + 2, ITERATIONS - 1)
    before, during, after = (median(times[step] / unprofiled[step] for step in part) for part in parts)
    usual_ms, _, later_ms = (median(times[step] for step in part) for part in parts)
    stall = max(times[step] for step in range(WINDOW.stop - 2, WINDOW.stop + 2)) - usual_ms
    print(
        f"{name}: {usual_ms:.1f} ms a step before the window, {during / before - 1:+.1%} in it, "
        f"{after / before - 1:+.1%} after it ({later_ms / usual_ms - 1:+.1%} not divided); stall {stall / 1000:.2f} s"
    )
    return stall, after / before - 1


def cost(bench: Bench) -> None:
    workload = ["train=launch_bound", f"train.model.train_iters={ITERATIONS}"]
    window = [f"--profile-step-start={WINDOW.start}", f"--profile-step-end={WINDOW.stop}"]
    own = ["--profile", "--use-pytorch-profiler", f"--tensorboard-dir={bench.out / 'Megatron' / 'tensorboard'}"]
    ours = ("flagprof1", "flagprof2")
    flags = {"unprofiled": [], "unprofiled2": [], "Megatron": [*own, *window]}

    def train(name: str, overrides: list[str]) -> None:
        if name in ours:
            bench.train(name, *workload, *overrides, *window)
        else:
            bench.train_without_flagprof(name, [*workload, *overrides], flags[name])

    order = (ours[0], "unprofiled", ours[1], "unprofiled2", "Megatron")
    times = step_times({name: partial(train, name) for name in order})
    (bench.out / "step_ms.json").write_text(json.dumps(times))
    unprofiled = times.pop("unprofiled")
    figures = {name: window_cost(name, each, unprofiled) for name, each in times.items()}
    for name in ours:
        stall, slowdown = figures[name]
        (rank,) = bench.ask("steps", name)["ranks"]
        print(f"{name}'s own record:", json.dumps({key: rank[key] for key in ("step_time_ns", "stall_ns")}))
        bench.expect(rank["completeness"] == "complete", f"kernels: {[step['kernels'] for step in rank['steps']]}")
        bench.expect(stall <= figures["Megatron"][0] / 4, "the stall is at most a quarter of Megatron's")
        bench.expect(abs(slowdown) <= 0.03, "steps after the window are within 3%")


if __name__ == "__main__":
    sys.exit(run_checks(__doc__, steps, cost))
