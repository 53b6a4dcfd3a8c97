"""Compressed traces, and zip and tar archives of traces, folders and run directories."""

import bz2
import gzip
import io
import json
import lzma
import os
import shutil
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest

import flagprof
from flagprof.load.loader import load
from flagprof.load.options import LoadOptions
from flagprof.traces.io import archives, stream
from support import DATA, SHARED, assert_refused, needs_shared, run
from synthetic import steady
from vendor_files import HEALTHY, WRITERS, Work, counts, only

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

COMPRESSORS = {"gz": gzip.compress, "zst": zstd.compress, "xz": lzma.compress, "bz2": bz2.compress}
each_archive = pytest.mark.parametrize("ending", ["zip", "tar", "tar.gz", "tar.zst", "tar.xz", "tar.bz2"])


def packed(name, members):
    """`members` are pairs of a name and bytes."""
    data = io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
            for member, content in members:
                archive.writestr(member, content)
    else:
        with tarfile.open(fileobj=data, mode="w") as archive:
            for member, content in members:
                info = tarfile.TarInfo(member)
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(COMPRESSORS.get(name.rpartition(".")[2], bytes)(data.getvalue()))
    return path


def files_of(folder):
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return [(str(path.relative_to(folder)), path.read_bytes()) for path in paths]


def trace(rank):
    return steady(rank=rank).text().encode()


def two_ranks():
    return [(f"job/rank{rank}.json", trace(rank)) for rank in (0, 1)]


def outcome(cli, path):
    result = cli("steps", path, "--json").json
    return result["completeness"], [(rank["rank"], rank["kernels"]) for rank in result["ranks"]]


@pytest.mark.parametrize("ending", ["zst", "xz", "bz2"])
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_may_be_compressed(cli, name, ending):
    main = Path(WRITERS[name](Work()))
    for path in list(Path().iterdir()):
        Path(f"{path}.{ending}").write_bytes(COMPRESSORS[ending](path.read_bytes()))
        path.unlink()
    assert counts(only(cli, f"{main}.{ending}")) == counts(only(cli, ".")) == HEALTHY


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_may_be_in_an_archive_with_its_neighbours(cli, name):
    WRITERS[name](Work())
    archive = packed("out/all.zip", files_of("."))
    assert counts(only(cli, archive)) == HEALTHY


@pytest.mark.parametrize("ending", ["zst", "xz", "bz2"])
def test_compressed_data_in_several_frames_and_cut_off(cli, ending):
    text = trace(0)
    first, second = (COMPRESSORS[ending](part) for part in (text[:3000], text[3000:]))
    Path("whole").write_bytes(first + second)
    Path("cut").write_bytes(first + second[:20])
    assert outcome(cli, "whole") == ("complete", [(0, 8)])
    cut = only(cli, "cut")
    assert (cut["completeness"], "is cut off after 3,000 bytes" in cut["warnings"][0]) == ("lossy", True)


@each_archive
def test_an_archive_of_ranks_is_read_as_their_folder(cli, ending):
    archive = packed(f"job.{ending}", [*two_ranks(), ("__MACOSX/job/._rank0.json", b"\0\5"), ("notes.txt", b"hi")])
    assert outcome(cli, archive) == outcome(cli, ".") == ("complete", [(0, 8), (1, 8)])
    assert f"job.{ending}!/job/rank1.json" in cli("steps", archive).stdout
    assert os.listdir() == [archive.name]


@pytest.mark.parametrize("folder", ["pipeline/run", "format1/external", "format1/watched"])
@pytest.mark.parametrize("command", ["steps", "kernels", "ranks", "collectives", "explain"])
def test_an_archive_of_a_run_directory_gives_the_same_answers(cli, folder, command):
    shutil.copytree(DATA / folder, "run")
    expected = cli(command, "run", "--json")
    packed("a.tar.gz", files_of("run"))
    shutil.rmtree("run")
    found = cli(command, "a.tar.gz", "--json")
    assert found.returncode == expected.returncode
    assert found.stdout.replace("a.tar.gz!", "run").replace("a.tar.gz", "run") == expected.stdout


def test_the_commands_that_write_take_an_archive(cli):
    archive = packed("job.zip", two_ranks())
    for words in (("export", "-o", "out.json"), ("baseline", "-o", "base.json"), ("report", "-o", "page.html")):
        assert cli(*words, archive).returncode == 0
    assert outcome(cli, "out.json") == ("complete", [(0, 8), (1, 8)])
    assert cli("diff", "base.json", archive, "--json").json["verdict"] == "no_change"
    assert_refused(cli("report", archive, "-o", archive, "--force"))
    assert_refused(cli("steps", archive, "--scheduler", "tcp://127.0.0.1:1"), "Unpack it first")


