"""Loss is never called complete, health raises no alarm, and damage never ends in a traceback."""

import gzip
import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from flagprof import FlagprofError
from flagprof.model.summary import SummaryOptions
from flagprof.summarise.steps import summarise
from flagprof.traces import readers
from flagprof.traces.io import stream
from support import DATA, SHARED, assert_refused, needs_shared
from synthetic import Kineto, steady

in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def read(path):
    (rank,) = summarise(readers.read(Path(path)), "test", SummaryOptions())
    return rank


def verdicts(trace):
    return [step.completeness for step in read(trace.write()).steps]


def with_graphs(*graphs, ids=False, steps=3):
    trace = Kineto()
    for step in range(steps):
        trace.step(step, 1000 * step + 10, 1000)
        for index, size in enumerate(graphs):
            trace.replay(["add"] * size, 1000 * step + 100 * index + 20, graph=(index + 1) * ids)
    return trace


@pytest.mark.parametrize("ids", [False, True])
def test_graphs_of_different_sizes_are_not_loss(ids):
    assert verdicts(with_graphs(8, 4, ids=ids)) == ["complete"] * 3


def test_launches_during_stream_capture_are_not_loss():
    trace = steady(steps=1)
    trace.call("cudaStreamBeginCapture", 1500)
    trace.call("cudaLaunchKernel", 1510)
    trace.call("cudaLaunchKernel", 1520, tid=2)
    trace.call("cudaStreamEndCapture", 1530)
    trace.call("cudaLaunchHostFunc", 1540)
    assert verdicts(trace) == ["complete"]
    trace.call("cuLaunchKernelEx", 1550)
    assert verdicts(trace) == ["lossy"]


def test_what_the_file_cannot_show_is_unknown():
    assert verdicts(with_graphs(8, steps=1)) == ["unknown"]
    on_rocm = with_graphs(8)
    on_rocm.metadata["hip_runtime_version"] = 70253211
    assert verdicts(on_rocm) == ["unknown"] * 3


def test_another_accelerators_trace_is_not_an_intact_cpu_trace():
    trace = Kineto()
    trace.step(0, 10, 100)
    trace.event("cpu_op", "aten::mm", 20, 10)
    assert verdicts(trace) == ["complete"]
    trace.event("mtia_runtime", "runFunction", 22, 1, correlation=1)
    assert verdicts(trace) == ["unknown"]


def test_launches_with_no_id_are_lost_only_if_they_outnumber_the_kernels():
    trace = steady(steps=1)
    for event in trace.events:
        event["args"].pop("correlation", None)
    assert verdicts(trace) == ["unknown"]
    trace.events.pop()
    assert verdicts(trace) == ["lossy"]


def test_the_profilers_own_report_of_dropped_records():
    assert verdicts(steady(steps=1, WARNING=["Exceeded max GPU buffer count"])) == ["lossy"]


def test_a_report_that_is_repeated_for_every_buffer_is_given_once(cli):
    overflows = [f"WARNING:10:09:{n} 4340:{4400 + n}] Exceeded max GPU buffer count ({n} >= 33)" for n in range(33, 60)]
    path = steady(steps=1, WARNING=[*overflows, "Dropped 5 activity records"]).write()
    assert cli("steps", path, "--json").json["ranks"][0]["reasons"] == [
        f"the profiler reported: {overflows[0]} (and 26 more like it)",
        "the profiler reported: Dropped 5 activity records",
    ]


def test_a_kernel_whose_launch_was_lost_taints_its_step():
    trace = steady()
    del trace.events[[event["name"] for event in trace.events].index("add") - 1]
    assert verdicts(trace)[0] == "unknown"


