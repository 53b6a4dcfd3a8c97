"""`flagprof ranks` for a terminal, and for the report."""

from __future__ import annotations

from dataclasses import replace
from statistics import median_low
from typing import Any

from flagprof.analysis.job.standings import Comparison, Stage, Standing
from flagprof.config.selection import abridged, compact, expand
from flagprof.output.causes import sentences, shortened
from flagprof.output.collectives import layout_sentence, show_findings
from flagprof.output.text import NO_FIGURE, Sheet, Style, counted, first, milliseconds

_HEADER = ["late ms", "late in", "wall ms", "compute ms", "input ms", "waiting ms", "transfer ms", "blame", "peers"]
_FIGURES = (
    "late_ns",
    "late_steps",
    "steps",
    "wall_ns",
    "compute_ns",
    "input_ns",
    "wait_ns",
    "transfer_ns",
    "blame_share",
)
_STAGE_HEADER = ["stage", "compute ms", "bubble ms", "bubble", "ideal", "ranks"]


def show_ranks(page: Sheet, result: Comparison, top: int) -> None:
    show_findings(page, sentences(result), _style_of_answer(result), top)
    if result.layout:
        page.line(layout_sentence(result.layout) + _schedule(result))
    if result.stages:
        _show_stages(page, result)
    if not result.ranks and not result.watched:
        return
    _show_standings(page, result.ranks or result.watched, result.noun, top)
    if result.ranks and result.watched and result.watched != result.ranks:
        page.line("In the steps that were only watched:")
        _show_standings(page, result.watched, result.noun, top)
    explanation = f"A late {result.noun} waits less than its peers."
    if any(standing.blame_share is not None for standing in result.ranks):
        explanation += " Blame is the share of all waiting that leads back to it."
    page.line(explanation, Style.DIM)
    if any(standing.is_bound for standing in result.ranks):
        page.line("Figures with > or < are bounds: a wait for a rank that is not here looks like transfer.", Style.DIM)


def _style_of_answer(result: Comparison) -> Style:
    if result.names_a_cause:
        return Style.BAD
    is_partial = result.uncompared_ranks or result.left_out_ranks or result.has_mismatches
    if not result.conclusive or result.remarks or is_partial:
        return Style.DOUBTFUL
    return Style.GOOD


def _schedule(result: Comparison) -> str:
    if result.pipeline is None:
        return ""
    microbatches = result.pipeline.microbatches
    noun = "microbatch" if microbatches == 1 else "microbatches"
    return f" A step has {microbatches} {noun}, and a stage {counted(result.pipeline.chunks, 'chunk')}."


def _show_stages(page: Sheet, result: Comparison) -> None:
    ideal = _percent(result.pipeline.ideal_bubble_share if result.pipeline else None)
    page.table(_STAGE_HEADER, (_stage_cells(stage, ideal) for stage in result.stages))
    if any(stage.bubble_is_bound for stage in result.stages):
        page.line("  A bubble with < includes transfers, since the stage at their other end is not known.", Style.DIM)
    for stage in result.stages:
        if stage.late_ns and not result.names_a_cause:
            page.line(
                f"  Stage {stage.stage} waits {milliseconds(stage.late_ns)} ms a step less than the others, though it "
                "computes little more. The rest of its time is on the host, or in its own collectives.",
                Style.DIM,
            )
    page.line()


def _stage_cells(stage: Stage, ideal: str) -> list[str]:
    at_most = "<" if stage.bubble_is_bound else ""
    return [
        str(stage.stage),
        milliseconds(stage.compute_ns),
        at_most + milliseconds(stage.bubble_ns),
        at_most + _percent(stage.bubble_share),
        ideal,
        abridged(stage.ranks),
    ]


def _show_standings(page: Sheet, standings: list[Standing], noun: str, top: int) -> None:
    stragglers_first = sorted(standings, key=lambda standing: (standing.cause is None, -standing.late_ns))
    shown = first(stragglers_first, top)
    others = stragglers_first[len(shown) :]
    if not others:
        page.table([noun, *_HEADER], map(_cells, shown))
        return
    page.table([noun, *_HEADER], [*map(_cells, shown), ["others", *_cells(_folded(others))[1:]]])
    page.line(
        f"  The latest {len(shown)} of {len(standings)} ranks. The last row has the others' medians. "
        "--top 0 shows all.",
        Style.DIM,
    )


def _folded(standings: list[Standing]) -> Standing:
    def middle(figure: str) -> Any:
        values = [getattr(standing, figure) for standing in standings]
        return None if None in values else median_low(values)

    return replace(
        standings[0],
        group=compact(rank for group in {standing.group for standing in standings} for rank in expand(group)),
        is_bound=any(standing.is_bound for standing in standings),
        **{figure: middle(figure) for figure in _FIGURES},
    )


def _cells(standing: Standing) -> list[str]:
    at_least, at_most = (">", "<") if standing.is_bound else ("", "")
    return [
        str(standing.rank),
        milliseconds(standing.late_ns),
        f"{standing.late_steps}/{standing.steps}",
        milliseconds(standing.wall_ns),
        milliseconds(standing.compute_ns),
        milliseconds(standing.input_ns),
        at_least + milliseconds(standing.wait_ns),
        at_most + milliseconds(standing.transfer_ns),
        _percent(standing.blame_share, decimals=0),
        shortened(standing.group),
    ]


def _percent(share: float | None, decimals: int = 1) -> str:
    return NO_FIGURE if share is None else f"{share:.{decimals}%}"
