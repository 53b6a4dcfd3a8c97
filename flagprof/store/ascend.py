"""The folder that `torch_npu.profiler` leaves for a capture. The trainer uses this: standard library only."""

from __future__ import annotations

import glob
import os
from pathlib import Path

PYTHON_NOTE = "ascend_python"
"""The note of a capture that names the trainer's Python, which has the vendor's parser."""
PARSE_PROGRAM = "import sys; from torch_npu.profiler.profiler import analyse; analyse(sys.argv[1])"
_TAIL_BYTES = 64


def find_recording(parent: Path, capture: str) -> Path | None:
    """The profiler adds its process id and the time to the name that it is given."""
    return min(parent.glob(f"{glob.escape(capture)}_*_ascend_pt"), default=None)


def parsed_timeline(recording: Path) -> Path | None:
    """The parser writes the host's half of it first, and leaves that behind if it fails on the device's."""
    path = recording / "ASCEND_PROFILER_OUTPUT" / "trace_view.json"
    try:
        with open(path, "rb") as file:
            file.seek(max(os.fstat(file.fileno()).st_size - _TAIL_BYTES, 0))
            return path if file.read().rstrip().endswith(b"]") else None
    except OSError:
        return min(path.parent.glob(f"{path.name}.*"), default=None)  # Someone has compressed it.
