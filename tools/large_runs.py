"""Make a long trace, a run of many ranks and a long watched run, each from one real torch.profiler trace."""

from __future__ import annotations

import gzip
import os
import random
import re
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from flagprof.config.plan import Plan
from flagprof.config.selection import NO_WINDOW, Ranks, Window
from flagprof.model.events import Trace
from flagprof.model.manifest import Capture, CaptureState, Manifest, Outcome
from flagprof.model.records import CountsRecord, DeviceRecord, Record, StepRecord
from flagprof.model.summary import SummaryOptions
from flagprof.model.timeline import Timeline
from flagprof.store import digest
from flagprof.store.folder import RankFolder
from flagprof.summarise.marks import find_marks
from flagprof.summarise.recorded import summarise_capture
from flagprof.summarise.version import SUMMARY_VERSION
from flagprof.traces import readers

WINDOW_EVERY = 100
_MOST_LINKS = 60_000
"""ext4 allows few more to one file."""
_GPU_TIMED_EVERY = 10
_PHASES_NS = {"forward": 60_000_000, "data": 500_000, "backward": 120_000_000, "optimizer": 4_000_000}


def write_repeated(source: Path, target: Path, times: int) -> None:
    text = gzip.decompress(source.read_bytes())
    events_start = text.index(b"[", text.index(b'"traceEvents"')) + 1
    events_end = text.rindex(b"]")
    with gzip.open(target, "wb", compresslevel=1) as file:
        file.write(text[:events_start])
        for copy in range(times):
            if copy > 0:
                file.write(b",")
            file.write(_shifted(text[events_start:events_end], copy))
        file.write(text[events_end:])


def _shifted(events: bytes, copy: int) -> bytes:
    """Each copy comes 100 s after the one before, with ids and step numbers of its own."""
    shifts = {b'"ts": ': 10**8, b'"correlation": ': 10**8, b"ProfilerStep#": 1000}

    def shift(match: re.Match[bytes]) -> bytes:
        prefix, number = match.groups()
        return b"%b%d" % (prefix, int(number) + copy * shifts[prefix])

    return re.sub(rb'("ts": |"correlation": |ProfilerStep#)(\d+)', shift, events)


def write_copies(source: Path, directory: Path, ranks: int) -> None:
    """Every rank holds the trace's digest, as a hard link."""
    trace = readers.read(source)
    marks = find_marks(trace)
    records = [StepRecord(each.step, each.start_ns, None, each.end_ns - each.start_ns, "capture") for each in marks]
    capture = Capture("capture", CaptureState.SAVED, gpu=True)
    plan = Plan(Window(marks[0].step, marks[-1].step + 1), Ranks(), "torch", str(directory))
    for rank in range(ranks):
        folder = _write_folder(plan, rank, ranks, [capture])
        folder.append(*records)
        own = folder.path / "capture.parquet"
        if rank == 0:
            digest.write(own, trace, summarise_capture(trace, capture, records, SummaryOptions()), SUMMARY_VERSION)
            linked = own
        elif rank % _MOST_LINKS == 0:
            linked = shutil.copyfile(linked, own)
        else:
            os.link(linked, own)


def write_watched(directory: Path, steps: int, phases: bool) -> None:
    """One rank. With `phases`, its records are as large as Megatron's on a GPU."""
    folder = _write_folder(Plan(NO_WINDOW, Ranks(), "torch", str(directory), watch=True), 0, 1, [], steps)
    for records in _watched_records(steps, phases):
        folder.append(*records)


def write_windows(source: Path, directory: Path, steps: int) -> None:
    """One watched rank that captures every hundredth step. Each digest has the summary of the trace's first step."""
    whole = readers.read(source)
    mark = find_marks(whole)[0]
    trace = Timeline(whole, find_marks(whole)).only_steps({mark.step}).trace
    record = StepRecord(mark.step, mark.start_ns, None, mark.end_ns - mark.start_ns)
    summary = summarise_capture(trace, Capture("", gpu=True), [record], SummaryOptions())
    counted = summary.steps[0]
    no_events = Trace(trace.info, [])

    captures = {step: Capture(f"step{step}", CaptureState.SAVED, gpu=True) for step in range(0, steps, WINDOW_EVERY)}
    plan = Plan(Window(0, 1, WINDOW_EVERY), Ranks(), "torch", str(directory), watch=True)
    folder = _write_folder(plan, 0, 1, list(captures.values()), steps)
    for first, *others in _watched_records(steps, phases=True):
        assert isinstance(first, StepRecord)
        name = captures[first.step].name
        counts = CountsRecord(first.step, name, counted.kernels, counted.kernel_ns, None, counted.wall_ns, "complete")
        folder.append(first._replace(capture=name), counts, *others)
        renumbered = replace(summary, steps=[replace(counted, step=first.step)])
        digest.write(folder.path / f"{name}.parquet", no_events, renumbered, SUMMARY_VERSION)


def _watched_records(steps: int, phases: bool) -> Iterator[list[Record]]:
    """In lists of `WINDOW_EVERY` steps."""
    seeded = random.Random(0)
    boot_ns = 10**12
    for first in range(0, steps, WINDOW_EVERY):
        records: list[Record] = []
        for step in range(first, min(first + WINDOW_EVERY, steps)):
            speed = seeded.uniform(0.97, 1.03)
            inside_ns = {name: round(time_ns * speed) for name, time_ns in _PHASES_NS.items()}
            record = StepRecord(step, 18 * 10**17 + boot_ns, boot_ns, round(190_000_000 * speed))
            if phases:
                before_ns = {"logging": round(400_000 * speed)}
                cpu_ns = inside_ns["forward"]
                record = record._replace(inside_ns=inside_ns, before_ns=before_ns, forward_cpu_ns=cpu_ns, gc_ns=0)
            records.append(record)
            if phases and step % _GPU_TIMED_EVERY == 0:
                records.append(DeviceRecord(step, inside_ns | {"other": 5_000_000}, 20_000_000, 2**33))
            boot_ns += record.host_ns + 1_000_000
        yield records


def _write_folder(plan: Plan, rank: int, ranks: int, captures: list[Capture], steps: int | None = None) -> RankFolder:
    host = f"node{rank // 8}"
    folder = RankFolder(Path(plan.directory, "run", f"rank{rank}-attempt0-{host}-1"))
    folder.path.mkdir(parents=True)
    manifest = Manifest("run", rank, 0, ranks, min(ranks, 8), host, 1, 0, plan, ["train.py"], {}, captures=captures)
    manifest.outcome = Outcome.CAPTURED if captures else Outcome.WATCHED
    if steps:
        manifest.first_step, manifest.last_step = 0, steps - 1
    folder.write_manifest(manifest)
    return folder
