"""Two NCCL ranks on one GPU: DDP, a compiled collective, a batch of sends and receives, and a CUDA graph."""

import contextlib
import os
import sys

import torch
import torch.distributed as dist

from loop_parts import RANK, as_megatrons_step

os.environ.update(NCCL_HOSTID=f"node{RANK}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")


def floats(count):
    return torch.ones(count, device="cuda")


@torch.compile(backend="aot_eager", fullgraph=True)
def compiled(value):
    doubled = value * 2
    dist.all_reduce(doubled)
    return doubled


dist.init_process_group("nccl")
as_megatron = "--as-megatron" in sys.argv  # It makes no collective from C++, as DDP and a compiled graph do.
model = torch.nn.Linear(4, 4, bias=False).cuda()
if not as_megatron:
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
torch._dynamo.config.error_on_recompile = True
replayed = floats(1)
for step in range(7):
    with as_megatrons_step(step) if as_megatron else contextlib.nullcontext():
        summed = floats(1)
        dist.all_reduce(summed)
        batch = [dist.P2POp(dist.isend, floats(2), 1 - RANK), dist.P2POp(dist.irecv, floats(2), 1 - RANK)]
        for work in dist.batch_isend_irecv(batch):
            work.wait()
        assert summed.item() == 2
        assert as_megatron or compiled(floats(3)).tolist() == [4, 4, 4]
        dist.all_gather_into_tensor(floats(10), floats(5), async_op=True).wait()
        model(floats(4)).sum().backward()
        if step == 4:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                dist.all_reduce(replayed)
        optimizer.step()
graph.replay()
assert replayed.item() == 2
del graph
dist.destroy_process_group()
