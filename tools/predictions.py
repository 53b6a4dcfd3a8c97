"""Predict what fixing a fault will gain with `flagprof explain`, then fix it, and measure the gain.

    python tools/predictions.py /path/to/Megatron-LM [--out DIR] [--only cpu|gpu] [--faults NAME ...] [--record-only]
    python tools/predictions.py --only cpu [--out DIR]
    python tools/predictions.py --check-only DIR [--only cpu|gpu]

gpu: faults in unedited Megatron-LM and in a plain PyTorch GPT, on one GPU. MFU is checked against Megatron's log.
cpu: a slow rank and a slow stage in a gloo pipeline whose passes are sleeps.

A step is measured on the host's clock, from the end of the one before, and not from the trace. `traced` is the gain in
the mean of the steps that `explain` was asked about, and `error` is against that. `untraced` is the gain in the median
of the steps before the profiler started. The jobs are in faults.py.
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, harmonic_mean, median
from typing import Any, NamedTuple

import gpu_turn
from faults import COMPARED, FAULTS, HEALTHY_MEGATRON, UNTRACED, Fault, Job

from workloads import CONFIG, FLAGPROF, Bench

LEAST_SHARE = 0.15
"""Of its step, what a fault must cost for its gain to stand out from the noise."""
MOST_MEDIAN_ERROR = 0.1
MOST_MFU_ERROR = 0.02
_THROUGHPUT = re.compile(r"iteration\s+(\d+)/.*\(TFLOP/s/GPU\): ([\d.]+)")


class StepTime(NamedTuple):
    traced_ms: float
    untraced_ms: float


@dataclass
class Row:
    fault: Fault
    step_ms: float
    """Of the faulty job, under the profiler."""
    gain: StepTime
    kind: str | None = None
    """That of the finding which names the fault, where one does and gives a gain."""
    is_first: bool = False
    predicted_ms: float = 0
    """A fault that was not found counts as a prediction of no gain."""

    @property
    def error(self) -> float:
        return self.predicted_ms / self.gain.traced_ms - 1

    @property
    def untraced_error(self) -> float:
        return self.predicted_ms / self.gain.untraced_ms - 1


def record(bench: Bench, jobs: list[Job]) -> None:
    """The GPU's jobs start together and take turns. A CPU job would disturb any other, so each of those runs alone."""
    started = time.monotonic()

    def train(job: Job, *overrides: str) -> None:
        try:
            bench.train(job.name, *job.overrides, *overrides, config=job.config)
        except SystemExit as failure:
            bench.expect(False, f"{job.name} was recorded: {str(failure)[-1500:]}")
        else:
            print(f"Recorded {job.name}, {time.monotonic() - started:.0f} s from the start.", flush=True)

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(jobs)) as pool:
        turn = f"+experiment.envs.{gpu_turn.VARIABLE}={folder}/turn"
        for running in [pool.submit(train, job, turn) for job in jobs if job.on_gpu]:
            running.result()
    for job in jobs:
        if not job.on_gpu:
            train(job)


def step_time(bench: Bench, job: Job) -> StepTime | None:
    """By rank 0's step records in the job's last run. None, and a failed check, where they lack a step."""
    ends_ns = {}
    if path := max((bench.out / job.name / "profile").glob("*/rank0-*/steps.jsonl"), default=None):
        records = [json.loads(line) for line in path.read_text().splitlines()]
        ends_ns = {each["step"]: each["boot_ns"] + each["host_ns"] for each in records if each["record"] == "step"}
    times_ms = {step: (end_ns - ends_ns[step - 1]) / 1e6 for step, end_ns in ends_ns.items() if step - 1 in ends_ns}
    if not times_ms.keys() >= {*COMPARED, *UNTRACED}:
        bench.expect(False, f"{job.name} has a record of every step")
        return None
    return StepTime(fmean(times_ms[step] for step in COMPARED), median(times_ms[step] for step in UNTRACED))


