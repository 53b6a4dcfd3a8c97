"""What watching does on a real NVIDIA GPU."""

import shutil
import sys
from pathlib import Path

import pytest

import flagprof
from support import WRAPPER, ask, finish, manifests, only_rank, start, wait_for, wrapped

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs an NVIDIA GPU")

LOOP = """
import os, time, torch
torch.cuda.set_device(0)
torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
model = torch.nn.Linear(1024, 1024, device="cuda")
x = torch.ones(8, 1024, device="cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0)
for step in range(12):
    torch.cuda._sleep(400_000_000)
    loss = model(x).sum()
    torch.distributed.all_reduce(loss.detach(), async_op=True)
    if step == 6:
{sixth}
    loss.backward()
    optimizer.step()
    if step % 4 == 3:
        torch.cuda.synchronize()
print("done")
"""


def loop(*sixth):
    Path("loop.py").write_text(LOOP.format(sixth="\n".join(f"        {line}" for line in sixth)))
    return "loop.py"


def test_the_gpus_time_is_recorded_while_the_host_runs_ahead_of_it():
    result = wrapped(loop("pass"), "--profile-watch")
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr
    timed = [step["watched"] for step in only_rank()["steps"][2:] if step["watched"]["device_ns"]]
    assert timed
    assert manifests()[0]["problems"] == []
    for watched in timed:
        assert watched["device_ns"]["forward"] > 0.15e9
        assert watched["peak_memory_bytes"] > 4 << 20
    assert min(watched["host_ns"]["forward"] for watched in timed) < 0.05e9, "nothing has waited for the GPU"


def test_a_stall_while_a_graph_is_being_recorded_leaves_the_graph_whole():
    capture = [
        "graph, y = torch.cuda.CUDAGraph(), torch.zeros(1, device='cuda')",
        "with torch.cuda.graph(graph):",
        "    y += 1",
        "    time.sleep(4)",
        "graph.replay()",
        "assert y.item() == 1",
    ]
    result = wrapped(loop(*capture), "--profile-stall-timeout=2")
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr
    assert "stalled at step 6" in result.stderr
    assert manifests()[0]["problems"] == []


def test_a_compiled_step_keeps_its_one_graph():
    Path("compiled.py").write_text("""
import torch, flagprof
model = torch.nn.Linear(64, 64, device="cuda")
with flagprof.StepProfiler.from_config({"profile_watch": True}) as profiler:
    forward = torch.compile(lambda x: model(x).relu().sum(), mode="reduce-overhead", fullgraph=True)
    for step in range(20):
        with profiler.step(step):
            with profiler.phase("forward"):
                loss = forward(torch.ones(8, 64, device="cuda"))
            loss.backward()
            model.zero_grad()
print(torch._dynamo.utils.counters["stats"]["unique_graphs"])
""")
    result = finish(start(sys.executable, "compiled.py"))
    assert (result.returncode, result.stdout) == (0, "1\n"), result.stderr
    assert manifests()[0]["problems"] == []
    assert any(step["watched"]["device_ns"] for step in ask("steps", "profile")["ranks"][0]["steps"])


def test_a_rank_that_hangs_in_its_backward_pass_shows_the_line_on_autograds_thread():
    hook = ["def stuck(_):", "    while not os.path.exists('go'): time.sleep(0.1)", "loss.register_hook(stuck)"]
    job = start(WRAPPER, "-u", loop(*hook), "--profile-stall-timeout=4")
    try:
        wait_for(lambda: manifests() and (now := flagprof.status("profile"))["step"] == 6 and now["culprits"])
        (rank,) = flagprof.status("profile")["ranks"]
    finally:
        Path("go").touch()
    assert finish(job).stdout == "done\n"
    assert rank["line"].endswith(" stuck")


UNTIL_STOPPED = """
import os, time, torch
weight = torch.nn.Parameter(torch.ones(1024, device="cuda"))
optimizer = torch.optim.SGD([weight], lr=0)
while not os.path.exists("stop"):
    weight.sum().backward()
    optimizer.step()
    time.sleep(0.02)
"""


@pytest.mark.parametrize("profiler", ["torch", "cupti"])
def test_a_trigger_captures_the_gpus_kernels(profiler):
    Path("loop.py").write_text(UNTIL_STOPPED)
    process = start(WRAPPER, "-u", "loop.py", "--profile-watch", "--profiler", profiler)
    try:
        wait_for(lambda: any(path.read_text().count("\n") > 30 for path in Path("profile").glob("*/*/steps.jsonl")))
        answer = ask("trigger", "profile")
    finally:
        Path("stop").touch()
        assert finish(process).returncode == 0
    counted = [step for step in only_rank()["steps"] if step["kernels"] is not None]
    assert [step["step"] for step in counted] == list(range(answer["start"], answer["end"]))
    assert all(step["kernels"] > 0 and step["completeness"] == "complete" for step in counted)