@in_one_folder
@given(st.data(), st.lists(st.integers(1, 6), min_size=1, max_size=3), st.booleans(), st.integers(1, 3))
def test_part_of_any_replay_removed_is_never_complete(data, sizes, ids, steps):
    trace = with_graphs(*sizes, ids=ids, steps=steps)
    assume(set(verdicts(trace)) == {"complete"})
    replay = data.draw(st.sampled_from([event for event in trace.events if event["name"] == "cudaGraphLaunch"]))
    link = replay["args"]["correlation"]
    kernels = [event for event in trace.events if event["cat"] == "kernel" and event["args"]["correlation"] == link]
    for kernel in kernels[: data.draw(st.integers(1, len(kernels)))]:
        trace.events.remove(kernel)
    assert verdicts(trace)[replay["ts"] // 1000] != "complete"


@pytest.fixture(scope="module")
def recording():
    """A complete recording of ours from an H200: in each step, eager kernels and one replay of a graph."""
    return gzip.decompress((DATA / "eager_and_graph.json.gz").read_bytes())


@in_one_folder
@given(st.data())
def test_any_kernel_removed_from_a_real_recording_is_never_complete(recording, data):
    trace = json.loads(recording)
    events = trace["traceEvents"]
    kernel = data.draw(st.sampled_from([event for event in events if event.get("cat") == "kernel"]))
    Path("whole.json").write_bytes(recording)
    events.remove(kernel)
    Path("less.json").write_text(json.dumps(trace))
    for whole, less in zip(read("whole.json").steps, read("less.json").steps, strict=True):
        assert whole.completeness == "complete"
        assert (less.completeness == "complete") == (less.kernels == whole.kernels)


@settings(in_one_folder, max_examples=300)
@given(
    st.randoms(use_true_random=False),
    st.booleans(),
    st.sampled_from([b"", b'"', b"\0\xff", b"]}", b"{", b"1e999", b"-"]),
)
def test_a_file_cut_or_corrupted_anywhere_never_ends_in_a_traceback(recording, random, compressed, junk):
    data = gzip.compress(recording, mtime=0) if compressed else recording
    place = random.randrange(len(data))
    Path("damaged").write_bytes(data[:place] + junk + (data[place + random.randrange(300) :] if junk else b""))
    try:
        rank = read("damaged")
    except FlagprofError as error:
        assert "damaged" in str(error)
    else:
        if not junk and place < len(data) - 400:
            assert rank.completeness != "complete"


@pytest.mark.parametrize("block", [64, 1000, 1 << 20])
def test_the_size_of_blocks_changes_nothing(recording, block, monkeypatch):
    trace = json.loads(recording)
    trace["traceEvents"][5]["args"] = {"looks like": [{"name": 1}, {"name": 2}], "text": '}, {"ph": "X"}]'}
    Path("t.json").write_text(json.dumps(trace | {"after": [{"name": "a"}, {"name": "b"}] * 50}))
    expected = read("t.json")
    monkeypatch.setattr(stream, "BLOCK", block)
    assert read("t.json") == expected
    assert expected.completeness == "complete"


def test_one_unreadable_file_does_not_stop_the_rest(cli):
    steady().write("traces/rank-0.json")
    Path("traces/rank-1.json.gz").write_bytes(gzip.compress(b""))
    result = cli("steps", "traces", "--json")
    assert (result.returncode, len(result.json["ranks"]), "rank-1.json.gz" in result.stderr) == (0, 1, True)
    assert cli("steps", "traces", "--check").returncode == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: gzip.compress(b'{"traceEvents": [' + b" " * (200 << 20), 1), "which no trace"),
        (lambda: b'{"traceEvents": [{"ph": "X", "args": ' + b"[" * 1_000_000, "no data"),
    ],
    ids=["inflates without end", "deep"],
)
def test_limits(cli, content, cause):
    Path("t.json.gz").write_bytes(content())
    assert_refused(cli("steps", "t.json.gz"), cause)


@needs_shared
@pytest.mark.parametrize(
    ("name", "kernels", "by_step", "status", "said"),
    [
        ("graph_replay_lost", 448, "cccccccl", 1, "none of its kernels"),
        ("graph_partly_lost", 502, "ccuccccc", 3, "54 of the 64"),
        ("eager_lost", 325, "cclccc", 1, "5 launch(es) have no kernel"),
        ("zero_timestamps", 330, "cucccc", 3, "3 kernel(s) are untimed"),
        *((name, 330, "uuuuuu", 3, "repaired") for name in ("raw_quote", "bad_utf8", "control_char", "backslash")),
        ("bare_inf", 330, "uuuuuu", 3, "repaired"),
        ("huge_integer", 330, "cccccc", 0, "complete"),
        ("string_timestamps", 330, "cccccc", 0, "complete"),
        ("cut_json", 222, "llllll", 1, "cut off"),
        ("cut_gzip", 216, "llllll", 1, "cut off"),
    ],
)
def test_damaged_recordings(cli, name, kernels, by_step, status, said):
    path = SHARED / "damaged" / f"{name}.json.gz"
    (rank,) = cli("steps", path, "--json").json["ranks"]
    assert (rank["kernels"], "".join(step["completeness"][0] for step in rank["steps"])) == (kernels, by_step)
    assert kernels != 330 or {step["kernels"] for step in rank["steps"]} == {55}
    result = cli("steps", path, "--check")
    assert (result.returncode, said in result.stdout) == (status, True)


@needs_shared
def test_an_empty_trace_and_one_in_counter_mode(cli):
    assert_refused(cli("steps", SHARED / "damaged" / "empty.json.gz"), "empty.json.gz", "it is empty")
    assert "counter mode" in cli("steps", SHARED / "kineto" / "a100_cupti_counters.json.gz").stdout


def launching_throughout(operators):
    trace = Kineto()
    for step in range(4):
        trace.step(step, 1000 * step + 10, 1000)
        for ts in range(1000 * step + 20, 1000 * step + 1000, 100):
            trace.kernel("add", ts + 1)
            if operators:
                trace.event("cpu_op", "aten::add", ts, 10)
                trace.event("cpu_op", "aten::view", ts + 20, 10)
    return trace


@pytest.mark.parametrize("operators", [False, True])
@pytest.mark.parametrize(("until", "whole"), [(5000, 4), (3500, 3), (1500, 1), (500, 0)])
def test_a_tracer_that_stops_early_is_noticed(operators, until, whole):
    trace = launching_throughout(operators)
    trace.events = [each for each in trace.events if each["cat"] in ("cpu_op", "user_annotation") or each["ts"] < until]
    assert verdicts(trace) == ["complete"] * whole + ["unknown"] * (4 - whole)


@pytest.mark.parametrize("operators", [False, True])
def test_the_stub_that_a_schedule_leaves_is_no_early_stop(operators):
    trace = launching_throughout(operators)
    trace.step(4, 4010, 30)
    assert verdicts(trace) == ["complete"] * 5
