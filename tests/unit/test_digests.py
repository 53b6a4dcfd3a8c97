"""Digests that are damaged, outdated or from a later release, and when the profiler's own trace takes their place."""

import dataclasses
import gzip
import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from flagprof.load import captures
from flagprof.model.events import NONE
from flagprof.store import digest
from support import DATA

DIGEST2 = DATA / "digest2" / "rank0-step2.parquet"


@pytest.fixture
def folder():
    """A rank's folder with a trace of 33 kernels, and its digest of version 1."""
    shutil.copytree(DATA / "format1" / "run", "run")
    return next(Path("run").glob("*/*"))


@pytest.fixture
def current(folder):
    """The path of an up-to-date digest, which has taken the old one's place."""
    trace = captures.readers.read(raw_trace(folder))
    summary = digest.read_summary(DIGEST2).rank
    digest.write(folder / DIGEST2.name, trace, summary, captures.SUMMARY_VERSION)
    return folder / DIGEST2.name


def raw_trace(folder):
    return next(folder.glob("*.json.gz"))


def rewrite(path, change_rows=lambda table: table, **footer_changes):
    footer = dict(pq.read_metadata(path).metadata)
    del footer[b"ARROW:schema"]
    footer |= {key.encode(): json.dumps(value).encode() for key, value in footer_changes.items()}
    pq.write_table(change_rows(pq.read_table(path)).replace_schema_metadata(footer), path)


def only_rank(cli):
    (rank,) = cli("steps", "run", "--json").json["ranks"]
    return rank


def rename_the_device_in_the_trace(folder):
    """So that a result tells which of the two files was read."""
    path = raw_trace(folder)
    path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes()).replace(b"NVIDIA H200", b"reread")))


@pytest.mark.parametrize("version", [1, 2])
def test_an_unknown_column_and_an_unknown_table_are_passed_over(cli, folder, version):
    def add_column_and_table(table):
        later_rows = table.slice(0, 3).set_column(table.schema.get_field_index("table"), "table", [[5] * 3])
        table = pa.concat_tables([table, later_rows.cast(table.schema)])
        return table.add_column(0, "bytes", pa.array(["text"] * len(table)))

    raw_trace(folder).unlink()
    before = only_rank(cli)
    path = folder / DIGEST2.name
    if version == 1:
        rewrite(path, add_column_and_table, later=1)
    else:
        shutil.copy(DIGEST2, path)
        tables = ["kernels", "copies", "calls", "ranges", "operators", "collectives"]
        rewrite(path, add_column_and_table, later=1, tables=tables, summary_version=0)
    assert only_rank(cli) == before
    assert before["kernels"] == 33


def test_tables_are_known_by_name_in_any_order(current):
    def reverse(table):
        return table.set_column(table.schema.get_field_index("table"), "table", pc.subtract(4, table["table"]))

    before = digest.read(current)
    rewrite(current, reverse, tables=["operators", "ranges", "calls", "copies", "kernels"])
    after = digest.read(current)
    assert len(before.kernels) == 33
    assert all((after.tables[name] == table).all() for name, table in before.tables.items())


def test_an_absent_column_reads_as_none(current):
    rewrite(current, lambda table: table.drop_columns(["graph", "lane"]))
    kernels = digest.read(current).kernels
    assert (set(kernels["graph"]), set(kernels["lane"])) == ({NONE}, {NONE})


def test_an_absent_table_reads_as_null_and_not_as_zero(cli):
    shutil.copytree(DATA / "format1" / "watched", "run")
    folder = next(Path("run").glob("*/*"))
    raw_trace(folder).unlink()
    tables = ["kernels", "copies", "calls", "ranges"]
    rewrite(next(folder.glob("*.parquet")), flagprof_digest=2, tables=tables, summary_version=0)
    captured = [step for step in only_rank(cli)["steps"] if step["kernels"] is not None]
    assert [(step["step"], step["operators"]) for step in captured] == [(7, None), (8, None)]


@pytest.mark.parametrize(
    ("change_rows", "footer", "phrase"),
    [
        (lambda table: table.drop_columns(["duration_ns"]), {"summary_version": 0}, "no column duration_ns"),
        (lambda table: table, {"summary_version": 0, "tables": ["calls", "ranges"]}, "no table of kernels"),
        (lambda table: table, {"flagprof_digest": 99}, "Upgrade flagprof"),
    ],
)
def test_a_digest_that_cannot_be_read_gives_way_to_the_trace_or_is_named(
    cli, folder, current, change_rows, footer, phrase
):
    rewrite(current, change_rows, **footer)
    assert only_rank(cli)["completeness"] == "complete"
    raw_trace(folder).unlink()
    rank = only_rank(cli)
    assert rank["completeness"] == "lossy"
    assert phrase in rank["warnings"][0]


def test_a_digest_that_is_cut_off_gives_way_to_the_trace(cli, current):
    current.write_bytes(current.read_bytes()[:500])
    assert only_rank(cli)["kernels"] == 33


def test_the_trace_is_read_again_only_once_its_reader_has_a_new_version(cli, folder, current, monkeypatch):
    rename_the_device_in_the_trace(folder)
    assert only_rank(cli)["device"] == "NVIDIA H200"
    raised = {name: version + 1 for name, version in captures.reader_versions().items()}
    monkeypatch.setattr(captures, "reader_versions", lambda: raised)
    assert only_rank(cli)["device"] == "reread"


def test_a_digest_of_version_1_is_older_than_every_reader(cli, folder):
    rename_the_device_in_the_trace(folder)
    assert only_rank(cli)["device"] == "reread"


@pytest.mark.parametrize("bytes_left", [0, 2000])
def test_an_outdated_digest_stands_where_the_trace_has_been_damaged_since(cli, folder, bytes_left):
    raw_trace(folder).write_bytes(raw_trace(folder).read_bytes()[:bytes_left])
    rank = only_rank(cli)
    assert (rank["kernels"], rank["completeness"]) == (33, "complete")


def test_an_outdated_digest_stands_where_the_profilers_folder_was_copied_in_part(cli):
    shutil.copytree(DATA / "format1" / "external", "run")
    next(Path("run").rglob("*kernel_trace.csv")).unlink()
    rank = only_rank(cli)
    assert (rank["kernels"], rank["completeness"]) == (9, "complete")


def test_a_stored_summary_is_used_only_in_its_own_version(cli, current):
    planted = dataclasses.replace(digest.read_summary(current).rank, device="from the footer")
    trace = digest.read(current)
    digest.write(current, trace, planted, captures.SUMMARY_VERSION)
    assert only_rank(cli)["device"] == "from the footer"
    digest.write(current, trace, planted, captures.SUMMARY_VERSION - 1)
    assert only_rank(cli)["device"] == "NVIDIA H200"
