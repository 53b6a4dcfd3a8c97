"""The folder that `torch_npu.profiler` leaves for a capture. The trainer uses this: standard library only."""

from __future__ import annotations

import os
from pathlib import Path

PYTHON_NOTE = "ascend_python"
"""The note of a capture that names the trainer's Python, which has the vendor's parser."""
PARSE_PROGRAM = "import sys; from torch_npu.profiler.profiler import analyse; analyse(sys.argv[1])"
_TAIL_BYTES = 64


def recordings_in(parent: Path) -> dict[str, Path]:
    """By capture. The profiler adds `_PID_TIME_ascend_pt` to a capture's name, which has no underscore itself."""
    last_first = sorted(parent.glob("*_*_ascend_pt"), reverse=True)
    return {path.name.partition("_")[0]: path for path in last_first}


def parsed_timeline(recording: Path) -> Path | None:
    """The parser writes the host's half of it first, and leaves that behind if it fails on the device's."""
    path = recording / "ASCEND_PROFILER_OUTPUT" / "trace_view.json"
    try:
        with open(path, "rb") as file:
            file.seek(max(os.fstat(file.fileno()).st_size - _TAIL_BYTES, 0))
            return path if file.read().rstrip().endswith(b"]") else None
    except OSError:
        return min(path.parent.glob(f"{path.name}.*"), default=None)  # Someone has compressed it.
