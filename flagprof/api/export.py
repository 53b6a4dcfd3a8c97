"""The question `export`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from flagprof.analysis.excerpt import Excerpt, Progress
from flagprof.analysis.explain.marking import Marking, mark
from flagprof.analysis.narrowing import narrow
from flagprof.api import arguments
from flagprof.api.arguments import AnyPath, Numbers
from flagprof.api.public import public_function
from flagprof.api.reading import Reader, require_data, warn
from flagprof.api.writing import WrittenFile, new_file
from flagprof.enums import StrEnum
from flagprof.errors import FlagprofError
from flagprof.load.inputs import spare_inputs
from flagprof.load.shelf import temporary_shelf
from flagprof.model.choices import ExportTable
from flagprof.model.summary import Run
from flagprof.model.verdicts import Completeness
from flagprof.output import perfetto


class Format(StrEnum):
    TIMELINE = "timeline"
    PARQUET = "parquet"
    CSV = "csv"


_FORMAT_BY_ENDING = {
    ".json": Format.TIMELINE,
    ".json.gz": Format.TIMELINE,
    ".parquet": Format.PARQUET,
    ".csv": Format.CSV,
}


@dataclass
class ExportAnswer:
    file: WrittenFile
    run: Run
    """The ranks and steps that were exported."""
    format: Format
    table: ExportTable | None
    """None for a timeline, as `rows` is."""
    rows: int | None
    alignment: dict[str, Any] | None
    """How the ranks' clocks were aligned. None where no events were exported."""
    marking: Marking | None
    """None where no critical path was asked for."""

    def document(self) -> dict[str, Any]:
        marking = self.marking
        return self.file.document() | {
            "format": self.format,
            "table": self.table,
            "rows": self.rows,
            "run_id": self.run.run_id,
            "completeness": self.run.completeness,
            "alignment": self.alignment,
            "critical_path": {"steps": marking.steps, "why_not": marking.why_not} if marking else None,
        }


def ask_export(
    path: AnyPath,
    *,
    output: AnyPath,
    rank: Numbers = None,
    step: Numbers = None,
    table: str | None = None,
    no_critical_path: bool = False,
    force: bool = False,
    run: str | None = None,
    step_pattern: str | None = None,
    scheduler: str | None = None,
    no_cache: bool = False,
) -> ExportAnswer:
    """Write chosen ranks and steps as one timeline for Perfetto, or as a table for pandas and DuckDB."""
    source = arguments.path("path", path)
    file = arguments.path("output", output)
    ranks = arguments.selection("rank", rank)
    steps = arguments.selection("step", step)
    force = arguments.switch("force", force)
    run_id = arguments.optional_text("run", run)
    reader = Reader.of(step_pattern=step_pattern, no_cache=no_cache, scheduler=scheduler)
    file_format = _format_of(file)
    chosen_table = _choose_table(table, file, file_format)
    marks_path = not arguments.switch("no_critical_path", no_critical_path) and chosen_table is None
    needs_events = chosen_table in (None, ExportTable.EVENTS)

    with temporary_shelf(ranks, reader.pool) as shelf, new_file(file, force) as partial:
        if needs_events:  # They are gone through to summarise, to align, to replay and to write.
            reader = reader.with_shelf(shelf)
        whole = reader.for_ranks(ranks).run(source, run_id)
        spare_inputs(file, [whole])
        chosen = narrow(whole, ranks, steps)
        _require_content(chosen, chosen_table)
        excerpt = Excerpt(chosen, only_steps=steps is not None, workers=reader.pool) if needs_events else None
        alignment = excerpt.aligner.report() if excerpt else None
        marking = mark(chosen, reader.pool) if marks_path else None
        rows = None
        with open(partial, "wb") as stream, reader.pool.progress_bar("Writing") as progress:
            if chosen_table:
                rows = _write_table(stream, file_format, chosen_table, chosen, excerpt, progress)
            elif excerpt:
                text = perfetto.timeline(excerpt, marking or Marking(), progress)
                _write_text(stream, text, compressed=file.suffix.lower() == ".gz")
    if chosen.completeness is not Completeness.COMPLETE:
        warn([f"The completeness of what was exported is {chosen.completeness}. `flagprof steps` says why."])
    return ExportAnswer(WrittenFile.at(file), chosen, file_format, chosen_table, rows, alignment, marking)


export = public_function("export", ask_export)


def _format_of(file: Path) -> Format:
    for ending, file_format in _FORMAT_BY_ENDING.items():
        if file.name.lower().endswith(ending):
            return file_format
    endings = ", ".join(_FORMAT_BY_ENDING)
    raise FlagprofError(f"{file} names no format that export writes. End it in one of: {endings}.")


def _choose_table(table: str | None, file: Path, file_format: Format) -> ExportTable | None:
    if file_format is Format.TIMELINE:
        if table is not None:
            raise FlagprofError(f"{file} is a timeline, so it has no --table. End the name in .parquet or .csv.")
        return None
    if table is None:
        return ExportTable.STEPS
    return arguments.choice("table", table, ExportTable)


def _require_content(run: Run, table: ExportTable | None) -> None:
    """The table of steps needs steps, even ones that were only timed. Everything else needs counts."""
    if table is not ExportTable.STEPS:
        require_data(run)
    elif not any(rank.steps for rank in run.ranks):
        require_data(run)
        raise FlagprofError(f"{run.path} has no steps. Name their ranges with --step-pattern, or use --table kernels.")


def _write_text(stream: BinaryIO, text: Iterable[str], compressed: bool) -> None:
    pieces = (piece.encode() for piece in text)
    if not compressed:
        stream.writelines(pieces)
        return
    from isal import igzip

    with igzip.IGzipFile("", "wb", fileobj=stream) as packed:
        packed.writelines(pieces)


def _write_table(
    stream: BinaryIO,
    file_format: Format,
    table: ExportTable,
    run: Run,
    excerpt: Excerpt | None,
    progress: Progress | None,
) -> int:
    """Returns the number of rows. Only the table of events has an excerpt."""
    from flagprof.output import tables  # Arrow is slow to import, and a timeline does not need it.

    parts: Iterable[Any]
    alignment = None
    if excerpt:
        parts = tables.events(excerpt, progress)
        alignment = excerpt.aligner.report()
    elif table is ExportTable.STEPS:
        parts = map(tables.steps, run.ranks)
    else:
        parts = map(tables.kernels, run.ranks)
    if file_format is Format.CSV:
        return tables.write_csv(stream, table, parts)
    about = {"table": table, "run_id": run.run_id, "completeness": run.completeness, "alignment": alignment}
    return tables.write_parquet(stream, table, parts, about)
