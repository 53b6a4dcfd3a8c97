"""What a path holds, with the archives that hold its traces opened."""

from __future__ import annotations

from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.load.discover import Found, discover
from flagprof.traces import readers
from flagprof.traces.io import archives
from flagprof.traces.io.members import MARK
from flagprof.traces.readers import Recording, packed


def discover_unpacked(path: Path) -> Found:
    """As `discover`. An archive stands for the folder that it would unpack to."""
    found = discover(path)
    if not path.is_dir():
        return _inside(path) if found.recordings and _is_archive(path) else found
    of_archives = [recording for recording in found.recordings if _is_archive(recording.path)]
    # Beside traces, an archive with any other name may hold anything, such as those very traces or a data set.
    if len(of_archives) < len(found.recordings):
        of_archives = [recording for recording in of_archives if packed.is_named_as_a_recording(recording.path)]
    for recording in of_archives:
        found.recordings.remove(recording)
        try:
            _add(found, recording.path)
        except FlagprofError as error:
            found.unreadable.append(str(error))
    if found.rank_folders:
        found.recordings = []
    return found


def _is_archive(path: Path) -> bool:
    try:
        return archives.kind_of(path) is not None
    except (OSError, FlagprofError):  # Reading it gives the message.
        return False


def _inside(archive: Path) -> Found:
    unpacked = archives.unpack(archive)
    found = discover_unpacked(unpacked.top)
    found.archives.append(archive)
    found.unreadable += unpacked.problems
    found.unreadable += [
        f"{link} is a link, which is not followed in an archive. Pack the file itself, as `tar -h` does."
        for link in unpacked.links
        if packed.is_named_as_a_recording(link)
    ]
    return found


def _add(found: Found, archive: Path) -> None:
    """Add what one of a folder's archives holds, without what lies unpacked beside it."""
    inside = _inside(archive)
    own = [recording for recording in inside.recordings if not _lies_unpacked(recording, archive)]
    if len(own) < len(inside.recordings):
        found.ignored.append(f"{archive} holds traces that also lie unpacked beside it. They are read once.")
    elif not (own or inside.rank_folders or inside.unreadable):
        is_missed = readers.rank_in_name(archive) is not None and not _has_rank_of(archive, found)
        notes = found.unreadable if is_missed else found.ignored
        notes.append(f"{archive} holds no trace that flagprof reads.")
    found.recordings += own
    found.rank_folders += inside.rank_folders
    found.folders += inside.folders
    found.archives += inside.archives
    found.unreadable += inside.unreadable
    found.ignored += inside.ignored


def _has_rank_of(archive: Path, found: Found) -> bool:
    return readers.rank_in_name(archive) in {readers.rank_in_name(recording.path) for recording in found.recordings}


def _lies_unpacked(recording: Recording, archive: Path) -> bool:
    """Whether a file of its name and size is where the usual tools would unpack it."""
    member = recording.path
    inner = str(member).removeprefix(f"{archive}{MARK}/")
    places = (archive.parent, archive.with_name(packed.unpacked_name(archive) or archive.name))
    copies = [place / name for place in places for name in (inner, member.name)]
    return any(_size(copy) == _size(member) for copy in copies)


def _size(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except OSError:
        return None
