"""`status` on folders of Flight Recorder dumps."""

import gzip
import json
import pickle
import random
import shutil
from pathlib import Path

import pytest
from hung_job import Job, write
from hypothesis import given
from hypothesis import strategies as st

import flagprof
from flagprof.traces.io.pickles import load_plain
from support import SHARED, assert_refused, needs_shared

REAL = {"gpu_error": [12, 14], "held_gil": [9, 14], "tp2_pp2_dp2": [5]}
LAYOUTS = [(2, 2, 2), (4, 1, 2), (1, 4, 1), (1, 1, 4), (2, 3, 1), (2, 4, 2)]


def answer(path="dumps"):
    status = flagprof.status(path)
    return status["culprits"], status["suspects"]


def stuck_on_host(rank=5, **layout):
    job = Job(**layout)
    job.host_stops_at[rank] = 3 * job.step_length[rank] + 2
    return job.dumps()


@needs_shared
@pytest.mark.parametrize("name", REAL)
def test_real_hangs_give_exactly_their_culprits_pickled_or_as_json(cli, name):
    result = cli("status", SHARED / "hangs" / name, "--json", "--check")
    assert (result.returncode, result.json["state"]) == (1, "stalled")
    assert (result.json["culprits"], result.json["suspects"]) == (REAL[name], [])
    Path("json").mkdir()
    for file in (SHARED / "hangs" / name).iterdir():
        Path("json", f"{file.name}.json").write_text(json.dumps(load_plain(file.read_bytes())))
    assert answer("json") == (REAL[name], [])


@needs_shared
@pytest.mark.parametrize("name", REAL)
def test_no_healthy_rank_of_a_real_hang_is_accused_whichever_dump_is_missing(name):
    files = sorted((SHARED / "hangs" / name).iterdir())
    for missing in files:
        shutil.rmtree("dumps", ignore_errors=True)
        shutil.copytree(missing.parent, "dumps", ignore=lambda *_, left_out=missing.name: [left_out])
        culprits, suspects = answer()
        assert set() < set(culprits) <= set(REAL[name]) <= {*culprits, *suspects}, missing.name


@needs_shared
def test_finished_batches_of_messages_do_not_look_unfinished_where_only_unfinished_entries_are_dumped():
    dumps = {}
    for file in (SHARED / "hangs" / "tp2_pp2_dp2").iterdir():
        dump = dumps[int(file.name.rpartition("_")[2])] = load_plain(file.read_bytes())
        dump["entries"] = [entry for entry in dump["entries"] if entry["state"] != "completed"]
    assert answer(write(dumps)) == ([5], [])


