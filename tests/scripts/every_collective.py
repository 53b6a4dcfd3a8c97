"""Three gloo ranks call each kind of collective once a step, from Python and from C++. Rank 0 is late for one."""

import argparse
import contextlib
import inspect
import time
from pathlib import Path

import quick_start
from loop_parts import RANK, as_megatrons_step, launch_kernels

torch = quick_start.torch_without_compiler()
dist = torch.distributed
all_reduce = dist.all_reduce  # Bound before any window, as Megatron does.

HELD_S = 0.05


def floats(count):
    return torch.ones(count)


class ReducedInBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, value):
        return value.clone()

    @staticmethod
    def backward(context, gradient):
        all_reduce(floats(13))
        return gradient


def all_reduce_with_rank_0_late():
    """What `all_reduce` does, with room between the call and the wait to tell rank 0 of the call."""
    called = Path("called")
    if RANK == 0:
        while not called.exists():
            time.sleep(0.005)
        called.unlink()
        time.sleep(HELD_S)
    options = dist.AllreduceOptions()
    options.asyncOp = False
    work = dist.group.WORLD.allreduce([floats(1)], options)
    if RANK == 2:
        called.touch()
    work.wait()


def call_each(ends, alone):
    all_reduce_with_rank_0_late()
    all_reduce(floats(2), async_op=True).wait()
    all_reduce(floats(3), group=alone)
    with dist._coalescing_manager():
        all_reduce(floats(4))
        all_reduce(floats(5))
    dist.all_gather([floats(2) for _ in range(3)], floats(2))
    dist.all_gather_into_tensor(floats(9), floats(3))
    dist.reduce_scatter_tensor(floats(4), floats(12))
    dist.all_to_all_single(floats(3 * (RANK + 1)), floats(6), [RANK + 1] * 3, [1, 2, 3])
    dist.broadcast(torch.ones(7, dtype=torch.float16), 1)
    dist.reduce(floats(8), 1)
    dist.gather(floats(5), [floats(5) for _ in range(3)] if RANK == 0 else None, 0)
    dist.scatter(floats(6), [floats(6) for _ in range(3)] if RANK == 0 else None, 0)
    dist.barrier()
    if RANK != 1:
        other = 2 - RANK
        batch = [dist.P2POp(dist.isend, floats(10), other, ends), dist.P2POp(dist.irecv, floats(10), other, ends)]
        for work in dist.batch_isend_irecv(batch):
            work.wait()
    summed = torch.ops._c10d_functional.all_reduce(floats(11), "sum", dist.group.WORLD.group_name)
    assert torch.ops._c10d_functional.wait_tensor(summed).tolist() == [3] * 11


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--as-megatron", action="store_true", help="mark the steps as Megatron's adapter does")
    args = parser.parse_args()
    layer = torch.nn.Linear(4, 4, bias=False)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
    dist.init_process_group("gloo")
    ends = dist.new_group([0, 2], group_desc="both ends")
    alone, _ = dist.new_subgroups(1)
    for step in range(args.steps):
        with as_megatrons_step(step) if args.as_megatron else contextlib.nullcontext():
            launch_kernels()
            call_each(ends, alone)
            ReducedInBackward.apply(layer(floats(4))).sum().backward()
            optimizer.step()
    assert not any(inspect.isfunction(each) for each in (dist.ProcessGroup.allreduce, dist.Work.wait))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
