"""Match autograd's backward functions with the forward operators that made them.

Both carry one sequence number. Each thread counts these for itself, and a backward function names its forward's thread
by a number that no other event has. So which thread that is has to be worked out.
"""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

import numpy as np

from flagprof.model.events import BACKWARD, NONE, Backwards, Events, Integers, Mask, Trace, distinct
from flagprof.model.links import enclosing
from flagprof.traces.readers.kineto.schema import Event

RECORDS = "numbered operators"
"""The name of their table in a batch."""
_NUMBER = "link"
_FORWARD_THREAD = "graph"
"""The columns of that table that hold the two numbers. A forward operator's thread is 0."""

_EVALUATION = re.compile("^autograd::engine::evaluate_function")
_DECORATION = re.compile(r"^.*(?:::|: )|Backward\d*$|_")
_MAX_NUMBER = 2**62


def numbered(operators: list[Event[Any]], rows: Events) -> Events:
    """The rows of those operators that have a sequence number."""
    chosen = [index for index, event in enumerate(operators) if event.args.sequence_number is not None]
    table: Events = rows.take(chosen)
    table[_NUMBER] = [_number(operators[index].args.sequence_number) for index in chosen]
    table[_FORWARD_THREAD] = [_number(operators[index].args.forward_thread) for index in chosen]
    return table


def backwards(table: Events, trace: Trace) -> Backwards:
    """From all of the trace's numbered operators."""
    table = table.compress(table[_NUMBER] != NONE)
    forward = table.compress(table[_FORWARD_THREAD] == 0)
    backward = table.compress(table[_FORWARD_THREAD] > 0)
    if len(backward) and not trace.named(backward, _EVALUATION).any():
        _widen_to_evaluations(backward, trace)
    stems = _stems(table, trace.strings)
    result = np.full(len(backward), NONE, BACKWARD)
    for column in ("start_ns", "duration_ns", "process", "lane"):
        result[column] = backward[column]
    for process in distinct(backward["process"]).tolist():
        own_forward = forward.compress(forward["process"] == process)
        is_own = backward["process"] == process
        for thread in distinct(backward[_FORWARD_THREAD][is_own]).tolist():
            rows = np.flatnonzero(is_own & (backward[_FORWARD_THREAD] == thread))
            if found := _on_the_fitting_thread(backward.take(rows), own_forward, stems):
                is_matched, makers = found
                result["forward_lane"][rows[is_matched]] = makers["lane"]
                result["forward_ns"][rows[is_matched]] = makers["start_ns"]
    return result


def _widen_to_evaluations(functions: Events, trace: Trace) -> None:
    """The engine also reduces and adds up a function's gradients, in an operator that some releases do not number."""
    evaluations = trace.operators[trace.named(trace.operators, _EVALUATION)]
    around = enclosing(functions, evaluations)
    has_one = around != NONE
    for column in ("start_ns", "duration_ns"):
        functions[column][has_one] = evaluations[column][around[has_one]]


def _number(value: object) -> int:
    return value if isinstance(value, int) and 0 <= value < _MAX_NUMBER else NONE


def _stems(table: Events, strings: list[str]) -> Integers:
    """For each string, a number that `aten::_to_copy` and `ToCopyBackward0` share."""
    stems = np.full(len(strings), NONE, np.int64)
    numbers: dict[str, int] = {}
    for name in distinct(table["name"]).tolist():
        stems[name] = numbers.setdefault(_DECORATION.sub("", strings[name]).lower(), len(numbers))
    return stems


def _on_the_fitting_thread(backward: Events, forward: Events, stems: Integers) -> tuple[Mask, Events] | None:
    """The matches on the one thread whose operators are named most like these functions. None if no thread fits."""
    matches = {}
    named_alike: Counter[int] = Counter()
    for lane in distinct(forward["lane"]).tolist():
        is_matched, makers = matches[lane] = _makers(backward, forward.compress(forward["lane"] == lane))
        count = int((stems[makers["name"]] == stems[backward["name"][is_matched]]).sum())
        if 2 * count > len(makers):
            named_alike[lane] = count
    most = max(named_alike.values(), default=0)
    best = [lane for lane, count in named_alike.items() if count == most]
    return matches[best[0]] if len(best) == 1 else None


def _makers(backward: Events, forward: Events) -> tuple[Mask, Events]:
    """Which functions have an operator among these of one thread, and those operators.

    An operator that makes no function leaves its number to the next. So the maker is the last that has the number.
    """
    order = np.lexsort((forward["start_ns"], forward[_NUMBER]))
    position = np.searchsorted(forward[_NUMBER][order], backward[_NUMBER], side="right") - 1
    makers = forward.take(order[position])
    is_matched = (makers[_NUMBER] == backward[_NUMBER]) & (makers["start_ns"] <= backward["start_ns"])
    return is_matched, makers.compress(is_matched)
