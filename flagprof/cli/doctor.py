from __future__ import annotations

import contextlib
import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from flagprof.cli.reading import Json
from flagprof.errors import FlagprofError, say


def doctor(
    settings: Annotated[
        list[str] | None, typer.Argument(help="Settings for the profiler, as flags, such as --hipprof-bin-path=PATH.")
    ] = None,
    profiler: Annotated[
        str | None, typer.Option(metavar="NAME", help="The profiler to probe. [default: torch]")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also train briefly, with no profiler and under each one installed.")
    ] = False,
    nodes: Annotated[
        int, typer.Option(min=1, max=100_000, help="Kernels in the graph. Small graphs pass on broken runtimes.")
    ] = 64,
    replays: Annotated[int, typer.Option(min=1, max=10_000, help="Replays of the graph, and eager rounds.")] = 8,
    timeout: Annotated[float, typer.Option(min=1, max=1e6, help="Seconds that each phase may take.")] = 120,
    keep: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep the traces and logs under here.")] = None,
    as_json: Json = False,
) -> None:
    """Does this machine's profiler record what was launched?

    Exit codes: 0 healthy, 10 loses graph kernels, 11 loses eager kernels too, 12 traces nothing, 13 hangs, 14 no GPU.
    """
    import tempfile

    from flagprof.config.flags import take_flags
    from flagprof.doctor.examine import EXIT_CODES, diagnose
    from flagprof.doctor.phases import Probe
    from flagprof.output import json
    from flagprof.output.doctor import show_diagnosis
    from flagprof.output.text import Page
    from flagprof.store.publishing import check_writable

    given, unknown = take_flags(settings or [])
    if unknown:
        raise FlagprofError(f"`flagprof doctor` has no option {unknown[0]}. See `flagprof doctor --help`.")
    with contextlib.ExitStack() as stack:
        if keep:
            check_writable(keep, "--keep")
            keep.mkdir(parents=True, exist_ok=True)
            folder = tempfile.mkdtemp(prefix="doctor-", dir=keep.absolute())
        else:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="flagprof-", ignore_cleanup_errors=True))
        probe = Probe(nodes, replays, timeout, Path(folder), given)
        diagnosis = diagnose(probe, profiler, everything, lambda phase: say(f"Probing {phase}"))
    if as_json:
        print(json.dumps(dataclasses.asdict(diagnosis)))
    else:
        show_diagnosis(Page(), diagnosis)
    raise typer.Exit(EXIT_CODES[diagnosis.verdict])
