"""`flagprof explain` for a terminal, and for the report."""

from __future__ import annotations

from collections import Counter

from flagprof.analysis.explain.critical_path import Part
from flagprof.analysis.explain.explain import LEAST_SHARE
from flagprof.analysis.explain.explanation import Explanation, Finding
from flagprof.analysis.explain.mfu import FlopsSource, Utilisation
from flagprof.config.selection import abridged
from flagprof.output.text import Sheet, Style, first

NO_FINDING = f"Nothing that was checked would gain {LEAST_SHARE:.0%} of the step."
_LEAST_SHOWN_NS = 10_000
_MOST_SMALLER_OF_A_KIND = 8
_SOURCES = {
    FlopsSource.MEGATRON: "Megatron's own count",
    FlopsSource.SHAPES: "the recorded shapes",
    FlopsSource.FLAG: "--flops",
}
_INFERRED = {
    "inferred_stream_wait": "waits between streams",
    "inferred_blocking_call": "blocking calls",
    "inferred_full_queue": "waits for room in the launch queue",
    "inferred_silent_wait": "waits for the GPU in no recorded call",
    "inferred_host_collective": "waits for a collective on the host",
}


def show_explanation(page: Sheet, result: Explanation, top: int) -> None:
    page.line(headline(result), Style.BOLD)
    if result.why_no_gains:
        page.line(f"No gains are given. {result.why_no_gains}", Style.DOUBTFUL)
    else:
        if doubt := unexplained_sentence(result):
            page.line(doubt, Style.DOUBTFUL)
        _show_findings(page, result, top)
        _show_what_if(page, result)
    page.line()
    show_basis(page, result, top)


def show_basis(page: Sheet, result: Explanation, top: int) -> None:
    """What the findings rest on."""
    if result.why_no_gains:
        page.line(f"Measured, ms a step: {_listed(result.parts, top)}")
    else:
        page.line(f"Critical path, ms: {_listed(result.critical_path, top)}")
    if result.idle:
        page.line(f"The GPU is idle, ms: {_listed(result.idle, top)}")
    for note in _notes(result):
        page.line(note, Style.DIM)


def headline(result: Explanation) -> str:
    text = f"{_milliseconds(result.wall_ns)} ms {'a step' if result.steps else 'in all'}"
    if result.between_ns and result.between_ns >= 0.01 * result.wall_ns:
        text += f" and {_milliseconds(result.between_ns)} ms between steps"
    if result.mfu is not None:
        text += f", MFU {result.mfu:.0%}" if result.mfu >= 0.1 else f", MFU {result.mfu:.1%}"
    if result.replayed_ns is None or result.why_no_gains:
        return f"{text}."
    return f"{text}. The replay is within {max(abs(result.replayed_ns / result.wall_ns - 1), 0.001):.1%} of that."


def unexplained_sentence(result: Explanation) -> str | None:
    share = (result.unexplained_ns or 0) / result.wall_ns
    if share < LEAST_SHARE:
        return None
    return (
        f"{share:.0%} of it is delays with no recorded cause, as when processes share a GPU. "
        "The gains assume that those stay as they are."
    )


def _show_findings(page: Sheet, result: Explanation, top: int) -> None:
    if not result.findings:
        page.line(NO_FINDING)
    shown = first(result.findings, top)
    gains = [f"{position}. {gain_text(each)}" for position, each in enumerate(shown, 1)]
    width = max(map(len, gains), default=0)
    for gain, finding in zip(gains, shown, strict=True):
        page.line(f"{gain:{width}}  {evidence_text(finding)}")
        page.line(f"{'':{width}}  {finding.fix}")
        if share := profilers_share(finding):
            page.line(f"{'':{width}}  {share}", Style.DOUBTFUL)
    if smaller := result.findings[len(shown) :] + result.minor_findings:
        page.line(smaller_sentence(smaller))


def profilers_share(finding: Finding) -> str | None:
    if not finding.profiler_ns or finding.profiler_ns < 0.05 * finding.gain_ns:
        return None
    return f"About {_milliseconds(finding.profiler_ns)} ms of this gain is the profiler's own cost."


