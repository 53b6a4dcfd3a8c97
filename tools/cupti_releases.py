"""Count known work on a real GPU with other releases of CUPTI than the one that torch brings.

    python tools/cupti_releases.py /path/to/libcupti.so.12 [...]

Each library is loaded beside torch's own, which stays idle, and the cupti backend is pointed at it. NVIDIA's
`nvidia-cuda-cupti-cu12` and `nvidia-cuda-cupti` wheels hold them.
"""

from __future__ import annotations

import argparse
import ctypes
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import flagprof
from flagprof.capture.backends.cupti import library
from flagprof.store import digest

KERNELS = 512
COPIES = 2
"""One copy and one fill. They lie among the kernels, which a wrong size of either would spoil."""
STEPS = 14
WINDOWS = {"profile_step_start": 2, "profile_step_end": 4, "profile_every": 3}
TRACED_STEPS = [2, 3, 5, 6, 8, 9, 11, 12]
CASES = {
    "eager": (STEPS, STEPS),
    "graph": (0, 0),
    "graph made after a release": (7, 7),
    "graph made before a release": (0, 7),
}
"""The step in which the work is recorded into a graph, and the first that replays it."""
_PATIENCE_S = 120


def train(cupti: str, case: str, folder: str) -> None:
    import torch

    counter = torch.zeros(1024, device="cuda")
    other = torch.zeros(1024, device="cuda")
    on_host = torch.zeros(1024).pin_memory()  # In a graph, a copy within the GPU could run as a kernel.
    fill = ctypes.CDLL("libcuda.so.1").cuMemsetD8Async

    def work() -> None:
        for kernel in range(KERNELS):
            counter.add_(1)
            if kernel == KERNELS // 2:
                other.copy_(on_host, non_blocking=True)
                stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
                fill(ctypes.c_uint64(other.data_ptr()), 0, ctypes.c_size_t(64), stream)

    work()
    graph = torch.cuda.CUDAGraph()
    recorded_at, replayed_from = CASES[case]
    paths = {"libcupti": cupti, "libcuda": library._loaded("libcuda")}
    settings = {"profile": True, "profiler": "cupti", "profile_dir": folder, **WINDOWS}
    with mock.patch.object(library, "_loaded", paths.get), flagprof.StepProfiler.from_config(settings) as profiler:
        for step in range(STEPS):
            with profiler.step(step):
                if step == recorded_at:
                    with torch.cuda.graph(graph):
                        work()
                if step >= replayed_from:
                    graph.replay()
                else:
                    work()
    assert counter[0].item() == KERNELS * (STEPS + 1)


def check(cupti: Path, case: str) -> tuple[bool, str]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, str(cupti.resolve()), "--train", case, folder]
        try:
            result = subprocess.run(command, capture_output=True, text=True, timeout=_PATIENCE_S)
        except subprocess.TimeoutExpired:
            return False, "the trainer hung"
        if result.returncode:
            return False, f"the trainer ended with {result.returncode}: {result.stderr[-500:]}"
        (rank,) = flagprof.steps(folder)["ranks"]
        copies = sum(len(digest.read(path).copies) for path in Path(folder).rglob("*.parquet"))
    found = {step["step"]: (step["kernels"], step["completeness"]) for step in rank["steps"]}
    is_right = found == dict.fromkeys(TRACED_STEPS, (KERNELS, "complete")) and copies == COPIES * len(TRACED_STEPS)
    counts = f"{len(found)} steps of {set(found.values())} and {copies} copies"
    return is_right and bool(rank["device"]), f"{counts} on {rank['device']} {rank['warnings'] or ''}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("libraries", nargs="+", type=Path)
    parser.add_argument("--train", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.train:
        train(str(args.libraries[0]), *args.train)
        return 0
    jobs = [(cupti, case) for cupti in args.libraries for case in CASES]
    failures = 0
    with ThreadPoolExecutor(8) as pool:
        for (cupti, case), (is_right, found) in zip(jobs, pool.map(lambda job: check(*job), jobs), strict=True):
            failures += not is_right
            print("ok    " if is_right else "FAILED", f"{cupti}, {case}: {found}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
