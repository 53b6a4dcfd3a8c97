"""The form in which a node's files travel to the launcher: a gzipped tar stream.

gzip marks the archive's end on a connection that stays open, and its checksum shows if other output got in between.
"""

from __future__ import annotations

import gzip
import io
import os
import shutil
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

_NO_COMPRESSION = 0
"""Traces are compressed already, and a second time would slow the transfer."""


class DamagedArchive(Exception):
    """The stream was cut short, or is not what the node wrote."""


def write_archive(output: IO[bytes], folder: Path, names: Iterable[str]) -> None:
    """Write the named files and folders of `folder`. The gzip stream is ended even if a file cannot be read."""
    with (
        gzip.GzipFile(filename="", mode="wb", compresslevel=_NO_COMPRESSION, fileobj=output) as stream,
        tarfile.open(fileobj=stream, mode="w|") as archive,
    ):
        for path in _files(folder, names):
            try:
                file = path.open("rb")
            except FileNotFoundError:  # A file that was still being written has been renamed.
                continue
            with file:
                member = tarfile.TarInfo(str(path.relative_to(folder)))
                member.size = os.fstat(file.fileno()).st_size
                archive.addfile(member, file)


def _files(folder: Path, names: Iterable[str]) -> Iterator[Path]:
    for name in names:
        top = folder / name
        paths = sorted(top.rglob("*")) if top.is_dir() else [top]
        yield from filter(Path.is_file, paths)


def extract_archive(
    source: io.BufferedReader, folder: Path, names: list[str], on_progress: Callable[[], None] = lambda: None
) -> None:
    """Unpack the files that lie at or under `names`, and leave `source` just past the archive's end.

    Nothing else is unpacked: no link, no device, and no path that leads elsewhere.
    """
    stream = _OneGzipStream(source, on_progress)
    try:
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            for member in archive:
                if member.isfile() and _is_among(member.name, names):
                    _unpack(archive, member, folder / member.name)
        while stream.read(tarfile.RECORDSIZE):  # Past tar's padding lies gzip's checksum.
            pass
    except (tarfile.TarError, zlib.error) as error:
        raise DamagedArchive(f"the transfer was damaged ({error})") from None


def is_inside(name: str) -> bool:
    """Whether a path names something below the folder that it starts from."""
    path = Path(name)
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts


def _is_among(name: str, names: list[str]) -> bool:
    return is_inside(name) and any(Path(name).is_relative_to(wanted) for wanted in names)


def _unpack(archive: tarfile.TarFile, member: tarfile.TarInfo, target: Path) -> None:
    content = archive.extractfile(member)
    assert content is not None  # It is a regular file.
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        shutil.copyfileobj(content, file)


class _OneGzipStream(io.RawIOBase):
    """The content of the gzip stream at the front of `source`. `gzip.GzipFile` would read past its end, and block."""

    _WITH_GZIP_HEADER = 16 + zlib.MAX_WBITS

    def __init__(self, source: io.BufferedReader, on_progress: Callable[[], None]) -> None:
        self._source = source
        self._on_progress = on_progress
        self._decompressor = zlib.decompressobj(self._WITH_GZIP_HEADER)

    def readinto(self, buffer: Any) -> int:
        content = b""
        while not content and not self._decompressor.eof:
            available = self._source.peek()
            if not available:
                raise DamagedArchive("the connection ended during the transfer")
            content = self._decompressor.decompress(available, max_length=len(buffer))
            left = self._decompressor.unused_data if self._decompressor.eof else self._decompressor.unconsumed_tail
            self._source.read(len(available) - len(left))
            self._on_progress()
        buffer[: len(content)] = content
        return len(content)
