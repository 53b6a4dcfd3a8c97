"""The traces that wait in the temporary folder."""

import pickle
from pathlib import Path

from flagprof.load import shelf
from flagprof.load.workers import Pool
from flagprof.traces import readers
from synthetic import steady


def reads_of(kept, names):
    """Which of the traces with these names had to be read."""
    trace = readers.read(Path(steady().write()))
    read = []
    for name in names:
        kept.fetch(Path(name), lambda name=name: read.append(name) or trace)
    return read


def test_a_trace_is_read_once():
    with shelf.temporary_shelf(None, Pool()) as kept:
        assert reads_of(kept, "abab") == ["a", "b"]


def test_a_full_shelf_takes_no_more(monkeypatch):
    monkeypatch.setattr(shelf, "MOST_BYTES", 1)
    with shelf.temporary_shelf(None, Pool()) as kept:
        assert reads_of(kept, "abcab") == ["a", "b", "c", "b"]


def test_a_cluster_is_sent_no_folder_and_no_trace():
    with shelf.temporary_shelf(None, Pool("tcp://127.0.0.1:1")) as kept:
        assert reads_of(kept, "abb") == ["a", "b"]
        assert not kept.wants(0)
        assert reads_of(pickle.loads(pickle.dumps(kept)), "b") == ["b"]
