"""A node's files on their way into the launcher's run folder."""

import gzip
import io
import os
import tarfile
from pathlib import Path
from queue import SimpleQueue

import pytest

from flagprof.runner.archive import DamagedArchive, write_archive
from flagprof.runner.collection import Collection
from flagprof.runner.connection import Connection
from flagprof.runner.messages import Decoder, Message, MessageKind, OtherOutput
from flagprof.runner.transports import AgentCommand

RUN = Path("run")
NODE = 1
FILES = {
    "rank1/manifest.json": b"{}",
    "rank1/empty": b"",
    "rank1/d\u00e9j\u00e0 vu/" + "long" * 50: bytes(range(256)) * 1000,
    os.fsdecode(b"rank1/not-utf-8-\xff"): b"\r\n",
    "logs/node1.log": b"@flagprof 1 ready \n",
}
NAMES = ["rank1", "logs/node1.log"]


def files_under(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


@pytest.fixture
def archive():
    write_files(Path("node"), FILES)
    output = io.BytesIO()
    write_archive(output, Path("node"), NAMES)
    return output.getvalue()


@pytest.fixture
def collection():
    collection = Collection(RUN)
    assert collection.expect(NODE, NAMES) == NAMES
    return collection


def receive(collection, data):
    """Returns what is left on the connection."""
    source = io.BufferedReader(io.BytesIO(data))
    collection.receive(NODE, source, on_progress=lambda: None)
    return source.read()


def test_files_arrive_whole_and_the_connection_goes_on_after_them(archive, collection):
    assert receive(collection, archive + b"the next message\n") == b"the next message\n"
    assert not (RUN / "rank1").exists()
    collection.publish(NODE)
    collection.close()
    assert files_under(RUN) == FILES


def test_the_stream_is_a_standard_archive(archive):
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:gz") as opened:
        assert sorted(opened.getnames()) == sorted(FILES)


def test_only_what_is_missing_and_inside_the_run_is_asked_for(collection):
    (RUN / "rank2").mkdir(parents=True)
    assert collection.expect(2, ["rank1", "rank2", "rank3", "../rank4", os.path.abspath("rank5"), "."]) == ["rank3"]


def test_what_a_shared_disk_shows_late_is_not_overwritten(archive, collection):
    receive(collection, archive)
    ours = {"rank1/manifest.json": b"ours", "logs/node1.log": b"ours"}
    write_files(RUN, ours)
    collection.publish(NODE)
    collection.close()
    assert files_under(RUN) == ours


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:-1],
        lambda data: data[:5000] + b"a banner\n" + data[5000:],
        lambda data: data.replace(b"@flagprof", b"@FLAGPROF"),
    ],
    ids=["cut", "cut at the checksum", "other output in between", "changed content"],
)
def test_a_damaged_transfer_publishes_nothing(archive, collection, damage, capsys):
    with pytest.raises(DamagedArchive):
        receive(collection, damage(archive))
    collection.close()
    assert list(RUN.iterdir()) == []
    assert "rank1, logs/node1.log did not arrive" in capsys.readouterr().err


def test_only_plain_files_under_the_expected_names_are_unpacked(collection, tmp_path):
    members = [tarfile.TarInfo(name) for name in ("rank1/../../../out", str(tmp_path / "out"), "rank0/file")]
    link = tarfile.TarInfo("rank1/link")
    link.type = tarfile.SYMTYPE
    link.linkname = str(tmp_path)
    members += [link, tarfile.TarInfo("rank1/link/file"), tarfile.TarInfo("logs/node1.log")]
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as opened:
        for member in members:
            opened.addfile(member)
    receive(collection, gzip.compress(output.getvalue()))
    collection.publish(NODE)
    collection.close()
    assert files_under(tmp_path) == {"run/rank1/link/file": b"", "run/logs/node1.log": b""}


@pytest.mark.parametrize("is_damaged", [False, True], ids=["whole", "damaged"])
def test_a_connection_shows_banners_and_no_part_of_an_archive(archive, collection, is_damaged, capfd):
    if is_damaged:
        archive = archive[:5000] + b"a banner\n" + archive[5000:]
    (before,) = Message(NODE, MessageKind.ARCHIVE).lines()
    (after,) = Message(NODE, MessageKind.SENT).lines()
    Path("stream").write_bytes(b"Welcome\n" + before + archive + after + b"Goodbye\n")
    events = SimpleQueue()
    connection = Connection(AgentCommand(["cat", "stream"], [NODE], first_input=b""), collection, events.put)
    sent = events.get(timeout=60)
    lost = events.get(timeout=60)
    Connection.close_all([connection])
    assert sent.kind is MessageKind.SENT
    assert ("the transfer was damaged" in sent.text) == is_damaged
    assert lost.cause == "The connection ended with status 0: Goodbye"
    assert capfd.readouterr().err == "Welcome\nGoodbye\n"


def test_long_messages_of_two_nodes_can_be_mixed_line_by_line():
    messages = [Message(node, MessageKind.LOG, bytes([node]) * 2000) for node in (0, 1)]
    lines = [line for pair in zip(messages[0].lines(), messages[1].lines(), strict=True) for line in pair]
    decoder = Decoder()
    decoded = [decoder.feed(line) for line in [b"Welcome\n", *lines]]
    assert [each for each in decoded if each is not None] == [OtherOutput(b"Welcome\n"), *messages]
    assert max(map(len, lines)) <= 1024