def test_a_rank_is_named_by_its_archive(cli):
    nameless = json.dumps({"schemaVersion": 1, "traceEvents": steady().events}).encode()
    packed("job/rank3.tar.gz", [("out/trace.json", nameless)])
    packed("job/rank4.zip", [("trace.json", nameless)])
    assert outcome(cli, "job") == ("complete", [(3, 8), (4, 8)])


@pytest.mark.parametrize("name", ["rank1.zip", "rank1.json.zip", "all.zip"])
def test_what_lies_unpacked_beside_its_archive_counts_once(cli, name):
    steady(rank=1).write("job/rank1.json")
    packed(f"job/{name}", [("rank1.json", trace(1))])
    assert outcome(cli, "job") == ("complete", [(1, 8)])


def test_beside_traces_only_an_archive_named_like_one_is_opened(cli):
    steady(rank=0).write("job/rank0.json")
    packed("job/data.tar.gz", [("rank1.json", trace(1))])
    packed("job/rank2.tar", [("log.txt", b"no trace")])
    result = cli("steps", "job", "--json").json
    assert [rank["rank"] for rank in result["ranks"]] == [0]
    assert "data.tar.gz is packed with tar, and was not opened" in result["ignored"][0]
    assert (result["completeness"], "rank2.tar holds no trace" in result["unreadable"][0]) == ("lossy", True)


def test_archives_in_archives_end_at_a_depth(cli):
    archive = packed("0.tar.gz", two_ranks())
    for depth in (1, 2, 3):
        assert outcome(cli, archive) == ("complete", [(0, 8), (1, 8)])
        archive = packed(f"{depth}.zip", [(archive.name, archive.read_bytes())])
    assert_refused(cli("steps", archive), "inside 3 other archives")


@pytest.mark.parametrize("ending", ["zip", "tar"])
def test_no_name_from_an_archive_reaches_the_disk(cli, ending, tmp_path, monkeypatch):
    Path("a/scratch").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "a/scratch"))
    names = ["../../rank0.json", f"{tmp_path}/rank1.json", "plain/rank2.json"]
    archive = packed(f"a/job.{ending}", [(name, trace(rank)) for rank, name in enumerate(names)])
    assert outcome(cli, archive) == ("complete", [(0, 8), (1, 8), (2, 8)])
    assert sorted(path.name for path in tmp_path.rglob("*") if path.is_file()) == ["1", "2", "3", archive.name]


