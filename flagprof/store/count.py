"""The process that a rank starts for its saved traces: it counts the kernels, writes the digest and compresses."""

from __future__ import annotations

import os
import shutil
import signal
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from flagprof.errors import FlagprofError, say
from flagprof.store.folder import RankFolder, publishing

if TYPE_CHECKING:
    from flagprof.analysis.summary import Step

TIME_LIMIT_S = 3600


def main(folder_path: str, *names: str) -> None:
    os.nice(10)
    folder = RankFolder(Path(folder_path))
    for name in names:
        signal.alarm(TIME_LIMIT_S)
        try:
            count(folder, name)
        except Exception as error:  # This shares the trainer's log, where a traceback would look like the trainer's.
            reason = str(error) if isinstance(error, FlagprofError) else repr(error)
            say(f"WARNING: {name} could not be counted: {reason} Its files are kept in {folder.path}.")


def count(folder: RankFolder, name: str) -> None:
    from flagprof.analysis.summary import Lens
    from flagprof.store import digest
    from flagprof.store.captures import StoredCapture, findings_of

    manifest = folder.read_manifest()
    entry = next(entry for entry in manifest["captures"] if entry["name"] == name)
    capture = StoredCapture.of(folder.path, manifest, entry, folder.read_records()[0])
    trace = capture.read_raw(nsys=manifest["tool"].get("binary"))
    summary = capture.summarise(trace, Lens())
    common = findings_of(manifest)
    steps = [replace(step, findings=step.findings + common) for step in summary.steps]
    report(folder, manifest["rank"], name, steps)
    digest.write(capture.digest_path, trace, summary)
    if capture.uncompressed_path.exists():
        _compress(capture.uncompressed_path)


def report(folder: RankFolder, rank: int, capture: str, steps: list[Step]) -> None:
    """One line in the log and one record for each step."""
    for step in steps:
        figures = [f"{step.kernels} kernels", f"{(step.kernel_ns or 0) / 1e6:.2f} ms of kernel time"]
        figures += [f"{step.operators} operators"] * bool(step.operators) + [f"{(step.wall_ns or 0) / 1e6:.2f} ms wall"]
        verdict = "; ".join([step.completeness, *(finding.reason for finding in step.findings)])
        say(f"rank {rank} step {step.step}: {', '.join(figures)} ({verdict})")
        fields = {key: getattr(step, key) for key in ("kernels", "kernel_ns", "operators", "wall_ns", "completeness")}
        folder.append({"record": "counts", "step": step.step, "capture": capture} | fields)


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
