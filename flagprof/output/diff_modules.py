"""The words and the table of a diff by module."""

from __future__ import annotations

from flagprof.analysis.diff.compare import Diff
from flagprof.analysis.diff.modules import ModuleChange
from flagprof.model.charges import NO_MODULE
from flagprof.model.summary import Unit
from flagprof.output.text import Table, milliseconds, number

_MOST_IN_SENTENCE = 3
_KIND_OF_TIME = {Unit.KERNELS: "Compute", Unit.OPERATORS: "Operators' time"}


def changed(result: Diff) -> list[ModuleChange]:
    return [change for change in result.modules or () if change.verdict.is_change]


def sentence(result: Diff) -> str | None:
    """It names the modules that moved the way of the verdict. None where there is no such verdict or module."""
    named = [change for change in changed(result) if change.verdict is result.verdict]
    if not named:
        return None
    texts = [f"{_name(change)} {milliseconds(change.delta_ns, '+')} ms" for change in named[:_MOST_IN_SENTENCE]]
    if len(named) > len(texts):
        texts.append(f"and {len(named) - len(texts)} more")
    return f"{_KIND_OF_TIME[result.unit]} by module: {', '.join(texts)}"


def _name(change: ModuleChange) -> str:
    return "outside the modules" if change.name == NO_MODULE else change.name


def table(changes: list[ModuleChange]) -> Table:
    rows = [
        [
            f"{number(change.base_calls)} -> {number(change.new_calls)}",
            f"{milliseconds(change.base_ns)} -> {milliseconds(change.new_ns)}",
            milliseconds(change.delta_ns, "+"),
            milliseconds(change.noise_ns),
            milliseconds(change.forward_delta_ns, "+"),
            milliseconds(change.backward_delta_ns, "+"),
            change.name,
        ]
        for change in changes
    ]
    return Table(["calls", "ms", "change ms", "noise", "in forward", "in backward", "module"], rows)
