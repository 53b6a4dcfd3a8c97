"""Collectives from the payloads of NCCL's NVTX ranges."""

import json
import shutil
from pathlib import Path

import pytest

import vendor_files as files
from flagprof.model.collectives import parse_label
from flagprof.traces import readers
from support import ROOT, run
from vendor_files import Work


def messages_in(path):
    trace = readers.read(Path(path))
    messages = [parse_label(trace.strings[index]) for index in trace.ranges["name"]]
    return [message for message in messages if message]


def test_payloads_as_the_real_nsys_exports_them(nsys):
    headers = Path(shutil.which("nsys")).resolve().parent / "nvtx" / "include"
    if not shutil.which("cc") or not (headers / "nvtx3" / "nvToolsExtPayload.h").exists():
        pytest.skip("it needs a C compiler, and the NVTX headers beside nsys")
    built = run("cc", f"-I{headers}", ROOT / "tests/standins/vendors/nccl_ranges.c", "-o", "program", "-ldl")
    assert built.returncode == 0, built.stderr
    run("nsys", "profile", "--trace=nvtx", "--sample=none", "--cpuctxsw=none", "-o", "r", "./program")
    run("nsys", "export", "--type=sqlite", "--include-blobs=true", "-o", "blobs.sqlite", "r.nsys-rep")
    for path in ("r.nsys-rep", "blobs.sqlite"):
        messages = messages_in(path)
        assert [(each.operation, each.bytes, each.received_bytes, each.peer) for each in messages] == [
            ("all_reduce", 4096, None, None),
            ("all_gather", 400, None, None),
            ("send", 64, None, None),
            ("recv", 32, None, None),
            ("all_to_all", 40, 80, None),
        ]
        assert {(each.group.name, each.group.size) for each in messages} == {("fedcba9876543211", 4)}


def report(*ranges):
    """Each range is its name, and its payload as JSON and as a blob."""
    rows = [(10 * index + 1, 10 * index + 5, 59, *each, 1 << 24) for index, each in enumerate(ranges)]
    return files.nsys(Work(), NVTX_EVENTS=["start end eventType text jsonText binaryData globalTid", *rows])


PAYLOAD = json.dumps({"NCCL communicator ID": 7, "Message size [bytes]": 100})


def test_a_gathers_bytes_are_unknown_without_the_communicators_size():
    messages = messages_in(report(("ncclAllReduce", PAYLOAD, None), ("ncclAllGather", PAYLOAD, None)))
    assert [(each.bytes, each.group.size) for each in messages] == [(100, None), (None, None)]


def test_flagprofs_own_labels_are_not_doubled():
    path = report(("collective:all_reduce bytes=100", None, None), ("ncclAllReduce", PAYLOAD, None))
    assert [each.group.name for each in messages_in(path)] == [None]


def test_absent_and_damaged_payloads_give_no_label():
    payloads = [(None, None), ("{", None), ("[1]", None), (PAYLOAD.replace("100", '"x"'), None), (None, b"\1\0")]
    path = report(*(("ncclAllReduce", *payload) for payload in payloads))
    assert (messages_in(path), readers.read(path).info.losses) == ([], [])
