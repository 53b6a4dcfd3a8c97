"""Collectives from the record of their call to the rows of `flagprof collectives`."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import flagprof
from flagprof.model.collectives import Group, Message, Operation, label, parse_label, parse_series, series_label
from simulation import ACTIVATION_BYTES, GRADIENT_BYTES, QUIET, Job
from support import DATA, assert_refused
from synthetic import Kineto, steady

COUNTS = st.none() | st.integers(0, 10**15)
RANKS = st.lists(st.integers(0, 99_999), min_size=1, max_size=9, unique=True).map(tuple) | st.builds(
    lambda start, count, stride: tuple(range(start, start + count * stride, stride)),
    st.integers(0, 99),
    st.integers(1, 99),
    st.integers(1, 99),
)


def rows(cli, *words):
    return {(row["kind"], row["operation"]): row for row in cli("collectives", *words, "--json").json["collectives"]}


def record(trace, ts, name, elements=(1, 1), ranks=(0, 1), dur=10, **more):
    fields = {
        "Collective name": name,
        "dtype": "Byte",
        "In msg nelems": elements[0],
        "Out msg nelems": elements[1],
        "Group size": len(ranks),
        "Process Group Name": "0",
        "Process Group Description": "default_pg",
        "Process Group Ranks": str(list(ranks)),
    }
    trace.event("cpu_op", "record_param_comms", ts, dur, **(fields | more))


def job_of(call, ranks=2):
    """Two steps on each rank, each made by `call(trace, rank, start)`. Every clock is different."""
    for rank in range(ranks):
        trace = Kineto(distributedInfo={"rank": rank, "world_size": ranks})
        for step in range(2):
            start = 10**8 * (rank + 1) + 10**6 * step
            trace.step(step, start, 900_000)
            call(trace, rank, start + 10)
        trace.write(f"job/{rank}.json")
    return "job"


@given(st.sampled_from(Operation), st.text(), st.text(), RANKS, COUNTS, COUNTS)
def test_a_label_reads_back(operation, name, description, ranks, size, peer):
    message = Message(operation, Group(name, description, ranks, len(ranks), "nccl"), size, peer)
    assert parse_label(label(message)) == message
    assert not set(label(message)) & set('"\\\n')


@given(st.text())
def test_any_name_is_a_label_or_none(text):
    assert parse_label("collective:send " + text).operation is Operation.SEND
    assert parse_label("x" + text) is None


@pytest.mark.parametrize(
    ("name", "elements", "microseconds", "gigabytes_per_s"),
    [
        ("allreduce", (2**33, 2**33), 63_896, 235.26),
        ("_allgather_base", (2**30, 2**33), 33_646, 223.39),
        ("_reduce_scatter_base", (2**33, 2**30), 33_646, 223.39),
        ("broadcast", (2**33, 2**33), 36_896, 232.81),
    ],
)
def test_bus_bandwidth_is_that_of_nccl_tests(cli, name, elements, microseconds, gigabytes_per_s):
    """Its published figures for eight A100s. The last rank comes 7 ms after the first."""

    def call(trace, rank, start):
        record(trace, start, name, elements, ranks=range(8))
        trace.kernel(
            "ncclDevKernel_Generic", start + 1, ts=start + 1000 * rank + 5, dur=microseconds + 1000 * (7 - rank)
        )

    (row,) = rows(cli, job_of(call, ranks=8)).values()
    assert round(row["bus_bytes_per_s"] / 1e9, 2) == gigabytes_per_s
    assert (row["bytes"], row["transfer_ns"], row["wait_ns"]) == (2**33, microseconds * 1000, 3_500_000)


def test_rows_by_kind_and_operation(cli):
    found = rows(cli, Job(noise=QUIET).write(), "--rank", 0)
    assert {key: (row["group_size"], row["calls"], row["bytes"]) for key, row in found.items()} == {
        ("tensor", "all_reduce"): (2, 8, 8 * ACTIVATION_BYTES),
        ("pipeline", "send"): (2, 4, 4 * ACTIVATION_BYTES),
        ("pipeline", "recv"): (2, 4, 4 * ACTIVATION_BYTES),
        ("data", "all_reduce"): (2, 1, GRADIENT_BYTES),
        ("model", "all_reduce"): (4, 1, 4),
    }
    assert found["pipeline", "send"]["wait_ns"] == 0  # A batch's waiting goes to its receive.
    assert found["pipeline", "recv"]["wait_ns"] > 30_000_000
    assert not any(row["is_bound"] for row in found.values())
    assert flagprof.collectives("job", rank=0) == cli("collectives", "job", "--rank", 0, "--json").json


def test_the_exposed_times_add_up_to_the_breakdowns_communication(cli):
    exposed_ns = sum(row["exposed_ns"] for row in rows(cli, Job().write(), "--rank", 3, "--step", 1).values())
    parts = cli("steps", "job", "--rank", 3, "--json").json["ranks"][0]["steps"][1]["breakdown"]
    assert {part["part"]: part["time_ns"] for part in parts}["communication"] == pytest.approx(exposed_ns, abs=5)


def test_computation_hides_a_collective(cli):
    def call(trace, rank, start):
        record(trace, start, "allreduce")
        trace.kernel("ncclDevKernel_AllReduce", start + 1, ts=start + 20, dur=1000, stream=20)
        trace.kernel("gemm", start + 15, ts=start + 20, dur=700)

    (row,) = rows(cli, job_of(call)).values()
    assert (row["time_ns"], row["exposed_ns"]) == (1_000_000, 300_000)


def test_a_member_that_was_not_recorded_makes_bounds(cli):
    job = Job(data=4, slower={2: 2, 4: 1.5}, noise=QUIET)
    whole = rows(cli, job.write("whole"), "--rank", 0)["data", "all_reduce"]
    part = rows(cli, job.write("part", ranks=[0, 4]), "--rank", 0)
    assert part["data", "all_reduce"]["is_bound"]
    assert 0 < part["data", "all_reduce"]["wait_ns"] < whole["wait_ns"]
    assert part["data", "all_reduce"]["transfer_ns"] > whole["transfer_ns"]
    assert part["tensor", "all_reduce"]["wait_ns"] is None
    assert "rank(s) 1-2,6,8-9 were not recorded" in cli("collectives", "part", "--rank", 0).stdout


@pytest.mark.parametrize(
    ("second", "why"),
    [
        ([], "rank 0 has 2 and rank 1 has 1"),
        ([("broadcast", {})], "their operations differ"),
        ([("allreduce", {"In msg nelems": 9})], "their sizes differ"),
        ([("allreduce", {"Seq": 7})], "their sequence numbers differ"),
    ],
)
def test_collectives_that_do_not_match_up_are_named_and_not_paired(cli, second, why):
    def call(trace, rank, start):
        calls = [("allreduce", {}), *(second if rank else [("allreduce", {"Seq": 6})])]
        for index, (name, more) in enumerate(calls):
            record(trace, start + 5000 * index, name, **more)
            trace.kernel("ncclDevKernel_Generic", start + 5000 * index + 1, dur=100 + 900 * rank)

    result = cli("collectives", job_of(call), "--json")
    assert f"the collectives of ranks 0-1 do not match up and are left out: {why}" in result.stderr
    assert {row["wait_ns"] for row in result.json["collectives"]} == {None}
    assert "do not match up" in cli("ranks", "job").stderr


@pytest.mark.parametrize(
    ("other", "why"),
    [(Job(data=4), "another size or layout"), (Job(slower={4: 2}, seed=1), "cannot have run at the same time")],
)
def test_a_rank_of_another_job_is_named_and_left_out(cli, other, why):
    Job().write(ranks=[0, 1, 2, 3, 4, 6, 7])
    other.write(ranks=[5])
    for command in ("collectives", "ranks"):
        result = cli(command, "job", "--json")
        assert (result.json["left_out_ranks"], why in result.stderr) == ([5], True)
    assert result.json["stragglers"] == []


def test_a_rank_with_other_steps_is_left_out(cli):
    path = Path(Job().write(), "rank-5.json")
    path.write_text(path.read_text().replace("ProfilerStep#", "ProfilerStep#1"))
    assert "Rank(s) 5 are left out: they share no step" in cli("collectives", "job").stderr


@pytest.mark.parametrize(("slow", "kind"), [((2, 6), "data"), ((8, 9), "tensor"), ((1, 9), "pipeline")])
def test_a_slow_link_is_named_and_its_healthy_twin_is_not(cli, slow, kind):
    layout = {"tensor": 4, "data": 2} if kind != "tensor" else {"tensor": 2, "data": 4}
    assert cli("collectives", Job(**layout).write("twin"), "--json").json["slow_links"] == []
    job = Job(**layout, slow_links={slow: 6, slow[::-1]: 6})
    (link,) = cli("collectives", job.write(), "--json").json["slow_links"]
    assert (link["kind"], link["ranks"], round(link["times_slower"]) in range(4, 9)) == (kind, list(slow), True)
    assert "times as slow as its like" in cli("collectives", "job").stdout


def test_waiting_for_a_slow_rank_is_no_slow_link(cli):
    assert cli("collectives", Job(slower={3: 2}).write(), "--json").json["slow_links"] == []


def test_members_come_from_the_files_groups_where_a_record_elides_them(cli):
    listed = [{"pg_name": "7", "pg_desc": "mesh_dp_shard", "pg_size": 2, "ranks": [0, 2]}]
    for rank in (0, 2):
        trace = Kineto(distributedInfo={"rank": rank, "world_size": 4, "pg_config": listed})
        trace.step(0, 1000, 1000)
        record(trace, 1010, "allreduce", **{"Process Group Name": "7", "Process Group Ranks": "[0, ...]"})
        trace.kernel("ncclDevKernel_AllReduce", 1011, ts=1020 + 100 * rank, dur=500 - 100 * rank)
        trace.write(f"job/{rank}.json")
    assert rows(cli, "job", "--rank", 0)["data", "all_reduce"]["wait_ns"] == 200_000


def test_odd_fields_are_not_recorded_and_cost_nothing_else(cli):
    def call(trace, rank, start):
        record(trace, start, "allreduce", **{"dtype": "Float6", "Process Group Ranks": {"a": 1}, "Seq": [1]})
        trace.kernel("ncclDevKernel_AllReduce", start + 1, dur=100)

    (row,) = rows(cli, job_of(call)).values()
    assert (row["calls"], row["bytes"], row["bus_bytes_per_s"], row["wait_ns"]) == (1, None, None, 0)


def test_a_call_without_a_kernel_takes_no_other_calls_kernel(cli):
    def call(trace, rank, start):
        record(trace, start, "broadcast")
        trace.kernel("ncclDevKernel_AllReduce", start + 50, dur=100)

    found = rows(cli, job_of(call))
    assert (found["world", "broadcast"]["time_ns"], found["other", "all_reduce"]["time_ns"]) == (None, 100_000)


SMALL, LARGE = (label(Message(Operation.ALL_REDUCE, Group("0", None, (0, 1), 2), size)) for size in (4, 4000))


def series_job(kernels):
    """Three all-reduces, listed in one series, and the kernels that were launched for them and beside them."""

    def call(trace, rank, start):
        trace.kernel("ncclDevKernel_AllReduce", start - 8, dur=1)  # As for logging.
        trace.event("user_annotation", series_label([]), start, 1)
        for index, name in enumerate(kernels):
            trace.kernel(name, start + 10 + index, ts=start + 1000 * (index + 1) + 50 * rank, dur=100 - 50 * rank)
        trace.event("user_annotation", series_label([SMALL, LARGE, SMALL]), start + 100, 1)

    return job_of(call)


@pytest.mark.parametrize(
    "kernels",
    [
        ["ncclDevKernel_AllReduce"] * 3,
        ["ncclDevKernel_Generic"] * 3,
        ["ncclDevKernel_AllReduce", "deep_ep::dispatch", "ncclDevKernel_SendRecv", *["ncclDevKernel_AllReduce"] * 2],
    ],
)
def test_the_calls_of_a_series_get_their_kernels_in_order(cli, kernels):
    found = cli("collectives", series_job(kernels), "--rank", 0, "--json").json["collectives"]
    (row,) = (row for row in found if row["group_size"])
    assert (row["calls"], row["bytes"], row["wait_ns"], row["transfer_ns"]) == (3, 4008, 150_000, 150_000)


@pytest.mark.parametrize("count", [2, 4])
def test_a_series_that_does_not_fit_its_kernels_keeps_its_bytes_and_has_no_time(cli, count):
    result = cli("collectives", series_job(["ncclDevKernel_AllReduce"] * count), "--json")
    (row,) = (row for row in result.json["collectives"] if row["group_size"])
    assert (row["calls"], row["bytes"], row["time_ns"], row["wait_ns"]) == (3, 4008, None, None)
    assert "could not be paired" in result.stderr


def test_a_series_whose_name_was_cut_short_has_no_wrong_call():
    name = series_label([SMALL, LARGE, SMALL])
    whole = parse_series(name)
    assert [message.bytes for message in whole] == [4, 4000, 4]
    for length in range(len(name)):
        cut = parse_series(name[:length])
        assert cut == whole[: len(cut)]


def test_a_trace_without_steps_gives_its_totals(cli):
    trace = Kineto()
    for start in (1000, 2000):
        record(trace, start, "allreduce", (64, 64))
        trace.kernel("ncclDevKernel_AllReduce", start + 1, dur=100)
    result = cli("collectives", trace.write(), "--json").json
    assert (result["steps"], result["collectives"][0]["calls"], result["collectives"][0]["bytes"]) == (None, 2, 128)


def test_an_export_and_the_cache_give_the_same_answer(cli):
    first = cli("collectives", Job().write(), "--json").json
    cli("export", "job", "-o", "slice.json.gz")
    assert cli("collectives", "job", "--json").json == first
    assert cli("collectives", "slice.json.gz", "--json").json["collectives"] == first["collectives"]


def test_a_capture_of_format_1_says_what_it_lacks(cli):
    result = cli("collectives", DATA / "format1" / "cupti", "--json")
    assert "name no group, size or peer" in result.stderr
    assert "pytorch_profiler_collect_shapes" in result.stderr
    assert {(row["bytes"], row["wait_ns"], row["transfer_ns"]) for row in result.json["collectives"]} == {(None,) * 3}


def test_what_has_no_collectives(cli):
    assert cli("collectives", steady().write()).stdout == "It has no collectives.\n"
    cli("baseline", Job().write(), "-o", "base.json")
    assert json.loads(Path("base.json").read_text())["runs"][0]["ranks"][0]["steps"][0]["exchanges"] is None
    assert_refused(cli("collectives", "base.json"), "Give the traces themselves")


def test_a_batch_of_equal_messages_has_its_waiting_once(cli):
    def call(trace, rank, start):
        operation, peer = ("send", {"Dst Rank": 0}) if rank else ("recv", {"Src Rank": 1})
        for offset in (0, 2):
            record(trace, start + offset, operation, dur=1, **peer)
        trace.kernel("ncclDevKernel_SendRecv", start + 4, dur=100 if rank else 1000)

    row = rows(cli, job_of(call))["pipeline", "recv"]
    assert (row["calls"], row["wait_ns"], row["time_ns"]) == (2, 900_000, 1_000_000)
