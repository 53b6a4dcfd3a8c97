"""What only a real NVIDIA GPU can show."""

import gzip
import json
import pickle
import re
import shutil
from importlib.metadata import version
from pathlib import Path

import pytest
from annotated import BLOCKING_CALLS, FULL_COLLECTION, LAYERS, holds, modules_around, sites_of_lines
from packaging.version import Version

from flagprof.model.annotations import SITE_PREFIX
from support import (
    FLAGPROF,
    LOOP,
    TESTS,
    WRAPPER,
    ask,
    counted_steps,
    finish,
    flagprof,
    labels,
    manifests,
    only_rank,
    ranges_named,
    run,
    start,
    timelines,
    torchrun,
    wait_for,
    window,
    wrapped,
)

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs an NVIDIA GPU")

GRAPHED = """
import torch
x = torch.zeros(1024, device="cuda", requires_grad=True)
optimizer = torch.optim.SGD([x])
y = torch.zeros(1024, device="cuda")
for step in range(8):
    if step == {capture_at}:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(64):
                y.add_(1)
    if step >= {capture_at}:
        graph.replay()
    optimizer.step()
assert y[0].item() == 64 * (8 - {capture_at})
"""

POLL = """
import threading
def poll(stream=torch.cuda.current_stream()):
    while True:
        stream.query()
        time.sleep(1e-4)
threading.Thread(target=poll, daemon=True).start()
"""
CROWD = """
import threading
def launch(x=loss.detach(), all_launched=threading.Barrier(48)):
    x.add(1)
    all_launched.wait()
threads = [threading.Thread(target=launch) for _ in range(48)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
"""
SUBSCRIBE = """
from flagprof.capture.backends.cupti.library import _loaded
cupti, subscriber = ctypes.CDLL(_loaded("libcupti")), ctypes.c_void_p()
assert cupti.cuptiSubscribe(ctypes.byref(subscriber), GPU.getpid, None) == 0, "CUPTI still has a subscriber"
assert cupti.cuptiUnsubscribe(subscriber) == 0
assert "TEARDOWN_CUPTI" not in os.environ
"""


def train(*words):
    result = wrapped(*words)
    assert result.returncode == 0, result.stderr
    return only_rank(), manifests()[-1]["captures"][0]["notes"].get("cupti", "")


@pytest.mark.parametrize("end", [4, 6], ids=["in mid-run", "at the last step"])
def test_cupti_is_released_after_the_window(end):
    rank, cupti = train(LOOP, "--device", "cuda", *window(2, end))
    assert (counted_steps(rank), rank["completeness"], cupti) == (list(range(2, end)), "complete", "released")
    assert len({step["kernels"] for step in rank["steps"]} - {0}) == 1


def test_nothing_subscribes_to_cupti_after_its_release():
    checks = [word for step in (4, 7) for word in ("--at", 0, step, SUBSCRIBE)]
    rank, _ = train(LOOP, "--device", "cuda", "--steps", 8, *checks, *window(2, 4, "--profile-every=3"))
    assert (counted_steps(rank), rank["completeness"]) == ([2, 3, 5, 6], "complete")


def test_the_trainers_own_profiler_works_after_the_release():
    own = "with torch.profiler.profile() as own: loss.add(1).item()\nown.export_chrome_trace('own.json')"
    train(LOOP, "--device", "cuda", "--at", 0, 5, own, *window(2, 4))
    assert [event.get("cat") for event in json.loads(Path("own.json").read_text())["traceEvents"]].count("kernel") == 1


def test_another_threads_cuda_calls_do_not_spoil_the_release():
    names = []
    for more in ([], ["--at", 0, 0, POLL]):
        rank, _ = train(LOOP, "--device", "cuda", "--steps", 32, *more, *window(2, 4, "--profile-every=3"))
        assert (len(counted_steps(rank)), rank["completeness"]) == (20, "complete")
        names.append({row["name"] for row in ask("kernels", "profile")["rows"]})
    assert names[0] == names[1]


@pytest.mark.parametrize("env", [{}, {"KINETO_LOG_LEVEL": 2}], ids=["silent", "reported"])
def test_no_wrong_count_is_complete_when_kinetos_buffers_run_out(env):
    """Each thread holds a buffer, and Kineto allows 33."""
    words = ["--steps", 12, "--at", 0, 3, CROWD, *window(2, 6, "--profile-every=6")]
    assert wrapped(LOOP, "--device", "cuda", *words, env=env).returncode == 0
    steps = only_rank()["steps"]
    whole = {step["kernels"] - 48 * (step["step"] == 3) for step in steps if step["completeness"] == "complete"}
    assert whole == {steps[0]["kernels"]}
    if env and Version(version("torch")).release < (2, 14):  # Later releases write no log into the trace.
        assert [step["completeness"] for step in steps] == ["lossy"] * 4 + ["complete"] * 4


