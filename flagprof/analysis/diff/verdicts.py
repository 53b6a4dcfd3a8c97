"""The words of a diff, and the rule that turns a difference into a verdict."""

from __future__ import annotations

from flagprof.enums import StrEnum

_ROUNDING_ERROR = 1e-9
"""A change that falls so little short of the smallest effect still reaches it."""


class Verdict(StrEnum):
    REGRESSION = "regression"
    IMPROVEMENT = "improvement"
    NO_CHANGE = "no_change"
    INCONCLUSIVE = "inconclusive"

    @property
    def is_change(self) -> bool:
        """Whether the figure has been shown to move, in either direction."""
        return self in (Verdict.REGRESSION, Verdict.IMPROVEMENT)


class SideName(StrEnum):
    BASE = "base"
    NEW = "new"


def judge(delta: float, half_width: float | None, smallest: float) -> Verdict:
    """`half_width` is that of `delta`'s interval, and `smallest` is the least change that counts."""
    if half_width is None:
        return Verdict.INCONCLUSIVE
    excludes_zero = abs(delta) > half_width
    if excludes_zero and abs(delta) >= smallest - _ROUNDING_ERROR:
        return Verdict.REGRESSION if delta > 0 else Verdict.IMPROVEMENT
    is_identical = delta == 0 and half_width == 0
    if is_identical or abs(delta) + half_width < smallest:
        return Verdict.NO_CHANGE
    return Verdict.INCONCLUSIVE
