"""A seeded simulation of Megatron-like jobs, written as torch.profiler's traces. Times are microseconds.

Each rank runs the 1F1B schedule and blocks in every exchange until its partners have come. Every host has a clock of
its own. The simulation knows nothing of how flagprof finds a culprit.
"""

import json
import random
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from synthetic import Kineto

FORWARD_US = 10_000
BYTES_PER_US = 20_000
ACTIVATION_BYTES = 8 << 20
GRADIENT_BYTES = 64 << 20
DESCRIPTIONS = {
    "tensor": "TENSOR_MODEL_PARALLEL_GROUP",
    "pipeline": "PIPELINE_MODEL_PARALLEL_GROUP",
    "data": "DATA_PARALLEL_GROUP",
    "model": "MODEL_PARALLEL_GROUP",
}


@dataclass
class Noise:
    """Relative standard deviations."""

    kernel: float = 0.05
    """Of each kernel."""
    step: float = 0.01
    """Of a rank's speed, from step to step."""
    device: float = 0.01
    """Of a rank's speed, for the whole job."""
    transfer: float = 0.2
    host: float = 0.01
    """The mean delay before each pass, as a share of a forward pass."""


QUIET = Noise(0, 0, 0, 0, 0)


@dataclass
class Job:
    tensor: int = 2
    pipeline: int = 2
    data: int = 2
    microbatches: int = 4
    steps: int = 4
    seed: int = 0
    noise: Noise = field(default_factory=Noise)
    slower: dict = field(default_factory=dict)
    """By rank: a factor on its kernels."""
    sleeps: dict = field(default_factory=dict)
    """By rank: a delay on the host in each forward pass."""
    loads: dict = field(default_factory=dict)
    """By rank: the time to load each microbatch."""
    layers: dict = field(default_factory=dict)
    """By stage: its layers, which are otherwise 2."""
    lengths: dict = field(default_factory=dict)
    """By step and replica: a factor on its sequences' length, and so on its kernels and activations."""
    pauses: dict = field(default_factory=dict)
    """By step and rank: one pause on the host."""
    slow_links: dict = field(default_factory=dict)
    """By the ranks of a group or of a message, in order: a factor on its transfers."""

    @property
    def world_size(self):
        return self.tensor * self.pipeline * self.data

    @property
    def work_us(self):
        """A healthy rank's computing in one step."""
        return 3 * FORWARD_US * self.microbatches

    @property
    def step_us(self):
        """About a healthy step."""
        return 3 * FORWARD_US * (self.microbatches + self.pipeline - 1)

    def rank(self, tensor, data, stage):
        return tensor + self.tensor * (data + self.data * stage)

    def write(self, folder="job", ranks=None):
        workers = [_Rank(self, number) for number in range(self.world_size)]
        _run(self, workers)
        Path(folder).mkdir(parents=True, exist_ok=True)
        for worker in workers:
            if ranks is None or worker.number in ranks:
                document = worker.trace.metadata | {"traceEvents": worker.trace.events}
                Path(folder, f"rank-{worker.number}.json").write_text(json.dumps(document))
        return folder


