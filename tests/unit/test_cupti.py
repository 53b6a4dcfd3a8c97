"""The cupti backend without a GPU: buffers recorded on an H200 go through the real callbacks and decoding process."""

import base64
import ctypes
import gzip
import json
import struct
import sys

import pytest

from flagprof.capture.backends.cupti import callbacks
from flagprof.capture.backends.cupti.decoder import BUFFERS, Decoder
from flagprof.config.identity import Identity
from flagprof.config.plan import resolve
from flagprof.model.cupti import sizes_in
from flagprof.model.events import Strings
from flagprof.sidecar.cupti.assemble import distance_after
from flagprof.sidecar.cupti.records import decode
from flagprof.store import digest
from flagprof.store.folder import open_rank
from flagprof.store.names import RECORDS
from flagprof.store.records import decode_lines
from support import DATA, wait_for

RECORDED = json.loads(gzip.decompress((DATA / "cupti_buffers.json.gz").read_bytes()))
NAMES = {address: ctypes.create_string_buffer(name.encode()) for address, name in RECORDED["names"]}
OPEN, *STEPS, CLOSE, END = RECORDED["orders"]
RECORDED_VERSION = 130001
# Bytes of a kernel, a copy, a copy between devices and a fill, by cuptiGetVersion, as NVIDIA's headers give them.
RELEASES = {
    18: (208, 88, 96, 88),
    24: (208, 88, 96, 88),
    26: (208, 96, 96, 88),
    130001: (216, 96, 96, 88),
    130202: (224, 96, 96, 88),
    130301: (232, 96, 96, 88),
    130401: (248, 112, 96, 104),
    130500: (248, 112, 96, 104),
    130501: (248, 112, 112, 104),
}


class Session:
    """Plays CUPTI's part."""

    def __init__(self, version=RECORDED_VERSION):
        self.folder, _ = open_rank(resolve({"profile": True, "profiler": "cupti"}), Identity(), [])
        self.decoder = Decoder(self.folder, sys.executable)
        self.callbacks = callbacks.load()
        self.callbacks.connect(self.decoder.pipes)
        if version:
            self.decoder.send(version=version)

    def request(self):
        address, size, most = (ctypes.c_uint64() for _ in range(3))
        self.callbacks.request(*map(ctypes.byref, (address, size, most)))
        return address.value

    def deliver(self, address):
        data = base64.b64decode(RECORDED["buffers"][0])
        for recorded, name in NAMES.items():
            data = data.replace(struct.pack("Q", recorded), struct.pack("Q", ctypes.addressof(name)))
        ctypes.memmove(address, data, len(data))
        self.callbacks.complete(*map(ctypes.c_uint64, (0, 0, address, 0, len(data))))

    def send(self, *orders):
        for order in orders:
            self.decoder.send(**order)

    def counts(self):
        records, _ = decode_lines((self.folder.path / RECORDS).read_bytes().splitlines())
        return [(each.step, each.kernels, each.completeness) for each in records]

    def finish(self):
        assert self.decoder.close().wait(60) == 0
        return digest.read_summary(self.folder.path / f"{OPEN['open']}.parquet").rank


def test_the_counts_and_names_equal_torch_profilers(cli):
    session = Session()
    session.deliver(session.request())
    session.send(OPEN, *STEPS, CLOSE, END)
    assert session.decoder.answer(60) == {"graphs": True}
    summary = session.finish()
    assert session.counts() == [(step, 11, "complete") for step in (2, 3, 4)]
    same_loop = cli("kernels", DATA / "eager_and_graph.json.gz", "--json").json["rows"]
    assert set(summary.names) == {row["name"] for row in same_loop}


def test_steps_are_counted_while_the_window_is_open():
    session = Session()
    held = session.request()
    session.send(OPEN, *STEPS[:2], {"flushed": 3})
    session.deliver(held)
    session.send({"flushed": 3})
    assert wait_for(lambda: session.counts()[1:]) == [(3, 11, "complete")]
    session.finish()


def test_a_capture_can_begin_in_the_ring():
    session = Session()
    session.deliver(session.request())
    session.send(*STEPS[:2], OPEN | {"back": 1}, STEPS[2], CLOSE, END)
    assert [step.step for step in session.finish().steps] == [3, 4]


@pytest.mark.parametrize("cause", ["reported", "no buffer left", "trainer killed"])
def test_dropped_records_make_a_step_lossy(cause):
    session = Session()
    taken = [session.request() for _ in range(BUFFERS + 1 if cause == "no buffer left" else 1)]
    assert (taken[-1] == 0) == (cause == "no buffer left")
    session.deliver(taken[0])
    session.send(OPEN, STEPS[0])
    if cause != "trainer killed":
        session.send(CLOSE, END | {"dropped": cause == "reported"})
    assert [step.completeness for step in session.finish().steps] == ["lossy"]


def test_a_step_may_have_more_labels_than_the_pipe_holds():
    session = Session()
    session.deliver(session.request())
    *inner, (name, start_id, start_ns, end_id, end_ns) = STEPS[0]["ranges"]
    labels = [[f"collective:send bytes={size}", start_id, start_ns, start_id, start_ns] for size in range(40_000)]
    crowded = STEPS[0] | {"ranges": [*labels, *inner, [name, start_id, start_ns, end_id, end_ns]]}
    session.send(OPEN, crowded, *STEPS[1:], CLOSE, END)
    assert session.decoder.answer(60) == {"graphs": True}
    session.finish()
    assert session.counts() == [(step, 11, "complete") for step in (2, 3, 4)]
    names = digest.read(session.folder.path / f"{OPEN['open']}.parquet").strings
    assert sum(name.startswith("collective:") for name in names) == len(labels)


def test_an_unknown_record_is_never_misread():
    data = base64.b64decode(RECORDED["buffers"][0])
    spoilt = data[:216] + struct.pack("I", 99) + data[220:]
    table, whole = decode(spoilt, sizes_in(RECORDED_VERSION), lambda _: 0, Strings())
    assert (len(table), whole) == (1, False)


@pytest.mark.parametrize("version", RELEASES)
def test_each_releases_records_are_read(version):
    buffer = b""
    kinds = list(zip((10, 1, 22, 2), RELEASES[version], (92, 44, 60, 44), strict=True))
    for link, (kind, size, link_offset) in enumerate(kinds * 2, start=1):
        record = bytearray(size)
        struct.pack_into("<I12xQQ", record, 0, kind, 1000, 1000 + link)
        struct.pack_into("<I", record, link_offset, link)
        buffer += record
    table, whole = decode(buffer, sizes_in(version), lambda _: 0, Strings())
    assert whole
    assert table["link"].tolist() == table["duration_ns"].tolist() == list(range(1, 9))


@pytest.mark.parametrize("version", [0, 17, 25, 29, 130203, 130502, 130600, 140000])
def test_an_unknown_release_has_no_layout(version):
    assert sizes_in(version) is None


def test_the_devices_name_is_recorded():
    session = Session()
    session.deliver(session.request())
    session.send(OPEN, {"device": "NVIDIA H200"}, *STEPS, CLOSE, END)
    assert session.finish().device == "NVIDIA H200"


def test_the_decoder_ends_quietly_where_cupti_is_never_used(capfd):
    session = Session(version=None)
    assert (session.decoder.close().wait(60), capfd.readouterr().err) == (0, "")


def test_ids_wrap_around():
    assert distance_after([2**32 - 1, 3], 2**32 - 5).tolist() == [4, 8]
