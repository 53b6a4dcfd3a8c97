"""What to fix first, in the words of `flagprof explain`."""

from __future__ import annotations

from dataclasses import dataclass

from flagprof.output import explain
from flagprof.output.report import commands
from flagprof.output.report.sheet import Transcript
from flagprof.output.report.side import Side
from flagprof.output.text import shorten

_LONGEST_EVIDENCE = 600


@dataclass
class Item:
    gain: str
    width: float
    """The gain, as a percentage of the step."""
    kind: str
    evidence: str
    fix: str
    doubt: str | None
    has_place: bool
    """Whether the timeline shows it."""


@dataclass
class Findings:
    items: list[Item]
    lines: list[str]
    """What follows them, or says why there are none."""
    basis: Transcript

    @classmethod
    def of(cls, side: Side) -> Findings | None:
        result = side.inside.explanation
        if result is None:
            return None
        places = side.inside.scenes.places if side.inside.scenes else [None for _ in result.findings]
        items = [
            Item(
                gain=explain.gain_text(finding),
                width=round(100 * finding.gain_ns / (result.wall_ns + (result.between_ns or 0)), 1),
                kind=finding.kind.replace("_", " "),
                evidence=shorten(explain.evidence_text(finding), _LONGEST_EVIDENCE),
                fix=finding.fix,
                doubt=explain.profilers_share(finding),
                has_place=place is not None,
            )
            for finding, place in zip(result.findings, places, strict=True)
        ]
        lines = [explain.headline(result)]
        if result.why_no_gains:
            lines.append(f"No gains are given. {result.why_no_gains}")
        elif not items:
            lines.append(explain.NO_FINDING)
        if result.minor_findings:
            lines.append(explain.smaller_sentence(result.minor_findings))
        return cls(items, lines, commands.basis_of_findings(side))
