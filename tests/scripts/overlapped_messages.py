"""gloo jobs that post their sends and receives, work on, and only then wait. Their work is sleeps of a known length.

Each job is captured into a folder of its own, once healthy and once with rank 1 slow.
"""

import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parent))

import quick_start

torch = quick_start.torch_without_compiler()
from flagprof import StepProfiler  # noqa: E402

WORK_S = 0.08
ROUNDS = 2
dist = torch.distributed
dist.init_process_group("gloo")
rank = dist.get_rank()
size = dist.get_world_size()


def ring(work):
    for _ in range(ROUNDS):
        messages = [dist.isend(torch.ones(256), (rank + 1) % size), dist.irecv(torch.empty(256), (rank - 1) % size)]
        work()
        for message in messages:
            message.wait()


def early_receives(work):
    receives = [dist.irecv(torch.empty(256), rank - 1) for _ in range(ROUNDS) if rank > 0]
    sends = []
    for index in range(ROUNDS):
        if receives:
            receives[index].wait()
        work()
        if rank + 1 < size:
            sends.append(dist.isend(torch.ones(256), rank + 1))
    for send in sends:
        send.wait()


def capture(job, folder, work_s):
    settings = {"profile": True, "profile_step_start": 1, "profile_step_end": 5, "profile_ranks": "all"}
    with StepProfiler.from_config(settings | {"profile_dir": folder}) as profiler:
        for step in range(5):
            with profiler.step(step):
                job(lambda: time.sleep(work_s))
                dist.all_reduce(torch.ones(1))


for job in (ring, early_receives):
    capture(job, job.__name__, WORK_S)
    capture(job, f"{job.__name__}_slow", 3 * WORK_S if rank == 1 else WORK_S)
dist.destroy_process_group()
