"""The trainer's side of the `cupti` profiler. `flagprof.sidecar.cupti` is the other side, in a process of its own."""

import os

from flagprof.config.profilers import Profiler


def _missing_hardware() -> str | None:
    if os.path.exists("/dev/nvidiactl"):
        return None
    return "It needs an NVIDIA GPU."


PROFILER = Profiler(
    name="cupti",
    backend=f"{__name__}.backend:CuptiBackend",
    missing_hardware=_missing_hardware,
)
