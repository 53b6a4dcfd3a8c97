"""The files of one capture in a rank's folder: the profiler's own, and the digest that was made from them."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from flagprof.errors import FlagprofError, printable
from flagprof.load import cache
from flagprof.load.host_ranges import add_host_ranges
from flagprof.load.options import LoadOptions
from flagprof.load.slimming import unneeded_fields
from flagprof.model.events import Info, Trace
from flagprof.model.manifest import Capture, Manifest
from flagprof.model.records import Record, StepRecord
from flagprof.model.summary import Rank, SummaryOptions
from flagprof.store import ascend, digest, ranges
from flagprof.summarise.recorded import summarise_capture
from flagprof.summarise.version import SUMMARY_VERSION
from flagprof.traces import readers
from flagprof.traces.io.folders import files_under
from flagprof.traces.readers.formats import detect, reader_versions


@dataclass
class Listing:
    """What profilers have saved in a rank's folder under names of their own, by capture.

    A rank's captures share this, since listing the folder for each of thousands would take minutes.
    """

    folder: Path

    @cached_property
    def ascend_recordings(self) -> dict[str, Path]:
        return ascend.recordings_in(self.folder)

    @cached_property
    def plugin_traces(self) -> dict[str, Path]:
        """A profiler from another package saves its own format as `CAPTURE.trace.*`."""
        last_first = sorted(self.folder.glob("*.trace.*"), reverse=True)
        return {path.name.partition(".trace.")[0]: path for path in last_first}


@dataclass
class StoredCapture:
    folder: Path
    manifest: Manifest
    capture: Capture
    steps: list[StepRecord]
    """The records of the steps that finished in it."""
    listing: Listing

    @classmethod
    def all_of(cls, folder: Path, manifest: Manifest, records: list[Record]) -> list[StoredCapture]:
        steps: dict[str | None, list[StepRecord]] = {}
        for record in records:
            if isinstance(record, StepRecord):
                steps.setdefault(record.capture, []).append(record)
        listing = Listing(folder)
        return [cls(folder, manifest, each, steps.get(each.name, []), listing) for each in manifest.captures]

    @property
    def digest_path(self) -> Path:
        return self.folder / f"{self.capture.name}.parquet"

    @property
    def uncompressed_path(self) -> Path:
        """Where torch.profiler saves its trace. It is compressed once it has been counted."""
        return self.folder / f"{self.capture.name}.pt.trace.json"

    @property
    def ascend_recording(self) -> Path | None:
        """The folder that Ascend's profiler made. It holds no trace until it has been parsed."""
        if ascend.PYTHON_NOTE not in self.capture.notes:
            return None
        return self.listing.ascend_recordings.get(self.capture.name)

    def raw_files(self) -> list[Path]:
        """The profiler's own files. The `cupti` backend has none."""
        if tool := self.manifest.tool:
            return [file for file in files_under(self.folder / tool.output) if file.is_file()]
        if recording := self.ascend_recording:
            timeline = ascend.parsed_timeline(recording)
            return [timeline] if timeline else []
        for path in (self.uncompressed_path.with_suffix(".json.gz"), self.uncompressed_path):
            if path.exists():
                return [path]
        of_plugin = self.listing.plugin_traces.get(self.capture.name)
        return [of_plugin] if of_plugin and of_plugin.exists() else []

    def raw_sizes(self) -> dict[str, int]:
        """The size of each of the profiler's files, by its path in the profiler's folder."""
        top = self.folder / self.manifest.tool.output if self.manifest.tool else self.folder
        return {printable(str(file.relative_to(top))): file.stat().st_size for file in self.raw_files()}

    def read_raw(self, binary: str | None = None) -> Trace:
        """`binary` is the profiler's own program, for a format that only it can read."""
        if tool := self.manifest.tool:
            trace = readers.read_folder(self.folder / tool.output, binary)
            add_host_ranges(trace, ranges.path_of(self.folder, self.capture.name))
            return trace
        files = self.raw_files()
        if not files and (recording := self.ascend_recording):
            raise FlagprofError(
                f"Ascend's recording {self.capture.name} has not been parsed. Unless that is still under way on "
                f"{self.manifest.host}, source CANN's set_env.sh and run: "
                f"{shlex.join(['python', '-c', ascend.PARSE_PROGRAM, str(recording)])}"
            )
        if not files:
            raise FlagprofError(f"The trace {self.capture.name} is not in {self.folder}. Copy the whole folder.")
        try:
            return readers.read(files[0])
        except FlagprofError:
            if files[0].exists():
                raise
            return self.read_raw()  # It was compressed just now.

    def read(self) -> Trace:
        """From the digest, unless that is damaged or a newer reader can make more of the profiler's own files."""
        try:
            digested = digest.read(self.digest_path)
        except digest.DigestError:
            if self.digest_path.exists() and not self.raw_files():
                raise
            return self.read_raw()
        if not self._should_reread(digested.info):
            return digested
        try:
            reread = self.read_raw()
        except FlagprofError:
            return digested
        if digested.info.source_sizes is None and not self._may_replace_undated(reread, digested):
            return digested
        return reread

    def trace(self, options: LoadOptions) -> Trace:
        """As `read`, through the shelf where this rank's events are wanted."""
        if options.shelf.wants(self.manifest.rank):
            return options.shelf.fetch(self.digest_path, self.read)
        return self.read()

    def summarise(self, trace: Trace, options: SummaryOptions) -> Rank:
        return summarise_capture(trace, self.capture, self.steps, options)

    def summary(self, options: LoadOptions) -> Rank:
        """From the digest's footer or the cache where either is up to date, and otherwise from the events."""
        if stored := self._stored_summary(options):
            return stored
        key = self._cache_key(options)
        if key and (cached := cache.get(key)):
            return cached[0]
        rank = self.summarise(self.trace(options), options.summary)
        if key:
            cache.put(key, [rank])
        return rank

    def _stored_summary(self, options: LoadOptions) -> Rank | None:
        if options.summary.categories:  # The stored one has the built-in categories.
            return None
        try:
            stored = digest.read_summary(self.digest_path, unneeded_fields(options, self.manifest))
        except digest.DigestError:
            return None
        if stored is None or stored.summary_version != SUMMARY_VERSION or self._should_reread(stored.info):
            return None
        return stored.rank

    def _cache_key(self, options: LoadOptions) -> str | None:
        if not options.use_cache:
            return None
        files = self.raw_files()
        if self.digest_path.exists():
            files.append(self.digest_path)
        try:
            return cache.key(files, self.capture, self.steps, options.summary) if files else None
        except OSError:  # The trace was compressed just now.
            return None

    def _should_reread(self, digested: Info) -> bool:
        """Whether the files that the digest was made from are still here, and their reader has changed since."""
        try:
            if digested.source_sizes is None:  # Such a digest is from before readers had a version above 1.
                formats = (detect(file) for file in self.raw_files())
                return any(found is not None and found.version > 1 for found in formats)
            current = reader_versions()
            is_outdated = any(current.get(name, 0) > version for name, version in digested.read_by.items())
            return is_outdated and self.raw_sizes() == digested.source_sizes
        except (OSError, FlagprofError):
            return False

    def _may_replace_undated(self, reread: Trace, digested: Trace) -> bool:
        """A digest that does not list its files cannot show that they are unchanged, so their events have to."""
        if len(reread.info.losses) > len(digested.info.losses):
            return False
        if self.manifest.tool is None:  # One compressed file, whose damage shows as a loss.
            return True
        return all(len(table) == len(digested.tables[name]) for name, table in reread.tables.items())
