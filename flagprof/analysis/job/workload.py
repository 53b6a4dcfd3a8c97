"""Tell a rank that has more work than its peer from one that does the same work more slowly."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from flagprof.analysis.job.standings import Evidence
from flagprof.model.categories import COMMUNICATION, categorise
from flagprof.model.collectives import Message
from flagprof.model.groups import Kind, kind_of
from flagprof.model.step import Step
from flagprof.model.summary import Rank

_ATTENTION = "attention"
_MOST_OF_THE_EXCESS = 0.8
_LARGEST_ATTENTION_SHARE = 0.6
"""Where attention is nearly all of the work, it is nearly all of a slow GPU's excess too."""
_LEAST_COMMON_SHARE = 0.01
_ACTIVATION_GROUPS = (Kind.TENSOR, Kind.PIPELINE, Kind.CONTEXT)

_Key = tuple[int, str, str]


def sign_of_more_work(rank: Rank, peer: Rank, numbers: Collection[int]) -> Evidence | None:
    """`rank` computes longer than `peer` in these steps. None where nothing shows that it has more to do."""
    own = [step for step in rank.counted_steps if step.step in numbers]
    other = [step for step in peer.counted_steps if step.step in numbers]
    slower_by = _growth(_compute_ns(own), _compute_ns(other))
    if slower_by <= 0:
        return None
    # More work explains the time if it is at least half as much more. A little more is usual, and explains nothing.
    least_growth = slower_by / 2
    if _growth(_expert_bytes(own), _expert_bytes(other)) >= least_growth:
        return Evidence.TOKENS
    if _growth(_activation_bytes(own), _activation_bytes(other)) >= least_growth:
        return Evidence.ACTIVATIONS
    if _growth(_launches(own), _launches(other)) >= least_growth:
        return Evidence.KERNELS
    if _differs_only_where_shapes_do(rank, peer, numbers, least_growth):
        return Evidence.SHAPES
    if _differs_only_in_attention(own, other):
        return Evidence.ATTENTION
    return None


def _growth(own: float, other: float) -> float:
    return own / other - 1 if other else 0


def _compute_ns(steps: list[Step]) -> int:
    return sum(step.compute_ns for step in steps)


def _launches(steps: list[Step]) -> int:
    """Without those of communication, whose number depends on the stage."""
    return sum(sum(step.usage.calls) - len(step.exchanges or []) for step in steps)


def _messages(steps: list[Step]) -> list[Message]:
    return [message for step in steps if step.exchanges for message in step.exchanges.all_messages()]


def _expert_bytes(steps: list[Step]) -> int:
    """What a rank receives for its experts it also sends back, so both directions count."""
    messages = _messages(steps)
    return sum((message.bytes or 0) + message.received_bytes for message in messages if message.received_bytes)


def _activation_bytes(steps: list[Step]) -> int:
    """The mean size of a message, since their number depends on the stage."""
    messages = _messages(steps)
    sizes = [message.bytes for message in messages if message.bytes and kind_of(message) in _ACTIVATION_GROUPS]
    return sum(sizes) // len(sizes) if sizes else 0


def _differs_only_in_attention(own: list[Step], other: list[Step]) -> bool:
    """Packed sequences have equal shapes, and only attention's time depends on the lengths within them."""
    own_ns, other_ns = (sum(step.parts.get(_ATTENTION, 0) for step in steps) for steps in (own, other))
    is_most_of_the_excess = own_ns - other_ns >= _MOST_OF_THE_EXCESS * (_compute_ns(own) - _compute_ns(other))
    return is_most_of_the_excess and other_ns < _LARGEST_ATTENTION_SHARE * _compute_ns(other)


def _differs_only_where_shapes_do(rank: Rank, peer: Rank, numbers: Collection[int], least_growth: float) -> bool:
    own_calls, own_ns = _by_shapes(rank, numbers)
    other_calls, other_ns = _by_shapes(peer, numbers)
    if not own_calls or not other_calls or own_calls == other_calls:
        return False
    common = [key for key, calls in own_calls.items() if other_calls[key] == calls]
    common_ns = sum(other_ns[key] for key in common)
    if common_ns < _LEAST_COMMON_SHARE * other_ns.total():
        return True
    return _growth(sum(own_ns[key] for key in common), common_ns) < least_growth


def _by_shapes(rank: Rank, numbers: Collection[int]) -> tuple[Counter[_Key], Counter[_Key]]:
    """Calls and time by step, operator and shapes."""
    calls: Counter[_Key] = Counter()
    time_ns: Counter[_Key] = Counter()
    for launched in rank.launched:
        shapes = rank.names[launched.shapes]
        if not shapes or categorise(rank.names[launched.kernel]) == COMMUNICATION:
            continue
        for step, (count, spent_ns) in launched.steps.items():
            if step in numbers:
                key = step, rank.names[launched.operator], shapes
                calls[key] += count
                time_ns[key] += spent_ns
    return calls, time_ns
