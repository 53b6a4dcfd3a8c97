"""What a path holds: rank folders of ours, or trace files of anyone's."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.store.folder import MANIFEST, RECORDS
from flagprof.traces import readers

_RANK_FOLDER = re.compile(r"rank\d+-attempt\d+-")


@dataclass
class Found:
    rank_folders: list[Path] = field(default_factory=list)
    recordings: list[readers.Recording] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)


def discover(path: Path) -> Found:
    try:
        is_folder = path.is_dir()
        if not is_folder and not path.is_file():
            problem = "is not a regular file" if path.exists() else "does not exist"
            raise FlagprofError(f"{path} {problem}. Give a run directory, a folder of traces or a trace file.")
    except OSError as error:
        raise FlagprofError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from None
    if not is_folder:
        ours = path.name in (MANIFEST, RECORDS) and is_rank_folder(path.parent, os.listdir(path.parent))
        return Found(rank_folders=[path.parent]) if ours else Found(recordings=[readers.recording_of(path)])
    found = Found()
    files = _walk(path, found)
    if not found.rank_folders:
        found.recordings = readers.recordings(files)
    return found


def _walk(top: Path, found: Found) -> list[Path]:
    def failed(error: OSError) -> None:
        found.unreadable.append(f"{error.filename} cannot be read: {error.strerror}.")

    files = []
    seen = set()
    for folder, folders, names in os.walk(top, onerror=failed, followlinks=True):
        identity = os.stat(folder)[1:3]
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if identity in seen:
            folders.clear()
        elif is_rank_folder(Path(folder), names):
            found.rank_folders.append(Path(folder))
            folders.clear()
        else:
            files += [Path(folder, name) for name in sorted(names) if not name.startswith(".")]
        seen.add(identity)
    return files


def is_rank_folder(folder: Path, names: list[str]) -> bool:
    if MANIFEST not in names:
        return False
    if _RANK_FOLDER.match(folder.name):
        return True
    try:
        with open(folder / MANIFEST, "rb") as file:
            return b'"flagprof_format"' in file.read(4096)
    except OSError:
        return False
