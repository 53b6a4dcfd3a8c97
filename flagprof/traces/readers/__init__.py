"""One reader for each format, in one folder for each vendor. The format is told from the content."""

from __future__ import annotations

from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.model.events import Trace
from flagprof.traces.io.folders import files_under
from flagprof.traces.merge import merge
from flagprof.traces.problems import NoDataError, OtherOutputError
from flagprof.traces.readers.declaration import Format, LazyReader, Tool
from flagprof.traces.readers.formats import read
from flagprof.traces.readers.names import rank_in_name
from flagprof.traces.readers.recordings import Recording, recording_of, recordings

__all__ = [
    "Format",
    "LazyReader",
    "Recording",
    "Tool",
    "rank_in_name",
    "read",
    "read_folder",
    "recording_of",
    "recordings",
]

_MAX_REASONS_SHOWN = 3
_NOTHING_WRITTEN = "The profiler wrote no trace: it was probably killed before it finished, or never began to record."


def read_folder(folder: Path, program: str | None = None) -> Trace:
    """Every recording under one profiler's output folder, as one trace. `program` is that profiler."""
    traces: list[Trace] = []
    empty: list[str] = []
    damaged: list[str] = []
    for recording in recordings(files_under(folder)):
        try:
            path, trace = recording.read(program)
        except (NoDataError, OtherOutputError) as error:
            empty.append(str(error))
        except FlagprofError as error:
            damaged.append(str(error))
        else:
            if trace.is_empty:
                empty.append(f"{path} has no kernel, call or range.")
            elif trace.is_call_tree:
                empty.append(f"{path} has no steps. Give its own path to see its functions.")
            else:
                traces.append(trace)
    if not traces:
        reasons = " ".join([*damaged, *empty][:_MAX_REASONS_SHOWN])
        raise FlagprofError(f"{folder} holds no data. {reasons or _NOTHING_WRITTEN}")
    merged = merge(traces)
    merged.info.losses += [f"a recording was left out: {message.rstrip('.')}" for message in damaged]
    return merged
