"""What a path holds: rank folders of ours, or trace files of anyone's."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.store.names import MANIFEST, RECORDS, is_rank_folder
from flagprof.traces import readers
from flagprof.traces.io.folders import Folder, walk


@dataclass
class Found:
    rank_folders: list[Path] = field(default_factory=list)
    recordings: list[readers.Recording] = field(default_factory=list)
    """Empty where there are rank folders."""
    folders: list[Folder] = field(default_factory=list)
    """Those outside the rank folders, each before those under it."""
    unreadable: list[str] = field(default_factory=list)
    """One message for each folder that could not be listed, and for each archive that is damaged."""
    ignored: list[str] = field(default_factory=list)
    """One message for each archive that was opened and added nothing."""
    archives: list[Path] = field(default_factory=list)
    """Those that were opened."""


def discover(path: Path) -> Found:
    found = discover_folders(path)
    if found.rank_folders:
        return found
    if path.is_dir():
        found.recordings = readers.recordings([file for folder in found.folders for file in folder.files])
    else:
        found.recordings = [readers.recording_of(path)]
    return found


def discover_folders(path: Path) -> Found:
    """Without the recordings, for which every file has to be opened."""
    try:
        is_folder = path.is_dir()
        if not is_folder and not path.is_file():
            problem = "is not a regular file" if path.exists() else "does not exist"
            raise FlagprofError(f"{path} {problem}. Give a run directory, a folder of traces or a trace file.")
    except OSError as error:
        raise FlagprofError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from None
    if is_folder:
        return _search(path)
    if path.name in (MANIFEST, RECORDS) and is_rank_folder(path.parent, os.listdir(path.parent)):
        return Found(rank_folders=[path.parent])
    return Found()


def _search(top: Path) -> Found:
    found = Found()

    def note_unreadable(error: OSError) -> None:
        found.unreadable.append(f"{error.filename} cannot be read: {error.strerror}.")

    for folder in walk(top, note_unreadable):
        if is_rank_folder(folder.path, folder.names):
            found.rank_folders.append(folder.path)
            folder.skip_subfolders()
        else:
            found.folders.append(folder)
    return found
