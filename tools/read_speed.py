"""How long each question takes, and in how much memory, from a tiny file to 16,384 ranks.

    TMPDIR=/dev/shm python tools/read_speed.py TRACES [--hta PYTHON] [--tracelens PYTHON] [--only GROUP]... [--tenfold]

TRACES is the folder of public traces. Each PYTHON has that peer installed: HolisticTraceAnalysis needs `pandas<3`.
It prints the rows of a Markdown table. The inputs are written to TMPDIR, which should be in memory, or the disk's
speed is measured too. `--tenfold` also runs the large inputs at ten times their size, which takes an hour and 12 GiB.
"""

from __future__ import annotations

import argparse
import compileall
import importlib
import multiprocessing
import os
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from process_cost import Cost, measure

import flagprof

FLAGPROF = [sys.executable, "-m", "flagprof"]
HTA = """import sys
from hta.trace_analysis import TraceAnalysis
TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False)"""
HTA_CRITICAL_PATH = """import sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=sys.argv[1], include_last_profiler_step=True)
for instance in range(10):
    _, found = analysis.critical_path_analysis(rank=0, annotation="ProfilerStep", instance_id=instance)
    assert found"""
TRACELENS = """import sys
from TraceLens import TreePerfAnalyzer
TreePerfAnalyzer.from_file(sys.argv[1]).get_df_gpu_timeline()"""
RANKS = 16_384
RUNS = 5
LONG_S = 8
LONG_RUNS = 3
"""Of a command that takes over `LONG_S`."""
ONLY_ONCE_S = 60


@dataclass
class Bench:
    traces: Path
    work: Path
    hta: str | None
    tracelens: str | None
    tenfold: bool

    @property
    def large(self) -> Path:
        """Ten steps of the launch-bound workload."""
        return self.traces / "megatron/large/rank-0.json.gz"

    def at_scale(
        self, what: str, size: int, write: Callable[[Path, int], Any], questions: list[str], grows: bool = True
    ) -> None:
        """`write` makes an input of a given size. `what` describes it, with a place for the size.

        Without `grows`, ten times that input would take too long to write.
        """
        sizes = [size, 10 * size] if self.tenfold and grows else [size]
        folders = [self.work / f"input{each}" for each in sizes]
        for folder, each in zip(folders, sizes, strict=True):
            folder.mkdir()
            write(folder, each)
        for question in questions:
            costs = in_turns({folder.name: [*FLAGPROF, *question.split(), str(folder)] for folder in folders})
            show(f"`{question}`, {what.format(size)}", *costs.values())
        for folder in folders:
            shutil.rmtree(folder)


def in_turns(commands: dict[str, list[str]]) -> dict[str, Cost]:
    """The first run of each gives its memory. Its times are the medians of all its runs."""
    runs = {name: [measure(command)] for name, command in commands.items()}
    for done in range(1, RUNS):
        for name, costs in runs.items():
            if done < runs_wanted(costs[0]):
                costs.append(measure(commands[name], sample_memory=False))
    return {
        name: Cost(median(each.wall_s for each in costs), median(each.cpu_s for each in costs), costs[0].peak_mib)
        for name, costs in runs.items()
    }


def runs_wanted(first: Cost) -> int:
    if first.wall_s > ONLY_ONCE_S:
        return 1
    return LONG_RUNS if first.wall_s > LONG_S else RUNS


def show(name: str, cost: Cost, tenfold: Cost | None = None) -> None:
    growth = f"{tenfold.wall_s / cost.wall_s:.2f} times, {tenfold.peak_mib:,.0f} MiB" if tenfold else ""
    print(f"| {name} | {cost.wall_s:.2f} s | {cost.cpu_s:.2f} s | {cost.peak_mib:,.0f} MiB | {growth} |", flush=True)


