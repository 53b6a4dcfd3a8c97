"""Where a difference lies: in which parts of the step, phases, operators and kernels."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from flagprof.analysis.diff.pairing import Pairing, Side
from flagprof.model.summary import Rank, Step

Rows = Callable[[Rank, Step], Iterable[tuple[str, int, int]]]
"""A step's names, each with its calls and its time."""

_GENERATED = re.compile(r"(^triton_\w*?)(?:_\d+)*(?:_(?:\d+(?:de?|c)?)+)?$")
_DECORATION = re.compile(r"(?: \[clone [^\]]*\]|\.kd)$|(?<=_GLOBAL__N_)_\w{8}_\d+|\b0x[0-9a-f]+\b")
_SPELLING = re.compile(
    r"T\d+|void|int|unsigned|long|bool|true|false|const|lambda|instance|operator|anonymous|namespace|unnamed"
)


@dataclass
class Part:
    part: str
    base_ns: float
    new_ns: float
    delta_ns: int


@dataclass
class Change:
    """One kernel, operator or phase, in calls and time per step."""

    name: str
    status: str
    """`added`, `gone`, or `changed` in calls or time."""
    base_calls: float
    new_calls: float
    base_ns: float
    new_ns: float


def breakdown(pairing: Pairing, wall_delta: float) -> list[Part]:
    """Largest first. The deltas are whole nanoseconds, and add up to the rounded `wall_delta` exactly."""
    found = compare(pairing, lambda _, step: ((name, 0, ns) for name, ns in step.parts.items()), keep_equal=True)
    parts = [Part(each.name, each.base_ns, each.new_ns, round(each.new_ns - each.base_ns)) for each in found]
    if parts:
        parts[0].delta_ns += round(wall_delta) - sum(part.delta_ns for part in parts)
    return parts


def of_usage(pairing: Pairing, same_profiler: bool) -> list[Change]:
    """Kernels, or operators where there is no GPU."""
    keys: dict[str, str] = {}
    first_names: dict[object, str] = {}

    def rows(rank: Rank, step: Step) -> Iterable[tuple[str, int, int]]:
        for index, calls, time_ns in zip(step.usage.name, step.usage.calls, step.usage.time_ns, strict=True):
            if (name := rank.names[index]) not in keys:
                plain = _GENERATED.sub(r"\1", _DECORATION.sub("", name))
                keys[name] = first_names.setdefault(plain if same_profiler else _identifiers(plain), plain)
            yield keys[name], calls, time_ns

    return compare(pairing, rows)


def of_phases(pairing: Pairing) -> list[Change]:
    """By kernel time, or by time on the host where there is no GPU."""

    def rows(rank: Rank, step: Step) -> Iterable[tuple[str, int, int]]:
        for name, phase in step.phases.items():
            yield name, phase.kernels, phase.kernel_ns if rank.unit == "kernels" else phase.host_ns

    return [change for change in compare(pairing, rows) if change.status == "changed"]


def of_operators(pairing: Pairing) -> list[Change]:
    """Kernels by the operator that launched them, which is the same on every vendor's GPU."""

    def rows(rank: Rank, step: Step) -> Iterable[tuple[str, int, int]]:
        for launched in rank.launched:
            if not pairing.by_step:
                yield from ((rank.names[launched.operator], *counted) for counted in launched.steps.values())
            elif step.step in launched.steps and step is first_of_number[id(rank), step.step]:
                yield rank.names[launched.operator], *launched.steps[step.step]

    # Ranges that share a number share one entry, which must count once.
    samples = [sample for run in pairing.base + pairing.new for sample in run]
    first_of_number = {(id(rank), step.step): step for sample in samples for rank, step in reversed(sample.steps)}
    everywhere = all(rank.launched for run in pairing.base + pairing.new for each in run for rank, _ in each.steps)
    return compare(pairing, rows) if everywhere else []


def compare(pairing: Pairing, rows: Rows, keep_equal: bool = False) -> list[Change]:
    base, new = _per_step(pairing.base, rows), _per_step(pairing.new, rows)
    changes = []
    for name in {**base, **new}:
        status = "added" if name not in base else "gone" if name not in new else "changed"
        (base_calls, base_ns), (new_calls, new_ns) = (
            [round(x, 6) for x in each.get(name, (0, 0))] for each in (base, new)
        )
        if keep_equal or (base_calls, base_ns) != (new_calls, new_ns):
            changes.append(Change(name, status, base_calls, new_calls, base_ns, new_ns))
    return sorted(changes, key=lambda change: (-abs(change.new_ns - change.base_ns), change.name))


def _per_step(side: Side, rows: Rows) -> dict[str, list[float]]:
    """Mean calls and time a step for each name, weighting runs alike and ranks alike."""
    means: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for run in side:
        for sample in run:
            calls: Counter[str] = Counter()
            times: Counter[str] = Counter()
            for rank, step in sample.steps:
                for name, count, time_ns in rows(rank, step):
                    calls[name] += count
                    times[name] += time_ns
            weight = len(side) * len(run) * len(sample.steps)
            for name in calls:
                means[name][0] += calls[name] / weight
                means[name][1] += times[name] / weight
    return means


def _identifiers(name: str) -> frozenset[str]:
    """Profilers spell a C++ name differently, but mention the same things."""
    return frozenset(word for word in re.findall(r"\b[A-Za-z_]\w*", name) if not _SPELLING.fullmatch(word))
