"""Loading a path: the events behind a summary, the cache, and the versions that date it."""

import dataclasses
import hashlib
import os
import shutil
from pathlib import Path

import msgspec
import pytest

from flagprof.errors import FlagprofError
from flagprof.load import cache
from flagprof.load.loader import load
from flagprof.load.options import LoadOptions
from flagprof.load.rank_folder import read_rank
from flagprof.load.runs import StoredRank
from flagprof.model.events import Content
from flagprof.model.manifest import Outcome
from flagprof.model.summary import Source
from flagprof.store import baseline, summary
from flagprof.store.validation import read_checked_manifest
from flagprof.summarise.version import SUMMARY_VERSION
from flagprof.traces.readers.formats import reader_versions
from support import DATA
from synthetic import steady

FORMAT1 = DATA / "format1"
WITH_EVENTS = ["run", "cupti", "external", "watched", "export.json.gz", "../eager_and_graph.json.gz"]


def cached_files():
    return sorted(Path(os.environ["XDG_CACHE_HOME"], "flagprof").iterdir())


@pytest.mark.parametrize("name", WITH_EVENTS)
@pytest.mark.parametrize("is_cached", [False, True])
def test_a_rank_gives_the_events_that_it_was_counted_from(name, is_cached):
    if is_cached:
        load(FORMAT1 / name, LoadOptions())
    for rank in load(FORMAT1 / name, LoadOptions()).ranks:
        (timeline,) = rank.timelines()
        kernels = timeline.per_step(timeline.kernel_step)
        counted = [(mark.step, kernels[index]) for index, mark in enumerate(timeline.marks)]
        assert counted == [(step.step, step.kernels) for step in rank.counted_steps]
        assert counted
        assert rank.contents == timeline.trace.contents


def test_a_rank_says_what_its_trace_contains():
    contents = {name: load(FORMAT1 / name, LoadOptions()).ranks[0].contents for name in ("run", "cupti", "watched")}
    assert {Content.KERNELS, Content.OPERATORS, Content.SHAPES} <= contents["run"]
    assert contents["cupti"] == {Content.KERNELS, Content.COPIES, Content.CALLS, Content.RANGES}
    assert contents["watched"] == {Content.RANGES, Content.OPERATORS}


def test_ranks_of_one_file_are_told_apart_by_their_process():
    path = FORMAT1 / "export.json.gz"
    assert [rank.source for rank in load(path, LoadOptions()).ranks] == [Source(str(path), 1), Source(str(path), 2)]


def test_a_baseline_has_no_events():
    (run,) = baseline.read(FORMAT1 / "baseline.json")
    assert run.ranks[0].contents is None
    with pytest.raises(FlagprofError, match="Give the run that it was made from"):
        run.ranks[0].timelines()


@pytest.mark.parametrize("name", ["export.json.gz", "../eager_and_graph.json.gz", "run"])
def test_a_cached_summary_equals_a_fresh_one(name):
    fresh = load(FORMAT1 / name, LoadOptions())
    assert len(cached_files()) == 1
    assert load(FORMAT1 / name, LoadOptions()) == fresh


@pytest.mark.parametrize(
    ("name", "later"), [("SUMMARY_VERSION", SUMMARY_VERSION + 1), ("reader_versions", lambda: {"kineto": 99})]
)
def test_a_new_version_makes_a_new_summary(monkeypatch, name, later):
    path = steady().write()
    load(path, LoadOptions())
    load(path, LoadOptions())
    assert len(cached_files()) == 1
    monkeypatch.setattr(cache, name, later)
    load(path, LoadOptions())
    assert len(cached_files()) == 2


def test_a_full_cache_drops_what_has_gone_unused_the_longest(monkeypatch):
    entries = {}
    for seconds, name in enumerate(["a.json", "b.json"], start=1):
        load(steady().write(name), LoadOptions())
        (entries[name],) = set(cached_files()) - set(entries.values())
        os.utime(entries[name], (seconds, seconds))
    monkeypatch.setattr(cache, "MAX_BYTES", 2 * entries["a.json"].stat().st_size)
    load(Path("a.json"), LoadOptions())
    load(steady().write("c.json"), LoadOptions())
    assert (entries["a.json"].exists(), entries["b.json"].exists(), len(cached_files())) == (True, False, 2)


def test_summaries_change_only_with_a_version(monkeypatch):
    """If this fails, raise SUMMARY_VERSION or the reader's version, and then put the new figures here."""
    monkeypatch.chdir(FORMAT1)
    fingerprint = hashlib.sha256()
    for name in WITH_EVENTS:
        for rank in load(Path(name), LoadOptions(use_cache=False)).ranks:
            fingerprint.update(msgspec.json.encode(summary.to_stored(rank)))
    versions = SUMMARY_VERSION, reader_versions()["kineto"], reader_versions()["rocprof_csv"]
    assert (versions, fingerprint.hexdigest()[:16]) == ((6, 5, 2), "9783186b5d78e85f")


def test_a_rank_that_ends_while_others_are_read_is_read_as_it_ended():
    folder = Path(shutil.copytree(next((FORMAT1 / "run").glob("*/*")), "rank0-attempt0-node0-1"))
    ended = read_checked_manifest(folder)
    earlier = dataclasses.replace(ended, outcome=Outcome.RUNNING, captures=[])
    rank, _ = read_rank(StoredRank(folder, earlier), LoadOptions())
    assert (rank.manifest, rank.kernels, rank.warnings) == (ended, 33, [])
