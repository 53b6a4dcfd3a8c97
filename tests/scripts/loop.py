"""A plain training loop that can be told to misbehave. Each step calls `aten::erfinv` once."""

import argparse
import contextlib
import ctypes
import json
import os
import signal
import sys
import time
from pathlib import Path

import torch

GPU = ctypes.CDLL(None)  # The stand-in profilers preload one.
KERNELS = (b"gemm", b"gemm", b"add<float, 4>")

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=6)
parser.add_argument("--first", type=int, default=0)
parser.add_argument("--explicit", type=json.loads, help="mark the steps with a StepProfiler that has these settings")
parser.add_argument("--at", nargs=3, action="append", default=[], metavar=("RANK", "STEP", "CODE"))
parser.add_argument("--loader", choices=["fork", "spawn"])
parser.add_argument("--device", default="cpu")


def pause(name="paused"):
    """Tell the test that this point was reached, and wait for it."""
    Path(name).write_text(str(os.getpid()))
    while Path(name).exists():
        time.sleep(0.02)


def die(number=signal.SIGKILL):
    os.kill(os.getpid(), number)
    time.sleep(60)


def main():
    args = parser.parse_args()
    rank, distributed = int(os.environ.get("RANK", 0)), "MASTER_ADDR" in os.environ
    torch.manual_seed(rank)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(0.1)).to(args.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    # The first optimizer imports modules that would hold on to an existing group. gloo's threads would then outlive
    # `destroy_process_group`, and on a busy machine they abort the process at exit, with or without flagprof.
    if distributed:
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        store, _, size = next(torch.distributed.rendezvous("env://"))
        store = torch.distributed.PrefixStore(attempt, store)
        torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=size)
    data = torch.rand(args.steps, 8)
    workers = {"num_workers": 1, "multiprocessing_context": args.loader} if args.loader else {}
    profiler = None
    if args.explicit is not None:
        import flagprof

        profiler = flagprof.StepProfiler.from_config(args.explicit)
    losses = []
    with profiler or contextlib.nullcontext():
        for step, batch in enumerate(torch.utils.data.DataLoader(data, **workers), args.first):
            with profiler.step(step) if profiler else contextlib.nullcontext():
                loss = model(batch.to(args.device).erfinv()).square().mean()
                for name in KERNELS if hasattr(GPU, "fakeLaunchKernel") else ():
                    GPU.fakeLaunchKernel(name)
                optimizer.zero_grad()
                loss.backward()
                for chosen_rank, chosen_step, code in args.at:
                    if (int(chosen_rank), int(chosen_step)) == (rank, step):
                        exec(code)
                for parameter in model.parameters() if distributed else ():
                    torch.distributed.all_reduce(parameter.grad)
                optimizer.step()
                losses.append(loss.item().hex())
    ours = [name for name in sys.modules if "flagprof" in name]
    Path(f"result{rank}.json").write_text(json.dumps({"losses": losses, "modules": ours}))
    if distributed:
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