def explain(bench: Bench, job: Job) -> Any:
    """The command's JSON. None, and a failed check, where it gives none."""
    steps = f"{COMPARED[0]}-{COMPARED[-1]}"
    command = [*FLAGPROF, "explain", str(bench.out / job.name / "profile"), "--step", steps, "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        bench.expect(False, f"{job.name}: `explain` answers: {result.stderr.strip()[-300:]}")
        return None
    return json.loads(result.stdout)


def check_fault(bench: Bench, name: str, fault: Fault) -> Row | None:
    """None where there is no measured gain to compare with."""
    before = step_time(bench, fault.faulty)
    after = step_time(bench, fault.fixed)
    if before is None or after is None:
        return None
    gain = StepTime(before.traced_ms - after.traced_ms, before.untraced_ms - after.untraced_ms)
    share = gain.traced_ms / before.traced_ms
    bench.expect(share >= LEAST_SHARE, f"{name}: the fix gains {share:.0%} of the step")
    if min(gain) <= 0:
        bench.expect(False, f"{name}: the fix gains time both under the profiler and without it")
        return None

    row = Row(fault, before.traced_ms, gain)
    answer = explain(bench, fault.faulty)
    findings = [each for each in answer["findings"] if each["gain_ns"] is not None] if answer else []
    if found := next((each for each in findings if each["kind"] in fault.kinds), None):
        row.kind = found["kind"]
        row.is_first = found is findings[0]
        row.predicted_ms = found["gain_ns"] / 1e6
    kinds = [each["kind"] for each in findings]
    bench.expect(row.kind is not None, f"{name}: {' or '.join(fault.kinds)} is among the priced findings {kinds}")
    return row


def check_mfu(bench: Bench, job: Job) -> None:
    answer = explain(bench, job)
    if answer is None:
        return
    log = (bench.out / f"{job.name}.log").read_text(errors="replace")
    logged = [float(tflops) for iteration, tflops in _THROUGHPUT.findall(log) if int(iteration) - 1 in COMPARED]
    utilisation = answer["utilisation"]
    if answer["mfu"] is None or utilisation["source"] != "megatron" or len(logged) != len(COMPARED):
        bench.expect(False, f"{job.name} has an MFU by Megatron's count, and logs its steps: {utilisation}, {logged}")
        return
    tflops = harmonic_mean(logged)  # The steps have equal FLOPs, so this is their sum over their time.
    theirs = tflops / utilisation["peak_tflops"]
    error = answer["mfu"] / theirs - 1
    claim = f"{job.name}: MFU is {answer['mfu']:.2%}, and the logged {tflops:.1f} TFLOP/s are {theirs:.2%}"
    bench.expect(abs(error) <= MOST_MFU_ERROR, f"{claim} ({error:+.1%})")


def print_table(rows: list[Row]) -> None:
    width = max(len(row.fault.title) for row in rows)
    print(f"\n{'fault':{width}}  kind           first  step ms  predicted ms  traced ms  untraced ms    error")
    for row in rows:
        first = "yes" if row.is_first else "no"
        predicted = f"{row.predicted_ms:.1f}" if row.kind else "-"
        print(
            f"{row.fault.title:{width}}  {row.kind or 'not found':13}  {first:5}  {row.step_ms:7.1f}  {predicted:>12}"
            f"  {row.gain.traced_ms:9.1f}  {row.gain.untraced_ms:11.1f}  {row.error:+7.1%}"
        )
    print()


def check(bench: Bench, faults: dict[str, Fault]) -> None:
    rows = [row for name, fault in faults.items() if (row := check_fault(bench, name, fault))]
    if any(fault.fixed == HEALTHY_MEGATRON for fault in faults.values()):
        check_mfu(bench, HEALTHY_MEGATRON)
    if not rows:
        return
    print_table(rows)
    error = median(abs(row.error) for row in rows)
    untraced_error = median(abs(row.untraced_error) for row in rows)
    claim = f"the median error over {len(rows)} of {len(faults)} faults is {error:.1%}"
    bench.expect(error < MOST_MEDIAN_ERROR, f"{claim}, and {untraced_error:.1%} against the untraced gains")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("megatron", type=Path, nargs="?", help="a checkout of Megatron-LM")
    source.add_argument("--check-only", type=Path, metavar="DIR", help="check an earlier --out, with no GPU")
    parser.add_argument("--out", type=Path, help="where the runs and their logs go (default: a new folder)")
    parser.add_argument("--only", choices=["cpu", "gpu"])
    parser.add_argument("--faults", nargs="+", choices=list(FAULTS), metavar="NAME", help=f"of {', '.join(FAULTS)}")
    parser.add_argument("--record-only", action="store_true", help="leave the checks to --check-only")
    parser.add_argument("--timeout", type=float, default=300, metavar="SECONDS", help="end a job that takes longer")
    args = parser.parse_args()
    faults = {name: FAULTS[name] for name in args.faults or FAULTS}
    if args.only:
        faults = {name: fault for name, fault in faults.items() if fault.faulty.on_gpu == (args.only == "gpu")}
    jobs = list(dict.fromkeys(job for fault in faults.values() for job in (fault.faulty, fault.fixed)))
    if not jobs:
        parser.error(f"none of these faults is for the {args.only}")
    if args.check_only and args.record_only:
        parser.error("--check-only and --record-only leave nothing to do")
    if not args.check_only and not args.megatron and any(job.config == CONFIG for job in jobs):
        parser.error("give a checkout of Megatron-LM, or leave out its faults with --only cpu or --faults")

    bench = Bench(args.megatron or Path(), args.check_only or args.out or Path(tempfile.mkdtemp(prefix="flagprof-")))
    bench.patience_s = args.timeout
    if not args.check_only:
        record(bench, jobs)
    if not args.record_only:
        check(bench, faults)
    return bench.conclude()


if __name__ == "__main__":
    sys.exit(main())
