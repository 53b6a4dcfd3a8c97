"""hipprof is switched on and off by its session client."""

from __future__ import annotations

import contextlib
import os
import time
from typing import TYPE_CHECKING, Any

from flagprof.capture import gpu
from flagprof.capture.backends.external import ExternalBackend
from flagprof.capture.backends.host_ranges import HostRanges
from flagprof.capture.backends.launcher import run_bounded
from flagprof.model.manifest import Capture
from flagprof.model.records import StepRecord

if TYPE_CHECKING:
    from flagprof.capture.backends.roctx import Roctx

_LATE_RECORDS_S = 0.2
_HURRIED_TIMEOUT_S = 5


class HipprofBackend(ExternalBackend):
    """Whether ROCTx's markers reach the trace is known only once it is read, so each range is timed here too."""

    is_reentrant = True
    records_calls = True
    _roctx: Roctx | None = None
    _host_ranges: HostRanges

    def start(self, capture: Capture, first_step: bool) -> None:
        from flagprof.capture.backends.roctx import Roctx

        self._host_ranges = HostRanges(self.disk, capture.name)
        if self.tool_run.notes["markers"] and not self._roctx:
            with contextlib.suppress(OSError):  # The recorded step times serve as well.
                self._roctx = Roctx("libroctx64.so", "/opt/dtk/roctracer/lib/libroctx64.so")
        gpu.synchronize()
        try:
            self._client("--start")
        except (OSError, RuntimeError):
            with contextlib.suppress(OSError, RuntimeError):
                self._client("--stop")  # Tracing may have come on all the same, and would stay on for the whole job.
            raise

    def open_range(self, name: str) -> Any:
        marker = self._roctx.start(name) if self._roctx else None
        return marker, self._host_ranges.open(name)

    def close_range(self, handle: Any) -> None:
        marker, opened = handle
        self._host_ranges.close(opened)
        if self._roctx:
            self._roctx.stop(marker)

    def step_ended(self, record: StepRecord | None) -> None:
        self._host_ranges.end_step(has_finished=record is not None)

    def stop(self, capture: Capture, hurried: bool, final: bool) -> None:
        """Never `--exit`: it does not finish the run, and control is lost while tracing goes on."""
        try:
            gpu.synchronize(hurried)
            if gpu.cuda():
                time.sleep(_LATE_RECORDS_S)
        finally:
            try:
                self._client("--stop", hurried)
            finally:
                self._client("--flush", hurried)

    def _client(self, action: str, hurried: bool = False) -> None:
        # The client must not itself be traced, so it does not get what hipprof preloaded into the trainer.
        env = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        command = [self.tool_run.binary, "--session-client", self.tool_run.notes["session"], action]
        timeout_s = self.timeout_s
        if hurried:
            timeout_s = min(timeout_s, _HURRIED_TIMEOUT_S)
        reply = run_bounded(command, timeout_s, env)
        if reply.status or "[ERROR]" in reply.output:
            raise RuntimeError(f"hipprof {action} failed with status {reply.status}: {reply.last_words}")
