"""One reader for each format. The format is told from the content."""

from __future__ import annotations

from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.model.events import Trace
from flagprof.traces.io.folders import files_under
from flagprof.traces.merge import merge
from flagprof.traces.problems import NoDataError, OtherOutputError
from flagprof.traces.readers.declaration import Format, Tool
from flagprof.traces.readers.formats import read
from flagprof.traces.readers.names import rank_in_name
from flagprof.traces.readers.recordings import Recording, recording_of, recordings

__all__ = ["Format", "Recording", "Tool", "rank_in_name", "read", "read_folder", "recording_of", "recordings"]


def read_folder(folder: Path, nsys: str | None = None) -> Trace:
    """Every recording under one tool's output folder, as one trace. `nsys` is the binary that exports reports."""
    traces, empty, damaged = [], [], []
    for recording in recordings(files_under(folder)):
        try:
            path, trace = recording.read(nsys)
        except (NoDataError, OtherOutputError) as error:
            empty.append(str(error))
        except FlagprofError as error:
            damaged.append(str(error))
        else:
            if trace.is_empty:
                empty.append(f"{path} has no kernel, call or range.")
            else:
                traces.append(trace)
    if not traces:
        nothing = "The profiler wrote no trace: it was probably killed before it finished, or never began to record."
        raise FlagprofError(f"{folder} holds no data. {' '.join([*damaged, *empty][:3]) or nothing}")
    merged = merge(traces)
    merged.info.losses += [f"a recording was left out: {message.rstrip('.')}" for message in damaged]
    return merged
