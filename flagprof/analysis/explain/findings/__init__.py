"""One module for each kind of finding. To add a kind, write its `find` and list it here."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from flagprof.analysis.explain.case import Case, Proposal
from flagprof.analysis.explain.findings import (
    between_steps,
    bubble,
    copies,
    exposed_communication,
    garbage,
    host,
    launch_bound,
    loading,
    slow_link,
    slow_stage,
    straggler,
    sync,
    unaligned,
    uneven_work,
    unfused,
)

FINDERS: dict[str, Callable[[Case], Iterator[Proposal]]] = {
    "input": loading.find,
    "sync": sync.find,
    "copy": copies.find,
    "gc": garbage.find,
    "host": host.find,
    "launch_bound": launch_bound.find,
    "unaligned": unaligned.find,
    "unfused": unfused.find,
    "between_steps": between_steps.find,
    "straggler": straggler.find,
    "slow_stage": slow_stage.find,
    "uneven_work": uneven_work.find,
    "bubble": bubble.find,
    "exposed_communication": exposed_communication.find,
    "slow_link": slow_link.find,
}
"""Each proposes changes, or raises NotChecked."""

ON_HOST = ("input", "sync", "gc", "host", "launch_bound", "between_steps")
"""The kinds whose gain a profiler can make larger, by slowing the host."""
