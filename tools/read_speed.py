"""How fast traces are read, as whole processes, beside HolisticTraceAnalysis.

    python tools/read_speed.py FOLDER [--hta PYTHON] [--only peer|explain|large|ranks]

FOLDER holds one gzipped torch.profiler trace, as rank-0.json.gz. PYTHON has HolisticTraceAnalysis installed, with
`pandas<3`: the critical path of its release 0.5.0 fails under pandas 3.
peer:    `steps --no-cache`, HolisticTraceAnalysis and `gzip -t` in turn, and a cached `diff`.
explain: `explain --no-cache` of every step, beside HolisticTraceAnalysis's load and critical path. That takes one range
         of steps at a time, so it is timed for the second step alone, and for all of them one after the other.
large:   the same trace ten times over, as one file.
ranks:   `steps` and `ranks` over a run directory of 1,024 ranks, each holding that trace's digest.
"""

from __future__ import annotations

import argparse
import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

FLAGPROF = [sys.executable, "-m", "flagprof"]
HTA = """import sys
from hta.trace_analysis import TraceAnalysis
TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False)"""
HTA_CRITICAL_PATH = """import sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=sys.argv[1], include_last_profiler_step=True)
for instance in sys.argv[2:]:
    _, found = analysis.critical_path_analysis(rank=0, annotation="ProfilerStep", instance_id=int(instance))
    assert found"""
RUNS = 5


class Cost(NamedTuple):
    seconds: float
    peak_mib: float
    """Of the process, or of its largest child."""


def measure(command: list[str]) -> Cost:
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return Cost(time.perf_counter() - started, usage.ru_maxrss / 1024)


def compare(commands: dict[str, list[str]]) -> None:
    """Run the commands in turns, and print each one's medians."""
    costs: dict[str, list[Cost]] = {name: [] for name in commands}
    for _ in range(RUNS):
        for name, command in commands.items():
            costs[name].append(measure(command))
    first_seconds = None
    for name, runs in costs.items():
        seconds = median(run.seconds for run in runs)
        peak_mib = median(run.peak_mib for run in runs)
        first_seconds = first_seconds or seconds
        ratio = seconds / first_seconds
        print(f"{name:36} {seconds:6.2f} s {peak_mib:6.0f} MiB   {ratio:5.1f} times the first", flush=True)


def compare_explain(fresh: dict[str, list[str]], trace: Path, hta: str | None) -> None:
    listed = subprocess.run([*FLAGPROF, "steps", "--json", str(trace)], capture_output=True, check=True)
    steps = len(json.loads(listed.stdout)["ranks"][0]["steps"])
    if steps < 2:
        sys.exit(f"{trace} has fewer than two steps")
    commands = {f"explain --no-cache, {steps} steps": [*FLAGPROF, "explain", "--no-cache", str(trace)]}
    if hta:
        critical_path = [hta, "-c", HTA_CRITICAL_PATH, str(trace.parent)]
        commands["HolisticTraceAnalysis, 1 step"] = [*critical_path, "1"]  # Its manual advises against the first.
        commands[f"HolisticTraceAnalysis, {steps} steps"] = [*critical_path, *map(str, range(steps))]
    compare(fresh | commands)


def shifted(events: bytes, copy: int) -> bytes:
    """Each copy comes 100 s after the one before, with ids and step numbers of its own."""
    shifts = {b'"ts": ': 10**8, b'"correlation": ': 10**8, b"ProfilerStep#": 1000}

    def shift(match: re.Match[bytes]) -> bytes:
        prefix, number = match.groups()
        return b"%b%d" % (prefix, int(number) + copy * shifts[prefix])

    return re.sub(rb'("ts": |"correlation": |ProfilerStep#)(\d+)', shift, events)


def write_repeated(source: Path, target: Path, times: int) -> None:
    text = gzip.decompress(source.read_bytes())
    events_start = text.index(b"[", text.index(b'"traceEvents"')) + 1
    events_end = text.rindex(b"]")
    with gzip.open(target, "wb", compresslevel=1) as file:
        file.write(text[:events_start])
        for copy in range(times):
            if copy > 0:
                file.write(b",")
            file.write(shifted(text[events_start:events_end], copy))
        file.write(text[events_end:])


def write_run(source: Path, directory: Path, ranks: int) -> None:
    from flagprof.config.identity import Identity
    from flagprof.config.plan import Plan
    from flagprof.config.selection import Ranks, Window
    from flagprof.model.manifest import Capture, CaptureState, Outcome
    from flagprof.model.records import StepRecord
    from flagprof.sidecar import count
    from flagprof.store.folder import open_rank
    from flagprof.summarise.marks import find_marks
    from flagprof.traces import readers

    marks = find_marks(readers.read(source))
    plan = Plan(Window(marks[0].step, marks[-1].step + 1), Ranks(), "torch", str(directory))
    os.environ["FLAGPROF_RUN_ID"] = "run"
    first = None
    for rank in range(ranks):
        folder, manifest = open_rank(plan, Identity(rank, ranks, rank % 8, 8), ["train.py"])
        manifest.outcome = Outcome.CAPTURED
        manifest.captures = [Capture("capture", CaptureState.SAVED, gpu=True)]
        folder.write_manifest(manifest)
        for mark in marks:
            folder.append(StepRecord(mark.step, mark.start_ns, None, mark.end_ns - mark.start_ns, "capture"))
        if first is None:
            (folder.path / "capture.pt.trace.json.gz").symlink_to(source)
            count.count(folder, "capture")
            first = folder.path
        else:
            os.link(first / "capture.parquet", folder.path / "capture.parquet")


def prepared(function: str, *arguments: object) -> None:
    """In another process, because a child's peak memory starts from its parent's."""
    subprocess.run([sys.executable, __file__, "--prepare", json.dumps([function, *map(str, arguments)])], check=True)


def main() -> None:
    if sys.argv[1:2] == ["--prepare"]:
        function, source, target, size = json.loads(sys.argv[2])
        write = {"large": write_repeated, "ranks": write_run}[function]
        write(Path(source), Path(target), int(size))
        return
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--hta")
    parser.add_argument("--only", choices=["peer", "explain", "large", "ranks"])
    args = parser.parse_args()
    trace = (args.folder / "rank-0.json.gz").resolve()
    fresh = {"steps --no-cache": [*FLAGPROF, "steps", "--no-cache", str(trace)]}
    with tempfile.TemporaryDirectory() as work:
        os.environ["XDG_CACHE_HOME"] = work
        if args.only in (None, "peer"):
            cached = [*FLAGPROF, "diff", str(trace), str(trace)]
            measure(cached)
            peer = {"HolisticTraceAnalysis": [args.hta, "-c", HTA, str(trace.parent)]} if args.hta else {}
            compare(fresh | peer | {"gzip -t": ["gzip", "-t", str(trace)], "diff, cached": cached})
        if args.only in (None, "explain"):
            compare_explain(fresh, trace, args.hta)
        if args.only in (None, "large"):
            prepared("large", trace, f"{work}/large.json.gz", 10)
            compare(fresh | {"ten times the size": [*FLAGPROF, "steps", "--no-cache", f"{work}/large.json.gz"]})
        if args.only in (None, "ranks"):
            prepared("ranks", trace, f"{work}/run", 1024)
            verbs = (["steps"], ["steps", "--json"], ["ranks"])
            compare(
                {f"{' '.join(verb)}, 1,024 ranks": [*FLAGPROF, *verb, "--no-cache", f"{work}/run"] for verb in verbs}
            )


if __name__ == "__main__":
    main()
