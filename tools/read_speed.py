"""How fast traces are read, as whole processes, beside HolisticTraceAnalysis.

    python tools/read_speed.py FOLDER [--hta PYTHON] [--only peer|large|ranks]

FOLDER holds one gzipped torch.profiler trace, as rank-0.json.gz. PYTHON has HolisticTraceAnalysis installed.
peer:  `steps --no-cache`, HolisticTraceAnalysis and `gzip -t` in turn, and a cached `diff`.
large: the same trace ten times over, as one file.
ranks: `steps` and `ranks` over a run directory of 1,024 ranks, each holding that trace's digest.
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

FLAGPROF = [sys.executable, "-m", "flagprof"]
HTA = """import sys
from hta.trace_analysis import TraceAnalysis
TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False)"""
RUNS = 5


def measure(command: list[str]) -> tuple[float, float]:
    """Seconds, and the peak MiB of the process or of its largest child."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def compare(commands: dict[str, list[str]]) -> None:
    results = [[measure(command) for command in commands.values()] for _ in range(RUNS)]
    first = median(row[0][0] for row in results)
    for column, name in enumerate(commands):
        seconds, peak = (median(row[column][part] for row in results) for part in (0, 1))
        print(f"{name:28} {seconds:6.2f} s {peak:6.0f} MiB   {seconds / first:5.1f} times the first", flush=True)


def write_repeated(source: Path, target: Path, times: int) -> None:
    """Each copy comes 100 s after the one before, with ids and step numbers of its own."""
    text = gzip.decompress(source.read_bytes())
    first, last = text.index(b"[", text.index(b'"traceEvents"')) + 1, text.rindex(b"]")
    numbers = re.compile(rb'("ts": |"correlation": |ProfilerStep#)(\d+)')
    shifts = {b'"ts": ': 10**8, b'"correlation": ': 10**8, b"ProfilerStep#": 1000}
    with gzip.open(target, "wb", compresslevel=1) as file:
        file.write(text[:first])
        for copy in range(times):
            shifted = numbers.sub(lambda m: b"%b%d" % (m[1], int(m[2]) + copy * shifts[m[1]]), text[first:last])  # noqa: B023
            file.write(b"," * bool(copy) + shifted)
        file.write(text[last:])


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
        manifest.outcome, manifest.captures = Outcome.CAPTURED, [Capture("capture", CaptureState.SAVED, gpu=True)]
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
        return {"large": write_repeated, "ranks": write_run}[function](Path(source), Path(target), int(size))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--hta")
    parser.add_argument("--only", choices=["peer", "large", "ranks"])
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
        if args.only in (None, "large"):
            prepared("large", trace, f"{work}/large.json.gz", 10)
            compare(fresh | {"ten times the size": [*FLAGPROF, "steps", "--no-cache", f"{work}/large.json.gz"]})
        if args.only in (None, "ranks"):
            prepared("ranks", trace, f"{work}/run", 1024)
            verbs = (["steps"], ["steps", "--json"], ["ranks"])
            compare(
                {f"{' '.join(verb)}, 1,024 ranks": [*FLAGPROF, *verb, "--no-cache", f"{work}/run"] for verb in verbs}
            )
    return None


if __name__ == "__main__":
    main()
