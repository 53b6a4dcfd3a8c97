"""From the summary of a rank back to its events, with one file in memory at a time."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from flagprof.analysis import exported
from flagprof.analysis.clocks import Aligner, Landmarks
from flagprof.analysis.recorded import recorded_marks
from flagprof.analysis.slices import Survey, cut
from flagprof.analysis.summary import Rank, Run
from flagprof.analysis.timeline import Timeline, find_marks
from flagprof.errors import FlagprofError
from flagprof.store.baseline import is_baseline
from flagprof.store.captures import StoredCapture
from flagprof.store.discover import discover
from flagprof.store.folder import RankFolder
from flagprof.traces.exported import ExportInfo
from flagprof.traces.model import Trace


class Timelines:
    """`run` may be narrowed. With `sliced`, only the events of its steps are wanted."""

    def __init__(self, run: Run, path: Path, step_pattern: str | None, sliced: bool) -> None:
        if is_baseline(path):
            raise FlagprofError(f"{path} is a baseline, which holds no events. Export the run that it was made from.")
        self._run, self._pattern, self._sliced = run, step_pattern, sliced
        self._recordings = {str(file): each for each in discover(path).recordings for file in each.choices}
        self._held: tuple[str, Trace] | None = None

    def survey(self) -> tuple[list[Survey], Aligner]:
        """Go through every rank once, for its extent and its clock."""
        surveys, aligner = [], Aligner()
        for rank in self._run.ranks:
            survey, landmarks = Survey(rank), Landmarks()
            for whole, part in self._read(rank):
                survey.add(part)
                landmarks.add(whole, rank.attempt)
            if survey.first_ns is not None:
                survey.shift_ns = aligner.add(rank, landmarks, self._file(rank)).shift_ns
            surveys.append(survey)
        if not aligner.shifts:
            raise FlagprofError(
                f"{self._run.path} has no events for these ranks and steps, only totals or step times. Choose captured "
                "steps, or export --table steps or --table kernels to a .parquet or .csv file."
            )
        return surveys, aligner

    def of(self, rank: Rank) -> Iterator[Timeline]:
        """One for each of its captures."""
        return (part for _, part in self._read(rank))

    def _read(self, rank: Rank) -> Iterator[tuple[Timeline, Timeline]]:
        steps = {step.step for step in rank.steps}
        if not rank.manifest:
            whole = self._of_recording(rank)
            yield whole, cut(whole, steps if self._sliced else None)
            return
        folder, entries = Path(rank.source), rank.manifest["captures"]
        records, _ = RankFolder(folder).read_records()
        counted = {step.step for step in rank.counted_steps}
        # An external profiler may write all windows to one file, which each capture would then repeat.
        sliced = self._sliced or bool(rank.manifest["tool"] and len(entries) > 1)
        for entry in entries:
            capture = StoredCapture.of(folder, rank.manifest, entry, records)
            by_pattern = rank.step_source == "trace"
            if not by_pattern and not any(record["step"] in counted for record in capture.steps):
                continue
            try:
                trace = capture.trace()
            except FlagprofError as error:
                raise FlagprofError(f"{error} Or leave out {rank.label} with --rank.") from None
            marks = find_marks(trace, self._pattern) if by_pattern else recorded_marks(trace, capture.steps)[0]
            whole = Timeline(trace, marks)
            yield whole, cut(whole, steps if sliced else None)

    def _file(self, rank: Rank) -> str:
        return rank.source if rank.manifest or rank.source in self._recordings else rank.source.rpartition(" (")[0]

    def _of_recording(self, rank: Rank) -> Timeline:
        file = self._file(rank)
        if file not in self._recordings:
            raise FlagprofError(f"{rank.source} went away while it was read. Try again.")
        if self._held is None or self._held[0] != file:
            self._held = None
            self._held = file, self._recordings[file].read()[1]
        trace = self._held[1]
        if isinstance(trace.info, ExportInfo):
            for source, _, own, marks in exported.split(trace, trace.info, file, self._pattern):
                if source == rank.source:
                    return Timeline(own, marks)
        marks = find_marks(trace, self._pattern)
        if file == rank.source:
            return Timeline(trace, marks)
        process = int(rank.source.rpartition(" ")[2].rstrip(")"))
        return Timeline(trace.only(process), [mark for mark in marks if mark.process == process])
