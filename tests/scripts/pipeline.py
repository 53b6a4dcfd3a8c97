"""A gloo pipeline, one stage a rank, whose passes are sleeps of a known length."""

import argparse
import contextlib
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parent))

import quick_start

parser = argparse.ArgumentParser()
parser.add_argument("--schedule", choices=["1f1b", "gpipe"])
parser.add_argument("--microbatches", type=int)
parser.add_argument("--chunks", type=int, default=1)
parser.add_argument("--unmarked", action="store_true", help="do not tell the profiler of the passes")
parser.add_argument("--slow", type=int, help="the rank whose passes take twice as long")
parser.add_argument("--layers", type=int, nargs="+", help="how many each rank has (default: one)")
parser.add_argument("--forward-ms", type=float, default=80, help="of one layer, whose backward takes twice as long")
parser.add_argument("--steps", type=int, default=5)
args = parser.parse_args()

torch = quick_start.torch_without_compiler()
from flagprof import StepProfiler  # noqa: E402

dist = torch.distributed
dist.init_process_group("gloo")
rank = dist.get_rank()
stages = dist.get_world_size()
layers = args.layers[rank] if args.layers else 1
forward_s = args.forward_ms / 1000 * (2 if rank == args.slow else 1)


def order():
    """This rank's passes, each as its phase, microbatch and chunk."""
    microbatches = range(args.microbatches)
    chunks = range(args.chunks)
    forwards = [("forward", microbatch, chunk) for chunk in chunks for microbatch in microbatches]
    backwards = [("backward", microbatch, chunk) for chunk in reversed(chunks) for microbatch in microbatches]
    if args.schedule == "gpipe":
        return forwards + backwards
    warm_up = min(stages - rank - 1, args.microbatches)
    steady = [each for pair in zip(forwards[warm_up:], backwards, strict=False) for each in pair]
    return forwards[:warm_up] + steady + backwards[args.microbatches - warm_up :]


def run_pass(profiler, phase, microbatch, chunk, sends):
    direction = 1 if phase == "forward" else -1
    position = chunk * stages + rank
    positions = range(args.chunks * stages)
    if position - direction in positions:
        dist.recv(torch.empty(256), (rank - direction) % stages)
    with contextlib.nullcontext() if args.unmarked else profiler.phase(phase, microbatch=microbatch, chunk=chunk):
        for _ in range(layers):
            activation = torch.ones(256)
            time.sleep(forward_s * (1 if phase == "forward" else 2))
    if position + direction in positions:
        sends.append(dist.isend(activation, (rank + direction) % stages))


settings = {"profile": True, "profile_step_start": 1, "profile_step_end": 5, "profile_ranks": "all"}
with StepProfiler.from_config(settings) as profiler:
    for step in range(args.steps):
        with profiler.step(step):
            sends = []
            for each in order():
                run_pass(profiler, *each, sends)
            for send in sends:
                send.wait()
            dist.all_reduce(torch.ones(1))
dist.destroy_process_group()
