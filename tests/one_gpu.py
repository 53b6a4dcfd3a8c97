"""A simulation of one trainer and its GPU, written as torch.profiler's trace. Times are microseconds.

The host runs ahead of the GPU until it blocks. A fix is simulated like its fault, so that a predicted gain can be
compared with the real one. The simulation knows nothing of how flagprof replays a step.
"""

import contextlib
import json
from collections import defaultdict

from synthetic import Kineto

LAUNCH_US = 20
"""From one launch to the next, on the host."""
MAIN = 7
_CALL_US = 5
_LATENCY_US = 4
_SWITCH_US = 1
_QUEUE = 1024


class Trainer:
    def __init__(self, records_syncs=True, speed=1):
        self.trace = Kineto(distributedInfo={"rank": 0, "world_size": 1})
        self.now = 1000
        self.records_syncs = records_syncs
        self.speed = speed
        self._free = defaultdict(int)
        """By stream, when its last work ends."""
        self._ends = []

    def train(self, step, between=None, steps=4):
        """Each step ends by reading its loss. Returns the time from one step's end to the next one's."""
        ends = []
        for number in range(steps):
            with self.range(f"ProfilerStep#{number}"):
                step(self)
                self.synchronise_device()
            ends.append(self.now)
            self.now += 10
            if between:
                between(self)
        return (ends[-1] - ends[0]) / (steps - 1)

    @contextlib.contextmanager
    def range(self, name, category="user_annotation", **args):
        began = self.now
        self.now += 1
        yield
        self.now += 1
        self.trace.event(category, name, began, self.now - began, **args)

    def operator(self, name, *shapes):
        return self.range(name, "cpu_op", **{"Input Dims": shapes, "Input type": ["c10::BFloat16"] * len(shapes)})

    def pause(self, microseconds, name=None):
        with self.range(name) if name else contextlib.nullcontext():
            self.now += microseconds

    def kernel(self, name, microseconds, stream=MAIN, host_us=LAUNCH_US):
        self.now += host_us - _CALL_US
        began = self.now
        if len(self._ends) >= _QUEUE:
            self.now = max(self.now, self._ends[-_QUEUE])
        self.now += _CALL_US
        link = self.trace.call("cudaLaunchKernel", began, dur=self.now - began)
        self._run("kernel", name, microseconds / self.speed, stream, link)

    def product(self, shapes, microseconds, operator="aten::mm", name="nvjet_gemm"):
        with self.operator(operator, *shapes):
            self.kernel(name, microseconds)

    def copy_in(self, microseconds):
        """From pageable memory, so that the call lasts as long as the copy."""
        began = self.now
        link = self.trace.call("cudaMemcpyAsync", began)
        call = self.trace.events[-1]
        self._run("gpu_memcpy", "Memcpy HtoD (Pageable -> Device)", microseconds, MAIN, link)
        self.now = self._free[MAIN] + _LATENCY_US
        call["dur"] = self.now - began

    def item(self, stream=MAIN):
        with self.operator("aten::item", []):
            self.now += 10
            link = self._block("cudaStreamSynchronize", self._free[stream])
            self._record_sync("Stream Sync", link, stream)
            self.now += 10

    def synchronise_device(self):
        self._block("cudaDeviceSynchronize", max(self._free.values(), default=0))

    def wait_stream(self, stream, other):
        event = self.trace.call("cudaEventRecord", self.now)
        link = self.trace.call("cudaStreamWaitEvent", self.now + 2)
        self._record_sync(
            "Stream Wait Event", link, stream, wait_on_stream=other, wait_on_cuda_event_record_corr_id=event
        )
        self.now += 4
        self._free[stream] = max(self._free[stream], self._free[other])

    def write(self, path="trace.json", keep=lambda event: True):
        with open(path, "w") as file:
            json.dump(self.trace.metadata | {"traceEvents": list(filter(keep, self.trace.events))}, file)
        return path

    def _run(self, category, name, microseconds, stream, link):
        start = max(self.now + _LATENCY_US, self._free[stream] + _SWITCH_US)
        self.trace.event(category, name, start, microseconds, correlation=link, stream=stream)
        self._free[stream] = start + microseconds
        self._ends.append(start + microseconds)

    def _block(self, name, until):
        began = self.now
        self.now = max(self.now, until) + _CALL_US
        link = self.trace.call(name, began, dur=self.now - began)
        self.now += 1
        return link

    def _record_sync(self, kind, link, stream, **args):
        if self.records_syncs:
            self.trace.event("cuda_sync", kind, self.now, 1, correlation=link, stream=stream, **args)
