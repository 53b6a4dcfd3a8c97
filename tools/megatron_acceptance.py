"""Check flagprof against Megatron-LM's unedited pretrain_gpt.py on one real GPU.

    python tools/megatron_acceptance.py /path/to/Megatron-LM [--only steps|cost] [--out DIR]

steps: the small workload gives exactly the steps asked for, also after a resume, and diff finds recomputation.
cost:  on the launch-bound workload, the stall and the after-effect of a window, beside Megatron's own profiler.
"""

from __future__ import annotations

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from workloads import Bench, run_checks

WINDOW = range(60, 70)
ITERATIONS = 130
WARM_UP = 10
RUNS = 5  # Step time drifts by several percent within a run, with or without a profiler.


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


def window_cost(bench: Bench, name: str, log: str) -> tuple[float, float]:
    """The stall in ms, and the share by which later steps are slower."""
    times = bench.iteration_ms(log)
    before = median(times[step] for step in range(WARM_UP, WINDOW.start - 2))
    during = median(times[step] for step in WINDOW[1:-2])
    after = median(times[step] for step in range(WINDOW.stop + 2, ITERATIONS))
    stall = max(times[step] for step in range(WINDOW.stop - 2, WINDOW.stop + 2)) - before
    print(
        f"{name}: {before:.1f} ms a step before the window, {during / before - 1:+.1%} in it, "
        f"{after / before - 1:+.1%} after it; stall {stall / 1000:.2f} s"
    )
    return stall, after / before - 1


def cost(bench: Bench) -> None:
    workload = ["train=launch_bound", f"train.model.train_iters={ITERATIONS}"]
    window = [f"--profile-step-start={WINDOW.start}", f"--profile-step-end={WINDOW.stop}"]
    own = ["--profile", "--use-pytorch-profiler", f"--tensorboard-dir={bench.out / 'own' / 'tensorboard'}"]
    their_stall, _ = window_cost(bench, "Megatron", bench.train_without_flagprof("own", workload, [*own, *window]))
    figures = []
    for name in (f"flagprof{run}" for run in range(RUNS)):
        figures.append(window_cost(bench, name, bench.train(name, *workload, *window)))
        (rank,) = bench.ask("steps", name)["ranks"]
        print("its own record:", json.dumps({key: rank[key] for key in ("step_time_ns", "stall_ns")}))
        bench.expect(rank["completeness"] == "complete", f"kernels: {[step['kernels'] for step in rank['steps']]}")
    stalls, slowdowns = zip(*figures, strict=True)
    bench.expect(max(stalls) <= their_stall / 4, "every stall is at most a quarter of Megatron's")
    after = median(slowdowns)
    bench.expect(abs(after) <= 0.03, f"steps after the window are within 3%: {after:+.1%} in the median run")


if __name__ == "__main__":
    sys.exit(run_checks(__doc__, steps, cost))
