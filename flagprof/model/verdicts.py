"""How far a count can be trusted, and why."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

from flagprof.enums import StrEnum


class Level(IntEnum):
    """How much a caveat weighs."""

    BLIND = 1
    """The file cannot show whether anything is missing."""
    SUSPECT = 2
    """There is a sign of loss, but no proof."""
    LOSSY = 3
    """Records are missing."""


@dataclass(frozen=True)
class Caveat:
    """One reason not to trust a count."""

    level: Level
    reason: str


class Completeness(StrEnum):
    COMPLETE = "complete"
    LOSSY = "lossy"
    UNKNOWN = "unknown"

    @classmethod
    def of(cls, caveats: Iterable[Caveat]) -> Completeness:
        levels = {caveat.level for caveat in caveats}
        if not levels:
            return cls.COMPLETE
        if Level.LOSSY in levels:
            return cls.LOSSY
        return cls.UNKNOWN


class CheckResult(StrEnum):
    """The result of one completeness check. The members are in order, from the best to the worst."""

    PASSED = "passed"
    UNDECIDED = "unknown"
    FAILED = "failed"

    @classmethod
    def for_level(cls, level: Level) -> CheckResult:
        """The result of a check that gave a caveat of this level."""
        return cls.UNDECIDED if level is Level.BLIND else cls.FAILED

    @classmethod
    def worst(cls, *results: CheckResult) -> CheckResult:
        return max(results, key=list(cls).index)
