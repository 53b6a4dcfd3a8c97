"""torch.profiler's traces of accelerators that are neither CUDA's nor ROCm's."""

import pytest

from support import SHARED, needs_shared
from synthetic import steady
from vendor_files import counts, only

each_runtime = pytest.mark.parametrize(
    ("runtime", "launch"),
    [
        ("musa_runtime", "musaLaunchKernel"),
        ("musa_driver", "muLaunchKernel"),
        ("mlu_runtime", "cnInvokeKernel"),
        ("xpu_runtime", "urEnqueueKernelLaunchWithArgsExp"),
        ("xpu_driver", "zeCommandListAppendLaunchKernel"),
        ("privateuse1_runtime", "topsLaunchKernel"),
    ],
)


def trace_of(runtime, launch):
    trace = steady(steps=2)
    for event in trace.events:
        if event["cat"] == "cuda_runtime":
            event |= {"cat": runtime, "name": launch}
    vendor = runtime.partition("_")[0]
    trace.event(runtime, f"{vendor}MemcpyAsync", 1500, 1, correlation=900)
    for kind in ("memcpy", "memset", "sync", "user_annotation"):
        trace.event(f"{vendor}_{kind}", kind, 1510, 5, correlation=900, stream=7)
    for event in trace.events[-4:] + [event for event in trace.events if event["cat"] == "kernel"]:
        event["pid"] = 0
    return trace


@each_runtime
def test_kernels_and_copies_are_counted_and_checked(cli, runtime, launch):
    trace = trace_of(runtime, launch)
    assert counts(only(cli, trace.write())) == {0: (2, "complete"), 1: (2, "complete")}
    assert [row["name"] for row in cli("kernels", "trace.json", "--json").json["copies"]] == ["memcpy", "memset"]
    trace.events.remove(next(event for event in trace.events if event["cat"] == "kernel"))
    assert counts(only(cli, trace.write())) == {0: (1, "lossy"), 1: (2, "complete")}


@pytest.mark.parametrize(("runtime", "launch"), [("mlu_runtime", "cnRunGraph"), ("new_runtime", "newLaunchKernel")])
def test_launches_that_are_not_known_leave_the_verdict_open(cli, runtime, launch):
    assert counts(only(cli, trace_of(runtime, launch).write())) == {0: (2, "unknown"), 1: (2, "unknown")}


def test_kernels_that_name_no_stream_are_on_that_of_their_track(cli):
    trace = steady(kernels=[("add", 5)] * 4, steps=1, wall=20_000)
    trace.kernel("long", 1000, dur=9000)
    trace.events[-1]["tid"] = 2
    for event in trace.events:
        event["args"].pop("stream", None)
    assert counts(only(cli, trace.write())) == {0: (5, "complete")}


@needs_shared
def test_the_reported_trace_of_intels(cli):
    assert set(counts(only(cli, SHARED / "reported/other_runtime")).values()) == {(2, "complete")}
