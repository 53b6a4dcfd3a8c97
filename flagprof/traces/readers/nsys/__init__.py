"""NVIDIA's Nsight Systems."""

from __future__ import annotations

import re
from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.traces.problems import OtherOutputError
from flagprof.traces.readers.declaration import Format, LazyReader, Tool
from flagprof.traces.readers.vendor import Outline, Vendor

_ENDING = re.compile(r"\.(?:nsys-rep|qdrep|qdstrm|sqlite3?|db)$")
_STATS_SUMMARY_COLUMNS = {"Total Time (ns)", "Time (%)"}
_STATS_TRACE_COLUMNS = {"Start (ns)", "Duration (ns)", "CorrId"}


def _stem(file_name: str) -> str:
    return _ENDING.sub("", file_name)


def _refusal(path: Path, outline: Outline) -> FlagprofError | None:
    if outline.columns >= _STATS_SUMMARY_COLUMNS or outline.columns >= _STATS_TRACE_COLUMNS:
        return OtherOutputError(
            f"{path} is a table from `nsys stats`, which flagprof does not read. "
            "Give the .nsys-rep or the .sqlite that it was made from."
        )
    return None


TOOL = Tool("nsys", _stem, trace_names=re.compile(r"report[.\d]*\.sqlite$", re.I))
VENDOR = Vendor(TOOL, own_names=re.compile(r"\.(?:sqlite|nsys-rep)$"), refusal=_refusal)

_DATABASE = LazyReader(f"{__name__}.database")
DATABASE = Format("nsys_sqlite", 4, _DATABASE.recognises, _DATABASE.read, _DATABASE.members, tool=TOOL, choice=0)

# A raw `.qdstrm` has this format too. By its name, it comes after the report that was made from it.
_REPORT = LazyReader(f"{__name__}.report")
REPORT = Format(
    "nsys_report", 4, _REPORT.recognises, _REPORT.read, tool=TOOL, choice=1, read_with_program=_REPORT.read_with_program
)
