"""Digests that are damaged, outdated or from a later release, and when the profiler's own trace takes their place."""

import dataclasses
import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from flagprof.load import captures
from flagprof.model.events import NONE
from flagprof.sidecar.count import count
from flagprof.store import digest
from flagprof.store.folder import RankFolder
from flagprof.traces.readers import catalogue, formats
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
    count(RankFolder(folder), DIGEST2.stem)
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
        (lambda table: table.drop_columns(["link"]), {"summary_version": 0}, "no column link"),
        (lambda table: table, {"summary_version": 0, "strings": []}, "names that its strings lack"),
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


@pytest.fixture
def upgrade_readers(monkeypatch):
    """Give every reader a new version, which names the device `reread`, so that a result tells what was read."""

    def upgraded(declared):
        def read(path):
            trace = declared.read(path)
            trace.info.device = "reread"
            return trace

        return dataclasses.replace(declared, version=declared.version + 1, read=read)

    later = tuple(map(upgraded, catalogue.all_formats()))
    return lambda: monkeypatch.setattr(formats, "all_formats", lambda: later)


def copy_run(name, digest_version):
    shutil.copytree(DATA / "format1" / name, "run")
    folder = next(Path("run").glob("*/*"))
    if digest_version == 2:
        count(RankFolder(folder), next(folder.glob("*.parquet")).stem)
    return folder


@pytest.mark.parametrize("digest_version", [1, 2])
@pytest.mark.parametrize("name", ["run", "external"])
def test_the_profilers_files_are_read_again_once_their_reader_has_changed(cli, upgrade_readers, name, digest_version):
    copy_run(name, digest_version)
    before = only_rank(cli)
    assert before["device"] != "reread"
    upgrade_readers()
    assert only_rank(cli) == before | {"device": "reread"}


@pytest.mark.parametrize("digest_version", [1, 2])
@pytest.mark.parametrize("bytes_left", [0, 2000])
def test_an_outdated_digest_stands_where_the_trace_has_been_damaged(cli, upgrade_readers, bytes_left, digest_version):
    trace = raw_trace(copy_run("run", digest_version))
    before = only_rank(cli)
    trace.write_bytes(trace.read_bytes()[:bytes_left])
    upgrade_readers()
    assert only_rank(cli) == before


def lose_a_file(output):
    next(output.glob("*kernel_trace.csv")).unlink()


def lose_a_kernel_and_its_launch(output):
    for path in [*output.glob("*kernel_trace.csv"), *output.glob("*hip_api_trace.csv")]:
        path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))


def copy_into_itself(output):
    shutil.copytree(output, "copy")
    shutil.move("copy", output)


@pytest.mark.parametrize("digest_version", [1, 2])
@pytest.mark.parametrize("change", [lose_a_file, lose_a_kernel_and_its_launch, copy_into_itself])
def test_an_outdated_digest_stands_where_the_profilers_folder_has_changed(cli, upgrade_readers, change, digest_version):
    folder = copy_run("external", digest_version)
    before = only_rank(cli)
    change(folder / "rocprofv3")
    upgrade_readers()
    assert only_rank(cli) == before


def test_an_export_in_a_ranks_folder_is_not_taken_for_its_trace(cli, upgrade_readers):
    folder = copy_run("cupti", digest_version=1)
    before = only_rank(cli)
    assert cli("export", folder, "--step", 4, "-o", folder / "rank0-step4.json").returncode == 0
    upgrade_readers()
    assert only_rank(cli) == before


def test_a_digest_without_its_copies_is_not_complete(cli, current):
    rewrite(current, tables=["kernels", "later", "calls", "ranges", "operators"], summary_version=0)
    rank = only_rank(cli)
    assert (rank["kernels"], rank["completeness"]) == (33, "unknown")


def test_a_stored_summary_is_used_only_in_its_own_version(cli, current):
    planted = dataclasses.replace(digest.read_summary(current).rank, device="from the footer")
    trace = digest.read(current)
    digest.write(current, trace, planted, captures.SUMMARY_VERSION)
    assert only_rank(cli)["device"] == "from the footer"
    digest.write(current, trace, planted, captures.SUMMARY_VERSION - 1)
    assert only_rank(cli)["device"] == "NVIDIA H200"
