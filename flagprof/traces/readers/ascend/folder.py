"""The `*_ascend_pt` folder of one window of one rank: which of its files are results, and which describe them."""

from __future__ import annotations

import re
from pathlib import Path

from flagprof.model.events import Trace
from flagprof.traces.io.compression import ANY_ENDING, plain_name
from flagprof.traces.problems import NoDataError

RESULT = re.compile(rf"(?:trace_view\.json|kernel_details\.csv){ANY_ENDING}$")
INFO = re.compile(r"profiler_info(?:_(?P<rank>\d{1,6}))?\.json")
HOME_ENDING = "_ascend_pt"
METADATA = "profiler_metadata.json"

_RESULTS_FOLDER = "ASCEND_PROFILER_OUTPUT"
_HOST_DATA = "FRAMEWORK"
_RAW_FOLDER = re.compile(rf"PROF_\w+|{_HOST_DATA}")
_BY_PRODUCT = re.compile(r"ascend_pytorch_profiler[_\d]*\.db|(?:step_trace_time|op_statistic)\.csv")
_OWN_EVENTS = re.compile(
    rb'"name"\s*:\s*"(?:Ascend Hardware|CANN)"|"cat"\s*:\s*"(?:async_npu|async_task_queue|HostToDevice)"'
    rb'|"Task Type"\s*:\s*"\w+"\s*,\s*"(?:Physic )?Stream Id"'
)
_BARE_ARRAY = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[\s*\{")
_TIME_AS_TEXT = re.compile(rb'"ts"\s*:\s*"\d{16}')


def is_timeline(path: Path, head: bytes) -> bool:
    """A large one begins with nothing but operators, which differ from torch.profiler's only in their times."""
    if b'"ph"' not in head or b'"schemaVersion"' in head or b'"flagprof' in head[:512]:
        return False
    if _OWN_EVENTS.search(head):
        return True
    is_like_one = _TIME_AS_TEXT.search(head) or RESULT.search(path.name)
    return bool(_BARE_ARRAY.match(head) and is_like_one and re.search(rb'"cat"\s*:\s*"cpu_op"', head))


def is_unparsed(path: Path, head: bytes) -> bool:
    if INFO.fullmatch(path.name):
        return b'"common_config"' in head or path.parent.name.endswith(HOME_ENDING)
    return path.parent.name == _HOST_DATA and path.parent.parent.name.endswith(HOME_ENDING)


def refuse_unparsed(path: Path) -> Trace:
    raise NoDataError(
        f"{path} is of a recording of Ascend's that holds no trace yet. Its folder needs trace_view.json or "
        "kernel_details.csv: make them with torch_npu.profiler.profiler.analyse(), with text in export_type, "
        "and give the folder."
    )


def members(path: Path) -> list[Path]:
    """A result, and the files that describe it. Those of a folder say nothing of a trace that was put there."""
    if not RESULT.search(path.name):
        return [path]
    folder = path.absolute().parent
    for home in (folder, folder.parent) if folder.name == _RESULTS_FOLDER else (folder,):
        infos = [file for file in sorted(home.glob("profiler_info*.json")) if INFO.fullmatch(file.name)]
        described = [*infos, home / METADATA] if (home / METADATA).is_file() else infos
        if described:
            return [path, *described] if len(infos) <= 1 else [path]
    return [path]


def sift(files: list[Path]) -> list[Path]:
    """Leave out all of a recording's files but its results. Where it has none, one file stays, to be reported.

    Its raw data holds the same timeline once more, and databases that are named like traces.
    """
    infos = dict.fromkeys(file for file in files if INFO.fullmatch(file.name))
    results = {file for file in files if RESULT.search(file.name)}
    parsed = {_home_of(file) for file in results}
    # A process that was killed leaves raw data and no info.
    signs = {file.parent.parent: file for file in files if file.parent.name == _HOST_DATA and is_unparsed(file, b"")}
    signs |= {file.parent: file for file in infos}
    homes = parsed | signs.keys()
    if not homes:
        return files
    wanted = results | {file for home, file in signs.items() if home not in parsed}
    return [file for file in files if file in wanted or not (file in infos or _is_by_product(file, homes))]


def _home_of(result: Path) -> Path:
    return result.parent.parent if result.parent.name == _RESULTS_FOLDER else result.parent


def _is_by_product(file: Path, homes: set[Path]) -> bool:
    if file.parent in homes:  # The folder of results may have been given by itself, or under another name.
        return _BY_PRODUCT.fullmatch(plain_name(file.name)) is not None
    return any(
        folder.parent in homes and (folder.name == _RESULTS_FOLDER or _RAW_FOLDER.fullmatch(folder.name))
        for folder in file.parents
    )
