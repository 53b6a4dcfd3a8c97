"""The time outside steps, in sentences."""

from __future__ import annotations

from collections.abc import Mapping

from flagprof.analysis import between
from flagprof.model.parts import CHECKPOINT, DATA, EVALUATION, LOGGING, OTHER, PROFILER
from flagprof.model.summary import Rank
from flagprof.output.text import milliseconds

NAMES = {
    CHECKPOINT: "checkpoints",
    EVALUATION: "evaluation",
    LOGGING: "logging",
    PROFILER: "captures",
    DATA: "loading data",
    OTHER: "unnamed",
}
_LEAST_SHARE = 0.0005
"""A smaller one would read as 0.0%."""
_NOTABLE_SHARE = 0.05
_PLAIN_LOOP = "optimizer"


def gap_lines(rank: Rank) -> list[str]:
    """Nothing for a capture whose steps follow each other closely, but for flagprof's own work."""
    found = between.of_steps(rank.steps)
    if found is None:
        return []
    trainers_share = sum(share for name, share in found.outside_shares.items() if name != PROFILER)
    has_gaps = trainers_share >= _NOTABLE_SHARE and rank.step_source != _PLAIN_LOOP
    if not has_gaps and not rank.watched_steps:
        return []
    longest = f"The longest gap is {milliseconds(found.longest_ns)} ms, before step {found.longest_before_step}."
    return [f"{shares_sentence(found.step_share, found.outside_shares)} {longest}"]


def shares_sentence(step_share: float, outside_shares: Mapping[str, float]) -> str:
    text = f"{step_share:.1%} of the time went into steps"
    parts = [f"{NAMES.get(name, name)} {share:.1%}" for name, share in outside_shares.items() if share >= _LEAST_SHARE]
    return f"{text}. The rest: {', '.join(parts)}." if parts else f"{text}."
