"""The question `explain`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from flagprof.analysis.explain import explain as analysis
from flagprof.analysis.explain.explanation import Explanation
from flagprof.analysis.explain.what_if import parse
from flagprof.analysis.narrowing import narrow
from flagprof.api import arguments
from flagprof.api.arguments import AnyPath, Numbers
from flagprof.api.public import public_function
from flagprof.api.reading import Reader, require_data, warn
from flagprof.load.shelf import temporary_shelf
from flagprof.output import json


@dataclass
class ExplainAnswer:
    explanation: Explanation

    def document(self) -> dict[str, Any]:
        return json.explain(self.explanation)


def ask_explain(
    path: AnyPath,
    *,
    what_if: str | Iterable[str] | None = None,
    rank: Numbers = None,
    step: Numbers = None,
    flops: float | None = None,
    device: str | None = None,
    peak_tflops: float | None = None,
    run: str | None = None,
    step_pattern: str | None = None,
    categories: AnyPath | None = None,
    scheduler: str | None = None,
    no_cache: bool = False,
) -> ExplainAnswer:
    """What to fix first, and what that would gain."""
    ranks = arguments.selection("rank", rank)
    steps = arguments.selection("step", step)
    reader = Reader.of(
        step_pattern=step_pattern, no_cache=no_cache, categories=categories, scheduler=scheduler, operators=True
    )
    question = analysis.Question(
        rules=reader.rules,
        changes=[parse(text) for text in arguments.texts("what_if", what_if)],
        flops=arguments.optional_number("flops", flops),
        device=arguments.optional_text("device", device),
        peak_tflops=arguments.optional_number("peak_tflops", peak_tflops),
        workers=reader.pool,
    )
    with temporary_shelf(ranks, reader.pool) as shelf:
        reader = reader.for_ranks(ranks).with_shelf(shelf)
        whole = reader.run(arguments.path("path", path), arguments.optional_text("run", run))
        require_data(whole)
        explanation = analysis.explain(narrow(whole, ranks, steps), question)
    warn(explanation.warnings)
    return ExplainAnswer(explanation)


explain = public_function("explain", ask_explain)
