"""A data-parallel job with pairs of tensor-parallel ranks, which can be told to misbehave in any part of a step."""

import argparse
import contextlib
import ctypes
import json
import os
import signal
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parent))

import quick_start
from loop_parts import RANK, pause, write_result

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=12)
parser.add_argument("--pairs", action="store_true", help="all-reduce in pairs during the forward pass")
parser.add_argument("--marked", action="store_true", help="mark the steps and their phases")
parser.add_argument("--pace", type=float, default=0, help="seconds that the forward pass sleeps on every rank")
parser.add_argument("--fault", nargs=4, action="append", default=[], metavar=("RANKS", "STEPS", "PART", "CODE"))
args = parser.parse_args()
torch = quick_start.torch_without_compiler()
dist = torch.distributed
step = 0
skipped = set()
started = []


def is_among(number, span):
    low, _, high = span.partition("-")
    return int(low) <= number <= int(high or low)


def misbehave(part):
    for ranks, steps, chosen_part, code in args.fault:
        if part == chosen_part and is_among(RANK, ranks) and is_among(step, steps):
            eval(code)


def hang():
    pause(f"paused{RANK}")


def hold_gil(seconds=600):
    ctypes.PyDLL(None).sleep(seconds)


def suspend():
    Path(f"paused{RANK}").write_text(str(os.getpid()))
    os.kill(os.getpid(), signal.SIGSTOP)


def spin(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


def start_a_call():
    started.append(dist.all_reduce(torch.zeros(1), async_op=True))


def await_calls():
    while started:
        started.pop().wait()


def save_checkpoint():
    """The first rank writes, and the others wait for it."""

    class Slow:
        def __reduce__(self):
            hang()
            return int, ()

    if RANK == 0:
        torch.save(Slow(), "checkpoint.pt")
    dist.barrier()


def evaluate_until_asked():
    """Collectives come and go, and the first rank is always the last to arrive."""
    while True:
        time.sleep(0.1 if RANK == 0 else 0)
        is_asked = torch.tensor(int(Path("stop").exists()))
        dist.all_reduce(is_asked)
        if is_asked:
            return


class Data(torch.utils.data.Dataset):
    def __len__(self):
        return args.steps

    def __getitem__(self, index):
        misbehave("loader")
        return torch.full([8], float(index + RANK))


class Model(torch.nn.Linear):
    def forward(self, batch):
        time.sleep(args.pace)
        misbehave("forward")
        output = super().forward(batch)
        if pair and "pair" not in skipped:
            dist.all_reduce(output.detach().clone(), group=pair)
        return output


torch.manual_seed(0)
model = Model(8, 8)
dist.init_process_group("gloo")
pair = None
if args.pairs:
    groups = [dist.new_group([first, first + 1]) for first in range(0, dist.get_world_size(), 2)]
    pair = groups[RANK // 2]
dist.barrier()
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
profiler = None
if args.marked:
    import flagprof

    profiler = flagprof.StepProfiler.from_config({})


def phase(name):
    return profiler.phase(name) if profiler else contextlib.nullcontext()


def stop_if_asked():
    is_asked = torch.tensor(int(Path("stop").exists()))
    dist.broadcast(is_asked, 0)
    if is_asked:
        sys.exit()


losses = []
batches = iter(torch.utils.data.DataLoader(Data()))
for step in range(args.steps):
    with profiler.step(step) if profiler else contextlib.nullcontext():
        batch = next(batches)
        with phase("forward"):
            loss = model(batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        for name, parameter in model.named_parameters():
            if name not in skipped:
                dist.all_reduce(parameter.grad)
        skipped.clear()
        optimizer.step()
    losses.append(loss.item().hex())
    misbehave("between")
dist.barrier()
sizes = {name: value for name, value in os.environ.items() if name.endswith("_BUFFER_SIZE")}
Path(f"environment{RANK}.json").write_text(json.dumps(sizes))
write_result(losses)
dist.destroy_process_group()
