"""A compiled step with collectives that break its graph. It prints what torch.compile has had to do."""

import atexit
import os

import torch
import torch.distributed as dist
from torch._dynamo.utils import counters

dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


@torch.compile(backend="eager")
def step(batch):
    dist.broadcast(batch, 0)
    loss = model(batch).square().sum()
    work = dist.all_reduce(torch.ones(4), async_op=True)
    loss.backward()
    work.wait()
    dist.barrier()
    dist.all_reduce(batch)
    optimizer.step()
    return loss + batch.sum()


losses = [step(torch.ones(4)).item() for _ in range(20)]
if dist.get_rank() == 0:
    print(counters["stats"]["unique_graphs"], losses[-1], flush=True)
dist.barrier()
atexit._run_exitfuncs()
os._exit(0)  # The compiler holds on to the group, whose threads may then abort an orderly exit.
