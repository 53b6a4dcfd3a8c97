"""Two gloo ranks under DDP and torch.compile. Each writes down what it computed, and what the compiler did."""

import argparse
import contextlib
import json
from pathlib import Path

import quick_start
from loop_parts import as_megatrons_step

with quick_start.imports():
    import torch
    import torch._dynamo
    import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--compile-at", type=int)
parser.add_argument("--as-megatron", action="store_true", help="mark the steps as Megatron's adapter does")
args = parser.parse_args()


@torch.compile(backend="aot_eager", fullgraph=True)
def whole(value):
    doubled = value * 2
    dist.all_reduce(doubled)
    return doubled


@torch.compile(backend="eager")
def broken(value):
    """The compiler can trace none of these calls, which run between its graphs."""
    doubled = value * 2
    work = dist.isend(doubled, 1) if dist.get_rank() == 0 else dist.irecv(doubled, 0)
    work.wait()
    dist.all_reduce(doubled, async_op=True).wait()
    return doubled + 1


def main():
    torch.manual_seed(0)
    layer = torch.nn.Linear(4, 4, bias=False)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(layer)
    values, frames = [], []
    for step in range(6):
        with as_megatrons_step(step) if args.as_megatron else contextlib.nullcontext():
            if step >= args.compile_at:
                values += whole(torch.ones(3) + dist.get_rank()).tolist() + broken(torch.ones(5) * step).tolist()
            model(torch.ones(4) + dist.get_rank()).sum().backward()
            optimizer.step()
        frames.append(torch._dynamo.utils.counters["frames"]["total"])
    result = {"values": values, "weights": layer.weight.tolist(), "frames": frames}
    Path(f"result{dist.get_rank()}.json").write_text(json.dumps(result))
    del model
    dist.destroy_process_group()


main()
