"""Check watching against unedited Megatron-LM on one real GPU.

    python tools/watch_acceptance.py /path/to/Megatron-LM [--out DIR] [--only faults|cost]

- faults: TP2 x PP2 x DP2 over NCCL, with all ranks on that GPU and no capture. The job is healthy, then one rank has
  slow kernels, then another a slow host, and then one hangs for a while.
- cost: the launch-bound workload unwatched, watched, and with cupti tracing one step in a hundred.
"""

from __future__ import annotations

import functools
import json
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, median
from typing import Any

from parallel_acceptance import megatron
from shared_gpu import Plant, SharedJob, run_in_order

import flagprof
from flagprof.analysis.statistics import CONFIDENCE, Estimate, student
from in_turn import step_times
from workloads import Bench, run_checks

HEALTHY = range(3, 16)
SLOW_KERNELS = range(16, 28)
SLOW_HOST = range(34, 46)
HANG = 47
TIMEOUT_S = 10
ONLY_WATCHED = ("~train.model.profile", "profile_step_end=12", "profile_watch=true")
MEASURED = range(10, 110)


def faults(bench: Bench) -> None:
    sizes = {"tensor_model_parallel_size": 2, "pipeline_model_parallel_size": 2}
    job = megatron(8, layers=4, microbatches=2, replicas=2, use_distributed_optimizer=True, **sizes)
    hangs = bench.out / "hangs"
    hangs.touch()
    plants = [
        Plant(5, list(SLOW_KERNELS), sleep_s=0.1, on_gpu=True),
        Plant(2, list(SLOW_HOST), sleep_s=0.1),
        Plant(6, [HANG], sleep_s=0.1, hangs_while=str(hangs)),
    ]
    settings = [*ONLY_WATCHED, f"profile_stall_timeout={TIMEOUT_S}", f"train.model.train_iters={HANG + 3}"]

    def train(shared: list[str]) -> None:
        bench.train("faults", *job.overrides, *settings, *shared)

    profile = bench.out / "faults" / "profile"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run_in_order, {"faults": SharedJob(job.ranks, plants, train)})
        try:
            while not running.done() and not _check_hang(bench, profile):
                time.sleep(0.5)
        finally:
            hangs.unlink()
    bench.expect(not running.result(), f"the job finishes once the rank moves again {running.result() or ''}")
    stalls = [[stall["step"] for stall in rank["stalls"]] for rank in flagprof.steps(profile)["ranks"]]
    bench.expect(all(HANG in steps for steps in stalls), f"every rank has recorded the stall: {stalls}")
    _check_named(bench, profile, HEALTHY, [], None)
    _check_named(bench, profile, range(HEALTHY.start, SLOW_KERNELS.stop), [4, 5], SLOW_KERNELS.start, "compute")
    _check_named(bench, profile, range(SLOW_KERNELS.stop, SLOW_HOST.stop), [2], SLOW_HOST.start, "host")


def _check_hang(bench: Bench, profile: Path) -> bool:
    """False while the job has not stalled at the planted step."""
    if not any(profile.glob("*/*/pulse.json")):
        return False
    status = flagprof.status(profile)
    if status["state"] != "stalled" or status["step"] != HANG:
        return False
    (bench.out / "hang.json").write_text(json.dumps(status, indent=1))
    age_s = max(rank["age_ns"] for rank in status["ranks"]) / 1e9
    line = status["ranks"][6]["line"] or ""
    is_named = (status["culprits"], status["suspects"]) == ([6], []) and line.endswith(" _hold_up")
    bench.expect(is_named and age_s <= TIMEOUT_S + 5, f"{status['culprits']} is named after {age_s:.1f} s, at {line}")
    return True


def _check_named(
    bench: Bench, profile: Path, steps: range, ranks: list[int], since: int | None, cause: str | None = None
) -> None:
    span = f"{steps.start}-{steps.stop - 1}"
    stragglers = flagprof.ranks(profile, step=span)["stragglers"]
    named = sorted((each["rank"], each["cause"], each["since_step"]) for each in stragglers)
    bench.expect(named == [(rank, cause, since) for rank in ranks], f"steps {span}: watching names {named}")


def cost(bench: Bench) -> None:
    sampling = ("profiler=cupti", "profile_step_start=50", "profile_step_end=51", "profile_every=100")
    settings = {"unwatched": ("profile=false",), "watched": ONLY_WATCHED, "sampled": (*sampling, "profile_watch=true")}

    def train(name: str, turns: list[str]) -> None:
        own_file = f"+experiment.envs.OWN_TIME_FILE={bench.out / name}.json"
        steps = f"train.model.train_iters={MEASURED.stop + 2}"
        bench.train(name, "train=launch_bound", steps, own_file, *settings[name], *turns)

    script = str(Path(__file__).with_name("own_time.py"))
    times_ms = step_times({name: functools.partial(train, name) for name in settings}, script)
    (bench.out / "times.json").write_text(json.dumps(times_ms))
    plain_ms = [times_ms["unwatched"][step] for step in MEASURED]
    print(f"An unwatched step takes {median(plain_ms):.1f} ms.")
    for name, most in (("watched", 0.005), ("sampled", 0.01)):
        whole = Estimate.of([times_ms[name][step] - times_ms["unwatched"][step] for step in MEASURED])
        noise_ms = student(whole.freedom, CONFIDENCE) * (whole.variance or 0) ** 0.5
        print(f"{name}: whole steps differ by {whole.mean / fmean(plain_ms):+.2%} ± {noise_ms / fmean(plain_ms):.2%}")
        share = _own_ms(bench, name, times_ms[name], turns=len(settings)) / fmean(plain_ms)
        bench.expect(share <= most, f"{name}: flagprof takes {share:.3%} of a step")


def _own_ms(bench: Bench, name: str, times_ms: dict[int, float], turns: int) -> float:
    """For a step. A traced one counts with all that it takes beyond the median, since CUPTI slows its launches."""
    own: Any = json.loads((bench.out / f"{name}.json").read_text())
    (rank,) = bench.ask("steps", name)["ranks"]
    traced: Sequence[int] = [step["step"] for step in rank["steps"] if step["kernels"]]
    usual_ms = median(times_ms[step] for step in MEASURED)
    calls_ms = {step: own["in_calls_ns"][str(step)] / 1e6 for step in MEASURED}
    tracing_ms = sum(max(times_ms[step] - usual_ms - calls_ms[step], 0) for step in traced) / len(MEASURED)
    # The threads work by the clock, and the job has had only one turn in so many.
    threads_ns = own["in_threads_ns"][str(MEASURED.stop)] - own["in_threads_ns"][str(MEASURED.start)]
    threads_ms = threads_ns / 1e6 / len(MEASURED) / turns
    timed = sum(bool(step["watched"]["device_ns"]) for step in rank["steps"] if step["step"] in MEASURED)
    print(
        f"{name}: {fmean(calls_ms.values()):.3f} ms a step in calls, {threads_ms:.3f} in threads and "
        f"{tracing_ms:.3f} in tracing steps {traced}. The GPU was timed in {timed} of {len(MEASURED)} steps."
    )
    return float(fmean(calls_ms.values()) + threads_ms + tracing_ms)


if __name__ == "__main__":
    sys.exit(run_checks(__doc__, faults, cost))
