"""Did a rank deliver every step that it was asked for?"""

from __future__ import annotations

from flagprof.config.selection import Window, abridged
from flagprof.model.manifest import Manifest
from flagprof.model.records import Record, SkippedRecord, TriggerRecord
from flagprof.model.summary import Rank
from flagprof.model.verdicts import Caveat, CheckResult, Level

DELIVERED = "every requested step was delivered"


def check_delivery(rank: Rank, manifest: Manifest, records: list[Record], may_be_running: bool) -> None:
    """Add the check's result to the rank, and a caveat for each window that is short of steps."""
    rank.note_check(DELIVERED, CheckResult.PASSED)
    captured = rank.captured_steps
    for step in captured:
        if step.kernels is None and step.caveats:
            rank.note_check(DELIVERED, CheckResult.for_level(max(caveat.level for caveat in step.caveats)))

    triggered = [Window(each.start, each.end) for each in records if isinstance(each, TriggerRecord) and each.accepted]
    skipped = {each.step for each in records if isinstance(each, SkippedRecord)}
    for window in (manifest.plan.window, *triggered):
        delivered = {step.step for step in captured if step.step in window}
        settled = set(delivered)
        if delivered:  # A number that the trainer passed over is not owed, but a window of only those gave nothing.
            settled |= {step for step in skipped if step in window}
        if len(settled) >= window.due(manifest.first_step or 0, manifest.last_step or 0):
            continue
        level = Level.LOSSY if delivered and not may_be_running else Level.BLIND
        rank.caveats.append(Caveat(level, f"requested: {window}; delivered: {abridged(delivered) or 'none'}"))
        rank.note_check(DELIVERED, CheckResult.UNDECIDED if may_be_running else CheckResult.FAILED)
