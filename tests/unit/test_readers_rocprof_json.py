"""rocprofv3's JSON is streamed, however it is laid out."""

import json
import re
from pathlib import Path

import pytest
from large_rocprof import write_rocprof_json

from flagprof.errors import FlagprofError
from flagprof.traces import readers
from flagprof.traces.io import json_text, stream
from vendor_files import HEALTHY, Work, counts, only, rocprof_json

each_block = pytest.mark.parametrize("block", [1, 150, 1 << 20])
LOOK_ALIKE = '}, {"start_timestamp": 1}], "hip_api": [{'


def document():
    return json.loads(rocprof_json(Work()).read_text())


def process_of(whole):
    return whole["rocprofiler-sdk-tool"][0]


def written(whole, **layout):
    path = Path("p_results.json")
    path.write_text(json.dumps(whole, **layout))
    return path


@each_block
@pytest.mark.parametrize(
    "layout",
    [{"separators": (",", ":")}, {"sort_keys": True, "indent": "\t"}, {"separators": (" \r\n, ", " " * 60 + ":\n")}],
    ids=["compact", "names last", "spaced"],
)
def test_order_and_white_space_change_nothing(cli, monkeypatch, layout, block):
    before = only(cli, rocprof_json(Work()))
    path = written(document(), **layout)
    monkeypatch.setattr(stream, "BLOCK", block)
    assert only(cli, path, "--no-cache") == before
    assert counts(before) == HEALTHY


@each_block
def test_what_looks_like_a_record_inside_another_is_none(monkeypatch, block):
    whole = document()
    process = process_of(whole)
    process["kernel_symbols"][0]["formatted_kernel_name"] = LOOK_ALIKE
    process["summary"] = [{"kernel_dispatch": [{"start_timestamp": "of another type"}]}]
    for call in process["buffer_records"]["hip_api"]:
        call["args"] = [{"start_timestamp": 1}, {"start_timestamp": 2}]
    monkeypatch.setattr(stream, "BLOCK", block)
    trace = readers.read(written(whole))
    assert (len(trace.kernels), len(trace.calls)) == (len(Work().kernels), len(Work().calls))
    assert LOOK_ALIKE in trace.strings


def test_each_process_has_its_own_names():
    whole, other = document(), process_of(document())
    for symbol in other["kernel_symbols"]:
        symbol["formatted_kernel_name"] = "other"
    other["metadata"]["pid"] = 7
    whole["rocprofiler-sdk-tool"].append(other)
    trace = readers.read(written(whole))
    is_other = trace.named(trace.kernels, re.compile("other"))
    assert is_other.tolist() == (trace.kernels["process"] == 7).tolist() == [False] * 5 + [True] * 5


def test_counter_records_stand_in_for_kernels():
    whole = document()
    process = process_of(whole)
    kernels = process["buffer_records"].pop("kernel_dispatch")
    process["callback_records"] = {"counter_collection": [{}, *({"dispatch_data": each} for each in kernels)]}
    trace = readers.read(written(whole))
    assert (len(trace.kernels), trace.info.partial_by_design) == (5, True)


def test_a_file_that_is_cut_anywhere_is_refused():
    path = rocprof_json(Work())
    content = path.read_bytes()
    for size in range(30, len(content), 7):
        path.write_bytes(content[:size])
        with pytest.raises(FlagprofError, match="cut off or corrupt"):
            readers.read(path)


@each_block
@pytest.mark.parametrize("place", [b'"metadata"', b'"end_timestamp"', b'"marker_api"'])
def test_an_error_gives_its_place_in_the_file(monkeypatch, place, block):
    path = rocprof_json(Work())
    before, _, after = path.read_bytes().rpartition(place)
    path.write_bytes(before + b"?" + place + after)
    monkeypatch.setattr(stream, "BLOCK", block)
    with pytest.raises(FlagprofError, match=rf"malformed.*\(byte {len(before)}\)"):
        readers.read(path)


def test_a_large_file_is_never_held_whole(monkeypatch):
    whole = document()
    for kernel in process_of(whole)["buffer_records"]["kernel_dispatch"]:
        kernel["dispatch_info"]["dispatch_id"] = 1
    large = Path("large_results.json")
    write_rocprof_json(written(whole), large, megabytes=1)
    monkeypatch.setattr(stream, "BLOCK", 10_000)
    monkeypatch.setattr(json_text, "MAX_ITEM", 20_000)
    assert len(readers.read(large).kernels) == large.read_bytes().count(b"dispatch_id") > 5000
