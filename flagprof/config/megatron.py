"""Megatron's own flags that depend on those which flagprof takes from the trainer."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

from flagprof.config.plan import Plan
from flagprof.config.selection import Window

_NEEDING_PROFILE = {
    "--nvtx-ranges": "Each step and phase is marked all the same.",
    "--record-shapes": "For shapes, set pytorch_profiler_collect_shapes with profiler: torch.",
    "--pytorch-profiler-collect-chakra": "For an execution trace, launch without flagprof.",
}
_HISTORY = "--record-memory-history"
_REQUIRED_BY_MEGATRON = "--micro-batch-size"
"""A trainer that is given this flag is taken to know Megatron's others."""


def hand_back(arguments: Sequence[str], settings: Mapping[str, object], plan: Plan | None) -> list[str]:
    """The trainer's arguments. With profiling off, the memory history is Megatron's to record again."""
    if plan is None and settings.get("record_memory_history") and _REQUIRED_BY_MEGATRON in _flags(arguments):
        return [_HISTORY, *arguments]
    return list(arguments)


def without_effect(arguments: Sequence[str], settings: Mapping[str, object], plan: Plan | None) -> list[str]:
    """A warning for each flag or window that the user may count on in vain. `arguments` are from `hand_back`."""
    flags = _flags(arguments)
    if plan is None:
        if settings.get("record_memory_history") and _HISTORY not in flags:
            return [f"{_HISTORY} has no effect, since profiling is off. Turn `profile` on."]
        return []
    warnings = [
        f"{flag} has no effect: it needs the trainer's own --profile, which flagprof takes over. {instead}"
        for flag, instead in _NEEDING_PROFILE.items()
        if flag in flags
    ]
    if plan.memory_history and "--memory-snapshot-path" in flags:
        warnings.append("--memory-snapshot-path has no effect: flagprof saves the snapshots in each rank's folder.")
    return warnings + _past_the_end(plan.window, _train_iters(arguments))


def _past_the_end(window: Window, train_iters: int | None) -> list[str]:
    """Only a warning, since another trainer may count something else under that name."""
    if not train_iters or not window.planned or window.end <= train_iters:
        return []
    captured = "would not be reached" if window.start >= train_iters else "would be cut short"
    return [
        f"--train-iters is {train_iters}, so the last step is {train_iters - 1}, and the window ({window}) {captured}. "
        f"Move the window, or train for {window.end} steps or more."
    ]


def _train_iters(arguments: Sequence[str]) -> int | None:
    """As with argparse, the last one counts."""
    found = None
    for word, following in pairwise([*arguments, ""]):
        flag, _, value = word.partition("=")
        if flag.replace("_", "-") == "--train-iters":
            found = value or following
    return int(found) if found and re.fullmatch("[0-9]{1,18}", found) else None


def _flags(arguments: Sequence[str]) -> set[str]:
    return {word.partition("=")[0].replace("_", "-") for word in arguments if word.startswith("--")}
