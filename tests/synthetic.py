"""Small Kineto traces whose right answers are known by construction. Times are microseconds."""

import gzip
import json
from pathlib import Path

from flagprof.config.plan import Plan
from flagprof.config.selection import Ranks, Window
from flagprof.model.manifest import Manifest

HOSTILE = ["</script><img src=x onerror=alert(1)>", "=1+1", "[/red]", "$x^$", '{{ 7 * 7 }} "a"  &amp; <!--']
"""Names that mean something to a page, a spreadsheet, a terminal or a template."""


class Kineto:
    def __init__(self, rank=0, **metadata):
        self.metadata = {"schemaVersion": 1, "distributedInfo": {"rank": rank, "world_size": 8}} | metadata
        self.events = []
        self._link = 100

    def event(self, cat, name, ts, dur, tid=1, **args):
        self.events.append(
            {"ph": "X", "cat": cat, "name": name, "pid": 1, "tid": tid, "ts": ts, "dur": dur, "args": args}
        )

    def step(self, number, ts, dur):
        self.event("user_annotation", f"ProfilerStep#{number}", ts, dur)

    def call(self, name, ts, tid=1, dur=1):
        self._link += 1
        self.event("cuda_runtime", name, ts, dur, tid, correlation=self._link)
        return self._link

    def kernel(self, name, launched, ts=None, dur=5, tid=1, stream=7):
        link = self.call("cudaLaunchKernel", launched, tid)
        self.event("kernel", name, launched + 2 if ts is None else ts, dur, correlation=link, stream=stream)

    def replay(self, names, launched, graph=0):
        link = self.call("cudaGraphLaunch", launched)
        for index, name in enumerate(names):
            self.event("kernel", name, launched + 2 + index, 1, correlation=link, stream=7, **{"graph id": graph})

    def text(self):
        return json.dumps(self.metadata | {"traceEvents": self.events}, indent=1)

    def write(self, path="trace.json"):
        path = Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(self.text().encode()) if path.suffix == ".gz" else self.text().encode())
        return path


def steady(kernels=(("gemm", 100), ("add", 20)), steps=4, wall=1000, rank=0, **metadata):
    """Steps that all launch the same kernels, one after the other."""
    trace = Kineto(rank, **metadata)
    for step in range(steps):
        begin = now = 1000 + step * wall
        trace.step(step, begin, wall)
        for name, duration in kernels:
            trace.kernel(name, now + 1, dur=duration)
            now += duration + 3
    return trace


def manifest(**fields):
    plan = Plan(Window(0, 1), Ranks(), "torch", "profile")
    return Manifest("run", 0, 0, 1, 1, "node0", 1, 0, plan, [], {}, **fields)
