"""`flagprof diff`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from flagprof.cli.exit_codes import ExitCode
from flagprof.cli.reading import (
    Categories,
    Json,
    NoCache,
    RunIds,
    Scheduler,
    StepPattern,
    Top,
    question_options,
)
from flagprof.cli.writing import print_json

BaseRepeats = Annotated[list[Path] | None, typer.Option("--base", metavar="PATH", help="A repeat of the base.")]
NewRepeats = Annotated[list[Path] | None, typer.Option("--new", metavar="PATH", help="A repeat of NEW.")]
CountThreshold = Annotated[float, typer.Option(min=0, metavar="N", help="The fewest kernels that count.")]
KernelThreshold = Annotated[
    float, typer.Option(min=0, metavar="PERCENT", help="The smallest change in kernel time or compute that counts.")
]
WallThreshold = Annotated[
    float, typer.Option(min=0, metavar="PERCENT", help="The smallest change in wall time that counts.")
]
_Numbers = Annotated[str | None, typer.Option(metavar="N", help="Only these on that side, as in 12 or 0-3,8.")]


def diff(
    context: typer.Context,
    base: Annotated[Path, typer.Argument(help="The run directory, folder, trace or baseline to compare against.")],
    new: Annotated[
        Path | None, typer.Argument(help="The one that may have changed. Leave it out to compare within BASE.")
    ] = None,
    base_repeats: BaseRepeats = None,
    new_repeats: NewRepeats = None,
    base_step: _Numbers = None,
    new_step: _Numbers = None,
    base_rank: _Numbers = None,
    new_rank: _Numbers = None,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 on a regression, 3 where it cannot tell.")] = False,
    count_threshold: CountThreshold = 1,
    kernel_threshold: KernelThreshold = 1,
    wall_threshold: WallThreshold = 5,
    top: Top = 8,
    run: RunIds = None,
    step_pattern: StepPattern = None,
    categories: Categories = None,
    scheduler: Scheduler = None,
    no_cache: NoCache = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
    as_json: Json = False,
) -> None:
    """What changed, by how much, and whether that is beyond the noise."""
    from flagprof.analysis.diff.verdicts import Verdict
    from flagprof.api.diff import ask_diff
    from flagprof.output.diff import show_diff
    from flagprof.output.markdown import diff as as_markdown
    from flagprof.output.text import Page

    answer = ask_diff(**question_options(context))
    if as_json:
        print_json(answer)
    elif markdown:
        print(as_markdown(answer.diff, top))
    else:
        show_diff(Page(), answer.diff, top)
    if check and answer.diff.verdict is Verdict.REGRESSION:
        raise typer.Exit(ExitCode.CHECK_FAILED)
    if check and answer.diff.verdict is Verdict.INCONCLUSIVE:
        raise typer.Exit(ExitCode.CHECK_CANNOT_TELL)