def smaller_sentence(findings: list[Finding]) -> str:
    """Of a kind that has many, such as a large job's slow links, the smallest are only counted."""
    counts: Counter[str] = Counter()
    texts = []
    for each in findings:
        counts[each.kind] += 1
        if counts[each.kind] <= _MOST_SMALLER_OF_A_KIND:
            texts.append(f"{each.kind} {gain_text(each)}")
    for kind, count in counts.items():
        if count > _MOST_SMALLER_OF_A_KIND:
            texts.append(f"{count - _MOST_SMALLER_OF_A_KIND:,} more of {kind}")
    return f"Smaller: {', '.join(texts)}."


def gain_text(finding: Finding) -> str:
    return f"{'up to ' if finding.is_bound else ''}-{_milliseconds(finding.gain_ns)} ms"


def evidence_text(finding: Finding) -> str:
    names_them = finding.kind in ("straggler", "slow_stage", "uneven_work", "slow_link")
    if finding.ranks and not names_them:
        return f"{finding.evidence} On rank(s) {abridged(finding.ranks)}."
    return finding.evidence


def _show_what_if(page: Sheet, result: Explanation) -> None:
    if result.what_if:
        page.line()
    period_ns = result.wall_ns + (result.between_ns or 0)
    for each in result.what_if:
        gain_ns = each.gain_ns or 0
        change = f"{'+' if gain_ns < 0 else '-'}{_milliseconds(abs(gain_ns))} ms"
        outcome = f"{change}, to {_milliseconds(period_ns - gain_ns)} ms"
        if each.gain_ns == 0:
            outcome = "no gain"
        page.line(f"What if {' and '.join(each.changes)}: {outcome}.")


def _notes(result: Explanation) -> list[str]:
    notes = [_scope(result), *_sample_notes(result), _utilisation(result.utilisation)]
    if result.profiler_ns:
        notes.append(f"The traced steps took {_milliseconds(result.profiler_ns)} ms longer than the untraced ones.")
    if inferred := [f"{_INFERRED[key]} ({count:,})" for key, count in result.dependencies.items() if key in _INFERRED]:
        notes.append(f"Inferred, since no record says what they wait for: {', '.join(inferred)}.")
    by_reason: dict[str, list[str]] = {}
    for each in [] if result.why_no_gains else result.not_checked:
        by_reason.setdefault(each.reason, []).append(each.kind)
    return notes + [f"Not checked: {', '.join(kinds)}: {reason}." for reason, kinds in by_reason.items()]


def _scope(result: Explanation) -> str:
    steps = f"step(s) {abridged(result.steps)}" if result.steps else "the whole trace"
    text = f"From {steps} of rank(s) {abridged(result.ranks)}."
    return f"{text} Each gain is for that fix alone, so they do not add up." if len(result.findings) > 1 else text


def _sample_notes(result: Explanation) -> list[str]:
    if result.sample is None:
        return []
    replayed = [each.rank for each in result.sample]
    notes = [
        f"Of these {len(result.ranks):,} ranks, {len(replayed):,} are replayed: {abridged(replayed)}. "
        "Each stands for the ranks that do the same work and are nearest to it in their times, as --json lists. "
        "Those may limit a gain."
    ]
    if standouts := [each.rank for each in result.sample if each.stands_out]:
        notes.append(f"Rank(s) {abridged(standouts)} are among them because they stand out, or were asked about.")
    return notes


def _utilisation(utilisation: Utilisation) -> str:
    if utilisation.mfu is None or utilisation.source is None:
        return f"No MFU. {utilisation.note}"
    peak = f"{utilisation.peak_tflops:g} TFLOP/s, {utilisation.peak_source}"
    return f"MFU is by {_SOURCES[utilisation.source]}, against {peak}. {utilisation.note or ''}".rstrip()


def _listed(parts: list[Part], top: int) -> str:
    shown = first([each for each in parts if each.time_ns >= _LEAST_SHOWN_NS] or parts, top)
    rest_ns = sum(each.time_ns for each in parts[len(shown) :])
    if rest_ns >= _LEAST_SHOWN_NS:
        shown = [*shown, Part("the rest", rest_ns)]
    return ", ".join(f"{each.part} {_milliseconds(each.time_ns)}" for each in shown)


def _milliseconds(time_ns: float) -> str:
    """A gain is not known to more digits than these."""
    return f"{time_ns / 1e6:,.{1 if time_ns >= 1e6 else 2}f}"
