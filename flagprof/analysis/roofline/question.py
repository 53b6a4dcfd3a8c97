"""What is asked of a roofline."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from flagprof.analysis.roofline.counters import LINE_BYTES
from flagprof.errors import FlagprofError
from flagprof.model.choices import MemoryLevel

_LOWEST_PEAK = 1e-6
_HIGHEST_PEAK = 1e9


@dataclass(frozen=True)
class RooflineQuestion:
    """The fields are the flags of `flagprof roofline`. Dispatches, steps and ranks are written like `0-7,56`."""

    dispatches: str | None = None
    kernel: str | None = None
    steps: str | None = None
    ranks: str | None = None
    level: MemoryLevel = MemoryLevel.HBM
    by_kernel: bool = False
    causal: bool = False
    kernel_trace: Path | None = None
    arch: str | None = None
    device: str | None = None
    roofs_file: Path | None = None
    peak_tflops: float | None = None
    peak_gbps: float | None = None

    def __post_init__(self) -> None:
        check_peak("--peak-tflops", self.peak_tflops)
        check_peak("--peak-gbps", self.peak_gbps)
        if self.roofs_file and self.device:
            raise FlagprofError("--roofs and --device each give all the roofs. Leave one out.")

    def check_for_counters(self, path: str) -> None:
        """Refuse what counters cannot answer."""
        if self.steps is not None or self.ranks is not None:
            raise FlagprofError(
                f"{path} holds counters, which have no steps or ranks. Choose with --dispatch or --kernel, or give one "
                "rank's folder."
            )
        if self.arch and self.arch not in LINE_BYTES:
            raise FlagprofError(f"--arch {self.arch} has no formulas. Choose from {', '.join(LINE_BYTES)}.")

    def check_for_shapes(self, path: str) -> None:
        """Refuse what only counters can answer."""
        if self.dispatches is not None:
            flag = "--dispatch"
        elif self.kernel_trace:
            flag = "--kernel-trace"
        elif self.arch:
            flag = "--arch"
        elif self.level is not MemoryLevel.HBM:
            flag = f"--mem-level {self.level}"
        else:
            return
        raise FlagprofError(f"{flag} needs counters, and {path} holds none. Choose with --kernel or --step.")


def check_peak(flag: str, value: float | None) -> None:
    if value is not None and not _LOWEST_PEAK <= value <= _HIGHEST_PEAK:
        raise FlagprofError(f"{flag} {value:g} is no GPU's peak. Give a positive number in that unit.")
