"""A large trace is decoded by two processes, with the result that one would have."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import TESTS
from synthetic import steady

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells how many threads a process has")

SHARING = """
import contextlib, os, signal, threading
from flagprof.traces.io import second_core

done = []

def work(text):
    done.append(text)
    if len(done) == 3 and {dies}:
        os.kill(os.getpid(), signal.SIGKILL)
    return text.decode()

os.sched_getaffinity = lambda _pid: {cores}
{before}
texts = [b"%d" % number for number in range(60)]
given = list(second_core.shared(work, iter(texts)))
assert [text for text, _ in given] == texts
assert all(result in (None, text.decode()) for text, result in given)
with contextlib.suppress(ChildProcessError):
    raise SystemExit(f"a child is left: {{os.wait()}}")
print(sum(result is not None for _, result in given))
"""
ALLOW = "second_core.allow()\n"


def python(*words):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, *words], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def results_of_partner(before=ALLOW, cores=(0, 1), dies=False):
    return python("-c", SHARING.format(before=before, cores=cores, dies=dies))


def varied():
    """New names and shapes turn up all through it."""
    trace = steady(steps=20)
    for index in range(200):
        ts = 1000 + 90 * index
        shapes = {"Input Dims": [[index % 70]], "Input type": ["float"], "Sequence number": index, "Fwd thread id": 0}
        trace.event("cpu_op", f"aten::op{index * 7 % 90}", ts, 9, **shapes)
        trace.kernel(f"kernel{index // 3}", ts + 1)
        trace.event("cuda_sync", "Stream Sync", ts + 5, 1, correlation=trace.call("cudaStreamSynchronize", ts + 4))
    return trace


def with_named_lanes_and_devices():
    trace = varied()
    for index, event in enumerate(trace.events[300::40]):
        event["tid"] = f"thread {index}"
    for index, event in enumerate(each for each in trace.events[300:] if each["cat"] == "kernel"):
        event["args"]["device"] = "abcdefgh"[index // 30] if index % 10 == 0 else index // 50
    return trace.text()


def with_late_strangers():
    trace = varied()
    for index, event in enumerate(trace.events[300::50]):
        event |= {"cat": f"unknown{index}", "pid": 50 + index}
    return trace.text()


def merged():
    trace = varied()
    trace.events += [event | {"pid": 2} for event in varied().events]
    return trace.text()


TEXTS = {
    "healthy": lambda: varied().text(),
    "cut off": lambda: varied().text()[:-5000],
    "spliced": lambda: varied().text() * 2,
    "bad events": lambda: varied().text().replace('"dur": 9,', '"dur": 9 9,', 60).replace('"kernel40"', '"a"b"'),
    "named lanes and devices": with_named_lanes_and_devices,
    "unknown categories": with_late_strangers,
    "merged": merged,
}


@pytest.mark.parametrize("name", TEXTS)
def test_two_processes_read_what_one_does(name):
    Path("trace.json").write_text(TEXTS[name]())
    result = python(TESTS / "scripts" / "read_on_two_cores.py", "trace.json")
    assert result["same"]
    assert result["adopted"] > 0


def test_nothing_is_lost_with_a_partner_that_dies():
    assert results_of_partner(dies=True) == 2


@pytest.mark.parametrize(
    "setting",
    [
        {"before": ""},
        {"cores": (0,)},
        {"before": ALLOW + "threading.Thread(target=signal.pause, daemon=True).start()"},
        {"before": ALLOW + "if os.fork(): os._exit(os.waitstatus_to_exitcode(os.wait()[1]))"},
    ],
    ids=["not allowed", "one core", "beside a thread", "in a forked worker"],
)
def test_no_partner_is_forked(setting):
    assert results_of_partner(**setting) == 0
