"""What loop.py and bare_loop.py share: their options, the stand-in GPU, and the means to misbehave."""

import argparse
import contextlib
import ctypes
import json
import os
import signal
import sys
import time
from pathlib import Path

GPU = ctypes.CDLL(None)  # The stand-in profilers preload one.
KERNELS = (b"gemm", b"gemm", b"add<float, 4>")
RANK = int(os.environ.get("RANK", 0))


def make_parser():
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument(
        "--at",
        nargs=3,
        action="append",
        default=[],
        metavar=("RANK", "STEP", "CODE"),
        help="run this Python code in the middle of that rank's step",
    )
    return parser


def launch_kernels():
    if hasattr(GPU, "fakeLaunchKernel"):
        for name in KERNELS:
            GPU.fakeLaunchKernel(name)
    elif chip := sys.modules.get("fake_chip"):
        for name in KERNELS:
            chip.launch(name.decode())


def as_megatrons_step(step):
    """What Megatron's adapter puts around `train_step`, on a selected rank."""
    module = sys.modules.get("flagprof.capture.recorder")
    if module and (recorder := module.Recorder.attached()) and recorder.claim("megatron"):
        return recorder.step(step, "megatron")
    return contextlib.nullcontext()


def pause(name="paused"):
    """Tell the test that this point was reached, and wait for it."""
    Path(name).write_text(str(os.getpid()))
    while Path(name).exists():
        time.sleep(0.02)


def die(number=signal.SIGKILL):
    os.kill(os.getpid(), number)
    time.sleep(60)


class Faults:
    """The code that `--at` gives. It sees this module's names, those in `names`, and what earlier code has set."""

    def __init__(self, args, **names):
        self._given = args.at
        self._names = globals() | names

    def run_at(self, step, **names):
        self._names.update(names, step=step)
        for chosen_rank, chosen_step, code in self._given:
            if (int(chosen_rank), int(chosen_step)) == (RANK, step):
                exec(code, self._names)


def write_result(losses):
    """The file also tells a test that training reached its end."""
    ours = [name for name in sys.modules if "flagprof" in name]
    Path(f"result{RANK}.json").write_text(json.dumps({"losses": losses, "modules": ours}))
