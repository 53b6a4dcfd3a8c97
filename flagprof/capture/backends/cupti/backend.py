"""CUPTI's activity API, used directly: kernels and copies only, with no synchronize between steps.

Correlation ids rise in launch order, so the id of one idle call at each end of a range tells which work it launched.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple

from flagprof.capture import gpu
from flagprof.capture.backends.exclusive import ExclusiveBackend
from flagprof.capture.counting import Counters
from flagprof.model.annotations import STEP_PREFIX
from flagprof.model.cupti import MarkedRange
from flagprof.model.manifest import Capture
from flagprof.model.records import StepRecord
from flagprof.store.records import to_stored

if TYPE_CHECKING:
    import subprocess

    from flagprof.capture.backends.cupti.decoder import Decoder
    from flagprof.capture.backends.cupti.library import Cupti

_ANSWER_TIMEOUT_S = 10
_FLUSH_AGAIN_S = 1


class _Parts(NamedTuple):
    cupti: Cupti
    decoder: Decoder


class CuptiBackend(ExclusiveBackend):
    is_reentrant = True
    _cupti: Cupti | None = None
    _decoder: Decoder | None = None
    _obstacle = "training has not begun"
    """Why there is no decoder."""
    _has_named_device = False
    _on = False
    _ringing = False
    _graphs_seen = False

    def prepare(self) -> None:
        self._ranges: list[MarkedRange] = []
        """Those that have closed since the last step."""
        self._flushes: SimpleQueue[int] = SimpleQueue()
        self._flushing = threading.Lock()
        super().prepare()

    def training_begins(self, python: str) -> None:
        """What stands in the way is said now, not hours later at the window."""
        from flagprof.capture.backends.cupti import callbacks
        from flagprof.capture.backends.cupti.decoder import Decoder

        try:
            callbacks.load()
            self._decoder = self._decoder or Decoder(self.disk.folder, python)
        except Exception as error:
            self._obstacle = str(error)
            raise
        if gpu.cuda():
            self._parts()

    def start_ring(self) -> bool:
        self._enable()
        self._ringing = True
        return True

    def stop_ring(self, hurried: bool) -> None:
        self._switch_off(hurried, release=False)

    def start(self, capture: Capture, first_step: bool) -> None:
        self._enable()
        self._parts().decoder.send(open=capture.name, back=capture.steps_from_ring)

    def open_range(self, name: str) -> Any:
        return name, *self._parts().cupti.mark()

    def close_range(self, handle: Any) -> None:
        name, start_id, start_ns = handle
        end_id, end_ns = self._parts().cupti.mark()
        self._ranges.append(MarkedRange(name, start_id, start_ns, end_id, end_ns))

    def step_ended(self, record: StepRecord | None) -> None:
        # The step's own range goes last, although a garbage collection may have followed it.
        ranges = sorted(self._ranges, key=lambda each: each.name.startswith(STEP_PREFIX))
        self._ranges = []
        if record:
            cupti, decoder = self._parts()
            # A garbage collection on another thread may have closed its range only after the window before.
            ranges = [each for each in ranges if each.start_ns > cupti.enabled_ns]
            self._name_device()
            decoder.send(step=to_stored(record), ranges=ranges)
            self._flushes.put(record.step)

    def stop(self, capture: Capture, hurried: bool, final: bool) -> None:
        self._ranges = []
        self._parts().decoder.send(close=capture.name)
        if final or not self._ringing:
            capture.notes["cupti"] = self._switch_off(hurried, release=not (final or hurried))

    def have_counted(self, capture: Capture, counters: Counters) -> None:
        """The decoding process writes the counts and the digest, as the steps go by."""

    def _name_device(self) -> None:
        if not self._has_named_device and (cuda := gpu.cuda()):
            self._has_named_device = True
            self._parts().decoder.send(device=cuda.get_device_name())

    def _switch_off(self, hurried: bool, release: bool) -> str:
        """Stop tracing. Returns what became of CUPTI, for the manifest."""
        if not self._on:
            return "released"
        cupti, decoder = self._parts()
        try:
            gpu.synchronize(hurried)
        finally:
            with self._flushing:
                self._on = self._ringing = False
                cupti.disable()
                dropped = cupti.flush(forced=True)
        decoder.send(end=True, dropped=dropped)
        # The answer also means that every name has been read, which releasing CUPTI frees.
        self._graphs_seen |= decoder.answer(_ANSWER_TIMEOUT_S)["graphs"]
        if self._graphs_seen:
            return "left attached: CUDA graphs are in use, and releasing it can crash them"
        if not release or os.environ.get("TEARDOWN_CUPTI") == "0":
            return "left attached: the window ended early, or TEARDOWN_CUPTI is 0"
        cupti.release()
        return "released"

    def finish(self) -> subprocess.Popen[bytes] | None:
        if self._decoder:
            return self._decoder.close()
        return None

    def _enable(self) -> None:
        if not self._on:
            self.refuse_beside_torch_profiler()
            if not sys.modules["torch"].cuda.is_available():
                raise RuntimeError("torch sees no GPU")
            self._parts().cupti.enable()
            self._on = True

    def _parts(self) -> _Parts:
        """The first call loads CUPTI and starts the thread that flushes it."""
        if not self._decoder:
            raise RuntimeError(self._obstacle)
        if not self._cupti:
            from flagprof.capture.backends.cupti import callbacks
            from flagprof.capture.backends.cupti.library import Cupti

            self._cupti = Cupti(callbacks.load(), self._decoder.pipes, sys.modules["torch"].version.cuda)
            self._decoder.send(version=self._cupti.version)
            threading.Thread(target=self._flush_in_background, name="flagprof-cupti", daemon=True).start()
        return _Parts(self._cupti, self._decoder)

    def _flush_in_background(self) -> None:
        cupti, decoder = self._parts()
        step = self._flushes.get()
        while True:
            with self._flushing, contextlib.suppress(Exception):  # The training thread reports a dead decoder.
                if self._on:
                    decoder.send(flushed=step, dropped=cupti.flush(forced=False))
            with contextlib.suppress(Exception):
                decoder.catch_up(_FLUSH_AGAIN_S)
            # A buffer whose work had not all run is still out. Without another step, nothing else would ask for it.
            timeout_s = _FLUSH_AGAIN_S if self._on else None
            with contextlib.suppress(Empty):
                step = self._flushes.get(timeout=timeout_s)
