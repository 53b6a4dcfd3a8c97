"""Unpack a zip or a tar into a temporary folder, which lasts as long as this process."""

from __future__ import annotations

import io
import os
import re
import stat
import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any

from flagprof.errors import FlagprofError
from flagprof.traces.io import members
from flagprof.traces.io.compression import SIGN_BYTES, compression_of
from flagprof.traces.io.members import Member
from flagprof.traces.io.stream import BLOCK, Stream, check_inflation

MAX_MEMBERS = 1_000_000
MAX_DEPTH = 3
"""Of archives in archives."""
TENSORS = re.compile(r"\.(?:pt|pth|ckpt|safetensors|distcp|npy|npz)$")
"""No reader wants these, and they may be most of an archive."""

_MAX_NAME = 4096
_ZIP_SIGNS = (b"PK\x03\x04", b"PK\x05\x06")
_TAR_SIGN_AT = 257
_TAR_BLOCK = 512
_ONLY_MEMBER = "content"


@dataclass
class Unpacked:
    top: Member
    problems: list[str] = field(default_factory=list)
    """One message for each thing that was left out, and that may have been a trace."""
    links: list[Path] = field(default_factory=list)
    """The members that are links, none of which is followed."""


class _Storage:
    """Holds the members of one real file, and of the archives in it, which share its limits."""

    def __init__(self, archive: Path) -> None:
        self.state = _state(archive)
        self.unpacked: dict[str, Unpacked] = {}
        self.folder = tempfile.TemporaryDirectory(prefix="flagprof-archive-", ignore_cleanup_errors=True)
        self._archive = archive
        self._size = archive.stat().st_size
        self._members = 0
        self._written = 0

    def next_file(self) -> Path:
        self._members += 1
        if self._members > MAX_MEMBERS:
            raise FlagprofError(f"{self._archive} has over {MAX_MEMBERS:,} members. Unpack it, and give the traces.")
        return Path(self.folder.name, str(self._members))

    def write(self, file: Path, blocks: Iterator[bytes]) -> None:
        with open(file, "xb") as output:
            for block in blocks:
                self._written += len(block)
                check_inflation(self._archive, self._written, self._size)
                output.write(block)


_STORAGES: dict[Path, _Storage] = {}


def kind_of(path: Path) -> str | None:
    """`zip` or `tar`. None for a file that is no archive."""
    head = Stream(path).head(_TAR_BLOCK)
    if head.startswith(b"ustar", _TAR_SIGN_AT):
        return "tar"
    return "zip" if head.startswith(_ZIP_SIGNS) else None


def plain_file(path: Path) -> Path:
    """A real file with the path's content, for a format that cannot be read as a stream."""
    with open(path, "rb") as file:
        if compression_of(file.read(SIGN_BYTES)) is None:
            return Path(os.path.realpath(path))
    return Path(os.fspath(unpack(path).top / _ONLY_MEMBER))


def unpack(archive: Path) -> Unpacked:
    """An archive that has not changed is unpacked only once."""
    if str(archive).count(f"{members.MARK}/") >= MAX_DEPTH and isinstance(archive, Member):
        raise FlagprofError(f"{archive} lies inside {MAX_DEPTH} other archives. Unpack those first.")
    real = members.outermost(archive)
    key = real.absolute()
    try:
        if key not in _STORAGES or _STORAGES[key].state != _state(real):
            _STORAGES[key] = _Storage(real)
        storage = _STORAGES[key]
        if str(archive) not in storage.unpacked:
            storage.unpacked[str(archive)] = _Unpacker(archive, storage).run()
        return storage.unpacked[str(archive)]
    except (OSError, FlagprofError) as error:
        if real is archive and key in _STORAGES:
            _STORAGES.pop(key).folder.cleanup()
        if isinstance(error, FlagprofError):
            raise
        raise FlagprofError(
            f"{archive} cannot be unpacked into {tempfile.gettempdir()}: {error.strerror or error}. "
            "Set TMPDIR to a folder with room for it."
        ) from None


def _state(file: Path) -> tuple[int, ...]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


