"""One phase of the doctor's probe. It runs as a script, under the wrapper, and reports in a JSON file."""

import argparse
import contextlib
import json
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

from flagprof.capture import accelerators
from flagprof.capture.accelerators import Accelerator
from flagprof.capture.profiler import StepProfiler

_FIELDS_BEFORE_PATH = 5
"""In a line of /proc/self/maps."""


def eager(torch: Any, device: Accelerator, nodes: int) -> Callable[[], None]:
    counter = torch.zeros(1024, device=device.vendor.device_type)

    def step() -> None:
        for _ in range(nodes):
            counter.add_(1)

    return step


def graph(torch: Any, device: Accelerator, nodes: int) -> Callable[[], None]:
    assert device.vendor.graph_class
    launch = eager(torch, device, nodes)
    launch()
    device.module.synchronize()
    recorded = getattr(device.module, device.vendor.graph_class)()
    with device.module.graph(recorded):
        launch()
    recorded.uses = launch  # The graph writes to the counter, which must live as long.
    return lambda: recorded.replay()


def training(torch: Any, device: Accelerator, nodes: int) -> Callable[[], None]:
    layer = torch.nn.TransformerEncoderLayer(512, 8, batch_first=True, device=device.vendor.device_type)
    model = torch.nn.TransformerEncoder(layer, 4)
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.rand(16, 256, 512, device=device.vendor.device_type)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def find_device() -> Accelerator | None:
    """Newer releases of torch import the vendor's package by themselves."""
    for vendor in accelerators.OTHER_VENDORS:
        if vendor.package and not accelerators.available():
            with contextlib.suppress(ModuleNotFoundError):
                import_module(vendor.package)
    return accelerators.available()


def describe(torch: Any, device: Accelerator) -> dict[str, Any]:
    vendor = device.vendor
    if vendor is accelerators.CUDA:
        runtime = torch.version.hip or torch.version.cuda
    elif vendor.package:
        runtime = f"{vendor.package} {getattr(sys.modules.get(vendor.package), '__version__', 'of unknown version')}"
    else:
        runtime = getattr(torch.version, vendor.device_type, None)
    return {
        "torch": torch.__version__,
        "runtime": runtime,
        "device": device.module.get_device_name() if device.offers("get_device_name") else vendor.title,
        "no_graphs": not (vendor.graph_class and device.offers(vendor.graph_class)),
    }


def mapped_libraries() -> list[str]:
    lines = Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
    return sorted({line.split(maxsplit=_FIELDS_BEFORE_PATH)[-1] for line in lines if ".so" in line})


def main() -> None:
    phases = {phase.__name__: phase for phase in (eager, graph, training)}
    parser = argparse.ArgumentParser()
    parser.add_argument("phase", choices=phases)
    parser.add_argument("report", type=Path)
    for option in ("--nodes", "--warm-up", "--steps"):
        parser.add_argument(option, type=int, required=True)
    args = parser.parse_args()
    report: dict[str, Any] = {"device": None}

    def tell(**facts: Any) -> None:
        """Tell early and often: this process may hang."""
        report.update(facts, libraries=mapped_libraries())
        args.report.write_text(json.dumps(report))

    try:
        import torch
    except ImportError:
        tell(no_gpu=f"{sys.executable} has no torch")
        return
    device = find_device()
    if not device:
        tell(no_gpu=f"torch {torch.__version__} sees no GPU")
        return
    tell(**describe(torch, device))
    times = []
    with StepProfiler.from_config({}) as profiler:
        step = phases[args.phase](torch, device, args.nodes)
        for number in range(args.warm_up + args.steps):
            with profiler.step(number):
                started = time.perf_counter_ns()
                step()
                device.module.synchronize()
                times.append(time.perf_counter_ns() - started)
        tell(step_ns=int(median(times[args.warm_up :])))


if __name__ == "__main__":
    main()
