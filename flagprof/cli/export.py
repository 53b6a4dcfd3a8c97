from __future__ import annotations

import contextlib
import io
from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flagprof.cli.reading import (
    Json,
    NoCache,
    OnlyRanks,
    OnlySteps,
    Reader,
    RunId,
    StepPattern,
    TracePath,
    require_data,
)
from flagprof.cli.writing import Force, write_new
from flagprof.errors import FlagprofError, printable, say

if TYPE_CHECKING:
    from flagprof.analysis.excerpt import Excerpt
    from flagprof.model.summary import Run

_FORMATS = (".json", ".json.gz", ".parquet", ".csv")


class Table(str, Enum):
    steps = "steps"
    kernels = "kernels"
    events = "events"


def export(
    path: TracePath,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE", help="A timeline (.json, .json.gz) or a table (.parquet, .csv) to write."
        ),
    ],
    rank: OnlyRanks = None,
    step: OnlySteps = None,
    table: Annotated[
        Table | None,
        typer.Option(help="A row for each step (the default), each kernel name in a step, or each event."),
    ] = None,
    force: Force = False,
    run: RunId = None,
    step_pattern: StepPattern = None,
    no_cache: NoCache = False,
    as_json: Json = False,
) -> None:
    """Chosen ranks and steps as one timeline for Perfetto, or as a table for pandas and DuckDB."""
    reader = Reader(step_pattern, no_cache, None, None)
    from flagprof.analysis.excerpt import Excerpt
    from flagprof.analysis.narrowing import narrow
    from flagprof.load.inputs import spare_inputs
    from flagprof.load.shelf import temporary_shelf
    from flagprof.output import json

    ending = next((each for each in _FORMATS if output.name.lower().endswith(each)), None)
    if ending is None:
        raise FlagprofError(f"{output} names no format that export writes. End it in one of: {', '.join(_FORMATS)}.")
    is_timeline = ending.startswith(".json")
    if table and is_timeline:
        raise FlagprofError(f"{output} is a timeline, so it has no --table. End the name in .parquet or .csv.")
    name = None if is_timeline else (table or Table.steps).value
    facts: dict[str, Any] = {"format": "timeline" if is_timeline else ending[1:], "table": name, "rows": None}

    def write(partial: Path) -> None:
        whole = reader.run(path, run)
        spare_inputs(output, [whole])
        chosen = narrow(whole, rank, step)
        if name != "steps" or not any(each.steps for each in chosen.ranks):
            require_data(chosen)
        facts.update(run_id=chosen.run_id, completeness=chosen.completeness, alignment=None)
        excerpt = Excerpt(chosen, step is not None) if name in (None, "events") else None
        if excerpt and is_timeline:
            _write_timeline(partial, ending, excerpt, facts)
        else:
            _write_table(partial, chosen, excerpt, facts)

    with (
        temporary_shelf(rank) as shelf,
        contextlib.redirect_stdout(io.StringIO()) if as_json else contextlib.nullcontext(),
    ):
        if name in (None, "events"):
            reader.options = replace(reader.options, shelf=shelf)
        write_new(output, force, False, write)
    if facts["completeness"] != "complete":
        say(f"WARNING: The completeness of what was exported is {facts['completeness']}. `flagprof steps` says why.")
    if as_json:
        print(json.dumps({"path": str(output), "bytes": output.stat().st_size} | facts))
        return
    print("Open it in ui.perfetto.dev." if is_timeline else f"Table {name}: {facts['rows']:,} row(s).")
    if facts["alignment"]:
        print(printable(facts["alignment"]["summary"]))


def _write_timeline(path: Path, ending: str, excerpt: Excerpt, facts: dict[str, Any]) -> None:
    from isal import igzip

    from flagprof.output.perfetto import timeline

    facts["alignment"] = excerpt.aligner.report()
    with open(path, "wb") as raw, igzip.IGzipFile("", "wb", fileobj=raw) if ending.endswith(".gz") else raw as file:
        for piece in timeline(excerpt, facts["alignment"]):
            file.write(piece.encode())


def _write_table(path: Path, run: Run, excerpt: Excerpt | None, facts: dict[str, Any]) -> None:
    from flagprof.output import tables

    name = facts["table"]
    if excerpt:
        facts["alignment"] = excerpt.aligner.report()
        parts = (
            part
            for each in excerpt.extents
            for one in excerpt.timelines(each.rank)
            for part in tables.events(each, one)
        )
    elif name == "steps" and not any(rank.steps for rank in run.ranks):
        raise FlagprofError(f"{run.path} has no steps. Name their ranges with --step-pattern, or use --table kernels.")
    else:
        parts = ((tables.steps if name == "steps" else tables.kernels)(rank) for rank in run.ranks)
    about = {key: facts[key] for key in ("table", "run_id", "completeness", "alignment")}
    with open(path, "wb") as file:
        as_csv = facts["format"] == "csv"
        facts["rows"] = (
            tables.write_csv(file, name, parts) if as_csv else tables.write_parquet(file, name, parts, about)
        )
