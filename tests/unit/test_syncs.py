"""Synchronisation records, from the profilers' files and through all that is done to a trace."""

import json
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import vendor_files as files
from flagprof.model.devices import on_device
from flagprof.model.events import NONE, TABLES
from flagprof.model.summary import Rank, Source
from flagprof.model.timeline import Timeline
from flagprof.store import digest
from flagprof.summarise.marks import find_marks
from flagprof.traces import readers
from flagprof.traces.merge import merge
from support import DATA, SHARED, needs_shared
from synthetic import Kineto

NO_ID = 2**32 - 1


def with_waits(begin=1000, other_stream=20):
    """Each of two steps has a wait of every kind."""
    trace = Kineto()

    def wait(call, kind, ts, stream, **args):
        trace.event("cuda_sync", kind, ts + 1, 1, correlation=trace.call(call, ts, dur=50), stream=stream, **args)

    for step in range(2):
        now = begin + 1000 * step
        trace.step(step, now, 1000)
        trace.kernel("gemm", now + 1)
        event = {"wait_on_stream": 7, "wait_on_cuda_event_record_corr_id": trace.call("cudaEventRecord", now + 10)}
        wait("cudaStreamWaitEvent", "Stream Wait Event", now + 100, other_stream, **event)
        wait("cudaEventSynchronize", "Event Sync", now + 200, -1, **event)
        wait("cudaStreamSynchronize", "Stream Sync", now + 300, other_stream)
        wait("cudaDeviceSynchronize", "Context Sync", now + 400, NO_ID)
    return trace


def one_step(other_stream=20):
    return [
        ("cudaStreamWaitEvent", other_stream, 7, "cudaEventRecord"),
        ("cudaEventSynchronize", NONE, 7, "cudaEventRecord"),
        ("cudaStreamSynchronize", other_stream, NONE, None),
        ("cudaDeviceSynchronize", NONE, NONE, None),
    ]


def described(trace):
    """Each record, with its calls by name."""
    names = {(call["process"], call["link"]): trace.strings[call["name"]] for call in trace.calls}
    return [
        (names.get((process, link)), stream, event_stream, names.get((process, event_link)))
        for process, link, stream, event_stream, event_link in trace.syncs.tolist()
    ]


def test_every_kind_of_kineto_record_is_read():
    assert described(readers.read(with_waits().write())) == one_step() * 2


def test_odd_values_cost_no_event():
    source = with_waits()
    waits = [event for event in source.events if event["cat"] == "cuda_sync"]
    waits[0]["args"] |= {"wait_on_stream": "seven", "wait_on_cuda_event_record_corr_id": 2**70}
    del waits[1]["args"]["correlation"]
    trace = readers.read(source.write())
    assert described(trace) == [("cudaStreamWaitEvent", 20, NONE, None), *(one_step() * 2)[2:]]
    assert not trace.info.losses


def test_a_slice_keeps_the_records_of_its_own_calls():
    trace = readers.read(with_waits().write())
    assert described(Timeline(trace, find_marks(trace)).only_steps([1]).trace) == one_step()
    assert described(trace.only(0)) == one_step() * 2
    assert described(trace.only(1)) == []
    trace.kernels["device"] = [0, 1]
    assert described(on_device(trace, 1)) == one_step() * 2


def test_merged_windows_keep_their_records_apart():
    windows = [readers.read(with_waits(begin).write()) for begin in (9000, 1000)]
    trace = merge(windows)
    assert described(trace) == one_step() * 4
    assert len(set(trace.syncs["link"])) == 16
    assert len(set(trace.syncs["event_link"]) - {NONE}) == 4


def test_ranks_in_one_file_with_the_same_ids_each_get_their_own():
    events = []
    for rank in range(2):
        for event in with_waits(1000 + 10 * rank, other_stream=20 + rank).events:
            event["args"]["rank"] = rank
            events.append(event)
    Path("merged.json").write_text(json.dumps({"traceEvents": events}))
    trace = readers.read(Path("merged.json"))
    found = {rank: described(trace.only(process)) for process, rank in trace.info.process_ranks.items()}
    assert found == {0: one_step(20) * 2, 1: one_step(21) * 2}


def test_a_digest_keeps_them_where_an_earlier_release_passes_over_them():
    trace = readers.read(with_waits().write())
    path = Path("digest.parquet")
    digest.write(path, trace, Rank(Source("trace.json"), "kineto", 0), 1)
    stored = digest.read(path)
    assert stored.syncs.tolist() == trace.syncs.tolist()
    assert all(stored.tables[name].tolist() == table.tolist() for name, table in trace.tables.items())
    footer = pq.read_metadata(path).metadata
    assert json.loads(footer[b"flagprof_digest"]) == 2
    assert json.loads(footer[b"tables"]) == [*TABLES, "syncs"]


def test_an_earlier_digest_has_none():
    trace = digest.read(DATA / "digest2" / "rank0-step2.parquet")
    assert (len(trace.syncs), trace.info.absent_tables) == (0, [])


@pytest.mark.parametrize("has_sync_ids", [True, False])
def test_nsys_tells_the_recordings_of_one_event_apart(has_sync_ids):
    work = files.Work()
    pid = (1 << 48) | work.pid << 24
    records = [(50, pid, 9, 3, 2), (10, pid, 7, 3, 1), (11, pid + (1 << 24), 8, 3, 1)]
    waits = [(20, pid, 20, 3, 1), (60, pid, NO_ID, 3, 2), (70, pid, 7, NO_ID, NO_ID), (80, pid, 20, 4, 9)]
    columns = ["correlationId", "globalPid", "streamId", "eventId", "eventSyncId"][: 5 if has_sync_ids else 4]
    tables = {
        f"CUPTI_ACTIVITY_KIND_{name}": [" ".join(columns), *(row[: len(columns)] for row in rows)]
        for name, rows in (("CUDA_EVENT", records), ("SYNCHRONIZATION", waits))
    }
    assert readers.read(files.nsys(work, **tables)).syncs.tolist() == [
        (work.pid, 20, 20, 7, 10),
        (work.pid, 60, NONE, 9, 50),
        (work.pid, 70, 7, NONE, NONE),
        (work.pid, 80, 20, NONE, NONE),
    ]


@needs_shared
def test_real_kineto_records():
    assert described(readers.read(SHARED / "sync" / "event_sync.json.gz")) == [
        ("cudaStreamSynchronize", 7, NONE, None),
        ("cudaEventSynchronize", NONE, 7, "cudaEventRecord"),
        ("cudaEventQuery", NONE, 7, "cudaEventRecord"),
        ("cudaDeviceSynchronize", NONE, NONE, None),
    ]


@needs_shared
def test_real_nsys_records():
    records = described(readers.read(SHARED / "nsys" / "megatron_4steps.sqlite"))
    counts = Counter((call.split("_")[0], stream, bool(record)) for call, stream, _, record in records if call)
    assert counts == {  # From a join in sqlite3.
        ("cudaEventQuery", NONE, True): 1096,
        ("cudaStreamSynchronize", 7, False): 280,
        ("cudaStreamWaitEvent", 7, True): 4,
        ("cudaStreamWaitEvent", 20, True): 212,
    }
