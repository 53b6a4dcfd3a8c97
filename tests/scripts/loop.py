"""A plain training loop that can be told to misbehave. Each step calls `aten::erfinv` once."""

import contextlib
import json
import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent))  # `runpy.run_path` does not add it.

import quick_start
from loop_parts import RANK, Faults, launch_kernels, make_parser, write_result


def parse_arguments():
    parser = make_parser()
    parser.add_argument(
        "--explicit", type=json.loads, help="mark the steps with a StepProfiler that has these settings"
    )
    parser.add_argument("--loader", choices=["fork", "spawn"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--whole-torch", action="store_true", help="start as any trainer does, without quick_start")
    return parser.parse_args()


args = parse_arguments()
if args.device == "cpu" and not args.whole_torch:
    torch = quick_start.torch_without_compiler()
else:
    import torch


def join_group():
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    store, _, size = next(torch.distributed.rendezvous("env://"))
    store = torch.distributed.PrefixStore(attempt, store)
    torch.distributed.init_process_group("gloo", store=store, rank=RANK, world_size=size)


def make_loader():
    data = torch.rand(args.steps, 8)
    if args.loader:
        return torch.utils.data.DataLoader(data, num_workers=1, multiprocessing_context=args.loader)
    return torch.utils.data.DataLoader(data)


def make_profiler():
    if args.explicit is None:
        return None
    import flagprof

    return flagprof.StepProfiler.from_config(args.explicit)


def main():
    distributed = "MASTER_ADDR" in os.environ
    torch.manual_seed(RANK)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(0.1)).to(args.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    # The first optimizer imports modules that would hold on to an existing group. gloo's threads would then outlive
    # `destroy_process_group`, and on a busy machine they abort the process at exit, with or without flagprof.
    if distributed:
        join_group()
    loader = make_loader()
    profiler = make_profiler()
    faults = Faults(args, torch=torch, model=model, optimizer=optimizer, profiler=profiler, rank=RANK)
    losses = []
    with profiler or contextlib.nullcontext():
        for step, batch in enumerate(loader, args.first):
            with profiler.step(step) if profiler else contextlib.nullcontext():
                loss = model(batch.to(args.device).erfinv()).square().mean()
                launch_kernels()
                optimizer.zero_grad()
                loss.backward()
                faults.run_at(step, loss=loss)
                if distributed:
                    for parameter in model.parameters():
                        torch.distributed.all_reduce(parameter.grad)
                optimizer.step()
                losses.append(loss.item().hex())
    write_result(losses)
    if distributed:
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
