"""`flagprof ranks` for a terminal, and for the report."""

from __future__ import annotations

from flagprof.analysis.job.standings import Comparison, Stage, Standing
from flagprof.config.selection import compact
from flagprof.output.causes import sentences
from flagprof.output.collectives import layout_sentence
from flagprof.output.text import NO_FIGURE, Sheet, Style, counted, first, milliseconds

_HEADER = ["late ms", "late in", "wall ms", "compute ms", "input ms", "waiting ms", "transfer ms", "blame", "peers"]
_STAGE_HEADER = ["stage", "compute ms", "bubble ms", "bubble", "ideal", "ranks"]


def show_ranks(page: Sheet, result: Comparison, top: int) -> None:
    for line in first(sentences(result), top):
        page.line(line, _style_of_answer(result))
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
        compact(stage.ranks),
    ]


def _show_standings(page: Sheet, standings: list[Standing], noun: str, top: int) -> None:
    stragglers_first = sorted(standings, key=lambda standing: (standing.cause is None, -standing.late_ns))
    shown = first(stragglers_first, top)
    page.table([noun, *_HEADER], map(_cells, shown))
    if len(shown) < len(standings):
        page.line(f"  The latest {len(shown)} of {len(standings)} ranks. --top 0 shows all.", Style.DIM)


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
        standing.group,
    ]


def _percent(share: float | None, decimals: int = 1) -> str:
    return NO_FIGURE if share is None else f"{share:.{decimals}%}"
