"""The question `roofline`: by counters where the path holds any, and otherwise by operators' shapes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flagprof.analysis.roofline import assemble, counters
from flagprof.analysis.roofline.model import Roofline
from flagprof.analysis.roofline.question import RooflineQuestion
from flagprof.analysis.roofline.roofs import asked_roofs
from flagprof.api import arguments
from flagprof.api.arguments import AnyPath, Numbers
from flagprof.api.public import public_function
from flagprof.api.reading import Reader
from flagprof.api.writing import WrittenFile, new_file
from flagprof.errors import FlagprofError
from flagprof.load.counter_files import counter_files_of_run, find_counter_files
from flagprof.load.workloads import read_benchmarks, read_counter_recording
from flagprof.model.choices import MemoryLevel
from flagprof.model.summary import Run
from flagprof.output.roofline import document


@dataclass
class RooflineAnswer:
    roofline: Roofline
    picture: WrittenFile | None

    def document(self) -> dict[str, Any]:
        return document(self.roofline)


def ask_roofline(
    path: AnyPath,
    *,
    dispatch: Numbers = None,
    kernel: str | None = None,
    step: Numbers = None,
    rank: Numbers = None,
    mem_level: str = "HBM",
    by_kernel: bool = False,
    output: AnyPath | None = None,
    kernel_trace: AnyPath | None = None,
    arch: str | None = None,
    causal: bool = False,
    roofs: AnyPath | None = None,
    device: str | None = None,
    peak_tflops: float | None = None,
    peak_gbps: float | None = None,
    run: str | None = None,
    step_pattern: str | None = None,
    scheduler: str | None = None,
    no_cache: bool = False,
    force: bool = False,
) -> RooflineAnswer:
    """Where each dispatch, kernel or operator sits under the GPU's roofs. With `output`, it is also drawn."""
    source = arguments.path("path", path)
    picture_file = arguments.optional_path("output", output)
    force = arguments.switch("force", force)
    run_id = arguments.optional_text("run", run)
    reader = Reader.of(step_pattern=step_pattern, no_cache=no_cache, scheduler=scheduler, operators=True)
    question = RooflineQuestion(
        dispatches=arguments.selection("dispatch", dispatch),
        kernel=arguments.optional_text("kernel", kernel),
        steps=arguments.selection("step", step),
        ranks=arguments.selection("rank", rank),
        level=arguments.choice("mem_level", mem_level, MemoryLevel, any_case=True),
        by_kernel=arguments.switch("by_kernel", by_kernel),
        causal=arguments.switch("causal", causal),
        kernel_trace=arguments.optional_path("kernel_trace", kernel_trace),
        arch=arguments.optional_text("arch", arch),
        device=arguments.optional_text("device", device),
        roofs_file=arguments.optional_path("roofs", roofs),
        peak_tflops=arguments.optional_number("peak_tflops", peak_tflops),
        peak_gbps=arguments.optional_number("peak_gbps", peak_gbps),
    )

    with _refusing_unreadable(source):
        given_roofs = asked_roofs(question, read_benchmarks(question.roofs_file))
        if files := find_counter_files(source, run_id, reader.find):
            everything = _from_counters(source, files, question)
        else:
            everything = assemble.from_shapes(
                str(source), reader.for_ranks(question.ranks).load(source, run_id), question
            )
    result = assemble.answer(everything, question, given_roofs)
    picture = _draw(result, picture_file, force) if picture_file else None
    return RooflineAnswer(result, picture)


roofline = public_function("roofline", ask_roofline)


def roofline_of_run(reader: Reader, path: Path, run: Run, question: RooflineQuestion) -> Roofline:
    """The roofline of a path that `reader` has loaded as `run`, with its operators."""
    with _refusing_unreadable(path):
        if files := counter_files_of_run(path, run, reader.find):
            everything = _from_counters(path, files, question)
        else:
            everything = assemble.from_shapes(str(path), run, question)
    return assemble.answer(everything, question, asked_roofs(question, None))


def roofline_of_counters(reader: Reader, path: Path, run_id: str | None, question: RooflineQuestion) -> Roofline | None:
    """None where the path holds no counters."""
    with _refusing_unreadable(path):
        files = find_counter_files(path, run_id, reader.find)
        if not files:
            return None
        return assemble.answer(_from_counters(path, files, question), question, asked_roofs(question, None))


def _from_counters(path: Path, files: list[Path], question: RooflineQuestion) -> Roofline:
    question.check_for_counters(str(path))
    recording = read_counter_recording(files, counters.NEEDED, question.kernel_trace)
    return assemble.from_counters(str(path), recording, question)


def _draw(result: Roofline, file: Path, force: bool) -> WrittenFile:
    from flagprof.output.roofline_plot import plot  # Matplotlib is slow to import.

    if not result.drawable and not result.roofs.source:
        raise FlagprofError(f"{result.path} gives no point and no roof to draw. Leave out -o to see what it holds.")
    picture = plot(result, file.suffix.removeprefix(".").lower())
    with new_file(file, force) as partial:
        partial.write_bytes(picture)
    return WrittenFile.at(file)


@contextlib.contextmanager
def _refusing_unreadable(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FlagprofError(f"{error.filename or path} cannot be read: {error.strerror}. Check the path.") from None
