"""Other people's traces: their summaries, and the way back to their events."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from flagprof.errors import FlagprofError
from flagprof.load import cache
from flagprof.load.options import LoadOptions
from flagprof.load.slimming import slim
from flagprof.model.devices import on_device
from flagprof.model.events import Trace
from flagprof.model.exported import ExportInfo
from flagprof.model.summary import Rank
from flagprof.model.timeline import Timeline
from flagprof.summarise.marks import find_marks
from flagprof.traces import readers
from flagprof.traces.readers import Recording


def read_ranks(recording: Recording, options: LoadOptions) -> list[Rank]:
    """Read and summarise a recording, and cache the result."""
    from flagprof.summarise import exported  # An answer from the cache needs neither.
    from flagprof.summarise.steps import summarise

    key = _cache_key(recording, options)  # Taken first, so that a file that changes meanwhile is read again.
    path, trace = recording.read()
    if isinstance(trace.info, ExportInfo):
        ranks = exported.summarise_export(trace, trace.info, options.summary)
    else:
        ranks = summarise(trace, str(path), options.summary, readers.rank_in_name(path))
    if key:
        cache.put(key, ranks)
    if any(options.shelf.wants(rank.rank) for rank in ranks):
        options.shelf.put(recording.path, trace)
    return _slimmed(ranks, options)


def cached_ranks(recording: Recording, options: LoadOptions) -> list[Rank] | None:
    key = _cache_key(recording, options)
    ranks = cache.get(key) if key else None
    return _slimmed(ranks, options) if ranks else None


def _slimmed(ranks: list[Rank], options: LoadOptions) -> list[Rank]:
    for rank in ranks:
        slim(rank, options.detail)
    return ranks


@dataclass
class RecordingEvents:
    """Gives the events of the ranks of one recording."""

    recording: Recording
    options: LoadOptions

    def timelines(self, rank: Rank) -> Iterator[Timeline]:
        from flagprof.summarise import exported
        from flagprof.summarise.sources import of_process

        trace = self.options.shelf.fetch(self.recording.path, self._read)
        step_pattern = self.options.summary.step_pattern
        process = rank.source.process
        if isinstance(trace.info, ExportInfo):
            entry = next((each for each in trace.info.ranks if each.pids[0] == process), None)
            if entry is None:
                raise FlagprofError(f"{rank.source} went away while it was read. Try again.")
            yield Timeline(*exported.events_of(trace, entry, step_pattern))
        else:
            own, marks = of_process(trace, find_marks(trace, step_pattern), rank.source)
            if rank.source.device is not None:
                own = on_device(own, rank.source.device)
            yield Timeline(own, marks)

    def _read(self) -> Trace:
        _, trace = self.recording.read()
        return trace


def _cache_key(recording: Recording, options: LoadOptions) -> str | None:
    if not options.use_cache:
        return None
    spellings = [str(path) for path in recording.choices]  # A summary names its file as the user gave it.
    try:
        return cache.key(recording.files, spellings, options.summary)
    except OSError:  # Reading the file gives the message.
        return None