def test_a_graph_made_after_a_release_is_traced_in_later_windows():
    Path("train.py").write_text(GRAPHED.replace("8", "16").format(capture_at=4))
    rank, _ = train("train.py", *window(2, 4, "--profile-every=3"))
    assert [step["kernels"] for step in rank["steps"] if step["step"] > 4] == [64] * 8


@pytest.mark.parametrize("capture_at", [0, 3], ids=["captured before", "captured inside"])
def test_cupti_stays_with_cuda_graphs(capture_at):
    Path("train.py").write_text(GRAPHED.format(capture_at=capture_at))
    rank, cupti = train("train.py", *window(3, 6))
    assert [step["kernels"] for step in rank["steps"]][1:] == [64, 64]
    assert rank["completeness"] == "complete", rank["reasons"]
    assert "CUDA graphs" in cupti


@pytest.mark.parametrize("shapes", [False, True])
def test_operators_come_with_shapes(shapes):
    rank, _ = train(LOOP, "--device", "cuda", *window(2, 4, f"--pytorch-profiler-collect-shapes={shapes}"))
    assert [bool(step["operators"]) for step in rank["steps"]] == [shapes, shapes]


def test_memory_snapshots_at_the_windows_end_and_on_running_out():
    too_much = "torch.empty(1 << 42, device='cuda')"
    result = wrapped(LOOP, "--device", "cuda", "--at", 0, 5, too_much, *window(1, 3, "--record-memory-history"))
    assert "OutOfMemoryError" in result.stderr
    snapshots = sorted(Path("profile").glob("*/*/*.memory.pickle"))
    assert [path.name for path in snapshots] == ["out-of-memory.memory.pickle", "rank0-after-step2.memory.pickle"]
    assert all(pickle.loads(path.read_bytes())["device_traces"][0] for path in snapshots)


def doctor(*options, **env):
    result = flagprof("doctor", "--json", *options, env=env)
    return result.returncode, [phase["traced"] for phase in json.loads(result.stdout)["profilers"][0]["phases"]]


def test_the_doctor_finds_every_kernel():
    assert doctor() == (0, [512, 512])


def test_the_doctor_fails_beside_a_second_cupti_client(nsys):
    result = run("nsys", "profile", "--trace=cuda", "--sample=none", "--cpuctxsw=none", *FLAGPROF, "doctor")
    assert result.returncode in (10, 11, 12), result.stdout


def test_every_repeated_window_is_whole_although_cupti_is_released_between():
    rank, _ = train(LOOP, "--device", "cuda", "--steps", 62, *window(2, 4, "--profile-every=3"))
    assert (len(counted_steps(rank)), rank["completeness"]) == (40, "complete")
    assert len({step["kernels"] for step in rank["steps"]}) == 1


CUPTI = "--profiler=cupti"


def test_the_doctor_finds_every_kernel_with_cupti():
    assert doctor(CUPTI) == (0, [512, 512])


@pytest.mark.parametrize("graphs", [False, True])
def test_cupti_gives_twenty_whole_windows(graphs):
    Path("train.py").write_text(GRAPHED.format(capture_at=0).replace("8", "62"))
    program = ["train.py"] if graphs else [LOOP, "--device", "cuda", "--steps", 62]
    rank, cupti = train(*program, *window(2, 4, "--profile-every=3", CUPTI))
    assert (len(counted_steps(rank)), rank["completeness"]) == (40, "complete"), rank["warnings"]
    assert ("CUDA graphs" if graphs else "released") in cupti
    ours = {step["kernels"] for step in rank["steps"]}
    assert ours == {step["kernels"] for step in train(*program, *window(2, 4))[0]["steps"]}


def test_cupti_passes_over_a_range_that_closes_after_its_window():
    """As that of a garbage collection on another thread can. Its ids are from before CUPTI's release."""
    backend = "from flagprof.capture.recorder import Recorder; backend = Recorder.attached()._backend; "
    opens = ["--at", 0, 3, backend + "backend.late = backend.open_range('late')"]
    closes = ["--at", 0, 4, backend + "backend.close_range(backend.late)"]
    rank, _ = train(LOOP, "--device", "cuda", "--steps", 10, *opens, *closes, *window(2, 4, "--profile-every=3", CUPTI))
    assert (counted_steps(rank), rank["completeness"]) == ([2, 3, 5, 6, 8, 9], "complete")
    assert len({step["kernels"] for step in rank["steps"]}) == 1