def apart(function: str, *arguments: object) -> Any:
    """Call `module.function` in another process, so that this one stays small."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call, function, *arguments).result()


def _call(function: str, *arguments: object) -> Any:
    module, name = function.split(".")
    return getattr(importlib.import_module(module), name)(*arguments)


def one_trace(bench: Bench) -> None:
    trace = str(bench.large)
    commands = {
        "`steps --no-cache`": [*FLAGPROF, "steps", "--no-cache", trace],
        "`gzip -t`": ["gzip", "-t", trace],
        "`diff`, cached": [*FLAGPROF, "diff", trace, trace],
        "`explain --no-cache`": [*FLAGPROF, "explain", "--no-cache", trace],
    }
    if bench.hta:
        folder = str(bench.large.parent)
        commands["HolisticTraceAnalysis, load and temporal breakdown"] = [bench.hta, "-c", HTA, folder]
        commands["HolisticTraceAnalysis, load and critical paths"] = [bench.hta, "-c", HTA_CRITICAL_PATH, folder]
    if bench.tracelens:
        commands["TraceLens, load and GPU timeline"] = [bench.tracelens, "-c", TRACELENS, trace]
    measure(commands["`diff`, cached"])
    for name, cost in in_turns(commands).items():
        show(name, cost)


def tiny_file(bench: Bench) -> None:
    trace = str(bench.traces / "kineto/mi250_toy.json.gz")
    commands = {verb: [*FLAGPROF, verb, "--no-cache", trace] for verb in ("steps", "kernels", "explain")}
    commands["diff"] = [*FLAGPROF, "diff", "--no-cache", trace, trace]
    for verb, cost in in_turns(commands).items():
        show(f"`{verb} --no-cache`, a tiny file", cost)


def large_files(bench: Bench) -> None:
    def write_torch(folder: Path, megabytes: int) -> None:
        apart("large_runs.write_repeated", bench.large, folder / "rank-0.json.gz", megabytes // 140)

    def write_rocprof(folder: Path, megabytes: int) -> None:
        source = bench.traces / "rocm/rocprofv3_json/908_results.json.gz"
        apart("large_rocprof.write_rocprof_json", source, folder / "1_results.json", megabytes)

    bench.at_scale("{} MB of torch's JSON", 140, write_torch, ["steps --no-cache"])
    bench.at_scale("{} MB of rocprofv3's JSON", 305, write_rocprof, ["steps --no-cache"])


def copies(bench: Bench) -> None:
    def write(folder: Path, ranks: int) -> None:
        apart("large_runs.write_copies", bench.large, folder, ranks)

    questions = ["steps", "steps --json", "steps --rank 0", "ranks", "collectives", "status"]
    bench.at_scale("{:,} copies", RANKS, write, questions)
    bench.at_scale("{:,} copies", 1024, write, ["explain"])


def parallel_job(bench: Bench) -> None:
    def write(folder: Path, ranks: int) -> None:
        apart("large_parallel_job.write_parallel_job", folder, ranks)

    bench.at_scale("a parallel job of {:,} ranks", RANKS, write, ["steps", "ranks", "collectives"], grows=False)


def watched(bench: Bench) -> None:
    def write_plain(folder: Path, steps: int) -> None:
        apart("large_runs.write_watched", folder, steps, False)

    def write_phases(folder: Path, steps: int) -> None:
        apart("large_runs.write_watched", folder, steps, True)

    def write_windows(folder: Path, steps: int) -> None:
        apart("large_runs.write_windows", bench.large, folder, steps)

    bench.at_scale("{:,} watched steps", 10**6, write_plain, ["steps"])
    bench.at_scale("{:,} watched steps with phases", 10**6, write_phases, ["steps"])
    bench.at_scale("{:,} watched steps with a window every 100", 100_000, write_windows, ["steps"])


def stalled(bench: Bench) -> None:
    def write(folder: Path, ranks: int) -> None:
        apart("large_live_jobs.write_stalled_job", folder, ranks)

    bench.at_scale("a stalled job of {:,} ranks", RANKS, write, ["status"], grows=False)


def trigger(bench: Bench) -> None:
    """The job has to move while it is asked, so each run gets a new one."""
    reaches = defaultdict(list)
    for ranks in (RANKS, RANKS, 10 * RANKS, RANKS, RANKS, RANKS):
        if ranks == RANKS or bench.tenfold:
            folder = bench.work / "running"
            reaches[ranks].append(apart("large_live_jobs.trigger_running_job", folder, ranks))
            shutil.rmtree(folder)
    times_s = {ranks: median(each.command_s for each in runs) for ranks, runs in reaches.items()}
    for ranks, runs in reaches.items():
        worst = min(runs)
        reach = f"{worst.ranks_in_time:,} get it in time, with {worst.spare_s:.1f} s to spare"
        growth = "" if ranks == RANKS else f"{times_s[ranks] / times_s[RANKS]:.2f} times"
        print(f"| `trigger` to {ranks:,} ranks: {reach} | {times_s[ranks]:.2f} s | | | {growth} |", flush=True)


GROUPS = {
    group.__name__: group
    for group in (one_trace, tiny_file, large_files, copies, parallel_job, watched, stalled, trigger)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("traces", type=Path)
    parser.add_argument("--hta")
    parser.add_argument("--tracelens")
    parser.add_argument("--only", choices=GROUPS, action="append")
    parser.add_argument("--tenfold", action="store_true")
    args = parser.parse_args()
    compileall.compile_dir(Path(flagprof.__file__).parent, quiet=1)  # As pip does, except in an editable install.
    print("| Work | Time | CPU time | Peak memory | At ten times the size |\n|---|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as work:
        os.environ["XDG_CACHE_HOME"] = work
        bench = Bench(args.traces.resolve(), Path(work), args.hta, args.tracelens, args.tenfold)
        for name in args.only or GROUPS:
            GROUPS[name](bench)


if __name__ == "__main__":
    main()