@pytest.mark.parametrize("only_unfinished", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_rank_that_stops_anywhere_on_its_host_is_the_only_one_named(layout, only_unfinished):
    seeded = random.Random(0)
    for _ in range(12):
        job = Job(*layout)
        rank = seeded.randrange(job.size)
        job.host_stops_at[rank] = 3 * job.step_length[rank] + seeded.randrange(job.step_length[rank])
        assert answer(write(job.dumps(only_unfinished))) == ([rank], []), job.host_stops_at


@pytest.mark.parametrize("only_unfinished", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_failed_gpu_is_named_or_suspected_and_nobody_else_is_accused(layout, only_unfinished):
    seeded = random.Random(0)
    for _ in range(12):
        job = Job(*layout)
        rank = seeded.randrange(job.size)
        index = job.gpu_stops_at[rank] = 3 * job.step_length[rank] + seeded.randrange(job.step_length[rank])
        culprits, suspects = answer(write(job.dumps(only_unfinished)))
        if " " in job.calls[rank][index].name:  # The two ends number their messages apart.
            assert culprits in ([], [rank]) and rank in culprits + suspects, (rank, index)
        else:
            assert (culprits, suspects) == ([rank], []), (rank, index)


@pytest.mark.parametrize("layout", [layout for layout in LAYOUTS if layout[0] > 1])
def test_a_rank_that_skips_a_collective_is_the_only_one_named(layout):
    seeded = random.Random(0)
    for _ in range(12):
        job = Job(*layout)
        rank = seeded.randrange(job.size)
        step = range(4 * job.step_length[rank], 5 * job.step_length[rank])
        index = seeded.choice([index for index in step if "TENSOR" in job.calls[rank][index].description])
        del job.calls[rank][index]
        assert answer(write(job.dumps())) == ([rank], []), (rank, index)


def test_the_dumps_of_a_healthy_job_accuse_nobody_and_prove_nothing(cli):
    result = cli("status", write(Job().dumps()), "--json", "--check")
    assert (result.returncode, result.json["state"], result.json["culprits"]) == (3, "unknown", [])


def test_a_collective_that_all_have_joined_gives_suspects_and_no_culprit():
    dumps = Job(1, 1, 4).dumps()
    for dump in dumps.values():
        dump["entries"][-1]["state"] = "scheduled"
    assert answer(write(dumps)) == ([], [0, 1, 2, 3])
    dumps[2]["entries"][-1]["input_sizes"] = [[9]]
    assert answer(write(dumps)) == ([2], [])


@pytest.mark.parametrize("damage", ["deleted", "empty", "cut", "noise"])
def test_a_dump_that_cannot_be_read_is_named_with_what_that_leaves_open(cli, damage):
    def spoil(rank):
        file = Path("dumps", f"trace_{rank}")
        data = {"empty": b"", "cut": file.read_bytes()[:900], "noise": random.Random(0).randbytes(900)}.get(damage)
        file.unlink() if data is None else file.write_bytes(data)

    write(stuck_on_host())
    spoil(4)
    assert answer() == ([5], [4])
    shown = cli("status", "dumps").stdout
    assert "Nothing can be read of rank 4. A rank that is not here may be at fault" in shown
    assert ("trace_4 is no whole dump" in shown) == (damage != "deleted")
    spoil(5)
    assert answer() == ([], [4, 5])
    write(stuck_on_host())
    spoil(5)
    assert answer() == ([5], [])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_dumps_that_were_saved_again_or_compressed_give_the_same_answer(encoding):
    for file in list(Path(write(stuck_on_host(), as_json=True)).iterdir()):
        text = json.dumps(json.loads(file.read_text()), indent=2).replace("\n", "\r\n")
        file.with_suffix(".json.gz").write_bytes(gzip.compress(text.encode(encoding)))
        file.unlink()
    Path("dumps", "slurm-1234.out").write_text("a log")
    assert answer() == ([5], [])


def test_a_dumps_own_stacks_show_where_a_rank_made_its_call():
    dumps = stuck_on_host()
    frames = [{"name": "all_reduce", "filename": "/site/torch/c10d.py", "line": 1}]
    for entry in dumps[4]["entries"]:
        entry["frames"] = [*frames, {"name": "layer\x1b[2J", "filename": "/job/model.py", "line": 31}]
    assert flagprof.status(write(dumps))["ranks"][4]["line"] == "model.py:31 layer\x1b[2J"


def test_folders_that_are_not_one_hangs_are_refused(cli):
    Path("empty").mkdir()
    assert_refused(cli("status", "empty"), "neither a run", "profile_watch")
    Path("two").mkdir()
    for name in ("first", "second"):
        write(stuck_on_host(), f"two/{name}")
    assert_refused(cli("status", "two"), "two dumps of rank 0", "folder of one hang")
    write({rank + 1: dump for rank, dump in stuck_on_host().items()}, "shifted")
    assert_refused(cli("status", "shifted"), "lists a group without that rank")


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


def doubling(levels):
    value = ()
    for _ in range(levels):
        value = (value, value)
    return value


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (pickle.dumps({"pg_config": Touches()}), "only plain values"),
        (b"\x80\x02" + b"]" * 100_000 + b"a" * 99_999 + b".", "nested"),
        (b"\x80\x02})" + b"\x85" * 1_000_000 + b"Ns.", "nested"),
        (pickle.dumps(doubling(30)), "more values"),
        (b"\x80\x02]r\xff\xff\xff\x7f.", "no whole pickle"),
        (b'{"pg_config": ' + b"[" * 100_000, "recursion"),
        (b"\x80" + bytes(64 << 20), "limit of 64 MiB"),
    ],
    ids=["class", "lists", "tuples", "doubling", "memo", "json", "size"],
)
def test_a_dump_that_is_no_plain_data_is_named_and_runs_nothing(data, reason):
    write(stuck_on_host())
    Path("dumps/trace_0").write_bytes(data)
    status = flagprof.status("dumps")
    assert (status["culprits"], status["missing_ranks"]) == ([5], [0])
    assert reason in status["unreadable"][0]
    assert not Path("touched").exists()


PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=12,
)


@given(PLAIN, st.integers(0, 5))
def test_plain_values_come_back_from_every_protocol(value, protocol):
    assert load_plain(pickle.dumps([value, value], protocol)) == [value, value]


def test_a_dump_with_any_byte_changed_gives_an_answer_or_is_named(cli):
    file = Path(write(stuck_on_host(1, tensor=2, pipeline=1, data=1)), "trace_0")
    clean = file.read_bytes()
    seeded = random.Random(0)
    for _ in range(300):
        changed = bytearray(clean)
        changed[seeded.randrange(len(clean))] = seeded.randrange(256)
        file.write_bytes(changed)
        assert "Traceback" not in cli("status", "dumps").stderr
