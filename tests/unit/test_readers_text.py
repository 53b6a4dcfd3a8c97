"""Traces in the encodings and with the line ends that editors, spreadsheets and damaged exporters leave."""

import codecs
import json
from pathlib import Path

import pytest

import vendor_files as files
from flagprof.traces import readers
from flagprof.traces.io import stream
from synthetic import steady
from vendor_files import Work, only

SUMMARY = "# PID:1\nName,Calls,TotalDurationNs\ncafé,2,30\nadd,1,5\nTotal,3,35\n"


def kineto(work):
    return steady(kernels=[("add", 10), ("é→é", 10)]).write()


def bare_array(work):
    path = kineto(work)
    path.write_text(json.dumps(json.loads(path.read_text())["traceEvents"]))
    return path


each_json = pytest.mark.parametrize("write", [kineto, bare_array, files.hipprof_json, files.rocprof_json])


def totals(content):
    Path("s.csv").write_bytes(content)
    info = readers.read(Path("s.csv")).info
    assert info.losses == info.doubts == []
    return {total.name: total.calls for total in info.totals}


@pytest.mark.parametrize("block", [1, 1 << 20], ids=["byte by byte", "whole"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_csv_with_a_byte_order_mark(monkeypatch, encoding, ending, block):
    monkeypatch.setattr(stream, "BLOCK", block)
    assert totals(f"\ufeff{SUMMARY}".replace("\n", ending).encode(encoding)) == {"café": 2, "add": 1}


def test_csv_in_latin_1_loses_only_the_character():
    assert totals(SUMMARY.encode("latin-1")) == {"caf\ufffd": 2, "add": 1}


@pytest.mark.parametrize("text", [SUMMARY, SUMMARY.removeprefix("# PID:1\n")], ids=["comment first", "header first"])
def test_concatenated_csv_with_a_byte_order_mark_in_each_part(text):
    assert totals(text.encode("utf-8-sig") * 2) == {"café": 4, "add": 2}


@each_json
@pytest.mark.parametrize("marks", [1, 2])
def test_json_with_byte_order_marks(cli, write, marks):
    path = write(Work())
    before = only(cli, path)
    path.write_bytes(codecs.BOM_UTF8 * marks + b"\r\n" + path.read_bytes())
    assert only(cli, path) == before


@each_json
def test_a_stray_byte_in_a_name_is_repaired_and_reported(write):
    path = write(Work())
    kernels = len(readers.read(path).kernels)
    path.write_bytes(path.read_bytes().replace(b'"add"', b'"add\xe9"'))
    trace = readers.read(path)
    assert (len(trace.kernels), len(trace.info.repairs), trace.info.losses) == (kernels, 1, [])
    assert "add\ufffd" in trace.strings


def test_a_stray_byte_in_what_is_not_read_is_no_repair():
    path = files.rocprof_json(Work())
    path.write_bytes(path.read_bytes().replace(b"TOKEN", b"TOK\xc9N"))
    assert readers.read(path).info.repairs == []


def test_the_place_of_a_repair_counts_bytes_and_not_characters():
    path = kineto(Work())
    text = json.dumps(json.loads(path.read_text()), ensure_ascii=False)
    before, _, after = text.encode().rpartition(b'"add"')
    path.write_bytes(before + b'"add\xe9"' + after)
    assert not before.isascii()
    assert readers.read(path).info.repairs == [f"1 invalid event(s) were repaired, at byte {before.rindex(b'{')}"]
