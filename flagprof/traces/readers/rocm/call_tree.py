"""The text tables of rocprof-sys and Omnitrace, such as `wall_clock-0.txt`: a call tree with no timestamps."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from flagprof.model.events import Clock, Info, Total, Trace
from flagprof.traces.io import numbers
from flagprof.traces.io.stream import Stream
from flagprof.traces.io.text import first_lines, lines_of, unreadable
from flagprof.traces.problems import OtherOutputError, no_data
from flagprof.traces.readers.rocm import ROCPROF_SYS

_HEADER = re.compile(r"\s*\|\s*LABEL\s*\|")
_RULE = re.compile(r"\s*\|[-|]+\|\s*")
_LABEL = re.compile(r"(?:\|(?:(?P<rank>\d{1,7})\|)?(?P<thread>\d{1,7}))?>>> ?(?P<indent> *\|_)?(?P<name>.*)")
_FIGURE = re.compile(r"\d{1,20}(?:\.\d{0,20})?(?:e[-+]\d{1,2})?")
_UNITS_NS = {"nsec": 1, "usec": 10**3, "msec": 10**6, "csec": 10**7, "dsec": 10**8, "sec": 10**9, "min": 60 * 10**9}
_NEEDED = ("COUNT", "METRIC", "UNITS", "SUM")
_HEADER_LINES = 20
_MAX_NS = 2**62

_Thread = tuple[int, int]
"""A rank, and a thread's number in it."""


@dataclass
class _Node:
    thread: _Thread
    depth: int
    name: str
    calls: int
    inclusive_ns: int


def recognises(path: Path, head: bytes) -> bool:
    return b"|" in head[:4096] and any(map(_HEADER.match, first_lines(head)[:_HEADER_LINES]))


def read(path: Path) -> Trace:
    info = Info(ROCPROF_SYS, clock=Clock.BOOT)
    stream = Stream(path)
    nodes = []
    metrics = set()
    for line, cells in _rows(stream, info):
        metrics.add(cells.get("METRIC", ""))
        nodes.append(_node(cells, line, stream))
    if not nodes:
        raise no_data(path, info, "its table has no rows", "Record it again")
    if len(metrics) > 1:
        raise unreadable(stream, "it has the rows of several metrics")
    (metric,) = metrics
    info.format = f"{ROCPROF_SYS} {metric[:40]}"
    info.totals, by_thread_ns = _flatten(nodes)
    if "wall" in metric:
        info.elapsed_ns = max(by_thread_ns.values())
    if metric.startswith("sampling"):
        info.warnings.append("Its times are estimated by sampling, and its calls are numbers of samples.")
    if len(nodes) > 1 and not any(node.depth for node in nodes):
        info.elapsed_ns = None
        info.warnings.append("It does not show who called whom, so a function's time may include that of others.")
    return Trace(info, [])


def _rows(stream: Stream, info: Info) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line number, and its cells by their headings."""
    columns: list[str] = []
    is_closed = False
    lines = itertools.pairwise(itertools.chain(lines_of(stream), [None]))
    for number, (line, next_line) in enumerate(lines, start=1):
        assert line is not None
        if _HEADER.match(line):
            if columns:
                raise unreadable(stream, f"a second table begins in line {number}")
            columns = [cell.strip() for cell in line.strip().strip("|").split("|")]
        elif columns and _RULE.fullmatch(line):
            is_closed = "|" not in line.strip().strip("|")
        elif columns and ">>>" in line:
            is_closed = False
            if next_line is None:  # The file ends inside it.
                break
            # A label has bars in it, so the cells are counted from the right.
            cells = line.strip().removeprefix("|").removesuffix("|").rsplit("|", len(columns) - 1)
            if len(cells) < len(columns) or ">>>" not in cells[0]:
                raise unreadable(stream, f"line {number} has too few cells")
            yield number, dict(zip(columns, (cell.strip() for cell in cells), strict=True))
    if stream.damage or not is_closed:
        info.losses.append(stream.damage or "the table is cut off")


def _node(cells: dict[str, str], line: int, stream: Stream) -> _Node:
    if "METRIC" in cells and ("clock" not in cells["METRIC"] or cells.get("UNITS", "sec") not in _UNITS_NS):
        raise OtherOutputError(
            f"{stream.path} is rocprof-sys's table of {cells['METRIC'][:40]}, which is no time. "
            "Give its wall_clock, sampling_wall_clock or sampling_cpu_clock table."
        )
    if absent := [column for column in _NEEDED if column not in cells]:
        raise unreadable(stream, f"its table has no column {absent[0]}")
    label = _LABEL.fullmatch(cells["LABEL"])
    if not label or not _FIGURE.fullmatch(cells["SUM"]):
        raise unreadable(stream, f"line {line} has no function with its time")
    try:
        calls = numbers.integer(cells["COUNT"], ",")
        depth = numbers.integer(cells["DEPTH"], ",") if "DEPTH" in cells else len(label["indent"] or "") // 2
    except numbers.NumberError as error:
        raise unreadable(stream, f"line {line} has a count which {error}") from None
    inclusive_ns = round(Decimal(cells["SUM"]) * _UNITS_NS[cells["UNITS"]])
    if not (0 <= calls < _MAX_NS and inclusive_ns < _MAX_NS):
        raise unreadable(stream, f"line {line} has an impossible count or time")
    thread = int(label["rank"] or 0), int(label["thread"] or 0)
    return _Node(thread, depth, label["name"].strip(), calls, inclusive_ns)


def _flatten(nodes: list[_Node]) -> tuple[list[Total], Counter[_Thread]]:
    """A total for each function on each thread, and each thread's time. Another thread's rows are not its callees."""
    self_ns = [node.inclusive_ns for node in nodes]
    by_thread_ns: Counter[_Thread] = Counter()
    inclusive_ns: Counter[tuple[_Thread, str]] = Counter()
    open_calls: Counter[tuple[_Thread, str]] = Counter()
    stacks: defaultdict[_Thread, list[int]] = defaultdict(list)
    for index, node in enumerate(nodes):
        stack = stacks[node.thread]
        while stack and nodes[stack[-1]].depth >= node.depth:
            open_calls[node.thread, nodes[stack.pop()].name] -= 1
        if stack:
            self_ns[stack[-1]] -= node.inclusive_ns
        else:
            by_thread_ns[node.thread] += node.inclusive_ns
        if not open_calls[node.thread, node.name]:  # A recursive call's time is in that of the outermost.
            inclusive_ns[node.thread, node.name] += node.inclusive_ns
        open_calls[node.thread, node.name] += 1
        stack.append(index)

    has_ranks = len({rank for rank, _ in stacks}) > 1
    totals = {key: Total(_name(*key, has_ranks), 0, 0, time_ns) for key, time_ns in inclusive_ns.items()}
    for node, time_ns in zip(nodes, self_ns, strict=True):
        totals[node.thread, node.name].calls += node.calls
        totals[node.thread, node.name].time_ns += max(time_ns, 0)
    return list(totals.values()), by_thread_ns


def _name(thread: _Thread, function: str, has_ranks: bool) -> str:
    rank, number = thread
    if has_ranks:
        return f"{function} [rank {rank}, thread {number}]"
    return f"{function} [thread {number}]" if number else function
