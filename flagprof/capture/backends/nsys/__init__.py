"""Nsight Systems. The window is an NVTX capture range, which works with or without a CUDA context."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flagprof.config.profilers import Profiler, Program

if TYPE_CHECKING:
    from pathlib import Path


def _unusable_output(folder: Path) -> str | None:
    if any(folder.rglob("*.qdstrm")):
        return "this nsys cannot convert its .qdstrm. Use --keep, then QdstrmImporter, then `flagprof steps`."
    return None


PROFILER = Profiler(
    name="nsys",
    backend=f"{__name__}.backend:NsysBackend",
    program=Program(
        binary="nsys",
        launcher=f"{__name__}.launcher:NsysLauncher",
        reserved_options=(
            "-o",
            "--output",
            "-c",
            "--capture-range",
            "--capture-range-end",
            "-p",
            "--nvtx-capture",
            "--kill",
        ),
    ),
    unusable_output=_unusable_output,
    selectors=("use_nsys_profiler", "nsys_bin_path"),
    switch="use_nsys_profiler",
    outer_variable="NSYS_PROFILING_SESSION_ID",
    outer=Profiler(name="outer-nsys", backend=f"{__name__}.backend:OuterNsysBackend"),
)