class _Rank:
    def __init__(self, job, number):
        self.job = job
        self.number = number
        self.rng = random.Random(f"{job.seed} {number}")
        tensor = number % job.tensor
        self.replica = number // job.tensor % job.data
        self.stage = number // (job.tensor * job.data)
        stages = range(job.pipeline)
        self.groups = {
            "tensor": [job.rank(each, self.replica, self.stage) for each in range(job.tensor)],
            "pipeline": [job.rank(tensor, self.replica, stage) for stage in stages],
            "data": [job.rank(tensor, each, self.stage) for each in range(job.data)],
            "model": [job.rank(each, self.replica, stage) for stage in stages for each in range(job.tensor)],
        }
        listed = [
            {"pg_name": self.name_of(kind), "pg_desc": DESCRIPTIONS[kind], "pg_size": len(ranks), "ranks": ranks}
            for kind, ranks in self.groups.items()
        ]
        self.trace = Kineto(distributedInfo={"rank": number, "world_size": job.world_size, "pg_config": listed})
        self.device_speed = self.rng.gauss(1, job.noise.device) * job.slower.get(number, 1)
        self.clock_offset = self.rng.randrange(10**9, 2 * 10**9)
        self.now = 0
        self.counts = Counter()

    def name_of(self, kind):
        return f"{kind}{self.groups[kind][0]}"

    def program(self):
        """Yields what each exchange waits for, and is resumed when that is over."""
        for step in range(self.job.steps):
            began = self.now
            self.speed = self.device_speed * self.rng.gauss(1, self.job.noise.step)
            self.length = self.job.lengths.get((step, self.replica), 1)
            self.pause = self.job.pauses.get((step, self.number), 0)
            yield from self.one_forward_one_backward()
            yield from self.collective("data", "allreduce", GRADIENT_BYTES)
            yield from self.collective("model", "allreduce", 4)
            self.compute("adam", FORWARD_US / 5)
            self.range(f"ProfilerStep#{step}", began)
            self.now += 100

    def one_forward_one_backward(self):
        warm_up = min(self.job.pipeline - self.stage - 1, self.job.microbatches)
        steady = self.job.microbatches - warm_up
        for _ in range(warm_up):
            yield from self.messages(recv=-1)
            yield from self.one_pass("forward")
            yield from self.messages(send=+1)
        if steady:
            yield from self.messages(recv=-1)
        for index in range(steady):
            yield from self.one_pass("forward")
            yield from self.messages(send=+1, recv=+1)
            yield from self.one_pass("backward")
            yield from self.messages(send=-1, recv=-1 if index < steady - 1 else None)
        for _ in range(warm_up):
            yield from self.messages(recv=+1)
            yield from self.one_pass("backward")
            yield from self.messages(send=-1)

    def one_pass(self, phase):
        began = self.now
        layer_us = FORWARD_US / 2 * (1 if phase == "forward" else 2) * self.length
        self.now += 5 + round(self.rng.expovariate(1) * self.job.noise.host * FORWARD_US)
        if phase == "forward":
            if loading := self.job.loads.get(self.number):
                self.now += loading
                self.range("phase:data", self.now - loading)
            self.now += self.job.sleeps.get(self.number, 0) + self.pause
            self.pause = 0
        if self.stage == 0:
            self.compute("embedding", layer_us / 50)
        for _ in range(self.job.layers.get(self.stage, 2)):
            self.compute(f"gemm_{phase}", layer_us)
        if self.stage == self.job.pipeline - 1:
            self.compute("cross_entropy", layer_us / 25)
        yield from self.collective("tensor", "allreduce", self.activation_bytes)
        self.range(f"phase:{phase}", began)

    @property
    def activation_bytes(self):
        return round(ACTIVATION_BYTES * self.length / 4) * 4

    def compute(self, name, microseconds):
        duration = round(microseconds * self.speed * self.rng.gauss(1, self.job.noise.kernel))
        self.trace.kernel(name, self.clock_offset + self.now, dur=duration)
        self.now += duration + 4

    def range(self, name, began):
        self.trace.event("user_annotation", name, self.clock_offset + began, self.now - began)

    def collective(self, kind, operation, size):
        members = self.groups[kind]
        if len(members) > 1:
            self.record(kind, operation, size, duration=4)
            self.now += 1
            yield from self.exchange("ncclDevKernel_AllReduce_Sum_f32", [(self.name_of(kind), tuple(members))], size)

    def messages(self, send=None, recv=None):
        """One batch, whose launch follows its records. Each argument is a direction along the pipeline."""
        channels = []
        for operation, direction in (("send", send), ("recv", recv)):
            if direction and 0 <= self.stage + direction < self.job.pipeline:
                peer = self.groups["pipeline"][self.stage + direction]
                peer_field = {"Dst Rank" if operation == "send" else "Src Rank": peer}
                self.record("pipeline", operation, self.activation_bytes, duration=1, **peer_field)
                self.now += 2
                channels.append(("message", (self.number, peer) if operation == "send" else (peer, self.number)))
        if channels:
            yield from self.exchange("ncclDevKernel_SendRecv", channels, self.activation_bytes)

    def record(self, kind, operation, size, duration, **more):
        fields = {
            "Collective name": operation,
            "dtype": "Float",
            "In msg nelems": size // 4,
            "Out msg nelems": size // 4,
            "Group size": len(self.groups[kind]),
            "Process Group Name": self.name_of(kind),
            "Process Group Description": DESCRIPTIONS[kind],
            "Process Group Ranks": str(self.groups[kind]),
        }
        self.trace.event("cpu_op", "record_param_comms", self.clock_offset + self.now, duration, **fields, **more)

    def exchange(self, kernel, channels, size):
        self.counts.update(channels)
        launched = self.now
        end = yield [(*channel, self.counts[channel]) for channel in channels], size
        self.trace.kernel(kernel, self.clock_offset + launched, dur=end - launched - 2)
        self.now = end + 4


def _run(job, workers):
    rng = random.Random(job.seed)
    arrivals = {}
    ends = {}

    def arrive(worker, exchanges, size):
        for exchange in exchanges:
            _, members, _ = exchange
            arrivals.setdefault(exchange, []).append(worker.now)
            if len(arrivals[exchange]) == len(members):
                transfer = (20 + size / BYTES_PER_US) * rng.lognormvariate(0, job.noise.transfer)
                ends[exchange] = max(arrivals[exchange]) + round(transfer * job.slow_links.get(members, 1))
        return exchanges

    running = [(worker, worker.program(), None) for worker in workers]
    while running:
        blocked = []
        for worker, program, awaited in running:
            try:
                if awaited is None:
                    awaited = arrive(worker, *next(program))
                while all(exchange in ends for exchange in awaited):
                    awaited = arrive(worker, *program.send(max(ends[exchange] for exchange in awaited)))
            except StopIteration:
                continue
            blocked.append((worker, program, awaited))
        running = blocked
