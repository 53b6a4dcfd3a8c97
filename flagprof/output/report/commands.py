"""The parts of the page that are a command's own output."""

from __future__ import annotations

from flagprof.analysis.flat import flat_profile
from flagprof.errors import FlagprofError
from flagprof.model.choices import Grouping
from flagprof.output.between import gap_lines
from flagprof.output.breakdown import show_gaps, show_subdivisions
from flagprof.output.collectives import show_collectives
from flagprof.output.explain import show_basis
from flagprof.output.kernels import show_kernels
from flagprof.output.ranks import show_ranks
from flagprof.output.report.sheet import Transcript
from flagprof.output.report.side import Side
from flagprof.output.text import Style, capitalised
from flagprof.output.watched import parts_lines, stall_lines

_MOST_RANKS = 1024
_MOST_ROWS = 200
_MOST_PARTS = 8
_MOST_STALLED_RANKS = 3


def ranks(side: Side) -> Transcript:
    sheet = Transcript()
    if side.comparison:
        show_ranks(sheet, side.comparison, _MOST_RANKS)
    return sheet


def collectives(side: Side) -> Transcript:
    sheet = Transcript()
    result = side.given.collectives
    if result and result.collectives:
        show_collectives(sheet, result, _MOST_ROWS)
        for warning in result.warnings[:_MOST_PARTS]:
            sheet.line(warning, Style.DOUBTFUL)
    return sheet


def modules(side: Side) -> Transcript:
    sheet = Transcript()
    try:
        profile = flat_profile(side.compared.ranks, Grouping.MODULE, side.rules)
    except FlagprofError:  # None were recorded.
        return sheet
    profile.copies = None
    show_kernels(sheet, side.compared, profile, _MOST_ROWS)
    return sheet


def subdivisions(side: Side) -> Transcript:
    """Idle time by cause, stages, phases, and one rank's longest gaps."""
    sheet = Transcript()
    if side.breakdown:
        show_subdivisions(sheet, side.breakdown)
        rank = side.lead_rank
        if any(step.gaps for step in [*rank.captured_steps, *filter(None, [rank.whole])]):
            sheet.line(f"The longest gaps of {rank.label}:")
            show_gaps(sheet, rank)
    return sheet


def basis_of_findings(side: Side) -> Transcript:
    sheet = Transcript()
    if side.inside.explanation:
        show_basis(sheet, side.inside.explanation, _MOST_PARTS)
    return sheet


def watched_steps(side: Side) -> Transcript:
    """What `flagprof steps` says of one rank's time inside and between its steps, and of the first stalls."""
    sheet = Transcript()
    lead = side.lead_rank
    if lines := [*gap_lines(lead), *parts_lines(lead)]:
        sheet.line(f"{capitalised(lead.label)}: {' '.join(lines)}")
    stalled = [rank for rank in side.run.ranks if rank.stalls]
    for rank in stalled[:_MOST_STALLED_RANKS]:
        sheet.line(f"{capitalised(rank.label)}: {' '.join(stall_lines(rank.stalls))}", Style.DOUBTFUL)
    if len(stalled) > _MOST_STALLED_RANKS:
        sheet.line(f"{len(stalled) - _MOST_STALLED_RANKS:,} more rank(s) have stalled.", Style.DOUBTFUL)
    return sheet