class _Unpacker:
    def __init__(self, archive: Path, storage: _Storage) -> None:
        self._archive = archive
        self._storage = storage
        self._result = Unpacked(members.new_top(archive, Path(storage.folder.name)))

    def run(self) -> Unpacked:
        kind = kind_of(self._archive)
        if kind == "zip":
            self._unzip()
        elif kind == "tar":
            self._untar()
        else:
            stream = Stream(self._archive)
            self._add(_ONLY_MEMBER, stream.blocks())
            if stream.damage:
                raise FlagprofError(f"{self._archive} cannot be unpacked: {stream.damage}. Copy it again.")
        return self._result

    def _unzip(self) -> None:
        import zipfile

        damage = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, OverflowError)
        try:
            opened = zipfile.ZipFile(self._zip_file())
        except damage:
            raise FlagprofError(f"{self._archive} is a zip that is cut off or corrupt. Copy it again.") from None
        with opened:
            for entry in opened.infolist():
                where = f"{entry.filename} in {self._archive}"
                if entry.filename.endswith(("/", "\\")):
                    continue
                if stat.S_ISLNK(entry.external_attr >> 16):
                    self._note_link(entry.filename)
                elif entry.flag_bits & 1:
                    raise FlagprofError(f"{where} is encrypted. Unpack it first.")
                elif entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    # zipfile inflates the other methods with no bound on memory.
                    raise FlagprofError(f"{where} is not compressed with deflate, zip's usual method. Unpack it first.")
                elif entry.header_offset < 0:
                    self._result.problems.append(f"{where} is corrupt. Copy the archive again.")
                else:
                    try:
                        with opened.open(entry) as content:
                            self._add(entry.filename.replace("\\", "/"), _blocks(content))
                    except damage:
                        self._result.problems.append(f"{where} is corrupt. Copy the archive again.")

    def _zip_file(self) -> str:
        """A zip is read from its end, so one that was compressed once more is written out first."""
        stream = Stream(self._archive)
        stream.head(1)
        if stream.compression is None:
            return os.fspath(self._archive)
        file = self._storage.next_file()
        self._storage.write(file, stream.blocks())
        return str(file)

    def _untar(self) -> None:
        import tarfile

        stream = Stream(self._archive)
        source = _Source(stream.blocks())
        is_whole = False
        try:
            with tarfile.open(fileobj=source, mode="r|") as opened:
                for entry in opened:
                    if entry.issym() or entry.islnk():
                        self._note_link(entry.name)
                    elif entry.isfile() and (content := opened.extractfile(entry)):
                        self._add(entry.name, _blocks(content))
                is_whole = source.ends_with_padding_from(opened.offset)  # tarfile takes a bad header for the end.
        except (tarfile.TarError, ValueError, OverflowError, RecursionError):
            pass
        if stream.damage or not is_whole:
            cause = stream.damage or "it is cut off or corrupt"
            self._result.problems.append(f"{self._archive} may have lost members: {cause}. Copy it again.")

    def _add(self, name: str, blocks: Iterator[bytes]) -> None:
        """A member that cannot be read to its end is not added."""
        file = self._storage.next_file()
        parts = _parts(name)
        if TENSORS.search(name):
            return
        self._storage.write(file, blocks)
        if not parts or len(name) > _MAX_NAME or not members.add(self._result.top, parts, file):
            self._result.problems.append(
                f"{name[:200]!r} in {self._archive} is left out, as its name is another member's or is no name. "
                "Pack the files again."
            )

    def _note_link(self, name: str) -> None:
        self._result.links.append(self._result.top.joinpath(*_parts(name[:_MAX_NAME])))


def _parts(name: str) -> list[str]:
    return [part for part in name.replace("\0", "").split("/") if part not in ("", ".", "..")]


def _blocks(content: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(content.read, BLOCK), b"")


class _Source(io.RawIOBase):
    """A stream's blocks as a file."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = self._counted(blocks)
        self._pending = io.BytesIO()
        self._size = 0
        self._end_of_content = 0
        """Only zeros have come after this many bytes."""

    def readinto(self, buffer: Any) -> int:
        while not (count := self._pending.readinto(buffer)):
            block = next(self._blocks, None)
            if block is None:
                break
            self._pending = io.BytesIO(block)
        return count

    def ends_with_padding_from(self, offset: int) -> bool:
        """Whether the zeros that close a tar begin here, and nothing follows them."""
        for _block in self._blocks:
            pass
        return self._end_of_content <= offset <= self._size - _TAR_BLOCK

    def _counted(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        for block in blocks:
            if content := len(block.rstrip(b"\0")):
                self._end_of_content = self._size + content
            self._size += len(block)
            yield block