def test_the_temporary_files_go_with_the_process(tmp_path, monkeypatch):
    Path("scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    result = run(sys.executable, "-m", "flagprof", "steps", packed("job.zip", two_ranks()), "--check")
    assert (result.returncode, os.listdir("scratch")) == (0, [])


def test_a_link_is_missed_and_not_followed(cli):
    outside = steady(rank=2).write("outside.json").absolute()
    with tarfile.open(packed("job.tar", two_ranks()), "a") as archive:
        link = tarfile.TarInfo("job/rank2.json")
        link.type, link.linkname = tarfile.SYMTYPE, str(outside)
        archive.addfile(link)
    assert outcome(cli, "job.tar") == ("lossy", [(0, 8), (1, 8)])


@pytest.mark.parametrize("name", ["job/rank0.json", "job/rank0.json/rank2.json", "job", ".."])
def test_a_member_whose_name_is_taken_is_missed(cli, name):
    assert outcome(cli, packed("job.tar", [*two_ranks(), (name, trace(2))])) == ("lossy", [(0, 8), (1, 8)])


def test_a_tar_is_never_complete_wherever_it_is_cut(cli):
    whole = packed("job.tar", two_ranks()).read_bytes()
    with tarfile.open("job.tar") as archive:
        second = archive.getmembers()[1].offset
    for size in (second, second + 100, second + 512, second + 2000):
        Path("job.tar").write_bytes(whole[:size])
        assert outcome(cli, "job.tar") == ("lossy", [(0, 8)])
    Path("job.tar").write_bytes(whole[:second] + b"x" + whole[second + 1 :])
    assert outcome(cli, "job.tar") == ("lossy", [(0, 8)])


def test_a_damaged_zip(cli):
    whole = packed("job.zip", two_ranks()).read_bytes()
    inside = whole.index(b"job/rank1.json") + 60
    Path("job.zip").write_bytes(whole[:inside] + b"????" + whole[inside + 4 :])
    assert outcome(cli, "job.zip") == ("lossy", [(0, 8)])
    Path("job.zip").write_bytes(whole[:inside])
    assert_refused(cli("steps", "job.zip"), "cut off or corrupt")


@each_archive
def test_any_damage_ends_in_a_message_or_a_true_verdict(ending):
    whole = packed(f"job.{ending}", two_ranks()).read_bytes()
    places = range(0, len(whole), len(whole) // 40)
    damaged = [whole[:place] for place in places]
    damaged += [whole[:place] + b"\xff" + whole[place + 1 :] for place in places if ending != "tar"]
    refused = 0
    for index, data in enumerate(damaged):
        Path(f"{index}.{ending}").write_bytes(data)
        try:
            result = load(Path(f"{index}.{ending}"), LoadOptions(use_cache=False))
        except flagprof.FlagprofError:
            refused += 1
        else:
            assert result.completeness != "complete" or [rank.kernels for rank in result.ranks] == [8, 8], index
    assert refused


@pytest.mark.parametrize("ending", ["zip", "tar.gz", "tar.zst"])
def test_the_limit_on_inflation_holds_for_all_members_together(cli, ending, monkeypatch):
    monkeypatch.setattr(stream, "_UNCHECKED_BYTES", 4 << 20)
    archive = packed(f"job.{ending}", [(f"{number}.json", bytes(2 << 20)) for number in range(4)])
    assert_refused(cli("steps", archive), "inflates more than 500 times")


def test_compression_inside_an_archive_gets_no_second_allowance(cli, monkeypatch):
    monkeypatch.setattr(stream, "_UNCHECKED_BYTES", 1 << 20)
    inner = gzip.compress(trace(0)[:-3] + b" " * (4 << 20), compresslevel=1)
    Path("rank0.json.gz").write_bytes(inner)
    assert only(cli, "rank0.json.gz")["kernels"] == 8
    assert_refused(cli("steps", packed("job.zip", [("rank0.json.gz", inner)])), "inflates more than 500 times")


def test_too_many_members(cli, monkeypatch):
    monkeypatch.setattr(archives, "MAX_MEMBERS", 1)
    assert_refused(cli("steps", packed("job.zip", two_ranks())), "members")


def test_an_unfinished_database_is_seen_in_an_archive(cli):
    Path(f"{WRITERS['nsys'](Work())}-journal").touch()
    assert_refused(cli("steps", packed("out/job.zip", files_of("."))), "killed")


def test_a_report_of_nsys_is_exported_from_where_it_is_packed(cli, nsys):
    program = "import nvtx\nwith nvtx.annotate('step 7'): pass"
    assert run("nsys", "profile", "-t", "nvtx", "-s", "none", "-o", "r", sys.executable, "-c", program).returncode == 0
    report = Path("r.nsys-rep").read_bytes()
    Path("r.nsys-rep.zst").write_bytes(zstd.compress(report))
    for path in ("r.nsys-rep.zst", packed("job.zip", [("r.nsys-rep", report)])):
        assert list(counts(only(cli, path))) == [7]


def test_an_archive_that_was_replaced_is_read_again(cli):
    assert outcome(cli, packed("job.zip", two_ranks())) == ("complete", [(0, 8), (1, 8)])
    assert outcome(cli, packed("job.zip", [("job/rank0.json", trace(5))])) == ("complete", [(5, 8)])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rank1.7z", b"7z\xbc\xaf\x27\x1c"),
        ("rank1.json.zst", b""),
        ("rank1.zst", zstd.compress(b"{}")[:7]),
        ("rank1.zip", b""),
    ],
)
def test_a_packed_rank_that_cannot_be_read_is_missed(cli, name, content):
    steady(rank=0).write("job/rank0.json")
    Path("job", name).write_bytes(content)
    Path("job/rank2.log.zst").write_bytes(zstd.compress(b"a log"))
    packed("job/rank3.pth.tar", [("rank3.json", trace(3))])
    result = cli("steps", "job", "--json").json
    (message,) = result["unreadable"]
    assert (name in message, len(result["ranks"])) == (True, 1)


@needs_shared
def test_the_reported_folder_with_a_zstd_rank(cli):
    verdict, ranks = outcome(cli, SHARED / "reported/skipped_file")
    assert (verdict, ranks) == ("complete", [(0, 6), (1, 6)])