def test_cupti_counts_while_the_window_is_open():
    process = start(WRAPPER, LOOP, "--device", "cuda", "--at", 0, 4, "pause()", *window(1, 6, CUPTI))
    try:
        wait_for(Path("paused").exists)
        (records,) = Path("profile").glob("*/*/steps.jsonl")
        wait_for(lambda: '"counts", "step": 2' in records.read_text())
    finally:
        Path("paused").unlink(missing_ok=True)
    assert finish(process).returncode == 0


def test_cupti_keeps_the_slow_step_itself_and_diff_names_its_cause():
    slow = "torch.cuda._sleep(400_000_000); torch.cuda.synchronize()"
    flags = ["--profile-slow-step=20", CUPTI]
    rank, _ = train(LOOP, "--device", "cuda", "--steps", 40, "--at", 0, 30, slow, *flags)
    assert (rank["slow_steps"], counted_steps(rank)) == ([30], list(range(27, 33)))
    result = ask("diff", "profile", "--new-step", 30)
    assert (result["verdict"], "spin_kernel" in result["changes"][0]["name"]) == ("regression", True)


def test_cupti_saves_the_ring_on_an_exception():
    result = wrapped(LOOP, "--device", "cuda", "--steps", 9, "--at", 0, 7, "1/0", "--profile-slow-step=1000", CUPTI)
    assert (result.returncode, counted_steps(only_rank())) == (1, [3, 4, 5, 6])


def test_cupti_calls_a_step_lossy_when_its_buffers_run_out():
    shrink = "import flagprof.capture.backends.cupti.decoder as d; d.BUFFERS = 2; import runpy; "
    flood = "x = torch.zeros(1, device='cuda'); torch.cuda._sleep(10**9); [x.add_(1) for _ in range(30000)]"
    program = ["-c", f"{shrink} runpy.run_path({str(LOOP)!r}, run_name='__main__')"]
    rank, _ = train(*program, "--device", "cuda", "--at", 0, 0, flood, *window(0, 1, CUPTI))
    (step,) = rank["steps"]
    assert (step["kernels"] < 30000, step["completeness"]) == (True, "lossy")


def test_cupti_refuses_beside_a_second_client():
    own = "globals()['own'] = torch.profiler.profile(); own.start()"
    rank, _ = train(LOOP, "--device", "cuda", "--at", 0, 0, own, "--at", 0, 5, "own.stop()", *window(2, 4, CUPTI))
    assert (counted_steps(rank), "own torch.profiler" in rank["warnings"][0]) == ([], True)


@pytest.mark.parametrize("profiler", ["torch", "cupti"])
@pytest.mark.parametrize(("how", "first", "end"), [("thread", 4, 9), ("thread-each", 0, 3), ("asyncio", 2, 4)])
def test_a_trainer_that_steps_on_threads(profiler, how, first, end):
    rank, _ = train(
        TESTS / "scripts" / "threaded.py", how, "--device=cuda", *window(first, end, f"--profiler={profiler}")
    )
    assert counted_steps(rank) == list(range(first, min(end, 6))), rank["warnings"]
    assert {step["completeness"] for step in rank["steps"]} == {"complete"}, rank["reasons"]
    assert len({step["kernels"] for step in rank["steps"] if step["step"]} - {0}) == 1


def test_a_trainer_that_leaves_the_main_thread_inside_the_window():
    rank, _ = train(TESTS / "scripts" / "threaded.py", "main-then-thread", "--device=cuda", *window(2, 5))
    assert "left the main thread" in rank["warnings"][0]


def test_the_doctor_gives_each_overhead_with_its_noise():
    (examination,) = ask("doctor", "--all", "--profiler=torch")["profilers"]
    assert examination["overhead_noise"] > 0
    assert examination["overhead"] is None or examination["overhead"] + examination["overhead_noise"] >= 0


NCCL_STEP = [
    ("all_reduce", 4, 1),
    ("send", 8, 0),  # A batch's one kernel is launched after its last call.
    ("recv", 8, 0),
    ("all_reduce", 12, 1),
    ("all_gather", 40, 1),
    ("all_reduce", 64, 1),
]


