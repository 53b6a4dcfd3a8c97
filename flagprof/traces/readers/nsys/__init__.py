"""NVIDIA's Nsight Systems."""

from __future__ import annotations

import re
from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.traces.io.compression import plain_name
from flagprof.traces.problems import OtherOutputError
from flagprof.traces.readers.declaration import Format, LazyReader, Tool
from flagprof.traces.readers.names import rank_in_name
from flagprof.traces.readers.vendor import Groups, Outline, Vendor, has_format

_ENDING = re.compile(r"\.(?:nsys-rep|qdrep|qdstrm|sqlite3?|db)$")
_STATS_ENDING = re.compile(
    r"_(?:cuda_(?:api|gpu|kern)_|nvtx_|osrt_|(?:gpu|cuda|nvtx|osrt)[a-z]*)"
    r"(?:(?:gpu|kern|gb|mem|time|size|exec|proj|pushpop|startend)_)*(?:sum|trace)(?:_base|_mangled|_nvtx-name)*\.\w+$"
)
"""What `nsys stats` adds to a report's name for each table, as in `_cuda_gpu_kern_sum.csv`."""
_STATS_COLUMNS = ({"NVTX Range", "Kern Inst"}, {"API Name", "Kernel Name"}, {"API Function", "Kernel Name"})
_STATS_AS_JSON = re.compile(rb'"Total Time \(\w+\)"\s*:')


def _stem(file_name: str) -> str:
    return _STATS_ENDING.sub("", _ENDING.sub("", file_name))


def _refusal(path: Path, outline: Outline) -> FlagprofError | None:
    if any(columns <= outline.columns for columns in _STATS_COLUMNS) or _STATS_AS_JSON.search(outline.head[:1024]):
        return OtherOutputError(
            f"{path} is a table from `nsys stats` of a kind that flagprof does not read. Give the .nsys-rep or the "
            ".sqlite that it was made from, or the table of `nsys stats --report cuda_gpu_kern_sum --format csv`."
        )
    return None


def _join_tables(groups: Groups) -> None:
    """A table that was saved under a name of the user's is taken to be of the report beside it."""
    reports = [name for name, group in groups.items() if has_format(group, DATABASE) or has_format(group, REPORT)]
    for name, group in list(groups.items()):
        if reports and all(each.format is STATS and _has_no_report_in_its_name(each.path) for each in group):
            groups[reports[0]] += groups.pop(name)


def _has_no_report_in_its_name(table: Path) -> bool:
    return not _STATS_ENDING.search(plain_name(table.name)) and rank_in_name(Path(table.name)) is None


TOOL = Tool("nsys", _stem, trace_names=re.compile(r"report[.\d]*\.sqlite$", re.I))
VENDOR = Vendor(TOOL, re.compile(rf"\.(?:sqlite|nsys-rep)$|{_STATS_ENDING.pattern}"), _refusal, regroup=_join_tables)

_DATABASE = LazyReader(f"{__name__}.database")
DATABASE = Format("nsys_sqlite", 4, _DATABASE.recognises, _DATABASE.read, _DATABASE.members, tool=TOOL, choice=0)

# A raw `.qdstrm` has this format too. By its name, it comes after the report that was made from it.
_REPORT = LazyReader(f"{__name__}.report")
REPORT = Format(
    "nsys_report", 4, _REPORT.recognises, _REPORT.read, tool=TOOL, choice=1, read_with_program=_REPORT.read_with_program
)

_STATS = LazyReader(f"{__name__}.stats")
STATS = Format("nsys_stats", 1, _STATS.recognises, _STATS.read, tool=TOOL, choice=2)
