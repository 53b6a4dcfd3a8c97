"""Which files belong to a recording, and so must never be replaced by a command's output."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.model.summary import Run
from flagprof.store.names import is_rank_folder
from flagprof.traces.readers.kineto.reader import is_export

_NODE_LOG = re.compile(r"node\d+-.*\.log")


def spare_inputs(output: Path, runs: Iterable[Run], others: Iterable[Path | None] = ()) -> None:
    """Refuse an output that is a file of these runs, one of `others`, or in any rank's folder."""
    if not output.exists():
        return
    real = output.resolve()
    is_node_log = real.parent.name == "logs" and _NODE_LOG.fullmatch(real.name)
    if is_node_log or any(map(_is_rank_folder, real.parents)):
        raise FlagprofError(f"{output} is a file of a run directory, so it cannot be replaced. Choose another name.")
    inputs = [path for path in others if path]
    for run in runs:
        inputs += _inputs(run, output)
    if any(real.is_relative_to(path.resolve()) for path in inputs):
        raise FlagprofError(f"{output} is being read, so it cannot be replaced. Choose another name.")


def _inputs(run: Run, output: Path) -> list[Path]:
    """The files that the run was read from, and the folders that its external profilers wrote."""
    paths = []
    if os.path.isfile(run.path):
        paths.append(Path(run.path))
    for rank in run.ranks:
        if rank.manifest is None:
            paths.append(Path(rank.source.path))
        elif rank.manifest.tool:
            paths.append(Path(rank.source.path, rank.manifest.tool.output))
    if not is_export(output):  # An earlier export may lie among the traces without being read.
        paths += run.files
    return paths


def _is_rank_folder(folder: Path) -> bool:
    try:
        return is_rank_folder(folder, os.listdir(folder))
    except OSError:
        return False