@pytest.mark.parametrize(
    "flags",
    [[], [CUPTI], [CUPTI, "--profile-slow-step=1000"]],
    ids=["torch", "cupti", "cupti's ring"],
)
def test_each_label_holds_the_launch_of_its_nccl_kernel(flags):
    """The all-reduce that step 4 records into a graph launches nothing, and has no label."""
    result = torchrun(TESTS / "scripts" / "nccl_ranks.py", *window(3, 6, *flags), "--profile-ranks=1")
    assert result.returncode == 0, result.stderr
    assert only_rank()["warnings"] == []
    (timeline,) = timelines()
    trace = timeline.trace
    launches_ns = timeline.kernel_launch_ns[trace.named(trace.kernels, re.compile("^nccl"))]
    found = []
    for message, row in labels(timeline):
        is_inside = (launches_ns >= row["start_ns"]) & (launches_ns < row["start_ns"] + row["duration_ns"])
        found.append((message.operation, message.bytes, is_inside.sum()))
        assert (message.group.ranks, message.group.backend) == ((0, 1), "nccl")
    assert found == NCCL_STEP * 3
    assert len(launches_ns) == 5 * 3


@pytest.mark.parametrize("flags", [[], [CUPTI], [CUPTI, "--profile-slow-step=1000"]], ids=["torch", "cupti", "ring"])
def test_each_call_of_a_series_gets_its_nccl_kernel(flags):
    """As under Megatron, which makes its collectives in Python. The one in a graph is in no series."""
    words = [*window(3, 6, *flags), "--profile-ranks=all", "--as-megatron"]
    result = torchrun(TESTS / "scripts" / "nccl_ranks.py", *words)
    assert result.returncode == 0, result.stderr
    answer = ask("collectives", "profile", "--step", "3-5")
    found = {(row["operation"], row["calls"], row["bytes"], row["is_bound"]) for row in answer["collectives"]}
    assert found == {
        ("all_reduce", 1, 4, False),
        ("send", 1, 8, False),
        ("recv", 1, 8, False),
        ("all_gather", 1, 40, False),
    }
    assert answer["warnings"] == []


def test_each_blocking_call_is_inside_a_range_that_names_its_line():
    result = wrapped(BLOCKING_CALLS, "cuda", *window(1, 3))
    assert result.returncode == 0, result.stderr
    assert "warning" not in result.stderr.lower(), result.stderr
    assert only_rank()["completeness"] == "complete"
    (timeline,) = timelines()
    sites = ranges_named(timeline, SITE_PREFIX)
    assert [name for name, _ in sites] == sites_of_lines("# blocks", "# blocks on a GPU") * 2
    trace = timeline.trace
    waits = trace.calls[trace.named(trace.calls, re.compile("^cuda(Stream|Device)Synchronize"))]
    assert [name for name, row in sites if not holds(row, waits["start_ns"] + waits["duration_ns"] // 2).any()] == []
    assert len(ranges_named(timeline, FULL_COLLECTION)) == 2
    (file,) = Path("profile").glob("*/*/*.pt.trace.json.gz")
    events = json.loads(gzip.decompress(file.read_bytes()))["traceEvents"]
    assert {"Stream Sync", "Context Sync"} <= {event["name"] for event in events if event.get("cat") == "cuda_sync"}


def test_cupti_records_collections_and_still_finds_each_steps_kernels():
    often = "import gc; gc.set_threshold(1, 10**6)"
    words = ["--at", 0, 0, often, "--at", 0, 3, "gc.collect()", *window(2, 5, CUPTI)]
    rank, _ = train(LOOP, "--device", "cuda", *words)
    assert (counted_steps(rank), rank["completeness"], rank["warnings"]) == ([2, 3, 4], "complete", [])
    assert len({step["kernels"] for step in rank["steps"]} - {0}) == 1
    (timeline,) = timelines()
    assert len(ranges_named(timeline, FULL_COLLECTION)) == 1


@pytest.mark.parametrize("flags", [["--compile"], [CUPTI, "--checkpoint=plain"]], ids=["torch", "cupti"])
def test_forward_and_backward_kernels_are_launched_inside_their_module(flags):
    """With `--compile`, compiled parts run before the model. The last of them is new in step 2."""
    result = wrapped(LAYERS, "--device=cuda", *window(3, 4, "--profile-modules"), *flags)
    assert result.returncode == 0, result.stderr
    assert only_rank()["warnings"] == []
    assert len(set(json.loads(result.stdout)["graphs_after_step"][2:])) == 1
    (timeline,) = timelines()
    trace = timeline.trace

    def modules_of(pattern):
        links = trace.kernels["link"][trace.named(trace.kernels, re.compile(pattern))]
        return modules_around(timeline, [call for call in trace.calls if call["link"] in links])

    assert modules_of("cosh") == modules_of("sinh") == ["Model"]  # The second is the first's backward.
    # The model's names begin with its class where a compiled part was called first.
    in_model = [name.removeprefix("Model.") for name in modules_of("tanh_backward")[:2]]
    assert in_model == ["layers.1.Tanh", "layers.0.Tanh"]
