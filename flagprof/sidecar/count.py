"""The process that a rank starts for its saved traces: it counts the kernels, writes the digest and compresses."""

from __future__ import annotations

import os
import shutil
import signal
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from flagprof.errors import FlagprofError, say
from flagprof.model.records import CountsRecord
from flagprof.sidecar import ascend
from flagprof.store.ascend import PYTHON_NOTE
from flagprof.store.folder import RankFolder
from flagprof.store.publishing import publishing
from flagprof.summarise.version import SUMMARY_VERSION

if TYPE_CHECKING:
    from flagprof.model.step import Step

TIME_LIMIT_S = 3600


def main(folder_path: str, *names: str) -> None:
    os.nice(10)
    folder = RankFolder(Path(folder_path))
    for name in names:
        signal.alarm(TIME_LIMIT_S)
        try:
            count(folder, name)
        except Exception as error:  # This shares the trainer's log, where a traceback would look like the trainer's.
            reason = str(error) if isinstance(error, FlagprofError) else f"{error!r}."
            say(f"WARNING: {name} could not be counted: {reason} Its files are kept in {folder.path}.")


def count(folder: RankFolder, name: str) -> None:
    # The finisher imports this module long before it counts, and should stay small until then.
    from flagprof.load.captures import Listing, StoredCapture
    from flagprof.model.summary import SummaryOptions
    from flagprof.store import digest
    from flagprof.summarise.recorded import caveats_of_every_step

    manifest = folder.read_manifest()
    capture = next(each for each in manifest.captures if each.name == name)
    stored = StoredCapture(folder.path, manifest, capture, folder.steps_of_capture(name), Listing(folder.path))
    if recording := stored.ascend_recording:
        alarm_s = signal.alarm(0)  # The parser has a limit of its own, which ends its processes too.
        ascend.parse(recording, capture.notes[PYTHON_NOTE], folder.path / f"{name}.parse.log", TIME_LIMIT_S)
        signal.alarm(alarm_s)
    trace = stored.read_raw(manifest.tool.binary if manifest.tool else None)
    summary = stored.summarise(trace, SummaryOptions())
    common_caveats = caveats_of_every_step(manifest)
    for step in summary.steps:
        report(folder, manifest.rank, name, replace(step, caveats=step.caveats + common_caveats))
    try:
        if stored.uncompressed_path.exists():
            _compress(stored.uncompressed_path)
    finally:  # The digest lists the files as they stay, and is wanted even if the disk had no room to compress.
        trace.info.source_sizes = stored.raw_sizes()
        digest.write(stored.digest_path, trace, summary, SUMMARY_VERSION)


def report(folder: RankFolder, rank: int, capture: str, step: Step) -> None:
    """Give a counted step one line in the log, and one record."""
    figures = [f"{step.kernels} kernels", f"{(step.kernel_ns or 0) / 1e6:.2f} ms of kernel time"]
    if step.operators:
        figures.append(f"{step.operators} operators")
    figures.append(f"{(step.wall_ns or 0) / 1e6:.2f} ms wall")
    verdict = "; ".join([step.completeness, *(caveat.reason for caveat in step.caveats)])
    say(f"rank {rank} step {step.step}: {', '.join(figures)} ({verdict})")
    folder.append(
        CountsRecord(step.step, capture, step.kernels, step.kernel_ns, step.operators, step.wall_ns, step.completeness)
    )


def _compress(path: Path) -> None:
    from isal import igzip

    with (
        publishing(path.with_name(path.name + ".gz")) as partial,
        open(path, "rb") as source,
        open(partial, "wb") as file,
        igzip.IGzipFile(path.name, "wb", fileobj=file) as target,
    ):
        shutil.copyfileobj(source, target, 1 << 20)
    path.unlink()
