"""`flagprof ranks` for a terminal."""

from __future__ import annotations

from flagprof.analysis.job.ranks import Comparison, Standing
from flagprof.config.selection import compact
from flagprof.output.text import Page, milliseconds

_CAUSES = {"compute": "its kernels take longer", "input": "it waits for its input", "host": "it is held up on the host"}


def sentences(result: Comparison) -> list[str]:
    if not result.stragglers:
        return [_no_straggler(result), *result.remarks]
    return [
        f"Rank {each.rank}{f' on {each.host}' if each.host else ''} is late by {milliseconds(each.late_ns)} ms a step, "
        f"in {each.late_steps} of {each.steps} steps: {_CAUSES[each.cause or 'host']}."
        for each in result.stragglers
    ]


def _no_straggler(result: Comparison) -> str:
    if not result.conclusive:
        return "Cannot tell whether there is a straggler."
    missed = [f"{result.unseen_ranks} other(s) were not recorded"] * bool(result.unseen_ranks)
    missed += [f"rank(s) {compact(result.uncompared_ranks)} could not be compared"] * bool(result.uncompared_ranks)
    if missed:
        return f"No straggler among the compared ranks: {'; '.join(missed)}. A wait for those looks like transfer."
    return "No steady straggler." if result.remarks else "No straggler."


def show_ranks(page: Page, result: Comparison, top: int) -> None:
    clear = result.conclusive and not (result.remarks or result.uncompared_ranks)
    for line in sentences(result)[: top or None]:
        page.line(line, "lossy" if result.stragglers else "complete" if clear else "unknown")
    if not result.ranks and not result.watched:
        return
    _show_standings(page, result.ranks or result.watched, top)
    if result.ranks and result.watched and result.watched != result.ranks:
        page.line("In the steps that were only watched:")
        _show_standings(page, result.watched, top)
    page.line("The rank that the others wait for is the one that waits least.", "dim")


def _show_standings(page: Page, standings: list[Standing], top: int) -> None:
    shown = sorted(standings, key=lambda each: (not each.cause, -each.late_ns))[: top or None]
    page.table(
        ["rank", "late ms", "late in", "wall ms", "compute ms", "input ms", "waiting ms", "transfer ms", "peers"],
        (
            [
                str(each.rank),
                milliseconds(each.late_ns),
                f"{each.late_steps}/{each.steps}",
                *map(milliseconds, (each.wall_ns, each.compute_ns, each.input_ns, each.wait_ns, each.transfer_ns)),
                each.group,
            ]
            for each in shown
        ),
    )
    if len(shown) < len(standings):
        page.line(f"  The latest {len(shown)} of {len(standings)} ranks. --top 0 shows all.", "dim")
